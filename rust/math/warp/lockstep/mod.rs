// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Lockstep: one dispatch runs an instruction in all the warps of a block.
//!
//! A block goes into lockstep when a round starts with all its threads at one instruction. It stays
//! there through barriers, loops that all threads take, and one level of `if` and `else`. At
//! anything else the warps go back to taking turns, until a round starts with them together again.
//!
//! Most registers then hold an address or a counter that is [affine](vnpu_hw::lockstep::Affine) in
//! the thread's place. Those are computed once for the block (`affine.rs`), and get rows only if
//! something needs them (`registers.rs`). An access through one is a few copies (`access.rs`),
//! which in a large page need no help from the model (`lent.rs`).
//!
//! Two rules keep this from showing in results:
//!
//! - Only the order of plain accesses to shared memory differs from that of turns. The accesses to
//!   device memory and all atomics keep theirs. So a kernel can tell only by a race in shared memory
//!   or by the clock, and the checker, which always takes turns, sees what the chip will do.
//! - Whether a block is in lockstep follows from the values in its registers, never from what is
//!   known of them. That knowledge is lost at a preemption, which must not change even a race.

mod access;
mod affine;
mod lent;
mod registers;

use vnpu_hw::isa::{Instruction, Opcode, ThreadWord, LANES};
use vnpu_hw::launch::MAX_WARPS;
use vnpu_hw::loan::Loan;
use vnpu_hw::lockstep::Lockstep;
use vnpu_hw::warp::{members, Core, State, Stop, LINE, LINES, ROWS};

use super::lanes::{All, Lanes, Mask};
use super::simd::Simd;
use super::{control, sync, Flow};
use registers::Block;

/// The value of [`Lockstep::meet`] while all lanes are active.
const NOWHERE: u32 = u32::MAX;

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

/// The threads that run now.
#[derive(Clone, Copy)]
struct Active {
    /// The warps that have any, one bit each.
    warps: u32,
    /// How many warps, and how many lanes.
    counts: [u32; 2],
}

impl Active {
    /// Those of the block's `warps`.
    #[inline(always)]
    fn among(state: &State, warps: u32) -> Self {
        let mut found = Self {
            warps: 0,
            counts: [0; 2],
        };
        for index in members(warps) {
            let lanes = state.warps[index % MAX_WARPS].active;
            if lanes != 0 {
                let [warps, threads] = found.counts;
                found.warps |= 1u32.wrapping_shl(index as u32);
                found.counts = [
                    warps.wrapping_add(1),
                    threads.wrapping_add(lanes.count_ones()),
                ];
            }
        }
        found
    }

    #[inline(always)]
    fn everyone(core: &Core, block: &Block) -> Self {
        Self {
            warps: block.warps,
            counts: [block.count as u32, core.state.threads],
        }
    }

    #[inline(always)]
    fn of(core: &Core, block: &Block) -> Self {
        match core.state.lockstep.meet {
            NOWHERE => Self::everyone(core, block),
            _ => Self::among(&core.state, block.warps),
        }
    }

    /// Adds so many `instructions` to the step's counters.
    #[inline(always)]
    fn count(self, core: &mut Core, instructions: u32) {
        let [warps, lanes] = self.counts.map(|it| it.wrapping_mul(instructions));
        core.instructions = core.instructions.wrapping_add(warps);
        core.active_lanes = core.active_lanes.wrapping_add(lanes);
    }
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
            access::finish(s, core, block, fetched(core, pc))
                .map_or_else(|| by_warp(s, core, block, active, pc), |()| Outcome::Next)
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
            loop {
                let outcome = match meet {
                    NOWHERE => in_everyone(s, core, block, loans, pc, allowed),
                    _ => in_some(s, core, block, active, pc),
                };
                if !matches!(outcome, Outcome::Next) || pc >= last {
                    break outcome;
                }
                pc = pc.wrapping_add(1);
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

/// The active lanes have come to the others, or have jumped past them and now wait in their turn.
#[inline(always)]
fn reconverge(state: &mut State, block: &Block) {
    let Lockstep { pc, meet, .. } = state.lockstep;
    let have_met = pc == meet || meet == NOWHERE;
    for warp in state.warps.iter_mut().take(block.count) {
        warp.active = if have_met { u32::MAX } else { !warp.active };
    }
    state.lockstep.meet = if have_met { NOWHERE } else { pc };
    // No kernel is that long, so the pc is then found to be outside it.
    state.lockstep.pc = meet.min(NOWHERE - 1);
}

/// An instruction that is in the cache.
#[inline(always)]
fn fetched(core: &Core, pc: u32) -> Instruction {
    Instruction(core.lines[pc as usize / LINE % LINES][pc as usize % LINE])
}

/// The widths of its operands.
#[inline(always)]
fn widths(core: &Core, pc: u32) -> [u8; 4] {
    core.widths[pc as usize / LINE % LINES][pc as usize % LINE]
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
        Opcode::LoadShared | Opcode::StoreShared => {
            if access::shared(s, core, block, opcode, instruction).is_some() {
                return Outcome::Next;
            }
        }
        Opcode::Load | Opcode::Store => {
            if access::request(s, core, block, opcode, instruction).is_some() {
                core.runs.is_served = lent::serve(core, loans).is_some().into();
                if access::finish(s, core, block, instruction).is_none() {
                    return Outcome::Runs;
                }
                *allowed = allowed.saturating_sub(core.runs.cost());
                return Outcome::Next;
            }
        }
        _ if opcode.only_computes() => {
            registers::compute(s, core, block, opcode, instruction, widths(core, pc));
            return match super::cost(opcode) {
                Some(cost) => Outcome::Slow(cost.wrapping_mul(block.count as u32)),
                None => Outcome::Next,
            };
        }
        _ => {}
    }
    in_some(s, core, block, active, pc)
}

/// Runs the instruction at `pc` in the `active` threads, in the way that works for any of them.
#[inline(always)]
fn in_some<S: Simd>(s: S, core: &mut Core, block: &Block, active: Active, pc: u32) -> Outcome {
    use Opcode::*;
    let instruction = fetched(core, pc);
    let stays = match instruction.opcode() {
        Some(Branch | BranchIf | BranchIfNot) => return branch(s, core, block, active, pc),
        Some(Load | Store | Atomic | Fence) => others_are_finishing(core, pc),
        Some(Thread) => instruction.modifier() != ThreadWord::Clock as u8,
        Some(LoadShared | StoreShared | LoadArgument | WarpSync) => true,
        opcode => opcode.is_some_and(Opcode::only_computes),
    };
    match stays {
        true => by_warp(s, core, block, active, pc),
        false => Outcome::Part(0),
    }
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

/// Calls `found` with each active warp, and its active lanes in which operand `a` is true.
#[inline(always)]
fn ballots<S: Simd>(
    s: S,
    core: &mut Core,
    block: &Block,
    active: Active,
    instruction: Instruction,
    mut found: impl FnMut(usize, u32),
) {
    // It is a register, since the callers have seen to uniform operands.
    let register = usize::from(instruction.operand(1).0);
    core.write_out(register, active.warps);
    for index in members(active.warps) {
        let lanes = Mask(core.state.warps[index % MAX_WARPS].active);
        found(
            index,
            lanes.ballot(s, &core.rows[block.row(index, register)]),
        );
    }
}

#[inline(always)]
fn branch<S: Simd>(s: S, core: &mut Core, block: &Block, active: Active, pc: u32) -> Outcome {
    let (instruction, meet) = (fetched(core, pc), core.state.lockstep.meet);
    let target = instruction.offset() as u32;
    let (is_conditional, wanted) = match instruction.opcode() {
        Some(Opcode::BranchIf) => (true, u32::MAX),
        Some(Opcode::BranchIfNot) => (true, 0),
        _ => (false, 0),
    };
    if let Some(condition) = registers::constant(core, instruction.operand(1)) {
        if is_conditional && (condition ^ wanted) >> 31 != 0 {
            return Outcome::Next;
        }
    } else if is_conditional {
        let mut truths = [0; MAX_WARPS];
        ballots(s, core, block, active, instruction, |index, lanes| {
            truths[index % MAX_WARPS] = lanes
        });
        let (mut going, mut staying) = (0, 0);
        for (warp, truth) in core.state.warps.iter().zip(truths).take(block.count) {
            going |= warp.active & !(truth ^ wanted);
            staying |= warp.active & (truth ^ wanted);
        }
        if going == 0 {
            return Outcome::Next;
        } else if staying != 0 {
            if target <= pc || meet != NOWHERE && meet != target {
                return Outcome::Part(0);
            }
            for (warp, truth) in core.state.warps.iter_mut().zip(truths).take(block.count) {
                warp.active &= truth ^ wanted;
            }
            core.state.lockstep.meet = target;
            return Outcome::Goto(pc.wrapping_add(1));
        }
    }
    if target <= pc {
        if meet != NOWHERE {
            return Outcome::Part(0);
        }
        // When their patience ends the warps would all yield, and start a new round together.
        let loops = &mut core.state.lockstep.loops;
        *loops = loops.wrapping_add(1) % control::PATIENCE;
    }
    Outcome::Goto(target)
}

/// Runs the instruction at `pc` in each active warp on its own, as a turn would.
#[inline(always)]
fn by_warp<S: Simd>(s: S, core: &mut Core, block: &Block, active: Active, pc: u32) -> Outcome {
    let mut outcome = Outcome::Next;
    s.apart(
        #[inline(always)]
        || outcome = each_warp(s, core, block, active, pc),
    );
    outcome
}

#[inline(always)]
fn each_warp<S: Simd>(s: S, core: &mut Core, block: &Block, active: Active, pc: u32) -> Outcome {
    use Opcode::{Atomic, Fence, Load, Store, WarpSync};
    let instruction = fetched(core, pc);
    let (opcode, next) = (instruction.opcode(), pc.wrapping_add(1));
    let waits = matches!(opcode, Some(Load | Store | Atomic | Fence));
    registers::prepare(core, active.warps, instruction, widths(core, pc));

    let (mut done, mut cost) = (0, 0u32);
    for index in members(active.warps) {
        let lanes = Mask(core.state.warps[index % MAX_WARPS].active);
        let base = block.row(index, 0);
        if opcode == Some(WarpSync) {
            let masks = &core.rows[instruction.rebased(base)[1] % ROWS];
            if lanes.0 != u32::MAX || sync::common_mask(s, masks, All).is_none() {
                return Outcome::Part(done);
            }
        }
        core.state.current = index as u32;
        // A trap has changed nothing, and the warp raises it again in its turn.
        let Ok(flow) = super::execute(s, core, lanes, base, instruction, next) else {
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
    core.state.current = 0;
    match (waits, cost) {
        (true, _) => Outcome::Wait,
        (false, 0) => Outcome::Next,
        (false, _) => Outcome::Slow(cost),
    }
}
