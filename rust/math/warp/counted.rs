// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `barn`: barriers that wait for a given number of threads, and of which several can be in use.
//!
//! As in PTX, whole warps arrive. A warp does so once all its lanes that have not ended are at a
//! `barn`, and then counts as 32 threads. Nothing changes the registers of a lane that waits, so
//! its operands are read only then.

use vnpu_hw::isa::{Arrival, Instruction, Trap, BARRIERS, LANES};
use vnpu_hw::launch::MAX_WARPS;
use vnpu_hw::warp::{members, Core, State, ROWS};
use zerocopy::FromZeros;

/// The row of operand `field` of the `barn` at which a lane waits.
fn row(state: &State, index: usize, lane: usize, field: usize) -> usize {
    let base = index.wrapping_mul(state.registers as usize);
    Instruction(state.waits[index % MAX_WARPS][lane % LANES]).rebased(base)[field % 4] % ROWS
}

/// Lets a warp go on. The interpreter sorts its lanes by their instructions, since it finds that
/// they are due to meet.
fn resume(state: &mut State, index: usize) {
    let warp = &mut state.warps[index % MAX_WARPS];
    let lanes = core::mem::take(&mut warp.at_barrier);
    warp.active = lanes & lanes.wrapping_neg();
    warp.ready = lanes & !warp.active;
    (warp.pc, warp.meet) = (warp.pcs[lanes.trailing_zeros() as usize % LANES], 0);
    state.runnable |= 1u32.wrapping_shl(index as u32);
}

/// Completes a barrier, and gives each thread that waited the count of true votes.
fn release(core: &mut Core, number: usize) {
    let barrier = &mut core.state.counted[number % BARRIERS as usize];
    let barrier = core::mem::replace(barrier, FromZeros::new_zeroed());
    for index in members(barrier.waiters) {
        for lane in members(core.state.warps[index % MAX_WARPS].at_barrier) {
            core.rows[row(&core.state, index, lane, 0) % ROWS][lane % LANES] = barrier.votes;
        }
        resume(&mut core.state, index);
    }
}

/// Counts the current warp, all of whose lanes are at a `barn`.
#[inline(never)]
pub(super) fn arrive(core: &mut Core) -> Result<(), Trap> {
    let index = core.state.current as usize % MAX_WARPS;
    let (mut agreed, mut votes) = (None, 0u32);
    for lane in members(core.state.warps[index].at_barrier).map(|lane| lane % LANES) {
        let operand = |field| core.rows[row(&core.state, index, lane, field) % ROWS][lane];
        let waits = Instruction(core.state.waits[index][lane]).modifier() == Arrival::Sync as u8;
        let own = (operand(2), operand(3), waits);
        if *agreed.get_or_insert(own) != own {
            return Err(Trap::Barrier);
        }
        votes = votes.wrapping_add(u32::from(waits) & operand(1) >> 31);
    }

    let (number, threads, waits) = agreed.ok_or(Trap::Barrier)?;
    let barrier = core
        .state
        .counted
        .get_mut(number as usize)
        .ok_or(Trap::Barrier)?;
    let is_disputed = barrier.arrived != 0 && barrier.expected != threads;
    if threads == 0 || threads % LANES as u32 != 0 || is_disputed {
        return Err(Trap::Barrier);
    }
    barrier.expected = threads;
    barrier.arrived = barrier.arrived.wrapping_add(LANES as u32);
    barrier.votes = barrier.votes.wrapping_add(votes);
    barrier.waiters |= u32::from(waits).wrapping_shl(index as u32);
    let is_complete = barrier.arrived >= threads;
    if !waits {
        resume(&mut core.state, index);
    }
    if is_complete {
        release(core, number as usize);
    }
    Ok(())
}

/// When no warp can run, completes a barrier that may lack only warps which have ended. If warps
/// would wait for ever, returns the instruction of one.
///
/// Nothing tells which barrier an ended warp was meant for. So only the one with the most arrivals
/// goes on, and its warps may then complete the others properly.
#[inline(never)]
pub(super) fn settle(core: &mut Core) -> Result<(), u32> {
    let waiting = core
        .state
        .counted
        .iter()
        .fold(0, |all, it| all | it.waiters);
    let Some(first) = members(waiting).next() else {
        return Ok(());
    };
    let alive = (waiting | core.state.at_barrier).count_ones();
    let ended = core
        .state
        .threads
        .div_ceil(LANES as u32)
        .saturating_sub(alive);
    let lent = ended.saturating_mul(LANES as u32);
    let barriers = core.state.counted.iter().enumerate();
    let possible = barriers
        .filter(|(_, it)| it.waiters != 0 && it.arrived.saturating_add(lent) >= it.expected);
    if let Some((number, _)) = possible.max_by_key(|(_, it)| it.arrived) {
        release(core, number);
    }
    let warp = &core.state.warps[first % MAX_WARPS];
    match core.state.runnable {
        0 => Err(warp.pcs[warp.at_barrier.trailing_zeros() as usize % LANES].wrapping_sub(1)),
        _ => Ok(()),
    }
}
