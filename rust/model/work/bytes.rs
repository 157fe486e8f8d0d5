// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands that need no arithmetic: fills, copies, values in memory, and the paging engine's.

use super::{area, bytes, Flow, Resident, Work};
use crate::{
    port::{room, Trap},
    Host, Memory, Wait,
};
use vnpu_hw::{
    address::PAGE_SIZE,
    command::{Barrier, CopyBytes, Delay, Fill, WaitValue},
    pte::Entry,
    slot::{Cause, Move},
};

/// The most bytes in a tile of a fill or a copy.
const TILE_BYTES: u64 = 256 << 10;
/// The most of them that pass through scratch memory at once.
const PART: u64 = 16 << 10;
/// How often a `WaitValue` looks for a value that no engine of this chip stores, in nanoseconds.
const POLL: u64 = 200_000;

fn flow(done: u64, size: u64) -> Flow {
    if done < size {
        Flow::More
    } else {
        Flow::Done
    }
}

impl<H: Host, M: Memory> Work<'_, '_, '_, H, M> {
    #[inline(never)]
    pub(super) fn fill(&mut self, c: &Fill) -> Result<Flow, Trap> {
        let start = self.progress.tile.min(c.size);
        let len = (c.size - start).min(TILE_BYTES);
        let part = bytes(
            self.scratch,
            area::X,
            len.min(PART).next_multiple_of(8) as u32,
        )?;
        let pattern = c.pattern.rotate_right(start as u32 % 8 * 8).to_le_bytes();
        part.chunks_exact_mut(8)
            .for_each(|word| word.copy_from_slice(&pattern));
        for offset in (0..len).step_by(PART as usize) {
            self.port.stage(
                c.dst.wrapping_add(start + offset),
                0,
                (len - offset).min(PART) as usize,
            )?;
        }
        self.port.commit(part)?;
        self.progress.tile = start + len;
        Ok(flow(self.progress.tile, c.size))
    }

    #[inline(never)]
    pub(super) fn copy(&mut self, c: &CopyBytes) -> Result<Flow, Trap> {
        let start = self.progress.tile;
        let end = c.size.min(start.saturating_add(TILE_BYTES));
        while self.progress.tile < end {
            let done = self.progress.tile;
            let bounce = bytes(self.scratch, area::X, (end - done) as u32)?;
            match self
                .port
                .copy(c.dst.wrapping_add(done), c.src.wrapping_add(done), bounce)
            {
                Ok(len) => self.progress.tile += len as u64,
                // Keep what is done. The next tile meets the same trap first thing.
                Err(_) if done > start => break,
                Err(trap) => return Err(trap),
            }
        }
        Ok(flow(self.progress.tile, c.size))
    }

    pub(super) fn write_value(&mut self, address: u64, value: u64) -> Result<Flow, Trap> {
        self.port.signal(address, value).map(|()| Flow::Done)
    }

    #[inline(never)]
    pub(super) fn wait_value(&mut self, c: &WaitValue) -> Result<Flow, Trap> {
        let value = self.port.word(c.address, false, M::load)?;
        if value.unwrap_or(0) >= c.value {
            return Ok(Flow::Done);
        }
        Ok(Flow::Poll(self.host.now().saturating_add(POLL)))
    }

    #[inline(never)]
    pub(super) fn barrier(&mut self, c: &Barrier) -> Result<Flow, Trap> {
        if c.flush {
            self.port.state.flush(self.port.memory)?;
        }
        if c.invalidate {
            self.port.state.invalidate_cache();
        }
        Ok(Flow::Done)
    }

    #[inline(never)]
    pub(super) fn delay(&mut self, c: &Delay) -> Flow {
        let now = self.host.now();
        if let Resident::Clock(before) = core::mem::replace(self.resident, Resident::Clock(now)) {
            self.progress.tile = self
                .progress
                .tile
                .saturating_add(now.saturating_sub(before));
        }
        match c.nanoseconds.saturating_sub(self.progress.tile) {
            0 => Flow::Done,
            left => Flow::Wait(Wait::Until(now.saturating_add(left))),
        }
    }
}

/// Does the next tile of a move, of which `done` bytes are.
#[inline(never)]
pub(crate) fn step_move(
    memory: &mut impl Memory,
    scratch: &mut [u8],
    c: &Move,
    done: &mut u64,
) -> Result<Flow, Trap> {
    let (Entry::Page { location, .. }, 0) = (Entry::decode(c.to, 0), c.size % PAGE_SIZE) else {
        return Err(Cause::BadCommand.into());
    };
    let to = location.offset(*done);
    let mut len = room(to).min(c.size.saturating_sub(*done).min(TILE_BYTES) as usize);
    match Entry::decode(c.from, 0) {
        _ if len == 0 => (),
        Entry::Page { location, .. } => {
            let from = location.offset(*done);
            len = len.min(room(from));
            memory.copy(to, from, len)?;
        }
        Entry::Sparse => {
            let zeros = bytes(scratch, area::X, len.min(PART as usize) as u32)?;
            zeros.fill(0);
            for offset in (0..len).step_by(PART as usize) {
                memory.write(
                    to.offset(offset as u64),
                    &zeros[..zeros.len().min(len - offset)],
                )?;
            }
        }
        _ => return Err(Cause::BadCommand.into()),
    }
    *done += len as u64;
    Ok(flow(*done, c.size))
}
