// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Attention. The scores never reach memory.
//!
//! The keys and values of a short head stay in scratch memory while a few queries at a time stream
//! past them. A longer head is taken in pieces, a tile each, with an online softmax: the weighted
//! sums so far wait in the output, and each query's greatest score and total weight in the carry.

use super::{
    area,
    in_place::Borrowed,
    operand::Operand,
    product::{NOTHING, WORK},
    tiling::{divide, Region, Tiling},
    Flow, Resident, Work, TILE,
};
use crate::{port::Trap, Host, Memory};
use core::ops::Range;
use vnpu_hw::{
    command::{Attention, Tensor, Type, PANEL, RANK},
    tile::{Block, Epilogue, Factors, Matrix, Piece, Span, Step, CARRY_ROWS, PANEL_ROW},
};

/// The packed keys are at [`area::B`], and the packed values here.
const VALUES: u32 = area::B + area::B_SIZE / 2;
/// The keys in a piece of a long head. The rounding of the results depends on it.
const PIECE: u32 = 256;

const _: () = {
    assert!(Attention::EXACT_KEYS / PANEL * Attention::MAX_WIDTH * PANEL_ROW <= area::B_SIZE / 2);
    assert!((TILE / PIECE) as usize <= 2 * CARRY_ROWS);
};

impl<H: Host, M: Memory> Work<'_, '_, '_, H, M> {
    #[inline(never)]
    pub(super) fn attention(&mut self, c: &Attention) -> Result<Flow, Trap> {
        let length = match c.keys {
            1..=Attention::EXACT_KEYS => c.keys,
            _ => PIECE,
        };
        let (width, pieces) = (c.shape[5].max(1), u64::from(c.keys.div_ceil(length)));
        let height = (TILE / length.max(c.features).max(width))
            .min(WORK / (length * (c.features + width)).max(1));
        let tiling = Tiling::new(&c.shape)
            .grow(5..RANK, width)
            .grow(4..5, height * width);
        let count = tiling.count(0..RANK).saturating_mul(pieces);
        self.next_of(count, |work, index| {
            let (queries, piece) = divide(index, pieces);
            let (outputs, first) = (tiling.region(queries), piece as u32 * length);
            let keys = first..c.keys.min(first + length);
            let head = divide(queries, tiling.count(4..RANK)).0;
            let block = Resident::Block(head * pieces + piece);
            if *work.resident != block {
                *work.resident = Resident::Nothing;
                work.load_keys(c, &outputs, &keys)?;
                *work.resident = block;
            }
            let x = work.score(c, &outputs, &keys)?;
            if first > 0 {
                work.load(&c.dst, &outputs, Type::F32, area::A)?;
            }
            let piece = Piece {
                columns: keys.len() as u32,
                before: first.into(),
                total: c.keys.into(),
            };
            let sums = area::A;
            let weigh = Step::Weigh {
                x,
                piece,
                sums,
                width,
            };
            work.carrying(weigh, |work| work.mix(c, &outputs, &keys))
        })
    }

    /// Loads `keys`, and their values, of the head that `outputs` belong to.
    fn load_keys(
        &mut self,
        c: &Attention,
        outputs: &Region,
        keys: &Range<u32>,
    ) -> Result<(), Trap> {
        let matrix = |tensor: &Tensor| {
            let mut matrix = Operand::from(tensor);
            matrix.address = matrix.address_of(&outputs.with(4, 0..1).origin);
            matrix
        };
        self.load_panels(&matrix(&c.key), &(0..c.features), keys.clone(), area::B)?;
        self.load_panels(&matrix(&c.value), keys, 0..c.shape[5], VALUES)
    }

    /// Leaves in [`area::X`] the score of each of `keys` for each of the tile's queries.
    fn score(&mut self, c: &Attention, outputs: &Region, keys: &Range<u32>) -> Result<Span, Trap> {
        let (queries, scores) = (
            outputs.with(5, 0..c.features),
            outputs.with(5, keys.clone()),
        );
        let (mut borrowed, tensors) = (Borrowed::NOTHING, [&c.scale, &c.bias, &Tensor::ABSENT]);
        let lent = match c.query.ty {
            Type::F32 => self.borrow_matrix(&mut borrowed, &(&c.query).into(), &queries, false),
            _ => None,
        };
        if lent.is_none() {
            self.load(&c.query, &queries, Type::F32, area::A)?;
        }
        let epilogue = self.load_epilogue(&mut borrowed, tensors, None, &scores)?;
        let mut block = block([area::A, area::B, area::X], &scores, c.features, epilogue);
        block.a = lent.unwrap_or(block.a);
        self.math_with(&borrowed, &Step::Multiply(block))?;
        Ok(Span {
            at: area::X,
            len: scores.len(),
        })
    }

    /// Adds the weighted values of `keys` to the sums, and stores them.
    fn mix(&mut self, c: &Attention, outputs: &Region, keys: &Range<u32>) -> Result<(), Trap> {
        let depth = keys.len() as u32;
        let mut block = block(
            [area::X, VALUES, area::A],
            outputs,
            depth,
            Epilogue::default(),
        );
        block.start = (keys.start > 0).then_some(block.dst);
        self.math(Step::Multiply(block))?;
        self.store((&c.dst).into(), outputs, Type::F32, area::A)
    }
}

fn block([a, b, dst]: [u32; 3], outputs: &Region, depth: u32, epilogue: Epilogue) -> Block {
    Block {
        a: Matrix::in_scratch(a, depth),
        b: Matrix::in_scratch(b, depth * PANEL),
        start: None,
        dst: Matrix::in_scratch(dst, outputs.extents[5]),
        epilogue: Some(epilogue),
        rows: outputs.extents[4],
        columns: outputs.extents[5],
        depth,
        factors: Factors::Floats,
        ahead: NOTHING,
    }
}
