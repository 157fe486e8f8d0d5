// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The warp interpreter: runs a grid in scratch memory, with the host's vectors across the lanes.
//!
//! It can stop between any two instructions, and all its state is in the [`Core`]. The order in
//! which warps run does not depend on where it stops, so neither do results or counters.
//!
//! This file has the general way, in which warps take turns. [`lockstep`] is the quick one, for as
//! long as a block's warps stay together.
//!
//! The model checks each instruction as it fetches it, which keeps a kernel within its own
//! registers. Indices are masked here all the same, so that no content of scratch memory can panic.

mod control;
mod convert;
mod counted;
mod lanes;
mod lockstep;
mod memory;
mod scalar;
mod simd;
mod sync;

use core::ops::Range;

use vnpu_hw::isa::{Access, Exchange, Instruction, Opcode, ThreadWord, Trap};
use vnpu_hw::launch::MAX_WARPS;
use vnpu_hw::loan::Loan;
use vnpu_hw::warp::{part, Core, Pattern, Stop, CORE_OFFSET, LINE, LINES, ROWS};
use zerocopy::FromBytes;

use crate::Level;
use lanes::{All, Lanes, Mask};
use memory::Transfer;
use simd::Simd;

/// The pages that are lent to a block in lockstep, or `None` if the warps must take turns.
type Loans<'a> = Option<&'a [Loan<'a>]>;

/// What is to happen after an instruction.
enum Flow {
    Next,
    /// All of the warp's lanes go to this instruction.
    Goto(u32),
    /// The active lanes or their program counter have changed.
    Jump,
    /// As `Jump`, after an instruction that took as long as this many others.
    Slow(u32),
    /// Another warp is to run.
    Yield,
    /// The clock is to be read into the rows from this one on, once it has caught up.
    Clock(u32),
}

/// What the instructions that loop over bits or pairs of lanes take of the budget. That keeps a
/// tile short, whatever a kernel is made of.
const FMA_COST: u32 = 32;
const ROOT_COST: u32 = 512;
const MEETING_COST: u32 = 64;

/// What an instruction that only computes takes of the budget, if it is a slow one.
#[inline(always)]
fn cost(opcode: Opcode) -> Option<u32> {
    match opcode {
        Opcode::FmaRounded => Some(FMA_COST),
        Opcode::DivRounded | Opcode::SqrtRounded => Some(ROOT_COST),
        _ => None,
    }
}

/// Does a [`Step::Warps`](vnpu_hw::tile::Step::Warps), and leaves in the [`Core`] why it stopped.
pub(crate) fn run(
    host: crate::Simd,
    scratch: &mut [u8],
    budget: u32,
    loans: Loans<'_>,
) -> Option<()> {
    match host.0 {
        #[cfg(not(MODULE))]
        Level::Portable => interpret_portable(scratch, budget, loans),
        // SAFETY: A `Simd` is made only for instructions that the processor has.
        #[cfg(target_arch = "x86_64")]
        Level::Avx2 => unsafe { interpret_avx2(scratch, budget, loans) },
        // SAFETY: As above.
        #[cfg(target_arch = "x86_64")]
        Level::Avx512 => unsafe { interpret_avx512(scratch, budget, loans) },
    }
}

#[cfg(not(MODULE))]
#[inline(never)]
fn interpret_portable(scratch: &mut [u8], budget: u32, loans: Loans<'_>) -> Option<()> {
    interpret(simd::Portable, scratch, budget, loans)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
#[cfg_attr(not(MODULE), target_feature(enable = "bmi1,bmi2,popcnt"))]
unsafe fn interpret_avx2(scratch: &mut [u8], budget: u32, loans: Loans<'_>) -> Option<()> {
    // SAFETY: This function's own features include those that `Avx2` needs.
    interpret(unsafe { simd::Avx2::new() }, scratch, budget, loans)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512dq,bmi1,bmi2,popcnt")]
unsafe fn interpret_avx512(scratch: &mut [u8], budget: u32, loans: Loans<'_>) -> Option<()> {
    // SAFETY: This function's own features include those that `Avx512` needs.
    interpret(unsafe { simd::Avx512::new() }, scratch, budget, loans)
}

#[inline(always)]
fn interpret<S: Simd>(s: S, scratch: &mut [u8], budget: u32, loans: Loans<'_>) -> Option<()> {
    let (core, _) = Core::mut_from_prefix(scratch.get_mut(CORE_OFFSET..)?).ok()?;
    (core.instructions, core.active_lanes) = (0, 0);
    let mut allowed = budget;
    let stop = loop {
        let mut result = Ok(());
        if core.state.lockstep.is_on != 0 {
            s.apart(
                #[inline(always)]
                || result = lockstep::run(s, core, loans.unwrap_or_default(), &mut allowed),
            );
        } else if let Err(stop) = control::schedule(s, core, loans.is_some()) {
            break stop;
        } else if core.state.lockstep.is_on == 0 {
            // A copy, so that it can stay in a register.
            let mut left = allowed;
            (result, allowed) = (take_turn(s, core, &mut left), left);
            if result.is_ok() {
                core.state.current = core.state.current.wrapping_add(1);
                core.state.loops = core.state.lockstep.loops;
            }
        }
        if let Err(stop) = result {
            break stop;
        }
    };
    core.state.clock = core.state.clock.wrapping_add(core.instructions.into());
    core.surcharge = budget.wrapping_sub(allowed).into();
    core.stop = stop as u32;
    Some(())
}

#[inline(always)]
fn raise(core: &mut Core, trap: Trap, pc: u32) -> Stop {
    (core.trap, core.pc) = (trap as u32, pc.into());
    Stop::Trap
}

/// Runs the current warp until it has to wait, or has looped for long. The step may run as many
/// instructions as are `allowed`, which slow ones lessen.
#[inline(always)]
fn take_turn<S: Simd>(s: S, core: &mut Core, allowed: &mut u32) -> Result<(), Stop> {
    let index = core.state.current as usize % MAX_WARPS;
    let base = index.wrapping_mul(core.state.registers as usize);
    loop {
        let warp = &mut core.state.warps[index];
        if warp.pc >= warp.meet && warp.active != 0 {
            control::regroup(s, warp);
        }
        let (start, active, meet) = (warp.pc, warp.active, warp.meet);
        let (line, budget) = (start / LINE as u32, *allowed);
        if active == 0 {
            core.state.runnable &= !1u32.wrapping_shl(index as u32);
            return Ok(());
        } else if core.instructions >= budget {
            return Err(Stop::Budget);
        } else if start >= core.state.instructions {
            return Err(raise(core, Trap::Jump, start));
        } else if core.tags[line as usize % LINES] != line.wrapping_add(1) {
            core.pc = start.into();
            return Err(Stop::Fetch);
        }

        // Up to `end`, nothing needs checking between instructions.
        let end = meet.min((start | (LINE as u32 - 1)).saturating_add(1));
        let mut left = budget.wrapping_sub(core.instructions);
        let (pc, flow) = match active {
            u32::MAX => run_line(s, core, All, base, start..end, &mut left),
            _ => run_line(s, core, Mask(active), base, start..end, &mut left),
        };
        let count = budget.wrapping_sub(left).wrapping_sub(core.instructions);
        core.instructions = core.instructions.wrapping_add(count);
        core.active_lanes = core
            .active_lanes
            .wrapping_add(count.wrapping_mul(active.count_ones()));
        match flow {
            Ok(Flow::Next | Flow::Goto(_)) => core.state.warps[index].pc = pc,
            Ok(Flow::Jump) => {}
            Ok(Flow::Slow(cost)) => *allowed = budget.saturating_sub(cost),
            Ok(Flow::Clock(d)) => {
                let clock = core.state.clock.wrapping_add(core.instructions.into());
                Mask(active).fill(s, &mut core.rows[part(d as usize, 0)], clock as u32);
                Mask(active).fill(s, &mut core.rows[part(d as usize, 1)], (clock >> 32) as u32);
            }
            Ok(Flow::Yield) => return Ok(()),
            Err(trap) => return Err(raise(core, trap, pc.wrapping_sub(1))),
        }
    }
}

/// Runs instructions of one line of the cache from the start of `range`, while they are before its
/// end, the lanes stay the same, and some budget is `left`. Returns the next, and the last's flow.
#[inline(always)]
fn run_line<S: Simd>(
    s: S,
    core: &mut Core,
    mask: impl Lanes,
    base: usize,
    range: Range<u32>,
    left: &mut u32,
) -> (u32, Result<Flow, Trap>) {
    let (mut pc, line) = (range.start, range.start / LINE as u32);
    loop {
        let instruction = Instruction(core.lines[line as usize % LINES][pc as usize % LINE]);
        (pc, *left) = (pc.wrapping_add(1), left.wrapping_sub(1));
        match execute(s, core, mask, base, instruction, pc) {
            Ok(Flow::Next) => {}
            Ok(Flow::Goto(target)) if target / LINE as u32 == line => pc = target,
            Ok(Flow::Goto(target)) => return (target, Ok(Flow::Next)),
            flow => return (pc, flow),
        }
        if pc >= range.end || *left == 0 {
            return (pc, Ok(Flow::Next));
        }
    }
}

/// Runs one instruction, which `next` follows, in the active lanes of the current warp.
#[inline(always)]
fn execute<S: Simd>(
    s: S,
    core: &mut Core,
    mask: impl Lanes,
    base: usize,
    instruction: Instruction,
    next: u32,
) -> Result<Flow, Trap> {
    let Some(opcode) = instruction.opcode() else {
        return Err(Trap::decode(instruction.modifier()).unwrap_or(Trap::Opcode));
    };
    if opcode.only_computes() {
        let warp = core::iter::once((mask, instruction.rebased(base)));
        lanes::compute(s, &mut core.rows, opcode, instruction, warp);
        let Some(cost) = cost(opcode) else {
            return Ok(Flow::Next);
        };
        core.state.warps[core.state.current as usize % MAX_WARPS].pc = next;
        return Ok(Flow::Slow(cost));
    }
    act(s, core, mask, base, opcode, instruction, next)
}

/// As [`execute`], for an instruction that does more than compute.
#[inline(always)]
fn act<S: Simd>(
    s: S,
    core: &mut Core,
    mask: impl Lanes,
    base: usize,
    opcode: Opcode,
    instruction: Instruction,
    next: u32,
) -> Result<Flow, Trap> {
    let operands = instruction.rebased(base);

    // The commonest accesses, with nothing left to decode.
    if instruction.modifier() == Access::B32 as u8 {
        let is_done = if opcode == Opcode::LoadShared {
            let load = Transfer::new(Opcode::LoadShared, instruction, operands)?;
            match load.starts_level(&core.rows) {
                true => load.shared_evenly::<S, 0>(s, core, mask),
                false => load.shared_evenly::<S, 4>(s, core, mask),
            }
        } else if opcode == Opcode::StoreShared {
            Transfer::new(Opcode::StoreShared, instruction, operands)?
                .shared_evenly::<S, 4>(s, core, mask)
        } else {
            false
        };
        if is_done {
            return Ok(Flow::Next);
        }
    }

    let (d, a) = (operands[0] % ROWS, operands[1] % ROWS);
    let index = core.state.current as usize % MAX_WARPS;
    let warp = &mut core.state.warps[index];
    warp.pc = next;
    match opcode {
        Opcode::Branch | Opcode::BranchIf | Opcode::BranchIfNot => {
            let taken = match opcode {
                Opcode::Branch => mask.bits(),
                Opcode::BranchIf => mask.ballot(s, &core.rows[a]),
                _ => mask.ballot(s, &core.rows[a]) ^ mask.bits(),
            };
            if taken == 0 {
                return Ok(Flow::Next);
            }
            let target = instruction.offset() as u32;
            core.state.loops = core.state.loops.wrapping_add((target < next).into());
            let is_patient = core.state.loops < control::PATIENCE;
            if taken == mask.bits() && warp.ready == 0 && is_patient {
                return Ok(Flow::Goto(target));
            }
            control::branch(s, warp, taken, target);
            Ok(if is_patient { Flow::Jump } else { Flow::Yield })
        }
        Opcode::Exit => {
            warp.active = 0;
            control::hand_over(s, core, base)?;
            Ok(Flow::Jump)
        }
        Opcode::Barrier => {
            let votes = mask.ballot(s, &core.rows[a]);
            control::arrive(s, &mut core.state, instruction.modifier(), votes)?;
            control::hand_over(s, core, base)?;
            Ok(Flow::Jump)
        }
        Opcode::WarpSync => match sync::common_mask(s, &core.rows[a], mask) {
            Some(named) if named & (warp.ready | warp.at_sync) == 0 => {
                sync::meet_at_once(s, &mut core.rows, base, mask, instruction);
                Ok(match Exchange::decode(instruction.modifier()) {
                    Some(Exchange::Match | Exchange::Reduce(_)) => Flow::Slow(MEETING_COST),
                    _ => Flow::Next,
                })
            }
            _ => {
                control::wait_for_lanes(s, &mut core.state, instruction);
                control::hand_over(s, core, base)?;
                Ok(Flow::Slow(MEETING_COST))
            }
        },
        Opcode::BarrierOf => {
            control::wait_for_lanes(s, &mut core.state, instruction);
            control::hand_over(s, core, base)?;
            Ok(Flow::Jump)
        }
        Opcode::Thread => {
            match ThreadWord::decode(instruction.modifier()).ok_or(Trap::Opcode)? {
                ThreadWord::Votes => mask.fill(s, &mut core.rows[d], core.state.last_votes),
                ThreadWord::SharedBytes => mask.fill(s, &mut core.rows[d], core.state.shared_bytes),
                ThreadWord::Clock => return Ok(Flow::Clock(d as u32)),
                word => mask.copy(
                    s,
                    &mut core.rows[d],
                    &core.threads[index][word as usize % 4],
                ),
            }
            Ok(Flow::Next)
        }
        Opcode::LoadArgument => Transfer::new(opcode, instruction, operands)?
            .argument(s, core, mask)
            .map(|()| Flow::Next),
        Opcode::LoadShared | Opcode::StoreShared | Opcode::AtomicShared => {
            Transfer::new(opcode, instruction, operands)?
                .shared(s, core, mask)
                .map(|()| Flow::Next)
        }
        Opcode::Load | Opcode::Store | Opcode::Atomic => {
            let transfer = Transfer::new(opcode, instruction, operands)?;
            let (shared, pattern) = transfer.sort(s, &core.rows, mask);
            if shared != 0 {
                transfer.shared(s, core, Mask(shared))?;
            }
            Ok(request(core, instruction, mask.bits() & !shared, pattern))
        }
        Opcode::Fence => Ok(request(core, instruction, mask.bits(), Pattern::SCATTERED)),
        Opcode::Trap => Err(Trap::Requested),
        _ => Err(Trap::Opcode),
    }
}

/// Leaves an instruction for the model to do in `lanes`, and makes the current warp wait for that.
#[inline(always)]
fn request(core: &mut Core, instruction: Instruction, lanes: u32, pattern: Pattern) -> Flow {
    if lanes == 0 {
        return Flow::Next;
    }
    let state = &mut core.state;
    let warp = &mut state.warps[state.current as usize % MAX_WARPS];
    (warp.request, warp.pending, warp.pattern) = (instruction.0, lanes, pattern);
    state.runnable &= !1u32.wrapping_shl(state.current);
    state.waiting |= 1u32.wrapping_shl(state.current);
    Flow::Yield
}
