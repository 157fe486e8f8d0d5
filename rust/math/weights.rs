// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Products that take one row at a time through packed weights: `f32`s, or numbers of a few bits,
//! which become `f32`s only in scratch memory or in registers.

// Loops over indices unroll, and so keep arrays of vectors in registers.
#![allow(clippy::needless_range_loop)]

use crate::{
    float,
    scratch::{split, take},
    stream::{store, Matrices, Row, Words},
    vector::Vector,
};
use vnpu_hw::{
    command::{MatMulBits, PANEL},
    loan::Loan,
    tile::{Bits, Panels, RowProduct, Span, Weights, ROUNDED_GROUP_SIZE},
};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The vectors of columns that one pass over bits takes: enough that their sums do not wait for
/// each other.
const VECTORS: usize = 4;
/// The most vectors in a row of a panel.
const MOST_VECTORS: usize = 16;
const GROUP: usize = MatMulBits::GROUP as usize;
/// The rows of words that hold a group of 4-bit weights.
const GROUP_ROWS: usize = GROUP / 8;

/// Neighbours in a row of the left factor, rounded to 8 bits.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Clone, Copy)]
#[repr(C)]
struct Group {
    /// For each word of weights, the bytes that meet its low nibbles and those that meet its high
    /// ones.
    bytes: [[u32; 2]; GROUP_ROWS],
    /// The `f32` that a byte of 1 stands for.
    scale: u32,
    /// Minus the sum of the bytes, as an `f32`.
    minus_sum: u32,
}

const _: () = assert!(size_of::<Group>() == ROUNDED_GROUP_SIZE as usize);

#[inline(always)]
const fn vectors<V: Vector>() -> usize {
    const { PANEL as usize / V::LANES }
}

/// Rounds the rows of `x`, each of `depth` floats, to [`Group`]s at `dst`.
#[inline(always)]
pub(crate) fn round(scratch: &mut [u8], x: Span, depth: u32, block: u32, dst: u32) -> Option<()> {
    /// Adding this leaves a small float's nearest integer in the low bits.
    const TO_INTEGER: f32 = 12_582_912.0;
    let len = x.len / MatMulBits::GROUP;
    let (mut groups, rest) = split::<Group>(scratch, Span { at: dst, len })?;
    let mut terms = rest.get::<[f32; GROUP]>(Span { len, ..x })?;
    while let Some(mut row) = take(&mut groups, depth as usize / GROUP) {
        while let Some(groups) = take(&mut row, block as usize / GROUP) {
            let block;
            (block, terms) = terms.split_at_checked(groups.len())?;
            // Compared as integers, so that a NaN is the greatest and spoils the scale.
            let magnitudes = block.as_flattened().iter().map(|x| x.abs().to_bits());
            let most = f32::from_bits(magnitudes.fold(0, u32::max));
            let inverse = if most > 0.0 { 127.0 / most } else { 0.0 };
            for (group, terms) in groups.iter_mut().zip(block) {
                let mut bytes = [0u8; GROUP];
                for (byte, x) in bytes.iter_mut().zip(terms) {
                    *byte = (float::clip(x * inverse, -127.0, 127.0) + TO_INTEGER).to_bits() as u8;
                }
                let add = |sum: i32, &byte: &u8| sum.wrapping_sub((byte as i8).into());
                group.minus_sum = (bytes.iter().fold(0, add) as f32).to_bits();
                group.scale = (most / 127.0).to_bits();
                let eights: [[u8; 8]; GROUP_ROWS] = zerocopy::transmute!(bytes);
                for (words, [a, b, c, d, e, f, g, h]) in group.bytes.iter_mut().zip(eights) {
                    *words = [[a, c, e, g], [b, d, f, h]].map(u32::from_le_bytes);
                }
            }
        }
    }
    Some(())
}

/// Adds the product of `a` and the next panel of floats to `sums`.
///
/// # Safety
///
/// The processor has the instructions of `V`. So it is for all the functions below.
#[inline(always)]
unsafe fn by_floats<V: Vector>(from: &mut Matrices<'_>, a: &[u32], sums: &mut Words) -> Option<()> {
    // SAFETY: The caller vouches for `V`, and `splat` gets references.
    unsafe {
        let mut held = [V::splat(&0); MOST_VECTORS];
        for v in 0..vectors::<V>() {
            held[v] = Row::of(sums).load(v);
        }
        for a in a {
            let (a, row) = (V::splat(a), from.words.next()?);
            for v in 0..vectors::<V>() {
                held[v] = held[v].fma(a, row.load(v));
            }
        }
        for v in 0..vectors::<V>() {
            store(sums, v, held[v]);
        }
    }
    Some(())
}

/// The steps and zeros of the next block. `usual` stands in for zeros that are not given.
#[inline(always)]
fn next_block<'a>(from: &mut Matrices<'a>, bits: &Bits, usual: &'a Words) -> Option<[Row<'a>; 2]> {
    let zeros = match bits.has_zeros {
        true => from.zeros.next()?,
        false => Row::of(usual),
    };
    Some([from.steps.next()?, zeros])
}

#[inline(always)]
fn usual_zeros(bits: &Bits) -> Words {
    [((1u32.wrapping_shl(bits.bits) / 2) as f32).to_bits(); PANEL as usize]
}

/// Adds the product of `a` and the next panel of 4-bit weights to `sums`.
#[inline(always)]
unsafe fn by_nibbles<'a, V: Vector>(
    from: &mut Matrices<'a>,
    (bits, usual): (&Bits, &'a Words),
    mut a: &[Group],
    sums: &mut Words,
) -> Option<()> {
    while !a.is_empty() {
        let block;
        (block, a) = a.split_at_checked(a.len().min(bits.block as usize / GROUP))?;
        let [steps, zeros] = next_block(from, bits, usual)?;
        for group in block {
            let mut rows = [steps; GROUP_ROWS];
            for row in &mut rows {
                *row = from.words.next()?;
            }
            // SAFETY: The caller vouches for `V`, and `splat` gets references.
            unsafe {
                let (nibbles, scale) = (V::splat(&0x0f0f_0f0f), V::splat(&group.scale));
                for v in 0..vectors::<V>() {
                    let mut dot = V::splat(&0);
                    for (row, [even, odd]) in rows.iter().zip(&group.bytes) {
                        let words = row.load::<V>(v);
                        dot = dot.dot(words.and(nibbles), V::splat(even));
                        dot = dot.dot(words.shift_right(4).and(nibbles), V::splat(odd));
                    }
                    let term = (dot.to_float()).fma(zeros.load(v), V::splat(&group.minus_sum));
                    let sum = Row::of(sums).load::<V>(v);
                    store(sums, v, sum.fma(term, steps.load::<V>(v).mul(scale)));
                }
            }
        }
    }
    Some(())
}

/// What is done with the numbers that weights stand for.
enum Use<'a> {
    /// They are written to this panel.
    Expand(&'a mut [Words]),
    /// The product of the first and them is added to the second.
    Multiply(&'a [u32], &'a mut Words),
}

/// Goes through the next panel of bits, for the [`VECTORS`] vectors of columns from `first` on.
#[inline(always)]
unsafe fn pass<'a, V: Vector>(
    from: &mut Matrices<'a>,
    (bits, usual): (&Bits, &'a Words),
    depth: u32,
    first: usize,
    to: &mut Use<'_>,
) -> Option<()> {
    let per_word = 32u32.checked_div(bits.bits)?.max(1);
    // SAFETY: The caller vouches for `V`, and `splat` gets references.
    unsafe {
        let mask = V::splat(&1u32.wrapping_shl(bits.bits).wrapping_sub(1));
        macro_rules! load {
            ($row:expr) => {{
                let (row, mut vectors) = ($row, [mask; VECTORS]);
                for v in 0..VECTORS {
                    vectors[v] = row.load(first.wrapping_add(v));
                }
                vectors
            }};
        }
        let mut sums = match to {
            Use::Expand(_) => [mask; VECTORS],
            Use::Multiply(_, sums) => load!(Row::of(sums)),
        };
        let (mut k, mut block_end) = (0, bits.first_block);
        while k < depth {
            let [steps, zeros] = next_block(from, bits, usual)?;
            let (steps, zeros) = (load!(steps), load!(zeros));
            while k < block_end.min(depth) {
                let mut words = load!(from.words.next()?);
                let word_end = k.saturating_add(per_word).min(depth);
                for k in k as usize..word_end as usize {
                    for v in 0..VECTORS {
                        let number = words[v].and(mask).to_float().sub(zeros[v]).mul(steps[v]);
                        words[v] = words[v].shift_right(bits.bits);
                        match to {
                            Use::Expand(panel) => {
                                store(panel.get_mut(k)?, first.wrapping_add(v), number);
                            }
                            Use::Multiply(a, _) => {
                                sums[v] = sums[v].fma(V::splat(a.get(k)?), number);
                            }
                        }
                    }
                }
                k = word_end;
            }
            block_end = block_end.saturating_add(bits.block);
        }
        if let Use::Multiply(_, stored) = to {
            for v in 0..VECTORS {
                store(stored, first.wrapping_add(v), sums[v]);
            }
        }
    }
    Some(())
}

/// Goes through the next panel of bits.
#[inline(always)]
unsafe fn all_passes<'a, V: Vector>(
    from: &mut Matrices<'a>,
    bits: (&Bits, &'a Words),
    depth: u32,
    mut to: Use<'_>,
) -> Option<()> {
    let start = *from;
    for index in 0..vectors::<V>() / VECTORS {
        *from = start;
        // SAFETY: The caller vouches for `V`.
        unsafe { pass::<V>(from, bits, depth, index.wrapping_mul(VECTORS), &mut to) }?;
    }
    Some(())
}

#[inline(always)]
pub(crate) unsafe fn expand<V: Vector>(
    scratch: &mut [u8],
    lent: &[Loan<'_>],
    panel: &Panels,
    bits: &Bits,
    dst: u32,
) -> Option<()> {
    let (len, usual) = (panel.depth, usual_zeros(bits));
    let (dst, rest) = split::<Words>(scratch, Span { at: dst, len })?;
    let mut from = Matrices::new(rest, lent, panel)?;
    // SAFETY: The caller vouches for `V`.
    unsafe { all_passes::<V>(&mut from, (bits, &usual), len, Use::Expand(dst)) }
}

#[inline(always)]
pub(crate) unsafe fn multiply<V: Vector>(
    scratch: &mut [u8],
    lent: &[Loan<'_>],
    product: &RowProduct,
) -> Option<()> {
    let (depth, columns) = (product.panels.depth, product.columns as usize);
    let span = |at, each: u32| each.checked_mul(product.rows).map(|len| Span { at, len });
    let (all_sums, rest) = split::<u32>(scratch, span(product.sums, product.columns)?)?;
    let usual = match &product.weights {
        Weights::Floats => [0; PANEL as usize],
        Weights::Bits(bits) | Weights::Nibbles(bits) => usual_zeros(bits),
    };
    let mut from = Matrices::new(rest, lent, &product.panels)?;
    for column in (0..columns).step_by(PANEL as usize) {
        let (panel, width) = (from, columns.wrapping_sub(column).min(PANEL as usize));
        for row in 0..product.rows {
            let first = (row as usize).wrapping_mul(columns).wrapping_add(column);
            let stored = all_sums.get_mut(first..)?.get_mut(..width)?;
            let mut sums = [0; PANEL as usize];
            if product.accumulate {
                (sums.iter_mut().zip(&*stored)).for_each(|(to, from)| *to = *from);
            }
            // This row of the left factor, as `len` elements of `size` bytes.
            let left = |len: u32, size: u32| {
                let at = row.checked_mul(len)?.checked_mul(size)?;
                at.checked_add(product.a).map(|at| Span { at, len })
            };
            from = panel;
            // SAFETY: The caller vouches for `V`.
            unsafe {
                match &product.weights {
                    Weights::Floats => {
                        by_floats::<V>(&mut from, rest.get(left(depth, 4)?)?, &mut sums)
                    }
                    Weights::Bits(bits) => {
                        let to = Use::Multiply(rest.get(left(depth, 4)?)?, &mut sums);
                        all_passes::<V>(&mut from, (bits, &usual), depth, to)
                    }
                    Weights::Nibbles(bits) => {
                        let a = rest.get(left(depth / MatMulBits::GROUP, ROUNDED_GROUP_SIZE)?)?;
                        by_nibbles::<V>(&mut from, (bits, &usual), a, &mut sums)
                    }
                }
            }?;
            (stored.iter_mut().zip(&sums)).for_each(|(to, from)| *to = *from);
        }
    }
    Some(())
}
