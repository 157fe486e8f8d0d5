// SPDX-License-Identifier: GPL-2.0

//! Binding: a batch of operations on a VM's mappings, of which all or none take effect.
//!
//! Each operation is first checked ([`CheckedOp`]), and then given all the memory that it will need
//! ([`PreparedOp`]). The resulting [`Bind`] is applied at once or from a queue, and cannot run out
//! of memory half way.

use super::{
    bind_queue::Enqueuer,
    buffer::{Buffer, BufferKind},
    residency::{self, Effort},
    space::{self, PinnedTables},
    store::Store,
    tables::{MapTo, Runs},
    vm::{self, GpuVm, Reservations, Vm, READ_ONLY},
    MAX_MAPPINGS, MAX_QUEUED_BIND_OPS,
};
use accel::{
    dma::Access,
    fence::{DriverFence, Fence},
    gpuvm::{Change, Guard},
    job_queue::{Job, Waits},
};
use core::ops::Range;
use kernel::{
    prelude::*,
    sync::{aref::ARef, atomic::Relaxed, Arc},
};

/// What an operation binds in its range.
pub(crate) enum Content {
    Nothing,
    Sparse,
    Buffer {
        buffer: ARef<Buffer>,
        offset: u64,
        writable: bool,
    },
}

/// An operation that has passed every check.
pub(crate) struct CheckedOp {
    range: Range<u64>,
    content: Content,
}

impl CheckedOp {
    /// Checks that `content` can be bound in `range` of `vm`, which is whole pages of
    /// [`ADDRESSES`].
    ///
    /// [`ADDRESSES`]: vm::ADDRESSES
    pub(crate) fn new(vm: &Vm, range: Range<u64>, content: Content) -> Result<Self> {
        if let Content::Buffer {
            buffer,
            offset,
            writable,
        } = &content
        {
            let end = offset
                .checked_add(range.end.abs_diff(range.start))
                .ok_or(EINVAL)?;
            if end > buffer.size() as u64 || !vm.inner.accepts(buffer) {
                return Err(EINVAL);
            }
            if *writable && matches!(buffer.kind, BufferKind::Pinned(Access::ReadOnly)) {
                return Err(EACCES);
            }
        }
        let mut this = Self { range, content };
        if !super::has_mmu(vm.inner.device()) {
            this.move_into_window()?;
        }
        Ok(this)
    }

    /// Where the range starts.
    pub(crate) fn address(&self) -> u64 {
        self.range.start
    }

    /// For a chip with no MMU: sets the range to where the buffer is in local memory, which is the
    /// only device address that it can have.
    fn move_into_window(&mut self) -> Result {
        match &self.content {
            Content::Nothing => Ok(()),
            Content::Sparse
            | Content::Buffer {
                writable: false, ..
            } => Err(EOPNOTSUPP),
            Content::Buffer { .. } if self.range.start != 0 => Err(EINVAL),
            Content::Buffer { buffer, offset, .. } => {
                let store = residency::present(&mut buffer.lock()?.locked())?;
                let (location, _) = store
                    .and_then(|store| store.run_at(*offset))
                    .ok_or(EINVAL)?;
                self.range = location.address()..location.offset(self.range.end).address();
                Ok(())
            }
        }
    }

    pub(crate) fn bytes_mapped(&self) -> u64 {
        match self.content {
            Content::Nothing => 0,
            Content::Sparse | Content::Buffer { .. } => self.range.end.abs_diff(self.range.start),
        }
    }

    /// How many mappings the operation may add to `space`: its own, and one more if it splits an
    /// existing mapping in two.
    fn growth(&self, space: &Guard<'_, vm::VmData>) -> usize {
        let Range { start, end } = self.range;
        let first = space.first_in(start..end);
        let splits = first.is_some_and(|it| it.range.start < start && end < it.range.end);
        usize::from(splits).saturating_add((self.bytes_mapped() > 0).into())
    }

    fn buffer_used(&self) -> Option<&Buffer> {
        match &self.content {
            Content::Buffer { buffer, .. } => Some(buffer),
            Content::Nothing | Content::Sparse => None,
        }
    }
}

/// What an operation writes to the page tables. Unlike [`MapTo`], this owns the memory.
///
/// A buffer that is bound in a faulting VM gets `Nothing`, and is mapped when a job touches it.
enum Fill {
    Nothing,
    Sparse,
    Store {
        buffer: ARef<Buffer>,
        store: Arc<Store>,
        offset: u64,
        writable: bool,
    },
}

impl Fill {
    /// Whether the memory must be kept from the chip, because the buffer's contents are lost.
    fn is_purged(&self) -> bool {
        matches!(self, Self::Store { buffer, .. } if buffer.is_purged())
    }

    fn map_to(&self) -> MapTo<'_> {
        match self {
            Self::Nothing => MapTo::Nothing,
            Self::Sparse => MapTo::Sparse,
            Self::Store {
                store,
                offset,
                writable,
                ..
            } => MapTo::Memory {
                runs: &**store,
                offset: *offset,
                writable: *writable,
            },
        }
    }
}

/// An operation that has all the memory it needs.
struct PreparedOp {
    range: Range<u64>,
    fill: Fill,
    tables: PinnedTables,
    change: Change<vm::VmData>,
}

/// A batch of prepared operations.
///
/// Dropping it takes reservation locks, so that must not happen where a fence waits to signal.
pub(super) struct Bind {
    vm: ARef<GpuVm>,
    ops: KVVec<PreparedOp>,
    /// What this bind has added to the VM's count of queued operations. Zero for a plain bind.
    queued: usize,
}

impl Bind {
    fn new(vm: &GpuVm, ops: usize) -> Result<Self> {
        Ok(Self {
            vm: vm.into(),
            ops: KVVec::with_capacity(ops, GFP_KERNEL_ACCOUNT)?,
            queued: 0,
        })
    }

    /// Fails with `ENOSPC` if the operations would take the VM past one of its limits. With
    /// `queue`, it also counts them as queued. The caller holds the VM's reservation lock.
    fn admit(&mut self, checked: &[CheckedOp], queue: bool) -> Result {
        let space = self.vm.lock();
        let waiting = self.vm.queued.load(Relaxed);
        let growth = checked.iter().map(|op| op.growth(&space));
        let growth = growth.fold(0, usize::saturating_add);
        let mappings = space.mappings().saturating_add(waiting);
        // A bind that adds no mapping is always allowed, so that a full VM can be emptied.
        if growth > 0 && mappings.saturating_add(growth) > MAX_MAPPINGS as usize {
            return Err(ENOSPC);
        }
        if queue {
            let ops = checked.len().max(1);
            if waiting.saturating_add(ops) > MAX_QUEUED_BIND_OPS as usize {
                return Err(ENOSPC);
            }
            self.vm.queued.add(ops, Relaxed);
            self.queued = ops;
        }
        Ok(())
    }

    /// Allocates all that `op` needs, and adds it to the batch.
    fn prepare(&mut self, locks: &mut Reservations<'_>, op: &CheckedOp) -> Result {
        let range = op.range.clone();
        let (fill, change) = match &op.content {
            Content::Nothing => (Fill::Nothing, Change::unmap(range.clone())?),
            Content::Sparse => (Fill::Sparse, Change::map(range.clone(), None, 0, 0)?),
            &Content::Buffer {
                ref buffer,
                offset,
                writable,
            } => {
                let flags = if writable { 0 } else { READ_ONLY };
                let store = if self.vm.faulting || !super::has_mmu(self.vm.device()) {
                    None
                } else if self.queued > 0 {
                    residency::acquire_for_later(&mut locks.get(buffer)?)?
                } else {
                    residency::acquire(&mut locks.get(buffer)?, Effort::Evict)?
                };
                let fill = store.map_or(Fill::Nothing, |store| Fill::Store {
                    buffer: buffer.clone(),
                    store,
                    offset,
                    writable,
                });
                let link = Some(locks.link(buffer)?);
                (fill, Change::map(range.clone(), link, offset, flags)?)
            }
        };
        let prepared = PreparedOp {
            tables: space::pin_tables(&self.vm, range.clone(), fill.map_to())?,
            range,
            fill,
            change,
        };
        self.ops.push_within_capacity(prepared).map_err(|_| EINVAL)
    }

    /// Makes the changes, without allocating. This fails only if the VM has been destroyed.
    pub(super) fn apply(&mut self) -> Result {
        let dev = self.vm.device();
        let mut space = self.vm.lock();
        self.vm
            .queued
            .fetch_sub(core::mem::take(&mut self.queued), Relaxed);
        if space.is_closed() {
            return Err(ENOENT);
        }
        for op in &mut self.ops {
            space.drop_chunks(dev, op.range.clone());
            // If the owner asks for a purged buffer after this, the next submit maps it.
            let map_to = match op.fill.is_purged() {
                true => MapTo::Nothing,
                false => op.fill.map_to(),
            };
            space.write(op.range.clone(), map_to);
            op.tables.release(&mut space);
            kernel::task::might_sleep();
        }
        // Change the mappings only after the flush. A buffer that loses its last mapping can be
        // freed at once, and the chip must have stopped using it by then.
        space.flush(dev);
        self.ops
            .iter_mut()
            .try_for_each(|op| space.apply(&mut op.change))
    }
}

impl Drop for Bind {
    fn drop(&mut self) {
        self.vm.queued.fetch_sub(self.queued, Relaxed);
        self.ops.clear();
        self.vm.collect();
    }
}

/// Locks the VM and the buffers that the operations use, and prepares the operations into `bind`.
/// With `queue`, each reservation also gets a slot for the fence of the bind.
fn prepare<'a>(
    vm: &'a GpuVm,
    bind: &mut Bind,
    checked: &[CheckedOp],
    queue: bool,
) -> Result<Reservations<'a>> {
    let buffers = checked.iter().filter_map(CheckedOp::buffer_used);
    let mut locks = vm.lock_reservations(buffers, queue.into())?;
    bind.admit(checked, queue)?;
    for op in checked {
        bind.prepare(&mut locks, op)?;
    }
    Ok(locks)
}

/// Applies `ops` to `vm`, after the binds that are in its queue `queue` now.
pub(crate) fn bind_now(vm: &Vm, queue: usize, ops: &[CheckedOp]) -> Result {
    let mut bind = Bind::new(&vm.inner, ops.len())?;
    vm.queues.drain(queue)?;
    let _locks = prepare(&vm.inner, &mut bind, ops, false)?;
    bind.apply()
}

/// A bind that has its place in a queue, and its fence. Dropping it cancels the fence.
pub(crate) struct QueuedBind<'a> {
    vm: &'a GpuVm,
    fence: DriverFence,
    enqueuer: Enqueuer<'a>,
}

impl<'a> QueuedBind<'a> {
    pub(crate) fn new(vm: &'a Vm, queue: usize) -> Result<Self> {
        let (enqueuer, fence) = vm.queues.next(queue, &vm.inner.device().status)?;
        let vm = &vm.inner;
        Ok(Self {
            vm,
            fence,
            enqueuer,
        })
    }

    pub(crate) fn fence(&self) -> &Fence {
        self.fence.fence()
    }

    /// Prepares `ops`, and queues them behind `waits`. If that succeeds, `publish` is called to
    /// hand the fence out, before the VM's next bind can be queued.
    pub(crate) fn commit(self, ops: &[CheckedOp], waits: Waits, publish: impl FnOnce()) -> Result {
        let fence = ARef::from(self.fence());
        let mut job = Job::new(Bind::new(self.vm, ops.len())?, waits, Some(self.fence))?;
        let mut locks = prepare(self.vm, &mut job.data, ops, true)?;
        // The bind will map the stores that the buffers have now, so they must not move until then.
        locks.add_fence(&fence);
        let cancelled = self.enqueuer.push(job);
        drop(locks);
        if cancelled.is_some() {
            return Err(ENOENT);
        }
        publish();
        Ok(())
    }
}
