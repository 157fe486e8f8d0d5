// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Translation of device addresses: the page-table walker and its TLB, or the window of a chip that
//! has neither.

use crate::{Memory, Stray};
use vnpu_hw::{
    address::{BusAddress, DeviceAddress, Location, ADDRESS_BITS, LARGE_PAGE_SIZE, PAGE_SIZE},
    pte::{self, Entry},
};
use zerocopy::{FromBytes, FromZeros, IntoBytes, KnownLayout};

/// The bits of a tag that hold a page number. The epoch is above them.
const PAGE_BITS: u32 = ADDRESS_BITS - PAGE_SIZE.ilog2();

#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout)]
#[repr(C)]
pub(crate) struct Cached {
    tag: u64,
    entry: u64,
}

/// Direct-mapped caches of the entries of levels 0 and 1.
#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(C)]
pub(crate) struct Tlb {
    small: [Cached; 2048],
    large: [Cached; 256],
}

/// How addresses are translated.
#[derive(Clone, Copy)]
pub(crate) enum Space {
    Tables(BusAddress),
    /// In pages of local memory.
    Window {
        base: u32,
        pages: u32,
    },
}

/// The entry that an address falls under, and the bytes that the entry spans.
pub(crate) type Translation = (Entry, u64);

pub(crate) struct Mmu<'a> {
    tlb: &'a mut Tlb,
    /// Only tags of this epoch count, so the TLB is emptied in constant time.
    epoch: u64,
    space: Space,
}

impl<'a> Mmu<'a> {
    pub(crate) fn new(tlb: &'a mut Tlb) -> Self {
        Self {
            tlb,
            epoch: 1 << PAGE_BITS,
            space: Space::Window { base: 0, pages: 0 },
        }
    }

    #[inline]
    pub(crate) fn switch(&mut self, space: Space) {
        self.space = space;
        self.invalidate();
    }

    #[inline]
    pub(crate) fn invalidate(&mut self) {
        self.epoch = self.epoch.checked_add(1 << PAGE_BITS).unwrap_or_else(|| {
            self.tlb.zero();
            1 << PAGE_BITS
        });
    }

    /// Translates `address`, and adds to `misses` if that takes a walk.
    #[inline(always)]
    pub(crate) fn translate(
        &mut self,
        memory: &mut impl Memory,
        address: u64,
        misses: &mut u64,
    ) -> Result<Translation, Stray> {
        let root = match self.space {
            Space::Tables(_) if address >> ADDRESS_BITS != 0 => {
                return Ok((Entry::Invalid, PAGE_SIZE))
            }
            Space::Tables(root) => root,
            Space::Window { base, pages } => return Ok(window(base, pages, address)),
        };
        let (large, small) = (address / LARGE_PAGE_SIZE, address / PAGE_SIZE);
        let cached = &mut self.tlb.large[large as usize % self.tlb.large.len()];
        let hit = cached.tag == self.epoch | large;
        let entry = if hit {
            Entry::decode(cached.entry, 1)
        } else {
            *misses = misses.wrapping_add(1);
            refill(
                memory,
                cached,
                self.epoch | large,
                root,
                address,
                1..=pte::LEVELS - 1,
            )?
        };
        let Entry::Table(table) = entry else {
            return Ok((entry, LARGE_PAGE_SIZE));
        };
        let cached = &mut self.tlb.small[small as usize % self.tlb.small.len()];
        if cached.tag == self.epoch | small {
            return Ok((Entry::decode(cached.entry, 0), PAGE_SIZE));
        }
        *misses = misses.wrapping_add(hit.into());
        let entry = refill(memory, cached, self.epoch | small, table, address, 0..=0)?;
        Ok((entry, PAGE_SIZE))
    }
}

#[inline]
fn window(base: u32, pages: u32, address: u64) -> Translation {
    let page = address / PAGE_SIZE;
    if page >= pages.into() {
        return (Entry::Invalid, PAGE_SIZE);
    }
    let location = Location::Local((u64::from(base) + page) * PAGE_SIZE);
    (
        Entry::Page {
            location,
            writable: true,
        },
        PAGE_SIZE,
    )
}

/// Walks down `levels` from `table`, and keeps what it finds in `cached` unless that is invalid.
#[inline(never)]
fn refill(
    memory: &mut impl Memory,
    cached: &mut Cached,
    tag: u64,
    table: BusAddress,
    address: u64,
    levels: core::ops::RangeInclusive<u32>,
) -> Result<Entry, Stray> {
    let mut entry = Entry::Table(table);
    for level in levels.rev() {
        let Entry::Table(table) = entry else { break };
        let index = pte::index(DeviceAddress(address), level) as u64;
        entry = Entry::decode(
            memory.load(Location::System(table).offset(8 * index))?,
            level,
        );
    }
    if entry != Entry::Invalid {
        *cached = Cached {
            tag,
            entry: entry.encode(),
        };
    }
    Ok(entry)
}
