// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reductions and row functions. A row that is longer than a tile is done in pieces, with what it
//! has gathered so far in the saved state.

use super::{
    area, compute,
    tiling::{divide, Region, Tiling},
    Flow, Work, TILE,
};
use crate::{port::Trap, Host, Memory};
use vnpu_hw::{
    command::{elements, BinaryOp, Reduce, ReduceOp, RowOp, Rows, Shape, Tensor, Type, RANK},
    tile::{Piece, Step, CARRY_ROWS},
};

/// Tiles of rows that run along the dimensions from `first` on.
struct Pieces {
    tiling: Tiling,
    shape: Shape,
    first: usize,
    /// Pieces in a row.
    count: u64,
}

impl Pieces {
    /// The length of a piece decides the order of a sum, so it depends on the row alone.
    fn new(shape: &Shape, first: usize, src: &Tensor) -> Self {
        let across = (first..RANK).all(|d| shape[d] <= 1 || src.strides[d].unsigned_abs() != 1);
        let length = if across {
            TILE / CARRY_ROWS as u32
        } else {
            TILE
        };
        let tiling = Tiling::new(shape).grow(first..RANK, length);
        let count = tiling.count(first..RANK);
        let most = tiling.tile.iter().product::<u32>() * CARRY_ROWS as u32;
        let tiling = tiling.grow(0..first, if count > 1 { most.min(TILE) } else { TILE });
        Self {
            tiling,
            shape: *shape,
            first,
            count,
        }
    }

    fn piece(&self, region: &Region) -> Piece {
        let flatten =
            |before: u64, d: usize| before * u64::from(self.shape[d]) + u64::from(region.origin[d]);
        Piece {
            columns: region.without(0..self.first).len(),
            before: (self.first..RANK).fold(0, flatten),
            total: elements(self.shape.get(self.first..).unwrap_or_default()),
        }
    }
}

impl<H: Host, M: Memory> Work<'_, '_, '_, H, M> {
    /// Does `step` and then `finish`, and keeps what the step carries only if both succeed.
    pub(super) fn carrying(
        &mut self,
        step: Step,
        finish: impl FnOnce(&mut Self) -> Result<(), Trap>,
    ) -> Result<(), Trap> {
        let mut carry = self.progress.carry;
        compute(self.host, self.scratch, &mut carry, &step)?;
        finish(self)?;
        (self.progress.carry, self.progress.carries) = (carry, 1);
        Ok(())
    }

    #[inline(never)]
    pub(super) fn reduce(&mut self, c: &Reduce) -> Result<Flow, Trap> {
        let first = RANK.saturating_sub(c.axes as usize);
        let pieces = Pieces::new(&c.shape, first, &c.src);
        let domain = Type::domain(&[c.src.ty]);
        let result = if c.op as u32 >= ReduceOp::ArgMin as u32 {
            Type::I64
        } else {
            domain
        };
        self.next_of(pieces.tiling.count(0..RANK), |work, index| {
            let region = pieces.tiling.region(index);
            let x = work.load(&c.src, &region, domain, area::Y)?;
            let step = Step::Reduce {
                op: c.op,
                domain,
                dst: area::X,
                x,
                piece: pieces.piece(&region),
            };
            work.carrying(step, |work| {
                if divide(index + 1, pieces.count).1 != 0 {
                    return Ok(());
                }
                let mut output = region.without(first..RANK);
                output.origin[first..].fill(0);
                work.store((&c.dst).into(), &output, result, area::X)
            })
        })
    }

    #[inline(never)]
    pub(super) fn rows(&mut self, c: &Rows) -> Result<Flow, Trap> {
        let pieces = Pieces::new(&c.shape, RANK - 1, &c.src);
        let passes = if pieces.count == 1 || c.op == RowOp::CumSum {
            1
        } else {
            3
        };
        let domain = if c.op == RowOp::CumSum {
            Type::domain(&[c.src.ty])
        } else {
            Type::F32
        };
        let softmax = matches!(c.op, RowOp::Softmax | RowOp::LogSoftmax);
        self.next_of(pieces.tiling.count(0..RANK) * passes, |work, index| {
            let (sweep, piece) = divide(index, pieces.count);
            let (rows, pass) = divide(sweep, passes);
            let pass = (pass + 3 - passes) as u32;
            let region = pieces.tiling.region(rows * pieces.count + piece);
            let x = work.load(&c.src, &region, domain, area::X)?;
            let affine = |work: &mut Self| {
                work.combine(x, BinaryOp::Mul, &c.scale, &region)?;
                work.combine(x, BinaryOp::Add, &c.bias, &region)
            };
            if softmax {
                affine(work)?;
            }
            let step = Step::Rows {
                op: c.op,
                domain,
                epsilon: c.epsilon,
                x,
                piece: pieces.piece(&region),
                pass,
            };
            work.carrying(step, |work| {
                if pass < 2 {
                    return Ok(());
                }
                if !softmax {
                    affine(work)?;
                }
                work.store((&c.dst).into(), &region, domain, area::X)
            })
        })
    }
}
