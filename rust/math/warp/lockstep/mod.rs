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
//!   or by the clock, and the checker, which always takes turns, sees what the chip will do.
//! - Whether a block is in lockstep follows from the values in its registers, never from what is
//!   known of them. That knowledge is lost at a preemption, which must not change even a race.

mod access;
mod affine;
mod registers;

use vnpu_hw::isa::{Instruction, Opcode, ThreadWord, LANES};
use vnpu_hw::launch::MAX_WARPS;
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
fn part<S: Simd>(s: S, core: &mut Core, block: Block, done: u32) {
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
    is_everyone: bool,
}

impl Active {
    /// Those of the block's `warps`.
    #[inline(always)]
    fn among(state: &State, warps: u32) -> Self {
        let mut found = Self {
            warps: 0,
            counts: [0; 2],
            is_everyone: false,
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
    fn of(state: &State, block: Block) -> Self {
        match state.lockstep.meet {
            NOWHERE => Self {
                warps: block.warps,
                counts: [block.count as u32, state.threads],
                is_everyone: true,
            },
            _ => Self::among(state, block.warps),
        }
    }

    /// Adds an instruction to the step's counters.
    #[inline(always)]
    fn count(self, core: &mut Core) {
        core.instructions = core.instructions.wrapping_add(self.counts[0]);
        core.active_lanes = core.active_lanes.wrapping_add(self.counts[1]);
    }
}

/// Runs the block until the step has to stop, or the warps have to take turns.
#[inline(always)]
pub(super) fn run<S: Simd>(s: S, core: &mut Core, allowed: &mut u32) -> Result<(), Stop> {
    if core.state.waiting != 0 {
        return Err(Stop::Memory);
    }
    core.state.current = 0;
    let block = Block::of(core);
    let mut active = Active::of(&core.state, block);
    // The model has answered for the current instruction, which now ends whatever the budget.
    let mut is_answered = core.stop == Stop::Runs as u32;
    core.stop = Stop::Budget as u32;
    loop {
        let Lockstep { pc, meet, .. } = core.state.lockstep;
        if pc >= meet {
            active = reconverge(&mut core.state, block);
            continue;
        }
        let (line, at) = (pc as usize / LINE, pc as usize % LINE);
        if core.instructions >= *allowed && !is_answered {
            return Err(Stop::Budget);
        } else if pc >= core.state.instructions {
            part(s, core, block, 0);
            return Ok(());
        } else if core.tags[line % LINES] != (line as u32).wrapping_add(1) {
            core.pc = pc.into();
            return Err(Stop::Fetch);
        }

        let instruction = Instruction(core.lines[line % LINES][at]);
        let ran = active;
        let outcome = match core::mem::take(&mut is_answered) {
            false => execute(s, core, block, &mut active, instruction),
            true if access::finish(s, core, block, instruction) => Outcome::Next,
            true => by_warp(s, core, block, active, instruction),
        };
        let mut next = pc.wrapping_add(1);
        match outcome {
            Outcome::Next | Outcome::Wait | Outcome::Exit => {}
            Outcome::Goto(target) => next = target,
            Outcome::Slow(cost) => *allowed = allowed.saturating_sub(cost),
            Outcome::Runs => return Err(Stop::Runs),
            Outcome::Part(done) => {
                Active::among(&core.state, done).count(core);
                part(s, core, block, done);
                return Ok(());
            }
        }
        ran.count(core);
        core.state.lockstep.pc = next;
        match outcome {
            Outcome::Wait => {
                core.state.lockstep.loops = 0;
                return Err(Stop::Memory);
            }
            Outcome::Exit if !control::start_block(core) => return Err(Stop::Done),
            Outcome::Exit => (core.state.lockstep.pc, core.state.lockstep.loops) = (0, 0),
            _ => {}
        }
    }
}

/// The active lanes have come to the others, or have jumped past them and now wait in their turn.
#[inline(always)]
fn reconverge(state: &mut State, block: Block) -> Active {
    let Lockstep { pc, meet, .. } = state.lockstep;
    let have_met = pc == meet || meet == NOWHERE;
    for warp in state.warps.iter_mut().take(block.count) {
        warp.active = if have_met { u32::MAX } else { !warp.active };
    }
    state.lockstep.meet = if have_met { NOWHERE } else { pc };
    // No kernel is that long, so the pc is then found to be outside it.
    state.lockstep.pc = meet.min(NOWHERE - 1);
    Active::of(state, block)
}

/// The widths of the current instruction's operands.
#[inline(always)]
fn widths(core: &Core) -> [u8; 4] {
    let pc = core.state.lockstep.pc as usize;
    core.widths[pc / LINE % LINES][pc % LINE]
}

#[inline(always)]
fn execute<S: Simd>(
    s: S,
    core: &mut Core,
    block: Block,
    active: &mut Active,
    instruction: Instruction,
) -> Outcome {
    let Some(opcode) = instruction.opcode() else {
        return Outcome::Part(0);
    };
    if active.is_everyone && affine::fold(core, block, opcode, instruction).is_some() {
        return Outcome::Next;
    }
    let is_quick = match opcode {
        Opcode::Branch | Opcode::BranchIf | Opcode::BranchIfNot => {
            return branch(s, core, block, active, instruction)
        }
        Opcode::Exit if active.is_everyone => return Outcome::Exit,
        Opcode::Barrier if active.is_everyone => {
            let mut votes = 0u32;
            match registers::constant(core, instruction.operand(1)) {
                Some(vote) => votes = (vote >> 31).wrapping_mul(core.state.threads),
                None => ballots(s, core, block, *active, instruction, |_, lanes| {
                    votes = votes.wrapping_add(lanes.count_ones())
                }),
            }
            (core.state.last_votes, core.state.lockstep.loops) = (votes, 0);
            true
        }
        Opcode::LoadShared | Opcode::StoreShared => {
            active.is_everyone && access::shared(s, core, block, opcode, instruction).is_some()
        }
        Opcode::Load | Opcode::Store if active.is_everyone => {
            if access::request(s, core, block, opcode, instruction).is_some() {
                return Outcome::Runs;
            }
            false
        }
        Opcode::Load | Opcode::Store | Opcode::Atomic | Opcode::Fence => {
            if !active.is_everyone && !others_are_finishing(core) {
                return Outcome::Part(0);
            }
            false
        }
        Opcode::Thread if instruction.modifier() != ThreadWord::Clock as u8 => false,
        Opcode::LoadArgument | Opcode::WarpSync => false,
        _ if !opcode.only_computes() => return Outcome::Part(0),
        _ if active.is_everyone => {
            registers::compute(s, core, block, opcode, instruction, widths(core));
            return match super::cost(opcode) {
                Some(cost) => Outcome::Slow(cost.wrapping_mul(block.count as u32)),
                None => Outcome::Next,
            };
        }
        _ => false,
    };
    match is_quick {
        true => Outcome::Next,
        false => by_warp(s, core, block, *active, instruction),
    }
}

/// Whether the lanes that wait would only end or come to a barrier. If not, warps that have no
/// active lane must go on first, so that their own accesses are served in this round.
#[inline(always)]
fn others_are_finishing(core: &Core) -> bool {
    let [pc, meet] = [core.state.lockstep.pc, core.state.lockstep.meet].map(|it| it as usize);
    let theirs = Instruction(core.lines[pc / LINE % LINES][meet % LINE]).opcode();
    pc / LINE == meet / LINE && matches!(theirs, Some(Opcode::Exit | Opcode::Barrier))
}

/// Calls `found` with each active warp, and its active lanes in which operand `a` is true.
#[inline(always)]
fn ballots<S: Simd>(
    s: S,
    core: &mut Core,
    block: Block,
    active: Active,
    instruction: Instruction,
    mut found: impl FnMut(usize, u32),
) {
    // A word that is not a register is uniform, and the callers have seen to those.
    let register = usize::from(instruction.operand(1).0);
    core.write_out(register, active.warps);
    for index in members(active.warps) {
        let lanes = Mask(core.state.warps[index % MAX_WARPS].active);
        found(index, lanes.ballot(s, &core.rows[block.row(index, register)]));
    }
}

#[inline(always)]
fn branch<S: Simd>(
    s: S,
    core: &mut Core,
    block: Block,
    active: &mut Active,
    instruction: Instruction,
) -> Outcome {
    let Lockstep { pc, meet, .. } = core.state.lockstep;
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
        ballots(s, core, block, *active, instruction, |index, lanes| {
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
            *active = Active::of(&core.state, block);
            return Outcome::Next;
        }
    }
    if target <= pc {
        if !active.is_everyone {
            return Outcome::Part(0);
        }
        // When their patience ends the warps would all yield, and start a new round together.
        let loops = &mut core.state.lockstep.loops;
        *loops = loops.wrapping_add(1) % control::PATIENCE;
    }
    Outcome::Goto(target)
}

/// Runs an instruction in each active warp on its own, as a turn would.
#[inline(always)]
fn by_warp<S: Simd>(
    s: S,
    core: &mut Core,
    block: Block,
    active: Active,
    instruction: Instruction,
) -> Outcome {
    let mut outcome = Outcome::Next;
    s.apart(
        #[inline(always)]
        || outcome = each_warp(s, core, block, active, instruction),
    );
    outcome
}

#[inline(always)]
fn each_warp<S: Simd>(
    s: S,
    core: &mut Core,
    block: Block,
    active: Active,
    instruction: Instruction,
) -> Outcome {
    use Opcode::{Atomic, Fence, Load, Store, WarpSync};
    let (opcode, next) = (instruction.opcode(), core.state.lockstep.pc.wrapping_add(1));
    let waits = matches!(opcode, Some(Load | Store | Atomic | Fence));
    registers::prepare(core, active.warps, instruction, widths(core));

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
    match waits {
        true => Outcome::Wait,
        false => Outcome::Slow(cost),
    }
}
