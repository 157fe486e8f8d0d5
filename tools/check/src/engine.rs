// SPDX-License-Identifier: MIT

//! The chip's warp interpreter, run one instruction at a time.
//!
//! The interpreter does the arithmetic and chooses which lanes run next. The warps always take
//! turns here, which gives the device's results unless there is a race in shared memory. The
//! interpreter is never shown a memory access, because the checker does those itself.

use vnpu_hw::isa::{Instruction, LaunchWord, Opcode, Operand, Trap, ARGUMENT_OPERANDS, LANES};
use vnpu_hw::launch::Launch;
use vnpu_hw::tile::{Call, Step};
use vnpu_hw::warp::{members, Core, State, Stop, CORE_OFFSET, LINE, LINES};
use vnpu_math::Simd;
use vnpu_ptx::Kernel;
use zerocopy::{FromBytes, FromZeros};

/// The alignment that the interpreter needs of its scratch memory.
const ALIGNMENT: usize = 64;

/// One instruction in some lanes of one warp.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    pub warp: usize,
    pub lanes: u32,
    pub pc: u32,
    pub instruction: Instruction,
    /// The rows of `d`, `a`, `b` and `c`.
    pub rows: [usize; 4],
}

impl Turn {
    /// The number in its block of the thread in `lane`.
    pub fn thread(&self, lane: usize) -> usize {
        self.warp * LANES + lane
    }
}

/// Why the interpreter has stopped.
pub enum Next {
    /// It is about to run this.
    Turn(Turn),
    /// Every warp has had its turn, and the accesses to device memory are due.
    Serve,
    /// The grid is complete, or a thread has trapped.
    End(Option<Trap>),
}

pub struct Engine<'a> {
    code: &'a [u64],
    launch: Launch,
    simd: Simd,
    scratch: Vec<u8>,
    /// Where the aligned part of `scratch` starts.
    start: usize,
}

impl<'a> Engine<'a> {
    pub fn new(kernel: &'a Kernel, launch: Launch, bank: &[u8]) -> Self {
        let scratch = vec![0; ALIGNMENT + CORE_OFFSET + size_of::<Core>()];
        let mut engine = Self {
            code: &kernel.code,
            launch,
            simd: Simd::best(),
            start: scratch.as_ptr().addr().wrapping_neg() % ALIGNMENT,
            scratch,
        };
        let core = engine.core();
        begin(&mut core.state, &launch);
        for thread in 0..launch.threads() {
            let [x, y, z] = place(thread.into(), launch.block);
            let rows = &mut core.threads[thread as usize / LANES];
            for (row, word) in rows.iter_mut().zip([x, y, z, thread]) {
                row[thread as usize % LANES] = word;
            }
        }
        let halves = |address: u64| [address as u32, (address >> 32) as u32];
        let launch_word = |word| Operand::launch(word, 0);
        let arguments = bank
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u32::from_le_bytes)
            .take(ARGUMENT_OPERANDS as usize);
        for (Operand(first), words) in [
            (launch_word(LaunchWord::Data), &halves(launch.data)[..]),
            (launch_word(LaunchWord::Local), &halves(launch.local)),
            (launch_word(LaunchWord::BlockSize), &launch.block),
            (launch_word(LaunchWord::GridSize), &launch.grid),
            (launch_word(LaunchWord::Environment), &launch.environment),
            (Operand::argument(0), &Vec::from_iter(arguments)),
            (Operand::constant(0), &kernel.constants),
        ] {
            for (row, &word) in core.rows[first.into()..].iter_mut().zip(words) {
                *row = [word; LANES];
            }
        }
        engine
    }

    #[inline]
    pub fn core(&mut self) -> &mut Core {
        let core = Core::mut_from_prefix(&mut self.scratch[self.start + CORE_OFFSET..]);
        core.expect("the scratch memory is large and aligned").0
    }

    /// Runs the instruction of the last [`Next::Turn`], if `advance`, and finds what comes next.
    pub fn run(&mut self, advance: bool) -> Next {
        let mut budget = advance.into();
        loop {
            self.simd.run(&mut Call {
                scratch: &mut self.scratch[self.start..],
                carry: &mut FromZeros::new_zeroed(),
                step: &Step::Warps {
                    budget,
                    lockstep: false,
                },
                lent: &[],
                done: false,
            });
            let (code, core) = (self.code, self.core());
            match Stop::decode(core.stop as u8) {
                Some(Stop::Budget) => {
                    let warp = core.state.current as usize;
                    let (pc, lanes) = (core.state.warps[warp].pc, core.state.warps[warp].active);
                    let instruction = Instruction(code[pc as usize]);
                    return Next::Turn(Turn {
                        warp,
                        lanes,
                        pc,
                        instruction,
                        rows: instruction.rebased(warp * core.state.registers as usize),
                    });
                }
                Some(Stop::Fetch) => fetch(core, code, core.pc as usize),
                Some(Stop::Memory) => return Next::Serve,
                Some(Stop::Trap) => return Next::End(Trap::decode(core.trap as u8)),
                Some(Stop::Done | Stop::Runs) | None => return Next::End(None),
            }
            budget -= core.instructions;
        }
    }

    /// Makes the access of `turn` do nothing but wait for [`Next::Serve`], or not even that.
    pub fn disarm(&mut self, turn: &Turn, waits: bool) {
        let (code, core, pc) = (self.code, self.core(), turn.pc as usize);
        fetch(core, code, pc);
        let opcode = if waits { Opcode::Fence } else { Opcode::Mov };
        core.lines[pc / LINE % LINES][pc % LINE] = Instruction::new(opcode, 0, [Operand(0); 4]).0;
    }

    /// Lets the warps that waited for [`Next::Serve`] go on.
    pub fn resume(&mut self) {
        let state = &mut self.core().state;
        members(state.waiting).for_each(|warp| state.warps[warp].pending = 0);
        state.runnable |= std::mem::take(&mut state.waiting);
        state.current = u32::MAX;
    }

    /// Drops the threads of the running block, so that the next block starts.
    pub fn abandon_block(&mut self) {
        let (launch, state) = (self.launch, &mut self.core().state);
        let block = state.block;
        begin(state, &launch);
        (state.block, state.started) = (block, 1);
    }
}

fn begin(state: &mut State, launch: &Launch) {
    state.zero();
    state.grid = launch.grid;
    state.threads = launch.threads();
    state.registers = launch.registers;
    state.shared_bytes = launch.shared_bytes;
    state.instructions = launch.instructions;
}

/// Puts the line that holds `pc` in the instruction cache, unless it is there.
fn fetch(core: &mut Core, code: &[u64], pc: usize) {
    let (number, tag) = (pc / LINE, (pc / LINE) as u32 + 1);
    if std::mem::replace(&mut core.tags[number % LINES], tag) != tag {
        let line = &code[number * LINE..code.len().min((number + 1) * LINE)];
        core.lines[number % LINES][..line.len()].copy_from_slice(line);
    }
}

/// The lanes that `warp` has in a block of this many `threads`.
pub fn lanes_of(warp: usize, threads: u32) -> u32 {
    !u32::MAX.unbounded_shl(threads.saturating_sub((warp * LANES) as u32))
}

/// The x, y and z of thread or block `number` in a block or grid of this `size`.
pub fn place(number: u64, size: [u32; 3]) -> [u32; 3] {
    let [width, height, _] = size.map(u64::from);
    let rows = number / width;
    [number % width, rows % height, rows / height].map(|it| it as u32)
}
