// SPDX-License-Identifier: MIT

//! Moves variables that found no register to local memory.

use std::collections::HashMap;
use std::ops::Range;

use vnpu_hw::isa::{Access, LaunchWord, Opcode, ThreadWord};

use crate::ir::{Op, Program, Words, FRAME_BYTES};

/// Where a program's spills are.
pub enum Area {
    /// In the frame at this address. Each lane's word is then far from the next lane's.
    Frame(Words),
    /// After the frames of all the block's `threads`, in rows of one word of each thread, so that a
    /// warp needs only one access. The thread's word of the first row is at `first`.
    Rows { first: Words, threads: Words },
}

fn literal(program: &mut Program, value: u32, ops: &mut Vec<Op>) -> Words {
    let word = program.group(1);
    ops.push(Op::literal(word[0], value));
    word
}

impl Area {
    /// Adds what finds the area to the program's entry. Constants are past the pool by now.
    pub fn new(program: &mut Program) -> Self {
        if !program.spills_in_rows {
            return Self::Frame(program.frame_pointer());
        }
        let zero = Words::launch_word(LaunchWord::Zero, 0);
        let [x, y, z] = [0, 1, 2].map(|axis| Words::launch_word(LaunchWord::BlockSize, axis));
        let [threads, thread, first] = [1, 1, 2].map(|words| program.group(words));
        let mut ops = Vec::new();
        let four = literal(program, 4, &mut ops);
        ops.extend([
            Op::new(Opcode::Mad, 0, threads, &[x, y, zero]),
            Op::new(Opcode::Mad, 0, threads, &[threads, z, zero]),
            Op::new(
                Opcode::MadWideU,
                0,
                first,
                &[
                    threads,
                    FRAME_BYTES.into(),
                    Words::launch(LaunchWord::Local),
                ],
            ),
            Op::new(Opcode::Thread, ThreadWord::Index as u8, thread, &[]),
            Op::new(Opcode::MadWideU, 0, first, &[thread, four, first]),
        ]);
        program.blocks[0].ops.splice(..0, ops);
        Self::Rows { first, threads }
    }

    /// Sets a word aside in each thread, and returns its offset among that thread's.
    fn reserve(&self, program: &mut Program) -> u32 {
        let bytes = match self {
            Self::Frame(_) => &mut program.frame_bytes,
            Self::Rows { .. } => &mut program.row_bytes,
        };
        *bytes = bytes.next_multiple_of(4) + 4;
        *bytes - 4
    }

    /// Adds a load or a store of `value` at the word with this `offset`.
    fn access(
        &self,
        program: &mut Program,
        opcode: Opcode,
        value: Words,
        offset: u32,
        ops: &mut Vec<Op>,
    ) {
        let (address, offset) = match *self {
            Self::Frame(frame) => (frame, offset),
            Self::Rows { first, .. } if offset == 0 => (first, 0),
            Self::Rows { first, threads } => {
                let (factor, address) = (literal(program, offset, ops), program.group(2));
                ops.push(Op::new(
                    Opcode::MadWideU,
                    0,
                    address,
                    &[factor, threads, first],
                ));
                (address, 0)
            }
        };
        ops.push(Op::new(opcode, Access::B32 as u8, value, &[address]).at(offset as i32));
    }

    /// Moves `groups` here. Each op that names one gets a copy of its own instead.
    pub fn spill(&self, program: &mut Program, groups: Vec<Range<usize>>) {
        let words = groups.into_iter().flatten();
        let slots = HashMap::<_, _>::from_iter(words.map(|word| (word, self.reserve(program))));
        for index in 0..program.blocks.len() {
            let mut ops = Vec::new();
            for mut op in std::mem::take(&mut program.blocks[index].ops) {
                let mut stores = Vec::new();
                for field in 0..4 {
                    let spilled = op.operands[field];
                    let offsets = spilled.iter().filter_map(|value| slots.get(&value.word()?));
                    for (part, &offset) in offsets.enumerate() {
                        if part == 0 {
                            op.operands[field] = program.group(spilled.len());
                        }
                        let copy = op.operands[field][part].into();
                        match field < op.first_source() {
                            true => self.access(program, Opcode::Store, copy, offset, &mut stores),
                            false => self.access(program, Opcode::Load, copy, offset, &mut ops),
                        }
                    }
                }
                ops.push(op);
                ops.append(&mut stores);
            }
            program.blocks[index].ops = ops;
        }
    }
}
