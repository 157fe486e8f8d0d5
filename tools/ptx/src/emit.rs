// SPDX-License-Identifier: MIT

//! The last steps: operands in the forms that the chip can name, then instruction words.

use vnpu_hw::isa::{Instruction, LaunchWord, Opcode, Operand, MAX_CONSTANTS};

use crate::ir::{Op, Program, Value, Words};
use crate::notes::Note;
use crate::Place;

/// Makes every operand a run of registers or of uniform words, adding to the constant pool.
pub fn legalize(program: &mut Program, pool: &mut Vec<u32>) {
    for index in 0..program.blocks.len() {
        let mut ops = Vec::new();
        for mut op in std::mem::take(&mut program.blocks[index].ops) {
            if op.opcode == Opcode::Mov {
                ops.push(copy(op.operands[0][0], op.operands[1][0]));
                continue;
            }
            for words in op
                .sources_mut()
                .iter_mut()
                .filter(|words| !words.is_empty())
            {
                if let Some(first) = intern(pool, *words) {
                    let parts = (first.0..).map(|part| Value::Uniform(Operand(part)));
                    *words = parts.take(words.len()).collect();
                } else if !is_run(program, *words) {
                    let run = program.group(words.len());
                    ops.extend(
                        run.iter()
                            .zip(words.iter())
                            .map(|(&to, &from)| copy(to, from)),
                    );
                    *words = run;
                }
            }
            ops.push(op);
        }
        program.blocks[index].ops = ops;
    }
}

fn copy(to: Value, from: Value) -> Op {
    match from {
        Value::Constant(bits) => Op::literal(to, bits),
        _ => Op::mov(to, from),
    }
}

/// Where `words` are among the uniform operands, if they are constant and the pool has room.
fn intern(pool: &mut Vec<u32>, words: Words) -> Option<Operand> {
    let constants = words
        .iter()
        .map(|&value| Words::from(value).bits().map(|bits| bits as u32));
    let constants: Vec<u32> = constants.collect::<Option<_>>()?;
    if matches!(constants[..], [0] | [0, 0]) {
        return Some(Operand::launch(LaunchWord::Zero, 0));
    }
    let known = pool[1..]
        .windows(constants.len())
        .position(|run| run == constants);
    let index = known.map_or(pool.len(), |index| index + 1);
    if index + constants.len() > MAX_CONSTANTS as usize {
        return None;
    } else if known.is_none() {
        pool.extend(constants);
    }
    Some(Operand::constant(index as u16))
}

fn is_run(program: &Program, words: Words) -> bool {
    words
        .iter()
        .zip(0..)
        .all(|(&value, index)| match (words[0], value) {
            (Value::Word(first), Value::Word(word)) => {
                word == first + index && program.groups[first as usize].contains(&(word as usize))
            }
            (Value::Uniform(first), Value::Uniform(word)) => {
                // Launch words and arguments are not adjacent, so a run stays within one of them.
                word.0 == first.0 + index as u16
            }
            _ => false,
        })
}

/// Encodes the program. Also returns each instruction's place and note, and the number of registers named.
pub fn encode(program: &Program, registers: &[u16]) -> (Vec<u64>, Vec<(Place, Note)>, u16) {
    let operand = |words: Words| match words.first() {
        Some(&Value::Word(word)) => Operand(registers[word as usize]),
        Some(&Value::Fixed(register)) => Operand(register),
        Some(&Value::Uniform(operand)) => operand,
        Some(Value::Constant(_)) => unreachable!("constants are in the pool by now"),
        None => Operand(0),
    };
    let plain = |opcode| Instruction::new(opcode, 0, Default::default());
    let only_exits =
        |to: usize| program.blocks[to].ops.is_empty() && program.blocks[to].next.is_none();

    let (mut code, mut starts, mut branches) = (Vec::new(), Vec::new(), Vec::new());
    let mut places = Vec::new();
    for (index, block) in program.blocks.iter().enumerate() {
        starts.push(code.len());
        let mut next = block.next;
        for op in &block.ops {
            let operands = op.operands.map(operand);
            let mut opcode = op.opcode;
            if opcode == Opcode::Mov && operands[0] == operands[1] {
                continue;
            } else if let (Opcode::BranchIf, Some(mut taken), Some(other)) =
                (opcode, block.taken, next)
            {
                // Branch to the lower address, unless that is the next one: lanes that go to
                // the higher one are to wait there, and need no instruction to get there.
                if taken == index + 1 || other < taken && other != index + 1 {
                    (opcode, taken, next) = (Opcode::BranchIfNot, other, Some(taken));
                }
                branches.push((code.len(), taken));
            }
            code.push(Instruction::new(opcode, op.modifier, operands).with_immediate(op.immediate));
            places.push((op.place, op.note));
        }
        match next {
            Some(to) if to == index + 1 => {}
            Some(to) if !only_exits(to) => {
                branches.push((code.len(), to));
                code.push(plain(Opcode::Branch));
            }
            _ => code.push(plain(Opcode::Exit)),
        }
        places.resize(code.len(), (Place::NONE, Note::None));
    }
    for (at, to) in branches {
        code[at] = code[at].with_immediate(starts[to] as i32);
    }
    let count = program.registers_used(registers);
    (
        code.into_iter().map(|instruction| instruction.0).collect(),
        places,
        count,
    )
}
