// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Functions of a whole row: softmax, normalisation and running sums.
//!
//! Softmax and the normalisations take three passes: one for the row's centre (its maximum or
//! mean), one for its spread, and one to write.

use crate::{
    float::{self, canonical},
    reduce::{fold, sum},
    scratch::{split, take},
};
use vnpu_hw::{
    command::{RowOp, Type},
    tile::{Carry, Piece, Span},
};

pub(crate) struct Row {
    pub(crate) op: RowOp,
    pub(crate) epsilon: f32,
    pub(crate) piece: Piece,
}

impl Row {
    #[inline(always)]
    pub(crate) fn run(
        &self,
        scratch: &mut [u8],
        carry: &mut Carry,
        domain: Type,
        x: Span,
        pass: u32,
    ) -> Option<()> {
        if self.op == RowOp::CumSum {
            return self.running_sums(scratch, carry, domain, x);
        }
        let whole = u64::from(self.piece.columns) == self.piece.total;
        let due = [0, 1, 2].map(|each| whole || each == pass);
        let mut rows = split::<f32>(scratch, x)?.0;
        let mut states = carry.iter_mut();
        while let Some(row) = take(&mut rows, self.piece.columns as usize) {
            let mut spare = [0; 2];
            let state = states.next().unwrap_or(&mut spare);
            let [centre, spread] = state.map(|bits| f32::from_bits(bits as u32));
            let found = match self.op {
                RowOp::Softmax | RowOp::LogSoftmax => self.softmax(row, due, centre, spread),
                _ => self.normalise(row, due, centre, spread),
            };
            *state = found.map(|value| canonical(value).to_bits().into());
        }
        Some(())
    }

    /// `part`, added to `so_far` unless this is the row's first piece.
    #[inline(always)]
    fn add(&self, so_far: f32, part: f32) -> f32 {
        if self.piece.before == 0 {
            part
        } else {
            so_far + part
        }
    }

    #[inline(always)]
    fn softmax(&self, row: &mut [f32], due: [bool; 3], mut peak: f32, mut total: f32) -> [f32; 2] {
        if due[0] {
            // A NaN is passed over here, and spoils the total.
            let greater = |a: f32, b: f32| if b > a { b } else { a };
            let part = fold(row, f32::NEG_INFINITY, |x| x, greater);
            peak = if self.piece.before == 0 {
                part
            } else {
                greater(peak, part)
            };
        }
        if self.op == RowOp::LogSoftmax {
            if due[1] {
                total = self.add(total, sum(row, |x| float::exp(x - peak)));
            }
            if due[2] {
                let log = float::log(total);
                row.iter_mut()
                    .for_each(|x| *x = canonical((*x - peak) - log));
            }
            return [peak, total];
        }
        if due[1] || due[2] {
            for x in row.iter_mut() {
                *x = float::exp(*x - peak);
            }
        }
        if due[1] {
            total = self.add(total, sum(row, |x| x));
        }
        if due[2] {
            let scale = 1.0 / total;
            row.iter_mut().for_each(|x| *x = canonical(*x * scale));
        }
        [peak, total]
    }

    #[inline(always)]
    fn normalise(
        &self,
        row: &mut [f32],
        due: [bool; 3],
        mut total: f32,
        mut squares: f32,
    ) -> [f32; 2] {
        let count = self.piece.total as f32;
        if self.op == RowOp::RmsNorm {
            total = 0.0;
        } else if due[0] {
            total = self.add(total, sum(row, |x| x));
        }
        let mean = total / count;
        if due[1] {
            squares = self.add(squares, sum(row, |x| (x - mean) * (x - mean)));
        }
        if due[2] {
            let scale = 1.0 / float::sqrt(squares / count + self.epsilon);
            row.iter_mut()
                .for_each(|x| *x = canonical((*x - mean) * scale));
        }
        [total, squares]
    }

    #[inline(never)]
    fn running_sums(
        &self,
        scratch: &mut [u8],
        carry: &mut Carry,
        domain: Type,
        x: Span,
    ) -> Option<()> {
        if domain == Type::F32 {
            self.scan(split::<f32>(scratch, x)?.0, carry, |sum, x| {
                *x = canonical(f32::from_bits(sum as u32) + *x);
                x.to_bits().into()
            });
        } else {
            self.scan(split::<u64>(scratch, x)?.0, carry, |sum, x| {
                *x = x.wrapping_add(sum);
                *x
            });
        }
        Some(())
    }

    fn scan<T>(&self, mut rows: &mut [T], carry: &mut Carry, add: impl Fn(u64, &mut T) -> u64) {
        let mut states = carry.iter_mut();
        while let Some(row) = take(&mut rows, self.piece.columns as usize) {
            let mut spare = [0; 2];
            let state = states.next().unwrap_or(&mut spare);
            let start = if self.piece.before == 0 { 0 } else { state[0] };
            state[0] = row.iter_mut().fold(start, &add);
        }
    }
}
