// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The matrix product of one block, in `f32` or 8-bit integers.
//!
//! A kernel keeps up to six rows of a few vectors of sums in registers, and walks the whole depth.
//! Each sum is one chain in the order of `k`, so the blocking never shows in the result.

use crate::{
    scratch::{split, take},
    vector::{prefetch, Vector},
};
use vnpu_hw::{
    command::PANEL,
    tile::{Block, Factors, Span},
};

const WIDTH: usize = PANEL as usize;

/// The most rows of sums that a kernel holds.
const ROWS: usize = 6;

/// The kinds of kernel.
const FLOATS: u8 = 0;
const BYTES: u8 = 1;
const HALVES: u8 = 2;

/// What one call of a kernel works on.
pub(crate) struct Task {
    a: *const u32,
    a_pitch: usize,
    b: *const u32,
    depth: usize,
    sums: *mut u32,
    sums_pitch: usize,
    accumulate: bool,
    /// Lines to prefetch, and how far to advance among them for each stride of depth, in 2^-16.
    ahead: *const u64,
    pace: usize,
}

/// The words of depth for which a kernel prefetches one line.
const fn stride<V: Vector>() -> usize {
    if V::WIDE {
        1
    } else {
        4
    }
}

/// Adds word `k` of the depth to `sums`.
///
/// # Safety
///
/// As for [`kernel`], and `k` is less than the depth.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn add_word<V: Vector, const R: usize, const N: usize, const KIND: u8>(
    task: &Task,
    sums: &mut [[V; N]; R],
    k: usize,
) {
    let parts = if KIND == HALVES { 2 } else { 1 };
    // SAFETY: Every access is within the rows that the caller vouches for, as it does for `V`.
    unsafe {
        for part in 0..parts {
            let row = task.b.add(k.wrapping_mul(WIDTH));
            let mut b = [V::splat(&0); N];
            for n in 0..N {
                b[n] = V::load(row.add(n.wrapping_mul(V::LANES)));
                if KIND == HALVES {
                    b[n] = b[n].half(part == 1);
                }
            }
            let column = task.a.add(k.wrapping_mul(parts).wrapping_add(part));
            for r in 0..R {
                let a = V::splat(column.add(r.wrapping_mul(task.a_pitch)));
                for n in 0..N {
                    let sum = sums[r][n];
                    sums[r][n] = match KIND {
                        FLOATS => sum.fma(a, b[n]),
                        BYTES => sum.dot(a, b[n]),
                        _ => sum.dot_halves(a, b[n]),
                    };
                }
            }
        }
    }
}

/// Sums `R` rows of `N` vectors.
///
/// # Safety
///
/// The processor has the instructions of `V`. `a` has `R` rows of `depth` words, or of twice as many
/// if they are in halves. `b` has `depth` rows of `N` vectors, `WIDTH` words apart, and `sums` has
/// `R` rows of `N` vectors. `ahead` has more than `i * pace >> 16` addresses for each whole stride `i`.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub(crate) unsafe fn kernel<V: Vector, const R: usize, const N: usize, const KIND: u8>(
    task: &Task,
) {
    let sum_at = |r: usize, n: usize| {
        let row = task.sums.wrapping_add(r.wrapping_mul(task.sums_pitch));
        row.wrapping_add(n.wrapping_mul(V::LANES))
    };
    // SAFETY: Every access is within the rows that the caller vouches for, as it does for `V`.
    unsafe {
        let mut sums = [[V::splat(&0); N]; R];
        if task.accumulate {
            for r in 0..R {
                for n in 0..N {
                    sums[r][n] = V::load(sum_at(r, n));
                }
            }
        }
        let stride = const { stride::<V>() };
        let strides = task.depth / stride;
        for i in 0..strides {
            prefetch(*task.ahead.add(i.wrapping_mul(task.pace) >> 16) as usize);
            for k in 0..stride {
                add_word::<V, R, N, KIND>(task, &mut sums, i.wrapping_mul(stride).wrapping_add(k));
            }
        }
        for k in strides.wrapping_mul(stride)..task.depth {
            add_word::<V, R, N, KIND>(task, &mut sums, k);
        }
        for r in 0..R {
            for n in 0..N {
                sums[r][n].store(sum_at(r, n));
            }
        }
    }
}

/// Runs the kernel for `rows` rows.
///
/// # Safety
///
/// As for [`kernel`], with `R = rows`.
#[inline(always)]
unsafe fn dispatch<V: Vector, const N: usize>(task: &Task, rows: usize, kind: u8) {
    macro_rules! by_rows {
        ($($rows:literal)*) => {
            match (rows, kind) {
                // SAFETY: The caller's promises are those that the kernel needs.
                $(($rows, FLOATS) => unsafe { V::kernel::<$rows, N, FLOATS>(task) },
                // SAFETY: As above.
                ($rows, BYTES) => unsafe { V::kernel::<$rows, N, BYTES>(task) },
                // SAFETY: As above.
                ($rows, HALVES) if V::SATURATES => unsafe { V::kernel::<$rows, N, HALVES>(task) },)*
                _ => (),
            }
        };
    }
    by_rows!(1 2 3 4 5 6);
}

fn span(at: u32, factors: &[u32]) -> Option<Span> {
    let len = factors
        .iter()
        .try_fold(1u32, |n, &factor| n.checked_mul(factor))?;
    Some(Span { at, len })
}

/// Copies `rows` rows of `len` words.
fn copy_rows(
    to: &mut [u32],
    to_pitch: usize,
    from: &[u32],
    from_pitch: usize,
    rows: usize,
    len: usize,
) -> Option<()> {
    for row in 0..rows {
        let to = to.get_mut(row.wrapping_mul(to_pitch)..)?.iter_mut();
        to.zip(from.get(row.wrapping_mul(from_pitch)..)?.get(..len)?)
            .for_each(|(to, from)| *to = *from);
    }
    Some(())
}

/// Widens the left factor into the space behind it: each word gives one with its even bytes, and one
/// with its odd ones.
#[inline(always)]
fn widen(scratch: &mut [u8], a: Span) -> Option<Span> {
    let wide = span(a.at.checked_add(a.len.checked_mul(4)?)?, &[a.len, 2])?;
    let (pairs, rest) = split::<[u32; 2]>(scratch, Span { len: a.len, ..wide })?;
    for (pair, word) in pairs.iter_mut().zip(rest.get::<u32>(a)?) {
        *pair = [word & 0x00ff_00ff, (word >> 8) & 0x00ff_00ff];
    }
    Some(wide)
}

/// # Safety
///
/// The processor has the instructions of `V`.
#[inline(always)]
pub(crate) unsafe fn run<V: Vector>(scratch: &mut [u8], block: &Block) -> Option<()> {
    let (mut a, mut pitch) = (
        span(block.a, &[block.rows, block.pitch])?,
        block.pitch as usize,
    );
    let kind = match block.factors {
        Factors::Floats => FLOATS,
        Factors::Bytes if V::SATURATES => HALVES,
        Factors::Bytes | Factors::SmallBytes => BYTES,
    };
    if kind == HALVES {
        (a, pitch) = (widen(scratch, a)?, pitch.wrapping_mul(2));
    }
    let (sums, rest) = split::<u32>(scratch, span(block.sums, &[block.rows, block.columns])?)?;
    let a = rest.get::<u32>(a)?;
    let b = rest.get::<u32>(span(
        block.b,
        &[block.columns.div_ceil(PANEL), block.depth, PANEL],
    )?)?;
    (block.depth <= block.pitch).then_some(())?;
    let [rows, columns, depth] = [block.rows, block.columns, block.depth].map(|n| n as usize);
    let mut edge = [0; ROWS * WIDTH];
    // Each kernel prefetches its share, a line at most for each stride of depth.
    let strides = depth / const { stride::<V>() };
    let mut ahead = rest.get::<u64>(block.ahead)?;
    let widest = const { V::LANES * if V::WIDE { 4 } else { 2 } };
    let kernels = rows.div_ceil(ROWS).wrapping_mul(columns.div_ceil(widest));
    let share = ahead.len().div_ceil(kernels.max(1)).min(strides);
    let pace_of = |lines: usize| (lines << 16) / strides.max(1);
    let pace = pace_of(share);
    let idle = [a.as_ptr().addr() as u64];

    let mut column = 0;
    while column < columns {
        let left = columns.wrapping_sub(column);
        let wide = V::WIDE && left > const { 2 * V::LANES } && column % WIDTH == 0;
        let width = V::LANES.wrapping_mul(if wide { 4 } else { 2 });
        let panel = (column / WIDTH).wrapping_mul(depth).wrapping_mul(WIDTH);
        let mut row = 0;
        while row < rows {
            // Share the last rows evenly between two kernels, since one with few is slow.
            let height = match rows.wrapping_sub(row) {
                left @ 0..=ROWS => left,
                left @ 7..=9 => left.div_ceil(2),
                _ => ROWS,
            };
            let corner = sums.get_mut(row.wrapping_mul(columns).wrapping_add(column)..)?;
            let partial = left < width;
            if partial && block.accumulate {
                copy_rows(&mut edge, WIDTH, corner, columns, height, left)?;
            }
            let lines;
            (lines, ahead) = ahead.split_at_checked(share.min(ahead.len()))?;
            let task = Task {
                a: a.as_ptr().wrapping_add(row.wrapping_mul(pitch)),
                a_pitch: pitch,
                b: b.as_ptr().wrapping_add(panel).wrapping_add(column % WIDTH),
                depth,
                sums: if partial {
                    edge.as_mut_ptr()
                } else {
                    corner.as_mut_ptr()
                },
                sums_pitch: if partial { WIDTH } else { columns },
                accumulate: block.accumulate,
                ahead: if lines.is_empty() {
                    idle.as_ptr()
                } else {
                    lines.as_ptr()
                },
                pace: if lines.len() == share {
                    pace
                } else {
                    pace_of(lines.len())
                },
            };
            // SAFETY: `a` has `rows` rows of at least `depth` words, twice that if it is widened, and
            // `height` of them are left.
            // `b` has whole panels for all columns, and `column` is a multiple of `width`, which
            // divides `WIDTH`. `sums` has `width` columns left, or else `edge` stands in for it.
            // `strides * pace >> 16` is at most the number of `lines`, and 0 if there are none.
            unsafe {
                if V::WIDE && wide {
                    dispatch::<V, 4>(&task, height, kind);
                } else {
                    dispatch::<V, 2>(&task, height, kind);
                }
            }
            if partial {
                copy_rows(corner, columns, &edge, WIDTH, height, left)?;
            }
            row = row.wrapping_add(height);
        }
        column = column.wrapping_add(width);
    }
    Some(())
}

#[inline(always)]
pub(crate) fn magnitude(scratch: &mut [u8], dst: u32, x: Span) -> Option<()> {
    let (dst, rest) = split::<u8>(scratch, Span { at: dst, len: 1 })?;
    let bytes = rest.get::<i8>(x)?.iter();
    *dst.first_mut()? = bytes.fold(0, |most, byte| byte.unsigned_abs().max(most));
    Some(())
}

#[inline(always)]
pub(crate) fn flip_signs(scratch: &mut [u8], x: Span) -> Option<()> {
    split::<u8>(scratch, x)?
        .0
        .iter_mut()
        .for_each(|x| *x ^= 0x80);
    Some(())
}

/// Adds `-a_zero * Σb - b_zero * (Σa - k * a_zero)` to each sum.
#[inline(always)]
pub(crate) fn offset(
    scratch: &mut [u8],
    block: &Block,
    k: u32,
    [a_zero, b_zero, b_sums]: [u32; 3],
) -> Option<()> {
    let (mut sums, rest) = split::<i32>(scratch, span(block.sums, &[block.rows, block.columns])?)?;
    let mut a = rest.get::<u8>(span(block.a, &[block.rows, block.pitch, 4])?)?;
    let a_zero = rest.get::<i32>(span(a_zero, &[block.rows])?)?;
    let b_zero = rest.get::<i32>(span(b_zero, &[block.columns])?)?;
    let b_sums = rest.get::<i32>(span(b_sums, &[block.columns])?)?;
    let symmetric = b_zero.iter().fold(0, |any, zero| any | zero) == 0;
    for &a_zero in a_zero {
        let row;
        (row, a) = a.split_at_checked((block.pitch as usize).wrapping_mul(4))?;
        let terms = row.get(..if symmetric { 0 } else { k as usize })?;
        let a_sum = terms
            .iter()
            .fold(0i32, |sum, &a| sum.wrapping_add(a.into()));
        let a_sum = a_sum.wrapping_sub(a_zero.wrapping_mul(k as i32));
        let sums = take(&mut sums, block.columns as usize)?;
        for ((sum, &b_zero), &b_sum) in sums.iter_mut().zip(b_zero).zip(b_sums) {
            let excess = a_zero
                .wrapping_mul(b_sum)
                .wrapping_add(b_zero.wrapping_mul(a_sum));
            *sum = sum.wrapping_sub(excess);
        }
    }
    Some(())
}
