// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Products by weights of a few bits. They are tiled as [other products](super::product) are.
//!
//! Several rows share the cost of expanding a block of weights to `f32`. One row, as in each step of
//! a language model, is multiplied straight from the bits.

use super::{
    area, bytes,
    product::{packed_address, Plan, Source, Tile, NOTHING, PANEL_ROW},
    tiling::divide,
    Flow, Resident, Work,
};
use crate::{port::Trap, Host, Memory};
use vnpu_hw::{
    command::{elements, MatMulBits, Type, PANEL},
    tile::{BitPanel, Step},
};

impl<H: Host, M: Memory> Work<'_, '_, '_, H, M> {
    #[inline(never)]
    pub(super) fn matmul_bits(&mut self, c: &MatMulBits) -> Result<Flow, Trap> {
        let plan = Plan::new(c.a.ty, &c.shape, 0, c.k, MatMulBits::GRAIN);
        let source = Source::Matrix((&c.a).into());
        self.next_of(plan.count(), |work, index| {
            let tile = plan.tile(index);
            work.load_left(c.a.ty, &source, &tile)?;
            if elements(&c.shape[..5]) == 1 {
                return work.multiply_row(c, &tile);
            }
            let block = Resident::Block(divide(index, plan.row_tiles).0);
            if *work.resident != block {
                *work.resident = Resident::Nothing;
                work.each_panel(c, &tile, |weights, panel| Step::Expand {
                    weights,
                    dst: area::B + panel * weights.depth * PANEL_ROW,
                })?;
                *work.resident = block;
            }
            let last = tile.terms.end == c.k;
            work.multiply(&c.product(), &tile.outputs, &tile.terms, last, |_| NOTHING)
        })
    }

    fn multiply_row(&mut self, c: &MatMulBits, tile: &Tile) -> Result<(), Trap> {
        let panels = tile.outputs.extents[5].div_ceil(PANEL);
        bytes(self.scratch, area::X, panels * PANEL_ROW)?.fill(0);
        if tile.terms.start > 0 {
            self.load(&c.dst, &tile.outputs, Type::F32, area::X)?;
        }
        self.each_panel(c, tile, |weights, panel| Step::MultiplyBits {
            weights,
            a: area::A,
            sums: area::X + panel * PANEL_ROW,
        })?;
        if tile.terms.end == c.k {
            self.finish(&c.product(), &tile.outputs, area::X)?;
        }
        self.store((&c.dst).into(), &tile.outputs, Type::F32, area::X)
    }

    /// Loads each panel of the weights that `tile` needs, and does the `step` for its number.
    fn each_panel(
        &mut self,
        c: &MatMulBits,
        tile: &Tile,
        step: impl Fn(BitPanel, u32) -> Step,
    ) -> Result<(), Trap> {
        let (terms, block) = (&tile.terms, c.block.max(1));
        let per_byte = (8 / c.bits.max(1)).max(1);
        let weights = BitPanel {
            words: area::STAGE,
            steps: area::Y,
            zeros: (c.zeros != 0).then_some(area::Z),
            bits: c.bits,
            depth: terms.len() as u32,
            first_block: block - terms.start % block,
            block,
        };
        // Each packed matrix: its address, its type, the terms in a row, and where it goes.
        let matrices = [
            (c.weights, Type::U8, per_byte, Some(weights.words)),
            (c.steps, Type::F32, block, Some(weights.steps)),
            (c.zeros, Type::F32, block, weights.zeros),
        ];
        for panel in 0..tile.outputs.extents[5].div_ceil(PANEL) {
            let column = tile.outputs.origin[5] + panel * PANEL;
            for (base, ty, per_row, at) in matrices {
                let (Some(at), per_row) = (at, per_row.max(1)) else {
                    continue;
                };
                let [start, end] = [terms.start / per_row, terms.end.div_ceil(per_row)]
                    .map(|row| packed_address(base, ty, c.k.div_ceil(per_row), row, column));
                let size = end.wrapping_sub(start) as u32;
                self.port.read(start, bytes(self.scratch, at, size)?)?;
            }
            self.math(step(weights, panel))?;
        }
        Ok(())
    }
}
