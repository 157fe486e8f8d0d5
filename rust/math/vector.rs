// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The vector operations of the products, for each instruction set.

use crate::multiply::{kernel, Task};

#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::*;

/// Starts to bring the line at `address` into the host's caches.
#[inline(always)]
#[allow(unused_unsafe)]
pub(crate) fn prefetch(_address: usize) {
    // SAFETY: Every x86-64 processor has the instruction, and it accesses nothing.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(core::ptr::without_provenance(_address));
    }
}

/// A vector of 32-bit words.
///
/// # Safety
///
/// Every method needs the processor to have the type's instructions. Pointers are valid for
/// `LANES` words, or for one in `splat`. They need not be aligned.
#[allow(clippy::missing_safety_doc)]
pub(crate) trait Vector: Copy {
    const LANES: usize;
    /// Whether there are registers for four vectors a row, not two.
    const WIDE: bool;
    /// Whether [`Vector::dot`] is right only for [small bytes](vnpu_hw::tile::SMALL_BYTE). Other bytes are then
    /// widened, the even and the odd ones apart, and go to [`Vector::dot_halves`].
    const SATURATES: bool;
    unsafe fn load(from: *const u32) -> Self;
    unsafe fn store(self, to: *mut u32);
    unsafe fn splat(from: *const u32) -> Self;
    /// `self + a * b` in `f32`, rounded once.
    unsafe fn fma(self, a: Self, b: Self) -> Self;
    /// `self` plus the four products of the unsigned bytes of `a` and the signed bytes of `b`.
    unsafe fn dot(self, a: Self, b: Self) -> Self;
    /// `self * other` in `f32`.
    unsafe fn mul(self, other: Self) -> Self;
    /// `self + other` in `f32`.
    unsafe fn add(self, other: Self) -> Self;
    /// `self` if it is the greater `f32`, and otherwise `other`, as when either is NaN.
    unsafe fn max(self, other: Self) -> Self;
    /// `self` if it is the lesser `f32`, and otherwise `other`.
    unsafe fn min(self, other: Self) -> Self;
    /// Whether any `f32` is NaN.
    unsafe fn has_nan(self) -> bool;
    /// `self - other` in `f32`.
    unsafe fn sub(self, other: Self) -> Self;
    unsafe fn and(self, other: Self) -> Self;
    /// From `i32` to `f32`.
    unsafe fn to_float(self) -> Self;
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
    unsafe fn kernel<const R: usize, const N: usize, const KIND: u8>(task: &mut Task);
}

/// Implements [`Vector`] from an expression for each method.
macro_rules! vector {
    ($name:ident, $lanes:literal, $wide:literal, $(#[$features:meta])?
     load: |$from:ident| $load:expr, store: |$value:ident, $to:ident| $store:expr, splat: |$word:ident| $splat:expr,
     |$sum:ident, $a:ident, $b:ident| fma: $fma:expr, dot: $dot:expr,
     |$x:ident, $y:ident| $($binary:ident: $combine:expr),+;
     has_nan: |$floats:ident| $nan:expr,
     to_float: |$integer:ident| $float:expr,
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
                    let $word = from.read_unaligned();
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

            $(
                #[inline(always)]
                unsafe fn $binary(self, other: Self) -> Self {
                    let ($x, $y) = (self.0, other.0);
                    // SAFETY: As in `fma`.
                    Self(unsafe { $combine })
                }
            )+

            #[inline(always)]
            unsafe fn has_nan(self) -> bool {
                let $floats = self.0;
                // SAFETY: As in `fma`.
                unsafe { $nan }
            }

            #[inline(always)]
            unsafe fn to_float(self) -> Self {
                let $integer = self.0;
                // SAFETY: As in `fma`.
                Self(unsafe { $float })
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
            unsafe fn kernel<const R: usize, const N: usize, const KIND: u8>(task: &mut Task) {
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
    load: |from| from.cast::<[u32; 4]>().read_unaligned(),
    store: |value, to| to.cast::<[u32; 4]>().write_unaligned(value),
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
    |x, y|
    mul: core::array::from_fn(|i| (f32::from_bits(x[i]) * f32::from_bits(y[i])).to_bits()),
    sub: core::array::from_fn(|i| (f32::from_bits(x[i]) - f32::from_bits(y[i])).to_bits()),
    add: core::array::from_fn(|i| (f32::from_bits(x[i]) + f32::from_bits(y[i])).to_bits()),
    max: core::array::from_fn(|i| if f32::from_bits(x[i]) > f32::from_bits(y[i]) { x[i] } else { y[i] }),
    min: core::array::from_fn(|i| if f32::from_bits(x[i]) < f32::from_bits(y[i]) { x[i] } else { y[i] }),
    and: core::array::from_fn(|i| x[i] & y[i]);
    has_nan: |words| words.into_iter().any(|word| f32::from_bits(word).is_nan()),
    to_float: |words| words.map(|word| (word as i32 as f32).to_bits()),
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
    |x, y| mul: _mm256_mul_ps(x, y), sub: _mm256_sub_ps(x, y), and: _mm256_and_ps(x, y),
    add: _mm256_add_ps(x, y), max: _mm256_max_ps(x, y), min: _mm256_min_ps(x, y);
    has_nan: |x| _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_UNORD_Q>(x, x)) != 0,
    to_float: |words| _mm256_cvtepi32_ps(_mm256_castps_si256(words)),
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
    |x, y| mul: _mm512_mul_ps(x, y), sub: _mm512_sub_ps(x, y), and: _mm512_and_ps(x, y),
    add: _mm512_add_ps(x, y), max: _mm512_max_ps(x, y), min: _mm512_min_ps(x, y);
    has_nan: |x| _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(x, x) != 0,
    to_float: |words| _mm512_cvtepi32_ps(_mm512_castps_si512(words)),
    shift_right: |whole, bits| {
        let bits = _mm512_set1_epi32(bits as i32);
        _mm512_castsi512_ps(_mm512_srlv_epi32(_mm512_castps_si512(whole), bits))
    },
}
