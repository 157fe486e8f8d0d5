// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Gather and scatter. The inner dimensions along which the index is constant move as one block.

use super::{
    area, array, bytes,
    operand::{dense, Operand},
    tiling::{Region, Tiling},
    Flow, Work, TILE,
};
use crate::{port::Trap, Host, Memory};
use vnpu_hw::{
    command::{BinaryOp, Gather, Lookup, Scatter, ScatterOp, Tensor, Type, RANK},
    tile::Step,
};

/// The most indices in a tile of a gather, each of which may miss the TLB.
const INDICES: u32 = 512;

/// The first dimension of the block: the innermost ones, for all of which `in_block` holds.
fn block_start(in_block: impl Fn(usize) -> bool) -> usize {
    (0..RANK).rfind(|&d| !in_block(d)).map_or(0, |d| d + 1)
}

impl<H: Host, M: Memory> Work<'_, '_, '_, H, M> {
    /// `table` at index number `i` of those in [`area::Z`], or `None` if that is out of range.
    fn look_up(
        &mut self,
        lookup: &Lookup,
        table: &Tensor,
        i: u32,
    ) -> Result<Option<Operand>, Trap> {
        let index = i64::from_le_bytes(*array(self.scratch, area::Z + 8 * i)?);
        let extent = i64::from(lookup.extent);
        let index = if index < 0 && lookup.indices.ty != Type::U64 {
            index + extent
        } else {
            index
        };
        if (0..extent).contains(&index) {
            return Ok(Some(
                Operand::from(table).moved(lookup.stride.into(), index),
            ));
        }
        if lookup.report != 0 {
            self.port.signal(lookup.report, 1)?;
        }
        Ok(None)
    }

    #[inline(never)]
    pub(super) fn gather(&mut self, c: &Gather) -> Result<Flow, Trap> {
        let inner = block_start(|d| c.shape[d] <= 1 || c.lookup.indices.strides[d] == 0);
        let tiling = Tiling::new(&c.shape).grow(inner..RANK, TILE);
        let most = tiling.tile.iter().product::<u32>() * INDICES;
        let tiling = tiling.grow(0..inner, most.min(TILE));
        self.next_of(tiling.count(0..RANK), |work, index| {
            let region = tiling.region(index);
            let (outer, extents) = (
                region.without(inner..RANK),
                region.without(0..inner).extents,
            );
            let block = region.without(0..inner).len();
            let size = block * c.src.ty.size() as u32;
            work.load(&c.lookup.indices, &outer, Type::I64, area::Z)?;
            for (i, origin) in (0..).zip(outer.positions()) {
                let at = area::X + i * size;
                match work.look_up(&c.lookup, &c.src, i)? {
                    None => bytes(work.scratch, at, size)?.fill(0),
                    Some(table) if block == 1 => work
                        .port
                        .read(table.address_of(&origin), bytes(work.scratch, at, size)?)?,
                    Some(table) => {
                        work.load_raw(&table, &Region { origin, extents }, &dense(at, &extents))?
                    }
                }
            }
            work.store((&c.dst).into(), &region, c.dst.ty, area::X)
        })
    }

    /// A tile is part of one block, so that no two of its updates meet.
    #[inline(never)]
    pub(super) fn scatter(&mut self, c: &Scatter) -> Result<Flow, Trap> {
        let inner = block_start(|d| {
            c.shape[d] <= 1 || (c.lookup.indices.strides[d] == 0 && c.dst.strides[d] != 0)
        });
        let tiling = Tiling::new(&c.shape).grow(inner..RANK, TILE);
        let op = match c.op {
            ScatterOp::Replace => None,
            ScatterOp::Add => Some(BinaryOp::Add),
            ScatterOp::Mul => Some(BinaryOp::Mul),
            ScatterOp::Min => Some(BinaryOp::Min),
            ScatterOp::Max => Some(BinaryOp::Max),
        };
        self.next_of(tiling.count(0..RANK), |work, index| {
            let region = tiling.region(index);
            work.load(
                &c.lookup.indices,
                &region.without(0..RANK),
                Type::I64,
                area::Z,
            )?;
            let Some(table) = work.look_up(&c.lookup, &c.dst, 0)? else {
                return Ok(());
            };
            let Some(op) = op else {
                work.load(&c.src, &region, table.ty, area::X)?;
                return work.store(table, &region, table.ty, area::X);
            };
            let domain = Type::domain(&[table.ty]);
            let x = work.load(table, &region, domain, area::X)?;
            let y = work.load(&c.src, &region, domain, area::Y)?;
            work.math(Step::Binary { op, domain, x, y })?;
            work.store(table, &region, domain, area::X)
        })
    }
}
