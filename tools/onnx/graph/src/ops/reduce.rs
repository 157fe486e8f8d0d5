// SPDX-License-Identifier: MIT

//! Reductions, and the running sum.

use vnpu_hw::command::{BinaryOp, ReduceOp, RowOp, TernaryOp, Type, UnaryOp};

use super::layout::surround;
use super::{distinct_axes, Call};
use crate::builder::Builder;
use crate::error::ensure;
use crate::tensor::Tensor;
use crate::Result;

/// What `op` gives for no elements.
fn of_nothing(op: ReduceOp, ty: Type) -> Tensor {
    let signed = matches!(ty, Type::I8 | Type::I16 | Type::I32 | Type::I64);
    let top_bit = 1 << (8 * ty.size() - 1);
    match op {
        ReduceOp::Product => Tensor::integer(1),
        ReduceOp::Min if ty.is_float() => Tensor::float(f32::INFINITY),
        ReduceOp::Max if ty.is_float() => Tensor::float(f32::NEG_INFINITY),
        ReduceOp::Min if ty == Type::Bool => Tensor::integer(1),
        ReduceOp::Min => Tensor::filled(ty, &[], if signed { !top_bit } else { u64::MAX }),
        ReduceOp::Max if signed => Tensor::filled(ty, &[], top_bit),
        _ => Tensor::integer(0),
    }
}

/// Like [`Builder::reduce`], but the axes may be empty or none.
pub(super) fn over(
    b: &mut Builder,
    op: ReduceOp,
    ty: Type,
    x: &Tensor,
    axes: &[usize],
) -> Result<Tensor> {
    if axes.is_empty() {
        return Ok(b.reduce(op, ty, &x.insert(0, 1), &[0])?.select(0, 0));
    }
    if axes.iter().all(|&axis| x.shape[axis] > 0) {
        return b.reduce(op, ty, x, axes);
    }
    let mut shape = x.shape.clone();
    axes.iter().for_each(|&axis| shape[axis] = 1);
    b.cast(&of_nothing(op, ty), ty)?.broadcast(&shape)
}

/// Reduces `i32`s as the CPU provider does, which gives the nearest `i32` to a result out of range.
fn saturating(b: &mut Builder, op: ReduceOp, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let mut total = over(b, op, Type::I64, x, axes)?;
    if matches!(op, ReduceOp::Product | ReduceOp::SumSquares) {
        // These can wrap even in 64 bits, and floats tell when the result is far too large.
        let floats = b.cast(x, Type::F32)?;
        let rough = over(b, op, Type::F32, &floats, axes)?;
        let magnitude = b.unary(UnaryOp::Abs, &rough)?;
        let is_far = b.binary(BinaryOp::Greater, &magnitude, &Tensor::float(1e12))?;
        let far = b.cast(&rough, Type::I64)?;
        total = b.select(&is_far, &far, &total)?;
    }
    let [low, high] = [i32::MIN, i32::MAX].map(|bound| Tensor::integer(bound.into()));
    b.ternary(TernaryOp::Clamp, Type::I32, [&total, &low, &high])
}

fn drop_axes(n: &Call, x: Tensor, axes: &[usize]) -> Tensor {
    if n.int("keepdims", 1) != 0 {
        return x;
    }
    axes.iter().rev().fold(x, |x, &axis| x.select(axis, 0))
}

fn log_sum_exp(b: &mut Builder, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    // Taking out the greatest keeps the powers in range. It must be finite to come out cleanly.
    let greatest = over(b, ReduceOp::Max, Type::F32, x, axes)?;
    let (low, high) = (Tensor::float(f32::MIN), Tensor::float(f32::MAX));
    let greatest = b.ternary(TernaryOp::Clamp, Type::F32, [&greatest, &low, &high])?;
    let shifted = b.binary(BinaryOp::Sub, x, &greatest)?;
    let powers = b.unary(UnaryOp::Exp, &shifted)?;
    let sum = over(b, ReduceOp::Sum, Type::F32, &powers, axes)?;
    let logarithm = b.unary(UnaryOp::Log, &sum)?;
    b.binary(BinaryOp::Add, &logarithm, &greatest)
}

pub(super) fn reduce(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = n.tensor(0)?;
    let mut axes = distinct_axes(&n.list(b, "axes", 1)?.unwrap_or_default(), x.rank())?;
    if axes.is_empty() && !n.flag("noop_with_empty_axes") {
        axes = (0..x.rank()).collect();
    }
    axes.sort_unstable();
    let (op, then) = match n.operator.as_str() {
        "ReduceL1" => (ReduceOp::SumAbs, None),
        "ReduceL2" => (ReduceOp::SumSquares, Some(UnaryOp::Sqrt)),
        "ReduceLogSum" => (ReduceOp::Sum, Some(UnaryOp::Log)),
        "ReduceLogSumExp" => return Ok(drop_axes(n, log_sum_exp(b, x, &axes)?, &axes)),
        "ReduceMax" => (ReduceOp::Max, None),
        "ReduceMean" => (ReduceOp::Mean, None),
        "ReduceMin" => (ReduceOp::Min, None),
        "ReduceProd" => (ReduceOp::Product, None),
        "ReduceSumSquare" => (ReduceOp::SumSquares, None),
        _ => (ReduceOp::Sum, None),
    };
    let result = match then {
        Some(function) => {
            let sum = over(b, op, Type::F32, x, &axes)?;
            b.unary(function, &sum)?
        }
        None if x.ty == Type::I32
            && !matches!(op, ReduceOp::Mean | ReduceOp::Min | ReduceOp::Max) =>
        {
            saturating(b, op, x, &axes)?
        }
        None => over(b, op, x.ty, x, &axes)?,
    };
    Ok(drop_axes(n, result, &axes))
}

pub(super) fn global_pool(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = n.ranked(0, 2)?;
    let axes: Vec<usize> = (2..x.rank()).collect();
    if n.operator == "GlobalMaxPool" {
        // Like `MaxPool`, and unlike `ReduceMax`, it passes over NaNs.
        let numbers = b.binary(BinaryOp::KeepGreater, &Tensor::float(f32::NEG_INFINITY), x)?;
        return over(b, ReduceOp::Max, x.ty, &numbers, &axes);
    }
    over(b, ReduceOp::Mean, x.ty, x, &axes)
}

pub(super) fn arg(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = n.tensor(0)?;
    let axis = x.axis(n.int("axis", 0))?;
    ensure!(x.shape[axis] > 0, "axis {axis} of {:?} is empty", x.shape);
    let op = match (n.operator == "ArgMax", n.flag("select_last_index")) {
        (true, false) => ReduceOp::ArgMax,
        (true, true) => ReduceOp::ArgMaxLast,
        (false, false) => ReduceOp::ArgMin,
        (false, true) => ReduceOp::ArgMinLast,
    };
    Ok(drop_axes(n, b.reduce(op, Type::I64, x, &[axis])?, &[axis]))
}

pub(super) fn cumulative_sum(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let axis = n.tensor(0)?.axis(b.integer(n.tensor(1)?)?)?;
    let orient = |x: &Tensor| {
        if n.flag("reverse") {
            x.flip(axis)
        } else {
            x.clone()
        }
    };
    let mut x = orient(n.tensor(0)?);
    if n.flag("exclusive") && x.shape[axis] > 0 {
        let mut widths = vec![[0; 2]; x.rank()];
        widths[axis][0] = 1;
        x = surround(
            b,
            &x.narrow(axis, 0, x.shape[axis] - 1),
            &widths,
            &Tensor::integer(0),
        )?;
    }
    Ok(orient(&b.rows(RowOp::CumSum, &x, axis, [None; 2], 0.0)?))
}
