// SPDX-License-Identifier: GPL-2.0

//! A buffer of one page that the chip reaches with no VM, and that therefore never moves.

use super::{buffer::Buffer, File};
use accel::{dma::Mapping, gem::Shmem};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{aref::ARef, Arc},
};
use vnpu_hw::address::BusAddress;

/// The memory of such a buffer, mapped for the chip.
pub(crate) struct PinnedPage {
    address: BusAddress,
    _mapping: Mapping<Arc<Shmem>>,
    _buffer: ARef<Buffer>,
}

impl PinnedPage {
    /// Puts buffer `handle` in system memory for good.
    pub(crate) fn new(file: &File, handle: u32) -> Result<Self> {
        let buffer = Buffer::lookup(file, handle)?;
        if buffer.size() != PAGE_SIZE {
            return Err(EINVAL);
        }
        let mapping = file.device().bus.dma().map(buffer.settle()?)?;
        Ok(Self {
            address: BusAddress(mapping.segment_at(0).ok_or(EINVAL)?.address),
            _mapping: mapping,
            _buffer: buffer,
        })
    }

    pub(crate) fn address(&self) -> BusAddress {
        self.address
    }
}
