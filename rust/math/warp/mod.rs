// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The warp interpreter: runs a grid in scratch memory, with the host's vectors across the lanes.
//!
//! It can stop between any two instructions, and all its state is in the [`Core`]. The order in
//! which warps run does not depend on where it stops, so neither do results or counters.
//!
//! The model checks each instruction as it fetches it, which keeps a kernel within its own
//! registers. Indices are masked here all the same, so that no content of scratch memory can panic.

mod control;
mod lanes;
mod memory;
mod scalar;
mod simd;

use vnpu_hw::isa::{Access, Instruction, Opcode, ThreadWord, Trap};
use vnpu_hw::launch::MAX_WARPS;
use vnpu_hw::warp::{Core, Stop, CORE_OFFSET, LINE, LINES, ROWS};
use zerocopy::FromBytes;

use crate::Level;
use lanes::Mask;
use memory::Transfer;
use simd::Simd;

/// What is to happen after an instruction.
enum Flow {
    Next,
    /// The active lanes or their program counter have changed.
    Jump,
    /// Another warp is to run.
    Yield,
}

/// Runs at most `budget` instructions, and leaves in the [`Core`] why it stopped.
pub(crate) fn run(host: crate::Simd, scratch: &mut [u8], budget: u32) -> Option<()> {
    match host.0 {
        #[cfg(not(MODULE))]
        Level::Portable => interpret(simd::Portable, scratch, budget),
        // SAFETY: A `Simd` is made only for instructions that the processor has.
        #[cfg(target_arch = "x86_64")]
        Level::Avx2 => unsafe { interpret_avx2(scratch, budget) },
        // SAFETY: As above.
        #[cfg(all(target_arch = "x86_64", not(MODULE)))]
        Level::Avx512 => unsafe { interpret_avx512(scratch, budget) },
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
unsafe fn interpret_avx2(scratch: &mut [u8], budget: u32) -> Option<()> {
    // SAFETY: This function's own features include those that `Avx2` needs.
    interpret(unsafe { simd::Avx2::new() }, scratch, budget)
}

#[cfg(all(target_arch = "x86_64", not(MODULE)))]
#[target_feature(enable = "avx512f,avx512dq")]
unsafe fn interpret_avx512(scratch: &mut [u8], budget: u32) -> Option<()> {
    // SAFETY: This function's own features include those that `Avx512` needs.
    interpret(unsafe { simd::Avx512::new() }, scratch, budget)
}

#[inline(always)]
fn interpret<S: Simd>(s: S, scratch: &mut [u8], budget: u32) -> Option<()> {
    let (core, _) = Core::mut_from_prefix(scratch.get_mut(CORE_OFFSET..)?).ok()?;
    (core.instructions, core.active_lanes) = (0, 0);
    let mut mask = Mask::new(s, 0);
    let stop = loop {
        if let Err(stop) = control::schedule(core) {
            break stop;
        } else if let Err(stop) = take_turn(s, core, &mut mask, budget) {
            break stop;
        }
        core.state.current = core.state.current.wrapping_add(1);
        core.state.loops = 0;
    };
    core.stop = stop as u32;
    Some(())
}

#[inline(always)]
fn raise(core: &mut Core, trap: Trap, pc: u32) -> Stop {
    (core.trap, core.pc) = (trap as u32, pc.into());
    Stop::Trap
}

/// Runs the current warp until it has to wait, or has looped for long.
#[inline(always)]
fn take_turn<S: Simd>(s: S, core: &mut Core, mask: &mut Mask, budget: u32) -> Result<(), Stop> {
    let index = core.state.current as usize % MAX_WARPS;
    let base = index.wrapping_mul(core.state.registers as usize);
    loop {
        let warp = &mut core.state.warps[index];
        if warp.pc >= warp.meet && warp.active != 0 {
            control::regroup(warp);
        }
        let (start, active, meet) = (warp.pc, warp.active, warp.meet);
        let line = start / LINE as u32;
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
        } else if active != mask.bits {
            *mask = Mask::new(s, active);
        }

        // Up to `end`, nothing needs checking between instructions.
        let end = start.saturating_add(budget.wrapping_sub(core.instructions));
        let end = end
            .min(meet)
            .min((start | (LINE as u32 - 1)).saturating_add(1));
        let mut pc = start;
        let flow = loop {
            let instruction = Instruction(core.lines[line as usize % LINES][pc as usize % LINE]);
            pc = pc.wrapping_add(1);
            match execute(s, core, mask, base, instruction, pc) {
                Ok(Flow::Next) if pc < end => {}
                flow => break flow,
            }
        };
        let count = pc.wrapping_sub(start);
        core.instructions = core.instructions.wrapping_add(count);
        core.active_lanes = core
            .active_lanes
            .wrapping_add(count.wrapping_mul(active.count_ones()));
        match flow {
            Ok(Flow::Next) => core.state.warps[index].pc = pc,
            Ok(Flow::Jump) => {}
            Ok(Flow::Yield) => return Ok(()),
            Err(trap) => return Err(raise(core, trap, pc.wrapping_sub(1))),
        }
    }
}

/// Runs one instruction, which `next` follows, in the active lanes of the current warp.
#[inline(always)]
fn execute<S: Simd>(
    s: S,
    core: &mut Core,
    mask: &Mask,
    base: usize,
    instruction: Instruction,
    next: u32,
) -> Result<Flow, Trap> {
    let Some(opcode) = instruction.opcode() else {
        return Err(Trap::decode(instruction.modifier()).unwrap_or(Trap::Opcode));
    };
    let operands = instruction.rebased(base);
    if opcode.only_computes() {
        lanes::compute(s, &mut core.rows, mask, opcode, instruction, operands);
        return Ok(Flow::Next);
    }

    let (d, a) = (operands[0] % ROWS, operands[1] % ROWS);
    let index = core.state.current as usize % MAX_WARPS;
    let warp = &mut core.state.warps[index];
    warp.pc = next;
    match opcode {
        Opcode::Branch | Opcode::BranchIf | Opcode::BranchIfNot => {
            let taken = match opcode {
                Opcode::Branch => mask.bits,
                Opcode::BranchIf => mask.ballot(s, &core.rows[a]),
                _ => mask.ballot(s, &core.rows[a]) ^ mask.bits,
            };
            if taken == 0 {
                return Ok(Flow::Next);
            }
            let backward = control::branch(warp, taken, instruction.offset() as u32);
            core.state.loops = core.state.loops.wrapping_add(backward.into());
            Ok(if core.state.loops < control::PATIENCE {
                Flow::Jump
            } else {
                Flow::Yield
            })
        }
        Opcode::Exit => {
            warp.active = 0;
            if warp.ready | warp.at_sync != 0 {
                control::regroup(warp);
            }
            Ok(Flow::Jump)
        }
        Opcode::Barrier => {
            let votes = mask.ballot(s, &core.rows[a]);
            control::arrive(&mut core.state, instruction.modifier(), votes).map(|()| Flow::Jump)
        }
        Opcode::WarpSync if warp.ready | warp.at_sync == 0 => Ok(Flow::Next),
        Opcode::WarpSync => {
            control::synchronise(warp, &core.rows[a]);
            Ok(Flow::Jump)
        }
        Opcode::Thread => {
            match ThreadWord::decode(instruction.modifier()).ok_or(Trap::Opcode)? {
                ThreadWord::Votes => mask.fill(s, &mut core.rows[d], core.state.last_votes),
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
        // The commonest access has an arm of its own, in which nothing is left to decode.
        Opcode::LoadShared if instruction.modifier() == Access::B32 as u8 => {
            let transfer = Transfer::new(Opcode::LoadShared, instruction, operands)?;
            transfer.shared(s, core, mask).map(|()| Flow::Next)
        }
        Opcode::LoadShared | Opcode::StoreShared | Opcode::AtomicShared => {
            Transfer::new(opcode, instruction, operands)?
                .shared(s, core, mask)
                .map(|()| Flow::Next)
        }
        Opcode::Load | Opcode::Store | Opcode::Atomic => {
            let transfer = Transfer::new(opcode, instruction, operands)?;
            let (shared, contiguous) = transfer.sort(s, &core.rows, mask);
            if shared != 0 {
                transfer.shared(s, core, &Mask::new(s, shared))?;
            }
            Ok(request(core, instruction, mask.bits & !shared, contiguous))
        }
        Opcode::Fence => Ok(request(core, instruction, mask.bits, false)),
        Opcode::Trap => Err(Trap::Requested),
        _ => Err(Trap::Opcode),
    }
}

/// Leaves an instruction for the model to do in `lanes`, and makes the current warp wait for that.
#[inline(always)]
fn request(core: &mut Core, instruction: Instruction, lanes: u32, contiguous: bool) -> Flow {
    if lanes == 0 {
        return Flow::Next;
    }
    let state = &mut core.state;
    let warp = &mut state.warps[state.current as usize % MAX_WARPS];
    (warp.request, warp.pending, warp.contiguous) = (instruction.0, lanes, contiguous.into());
    state.runnable &= !1u32.wrapping_shl(state.current);
    state.waiting |= 1u32.wrapping_shl(state.current);
    Flow::Yield
}
