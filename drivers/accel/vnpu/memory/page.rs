// SPDX-License-Identifier: GPL-2.0

//! Buffers of one page that the chip reaches by bus address, and not through a VM.
//!
//! A user queue's doorbell is one. No page table can redirect the chip, so the page must never
//! move.

use super::{buffer::Buffer, File};
use accel::{dma::Mapping, gem::Shmem};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{aref::ARef, Arc},
};
use vnpu_hw::address::BusAddress;

/// The page of such a buffer, mapped for the chip until this is dropped.
pub(crate) struct PinnedPage {
    address: BusAddress,
    _mapping: Mapping<Arc<Shmem>>,
    buffer: ARef<Buffer>,
}

impl PinnedPage {
    /// Fixes buffer `handle` in system memory for the rest of its life, and maps it. Fails with
    /// `EINVAL` unless its size is one page.
    pub(crate) fn new(file: &File, handle: u32) -> Result<Self> {
        let buffer = Buffer::lookup(file, handle)?;
        if buffer.size() != PAGE_SIZE {
            return Err(EINVAL);
        }
        let mapping = file.device().bus.dma().map(buffer.settle()?)?;
        Ok(Self {
            address: BusAddress(mapping.segment_at(0).ok_or(EINVAL)?.address),
            _mapping: mapping,
            buffer,
        })
    }

    pub(crate) fn address(&self) -> BusAddress {
        self.address
    }
}

impl Drop for PinnedPage {
    fn drop(&mut self) {
        // The chip reaches this page through no VM, so invalidate everything to be sure that it has
        // stopped using the page.
        self.buffer.device().memory.hardware.invalidate(None);
    }
}
