// SPDX-License-Identifier: GPL-2.0

//! Shared virtual addressing: the parts of a process that a VM shows where nothing is bound.

use super::{
    tables::{Runs, Target},
    vm::{GpuVm, Space},
    Device,
};
use accel::{
    dma::{Access, Mapping, Pages},
    hmm::{self, Invalidate, Snapshot},
};
use core::ops::Range;
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::aref::ARef,
};
use vnpu_hw::address::{align_down, Location, PAGE_SIZE};

/// The subscription to a process's page tables. It holds its VM until that is closed.
pub(super) type Mirror = hmm::Mirror<Follower>;

#[derive(Clone)]
pub(super) struct Follower(pub(super) ARef<GpuVm>);

impl Invalidate for Follower {
    fn invalidate(&self, range: Range<usize>) {
        let range = range.start as u64..range.end as u64;
        self.0.lock().drop_chunks(self.0.device(), range);
    }
}

/// The pages that one fault brought in. They leave together too.
pub(super) struct Chunk(Mapping<Snapshot>);

/// The chunks in a VM's page tables, by their end. None overlaps another, or a mapping.
pub(super) type Chunks = RBTree<u64, Chunk>;

impl Chunk {
    fn range(&self) -> Range<u64> {
        let range = self.0.owner().range();
        range.start as u64..range.end as u64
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

impl Space {
    fn first_chunk_in(&self, range: Range<u64>) -> Option<&Chunk> {
        let key = *self
            .chunks
            .cursor_lower_bound(&range.start.checked_add(1)?)?
            .current()
            .0;
        let chunk = self.chunks.get(&key)?;
        (!range.is_empty() && chunk.range().start < range.end).then_some(chunk)
    }

    /// Takes away each chunk that overlaps `range`, and returns once the chip has let go of them.
    pub(super) fn drop_chunks(&mut self, dev: &Device, range: Range<u64>) {
        let mut next = range.start;
        while let Some(chunk) = self.first_chunk_in(next..range.end).map(Chunk::range) {
            next = chunk.end;
            self.tables.write(chunk, Target::Nothing);
        }
        if next == range.start {
            return;
        }
        self.flush(dev);
        while let Some(chunk) = self.first_chunk_in(range.clone()).map(Chunk::range) {
            self.chunks.remove(&chunk.end);
        }
    }
}

/// Maps the process's page at `address`, and as much of `around` as comes easily.
///
/// Fails with `EBUSY` if something changed meanwhile, and the fault must be looked at afresh.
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
    // A neighbour may be a guard page or lie past the end of its file, which is no fault of the job.
    // One page also gets through where the process changes its memory too often for many to.
    let (snapshot, watch) = fault(around).or_else(|_| fault(page.clone()))?;

    // User space can stall the step above, but nothing from here on.
    let _turn = vm.mapping_process.lock();
    if is_served() {
        return Ok(());
    }
    let chunk = Chunk(vm.device().bus.dma().map(snapshot)?);
    let range = chunk.range();
    let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
    let target = Target::Memory {
        runs: &chunk,
        offset: 0,
        writable: write,
    };
    let mut tables = super::vm::reserve(vm, range.clone(), target)?;

    let mut space = vm.lock();
    let free = !space.closed && space.first_in(range.clone()).is_none();
    if !free || !watch.is_current() {
        drop(space);
        return Err(EBUSY);
    }
    space.drop_chunks(vm.device(), range.clone());
    space.tables.write(range.clone(), target);
    space.chunks.insert(node.into_node(range.end, chunk));
    tables.release(&mut space);
    space.flush(vm.device());
    Ok(())
}
