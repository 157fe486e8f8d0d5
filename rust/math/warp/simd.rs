// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The vector operations that the lanes of a warp run on, for each instruction set.
//!
//! One table gives each operation three times: as plain arithmetic on one element, which is its
//! definition, and as AVX2 and AVX-512.

#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::*;
#[cfg(target_arch = "x86_64")]
use core::mem::transmute;

use vnpu_hw::warp::SHARED_WORDS;

/// Plain code, on two lanes at a time.
#[cfg(not(MODULE))]
#[derive(Clone, Copy)]
pub(crate) struct Portable;

/// Proof that the processor has AVX2 and FMA.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub(crate) struct Avx2(());

/// Proof that the processor has AVX-512 F and DQ.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub(crate) struct Avx512(());

#[cfg(target_arch = "x86_64")]
impl Avx2 {
    /// # Safety
    ///
    /// The processor has AVX2 and FMA.
    pub(crate) unsafe fn new() -> Self {
        Self(())
    }
}

#[cfg(target_arch = "x86_64")]
impl Avx512 {
    /// # Safety
    ///
    /// The processor has AVX-512 F and DQ.
    pub(crate) unsafe fn new() -> Self {
        Self(())
    }
}

/// Applies an operation's definition to each element of two words, taken as the type given.
#[cfg(not(MODULE))]
macro_rules! elements {
    ($ty:ty, $($x:ident),* => $body:expr) => {{
        const N: usize = 8 / size_of::<$ty>();
        $(let $x: [$ty; N] = zerocopy::transmute!($x);)*
        let result: [_; N] = core::array::from_fn(|i| {
            $(let $x = $x[i];)*
            $body
        });
        zerocopy::transmute!(result)
    }};
}

/// Implements an operation with an intrinsic, whatever vector types that takes and gives.
#[cfg(target_arch = "x86_64")]
macro_rules! intrinsic {
    ($name:ident($($x:ident),*) $body:expr) => {
        #[inline(always)]
        #[allow(clippy::missing_transmute_annotations, clippy::useless_transmute)]
        fn $name(self, $($x: Self::Vector),*) -> Self::Vector {
            // SAFETY: `self` proves that the processor has the instructions, and vectors of one
            // size are valid with any bits.
            unsafe {
                $(let $x = transmute($x);)*
                transmute($body)
            }
        }
    };
}

macro_rules! operations {
    ($(
        $(#[$doc:meta])*
        $name:ident($($x:ident),*): $ty:ty = $plain:expr, $avx2:expr, $avx512:expr;
    )*) => {
        /// Operations on each element of a vector. A comparison gives all ones or zero.
        pub(crate) trait Elements: Copy {
            type Vector: Copy;
            $($(#[$doc])* fn $name(self, $($x: Self::Vector),*) -> Self::Vector;)*
        }

        #[cfg(not(MODULE))]
        #[allow(clippy::useless_transmute)]
        impl Elements for Portable {
            type Vector = [u32; 2];
            $(#[inline(always)]
            fn $name(self, $($x: [u32; 2]),*) -> [u32; 2] {
                elements!($ty, $($x),* => $plain)
            })*
        }

        #[cfg(target_arch = "x86_64")]
        impl Elements for Avx2 {
            type Vector = __m256i;
            $(intrinsic!($name($($x),*) $avx2);)*
        }

        #[cfg(target_arch = "x86_64")]
        #[allow(clippy::incompatible_msrv)]
        impl Elements for Avx512 {
            type Vector = __m512i;
            $(intrinsic!($name($($x),*) $avx512);)*
        }
    };
}

operations! {
    and(a, b): u32 = a & b, _mm256_and_si256(a, b), _mm512_and_si512(a, b);
    or(a, b): u32 = a | b, _mm256_or_si256(a, b), _mm512_or_si512(a, b);
    xor(a, b): u32 = a ^ b, _mm256_xor_si256(a, b), _mm512_xor_si512(a, b);
    add(a, b): u32 = a.wrapping_add(b), _mm256_add_epi32(a, b), _mm512_add_epi32(a, b);
    sub(a, b): u32 = a.wrapping_sub(b), _mm256_sub_epi32(a, b), _mm512_sub_epi32(a, b);
    mul(a, b): u32 = a.wrapping_mul(b), _mm256_mullo_epi32(a, b), _mm512_mullo_epi32(a, b);
    min_u(a, b): u32 = a.min(b), _mm256_min_epu32(a, b), _mm512_min_epu32(a, b);
    max_u(a, b): u32 = a.max(b), _mm256_max_epu32(a, b), _mm512_max_epu32(a, b);
    min_s(a, b): i32 = a.min(b), _mm256_min_epi32(a, b), _mm512_min_epi32(a, b);
    max_s(a, b): i32 = a.max(b), _mm256_max_epi32(a, b), _mm512_max_epi32(a, b);
    shl(a, b): u32 = a.checked_shl(b).unwrap_or(0), _mm256_sllv_epi32(a, b), _mm512_sllv_epi32(a, b);
    shr_u(a, b): u32 = a.checked_shr(b).unwrap_or(0), _mm256_srlv_epi32(a, b), _mm512_srlv_epi32(a, b);
    shr_s(a, b): u32 = a as i32 >> b.min(31), _mm256_srav_epi32(a, b), _mm512_srav_epi32(a, b);
    eq(a, b): u32 = -i32::from(a == b),
        _mm256_cmpeq_epi32(a, b), _mm512_movm_epi32(_mm512_cmpeq_epi32_mask(a, b));
    gt_s(a, b): i32 = -i32::from(a > b),
        _mm256_cmpgt_epi32(a, b), _mm512_movm_epi32(_mm512_cmpgt_epi32_mask(a, b));

    add_64(a, b): u64 = a.wrapping_add(b), _mm256_add_epi64(a, b), _mm512_add_epi64(a, b);
    sub_64(a, b): u64 = a.wrapping_sub(b), _mm256_sub_epi64(a, b), _mm512_sub_epi64(a, b);
    shl_64(a, b): u64 = if b < 64 { a << b } else { 0 }, _mm256_sllv_epi64(a, b), _mm512_sllv_epi64(a, b);
    shr_64(a, b): u64 = if b < 64 { a >> b } else { 0 }, _mm256_srlv_epi64(a, b), _mm512_srlv_epi64(a, b);
    /// The product of the low words of 64-bit elements.
    mul_wide_u(a, b): u64 = u64::from(a as u32) * u64::from(b as u32),
        _mm256_mul_epu32(a, b), _mm512_mul_epu32(a, b);
    mul_wide_s(a, b): u64 = i64::from(a as i32) * i64::from(b as i32),
        _mm256_mul_epi32(a, b), _mm512_mul_epi32(a, b);

    add_f32(a, b): f32 = a + b, _mm256_add_ps(a, b), _mm512_add_ps(a, b);
    sub_f32(a, b): f32 = a - b, _mm256_sub_ps(a, b), _mm512_sub_ps(a, b);
    mul_f32(a, b): f32 = a * b, _mm256_mul_ps(a, b), _mm512_mul_ps(a, b);
    div_f32(a, b): f32 = a / b, _mm256_div_ps(a, b), _mm512_div_ps(a, b);
    fma_f32(a, b, c): f32 = a.mul_add(b, c), _mm256_fmadd_ps(a, b, c), _mm512_fmadd_ps(a, b, c);
    sqrt_f32(a): f32 = a.sqrt(), _mm256_sqrt_ps(a), _mm512_sqrt_ps(a);
    eq_f32(a, b): f32 = -i32::from(a == b),
        _mm256_cmp_ps::<_CMP_EQ_OQ>(a, b), _mm512_movm_epi32(_mm512_cmp_ps_mask::<_CMP_EQ_OQ>(a, b));
    gt_f32(a, b): f32 = -i32::from(a > b),
        _mm256_cmp_ps::<_CMP_GT_OQ>(a, b), _mm512_movm_epi32(_mm512_cmp_ps_mask::<_CMP_GT_OQ>(a, b));

    add_f64(a, b): f64 = a + b, _mm256_add_pd(a, b), _mm512_add_pd(a, b);
    sub_f64(a, b): f64 = a - b, _mm256_sub_pd(a, b), _mm512_sub_pd(a, b);
    mul_f64(a, b): f64 = a * b, _mm256_mul_pd(a, b), _mm512_mul_pd(a, b);
    div_f64(a, b): f64 = a / b, _mm256_div_pd(a, b), _mm512_div_pd(a, b);
    fma_f64(a, b, c): f64 = a.mul_add(b, c), _mm256_fmadd_pd(a, b, c), _mm512_fmadd_pd(a, b, c);
    sqrt_f64(a): f64 = a.sqrt(), _mm256_sqrt_pd(a), _mm512_sqrt_pd(a);
    eq_f64(a, b): f64 = -i64::from(a == b),
        _mm256_cmp_pd::<_CMP_EQ_OQ>(a, b), _mm512_movm_epi64(_mm512_cmp_pd_mask::<_CMP_EQ_OQ>(a, b));
    gt_f64(a, b): f64 = -i64::from(a > b),
        _mm256_cmp_pd::<_CMP_GT_OQ>(a, b), _mm512_movm_epi64(_mm512_cmp_pd_mask::<_CMP_GT_OQ>(a, b));
}

/// Moves words between memory, lanes and 64-bit elements.
pub(crate) trait Simd: Elements {
    /// Words in a vector.
    const WIDTH: usize;

    /// The words from `at` on, or zeros if they are not all there.
    fn load(self, words: &[u32], at: usize) -> Self::Vector;
    /// Replaces the words from `at` on, if they are all there.
    fn store(self, words: &mut [u32], at: usize, value: Self::Vector);
    fn splat(self, word: u32) -> Self::Vector;
    /// The top bit of each word.
    fn signs(self, value: Self::Vector) -> u32;
    /// The word at each index, which is taken modulo the length.
    fn gather(self, words: &[u32; SHARED_WORDS], indices: Self::Vector) -> Self::Vector;
    /// Joins low and high words into 64-bit elements, in an order that only `split` knows.
    fn join(self, words: [Self::Vector; 2]) -> [Self::Vector; 2];
    fn split(self, elements: [Self::Vector; 2]) -> [Self::Vector; 2];

    /// Runs `work` in a function of its own that may use these vectors. That keeps what is rare
    /// out of the interpreter's loop, and lets the compiler vectorise it.
    fn apart(self, work: impl FnOnce());

    /// The bits of `yes` where `mask` is set, and of `no` elsewhere.
    #[inline(always)]
    fn select(self, mask: Self::Vector, yes: Self::Vector, no: Self::Vector) -> Self::Vector {
        self.xor(no, self.and(mask, self.xor(yes, no)))
    }

    /// As `select`, for a `truth` whose words are all ones or zero.
    #[inline(always)]
    fn pick(self, truth: Self::Vector, yes: Self::Vector, no: Self::Vector) -> Self::Vector {
        self.select(truth, yes, no)
    }

    /// As `store`, in the words where `truth` is set.
    #[inline(always)]
    fn merge(self, words: &mut [u32], at: usize, truth: Self::Vector, value: Self::Vector) {
        self.store(words, at, self.pick(truth, value, self.load(words, at)));
    }

    #[inline(always)]
    fn not(self, value: Self::Vector) -> Self::Vector {
        self.xor(value, self.splat(u32::MAX))
    }

    #[inline(always)]
    fn is_zero(self, value: Self::Vector) -> bool {
        self.signs(self.not(self.eq(value, self.splat(0)))) == 0
    }

    #[inline(always)]
    fn gt_u(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        let sign = self.splat(1 << 31);
        self.gt_s(self.xor(a, sign), self.xor(b, sign))
    }
}

/// The methods that only reinterpret an array of words as a vector.
macro_rules! words {
    ($width:literal) => {
        const WIDTH: usize = $width;

        #[inline(always)]
        fn load(self, words: &[u32], at: usize) -> Self::Vector {
            let chunk = words.get(at..).and_then(<[u32]>::first_chunk);
            // SAFETY: A vector is as many words, and is valid with any bits.
            unsafe { core::mem::transmute_copy::<[u32; $width], _>(chunk.unwrap_or(&[0; $width])) }
        }

        #[inline(always)]
        fn store(self, words: &mut [u32], at: usize, value: Self::Vector) {
            if let Some(chunk) = words
                .get_mut(at..)
                .and_then(<[u32]>::first_chunk_mut::<$width>)
            {
                // SAFETY: As in `load`, and the write needs no alignment.
                unsafe {
                    chunk
                        .as_mut_ptr()
                        .cast::<Self::Vector>()
                        .write_unaligned(value)
                };
            }
        }

        #[inline(always)]
        fn splat(self, word: u32) -> Self::Vector {
            self.load(&[word; $width], 0)
        }
    };
}

/// Implements [`Simd::apart`] for the processor features that the type proves.
#[cfg(target_arch = "x86_64")]
macro_rules! apart {
    ($features:literal) => {
        #[inline(always)]
        fn apart(self, work: impl FnOnce()) {
            #[inline(never)]
            #[target_feature(enable = $features)]
            unsafe fn call(work: impl FnOnce()) {
                work();
            }
            // SAFETY: `self` proves that the processor has the instructions.
            unsafe { call(work) }
        }
    };
}

#[cfg(not(MODULE))]
impl Simd for Portable {
    words!(2);

    #[inline(never)]
    fn apart(self, work: impl FnOnce()) {
        work();
    }

    #[inline(always)]
    fn signs(self, [low, high]: [u32; 2]) -> u32 {
        low >> 31 | high >> 31 << 1
    }

    #[inline(always)]
    fn gather(self, words: &[u32; SHARED_WORDS], indices: [u32; 2]) -> [u32; 2] {
        indices.map(|index| words[index as usize % SHARED_WORDS])
    }

    #[inline(always)]
    fn join(self, [low, high]: [[u32; 2]; 2]) -> [[u32; 2]; 2] {
        [[low[0], high[0]], [low[1], high[1]]]
    }

    #[inline(always)]
    fn split(self, elements: [[u32; 2]; 2]) -> [[u32; 2]; 2] {
        self.join(elements)
    }
}

#[cfg(target_arch = "x86_64")]
impl Simd for Avx2 {
    words!(8);
    apart!("avx2,fma");

    intrinsic!(pick(truth, yes, no) _mm256_blendv_ps(no, yes, truth));

    /// The load is volatile, or the compiler makes a masked store, which AMD's processors do slowly.
    #[inline(always)]
    fn merge(self, words: &mut [u32], at: usize, truth: __m256i, value: __m256i) {
        #[repr(C, packed)]
        struct Unaligned(__m256i);

        if let Some(chunk) = words.get(at..).and_then(<[u32]>::first_chunk::<8>) {
            // SAFETY: A vector is as many words, and is valid with any bits.
            let old = unsafe { chunk.as_ptr().cast::<Unaligned>().read_volatile() };
            self.store(words, at, self.pick(truth, value, old.0));
        }
    }

    #[inline(always)]
    fn signs(self, value: __m256i) -> u32 {
        // SAFETY: `self` proves that the processor has the instructions.
        unsafe { _mm256_movemask_ps(_mm256_castsi256_ps(value)) as u32 }
    }

    #[inline(always)]
    fn gather(self, words: &[u32; SHARED_WORDS], indices: __m256i) -> __m256i {
        let indices = self.and(indices, self.splat(SHARED_WORDS as u32 - 1));
        // SAFETY: As in `signs`, and the mask keeps each index within `words`.
        unsafe { _mm256_i32gather_epi32::<4>(words.as_ptr().cast(), indices) }
    }

    #[inline(always)]
    fn join(self, [low, high]: [__m256i; 2]) -> [__m256i; 2] {
        // SAFETY: As in `signs`.
        unsafe {
            [
                _mm256_unpacklo_epi32(low, high),
                _mm256_unpackhi_epi32(low, high),
            ]
        }
    }

    #[inline(always)]
    fn split(self, [a, b]: [__m256i; 2]) -> [__m256i; 2] {
        // SAFETY: As in `signs`.
        unsafe {
            let (a, b) = (_mm256_castsi256_ps(a), _mm256_castsi256_ps(b));
            let (low, high) = (
                _mm256_shuffle_ps::<0x88>(a, b),
                _mm256_shuffle_ps::<0xdd>(a, b),
            );
            [_mm256_castps_si256(low), _mm256_castps_si256(high)]
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(clippy::incompatible_msrv)]
impl Simd for Avx512 {
    words!(16);
    apart!("avx512f,avx512dq");

    #[inline(always)]
    fn signs(self, value: __m512i) -> u32 {
        // SAFETY: `self` proves that the processor has the instructions.
        unsafe { _mm512_movepi32_mask(value).into() }
    }

    #[inline(always)]
    fn gather(self, words: &[u32; SHARED_WORDS], indices: __m512i) -> __m512i {
        let indices = self.and(indices, self.splat(SHARED_WORDS as u32 - 1));
        // SAFETY: As in `signs`, and the mask keeps each index within `words`.
        unsafe { _mm512_i32gather_epi32::<4>(indices, words.as_ptr().cast()) }
    }

    #[inline(always)]
    fn join(self, [low, high]: [__m512i; 2]) -> [__m512i; 2] {
        // SAFETY: As in `signs`.
        unsafe {
            [
                _mm512_unpacklo_epi32(low, high),
                _mm512_unpackhi_epi32(low, high),
            ]
        }
    }

    #[inline(always)]
    fn split(self, [a, b]: [__m512i; 2]) -> [__m512i; 2] {
        // SAFETY: As in `signs`.
        unsafe {
            let (a, b) = (_mm512_castsi512_ps(a), _mm512_castsi512_ps(b));
            let (low, high) = (
                _mm512_shuffle_ps::<0x88>(a, b),
                _mm512_shuffle_ps::<0xdd>(a, b),
            );
            [_mm512_castps_si512(low), _mm512_castps_si512(high)]
        }
    }
}
