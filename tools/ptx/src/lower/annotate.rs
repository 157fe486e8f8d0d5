// SPDX-License-Identifier: MIT

//! Adds the checker's [notes](crate::notes) while a kernel is lowered.

use std::collections::HashMap;

use vnpu_hw::isa::{Exchange, Opcode};

use super::{Binding, Lowering};
use crate::depot::{array_end, DEPOT};
use crate::ir::{Op, Words};
use crate::notes::{self, Access, Note, Scope, Storage, Strength};
use crate::syntax::{Instruction, Kind, Operand, Space, Statement, Type, Variable};

/// The state of annotating a kernel.
#[derive(Default)]
pub struct Annotator<'a> {
    pub variables: Vec<notes::Variable>,
    /// The place of each in `variables`.
    places: HashMap<notes::Variable, u32>,
    /// The variable that was last declared at each offset of each space.
    declared: HashMap<(u8, u32), u32>,
    /// The size of each array in the depot of each function, by its offset.
    arrays: HashMap<&'a str, HashMap<i64, u32>>,
}

impl Annotator<'_> {
    fn add(&mut self, name: &str, storage: Storage, bytes: u32) -> u32 {
        let variable = notes::Variable {
            name: name.into(),
            storage,
            bytes,
        };
        *self.places.entry(variable).or_insert_with_key(|variable| {
            self.variables.push(variable.clone());
            self.variables.len() as u32 - 1
        })
    }
}

/// The key of a variable in [`Annotator::declared`].
fn key(binding: Binding) -> Option<(u8, u32)> {
    match binding {
        Binding::Memory(space, offset) => Some((space as u8, offset)),
        Binding::DynamicShared => Some((u8::MAX, 0)),
        _ => None,
    }
}

/// The register and the offset, if `instruction` takes the address of an array in the depot. LLVM
/// always does that in this one way, and adds any index afterwards.
fn array_start<'a>(instruction: &'a Instruction<'a>) -> Option<(&'a Operand<'a>, i64)> {
    match (instruction.name, &instruction.operands[..]) {
        ("add.u64", [d, Operand::Name("%SP" | "%SPL", 0), Operand::Integer(offset)]) => {
            Some((d, *offset))
        }
        _ => None,
    }
}

/// Whether `operand` is a fixed place in the depot, where unoptimised code keeps its variables.
fn is_in_depot(operand: &Operand<'_>) -> bool {
    matches!(operand, Operand::Memory(it) if matches!(**it, Operand::Name("%SP" | "%SPL", _)))
}

/// The arrays in the depot of the function with this `body`. Each reaches to the start of the next,
/// unless a pragma gives its size.
fn arrays(body: &[Statement<'_>]) -> HashMap<i64, u32> {
    fn scan(body: &[Statement<'_>], bounds: &mut Vec<i64>) {
        for statement in body {
            match statement {
                Statement::Scope(inner) => scan(inner, bounds),
                Statement::Instruction(it) => bounds.extend(array_start(it).map(|it| it.1)),
                Statement::Variable(it) if it.name.starts_with(DEPOT) => {
                    bounds.push(it.bytes.into())
                }
                Statement::Pragma(text) => bounds.extend(array_end(text)),
                _ => {}
            }
        }
    }
    let mut bounds = Vec::new();
    scan(body, &mut bounds);
    bounds.sort_unstable();
    bounds.dedup();
    let size = |pair: &[i64]| Some((pair[0], pair[1].checked_sub(pair[0])?.try_into().ok()?));
    bounds.windows(2).filter_map(size).collect()
}

fn scope(has: impl Fn(&str) -> bool) -> Scope {
    if has("cta") {
        Scope::Block
    } else {
        Scope::Device
    }
}

impl<'a> Lowering<'a> {
    /// Remembers which variable is at `binding`.
    pub fn note_variable(&mut self, variable: &Variable<'_>, binding: Binding) {
        let (Some(annotator), Some(key)) = (&mut self.annotator, key(binding)) else {
            return;
        };
        let storage = match variable.space {
            Space::Global if variable.is_constant => Storage::Constant,
            Space::Global => Storage::Global,
            Space::Shared if variable.is_external => Storage::DynamicShared,
            Space::Shared => Storage::Shared,
            _ if variable.name.starts_with(DEPOT) => Storage::Frame,
            _ => Storage::Private,
        };
        let index = annotator.add(variable.name, storage, variable.bytes);
        annotator.declared.insert(key, index);
    }

    /// The address of the variable at `binding`, which is `base` plus `offset`, in the same form.
    pub fn note_address(&mut self, binding: Binding, base: Words, offset: i64) -> (Words, i64) {
        let declared = |it: &Annotator<'_>| it.declared.get(&key(binding)?).copied();
        match self.annotator.as_ref().and_then(declared) {
            Some(variable) => {
                let address = self.add(base, Words::constant(offset as u64, 2));
                (self.marked(address, variable), 0)
            }
            None => (base, offset),
        }
    }

    /// A copy of `address` that is noted as that of `variable`. It is made by a permutation that
    /// moves no byte, because the optimiser would remove a plain copy.
    fn marked(&mut self, address: Words, variable: u32) -> Words {
        let low = self.program.group(1);
        let sources = [address[0].into(), 0.into(), 0x3210.into()];
        self.push_noted(
            Op::new(Opcode::Permute, 0, low, &sources),
            Note::Address(variable),
        );
        [low[0], address[1]].into()
    }

    fn push_noted(&mut self, op: Op, note: Note) {
        let outer = std::mem::replace(&mut self.note, note);
        self.push(op);
        self.note = outer;
    }

    /// Emits an instruction that only carries `note`: a meeting of no lanes.
    fn marker(&mut self, note: Note) {
        let nothing = Exchange::Nothing.encode();
        let op = Op::new(Opcode::WarpSync, nothing, Words::NONE, &[0.into()]);
        self.push_noted(op, note);
    }

    /// Follows one of the pragmas by which OpenCL's built-in functions say what PTX cannot.
    pub fn note_pragma(&mut self, text: &str) {
        match text {
            _ if self.annotator.is_none() => {}
            "vnpu global unordered" => self.marker(Note::GlobalUnordered),
            "vnpu shared unordered" => self.marker(Note::SharedUnordered),
            "vnpu device fence" => self.marker(Note::Fence(Scope::Device)),
            _ => {}
        }
    }

    /// Lowers `instruction` with its notes.
    pub fn annotated(&mut self, instruction: &'a Instruction<'a>) -> super::Lowered {
        let Some(annotator) = &mut self.annotator else {
            return self.instruction(instruction);
        };
        if let Some((d, offset)) = array_start(instruction) {
            let (name, body) = (self.call.function.name, &self.call.function.body);
            let find = || arrays(body);
            let arrays = annotator.arrays.entry(name).or_insert_with(find);
            if let Some(&bytes) = arrays.get(&offset) {
                let variable = annotator.add("", Storage::Private, bytes);
                let ty = Type::new(Kind::Unsigned, 64);
                let depot = self.read(&instruction.operands[1], ty)?;
                let address = self.add(depot, Words::constant(offset as u64, 2));
                let address = self.marked(address, variable);
                return self.write(d, address);
            }
        }

        let has = |modifier: &str| instruction.name.split('.').any(|it| it == modifier);
        let access = |strength| {
            Note::Access(Access {
                strength,
                scope: scope(has),
                acquires: has("acquire") || has("acq_rel"),
                releases: has("release") || has("acq_rel"),
                elements: if has("v4") {
                    4
                } else {
                    1 + u8::from(has("v2"))
                },
            })
        };
        self.note = match instruction.name.split('.').next().unwrap_or_default() {
            _ if instruction.operands.iter().any(is_in_depot) => Note::None,
            "atom" | "red" => access(Strength::Atomic),
            "ld" | "st" if has("volatile") => access(Strength::Volatile),
            "ld" | "st" if has("relaxed") || has("acquire") || has("release") => {
                access(Strength::Atomic)
            }
            "ld" | "st" => access(Strength::Plain),
            "barrier" if !has("aligned") => Note::UnalignedBarrier,
            "membar" | "fence" => {
                self.marker(Note::Fence(scope(has)));
                Note::None
            }
            _ => Note::None,
        };
        let lowered = self.instruction(instruction);
        self.note = Note::None;
        lowered
    }
}
