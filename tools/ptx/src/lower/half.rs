// SPDX-License-Identifier: MIT

//! Lowers arithmetic on `f16` and `bf16`, and on pairs of them.
//!
//! Most of it is done in `f32`. That has more than twice their precision, so rounding a sum or a
//! product twice gives what rounding it once would. It does not for `fma`, which the chip has.

use vnpu_hw::isa::{Compare, Number, Opcode, Rounded, Rounding};

use super::{unsupported, Lowered, Lowering, Modifiers};
use crate::ir::Words;
use crate::syntax::{Kind, Operand, Type};

const SIGN: u64 = 0x8000;

/// The bits of infinity, which are also those of the exponent.
fn infinity(number: Number) -> u64 {
    match number {
        Number::F16 => 0x7c00,
        _ => 0x7f80,
    }
}

/// What is done to a result once it is rounded.
#[derive(Clone, Copy)]
pub struct Finish {
    pub flushes: bool,
    /// `.sat`, `.relu` and `.satfinite`.
    pub saturates: bool,
    pub rectifies: bool,
    pub stays_finite: bool,
}

impl Finish {
    pub fn take(modifiers: &mut Modifiers<'_>) -> Self {
        Self {
            flushes: modifiers.take("ftz"),
            saturates: modifiers.take("sat"),
            rectifies: modifiers.take("relu"),
            stays_finite: modifiers.take("satfinite"),
        }
    }
}

impl<'a> Lowering<'a> {
    /// The one or two numbers in `value`, each in the low half of a word.
    pub fn halves(&mut self, value: Words, ty: Type, number: Number, flushes: bool) -> Vec<Words> {
        let half = |bit: u32| {
            let half = self.shift_right(false, value, bit.into());
            self.flush_half(half, number, flushes)
        };
        (0..ty.bits).step_by(16).map(half).collect()
    }

    /// The word that holds one or two halves.
    pub fn join_halves(&mut self, halves: &[Words]) -> Words {
        let &[low, high] = halves else {
            return halves[0];
        };
        let high = self.shift_left(high, 16.into());
        self.merge(0xffff.into(), low, high)
    }

    fn flush_half(&mut self, half: Words, number: Number, flushes: bool) -> Words {
        match flushes {
            true => self.flush_word(half, infinity(number), SIGN),
            false => half,
        }
    }

    pub fn widen_half(&mut self, half: Words, number: Number) -> Words {
        match number {
            Number::Bf16 => self.shift_left(half, 16.into()),
            _ => self.convert_number(Number::F32, number, Rounding::Nearest, half),
        }
    }

    fn narrow_half(&mut self, single: Words, number: Number) -> Words {
        self.convert_number(number, Number::F32, Rounding::Nearest, single)
    }

    pub fn finish_half(&mut self, half: Words, number: Number, finish: Finish) -> Words {
        let mut half = self.flush_half(half, number, finish.flushes);
        if finish.saturates {
            let single = self.widen_half(half, number);
            let single = self.saturate(single, Type::F32);
            half = self.narrow_half(single, number);
        }
        if finish.rectifies {
            let single = self.widen_half(half, number);
            let is_low = self.compare(Compare::LE, Kind::Float, single, 0.into());
            half = self.select(is_low, 0.into(), half);
        }
        if finish.stays_finite {
            let (size, most) = (self.mask(half, !SIGN & 0xffff), infinity(number));
            // True is all ones, and the greatest number comes just before infinity.
            let is_infinite = self.compare(Compare::EQ, Kind::Bits, size, Words::constant(most, 1));
            half = self.add(half, is_infinite);
        }
        half
    }

    /// Lowers an instruction of the form `name.ty d, operands`, and returns the value for `d`.
    pub fn half(
        &mut self,
        name: &str,
        (ty, number): (Type, Number),
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered<Words> {
        modifiers.ignore(&["rn", "approx"]);
        let finish = Finish::take(modifiers);
        let extreme = super::float::Extreme::take(name, modifiers);
        let mut sources = Vec::new();
        for operand in operands {
            let value = self.read(operand, ty)?;
            sources.push(self.halves(value, ty, number, finish.flushes));
        }

        let mut results = Vec::new();
        for index in 0..ty.bits as usize / 16 {
            let halves = Vec::from_iter(sources.iter().map(|halves| halves[index]));
            let result = match (name, &halves[..]) {
                ("neg", &[a]) => self.bitwise(Opcode::Xor, a, Words::constant(SIGN, 1)),
                ("abs", &[a]) => self.mask(a, !SIGN),
                ("fma", &[_, _, _]) => {
                    let nearest = Rounded {
                        number,
                        rounding: Rounding::Nearest,
                    };
                    self.modified(Opcode::FmaRounded, nearest.encode(), &halves)
                }
                _ => {
                    let singles =
                        Vec::from_iter(halves.iter().map(|&it| self.widen_half(it, number)));
                    let single = match (name, &singles[..]) {
                        ("add", [_, _]) => self.op(Opcode::AddF32, &singles),
                        ("sub", [_, _]) => self.op(Opcode::SubF32, &singles),
                        ("mul", [_, _]) => self.op(Opcode::MulF32, &singles),
                        ("min" | "max", &[a, b]) => self.float_extreme(extreme, a, b),
                        ("ex2", [_]) => self.op(Opcode::Exp2F32, &singles),
                        ("tanh", [_]) => self.op(Opcode::TanhF32, &singles),
                        _ => return unsupported(),
                    };
                    self.narrow_half(single, number)
                }
            };
            results.push(self.finish_half(result, number, finish));
        }
        Ok(self.join_halves(&results))
    }
}
