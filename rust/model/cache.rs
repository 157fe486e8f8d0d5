// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The write-back cache that each engine has with `coherent=0`.
//!
//! A line is a page, tagged by its location and dirty by byte. The cache is fully associative and
//! gives nothing up until all its lines are taken, when it flushes and starts again. So what is
//! stale depends on the job alone, never on timing or on where its pages happen to be.

use crate::{Memory, Stray};
use core::ops::Range;
use vnpu_hw::address::{BusAddress, Location, PAGE_SIZE};
use zerocopy::{FromBytes, IntoBytes, KnownLayout};

const LINE: usize = PAGE_SIZE as usize;
const LINES: usize = 256;
/// Buckets of the hash table, which therefore is never full.
const BUCKETS: usize = 4 * LINES;

#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(C)]
pub(crate) struct Line {
    data: [u8; LINE],
    dirty: [u64; LINE / 64],
    /// The page's address, plus 1 in local memory.
    tag: u64,
    /// Not 0 if the clean bytes of `data` have been read from memory.
    filled: u64,
}

/// All zeros is an empty cache.
#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(C)]
pub(crate) struct Cache {
    lines: [Line; LINES],
    /// One more than the index of a line, or 0.
    buckets: [u16; BUCKETS],
    used: u32,
    /// Not 0 if a line may be dirty.
    dirty: u32,
}

fn tag(at: Location) -> u64 {
    (at.address() & !(PAGE_SIZE - 1)) | u64::from(matches!(at, Location::Local(_)))
}

fn offset(at: Location) -> usize {
    (at.address() % PAGE_SIZE) as usize
}

impl Line {
    fn location(&self, offset: usize) -> Location {
        let page = match self.tag & 1 {
            0 => Location::System(BusAddress(self.tag)),
            _ => Location::Local(self.tag - 1),
        };
        page.offset(offset as u64)
    }

    #[inline(always)]
    fn bytes(&mut self, offset: usize, len: usize) -> Result<&mut [u8], Stray> {
        let rest = self.data.get_mut(offset..);
        rest.and_then(|rest| rest.get_mut(..len)).ok_or(Stray)
    }

    /// The first run of bytes within `range` that are all `dirty`, or all not.
    fn next_run(&self, range: Range<usize>, dirty: bool) -> Option<Range<usize>> {
        let find = |mut from: usize, dirty: bool| {
            while from < range.end {
                let word = self.dirty[from % LINE / 64];
                match (if dirty { word } else { !word }) >> (from % 64) {
                    0 => from = (from / 64 + 1) * 64,
                    bits => return range.end.min(from + bits.trailing_zeros() as usize),
                }
            }
            range.end
        };
        let start = find(range.start, dirty);
        (start < range.end).then(|| start..find(start, !dirty))
    }

    fn mark(&mut self, mut range: Range<usize>, dirty: bool) {
        while !range.is_empty() {
            let count = range.len().min(64 - range.start % 64);
            let mask = (u64::MAX >> (64 - count)) << (range.start % 64);
            let word = &mut self.dirty[range.start % LINE / 64];
            *word = if dirty { *word | mask } else { *word & !mask };
            range.start += count;
        }
    }

    fn fill(&mut self, memory: &mut impl Memory) -> Result<(), Stray> {
        let mut from = 0;
        while let Some(run) = self.next_run(from..LINE, false) {
            from = run.end;
            memory.read(self.location(run.start), self.bytes(run.start, run.len())?)?;
        }
        self.filled = 1;
        Ok(())
    }

    /// What the bus refuses is lost.
    fn write_back(
        &mut self,
        memory: &mut impl Memory,
        mut range: Range<usize>,
    ) -> Result<(), Stray> {
        let mut result = Ok(());
        while let Some(run) = self.next_run(range.clone(), true) {
            range.start = run.end;
            self.mark(run.clone(), false);
            result = result
                .and(memory.write(self.location(run.start), self.bytes(run.start, run.len())?));
        }
        result
    }
}

impl Cache {
    /// The index of the line with `tag`, or else the bucket for it.
    fn find(&self, tag: u64) -> Result<usize, usize> {
        let mut bucket = (tag.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % BUCKETS;
        while let Some(index) = usize::from(self.buckets[bucket]).checked_sub(1) {
            if self.lines[index % LINES].tag == tag {
                return Ok(index);
            }
            bucket = (bucket + 1) % BUCKETS;
        }
        Err(bucket)
    }

    fn line(&mut self, memory: &mut impl Memory, at: Location) -> Result<&mut Line, Stray> {
        if self.used as usize == LINES && self.find(tag(at)).is_err() {
            self.flush(memory)?;
            self.clear();
        }
        let index = self.find(tag(at)).unwrap_or_else(|bucket| {
            let index = self.used as usize;
            self.used += 1;
            self.buckets[bucket % BUCKETS] = self.used as u16;
            let line = &mut self.lines[index % LINES];
            (line.tag, line.filled) = (tag(at), 0);
            line.dirty.fill(0);
            index
        });
        Ok(&mut self.lines[index % LINES])
    }

    pub(crate) fn read(
        &mut self,
        memory: &mut impl Memory,
        mut at: Location,
        mut into: &mut [u8],
    ) -> Result<(), Stray> {
        while !into.is_empty() {
            let part;
            (part, into) = into.split_at_mut(into.len().min(LINE - offset(at)));
            let line = self.line(memory, at)?;
            if line.filled == 0 {
                line.fill(memory)?;
            }
            part.copy_from_slice(line.bytes(offset(at), part.len())?);
            at = at.offset(part.len() as u64);
        }
        Ok(())
    }

    pub(crate) fn write(
        &mut self,
        memory: &mut impl Memory,
        mut at: Location,
        mut from: &[u8],
    ) -> Result<(), Stray> {
        while !from.is_empty() {
            let part;
            (part, from) = from.split_at(from.len().min(LINE - offset(at)));
            let range = offset(at)..offset(at) + part.len();
            let line = self.line(memory, at)?;
            line.bytes(range.start, part.len())?.copy_from_slice(part);
            line.mark(range, true);
            self.dirty = 1;
            at = at.offset(part.len() as u64);
        }
        Ok(())
    }

    /// Runs `access` on the aligned word at `at` in memory itself. The engine's own earlier writes
    /// to that word come before it, and its later reads after.
    pub(crate) fn bypass<M: Memory, T>(
        &mut self,
        memory: &mut M,
        at: Location,
        access: impl FnOnce(&mut M) -> Result<T, Stray>,
    ) -> Result<T, Stray> {
        let Ok(index) = self.find(tag(at)) else {
            return access(memory);
        };
        let (line, word) = (&mut self.lines[index % LINES], offset(at)..offset(at) + 8);
        line.write_back(memory, word.clone())?;
        let result = access(memory)?;
        line.bytes(word.start, 8)?
            .copy_from_slice(&memory.load(at)?.to_le_bytes());
        Ok(result)
    }

    pub(crate) fn is_dirty(&self) -> bool {
        self.dirty != 0
    }

    /// Writes the dirty bytes to memory, and keeps them as clean ones.
    pub(crate) fn flush(&mut self, memory: &mut impl Memory) -> Result<(), Stray> {
        let mut result = Ok(());
        if core::mem::take(&mut self.dirty) != 0 {
            for line in self.lines.iter_mut().take(self.used as usize) {
                result = result.and(line.write_back(memory, 0..LINE));
            }
        }
        result
    }

    /// Drops the clean bytes.
    pub(crate) fn invalidate(&mut self) {
        if !self.is_dirty() {
            self.clear();
        }
        for line in self.lines.iter_mut().take(self.used as usize) {
            line.filled = 0;
        }
    }

    /// Drops everything.
    pub(crate) fn clear(&mut self) {
        if self.used != 0 {
            self.buckets.fill(0);
            (self.used, self.dirty) = (0, 0);
        }
    }
}
