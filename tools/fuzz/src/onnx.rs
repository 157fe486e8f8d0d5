// SPDX-License-Identifier: MIT

//! Compiled ONNX models, as far as the plug-in checks them before it lowers anything.

use vnpu_graph::compiled::{save, Loaded};
use vnpu_graph::{Attribute, Graph, Node, Restrictions, Value, Weight};

/// The end of a context's checksum, which covers all that follows it.
const HEADER: usize = 16;

/// The context that is made of what `context` holds, if that is accepted.
fn saved_again(context: &[u8]) -> Option<Vec<u8>> {
    let chip = Restrictions::default();
    let loaded = Loaded::new(context, chip).ok()?;
    Some(save(chip, &loaded.graph, &loaded.weights()).unwrap())
}

pub fn run(input: &[u8]) -> bool {
    let Some((header, body)) = input.split_at_checked(HEADER) else {
        return false;
    };
    // No mutation would get past the checksum.
    let checksum = crc32fast::hash(body).to_le_bytes();
    let Some(saved) = saved_again(&[&header[..HEADER - 4], &checksum, body].concat()) else {
        return false;
    };
    assert_eq!(saved_again(&saved).as_ref(), Some(&saved));
    true
}

/// A model of one node, whose third input is a weight.
fn seed(domain: &str, operator: &str, (name, attribute): (&str, Attribute)) -> Vec<u8> {
    let shape = [1, 1, 2, 2];
    let value = |index: usize| Value {
        name: index.to_string(),
        element_type: 1,
        // Any negative extent stands for one that varies.
        shape: Some(
            if index == 3 {
                [1, 1, i64::MIN, 2]
            } else {
                shape
            }
            .into(),
        ),
        is_constant: index == 2,
    };
    let node = Node {
        operator: operator.into(),
        domain: domain.into(),
        version: 17,
        inputs: vec![Some(0), Some(1), Some(2)],
        outputs: vec![Some(3)],
        attributes: vec![(name.into(), attribute)],
        ..Node::default()
    };
    let graph = Graph {
        values: (0..4).map(value).collect(),
        nodes: vec![node],
        inputs: vec![0, 1],
        outputs: vec![3],
    };
    let weight = Weight {
        value: 2,
        shape: &shape,
        bytes: &[0; 16],
    };
    save(Restrictions::default(), &graph, &[weight]).unwrap()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let one = || Attribute::Ints(vec![1]);
    vec![
        seed("", "Conv", ("strides", Attribute::Ints(vec![1, 2]))),
        seed("", "MaxPool", ("ceil_mode", one())),
        seed("", "Resize", ("mode", Attribute::Text("linear".into()))),
        seed("", "Gemm", ("alpha", Attribute::Floats(vec![0.5]))),
        seed("", "LSTM", ("hidden_size", one())),
        seed("", "STFT", ("onesided", one())),
        seed("com.microsoft", "MultiHeadAttention", ("num_heads", one())),
    ]
}
