// SPDX-License-Identifier: MIT

//! Normalisations and softmax.

use vnpu_hw::command::{BinaryOp, ReduceOp, RowOp, TernaryOp, Type, UnaryOp};

use super::layout::surround;
use super::reduce::over;
use super::Call;
use crate::builder::Builder;
use crate::error::ensure;
use crate::product::{Epilogue, Room};
use crate::tensor::{count, extents, Tensor};
use crate::Result;

/// `shape` with the axes from `axis` on as one.
fn merged(shape: &[usize], axis: usize) -> Vec<usize> {
    [&shape[..axis], &[count(&shape[axis..])]].concat()
}

/// The chip's own row operation rounds the logarithm of a probability near 1 to 0. Here the
/// greatest element's term, which is exactly 1, is kept out of the sum.
fn log_softmax(b: &mut Builder, x: &Tensor, axis: usize) -> Result<Tensor> {
    let greatest = over(b, ReduceOp::Max, Type::F32, x, &[axis])?;
    let shifted = b.binary(BinaryOp::Sub, x, &greatest)?;
    let powers = b.unary(UnaryOp::Exp, &shifted)?;
    let is_greatest = one_hot_maximum(b, x, axis)?;
    let terms = b.binary(BinaryOp::Sub, &powers, &is_greatest)?;
    let rest = over(b, ReduceOp::Sum, Type::F32, &terms, &[axis])?;
    let logarithm = b.unary(UnaryOp::Log1p, &rest)?;
    b.binary(BinaryOp::Sub, &shifted, &logarithm)
}

/// Marks the first of the greatest elements along `axis`.
fn one_hot_maximum(b: &mut Builder, x: &Tensor, axis: usize) -> Result<Tensor> {
    let greatest = over(b, ReduceOp::ArgMax, Type::I64, x, &[axis])?;
    let positions = b.iota(x.shape[axis])?.trailing(x.rank() - axis - 1);
    b.binary(BinaryOp::Equal, &greatest, &positions)
}

pub(super) fn softmax(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = n.tensor(0)?;
    // Before opset 13 a row is all the axes from `axis` on.
    let old = n.version < 13;
    let axis = x.axis(n.int("axis", if old { 1 } else { -1 }))?;
    let rows = if old {
        &b.reshape(x, &merged(&x.shape, axis))?
    } else {
        x
    };
    let result = match n.operator.as_str() {
        "Softmax" => b.rows(RowOp::Softmax, rows, axis, [None; 2], 0.0)?,
        "LogSoftmax" => log_softmax(b, rows, axis)?,
        _ => one_hot_maximum(b, rows, axis)?,
    };
    b.reshape(&result, &x.shape)
}

/// `1 / sqrt(variance + epsilon)`.
fn inverse_deviation(b: &mut Builder, n: &Call, variance: &Tensor) -> Result<Tensor> {
    let sum = b.binary(
        BinaryOp::Add,
        variance,
        &Tensor::float(n.float("epsilon", 1e-5)),
    )?;
    let deviation = b.unary(UnaryOp::Sqrt, &sum)?;
    b.unary(UnaryOp::Reciprocal, &deviation)
}

/// Without a scale, this is the node that fusion makes, whose scale and bias are in its tail.
pub(super) fn layer(b: &mut Builder, n: &mut Call) -> Result<Vec<Tensor>> {
    let x = n.tensor(0)?;
    let axis = x.axis(n.int("axis", -1))?;
    let Epilogue {
        scale,
        addends: [bias, _],
        ..
    } = Epilogue::take(&mut n.tail, &x.shape, Room::ROWS);
    let shape = merged(&x.shape, axis);
    let mut as_rows = |t: Option<&Tensor>| {
        t.map(|t| b.reshape(&t.broadcast(&x.shape)?, &shape))
            .transpose()
    };
    let scale = as_rows(n.optional(1).or(scale.as_ref()))?;
    let bias = as_rows(n.optional(2).or(bias.as_ref()))?;
    let op = if n.operator == "LayerNormalization" {
        RowOp::LayerNorm
    } else {
        RowOp::RmsNorm
    };
    let rows = b.reshape(x, &shape)?;
    let rows = b.cast(&rows, if x.ty == n.ty { x.ty } else { Type::F32 })?;
    let result = b.rows(
        op,
        &rows,
        axis,
        [scale.as_ref(), bias.as_ref()],
        n.float("epsilon", 1e-5),
    )?;
    let mut outputs = vec![b.reshape(&result, &x.shape)?];
    if n.outputs.len() > 1 {
        let axes: Vec<usize> = (axis..x.rank()).collect();
        let mean = over(b, ReduceOp::Mean, Type::F32, x, &axes)?;
        let centred = b.binary(BinaryOp::Sub, x, &mean)?;
        let squares = b.binary(BinaryOp::Mul, &centred, &centred)?;
        let variance = over(b, ReduceOp::Mean, Type::F32, &squares, &axes)?;
        outputs.extend([mean, inverse_deviation(b, n, &variance)?]);
    }
    Ok(outputs)
}

pub(super) fn batch(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = n.tensor(0)?;
    let inverse = inverse_deviation(b, n, n.tensor(4)?)?;
    let scale = b.binary(BinaryOp::Mul, n.tensor(1)?, &inverse)?;
    let shift = b.binary(BinaryOp::Mul, n.tensor(3)?, &scale)?;
    let bias = b.binary(BinaryOp::Sub, n.tensor(2)?, &shift)?;
    let [scale, bias] = [scale, bias].map(|t| t.trailing(x.rank().saturating_sub(2)));
    b.ternary(
        TernaryOp::MulAdd,
        x.ty,
        [x, &scale.broadcast(&x.shape)?, &bias.broadcast(&x.shape)?],
    )
}

/// An instance normalisation has a group for each channel.
pub(super) fn group(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = n.ranked(0, 2)?;
    let groups = extents(&[n.int("num_groups", x.shape[1] as i64)])?[0];
    let grouped = x.split_axis(1, groups)?;
    let rows = b.reshape(&grouped, &merged(&grouped.shape, 2))?;
    let (scale, bias, epsilon) = (n.tensor(1)?, n.tensor(2)?, n.float("epsilon", 1e-5));
    if scale.count() == groups {
        let affine = [&scale.trailing(1), &bias.trailing(1)];
        let result = b.rows(RowOp::LayerNorm, &rows, 2, affine.map(Some), epsilon)?;
        return b.reshape(&result, &x.shape);
    }
    let result = b.rows(RowOp::LayerNorm, &rows, 2, [None; 2], epsilon)?;
    let result = b.reshape(&result, &x.shape)?;
    let [scale, bias] = [scale, bias].map(|t| t.trailing(x.rank() - 2).broadcast(&x.shape));
    b.ternary(TernaryOp::MulAdd, x.ty, [&result, &scale?, &bias?])
}

pub(super) fn lp(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = n.tensor(0)?;
    let axes = [x.axis(n.int("axis", -1))?];
    let norm = if n.int("p", 2) == 1 {
        over(b, ReduceOp::SumAbs, Type::F32, x, &axes)?
    } else {
        let squares = over(b, ReduceOp::SumSquares, Type::F32, x, &axes)?;
        b.unary(UnaryOp::Sqrt, &squares)?
    };
    // A row of zeros stays one.
    let divisor = b.select(&norm, &norm, &Tensor::float(f32::INFINITY))?;
    b.binary(BinaryOp::Div, x, &divisor)
}

pub(super) fn local_response(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (x, size) = (
        &b.cast(n.ranked(0, 2)?, Type::F32)?,
        extents(&[n.int("size", 0)])?[0],
    );
    ensure!(size > 0, "the size is 0");
    let mut widths = vec![[0; 2]; x.rank()];
    widths[1] = [(size - 1) / 2, size / 2];
    let padded = surround(b, x, &widths, &Tensor::float(0.0))?;
    // A last axis walks each channel's neighbours.
    let mut windows = padded.narrow(1, 0, x.shape[1]).insert(x.rank(), size);
    windows.strides[x.rank()] = padded.strides[1];
    let squares = b.reduce(ReduceOp::SumSquares, Type::F32, &windows, &[x.rank()])?;
    (b.from(squares.select(x.rank(), 0)))
        .with(BinaryOp::Mul, n.float("alpha", 1e-4) / size as f32)
        .with(BinaryOp::Add, n.float("bias", 1.0))
        .with(BinaryOp::Pow, -n.float("beta", 0.75))
        .with(BinaryOp::Mul, x)
        .end()
}
