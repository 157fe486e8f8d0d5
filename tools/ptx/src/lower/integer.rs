// SPDX-License-Identifier: MIT

//! Lowers integer arithmetic and logic.

use vnpu_hw::isa::{Compare, Opcode};

use super::build::by_width;
use super::{unsupported, Lowered, Lowering, Modifiers};
use crate::ir::{Op, Words};
use crate::syntax::{Kind, Operand, Type};

pub fn logic(name: &str) -> Option<Opcode> {
    match name {
        "and" => Some(Opcode::And),
        "or" => Some(Opcode::Or),
        "xor" => Some(Opcode::Xor),
        _ => None,
    }
}

impl<'a> Lowering<'a> {
    /// Source operands of type `ty`, extended to whole words.
    pub fn extended<const N: usize>(
        &mut self,
        operands: &'a [Operand<'a>],
        ty: Type,
    ) -> Lowered<[Words; N]> {
        Ok(self
            .sources(operands, [ty; N])?
            .map(|value| self.extend(value, ty, ty.words())))
    }

    /// Lowers an instruction of the form `name.ty d, operands`, and returns the value for `d`.
    pub fn integer(
        &mut self,
        name: &str,
        ty: Type,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered<Words> {
        let zero = Words::constant(0, ty.words());
        if let Some(opcode) = logic(name) {
            let [a, b] = self.sources(operands, [ty; 2])?;
            return Ok(self.bitwise(opcode, a, b));
        }
        Ok(match name {
            "add" | "addc" | "sub" | "subc" => {
                let [a, b] = self.sources(operands, [ty; 2])?;
                self.sum(name, ty, modifiers, a, b)
            }
            "dp4a" => self.dot_product(4, ty, modifiers, operands)?,
            "dp2a" => self.dot_product(2, ty, modifiers, operands)?,
            "mul" | "mad" | "madc" | "mul24" | "mad24" => {
                self.multiply(name, ty, modifiers, operands)?
            }
            "div" | "rem" => {
                let [a, b] = self.extended(operands, ty)?;
                let opcode = match ty.is_signed() {
                    true => by_width(a, Opcode::DivS, Opcode::DivS64),
                    false => by_width(a, Opcode::DivU, Opcode::DivU64),
                };
                let quotient = self.op(opcode, &[a, b]);
                if name == "div" {
                    return Ok(quotient);
                }
                let multiple = self.mul(quotient, b);
                self.sub(a, multiple)
            }
            "neg" => {
                let [a] = self.sources(operands, [ty])?;
                self.sub(zero, a)
            }
            "abs" => {
                let [a] = self.extended(operands, ty)?;
                let negated = self.sub(zero, a);
                self.extreme(true, ty.kind, a, negated)
            }
            "min" | "max" => {
                let [a, b] = self.extended(operands, ty)?;
                self.extreme(name == "max", ty.kind, a, b)
            }
            "sad" => {
                let [a, b, c] = self.extended(operands, ty)?;
                let [low, high] = [false, true].map(|greater| self.extreme(greater, ty.kind, a, b));
                let distance = self.sub(high, low);
                self.add(distance, c)
            }
            "not" => {
                let [a] = self.sources(operands, [ty])?;
                self.not(a)
            }
            "cnot" => {
                let [a] = self.extended(operands, ty)?;
                let is_zero = self.compare(Compare::EQ, Kind::Bits, a, zero);
                self.select(is_zero, Words::constant(1, a.len()), zero)
            }
            "slct" => self.select_by_sign(ty, modifiers, operands)?,
            "selp" => {
                let [a, b, condition] = self.sources(operands, [ty, ty, Type::PREDICATE])?;
                self.select(condition, a, b)
            }
            "shl" => {
                let [a, by] = self.sources(operands, [ty, Type::U32])?;
                self.shift_left(a, by)
            }
            "shr" => {
                let [a, by] = self.sources(operands, [ty, Type::U32])?;
                let a = self.extend(a, ty, ty.words());
                self.shift_right(ty.is_signed(), a, by)
            }
            _ if ty.bits >= 32 => self.bit_field(name, ty, modifiers, operands)?,
            _ => return unsupported(),
        })
    }

    /// The sum or difference in the instruction `name`. It may saturate, or take in the carry flag
    /// and set it.
    fn sum(
        &mut self,
        name: &str,
        ty: Type,
        modifiers: &mut Modifiers<'a>,
        a: Words,
        b: Words,
    ) -> Words {
        let adds = !name.starts_with("sub");
        if ty.is_signed() && a.len() == 1 && modifiers.take("sat") {
            let (wide, sign) = (self.resize(a, true, 2), if adds { 1 } else { u32::MAX });
            let exact = self.op(Opcode::MadWideS, &[b, sign.into(), wide]);
            return self
                .clamp(exact, Type::new(Kind::Signed, 64), ty)
                .first_words(1);
        }
        let sets_carry = modifiers.take("cc");
        let mut terms = vec![b];
        if name.ends_with('c') {
            let bit = self.mask(self.carry.into(), 1);
            terms.push(self.resize(bit, false, a.len()));
        }
        let (mut total, mut carry) = (a, Words::from(0));
        for term in terms {
            let before = total;
            total = if adds {
                self.add(before, term)
            } else {
                self.sub(before, term)
            };
            if sets_carry {
                let relation = if adds { Compare::LT } else { Compare::GT };
                let wrapped = self.compare(relation, Kind::Unsigned, total, before);
                carry = self.bitwise(Opcode::Or, carry, wrapped);
            }
        }
        if sets_carry {
            self.push(Op::mov(self.carry, carry[0]));
        }
        total
    }

    fn multiply(
        &mut self,
        name: &str,
        ty: Type,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered<Words> {
        let (factors, addend) = match operands.split_last() {
            Some((addend, factors)) if name.starts_with("mad") => (factors, Some(addend)),
            _ => (operands, None),
        };
        let [mut a, mut b] = self.sources(factors, [ty; 2])?;
        let half = modifiers
            .one_of(&["lo", "hi", "wide"])
            .ok_or("expected `.lo`, `.hi` or `.wide`")?;
        let is_24 = name.ends_with("24");
        if is_24 && (ty.bits != 32 || half == "wide") {
            return unsupported();
        } else if is_24 || half != "lo" {
            let factor = Type::new(ty.kind, if is_24 { 24 } else { ty.bits });
            [a, b] = [a, b].map(|value| self.extend(value, factor, ty.words()));
        }
        let product = match (half, ty.bits) {
            ("lo", _) | ("wide", ..32) => self.mul(a, b),
            ("hi", ..32) => {
                let whole = self.mul(a, b);
                self.shift_right(false, whole, ty.bits.into())
            }
            ("hi", 64) if ty.is_signed() => self.op(Opcode::MulHighS64, &[a, b]),
            ("hi", 64) => self.op(Opcode::MulHighU64, &[a, b]),
            (_, 32) => {
                let opcode = if ty.is_signed() {
                    Opcode::MadWideS
                } else {
                    Opcode::MadWideU
                };
                let whole = self.op(opcode, &[a, b, Words::constant(0, 2)]);
                match half {
                    "hi" if is_24 => self.shift_right(false, whole, 16.into()).first_words(1),
                    "hi" => whole[1].into(),
                    _ => whole,
                }
            }
            _ => return unsupported(),
        };
        let Some(addend) = addend else {
            return Ok(product);
        };
        let addend = self.read(addend, Type::new(ty.kind, 32 * product.len() as u32))?;
        Ok(self.sum(name, ty, modifiers, product, addend))
    }

    /// `dp4a` and `dp2a`: the sum of `c` and the products of the parts of `a` with bytes of `b`.
    fn dot_product(
        &mut self,
        parts: u32,
        ty: Type,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered<Words> {
        let (part, byte) = (
            Type::new(ty.kind, 32 / parts),
            Type::new(modifiers.ty()?.kind, 8),
        );
        let is_high = parts == 2 && modifiers.one_of(&["lo", "hi"]) == Some("hi");
        let [a, b, mut sum] = self.sources(operands, [Type::U32; 3])?;
        for index in 0..parts {
            let mut field = |value, ty: Type, index: u32| {
                let top = self.shift_left(value, (32 - ty.bits * (index + 1)).into());
                self.shift_right(ty.is_signed(), top, (32 - ty.bits).into())
            };
            let factors = [
                field(a, part, index),
                field(b, byte, index + 2 * u32::from(is_high)),
            ];
            sum = self.op(Opcode::Mad, &[factors[0], factors[1], sum]);
        }
        Ok(sum)
    }
}
