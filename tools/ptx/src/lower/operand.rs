// SPDX-License-Identifier: MIT

//! Reads and writes PTX operands, and lowers `mov`, which can do little else.

use vnpu_hw::isa::{LaunchWord, Opcode};

use super::{exactly, unsupported, Binding, Lowered, Lowering, Modifiers};
use crate::ir::{Value, Words};
use crate::syntax::{Kind, Operand, Space, Type};

impl<'a> Lowering<'a> {
    pub fn look_up(&mut self, name: &'a str) -> Lowered<Binding> {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let number = name[stem.len()..].parse().unwrap_or(u32::MAX);
        for depth in (0..self.call.scopes.len()).rev() {
            let scope = &self.call.scopes[depth];
            if let Some(&binding) = scope.names.get(name) {
                return Ok(binding);
            } else if let Some(&(ty, _)) =
                scope.families.get(stem).filter(|family| number < family.1)
            {
                let binding = self.register(ty);
                self.call.scopes[depth].names.insert(name, binding);
                return Ok(binding);
            }
        }
        if let Some(words) = self.special_register(name) {
            return Ok(Binding::Special(words));
        }
        let module = self.module;
        match module.variable(name) {
            Some(variable) if matches!(variable.space, Space::Global | Space::Shared) => {
                self.declare(variable)
            }
            _ => match module.function_address(name) {
                Some(address) => Ok(Binding::Special(Words::constant(address.into(), 2))),
                None => Err(format!("`{name}` is not declared, or not supported")),
            },
        }
    }

    /// The array `name`, and the offset of one of its elements.
    pub fn element(&mut self, name: &'a str, index: u32) -> Lowered<(Binding, i64)> {
        let binding = self.look_up(name)?;
        let own = self.in_scope(|scope| scope.elements.get(name).copied());
        let element = own.or_else(|| Some(self.module.variable(name)?.element));
        let size = element.ok_or("expected an array")?.bytes();
        Ok((binding, i64::from(index) * i64::from(size)))
    }

    pub fn named(&mut self, operand: &Operand<'a>) -> Lowered<Binding> {
        match *operand {
            Operand::Name(name, 0) => self.look_up(name),
            _ => Err("expected a name".into()),
        }
    }

    /// The address of a variable in its own space, as a base and an offset.
    pub fn variable_address(&mut self, binding: Binding) -> Lowered<(Words, i64)> {
        let (base, offset) = match binding {
            Binding::Memory(Space::Global, offset) => {
                (Words::launch(LaunchWord::Data), offset.into())
            }
            Binding::Memory(Space::Local, offset) => (self.frame, offset.into()),
            Binding::Memory(_, offset) => (Words::constant(0, 2), offset.into()),
            Binding::DynamicShared => ([self.dynamic_shared, Value::ZERO].into(), 0),
            _ => return Err("expected a register or a variable".into()),
        };
        Ok(self.note_address(binding, base, offset))
    }

    /// The value of a source operand. A wider register gives its low bits.
    pub fn read(&mut self, operand: &Operand<'a>, ty: Type) -> Lowered<Words> {
        let value = match *operand {
            Operand::Not(name) => {
                let value = self.read(&Operand::Name(name, 0), Type::PREDICATE)?;
                self.not(value)
            }
            Operand::Element(name, index) => {
                let (_, offset) = self.element(name, index)?;
                self.read(&Operand::Name(name, offset), ty)?
            }
            Operand::Name(name, offset) => match self.look_up(name)? {
                Binding::Register(words) | Binding::Special(words) if offset == 0 => words,
                variable => {
                    let (base, start) = self.variable_address(variable)?;
                    self.add(base, Words::constant(start.wrapping_add(offset) as u64, 2))
                }
            },
            _ => {
                let bits = operand
                    .literal(ty)
                    .ok_or("expected a register or a number")?;
                Words::constant(bits, ty.words())
            }
        };
        if value.len() < ty.words() {
            return Err(format!("an operand has fewer than {} bits", ty.bits));
        }
        Ok(value.first_words(ty.words()))
    }

    /// Exactly `N` source operands of these types.
    pub fn sources<const N: usize>(
        &mut self,
        operands: &'a [Operand<'a>],
        types: [Type; N],
    ) -> Lowered<[Words; N]> {
        let operands =
            exactly::<N>(operands).map_err(|_| format!("expected {N} source operands"))?;
        let mut values = [Words::NONE; N];
        for (index, value) in values.iter_mut().enumerate() {
            *value = self.read(&operands[index], types[index])?;
        }
        Ok(values)
    }

    /// The variables of a destination, or `None` for the sink `_`.
    fn destination(&mut self, operand: &Operand<'a>) -> Lowered<Option<Words>> {
        if let Operand::Name("_", 0) = operand {
            return Ok(None);
        }
        match self.named(operand)? {
            Binding::Register(words) => Ok(Some(words)),
            _ => Err("the destination is not a register".into()),
        }
    }

    pub fn write(&mut self, operand: &Operand<'a>, value: Words) -> Lowered {
        let Some(register) = self.destination(operand)? else {
            return Ok(());
        };
        if register.len() != value.len() {
            return Err("the destination has the wrong size".into());
        }
        self.copy(&register, &value);
        Ok(())
    }

    /// Writes whole words to a register that may be wider, as `ld` and `cvt` can.
    pub fn write_extended(&mut self, operand: &Operand<'a>, value: Words, signed: bool) -> Lowered {
        let words = self
            .destination(operand)?
            .map_or(0, |register| register.len());
        let value = self.resize(value, signed, words.max(value.len()));
        self.write(operand, value)
    }

    /// The words that hold `items`, each of type `ty`, side by side.
    pub fn pack(&mut self, items: &[Operand<'a>], ty: Type) -> Lowered<Words> {
        let mut words = Vec::new();
        for (item, bit) in items.iter().zip((0u32..).step_by(ty.bits as usize)) {
            let mut value = self.read(item, ty)?;
            if ty.bits < 32 && items.len() > 1 {
                value = self.mask(value, (1 << ty.bits) - 1);
            }
            match words.last_mut() {
                Some(word) if bit % 32 != 0 => {
                    let shifted = self.shift_left(value, (bit % 32).into());
                    *word = self.bitwise(Opcode::Or, Words::from(*word), shifted)[0];
                }
                _ => words.extend(value.iter()),
            }
        }
        Ok(words.into_iter().collect())
    }

    /// Writes the values of type `ty` that lie side by side in `words` to `items`.
    pub fn unpack(&mut self, items: &[Operand<'a>], ty: Type, words: Words) -> Lowered {
        for (item, bit) in items.iter().zip((0u32..).step_by(ty.bits as usize)) {
            let mut value: Words = words[bit as usize / 32..][..ty.words()]
                .iter()
                .copied()
                .collect();
            if ty.bits < 32 {
                value = self.shift_right(false, value, (bit % 32).into());
                value = self.extend(value, ty, 1);
            }
            self.write_extended(item, value, ty.is_signed())?;
        }
        Ok(())
    }

    pub fn mov(&mut self, modifiers: &mut Modifiers<'a>, operands: &'a [Operand<'a>]) -> Lowered {
        let ty = modifiers.ty()?;
        let part = |items: &[Operand<'_>]| match (items.len(), ty.bits) {
            (2, 16..) | (4, 32..) => Ok(Type::new(Kind::Bits, ty.bits / items.len() as u32)),
            _ => unsupported(),
        };
        match exactly(operands)? {
            [Operand::List(items), source] => {
                let value = self.read(source, ty)?;
                self.unpack(items, part(items)?, value)
            }
            [d, Operand::List(items)] => {
                let value = self.pack(items, part(items)?)?;
                self.write(d, value)
            }
            [d, source] => {
                let value = self.read(source, ty)?;
                self.write(d, value)
            }
        }
    }
}
