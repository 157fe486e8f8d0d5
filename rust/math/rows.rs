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

/// For the peak of a softmax. A NaN is passed over here, and spoils the total.
#[inline(always)]
fn greater(a: f32, b: f32) -> f32 {
    if b > a {
        b
    } else {
        a
    }
}

/// Does [`Step::Weigh`](vnpu_hw::tile::Step::Weigh).
#[inline(always)]
pub(crate) fn weigh(
    scratch: &mut [u8],
    carry: &mut Carry,
    x: Span,
    piece: Piece,
    sums: u32,
    width: u32,
) -> Option<()> {
    let is_last = piece.before.wrapping_add(piece.columns.into()) >= piece.total;
    let mut states = carry.as_flattened_mut().iter_mut();
    let row_of = |at: u32, len: u32, row: u32| {
        let at = row.checked_mul(len)?.checked_mul(4)?.checked_add(at)?;
        Some(Span { at, len })
    };
    for row in 0..x.len.checked_div(piece.columns)? {
        let mut spare = 0;
        let state = states.next().unwrap_or(&mut spare);
        let [old_peak, old_total] = match piece.before {
            0 => [f32::NEG_INFINITY, 0.0],
            _ => [*state as u32, (*state >> 32) as u32].map(f32::from_bits),
        };
        let scores = split::<f32>(scratch, row_of(x.at, piece.columns, row)?)?.0;
        let peak = greater(old_peak, fold(scores, f32::NEG_INFINITY, |x| x, greater));
        // Keys that are all masked weigh nothing, since later ones may be open.
        let centre = if peak == f32::NEG_INFINITY { 0.0 } else { peak };
        for x in scores.iter_mut() {
            *x = float::exp(*x - centre);
        }
        let mut kept = float::exp(old_peak - centre);
        let total = canonical(old_total * kept + sum(scores, |x| x));
        *state = u64::from(peak.to_bits()) | u64::from(total.to_bits()) << 32;
        if is_last {
            let scale = 1.0 / total;
            scores.iter_mut().for_each(|x| *x *= scale);
            kept *= scale;
        }
        if piece.before > 0 {
            let sums = split::<f32>(scratch, row_of(sums, width, row)?)?.0;
            sums.iter_mut().for_each(|x| *x *= kept);
        }
    }
    Some(())
}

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
        let columns = self.piece.columns as usize;
        let passes = if self.is_whole() {
            0..3
        } else {
            pass..pass.wrapping_add(1)
        };
        let mut rows = split::<f32>(scratch, x)?.0;
        // Each pass takes a group of rows, so that the processor can overlap their long chains.
        while let Some(group) = take(&mut rows, columns.wrapping_mul(carry.len())) {
            for pass in passes.clone() {
                let mut rows = &mut *group;
                for state in carry.iter_mut() {
                    let Some(row) = take(&mut rows, columns) else {
                        break;
                    };
                    let [centre, spread] = state.map(|bits| f32::from_bits(bits as u32));
                    let found = match self.op {
                        RowOp::Softmax | RowOp::LogSoftmax => {
                            self.softmax(row, pass, centre, spread)
                        }
                        _ => self.normalise(row, pass, centre, spread),
                    };
                    *state = found.map(|value| value.to_bits().into());
                }
            }
        }
        Some(())
    }

    #[inline(always)]
    fn is_whole(&self) -> bool {
        u64::from(self.piece.columns) == self.piece.total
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
    fn softmax(&self, row: &mut [f32], pass: u32, mut peak: f32, mut total: f32) -> [f32; 2] {
        if pass == 0 {
            let part = fold(row, f32::NEG_INFINITY, |x| x, greater);
            peak = if self.piece.before == 0 {
                part
            } else {
                greater(peak, part)
            };
        }
        if self.op == RowOp::LogSoftmax {
            if pass == 1 {
                total = self.add(total, sum(row, |x| float::exp(x - peak)));
            }
            if pass == 2 {
                let log = float::log(total);
                row.iter_mut()
                    .for_each(|x| *x = canonical((*x - peak) - log));
            }
            return [peak, total];
        }
        // A whole row keeps its exponentials from one pass to the next.
        if pass == 1 || (pass == 2 && !self.is_whole()) {
            for x in row.iter_mut() {
                *x = float::exp(*x - peak);
            }
        }
        if pass == 1 {
            total = self.add(total, sum(row, |x| x));
        }
        if pass == 2 {
            let scale = 1.0 / total;
            row.iter_mut().for_each(|x| *x = canonical(*x * scale));
        }
        [peak, total]
    }

    #[inline(always)]
    fn normalise(&self, row: &mut [f32], pass: u32, mut total: f32, mut squares: f32) -> [f32; 2] {
        let count = self.piece.total as f32;
        if self.op == RowOp::RmsNorm {
            total = 0.0;
        } else if pass == 0 {
            total = self.add(total, sum(row, |x| x));
        }
        let mean = total / count;
        if pass == 1 {
            squares = self.add(squares, sum(row, |x| (x - mean) * (x - mean)));
        }
        if pass == 2 {
            // Multiplying by the reciprocal would miss quotients that are exact, such as 41 / 41.
            let deviation = float::sqrt(squares / count + self.epsilon);
            row.iter_mut()
                .for_each(|x| *x = canonical((*x - mean) / deviation));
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
