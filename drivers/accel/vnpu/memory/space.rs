// SPDX-License-Identifier: GPL-2.0

//! What the chip can reach in one VM, and the steps by which that is changed.
//!
//! Every change has the same shape. [`pin_tables`] allocates the page tables that it needs, with no
//! lock held. Then, under the VM's lock, the caller checks that the change still applies, makes it
//! with [`Space::write`], and ends with [`Space::flush`].

use super::{
    buffer::Buffer,
    mirror::{Chunk, Mirror},
    residency,
    store::Store,
    tables::{self, EntryRun, MapTo, PageTables, Spares, TableId},
    vm::{GpuVm, VmData, ADDRESSES, READ_ONLY},
    Device,
};
use accel::{dma::Block, gpuvm};
use core::ops::Range;
use kernel::{
    alloc::flags::__GFP_NOWARN,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{aref::ARef, Arc},
};
use vnpu_hw::address::{BusAddress, PAGE_SIZE};

/// The page tables of one VM, and for SVA the process's pages that they point to.
///
/// It is protected by the same lock as the VM's mappings, which [`GpuVm::lock`] takes. Reclaim and
/// fence signalling both take that lock, so nothing may be allocated under it.
///
/// # Invariants
///
/// - No chunk overlaps another chunk, or a mapping.
/// - A chunk is in `chunks` for as long as the chip may be able to reach its pages.
/// - Once `closed` is set, nothing is mapped.
pub(crate) struct Space {
    root: BusAddress,
    tables: PageTables<Block>,
    /// The subscription to the process's page tables, in an SVA VM that is not closed.
    mirror: Option<Arc<Mirror>>,
    /// By the address at which they end.
    chunks: RBTree<u64, Chunk>,
    closed: bool,
}

impl Space {
    /// Makes an empty space, whose root page table is the zeroed page `root`.
    pub(super) fn new(root: Block) -> Result<Self> {
        Ok(Self {
            root: BusAddress(root.address()),
            tables: PageTables::new(root)?,
            mirror: None,
            chunks: RBTree::new(),
            closed: false,
        })
    }

    pub(super) fn mirror(&self) -> Option<&Arc<Mirror>> {
        self.mirror.as_ref()
    }

    /// Makes this the space of an SVA VM.
    pub(super) fn set_mirror(&mut self, mirror: Arc<Mirror>) {
        self.mirror = Some(mirror);
    }

    /// Whether the VM has been destroyed. Nothing may be mapped in it then.
    pub(super) fn is_closed(&self) -> bool {
        self.closed
    }

    /// Points the page table entries of `range` at `to`. The caller flushes afterwards.
    ///
    /// The tables must have been pinned, unless this clears a range that cuts no large page.
    pub(super) fn write(&mut self, range: Range<u64>, to: MapTo<'_>) {
        self.tables.write(range, to);
    }

    /// Invalidates the TLB if an entry has been removed or changed. When this returns, the chip
    /// can no longer reach the memory that such an entry pointed to.
    pub(super) fn flush(&mut self, dev: &Device) {
        self.tables
            .flush(|| dev.memory.hardware.invalidate(Some(self.root)));
    }

    /// Calls `visit` on everything that the page tables map, in order.
    pub(super) fn for_each_run(&self, visit: impl FnMut(EntryRun)) {
        self.tables.for_each_run(visit);
    }

    /// The lowest chunk that overlaps `range`.
    pub(super) fn first_chunk_in(&self, range: Range<u64>) -> Option<&Chunk> {
        let first = self
            .chunks
            .cursor_lower_bound(&range.start.checked_add(1)?)?;
        let chunk = self.chunks.get(first.current().0)?;
        (!range.is_empty() && chunk.range().start < range.end).then_some(chunk)
    }

    /// Maps `chunk` in place of the chunks that it overlaps. It must overlap no mapping, and its
    /// tables must have been pinned. The caller flushes afterwards.
    pub(super) fn add_chunk(
        &mut self,
        dev: &Device,
        chunk: Chunk,
        node: RBTreeNodeReservation<u64, Chunk>,
    ) {
        let range = chunk.range();
        self.drop_chunks(dev, range.clone());
        self.tables.write(range.clone(), chunk.map_to());
        self.chunks.insert(node.into_node(range.end, chunk));
    }

    /// Unmaps every chunk that overlaps `range`, invalidates the TLB, and then frees the chunks.
    pub(super) fn drop_chunks(&mut self, dev: &Device, range: Range<u64>) {
        let mut next = range.start;
        while let Some(chunk) = self.first_chunk_in(next..range.end).map(Chunk::range) {
            next = chunk.end;
            self.tables.write(chunk, MapTo::Nothing);
        }
        if next == range.start {
            return;
        }
        self.flush(dev);
        while let Some(chunk) = self.first_chunk_in(range.clone()).map(Chunk::range) {
            self.chunks.remove(&chunk.end);
        }
    }

    /// Unmaps everything, for good. The caller drops the returned mirror after it has released the
    /// VM's lock, since that waits for invalidations, which take the lock.
    #[must_use]
    pub(super) fn close(&mut self, dev: &Device) -> Option<Arc<Mirror>> {
        self.closed = true;
        self.drop_chunks(dev, ADDRESSES);
        self.tables.write(ADDRESSES, MapTo::Nothing);
        self.flush(dev);
        self.mirror.take()
    }
}

/// The page tables that one change has pinned. Dropping this unpins them, which takes the VM's
/// lock.
pub(super) struct PinnedTables {
    vm: ARef<GpuVm>,
    tables: KVVec<TableId>,
}

impl PinnedTables {
    /// Unpins the tables, for a caller that holds the VM's lock already. It flushes afterwards.
    pub(super) fn release(&mut self, space: &mut Space) {
        self.tables
            .drain_all()
            .for_each(|id| space.tables.unpin(id));
    }
}

impl Drop for PinnedTables {
    fn drop(&mut self) {
        if !self.tables.is_empty() {
            let vm = self.vm.clone();
            let mut space = vm.lock();
            self.release(&mut space);
            space.flush(vm.device());
        }
    }
}

/// Pins every page table that pointing `range` at `to` may need, and allocates those that are
/// missing. This takes the VM's lock, and drops it around each allocation.
pub(super) fn pin_tables(vm: &GpuVm, range: Range<u64>, to: MapTo<'_>) -> Result<PinnedTables> {
    let mut pinned = PinnedTables {
        vm: vm.into(),
        tables: KVVec::new(),
    };
    let mut spares = Spares::new();
    for id in tables::needed(range, to) {
        pinned
            .tables
            .reserve(1, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;
        loop {
            let result = vm.lock().tables.pin(id, &mut spares);
            let Err(missing) = result else { break };
            spares.fill(missing, || vm.device().bus.dma().alloc(PAGE_SIZE as usize))?;
        }
        pinned.tables.push_within_capacity(id)?;
    }
    Ok(pinned)
}

/// Looks at the lowest mapping in `within`, and if it is of `buffer`, points its page table entries
/// at `store`. Returns the address from which to go on.
fn map_next(vm: &GpuVm, buffer: &Buffer, store: &Store, within: Range<u64>) -> Result<u64> {
    let look = |space: &gpuvm::Guard<'_, VmData>| {
        let mapping = space.first_in(within.clone())?;
        let range = mapping.range.start.max(within.start)..mapping.range.end.min(within.end);
        let ours = mapping
            .object
            .is_some_and(|object| core::ptr::eq(object, buffer));
        let offset = (mapping.offset).saturating_add(range.start.abs_diff(mapping.range.start));
        Some((range, ours.then_some((offset, mapping.flags))))
    };
    let seen = look(&vm.lock());
    let (range, offset, flags) = match seen.clone() {
        None => return Ok(within.end),
        Some((range, None)) => return Ok(range.end),
        Some((range, Some((offset, flags)))) => (range, offset, flags),
    };
    let to = MapTo::Memory {
        runs: store,
        offset,
        writable: flags & READ_ONLY == 0,
    };
    let mut pinned = pin_tables(vm, range.clone(), to)?;

    let mut space = vm.lock();
    // A queued bind may have changed the mapping while the lock was dropped. If so, start again.
    let unchanged = look(&space) == seen;
    if unchanged {
        space.tables.write(range.clone(), to);
    }
    pinned.release(&mut space);
    space.flush(vm.device());
    Ok(if unchanged { range.end } else { within.start })
}

/// Fills in the page table entries of `buffer`'s mappings in `within`. The caller holds the
/// buffer's reservation lock, so that `store` stays the buffer's.
pub(super) fn map_buffer(vm: &GpuVm, buffer: &Buffer, store: &Store, within: Range<u64>) -> Result {
    let mut next = within.start;
    while next < within.end {
        next = map_next(vm, buffer, store, next..within.end)?;
    }
    Ok(())
}

/// Points the page table entries of each buffer that has a bad page at that page.
#[cold]
pub(super) fn poison_damaged_buffers(vm: &GpuVm) -> Result {
    let first_from = |start| {
        let space = vm.lock();
        let mapping = space.first_in(start..ADDRESSES.end)?;
        Some((mapping.range, mapping.object.map(ARef::<Buffer>::from)))
    };
    let mut next = ADDRESSES.start;
    while let Some((range, buffer)) = first_from(next) {
        next = range.end;
        let Some(buffer) = buffer else { continue };
        let mut guard = buffer.lock()?;
        if let Some(poison) = residency::poison(&guard.locked()) {
            map_buffer(vm, &buffer, &poison, range)?;
        }
    }
    Ok(())
}

/// The ranges at which `buffer` is bound in `vm`.
pub(super) fn ranges_of(vm: &GpuVm, buffer: &Buffer) -> Result<KVVec<Range<u64>>> {
    let mut ranges = KVVec::with_capacity(1, GFP_KERNEL)?;
    loop {
        let mut count = 0usize;
        vm.lock().for_each_range_of(buffer, |_, range| {
            count = count.saturating_add(1);
            // The vector cannot grow under the lock. If it is too small, try again with the count.
            let _ = ranges.push_within_capacity(range);
        });
        if ranges.len() == count {
            return Ok(ranges);
        }
        ranges = KVVec::with_capacity(count, GFP_KERNEL)?;
    }
}
