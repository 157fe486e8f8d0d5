// SPDX-License-Identifier: MIT

//! Operators that read or write by index, and those that make indices.

use vnpu_hw::command::{BinaryOp, RowOp, ScatterOp, Type};

use super::Call;
use crate::builder::Builder;
use crate::error::{ensure, fail};
use crate::tensor::{axis, count, extents, Tensor};
use crate::{fold, Node, Result};

/// Replaces `axis` of `x` with the axes of `indices`.
pub(super) fn take(b: &mut Builder, x: &Tensor, axis: usize, indices: &Tensor) -> Result<Tensor> {
    let extent = x.shape[axis] as i64;
    let known = indices
        .known_integers()
        .filter(|known| known.iter().all(|i| (-extent..extent).contains(i)));
    if let Some(known) = known {
        if x.is_known() {
            b.trace.steady.extend(&known);
        }
        let shape = [&x.shape[..axis], &indices.shape, &x.shape[axis + 1..]].concat();
        let parts: Vec<_> = known
            .iter()
            .map(|i| x.narrow(axis, i.rem_euclid(extent) as usize, 1))
            .collect();
        if let [only] = &parts[..] {
            return b.reshape(only, &shape);
        }
        if let Some(folded) = (axis == 0).then(|| fold::concat(&shape, &parts)).flatten() {
            return Ok(folded);
        }
    }
    let last = x.rank() - 1;
    let table = (0..indices.rank()).fold(x.move_axis(axis, last), |table, _| table.insert(axis, 1));
    b.gather(&table, &indices.trailing(last - axis))
}

pub(super) fn gather(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = n.tensor(0)?;
    take(b, x, x.axis(n.int("axis", 0))?, n.tensor(1)?)
}

/// `x` as the table for one index an element, each along `axis`.
fn element_table(x: &Tensor, axis: usize, indices: &Tensor) -> Result<Tensor> {
    let fits = |d| d == axis || indices.shape[d] <= x.shape[d];
    ensure!(
        indices.rank() == x.rank() && (0..x.rank()).all(fits),
        "indices of shape {:?} do not fit data of shape {:?}",
        indices.shape,
        x.shape
    );
    let others = (0..x.rank()).filter(|&d| d != axis);
    let table = others.fold(x.clone(), |table, d| table.narrow(d, 0, indices.shape[d]));
    Ok(table.insert(axis, 1).move_axis(axis + 1, x.rank()))
}

pub(super) fn gather_elements(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (x, indices) = (n.tensor(0)?, n.tensor(1)?);
    b.gather(
        &element_table(x, x.axis(n.int("axis", 0))?, indices)?,
        indices,
    )
}

pub(super) fn reduction(n: &Node) -> Result<ScatterOp> {
    Ok(match n.text("reduction", "none") {
        "none" => ScatterOp::Replace,
        "add" => ScatterOp::Add,
        "mul" => ScatterOp::Mul,
        "min" => ScatterOp::Min,
        "max" => ScatterOp::Max,
        other => fail!("the reduction {other:?} is not supported"),
    })
}

pub(super) fn scatter_elements(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (result, indices, updates) = (b.duplicate(n.tensor(0)?)?, n.tensor(1)?, n.tensor(2)?);
    ensure!(
        indices.shape == updates.shape,
        "indices of shape {:?} do not fit updates of shape {:?}",
        indices.shape,
        updates.shape
    );
    let table = element_table(&result, result.axis(n.int("axis", 0))?, indices)?;
    b.scatter(reduction(n)?, &table, indices, updates)?;
    Ok(result)
}

/// Turns the tuples along the last axis of `tuples`, which index `x` after its first `batch` axes,
/// into a table and single indices.
fn flatten_tuples(
    b: &mut Builder,
    x: &Tensor,
    tuples: &Tensor,
    batch: usize,
) -> Result<(Tensor, Tensor)> {
    let last = tuples.rank() - 1;
    let end = batch + tuples.shape[last];
    let fits = batch <= last && end <= x.rank() && x.shape[..batch] == tuples.shape[..batch];
    ensure!(
        fits,
        "indices of shape {:?} do not fit data of shape {:?}",
        tuples.shape,
        x.shape
    );
    let mut flat = Tensor::filled(Type::I64, &tuples.shape[..last], 0);
    for (component, &extent) in x.shape[batch..end].iter().enumerate() {
        let index = tuples.select(last, component);
        if end == batch + 1 {
            flat = index;
            break;
        }
        // Looking each component up checks its range, and resolves it if it is negative.
        let positions = b.iota(extent)?;
        let index = b.gather(&positions, &index)?;
        flat = b.binary(BinaryOp::Mul, &flat, &Tensor::integer(extent as i64))?;
        flat = b.binary(BinaryOp::Add, &flat, &index)?;
    }
    let ones = vec![1; last - batch];
    let shape = [
        &x.shape[..batch],
        &ones,
        &[count(&x.shape[batch..end])],
        &x.shape[end..],
    ]
    .concat();
    let table = b.reshape(x, &shape)?.move_axis(last, shape.len() - 1);
    Ok((table, flat.trailing(x.rank() - end)))
}

pub(super) fn gather_nd(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let batch = extents(&[n.int("batch_dims", 0)])?[0];
    let (table, indices) = flatten_tuples(b, n.tensor(0)?, n.ranked(1, 1)?, batch)?;
    b.gather(&table, &indices)
}

pub(super) fn scatter_nd(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (result, tuples, updates) = (b.duplicate(n.tensor(0)?)?, n.ranked(1, 1)?, n.tensor(2)?);
    let (table, indices) = flatten_tuples(b, &result, tuples, 0)?;
    let last = tuples.rank() - 1;
    let shape = [&tuples.shape[..last], &result.shape[tuples.shape[last]..]].concat();
    ensure!(
        updates.shape == shape,
        "the updates have shape {:?}, not {shape:?}",
        updates.shape
    );
    b.scatter(reduction(n)?, &table, &indices, updates)?;
    Ok(result)
}

pub(super) fn tensor_scatter(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (cache, update) = (b.duplicate(n.ranked(0, 2)?)?, n.tensor(1)?);
    let (axis, last) = (cache.axis(n.int("axis", -2))?, cache.rank() - 1);
    let fits = |d| d == axis || update.shape[d] == cache.shape[d];
    ensure!(
        axis > 0 && update.rank() == cache.rank() && (0..=last).all(fits),
        "an update of shape {:?} does not fit axis {axis} of {:?}",
        update.shape,
        cache.shape
    );
    let mut places = b.iota(update.shape[axis])?.trailing(last - axis);
    if let Some(starts) = n.optional(2) {
        places = b.binary(BinaryOp::Add, &starts.trailing(last), &places)?;
    }
    if n.text("mode", "linear") == "circular" {
        places = b.binary(BinaryOp::Mod, &places, &(cache.shape[axis] as i64).into())?;
    }
    let table = cache.insert(axis, 1).move_axis(axis + 1, last + 1);
    b.scatter(ScatterOp::Replace, &table, &places, update)?;
    Ok(cache)
}

pub(super) fn range(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let mut scalar = |index| b.reshape(n.tensor(index)?, &[]);
    let (start, limit, delta) = (scalar(0)?, scalar(1)?, scalar(2)?);
    if !start.ty.is_float() {
        let span = i128::from(b.integer(&limit)?) - i128::from(b.integer(&start)?);
        let step = i128::from(b.integer(&delta)?);
        ensure!(step != 0, "the delta is 0");
        let length = (span + step - step.signum()) / step;
        let steps = b.iota(extents(&[length.clamp(0, i64::MAX.into()) as i64])?[0])?;
        let offsets = b.binary(BinaryOp::Mul, &steps, &delta)?;
        return b.binary(BinaryOp::Add, &offsets, &start);
    }
    let mut number = |x| b.floats(x).map(|values| f64::from(values[0]));
    let (span, step) = (number(&limit)? - number(&start)?, number(&delta)?);
    ensure!(step != 0.0, "the delta is 0");
    let length = extents(&[(span / step).ceil().max(0.0) as i64])?[0];
    // The CPU provider adds the delta again and again, and so its roundings add up.
    let terms = b.working(Type::F32, &[length])?;
    b.copy(&terms, &delta)?;
    b.copy(&terms.narrow(0, 0, length.min(1)), &start)?;
    b.rows(RowOp::CumSum, &terms, 0, [None; 2], 0.0)
}

pub(super) fn one_hot(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let indices = b.cast(n.tensor(0)?, Type::I64)?;
    let (depth, values) = (b.integer(n.tensor(1)?)?, b.reshape(n.tensor(2)?, &[2])?);
    let axis = axis(n.int("axis", -1), indices.rank() + 1)?;
    let negative = b.binary(BinaryOp::Less, &indices, &Tensor::integer(0))?;
    let wrapped = b.binary(BinaryOp::Add, &indices, &Tensor::integer(depth))?;
    let indices = b.select(&negative, &wrapped, &indices)?;
    let classes = b
        .iota(extents(&[depth])?[0])?
        .trailing(indices.rank() - axis);
    let hot = b.binary(BinaryOp::Equal, &indices.insert(axis, 1), &classes)?;
    b.select(&hot, &values.select(0, 1), &values.select(0, 0))
}

/// Whether `column op row + shift` holds, for each element of a matrix.
pub(super) fn diagonal(
    b: &mut Builder,
    op: BinaryOp,
    [rows, columns]: [usize; 2],
    shift: &Tensor,
) -> Result<Tensor> {
    let (row, column) = (b.iota(rows)?.trailing(1), b.iota(columns)?);
    let shifted = b.binary(BinaryOp::Add, &row, shift)?;
    b.binary(op, &column, &shifted)
}

fn matrix_extents(x: &Tensor) -> [usize; 2] {
    [x.shape[x.rank() - 2], x.shape[x.rank() - 1]]
}

pub(super) fn eye_like(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let extents = matrix_extents(n.ranked(0, 2)?);
    diagonal(b, BinaryOp::Equal, extents, &Tensor::integer(n.int("k", 0)))
}

pub(super) fn trilu(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = n.ranked(0, 2)?;
    let shift = b.reshape(n.optional(1).unwrap_or(&Tensor::integer(0)), &[])?;
    // The limit keeps the sum with a row's number from overflowing.
    let shift = b.binary(BinaryOp::Min, &shift, &Tensor::integer(i32::MAX.into()))?;
    let op = if n.int("upper", 1) != 0 {
        BinaryOp::GreaterEqual
    } else {
        BinaryOp::LessEqual
    };
    let kept = diagonal(b, op, matrix_extents(x), &shift)?;
    b.select(&kept, x, &Tensor::filled(x.ty, &[], 0))
}
