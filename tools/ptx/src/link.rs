// SPDX-License-Identifier: MIT

//! Joins a kernel and its shared functions into one program, with a stack in local memory.
//!
//! All calls are known, so the chip needs no instruction for them. A call is a branch that leaves
//! its number in [`SITE`], and a return looks that number up with comparisons. Whatever happens to
//! the stack, control stays within the code.
//!
//! Callees are placed before their callers. A warp runs the lanes that are least far along, so
//! those that make a call come back before the others go on.
//!
//! Each function has a window of registers, above those of its callees as far as the limit allows.
//! Where windows overlap, the caller saves what it still needs in its frame.

use std::ops::Range;

use vnpu_hw::isa::{Access, Compare, Opcode, MAX_REGISTERS};

use crate::ir::{self, Op, Program, Value, Words, STACK_POINTER};
use crate::{allocate, flow, Place};

/// The register that tells a function which of its calls to return to. The two below it are the
/// stack pointer.
pub const SITE: Value = Value::Fixed(2);
/// The registers that carry arguments and results.
pub const PASSING: Range<u16> = 3..8;
/// The first register that any function has for its own.
const FIRST_FREE: u32 = PASSING.end as u32;

/// Two registers that hold nothing when a function begins or ends.
const SCRATCH: [Value; 2] = [Value::Word(FIRST_FREE), Value::Word(FIRST_FREE + 1)];

/// What recursion may take of the stack: this many bytes, or this many of its largest frames.
const RECURSION_BYTES: u32 = 16 << 10;
const RECURSION_FRAMES: u32 = 64;

/// What all the frames must allow for.
#[derive(Clone, Copy)]
pub struct Stack {
    pub align: u32,
    /// The bytes below the stack that carry arguments and results.
    pub passing_bytes: u32,
}

/// What its callers have to know of a function.
struct Linked {
    /// The end of the registers that a call changes, unless recursion may change them all.
    top: Option<u32>,
    /// Its frame and the deepest of its callees', apart from recursion.
    stack_bytes: u32,
}

/// A function's place in the joined program.
#[derive(Default)]
struct Part {
    entry: usize,
    /// Its blocks, in order.
    blocks: Vec<usize>,
    /// The block in which it returns, if it does.
    end: Option<usize>,
    /// The block after each call of it.
    sites: Vec<usize>,
}

struct Linker {
    program: Program,
    parts: Vec<Part>,
    linked: Vec<Linked>,
    limit: u32,
    stack: Stack,
    is_recursive: bool,
}

/// Joins `functions`, of which the kernel is the last. In the result, each variable stands for the
/// register with its number, and the frame is all of a thread's local memory.
pub fn link(functions: Vec<Program>, limit: u32, stack: Stack) -> Program {
    let calls_back = |(index, function): (usize, &Program)| {
        function.ops().filter_map(Op::callee).any(|to| to >= index)
    };
    let mut linker = Linker {
        program: Program::default(),
        parts: Vec::new(),
        linked: Vec::new(),
        limit: limit.clamp(FIRST_FREE + allocate::MIN_REGISTERS, MAX_REGISTERS),
        stack,
        is_recursive: functions.iter().enumerate().any(calls_back),
    };
    let start = linker.program.block();
    for _ in &functions {
        let entry = linker.program.block();
        linker.parts.push(Part {
            entry,
            blocks: vec![entry],
            ..Part::default()
        });
    }
    let mut spare = 0;
    for function in functions {
        let frame_bytes = linker.add(function);
        let is_kernel = linker.linked.len() == linker.parts.len();
        if linker.linked.last().is_some_and(|it| it.top.is_none()) && !is_kernel {
            spare = RECURSION_BYTES
                .max(spare)
                .max(frame_bytes.saturating_mul(RECURSION_FRAMES));
        }
    }

    let mut order = vec![start];
    for mut part in std::mem::take(&mut linker.parts) {
        if let Some(end) = part.end.filter(|_| !part.sites.is_empty()) {
            linker.program.blocks[end].next =
                Some(linker.go_back(&part.sites, 0, &mut part.blocks));
        }
        linker.program.blocks[start].next = Some(part.entry);
        order.append(&mut part.blocks);
    }
    let mut program = linker.program;
    // The stack grows down from where the next thread's local memory starts.
    let [thread, one] = SCRATCH.map(Words::from);
    let [number, address] = ir::local_memory(thread, stack_pointer());
    let next = Op::new(Opcode::Add, 0, thread, &[thread, one]);
    program.blocks[start].ops = vec![number, Op::literal(one[0], 1), next, address];
    flow::arrange(&mut program, &order);

    let needed = linker.linked.last().map_or(0, |kernel| kernel.stack_bytes);
    let needed = needed.saturating_add(stack.passing_bytes);
    let most = crate::lower::MAX_FRAME_BYTES;
    program.frame_bytes = needed
        .max(needed.saturating_add(spare).min(most))
        .min(2 * most);
    program
}

fn run_of(first: u32, words: u32) -> Words {
    (first..first + words).map(Value::Word).collect()
}

/// The stack pointer, as something that can be written.
fn stack_pointer() -> Words {
    run_of(0, 2)
}

fn move_stack(opcode: Opcode, bytes: u32) -> Vec<Op> {
    let mut ops = Vec::new();
    if bytes != 0 {
        ops.extend([Op::literal(SCRATCH[0], bytes), Op::literal(SCRATCH[1], 0)]);
        ops.push(Op::new(
            opcode,
            0,
            stack_pointer(),
            &[stack_pointer(), SCRATCH.into()],
        ));
    }
    ops
}

/// Gives each variable of `op` the number of its register.
fn rename(op: &mut Op, register: impl Fn(usize) -> u32) {
    for value in op.operands.iter_mut().flat_map(|words| words.iter_mut()) {
        if let Some(word) = value.word() {
            *value = Value::Word(register(word));
        }
    }
}

/// The offset, the size and the registers of each access that saves `registers`, which are in
/// order. Wide accesses are much cheaper, so they take in idle registers below `end`.
fn save_runs(registers: &[u32], end: u32) -> Vec<(u32, Access, Words)> {
    let (mut runs, mut next) = (Vec::new(), 0);
    for &first in registers {
        if first >= next {
            let access = match end - first {
                1 => Access::B32,
                2 | 3 => Access::B64,
                _ => Access::B128,
            };
            next = first + u32::from(access.words());
            runs.push((16 * runs.len() as u32, access, run_of(first, next - first)));
        }
    }
    runs
}

impl Linker {
    /// Adds the next function, and returns the size of its frame.
    fn add(&mut self, mut function: Program) -> u32 {
        let index = self.linked.len();
        let registers = allocate::allocate(&mut function, self.limit - FIRST_FREE);
        let count = function
            .registers_used(&registers)
            .max(SCRATCH.len() as u16);
        let callees = Vec::from_iter(function.ops().filter_map(Op::callee));
        let tops = Vec::from_iter(callees.iter().map(|&it| self.linked.get(it)?.top));
        let below = tops.iter().flatten().fold(FIRST_FREE, |a, &b| a.max(b));
        let base = below.min(self.limit - u32::from(count));
        let end = base + u32::from(count);
        let register = |word: usize| base + u32::from(registers[word]);

        let mut saves = Vec::new();
        for (live, top) in flow::live_across_calls(&function).into_iter().zip(&tops) {
            let mut live = Vec::from_iter(live.into_iter().map(register));
            live.retain(|&register| top.is_none_or(|top| register < top));
            live.sort_unstable();
            saves.push(save_runs(&live, end));
        }
        let save_area = function.frame_bytes.next_multiple_of(16);
        let save_bytes = 16 * saves.iter().map(Vec::len).max().unwrap_or(0) as u32;
        let frame_bytes = (save_area + save_bytes).next_multiple_of(self.stack.align);

        let first = self.program.blocks.len();
        function
            .blocks
            .iter()
            .for_each(|_| _ = self.program.block());
        let place = function
            .ops()
            .map(|op| op.place)
            .find(|&it| it != Place::NONE);
        self.enter(index, frame_bytes, first, place.unwrap_or(Place::NONE));
        let mut saves = saves.into_iter();
        for (number, block) in function.blocks.into_iter().enumerate() {
            let mut at = first + number;
            self.parts[index].blocks.push(at);
            for mut op in block.ops {
                if let Some(callee) = op.callee() {
                    let saves = saves.next().unwrap_or_default();
                    at = self.call(at, callee, save_area, &saves);
                    self.parts[index].blocks.push(at);
                } else if op.is_return() {
                    self.program.blocks[at]
                        .ops
                        .extend(move_stack(Opcode::Add64, frame_bytes));
                    self.parts[index].end = Some(at);
                } else {
                    rename(&mut op, register);
                    self.program.blocks[at].ops.push(op);
                }
            }
            self.program.blocks[at].taken = block.taken.map(|to| first + to);
            self.program.blocks[at].next = block.next.map(|to| first + to);
        }

        let deepest = callees.iter().filter_map(|&it| self.linked.get(it));
        let deepest = deepest.map(|callee| callee.stack_bytes).max();
        self.linked.push(Linked {
            top: tops.iter().all(Option::is_some).then_some(end.max(below)),
            stack_bytes: frame_bytes.saturating_add(deepest.unwrap_or(0)),
        });
        frame_bytes
    }

    /// Makes a function's frame, and goes on at `body`. Without recursion the stack is known to be
    /// large enough. With it, a frame that does not fit traps before anything is stored there.
    fn enter(&mut self, index: usize, frame_bytes: u32, body: usize, place: Place) {
        let entry = self.parts[index].entry;
        let mut ops = move_stack(Opcode::Sub64, frame_bytes);
        if self.is_recursive && frame_bytes != 0 {
            let [room, least] = SCRATCH.map(Words::from);
            ops.extend(ir::local_memory(room, SCRATCH.into()));
            ops.extend([
                Op::new(Opcode::Sub, 0, room, &[run_of(0, 1), room]),
                Op::literal(least[0], self.stack.passing_bytes),
                Op::new(Opcode::SetS, Compare::LT.0, room, &[room, least]),
                Op::new(Opcode::BranchIf, 0, Words::NONE, &[room]),
            ]);
            let overflow = self.program.block();
            let trap = Op::new(Opcode::Trap, 0, Words::NONE, &[]);
            self.program.blocks[overflow].ops.push(trap.placed(place));
            self.program.blocks[entry].taken = Some(overflow);
            self.parts[index].blocks.push(overflow);
        }
        self.program.blocks[entry].ops = ops;
        self.program.blocks[entry].next = Some(body);
    }

    /// Ends the block `at` with a call, and returns the block that it comes back to.
    fn call(
        &mut self,
        at: usize,
        callee: usize,
        area: u32,
        saves: &[(u32, Access, Words)],
    ) -> usize {
        let after = self.program.block();
        for (block, opcode) in [(at, Opcode::Store), (after, Opcode::Load)] {
            for &(offset, access, words) in saves {
                let op = Op::new(opcode, access as u8, words, &[STACK_POINTER.into()]);
                self.program.blocks[block]
                    .ops
                    .push(op.at((area + offset) as i32));
            }
        }
        let Part { entry, sites, .. } = &mut self.parts[callee];
        let number = Op::literal(SITE, sites.len() as u32);
        sites.push(after);
        self.program.blocks[at].ops.push(number);
        self.program.blocks[at].next = Some(*entry);
        after
    }

    /// A block that leads to the one of `sites` whose number is in [`SITE`], given the number of the
    /// `first`. The blocks that are made for this binary search are added to `order`.
    fn go_back(&mut self, sites: &[usize], first: u32, order: &mut Vec<usize>) -> usize {
        if let [only] = *sites {
            return only;
        }
        let (low, high) = sites.split_at(sites.len() / 2);
        let (block, middle) = (self.program.block(), first + low.len() as u32);
        order.push(block);
        let is_low = Words::from(SCRATCH[0]);
        let test = Op::new(Opcode::SetU, Compare::LT.0, is_low, &[SITE.into(), is_low]);
        let branch = Op::new(Opcode::BranchIf, 0, Words::NONE, &[is_low]);
        self.program.blocks[block].ops = vec![Op::literal(is_low[0], middle), test, branch];
        self.program.blocks[block].taken = Some(self.go_back(low, first, order));
        self.program.blocks[block].next = Some(self.go_back(high, middle, order));
        block
    }
}
