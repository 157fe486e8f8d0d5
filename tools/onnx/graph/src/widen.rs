// SPDX-License-Identifier: MIT

//! Keeps the results of a model's `f16` arithmetic in `f32` where only more arithmetic reads them.
//!
//! The chip computes in `f32` anyway, and the CPU provider does not round these values either.
//! [Fusion](crate::fuse) then treats such a model as it does one in `f32`.

use crate::{Graph, Node};

/// ONNX's numbers for the two types.
const FLOAT: i32 = 1;
const FLOAT16: i32 = 10;

/// Whether `node` computes in `f32`, from any mix of float types.
#[rustfmt::skip]
fn computes(node: &Node) -> bool {
    matches!(
        node.operator.as_str(),
        "Add" | "Div" | "Mul" | "Pow" | "Sub" | "Erf" | "Sqrt" | "Tanh" | "ReduceMean"
        | "Clip" | "Gelu" | "HardSigmoid" | "HardSwish" | "Relu" | "Sigmoid" | "Softmax"
        | "Conv" | "FusedMatMul" | "Gemm" | "MatMul" | "LayerNormalization"
        | "BiasGelu" | "FastGelu" | "QuickGelu" | "SkipLayerNormalization"
    )
}

/// Whether `node` gives a view of its first input.
fn is_view(node: &Node) -> bool {
    matches!(node.operator.as_str(), "Reshape" | "Transpose")
}

/// Changes the types of those values.
pub fn widen(graph: &mut Graph) {
    let is_half = |value: &crate::Value| value.element_type == FLOAT16;
    let mut may_widen: Vec<bool> = graph.values.iter().map(is_half).collect();
    graph.outputs.iter().for_each(|&it| may_widen[it] = false);
    for node in &graph.nodes {
        let takes_any = computes(node) || is_view(node) || node.operator == "Shape";
        for &input in node.inputs.iter().flatten() {
            may_widen[input] &= takes_any;
        }
    }
    for node in &graph.nodes {
        let is_wide = |input: usize| graph.values[input].element_type == FLOAT;
        if computes(node) || is_view(node) && node.input(0).is_some_and(is_wide) {
            for &output in node.outputs.iter().flatten().filter(|&&it| may_widen[it]) {
                graph.values[output].element_type = FLOAT;
            }
        }
    }
}
