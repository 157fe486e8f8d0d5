// SPDX-License-Identifier: MIT

//! Lowers comparisons, and the tests and choices that are made of them.

use vnpu_hw::isa::{Compare, Opcode};

use super::float::number;
use super::integer::logic;
use super::{unsupported, Lowered, Lowering, Modifiers};
use crate::ir::Words;
use crate::syntax::{Kind, Operand, Type};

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
    /// Whether two operands are so related: for pairs, in the low and in the high half.
    fn truths(
        &mut self,
        relation: Compare,
        ty: Type,
        flushes: bool,
        sources: &'a [Operand<'a>],
    ) -> Lowered<Vec<Words>> {
        let [a, b] = match ty.kind {
            Kind::Half(number) => {
                let [a, b] = self
                    .sources(sources, [ty; 2])?
                    .map(|it| self.halves(it, ty, number, flushes));
                let truth = |(a, b)| {
                    let [a, b] = [a, b].map(|half| self.widen_half(half, number));
                    self.compare(relation, Kind::Float, a, b)
                };
                return Ok(a.into_iter().zip(b).map(truth).collect());
            }
            Kind::Float => self.float_sources(sources, ty, flushes)?,
            _ => self.extended(sources, ty)?,
        };
        Ok(vec![self.compare(relation, ty.kind, a, b)])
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
        let mut truths = self.truths(relation, ty, modifiers.take("ftz"), sources)?;
        // A second predicate gets the opposite, unless there is a second comparison.
        if let (Operand::Both(_), &[holds]) = (d, &truths[..]) {
            truths.push(self.not(holds));
        }
        for truth in &mut truths {
            if let Some((opcode, other)) = combination {
                *truth = self.bitwise(opcode, *truth, other);
            }
            if result.is_real() {
                *truth = self.mask(*truth, number(result).one());
            }
        }
        match d {
            Operand::Both(both) => {
                self.write(&both[0], truths[0])?;
                self.write(&both[1], truths[1])
            }
            _ if result.bits > 32 || result == Type::PREDICATE && truths.len() > 1 => unsupported(),
            _ => {
                let value = self.join_halves(&truths);
                self.write(d, value)
            }
        }
    }

    /// `slct`: the first operand if the third is not negative, or else the second.
    pub fn select_by_sign(
        &mut self,
        ty: Type,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered<Words> {
        let tested = modifiers.ty()?;
        let [a, b, c] = self.sources(operands, [ty, ty, tested])?;
        let c = self.flush(c, tested, modifiers.take("ftz"));
        let is_first = self.compare(Compare::LE, tested.kind, Words::constant(0, c.len()), c);
        Ok(self.select(is_first, a, b))
    }

    /// `testp`: whether `a` is of a class of floating-point numbers.
    pub fn classify(
        &mut self,
        a: Words,
        ty: Type,
        modifiers: &mut Modifiers<'a>,
    ) -> Lowered<Words> {
        let (least_normal, infinity) = match ty.bits {
            32 => (1 << 23, 0xff << 23),
            _ => (1 << 52, 0x7ff << 52),
        };
        // Each class is a range of magnitudes, or all but one. PTX counts zero as normal.
        let class = modifiers.take_with(|name| match name {
            "finite" => Some((0, infinity - 1)),
            "infinite" => Some((infinity, infinity)),
            "number" => Some((0, infinity)),
            "notanumber" => Some((infinity + 1, u64::MAX >> (65 - ty.bits))),
            "normal" => Some((least_normal, infinity - 1)),
            "subnormal" => Some((1, least_normal - 1)),
            _ => None,
        });
        let (first, last) = class.ok_or("expected a class of numbers")?;
        let constant = |bits| Words::constant(bits, a.len());
        let size = self.mask(a, u64::MAX >> (65 - ty.bits));
        let beyond = self.sub(size, constant(first));
        let is_within = self.compare(Compare::LE, Kind::Bits, beyond, constant(last - first));
        if first != least_normal {
            return Ok(is_within);
        }
        let is_zero = self.compare(Compare::EQ, Kind::Bits, size, constant(0));
        Ok(self.bitwise(Opcode::Or, is_within, is_zero))
    }
}
