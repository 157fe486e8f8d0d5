// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Attention. The keys and values of one head stay in scratch memory while a few queries at a time
//! stream past them, so the scores never reach memory.

use super::{
    area, compute,
    operand::Operand,
    product::{NOTHING, PANEL_ROW, WORK},
    tiling::{divide, Region, Tiling},
    Flow, Resident, Work, TILE,
};
use crate::{port::Trap, Host, Memory};
use vnpu_hw::{
    command::{Attention, Float, Product, RowOp, Tensor, Type, PANEL, RANK},
    tile::{Block, Carry, Factors, Piece, Span, Step},
};

/// The packed keys are at [`area::B`], and the packed values here.
const VALUES: u32 = area::B + area::B_SIZE / 2;

const _: () =
    assert!(Attention::MAX_KEYS / PANEL * Attention::MAX_WIDTH * PANEL_ROW <= area::B_SIZE / 2);

impl<H: Host, M: Memory> Work<'_, '_, '_, H, M> {
    #[inline(never)]
    pub(super) fn attention(&mut self, c: &Attention) -> Result<Flow, Trap> {
        let width = c.shape[5].max(1);
        let height = (TILE / c.keys.max(c.features).max(width))
            .min(WORK / (c.keys * (c.features + width)).max(1));
        let tiling = Tiling::new(&c.shape)
            .grow(5..RANK, width)
            .grow(4..5, height * width);
        self.next_of(tiling.count(0..RANK), |work, index| {
            let outputs = tiling.region(index);
            let head = Resident::Block(divide(index, tiling.count(4..RANK)).0);
            if *work.resident != head {
                *work.resident = Resident::Nothing;
                work.load_head(c, &outputs)?;
                *work.resident = head;
            }
            work.weigh(c, &outputs)?;
            work.mix(c, &outputs)
        })
    }

    fn load_head(&mut self, c: &Attention, outputs: &Region) -> Result<(), Trap> {
        let matrix = |tensor: &Tensor| {
            let mut matrix = Operand::from(tensor);
            matrix.address = matrix.address_of(&outputs.with(4, 0..1).origin);
            matrix
        };
        self.load_panels(&matrix(&c.key), &(0..c.features), 0..c.keys, area::B)?;
        self.load_panels(&matrix(&c.value), &(0..c.keys), 0..c.shape[5], VALUES)
    }

    /// Leaves in [`area::X`] the weight of each key for each of the tile's queries.
    fn weigh(&mut self, c: &Attention, outputs: &Region) -> Result<(), Trap> {
        let scores = outputs.with(5, 0..c.keys);
        self.load(
            &c.query,
            &outputs.with(5, 0..c.features),
            Type::F32,
            area::A,
        )?;
        self.math(multiply([area::A, area::B, area::X], &scores, c.features))?;
        let epilogue = Product {
            a: c.query,
            scale: c.scale,
            bias: c.bias,
            ..Product::default()
        };
        self.finish(&epilogue, &scores, area::X)?;
        let softmax = Step::Rows {
            op: RowOp::Softmax,
            domain: Type::F32,
            epsilon: Float(0),
            x: Span {
                at: area::X,
                len: scores.len(),
            },
            piece: Piece {
                columns: c.keys,
                before: 0,
                total: c.keys.into(),
            },
            pass: 0,
        };
        compute(self.host, self.scratch, &mut Carry::default(), &softmax)
    }

    /// Stores the weighted sums of the values.
    fn mix(&mut self, c: &Attention, outputs: &Region) -> Result<(), Trap> {
        self.math(multiply([area::X, VALUES, area::A], outputs, c.keys))?;
        let plain = Product {
            a: c.query,
            ..Product::default()
        };
        self.finish(&plain, outputs, area::A)?;
        self.store((&c.dst).into(), outputs, Type::F32, area::A)
    }
}

fn multiply([a, b, sums]: [u32; 3], outputs: &Region, depth: u32) -> Step {
    Step::Multiply(Block {
        a,
        pitch: depth,
        b,
        sums,
        rows: outputs.extents[4],
        columns: outputs.extents[5],
        depth,
        factors: Factors::Floats,
        accumulate: false,
        ahead: NOTHING,
    })
}
