// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Does the accesses to device memory that warps wait for, in the order of the warps.

use super::access::{attempt, count, transfer, Request, ACCESS_COST};
use super::pages;
use crate::{
    port::{Port, Trap},
    Memory,
};
use vnpu_hw::{
    address::PAGE_SIZE,
    isa::{Access, Instruction, Opcode},
    launch::{Launch, MAX_WARPS},
    lockstep::WINDOW,
    slot::Cause,
    warp::{members, wide, Core, Row, ROWS},
};
use zerocopy::IntoBytes;

/// Does the access of a block in lockstep, or none of it if any part would fault: the warps then ask
/// one by one, which finds the lane at fault. Returns what that takes of the budget.
#[inline(always)]
pub(super) fn serve_runs(port: &mut Port<'_, '_, impl Memory>, core: &mut Core) -> u32 {
    let runs = &mut core.runs;
    let size = runs.len.wrapping_mul(runs.count);
    let window = &mut core.shared.as_mut_bytes()[WINDOW as usize..];
    let is_served = window
        .get_mut(..size as usize)
        .is_some_and(|bytes| attempt(port, |port| port.access_runs(runs, bytes)).is_ok());
    if is_served {
        count(port, runs.asked as usize, runs.stores != 0);
        pages::remember(port, &mut core.pages, runs.address);
    }
    runs.is_served = is_served.into();
    (size / size_of::<Row>() as u32).saturating_add(ACCESS_COST.saturating_mul(runs.count))
}

/// Serves the waiting warps, until all can run or `budget` is spent.
pub(super) fn serve(
    port: &mut Port<'_, '_, impl Memory>,
    core: &mut Core,
    launch: &Launch,
    budget: &mut u32,
) -> Result<(), Trap> {
    while let Some(index) = members(core.state.waiting).next() {
        if *budget > 0 && serve_together(port, core, index, budget)? {
            continue;
        }
        let state = &mut core.state;
        let mut request = Request {
            base: index.wrapping_mul(state.registers as usize),
            warp: &mut state.warps[index],
            rows: &mut core.rows,
            buffer: &mut core.in_transit,
            code: launch.code,
        };
        while request.warp.pending != 0 {
            if *budget == 0 {
                return Ok(());
            }
            *budget = budget.saturating_sub(request.serve_some(port)?);
        }
        state.waiting &= !(1 << index);
        state.runnable |= 1 << index;
    }
    Ok(())
}

/// Does as one the accesses of the warps from `first` on, as far as all their lanes load or store
/// consecutive words within a page. Returns false if not even the first warp's do.
#[inline(always)]
fn serve_together(
    port: &mut Port<'_, '_, impl Memory>,
    core: &mut Core,
    first: usize,
    budget: &mut u32,
) -> Result<bool, Trap> {
    let (state, rows) = (&mut core.state, &mut core.rows);
    let instruction = Instruction(state.warps[first % MAX_WARPS].request);
    let loads = instruction.opcode() == Some(Opcode::Load);
    if instruction.modifier() != Access::B32 as u8
        || !loads && instruction.opcode() != Some(Opcode::Store)
    {
        return Ok(false);
    }
    let registers = state.registers as usize;
    let operands = |index: usize| instruction.rebased(index.wrapping_mul(registers));
    let address =
        |index| wide(rows, operands(index)[1], 0).wrapping_add_signed(instruction.offset().into());
    let (start, size) = (address(first), size_of::<Row>() as u64);
    let room = (PAGE_SIZE - start % PAGE_SIZE) / size;
    let waiting = (state.waiting >> first).trailing_ones().min(room as u32) as usize;
    let mut warps = 0;
    while warps < waiting {
        let warp = &state.warps[(first + warps) % MAX_WARPS];
        let is_whole = warp.pending & (warp.pattern.follows | 1) == u32::MAX;
        let follows = address(first + warps) == start.wrapping_add(warps as u64 * size);
        if !is_whole || !follows || warp.request != instruction.0 {
            break;
        }
        warps += 1;
    }
    if warps == 0 || start % 4 != 0 {
        return Ok(false);
    }

    let buffer = core.in_transit.get_mut(..warps).ok_or(Cause::BadSlot)?;
    let data = |index| operands(index)[0] % ROWS;
    if !loads {
        (first..)
            .zip(&mut *buffer)
            .for_each(|(index, row)| *row = rows[data(index)]);
    }
    transfer(
        port,
        start,
        buffer.as_mut_bytes(),
        !loads,
        warps * size as usize,
    )?;
    if loads {
        (first..)
            .zip(&*buffer)
            .for_each(|(index, row)| rows[data(index)] = *row);
    }
    let served = (((1u64 << warps) - 1) << first) as u32;
    members(served).for_each(|index| state.warps[index].pending = 0);
    (state.waiting, state.runnable) = (state.waiting & !served, state.runnable | served);
    *budget = budget.saturating_sub(ACCESS_COST * warps as u32);
    Ok(true)
}
