// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which threads of a block in lockstep are active. All the others wait at one later instruction.

use vnpu_hw::isa::{Instruction, Opcode};
use vnpu_hw::launch::MAX_WARPS;
use vnpu_hw::lockstep::Lockstep;
use vnpu_hw::warp::{members, Core, State};

use super::registers::{self, Block};
use super::{fetched, Outcome, NOWHERE};
use crate::warp::control;
use crate::warp::lanes::{Lanes, Mask};
use crate::warp::simd::Simd;

/// The threads that run now.
#[derive(Clone, Copy)]
pub(super) struct Active {
    /// The warps that have any, one bit each.
    pub warps: u32,
    /// How many warps, and how many lanes.
    pub counts: [u32; 2],
}

impl Active {
    /// Those of the block's `warps`.
    #[inline(always)]
    pub fn among(state: &State, warps: u32) -> Self {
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
    pub fn everyone(core: &Core, block: &Block) -> Self {
        Self {
            warps: block.warps,
            counts: [block.count as u32, core.state.threads],
        }
    }

    #[inline(always)]
    pub fn of(core: &Core, block: &Block) -> Self {
        match core.state.lockstep.meet {
            NOWHERE => Self::everyone(core, block),
            _ => Self::among(&core.state, block.warps),
        }
    }

    /// Adds so many `instructions` to the step's counters.
    #[inline(always)]
    pub fn count(self, core: &mut Core, instructions: u32) {
        let [warps, lanes] = self.counts.map(|it| it.wrapping_mul(instructions));
        core.instructions = core.instructions.wrapping_add(warps);
        core.active_lanes = core.active_lanes.wrapping_add(lanes);
    }
}

/// The active lanes have come to the others, or have jumped past them and now wait while those run.
#[inline(always)]
pub(super) fn reconverge(state: &mut State, block: &Block) {
    let Lockstep { pc, meet, .. } = state.lockstep;
    let have_met = pc == meet || meet == NOWHERE;
    for warp in state.warps.iter_mut().take(block.count) {
        warp.active = if have_met { u32::MAX } else { !warp.active };
    }
    state.lockstep.meet = if have_met { NOWHERE } else { pc };
    // Only a damaged save area has a pc of `NOWHERE`, which would come back here for ever.
    state.lockstep.pc = meet.min(NOWHERE - 1);
}

/// Calls `found` with each active warp, and its active lanes in which operand `a` is true.
#[inline(always)]
pub(super) fn ballots<S: Simd>(
    s: S,
    core: &mut Core,
    block: &Block,
    active: Active,
    instruction: Instruction,
    mut found: impl FnMut(usize, u32),
) {
    // It is a register, since the callers have seen to uniform operands.
    let register = usize::from(instruction.operand(1).0);
    registers::write_out(s, core, register, 1, active.warps);
    for index in members(active.warps) {
        let lanes = Mask(core.state.warps[index % MAX_WARPS].active);
        found(
            index,
            lanes.ballot(s, &core.rows[block.row(index, register)]),
        );
    }
}

/// Runs the branch at `pc`. Lanes that go forward without the others wait at its target.
#[inline(always)]
pub(super) fn branch<S: Simd>(
    s: S,
    core: &mut Core,
    block: &Block,
    active: Active,
    pc: u32,
) -> Outcome {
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
