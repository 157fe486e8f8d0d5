// SPDX-License-Identifier: MIT

//! Lowers arithmetic on `f32` and `f64`.

use vnpu_hw::isa::{Compare, Number, Opcode, Rounded, Rounding};

use super::build::by_width;
use super::{unsupported, Lowered, Lowering, Modifiers};
use crate::ir::{Value, Words};
use crate::syntax::{Kind, Operand, Type};

fn constant(value: f64, ty: Type) -> Words {
    Words::constant(Operand::Double(value).literal(ty).unwrap_or(0), ty.words())
}

pub fn number(ty: Type) -> Number {
    match (ty.kind, ty.bits) {
        (Kind::Half(number), _) => number,
        (Kind::Float, 32) => Number::F32,
        (Kind::Float, _) => Number::F64,
        (Kind::Signed, 64) => Number::S64,
        (Kind::Signed, _) => Number::S32,
        (_, 64) => Number::U64,
        _ => Number::U32,
    }
}

/// The rounding with this name.
pub fn rounding(name: &str) -> Option<Rounding> {
    let mut all = (0..4).filter_map(Rounding::decode);
    all.find(|rounding| rounding.name() == name)
}

/// The variants of `min` and `max`.
#[derive(Clone, Copy)]
pub struct Extreme {
    is_greater: bool,
    /// `.NaN`: NaN is preferred to a number.
    keeps_nan: bool,
    /// `.xorsign.abs`: magnitudes are compared, and the result has the sign of the product.
    is_by_magnitude: bool,
}

impl Extreme {
    pub fn take(name: &str, modifiers: &mut Modifiers<'_>) -> Self {
        let mut take = |modifier| matches!(name, "min" | "max") && modifiers.take(modifier);
        Self {
            is_greater: name == "max",
            keeps_nan: take("NaN"),
            is_by_magnitude: take("xorsign") && take("abs"),
        }
    }
}

impl<'a> Lowering<'a> {
    /// `word`, or only its `sign` if none of the bits of its `exponent` are set.
    pub fn flush_word(&mut self, word: Words, exponent: u64, sign: u64) -> Words {
        let (exponent, sign) = (self.mask(word, exponent), self.mask(word, sign));
        let tiny = self.compare(Compare::EQ, Kind::Bits, exponent, 0.into());
        self.select(tiny, sign, word)
    }

    /// `value` with a subnormal `f32` replaced by zero, if `.ftz` asks for that.
    pub fn flush(&mut self, value: Words, ty: Type, flushes: bool) -> Words {
        match flushes && ty == Type::F32 {
            true => self.flush_word(value, 0x7f80_0000, 1 << 31),
            false => value,
        }
    }

    /// What `rcp` and `rsqrt` with `.ftz.f64` keep of an operand or a result: its high word, and
    /// of a subnormal number only the sign.
    fn coarsen(&mut self, value: Words) -> Words {
        [
            Value::ZERO,
            self.flush_word(value[1].into(), 0x7ff0_0000, 1 << 31)[0],
        ]
        .into()
    }

    /// `result`, or the bits `instead` where `tested` is NaN.
    pub fn unless_nan(&mut self, tested: Words, result: Words, instead: u64) -> Words {
        let is_nan = self.compare(Compare::NAN, Kind::Float, tested, tested);
        self.select(is_nan, Words::constant(instead, result.len()), result)
    }

    /// `value` held between 0 and 1, with NaN as 0.
    pub fn saturate(&mut self, value: Words, ty: Type) -> Words {
        let value = self.op(
            by_width(value, Opcode::MaxF32, Opcode::MaxF64),
            &[value, constant(0.0, ty)],
        );
        self.op(
            by_width(value, Opcode::MinF32, Opcode::MinF64),
            &[value, constant(1.0, ty)],
        )
    }

    pub fn float_sources<const N: usize>(
        &mut self,
        operands: &'a [Operand<'a>],
        ty: Type,
        flushes: bool,
    ) -> Lowered<[Words; N]> {
        Ok(self
            .sources(operands, [ty; N])?
            .map(|value| self.flush(value, ty, flushes)))
    }

    pub fn float_extreme(&mut self, extreme: Extreme, a: Words, b: Words) -> Words {
        let opcode = match extreme.is_greater {
            true => by_width(a, Opcode::MaxF32, Opcode::MaxF64),
            false => by_width(a, Opcode::MinF32, Opcode::MinF64),
        };
        let sign = 1 << (32 * a.len() - 1);
        let mut result = match extreme.is_by_magnitude {
            true => {
                let sizes = [a, b].map(|value| self.mask(value, !sign));
                let (size, product) = (self.op(opcode, &sizes), self.bitwise(Opcode::Xor, a, b));
                self.merge(Words::constant(sign, a.len()), product, size)
            }
            false => self.op(opcode, &[a, b]),
        };
        if extreme.keeps_nan {
            let is_nan = self.compare(Compare::NAN, Kind::Float, a, b);
            let nan = constant(f64::NAN, Type::new(Kind::Float, 32 * a.len() as u32));
            result = self.select(is_nan, nan, result);
        }
        result
    }

    /// Arithmetic that is not rounded to the nearest. Sums and products are cases of `fma`.
    fn directed(
        &mut self,
        name: &str,
        ty: Type,
        rounding: Rounding,
        sources: &[Words],
    ) -> Lowered<Words> {
        use Opcode::{DivRounded, FmaRounded, SqrtRounded};
        // The zero that changes no number when it is added, not even the other zero.
        let zero = constant(
            if rounding == Rounding::Down {
                0.0
            } else {
                -0.0
            },
            ty,
        );
        let (opcode, sources) = match (name, sources) {
            ("add", &[a, b]) => (FmaRounded, vec![a, constant(1.0, ty), b]),
            ("sub", &[a, b]) => (FmaRounded, vec![b, constant(-1.0, ty), a]),
            ("mul", &[a, b]) => (FmaRounded, vec![a, b, zero]),
            ("fma" | "mad", &[a, b, c]) => (FmaRounded, vec![a, b, c]),
            ("div", &[a, b]) => (DivRounded, vec![a, b]),
            ("rcp", &[a]) => (DivRounded, vec![constant(1.0, ty), a]),
            ("sqrt", &[a]) => (SqrtRounded, vec![a]),
            _ => return unsupported(),
        };
        let number = number(ty);
        Ok(self.modified(opcode, Rounded { number, rounding }.encode(), &sources))
    }

    /// Lowers an instruction of the form `name.ty d, operands`, and returns the value for `d`.
    /// Where PTX allows an approximation of a quotient or a root, the exact one is used.
    pub fn float(
        &mut self,
        name: &str,
        ty: Type,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered<Words> {
        use Opcode::*;
        let is_approximate = modifiers.one_of(&["approx", "full"]).is_some();
        let rounding = modifiers.take_with(rounding).unwrap_or(Rounding::Nearest);
        let flushes = modifiers.take("ftz");
        let sign = Words::constant(1 << (ty.bits - 1), ty.words());
        let pick = |single, double| by_width(sign, single, double);
        let result = match name {
            _ if rounding != Rounding::Nearest => {
                let mut sources = Vec::new();
                for operand in operands {
                    let value = self.read(operand, ty)?;
                    sources.push(self.flush(value, ty, flushes));
                }
                self.directed(name, ty, rounding, &sources)?
            }
            "min" | "max" => {
                let [a, b] = self.float_sources(operands, ty, flushes)?;
                self.float_extreme(Extreme::take(name, modifiers), a, b)
            }
            "testp" => {
                let [a] = self.sources(operands, [ty])?;
                return self.classify(a, ty, modifiers);
            }
            "add" | "sub" | "mul" | "div" => {
                let sources: [_; 2] = self.float_sources(operands, ty, flushes)?;
                let opcode = match name {
                    "add" => pick(AddF32, AddF64),
                    "sub" => pick(SubF32, SubF64),
                    "mul" => pick(MulF32, MulF64),
                    _ => pick(DivF32, DivF64),
                };
                self.op(opcode, &sources)
            }
            "fma" | "mad" => {
                let sources: [_; 3] = self.float_sources(operands, ty, flushes)?;
                self.op(pick(FmaF32, FmaF64), &sources)
            }
            "rsqrt" | "rcp" if is_approximate && flushes && ty.bits == 64 => {
                let [a] = self.float_sources(operands, ty, flushes)?;
                let mut a = self.coarsen(a);
                if name == "rsqrt" {
                    a = self.op(SqrtF64, &[a]);
                }
                let quotient = self.op(DivF64, &[constant(1.0, ty), a]);
                let result = self.coarsen(quotient);
                self.unless_nan(quotient, result, 0x7fff_ffff << 32)
            }
            "sqrt" | "rsqrt" | "rcp" => {
                let [mut a] = self.float_sources(operands, ty, flushes)?;
                if name != "rcp" {
                    a = self.op(pick(SqrtF32, SqrtF64), &[a]);
                }
                match name {
                    "sqrt" => a,
                    _ => self.op(pick(DivF32, DivF64), &[constant(1.0, ty), a]),
                }
            }
            "ex2" | "lg2" | "sin" | "cos" | "tanh" if ty.bits == 32 => {
                let sources: [_; 1] = self.float_sources(operands, ty, flushes)?;
                let opcode = match name {
                    "ex2" => Exp2F32,
                    "lg2" => Log2F32,
                    "sin" => SinF32,
                    "tanh" => TanhF32,
                    _ => CosF32,
                };
                self.op(opcode, &sources)
            }
            "neg" => {
                let [a] = self.float_sources(operands, ty, flushes)?;
                self.bitwise(Xor, a, sign)
            }
            "abs" => {
                let [a] = self.float_sources(operands, ty, flushes)?;
                self.mask(a, !(1 << (ty.bits - 1)))
            }
            "copysign" => {
                let [from, to] = self.float_sources(operands, ty, flushes)?;
                self.merge(sign, from, to)
            }
            _ => return unsupported(),
        };
        let result = self.flush(result, ty, flushes);
        Ok(if modifiers.take("sat") {
            self.saturate(result, ty)
        } else {
            result
        })
    }
}
