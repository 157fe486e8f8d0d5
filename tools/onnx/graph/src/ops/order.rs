// SPDX-License-Identifier: MIT

//! Operators that sort elements, or keep some of them.

use vnpu_hw::command::BinaryOp::{
    Add, BitAnd, Div, Less, Max, Min, Mod, NotEqual, ShiftLeft, ShiftRight, Sub,
};
use vnpu_hw::command::{RowOp, ScatterOp, Type};

use super::index::take;
use super::layout::surround;
use super::Call;
use crate::builder::Builder;
use crate::error::ensure;
use crate::tensor::{count, extents, Tensor};
use crate::Result;

const GREATEST_KEY: i64 = u32::MAX as i64;
/// A position has this many bits, so with its key it makes an `i64` that is not negative.
const POSITION_BITS: i64 = 31;
const LAST_POSITION: i64 = (1 << POSITION_BITS) - 1;

/// One stage of a sorting network along axis 0. In each run of `2 * half` elements, the first half
/// gets the greater of each pair. Pairs are `half` apart, or else `mirrored` about the middle.
fn exchange(b: &mut Builder, x: &Tensor, half: usize, mirrored: bool) -> Result<Tensor> {
    let runs = |x: &Tensor| x.split_axis(0, x.shape[0] / half / 2)?.split_axis(1, 2);
    let result = b.working(x.ty, &x.shape)?;
    let (from, to) = (runs(x)?, runs(&result)?);
    let (first, second) = (from.select(1, 0), from.select(1, 1));
    let second = if mirrored { second.flip(1) } else { second };
    b.binary_into(Max, &to.select(1, 0), &first, &second)?;
    b.binary_into(Min, &to.select(1, 1), &first, &second)?;
    Ok(result)
}

/// Sorts each run of `length` elements along axis 0, if it only rises and then falls, or the
/// reverse.
fn merge(b: &mut Builder, x: Tensor, length: usize) -> Result<Tensor> {
    (0..length.ilog2())
        .rev()
        .try_fold(x, |x, power| exchange(b, &x, 1 << power, false))
}

/// The positions of the `k` greatest of each row of `keys`, which are from 0 to [`GREATEST_KEY`].
/// Of equal keys the earlier comes first.
///
/// This is a bitonic network. It sorts blocks of about `k`, and then keeps the greater half of each
/// two blocks until one is left.
fn greatest(b: &mut Builder, keys: &Tensor, k: usize) -> Result<Tensor> {
    let (rows, length, block) = (keys.shape[0], keys.shape[1], k.next_power_of_two());
    let positions = b.iota(length)?;
    let shifted = b.from(keys).with(ShiftLeft, POSITION_BITS);
    let tagged = shifted
        .with(Add, LAST_POSITION)
        .with(Sub, positions)
        .end()?;
    let widths = [[0; 2], [0, length.next_power_of_two() - length]];
    let padded = surround(b, &tagged, &widths, &Tensor::integer(-1))?;
    let mut x = padded.move_axis(0, 1).split_axis(0, block)?;
    for half in (0..block.ilog2()).map(|power| 1 << power) {
        x = exchange(b, &x, half, true)?;
        x = merge(b, x, half)?;
    }
    while x.shape[1] > 1 {
        let pairs = x.split_axis(1, 2)?;
        x = b.binary(Max, &pairs.select(1, 0), &pairs.select(1, 1).flip(0))?;
        x = merge(b, x, block)?;
    }
    let best = b.reshape(&x, &[block, rows])?.narrow(0, 0, k);
    let tags = b.from(best.move_axis(0, 1)).with(BitAnd, LAST_POSITION);
    tags.reversed(Sub, LAST_POSITION).end()
}

/// Keys that sort as the elements of `x` do. A type of 64 bits has two, the less significant first.
fn keys(b: &mut Builder, x: &Tensor) -> Result<Vec<Tensor>> {
    const SIGN: i64 = 1 << 31;
    let reinterpret = |x: &Tensor, ty| Tensor { ty, ..x.clone() };
    if x.ty.is_float() {
        // Adding 0 makes the two zeros alike.
        let bits = reinterpret(&b.from(x).with(Add, 0.0).end()?, Type::I32);
        let negative = b.from(-1).with(Sub, &bits).end()?;
        let positive = b.from(&bits).with(Add, SIGN).end()?;
        let key = b.from(bits).with(Less, 0).choose(negative, positive);
        return Ok(vec![key.end()?]);
    }
    let is_signed = matches!(x.ty, Type::I8 | Type::I16 | Type::I32 | Type::I64);
    let bias = if is_signed { SIGN } else { 0 };
    if x.ty.size() < 8 {
        return Ok(vec![b.from(x).with(Add, bias).end()?]);
    }
    let bits = reinterpret(x, Type::I64);
    let low = b.from(&bits).with(BitAnd, GREATEST_KEY).end()?;
    let high = b.from(bits).with(ShiftRight, 32).with(Add, bias);
    Ok(vec![low, high.with(BitAnd, GREATEST_KEY).end()?])
}

/// The positions of the `k` greatest, or least, along the last axis of `x`, in that order.
pub(super) fn ranking(b: &mut Builder, x: &Tensor, k: usize, largest: bool) -> Result<Tensor> {
    let (outer, length) = (&x.shape[..x.rank() - 1], x.shape[x.rank() - 1]);
    let shape = [outer, &[k]].concat();
    if count(&shape) == 0 {
        return Ok(Tensor::filled(Type::I64, &shape, 0));
    }
    let rows = b.reshape(x, &[count(outer), length])?;
    let mut keys = keys(b, &rows)?;
    for key in keys.iter_mut().filter(|_| !largest) {
        *key = b.from(GREATEST_KEY).with(Sub, &*key).end()?;
    }
    let order = match &keys[..] {
        [low, high] => {
            let by_low = greatest(b, low, length)?;
            let high = b.gather(&high.insert(1, 1), &by_low)?;
            let by_high = greatest(b, &high, k)?;
            b.gather(&by_low.insert(1, 1), &by_high)?
        }
        _ => greatest(b, &keys[0], k)?,
    };
    b.reshape(&order, &shape)
}

pub(super) fn top(b: &mut Builder, n: &mut Call) -> Result<Vec<Tensor>> {
    let x = n.ranked(0, 1)?;
    let (axis, last) = (x.axis(n.int("axis", -1))?, x.rank() - 1);
    let k = extents(&n.list(b, "k", 1)?.unwrap_or_default())?;
    ensure!(
        k.len() == 1 && k[0] <= x.shape[axis],
        "cannot take the top {k:?} along axis {axis} of {:?}",
        x.shape
    );
    let rows = x.move_axis(axis, last);
    let positions = ranking(b, &rows, k[0], n.int("largest", 1) != 0)?;
    let values = b.gather(&rows.insert(last, 1), &positions)?;
    Ok([values, positions]
        .map(|it| it.move_axis(last, axis))
        .into())
}

/// The row-major position of each element of `x` that is not 0. The device counts them at once,
/// since their number is a shape.
pub(super) fn positions_of(b: &mut Builder, x: &Tensor) -> Result<Tensor> {
    let length = x.count();
    if length == 0 {
        return Ok(Tensor::filled(Type::I64, &[0], 0));
    }
    let flags = b.from(x).with(NotEqual, 0).end()?;
    let flags = b.reshape(&flags, &[length])?;
    let ones = b.cast(&flags, Type::I32)?;
    let totals = b.rows(RowOp::CumSum, &ones, 0, [None; 2], 0.0)?;
    let found = b.integer(&totals.select(0, length - 1))? as usize;
    // The zeros all go to place 0, which is then dropped.
    let places = b.from(flags).choose(totals, 0).end()?;
    let (table, positions) = (b.working(Type::I64, &[found + 1])?, b.iota(length)?);
    b.scatter(ScatterOp::Replace, &table, &places, &positions)?;
    Ok(table.narrow(0, 1, found))
}

/// For each axis of `shape`, a row with the index along it of each row-major position.
pub(super) fn coordinates(b: &mut Builder, positions: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let rank = shape.len();
    let column = |value: &dyn Fn(usize) -> usize| {
        let values = (0..rank).map(|d| value(d).max(1) as i64);
        Tensor::from_integers(Type::I64, &[rank, 1], values)
    };
    let (strides, extents) = (column(&|d| count(&shape[d + 1..])), column(&|d| shape[d]));
    b.from(positions)
        .with(Div, strides)
        .with(Mod, extents)
        .end()
}

pub(super) fn non_zero(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    // The CPU provider takes a scalar for a vector.
    let x = n.tensor(0)?.trailing(usize::from(n.tensor(0)?.rank() == 0));
    let positions = positions_of(b, &x)?;
    coordinates(b, &positions, &x.shape)
}

pub(super) fn compress(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (x, condition) = (n.tensor(0)?, n.ranked(1, 1)?);
    let (x, axis) = match n.ints("axis") {
        Some(_) => (x.clone(), x.axis(n.int("axis", 0))?),
        None => (b.reshape(x, &[x.count()])?, 0),
    };
    let length = condition.shape[0].min(x.shape[axis]);
    let positions = positions_of(b, &condition.narrow(0, 0, length))?;
    take(b, &x, axis, &positions)
}
