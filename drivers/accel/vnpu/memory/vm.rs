// SPDX-License-Identifier: GPL-2.0

//! VMs: their life, and making one ready for a job.

use super::{
    buffer::{Buffer, BufferData},
    fault_worker::{FaultLimits, FaultWorker},
    mirror::{Chunks, Follower, Mirror},
    queue::Queues,
    residency::{self, Effort, LockedBuffer},
    store::Store,
    tables::{self, PageTables, Spares, TableId, Target},
    window::Claim,
    Device, File, MAX_VMS,
};
use crate::{handles::Handles, lease::Leases};
use accel::{cgroup::Cgroup, dma::Block, gpuvm};
use core::ops::Range;
use kernel::{
    alloc::flags::__GFP_NOWARN,
    mm::Mm,
    new_mutex,
    prelude::*,
    sync::{aref::ARef, atomic::Atomic, Arc, Mutex, SetOnce},
};
use vnpu_hw::{
    address::{BusAddress, DeviceAddress, ADDRESS_BITS, PAGE_SIZE},
    settings::Preempt,
};
use vnpu_uapi as uapi;

/// Every device address.
pub(super) const ADDRESSES: Range<u64> = 0..1 << ADDRESS_BITS;
/// A flag of a mapping.
pub(super) const READ_ONLY: u8 = 1 << 0;

/// The part of a VM that buffers and mirrors refer to.
pub(super) type GpuVm = gpuvm::Vm<VmData>;
/// A VM's reservation locks. While they are held, nothing that is bound in it moves.
pub(crate) type Reservations<'a> = gpuvm::Reservations<'a, VmData>;

/// What needs no lock in a VM.
#[pin_data]
pub(crate) struct VmData {
    pub(super) faulting: bool,
    /// The operations in its bind queues. It grows only under the VM's reservation lock.
    pub(super) queued: Atomic<usize>,
    /// Held while a fault maps pages of the process for the chip. Contexts that fault on the same
    /// pages take turns here, so that only the first does that work.
    #[pin]
    pub(super) mapping_process: Mutex<()>,
}

/// What changes together with a VM's mappings.
pub(crate) struct Space {
    root: BusAddress,
    pub(super) tables: PageTables<Block>,
    pub(super) mirror: Option<Arc<Mirror>>,
    pub(super) chunks: Chunks,
    /// Nothing is mapped, and nothing will be again.
    pub(super) closed: bool,
}

impl Space {
    /// Returns once the chip can no longer use anything that has left the page tables.
    pub(super) fn flush(&mut self, dev: &Device) {
        self.tables
            .flush(|| dev.scheduler.invalidate_tlb(self.root));
    }
}

/// The page tables that one change has pinned.
pub(super) struct Reserved {
    vm: ARef<GpuVm>,
    tables: KVVec<TableId>,
}

impl Reserved {
    /// Unpins the tables under a lock that is already held. The caller flushes.
    pub(super) fn release(&mut self, space: &mut Space) {
        self.tables
            .drain_all()
            .for_each(|id| space.tables.unpin(id));
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        if !self.tables.is_empty() {
            let vm = self.vm.clone();
            let mut space = vm.lock();
            self.release(&mut space);
            space.flush(vm.device());
        }
    }
}

/// Allocates and pins all the page tables that it can take to point `range` at `target`.
pub(super) fn reserve(vm: &GpuVm, range: Range<u64>, target: Target<'_>) -> Result<Reserved> {
    let mut reserved = Reserved {
        vm: vm.into(),
        tables: KVVec::new(),
    };
    let mut spares = Spares::new();
    for id in tables::needed(range, target) {
        reserved
            .tables
            .reserve(1, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;
        loop {
            let pinned = vm.lock().tables.pin(id, &mut spares);
            let Err(missing) = pinned else { break };
            spares.fill(missing, || vm.device().bus.dma().alloc(PAGE_SIZE as usize))?;
        }
        reserved.tables.push_within_capacity(id)?;
    }
    Ok(reserved)
}

/// Points the first mapping of `buffer` in `within` at `store`, and returns how far it has come.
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
    let target = Target::Memory {
        runs: store,
        offset,
        writable: flags & READ_ONLY == 0,
    };
    let mut reserved = reserve(vm, range.clone(), target)?;

    let mut space = vm.lock();
    // A queued bind may have run while the tables were being allocated.
    let unchanged = look(&space) == seen;
    if unchanged {
        space.tables.write(range.clone(), target);
    }
    reserved.release(&mut space);
    space.flush(vm.device());
    Ok(if unchanged { range.end } else { within.start })
}

/// Points the mappings of `buffer` in `within` at `store`. The caller holds its reservation lock.
pub(super) fn map_buffer(vm: &GpuVm, buffer: &Buffer, store: &Store, within: Range<u64>) -> Result {
    let mut next = within.start;
    while next < within.end {
        next = map_next(vm, buffer, store, next..within.end)?;
    }
    Ok(())
}

/// Where `buffer` is mapped in `vm`.
fn ranges_of(vm: &GpuVm, buffer: &Buffer) -> Result<KVVec<Range<u64>>> {
    let mut ranges = KVVec::with_capacity(1, GFP_KERNEL)?;
    loop {
        let mut count = 0usize;
        vm.lock().for_each_range_of(buffer, |_, range| {
            count = count.saturating_add(1);
            // Too many are only counted, for the next round.
            let _ = ranges.push_within_capacity(range);
        });
        if ranges.len() == count {
            return Ok(ranges);
        }
        ranges = KVVec::with_capacity(count, GFP_KERNEL)?;
    }
}

impl gpuvm::DriverVm for VmData {
    type Object = BufferData;
    type State = Space;

    fn validate(vm: &GpuVm, mut buffer: LockedBuffer<'_>) -> Result {
        let Some(store) = residency::acquire(&mut buffer, Effort::Evict)? else {
            return Ok(());
        };
        let buffer = buffer.object();
        let mut ranges = ranges_of(vm, buffer)?.into_iter();
        ranges.try_for_each(|range| map_buffer(vm, buffer, &store, range))
    }
}

/// An address space, as its file and its contexts hold it.
#[pin_data(PinnedDrop)]
pub(crate) struct Vm {
    pub(super) inner: ARef<GpuVm>,
    #[pin]
    pub(super) queues: Queues,
    #[pin]
    pub(crate) leases: Leases,
    root: BusAddress,
    /// The process that an SVA VM mirrors.
    pub(super) process: Option<ARef<Mm>>,
    /// Who pays for the page tables that faults need.
    payer: Cgroup,
    /// Its client's limits, if it is a faulting VM.
    fault_limits: Option<FaultLimits>,
    /// On a chip with no MMU. It lasts until no job can be running in the window.
    _claim: Option<Claim>,
}

impl Vm {
    fn new(file: &File, faulting: bool, sva: bool) -> Result<Arc<Self>> {
        let dev = file.device();
        let claim = (!super::has_mmu(dev)).then(|| Claim::new(dev, file.vms.client, true));
        let claim = claim.transpose()?;
        let fault_limits = faulting.then(|| file.vms.fault_limits(dev)).transpose()?;
        let current = current!();
        let mm = sva.then(|| current.mm().ok_or(EFAULT)).transpose()?;

        let page = dev.bus.dma().alloc(PAGE_SIZE as usize)?;
        let root = BusAddress(page.address());
        let space = Space {
            root,
            tables: PageTables::new(page)?,
            mirror: None,
            chunks: Chunks::new(),
            closed: false,
        };
        let data = try_pin_init!(VmData {
            faulting,
            queued: Atomic::new(0),
            mapping_process <- new_mutex!((), "vnpu mapping process"),
        });
        let inner = GpuVm::new(dev, ADDRESSES, data, space)?;
        let vm = pin_init!(Self {
            inner,
            queues <- Queues::new(),
            leases <- Leases::new(),
            root,
            process: mm.map(|mm| ARef::from(&**mm)),
            payer: Cgroup::current(),
            fault_limits,
            _claim: claim,
        });
        let vm = Arc::pin_init(vm, GFP_KERNEL_ACCOUNT)?;
        if let Some(mm) = mm {
            let mirror = Mirror::new(mm, Follower(vm.inner.clone()));
            let mirror = Arc::pin_init(mirror, GFP_KERNEL_ACCOUNT)?;
            vm.inner.lock().mirror = Some(mirror);
        }
        Ok(vm)
    }

    /// The root page table, which stays the same for the VM's life.
    pub(crate) fn root(&self) -> BusAddress {
        self.root
    }

    /// Whether a page fault is served, and does not fail the job.
    pub(crate) fn is_faulting(&self) -> bool {
        self.inner.faulting
    }

    /// Fails with `EACCES` if the VM mirrors a process other than the caller.
    pub(crate) fn check_caller(&self) -> Result {
        let caller = current!().mm().map(|mm| mm.as_raw());
        match &self.process {
            Some(mm) if caller != Some(mm.as_raw()) => Err(EACCES),
            _ => Ok(()),
        }
    }

    /// Whether all the fences in the VM's reservation have signalled.
    pub(crate) fn is_idle(&self) -> bool {
        self.inner.is_idle()
    }

    /// Brings in all that is bound in a resident VM, and makes room for one fence. The memory
    /// stays where it is until that has signalled.
    pub(crate) fn prepare(&self) -> Result<gpuvm::Resident<'_>> {
        self.inner.validate()
    }

    /// Makes the worker in which one context of a faulting VM calls [`Vm::serve_fault`].
    pub(crate) fn fault_worker(
        &self,
        handler: impl Fn() + Send + Sync + 'static,
    ) -> Result<FaultWorker> {
        FaultWorker::new(self.fault_limits.clone().ok_or(EINVAL)?, handler)
    }

    /// Maps `address` in a faulting VM, so that the job that faulted on it can try again. `EFAULT`
    /// means that the job had no right to the access.
    ///
    /// This can wait as long as user space likes, so the caller must hold nothing that others need.
    pub(crate) fn serve_fault(&self, address: DeviceAddress, write: bool) -> Result {
        let serve = || super::fault::serve(&self.inner, address, write);
        self.payer.charge(serve)
    }

    /// Cancels the queued binds, and lets go of every buffer and of the process.
    fn close(&self) {
        self.queues.close();
        let dev = self.inner.device();
        let mut space = self.inner.lock();
        space.closed = true;
        space.drop_chunks(dev, ADDRESSES);
        space.tables.write(ADDRESSES, Target::Nothing);
        space.flush(dev);
        space.clear();
        let mirror = space.mirror.take();
        drop(space);
        drop(mirror);
        self.inner.collect();
    }
}

#[pinned_drop]
impl PinnedDrop for Vm {
    fn drop(self: Pin<&mut Self>) {
        // A VM that got a handle was closed with it, and may be dropped where locks are not allowed.
        let closed = self.inner.lock().closed;
        if !closed {
            self.close();
        }
    }
}

/// The VMs of one file.
#[pin_data(PinnedDrop)]
pub(crate) struct Vms {
    #[pin]
    pub(super) handles: Handles<Vm>,
    /// Tells this file from every other that was ever opened.
    pub(super) client: u64,
    fault_limits: SetOnce<FaultLimits>,
}

impl Vms {
    pub(crate) fn new(client: u64) -> impl PinInit<Self> {
        pin_init!(Self {
            handles <- Handles::new(MAX_VMS),
            client,
            fault_limits: SetOnce::new(),
        })
    }

    /// The limits that all of the file's faulting VMs share. The first such VM makes them.
    fn fault_limits(&self, dev: &Device) -> Result<FaultLimits> {
        loop {
            if let Some(limits) = self.fault_limits.as_ref() {
                return Ok(limits.clone());
            }
            // This does nothing if another thread has come first.
            (self.fault_limits).populate(dev.memory.fault_limits.for_new_client()?);
        }
    }

    /// The VM behind a handle, or `ENOENT`.
    pub(crate) fn get(&self, handle: u32) -> Result<Arc<Vm>> {
        self.handles.get(handle)
    }
}

#[pinned_drop]
impl PinnedDrop for Vms {
    fn drop(self: Pin<&mut Self>) {
        self.handles.drain(|vm| vm.close());
    }
}

/// `DRM_IOCTL_VNPU_VM_CREATE`.
pub(crate) fn vm_create(file: &File, args: &mut uapi::drm_vnpu_vm_create) -> Result {
    const FAULTING_SVA: u32 = uapi::DRM_VNPU_VM_FAULTING | uapi::DRM_VNPU_VM_SVA;
    let (faulting, sva) = match args.flags {
        0 => (false, false),
        uapi::DRM_VNPU_VM_FAULTING => (true, false),
        FAULTING_SVA => (true, true),
        _ => return Err(EINVAL),
    };
    let dev = file.device();
    if faulting && !(super::has_mmu(dev) && dev.settings.preempt == Preempt::Tile) {
        return Err(EOPNOTSUPP);
    }
    dev.scheduler.check()?;
    args.vm = file.vms.handles.insert(Vm::new(file, faulting, sva)?)?;
    Ok(())
}

/// `DRM_IOCTL_VNPU_VM_DESTROY`.
pub(crate) fn vm_destroy(file: &File, args: &mut uapi::drm_vnpu_vm_destroy) -> Result {
    if args.pad != 0 {
        return Err(EINVAL);
    }
    file.vms.handles.remove(args.vm)?.close();
    Ok(())
}
