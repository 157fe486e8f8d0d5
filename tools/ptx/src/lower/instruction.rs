// SPDX-License-Identifier: MIT

//! Takes an instruction's name apart, finds what lowers it, and lowers branches.

use vnpu_hw::isa::{Compare, Opcode};

use super::{unsupported, Binding, Lowered, Lowering};
use crate::ir::Words;
use crate::syntax::{Instruction, Kind, Operand, Type};

/// Instructions that may do nothing: hints to caches and profilers, and a sleep, which PTX allows
/// to take no time.
const HINTS: [&str; 6] = [
    "prefetch",
    "prefetchu",
    "applypriority",
    "discard",
    "pmevent",
    "nanosleep",
];

/// A modifier without its `::` qualifier, or `None` if all of it is a hint to a cache. A cluster
/// is one block, so its shared memory is the block's.
fn unqualified(modifier: &str) -> Option<&str> {
    match modifier.split_once("::") {
        Some(("L1" | "L2", _)) => None,
        Some((space @ "shared", "cta" | "cluster") | (space @ "param", "entry" | "func")) => {
            Some(space)
        }
        _ => Some(modifier),
    }
}

/// The parts of an instruction's name after the first. Lowering must take them all.
pub struct Modifiers<'a>(Vec<&'a str>);

impl<'a> Modifiers<'a> {
    pub fn take_with<T>(&mut self, read: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let index = self.0.iter().position(|&part| read(part).is_some())?;
        read(self.0.remove(index))
    }

    pub fn take(&mut self, name: &str) -> bool {
        self.one_of(&[name]).is_some()
    }

    pub fn one_of(&mut self, names: &[&str]) -> Option<&'a str> {
        self.take_with(|part| names.contains(&part).then_some(part))
    }

    /// Takes modifiers that make no difference on this chip.
    pub fn ignore(&mut self, names: &[&str]) {
        self.0.retain(|part| !names.contains(part));
    }

    pub fn ty(&mut self) -> Lowered<Type> {
        self.take_with(Type::parse).map_or_else(unsupported, Ok)
    }
}

/// Exactly `N` operands.
pub fn exactly<'a, const N: usize>(operands: &'a [Operand<'a>]) -> Lowered<&'a [Operand<'a>; N]> {
    operands
        .try_into()
        .map_err(|_| format!("expected {N} operands, found {}", operands.len()))
}

impl<'a> Lowering<'a> {
    pub fn instruction(&mut self, instruction: &'a Instruction<'a>) -> Lowered {
        let mut parts = instruction.name.split('.');
        let name = parts.next().unwrap_or_default();
        let modifiers = &mut Modifiers(parts.filter_map(unqualified).collect());
        let operands = match &instruction.operands[..] {
            [rest @ .., _policy] if instruction.name.contains(".L2::cache_hint") => rest,
            operands => operands,
        };
        match name {
            _ if HINTS.contains(&name) => return Ok(()),
            "createpolicy" => {
                let d = operands.first().ok_or("expected operands")?;
                return self.write(d, Words::constant(0, 2));
            }
            "bra" | "ret" | "exit" | "trap" => self.leave(name, modifiers, operands),
            "brx" => self.branch_by_index(modifiers, operands),
            "mov" => self.mov(modifiers, operands),
            "cvt" => self.convert(modifiers, operands),
            "setp" | "set" => self.set(name, modifiers, operands),
            "ld" | "ldu" | "st" => self.load_or_store(name == "st", modifiers, operands),
            "atom" | "red" => self.atomic(name == "atom", modifiers, operands),
            "cp" => self.copy_to_shared(modifiers, operands),
            "cvta" => self.convert_address(modifiers, operands),
            "isspacep" => self.test_address(modifiers, operands),
            "match" => self.match_lanes(modifiers, operands),
            "redux" => self.reduce(modifiers, operands),
            "bar" | "barrier" => self.barrier(modifiers, operands),
            "membar" | "fence" => self.fence(modifiers),
            "shfl" => self.shuffle(modifiers, operands),
            "vote" | "activemask" => self.vote(name, modifiers, operands),
            _ => {
                let ty = modifiers.ty()?;
                let (d, sources) = operands.split_first().ok_or("expected operands")?;
                let result = match ty.kind {
                    _ if matches!(name, "selp" | "slct") => {
                        self.integer(name, ty, modifiers, sources)
                    }
                    Kind::Float => self.float(name, ty, modifiers, sources),
                    Kind::Half(number) => self.half(name, (ty, number), modifiers, sources),
                    _ => self.integer(name, ty, modifiers, sources),
                }?;
                self.write(d, result)
            }
        }?;
        match modifiers.0.first() {
            Some(modifier) => Err(format!("`.{modifier}` is not supported here")),
            None => Ok(()),
        }
    }

    /// `brx.idx`. An index beyond the list traps.
    fn branch_by_index(
        &mut self,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered {
        modifiers.ignore(&["idx", "uni"]);
        let [index, Operand::Name(list, 0)] = exactly(operands)? else {
            return unsupported();
        };
        let index = self.read(index, Type::U32)?;
        let labels = self
            .in_scope(|scope| scope.targets.get(list).copied())
            .ok_or("expected the name of `.branchtargets`")?;
        self.count_statements(labels.len())?;
        for (number, label) in (0..).zip(labels) {
            let is_it = self.compare(Compare::EQ, Kind::Bits, index, Words::constant(number, 1));
            let otherwise = self.branch_unless(is_it);
            self.leave("bra", modifiers, std::slice::from_ref(label))?;
            self.block = otherwise;
        }
        self.trap();
        Ok(())
    }

    fn leave(
        &mut self,
        name: &str,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered {
        modifiers.ignore(&["uni"]);
        let target = match (name, operands) {
            ("bra", [label]) => match self.named(label)? {
                Binding::Label(block) => block,
                _ => return Err("the target is not a label".into()),
            },
            ("ret", []) => self.call.after,
            ("exit" | "trap", []) => {
                if name == "trap" {
                    self.effect(Opcode::Trap, 0, &[]);
                }
                self.program.block()
            }
            _ => return Err("wrong number of operands".into()),
        };
        self.jump(target);
        Ok(())
    }
}
