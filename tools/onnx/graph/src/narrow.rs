// SPDX-License-Identifier: MIT

//! Rewrites a graph for a chip with `precision=f16`, in place of [fusion](crate::fuse).
//!
//! A value is *data* if it depends on the contents of an input. Each node that computes data stores
//! its `f32` results as `f16`, and has its other operands rounded first. The rest of the graph,
//! which only works on weights and shapes, stays in `f32`, as it would in a vendor's compiler.

use std::collections::HashMap;

use vnpu_hw::command::Type;

use crate::fuse::Fused;
use crate::{Graph, Node, Value, ValueId};

/// The operator of a node that rounds a value which is no data. No model can have it.
pub const ROUND_WEIGHT: &str = "vnpu.RoundWeight";

/// Whether input `index` of `node` is a size or a quantization scale, which `f16` would spoil.
fn is_parameter(node: &Node, index: usize) -> bool {
    match node.operator.as_str() {
        "DequantizeLinear" | "QuantizeLinear" | "Resize" | "Upsample" => index > 0,
        "GatherBlockQuantized"
        | "MatMulIntegerToFloat"
        | "QLinearConv"
        | "QLinearMatMul"
        | "Range" => true,
        "DynamicQuantizeMatMul" | "MatMulNBits" => index > 0,
        "DynamicQuantizeLSTM" | "QEmbedLayerNormalization" => index > 7,
        "QAttention" => matches!(index, 3 | 4),
        _ => false,
    }
}

struct Rewriter<'a> {
    graph: &'a mut Graph,
    nodes: Vec<Fused>,
}

impl Rewriter<'_> {
    fn push(&mut self, node: Node, rounds: bool) {
        let tail = Vec::new();
        self.nodes.push(Fused { node, tail, rounds });
    }

    /// Adds a node of one input, and a value like that input for its result.
    fn convert(&mut self, operator: &str, input: ValueId, rounds: bool) -> ValueId {
        let output = self
            .graph
            .add_value(Value::clone(&self.graph.values[input]));
        let node = Node {
            operator: operator.into(),
            inputs: vec![Some(input)],
            outputs: vec![Some(output)],
            ..Node::default()
        };
        self.push(node, rounds);
        output
    }
}

/// The nodes that compute `graph` in `f16`. It gets a value for each rounded input and weight.
pub fn narrow(graph: &mut Graph) -> Vec<Fused> {
    let mut is_data = vec![false; graph.values.len()];
    graph.inputs.iter().for_each(|&input| is_data[input] = true);
    // For each value that has one, its counterpart in `f16`, which may be the value itself.
    let mut rounded = HashMap::new();
    let originals = graph.nodes.clone();
    let nodes = Vec::new();
    let mut rewriter = Rewriter { graph, nodes };
    for mut node in originals {
        let reads_data = node.inputs.iter().flatten().any(|&input| is_data[input]);
        if !reads_data || matches!(node.operator.as_str(), "Shape" | "Size") {
            rewriter.push(node, false);
            continue;
        }
        for index in 0..node.inputs.len() {
            let is_f32 = |&input: &ValueId| matches!(rewriter.graph.type_of(input), Ok(Type::F32));
            let input = node.input(index).filter(is_f32);
            let Some(input) = input.filter(|_| !is_parameter(&node, index)) else {
                continue;
            };
            let operator = if is_data[input] { "Cast" } else { ROUND_WEIGHT };
            let round = || rewriter.convert(operator, input, true);
            let mut operand = *rounded.entry(input).or_insert_with(round);
            if node.operator == "BitCast" {
                operand = rewriter.convert("Cast", operand, false);
            }
            node.inputs[index] = Some(operand);
        }
        for &output in node.outputs.iter().flatten() {
            is_data[output] = true;
            rounded.insert(output, output);
        }
        rewriter.push(node, true);
    }
    rewriter.nodes
}
