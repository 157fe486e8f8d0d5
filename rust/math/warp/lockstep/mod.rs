// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Lockstep: one dispatch runs an instruction in all the warps of a block.
//!
//! A block goes into lockstep when a round starts with all its threads at one instruction. It stays
//! there through barriers, loops that all threads take, and one level of `if` and `else`. At
//! anything else the warps go back to taking turns, until a round starts with them together again.
//!
//! Most registers then hold an address or a counter that is [affine](vnpu_hw::lockstep::Affine) in
//! the thread's place. Those are computed once for the block (`affine.rs`), and get rows only if
//! something needs them (`registers.rs`). An access through one is a few copies (`access.rs`).
//!
//! Two rules keep this from showing in results:
//!
//! - Only the order of plain accesses to shared memory differs from that of turns. The accesses to
//!   device memory and all atomics keep theirs. So a kernel can tell only by a race in shared memory
//!   or by the clock, and the checker, which always takes turns, sees what the chip will do. Of the
//!   counters, only TLB misses differ, and the instructions of a launch that fails.
//! - Whether a block is in lockstep follows from the values in its registers, never from what is
//!   known of them. That knowledge is lost at a preemption, which must not change even a race.

mod access;
mod active;
mod affine;
mod registers;
mod space;
mod transfer;

use vnpu_hw::isa::{Access, Instruction, Opcode, ThreadWord, LANES};
use vnpu_hw::launch::MAX_WARPS;
use vnpu_hw::loan::Loan;
use vnpu_hw::lockstep::Lockstep;
use vnpu_hw::warp::{members, Core, State, Stop, LINE, LINES, ROWS};

use super::lanes::{All, Lanes, Mask};
use super::simd::Simd;
use super::{control, memory, sync, Flow};
use active::{ballots, branch, reconverge, Active};
use registers::Block;

/// The value of [`Lockstep::meet`] while all lanes are active.
const NOWHERE: u32 = u32::MAX;

/// The bytes of an access in place that take as much of the budget as one instruction.
const BYTES_PER_COST: u32 = 32;

/// What became of an instruction.
enum Outcome {
    Next,
    /// The active lanes go to this instruction. Some may have been left to wait.
    Goto(u32),
    /// As `Next`, after an instruction that took as long as this many others.
    Slow(u32),
    /// The warps have requests for the model.
    Wait,
    /// The block has ended.
    Exit,
    /// It is not done yet: the model is to try [`Core::runs`].
    Runs,
    /// The warps have to take turns. Those in this mask have done the instruction.
    Part(u32),
}

/// Puts the block in lockstep, if it has several whole warps and they are at one instruction.
#[inline(always)]
pub(super) fn begin(state: &mut State) {
    let (count, pc) = (state.threads as usize / LANES, state.warps[0].pc);
    let is_whole = state.threads as usize % LANES == 0 && count > 1;
    let mut warps = state.warps.iter().take(count);
    if is_whole && warps.all(|warp| warp.active == u32::MAX && warp.pc == pc) {
        state.lockstep = Lockstep {
            is_on: 1,
            pc,
            meet: NOWHERE,
            loops: 0,
        };
    }
}

/// Gives each warp its own state back. Those in `done` are past the current instruction.
#[inline(always)]
fn part<S: Simd>(s: S, core: &mut Core, block: &Block, done: u32) {
    core.write_out_all();
    let state = &mut core.state;
    let Lockstep { pc, meet, .. } = state.lockstep;
    for (index, warp) in state.warps.iter_mut().enumerate().take(block.count) {
        let pc = pc.wrapping_add(done.wrapping_shr(index as u32) & 1);
        match warp.active {
            0 => (warp.active, warp.pc, warp.meet) = (u32::MAX, meet, NOWHERE),
            u32::MAX => (warp.pc, warp.meet) = (pc, NOWHERE),
            active => {
                All.fill(s, &mut warp.pcs, meet);
                (warp.ready, warp.pc, warp.meet) = (!active, pc, meet);
            }
        }
    }
    (state.lockstep.is_on, state.current, state.loops) = (0, 0, state.lockstep.loops);
}

/// Runs the block until the step has to stop, or the warps have to take turns.
#[inline(always)]
pub(super) fn run<S: Simd>(
    s: S,
    core: &mut Core,
    loans: &[Loan<'_>],
    allowed: &mut u32,
) -> Result<(), Stop> {
    if core.state.waiting != 0 {
        return Err(Stop::Memory);
    }
    // While requests are served there is no current warp, which tells the model's faults apart.
    core.state.current = 0;
    let block = &Block::of(core);
    let mut is_answered = core::mem::take(&mut core.stop) == Stop::Runs as u32;
    loop {
        if core.state.lockstep.pc >= core.state.lockstep.meet {
            reconverge(&mut core.state, block);
            continue;
        }
        let (Lockstep { pc, meet, .. }, active) = (core.state.lockstep, Active::of(core, block));
        let (line, mut pc, start) = (pc / LINE as u32, pc, pc);
        let outcome = if core::mem::take(&mut is_answered) {
            // The instruction that the model has answered for ends whatever the budget.
            core.state.lockstep.loops = 0;
            access::finish(s, core, block, fetched(core, pc))
                .map_or_else(|| in_some(s, core, block, active, pc), |()| Outcome::Next)
        } else if core.instructions >= *allowed {
            return Err(Stop::Budget);
        } else if pc >= core.state.instructions {
            Outcome::Part(0)
        } else if core.tags[line as usize % LINES] != line.wrapping_add(1) {
            core.pc = pc.into();
            return Err(Stop::Fetch);
        } else {
            // Up to `last`, nothing needs checking between instructions.
            let last = meet.wrapping_sub(1).min(pc | (LINE as u32 - 1));
            match meet {
                NOWHERE => until(
                    &mut pc,
                    last,
                    #[inline(always)]
                    |pc| in_everyone(s, core, block, loans, pc, allowed),
                ),
                _ => until(
                    &mut pc,
                    last,
                    #[inline(always)]
                    |pc| in_some(s, core, block, active, pc),
                ),
            }
        };

        let is_done = !matches!(outcome, Outcome::Runs | Outcome::Part(_));
        let next = pc.wrapping_add(is_done.into());
        active.count(core, next.wrapping_sub(start));
        core.state.lockstep.pc = next;
        match outcome {
            Outcome::Next => {}
            Outcome::Goto(target) => core.state.lockstep.pc = target,
            Outcome::Slow(cost) => *allowed = allowed.saturating_sub(cost),
            Outcome::Wait => {
                core.state.lockstep.loops = 0;
                return Err(Stop::Memory);
            }
            Outcome::Exit if !control::next_block(core) => return Err(Stop::Done),
            Outcome::Exit => (core.state.lockstep.pc, core.state.lockstep.loops) = (0, 0),
            Outcome::Runs => return Err(Stop::Runs),
            Outcome::Part(done) => {
                Active::among(&core.state, done).count(core, 1);
                part(s, core, block, done);
                return Ok(());
            }
        }
    }
}

/// Runs instructions from `pc` on, up to `last` or to one that has another outcome than `Next`.
#[inline(always)]
fn until(pc: &mut u32, last: u32, mut run: impl FnMut(u32) -> Outcome) -> Outcome {
    loop {
        match run(*pc) {
            Outcome::Next if *pc < last => *pc = pc.wrapping_add(1),
            outcome => return outcome,
        }
    }
}

/// An instruction that is in the cache.
#[inline(always)]
fn fetched(core: &Core, pc: u32) -> Instruction {
    Instruction(core.lines.as_flattened()[pc as usize % (LINES * LINE)])
}

/// The widths of its operands.
#[inline(always)]
fn widths(core: &Core, pc: u32) -> [u8; 4] {
    core.widths.as_flattened()[pc as usize % (LINES * LINE)]
}

/// Runs the instruction at `pc` in all the threads.
#[inline(always)]
fn in_everyone<S: Simd>(
    s: S,
    core: &mut Core,
    block: &Block,
    loans: &[Loan<'_>],
    pc: u32,
    allowed: &mut u32,
) -> Outcome {
    let (instruction, active) = (fetched(core, pc), Active::everyone(core, block));
    let Some(opcode) = instruction.opcode() else {
        return Outcome::Part(0);
    };
    if affine::fold(core, block, opcode, instruction).is_some() {
        return Outcome::Next;
    }
    match opcode {
        Opcode::Exit => return Outcome::Exit,
        Opcode::Barrier => {
            let mut votes = 0u32;
            match registers::constant(core, instruction.operand(1)) {
                Some(vote) => votes = (vote >> 31).wrapping_mul(core.state.threads),
                None => ballots(s, core, block, active, instruction, |_, lanes| {
                    votes = votes.wrapping_add(lanes.count_ones())
                }),
            }
            (core.state.last_votes, core.state.lockstep.loops) = (votes, 0);
            return Outcome::Next;
        }
        Opcode::LoadShared | Opcode::StoreShared
            if access::shared(s, core, block, instruction).is_some() =>
        {
            return Outcome::Next
        }
        Opcode::Load | Opcode::Store => {
            if let Some(global) = access::Global::decode(core, instruction) {
                if global.run_in_place(s, core, block, loans).is_some() {
                    // An access to device memory ends a round.
                    core.state.lockstep.loops = 0;
                    *allowed = allowed.saturating_sub(global.asked(core) / BYTES_PER_COST);
                    // The budget is looked at only when the run of instructions ends.
                    return match core.instructions < *allowed {
                        true => Outcome::Next,
                        false => Outcome::Goto(pc.wrapping_add(1)),
                    };
                } else if global.request(s, core, block).is_some() {
                    return Outcome::Runs;
                }
            }
        }
        _ if opcode.only_computes() => {
            registers::compute(s, core, block, opcode, instruction, widths(core, pc));
            return computed(opcode, active);
        }
        _ => {}
    }
    in_some(s, core, block, active, pc)
}

/// The outcome of an instruction that only computes.
#[inline(always)]
fn computed(opcode: Opcode, active: Active) -> Outcome {
    match super::cost(opcode) {
        Some(cost) => Outcome::Slow(cost.wrapping_mul(active.counts[0])),
        None => Outcome::Next,
    }
}

/// Runs the instruction at `pc` in the `active` threads, in the way that works for any of them.
#[inline(always)]
fn in_some<S: Simd>(s: S, core: &mut Core, block: &Block, active: Active, pc: u32) -> Outcome {
    use Opcode::*;
    let instruction = fetched(core, pc);
    let Some(opcode) = instruction.opcode() else {
        return Outcome::Part(0);
    };
    let stays = match opcode {
        Branch | BranchIf | BranchIfNot => return branch(s, core, block, active, pc),
        Load | Store | Atomic | Fence => others_are_finishing(core, pc),
        Thread => instruction.modifier() != ThreadWord::Clock as u8,
        LoadShared | StoreShared | LoadArgument | WarpSync => true,
        _ => opcode.only_computes(),
    };
    if !stays {
        return Outcome::Part(0);
    }
    registers::prepare(s, core, active.warps, instruction, widths(core, pc));
    if opcode.only_computes() {
        registers::compute_some(s, core, active.warps, opcode, instruction);
        return computed(opcode, active);
    }

    let waits = matches!(opcode, Load | Store | Atomic | Fence);
    let (mut done, mut cost) = (0, 0u32);
    for index in members(active.warps) {
        let Some(flow) = in_warp(s, core, block, index, opcode, pc) else {
            return Outcome::Part(done);
        };
        done |= 1u32.wrapping_shl(index as u32);
        match flow {
            Flow::Slow(more) => cost = cost.wrapping_add(more),
            // All its addresses were in shared memory, so the warp's turn would go on.
            Flow::Next if waits => return Outcome::Part(done),
            _ => {}
        }
    }
    match (waits, cost) {
        (true, _) => Outcome::Wait,
        (false, 0) => Outcome::Next,
        (false, _) => Outcome::Slow(cost),
    }
}

/// Runs an instruction that does more than compute in one warp, as its turn would. `None` if it has
/// changed nothing, and needs that turn: to raise a trap, or to wait for other lanes.
#[inline(always)]
fn in_warp<S: Simd>(
    s: S,
    core: &mut Core,
    block: &Block,
    index: usize,
    opcode: Opcode,
    pc: u32,
) -> Option<Flow> {
    let (instruction, base) = (fetched(core, pc), block.row(index, 0));
    let lanes = Mask(core.state.warps[index % MAX_WARPS].active);
    let operands = instruction.rebased(base);
    match opcode {
        Opcode::LoadShared | Opcode::StoreShared if instruction.modifier() == Access::B32 as u8 => {
            let transfer = memory::Transfer::new(opcode, instruction, operands).ok()?;
            if transfer.shared_row(s, core, lanes) {
                return Some(Flow::Next);
            }
        }
        Opcode::WarpSync => {
            let masks = &core.rows[operands[1] % ROWS];
            sync::common_mask(s, masks, All).filter(|_| lanes.0 == u32::MAX)?;
        }
        _ => {}
    }
    let (mut flow, next) = (None, pc.wrapping_add(1));
    core.state.current = index as u32;
    s.apart(
        #[inline(always)]
        || flow = super::act(s, core, lanes, base, opcode, instruction, next).ok(),
    );
    flow
}

/// Whether the lanes that wait, if any, would only end or come to a barrier. If not, warps that
/// have no active lane must go on first, so that their own accesses are served in this round.
#[inline(always)]
fn others_are_finishing(core: &Core, pc: u32) -> bool {
    let meet = core.state.lockstep.meet;
    let finishes = matches!(
        fetched(core, meet).opcode(),
        Some(Opcode::Exit | Opcode::Barrier)
    );
    meet == NOWHERE || meet / LINE as u32 == pc / LINE as u32 && finishes
}
