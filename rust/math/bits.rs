// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Weights of a few bits each, which become `f32`s only in scratch memory or in registers.

use crate::{
    multiply::Vector,
    scratch::{split, Rest},
};
use vnpu_hw::{
    command::PANEL,
    tile::{BitPanel, Span},
};

/// A row of a panel.
type Row = [u32; PANEL as usize];

/// The vectors of columns that one pass takes: enough that their sums do not wait for each other.
const VECTORS: usize = 4;

fn rows(at: u32, len: u32) -> Span {
    Span { at, len }
}

/// Where the vectors of pass `pass` start in a row. Each ends within it, since a pass has at most as
/// many columns as a row, and both numbers are powers of two.
#[inline(always)]
fn column<V: Vector>(pass: usize, vector: usize) -> usize {
    const { assert!(V::LANES.is_power_of_two() && VECTORS * V::LANES <= PANEL as usize) };
    let index = pass.wrapping_mul(VECTORS).wrapping_add(vector);
    index.wrapping_mul(V::LANES) % PANEL as usize
}

/// # Safety
///
/// The processor has the instructions of `V`.
#[inline(always)]
unsafe fn load<V: Vector>(row: &Row, pass: usize) -> [V; VECTORS] {
    let at = |vector| row.as_ptr().wrapping_add(column::<V>(pass, vector));
    // SAFETY: Each vector is within the row, and the caller vouches for `V`.
    unsafe {
        [
            V::load(at(0)),
            V::load(at(1)),
            V::load(at(2)),
            V::load(at(3)),
        ]
    }
}

/// # Safety
///
/// As for [`load`].
#[inline(always)]
unsafe fn store<V: Vector>(row: &mut Row, pass: usize, vectors: [V; VECTORS]) {
    for (index, vector) in vectors.into_iter().enumerate() {
        // SAFETY: As in `load`.
        unsafe { vector.store(row.as_mut_ptr().wrapping_add(column::<V>(pass, index))) };
    }
}

/// What is done with the numbers that the weights stand for.
enum Use<'a> {
    /// They are written to this panel.
    Expand(&'a mut [Row]),
    /// The product of the first and them is added to the second.
    Multiply(&'a [u32], &'a mut Row),
}

/// Goes through the rows of `weights` in order, for the columns of one pass.
///
/// # Safety
///
/// As for [`load`].
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn pass<V: Vector>(
    scratch: Rest<'_>,
    weights: &BitPanel,
    pass: usize,
    to: &mut Use<'_>,
) -> Option<()> {
    let &BitPanel { bits, depth, .. } = weights;
    let per_word = 32u32.checked_div(bits)?.max(1);
    let rest = depth.saturating_sub(weights.first_block);
    let blocks = rest.div_ceil(weights.block.max(1)).checked_add(1)?;
    let mut words = scratch
        .get::<Row>(rows(weights.words, depth.div_ceil(per_word)))?
        .iter();
    let steps = scratch.get::<Row>(rows(weights.steps, blocks))?;
    let zeros = match weights.zeros {
        Some(at) => scratch.get::<Row>(rows(at, blocks))?,
        None => &[],
    };
    let mask = 1u32.wrapping_shl(bits).wrapping_sub(1);
    let half = (mask.div_ceil(2) as f32).to_bits();
    // SAFETY: The caller vouches for `V`, and `splat` gets references.
    unsafe {
        let (mask, half) = (V::splat(&mask), [V::splat(&half); VECTORS]);
        let mut sums = match to {
            Use::Expand(_) => half,
            Use::Multiply(_, sums) => load::<V>(sums, pass),
        };
        let (mut k, mut block_end) = (0, weights.first_block);
        for (block, steps) in steps.iter().enumerate() {
            let steps = load::<V>(steps, pass);
            let zeros = match zeros.get(block) {
                Some(zeros) => load::<V>(zeros, pass),
                None => half,
            };
            while k < block_end.min(depth) {
                let mut words = load::<V>(words.next()?, pass);
                let word_end = k.saturating_add(per_word).min(depth);
                for k in k as usize..word_end as usize {
                    let mut numbers = words;
                    for v in 0..VECTORS {
                        numbers[v] = words[v].dequantize(mask, zeros[v], steps[v]);
                        words[v] = words[v].shift_right(bits);
                    }
                    match to {
                        Use::Expand(panel) => store(panel.get_mut(k)?, pass, numbers),
                        Use::Multiply(a, _) => {
                            let a = V::splat(a.get(k)?);
                            for v in 0..VECTORS {
                                sums[v] = sums[v].fma(a, numbers[v]);
                            }
                        }
                    }
                }
                k = word_end;
            }
            block_end = block_end.saturating_add(weights.block);
        }
        if let Use::Multiply(_, stored) = to {
            store(stored, pass, sums);
        }
    }
    Some(())
}

/// # Safety
///
/// As for [`load`].
#[inline(always)]
unsafe fn all_passes<V: Vector>(
    scratch: Rest<'_>,
    weights: &BitPanel,
    mut to: Use<'_>,
) -> Option<()> {
    for index in 0..const { PANEL as usize / VECTORS / V::LANES } {
        // SAFETY: The caller vouches for `V`.
        unsafe { pass::<V>(scratch, weights, index, &mut to) }?;
    }
    Some(())
}

/// # Safety
///
/// As for [`load`].
#[inline(always)]
pub(crate) unsafe fn expand<V: Vector>(
    scratch: &mut [u8],
    weights: &BitPanel,
    dst: u32,
) -> Option<()> {
    let (panel, rest) = split::<Row>(scratch, rows(dst, weights.depth))?;
    // SAFETY: The caller vouches for `V`.
    unsafe { all_passes::<V>(rest, weights, Use::Expand(panel)) }
}

/// # Safety
///
/// As for [`load`].
#[inline(always)]
pub(crate) unsafe fn multiply<V: Vector>(
    scratch: &mut [u8],
    weights: &BitPanel,
    a: u32,
    sums: u32,
) -> Option<()> {
    let (sums, rest) = split::<Row>(scratch, rows(sums, 1))?;
    let a = rest.get::<u32>(rows(a, weights.depth))?;
    // SAFETY: The caller vouches for `V`.
    unsafe { all_passes::<V>(rest, weights, Use::Multiply(a, sums.first_mut()?)) }
}
