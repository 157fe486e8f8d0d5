// SPDX-License-Identifier: MIT

//! The instructions of a kernel that access memory, decoded once.

use vnpu_hw::isa::{self, Atomic, AtomicOp, Form, Instruction, Opcode};
use vnpu_ptx::notes::{Access, Note, Strength};

use crate::objects::Area;
use crate::{Action, Job};

/// What an instruction does to memory.
#[derive(Clone, Copy)]
pub struct Site {
    pub action: Action,
    pub size: isa::Access,
    pub atomic: Option<Atomic>,
    /// The area, unless the address is generic.
    pub area: Option<Area>,
    pub offset: i32,
    pub note: Access,
    /// Whether the source makes this access. A spill is the compiler's own.
    pub is_in_source: bool,
}

impl Site {
    fn decode(instruction: Instruction, note: Note) -> Option<Self> {
        let (opcode, modifier) = (instruction.opcode()?, instruction.modifier());
        let (action, atomic, width) = match opcode.form() {
            Form::Load(width) => (Action::Read, None, width),
            Form::Store(width) => (Action::Write, None, width),
            Form::Atomic(width) => (Action::Atomic, Atomic::decode(modifier), width),
            _ => return None,
        };
        let is_in_source = note != Note::None;
        let mut note = match note {
            Note::Access(access) => access,
            _ => Access::PLAIN,
        };
        if atomic.is_some() {
            note.strength = Strength::Atomic;
        }
        Some(Self {
            action,
            size: atomic
                .map(Atomic::access)
                .or(isa::Access::decode(modifier))?,
            atomic,
            area: match opcode {
                Opcode::LoadArgument => Some(Area::Parameters),
                _ => (width == 1).then_some(Area::Shared),
            },
            offset: atomic.map_or(instruction.offset(), |_| 0),
            note,
            is_in_source,
        })
    }

    /// The site of each instruction that has one.
    pub fn all(job: &Job<'_>) -> Vec<Option<Self>> {
        let code = job.kernel.code.iter().zip(&job.kernel.notes.instructions);
        let mut sites: Vec<_> = code
            .map(|(&word, &note)| Self::decode(Instruction(word), note))
            .collect();
        // A loop of compare-and-swap starts from a plain read, whose value is only a guess.
        let mut next: Option<Self> = None;
        for site in sites
            .iter_mut()
            .rev()
            .flatten()
            .filter(|it| it.is_in_source)
        {
            let swap = next.filter(|it| {
                it.atomic
                    .is_some_and(|it| it.op == AtomicOp::CompareExchange)
            });
            if site.action == Action::Read && swap.is_some_and(|swap| swap.size == site.size) {
                site.note.strength = Strength::Atomic;
            }
            next = Some(*site);
        }
        sites
    }

    pub fn bytes(&self) -> usize {
        self.size.bytes() as usize
    }

    pub fn words(&self) -> usize {
        self.size.words().into()
    }
}
