// SPDX-License-Identifier: GPL-2.0

//! Where a buffer's contents are, and how they move: into local memory, out of it, and to swap.
//!
//! ```text
//!                 bind, submit                  fault, bind, submit
//!          <--------------------------       <------------------------
//!   local                              system                           swapped or purged
//!          -------------------------->       ------------------------>
//!           another buffer needs room                shrinker
//! ```
//!
//! Every move is made under the buffer's reservation lock, and is complete when that is released.
//! The old memory is taken out of all page tables before its contents are copied, so no write to it
//! is lost, and no job can reach it once it has a new owner.

use super::{
    buffer::{Buffer, BufferData, BufferKind},
    local,
    store::Store,
    tables::{MapTo, Runs},
    Device,
};
use accel::{
    cgroup::Cgroup,
    dmem::Pool,
    gem::{Locked, Reclaim, Shmem},
    shrinker::{self, Shrink},
};
use kernel::{
    page::PAGE_SHIFT,
    prelude::*,
    sync::{aref::ARef, atomic::Relaxed, Arc},
};
use vnpu_hw::{pte::Entry, slot::Move};

pub(super) type LockedBuffer<'a> = Locked<'a, BufferData>;

/// What a buffer's reservation lock protects.
#[derive(Default)]
pub(crate) struct Residency {
    /// `None` while the contents are only in the shmem file, or in swap.
    store: Option<Arc<Store>>,
    /// Whether `store` has been handed out for page tables. From then on the buffer moves only by
    /// eviction: one that had to settle for system memory does not move to local memory later.
    placed: bool,
    /// The owner has said that the contents may be thrown away.
    purgeable: bool,
    /// The system pages of a buffer that is charged to a cgroup. The buffer keeps them, with stale
    /// contents, while it is in local memory, so that an eviction does not raise its owner's
    /// charge.
    spare_pages: Option<Arc<Shmem>>,
}

impl Residency {
    /// The state of a buffer that has `store` for all its life.
    pub(super) fn fixed(store: Store) -> Result<Self> {
        Ok(Self {
            store: Some(Arc::new(store, GFP_KERNEL_ACCOUNT)?),
            ..Self::default()
        })
    }
}

/// How hard to try for local memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effort {
    /// Evict idle buffers to make room.
    Evict,
    /// Take only what is free. A fault must not evict what the same job will need next.
    FreeOnly,
}

/// Records where the buffer is in the statistics, and makes it the newest on the matching LRU list.
/// A buffer that cannot move is on no list.
fn update_lists(buffer: &mut LockedBuffer<'_>) {
    let object = buffer.object();
    let memory = &object.device().memory;
    let movable = matches!(object.kind, BufferKind::Movable { .. }) && !object.is_exported();
    let lru = buffer.store.as_deref().map(|store| match store {
        Store::Local(_) => &memory.evictable,
        _ if buffer.purgeable => &memory.purgeable,
        _ => &memory.swappable,
    });
    object
        .stats
        .record(buffer.store.as_deref(), buffer.purgeable);
    buffer.set_lru(lru.filter(|_| movable));
}

/// Records that the buffer has moved to `store`. No page table may point to its old one.
fn set_store(buffer: &mut LockedBuffer<'_>, store: Option<Arc<Store>>) {
    buffer.store = store;
    buffer.placed = false;
    buffer.spare_pages = None;
    update_lists(buffer);
}

/// Takes the buffer out of the page tables of every VM and every process. Each resident VM maps it
/// again at its next submit.
fn unmap_everywhere(buffer: &mut LockedBuffer<'_>) {
    let object = buffer.object();
    buffer.evict(|vm| {
        let mut space = vm.lock();
        space.for_each_range_of(object, |space, range| {
            space.write(range, MapTo::Nothing);
        });
        space.flush(vm.device());
    });
    buffer.unmap_cpu();
}

/// Has the paging engine fill `size` bytes of `to` from `from`, or with zeros.
pub(super) fn transfer(dev: &Device, to: &dyn Runs, from: Option<&dyn Runs>, size: u64) -> Result {
    let entry = |location| Entry::Page {
        location,
        writable: true,
    };
    let mut moves = KVVec::new();
    let mut done = 0;
    while done < size {
        let (target, len) = to.run_at(done).ok_or(EINVAL)?;
        let (source, len) = match from {
            None => (Entry::Sparse, len),
            Some(from) => {
                let (source, source_len) = from.run_at(done).ok_or(EINVAL)?;
                (entry(source), len.min(source_len))
            }
        };
        let step = Move {
            to: entry(target).encode(),
            from: source.encode(),
            size: len.min(size.saturating_sub(done)),
        };
        moves.push(step, GFP_KERNEL)?;
        done = done.saturating_add(step.size);
    }
    dev.memory.hardware.run_moves(&moves)
}

/// The buffer's shmem pages, allocated or swapped in, and mapped for the chip.
fn system_store(buffer: &mut LockedBuffer<'_>) -> Result<Arc<Store>> {
    let dma = buffer.object().device().bus.dma();
    let spare = buffer.spare_pages.clone();
    let pages = spare.map_or_else(|| buffer.hold_pages(), Ok)?;
    let store = Store::System(dma.map(pages)?);
    Ok(Arc::new(store, GFP_KERNEL_ACCOUNT)?)
}

/// Allocates local memory for `buffer`. `None` if it does not want any, or no room can be made.
fn allocate_local(buffer: &Buffer, effort: Effort) -> Result<Option<local::Allocation>> {
    let (dev, size) = (buffer.device(), buffer.size() as u64);
    let wanted =
        matches!(buffer.kind, BufferKind::Movable { local: true }) && !buffer.is_exported();
    let Some(heap) = dev
        .memory
        .heap
        .as_ref()
        .filter(|heap| wanted && size <= heap.capacity())
    else {
        return Ok(None);
    };
    let charge = loop {
        match dev.memory.quota.try_charge(size)? {
            Ok(charge) => break charge,
            Err(limit) if effort == Effort::Evict && evict(dev, Some(&limit), 0)? => {}
            Err(_) => return Ok(None),
        }
    };
    // A fault is served in a kernel thread, and the controller can charge only the calling task.
    // A cgroup must not get past its limit that way.
    if effort == Effort::FreeOnly && !charge.has_payer_of(&buffer.creator) {
        return Ok(None);
    }
    loop {
        match heap.allocate(size) {
            Ok(mut allocation) => {
                allocation.charge = charge;
                return Ok(Some(allocation));
            }
            Err(ENOSPC) => {}
            Err(error) => return Err(error),
        }
        if effort == Effort::FreeOnly || !evict(dev, None, size.saturating_sub(heap.free()))? {
            return Ok(None);
        }
    }
}

/// Evicts idle buffers from local memory, at least one and about `bytes`, and returns whether it
/// could. With `limit`, only those count that are charged to this pool or below it.
///
/// The scan skips buffers whose reservation is locked. A caller that allocates holds that of its
/// VM, so a VM never evicts its own private buffers.
pub(super) fn evict(dev: &Device, limit: Option<&Pool>, bytes: u64) -> Result<bool> {
    let pages = (bytes >> PAGE_SHIFT).max(1) as usize;
    let scan = || dev.memory.evictable.scan::<Evict>(dev, pages) > 0;
    dev.memory.quota.arbiter.evict(limit, scan)
}

/// The store to map in place of a buffer that has a bad page. `None` for any other buffer.
pub(super) fn poison(buffer: &LockedBuffer<'_>) -> Option<Store> {
    match buffer.store.as_deref()? {
        Store::Local(local) => {
            (local.bad_page(&buffer.object().device().status)).map(Store::Poison)
        }
        _ => None,
    }
}

/// Gives a new buffer its memory, zeroed.
pub(super) fn populate(buffer: &mut LockedBuffer<'_>) -> Result {
    let object = buffer.object();
    if buffer.store.is_none() {
        // Charge first, so that a buffer that its cgroup cannot afford evicts no other.
        if object.is_charged() {
            buffer.spare_pages = Some(buffer.hold_pages()?);
        }
        buffer.store = Some(match allocate_local(object, Effort::Evict)? {
            None => system_store(buffer)?,
            Some(allocation) => {
                transfer(object.device(), &allocation, None, object.size() as u64)?;
                Arc::new(Store::Local(allocation), GFP_KERNEL_ACCOUNT)?
            }
        });
    }
    update_lists(buffer);
    Ok(())
}

/// The buffer's memory wherever it is, after swapping it in if need be. `None` if it is purged.
pub(super) fn present(buffer: &mut LockedBuffer<'_>) -> Result<Option<Arc<Store>>> {
    if buffer.object().is_purged() {
        return Ok(None);
    }
    if buffer.store.is_none() {
        let store = system_store(buffer)?;
        set_store(buffer, Some(store));
    }
    Ok(buffer.store.clone())
}

/// The memory to put in a VM's page tables for this buffer, or `None` if it is purged. A buffer
/// that was evicted from local memory is moved back first, if there is room.
pub(super) fn acquire(buffer: &mut LockedBuffer<'_>, effort: Effort) -> Result<Option<Arc<Store>>> {
    let Some(current) = present(buffer)? else {
        return Ok(None);
    };
    let object = buffer.object();
    if let (Store::System(system), false) = (&*current, buffer.placed) {
        if let Some(allocation) = allocate_local(object, effort)? {
            let local = Arc::new(Store::Local(allocation), GFP_KERNEL_ACCOUNT)?;
            buffer.unmap_cpu();
            transfer(
                object.device(),
                &*local,
                Some(&*current),
                object.size() as u64,
            )?;
            buffer.store = Some(local);
            if object.is_charged() {
                buffer.spare_pages = Some(system.owner().clone());
            } else {
                drop(current);
                buffer.discard_pages();
            }
        }
    }
    buffer.placed = true;
    update_lists(buffer);
    match poison(buffer) {
        Some(poison) => Ok(Some(Arc::new(poison, GFP_KERNEL_ACCOUNT)?)),
        None => Ok(buffer.store.clone()),
    }
}

/// As [`acquire`], for a bind that will run later and cannot allocate then.
///
/// The owner of a purged buffer may ask for it again before the bind runs. So this gives such a
/// buffer zeroed memory now, which nothing may map for as long as the buffer stays purged.
pub(super) fn acquire_for_later(buffer: &mut LockedBuffer<'_>) -> Result<Option<Arc<Store>>> {
    if !buffer.object().is_purged() {
        return acquire(buffer, Effort::Evict);
    }
    if buffer.store.is_none() {
        let store = system_store(buffer)?;
        set_store(buffer, Some(store));
    }
    buffer.placed = true;
    Ok(buffer.store.clone())
}

/// Moves a buffer that no fenced job can be using from its store `local` to system memory. One
/// that has a bad page stays, since a copy would hide the error from later jobs.
fn move_to_system(buffer: &mut LockedBuffer<'_>, local: &Store) -> Result {
    if poison(buffer).is_some() {
        return Err(EIO);
    }
    let object = buffer.object();
    let moved = system_store(buffer).and_then(|system| {
        unmap_everywhere(buffer);
        transfer(object.device(), &*system, Some(local), object.size() as u64)?;
        Ok(system)
    });
    if moved.is_err() && buffer.spare_pages.is_none() {
        buffer.discard_pages();
    }
    set_store(buffer, Some(moved?));
    trace_eviction(object, c"system");
    Ok(())
}

/// Moves the buffer to system memory for the rest of its life, as an export needs, and returns its
/// pages. Fails with `EBUSY` if it has to move and a job may be using it.
pub(super) fn settle_in_system(buffer: &mut LockedBuffer<'_>) -> Result<Arc<Shmem>> {
    if buffer.purgeable {
        return Err(EINVAL);
    }
    if let Some(local) = present(buffer)?.filter(|store| matches!(**store, Store::Local(_))) {
        if !buffer.is_unused() {
            return Err(EBUSY);
        }
        move_to_system(buffer, &local)?;
    }
    buffer.set_lru(None);
    match buffer.store.as_deref() {
        Some(Store::System(mapping)) => Ok(mapping.owner().clone()),
        _ => Err(EINVAL),
    }
}

/// Sets whether the contents may be thrown away, and returns whether they are still there.
pub(super) fn set_purgeable(buffer: &mut LockedBuffer<'_>, purgeable: bool) -> bool {
    let retained = !buffer.object().is_purged();
    buffer.purgeable = purgeable;
    if !purgeable && !retained {
        buffer.object().purged.store(false, Relaxed);
        // Submits have skipped the buffer while it was purged, and their VMs no longer list it as
        // evicted. Put it back on those lists, so that the next submit maps it.
        unmap_everywhere(buffer);
    }
    update_lists(buffer);
    retained
}

/// Drops the buffer's store. A purgeable buffer loses its contents. Any other must be in system
/// memory, and its pages stay in the shmem file, from which the kernel can swap them out.
fn release(buffer: &mut LockedBuffer<'_>) {
    unmap_everywhere(buffer);
    set_store(buffer, None);
    if buffer.purgeable {
        buffer.object().purged.store(true, Relaxed);
        buffer.discard_pages();
    }
    let to = if buffer.purgeable {
        c"nowhere"
    } else {
        c"swap"
    };
    trace_eviction(buffer.object(), to);
}

fn trace_eviction(buffer: &Buffer, to: &CStr) {
    trace::evict::fire(buffer.device().parent(), buffer.size() as u64, to);
}

/// The LRU scan that frees local memory.
struct Evict;

impl Reclaim<BufferData> for Evict {
    fn reclaim(mut buffer: LockedBuffer<'_>) -> bool {
        // The scan picks a buffer before it locks it, so the buffer may have moved since.
        let arbiter = &buffer.object().device().memory.quota.arbiter;
        let may_go = |store: &Arc<Store>| match &**store {
            Store::Local(local) => buffer.is_unused() && arbiter.may_evict(&local.charge),
            _ => false,
        };
        let Some(local) = buffer.store.clone().filter(may_go) else {
            return false;
        };
        if buffer.purgeable {
            release(&mut buffer);
            return true;
        }
        // The caller is another client, which must not pay for the DMA mapping of this buffer.
        Cgroup::root().charge(|| move_to_system(&mut buffer, &local).is_ok())
    }
}

/// The shrinker's LRU scan, which purges buffers or releases their pages for swapping.
struct Release;

impl Reclaim<BufferData> for Release {
    fn reclaim(mut buffer: LockedBuffer<'_>) -> bool {
        let in_system = matches!(buffer.store.as_deref(), Some(Store::System(_)));
        let free = in_system && !buffer.object().is_exported() && buffer.is_unused();
        if free {
            release(&mut buffer);
        }
        free
    }
}

/// The device's shrinker.
pub(super) struct Reclaimer(pub(super) ARef<Device>);

impl Shrink for Reclaimer {
    fn count(&self) -> usize {
        let memory = &self.0.memory;
        let swappable = shrinker::can_swap().then(|| memory.swappable.pages());
        (memory.purgeable.pages()).saturating_add(swappable.unwrap_or(0))
    }

    fn scan(&self, pages: usize) -> usize {
        let memory = &self.0.memory;
        let purged = memory.purgeable.scan::<Release>(&self.0, pages);
        if purged >= pages || !shrinker::can_swap() {
            return purged;
        }
        let left = pages.saturating_sub(purged);
        purged.saturating_add(memory.swappable.scan::<Release>(&self.0, left))
    }
}
