// SPDX-License-Identifier: MIT

//! The table of operators: which nodes the device takes, and what lowers each.

mod accept;
mod attention;
mod bits;
mod convolution;
mod elementwise;
mod grid;
mod index;
mod layout;
mod linear;
mod microsoft;
mod normalize;
mod order;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod signal;
mod suppress;
mod trigonometry;

use std::ops::Deref;

use vnpu_hw::command::Type;

use crate::builder::Builder;
use crate::error::{ensure, fail};
use crate::fuse::{Fused, Operand};
use crate::narrow::ROUND_WEIGHT;
use crate::product::{Step, Tail};
use crate::tensor::Tensor;
use crate::{Error, Graph, Node, Result, ValueId};

pub use accept::accept;
pub use bits::{is_block_size, MATMUL_DEQUANTIZED};
pub use elementwise::activation;
pub use microsoft::DOMAIN as MICROSOFT;
pub use random::count_runs;

/// A node with the tensors of its inputs.
struct Call<'a> {
    graph: &'a Graph,
    node: &'a Node,
    inputs: &'a [Option<Tensor>],
    /// The type of its first output. Results of another type are converted.
    ty: Type,
    /// Steps after the node. Those that lowering leaves here are done afterwards.
    tail: Tail,
}

impl Deref for Call<'_> {
    type Target = Node;

    fn deref(&self) -> &Node {
        self.node
    }
}

impl<'a> Call<'a> {
    fn optional(&self, index: usize) -> Option<&'a Tensor> {
        self.inputs.get(index)?.as_ref()
    }

    fn tensor(&self, index: usize) -> Result<&'a Tensor> {
        self.optional(index)
            .ok_or_else(|| Error::new(format!("input {index} is missing")))
    }

    /// Input `index`, which must have at least this rank.
    fn ranked(&self, index: usize, rank: usize) -> Result<&'a Tensor> {
        let x = self.tensor(index)?;
        ensure!(
            x.rank() >= rank,
            "input {index} has shape {:?}, but needs rank {rank} or more",
            x.shape
        );
        Ok(x)
    }

    /// What `make` computes from `inputs`: once a session if they are constants, and otherwise in
    /// each run. `part` tells it from the node's other such tensors.
    fn derived(
        &self,
        b: &mut Builder,
        inputs: &[usize],
        part: &[i64],
        make: impl FnOnce(&mut Builder) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let mut values = inputs.iter().filter_map(|&index| self.input(index));
        match values.all(|value| self.graph.values[value].is_constant) {
            true => b.once(("derived", [&[b.node as i64], part].concat()), make),
            false => make(b),
        }
    }

    /// Integers that older opsets give as an attribute, and newer ones as an input.
    fn list(&self, b: &mut Builder, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        match self.optional(index) {
            Some(x) => b.integers(x).map(Some),
            None => Ok(self.ints(name).map(<[i64]>::to_vec)),
        }
    }
}

enum Lowering {
    One(fn(&mut Builder, &mut Call) -> Result<Tensor>),
    Many(fn(&mut Builder, &mut Call) -> Result<Vec<Tensor>>),
}

const RECURRENT: &str =
    "activations clip direction hidden_size input_forget layout linear_before_reset";

/// A node's lowering, and the attributes that it knows. Any other might change the meaning. One
/// that is written `name=value` may have only that value.
#[rustfmt::skip]
fn find(node: &Node) -> Option<(Lowering, &'static str)> {
    use Lowering::{Many, One};
    if node.domain == MICROSOFT {
        return microsoft::find(&node.operator);
    }
    const WINDOW: &str = "auto_pad ceil_mode count_include_pad dilations group kernel_shape \
        output_padding output_shape p pads storage_order strides";
    Some(match node.operator.as_str() {
        "Abs" | "BitwiseNot" | "Ceil" | "Cos" | "Erf" | "Exp" | "Floor" | "HardSwish" | "IsNaN"
        | "Log" | "Neg" | "Not" | "Reciprocal" | "Relu" | "Round" | "Sigmoid" | "Sign" | "Sin"
        | "Softplus" | "Sqrt" | "Tan" | "Atan" | "Tanh" => (One(elementwise::unary), ""),
        "Elu" | "Gelu" | "HardSigmoid" | "LeakyRelu" | "Selu" | "Swish"
            => (One(elementwise::unary), "alpha approximate beta gamma"),
        "Celu" | "IsInf" | "Mish" | "Shrink" | "Softsign" | "ThresholdedRelu"
            => (One(elementwise::formula), "alpha bias detect_negative detect_positive lambd"),
        "Add" | "And" | "BitShift" | "BitwiseAnd" | "BitwiseOr" | "BitwiseXor" | "Div" | "Equal"
        | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual" | "Max" | "Mean" | "Min" | "Mod"
        | "Mul" | "Or" | "PRelu" | "Sub" | "Sum" | "Xor"
            => (One(elementwise::binary), "direction fmod"),
        "Acos" | "Acosh" | "Asin" | "Asinh" | "Atanh" | "Cosh" | "Sinh"
            => (One(trigonometry::function), ""),
        "Pow" => (One(elementwise::pow), ""),
        "Cast" | "CastLike" | "Identity" => (One(elementwise::identity), "round_mode saturate to"),
        "BitCast" => (One(elementwise::bit_cast), "to"),
        "Clip" => (One(elementwise::clip), "max min"),
        "Dropout" => (Many(elementwise::dropout), "ratio seed"),
        "Where" => (One(elementwise::select), ""),
        ROUND_WEIGHT => (One(elementwise::round_weight), ""),

        "Concat" => (One(layout::concat), "axis"),
        "ConstantOfShape" => (One(layout::constant_of_shape), "value"),
        "DepthToSpace" => (One(layout::depth_to_space), "blocksize mode"),
        "Expand" => (One(layout::expand), ""),
        "Flatten" => (One(layout::flatten), "axis"),
        "Pad" => (One(layout::pad), "mode pads value"),
        "Reshape" => (One(layout::reshape), "allowzero"),
        "Shape" => (One(layout::shape), "end start"),
        "Size" => (One(layout::size), ""),
        "Slice" => (One(layout::slice), "axes ends starts"),
        "SpaceToDepth" => (One(layout::space_to_depth), "blocksize mode"),
        "Split" => (Many(layout::split), "axis num_outputs split"),
        "Squeeze" => (One(layout::squeeze), "axes"),
        "Tile" => (One(layout::tile), ""),
        "Transpose" => (One(layout::transpose), "perm"),
        "Unsqueeze" => (One(layout::unsqueeze), "axes"),

        "EyeLike" => (One(index::eye_like), "dtype k"),
        "Gather" => (One(index::gather), "axis"),
        "GatherElements" => (One(index::gather_elements), "axis"),
        "GatherND" => (One(index::gather_nd), "batch_dims"),
        "OneHot" => (One(index::one_hot), "axis"),
        "Range" => (One(index::range), "stash_type"),
        "Scatter" | "ScatterElements" => (One(index::scatter_elements), "axis reduction"),
        "ScatterND" => (One(index::scatter_nd), "reduction"),
        "TensorScatter" => (One(index::tensor_scatter), "axis mode"),
        "Trilu" => (One(index::trilu), "upper"),

        "Compress" => (One(order::compress), "axis"),
        "NonMaxSuppression" => (One(suppress::suppress), "center_point_box"),
        "NonZero" => (One(order::non_zero), ""),
        "TopK" => (Many(order::top), "axis k largest sorted"),

        "ArgMax" | "ArgMin" => (One(reduce::arg), "axis keepdims select_last_index"),
        "CumSum" => (One(reduce::cumulative_sum), "exclusive reverse"),
        "GlobalAveragePool" | "GlobalMaxPool" => (One(reduce::global_pool), ""),
        "ReduceL1" | "ReduceL2" | "ReduceLogSum" | "ReduceLogSumExp" | "ReduceMax" | "ReduceMean"
        | "ReduceMin" | "ReduceProd" | "ReduceSum" | "ReduceSumSquare"
            => (One(reduce::reduce), "axes keepdims noop_with_empty_axes"),

        "BatchNormalization" => (One(normalize::batch), "epsilon momentum spatial training_mode"),
        "GroupNormalization" | "InstanceNormalization"
            => (One(normalize::group), "epsilon num_groups stash_type"),
        "Hardmax" | "LogSoftmax" | "Softmax" => (One(normalize::softmax), "axis"),
        "LayerNormalization" | "RMSNormalization" | "SimplifiedLayerNormalization"
            => (Many(normalize::layer), "axis epsilon stash_type"),
        "LRN" => (One(normalize::local_response), "alpha beta bias size"),
        "LpNormalization" => (One(normalize::lp), "axis p"),

        "Einsum" => (One(linear::einsum), "equation"),
        "Gemm" => (One(linear::gemm), "alpha beta transA transB"),
        "MatMul" | "MatMulInteger" => (One(linear::matmul), ""),
        MATMUL_DEQUANTIZED => (One(bits::matmul_dequantized), ""),
        "GRU" | "LSTM" | "RNN" => (Many(recurrent::recurrent), RECURRENT),
        "Attention" => (Many(attention::attention), "is_causal kv_num_heads left_window_size \
            q_num_heads qk_matmul_output_mode right_window_size scale softcap softmax_precision"),
        "RotaryEmbedding" => (One(attention::rotary), "interleaved num_heads rotary_embedding_dim"),

        "AveragePool" | "LpPool" | "MaxPool" => (One(convolution::pool), WINDOW),
        "Conv" | "ConvInteger" | "ConvTranspose" => (One(convolution::convolution), WINDOW),
        "Resize" | "Upsample" => (One(resize::resize), "antialias axes \
            coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value \
            keep_aspect_ratio_policy mode nearest_mode scales"),
        "AffineGrid" => (One(grid::affine), "align_corners"),
        "GridSample" => (One(grid::sample), "align_corners mode padding_mode"),

        "BlackmanWindow" | "HammingWindow" | "HannWindow"
            => (One(signal::window), "output_datatype periodic"),
        "STFT" => (One(signal::short_time), "onesided"),
        "Bernoulli" | "RandomNormal" | "RandomNormalLike" | "RandomUniform" | "RandomUniformLike"
            => (One(random::random), "dtype high low mean scale seed shape"),

        "DequantizeLinear" => (One(quantize::dequantize), "axis block_size output_dtype"),
        "DynamicQuantizeLinear" => (Many(quantize::dynamic), ""),
        "QLinearConv" => (One(quantize::convolution), WINDOW),
        "QLinearMatMul" => (One(quantize::matmul), ""),
        "QuantizeLinear"
            => (One(quantize::quantize), "axis block_size output_dtype precision saturate"),
        _ => return None,
    })
}

/// Whether the command that computes `node` can also do steps that follow it.
pub fn takes_tail(node: &Node) -> bool {
    let products = [
        "Conv",
        "ConvInteger",
        "ConvTranspose",
        "DynamicQuantizeMatMul",
        "FusedMatMul",
        "Gemm",
        "MatMul",
        "MatMulInteger",
        "MatMulIntegerToFloat",
        "MatMulNBits",
        MATMUL_DEQUANTIZED,
    ];
    products.contains(&&*node.operator)
        || node.operator == "LayerNormalization" && node.inputs.len() == 1
}

/// What it means when the device reports a bad index in `node`.
pub fn bad_index(node: &Node) -> &'static str {
    match node.operator.as_str() {
        "Div" | "Mod" => "an integer is divided by zero",
        _ => "an index is out of range",
    }
}

/// Lowers a node whose inputs are in `tensors`, and puts its outputs there.
pub fn lower(
    b: &mut Builder,
    graph: &Graph,
    fused: &Fused,
    tensors: &mut [Option<Tensor>],
) -> Result<()> {
    let node = &fused.node;
    let tensor = |value: ValueId| {
        let missing = || Error::new(format!("nothing computes {:?}", graph.values[value].name));
        tensors[value].clone().ok_or_else(missing)
    };
    let operand = |operand: &Operand| match *operand {
        Operand::Value(value) => tensor(value),
        Operand::Number(number) => Ok(Tensor::float(number)),
    };
    let step = |step: &Step<Operand>| {
        Ok(match step {
            Step::ToFloat => Step::ToFloat,
            Step::Mul(x) => Step::Mul(operand(x)?),
            Step::Add(x) => Step::Add(operand(x)?),
            Step::Apply(function) => Step::Apply(*function),
        })
    };
    let inputs = node
        .inputs
        .iter()
        .map(|input| input.map(tensor).transpose());
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let (Some((lowering, _)), Some(&first)) = (find(node), node.outputs.iter().flatten().next())
    else {
        fail!("the operator is not supported");
    };
    let tail = fused.tail.iter().map(step).collect::<Result<_>>()?;
    let mut call = Call {
        graph,
        node,
        inputs: &inputs,
        ty: graph.type_of(first)?,
        tail,
    };
    let results = match lowering {
        Lowering::One(lower) => vec![lower(b, &mut call)?],
        Lowering::Many(lower) => lower(b, &mut call)?,
    };
    for (output, result) in node.outputs.iter().zip(results) {
        let result = b.finish_tail(result, &mut call.tail)?;
        if let Some(value) = *output {
            let ty = match graph.type_of(value)? {
                Type::F32 if fused.rounds => Type::F16,
                declared => declared,
            };
            tensors[value] = Some(b.cast(&result, ty)?);
        }
    }
    Ok(())
}

/// Resolves axes that may count from the end, and checks that none repeats.
fn distinct_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let resolved = axes.iter().map(|&axis| crate::tensor::axis(axis, rank));
    let resolved = resolved.collect::<Result<Vec<_>>>()?;
    let repeats = (1..resolved.len()).any(|i| resolved[..i].contains(&resolved[i]));
    ensure!(!repeats, "the axes {axes:?} repeat");
    Ok(resolved)
}

/// For each value, whether its one use is as a right factor that is packed, if at all, in the same way
/// for inputs of every shape.
pub fn sole_factors(graph: &Graph) -> Vec<bool> {
    let (mut uses, mut is_factor) = (vec![0; graph.values.len()], vec![false; graph.values.len()]);
    graph.outputs.iter().for_each(|&value| uses[value] += 1);
    for node in &graph.nodes {
        (node.inputs.iter().flatten()).for_each(|&value| uses[value] += 1);
        let factors = match node.operator.as_str() {
            "Conv" | "ConvInteger" | "Gemm" | "MatMul" | "MatMulInteger" | "FusedMatMul" => 1..2,
            "DynamicQuantizeMatMul" | "MatMulIntegerToFloat" | "QAttention" => 1..2,
            "Attention" if node.domain == microsoft::DOMAIN => 1..2,
            "MatMulNBits" => 1..3,
            "QLinearConv" | "QLinearMatMul" => 3..4,
            _ => 0..0,
        };
        (factors.filter_map(|index| node.input(index))).for_each(|value| is_factor[value] = true);
    }
    let values = uses.into_iter().zip(is_factor);
    values
        .map(|(uses, is_factor)| is_factor && uses == 1)
        .collect()
}
