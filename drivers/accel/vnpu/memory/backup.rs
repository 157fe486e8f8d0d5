// SPDX-License-Identifier: GPL-2.0

//! A copy of local memory that goes into a hibernation image.
//!
//! The chip loses its memory when the machine is switched off. Even if it did not, jobs go on while
//! the image is being written, so local memory would be newer than the page tables and save areas
//! that the image brings back.
//!
//! Evicting the buffers would not do: that waits for their jobs, which may never end by themselves.

use super::Device;
use kernel::{alloc::flags::__GFP_NOWARN, prelude::*};

/// The most bytes that are copied without a chance to reschedule.
const PIECE_SIZE: usize = 1 << 20;

/// Pieces of local memory, each with its address.
pub(crate) struct Backup(KVVec<(usize, VVec<u8>)>);

impl Backup {
    /// Copies what is allocated. The chip must be stopped, and still have power.
    pub(crate) fn new(dev: &Device) -> Result<Self> {
        let mut pieces = KVVec::new();
        // A soft chip's local memory is kernel memory, which is in the image anyway.
        let bar = dev.bus.local_memory().filter(|aperture| aperture.is_io());
        let (Some(bar), Some(heap), Ok(())) = (bar, &dev.memory.heap, dev.status.check()) else {
            return Ok(Self(pieces));
        };
        for range in heap.used()? {
            let end = range.end as usize;
            for address in (range.start as usize..end).step_by(PIECE_SIZE) {
                let len = end.abs_diff(address).min(PIECE_SIZE);
                let mut bytes = VVec::from_elem(0, len, GFP_KERNEL | __GFP_NOWARN)?;
                bar.read(address, &mut bytes)?;
                pieces.push((address, bytes), GFP_KERNEL)?;
            }
        }
        Ok(Self(pieces))
    }

    /// Puts it all back, before the chip is started.
    pub(crate) fn restore(self, dev: &Device) -> Result {
        let Some(bar) = dev.bus.local_memory() else {
            return Ok(());
        };
        (self.0.iter()).try_for_each(|(address, bytes)| bar.write(*address, bytes))
    }
}
