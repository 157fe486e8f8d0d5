// SPDX-License-Identifier: GPL-2.0

//! Stores: the memory in which a buffer's contents are.

use super::{local, tables::Runs};
use accel::{
    dma::{Import, Mapping},
    gem::Shmem,
    pinned::Pinned,
};
use kernel::sync::Arc;
use vnpu_hw::address::{BusAddress, Location, PAGE_SIZE};

/// Memory that the chip can reach. It never changes: a buffer that moves gets a new store.
pub(super) enum Store {
    /// The pages of the buffer's shmem file.
    System(Mapping<Arc<Shmem>>),
    /// A part of the chip's local memory.
    Local(local::Allocation),
    /// Pages of a process.
    Pinned(Mapping<Pinned>),
    /// Another device's dma-buf.
    Imported(Import),
    /// The bad page at this address in local memory, over and over. It stands in the page tables
    /// for the local store that has that page, so that a job fails wherever it touches the buffer.
    Poison(u64),
}

/// [`Runs::run_at`] for a DMA mapping.
pub(super) fn on_bus<T>(mapping: &Mapping<T>, offset: u64) -> Option<(Location, u64)> {
    let segment = mapping.segment_at(offset.try_into().ok()?)?;
    let location = Location::System(BusAddress(segment.address));
    Some((location, segment.len as u64))
}

impl Runs for Store {
    fn run_at(&self, offset: u64) -> Option<(Location, u64)> {
        match self {
            Self::System(mapping) => on_bus(mapping, offset),
            Self::Local(allocation) => allocation.run_at(offset),
            Self::Pinned(mapping) => on_bus(mapping, offset),
            Self::Imported(mapping) => on_bus(mapping, offset),
            Self::Poison(page) => {
                let within = offset % PAGE_SIZE;
                let location = Location::Local(*page).offset(within);
                Some((location, PAGE_SIZE.saturating_sub(within)))
            }
        }
    }
}
