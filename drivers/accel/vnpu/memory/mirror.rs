// SPDX-License-Identifier: GPL-2.0

//! Shared virtual addressing (SVA): where nothing is bound, the VM shows its process's memory.
//!
//! A fault asks HMM for the process's pages and maps them for the chip, as one [`Chunk`]. An MMU
//! notifier unmaps a chunk again before the process unmaps, moves or protects any of its pages.

use super::{
    tables::{MapTo, Runs},
    vm::GpuVm,
};
use accel::{
    dma::{Access, Mapping, Pages},
    hmm::{self, Invalidate, Snapshot},
};
use core::ops::Range;
use kernel::{prelude::*, rbtree::RBTreeNodeReservation, sync::aref::ARef};
use vnpu_hw::address::{align_down, Location, PAGE_SIZE};

/// The MMU notifier of an SVA VM. The two hold each other, until closing the VM drops this.
pub(super) type Mirror = hmm::Mirror<Invalidator>;

/// Unmaps from a VM what its process is about to change.
#[derive(Clone)]
pub(super) struct Invalidator(pub(super) ARef<GpuVm>);

impl Invalidate for Invalidator {
    fn invalidate(&self, range: Range<usize>) {
        let range = range.start as u64..range.end as u64;
        self.0.lock().drop_chunks(self.0.device(), range);
    }
}

/// The process's pages that one fault mapped. They have one DMA mapping, so they are unmapped
/// together too.
pub(super) struct Chunk(Mapping<Snapshot>);

impl Chunk {
    /// Its addresses, which are the same in the process and in the VM.
    pub(super) fn range(&self) -> Range<u64> {
        let range = self.0.owner().range();
        range.start as u64..range.end as u64
    }

    /// What its page table entries point to.
    pub(super) fn map_to(&self) -> MapTo<'_> {
        MapTo::Memory {
            runs: self,
            offset: 0,
            writable: self.is_writable(),
        }
    }

    fn is_writable(&self) -> bool {
        self.0.owner().access() == Access::ReadWrite
    }
}

impl Runs for Chunk {
    fn run_at(&self, offset: u64) -> Option<(Location, u64)> {
        super::store::on_bus(&self.0, offset)
    }
}

/// Maps the process's page at `address`, and with it the rest of `around` if that is possible.
///
/// Fails with `EBUSY` if the pages or the VM's mappings changed meanwhile. The caller tries again.
pub(super) fn serve(
    vm: &GpuVm,
    mirror: &Mirror,
    address: u64,
    around: Range<u64>,
    write: bool,
) -> Result {
    let start = align_down(address, PAGE_SIZE);
    let page = start..start.saturating_add(PAGE_SIZE);
    // Several contexts can fault on one chunk, and only the first has anything to do.
    let is_served = || {
        let suffices = |chunk: &Chunk| chunk.is_writable() || !write;
        vm.lock().first_chunk_in(page.clone()).is_some_and(suffices)
    };
    if is_served() {
        return Ok(());
    }

    let access = match write {
        true => Access::ReadWrite,
        false => Access::ReadOnly,
    };
    let fault = |range: Range<u64>| {
        mirror.fault(
            address as usize,
            range.start as usize..range.end as usize,
            access,
        )
    };
    // Fall back to the one page that the job needs. The whole range fails if it has a guard page or
    // reaches past the end of a file, or if the process keeps changing some page of it.
    let (snapshot, watch) = fault(around).or_else(|_| fault(page.clone()))?;

    // User space can stall HMM, but nothing that follows. So only now is it safe to take a lock
    // that other contexts wait for.
    let _mapping = vm.mapping_process.lock();
    if is_served() {
        return Ok(());
    }
    let chunk = Chunk(vm.device().bus.dma().map(snapshot)?);
    let range = chunk.range();
    let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
    let mut tables = super::space::pin_tables(vm, range.clone(), chunk.map_to())?;

    let mut space = vm.lock();
    let free = !space.is_closed() && space.first_in(range).is_none();
    if !free || !watch.is_current() {
        drop(space);
        return Err(EBUSY);
    }
    space.add_chunk(vm.device(), chunk, node);
    tables.release(&mut space);
    space.flush(vm.device());
    Ok(())
}
