// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An engine's way to memory: by device address, through its MMU and its cache.

use crate::{cache::Cache, errors::Errors, mmu::Mmu, Extent, Memory, Stray};
use vnpu_hw::{
    address::{BusAddress, Location, LARGE_PAGE_SIZE},
    loan::Loan,
    lockstep::Runs,
    pte::Entry,
    slot::{Cause, Counters},
};
use zerocopy::{FromBytes, IntoBytes, KnownLayout};

/// Why a tile was not done.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trap {
    pub(crate) cause: Cause,
    /// The address accessed, if the cause is about one.
    pub(crate) address: Option<u64>,
}

impl Trap {
    /// Whether the tile would get further once a page is mapped.
    pub(crate) fn is_page_fault(&self) -> bool {
        matches!(
            self.cause,
            Cause::ReadUnmapped | Cause::WriteUnmapped | Cause::WriteReadOnly
        )
    }

    pub(crate) fn at(cause: Cause, address: u64) -> Self {
        Self {
            cause,
            address: Some(address),
        }
    }
}

impl From<Cause> for Trap {
    fn from(cause: Cause) -> Self {
        Self {
            cause,
            address: None,
        }
    }
}

impl From<Stray> for Trap {
    fn from(_: Stray) -> Self {
        Cause::Bus.into()
    }
}

/// A range that has been translated: a write that waits for [`Port::commit`], or part of a loan.
#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(C)]
pub(crate) struct Staged {
    address: u64,
    offset: u32,
    /// Twice the length, plus 1 in local memory.
    len_and_space: u32,
}

impl Staged {
    #[inline]
    fn new(at: Location, offset: usize, len: usize) -> Self {
        Self {
            address: at.address(),
            offset: offset as u32,
            len_and_space: 2 * len as u32 + u32::from(matches!(at, Location::Local(_))),
        }
    }

    #[inline]
    fn range(&self) -> (Location, usize) {
        let at = match self.len_and_space % 2 {
            0 => Location::System(BusAddress(self.address)),
            _ => Location::Local(self.address),
        };
        (at, self.len_and_space as usize / 2)
    }
}

/// The part of a port that lasts from tile to tile.
pub(crate) struct PortState<'a> {
    pub(crate) mmu: Mmu<'a>,
    pub(crate) errors: &'a Errors,
    pub(crate) cache: Option<&'a mut Cache>,
    pub(crate) staged: &'a mut [Staged],
    pub(crate) counters: Counters,
    /// Whether this tile has stored a value that another engine may wait for.
    pub(crate) signalled: bool,
}

/// Memory for the length of one tile.
pub(crate) struct Port<'p, 'a, M> {
    pub(crate) memory: &'p mut M,
    pub(crate) state: &'p mut PortState<'a>,
    staged: usize,
}

/// The bytes from `at` to the end of its large page.
pub(crate) fn room(at: Location) -> usize {
    (LARGE_PAGE_SIZE - at.address() % LARGE_PAGE_SIZE) as usize
}

fn count(counter: &mut u64, bytes: usize) {
    *counter = counter.wrapping_add(bytes as u64);
}

fn refused(address: u64) -> impl Fn(Stray) -> Trap {
    move |_| Trap::at(Cause::Bus, address)
}

impl<'p, 'a, M: Memory> Port<'p, 'a, M> {
    pub(crate) fn new(memory: &'p mut M, state: &'p mut PortState<'a>) -> Self {
        Self {
            memory,
            state,
            staged: 0,
        }
    }

    /// Where `address` is, or `None` if it is sparse, and how many of `len` bytes follow it there.
    #[inline(always)]
    fn resolve(
        &mut self,
        address: u64,
        len: usize,
        write: bool,
    ) -> Result<(Option<Location>, usize), Trap> {
        let PortState { mmu, counters, .. } = &mut *self.state;
        let (entry, span) = mmu
            .translate(self.memory, address, &mut counters.tlb_misses)
            .map_err(refused(address))?;
        let offset = address & (span - 1);
        let len = len.min((span - offset) as usize);
        match entry {
            Entry::Page {
                writable: false, ..
            } if write => Err(Trap::at(Cause::WriteReadOnly, address)),
            Entry::Page {
                location: Location::Local(page),
                ..
            } if !self.state.errors.allow(page.wrapping_add(offset), len) => {
                Err(Trap::at(Cause::BadPage, address))
            }
            Entry::Page { location, .. } => Ok((Some(location.offset(offset)), len)),
            Entry::Sparse => Ok((None, len)),
            _ if write => Err(Trap::at(Cause::WriteUnmapped, address)),
            _ => Err(Trap::at(Cause::ReadUnmapped, address)),
        }
    }

    #[inline(always)]
    fn read_as(&mut self, cached: bool, mut address: u64, mut into: &mut [u8]) -> Result<(), Trap> {
        while !into.is_empty() {
            let (at, len) = self.resolve(address, into.len(), false)?;
            let part;
            (part, into) = into.split_at_mut(len);
            match (at, &mut self.state.cache) {
                (Some(at), Some(cache)) if cached => cache.read(self.memory, at, part),
                (Some(at), _) => self.memory.read(at, part),
                (None, _) => {
                    part.fill(0);
                    Ok(())
                }
            }
            .map_err(refused(address))?;
            address = address.wrapping_add(len as u64);
        }
        Ok(())
    }

    /// Reads commands, which are neither cached nor counted.
    pub(crate) fn fetch(&mut self, address: u64, into: &mut [u8]) -> Result<(), Trap> {
        self.read_as(false, address, into)
    }

    /// Reads operands.
    #[inline]
    pub(crate) fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Trap> {
        count(&mut self.state.counters.bytes_read, into.len());
        self.read_as(true, address, into)
    }

    /// Calls `borrower` with loans of `ranges`, each an address and a size, which count as read.
    /// `None` if they must be read instead, which also finds any fault. No write may be staged.
    #[inline(never)]
    pub(crate) fn lend<R>(
        &mut self,
        ranges: &[(u64, u32)],
        borrower: impl FnOnce(&[Loan<'_>]) -> R,
    ) -> Option<R> {
        // Memory itself may be newer or older than the engine's cache.
        self.state.cache.is_none().then_some(())?;
        let mut parts = 0;
        for &(mut address, size) in ranges {
            let mut left = size as usize;
            while left > 0 {
                let (at, len) = self.resolve(address, left, false).ok()?;
                *self.state.staged.get_mut(parts)? = Staged::new(at?, 0, len);
                (address, left, parts) = (address.wrapping_add(len as u64), left - len, parts + 1);
            }
        }
        let parts = self.state.staged.iter().take(parts).map(Staged::range);
        let result = self
            .memory
            .lend(parts, |loans| borrower(loans.as_slice()))?;
        for &(_, size) in ranges {
            count(&mut self.state.counters.bytes_read, size as usize);
        }
        Some(result)
    }

    /// The range as one extent, if it is contiguous and the host will lend it. `None` if it must be
    /// copied instead, which also finds any fault.
    pub(crate) fn extent(&mut self, address: u64, len: u32, writable: bool) -> Option<Extent> {
        // Memory itself may be newer or older than the engine's cache.
        self.state.cache.is_none().then_some(())?;
        let (at, mut done) = self.resolve(address, len as usize, writable).ok()?;
        let extent = Extent {
            at: at?,
            len,
            writable,
        };
        self.memory.lend_whole(&[extent], |_| ())?;
        while done < len as usize {
            let rest = address.wrapping_add(done as u64);
            let (next, part) = self.resolve(rest, len as usize - done, writable).ok()?;
            (next? == extent.at.offset(done as u64)).then_some(())?;
            done += part;
        }
        Some(extent)
    }

    /// Counts bytes that a step reads or writes in place.
    #[inline]
    pub(crate) fn count_lent(&mut self, bytes: u32, written: bool) {
        let counters = &mut self.state.counters;
        match written {
            true => count(&mut counters.bytes_written, bytes as usize),
            false => count(&mut counters.bytes_read, bytes as usize),
        }
    }

    /// Appends to `list` the host's address of each cache line in a range, as far as there is room.
    /// `None` if there is no point in going on.
    #[inline]
    pub(crate) fn list_lines(
        &mut self,
        address: u64,
        len: usize,
        list: &mut core::slice::IterMut<'_, u64>,
    ) -> Option<()> {
        const LINE: usize = 64;
        let skew = address as usize % LINE;
        let (mut address, mut len) = (address - skew as u64, len + skew);
        while len > 0 && list.len() > 0 {
            let (first, part) = self.resolve(address, len, false).ok()?;
            let first = self.memory.prefetch_address(first?)?;
            let free = core::mem::take(list).into_slice();
            let (slots, rest) = free.split_at_mut_checked(part.div_ceil(LINE).min(free.len()))?;
            for (line, slot) in slots.iter_mut().enumerate() {
                *slot = first.wrapping_add(line.wrapping_mul(LINE)) as u64;
            }
            *list = rest.iter_mut();
            (address, len) = (address.wrapping_add(part as u64), len - part);
        }
        (len == 0).then_some(())
    }

    /// Translates a write of `len` bytes, which [`Port::commit`] will take from `offset`. A tile
    /// stages all its results first, so that a fault never leaves it half done.
    #[inline]
    pub(crate) fn stage(
        &mut self,
        mut address: u64,
        mut offset: usize,
        mut len: usize,
    ) -> Result<(), Trap> {
        count(&mut self.state.counters.bytes_written, len);
        while len > 0 {
            let (at, part) = self.resolve(address, len, true)?;
            if let Some(at) = at {
                *self
                    .state
                    .staged
                    .get_mut(self.staged)
                    .ok_or(Cause::BadCommand)? = Staged::new(at, offset, part);
                self.staged += 1;
            }
            (address, offset, len) = (address.wrapping_add(part as u64), offset + part, len - part);
        }
        Ok(())
    }

    /// Does the staged writes, from `bytes`.
    pub(crate) fn commit(&mut self, bytes: &[u8]) -> Result<(), Trap> {
        for write in self
            .state
            .staged
            .iter()
            .take(core::mem::take(&mut self.staged))
        {
            let (at, len) = write.range();
            let range = write.offset as usize..write.offset as usize + len;
            let part = bytes.get(range).ok_or(Cause::BadCommand)?;
            match &mut self.state.cache {
                Some(cache) => cache.write(self.memory, at, part)?,
                None => self.memory.write(at, part)?,
            }
        }
        Ok(())
    }

    /// Writes results: all of them, or on a fault none.
    pub(crate) fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Trap> {
        self.stage(address, 0, bytes.len())?;
        self.commit(bytes)
    }

    /// Reads or writes bytes within one page, which is much less work. The caller counts them.
    #[inline(always)]
    pub(crate) fn access_page(
        &mut self,
        address: u64,
        bytes: &mut [u8],
        write: bool,
    ) -> Result<(), Trap> {
        let at = self.resolve(address, bytes.len(), write)?.0;
        match (at, &mut self.state.cache, write) {
            (Some(at), Some(cache), true) => cache.write(self.memory, at, bytes)?,
            (Some(at), None, true) => self.memory.write(at, bytes)?,
            (Some(at), Some(cache), false) => cache
                .read(self.memory, at, bytes)
                .map_err(refused(address))?,
            (Some(at), None, false) => self.memory.read(at, bytes).map_err(refused(address))?,
            (None, _, true) => {}
            (None, _, false) => bytes.fill(0),
        }
        Ok(())
    }

    /// Reads or writes `runs`, which follow each other in `bytes`. On a fault nothing is written.
    /// The caller counts them.
    #[inline(always)]
    pub(crate) fn access_runs(&mut self, runs: &Runs, bytes: &mut [u8]) -> Result<(), Trap> {
        let (len, written) = (runs.len as usize, self.state.counters.bytes_written);
        let translated = (0..runs.count as usize).try_for_each(|run| {
            let address = runs
                .address
                .wrapping_add(run as u64 * u64::from(runs.pitch));
            if runs.stores != 0 {
                return self.stage(address, run * len, len);
            }
            let into = bytes.get_mut(run * len..(run + 1) * len);
            self.read_as(true, address, into.ok_or(Cause::BadCommand)?)
        });
        self.state.counters.bytes_written = written;
        translated.inspect_err(|_| self.staged = 0)?;
        self.commit(bytes)
    }

    /// Where the large page at `address` is and whether it may be written, if it is one, and if the
    /// engine has no need to see each access to it.
    #[inline]
    pub(crate) fn large_page(&mut self, address: u64) -> Option<(Location, bool)> {
        let PortState {
            mmu,
            counters,
            cache,
            errors,
            ..
        } = &mut *self.state;
        (cache.is_none() && errors.is_quiet()).then_some(())?;
        match mmu.translate(self.memory, address, &mut counters.tlb_misses) {
            Ok((Entry::Page { location, writable }, LARGE_PAGE_SIZE)) => Some((location, writable)),
            _ => None,
        }
    }

    /// Copies at least one byte, and at most as many as `bounce` holds. Returns how many.
    pub(crate) fn copy(&mut self, to: u64, from: u64, bounce: &mut [u8]) -> Result<usize, Trap> {
        let (source, len) = self.resolve(from, bounce.len(), false)?;
        let (target, len) = self.resolve(to, len, true)?;
        if let (Some(target), Some(source), None) = (target, source, &self.state.cache) {
            self.memory.copy(target, source, len).map_err(refused(to))?;
            count(&mut self.state.counters.bytes_read, len);
            count(&mut self.state.counters.bytes_written, len);
        } else {
            let bounce = bounce.get_mut(..len).ok_or(Cause::BadCommand)?;
            self.read(from, bounce)?;
            self.write(to, bounce)?;
        }
        Ok(len)
    }

    /// Runs `access` on the word that holds `address`, past the cache. `None` if it is sparse.
    pub(crate) fn word<T>(
        &mut self,
        address: u64,
        write: bool,
        access: impl FnOnce(&mut M, Location) -> Result<T, Stray>,
    ) -> Result<Option<T>, Trap> {
        let Some(at) = self.resolve(address & !7, 8, write)?.0 else {
            return Ok(None);
        };
        let result = match &mut self.state.cache {
            Some(cache) => cache.bypass(self.memory, at, |memory| access(memory, at)),
            None => access(self.memory, at),
        };
        result.map(Some).map_err(refused(address))
    }

    /// Stores a word at once, past the cache.
    pub(crate) fn signal(&mut self, address: u64, value: u64) -> Result<(), Trap> {
        self.word(address, true, |memory, at| memory.store(at, value))?;
        count(&mut self.state.counters.bytes_written, 8);
        self.state.signalled = true;
        Ok(())
    }
}

impl PortState<'_> {
    #[inline]
    pub(crate) fn flush(&mut self, memory: &mut impl Memory) -> Result<(), Stray> {
        self.cache
            .as_mut()
            .map_or(Ok(()), |cache| cache.flush(memory))
    }

    #[inline]
    pub(crate) fn invalidate_cache(&mut self) {
        if let Some(cache) = &mut self.cache {
            cache.invalidate();
        }
    }

    #[inline]
    pub(crate) fn is_dirty(&self) -> bool {
        self.cache.as_ref().is_some_and(|cache| cache.is_dirty())
    }
}
