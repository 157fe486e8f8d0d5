// SPDX-License-Identifier: MIT

//! The format of a compiled model's context, which Documentation/onnx.rst describes.

use serde::{Deserialize, Serialize};

use crate::error::{ensure, fail, Kind};
use crate::{ops, room_for, Error, Graph, Restrictions, Result, ValueId, Weight};

const MAGIC: &[u8; 8] = b"vnpuonnx";
const VERSION: u32 = 1;

/// What comes between the checksum and the bytes of the weights. A change to any type in it is a
/// change of the format.
#[derive(Serialize, Deserialize)]
struct Contents<G> {
    chip: Restrictions,
    graph: G,
    /// The value, the shape and the size of each weight.
    weights: Vec<(ValueId, Vec<i64>, usize)>,
}

/// Names the format and the chip of the contexts that are made for `chip`.
pub fn compatibility(chip: Restrictions) -> String {
    let precision = if chip.f16 { "f16" } else { "f32" };
    let shapes = if chip.static_shapes {
        "static"
    } else {
        "dynamic"
    };
    format!("format={VERSION} precision={precision} shapes={shapes}")
}

/// The context for `graph` on `chip`.
pub fn save(chip: Restrictions, graph: &Graph, weights: &[Weight<'_>]) -> Result<Vec<u8>> {
    let entry = |it: &Weight| (it.value, it.shape.to_vec(), it.bytes.len());
    let contents = Contents {
        chip,
        graph,
        weights: weights.iter().map(entry).collect(),
    };
    let contents = postcard::to_allocvec(&contents).map_err(Error::new)?;
    let mut parts = vec![&contents[..]];
    parts.extend(weights.iter().map(|it| it.bytes));
    let mut checksum = crc32fast::Hasher::new();
    parts.iter().for_each(|part| checksum.update(part));
    let header = [
        &MAGIC[..],
        &VERSION.to_le_bytes(),
        &checksum.finalize().to_le_bytes(),
    ]
    .concat();
    parts.insert(0, &header);
    let mut context = room_for(parts.iter().map(|part| part.len()).sum())?;
    parts
        .iter()
        .for_each(|part| context.extend_from_slice(part));
    Ok(context)
}

/// A context that has been checked.
pub struct Loaded<'a> {
    /// The graph that it stands for.
    pub graph: Graph,
    weights: Vec<(ValueId, Vec<i64>, &'a [u8])>,
}

impl<'a> Loaded<'a> {
    /// Reads `context`, which must have been made for `chip`.
    pub fn new(context: &'a [u8], chip: Restrictions) -> Result<Self> {
        Self::read(context, chip).map_err(|error| {
            let message = format!("the compiled model {error}; compile the original again");
            Error::new(message).of(Kind::BadModel)
        })
    }

    fn read(context: &'a [u8], chip: Restrictions) -> Result<Self> {
        let damaged = || Error::new("is damaged");
        let rest = context.strip_prefix(MAGIC).ok_or_else(damaged)?;
        let (version, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
        let (checksum, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
        let version = u32::from_le_bytes(*version);
        ensure!(
            version == VERSION,
            "has format {version}, and this plug-in reads {VERSION}"
        );
        ensure!(
            crc32fast::hash(rest).to_le_bytes() == *checksum,
            "is damaged"
        );
        let (contents, mut rest) =
            postcard::take_from_bytes::<Contents<Graph>>(rest).map_err(|_| damaged())?;
        let [made_for, found] = [contents.chip, chip].map(compatibility);
        ensure!(
            made_for == found,
            "is for another chip ({made_for}, not {found})"
        );

        let graph = contents.graph;
        let used = graph
            .nodes
            .iter()
            .flat_map(|it| it.inputs.iter().chain(&it.outputs));
        let mut named = (used.flatten().chain(&graph.inputs).chain(&graph.outputs))
            .chain(contents.weights.iter().map(|it| &it.0));
        ensure!(named.all(|&value| value < graph.values.len()), "is damaged");
        for node in &graph.nodes {
            if let Err(error) = ops::accept(&graph, node) {
                fail!("has {} {:?}, but {error}", node.operator, graph.label(node));
            }
        }
        let mut weights = Vec::new();
        for (value, shape, size) in contents.weights {
            weights.push((value, shape, rest.split_off(..size).ok_or_else(damaged)?));
        }
        Ok(Self { graph, weights })
    }

    /// The weights of the graph.
    pub fn weights(&self) -> Vec<Weight<'_>> {
        let weights = self.weights.iter();
        (weights.map(|(value, shape, bytes)| Weight {
            value: *value,
            shape,
            bytes,
        }))
        .collect()
    }
}
