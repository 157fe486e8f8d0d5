// SPDX-License-Identifier: MIT

//! Lowers `cvt`.

use vnpu_hw::isa::{Conversion, Number, Opcode, Rounding};

use super::float::{number, rounding};
use super::half::Finish;
use super::{unsupported, Lowered, Lowering, Modifiers};
use crate::ir::Words;
use crate::syntax::{Kind, Operand, Type};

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
    /// Holds `value`, an extended integer of type `from`, within the range of `to`.
    pub fn clamp(&mut self, mut value: Words, from: Type, to: Type) -> Words {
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

    pub fn convert_number(
        &mut self,
        to: Number,
        from: Number,
        rounding: Rounding,
        a: Words,
    ) -> Words {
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
        let (d, sources) = operands.split_first().ok_or("expected operands")?;
        let flushes = modifiers.take("ftz");
        // A pair is made of two operands, of which the first is its high half.
        let mut values = match (to.is_pair(), from.is_pair()) {
            (false, false) => self.sources(sources, [from])?.to_vec(),
            (true, false) => self
                .sources(sources, [from; 2])?
                .into_iter()
                .rev()
                .collect(),
            _ => return unsupported(),
        };
        for value in &mut values {
            *value = match from.is_real() {
                true => self.flush(*value, from, flushes),
                false => self.extend(*value, from, from.words()),
            };
        }

        // Rounding to a whole number is named with an `i`.
        let whole = !to.is_real() || to == from;
        let rounding = (to.is_real() || from.is_real()).then(|| {
            modifiers.take_with(|part| rounding(if whole { part.strip_suffix('i')? } else { part }))
        });
        let operand = values[0];
        match rounding {
            Some(rounding) if to != from || rounding.is_some() => {
                let rounding = rounding.unwrap_or(Rounding::Nearest);
                for value in &mut values {
                    *value = self.convert_number(number(to), number(from), rounding, *value);
                }
            }
            _ => {}
        }

        let value = match to.kind {
            Kind::Half(number) => {
                let finish = Finish::take(modifiers);
                let halves = Vec::from_iter(
                    values
                        .iter()
                        .map(|&it| self.finish_half(it, number, finish)),
                );
                self.join_halves(&halves)
            }
            Kind::Float if modifiers.take("sat") => self.saturate(values[0], to),
            Kind::Float => values[0],
            _ if from.is_real() => {
                modifiers.ignore(&["sat"]);
                self.fit_whole_number(values[0], operand, from, to)
            }
            _ => self.convert_integer(operand, from, to, modifiers.take("sat")),
        };
        let value = self.flush(value, to, flushes);
        self.write_extended(d, value, to.is_signed())
    }

    fn convert_integer(
        &mut self,
        mut value: Words,
        from: Type,
        to: Type,
        saturates: bool,
    ) -> Words {
        if saturates {
            value = self.clamp(value, from, to);
        }
        value = self.resize(value, from.is_signed(), to.words());
        if to.bits < from.bits || to.kind != from.kind {
            value = self.extend(value, to, to.words());
        }
        value
    }

    /// What PTX makes of `operand`, given the integer of at least a word that the chip made of it.
    fn fit_whole_number(&mut self, value: Words, operand: Words, from: Type, to: Type) -> Words {
        let value = self.clamp(value, Type::new(to.kind, to.bits.max(32)), to);
        // The chip converts NaN to zero. Where either type has 64 bits, PTX sets the top bit. But
        // libclc counts on zero, to saturate and to index its tables, and OpenCL C allows that.
        if from.bits < 64 && to.bits < 64 || self.module.is_opencl {
            return value;
        }
        let top = if to.is_signed() { u64::MAX } else { 1 } << (to.bits - 1);
        let tested = match from.kind {
            Kind::Half(number) => self.widen_half(operand, number),
            _ => operand,
        };
        self.unless_nan(tested, value, top)
    }
}
