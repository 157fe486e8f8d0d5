// SPDX-License-Identifier: GPL-2.0

//! The memory that holds a buffer's contents at one time.

use super::{local, tables::Runs};
use accel::{
    dma::{Import, Mapping},
    gem::Shmem,
    pinned::Pinned,
};
use kernel::sync::Arc;
use vnpu_hw::address::{BusAddress, Location};

/// Memory that the chip can reach. It never changes: a buffer that moves gets a new store.
pub(super) enum Store {
    System(Mapping<Arc<Shmem>>),
    Local(local::Allocation),
    Pinned(Mapping<Pinned>),
    Imported(Import),
}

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
        }
    }
}
