// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Does the accesses to device memory that warps wait for, in the order of the warps.

use super::access::{transfer, Request, ACCESS_COST};
use crate::{
    port::{Port, Trap},
    Memory,
};
use vnpu_hw::{
    address::PAGE_SIZE,
    isa::{Access, Instruction, Opcode},
    launch::{Launch, MAX_WARPS},
    slot::Cause,
    warp::{members, wide, Core, Row, ROWS},
};
use zerocopy::IntoBytes;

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
    let mut count = 0;
    while count < waiting {
        let warp = &state.warps[(first + count) % MAX_WARPS];
        let is_whole = warp.pending & (warp.pattern.follows | 1) == u32::MAX;
        let follows = address(first + count) == start.wrapping_add(count as u64 * size);
        if !is_whole || !follows || warp.request != instruction.0 {
            break;
        }
        count += 1;
    }
    if count == 0 || start % 4 != 0 {
        return Ok(false);
    }

    let buffer = core.in_transit.get_mut(..count).ok_or(Cause::BadSlot)?;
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
        count * size as usize,
    )?;
    if loads {
        (first..)
            .zip(&*buffer)
            .for_each(|(index, row)| rows[data(index)] = *row);
    }
    let served = (((1u64 << count) - 1) << first) as u32;
    members(served).for_each(|index| state.warps[index].pending = 0);
    (state.waiting, state.runnable) = (state.waiting & !served, state.runnable | served);
    *budget = budget.saturating_sub(ACCESS_COST * count as u32);
    Ok(true)
}
