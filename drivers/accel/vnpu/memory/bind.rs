// SPDX-License-Identifier: GPL-2.0

//! Binding: a batch of changes to a VM, checked and given all its memory before any is made.

use super::{
    buffer::{Buffer, Kind},
    residency::{self, Effort},
    store::Store,
    tables::{Runs, Target},
    vm::{self, GpuVm, Reservations, Reserved, ADDRESSES, READ_ONLY},
    File, BIND_QUEUES, MAX_BIND_OPS, MAX_BUFFER_SIZE, MAX_MAPPINGS, MAX_QUEUED_BIND_OPS,
};
use crate::{sync::Syncs, user};
use accel::{
    dma::Access,
    fence::Fence,
    gpuvm::{Change, Guard},
    job_queue::Job,
};
use core::ops::Range;
use kernel::{
    prelude::*,
    sync::{aref::ARef, atomic::Relaxed, Arc},
};
use vnpu_hw::address::PAGE_SIZE;
use vnpu_uapi::{self as uapi, drm_vnpu_bind_op};

/// What an operation puts in its range.
enum Content {
    Nothing,
    Sparse,
    Buffer {
        buffer: ARef<Buffer>,
        offset: u64,
        flags: u8,
    },
}

/// An operation that has passed every check.
struct Request {
    range: Range<u64>,
    content: Content,
}

impl Request {
    fn new(file: &File, vm: &GpuVm, op: &drm_vnpu_bind_op) -> Result<Self> {
        let end = op.address.checked_add(op.size).ok_or(EINVAL)?;
        let aligned = (op.address | op.size | op.offset) % PAGE_SIZE == 0;
        if op.pad != 0 || op.size == 0 || !aligned || end > ADDRESSES.end {
            return Err(EINVAL);
        }
        let bare = op.flags == 0 && op.buffer == 0 && op.offset == 0;
        let content = match op.kind {
            uapi::DRM_VNPU_BIND_UNMAP if bare => Content::Nothing,
            uapi::DRM_VNPU_BIND_SPARSE if bare && op.size <= MAX_BUFFER_SIZE => Content::Sparse,
            uapi::DRM_VNPU_BIND_MAP => Self::buffer(file, vm, op)?,
            _ => return Err(EINVAL),
        };
        let mut request = Self {
            range: op.address..end,
            content,
        };
        if !super::has_mmu(vm.device()) {
            request.move_into_window()?;
        }
        Ok(request)
    }

    fn buffer(file: &File, vm: &GpuVm, op: &drm_vnpu_bind_op) -> Result<Content> {
        let flags = match op.flags {
            0 => 0,
            uapi::DRM_VNPU_BIND_READ_ONLY => READ_ONLY,
            _ => return Err(EINVAL),
        };
        let buffer = Buffer::lookup(file, op.buffer)?;
        let end = op.offset.checked_add(op.size).ok_or(EINVAL)?;
        if end > buffer.size() as u64 || !vm.accepts(&buffer) {
            return Err(EINVAL);
        }
        if matches!(buffer.kind, Kind::Pinned(Access::ReadOnly)) && flags & READ_ONLY == 0 {
            return Err(EACCES);
        }
        Ok(Content::Buffer {
            buffer,
            offset: op.offset,
            flags,
        })
    }

    /// With no MMU, a buffer's device address is its place in local memory.
    fn move_into_window(&mut self) -> Result {
        match &self.content {
            Content::Nothing => Ok(()),
            Content::Sparse | Content::Buffer { flags: 1.., .. } => Err(EOPNOTSUPP),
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

    fn bytes_mapped(&self) -> u64 {
        match self.content {
            Content::Nothing => 0,
            Content::Sparse | Content::Buffer { .. } => self.range.end.abs_diff(self.range.start),
        }
    }

    /// The mappings that it adds to those in `space`: its own, and one if it cuts another in two.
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

/// What the page tables get for an operation's range.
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

    fn target(&self) -> Target<'_> {
        match self {
            Self::Nothing => Target::Nothing,
            Self::Sparse => Target::Sparse,
            Self::Store {
                store,
                offset,
                writable,
                ..
            } => Target::Memory {
                runs: &**store,
                offset: *offset,
                writable: *writable,
            },
        }
    }
}

/// An operation that has all the memory it needs.
struct Op {
    range: Range<u64>,
    fill: Fill,
    tables: Reserved,
    change: Change<vm::VmData>,
}

/// A batch that can no longer fail. Dropping it takes reservation locks.
pub(super) struct Bind {
    vm: ARef<GpuVm>,
    ops: KVVec<Op>,
    /// What it has added to the VM's count of queued operations.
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

    /// Refuses `requests` if they would take the VM past a limit. Its reservation lock is held.
    fn admit(&mut self, requests: &[Request], queue: bool) -> Result {
        let space = self.vm.lock();
        let waiting = self.vm.queued.load(Relaxed);
        let growth = requests.iter().map(|request| request.growth(&space));
        let growth = growth.fold(0, usize::saturating_add);
        let mappings = space.mappings().saturating_add(waiting);
        // Whoever is at the limit must still be able to unmap.
        if growth > 0 && mappings.saturating_add(growth) > MAX_MAPPINGS as usize {
            return Err(ENOSPC);
        }
        if queue {
            let ops = requests.len().max(1);
            if waiting.saturating_add(ops) > MAX_QUEUED_BIND_OPS as usize {
                return Err(ENOSPC);
            }
            self.vm.queued.add(ops, Relaxed);
            self.queued = ops;
        }
        Ok(())
    }

    fn prepare(&mut self, locks: &mut Reservations<'_>, request: &Request) -> Result {
        let range = request.range.clone();
        let (fill, change) = match &request.content {
            Content::Nothing => (Fill::Nothing, Change::unmap(range.clone())?),
            Content::Sparse => (Fill::Sparse, Change::map(range.clone(), None, 0, 0)?),
            &Content::Buffer {
                ref buffer,
                offset,
                flags,
            } => {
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
                    writable: flags & READ_ONLY == 0,
                });
                let link = Some(locks.link(buffer)?);
                (fill, Change::map(range.clone(), link, offset, flags)?)
            }
        };
        let op = Op {
            tables: vm::reserve(&self.vm, range.clone(), fill.target())?,
            range,
            fill,
            change,
        };
        self.ops.push_within_capacity(op).map_err(|_| EINVAL)
    }

    /// Makes the changes, without allocating. This fails only if the VM has been destroyed.
    pub(super) fn apply(&mut self) -> Result {
        let dev = self.vm.device();
        let mut space = self.vm.lock();
        self.vm
            .queued
            .fetch_sub(core::mem::take(&mut self.queued), Relaxed);
        if space.closed {
            return Err(ENOENT);
        }
        for op in &mut self.ops {
            space.drop_chunks(dev, op.range.clone());
            // If the owner asks for a purged buffer after this, the next submit maps it.
            let target = match op.fill.is_purged() {
                true => Target::Nothing,
                false => op.fill.target(),
            };
            space.tables.write(op.range.clone(), target);
            op.tables.release(&mut space);
            kernel::task::might_sleep();
        }
        // The mappings go only now, since a buffer that loses its last one can be freed.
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

/// Locks what `requests` use, and prepares them into `bind`. One to `queue` gets room for its fence.
fn prepare<'a>(
    vm: &'a GpuVm,
    bind: &mut Bind,
    requests: &[Request],
    queue: bool,
) -> Result<Reservations<'a>> {
    let buffers = requests.iter().filter_map(Request::buffer_used);
    let mut locks = vm.lock_reservations(buffers, queue.into())?;
    bind.admit(requests, queue)?;
    for request in requests {
        bind.prepare(&mut locks, request)?;
    }
    Ok(locks)
}

/// `DRM_IOCTL_VNPU_VM_BIND`.
pub(crate) fn vm_bind(file: &File, args: &mut uapi::drm_vnpu_vm_bind) -> Result {
    let queued = match args.flags {
        0 if args.syncs.count == 0 => false,
        uapi::DRM_VNPU_BIND_ASYNC => true,
        _ => return Err(EINVAL),
    };
    if args.pad != 0 || args.queue >= BIND_QUEUES {
        return Err(EINVAL);
    }
    let (vm, queue) = (file.vms.get(args.vm)?, args.queue as usize);
    vm.check_caller()?;

    let mut ops = user::read_array::<drm_vnpu_bind_op>(&args.ops, MAX_BIND_OPS)?;
    let mut requests = KVVec::with_capacity(ops.len(), GFP_KERNEL_ACCOUNT)?;
    for op in &mut ops {
        let request = Request::new(file, &vm.inner, op)?;
        op.address = request.range.start;
        requests.push(request, GFP_KERNEL_ACCOUNT)?;
    }
    // This bounds how long the page tables stay locked, which reclaim may have to wait for.
    let sizes = requests.iter().map(Request::bytes_mapped);
    if sizes.fold(0, u64::saturating_add) > MAX_BUFFER_SIZE {
        return Err(E2BIG);
    }
    if !super::has_mmu(file.device()) {
        user::write_array(&args.ops, &ops)?;
    }

    let mut bind = Bind::new(&vm.inner, requests.len())?;
    if !queued {
        vm.queues.drain(queue)?;
        let _locks = prepare(&vm.inner, &mut bind, &requests, false)?;
        return bind.apply();
    }

    let (turn, fence) = vm.queues.next(queue, &file.device().scheduler)?;
    let published: ARef<Fence> = fence.fence().into();
    let mut syncs = Syncs::new(file);
    let found = syncs.add(&args.syncs, Some(&published))?;
    if found.eventfds.is_some() {
        return Err(EINVAL);
    }
    let mut job = Job::new(bind, found.waits, Some(fence))?;
    let mut locks = prepare(&vm.inner, &mut job.data, &requests, true)?;
    // The stores that the bind holds must stay the buffers' own until it has run.
    locks.add_fence(&published);
    let cancelled = turn.push(job);
    drop(locks);
    if cancelled.is_some() {
        return Err(ENOENT);
    }
    syncs.publish();
    Ok(())
}
