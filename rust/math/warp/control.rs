// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which lanes and which warp run next: divergence, barriers, and the blocks of the grid.
//!
//! Every lane has its own program counter. A warp runs the lanes with the least one, and lanes
//! merge when theirs are equal. That needs no stack, and works for any control flow. The compiler
//! orders the code so that the first chance to merge is taken.

use vnpu_hw::isa::{Instruction, LaunchWord, Opcode, Operand, Trap, LANES};
use vnpu_hw::launch::MAX_WARPS;
use vnpu_hw::warp::{members, Core, State, Stop, Warp};

use super::lanes::{vectors, All, Lanes, Mask};
use super::simd::Simd;
use super::{counted, lockstep, raise, sync};
use zerocopy::FromZeros;

/// Backward branches after which other lanes, or other warps, get a turn. They may hold a lock
/// that the loop waits for.
pub(super) const PATIENCE: u32 = 256;

/// Takes `lanes` out of the active ones, to go on later at `pc`.
#[inline(always)]
fn set_aside<S: Simd>(s: S, warp: &mut Warp, lanes: u32, pc: u32) {
    match lanes {
        u32::MAX => All.fill(s, &mut warp.pcs, pc),
        _ => Mask(lanes).fill(s, &mut warp.pcs, pc),
    }
    warp.active &= !lanes;
}

/// The lanes whose next instruction is `pc`, if they are not active.
#[inline(always)]
fn lanes_at<S: Simd>(s: S, warp: &Warp, pc: u32) -> u32 {
    let mut lanes = 0;
    for at in vectors::<S>() {
        lanes |= s
            .signs(s.eq(s.load(&warp.pcs, at), s.splat(pc)))
            .wrapping_shl(at as u32);
    }
    lanes
}

/// How far along the least far of `lanes` is.
#[inline(always)]
fn least_distance<S: Simd>(s: S, warp: &Warp, lanes: u32) -> u32 {
    let mut least = s.splat(u32::MAX);
    for at in vectors::<S>() {
        let distance = s.sub(s.load(&warp.pcs, at), s.splat(warp.first));
        least = s.min_u(least, s.or(distance, Mask(!lanes).truth(s, at)));
    }
    let mut words = [u32::MAX; LANES];
    s.store(&mut words, 0, least);
    words.into_iter().take(S::WIDTH).fold(u32::MAX, u32::min)
}

/// Chooses the active lanes afresh.
#[inline(always)]
pub(super) fn regroup<S: Simd>(s: S, warp: &mut Warp) {
    let candidates = warp.ready | warp.active;
    set_aside(s, warp, warp.active, warp.pc);

    let nearest = least_distance(s, warp, candidates);
    let group = candidates & lanes_at(s, warp, nearest.wrapping_add(warp.first));
    let next = match candidates & !group {
        0 => u32::MAX,
        others => least_distance(s, warp, others),
    };
    (warp.active, warp.ready) = (group, candidates & !group);
    warp.pc = nearest.wrapping_add(warp.first);
    let meet = next.wrapping_add(warp.first);
    warp.meet = if warp.ready != 0 && meet > warp.pc {
        meet
    } else {
        u32::MAX
    };
    if warp.ready == 0 {
        (warp.first, warp.loops) = (0, 0);
    }
}

/// Sends the `taken` lanes to `target`.
#[inline(always)]
pub(super) fn branch<S: Simd>(s: S, warp: &mut Warp, taken: u32, target: u32) {
    let (after, others) = (warp.pc, warp.active & !taken);
    let backward = target < after;
    if others != 0 {
        set_aside(s, warp, others, after);
        warp.ready |= others;
    }
    warp.pc = target;
    if warp.ready != 0 {
        warp.loops = warp.loops.wrapping_add(backward.into());
        if warp.loops >= PATIENCE {
            (warp.first, warp.loops) = (after, 0);
        }
        if others != 0 || warp.first != 0 {
            regroup(s, warp);
        }
    }
}

/// Finds other lanes of the current warp to run, now that its active ones have ended or wait.
#[inline(always)]
pub(super) fn hand_over<S: Simd>(s: S, core: &mut Core, base: usize) -> Result<(), Trap> {
    let index = core.state.current as usize % MAX_WARPS;
    if core.state.warps[index].at_sync != 0 {
        sync::settle(core, base);
    }
    let state = &mut core.state;
    let warp = &mut state.warps[index];
    if warp.ready != 0 {
        regroup(s, warp);
    } else if state.has_counted != 0 && warp.at_barrier != 0 && state.at_barrier >> index & 1 == 0 {
        return counted::arrive(core);
    }
    Ok(())
}

/// Holds the active lanes of the current warp at `instruction`, a `wsync` or a `barn`.
#[inline(always)]
pub(super) fn wait_for_lanes<S: Simd>(s: S, state: &mut State, instruction: Instruction) {
    let index = state.current as usize % MAX_WARPS;
    let warp = &mut state.warps[index];
    for lane in members(warp.active) {
        state.waits[index][lane % LANES] = instruction.0;
    }
    if instruction.opcode() == Some(Opcode::WarpSync) {
        warp.at_sync |= warp.active;
    } else {
        warp.at_barrier |= warp.active;
        state.has_counted = 1;
    }
    set_aside(s, warp, warp.active, warp.pc);
}

/// Holds the active lanes of the current warp at a barrier.
#[inline(always)]
pub(super) fn arrive<S: Simd>(
    s: S,
    state: &mut State,
    barrier: u8,
    votes: u32,
) -> Result<(), Trap> {
    if state.at_barrier != 0 && state.barrier != barrier.into() {
        return Err(Trap::Barrier);
    }
    state.barrier = barrier.into();
    state.votes = state.votes.wrapping_add(votes.count_ones());
    state.at_barrier |= 1u32.wrapping_shl(state.current);
    let warp = &mut state.warps[state.current as usize % MAX_WARPS];
    warp.at_barrier |= warp.active;
    set_aside(s, warp, warp.active, warp.pc);
    Ok(())
}

/// Lets the block go on from its barrier. Threads that have ended are not waited for.
#[inline(always)]
fn release<S: Simd>(s: S, state: &mut State) {
    state.runnable = core::mem::take(&mut state.at_barrier);
    state.last_votes = core::mem::take(&mut state.votes);
    for index in members(state.runnable) {
        let warp = &mut state.warps[index % MAX_WARPS];
        let lanes = core::mem::take(&mut warp.at_barrier);
        let pc = warp.pcs[lanes.trailing_zeros() as usize % LANES];
        if lanes & !lanes_at(s, warp, pc) == 0 {
            (warp.active, warp.pc, warp.meet) = (lanes, pc, u32::MAX);
        } else {
            warp.ready = lanes;
            regroup(s, warp);
        }
    }
}

/// Moves on to the next block. Returns false if there is none.
#[inline(always)]
pub(super) fn next_block(core: &mut Core) -> bool {
    let mut carry = core::mem::replace(&mut core.state.started, 1) != 0;
    for axis in 0..3 {
        let size = core.state.grid[axis];
        let place = core.state.block[axis].wrapping_add(carry.into());
        carry = place >= size;
        if size == 0 {
            return false;
        }
        core.state.block[axis] = if carry { 0 } else { place };
        let operand = Operand::launch(LaunchWord::Block, axis as u16);
        core.set_uniform(operand, core.state.block[axis]);
    }
    let state = &mut core.state;
    if core::mem::take(&mut state.has_counted) != 0 {
        state.counted.zero();
    }
    !carry
}

/// Starts all the threads of the block.
#[inline(always)]
fn start_warps(state: &mut State) {
    let mut threads = state.threads;
    for (index, warp) in state.warps.iter_mut().enumerate() {
        if threads == 0 {
            break;
        }
        warp.active = u32::MAX.wrapping_shr((LANES as u32).saturating_sub(threads));
        (warp.pc, warp.meet, warp.first, warp.loops) = (0, u32::MAX, 0, 0);
        state.runnable |= 1u32.wrapping_shl(index as u32);
        threads = threads.saturating_sub(LANES as u32);
    }
}

/// Finds a warp that can run, from the current one on. Warps take turns in order, and after the
/// last one their requests are served together. A new round goes into lockstep if it may and can.
#[inline(always)]
pub(super) fn schedule<S: Simd>(s: S, core: &mut Core, may_lockstep: bool) -> Result<(), Stop> {
    let state = &mut core.state;
    match state.runnable.checked_shr(state.current).unwrap_or(0) {
        0 => start_round(s, core, may_lockstep),
        later => {
            state.current = state.current.wrapping_add(later.trailing_zeros());
            Ok(())
        }
    }
}

#[inline(always)]
fn start_round<S: Simd>(s: S, core: &mut Core, may_lockstep: bool) -> Result<(), Stop> {
    if core.state.waiting != 0 {
        return Err(Stop::Memory);
    } else if core.state.has_counted != 0 && core.state.runnable == 0 {
        counted::settle(core).map_err(|pc| raise(core, Trap::Barrier, pc))?;
    }
    let state = &mut core.state;
    if state.runnable == 0 && state.at_barrier != 0 {
        release(s, state);
    } else if state.runnable == 0 {
        if !next_block(core) {
            return Err(Stop::Done);
        }
        start_warps(&mut core.state);
    }
    let state = &mut core.state;
    (state.current, state.loops, state.lockstep.loops) = (state.runnable.trailing_zeros(), 0, 0);
    if may_lockstep {
        lockstep::begin(state);
    }
    Ok(())
}
