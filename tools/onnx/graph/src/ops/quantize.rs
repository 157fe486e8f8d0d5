// SPDX-License-Identifier: MIT

//! Linear quantization, and the products that take and give quantized tensors.

use vnpu_hw::command::{BinaryOp, ReduceOp, TernaryOp, Type};

use super::bits::{numbers, repeat_blocks};
use super::convolution::{by_channel, convolve};
use super::linear::by_row;
use super::reduce::over;
use super::Call;
use crate::builder::Builder;
use crate::graph::chip_type;
use crate::product::{Factor, Step, Tail};
use crate::tensor::{extents, Tensor};
use crate::Result;

/// The scale or zero point at input `index`, for each element of `x`. It is given for the whole
/// tensor, for each position along an axis, or for each block along it.
fn parameter(b: &mut Builder, n: &Call, x: &Tensor, index: usize) -> Result<Tensor> {
    let Some(given) = numbers(b, n, index)? else {
        return Ok(Tensor::integer(0));
    };
    if given.count() == 1 {
        return b.reshape(&given, &[]);
    }
    let axis = x.axis(n.int("axis", 1))?;
    let each = match extents(&[n.int("block_size", 0)])?[0] {
        0 => given.trailing(x.rank() - axis - 1),
        block => repeat_blocks(b, &given, axis, block, x.shape[axis])?,
    };
    each.broadcast(&x.shape)
}

pub(super) fn quantize(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let mut x = n.tensor(0)?.clone();
    let (mut scale, zero) = (parameter(b, n, &x, 1)?, parameter(b, n, &x, 2)?);
    // From opset 23 the division has the precision of the scale, unless the node names another.
    let precision = chip_type(n.int("precision", 0) as i32).unwrap_or(scale.ty);
    if n.version >= 23 && matches!(precision, Type::F16 | Type::Bf16) {
        let (dividend, divisor) = (b.cast(&x, precision)?, b.cast(&scale, precision)?);
        (x, scale) = (
            b.binary(BinaryOp::Div, &dividend, &divisor)?,
            Tensor::float(1.0),
        );
    }
    b.ternary(TernaryOp::Quantize, n.ty, [&x, &scale, &zero])
}

pub(super) fn dequantize(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = &numbers(b, n, 0)?.map_or_else(|| n.tensor(0).cloned(), Ok)?;
    let (scale, zero) = (parameter(b, n, x, 1)?, parameter(b, n, x, 2)?);
    if x.ty.size() < 4 || zero.known_integers().is_some_and(|all| all == [0]) {
        return b.ternary(TernaryOp::Dequantize, n.ty, [x, &scale, &zero]);
    }
    // The chip would round both to `f32` before it subtracts.
    let wide = b.cast(&zero, Type::I64)?;
    let steps = b.binary(BinaryOp::Sub, x, &wide)?;
    b.binary(BinaryOp::Mul, &steps, &scale)
}

/// A factor of bytes, and the number that one step of them stands for.
pub(super) struct Quantized {
    pub factor: Factor,
    pub scale: Tensor,
}

impl Quantized {
    /// From the inputs with the bytes, their scale and their optional zero point.
    pub fn of(n: &Call, [bytes, scale, zero]: [usize; 3]) -> Result<Self> {
        let (tensor, zero) = (n.tensor(bytes)?.clone(), n.optional(zero).cloned());
        Ok(Self {
            factor: Factor { tensor, zero },
            scale: n.tensor(scale)?.clone(),
        })
    }
}

/// The product in `f32` of the numbers that two factors stand for, after which `tail` is done.
pub(super) fn scaled_product(
    b: &mut Builder,
    left: &Quantized,
    right: &Quantized,
    tail: &mut Tail,
) -> Result<Tensor> {
    let scale = b.cast(&left.scale, Type::F32)?;
    let scale = b.binary(BinaryOp::Mul, &scale, &right.scale)?;
    tail.splice(..0, [Step::ToFloat, Step::Mul(scale)]);
    b.matmul(left.factor.clone(), right.factor.clone(), tail)
}

pub(super) fn dynamic(b: &mut Builder, n: &mut Call) -> Result<Vec<Tensor>> {
    let Quantized { factor, scale } = dynamically(b, n.tensor(0)?)?;
    Ok([factor.tensor, scale]
        .into_iter()
        .chain(factor.zero)
        .collect())
}

/// `x` as unsigned bytes that span its range.
pub(super) fn dynamically(b: &mut Builder, x: &Tensor) -> Result<Quantized> {
    let zero = &Tensor::float(0.0);
    let axes: Vec<usize> = (0..x.rank()).collect();
    let mut bound = |reduce, with_zero| {
        let extreme = over(b, reduce, Type::F32, x, &axes)?.permute(&[]);
        b.binary(with_zero, &extreme, zero)
    };
    let (low, high) = (
        bound(ReduceOp::Min, BinaryOp::Min)?,
        bound(ReduceOp::Max, BinaryOp::Max)?,
    );
    let range = b.binary(BinaryOp::Sub, &high, &low)?;
    let scale = b.binary(BinaryOp::Div, &range, &Tensor::float(255.0))?;
    // A tensor of zeros gets the scale 1, as on the CPU.
    let scale = b.select(&range, &scale, &Tensor::float(1.0))?;
    let depth = b.binary(BinaryOp::Sub, zero, &low)?;
    let zero_point = b.ternary(TernaryOp::Quantize, Type::U8, [&depth, &scale, zero])?;
    let tensor = b.ternary(TernaryOp::Quantize, Type::U8, [x, &scale, &zero_point])?;
    let zero = Some(zero_point);
    let factor = Factor { tensor, zero };
    Ok(Quantized { factor, scale })
}

/// The factor at input `index`, which its scale and its zero point follow.
fn factor(n: &Call, index: usize, align: fn(&Tensor) -> Tensor) -> Result<Factor> {
    Ok(Factor {
        tensor: n.tensor(index)?.clone(),
        zero: n.optional(index + 2).map(align),
    })
}

/// What turns an integer sum into units of the output's scale.
fn multiplier(b: &mut Builder, n: &Call, left: &Tensor, right: &Tensor) -> Result<Tensor> {
    let left = b.cast(left, Type::F32)?;
    let both = b.binary(BinaryOp::Mul, &left, right)?;
    let output = b.reshape(n.tensor(6)?, &[])?;
    b.binary(BinaryOp::Div, &both, &output)
}

fn requantize(b: &mut Builder, n: &Call, x: &Tensor) -> Result<Tensor> {
    let zero = b.reshape(n.tensor(7)?, &[])?;
    b.ternary(TernaryOp::Quantize, n.ty, [x, &Tensor::float(1.0), &zero])
}

pub(super) fn matmul(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let multiplier = multiplier(b, n, &by_row(n.tensor(1)?), n.tensor(4)?)?;
    let multiplier = if multiplier.count() == 1 {
        multiplier.permute(&[])
    } else {
        multiplier
    };
    let mut tail = vec![Step::ToFloat, Step::Mul(multiplier)];
    let product = b.matmul(
        factor(n, 0, by_row)?,
        factor(n, 3, Tensor::clone)?,
        &mut tail,
    )?;
    requantize(b, n, &product)
}

pub(super) fn convolution(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = n.tensor(0)?;
    let multiplier = multiplier(b, n, n.tensor(1)?, n.tensor(4)?)?;
    if n.optional(8).is_none() {
        n.tail = vec![Step::ToFloat, Step::Mul(by_channel(&multiplier, x))];
    }
    let (image, kernel) = (factor(n, 0, Tensor::clone)?, factor(n, 3, Tensor::clone)?);
    let mut product = convolve(b, n, image, kernel)?;
    // The command itself would add the bias in `f32`, after rounding both it and the sum.
    if let Some(bias) = n.optional(8) {
        let sums = b.binary(BinaryOp::Add, &product, &by_channel(bias, x))?;
        product = b.binary(BinaryOp::Mul, &sums, &by_channel(&multiplier, x))?;
    }
    requantize(b, n, &product)
}
