// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Elementary functions that give the same bits on every processor.
//!
//! They use only IEEE addition, multiplication, FMA, division and square root, and are within a few
//! units in the last place. Those marked `inline(always)` have no branches, so loops over them vectorise.
//! A NaN result may have any payload until it passes through [`canonical`].

use core::f64::consts as c64;

/// The one NaN that engines produce.
pub const NAN: f32 = f32::from_bits(0x7fc0_0000);

/// `x`, with any NaN replaced by [`NAN`].
#[inline(always)]
pub fn canonical(x: f32) -> f32 {
    // On the bits, since the compiler may treat all NaNs as one.
    let is_nan = (x.to_bits() & 0x7fff_ffff) as i32 > 0x7f80_0000;
    f32::from_bits(if is_nan { NAN.to_bits() } else { x.to_bits() })
}

/// The polynomial with these coefficients, lowest power first. Taking them in pairs halves the
/// chain of dependent operations, which is what limits a vectorised loop.
macro_rules! polynomial {
    ($x:expr; $only:expr) => { $only };
    ($x:expr; $c0:expr, $c1:expr) => { $c0 + $x * $c1 };
    ($x:expr; $c0:expr, $c1:expr, $($rest:expr),+) => {
        polynomial!($x; $c0, $c1) + $x * $x * polynomial!($x; $($rest),+)
    };
}

/// As `polynomial`, with FMA.
macro_rules! fused_polynomial {
    ($x:expr; $only:expr) => { $only };
    ($x:expr; $c0:expr, $c1:expr) => { fma($x, $c1, $c0) };
    ($x:expr; $c0:expr, $c1:expr, $($rest:expr),+) => {
        fma($x * $x, fused_polynomial!($x; $($rest),+), fma($x, $c1, $c0))
    };
}

/// `a * b + c`, rounded once. On the host it is a slow call, unless it is inlined into the function
/// of an instruction set.
#[inline(always)]
fn fma(a: f32, b: f32, c: f32) -> f32 {
    #[cfg(not(MODULE))]
    return a.mul_add(b, c);
    // SAFETY: The module's entry requires a processor with FMA.
    #[cfg(MODULE)]
    return unsafe {
        use core::arch::x86_64::*;
        _mm_cvtss_f32(_mm_fmadd_ss(_mm_set_ss(a), _mm_set_ss(b), _mm_set_ss(c)))
    };
}

/// The lesser, or NaN if either is.
#[inline(always)]
pub fn min(a: f32, b: f32) -> f32 {
    if (b < a) | b.is_nan() {
        b
    } else {
        a
    }
}

/// The greater, or NaN if either is.
#[inline(always)]
pub fn max(a: f32, b: f32) -> f32 {
    if (b > a) | b.is_nan() {
        b
    } else {
        a
    }
}

/// `x` clipped to `low..=high`. A NaN stays.
#[inline(always)]
pub fn clip(x: f32, low: f32, high: f32) -> f32 {
    let x = if x < low { low } else { x };
    if x > high {
        high
    } else {
        x
    }
}

/// The square root.
#[inline(always)]
pub fn sqrt(x: f32) -> f32 {
    #[cfg(not(MODULE))]
    return x.sqrt();
    // SAFETY: Every x86-64 processor has SSE.
    #[cfg(MODULE)]
    return unsafe {
        use core::arch::x86_64::*;
        _mm_cvtss_f32(_mm_sqrt_ss(_mm_set_ss(x)))
    };
}

/// The nearest integer, ties to even.
#[inline(always)]
pub fn round(x: f32) -> f32 {
    const WHOLE: f32 = 8_388_608.0;
    let rounded = ((x.abs() + WHOLE) - WHOLE).copysign(x);
    if x.abs() < WHOLE {
        rounded
    } else {
        x
    }
}

/// The greatest integer that is not above `x`.
#[inline(always)]
pub fn floor(x: f32) -> f32 {
    let near = round(x);
    if near > x {
        near - 1.0
    } else {
        near
    }
}

/// The least integer that is not below `x`.
#[inline(always)]
pub fn ceil(x: f32) -> f32 {
    -floor(-x)
}

/// ln 2 in two parts. The first is short enough for its product with an exponent to be exact.
const LN_2: (f32, f32) = (355.0 / 512.0, (c64::LN_2 - 355.0 / 512.0) as f32);

/// Adding this to a small number leaves the nearest integer in the low bits.
const SHIFT: f32 = 12_582_912.0;

#[inline(always)]
fn power_of_two(n: i32) -> f32 {
    f32::from_bits((n.wrapping_add(127) as u32) << 23)
}

/// `(n, p)` such that `e^x = 2^n * (1 + p)`, for `|x| < 128`.
#[inline(always)]
fn exp_parts(x: f32) -> (i32, f32) {
    let shifted = fma(x, core::f32::consts::LOG2_E, SHIFT);
    let n = shifted - SHIFT;
    let r = fma(n, -LN_2.1, fma(n, -LN_2.0, x));
    let tail =
        fused_polynomial!(r; 0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0);
    (
        shifted.to_bits().wrapping_sub(SHIFT.to_bits()) as i32,
        fma(r * r, tail, r),
    )
}

/// `e^x`.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // Masked inputs of a softmax are common, and computing an underflow is slow on some processors.
    let vanishes = x < -104.0;
    let (n, p) = exp_parts(if vanishes { 0.0 } else { clip(x, -104.0, 89.0) });
    // In two factors, so that subnormal and infinite results come out.
    let value = (1.0 + p) * power_of_two(n >> 1) * power_of_two(n.wrapping_sub(n >> 1));
    if vanishes {
        0.0
    } else {
        value
    }
}

/// `e^x - 1`.
#[inline(always)]
pub fn expm1(x: f32) -> f32 {
    let (n, p) = exp_parts(clip(x, -20.0, 89.0));
    let half = power_of_two(n.wrapping_sub(1));
    let value = (half * p + (half - 0.5)) * 2.0;
    if x.abs() < 1e-10 {
        x
    } else {
        value
    }
}

/// The natural logarithm.
#[inline(always)]
pub fn log(x: f32) -> f32 {
    let tiny = x < f32::MIN_POSITIVE;
    let bits = if tiny { x * 8_388_608.0 } else { x }.to_bits();
    // x = 2^n * (1 + f), with 1 + f between √½ and √2.
    let n = bits.wrapping_sub(core::f32::consts::FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let f = f32::from_bits(bits.wrapping_sub((n as u32) << 23)) - 1.0;
    let n = n as f32 - if tiny { 23.0 } else { 0.0 };
    let s = f / (2.0 + f);
    let z = s * s;
    let tail = z * polynomial!(z; 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0);
    let value = n * LN_2.0 + (f - (s * (f - tail) - n * LN_2.1));
    let edge = if x == 0.0 {
        f32::NEG_INFINITY
    } else if x < 0.0 {
        NAN
    } else {
        x
    };
    if (x > 0.0) & (x < f32::INFINITY) {
        value
    } else {
        edge
    }
}

/// `log(1 + x)`.
#[inline(always)]
pub fn log1p(x: f32) -> f32 {
    // The quotient undoes the rounding of the sum.
    let sum = 1.0 + x;
    let value = log(sum) * (x / (sum - 1.0));
    if (sum == 1.0) | (x == f32::INFINITY) {
        x
    } else {
        value
    }
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let t = expm1(2.0 * clip(x.abs(), 0.0, 10.0));
    (t / (t + 2.0)).copysign(x)
}

/// `1 / (1 + e^-x)`.
#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    let e = exp(-x.abs());
    (if x < 0.0 { e } else { 1.0 }) / (1.0 + e)
}

/// The error function. The polynomials interpolate `erf(x) / x` and `log(1 - erf(x))` at
/// Chebyshev nodes.
#[inline(always)]
#[allow(clippy::excessive_precision)]
pub fn erf(x: f32) -> f32 {
    let z = x * x;
    let tail = polynomial!(z; -0.376126267, 0.112835947, -0.026854212, 0.00518908742,
        -0.000801686428, 7.87587505e-5);
    let near = x * (core::f32::consts::FRAC_2_SQRT_PI + z * tail);
    let t = clip(x.abs(), 1.0, 4.0) - 1.0;
    let (n, p) = exp_parts(
        polynomial!(t; -1.84960584, -2.63895347, -0.843204155, -0.0413113347,
        0.00973253801, -0.00180944884, 0.00022403049, -1.32723618e-5),
    );
    let far = (1.0 - (1.0 + p) * power_of_two(n)).copysign(x);
    if z >= 1.0 {
        far
    } else {
        near
    }
}

/// The normal distribution function, `(1 + erf(x / √2)) / 2`, within 3e-7. It is for GELU, and
/// is quicker than [`erf`]. The first polynomial is a fit to `log2` of the tail.
#[inline(always)]
#[allow(clippy::excessive_precision)]
pub(crate) fn normal(x: f32) -> f32 {
    let a = if x.abs() < 6.0 { x.abs() } else { 6.0 };
    let log = fused_polynomial!(a; -1.0, -1.15111227, -0.459128567, -0.0527834585, 0.00752925688,
        -0.000520533437, -2.12414141e-5, 4.47361241e-6);
    let shifted = log + SHIFT;
    let r = (log - (shifted - SHIFT)) * core::f32::consts::LN_2;
    let fraction =
        fused_polynomial!(r; 1.0, 1.0, 0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0);
    let tail = f32::from_bits(fraction.to_bits().wrapping_add(shifted.to_bits() << 23));
    let tail = if a < 6.0 { tail } else { 0.0 };
    if x < 0.0 {
        tail
    } else {
        1.0 - tail
    }
}

/// `(q, r)` such that `|x| = (4 * k + q) * π / 2 + r`, with `|r| <= π / 4`, for any finite `x`.
fn quadrant(x: f32) -> (u32, f64) {
    /// The binary fraction 2 / π, behind 32 zeros.
    const TWO_OVER_PI: [u128; 2] = [
        0x0000_0000_a2f9_836e_4e44_1529_fc27_57d1,
        0xf534_ddc0_db62_9599_3c43_9041_fe51_63ab,
    ];
    let bits = x.abs().to_bits();
    if x.abs() < 0.75 {
        return (0, x.abs().into());
    }
    // Skip the digits that only add whole turns, and keep two bits before the point.
    let skip = (bits >> 23).wrapping_sub(120);
    let digits = match skip.checked_sub(128) {
        Some(skip) => TWO_OVER_PI[1].wrapping_shl(skip),
        None => {
            TWO_OVER_PI[0].wrapping_shl(skip) | TWO_OVER_PI[1].wrapping_shr(skip.wrapping_neg())
        }
    };
    let turns = (digits.wrapping_mul((bits & 0x7f_ffff | 0x80_0000).into()) >> 64) as u64;
    let rest = (turns << 2) as i64 as f64 * (c64::FRAC_PI_2 / 18_446_744_073_709_551_616.0);
    ((turns.wrapping_add(1 << 61) >> 62) as u32, rest)
}

#[inline(never)]
fn sin_cos(x: f32) -> (f64, f64) {
    if !x.is_finite() {
        return (f64::NAN, f64::NAN);
    }
    let (quadrant, r) = quadrant(x);
    let z = -r * r;
    let sin = r
        * polynomial!(z; 1.0, 1.0 / 6.0, 1.0 / 120.0, 1.0 / 5040.0, 1.0 / 362_880.0, 1.0 / 39_916_800.0);
    let cos = polynomial!(z; 1.0, 0.5, 1.0 / 24.0, 1.0 / 720.0, 1.0 / 40_320.0, 1.0 / 3_628_800.0);
    let (sin, cos) = match quadrant {
        0 => (sin, cos),
        1 => (cos, -sin),
        2 => (-sin, -cos),
        _ => (-cos, sin),
    };
    (if x.is_sign_negative() { -sin } else { sin }, cos)
}

/// The sine.
pub fn sin(x: f32) -> f32 {
    sin_cos(x).0 as f32
}

/// The cosine.
pub fn cos(x: f32) -> f32 {
    sin_cos(x).1 as f32
}

/// The tangent.
pub fn tan(x: f32) -> f32 {
    let (sin, cos) = sin_cos(x);
    (sin / cos) as f32
}

/// `1 + z / 3 + z² / 5 + …`, which is `atanh(s) / s` at `z = s²`, and `atan(s) / s` at `-s²`.
fn odd_series(z: f64) -> f64 {
    polynomial!(z; 1.0, 1.0 / 3.0, 1.0 / 5.0, 1.0 / 7.0, 1.0 / 9.0, 1.0 / 11.0, 1.0 / 13.0,
        1.0 / 15.0, 1.0 / 17.0, 1.0 / 19.0)
}

/// The arc tangent.
#[inline(never)]
pub fn atan(x: f32) -> f32 {
    let a = f64::from(x.abs());
    let (base, s) = if a > c64::SQRT_2 + 1.0 {
        (c64::FRAC_PI_2, -1.0 / a)
    } else if a > c64::SQRT_2 - 1.0 {
        (c64::FRAC_PI_4, (a - 1.0) / (a + 1.0))
    } else {
        (0.0, a)
    };
    ((base + s * odd_series(-s * s)) as f32).copysign(x)
}

/// The logarithm to base two of a finite `x` above 0.
fn log2_positive(x: f32) -> f64 {
    let bits = f64::from(x).to_bits();
    let n = bits.wrapping_sub(c64::FRAC_1_SQRT_2.to_bits()) as i64 >> 52;
    let m = f64::from_bits(bits.wrapping_sub((n as u64) << 52));
    let s = (m - 1.0) / (m + 1.0);
    n as f64 + 2.0 * c64::LOG2_E * s * odd_series(s * s)
}

/// The logarithm to base two, which is exact for a power of two.
#[inline(never)]
pub fn log2(x: f32) -> f32 {
    if x > 0.0 && x.is_finite() {
        log2_positive(x) as f32
    } else {
        log(x)
    }
}

/// Two to the power of `exponent`.
#[inline(always)]
pub(crate) fn exp2(exponent: f64) -> f32 {
    const SHIFT: f64 = 6_755_399_441_055_744.0;
    let exponent = if exponent > 200.0 { 200.0 } else { exponent };
    let exponent = if exponent < -200.0 { -200.0 } else { exponent };
    let shifted = exponent + SHIFT;
    let r = (exponent - (shifted - SHIFT)) * c64::LN_2;
    let fraction = polynomial!(r; 1.0, 1.0, 0.5, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0,
        1.0 / 5040.0, 1.0 / 40_320.0, 1.0 / 362_880.0, 1.0 / 3_628_800.0);
    (fraction * f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52)) as f32
}

/// `x^y`, with the special cases of C's `pow`.
#[inline(never)]
pub fn pow(x: f32, y: f32) -> f32 {
    if y == 0.0 || x == 1.0 {
        return 1.0;
    }
    let whole = round(y) == y;
    let magnitude = if x.is_nan() || y.is_nan() {
        NAN
    } else if x == 0.0 || x.is_infinite() {
        if (x == 0.0) == (y < 0.0) {
            f32::INFINITY
        } else {
            0.0
        }
    } else if x < 0.0 && !whole {
        NAN
    } else if x == -1.0 {
        1.0
    } else {
        exp2(f64::from(y) * log2_positive(x.abs()))
    };
    let odd = whole && round(y * 0.5) * 2.0 != y;
    if odd {
        magnitude.copysign(x)
    } else {
        magnitude
    }
}

/// The exact remainder of `x / y`, with the sign of `x`.
#[inline(never)]
pub fn rem(x: f32, y: f32) -> f32 {
    if !x.is_finite() || y == 0.0 || y.is_nan() {
        return NAN;
    }
    // Long division, a bit at a time. Each subtraction is exact.
    let (mut left, divisor) = (f64::from(x.abs()), f64::from(y.abs()));
    let mut step = divisor;
    while step * 2.0 <= left {
        step *= 2.0;
    }
    while left >= divisor {
        if left >= step {
            left -= step;
        }
        step *= 0.5;
    }
    (left as f32).copysign(x)
}
