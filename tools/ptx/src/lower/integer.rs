// SPDX-License-Identifier: MIT

//! Lowers integer arithmetic, logic and comparisons.

use vnpu_hw::isa::{Compare, Opcode};

use super::build::by_width;
use super::{unsupported, Lowered, Lowering, Modifiers};
use crate::ir::{Op, Value, Words};
use crate::syntax::{Kind, Operand, Type};

fn logic(name: &str) -> Option<Opcode> {
    match name {
        "and" => Some(Opcode::And),
        "or" => Some(Opcode::Or),
        "xor" => Some(Opcode::Xor),
        _ => None,
    }
}

fn relation(name: &str) -> Option<Compare> {
    let name = match name {
        "lo" => "lt",
        "ls" => "le",
        "hi" => "gt",
        "hs" => "ge",
        other => other,
    };
    Compare::NAMES
        .iter()
        .position(|&known| known == name)
        .map(|index| Compare(index as u8 + 1))
}

impl<'a> Lowering<'a> {
    /// Source operands of type `ty`, extended to whole words.
    fn extended<const N: usize>(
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
                self.sum(name, modifiers.take("cc"), a, b)
            }
            "mul" | "mad" | "mul24" | "mad24" => self.multiply(name, ty, modifiers, operands)?,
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

    /// `add` and `sub`, which may take in the carry flag and may set it.
    fn sum(&mut self, name: &str, sets_carry: bool, a: Words, b: Words) -> Words {
        let adds = name.starts_with("add");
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
        Ok(self.add(product, addend))
    }

    fn bit_field(
        &mut self,
        name: &str,
        ty: Type,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered<Words> {
        let ones = Words::constant(u64::MAX, ty.words());
        Ok(match name {
            "popc" | "clz" | "brev" => {
                let [a] = self.sources(operands, [ty])?;
                let opcode = match name {
                    "popc" => Opcode::CountOnes,
                    "clz" => Opcode::LeadingZeros,
                    _ => Opcode::ReverseBits,
                };
                let parts: Words = a
                    .iter()
                    .map(|&word| self.op(opcode, &[word.into()])[0])
                    .collect();
                match (name, &*parts) {
                    ("brev", &[low, high]) => [high, low].into(),
                    ("popc", &[low, high]) => self.add(low.into(), high.into()),
                    (_, &[low, high]) => {
                        let empty = self.compare(Compare::EQ, Kind::Bits, a[1].into(), 0.into());
                        let low = self.bitwise(Opcode::And, low.into(), empty);
                        self.add(low, high.into())
                    }
                    _ => parts,
                }
            }
            "bfe" => {
                let [a, start, length] = self.sources(operands, [ty, Type::U32, Type::U32])?;
                let [start, length] = [start, length].map(|count| self.mask(count, 0xff));
                let length = self.extreme(false, Kind::Unsigned, length, ty.bits.into());
                let spare = self.sub(ty.bits.into(), length);
                let field = self.shift_right(ty.is_signed(), a, start);
                let field = self.shift_left(field, spare);
                self.shift_right(ty.is_signed(), field, spare)
            }
            "bfi" => {
                let [field, a, start, length] =
                    self.sources(operands, [ty, ty, Type::U32, Type::U32])?;
                let [start, length] = [start, length].map(|count| self.mask(count, 0xff));
                let above = self.shift_left(ones, length);
                let mask = self.not(above);
                let [mask, field] = [mask, field].map(|value| self.shift_left(value, start));
                self.merge(mask, field, a)
            }
            "prmt" if ty.bits == 32 => {
                let sources = self.sources(operands, [ty; 3])?;
                self.op(Opcode::Permute, &sources)
            }
            "shf" if ty.bits == 32 => {
                let [low, high, by] = self.sources(operands, [ty; 3])?;
                let by = match modifiers.one_of(&["wrap", "clamp"]) {
                    Some("wrap") => self.mask(by, 31),
                    _ => self.extreme(false, Kind::Unsigned, by, 32.into()),
                };
                let rest = self.sub(32.into(), by);
                let (left, right) = match modifiers.one_of(&["l", "r"]) {
                    Some("l") => (by, rest),
                    _ => (rest, by),
                };
                let (high, low) = (
                    self.shift_left(high, left),
                    self.shift_right(false, low, right),
                );
                self.bitwise(Opcode::Or, high, low)
            }
            _ => return unsupported(),
        })
    }

    /// `setp`, and `set`, whose result is a number.
    pub fn set(
        &mut self,
        name: &str,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered {
        let result = if name == "set" {
            modifiers.ty()?
        } else {
            Type::PREDICATE
        };
        let ty = modifiers.ty()?;
        let relation = modifiers
            .take_with(relation)
            .ok_or("expected a comparison")?;
        let (d, mut sources) = operands.split_first().ok_or("expected operands")?;
        let mut combination = None;
        if let (Some(opcode), [rest @ .., last]) = (modifiers.take_with(logic), sources) {
            combination = Some((opcode, self.read(last, Type::PREDICATE)?));
            sources = rest;
        }
        let [a, b] = match ty.kind {
            Kind::Float => self.float_sources(sources, ty, modifiers.take("ftz"))?,
            _ => self.extended(sources, ty)?,
        };
        let holds = self.compare(relation, ty.kind, a, b);
        let fails = self.not(holds);
        let [holds, fails] = [holds, fails].map(|truth| match combination {
            Some((opcode, other)) => self.bitwise(opcode, truth, other),
            None => truth,
        });
        match (d, result.kind) {
            (Operand::Both(both), _) => {
                self.write(&both[0], holds)?;
                self.write(&both[1], fails)
            }
            _ if result.bits != 32 => unsupported(),
            (_, Kind::Float) => {
                let one = self.bitwise(Opcode::And, holds, Value::Constant(1f32.to_bits()).into());
                self.write(d, one)
            }
            _ => self.write(d, holds),
        }
    }
}
