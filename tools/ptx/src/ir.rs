// SPDX-License-Identifier: MIT

//! The compiler's working form: the chip's instructions, on any number of one-word variables.

use std::ops::{Deref, DerefMut, Range};

use vnpu_hw::isa::{Form, LaunchWord, Opcode, Operand, ThreadWord};

use crate::notes::Note;
use crate::Place;

/// The first constant of every kernel is the distance between threads' frames, which is known last.
pub const FRAME_BYTES: Value = Value::Uniform(Operand::constant(0));

/// The address of the current frame, in a kernel that has shared functions. A call leaves it as it
/// was, so within a function it can count as a value that never changes.
pub const STACK_POINTER: [Value; 2] = [Value::Uniform(Operand(0)), Value::Uniform(Operand(1))];

/// One word of an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// A variable, which is to get a register.
    Word(u32),
    Uniform(Operand),
    Constant(u32),
    /// A register that is set aside for calls. Only copies name one.
    Fixed(u16),
}

impl Value {
    pub const ZERO: Self = Self::Constant(0);
    pub const TRUE: Self = Self::Constant(u32::MAX);

    pub fn word(self) -> Option<usize> {
        match self {
            Self::Word(word) => Some(word as usize),
            _ => None,
        }
    }
}

/// An operand of up to four words, low word first.
#[derive(Clone, Copy, Debug)]
pub struct Words {
    values: [Value; 4],
    len: u8,
}

impl Words {
    pub const NONE: Self = Self {
        values: [Value::ZERO; 4],
        len: 0,
    };

    pub fn constant(bits: u64, words: usize) -> Self {
        let halves = [bits as u32, (bits >> 32) as u32];
        halves
            .into_iter()
            .take(words)
            .map(Value::Constant)
            .collect()
    }

    pub fn launch(word: LaunchWord) -> Self {
        [0, 1]
            .map(|index| Value::Uniform(Operand::launch(word, index)))
            .into()
    }

    /// One word of a launch's value, such as an axis of the block's size.
    pub fn launch_word(word: LaunchWord, index: u16) -> Self {
        Value::Uniform(Operand::launch(word, index)).into()
    }

    /// The value of an operand of one or two words, if it is known.
    pub fn bits(self) -> Option<u64> {
        self.iter()
            .rev()
            .try_fold(0, |high: u64, value| match value {
                Value::Constant(low) => Some(high << 32 | u64::from(*low)),
                _ => None,
            })
    }

    pub fn first_words(self, count: usize) -> Self {
        self.iter().copied().take(count).collect()
    }
}

impl Deref for Words {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        &self.values[..self.len.into()]
    }
}

impl DerefMut for Words {
    fn deref_mut(&mut self) -> &mut [Value] {
        &mut self.values[..self.len.into()]
    }
}

impl FromIterator<Value> for Words {
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Self {
        let mut words = Self::NONE;
        for value in values {
            words.values[usize::from(words.len)] = value;
            words.len += 1;
        }
        words
    }
}

impl<const N: usize> From<[Value; N]> for Words {
    fn from(values: [Value; N]) -> Self {
        values.into_iter().collect()
    }
}

impl From<Value> for Words {
    fn from(value: Value) -> Self {
        [value].into()
    }
}

impl From<u32> for Words {
    fn from(constant: u32) -> Self {
        Value::Constant(constant).into()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Op {
    pub opcode: Opcode,
    pub modifier: u8,
    /// `d`, `a`, `b` and `c`.
    pub operands: [Words; 4],
    pub immediate: i32,
    pub place: Place,
    pub note: Note,
}

impl Op {
    pub fn new(opcode: Opcode, modifier: u8, d: Words, sources: &[Words]) -> Self {
        let mut operands = [d, Words::NONE, Words::NONE, Words::NONE];
        operands[1..=sources.len()].copy_from_slice(sources);
        Self {
            opcode,
            modifier,
            operands,
            immediate: 0,
            place: Place::NONE,
            note: Note::None,
        }
    }

    pub fn mov(to: Value, from: Value) -> Self {
        Self::new(Opcode::Mov, 0, to.into(), &[from.into()])
    }

    pub fn literal(to: Value, bits: u32) -> Self {
        Self::new(Opcode::MovLiteral, 0, to.into(), &[]).at(bits as i32)
    }

    /// Stands for a call of the shared function with this number, until the kernel is linked.
    pub fn call(callee: usize) -> Self {
        Self::new(Opcode::Branch, 0, Words::NONE, &[]).at(callee as i32)
    }

    pub fn callee(&self) -> Option<usize> {
        (self.opcode == Opcode::Branch).then_some(self.immediate as usize)
    }

    /// Stands for the return from a shared function, until the kernel is linked.
    pub fn ret() -> Self {
        Self::new(Opcode::Exit, 0, Words::NONE, &[])
    }

    pub fn is_return(&self) -> bool {
        self.opcode == Opcode::Exit
    }

    pub fn at(self, immediate: i32) -> Self {
        Self { immediate, ..self }
    }

    pub fn placed(self, place: Place) -> Self {
        Self { place, ..self }
    }

    /// The first operand that is read. A store reads `d`; all others write it.
    pub fn first_source(&self) -> usize {
        usize::from(!matches!(self.opcode.form(), Form::Store(_)))
    }

    pub fn sources_mut(&mut self) -> &mut [Words] {
        let first = self.first_source();
        &mut self.operands[first..]
    }

    pub fn reads(&self) -> impl Iterator<Item = usize> + '_ {
        let sources = self.operands[self.first_source()..].iter();
        sources.flat_map(|words| words.iter().filter_map(|value| value.word()))
    }

    pub fn writes(&self) -> impl Iterator<Item = usize> + '_ {
        let results = self.operands[..self.first_source()].iter();
        results.flat_map(|words| words.iter().filter_map(|value| value.word()))
    }

    /// Whether the instruction matters even if nothing reads its result. A load may fault, and
    /// other lanes wait for an exchange.
    pub fn has_effect(&self) -> bool {
        matches!(*self.operands[0], [] | [Value::Fixed(_)])
            || matches!(
                self.opcode.form(),
                Form::Load(_)
                    | Form::Store(_)
                    | Form::Atomic(_)
                    | Form::Exchange
                    | Form::CountedBarrier
            )
    }
}

#[derive(Debug, Default)]
pub struct Block {
    pub ops: Vec<Op>,
    /// Where the last op, a `BranchIf`, goes.
    pub taken: Option<usize>,
    /// Where control goes otherwise. With `None`, the thread ends.
    pub next: Option<usize>,
}

impl Block {
    pub fn successors(&self) -> impl Iterator<Item = usize> {
        self.taken.into_iter().chain(self.next)
    }

    pub fn successors_mut(&mut self) -> impl Iterator<Item = &mut usize> {
        self.taken.iter_mut().chain(&mut self.next)
    }
}

/// The ops that put the thread's number in `thread`, and the address of its local memory in `to`.
pub fn local_memory(thread: Words, to: Words) -> [Op; 2] {
    let sources = [thread, FRAME_BYTES.into(), Words::launch(LaunchWord::Local)];
    [
        Op::new(Opcode::Thread, ThreadWord::Index as u8, thread, &[]),
        Op::new(Opcode::MadWideU, 0, to, &sources),
    ]
}

/// A kernel or a shared function, with the other functions that it calls expanded in place.
#[derive(Debug, Default)]
pub struct Program {
    /// Block 0 is the entry, and nothing branches to it.
    pub blocks: Vec<Block>,
    /// For each variable, the run of variables that must get consecutive registers with it.
    pub groups: Vec<Range<usize>>,
    /// Its local memory in each thread.
    pub frame_bytes: u32,
    /// Whether that is on a stack, because the kernel has shared functions.
    pub has_stack: bool,
    /// Whether spills may be kept apart from the frames, and the bytes of each thread that are.
    pub spills_in_rows: bool,
    pub row_bytes: u32,
}

impl Program {
    /// New variables that get consecutive registers.
    pub fn group(&mut self, words: usize) -> Words {
        let group = self.groups.len()..self.groups.len() + words;
        self.groups.resize(group.end, group.clone());
        group.map(|word| Value::Word(word as u32)).collect()
    }

    pub fn block(&mut self) -> usize {
        self.blocks.push(Block::default());
        self.blocks.len() - 1
    }

    pub fn ops(&self) -> impl Iterator<Item = &Op> {
        self.blocks.iter().flat_map(|block| &block.ops)
    }

    /// One more than the highest register that it names, given the register of each variable.
    pub fn registers_used(&self, registers: &[u16]) -> u16 {
        let named = self.ops().flat_map(|op| op.reads().chain(op.writes()));
        named.map(|word| registers[word] + 1).max().unwrap_or(0)
    }

    /// New variables, and the ops that put the address of the thread's local memory in them.
    pub fn local_memory(&mut self) -> ([Op; 2], Words) {
        let (thread, address) = (self.group(1), self.group(2));
        (local_memory(thread, address), address)
    }

    /// What holds the address of the frame from the entry on.
    pub fn frame_pointer(&mut self) -> Words {
        if self.has_stack {
            return STACK_POINTER.into();
        }
        let (prologue, frame) = self.local_memory();
        self.blocks[0].ops.splice(..0, prologue);
        frame
    }
}
