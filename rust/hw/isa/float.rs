// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Conversions between number types, and how a number is taken apart and rounded.
//!
//! They are defined in integer arithmetic, so they have every rounding mode whatever the host's
//! is, and the model can use them outside an FPU section.

use super::coded;

coded! {
    /// A type of number. Those of less than 64 bits are in the low bits of a word.
    Number {
        /// An unsigned word.
        U32 = 0 "u32",
        /// A signed word.
        S32 = 1 "s32",
        /// Two words, unsigned.
        U64 = 2 "u64",
        /// Two words, signed.
        S64 = 3 "s64",
        /// IEEE 754 binary16.
        F16 = 4 "f16",
        /// IEEE 754 binary32.
        F32 = 5 "f32",
        /// IEEE 754 binary64.
        F64 = 6 "f64",
        /// The high half of a binary32.
        Bf16 = 7 "bf16",
    }
}

coded! {
    /// Where a value goes that the result's type cannot hold exactly.
    Rounding {
        /// To the nearest, and to the even one on a tie.
        Nearest = 0 "rn",
        /// Toward zero.
        Zero = 1 "rz",
        /// Toward minus infinity.
        Down = 2 "rm",
        /// Toward plus infinity.
        Up = 3 "rp",
    }
}

/// `±mantissa * 2^exponent`.
#[derive(Clone, Copy)]
pub(super) struct Exact {
    pub negative: bool,
    pub mantissa: u64,
    pub exponent: i32,
}

/// Infinity is taken as a number with this exponent, which overflows every type.
pub(super) const INFINITE: i32 = 1 << 16;

impl Exact {
    #[inline]
    pub(super) fn infinity(negative: bool) -> Self {
        Self {
            negative,
            mantissa: 1,
            exponent: INFINITE,
        }
    }

    #[inline]
    pub(super) fn is_infinite(self) -> bool {
        self.exponent == INFINITE
    }

    /// The exponent of the highest set bit.
    #[inline]
    fn magnitude(self) -> i32 {
        let top = 63i32.wrapping_sub(self.mantissa.leading_zeros() as i32);
        self.exponent.wrapping_add(top)
    }

    /// How many units of `2^unit` the value has, and whether that is exact. Saturates.
    #[inline]
    fn round(self, unit: i32, rounding: Rounding) -> (u64, bool) {
        let shift = unit.wrapping_sub(self.exponent);
        if self.mantissa == 0 {
            return (0, true);
        } else if shift <= 0 {
            return match shift.unsigned_abs() {
                left if left > self.mantissa.leading_zeros() => (u64::MAX, false),
                left => (self.mantissa.wrapping_shl(left), true),
            };
        }
        let wide = match shift {
            ..=64 => (u128::from(self.mantissa) << 64).wrapping_shr(shift as u32),
            // Less than half a unit. All that matters is that it is not zero.
            _ => 1,
        };
        let (whole, rest) = ((wide >> 64) as u64, wide as u64);
        let up = match rounding {
            Rounding::Nearest => rest | whole & 1 > 1 << 63,
            Rounding::Zero => false,
            Rounding::Down => rest != 0 && self.negative,
            Rounding::Up => rest != 0 && !self.negative,
        };
        (whole.wrapping_add(up.into()), rest == 0)
    }
}

/// The layout of a floating-point type.
#[derive(Clone, Copy)]
pub(super) struct Format {
    fraction_bits: u32,
    sign: u64,
    infinity: u64,
    /// The exponent of the least subnormal number.
    least: i32,
}

impl Format {
    #[inline]
    #[expect(clippy::arithmetic_side_effects, reason = "only the compiler runs it")]
    const fn new(exponent_bits: u32, fraction_bits: u32) -> Self {
        Self {
            fraction_bits,
            sign: 1 << (exponent_bits + fraction_bits),
            infinity: ((1 << exponent_bits) - 1) << fraction_bits,
            least: 2 - (1 << (exponent_bits - 1)) - fraction_bits as i32,
        }
    }

    /// The one NaN that the chip produces.
    #[inline]
    pub(super) fn nan(self) -> u64 {
        self.infinity | 1u64.wrapping_shl(self.fraction_bits) >> 1
    }

    /// The value of `bits`, or `None` for NaN.
    #[inline]
    pub(super) fn unpack(self, bits: u64) -> Option<Exact> {
        let magnitude = bits & self.sign.wrapping_sub(1);
        // Taking all but one from the exponent field leaves the hidden bit in its place.
        let scale = magnitude.wrapping_shr(self.fraction_bits).saturating_sub(1);
        (magnitude <= self.infinity).then_some(Exact {
            negative: bits & self.sign != 0,
            mantissa: magnitude.wrapping_sub(scale.wrapping_shl(self.fraction_bits)),
            exponent: if magnitude == self.infinity {
                INFINITE
            } else {
                self.least.wrapping_add(scale as i32)
            },
        })
    }

    #[inline]
    pub(super) fn pack(self, value: Exact, rounding: Rounding) -> u64 {
        let sign = if value.negative { self.sign } else { 0 };
        if value.mantissa == 0 {
            return sign;
        }
        let unit = value.magnitude().wrapping_sub(self.fraction_bits as i32);
        let unit = unit.max(self.least);
        let scale = unit.wrapping_sub(self.least) as u64;
        let scale = scale.min(self.infinity.wrapping_shr(self.fraction_bits));
        let (mantissa, _) = value.round(unit, rounding);
        let magnitude = scale
            .wrapping_shl(self.fraction_bits)
            .wrapping_add(mantissa);
        let stays_finite = match rounding {
            _ if value.is_infinite() => false,
            Rounding::Nearest => false,
            Rounding::Zero => true,
            Rounding::Down => !value.negative,
            Rounding::Up => value.negative,
        };
        sign | magnitude.min(self.infinity.wrapping_sub(stays_finite.into()))
    }
}

impl Number {
    /// The size in registers.
    #[inline]
    pub const fn words(self) -> u8 {
        match self {
            Self::U64 | Self::S64 | Self::F64 => 2,
            _ => 1,
        }
    }

    #[inline]
    pub(super) const fn format(self) -> Option<Format> {
        match self {
            Self::F16 => Some(const { Format::new(5, 10) }),
            Self::Bf16 => Some(const { Format::new(8, 7) }),
            Self::F32 => Some(const { Format::new(8, 23) }),
            Self::F64 => Some(const { Format::new(11, 52) }),
            _ => None,
        }
    }

    /// The bits of the number 1.
    #[inline]
    pub const fn one(self) -> u64 {
        match self.format() {
            // The exponent's bias is all of its bits but the highest.
            Some(format) => format.infinity >> 1 & format.infinity,
            None => 1,
        }
    }
}

/// A conversion. One to an integer saturates and takes NaN as zero; one from a floating-point
/// type to itself rounds to a whole number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conversion {
    /// The result's type.
    pub to: Number,
    /// The operand's type.
    pub from: Number,
    /// How the result is rounded.
    pub rounding: Rounding,
}

impl Conversion {
    /// The modifier.
    #[inline]
    pub const fn encode(self) -> u8 {
        (self.rounding as u8) << 6 | (self.to as u8) << 3 | self.from as u8
    }

    /// The conversion with this modifier, if there is one.
    #[inline]
    pub fn decode(modifier: u8) -> Option<Self> {
        Some(Self {
            to: Number::decode(modifier >> 3 & 7)?,
            from: Number::decode(modifier & 7)?,
            rounding: Rounding::decode(modifier >> 6)?,
        })
    }

    /// Converts one number. Bits beyond the size of either type mean nothing.
    #[inline]
    pub fn apply(self, bits: u64) -> u64 {
        let whole = |negative, mantissa| Exact {
            negative,
            mantissa,
            exponent: 0,
        };
        let signed = |value: i64| whole(value < 0, value.unsigned_abs());
        let value = match (self.from.format(), self.from) {
            (Some(format), _) => format.unpack(bits),
            (_, Number::U32) => Some(whole(false, bits & 0xffff_ffff)),
            (_, Number::S32) => Some(signed((bits as i32).into())),
            (_, Number::S64) => Some(signed(bits as i64)),
            _ => Some(whole(false, bits)),
        };
        let Some(mut value) = value else {
            return self.to.format().map_or(0, Format::nan);
        };
        if let Some(format) = self.to.format() {
            if self.to == self.from && value.exponent < 0 {
                value = whole(value.negative, value.round(0, self.rounding).0);
            }
            return format.pack(value, self.rounding);
        }
        let (most_negative, most_positive) = match self.to {
            Number::U32 => (0, u32::MAX.into()),
            Number::S32 => (1 << 31, i32::MAX as u64),
            Number::S64 => (1 << 63, i64::MAX as u64),
            _ => (0, u64::MAX),
        };
        match value.round(0, self.rounding).0 {
            magnitude if value.negative => magnitude.min(most_negative).wrapping_neg(),
            magnitude => magnitude.min(most_positive),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Number::*, Rounding::*, *};

    fn convert(rounding: Rounding, to: Number, from: Number, bits: u64) -> u64 {
        Conversion { to, from, rounding }.apply(bits)
    }

    /// Bit patterns of every scale, many of them close to each other or at a tie.
    fn samples() -> Vec<u64> {
        let mut state = 1u64;
        let mut all = vec![
            0,
            1 << 63,
            1 << 31,
            0x7f80_0000,
            0xff80_0000,
            0x7ff << 52,
            0xfff << 52,
        ];
        for round in 0..120 {
            state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            let scaled = (state as i64 >> (round % 64)) as f64 / 8.0;
            all.extend([
                state,
                state >> (round % 64),
                scaled.to_bits(),
                scaled.to_bits() ^ 1 << 63 | 1,
            ]);
            all.extend([scaled as f32, -scaled as f32 * 0.99].map(|x| u64::from(x.to_bits())));
        }
        all
    }

    fn single(x: f32) -> u64 {
        if x.is_nan() { f32::NAN } else { x }.to_bits().into()
    }

    fn double(x: f64) -> u64 {
        if x.is_nan() { f64::NAN } else { x }.to_bits()
    }

    #[test]
    fn conversions_match_the_host() {
        for bits in samples() {
            let (x, y) = (f64::from_bits(bits), f32::from_bits(bits as u32));
            assert_eq!(convert(Nearest, F32, F64, bits), single(x as f32));
            assert_eq!(convert(Nearest, F64, F32, bits), double(y.into()));
            assert_eq!(convert(Nearest, F32, S64, bits), single(bits as i64 as f32));
            assert_eq!(convert(Nearest, F64, U64, bits), double(bits as f64));
            assert_eq!(convert(Zero, S64, F64, bits), x as i64 as u64);
            assert_eq!(convert(Up, U64, F64, bits), x.ceil() as u64);
            assert_eq!(convert(Down, S32, F32, bits) as i32, y.floor() as i32);
            assert_eq!(
                convert(Nearest, F64, F64, bits),
                double(x.round_ties_even())
            );
            assert_eq!(convert(Up, F32, F32, bits), single(y.ceil()));
            if !x.is_nan() {
                let narrow = |mode| f32::from_bits(convert(mode, F32, F64, bits) as u32);
                let (down, up) = (narrow(Down), narrow(Up));
                assert!(f64::from(down) <= x && x <= f64::from(up));
                assert!(down.to_bits().abs_diff(up.to_bits()) <= 1);
            }
        }
        assert_eq!(convert(Nearest, F16, F32, single(-1.5)), 0xbe00);
        assert_eq!(convert(Zero, F16, F32, single(1e9)), 0x7bff);
    }

    #[test]
    fn sums_match_the_host() {
        let samples = samples();
        for (&a, &b) in samples
            .iter()
            .flat_map(|a| samples.iter().map(move |b| (a, b)))
        {
            assert_eq!(F64.add(a, b), double(f64::from_bits(a) + f64::from_bits(b)));
            assert_eq!(
                F32.add(a, b),
                single(f32::from_bits(a as u32) + f32::from_bits(b as u32))
            );
        }
    }
}
