// SPDX-License-Identifier: MIT

//! Non-maximum suppression. All the classes of all the images go through their boxes together, from
//! the best score down.

use vnpu_hw::command::BinaryOp::{Add, And, Div, Greater, LessEqual, Max, Min, Mul, Or, Sub};
use vnpu_hw::command::UnaryOp::{Not, Relu};
use vnpu_hw::command::{ReduceOp, RowOp, Type};

use super::order::{coordinates, positions_of, ranking};
use super::reduce::over;
use super::Call;
use crate::builder::Builder;
use crate::error::ensure;
use crate::tensor::{count, Tensor};
use crate::Result;

/// The most pairs of boxes that are held in memory at once.
const PAIRS: usize = 1 << 18;

/// Boxes by image, class and rank. A corner has its two coordinates along a fourth axis.
struct Boxes {
    low: Tensor,
    high: Tensor,
    area: Tensor,
}

/// The area of each rectangle, whose two sides are along the last axis.
fn area(b: &mut Builder, sides: &Tensor) -> Result<Tensor> {
    let last = sides.rank() - 1;
    b.binary(Mul, &sides.select(last, 0), &sides.select(last, 1))
}

impl Boxes {
    /// `given` has two corners for each box, or with `centred` its centre and its size.
    fn new(b: &mut Builder, given: &Tensor, centred: bool) -> Result<Self> {
        // With the ranks innermost in memory, the commands on pairs have long rows.
        let planes = b.working_in(Type::F32, &given.shape, &[3, 0, 1, 2])?;
        b.copy(&planes, given)?;
        let (first, second) = (&planes.narrow(3, 0, 2), &planes.narrow(3, 2, 2));
        let (low, high) = if centred {
            let half = b.from(second).with(Div, 2.0).end()?;
            (b.binary(Sub, first, &half)?, b.binary(Add, first, &half)?)
        } else {
            (b.binary(Min, first, second)?, b.binary(Max, first, second)?)
        };
        let sides = b.binary(Sub, &high, &low)?;
        let area = area(b, &sides)?;
        Ok(Self { low, high, area })
    }

    /// Whether each of `rows` boxes from `start` on overlaps each from `start` on by over `limit`.
    fn overlaps(
        &self,
        b: &mut Builder,
        start: usize,
        rows: usize,
        limit: &Tensor,
    ) -> Result<Tensor> {
        let mut pairs = |op, x: &Tensor| {
            let others = x.narrow(2, start, x.shape[2] - start).insert(2, 1);
            b.binary(op, &x.narrow(2, start, rows).insert(3, 1), &others)
        };
        let (low, high) = (pairs(Max, &self.low)?, pairs(Min, &self.high)?);
        let both = pairs(Add, &self.area)?;
        let sides = b.from(high).with(Sub, low).then(Relu).end()?;
        let shared = area(b, &sides)?;
        let ratio = b.from(both).with(Sub, &shared).reversed(Div, shared);
        ratio.with(Greater, limit).end()
    }
}

/// Sets `dropped` for each box that overlaps a better one which is not dropped itself.
fn drop_overlapping(
    b: &mut Builder,
    boxes: &Boxes,
    dropped: &Tensor,
    limit: &Tensor,
) -> Result<()> {
    let length = dropped.shape[2];
    let most = (PAIRS / dropped.count().max(1)).max(1);
    for start in (0..length).step_by(most) {
        let rows = most.min(length - start);
        let overlaps = boxes.overlaps(b, start, rows, limit)?;
        for row in 0..rows {
            let (rank, after) = (start + row, length - start - row - 1);
            let hit = overlaps.select(2, row).narrow(2, row + 1, after);
            let is_kept = b.from(dropped.narrow(2, rank, 1)).then(Not);
            let hit = is_kept.with(And, hit).end()?;
            let worse = dropped.narrow(2, rank + 1, after);
            b.binary_into(Or, &worse, &worse, &hit)?;
        }
    }
    Ok(())
}

pub(super) fn suppress(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (boxes, scores) = (n.ranked(0, 3)?, n.ranked(1, 3)?);
    ensure!(
        scores.rank() == 3 && boxes.shape == [scores.shape[0], scores.shape[2], 4],
        "boxes of shape {:?} do not fit scores of shape {:?}",
        boxes.shape,
        scores.shape
    );
    let mut scalar = |index| n.optional(index).map(|x| b.reshape(x, &[])).transpose();
    let most = scalar(2)?.unwrap_or(Tensor::integer(0));
    let limit = scalar(3)?.unwrap_or(Tensor::float(0.0));
    let is_candidate = match scalar(4)? {
        Some(least) => b.binary(Greater, scores, &least)?,
        None => Tensor::filled(Type::Bool, &scores.shape, 1),
    };
    let candidates = over(b, ReduceOp::Sum, Type::I64, &is_candidate, &[2])?;
    let length = match n.optional(4) {
        Some(_) => {
            let longest = over(b, ReduceOp::Max, Type::I64, &candidates, &[0, 1])?;
            b.integer(&longest)?.max(0) as usize
        }
        None => scores.shape[2],
    };
    let shape = [scores.shape[0], scores.shape[1], length];
    if count(&shape) == 0 {
        return Ok(Tensor::filled(Type::I64, &[0, 3], 0));
    }

    // A NaN is no candidate, but would sort first.
    let scores = b.select(&is_candidate, scores, &f32::NEG_INFINITY.into())?;
    let order = ranking(b, &scores, length, true)?;
    let table = boxes.move_axis(1, 2).insert(1, 1).insert(1, 1);
    let sorted = b.gather(&table, &order.trailing(1))?;
    let sorted = Boxes::new(b, &sorted, n.flag("center_point_box"))?;
    let (dropped, ranks) = (b.working(Type::Bool, &shape)?, b.iota(length)?);
    b.binary_into(LessEqual, &dropped, &candidates, &ranks)?;
    drop_overlapping(b, &sorted, &dropped, &limit)?;

    let kept = b.from(dropped).choose(0, 1).end()?;
    let so_far = b.rows(RowOp::CumSum, &kept, 2, [None; 2], 0.0)?;
    let chosen = b.from(so_far).with(LessEqual, most).with(And, kept).end()?;
    let positions = positions_of(b, &chosen)?;
    let owners = coordinates(b, &positions, &shape)?.narrow(0, 0, 2);
    let order = b.reshape(&order, &[count(&shape)])?;
    let indices = b.gather(&order, &positions)?.insert(0, 1);
    Ok(b.concat(&[owners, indices], 0)?.move_axis(0, 1))
}
