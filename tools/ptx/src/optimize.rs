// SPDX-License-Identifier: MIT

//! Removes what lowering and PTX leave over: copies, constants, dead code and needless width.
//!
//! clang has done the real optimisation. What pays here is address arithmetic, which PTX does in
//! 64 bits and several steps, and the chip can do in one instruction.

use std::collections::HashMap;

use vnpu_hw::isa::{Instruction, Opcode};

use crate::flow;
use crate::ir::{Op, Program, Value, Words};

pub fn optimize(program: &mut Program) {
    separate_values(program);
    // Each round can narrow an instruction, which lets the next one fold it.
    for _ in 0..3 {
        simplify(program);
        remove_dead_code(program);
    }
}

/// Gives a variable of its own to each value that is overwritten within its block. PTX that is not
/// clang's reuses its registers, and only what is assigned once can be simplified.
fn separate_values(program: &mut Program) {
    for index in 0..program.blocks.len() {
        let mut ops = std::mem::take(&mut program.blocks[index].ops);
        // Lowering writes a register only by copies.
        let copied = |op: &Op| op.writes().next().filter(|_| op.opcode == Opcode::Mov);
        let writes = ops
            .iter()
            .zip(0..)
            .filter_map(|(op, at)| Some((copied(op)?, at)));
        let (last_writes, mut names) = (HashMap::<usize, usize>::from_iter(writes), HashMap::new());
        for (at, op) in ops.iter_mut().enumerate() {
            for value in op
                .sources_mut()
                .iter_mut()
                .flat_map(|words| words.iter_mut())
            {
                *value = *value
                    .word()
                    .and_then(|word| names.get(&word))
                    .unwrap_or(value);
            }
            match copied(op) {
                Some(word) if last_writes[&word] > at => {
                    op.operands[0] = program.group(1);
                    names.insert(word, op.operands[0][0]);
                }
                Some(word) => _ = names.remove(&word),
                None => {}
            }
        }
        program.blocks[index].ops = ops;
    }
}

/// What is known of the variables that are assigned once, and so mean the same everywhere.
struct Facts {
    assigned_once: Vec<bool>,
    reads: Vec<u32>,
    /// The op that writes each, if it reads only values that never change.
    definitions: Vec<Option<Box<Op>>>,
}

impl Facts {
    fn definition(&self, value: Value, opcode: Opcode) -> Option<&Op> {
        self.definitions[value.word()?]
            .as_deref()
            .filter(|op| op.opcode == opcode)
    }

    /// The op with this opcode that writes exactly `words`, if nothing else reads them.
    fn only_use(&self, words: Words, opcode: Opcode) -> Option<&Op> {
        let op = self.definition(words[0], opcode)?;
        let unshared = op.writes().all(|word| self.reads[word] <= 1);
        (*op.operands[0] == *words && unshared).then_some(op)
    }

    fn learn(&mut self, op: &Op) {
        let may_change = matches!(*op.operands[1], [Value::Fixed(_)]);
        if !may_change
            && op
                .reads()
                .chain(op.writes())
                .all(|word| self.assigned_once[word])
        {
            op.writes()
                .for_each(|word| self.definitions[word] = Some(Box::new(*op)));
        }
    }

    /// The widening multiply that takes `wide` as a one-word operand, if it is an extended word.
    fn widening(&self, wide: Words) -> Option<Opcode> {
        let sign = self.definition(wide[1], Opcode::ShrS);
        if wide[1] == Value::ZERO {
            Some(Opcode::MadWideU)
        } else {
            let is_sign =
                |op: &&Op| op.operands[1][0] == wide[0] && op.operands[2].bits() == Some(31);
            sign.filter(is_sign).map(|_| Opcode::MadWideS)
        }
    }

    /// A cheaper op with the same result, made from those that feed this one.
    fn combine(&self, op: &Op) -> Option<Op> {
        let [d, a, b, _] = op.operands;
        let fuse = |multiply| {
            [(a, b), (b, a)].into_iter().find_map(|(product, addend)| {
                let [_, x, y, z] = self.only_use(product, multiply)?.operands;
                (z.bits() == Some(0)).then(|| Op::new(multiply, 0, d, &[x, y, addend]))
            })
        };
        match op.opcode {
            Opcode::Add => fuse(Opcode::Mad),
            Opcode::Add64 => fuse(Opcode::MadWideU).or_else(|| fuse(Opcode::MadWideS)),
            Opcode::Shl64 => {
                let factor = 1u32 << b.bits().filter(|&shift| shift < 31)?;
                let sources = [a[0].into(), factor.into(), Words::constant(0, 2)];
                Some(Op::new(self.widening(a)?, 0, d, &sources))
            }
            Opcode::LoadShared | Opcode::StoreShared => {
                let [_, x, y, _] = self.only_use(a, Opcode::Add)?.operands;
                let (base, offset) = y.bits().map(|y| (x, y)).or(x.bits().map(|x| (y, x)))?;
                let offset = op.immediate.wrapping_add(offset as i32);
                let folded = Op::new(op.opcode, op.modifier, d, &[base]).at(offset);
                Instruction::OFFSETS
                    .contains(&offset.into())
                    .then_some(folded)
            }
            _ => None,
        }
    }
}

/// The result of an op that does not have to run: a constant, or one of its operands.
fn fold(op: &Op) -> Option<Words> {
    use Opcode::*;
    const ONES: Option<u64> = Some(u32::MAX as u64);
    let [d, a, b, c] = op.operands;
    let constant = |bits| Words::constant(bits, d.len());
    Some(match (op.opcode, a.bits(), b.bits()) {
        (Add | Add64, Some(x), Some(y)) => constant(x.wrapping_add(y)),
        (Sub | Sub64, Some(x), Some(y)) => constant(x.wrapping_sub(y)),
        (And, Some(x), Some(y)) => constant(x & y),
        (Or, Some(x), Some(y)) => constant(x | y),
        (Xor, Some(x), Some(y)) => constant(x ^ y),
        (MinU, Some(x), Some(y)) => constant(x.min(y)),
        (Shl, Some(x), Some(y)) => constant(x << y.min(32)),
        (ShrU, Some(x), Some(y)) => constant(x >> y.min(32)),
        (ShrS, Some(x), Some(y)) => constant((x as i32 >> y.min(31)) as u64),
        (Add | Add64 | Sub | Sub64 | Or | Xor, _, Some(0)) | (And, _, ONES) => a,
        (Shl | ShrU | ShrS | Shl64 | ShrU64 | ShrS64, _, Some(0)) => a,
        (Add | Add64 | Or | Xor, Some(0), _) | (And, ONES, _) => b,
        (And, Some(0), _) | (And, _, Some(0)) => constant(0),
        (Mad, Some(0), _) | (Mad, _, Some(0)) => c,
        (Shl64, _, Some(32)) => [Value::ZERO, a[0]].into(),
        (ShrU64, _, Some(32)) => [a[1], Value::ZERO].into(),
        _ => return None,
    })
}

fn count_reads(program: &Program) -> Vec<u32> {
    let mut reads = vec![0; program.groups.len()];
    program
        .ops()
        .flat_map(Op::reads)
        .for_each(|word| reads[word] += 1);
    reads
}

fn simplify(program: &mut Program) {
    let mut facts = Facts {
        assigned_once: flow::lives(program)
            .iter()
            .map(flow::Life::is_assigned_once)
            .collect(),
        reads: count_reads(program),
        definitions: vec![None; program.groups.len()],
    };
    for block in &mut program.blocks {
        for mut op in std::mem::take(&mut block.ops) {
            for value in op
                .sources_mut()
                .iter_mut()
                .flat_map(|words| words.iter_mut())
            {
                if let Some(copy) = facts.definition(*value, Opcode::Mov) {
                    let source = copy.operands[1][0];
                    if let (Some(from), Some(to)) = (value.word(), source.word()) {
                        facts.reads[to] += facts.reads[from].min(2) - 1;
                    }
                    *value = source;
                }
            }
            let start = block.ops.len();
            match fold(&op) {
                // Lowering gives each op new variables, so the copies cannot overlap.
                Some(result) => {
                    let copies = op.operands[0].iter().zip(result.iter());
                    block
                        .ops
                        .extend(copies.map(|(&to, &from)| Op::mov(to, from)));
                }
                None => block.ops.push(facts.combine(&op).unwrap_or(op)),
            }
            for made in &mut block.ops[start..] {
                (made.place, made.note) = (op.place, op.note);
                facts.learn(made);
            }
        }
    }
}

/// The op that computes only the low word of this one's result.
fn narrow(op: &Op) -> Option<Op> {
    let opcode = match op.opcode {
        Opcode::Add64 => Opcode::Add,
        Opcode::Sub64 => Opcode::Sub,
        Opcode::Shl64 => Opcode::Shl,
        Opcode::MadWideU | Opcode::MadWideS => Opcode::Mad,
        _ => return None,
    };
    Some(Op {
        opcode,
        operands: op.operands.map(|words| words.first_words(1)),
        ..*op
    })
}

fn remove_dead_code(program: &mut Program) {
    let mut writers = vec![Vec::new(); program.groups.len()];
    let mut pending = Vec::new();
    for op in program.ops() {
        if op.has_effect() {
            pending.extend(op.reads());
        } else {
            op.writes().for_each(|word| writers[word].push(op));
        }
    }
    let mut needed = vec![false; program.groups.len()];
    while let Some(word) = pending.pop() {
        if !std::mem::replace(&mut needed[word], true) {
            for &op in &writers[word] {
                let low_word_only = narrow(op).filter(|_| op.writes().next() == Some(word));
                pending.extend(low_word_only.as_ref().unwrap_or(op).reads());
            }
        }
    }
    for block in &mut program.blocks {
        block.ops.retain_mut(|op| {
            if op.writes().nth(1).is_some_and(|high| !needed[high]) {
                *op = narrow(op).unwrap_or(*op);
            }
            op.has_effect() || op.writes().any(|word| needed[word])
        });
    }
}
