// SPDX-License-Identifier: MIT

//! Lowers loads, stores, atomics and copies.
//!
//! Global, constant and local memory are all in the VM, so their addresses are generic as they
//! are. PTX may keep a constant or local address in 32 bits, though, so the high word is worked
//! out again where one is used. A shared address is an offset, and is made generic by
//! [`WINDOW`] as its high word.

use vnpu_hw::isa::{Access, Atomic, AtomicOp, Compare, Instruction, LaunchWord, Number, Opcode};

use super::order::Direction;
use super::spaces::WINDOW;
use super::{exactly, unsupported, Binding, Lowered, Lowering, Modifiers};
use crate::ir::{Op, Value, Words};
use crate::syntax::{Kind, Operand, Space, Type};

/// What an operand in brackets names.
enum Place {
    /// An address in a register or a constant, and an offset to add.
    Address(Words, i64),
    /// Bytes from this offset on in the variables of a call's parameter.
    Passed(Vec<Value>, u32),
    /// The same in words of the argument bank, which cannot be written.
    Arguments(Vec<Value>, u32),
}

/// The atomic update, or the step of a reduction, that has this name for integers of type `ty`.
pub fn integer_update(name: &str, ty: Type) -> Option<AtomicOp> {
    match (name, ty.is_signed()) {
        ("min", true) => Some(AtomicOp::MinS),
        ("max", true) => Some(AtomicOp::MaxS),
        ("min", false) => Some(AtomicOp::MinU),
        ("max", false) => Some(AtomicOp::MaxU),
        _ => {
            let mut all = (0..AtomicOp::AddFloat as u8).filter_map(AtomicOp::decode);
            all.find(|op| op.name() == name)
        }
    }
}

impl<'a> Lowering<'a> {
    /// Takes the space from `modifiers`. If its addresses may have lost their high words, also
    /// returns an address that is within 2 GiB of all of them.
    pub fn space(&self, modifiers: &mut Modifiers<'a>) -> (Option<Space>, Option<Words>) {
        if modifiers.take("const") {
            return (Some(Space::Global), Some(Words::launch(LaunchWord::Data)));
        }
        let space = modifiers.take_with(Space::parse);
        // A function's parameter is in local memory once it has an address.
        let is_local =
            space == Some(Space::Local) || space == Some(Space::Param) && !self.is_in_kernel();
        (space, is_local.then_some(self.frame))
    }

    /// All 64 bits of the address in `register`, given an address `near` it from [`Self::space`].
    pub fn widen(&mut self, register: Words, near: Option<Words>) -> Words {
        // A buffer of constants may be anywhere, so its addresses always have all their bits.
        let is_anywhere = |near: &Words| {
            register.len() == 2 && self.has_constant_buffers && **near != *self.frame
        };
        match near.filter(|near| !is_anywhere(near)) {
            Some(near) => {
                let distance = self.sub(register.first_words(1), near.first_words(1));
                self.op(Opcode::MadWideS, &[distance, 1.into(), near])
            }
            None => self.resize(register, false, 2),
        }
    }

    /// Where an access of `bytes` is, given what [`Self::space`] made of its modifiers.
    fn place(
        &mut self,
        operand: &Operand<'a>,
        bytes: u32,
        (space, near): (Option<Space>, Option<Words>),
    ) -> Lowered<Place> {
        let (binding, offset) = match operand {
            Operand::Memory(inner) => match **inner {
                Operand::Name(name, offset) => (self.look_up(name)?, offset),
                Operand::Element(name, index) => self.element(name, index)?,
                Operand::Integer(address) => {
                    return Ok(Place::Address(Words::constant(0, 2), address))
                }
                _ => return unsupported(),
            },
            _ => return Err("expected an address in brackets".into()),
        };
        let argument_end = self.argument_bytes.next_multiple_of(4);
        let within = |start: u32, end: u32| {
            let start = u32::try_from(offset)
                .ok()
                .and_then(|offset| offset.checked_add(start));
            let fits = |start: &u32| {
                start.is_multiple_of(bytes.min(4)) && start.saturating_add(bytes) <= end
            };
            let start = start
                .filter(fits)
                .ok_or("the access is misaligned or beyond the parameter")?;
            Ok::<_, String>((start / 4..(start + bytes).div_ceil(4), start % 4))
        };
        Ok(match binding {
            Binding::Register(words) => Place::Address(self.widen(words, near), offset),
            Binding::Passed { first, words } => {
                let (range, byte) = within(0, words * 4)?;
                Place::Passed(
                    range.map(|index| Value::Word(first + index)).collect(),
                    byte,
                )
            }
            Binding::Memory(Space::Param, start) => {
                let (range, byte) = within(start, argument_end)?;
                Place::Arguments(range.map(|index| self.argument_word(index)).collect(), byte)
            }
            variable => {
                let (mut base, start) = self.variable_address(variable)?;
                if let (None, Binding::Memory(Space::Shared, _) | Binding::DynamicShared) =
                    (space, variable)
                {
                    base[1] = WINDOW;
                }
                Place::Address(base, start.wrapping_add(offset))
            }
        })
    }

    /// The address operand and the offset for `opcode`.
    fn address(&mut self, opcode: Opcode, base: Words, offset: i64) -> (Words, i32) {
        let base = match opcode {
            Opcode::Load | Opcode::Store | Opcode::Atomic => base,
            _ => base.first_words(1),
        };
        let has_offset = !matches!(opcode, Opcode::Atomic | Opcode::AtomicShared);
        if has_offset && Instruction::OFFSETS.contains(&offset) {
            return (base, offset as i32);
        }
        (
            self.add(base, Words::constant(offset as u64, base.len())),
            0,
        )
    }

    pub fn load_or_store(
        &mut self,
        stores: bool,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered {
        let ty = modifiers.ty()?;
        let count = match modifiers.one_of(&["v2", "v4"]) {
            Some("v2") => 2,
            Some(_) => 4,
            None => 1,
        };
        let [first, second] = exactly(operands)?;
        let (data, address) = if stores {
            (second, first)
        } else {
            (first, second)
        };
        let items = match data {
            Operand::List(items) => &items[..],
            single => std::slice::from_ref(single),
        };
        let access = match (ty.bytes() * count, ty.is_signed()) {
            _ if items.len() != count as usize => return Err(format!("expected {count} values")),
            (1, false) => Access::U8,
            (1, true) => Access::S8,
            (2, false) => Access::U16,
            (2, true) => Access::S16,
            (4, _) => Access::B32,
            (8, _) => Access::B64,
            (16, _) => Access::B128,
            _ => return Err("a vector has at most 16 bytes".into()),
        };
        let (space, near) = self.space(modifiers);
        let direction = if stores {
            Direction::Store
        } else {
            Direction::Load
        };
        self.ordered(direction, space, modifiers, |this| {
            let place = this.place(address, access.bytes(), (space, near))?;
            if stores {
                let value = this.pack(items, ty)?;
                this.store(space, place, access, value)
            } else {
                let is_extended = count == 1 && matches!(place, Place::Address(..));
                match this.load(space, place, access) {
                    value if is_extended => this.write_extended(&items[0], value, ty.is_signed()),
                    value => this.unpack(items, ty, value),
                }
            }
        })
    }

    fn load(&mut self, space: Option<Space>, place: Place, access: Access) -> Words {
        match place {
            Place::Passed(words, 0) | Place::Arguments(words, 0) => words.into_iter().collect(),
            Place::Passed(words, byte) | Place::Arguments(words, byte) => {
                self.shift_right(false, words[0].into(), (byte * 8).into())
            }
            Place::Address(base, offset) => {
                let opcode = match space {
                    Some(Space::Shared) => Opcode::LoadShared,
                    Some(Space::Param) if self.is_in_kernel() => Opcode::LoadArgument,
                    _ => Opcode::Load,
                };
                let (base, offset) = self.address(opcode, base, offset);
                let value = self.program.group(access.words().into());
                self.push(Op::new(opcode, access as u8, value, &[base]).at(offset));
                value
            }
        }
    }

    fn store(
        &mut self,
        space: Option<Space>,
        place: Place,
        access: Access,
        mut value: Words,
    ) -> Lowered {
        match place {
            Place::Passed(words, byte) => {
                if access.bytes() < 4 {
                    let mask = ((1u32 << (access.bytes() * 8)) - 1) << (byte * 8);
                    let shifted = self.shift_left(value, (byte * 8).into());
                    value = self.merge(mask.into(), shifted, words[0].into());
                }
                self.copy(&words, &value);
            }
            Place::Address(base, offset) if space != Some(Space::Param) || !self.is_in_kernel() => {
                let shared = space == Some(Space::Shared);
                let opcode = if shared {
                    Opcode::StoreShared
                } else {
                    Opcode::Store
                };
                let (base, offset) = self.address(opcode, base, offset);
                self.push(Op::new(opcode, access as u8, value, &[base]).at(offset));
            }
            _ => return Err("a kernel's parameters are read-only".into()),
        }
        Ok(())
    }

    pub fn atomic(
        &mut self,
        has_result: bool,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered {
        let ty = modifiers.ty()?;
        let op = modifiers.take_with(|name| {
            Some(match (name, ty.kind) {
                ("add", Kind::Half(Number::F16)) if ty.is_pair() => AtomicOp::AddF16Pair,
                ("add", Kind::Half(_)) if ty.is_pair() => AtomicOp::AddBf16Pair,
                ("add", Kind::Half(Number::F16)) => AtomicOp::AddF16,
                ("add", Kind::Half(_)) => AtomicOp::AddBf16,
                ("cas", Kind::Bits) if ty.bits == 16 => AtomicOp::CompareExchange16,
                ("add", Kind::Float) => AtomicOp::AddFloat,
                _ if ty.is_real() || ty.bits < 32 => return None,
                _ => integer_update(name, ty)?,
            })
        });
        modifiers.ignore(&["noftz"]);
        let atomic = Atomic {
            op: op.map_or_else(unsupported, Ok)?,
            wide: ty.bits == 64,
        };
        let (space, near) = self.space(modifiers);
        let opcode = match space {
            Some(Space::Shared) => Opcode::AtomicShared,
            Some(Space::Param) => return unsupported(),
            _ => Opcode::Atomic,
        };
        let (d, address, sources) = match operands {
            [d, address, sources @ ..] if has_result => (d, address, sources),
            [address, sources @ ..] => (&Operand::Name("_", 0), address, sources),
            [] => return Err("expected operands".into()),
        };
        let [b, c] = match atomic.op {
            AtomicOp::CompareExchange | AtomicOp::CompareExchange16 => {
                self.sources(sources, [ty; 2])?
            }
            _ => [
                self.sources(sources, [ty])?[0],
                Words::constant(0, ty.words()),
            ],
        };
        let Place::Address(base, offset) = self.place(address, ty.bytes(), (space, near))? else {
            return unsupported();
        };
        self.ordered(Direction::Update, space, modifiers, |this| {
            let (address, _) = this.address(opcode, base, offset);
            let old = this.modified(opcode, atomic.encode(), &[address, b, c]);
            this.write(d, old)
        })
    }

    /// `cp.async`. The copy is made at once, so there is never a group of them to wait for.
    pub fn copy_to_shared(
        &mut self,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered {
        let waits = modifiers
            .one_of(&["commit_group", "wait_group", "wait_all"])
            .is_some();
        let (to, from, size, limit) = match (modifiers.take("async"), operands) {
            (true, _) if waits => return Ok(()),
            (true, [to, from, size, limit @ ..]) if limit.len() <= 1 => {
                (to, from, size, limit.first())
            }
            _ => return unsupported(),
        };
        modifiers.ignore(&["ca", "cg", "shared", "global"]);
        let access = match size.literal(Type::U32) {
            Some(4) => Access::B32,
            Some(8) => Access::B64,
            Some(16) => Access::B128,
            _ => return Err("the size must be 4, 8 or 16".into()),
        };
        let size = Words::from(access.bytes());
        let (Place::Address(to, to_offset), Place::Address(from, from_offset)) = (
            self.place(to, access.bytes(), (Some(Space::Shared), None))?,
            self.place(from, access.bytes(), (Some(Space::Global), None))?,
        ) else {
            return unsupported();
        };
        let copy = |this: &mut Self, access, offset: Words| {
            let offset = this.resize(offset, false, 2);
            let [to, from] = [to, from].map(|base| this.add(base, offset));
            let value = this.load(None, Place::Address(from, from_offset), access);
            this.store(
                Some(Space::Shared),
                Place::Address(to, to_offset),
                access,
                value,
            )
        };
        let Some(limit) = limit else {
            return copy(self, access, 0.into());
        };

        // Only so many bytes may be read, and zeros stand for the rest. A true predicate means none.
        let mut limit = self.read(limit, Type::U32)?;
        if limit[0]
            .word()
            .is_some_and(|word| self.predicates.contains(&word))
        {
            limit = self.select(limit, 0.into(), size);
        }
        let (is_whole, after) = (
            self.compare(Compare::LE, Kind::Bits, size, limit),
            self.program.block(),
        );
        let in_part = self.branch_unless(is_whole);
        copy(self, access, 0.into())?;
        self.jump(after);

        self.block = in_part;
        let zeros = (0..access.words()).map(|_| Value::ZERO).collect();
        self.store(
            Some(Space::Shared),
            Place::Address(to, to_offset),
            access,
            zeros,
        )?;
        let (left, again) = (self.op(Opcode::Mov, &[limit]), self.program.block());
        self.fall_into(again);
        let has_more = self.compare(Compare::NE, Kind::Bits, left, 0.into());
        let done = self.branch_unless(has_more);
        let last = self.sub(left, 1.into());
        copy(self, Access::U8, last)?;
        self.copy(&left, &last);
        self.jump(again);
        self.block = done;
        self.fall_into(after);
        Ok(())
    }
}
