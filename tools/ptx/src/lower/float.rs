// SPDX-License-Identifier: MIT

//! Lowers floating-point arithmetic and every conversion.

use vnpu_hw::isa::{Compare, Conversion, Number, Opcode, Rounding};

use super::build::by_width;
use super::{exactly, unsupported, Lowered, Lowering, Modifiers};
use crate::ir::{Value, Words};
use crate::syntax::{Kind, Operand, Type};

fn constant(value: f64, ty: Type) -> Words {
    Words::constant(Operand::Double(value).literal(ty).unwrap_or(0), ty.words())
}

fn number(ty: Type) -> Number {
    match (ty.kind, ty.bits) {
        (Kind::Float, 16) => Number::F16,
        (Kind::Float, 32) => Number::F32,
        (Kind::Float, _) => Number::F64,
        (Kind::Signed, 64) => Number::S64,
        (Kind::Signed, _) => Number::S32,
        (_, 64) => Number::U64,
        _ => Number::U32,
    }
}

/// The least and the greatest value of an integer type.
fn range(ty: Type) -> (i128, i128) {
    let least = if ty.is_signed() {
        -(1 << (ty.bits - 1))
    } else {
        0
    };
    (least, least + (1 << ty.bits) - 1)
}

impl<'a> Lowering<'a> {
    /// `value` with a subnormal `f32` replaced by zero, if `.ftz` asks for that.
    fn flush(&mut self, value: Words, ty: Type, flushes: bool) -> Words {
        if !flushes || number(ty) != Number::F32 {
            return value;
        }
        let (exponent, sign) = (self.mask(value, 0x7f80_0000), self.mask(value, 1 << 31));
        let tiny = self.compare(Compare::EQ, Kind::Bits, exponent, 0.into());
        self.select(tiny, sign, value)
    }

    /// What `rcp` and `rsqrt` with `.ftz.f64` keep of an operand or a result: its high word, and
    /// of a subnormal number only the sign.
    fn coarsen(&mut self, value: Words) -> Words {
        let high = value[1].into();
        let (exponent, sign) = (self.mask(high, 0x7ff0_0000), self.mask(high, 1 << 31));
        let tiny = self.compare(Compare::EQ, Kind::Bits, exponent, 0.into());
        [Value::ZERO, self.select(tiny, sign, high)[0]].into()
    }

    /// `result`, or the bits `instead` where `tested` is NaN.
    fn unless_nan(&mut self, tested: Words, result: Words, instead: u64) -> Words {
        let is_nan = self.compare(Compare::NAN, Kind::Float, tested, tested);
        self.select(is_nan, Words::constant(instead, result.len()), result)
    }

    /// `value` held between 0 and 1, with NaN as 0.
    fn saturate(&mut self, value: Words, ty: Type) -> Words {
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
        if ty.bits == 16 {
            return Err("`.f16` is supported only in conversions".into());
        }
        Ok(self
            .sources(operands, [ty; N])?
            .map(|value| self.flush(value, ty, flushes)))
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
        modifiers.ignore(&["rn", "approx", "full"]);
        let flushes = modifiers.take("ftz");
        let sign = Words::constant(1 << (ty.bits - 1), ty.words());
        let pick = |single, double| by_width(sign, single, double);
        let result = match name {
            "add" | "sub" | "mul" | "div" | "min" | "max" => {
                let sources: [_; 2] = self.float_sources(operands, ty, flushes)?;
                let opcode = match name {
                    "add" => pick(AddF32, AddF64),
                    "sub" => pick(SubF32, SubF64),
                    "mul" => pick(MulF32, MulF64),
                    "div" => pick(DivF32, DivF64),
                    "min" => pick(MinF32, MinF64),
                    _ => pick(MaxF32, MaxF64),
                };
                self.op(opcode, &sources)
            }
            "fma" | "mad" => {
                let sources: [_; 3] = self.float_sources(operands, ty, flushes)?;
                self.op(pick(FmaF32, FmaF64), &sources)
            }
            "rsqrt" | "rcp" if flushes && ty.bits == 64 => {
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
            "ex2" | "lg2" | "sin" | "cos" if ty.bits == 32 => {
                let sources: [_; 1] = self.float_sources(operands, ty, flushes)?;
                let opcode = match name {
                    "ex2" => Exp2F32,
                    "lg2" => Log2F32,
                    "sin" => SinF32,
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

    /// Holds `value`, an extended integer of type `from`, within the range of `to`.
    fn clamp(&mut self, mut value: Words, from: Type, to: Type) -> Words {
        let (have, want) = (range(from), range(to));
        for (greater, bound, needed) in [
            (true, want.0, have.0 < want.0),
            (false, want.1, have.1 > want.1),
        ] {
            if needed {
                let bound = Words::constant(bound as u64, value.len());
                value = self.extreme(greater, from.kind, value, bound);
            }
        }
        value
    }

    fn convert_number(&mut self, to: Number, from: Number, rounding: Rounding, a: Words) -> Words {
        self.modified(
            Opcode::Convert,
            Conversion { to, from, rounding }.encode(),
            &[a],
        )
    }

    pub fn convert(
        &mut self,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered {
        let (to, from) = (modifiers.ty()?, modifiers.ty()?);
        let (flushes, saturates) = (modifiers.take("ftz"), modifiers.take("sat"));
        let [d, source] = exactly(operands)?;
        let mut value = self.read(source, from)?;
        value = match from.kind {
            Kind::Float => self.flush(value, from, flushes),
            _ => self.extend(value, from, from.words()),
        };

        if to.kind != Kind::Float && from.kind != Kind::Float {
            if saturates {
                value = self.clamp(value, from, to);
            }
            value = self.resize(value, from.is_signed(), to.words());
            if to.bits < from.bits || to.kind != from.kind {
                value = self.extend(value, to, to.words());
            }
            return self.write_extended(d, value, to.is_signed());
        }

        // Rounding to a whole number is named with an `i`.
        let whole = to.kind != Kind::Float || to == from;
        let rounding = modifiers.take_with(|part| {
            let name = if whole { part.strip_suffix('i')? } else { part };
            (0..4)
                .filter_map(Rounding::decode)
                .find(|rounding| rounding.name() == name)
        });
        let operand = value;
        if to != from || rounding.is_some() {
            let rounding = rounding.unwrap_or(Rounding::Nearest);
            value = self.convert_number(number(to), number(from), rounding, value);
        }
        value = match to.kind {
            Kind::Float if saturates && to.bits == 16 => return unsupported(),
            Kind::Float if saturates => self.saturate(value, to),
            Kind::Float => value,
            _ => self.clamp(value, Type::new(to.kind, to.bits.max(32)), to),
        };
        // The chip converts NaN to zero. Where either type has 64 bits, PTX sets the top bit. But
        // libclc counts on zero, to saturate and to index its tables, and OpenCL C allows that.
        let is_wide = from.bits == 64 || to.bits == 64;
        if to.kind != Kind::Float && is_wide && !self.module.is_opencl {
            let top = if to.is_signed() { u64::MAX } else { 1 } << (to.bits - 1);
            let tested = match from.bits {
                16 => self.convert_number(Number::F32, Number::F16, Rounding::Nearest, operand),
                _ => operand,
            };
            value = self.unless_nan(tested, value, top);
        }
        value = self.flush(value, to, flushes);
        self.write_extended(d, value, to.is_signed())
    }
}
