// SPDX-License-Identifier: MIT

//! Commands whose addresses are not final, and the plan of the memory that they work in.

use std::sync::Arc;

use vnpu_hw::command::{Command, Place, Product, Tensor};

use crate::attention;

/// Working tensors start on a cache line.
const ALIGNMENT: usize = 64;

/// Marks an address that is a slot's number and an offset. A device address has 48 bits.
const IN_SLOT: u64 = 1 << 63;
const OFFSET_BITS: u32 = 40;

/// Memory whose address is known only when a run starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Slot {
    Input(usize),
    Output(usize),
    /// This many bytes of the arena.
    Working(usize),
    /// These bytes, which lowering computed.
    Table(Arc<Vec<u8>>),
}

/// Stands for the address of the start of a slot.
pub fn slot_address(slot: usize) -> u64 {
    IN_SLOT | (slot as u64) << OFFSET_BITS
}

fn slot_of(address: u64) -> Option<usize> {
    (address & IN_SLOT != 0).then_some(((address & !IN_SLOT) >> OFFSET_BITS) as usize)
}

/// The addresses of a command's tensors, starting with the one that it writes.
fn addresses(command: &mut Command) -> Vec<&mut u64> {
    fn in_memory<const N: usize>(tensors: [&mut Tensor; N]) -> Vec<&mut u64> {
        let tensors = tensors.into_iter().filter(|t| t.place == Place::Memory);
        tensors.map(|tensor| &mut tensor.address).collect()
    }
    fn product(p: &mut Product) -> Vec<&mut u64> {
        let Product {
            dst,
            a,
            b,
            a_zero,
            b_zero,
            scale,
            bias,
            residual,
            ..
        } = p;
        in_memory([dst, a, b, a_zero, b_zero, scale, bias, residual])
    }
    match command {
        Command::Fill(c) => vec![&mut c.dst],
        Command::Pack(c) => vec![&mut c.dst, &mut c.src.address],
        Command::Convert(c) => in_memory([&mut c.dst, &mut c.src]),
        Command::Unary(c) => in_memory([&mut c.dst, &mut c.src]),
        Command::Binary(c) => in_memory([&mut c.dst, &mut c.a, &mut c.b]),
        Command::Ternary(c) => in_memory([&mut c.dst, &mut c.a, &mut c.b, &mut c.c]),
        Command::Reduce(c) => in_memory([&mut c.dst, &mut c.src]),
        Command::Rows(c) => in_memory([&mut c.dst, &mut c.src, &mut c.scale, &mut c.bias]),
        Command::Gather(c) => in_memory([&mut c.dst, &mut c.src, &mut c.lookup.indices]),
        Command::Scatter(c) => in_memory([&mut c.dst, &mut c.src, &mut c.lookup.indices]),
        Command::MatMul(c) => product(&mut c.product),
        Command::MatMulBits(c) => in_memory([
            &mut c.dst,
            &mut c.a,
            &mut c.scale,
            &mut c.bias,
            &mut c.residual,
        ]),
        Command::Conv(c) => product(&mut c.product),
        Command::Pool(c) => in_memory([&mut c.dst, &mut c.src, &mut c.weights, &mut c.bias]),
        Command::Attention(c) => in_memory([
            &mut c.dst,
            &mut c.query,
            &mut c.key,
            &mut c.value,
            &mut c.scale,
            &mut c.bias,
        ]),
        _ => unreachable!("lowering makes no {}", command.name()),
    }
}

/// The slot of each of a command's tensors, starting with the one that it writes.
pub fn slots_of(mut command: Command) -> Vec<Option<usize>> {
    let addresses = addresses(&mut command).into_iter();
    addresses.map(|address| slot_of(*address)).collect()
}

/// The addresses that a run supplies.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bindings {
    pub arena: u64,
    pub tables: u64,
    pub inputs: Vec<u64>,
    pub outputs: Vec<u64>,
}

/// A command, and the index of the node that it is for.
pub type Tagged = (Command, usize);

#[derive(Clone)]
pub struct Program {
    pub commands: Vec<Tagged>,
    pub slots: Vec<Slot>,
    /// Where each working slot is in the arena, and each table in `tables`.
    offsets: Vec<usize>,
    /// What the commands expect at [`Bindings::tables`], back to back.
    pub tables: Vec<Arc<Vec<u8>>>,
    pub arena_size: usize,
    /// The inputs that it reads.
    pub inputs: Vec<usize>,
}

impl Program {
    /// Keeps the commands that lead to an output or to resident memory, and lays out the arena.
    pub fn new(all: &[Tagged], slots: &[Slot]) -> Self {
        let mut needed: Vec<bool> = slots.iter().map(|s| matches!(s, Slot::Output(_))).collect();
        let mut kept = Vec::new();
        let (commands, nodes): (Vec<_>, Vec<_>) = all.iter().copied().unzip();
        for (command, node) in attention::fuse(&commands).into_iter().zip(nodes).rev() {
            let used = slots_of(command);
            if used[0].is_none_or(|written| needed[written]) {
                let used: Vec<usize> = used.into_iter().flatten().collect();
                used.iter().for_each(|&slot| needed[slot] = true);
                kept.push(((command, node), used));
            }
        }
        let (commands, uses): (Vec<_>, Vec<_>) = kept.into_iter().rev().unzip();
        let (mut offsets, arena_size) = lay_out(&uses, slots);
        let (mut slots, mut tables, mut size) = (slots.to_vec(), Vec::new(), 0);
        for (index, slot) in slots.iter_mut().enumerate() {
            if let Slot::Table(bytes) = slot {
                let bytes = std::mem::take(bytes);
                if needed[index] {
                    (offsets[index], size) = (size, size + bytes.len());
                    tables.push(bytes);
                }
            }
        }
        let read = |(slot, needed): (&Slot, bool)| match slot {
            Slot::Input(index) if needed => Some(*index),
            _ => None,
        };
        let inputs = slots.iter().zip(needed).filter_map(read).collect();
        Self {
            commands,
            slots,
            offsets,
            tables,
            arena_size,
            inputs,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.commands.is_empty()
    }

    pub fn has_tables(&self) -> bool {
        self.slots.iter().any(|it| matches!(it, Slot::Table(_)))
    }

    /// The commands with their final addresses.
    pub fn bind(&self, bindings: &Bindings) -> Vec<Tagged> {
        let mut commands = self.commands.clone();
        for address in commands.iter_mut().flat_map(|it| addresses(&mut it.0)) {
            let Some(slot) = slot_of(*address) else {
                continue;
            };
            let start = match self.slots[slot] {
                Slot::Input(index) => bindings.inputs[index],
                Slot::Output(index) => bindings.outputs[index],
                Slot::Working(_) => bindings.arena + self.offsets[slot] as u64,
                Slot::Table(_) => bindings.tables + self.offsets[slot] as u64,
            };
            *address = *address - slot_address(slot) + start;
        }
        // A cache that is given as both an input and an output need not be copied.
        commands.retain(|it| !matches!(it.0, Command::Convert(c) if c.dst == c.src));
        commands
    }
}

/// Gives each working slot the lowest offset that is free from its first use to its last, which
/// keeps the working set in the host's caches. `uses` lists the slots of each command.
fn lay_out(uses: &[Vec<usize>], slots: &[Slot]) -> (Vec<usize>, usize) {
    let mut last_use = vec![0; slots.len()];
    for (time, used) in uses.iter().enumerate() {
        used.iter().for_each(|&slot| last_use[slot] = time);
    }
    let (mut offsets, mut arena_size) = (vec![0; slots.len()], 0);
    // The slots in use, each with its end, in the order of their offsets.
    let mut live: Vec<(usize, usize)> = Vec::new();
    for (time, used) in uses.iter().enumerate() {
        for &slot in used {
            let Slot::Working(size) = slots[slot] else {
                continue;
            };
            if live.iter().any(|&(other, _)| other == slot) {
                continue;
            }
            let size = size.next_multiple_of(ALIGNMENT);
            let (mut start, mut index) = (0, 0);
            while live
                .get(index)
                .is_some_and(|&(next, _)| offsets[next] < start + size)
            {
                start = live[index].1;
                index += 1;
            }
            offsets[slot] = start;
            live.insert(index, (slot, start + size));
            arena_size = arena_size.max(start + size);
        }
        live.retain(|&(slot, _)| last_use[slot] > time);
    }
    (offsets, arena_size)
}

#[cfg(test)]
mod tests {
    use super::*;
    use vnpu_hw::command::{Convert, Type};

    fn copy(from: usize, to: usize) -> Tagged {
        let [src, dst] = [from, to].map(|s| Tensor::strided(slot_address(s), Type::U8, [0; 6]));
        let shape = [1; 6];
        (Convert { shape, dst, src }.into(), 0)
    }

    #[test]
    fn a_chain_alternates_between_two_places() {
        let mut slots = vec![Slot::Input(0)];
        slots.extend(vec![Slot::Working(1000); 20]);
        slots.push(Slot::Output(0));
        let commands: Vec<_> = (0..21).map(|slot| copy(slot, slot + 1)).collect();
        assert_eq!(Program::new(&commands, &slots).arena_size, 2048);
    }

    #[test]
    fn work_that_reaches_no_output_is_dropped() {
        let slots = [
            Slot::Input(0),
            Slot::Input(1),
            Slot::Working(8),
            Slot::Output(0),
        ];
        let program = Program::new(&[copy(0, 2), copy(1, 3)], &slots);
        assert_eq!((program.commands.len(), program.arena_size), (1, 0));
        assert_eq!(program.inputs, [1]);
    }
}
