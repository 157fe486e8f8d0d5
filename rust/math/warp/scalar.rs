// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The instructions that are written for one lane. Those without branches are left to the compiler
//! to vectorise.

use vnpu_hw::isa::{Conversion, Instruction, Number, Opcode, Rounded, Rounding, Shuffle, LANES};
use vnpu_hw::warp::{members, part, wide, Row, ROWS};

use super::convert::{convert, low_word, nearest_f16, whole};
use super::simd::Simd;
use crate::{cast::from_f16, float};

/// Calls [`Lanes::all`] with a function of the first operands, which must be inlined to vectorise.
macro_rules! all {
    ($lanes:expr, $words:literal, |$($operand:ident),*| $result:expr) => {
        $lanes.all($words, #[inline(always)] |[$($operand,)* ..]| $result)
    };
}
pub(super) use all;

const NEAREST_F16: Rounded = Rounded {
    number: Number::F16,
    rounding: Rounding::Nearest,
};

#[inline(always)]
pub(super) fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

#[inline(always)]
pub(super) fn single_bits(value: f32) -> u64 {
    float::canonical(value).to_bits().into()
}

#[inline(always)]
pub(super) fn double_bits(value: f64) -> u64 {
    if value.is_nan() {
        0x7ff8 << 48
    } else {
        value.to_bits()
    }
}

/// The lesser or the greater of two `f64`, with -0 below 0 and a number preferred to NaN.
#[inline(always)]
fn extreme(a: u64, b: u64, greater: bool) -> u64 {
    let (x, y) = (f64::from_bits(a), f64::from_bits(b));
    let (prefer_a, tie) = if greater {
        (x > y, a & b)
    } else {
        (x < y, a | b)
    };
    let chosen = if prefer_a | y.is_nan() { a } else { b };
    double_bits(f64::from_bits(if x == y { tie } else { chosen }))
}

/// The quotient of two words. An `f64` has enough bits that it is never rounded up to a whole number.
#[inline(always)]
fn divide_words(a: f64, b: f64) -> u64 {
    let quotient = low_word(whole(a / b, Rounding::Zero));
    if b == 0.0 {
        u64::MAX
    } else {
        quotient
    }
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

#[inline(always)]
fn permute(a: u32, b: u32, selectors: u32) -> u64 {
    let byte = |index: u32| {
        let selector = selectors.wrapping_shr(index << 2);
        let word = if selector & 4 == 0 { a } else { b };
        let top = word.wrapping_shl((!selector & 3) << 3) as i32;
        let top = if selector & 8 == 0 { top } else { top >> 31 };
        (top as u32 >> 24).wrapping_shl(index << 3)
    };
    (byte(0) | byte(1) | byte(2) | byte(3)).into()
}

pub(super) struct Lanes<'a> {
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

    /// As [`Lanes::each`], for a function that is cheap enough to run in idle lanes too.
    #[inline(always)]
    pub(super) fn all(self, words: u8, function: impl Fn([u64; 3]) -> u64) {
        let [d, a, b, c] = self.operands;
        let (mut low, mut high) = ([0; LANES], [0; LANES]);
        for lane in 0..LANES {
            let read = |first| wide(self.rows, first, lane);
            let result = function([read(a), read(b), read(c)]);
            (low[lane], high[lane]) = (result as u32, (result >> 32) as u32);
        }
        for (word, results) in [&low, &high].into_iter().enumerate().take(words.into()) {
            put(&mut self.rows[part(d, word)], self.active, results);
        }
    }

    #[inline(always)]
    pub(super) fn unary(self, words: u8, function: impl Fn(u64) -> u64) {
        self.each(words, |_, a, _, _| function(a));
    }

    #[inline(always)]
    fn binary(self, words: u8, function: impl Fn(u64, u64) -> u64) {
        self.each(words, |_, a, b, _| function(a, b));
    }

    #[inline(never)]
    fn rounded(self, opcode: Opcode, rounded: Rounded) {
        self.each(rounded.number.words(), |_, a, b, c| match opcode {
            Opcode::FmaRounded => rounded.fma(a, b, c),
            Opcode::DivRounded => rounded.div(a, b),
            _ => rounded.sqrt(a),
        });
    }
}

/// Copies the `active` lanes of `from`.
#[inline(always)]
fn put(row: &mut Row, active: u32, from: &Row) {
    for lane in 0..LANES {
        let is_active = (active.wrapping_shr(lane as u32) & 1).wrapping_neg();
        row[lane] ^= (row[lane] ^ from[lane]) & is_active;
    }
}

/// Gives the `active` lanes' `d` the `a` of the lanes that `b` and `c` choose. A lane that is not
/// active has no value to give, so its reader keeps its own.
#[inline(always)]
pub(super) fn shuffle<S: Simd>(
    s: S,
    rows: &mut [Row; ROWS],
    active: u32,
    mode: Shuffle,
    operands: [usize; 4],
) {
    s.apart(
        #[inline(always)]
        || {
            let [d, a, b, c] = operands.map(|row| row % ROWS);
            let mut results = [0; LANES];
            for (lane, result) in (0..LANES as u32).zip(&mut results) {
                let own = lane as usize % LANES;
                let source = mode
                    .source(lane, rows[b][own], rows[c][own])
                    .unwrap_or(lane);
                *result = if active.wrapping_shr(source) & 1 != 0 {
                    source
                } else {
                    lane
                };
            }
            for result in &mut results {
                *result = rows[a][*result as usize % LANES];
            }
            put(&mut rows[d], active, &results);
        },
    );
}

#[inline(always)]
pub(super) fn compute<S: Simd>(
    s: S,
    rows: &mut [Row; ROWS],
    active: u32,
    instruction: Instruction,
    operands: [usize; 4],
) {
    match (
        instruction.opcode(),
        Shuffle::decode(instruction.modifier()),
    ) {
        (Some(Opcode::Shuffle), Some(mode)) => shuffle(s, rows, active, mode, operands),
        (Some(opcode), _) => s.apart(
            #[inline(always)]
            || by_lane(rows, active, opcode, instruction, operands),
        ),
        (None, _) => {}
    }
}

#[inline(always)]
fn by_lane(
    rows: &mut [Row; ROWS],
    active: u32,
    opcode: Opcode,
    instruction: Instruction,
    operands: [usize; 4],
) {
    let modifier = instruction.modifier();
    let lanes = Lanes {
        rows,
        active,
        operands,
    };
    let signed = |bits: u64| i128::from(bits as i64);
    match opcode {
        Opcode::DivU => all!(lanes, 1, |a, b| divide_words(
            (a as u32).into(),
            (b as u32).into()
        )),
        Opcode::DivS => all!(lanes, 1, |a, b| divide_words(
            (a as i32).into(),
            (b as i32).into()
        )),
        Opcode::DivU64 => lanes.binary(2, |a, b| a.checked_div(b).unwrap_or(u64::MAX)),
        Opcode::DivS64 => lanes.binary(2, |a, b| divide_signed(a as i64, b as i64)),
        Opcode::MulHighU64 => lanes.binary(2, |a, b| {
            (u128::from(a).wrapping_mul(b.into()) >> 64) as u64
        }),
        Opcode::MulHighS64 => {
            lanes.binary(2, |a, b| (signed(a).wrapping_mul(signed(b)) >> 64) as u64)
        }
        Opcode::CountOnes => all!(lanes, 1, |a| (a as u32).count_ones().into()),
        Opcode::LeadingZeros => all!(lanes, 1, |a| (a as u32).leading_zeros().into()),
        Opcode::ReverseBits => all!(lanes, 1, |a| (a as u32).reverse_bits().into()),
        Opcode::Permute => all!(lanes, 1, |a, b, c| permute(a as u32, b as u32, c as u32)),
        Opcode::MinF64 => all!(lanes, 2, |a, b| extreme(a, b, false)),
        Opcode::MaxF64 => all!(lanes, 2, |a, b| extreme(a, b, true)),
        Opcode::Exp2F32 => all!(lanes, 1, |a| single_bits(float::exp2(single(a).into()))),
        Opcode::Log2F32 => lanes.unary(1, |a| single_bits(float::log2(single(a)))),
        Opcode::SinF32 => lanes.unary(1, |a| single_bits(float::sin(single(a)))),
        Opcode::CosF32 => lanes.unary(1, |a| single_bits(float::cos(single(a)))),
        Opcode::TanhF32 => all!(lanes, 1, |a| single_bits(float::tanh(single(a)))),
        // An `f64` holds the product, and as much of the sum as can matter.
        Opcode::FmaRounded if modifier == NEAREST_F16.encode() => all!(lanes, 1, |a, b, c| {
            let value = |half: u64| f64::from(from_f16(half as u16));
            nearest_f16(value(a) * value(b) + value(c))
        }),
        Opcode::FmaRounded | Opcode::DivRounded | Opcode::SqrtRounded => {
            if let Some(rounded) = Rounded::decode(modifier) {
                lanes.rounded(opcode, rounded);
            }
        }
        Opcode::Convert => {
            if let Some(conversion) = Conversion::decode(modifier) {
                convert(lanes, conversion);
            }
        }
        Opcode::ShuffleOk => {
            if let Some(mode) = Shuffle::decode(modifier) {
                lanes.each(1, |lane, _, b, c| {
                    u64::from(mode.source(lane as u32, b as u32, c as u32).is_some()).wrapping_neg()
                });
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use vnpu_hw::isa::Operand;

    use super::super::simd::Portable;
    use super::*;

    /// Bits that are, as each type, edges, ties, small whole numbers and their neighbours.
    fn samples() -> Vec<u64> {
        let sizes = [
            0.0,
            0.5,
            1.5,
            2.5,
            0.3,
            7.0,
            2049.0,
            65520.0,
            3e-8,
            2147483647.5,
            4294967295.5,
            5e15,
            1e39,
            f64::NAN,
        ];
        let mut all = vec![0x7c00, 0x7e01, 0x8001, 0x3f80_8000, 0x7ff << 52];
        for x in sizes.into_iter().flat_map(|x| [x, -x]) {
            let forms = [x.to_bits(), (x as f32).to_bits().into(), x as i64 as u64];
            all.extend(
                forms
                    .into_iter()
                    .flat_map(|it| [it.wrapping_sub(1), it, it.wrapping_add(1)]),
            );
        }
        all
    }

    /// Checks an instruction against its definition, in every lane but one that it must not touch.
    fn check(opcode: Opcode, modifier: u8, cases: &[[u64; 2]], defined: impl Fn(u64, u64) -> u64) {
        let mut rows: Box<[Row; ROWS]> = vec![[0; LANES]; ROWS].try_into().unwrap();
        let instruction = Instruction::new(opcode, modifier, [0, 2, 4, 0].map(Operand));
        let bits = u64::MAX >> (64 - 32 * opcode.form().widths(modifier).unwrap()[0]);
        for cases in cases.chunks(LANES - 1) {
            for (lane, word) in
                (0..cases.len()).flat_map(|lane| (0..4).map(move |word| (lane, word)))
            {
                rows[2 + word][lane] = (cases[lane][word / 2] >> (word % 2 * 32)) as u32;
            }
            compute(
                Portable,
                &mut rows,
                u32::MAX >> 1,
                instruction,
                instruction.rebased(0),
            );
            assert_eq!(wide(&rows, 0, LANES - 1), 0);
            for (lane, &[a, b]) in cases.iter().enumerate() {
                assert_eq!(
                    wide(&rows, 0, lane) & bits,
                    defined(a, b) & bits,
                    "{instruction}: {a:x}, {b:x}"
                );
            }
        }
    }

    #[test]
    fn the_host_s_conversions_give_what_is_defined() {
        let cases = Vec::from_iter(samples().into_iter().map(|a| [a, 0]));
        for conversion in (0..=u8::MAX).filter_map(Conversion::decode) {
            check(Opcode::Convert, conversion.encode(), &cases, |a, _| {
                conversion.apply(a)
            });
        }
    }

    #[test]
    fn quotients_and_extremes_are_exact() {
        let samples = samples();
        let cases = Vec::from_iter(
            samples
                .iter()
                .flat_map(|&a| samples.iter().map(move |&b| [a, b])),
        );
        check(Opcode::DivU, 0, &cases, |a, b| {
            (a as u32).checked_div(b as u32).map_or(!0, u64::from)
        });
        check(Opcode::DivS, 0, &cases, |a, b| {
            divide_signed((a as i32).into(), (b as i32).into())
        });
        for (opcode, greater) in [(Opcode::MinF64, false), (Opcode::MaxF64, true)] {
            check(opcode, 0, &cases, |a, b| {
                let (a, b) = (f64::from_bits(a), f64::from_bits(b));
                let prefer_a = b.is_nan() || !a.is_nan() && a.total_cmp(&b).is_gt() == greater;
                double_bits(if prefer_a { a } else { b })
            });
        }
    }
}
