// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The matrix product of one block, in `f32` or 8-bit integers.
//!
//! A kernel keeps up to six rows of a few vectors of sums in registers, and walks the whole depth.
//! Each sum is one chain in the order of `k`, so the blocking never shows in the result.

use crate::scratch::{split, take};
use vnpu_hw::{
    command::PANEL,
    tile::{Block, Factors, Span},
};

#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::*;

const WIDTH: usize = PANEL as usize;

/// The most rows of sums that a kernel holds.
const ROWS: usize = 6;

/// The kinds of kernel.
const FLOATS: u8 = 0;
const BYTES: u8 = 1;
const HALVES: u8 = 2;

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
    /// Whether [`Vector::dot`] is right only for [`Factors::SmallBytes`]. Other bytes are then
    /// widened, the even and the odd ones apart, and go to [`Vector::dot_halves`].
    const SATURATES: bool;
    unsafe fn load(from: *const u32) -> Self;
    unsafe fn store(self, to: *mut u32);
    unsafe fn splat(from: *const u32) -> Self;
    /// `self + a * b` in `f32`, rounded once.
    unsafe fn fma(self, a: Self, b: Self) -> Self;
    /// `self` plus the four products of the unsigned bytes of `a` and the signed bytes of `b`.
    unsafe fn dot(self, a: Self, b: Self) -> Self;
    /// `((self & mask) - zero) * step` in `f32`. The mask has no more than 8 bits.
    unsafe fn dequantize(self, mask: Self, zero: Self, step: Self) -> Self;
    /// `self >> bits`, for less than 32 bits.
    unsafe fn shift_right(self, bits: u32) -> Self;
    /// With `SATURATES`, `self` plus the two products of the 16-bit integers of `a` and `b`.
    unsafe fn dot_halves(self, _a: Self, _b: Self) -> Self {
        self
    }
    /// With `SATURATES`, the even or the odd signed bytes as 16-bit integers.
    unsafe fn half(self, _odd: bool) -> Self {
        self
    }
    /// Runs [`kernel`] in a function of its own, where it has all the registers.
    unsafe fn kernel<const R: usize, const N: usize, const KIND: u8>(task: &Task);
}

/// Implements [`Vector`] from an expression for each method.
macro_rules! vector {
    ($name:ident, $lanes:literal, $wide:literal, $(#[$features:meta])?
     load: |$from:ident| $load:expr, store: |$value:ident, $to:ident| $store:expr, splat: |$word:ident| $splat:expr,
     |$sum:ident, $a:ident, $b:ident| fma: $fma:expr, dot: $dot:expr,
     dequantize: |$packed:ident, $mask:ident, $zero:ident, $step:ident| $dequantize:expr,
     shift_right: |$whole:ident, $bits:ident| $shift:expr,
     $(dot_halves: $halves:expr, half: |$bytes:ident, $odd:ident| $half:expr,)?) => {
        // The portable methods need no `unsafe`, nor do all intrinsics in every version of Rust.
        #[allow(unused_unsafe, clippy::incompatible_msrv)]
        impl Vector for $name {
            const LANES: usize = $lanes;
            const WIDE: bool = $wide;
            const SATURATES: bool = !stringify!($($half)?).is_empty();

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

            #[inline(always)]
            unsafe fn dequantize(self, mask: Self, zero: Self, step: Self) -> Self {
                let ($packed, $mask, $zero, $step) = (self.0, mask.0, zero.0, step.0);
                // SAFETY: As in `fma`.
                Self(unsafe { $dequantize })
            }

            #[inline(always)]
            unsafe fn shift_right(self, $bits: u32) -> Self {
                let $whole = self.0;
                // SAFETY: As in `fma`.
                Self(unsafe { $shift })
            }

            $(
                #[inline(always)]
                unsafe fn dot_halves(self, a: Self, b: Self) -> Self {
                    // SAFETY: As in `fma`.
                    Self(unsafe { $halves(self.0, a.0, b.0) })
                }

                #[inline(always)]
                unsafe fn half(self, $odd: bool) -> Self {
                    let $bytes = self.0;
                    // SAFETY: As in `fma`.
                    Self(unsafe { $half })
                }
            )?

            $(#[$features])?
            #[inline(never)]
            unsafe fn kernel<const R: usize, const N: usize, const KIND: u8>(task: &Task) {
                // SAFETY: The caller's promises are those that `kernel` needs.
                unsafe { kernel::<Self, R, N, KIND>(task) }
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
    dequantize: |packed, mask, zero, step| core::array::from_fn(|i| {
        let [zero, step] = [zero[i], step[i]].map(f32::from_bits);
        (((packed[i] & mask[i]) as f32 - zero) * step).to_bits()
    }),
    shift_right: |whole, bits| whole.map(|word| word.wrapping_shr(bits)),
}

#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub(crate) struct Avx2(__m256);

/// Defines a function that adds products of `a` and `b` to `sum`. Given intrinsics, the compiler
/// would regroup a kernel's additions, and run out of registers.
macro_rules! avx2_dot {
    ($name:ident, $($multiply:literal),+; $($operands:tt)*) => {
        /// # Safety
        ///
        /// The processor has AVX2.
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2")]
        #[inline]
        unsafe fn $name(mut sum: __m256, a: __m256, b: __m256) -> __m256 {
            // SAFETY: The caller vouches for the instructions. They touch only their operands, and
            // read memory only through a reference.
            unsafe {
                core::arch::asm!(
                    $($multiply,)+
                    "vpaddd {sum}, {sum}, {products}",
                    sum = inout(ymm_reg) sum,
                    a = in(ymm_reg) a,
                    b = in(ymm_reg) b,
                    products = out(ymm_reg) _,
                    $($operands)*
                    options(nostack, preserves_flags),
                );
            }
            sum
        }
    };
}

avx2_dot!(avx2_dot_halves, "vpmaddwd {products}, {a}, {b}";);
avx2_dot! {
    avx2_dot_bytes,
    "vpmaddubsw {products}, {a}, {b}",
    "vpmaddwd {products}, {products}, [{ones}]";
    ones = in(reg) &ONES,
}

/// Sixteen 16-bit ones, which a kernel has no register for.
#[cfg(target_arch = "x86_64")]
// SAFETY: Any 32 bytes are a vector.
const ONES: __m256i = unsafe { core::mem::transmute([1i16; 16]) };

#[cfg(target_arch = "x86_64")]
vector! {
    Avx2, 8, false, #[target_feature(enable = "avx2,fma")]
    load: |from| _mm256_loadu_ps(from.cast()),
    store: |value, to| _mm256_storeu_ps(to.cast(), value),
    splat: |word| _mm256_set1_ps(f32::from_bits(word)),
    |sum, a, b|
    fma: _mm256_fmadd_ps(a, b, sum),
    dot: avx2_dot_bytes(sum, a, b),
    dequantize: |packed, mask, zero, step| {
        let weights = _mm256_and_si256(_mm256_castps_si256(packed), _mm256_castps_si256(mask));
        _mm256_mul_ps(_mm256_sub_ps(_mm256_cvtepi32_ps(weights), zero), step)
    },
    shift_right: |whole, bits| {
        let bits = _mm256_set1_epi32(bits as i32);
        _mm256_castsi256_ps(_mm256_srlv_epi32(_mm256_castps_si256(whole), bits))
    },
    dot_halves: avx2_dot_halves,
    half: |bytes, odd| {
        let bytes = _mm256_castps_si256(bytes);
        let high = if odd { bytes } else { _mm256_slli_epi16::<8>(bytes) };
        _mm256_castsi256_ps(_mm256_srai_epi16::<8>(high))
    },
}

#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
#[allow(clippy::incompatible_msrv)]
pub(crate) struct Avx512(__m512);

#[cfg(target_arch = "x86_64")]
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
    dequantize: |packed, mask, zero, step| {
        let weights = _mm512_and_si512(_mm512_castps_si512(packed), _mm512_castps_si512(mask));
        _mm512_mul_ps(_mm512_sub_ps(_mm512_cvtepi32_ps(weights), zero), step)
    },
    shift_right: |whole, bits| {
        let bits = _mm512_set1_epi32(bits as i32);
        _mm512_castsi512_ps(_mm512_srlv_epi32(_mm512_castps_si512(whole), bits))
    },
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
    /// Lines to prefetch, and how far to advance among them for each stride of depth, in 2^-16.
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
unsafe fn kernel<V: Vector, const R: usize, const N: usize, const KIND: u8>(task: &Task) {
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
            prefetch(*task.ahead.add(i.wrapping_mul(task.pace) >> 16));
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
        // One row leaves registers for a whole panel, whose sums do not wait for each other.
        let is_whole = rows == 1 && kind == FLOATS && left >= WIDTH && V::LANES == WIDTH / 8;
        let wide = V::WIDE && left > const { 2 * V::LANES } && column % WIDTH == 0;
        let width = match is_whole {
            true => WIDTH,
            false => V::LANES.wrapping_mul(if wide { 4 } else { 2 }),
        };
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
                if is_whole {
                    V::kernel::<1, 8, FLOATS>(&task);
                } else if V::WIDE && wide {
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
