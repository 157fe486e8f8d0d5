// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The matrix product of one block, in `f32` or 8-bit integers.
//!
//! A kernel keeps up to six rows of a few vectors of sums in registers, and walks the whole depth.
//! Each sum is one chain in the order of `k`, so the blocking never shows in the result.

use crate::scratch::{split, take};
use vnpu_hw::{
    command::PANEL,
    tile::{Block, Span},
};

#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::*;

const WIDTH: usize = PANEL as usize;

/// The most rows of sums that a kernel holds.
const ROWS: usize = 6;

/// A vector of 32-bit words.
///
/// # Safety
///
/// Every method needs the processor to have the type's instructions. Pointers are valid for
/// `LANES` words, or for one in `splat`.
#[allow(clippy::missing_safety_doc)]
pub(crate) trait Vector: Copy {
    const LANES: usize;
    /// Whether there are registers for four vectors a row, not two.
    const WIDE: bool;
    unsafe fn load(from: *const u32) -> Self;
    unsafe fn store(self, to: *mut u32);
    unsafe fn splat(from: *const u32) -> Self;
    /// `self + a * b` in `f32`, rounded once.
    unsafe fn fma(self, a: Self, b: Self) -> Self;
    /// `self` plus the four products of the unsigned bytes of `a` and the signed bytes of `b`.
    unsafe fn dot(self, a: Self, b: Self) -> Self;
    /// Runs [`kernel`] in a function of its own, where it has all the registers.
    unsafe fn kernel<const R: usize, const N: usize, const INTEGER: bool>(task: &Task);
}

/// Implements [`Vector`] from an expression for each method.
macro_rules! vector {
    ($name:ident, $lanes:literal, $wide:literal, $(#[$features:meta])?
     load: |$from:ident| $load:expr, store: |$value:ident, $to:ident| $store:expr, splat: |$word:ident| $splat:expr,
     |$sum:ident, $a:ident, $b:ident| fma: $fma:expr, dot: $dot:expr,) => {
        // The portable methods need no `unsafe`, nor do all intrinsics in every version of Rust.
        #[allow(unused_unsafe, clippy::incompatible_msrv)]
        impl Vector for $name {
            const LANES: usize = $lanes;
            const WIDE: bool = $wide;

            #[inline(always)]
            unsafe fn load($from: *const u32) -> Self {
                // SAFETY: The trait's contract covers the pointer and the instructions.
                Self(unsafe { $load })
            }

            #[inline(always)]
            unsafe fn store(self, $to: *mut u32) {
                let $value = self.0;
                // SAFETY: As in `load`.
                unsafe { $store }
            }

            #[inline(always)]
            unsafe fn splat(from: *const u32) -> Self {
                // SAFETY: As in `load`.
                Self(unsafe {
                    let $word = *from;
                    $splat
                })
            }

            #[inline(always)]
            unsafe fn fma(self, a: Self, b: Self) -> Self {
                let ($sum, $a, $b) = (self.0, a.0, b.0);
                // SAFETY: The trait's contract covers the instructions.
                Self(unsafe { $fma })
            }

            #[inline(always)]
            unsafe fn dot(self, a: Self, b: Self) -> Self {
                let ($sum, $a, $b) = (self.0, a.0, b.0);
                // SAFETY: As in `fma`.
                Self(unsafe { $dot })
            }

            $(#[$features])?
            #[inline(never)]
            unsafe fn kernel<const R: usize, const N: usize, const INTEGER: bool>(task: &Task) {
                // SAFETY: The caller's promises are those that `kernel` needs.
                unsafe { kernel::<Self, R, N, INTEGER>(task) }
            }
        }
    };
}

#[cfg(not(MODULE))]
#[derive(Clone, Copy)]
pub(crate) struct Portable([u32; 4]);

#[cfg(not(MODULE))]
vector! {
    Portable, 4, false,
    load: |from| from.cast::<[u32; 4]>().read(),
    store: |value, to| to.cast::<[u32; 4]>().write(value),
    splat: |word| [word; 4],
    |sum, a, b|
    fma: core::array::from_fn(|i| {
        let [a, b, sum] = [a[i], b[i], sum[i]].map(f32::from_bits);
        a.mul_add(b, sum).to_bits()
    }),
    dot: core::array::from_fn(|i| {
        let pairs = a[i].to_le_bytes().into_iter().zip(b[i].to_le_bytes());
        sum[i].wrapping_add_signed(pairs.map(|(a, b)| i32::from(a) * i32::from(b as i8)).sum())
    }),
}

#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub(crate) struct Avx2(__m256);

#[cfg(target_arch = "x86_64")]
vector! {
    Avx2, 8, false, #[target_feature(enable = "avx2,fma")]
    load: |from| _mm256_loadu_ps(from.cast()),
    store: |value, to| _mm256_storeu_ps(to.cast(), value),
    splat: |word| _mm256_set1_ps(f32::from_bits(word)),
    |sum, a, b|
    fma: _mm256_fmadd_ps(a, b, sum),
    dot: {
        // The instruction that multiplies bytes saturates, so widen the even and odd ones apart.
        let (a, b) = (_mm256_castps_si256(a), _mm256_castps_si256(b));
        let even = _mm256_madd_epi16(
            _mm256_and_si256(a, _mm256_set1_epi16(0xff)),
            _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(b)),
        );
        let odd = _mm256_madd_epi16(_mm256_srli_epi16::<8>(a), _mm256_srai_epi16::<8>(b));
        let products = _mm256_add_epi32(even, odd);
        _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(sum), products))
    },
}

#[cfg(all(target_arch = "x86_64", not(MODULE)))]
#[derive(Clone, Copy)]
#[allow(clippy::incompatible_msrv)]
pub(crate) struct Avx512(__m512);

#[cfg(all(target_arch = "x86_64", not(MODULE)))]
vector! {
    Avx512, 16, true, #[target_feature(enable = "avx512f,avx512vnni")]
    load: |from| _mm512_loadu_ps(from.cast()),
    store: |value, to| _mm512_storeu_ps(to.cast(), value),
    splat: |word| _mm512_set1_ps(f32::from_bits(word)),
    |sum, a, b|
    fma: _mm512_fmadd_ps(a, b, sum),
    dot: _mm512_castsi512_ps(_mm512_dpbusd_epi32(
        _mm512_castps_si512(sum),
        _mm512_castps_si512(a),
        _mm512_castps_si512(b),
    )),
}

/// What one call of a kernel works on.
pub(crate) struct Task {
    a: *const u32,
    a_pitch: usize,
    b: *const u32,
    depth: usize,
    sums: *mut u32,
    sums_pitch: usize,
    accumulate: bool,
    /// Lines to prefetch, and how far to advance among them for each word of depth, in 2^-16.
    ahead: *const u64,
    pace: usize,
}

#[inline(always)]
#[allow(unused_unsafe)]
fn prefetch(_address: u64) {
    // SAFETY: Every x86-64 processor has the instruction, and it accesses nothing.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(core::ptr::without_provenance(_address as usize));
    }
}

/// Sums `R` rows of `N` vectors.
///
/// # Safety
///
/// The processor has the instructions of `V`. `a` has `R` rows of `depth` words, `b` has `depth`
/// rows of `N` vectors, `WIDTH` words apart, and `sums` has `R` rows of `N` vectors. `ahead`
/// has more than `(depth - 1) * pace >> 16` addresses.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn kernel<V: Vector, const R: usize, const N: usize, const INTEGER: bool>(task: &Task) {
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
        for k in 0..task.depth {
            prefetch(*task.ahead.add(k.wrapping_mul(task.pace) >> 16));
            let row = task.b.add(k.wrapping_mul(WIDTH));
            let mut b = [V::splat(&0); N];
            for n in 0..N {
                b[n] = V::load(row.add(n.wrapping_mul(V::LANES)));
            }
            for r in 0..R {
                let a = V::splat(task.a.add(r.wrapping_mul(task.a_pitch)).add(k));
                for n in 0..N {
                    let sum = sums[r][n];
                    sums[r][n] = if INTEGER {
                        sum.dot(a, b[n])
                    } else {
                        sum.fma(a, b[n])
                    };
                }
            }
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
unsafe fn dispatch<V: Vector, const N: usize>(task: &Task, rows: usize, integer: bool) {
    macro_rules! by_rows {
        ($($rows:literal)*) => {
            match (rows, integer) {
                // SAFETY: The caller's promises are those that the kernel needs.
                $(($rows, false) => unsafe { V::kernel::<$rows, N, false>(task) },
                // SAFETY: As above.
                ($rows, true) => unsafe { V::kernel::<$rows, N, true>(task) },)*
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

/// # Safety
///
/// The processor has the instructions of `V`.
#[inline(always)]
pub(crate) unsafe fn run<V: Vector>(scratch: &mut [u8], block: &Block) -> Option<()> {
    let (sums, rest) = split::<u32>(scratch, span(block.sums, &[block.rows, block.columns])?)?;
    let a = rest.get::<u32>(span(block.a, &[block.rows, block.pitch])?)?;
    let b = rest.get::<u32>(span(
        block.b,
        &[block.columns.div_ceil(PANEL), block.depth, PANEL],
    )?)?;
    (block.depth <= block.pitch).then_some(())?;
    let [rows, columns, depth, pitch] =
        [block.rows, block.columns, block.depth, block.pitch].map(|n| n as usize);
    let mut edge = [0; ROWS * WIDTH];
    // Each kernel prefetches its share, a line at most for each word of depth.
    let mut ahead = rest.get::<u64>(block.ahead)?;
    let widest = const { V::LANES * if V::WIDE { 4 } else { 2 } };
    let kernels = rows.div_ceil(ROWS).wrapping_mul(columns.div_ceil(widest));
    let share = ahead.len().div_ceil(kernels.max(1)).min(depth);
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
                pace: (lines.len() << 16) / depth.max(1),
            };
            // SAFETY: `a` has `rows` rows of at least `depth` words, and `height` of them are left.
            // `b` has whole panels for all columns, and `column` is a multiple of `width`, which
            // divides `WIDTH`. `sums` has `width` columns left, or else `edge` stands in for it.
            // `depth * pace >> 16` is at most the number of `lines`, and 0 if there are none.
            unsafe {
                if V::WIDE && wide {
                    dispatch::<V, 4>(&task, height, block.integer);
                } else {
                    dispatch::<V, 2>(&task, height, block.integer);
                }
            }
            if partial {
                copy_rows(corner, columns, &edge, WIDTH, height, left)?;
            }
            row = row.wrapping_add(height);
        }
        column = column.wrapping_add(width);
    }
    if !block.integer {
        for sum in sums {
            *sum = crate::float::canonical(f32::from_bits(*sum)).to_bits();
        }
    }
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
