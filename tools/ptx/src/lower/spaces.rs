// SPDX-License-Identifier: MIT

//! Moves addresses between spaces, and tells which space a generic address is in.

use vnpu_hw::isa::{Compare, LaunchWord, Opcode, SHARED_WINDOW};

use super::{exactly, unsupported, Lowered, Lowering, Modifiers};
use crate::ir::{Value, Words, FRAME_BYTES};
use crate::syntax::{Kind, Operand, Space, Type};

/// The high word of a generic address in shared memory.
pub const WINDOW: Value = Value::Constant(SHARED_WINDOW);
const ADDRESS: Type = Type::new(Kind::Unsigned, 64);

impl<'a> Lowering<'a> {
    /// `cvta`.
    pub fn convert_address(
        &mut self,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered {
        let [d, source] = exactly(operands)?;
        let address = self.read(source, ADDRESS)?;
        modifiers.ignore(&["u64"]);
        let (space, near) = self.space(modifiers);
        let result = match (space, modifiers.take("to")) {
            (Some(Space::Shared), true) => [address[0], Value::ZERO].into(),
            (Some(Space::Shared), false) => [address[0], WINDOW].into(),
            (Some(Space::Param), leaves_generic) if self.is_in_kernel() => {
                let copy = self
                    .argument_copy()
                    .ok_or("the kernel makes no parameter generic")?;
                match leaves_generic {
                    true => self.sub(address, copy),
                    false => self.add(address, copy),
                }
            }
            (Some(_), true) => address,
            (Some(_), false) => self.widen(address, near),
            (None, _) => return unsupported(),
        };
        self.write(d, result)
    }

    /// The address of the copy of the kernel's arguments, if there is one in this frame.
    fn argument_copy(&mut self) -> Option<Words> {
        let offset = Words::constant(self.argument_copy?.into(), 2);
        Some(self.add(self.frame, offset))
    }

    fn is_within(&mut self, address: Words, start: Words, bytes: Value) -> Words {
        let offset = self.sub(address, start);
        self.compare(Compare::LT, Kind::Bits, offset, [bytes, Value::ZERO].into())
    }

    fn is_shared(&mut self, address: Words) -> Words {
        self.compare(Compare::EQ, Kind::Bits, address[1].into(), WINDOW.into())
    }

    fn is_local(&mut self, address: Words) -> Words {
        let start = self.local_memory();
        self.is_within(address, start, FRAME_BYTES)
    }

    /// Constant variables lie among the global ones, so each is tried.
    fn is_constant(&mut self, address: Words) -> Words {
        let mut found = Words::from(0);
        for variable in self.module.variables.iter().filter(|it| it.is_constant) {
            if let Some(&offset) = self.offsets.get(variable.name) {
                let start = self.add(
                    Words::launch(LaunchWord::Data),
                    Words::constant(offset.into(), 2),
                );
                let is_here = self.is_within(address, start, Value::Constant(variable.bytes));
                found = self.bitwise(Opcode::Or, found, is_here);
                self.statements += 1;
            }
        }
        found
    }

    /// `isspacep`.
    pub fn test_address(
        &mut self,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered {
        let [d, source] = exactly(operands)?;
        let address = self.read(source, ADDRESS)?;
        let result = match modifiers.one_of(&["shared", "local", "const", "global"]) {
            Some("shared") => self.is_shared(address),
            Some("local") => self.is_local(address),
            Some("const") => self.is_constant(address),
            Some(_) => {
                let others = [
                    self.is_shared(address),
                    self.is_local(address),
                    self.is_constant(address),
                ];
                let is_other = others
                    .into_iter()
                    .fold(0.into(), |a, b| self.bitwise(Opcode::Or, a, b));
                self.not(is_other)
            }
            None => return unsupported(),
        };
        self.write(d, result)
    }
}
