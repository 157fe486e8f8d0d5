// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Arithmetic in any floating-point type and with any rounding, defined with integers.

use super::float::{Exact, Format, INFINITE};
use super::{Number, Rounding};

/// A floating-point type, and how results are rounded to it. Bits beyond its size mean nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rounded {
    /// The type of the operands and of the result.
    pub number: Number,
    /// How the result is rounded.
    pub rounding: Rounding,
}

/// `±mantissa * 2^exponent`, with room for a product.
#[derive(Clone, Copy)]
struct Wide {
    negative: bool,
    mantissa: u128,
    exponent: i32,
}

impl Wide {
    #[inline]
    fn new(value: Exact) -> Self {
        Self {
            negative: value.negative,
            mantissa: value.mantissa.into(),
            exponent: value.exponent,
        }
    }

    /// The same value, with bit `top` as the mantissa's highest. Zero gets the least exponent.
    #[inline]
    fn normalised(self, top: u32) -> Self {
        let shift = self
            .mantissa
            .leading_zeros()
            .wrapping_add(top)
            .wrapping_sub(127);
        Self {
            mantissa: self.mantissa.wrapping_shl(shift),
            exponent: match self.mantissa {
                0 => -INFINITE,
                _ => self.exponent.wrapping_sub(shift as i32),
            },
            ..self
        }
    }

    /// The mantissa without its low `bits`. If any of those is set, so is the result's lowest bit,
    /// which is all that rounding needs to know of them.
    #[inline]
    fn shortened(self, bits: u32) -> u128 {
        let kept = self.mantissa.wrapping_shr(bits.min(127));
        kept | u128::from(kept.wrapping_shl(bits.min(127)) != self.mantissa)
    }

    #[inline]
    fn narrowed(self) -> Exact {
        let excess = 64u32.saturating_sub(self.mantissa.leading_zeros());
        Exact {
            negative: self.negative,
            mantissa: self.shortened(excess) as u64,
            exponent: self.exponent.wrapping_add(excess as i32),
        }
    }
}

impl Rounded {
    /// The modifier.
    #[inline]
    pub const fn encode(self) -> u8 {
        (self.rounding as u8) << 3 | self.number as u8
    }

    /// The type and the rounding with this modifier, if there are such.
    #[inline]
    pub fn decode(modifier: u8) -> Option<Self> {
        Some(Self {
            number: Number::decode(modifier & 7).filter(|number| number.format().is_some())?,
            rounding: Rounding::decode(modifier >> 3)?,
        })
    }

    /// Rounds what `compute` gives. With `None` the result is NaN.
    #[inline(always)]
    fn result(self, compute: impl FnOnce(Format) -> Option<Exact>) -> u64 {
        self.number
            .format()
            .map_or(0, |format| match compute(format) {
                Some(value) => format.pack(value, self.rounding),
                None => format.nan(),
            })
    }

    /// `a * b + c`, rounded once.
    #[inline]
    pub fn fma(self, a: u64, b: u64, c: u64) -> u64 {
        self.result(|format| {
            let (a, b, c) = (format.unpack(a)?, format.unpack(b)?, format.unpack(c)?);
            let product = Wide {
                negative: a.negative != b.negative,
                mantissa: u128::from(a.mantissa).wrapping_mul(b.mantissa.into()),
                exponent: a.exponent.wrapping_add(b.exponent),
            };
            let is_opposite = product.negative != c.negative;
            if a.is_infinite() || b.is_infinite() {
                let is_defined = product.mantissa != 0 && !(is_opposite && c.is_infinite());
                return is_defined.then_some(Exact::infinity(product.negative));
            } else if c.is_infinite() {
                return Some(c);
            }

            // Both have many zeros at the end. So bits are lost in aligning them only if they are
            // so far apart that a difference keeps all but one of its leading bits.
            let (x, y) = (product.normalised(125), Wide::new(c).normalised(125));
            let (large, small) = match (x.exponent, x.mantissa) < (y.exponent, y.mantissa) {
                true => (y, x),
                false => (x, y),
            };
            let aligned = small.shortened(large.exponent.abs_diff(small.exponent));
            let mantissa = match is_opposite {
                true => large.mantissa.wrapping_sub(aligned),
                false => large.mantissa.wrapping_add(aligned),
            };
            let sum = Wide {
                negative: match is_opposite && mantissa == 0 {
                    true => self.rounding == Rounding::Down,
                    false => large.negative,
                },
                mantissa,
                ..large
            };
            Some(sum.narrowed())
        })
    }

    /// `a / b`.
    #[inline]
    pub fn div(self, a: u64, b: u64) -> u64 {
        self.result(|format| {
            let (a, b) = (format.unpack(a)?, format.unpack(b)?);
            let negative = a.negative != b.negative;
            let is_infinite = a.is_infinite() || b.mantissa == 0;
            match (is_infinite, b.is_infinite() || a.mantissa == 0) {
                (true, true) => return None,
                (true, false) => return Some(Exact::infinity(negative)),
                (false, true) => {
                    return Some(Exact {
                        negative,
                        mantissa: 0,
                        exponent: 0,
                    })
                }
                (false, false) => {}
            }
            // Long division, because the kernel has no function that divides 128 bits.
            const BITS: i32 = 60;
            let (a, b) = (Wide::new(a).normalised(62), Wide::new(b).normalised(62));
            let (mut rest, divisor, mut quotient) = (a.mantissa as u64, b.mantissa as u64, 0);
            for _ in 0..=BITS {
                let less = rest.checked_sub(divisor);
                quotient = quotient << 1 | u64::from(less.is_some());
                rest = less.unwrap_or(rest) << 1;
            }
            Some(Exact {
                negative,
                mantissa: quotient | u64::from(rest != 0),
                exponent: a.exponent.wrapping_sub(b.exponent).wrapping_sub(BITS),
            })
        })
    }

    /// The square root.
    #[inline]
    pub fn sqrt(self, a: u64) -> u64 {
        self.result(|format| {
            let a = format
                .unpack(a)
                .filter(|a| a.mantissa == 0 || !a.negative)?;
            if a.mantissa == 0 || a.is_infinite() {
                return Some(a);
            }
            let mut square = Wide::new(a).normalised(120);
            if square.exponent & 1 != 0 {
                square = square.normalised(121);
            }
            let squared = |root: u64| u128::from(root).wrapping_mul(root.into());
            let root = (0..61).rev().fold(0, |root, bit| {
                let more = root | 1u64.wrapping_shl(bit);
                if squared(more) <= square.mantissa {
                    more
                } else {
                    root
                }
            });
            Some(Exact {
                negative: false,
                mantissa: root | u64::from(squared(root) != square.mantissa),
                exponent: square.exponent >> 1,
            })
        })
    }
}

impl Number {
    /// The sum of two numbers of a floating-point type, rounded to the nearest.
    #[inline]
    pub(super) fn add(self, a: u64, b: u64) -> u64 {
        let nearest = Rounded {
            number: self,
            rounding: Rounding::Nearest,
        };
        nearest.fma(a, self.one(), b)
    }
}
