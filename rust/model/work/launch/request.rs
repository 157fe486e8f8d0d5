// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Does the accesses to device memory that warps wait for.
//!
//! Lanes are served in order, in runs of neighbouring addresses. A lane touches only its own
//! registers, and leaves `pending` once it is served, so a fault in the middle loses nothing.

use crate::{
    port::{Port, Trap},
    Memory,
};
use core::sync::atomic::{self, Ordering};
use vnpu_hw::{
    address::PAGE_SIZE,
    isa::{self, Access, Atomic, Instruction, Opcode, LANES},
    launch::{Launch, MAX_WARPS},
    slot::Cause,
    warp::{members, part, wide, Core, Row, Warp, ROWS},
};
use zerocopy::IntoBytes;

/// What one access takes of a tile's budget, in instructions.
const ACCESS_COST: u32 = 6;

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
            code: launch.code,
        };
        while request.warp.pending != 0 {
            if *budget == 0 {
                return Ok(());
            }
            *budget = budget.saturating_sub(ACCESS_COST);
            let before = port.state.counters;
            let served = request
                .serve_run(port)
                .inspect_err(|_| port.state.counters = before)?;
            request.warp.pending &= !served;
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
    const MOST: usize = 8;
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
    let follows = |&(index, at): &(usize, u64)| {
        let warp = &state.warps[index % MAX_WARPS];
        let is_whole = warp.pending == u32::MAX && warp.contiguous != 0;
        is_whole && warp.request == instruction.0 && address(index) == start.wrapping_add(at)
    };
    let room = (PAGE_SIZE - start % PAGE_SIZE) / size;
    let waiting = (state.waiting >> first).trailing_ones().min(room as u32) as usize;
    let candidates = (0..waiting.min(MOST)).map(|step| (first + step, step as u64 * size));
    let count = candidates.take_while(follows).count();
    if count == 0 || start % 4 != 0 {
        return Ok(false);
    }

    let mut buffer = [[0; LANES]; MOST];
    let buffer = buffer.get_mut(..count).ok_or(Cause::BadSlot)?;
    let data = |index| operands(index)[0] % ROWS;
    let before = port.state.counters;
    if loads {
        port.read(start, buffer.as_mut_bytes()).map(|()| {
            (first..)
                .zip(&*buffer)
                .for_each(|(index, row)| rows[data(index)] = *row);
        })
    } else {
        (first..)
            .zip(&mut *buffer)
            .for_each(|(index, row)| *row = rows[data(index)]);
        port.write(start, buffer.as_bytes())
    }
    .inspect_err(|_| port.state.counters = before)?;
    let served = ((1u32 << count) - 1) << first;
    members(served).for_each(|index| state.warps[index].pending = 0);
    (state.waiting, state.runnable) = (state.waiting & !served, state.runnable | served);
    *budget = budget.saturating_sub(ACCESS_COST * count as u32);
    Ok(true)
}

struct Request<'c> {
    warp: &'c mut Warp,
    rows: &'c mut [Row; ROWS],
    base: usize,
    code: u64,
}

/// Consecutive lanes whose accesses are one, within a page.
struct Run {
    address: u64,
    first: usize,
    lanes: usize,
    /// Whether they all have the same address, not neighbouring ones.
    same: bool,
}

/// Words that hold the widest access of every lane.
const BUFFER: usize = 4 * LANES;

impl Run {
    /// Its lanes of `row`.
    #[inline(always)]
    fn of<'r>(&self, row: &'r mut Row) -> &'r mut [u32] {
        let lanes = row.get_mut(self.first..self.first + self.lanes);
        lanes.unwrap_or_default()
    }

    fn mask(&self) -> u32 {
        (u32::MAX >> (LANES - self.lanes)) << self.first
    }
}

impl Request<'_> {
    #[inline]
    fn row(&self, field: usize) -> usize {
        Instruction(self.warp.request).rebased(self.base)[field] % ROWS
    }

    #[cold]
    fn trap(&self, trap: isa::Trap) -> Trap {
        let instruction = u64::from(self.warp.pc.wrapping_sub(1)) * size_of::<Instruction>() as u64;
        Trap::at(
            Cause::BadKernel,
            trap.at(self.code.wrapping_add(instruction)),
        )
    }

    /// The first pending lane's address.
    #[inline(always)]
    fn first(&self, access: Access, offset: i32) -> Result<Run, Trap> {
        let first = self.warp.pending.trailing_zeros() as usize % LANES;
        let address = wide(self.rows, self.row(1), first).wrapping_add_signed(offset.into());
        if address & u64::from(access.bytes() - 1) != 0 {
            return Err(self.trap(isa::Trap::Misaligned));
        }
        Ok(Run {
            address,
            first,
            lanes: 1,
            same: false,
        })
    }

    /// The longest run from the first pending lane on.
    #[inline(always)]
    fn run(&self, access: Access, loads: bool) -> Result<Run, Trap> {
        let mut run = self.first(access, Instruction(self.warp.request).offset())?;
        let size = u64::from(access.bytes());
        let pending = (self.warp.pending >> run.first).trailing_ones() as usize;
        run.lanes = pending;
        if self.warp.contiguous == 0 {
            let a = self.row(1);
            let start = wide(self.rows, a, run.first);
            let distance = |lane: usize| wide(self.rows, a, run.first + lane).wrapping_sub(start);
            run.same = loads && pending > 1 && distance(1) == 0;
            let step = if run.same { 0 } else { size };
            run.lanes = (1..pending)
                .find(|&lane| distance(lane) != lane as u64 * step)
                .unwrap_or(pending);
        }
        if !run.same {
            let room = (PAGE_SIZE - run.address % PAGE_SIZE) >> size.trailing_zeros();
            run.lanes = run.lanes.min(room as usize);
        }
        Ok(run)
    }

    /// Serves some of the pending lanes, and returns them.
    #[inline(always)]
    fn serve_run(&mut self, port: &mut Port<'_, '_, impl Memory>) -> Result<u32, Trap> {
        let instruction = Instruction(self.warp.request);
        let (modifier, d) = (instruction.modifier(), self.row(0));
        match (instruction.opcode(), Access::decode(modifier)) {
            (Some(opcode @ (Opcode::Load | Opcode::Store)), Some(access)) => {
                let loads = opcode == Opcode::Load;
                let run = self.run(access, loads)?;
                let words = run.of(&mut self.rows[d]).as_mut_bytes();
                match (access == Access::B32 && !run.same, loads) {
                    (true, true) => port.read(run.address, words)?,
                    (true, false) => port.write(run.address, words)?,
                    (false, true) => self.load(port, &run, access, d)?,
                    (false, false) => self.store(port, &run, access, d)?,
                }
                Ok(run.mask())
            }
            (Some(Opcode::Atomic), _) => {
                self.atomic(port, Atomic::decode(modifier).ok_or(Cause::BadSlot)?, d)
            }
            (Some(Opcode::Fence), _) => {
                port.state.flush(port.memory)?;
                // Engines are threads of the host, whose loads may overtake their stores.
                atomic::fence(Ordering::SeqCst);
                port.state.invalidate_cache();
                Ok(u32::MAX)
            }
            // The interpreter asks for nothing else, so this came from a save area.
            _ => Err(Cause::BadSlot.into()),
        }
    }

    #[inline(never)]
    fn load(
        &mut self,
        port: &mut Port<'_, '_, impl Memory>,
        run: &Run,
        access: Access,
        d: usize,
    ) -> Result<(), Trap> {
        let size = access.bytes() as usize;
        let step = if run.same { 0 } else { size };
        let mut buffer = [0u32; BUFFER];
        let bytes = buffer
            .as_mut_bytes()
            .get_mut(..size + step * (run.lanes - 1));
        port.read(run.address, bytes.ok_or(Cause::BadSlot)?)?;
        for word in 0..access.words().into() {
            let lanes = run.of(&mut self.rows[part(d, word)]).iter_mut();
            for (register, at) in lanes.zip((0..LANES).map(|lane| lane * step)) {
                *register = access.extend(buffer[(at / 4 + word) % BUFFER] >> (at % 4 * 8));
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn store(
        &mut self,
        port: &mut Port<'_, '_, impl Memory>,
        run: &Run,
        access: Access,
        d: usize,
    ) -> Result<(), Trap> {
        let size = access.bytes() as usize;
        let bits = u32::MAX >> (32 - 8 * size.min(4));
        let mut buffer = [0u32; BUFFER];
        for word in 0..access.words().into() {
            let lanes = run.of(&mut self.rows[part(d, word)]).iter();
            for (register, at) in lanes.zip((0..LANES).map(|lane| lane * size)) {
                buffer[(at / 4 + word) % BUFFER] |= (register & bits) << (at % 4 * 8);
            }
        }
        let bytes = buffer.as_bytes().get(..size * run.lanes);
        port.write(run.address, bytes.ok_or(Cause::BadSlot)?)
    }

    /// Tries the first pending lane's update once. If another engine or the CPU gets in between,
    /// the lane stays pending, so that contention cannot make a tile long.
    #[inline(never)]
    fn atomic(
        &mut self,
        port: &mut Port<'_, '_, impl Memory>,
        atomic: Atomic,
        d: usize,
    ) -> Result<u32, Trap> {
        let access = atomic.access();
        let run = self.first(access, 0)?;
        let [b, c] = [2, 3].map(|field| wide(self.rows, self.row(field), run.first));
        let shift = run.address % 8 * 8;
        let bits = (u64::MAX >> (64 - 8 * access.bytes())) << shift;
        let update = port.word(run.address, true, |memory, at| {
            let word = memory.load(at)?;
            let new = atomic.apply_in_device_memory(word >> shift, b, c);
            let new = word & !bits | new << shift & bits;
            Ok((memory.compare_exchange(at, word, new)? == word).then_some(word >> shift))
        })?;
        // Sparse memory reads as zero.
        let Some(old) = update.unwrap_or(Some(0)) else {
            return Ok(0);
        };
        for word in 0..access.words().into() {
            self.rows[part(d, word)][run.first] = access.extend((old >> (32 * word)) as u32);
        }
        let counters = &mut port.state.counters;
        counters.bytes_read = counters.bytes_read.wrapping_add(access.bytes().into());
        counters.bytes_written = counters.bytes_written.wrapping_add(access.bytes().into());
        Ok(run.mask())
    }
}
