// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The instructions that hosts have no vector form of. They run a lane at a time.

use vnpu_hw::isa::{Conversion, Instruction, Number, Opcode, Rounded, Rounding, Shuffle, LANES};
use vnpu_hw::warp::{members, part, wide, Row, ROWS};

use crate::float;

fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

fn single_bits(value: f32) -> u64 {
    float::canonical(value).to_bits().into()
}

fn double_bits(value: f64) -> u64 {
    let is_nan = value.to_bits() << 1 > f64::INFINITY.to_bits() << 1;
    if is_nan {
        0x7ff8 << 48
    } else {
        value.to_bits()
    }
}

/// The lesser or the greater of two `f64`, with -0 below 0 and a number preferred to NaN.
fn extreme(a: u64, b: u64, greater: bool) -> u64 {
    let (a, b) = (f64::from_bits(a), f64::from_bits(b));
    let prefer_a = b.is_nan() || !a.is_nan() && a.total_cmp(&b).is_gt() == greater;
    double_bits(if prefer_a { a } else { b })
}

fn divide_signed(a: i64, b: i64) -> u64 {
    let Some(magnitude) = a.unsigned_abs().checked_div(b.unsigned_abs()) else {
        return u64::MAX;
    };
    if (a < 0) == (b < 0) {
        magnitude
    } else {
        magnitude.wrapping_neg()
    }
}

fn permute(bytes: u64, selectors: u64) -> u64 {
    [12, 8, 4, 0].iter().fold(0, |result, &shift| {
        let selector = selectors.wrapping_shr(shift) as u32;
        let byte = bytes.wrapping_shr((selector & 7) << 3) as i8;
        let byte = if selector & 8 == 0 { byte } else { byte >> 7 };
        result << 8 | u64::from(byte as u8)
    })
}

struct Lanes<'a> {
    rows: &'a mut [Row; ROWS],
    active: u32,
    operands: [usize; 4],
}

impl Lanes<'_> {
    /// Gives each active lane's `d`, of `words` words, a function of the lane and of two words of
    /// each of `a`, `b` and `c`. It must ignore the second word of an operand that has only one.
    #[inline(always)]
    fn each(self, words: u8, function: impl Fn(usize, u64, u64, u64) -> u64) {
        let [d, a, b, c] = self.operands;
        for lane in members(self.active) {
            let read = |first| wide(self.rows, first, lane);
            let result = function(lane, read(a), read(b), read(c));
            self.rows[d % ROWS][lane % LANES] = result as u32;
            if words > 1 {
                self.rows[part(d, 1)][lane % LANES] = (result >> 32) as u32;
            }
        }
    }

    #[inline(always)]
    fn unary(self, words: u8, function: impl Fn(u64) -> u64) {
        self.each(words, |_, a, _, _| function(a));
    }

    #[inline(always)]
    fn binary(self, words: u8, function: impl Fn(u64, u64) -> u64) {
        self.each(words, |_, a, b, _| function(a, b));
    }

    /// The common conversions are the host's own, which give what the definition gives.
    #[inline(always)]
    fn convert(self, conversion: Conversion) {
        use {Number::*, Rounding::*};
        match (conversion.rounding, conversion.to, conversion.from) {
            (Nearest, F32, S32) => self.unary(1, |a| (a as i32 as f32).to_bits().into()),
            (Nearest, F32, U32) => self.unary(1, |a| (a as u32 as f32).to_bits().into()),
            (Nearest, F32, F64) => self.unary(1, |a| single_bits(f64::from_bits(a) as f32)),
            (_, F64, F32) => self.unary(2, |a| double_bits(single(a).into())),
            (Zero, S32, F32) => self.unary(1, |a| single(a) as i32 as u64),
            _ => self.unary(conversion.to.words(), |a| conversion.apply(a)),
        }
    }

    #[inline(never)]
    fn rounded(self, opcode: Opcode, rounded: Rounded) {
        self.each(rounded.number.words(), |_, a, b, c| match opcode {
            Opcode::FmaRounded => rounded.fma(a, b, c),
            Opcode::DivRounded => rounded.div(a, b),
            _ => rounded.sqrt(a),
        });
    }

    /// A lane that is not active has no value to give, so its reader keeps its own.
    #[inline(always)]
    fn shuffle(self, mode: Shuffle, tests_bounds: bool) {
        let (values, active) = (self.rows[self.operands[1] % ROWS], self.active);
        self.each(1, |lane, own, b, c| {
            match mode.source(lane as u32, b as u32, c as u32) {
                source if tests_bounds => u64::from(source.is_some()).wrapping_neg(),
                Some(source) if active.wrapping_shr(source) & 1 != 0 => {
                    values[source as usize % LANES].into()
                }
                _ => own,
            }
        });
    }
}

#[inline(never)]
pub(super) fn compute(
    rows: &mut [Row; ROWS],
    active: u32,
    opcode: Opcode,
    instruction: Instruction,
    base: usize,
) {
    let (modifier, operands) = (instruction.modifier(), instruction.rebased(base));
    let lanes = Lanes {
        rows,
        active,
        operands,
    };
    let signed = |bits: u64| i128::from(bits as i64);
    match opcode {
        Opcode::DivU => lanes.binary(1, |a, b| {
            (a as u32).checked_div(b as u32).unwrap_or(u32::MAX).into()
        }),
        Opcode::DivS => lanes.binary(1, |a, b| {
            divide_signed((a as i32).into(), (b as i32).into())
        }),
        Opcode::DivU64 => lanes.binary(2, |a, b| a.checked_div(b).unwrap_or(u64::MAX)),
        Opcode::DivS64 => lanes.binary(2, |a, b| divide_signed(a as i64, b as i64)),
        Opcode::MulHighU64 => lanes.binary(2, |a, b| {
            (u128::from(a).wrapping_mul(b.into()) >> 64) as u64
        }),
        Opcode::MulHighS64 => {
            lanes.binary(2, |a, b| (signed(a).wrapping_mul(signed(b)) >> 64) as u64)
        }
        Opcode::CountOnes => lanes.unary(1, |a| (a as u32).count_ones().into()),
        Opcode::LeadingZeros => lanes.unary(1, |a| (a as u32).leading_zeros().into()),
        Opcode::ReverseBits => lanes.unary(1, |a| (a as u32).reverse_bits().into()),
        Opcode::Permute => lanes.each(1, |_, a, b, c| permute(a & 0xffff_ffff | b << 32, c)),
        Opcode::MinF64 | Opcode::MaxF64 => {
            lanes.binary(2, |a, b| extreme(a, b, opcode == Opcode::MaxF64))
        }
        Opcode::Exp2F32 => lanes.unary(1, |a| single_bits(float::pow(2.0, single(a)))),
        Opcode::Log2F32 => lanes.unary(1, |a| single_bits(float::log2(single(a)))),
        Opcode::SinF32 => lanes.unary(1, |a| single_bits(float::sin(single(a)))),
        Opcode::CosF32 => lanes.unary(1, |a| single_bits(float::cos(single(a)))),
        Opcode::TanhF32 => lanes.unary(1, |a| single_bits(float::tanh(single(a)))),
        Opcode::FmaRounded | Opcode::DivRounded | Opcode::SqrtRounded => {
            if let Some(rounded) = Rounded::decode(modifier) {
                lanes.rounded(opcode, rounded);
            }
        }
        Opcode::Convert => {
            if let Some(conversion) = Conversion::decode(modifier) {
                lanes.convert(conversion);
            }
        }
        Opcode::Shuffle | Opcode::ShuffleOk => {
            if let Some(mode) = Shuffle::decode(modifier) {
                lanes.shuffle(mode, opcode == Opcode::ShuffleOk);
            }
        }
        _ => {}
    }
}
