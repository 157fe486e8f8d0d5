// SPDX-License-Identifier: MIT

//! The operators of the domain `com.microsoft`, which ONNX Runtime's optimiser and quantizer emit.
//! They follow the CPU provider, which is their only definition.

mod attention;
mod fused;
mod grouped;

use vnpu_hw::command::MatMulBits;

use super::{bits, elementwise, quantize, recurrent, Lowering, RECURRENT};
use crate::error::ensure;
use crate::{Graph, Node, Result};

pub const DOMAIN: &str = "com.microsoft";

/// As [`super::find`].
#[rustfmt::skip]
pub(super) fn find(operator: &str) -> Option<(Lowering, &'static str)> {
    use Lowering::{Many, One};
    Some(match operator {
        "Gelu" => (One(elementwise::unary), ""),
        "BiasGelu" | "FastGelu" | "QuickGelu" => (One(fused::gelu), "alpha"),
        "EmbedLayerNormalization" | "QEmbedLayerNormalization"
            => (Many(fused::embed), "epsilon mask_index_type"),
        "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization"
            => (Many(fused::skip), "epsilon"),
        "FusedMatMul" => (One(fused::matmul), "alpha transA transB transBatchA transBatchB"),

        "Attention" | "QAttention" => (Many(attention::projected), "do_rotary=0 mask_filter_value \
            num_heads past_present_share_buffer=0 qkv_hidden_sizes scale unidirectional"),
        "MultiHeadAttention"
            => (Many(attention::multi_head), "mask_filter_value num_heads scale unidirectional"),
        "GroupQueryAttention" => (Many(grouped::attention), "causal=1 do_rotary k_quant_type=NONE \
            kv_cache_bit_width=0 kv_num_heads local_window_size num_heads qk_norm_epsilon \
            qk_output=0 rotary_interleaved scale sliding_window_cache=0 smooth_softmax softcap \
            v_quant_type=NONE"),
        "RotaryEmbedding" => (One(grouped::rotary),
            "interleaved is_packed_batching=0 num_heads rotary_embedding_dim scale"),

        "DequantizeLinear" => (One(quantize::dequantize), "axis"),
        "QuantizeLinear" => (One(quantize::quantize), "axis"),
        "DynamicQuantizeLSTM" => (Many(recurrent::recurrent), RECURRENT),
        "DynamicQuantizeMatMul" | "MatMulIntegerToFloat" => (One(fused::integer_matmul), ""),
        "GatherBlockQuantized" => (One(bits::gather), "bits block_size gather_axis quantize_axis"),
        "MatMulNBits" => (One(bits::matmul), "K N accuracy_level bits block_size weight_prepacked=0"),
        _ => return None,
    })
}

/// Refuses the forms of these operators that lowering does not know.
pub(super) fn accept(graph: &Graph, node: &Node) -> Result<()> {
    // The inputs and the outputs that must be left out.
    let (inputs, outputs) = match node.operator.as_str() {
        "Attention" => (6..usize::MAX, 0..0),
        "GroupQueryAttention" => (12..usize::MAX, 3..4),
        "MatMulNBits" => (4..5, 0..0),
        "MultiHeadAttention" => (8..usize::MAX, 3..4),
        "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization" => (0..0, 1..3),
        _ => (0..0, 0..0),
    };
    for (what, values, absent) in [
        ("input", &node.inputs, inputs),
        ("output", &node.outputs, outputs),
    ] {
        for index in (0..values.len()).filter(|it| absent.contains(it)) {
            ensure!(
                values[index].is_none(),
                "{what} {index} of the operator is not supported"
            );
        }
    }
    let rank = |index| Some(graph.values[node.input(index)?].shape.as_ref()?.len());
    match node.operator.as_str() {
        "Attention" => ensure!(rank(3) <= Some(3), "masks of rank 4 are not supported"),
        "GroupQueryAttention" => ensure!(
            node.int("local_window_size", -1) != 0,
            "the window is empty"
        ),
        "MultiHeadAttention" => {
            ensure!(
                node.input(2).is_some(),
                "keys and values in one input are not supported"
            );
            ensure!(
                node.input(6).is_none() || node.output(2).is_some(),
                "a past with no present is not supported"
            );
        }
        "GatherBlockQuantized" | "MatMulNBits" => {
            let (bits, block) = (node.int("bits", 4), node.int("block_size", 128));
            ensure!(
                matches!(bits, 2 | 4 | 8),
                "weights of {bits} bits are not supported"
            );
            let grain = MatMulBits::GRAIN;
            ensure!(
                bits::is_block_size(block),
                "the block size {block} is no multiple of {grain}"
            );
        }
        _ => {}
    }
    if node.operator == "MatMulNBits" {
        let mut weights = (1..4).filter_map(|index| node.input(index));
        ensure!(
            weights.all(|value| graph.values[value].is_constant),
            "the weights are not constants"
        );
    }
    Ok(())
}
