// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Products of one row by packed weights, as in each step of a language model, and products by
//! weights of a few bits. They are tiled as [other products](super::product) are.
//!
//! Where rows go through the weights one at a time, the host [lends](vnpu_hw::loan) those to the
//! arithmetic. If it cannot, they are copied to scratch memory, with the same results.

use super::{
    area, bytes, compute_with,
    product::{packed_address, InPlace, Plan, Source, Tile, NOTHING},
    tiling::divide,
    Flow, Resident, Work,
};
use crate::{port::Trap, Host, Memory};
use core::ops::Range;
use vnpu_hw::{
    command::{elements, MatMul, MatMulBits, Product, Type, PANEL, RANK},
    tile::{Bits, Panels, RowProduct, Span, Step, Weights, PANEL_ROW},
};

/// A packed matrix, each of whose elements serves `per_element` terms of a sum.
#[derive(Clone, Copy)]
struct Matrix {
    address: u64,
    ty: Type,
    per_element: u32,
}

/// The weights of a product of `k` terms: their words, and the steps and zeros that they have.
struct Packed {
    matrices: [Option<Matrix>; 3],
    k: u32,
}

/// An address and a size for each of those matrices.
type Ranges = [(u64, u32); 3];

impl Packed {
    fn of_bits(c: &MatMulBits) -> Self {
        let matrix = |address, ty, per_element| Matrix {
            address,
            ty,
            per_element,
        };
        let matrices = [
            Some(matrix(c.weights, Type::U8, 8 / c.bits.max(1))),
            Some(matrix(c.steps, Type::F32, c.block)),
            (c.zeros != 0).then(|| matrix(c.zeros, Type::F32, c.block)),
        ];
        Self { matrices, k: c.k }
    }

    /// Each matrix's part for `columns` and `terms`. That part must be
    /// contiguous: one panel, or all the terms.
    fn ranges(&self, columns: Range<u32>, terms: &Range<u32>) -> Ranges {
        let last_panel = (columns.end - 1) / PANEL * PANEL;
        self.matrices.map(|matrix| {
            matrix.map_or((0, 0), |it| {
                let per_element = it.per_element.max(1);
                let rows = self.k.div_ceil(per_element);
                let address = |row, column| packed_address(it.address, it.ty, rows, row, column);
                let start = address(terms.start / per_element, columns.start);
                let end = address(terms.end.div_ceil(per_element), last_panel);
                (start, end.wrapping_sub(start) as u32)
            })
        })
    }
}

/// The weights for `terms` that `ranges` hold. They go to `at` if they are copied.
fn panels(ranges: &Ranges, terms: &Range<u32>, at: u32) -> Panels {
    Panels {
        at,
        rows: ranges.map(|(_, size)| size / PANEL_ROW),
        depth: terms.len() as u32,
    }
}

fn bits_of(c: &MatMulBits, tile: &Tile) -> Bits {
    let block = c.block.max(1);
    Bits {
        bits: c.bits,
        block,
        first_block: block - tile.terms.start % block,
        has_zeros: c.zeros != 0,
    }
}

impl<H: Host, M: Memory> Work<'_, '_, '_, H, M> {
    /// Does a `MatMul` of one row by packed floats.
    #[inline(never)]
    pub(super) fn matmul_row(&mut self, c: &MatMul) -> Result<Flow, Trap> {
        let plan = Plan::in_place(&c.shape, 4, c.k, 1, 32);
        self.next_of(plan.count(), |work, index| {
            let tile = plan.tile(index);
            let floats = Matrix {
                address: plan.right(&c.product.b, &tile).address,
                ty: Type::F32,
                per_element: 1,
            };
            let (matrices, k) = ([Some(floats), None, None], c.k);
            work.multiply_rows(&c.product, &Packed { matrices, k }, Weights::Floats, &tile)
        })
    }

    #[inline(never)]
    pub(super) fn matmul_bits(&mut self, c: &MatMulBits) -> Result<Flow, Trap> {
        if !c.rounded && elements(&c.shape[..5]) > 1 {
            return self.matmul_expanded(c);
        }
        let grain = if c.rounded {
            c.block
        } else {
            MatMulBits::GRAIN
        };
        let parameters = if c.zeros == 0 { 32u32 } else { 64 };
        let size = c.bits + parameters.div_ceil(c.block.max(1));
        let plan = Plan::in_place(&c.shape, 0, c.k, grain, size);
        self.next_of(plan.count(), |work, index| {
            let tile = plan.tile(index);
            let weights = match c.rounded {
                true => Weights::Nibbles(bits_of(c, &tile)),
                false => Weights::Bits(bits_of(c, &tile)),
            };
            work.multiply_rows(&c.product(), &Packed::of_bits(c), weights, &tile)
        })
    }

    /// Several rows share the cost of expanding a block of weights to `f32`.
    #[inline(never)]
    fn matmul_expanded(&mut self, c: &MatMulBits) -> Result<Flow, Trap> {
        let plan = Plan::new(c.a.ty, &c.shape, 0, c.k, MatMulBits::GRAIN);
        self.next_of(plan.count(), |work, index| {
            let tile = plan.tile(index);
            work.load_left(c.a.ty, &Source::Matrix((&c.a).into()), &tile)?;
            let block = Resident::Block(divide(index, plan.row_tiles).0);
            if *work.resident != block {
                *work.resident = Resident::Nothing;
                work.expand(c, &tile)?;
                *work.resident = block;
            }
            work.multiply(&c.product(), &tile, c.k, &mut InPlace::default(), |_| {
                NOTHING
            })
        })
    }

    /// Writes the numbers that the weights of `tile` stand for to [`area::B`].
    #[inline(never)]
    fn expand(&mut self, c: &MatMulBits, tile: &Tile) -> Result<(), Trap> {
        let (packed, bits, terms) = (Packed::of_bits(c), bits_of(c, tile), &tile.terms);
        (0..tile.outputs.extents[5].div_ceil(PANEL)).try_for_each(|index| {
            let column = tile.outputs.origin[5] + index * PANEL;
            let dst = area::B + index * terms.len() as u32 * PANEL_ROW;
            let ranges = packed.ranges(column..column + 1, terms);
            let panel = panels(&ranges, terms, area::STAGE);
            self.copy_weights(&ranges, panel.at)?;
            self.math(Step::Expand { panel, bits, dst })
        })
    }

    fn multiply_rows(
        &mut self,
        p: &Product,
        packed: &Packed,
        weights: Weights,
        tile: &Tile,
    ) -> Result<(), Trap> {
        let (outputs, terms) = (&tile.outputs, &tile.terms);
        let (first, columns) = (outputs.origin[5], outputs.extents[5]);
        let (rows, depth) = (outputs.without(5..RANK).len(), terms.len() as u32);
        self.load_left(p.a.ty, &Source::Matrix((&p.a).into()), tile)?;
        let mut a = area::A;
        if let Weights::Nibbles(Bits { block, .. }) = weights {
            let x = Span {
                at: a,
                len: rows * depth,
            };
            a = area::Y;
            self.math(Step::Round {
                x,
                depth,
                block,
                dst: a,
            })?;
        }
        let accumulate = terms.start > 0;
        if accumulate {
            self.load(&p.dst, outputs, Type::F32, area::X)?;
        }
        let ranges = packed.ranges(first..first + columns, terms);
        let step = Step::MultiplyRows(RowProduct {
            a,
            panels: panels(&ranges, terms, area::B),
            weights,
            sums: area::X,
            rows,
            columns,
            accumulate,
        });
        let carry = &mut self.progress.carry;
        let in_place = self.port.lend(&ranges, |lent| {
            compute_with(self.host, self.scratch, carry, &step, lent)
        });
        in_place.unwrap_or_else(|| {
            self.copy_weights(&ranges, area::B)?;
            self.math(step)
        })?;
        if terms.end == packed.k {
            self.finish(p, outputs)?;
        }
        self.store((&p.dst).into(), outputs, Type::F32, area::X)
    }

    fn copy_weights(&mut self, ranges: &Ranges, mut at: u32) -> Result<(), Trap> {
        for &(address, size) in ranges {
            self.port.read(address, bytes(self.scratch, at, size)?)?;
            at += size;
        }
        Ok(())
    }
}
