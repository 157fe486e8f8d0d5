// SPDX-License-Identifier: MIT

//! Emits ops on values of one or two words, choosing the opcode by width and sign.
//!
//! A value of 8 or 16 bits lives in a word whose upper bits mean nothing, so it is extended
//! before any op that would notice them.

use vnpu_hw::isa::{Compare, Opcode};

use super::Lowering;
use crate::ir::{Op, Value, Words};
use crate::syntax::{Kind, Type};

/// The first opcode for a value of one word, the second for one of two.
pub fn by_width(value: Words, narrow: Opcode, wide: Opcode) -> Opcode {
    if value.len() == 1 {
        narrow
    } else {
        wide
    }
}

impl Lowering<'_> {
    pub fn push(&mut self, op: Op) {
        let op = Op {
            note: self.note,
            ..op
        };
        self.program.blocks[self.block]
            .ops
            .push(op.placed(self.place));
    }

    /// The address at which the thread's local memory starts.
    pub fn local_memory(&mut self) -> Words {
        let (ops, start) = self.program.local_memory();
        ops.into_iter().for_each(|op| self.push(op));
        start
    }

    /// Copies as many words as both have.
    pub fn copy(&mut self, to: &[Value], from: &[Value]) {
        for (&to, &from) in to.iter().zip(from) {
            self.push(Op::mov(to, from));
        }
    }

    /// Emits an op that has no result.
    pub fn effect(&mut self, opcode: Opcode, modifier: u8, sources: &[Words]) {
        self.push(Op::new(opcode, modifier, Words::NONE, sources));
    }

    /// Emits an op, and returns the new variables that hold its result.
    pub fn modified(&mut self, opcode: Opcode, modifier: u8, sources: &[Words]) -> Words {
        let widths = opcode
            .form()
            .widths(modifier)
            .expect("lowering uses defined modifiers");
        let result = self.program.group(widths[0].into());
        self.push(Op::new(opcode, modifier, result, sources));
        result
    }

    pub fn op(&mut self, opcode: Opcode, sources: &[Words]) -> Words {
        self.modified(opcode, 0, sources)
    }

    /// Applies a one-word op to each word of `a` and `b`, with `extra` as further operands.
    fn each_word(&mut self, opcode: Opcode, a: Words, b: Words, extra: Words) -> Words {
        let result = self.program.group(a.len());
        for (index, &word) in result.iter().enumerate() {
            self.push(Op::new(
                opcode,
                0,
                word.into(),
                &[a[index].into(), b[index].into(), extra],
            ));
        }
        result
    }

    pub fn bitwise(&mut self, opcode: Opcode, a: Words, b: Words) -> Words {
        self.each_word(opcode, a, b, Words::NONE)
    }

    pub fn mask(&mut self, a: Words, bits: u64) -> Words {
        self.bitwise(Opcode::And, a, Words::constant(bits, a.len()))
    }

    pub fn not(&mut self, a: Words) -> Words {
        self.bitwise(Opcode::Xor, a, Words::constant(u64::MAX, a.len()))
    }

    pub fn select(&mut self, condition: Words, yes: Words, no: Words) -> Words {
        self.each_word(Opcode::Select, yes, no, condition)
    }

    /// The bits of `yes` where `mask` is set, and of `no` elsewhere.
    pub fn merge(&mut self, mask: Words, yes: Words, no: Words) -> Words {
        let words = 0..mask.len();
        words
            .map(|i| self.select(mask[i].into(), yes[i].into(), no[i].into())[0])
            .collect()
    }

    pub fn add(&mut self, a: Words, b: Words) -> Words {
        self.op(by_width(a, Opcode::Add, Opcode::Add64), &[a, b])
    }

    pub fn sub(&mut self, a: Words, b: Words) -> Words {
        self.op(by_width(a, Opcode::Sub, Opcode::Sub64), &[a, b])
    }

    /// The low half of the product.
    pub fn mul(&mut self, a: Words, b: Words) -> Words {
        if a.len() == 1 {
            return self.op(Opcode::Mad, &[a, b, 0.into()]);
        } else if let Some(factor) = b.bits().filter(|factor| factor.is_power_of_two()) {
            return self.shift_left(a, factor.ilog2().into());
        }
        let low = self.op(
            Opcode::MadWideU,
            &[a[0].into(), b[0].into(), Words::constant(0, 2)],
        );
        let high = self.op(Opcode::Mad, &[a[0].into(), b[1].into(), low[1].into()]);
        let high = self.op(Opcode::Mad, &[a[1].into(), b[0].into(), high]);
        [low[0], high[0]].into()
    }

    pub fn shift_left(&mut self, a: Words, by: Words) -> Words {
        self.op(by_width(a, Opcode::Shl, Opcode::Shl64), &[a, by])
    }

    pub fn shift_right(&mut self, signed: bool, a: Words, by: Words) -> Words {
        let opcode = match signed {
            true => by_width(a, Opcode::ShrS, Opcode::ShrS64),
            false => by_width(a, Opcode::ShrU, Opcode::ShrU64),
        };
        self.op(opcode, &[a, by])
    }

    /// `value`, of type `ty`, as `words` words whose bits are all meaningful.
    pub fn extend(&mut self, value: Words, ty: Type, words: usize) -> Words {
        let value = match ty.bits {
            32.. => value,
            bits if ty.is_signed() => {
                let top = self.shift_left(value, (32 - bits).into());
                self.shift_right(true, top, (32 - bits).into())
            }
            bits => self.mask(value, (1 << bits) - 1),
        };
        self.resize(value, ty.is_signed(), words)
    }

    /// Adds or drops a high word.
    pub fn resize(&mut self, value: Words, signed: bool, words: usize) -> Words {
        if words <= value.len() {
            value.first_words(words)
        } else if signed {
            [value[0], self.shift_right(true, value, 31.into())[0]].into()
        } else {
            [value[0], Value::ZERO].into()
        }
    }

    /// Compares values that are already extended.
    pub fn compare(&mut self, relation: Compare, kind: Kind, a: Words, b: Words) -> Words {
        let opcode = match kind {
            Kind::Float => by_width(a, Opcode::SetF32, Opcode::SetF64),
            Kind::Signed => by_width(a, Opcode::SetS, Opcode::SetS64),
            _ => by_width(a, Opcode::SetU, Opcode::SetU64),
        };
        self.modified(opcode, relation.0, &[a, b])
    }

    /// The lesser or the greater of integers that are already extended.
    pub fn extreme(&mut self, greater: bool, kind: Kind, a: Words, b: Words) -> Words {
        if a.len() == 2 {
            let relation = if greater { Compare::GT } else { Compare::LT };
            let first = self.compare(relation, kind, a, b);
            return self.select(first, a, b);
        }
        let opcode = match (greater, kind) {
            (false, Kind::Signed) => Opcode::MinS,
            (false, _) => Opcode::MinU,
            (true, Kind::Signed) => Opcode::MaxS,
            (true, _) => Opcode::MaxU,
        };
        self.op(opcode, &[a, b])
    }
}
