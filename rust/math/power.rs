// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An integer to the power of a float.
//!
//! The result is truncated, so an error in its last place would turn `49^0.5` into 6. It is worked
//! out to about 100 bits, as a product of squares and square roots of the base, and rounded once.

use crate::float;

/// The sum of two `f64`s, of which the first is that sum rounded.
#[derive(Clone, Copy)]
struct Wide(f64, f64);

impl Wide {
    fn sum(large: f64, small: f64) -> Self {
        let sum = large + small;
        Self(sum, small - (sum - large))
    }

    /// Exact, as the halves of the factors have only 26 bits each.
    fn product(a: f64, b: f64) -> Self {
        let halves = |x: f64| {
            let scaled = x * 134_217_729.0;
            let high = scaled - (scaled - x);
            (high, x - high)
        };
        let ((a0, a1), (b0, b1), rounded) = (halves(a), halves(b), a * b);
        Self(rounded, a0 * b0 - rounded + a0 * b1 + a1 * b0 + a1 * b1)
    }

    fn times(self, other: Self) -> Self {
        let Self(high, low) = Self::product(self.0, other.0);
        Self::sum(high, low + (self.0 * other.1 + self.1 * other.0))
    }

    /// By Newton's method, where each step doubles the good bits.
    fn root(self) -> Self {
        let step = |root: f64| 0.5 * (root + self.0 / root);
        let root = step(step(float::sqrt(self.0 as f32).into()));
        let square = Self::product(root, root);
        Self::sum(root, (self.0 - square.0 - square.1 + self.1) / (2.0 * root))
    }
}

/// `base^exponent` for a base above 1 and an exponent above 0. Past 2^64 it may give infinity.
fn magnitude(base: f64, exponent: f32) -> f64 {
    if exponent >= 64.0 {
        return f64::INFINITY;
    }
    // Too small to move the result from 1. This also bounds the number of roots.
    if exponent < 1e-19 {
        return 1.0;
    }
    let mut result = Wide(1.0, 0.0);
    for bit in (0..6).rev() {
        result = result.times(result);
        if (exponent as u32).wrapping_shr(bit) & 1 != 0 {
            result = result.times(Wide(base, 0.0));
        }
        if result.0 > u64::MAX as f64 {
            return f64::INFINITY;
        }
    }
    let (mut root, mut fraction) = (Wide(base, 0.0), exponent - float::floor(exponent));
    while fraction != 0.0 {
        (root, fraction) = (root.root(), 2.0 * fraction);
        if fraction >= 1.0 {
            (result, fraction) = (result.times(root), fraction - 1.0);
        }
    }
    result.0
}

/// C's `pow` of a whole `base`, as far as truncating the result to 64 bits can tell.
#[inline(never)]
pub(crate) fn pow_wide(base: f64, exponent: f32) -> f64 {
    // The sign, and every special case, is as for a base of -2, -1, 0, 1 or 2 in `f32`.
    let rough = float::pow(float::clip(base as f32, -2.0, 2.0), exponent);
    if base.abs() <= 1.0 || exponent == 0.0 || rough.is_nan() {
        return rough.into();
    }
    let value = magnitude(base.abs(), exponent.abs());
    (if exponent < 0.0 { 1.0 / value } else { value }).copysign(rough.into())
}
