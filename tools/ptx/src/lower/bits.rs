// SPDX-License-Identifier: MIT

//! Lowers the instructions that count, find and move bits.

use vnpu_hw::isa::{Compare, Opcode};

use super::{unsupported, Lowered, Lowering, Modifiers};
use crate::ir::Words;
use crate::syntax::{Kind, Operand, Type};

/// For a mode of `prmt`, the selectors that each value of the operand's low two bits stands for.
fn selectors(mode: &str) -> Option<u64> {
    Some(match mode {
        "f4e" => 0x6543_5432_4321_3210,
        "b4e" => 0x0123_7012_6701_5670,
        "rc8" => 0x3333_2222_1111_0000,
        "ecl" => 0x3333_3222_3211_3210,
        "ecr" => 0x3210_2210_1110_0000,
        "rc16" => 0x3232_1010_3232_1010,
        _ => return None,
    })
}

impl<'a> Lowering<'a> {
    /// A position or a length, as `.wrap` or `.clamp` bounds it.
    fn bounded(&mut self, count: Words, wraps: bool) -> Words {
        match wraps {
            true => self.mask(count, 31),
            false => self.extreme(false, Kind::Unsigned, count, 32.into()),
        }
    }

    fn leading_zeros(&mut self, a: Words) -> Words {
        let low = self.op(Opcode::LeadingZeros, &[a[0].into()]);
        let Some(&top) = a.get(1) else {
            return low;
        };
        let high = self.op(Opcode::LeadingZeros, &[top.into()]);
        let is_empty = self.compare(Compare::EQ, Kind::Bits, top.into(), 0.into());
        let low = self.bitwise(Opcode::And, low, is_empty);
        self.add(low, high)
    }

    /// The function of `inputs` whose truth table is `table`, with the first as its highest bit.
    fn look_up_bits(&mut self, table: u64, inputs: &[Words]) -> Words {
        let Some((&first, rest)) = inputs.split_first() else {
            return Words::constant((table & 1).wrapping_neg(), 1);
        };
        let [set, clear] =
            [table >> (1 << rest.len()), table].map(|it| self.look_up_bits(it, rest));
        if *set == *clear {
            return set;
        }
        self.merge(first, set, clear)
    }

    /// `fns`: where the `offset`th set bit of `mask` is, counted up or down from bit `base`.
    fn find_nth_set(&mut self, [mask, base, offset]: [Words; 3]) -> Words {
        // Searching down is searching up in a mirror.
        let is_down = self.compare(Compare::LT, Kind::Signed, offset, 0.into());
        let (mirrored, flip) = (
            self.op(Opcode::ReverseBits, &[mask]),
            self.mask(is_down, 31),
        );
        let (mask, base) = (
            self.select(is_down, mirrored, mask),
            self.bitwise(Opcode::Xor, base, flip),
        );
        // An offset of zero looks only at the base.
        let moves = self.compare(Compare::NE, Kind::Bits, offset, 0.into());
        let reach = self.bitwise(Opcode::Or, moves, 1.into());
        let reach = self.shift_left(reach, base);
        let mask = self.bitwise(Opcode::And, mask, reach);
        let negated = self.sub(0.into(), offset);
        let wanted = self.select(is_down, negated, offset);
        let wanted = self.extreme(true, Kind::Unsigned, wanted, 1.into());

        // A binary search for the most bits that hold too few.
        let mut position = Words::from(0);
        for step in [16, 8, 4, 2, 1] {
            let further = self.add(position, step.into());
            let above = self.sub(32.into(), further);
            let below = self.shift_left(mask, above);
            let count = self.op(Opcode::CountOnes, &[below]);
            let is_short = self.compare(Compare::LT, Kind::Bits, count, wanted);
            position = self.select(is_short, further, position);
        }
        let count = self.op(Opcode::CountOnes, &[mask]);
        let is_missing = self.compare(Compare::LT, Kind::Bits, count, wanted);
        let position = self.bitwise(Opcode::Xor, position, flip);
        self.bitwise(Opcode::Or, position, is_missing)
    }

    pub fn bit_field(
        &mut self,
        name: &str,
        ty: Type,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered<Words> {
        let ones = Words::constant(u64::MAX, ty.words());
        Ok(match name {
            "popc" | "brev" => {
                let [a] = self.sources(operands, [ty])?;
                let opcode = if name == "popc" {
                    Opcode::CountOnes
                } else {
                    Opcode::ReverseBits
                };
                let parts: Words = a
                    .iter()
                    .map(|&word| self.op(opcode, &[word.into()])[0])
                    .collect();
                match (name, &*parts) {
                    ("brev", &[low, high]) => [high, low].into(),
                    (_, &[low, high]) => self.add(low.into(), high.into()),
                    _ => parts,
                }
            }
            "clz" => {
                let [a] = self.sources(operands, [ty])?;
                self.leading_zeros(a)
            }
            "bfind" => {
                let [mut a] = self.sources(operands, [ty])?;
                if ty.is_signed() {
                    let signs = self.shift_right(true, a, 63.into());
                    a = self.bitwise(Opcode::Xor, a, signs);
                }
                let zeros = self.leading_zeros(a);
                if !modifiers.take("shiftamt") {
                    return Ok(self.sub((ty.bits - 1).into(), zeros));
                }
                let is_none = self.compare(Compare::EQ, Kind::Bits, zeros, ty.bits.into());
                self.bitwise(Opcode::Or, zeros, is_none)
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
            _ if ty.bits != 32 => return unsupported(),
            "fns" => {
                let sources = self.sources(operands, [ty; 3])?;
                self.find_nth_set(sources)
            }
            "szext" | "bmsk" => {
                let wraps = modifiers.one_of(&["wrap", "clamp"]) == Some("wrap");
                let [a, length] = self.sources(operands, [ty; 2])?;
                let length = self.bounded(length, wraps);
                let spare = self.sub(32.into(), length);
                if name == "szext" {
                    let top = self.shift_left(a, spare);
                    return Ok(self.shift_right(ty.is_signed(), top, spare));
                }
                let (mask, start) = (self.shift_right(false, ones, spare), self.bounded(a, wraps));
                self.shift_left(mask, start)
            }
            "lop3" => {
                let [a, b, c, table] = self.sources(operands, [ty; 4])?;
                self.look_up_bits(
                    table.bits().ok_or("the table must be a number")?,
                    &[a, b, c],
                )
            }
            "prmt" => {
                let [a, b, mut c] = self.sources(operands, [ty; 3])?;
                if let Some(selectors) = modifiers.take_with(selectors) {
                    let choice = self.mask(c, 3);
                    let shift = self.shift_left(choice, 4.into());
                    c = self
                        .shift_right(false, Words::constant(selectors, 2), shift)
                        .first_words(1);
                }
                self.op(Opcode::Permute, &[a, b, c])
            }
            "shf" => {
                let [low, high, by] = self.sources(operands, [ty; 3])?;
                let by = self.bounded(by, modifiers.one_of(&["wrap", "clamp"]) == Some("wrap"));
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
}
