// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Does one warp's access to device memory, in as few pieces as its addresses allow.
//!
//! Lanes are served in order. A lane touches only its own registers, and leaves `pending` once it
//! is served, so a fault in the middle loses nothing.

use crate::{
    port::{Port, Trap},
    Memory,
};
use core::sync::atomic::{self, Ordering};
use vnpu_hw::{
    address::PAGE_SIZE,
    isa::{self, Access, Atomic, Instruction, Opcode, LANES},
    slot::Cause,
    warp::{members, part, wide, Row, Warp, ROWS, TRANSIT_ROWS},
};
use zerocopy::IntoBytes;

/// What one access takes of a tile's budget, in instructions.
pub(super) const ACCESS_COST: u32 = 6;
/// Scattered loads within a page become one if that reads no more than this for each of them.
const MAX_SPAN_PER_LANE: u64 = 128;

/// Runs `access`. If it fails, its TLB misses are taken back, so that it does not pass for progress.
#[inline(always)]
pub(super) fn attempt<M: Memory, T>(
    port: &mut Port<'_, '_, M>,
    access: impl FnOnce(&mut Port<'_, '_, M>) -> Result<T, Trap>,
) -> Result<T, Trap> {
    let misses = port.state.counters.tlb_misses;
    access(port).inspect_err(|_| port.state.counters.tlb_misses = misses)
}

#[inline(always)]
pub(super) fn count(port: &mut Port<'_, '_, impl Memory>, bytes: usize, stores: bool) {
    let counters = &mut port.state.counters;
    let counter = if stores {
        &mut counters.bytes_written
    } else {
        &mut counters.bytes_read
    };
    *counter = counter.wrapping_add(bytes as u64);
}

/// Reads or writes bytes within a page, of which the lanes have `asked` for so many.
#[inline(never)]
pub(super) fn transfer(
    port: &mut Port<'_, '_, impl Memory>,
    address: u64,
    bytes: &mut [u8],
    stores: bool,
    asked: usize,
) -> Result<(), Trap> {
    attempt(port, |port| port.access_page(address, bytes, stores))?;
    count(port, asked, stores);
    Ok(())
}

/// The request of one warp.
pub(super) struct Request<'c> {
    pub warp: &'c mut Warp,
    pub rows: &'c mut [Row; ROWS],
    pub buffer: &'c mut [Row; TRANSIT_ROWS],
    pub base: usize,
    pub code: u64,
}

/// Consecutive lanes whose accesses are `step` bytes apart, from `address` on within a page.
struct Run {
    address: u64,
    first: usize,
    lanes: usize,
    step: usize,
}

impl Run {
    /// Its lanes of `row`.
    #[inline(always)]
    fn of<'r>(&self, row: &'r mut Row) -> &'r mut [u32] {
        let lanes = row.get_mut(self.first..self.first + self.lanes);
        lanes.unwrap_or_default()
    }

    #[inline(always)]
    fn mask(&self) -> u32 {
        (u32::MAX >> (LANES - self.lanes)) << self.first
    }

    /// The bytes from its address to the end of the page.
    #[inline(always)]
    fn room(&self) -> usize {
        (PAGE_SIZE - self.address % PAGE_SIZE) as usize
    }
}

/// What a load of the bytes from `at` on in `buffer` leaves in a register.
#[inline(always)]
fn loaded(buffer: &[Row; TRANSIT_ROWS], at: usize, access: Access) -> u32 {
    let words = buffer.as_flattened();
    let word = words
        .get(at / 4 % (TRANSIT_ROWS * LANES))
        .map_or(0, |word| *word);
    match access.bytes() {
        4.. => word,
        _ => access.extend(word >> (at % 4 * 8)),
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

    /// The longest run from the first pending lane on. Its lanes are those that follow each other,
    /// if `joins_neighbours`, or else those that have one address.
    #[inline(always)]
    fn run(&self, access: Access, offset: i32, joins_neighbours: bool) -> Result<Run, Trap> {
        let Warp {
            pending, pattern, ..
        } = *self.warp;
        let first = pending.trailing_zeros() as usize % LANES;
        let address = wide(self.rows, self.row(1), first).wrapping_add_signed(offset.into());
        let size = access.bytes() as usize;
        if address & (size as u64 - 1) != 0 {
            return Err(self.trap(isa::Trap::Misaligned));
        }
        let length = |related: u32| ((pending & related) >> first | 1).trailing_ones() as usize;
        let mut run = Run {
            address,
            first,
            lanes: length(pattern.repeats),
            step: 0,
        };
        if run.lanes == 1 && joins_neighbours {
            let most = run.room() >> size.trailing_zeros();
            (run.lanes, run.step) = (length(pattern.follows).min(most), size);
        }
        Ok(run)
    }

    /// Serves some of the pending lanes, and returns what that takes of the budget.
    #[inline(always)]
    pub(super) fn serve_some(&mut self, port: &mut Port<'_, '_, impl Memory>) -> Result<u32, Trap> {
        let instruction = Instruction(self.warp.request);
        let (modifier, d) = (instruction.modifier(), self.row(0));
        match (instruction.opcode(), Access::decode(modifier)) {
            (Some(opcode @ (Opcode::Load | Opcode::Store)), Some(access)) => {
                let stores = opcode == Opcode::Store;
                let run = self.run(access, instruction.offset(), true)?;
                let Warp {
                    pending, pattern, ..
                } = *self.warp;
                let related = pending & pending << 1 & (pattern.follows | pattern.repeats);
                if run.lanes == 1 && 2 * related.count_ones() < pending.count_ones() {
                    return self.scattered(port, access, stores);
                } else if access == Access::B32 && run.step != 0 {
                    let words = run.of(&mut self.rows[d]).as_mut_bytes();
                    transfer(port, run.address, words, stores, 4 * run.lanes)?;
                } else if stores {
                    self.store(port, &run, access, d)?;
                } else {
                    self.load(port, &run, access, d)?;
                }
                self.warp.pending &= !run.mask();
                Ok(ACCESS_COST)
            }
            (Some(Opcode::Atomic), _) => {
                let served =
                    self.atomic(port, Atomic::decode(modifier).ok_or(Cause::BadSlot)?, d)?;
                self.warp.pending &= !served;
                Ok(ACCESS_COST + served.count_ones())
            }
            (Some(Opcode::Fence), _) => {
                port.state.flush(port.memory)?;
                // Engines are threads of the host, whose loads may overtake their stores.
                atomic::fence(Ordering::SeqCst);
                port.state.invalidate_cache();
                self.warp.pending = 0;
                Ok(ACCESS_COST)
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
        let len = access.bytes() as usize + run.step * (run.lanes - 1);
        let bytes = self.buffer.as_mut_bytes().get_mut(..len);
        let asked = access.bytes() as usize * run.lanes;
        transfer(
            port,
            run.address,
            bytes.ok_or(Cause::BadSlot)?,
            false,
            asked,
        )?;
        for word in 0..access.words().into() {
            let (registers, mut at) = (run.of(&mut self.rows[part(d, word)]), 4 * word);
            if run.step == 0 {
                registers.fill(loaded(self.buffer, at, access));
                continue;
            }
            for register in registers {
                *register = loaded(self.buffer, at, access);
                at = at.wrapping_add(run.step);
            }
        }
        Ok(())
    }

    /// Loads for all the pending lanes at once, if their addresses are aligned and close together.
    fn gather(
        &mut self,
        port: &mut Port<'_, '_, impl Memory>,
        access: Access,
    ) -> Result<bool, Trap> {
        let (d, a, lanes) = (self.row(0), self.row(1), self.warp.pending);
        let (offset, size) = (
            Instruction(self.warp.request).offset(),
            u64::from(access.bytes()),
        );
        let (mut start, mut last, mut bits) = (u64::MAX, 0, 0);
        for lane in members(lanes) {
            let address = wide(self.rows, a, lane).wrapping_add_signed(offset.into());
            (start, last, bits) = (start.min(address), last.max(address), bits | address);
            if start ^ last >= PAGE_SIZE {
                return Ok(false);
            }
        }
        let (len, count) = (
            last.wrapping_sub(start).wrapping_add(size),
            u64::from(lanes.count_ones()),
        );
        if bits & (size - 1) != 0 || len > count * MAX_SPAN_PER_LANE {
            return Ok(false);
        }
        let bytes = self.buffer.as_mut_bytes().get_mut(..len as usize);
        transfer(
            port,
            start,
            bytes.ok_or(Cause::BadSlot)?,
            false,
            (count * size) as usize,
        )?;
        let origin = (start as u32).wrapping_sub(offset as u32);
        for lane in members(lanes).map(|lane| lane % LANES) {
            let at = self.rows[a % ROWS][lane].wrapping_sub(origin) as usize;
            for word in 0..access.words().into() {
                self.rows[part(d, word)][lane] = loaded(self.buffer, at + 4 * word, access);
            }
        }
        Ok(true)
    }

    /// Serves pending lanes whose addresses have no pattern, and returns what that takes of the budget.
    #[inline(never)]
    fn scattered(
        &mut self,
        port: &mut Port<'_, '_, impl Memory>,
        access: Access,
        stores: bool,
    ) -> Result<u32, Trap> {
        let (d, a, lanes) = (self.row(0), self.row(1), self.warp.pending);
        if !stores && self.gather(port, access)? {
            self.warp.pending = 0;
            return Ok(ACCESS_COST + lanes.count_ones());
        }
        let (offset, size) = (
            Instruction(self.warp.request).offset(),
            access.bytes() as usize,
        );
        for lane in members(lanes).map(|lane| lane % LANES) {
            let address = wide(self.rows, a, lane).wrapping_add_signed(offset.into());
            if address as usize & (size - 1) != 0 {
                return Err(self.trap(isa::Trap::Misaligned));
            }
            if access == Access::B32 {
                // A size that the compiler knows needs no call to copy it.
                let word = self.rows[d % ROWS][lane].as_mut_bytes();
                attempt(port, |port| port.access_page(address, word, stores))?;
                count(port, size, stores);
            } else {
                let mut words = [0, 1, 2, 3].map(|index| self.rows[part(d, index)][lane]);
                let bytes = words.as_mut_bytes().get_mut(..size);
                transfer(port, address, bytes.ok_or(Cause::BadSlot)?, stores, size)?;
                for (&word, index) in words
                    .iter()
                    .zip(0..access.words().into())
                    .filter(|_| !stores)
                {
                    self.rows[part(d, index)][lane] = access.extend(word);
                }
            }
            self.warp.pending &= !(1 << lane);
        }
        Ok(ACCESS_COST * lanes.count_ones())
    }

    /// Of lanes that have one address, only the last one's value is stored.
    #[inline(never)]
    fn store(
        &mut self,
        port: &mut Port<'_, '_, impl Memory>,
        run: &Run,
        access: Access,
        d: usize,
    ) -> Result<(), Trap> {
        let (size, bytes) = (access.bytes() as usize, self.buffer.as_mut_bytes());
        for word in 0..access.words().into() {
            let mut at = 4 * word;
            for register in run.of(&mut self.rows[part(d, word)]) {
                // A narrow value's other bytes are written over by the next, or are not stored.
                if let Some(place) = bytes.get_mut(at..).and_then(<[u8]>::first_chunk_mut) {
                    *place = register.to_le_bytes();
                }
                at = at.wrapping_add(run.step);
            }
        }
        let bytes = bytes.get_mut(..size + run.step * (run.lanes - 1));
        transfer(
            port,
            run.address,
            bytes.ok_or(Cause::BadSlot)?,
            true,
            size * run.lanes,
        )
    }

    /// Tries once to make, as one, the updates of the first pending lanes that have one address. If
    /// another engine or the CPU gets in between, they stay pending, so that contention cannot make
    /// a tile long.
    #[inline(never)]
    fn atomic<M: Memory>(
        &mut self,
        port: &mut Port<'_, '_, M>,
        atomic: Atomic,
        d: usize,
    ) -> Result<u32, Trap> {
        let access = atomic.access();
        let run = self.run(access, 0, false)?;
        let (b, c, shift) = (self.row(2), self.row(3), run.address % 8 * 8);
        let bits = (u64::MAX >> (64 - 8 * access.bytes())) << shift;
        let [low, high, ..] = self.buffer;
        let update = |memory: &mut M, at| {
            let word = memory.load(at)?;
            let mut value = word >> shift;
            for lane in members(run.mask()).map(|lane| lane % LANES) {
                (low[lane], high[lane]) = (access.extend(value as u32), (value >> 32) as u32);
                let [b, c] = [b, c].map(|row| wide(self.rows, row, lane));
                value = atomic.apply_in_device_memory(value, b, c);
            }
            Ok(memory.compare_exchange(at, word, word & !bits | value << shift & bits)? == word)
        };
        let is_done = attempt(port, |port| port.word(run.address, true, update))?;
        if is_done == Some(false) {
            return Ok(0);
        }
        for (word, old) in [low, high]
            .into_iter()
            .enumerate()
            .take(access.words().into())
        {
            for lane in members(run.mask()).map(|lane| lane % LANES) {
                // Sparse memory reads as zero.
                self.rows[part(d, word)][lane] = is_done.map_or(0, |_| old[lane]);
            }
        }
        for stores in [false, true] {
            count(port, run.lanes * access.bytes() as usize, stores);
        }
        Ok(run.mask())
    }
}
