// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Weights of a few bits each, which become `f32`s only in scratch memory or in registers.

use crate::{
    float::fma,
    scratch::{split, Rest},
};
use vnpu_hw::{
    command::PANEL,
    tile::{BitPanel, Span},
};

const WIDTH: usize = PANEL as usize;
/// The columns that one pass takes. With AVX2 their sums, steps and zeros fill the registers.
const PART: usize = WIDTH / 2;

/// A row of a panel.
type Row<T> = [[T; PART]; WIDTH / PART];

fn rows(at: u32, len: u32) -> Span {
    Span { at, len }
}

/// The numbers that one row of weights stands for, in one part of the columns.
struct Numbers<'a> {
    words: &'a [u32; PART],
    shift: u32,
    mask: u32,
    zeros: &'a [f32; PART],
    steps: &'a [f32; PART],
}

impl Numbers<'_> {
    #[inline(always)]
    fn get(&self, column: usize) -> f32 {
        let column = column % PART;
        let weight = self.words[column].wrapping_shr(self.shift) & self.mask;
        (weight as i32 as f32 - self.zeros[column]) * self.steps[column]
    }
}

/// Calls `visit` with each row of `weights` in order, for one part of the columns.
#[inline(always)]
fn each_row(
    scratch: Rest<'_>,
    weights: &BitPanel,
    part: usize,
    mut visit: impl FnMut(usize, Numbers<'_>) -> Option<()>,
) -> Option<()> {
    let &BitPanel { bits, depth, .. } = weights;
    matches!(bits, 2 | 4 | 8).then_some(())?;
    let rest = depth.saturating_sub(weights.first_block);
    let blocks = rest.div_ceil(weights.block.max(1)).checked_add(1)?;
    let word_rows = depth.checked_mul(bits)?.div_ceil(32);
    let words = scratch.get::<Row<u32>>(rows(weights.words, word_rows))?;
    let steps = scratch.get::<Row<f32>>(rows(weights.steps, blocks))?;
    let zeros = match weights.zeros {
        Some(at) => scratch.get::<Row<f32>>(rows(at, blocks))?,
        None => &[],
    };
    let mask = 1u32.wrapping_shl(bits).wrapping_sub(1);
    let half = [mask.div_ceil(2) as f32; PART];
    let (mut start, mut end) = (0, weights.first_block);
    for (block, steps) in steps.iter().enumerate() {
        let steps = steps.get(part)?;
        let zeros = zeros.get(block).map_or(Some(&half), |row| row.get(part))?;
        for k in start..end.min(depth) {
            let bit = k.wrapping_mul(bits);
            let numbers = Numbers {
                words: words.get(bit as usize / 32)?.get(part)?,
                shift: bit % 32,
                mask,
                zeros,
                steps,
            };
            visit(k as usize, numbers)?;
        }
        (start, end) = (end, end.saturating_add(weights.block));
    }
    Some(())
}

#[inline(always)]
pub(crate) fn expand(scratch: &mut [u8], weights: &BitPanel, dst: u32) -> Option<()> {
    let (panel, rest) = split::<Row<f32>>(scratch, rows(dst, weights.depth))?;
    for part in 0..WIDTH / PART {
        each_row(
            rest,
            weights,
            part,
            #[inline(always)]
            |k, numbers| {
                let mut row = [0.0; PART];
                for (column, number) in row.iter_mut().enumerate() {
                    *number = numbers.get(column);
                }
                *panel.get_mut(k)?.get_mut(part)? = row;
                Some(())
            },
        )?;
    }
    Some(())
}

#[inline(always)]
pub(crate) fn multiply(scratch: &mut [u8], weights: &BitPanel, a: u32, sums: u32) -> Option<()> {
    let (parts, rest) = split::<Row<f32>>(scratch, rows(sums, 1))?;
    let a = rest.get::<f32>(rows(a, weights.depth))?;
    for (part, stored) in parts.first_mut()?.iter_mut().enumerate() {
        let mut sums = *stored;
        each_row(
            rest,
            weights,
            part,
            #[inline(always)]
            |k, numbers| {
                let a = *a.get(k)?;
                for (column, sum) in sums.iter_mut().enumerate() {
                    *sum = fma(a, numbers.get(column), *sum);
                }
                Some(())
            },
        )?;
        *stored = sums;
    }
    Some(())
}
