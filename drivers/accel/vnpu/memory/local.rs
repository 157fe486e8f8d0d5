// SPDX-License-Identifier: GPL-2.0

//! The allocator of local memory, on DRM's buddy allocator. It never hands out a bad page.

use super::tables::Runs;
use crate::chip::Status;
use accel::{dmem::Charge, shrinker::without_shrinkers};
use core::ops::Range;
use kernel::{
    gpu::buddy::{
        AllocatedBlocks, GpuBuddy, GpuBuddyAllocFlag, GpuBuddyAllocFlags, GpuBuddyAllocMode,
        GpuBuddyParams,
    },
    new_mutex,
    prelude::*,
    ptr::Alignment,
    rbtree::RBTree,
    sync::{Arc, Mutex},
};
use vnpu_hw::address::{Location, PAGE_SIZE};

const PAGE: Alignment = Alignment::new::<{ PAGE_SIZE as usize }>();

/// All of a chip's local memory.
pub(super) struct Heap {
    buddy: GpuBuddy,
    status: Arc<Status>,
    /// An allocation of each bad page that has been found free, which keeps it out of use.
    retired: Pin<KBox<Mutex<KVec<Allocation>>>>,
}

/// A contiguous piece of an allocation: the bytes at `offsets` in it are at `address` in local
/// memory.
struct Extent {
    offsets: Range<u64>,
    address: u64,
}

/// Local memory, which is freed when this is dropped. It is not zeroed: it holds whatever its last
/// owner left there.
pub(super) struct Allocation {
    extents: KVVec<Extent>,
    _blocks: Pin<KBox<AllocatedBlocks>>,
    /// What it costs a dmem cgroup.
    pub(super) charge: Charge,
}

impl Heap {
    pub(super) fn new(size: u64, status: &Arc<Status>) -> Result<Self> {
        let params = GpuBuddyParams {
            base_offset: 0,
            size,
            chunk_size: PAGE,
        };
        Ok(Self {
            buddy: GpuBuddy::new(params)?,
            status: status.clone(),
            retired: KBox::pin_init(new_mutex!(KVec::new(), "vnpu retired pages"), GFP_KERNEL)?,
        })
    }

    pub(super) fn size(&self) -> u64 {
        self.buddy.size()
    }

    pub(super) fn free(&self) -> u64 {
        self.buddy.avail()
    }

    /// The size without the bad pages.
    pub(super) fn capacity(&self) -> u64 {
        let bad = PAGE_SIZE.saturating_mul(self.status.bad_pages.count() as u64);
        self.size().saturating_sub(bad)
    }

    /// The bytes that are neither free nor retired.
    pub(super) fn in_buffers(&self) -> u64 {
        let retired = self.retired.lock();
        let unused = PAGE_SIZE.saturating_mul(retired.len() as u64);
        (self.size().saturating_sub(self.free())).saturating_sub(unused)
    }

    /// Allocates `size` bytes in as few pieces as possible, or fails with `ENOSPC`.
    pub(super) fn allocate(&self, size: u64) -> Result<Allocation> {
        if size > self.free() {
            return Err(ENOSPC);
        }
        self.take(
            size,
            GpuBuddyAllocMode::Simple,
            GpuBuddyAllocFlags::default(),
        )
    }

    /// Allocates `size` bytes in one piece, at a low address if it can, or fails with `ENOSPC`.
    pub(super) fn allocate_contiguous(&self, size: u64) -> Result<Allocation> {
        if size > self.free() {
            return Err(ENOSPC);
        }
        // A search by range prefers low addresses, which keeps the window small, but it needs one
        // free block that is large enough. A plain search can also join neighbouring blocks.
        let flags = GpuBuddyAllocFlag::Contiguous.into();
        self.take(size, GpuBuddyAllocMode::Range(0..self.size()), flags)
            .or_else(|_| self.take(size, GpuBuddyAllocMode::Simple, flags))
    }

    /// The ranges of addresses that are allocated, lowest first.
    pub(super) fn used(&self) -> Result<KVVec<Range<u64>>> {
        // The allocator cannot list its blocks. So take all that is free, and see what is left.
        let mut gaps = RBTree::new();
        gaps.try_create_and_insert(self.size(), 0, GFP_KERNEL)?;
        for extent in self.allocate_rest()?.iter().flat_map(|rest| &rest.extents) {
            let len = extent.offsets.end.abs_diff(extent.offsets.start);
            gaps.try_create_and_insert(extent.address, len, GFP_KERNEL)?;
        }
        let (mut used, mut start) = (KVVec::new(), 0);
        for (&gap, &len) in &gaps {
            if start < gap {
                used.push(start..gap, GFP_KERNEL)?;
            }
            start = gap.saturating_add(len);
        }
        Ok(used)
    }

    /// Allocates all that is free, if anything is.
    fn allocate_rest(&self) -> Result<Option<Allocation>> {
        loop {
            let free = self.free();
            match (free > 0).then(|| self.allocate(free)).transpose() {
                // Another thread has taken some in between.
                Err(ENOSPC) if self.free() != free => {}
                result => return result,
            }
        }
    }

    /// Takes each bad page that is free.
    fn retire_bad_pages(&self) -> Result {
        for address in self.status.bad_pages.addresses() {
            let mut retired = self.retired.lock();
            let mode = GpuBuddyAllocMode::Range(address..address.saturating_add(PAGE_SIZE));
            match self.take_any(PAGE_SIZE, mode, GpuBuddyAllocFlags::default()) {
                Ok(page) => retired.push(page, GFP_KERNEL)?,
                Err(ENOMEM) => return Err(ENOMEM),
                // It is retired already, or a buffer still has it, or the chip has lied.
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn take(
        &self,
        size: u64,
        mode: GpuBuddyAllocMode,
        flags: GpuBuddyAllocFlags,
    ) -> Result<Allocation> {
        loop {
            self.retire_bad_pages()?;
            // A buffer that has a bad page may be freed between these two steps.
            let allocation = self.take_any(size, mode.clone(), flags)?;
            if allocation.bad_page(&self.status).is_none() {
                return Ok(allocation);
            }
        }
    }

    fn take_any(
        &self,
        size: u64,
        mode: GpuBuddyAllocMode,
        flags: GpuBuddyAllocFlags,
    ) -> Result<Allocation> {
        // The buddy allocator allocates under its lock. Our shrinker may free a buffer, which takes
        // that lock too, so it must not be called from here.
        let blocks = self.buddy.alloc_blocks(mode, size, PAGE, flags);
        let blocks = without_shrinkers(|| KBox::pin_init(blocks, GFP_KERNEL_ACCOUNT))?;

        let mut extents = KVVec::<Extent>::new();
        let (mut offset, mut next_address) = (0u64, 0);
        for block in blocks.iter() {
            let (address, len) = (block.offset(), block.size());
            let offsets = offset..offset.saturating_add(len);
            offset = offsets.end;
            match extents.last_mut() {
                Some(last) if address == next_address => last.offsets.end = offsets.end,
                _ => extents.push(Extent { offsets, address }, GFP_KERNEL_ACCOUNT)?,
            }
            next_address = address.saturating_add(len);
        }
        Ok(Allocation {
            extents,
            _blocks: blocks,
            charge: Charge::NONE,
        })
    }
}

impl Allocation {
    /// The address of one of its pages that has an uncorrectable error, if it has any.
    pub(super) fn bad_page(&self, status: &Status) -> Option<u64> {
        status.bad_pages.addresses().find(|page| {
            self.extents.iter().any(|extent| {
                let len = extent.offsets.end.abs_diff(extent.offsets.start);
                (extent.address..extent.address.saturating_add(len)).contains(page)
            })
        })
    }

    /// The piece that holds byte `offset`: its offsets in the allocation, and where it starts.
    pub(super) fn extent_at(&self, offset: u64) -> Option<(Range<u64>, u64)> {
        let index = self.extents.partition_point(|e| e.offsets.end <= offset);
        let extent = self.extents.get(index)?;
        Some((extent.offsets.clone(), extent.address))
    }
}

impl Runs for Allocation {
    fn run_at(&self, offset: u64) -> Option<(Location, u64)> {
        let (piece, address) = self.extent_at(offset)?;
        let location = Location::Local(address).offset(offset.checked_sub(piece.start)?);
        Some((location, piece.end.checked_sub(offset)?))
    }
}
