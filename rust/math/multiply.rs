// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The matrix product of one block, in `f32` or 8-bit integers.
//!
//! A kernel keeps up to six rows of a few vectors of sums in registers, and walks the whole depth.
//! Each sum is one chain in the order of `k`, so the blocking never shows in the result.

use crate::{
    matrix::{Cursor, Finisher, Reach},
    scratch::{split, take},
    vector::{prefetch, Vector},
};
use vnpu_hw::{
    command::PANEL,
    loan::Loan,
    tile::{Block, Factors, Home, Matrix, Span},
};

const WIDTH: usize = PANEL as usize;

/// The most rows of sums that a kernel holds.
const ROWS: usize = 6;

/// The most words in a vector.
const MAX_LANES: usize = 16;

/// The kinds of kernel.
const FLOATS: u8 = 0;
const BYTES: u8 = 1;
const HALVES: u8 = 2;

/// What one call of a kernel works on.
#[derive(Clone, Copy)]
pub(crate) struct Task {
    /// The kernel's own rows of the left factor.
    a: Cursor,
    /// The panels of the right factor, a row each.
    b: Cursor,
    depth: usize,
    /// The row and the column of the kernel's first sum in the block.
    corner: [usize; 2],
    /// How many times the kernel runs, each for the next columns.
    count: usize,
    start: Option<Cursor>,
    dst: Cursor,
    finisher: Option<Finisher>,
    ahead: Ahead,
}

/// The cache lines to prefetch during a block. Each run of a kernel takes its share: the first few
/// at once, and the others spread over its depth.
///
/// # Invariants
///
/// `next` is at most `last`. From `last` on, `list` has at least `burst` addresses, and more than
/// `burst + (i * pace >> 16)` for each whole stride `i`.
#[derive(Clone, Copy)]
struct Ahead {
    list: *const u64,
    /// Where the next share starts in `list`, and the last.
    next: usize,
    last: usize,
    share: usize,
    burst: usize,
    /// How far to advance for each stride of depth, in 2^-16 lines.
    pace: usize,
}

impl Ahead {
    /// The most lines to prefetch at once. More would stall the arithmetic.
    const BURST: usize = 16;

    /// Shares the `len` addresses at `list` among `kernels` runs of `strides` strides each. If `len`
    /// is 0, `list` must still have one address, which is then prefetched over and over.
    #[inline(always)]
    fn new(list: *const u64, len: usize, kernels: usize, strides: usize) -> Self {
        let share = len
            .div_ceil(kernels.max(1))
            .min(strides.wrapping_add(Self::BURST));
        Self {
            list,
            next: 0,
            last: len.wrapping_sub(share),
            share,
            burst: share.saturating_sub(strides),
            pace: (share.min(strides) << 16) / strides.max(1),
        }
    }
}

/// The words of depth for which a kernel prefetches one line.
const fn stride<V: Vector>() -> usize {
    if V::WIDE {
        1
    } else {
        4
    }
}

/// Adds word `k` of the depth to `sums`, for the columns that start at `b`.
///
/// # Safety
///
/// As for [`kernel`], and `k` is less than the depth.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn add_word<V: Vector, const R: usize, const N: usize, const KIND: u8>(
    a: Cursor,
    b: *const u32,
    sums: &mut [[V; N]; R],
    k: usize,
) {
    let parts = if KIND == HALVES { 2 } else { 1 };
    // SAFETY: Every access is within the rows that the caller vouches for, as it does for `V`.
    unsafe {
        for part in 0..parts {
            let row = b.add(k.wrapping_mul(WIDTH));
            let mut b = [V::splat(&0); N];
            for n in 0..N {
                b[n] = V::load(row.add(n.wrapping_mul(V::LANES)));
                if KIND == HALVES {
                    b[n] = b[n].half(part == 1);
                }
            }
            let column = k.wrapping_mul(parts).wrapping_add(part);
            for r in 0..R {
                let a = V::splat(a.moved(r, column).word);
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

/// Sums `R` rows of `N` vectors, `count` times.
///
/// # Safety
///
/// The processor has the instructions of `V`. `a` has `R` rows of `depth` words, or of twice as many
/// if they are in halves. The column of `corner` is a multiple of `N` vectors. From there on, `b` has
/// whole panels for `count` times `N` vectors, and the other matrices have `R` rows of as many. `dst`
/// may be written.
#[inline(always)]
pub(crate) unsafe fn kernel<V: Vector, const R: usize, const N: usize, const KIND: u8>(
    task: &mut Task,
) {
    let ([row, mut column], a, ahead) = (task.corner, task.a, &mut task.ahead);
    let stride = const { stride::<V>() };
    let strides = task.depth / stride;
    for _ in 0..task.count {
        let b = task.b.moved(column / WIDTH, column % WIDTH).word;
        let (lines, dst) = (
            ahead.list.wrapping_add(ahead.next),
            task.dst.moved(row, column),
        );
        ahead.next = ahead.next.wrapping_add(ahead.share).min(ahead.last);
        // SAFETY: Every access is within the rows that the caller vouches for, as it does for `V`,
        // or within the list by its invariant.
        unsafe {
            let mut sums = [[V::splat(&0); N]; R];
            if let Some(start) = task.start {
                let start = start.moved(row, column);
                start.each(
                    &mut sums,
                    #[inline(always)]
                    |sum, at| *sum = V::load(at),
                );
            }
            for i in 0..ahead.burst {
                prefetch(lines.add(i).read_unaligned() as usize);
            }
            let lines = lines.add(ahead.burst);
            for i in 0..strides {
                prefetch(lines.add(i.wrapping_mul(ahead.pace) >> 16).read_unaligned() as usize);
                for k in 0..stride {
                    add_word::<V, R, N, KIND>(
                        a,
                        b,
                        &mut sums,
                        i.wrapping_mul(stride).wrapping_add(k),
                    );
                }
            }
            for k in strides.wrapping_mul(stride)..task.depth {
                add_word::<V, R, N, KIND>(a, b, &mut sums, k);
            }
            if let Some(finisher) = &task.finisher {
                if KIND != FLOATS {
                    dst.each(
                        &mut sums,
                        #[inline(always)]
                        |sum, _| *sum = sum.to_float(),
                    );
                }
                finisher.store(sums, [row, column], dst);
            } else {
                dst.each(
                    &mut sums,
                    #[inline(always)]
                    |sum, at| sum.store(at),
                );
            }
        }
        column = column.wrapping_add(const { N * V::LANES });
    }
}

/// Runs the kernel for `rows` rows as often as it fits before column `end`, and moves the corner on.
///
/// # Safety
///
/// As for [`kernel`], with `R = rows` and the columns up to `end`.
#[inline(always)]
unsafe fn dispatch<V: Vector, const N: usize>(task: &mut Task, rows: usize, end: usize, kind: u8) {
    let width = const { N * V::LANES };
    task.count = end.saturating_sub(task.corner[1]) / width;
    if task.count == 0 {
        return;
    }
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
    task.corner[1] = task.corner[1].wrapping_add(task.count.wrapping_mul(width));
}

fn span(at: u32, factors: &[u32]) -> Option<Span> {
    let len = factors
        .iter()
        .try_fold(1u32, |n, &factor| n.checked_mul(factor))?;
    Some(Span { at, len })
}

/// Copies `rows` rows of `len` words.
///
/// # Safety
///
/// Both sides have as many, and `to` may be written.
#[inline(always)]
unsafe fn copy_rows(to: Cursor, from: Cursor, rows: usize, len: usize) {
    for row in 0..rows {
        for column in 0..len {
            let [to, from] = [to.moved(row, column).word, from.moved(row, column).word];
            // SAFETY: The words are within the rows that the caller vouches for.
            unsafe { to.write_unaligned(from.read_unaligned()) };
        }
    }
}

/// Runs a kernel for the last `columns` of a block, which do not fill a vector. It works on copies
/// that have room for one, since the words after a row may be another's, or not be there at all.
///
/// # Safety
///
/// As for [`dispatch`] with `N = 1`, except that only `b` need have more than `columns` columns.
#[inline(never)]
unsafe fn dispatch_edge<V: Vector>(task: &Task, rows: usize, columns: usize, kind: u8) {
    let mut copies = [[0u32; ROWS * MAX_LANES]; 4];
    let ([row, column], mut edge) = (task.corner, *task);
    let [sums, operands @ ..] = &mut copies;
    let cursor = |copy: &mut [u32; ROWS * MAX_LANES]| Cursor {
        word: copy.as_mut_ptr(),
        pitch: MAX_LANES,
    };
    let replace = |matrix: &mut Option<Cursor>, copy: Cursor| {
        if let Some(matrix) = matrix {
            // SAFETY: The caller vouches for the matrix, and the copy has room for any kernel's.
            unsafe { copy_rows(copy, matrix.moved(row, column), rows, columns) };
            *matrix = copy;
        }
    };
    (edge.corner, edge.dst) = ([0, 0], cursor(sums));
    edge.b = task.b.moved(column / WIDTH, column % WIDTH);
    replace(&mut edge.start, edge.dst);
    if let Some(finisher) = &mut edge.finisher {
        for (operand, copy) in finisher.operands.iter_mut().zip(operands) {
            replace(operand, cursor(copy));
        }
    }
    // SAFETY: The copies have `ROWS` rows of a vector, and the caller vouches for the rest.
    unsafe {
        dispatch::<V, 1>(&mut edge, rows, V::LANES, kind);
        copy_rows(task.dst.moved(row, column), edge.dst, rows, columns);
    }
}

/// Widens the left factor into the space behind it: each word gives one with its even bytes, and one
/// with its odd ones.
#[inline(always)]
fn widen(scratch: &mut [u8], a: Matrix, rows: u32) -> Option<Matrix> {
    let Home::Scratch(at) = a.home else {
        return None;
    };
    let words = span(at, &[rows, a.pitch])?;
    let at = at.checked_add(words.len.checked_mul(4)?)?;
    let (pairs, rest) = split::<[u32; 2]>(scratch, Span { at, ..words })?;
    for (pair, word) in pairs.iter_mut().zip(rest.get::<u32>(words)?) {
        *pair = [word & 0x00ff_00ff, (word >> 8) & 0x00ff_00ff];
    }
    Some(Matrix::in_scratch(at, a.pitch.checked_mul(2)?))
}

/// # Safety
///
/// The processor has the instructions of `V`.
#[inline(always)]
pub(crate) unsafe fn run<V: Vector>(
    scratch: &mut [u8],
    lent: &[Loan<'_>],
    block: &Block,
) -> Option<()> {
    let kind = match block.factors {
        Factors::Floats => FLOATS,
        Factors::Bytes if V::SATURATES => HALVES,
        Factors::Bytes | Factors::SmallBytes => BYTES,
    };
    let (a, words) = match kind {
        HALVES => (
            widen(scratch, block.a, block.rows)?,
            block.depth.checked_mul(2)?,
        ),
        _ => (block.a, block.depth),
    };
    let (reach, extents) = (Reach::new(scratch, lent), [block.rows, block.columns]);
    let a = reach.find(a, [block.rows, words], false)?;
    let panels = [
        block.columns.div_ceil(PANEL),
        block.depth.checked_mul(PANEL)?,
    ];
    let b = reach.find(block.b, panels, false)?;
    let ahead = Matrix::in_scratch(block.ahead.at, 2);
    let list = reach.find(ahead, [block.ahead.len, 2], false)?.word.cast();
    let [rows, columns, depth] = [block.rows, block.columns, block.depth].map(|n| n as usize);
    let widest = const { V::LANES * if V::WIDE { 4 } else { 2 } };
    let kernels = rows.div_ceil(ROWS).wrapping_mul(columns.div_ceil(widest));
    let (idle, strides) = (a.word.addr() as u64, depth / const { stride::<V>() });
    let mut task = Task {
        a,
        b,
        depth,
        corner: [0, 0],
        count: 0,
        start: reach.find_optional(block.start, extents)?,
        dst: reach.find(block.dst, extents, true)?,
        finisher: match &block.epilogue {
            Some(epilogue) => Some(Finisher::new(reach, epilogue, extents)?),
            None => None,
        },
        ahead: match block.ahead.len as usize {
            0 => Ahead::new(&idle, 0, kernels, strides),
            len => Ahead::new(list, len, kernels, strides),
        },
    };
    // A few rows of `a` stay in the first-level cache while all of `b` passes them.
    let mut row = 0;
    while row < rows {
        // Share the last rows evenly between two kernels, since one with few is slow.
        let height = match rows.wrapping_sub(row) {
            left @ 0..=ROWS => left,
            left @ 7..=9 => left.div_ceil(2),
            _ => ROWS,
        };
        (task.a, task.corner) = (a.moved(row, 0), [row, 0]);
        // SAFETY: All the matrices were found with the block's extents, and `a` with twice the depth
        // if it is widened. `height` rows are left. The widths halve, so each kernel starts at a
        // multiple of its own.
        unsafe {
            if V::WIDE {
                dispatch::<V, 4>(&mut task, height, columns, kind);
            }
            dispatch::<V, 2>(&mut task, height, columns, kind);
            dispatch::<V, 1>(&mut task, height, columns, kind);
            if let left @ 1.. = columns % V::LANES {
                dispatch_edge::<V>(&task, height, left, kind);
            }
        }
        row = row.wrapping_add(height);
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
    [sums, a, b_sums]: [u32; 3],
    k: u32,
    [a_zero, b_zero]: [Span; 2],
) -> Option<()> {
    let (rows, columns, pitch) = (a_zero.len, b_zero.len, k.checked_next_multiple_of(4)?);
    let (mut sums, rest) = split::<i32>(scratch, span(sums, &[rows, columns])?)?;
    let mut a = rest.get::<u8>(span(a, &[rows, pitch])?)?;
    let (a_zero, b_zero) = (rest.get::<i32>(a_zero)?, rest.get::<i32>(b_zero)?);
    let b_sums = rest.get::<i32>(span(b_sums, &[columns])?)?;
    let symmetric = b_zero.iter().fold(0, |any, zero| any | zero) == 0;
    for &a_zero in a_zero {
        let row;
        (row, a) = a.split_at_checked(pitch as usize)?;
        let terms = row.get(..if symmetric { 0 } else { k as usize })?;
        let a_sum = terms
            .iter()
            .fold(0i32, |sum, &a| sum.wrapping_add(a.into()));
        let a_sum = a_sum.wrapping_sub(a_zero.wrapping_mul(k as i32));
        let sums = take(&mut sums, columns as usize)?;
        for ((sum, &b_zero), &b_sum) in sums.iter_mut().zip(b_zero).zip(b_sums) {
            let excess = a_zero
                .wrapping_mul(b_sum)
                .wrapping_add(b_zero.wrapping_mul(a_sum));
            *sum = sum.wrapping_sub(excess);
        }
    }
    Some(())
}
