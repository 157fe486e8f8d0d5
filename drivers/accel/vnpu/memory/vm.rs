// SPDX-License-Identifier: GPL-2.0

//! VMs: how one is made and closed, and how it is made ready for a job.

use super::{
    bind_queue::BindQueues,
    buffer::BufferData,
    fault_worker::{FaultLimits, FaultWorker},
    lease::Leases,
    mirror::{Invalidator, Mirror},
    residency::{self, Effort, LockedBuffer},
    space::{self, Space},
    window::WindowClaim,
    Device, File, MAX_VMS,
};
use crate::handles::Handles;
use accel::{cgroup::Cgroup, gpuvm};
use core::ops::Range;
use kernel::{
    mm::Mm,
    new_mutex,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Atomic, Relaxed},
        Arc, Mutex, SetOnce,
    },
};
use vnpu_hw::address::{BusAddress, DeviceAddress, ADDRESS_BITS, PAGE_SIZE};

/// Every device address.
pub(crate) const ADDRESSES: Range<u64> = 0..1 << ADDRESS_BITS;
/// In a mapping's flags: the chip may not write through it.
pub(super) const READ_ONLY: u8 = 1 << 0;

/// The `drm_gpuvm` of a VM. Buffers, queued binds and the MMU notifier hold this and not the
/// [`Vm`], so it can outlive that.
pub(super) type GpuVm = gpuvm::Vm<VmData>;
/// A VM's reservation locks. While they are held, nothing that is bound in it moves.
pub(crate) type Reservations<'a> = gpuvm::Reservations<'a, VmData>;

/// The driver's data in a [`GpuVm`] that the VM's lock does not protect.
#[pin_data]
pub(crate) struct VmData {
    pub(super) faulting: bool,
    /// How many operations wait in the VM's bind queues. It grows only under the VM's reservation
    /// lock, so a limit that is checked under that lock holds.
    pub(super) queued: Atomic<usize>,
    /// Held while a fault maps pages of the process for the chip. Contexts that fault on the same
    /// pages take turns here, so that only the first does that work.
    #[pin]
    pub(super) mapping_process: Mutex<()>,
}

impl gpuvm::DriverVm for VmData {
    type Object = BufferData;
    type State = Space;

    fn validate(vm: &GpuVm, mut buffer: LockedBuffer<'_>) -> Result {
        let Some(store) = residency::acquire(&mut buffer, Effort::Evict)? else {
            return Ok(());
        };
        let buffer = buffer.object();
        let mut ranges = space::ranges_of(vm, buffer)?.into_iter();
        ranges.try_for_each(|range| space::map_buffer(vm, buffer, &store, range))
    }
}

/// Fails with `EACCES` if there is a `process`, and it is not the caller.
pub(super) fn check_caller(process: Option<&Mm>) -> Result {
    let caller = current!().mm().map(|mm| mm.as_raw());
    match process {
        Some(mm) if caller != Some(mm.as_raw()) => Err(EACCES),
        _ => Ok(()),
    }
}

/// An address space, as its file and its contexts hold it.
#[pin_data(PinnedDrop)]
pub(crate) struct Vm {
    pub(super) inner: ARef<GpuVm>,
    #[pin]
    pub(super) queues: BindQueues,
    #[pin]
    pub(crate) leases: Leases,
    root: BusAddress,
    /// The process that an SVA VM mirrors.
    pub(super) process: Option<ARef<Mm>>,
    /// The creator's cgroup. Faults are served in kernel threads, and charge their page tables
    /// here.
    payer: Cgroup,
    /// Its client's limits, if it is a faulting VM.
    fault_limits: Option<FaultLimits>,
    /// How many bad pages the chip had when the VM's buffers were last checked for them.
    bad_pages_seen: Atomic<usize>,
    /// On a chip with no MMU, this keeps other clients out of the window. Contexts hold their VM,
    /// so it lasts until none of their jobs can be running.
    _claim: Option<WindowClaim>,
}

impl Vm {
    /// Makes an empty VM for `file`. With `sva`, a faulting VM also mirrors the current process.
    pub(crate) fn new(file: &File, faulting: bool, sva: bool) -> Result<Arc<Self>> {
        let dev = file.device();
        let claim = (!super::has_mmu(dev)).then(|| WindowClaim::new(dev, file.vms.client, true));
        let claim = claim.transpose()?;
        let fault_limits = faulting.then(|| file.vms.fault_limits(dev)).transpose()?;
        let current = current!();
        let mm = sva.then(|| current.mm().ok_or(EFAULT)).transpose()?;

        let page = dev.bus.dma().alloc(PAGE_SIZE as usize)?;
        let root = BusAddress(page.address());
        let space = Space::new(page)?;
        let data = try_pin_init!(VmData {
            faulting,
            queued: Atomic::new(0),
            mapping_process <- new_mutex!((), "vnpu mapping process"),
        });
        let inner = GpuVm::new(dev, ADDRESSES, data, space)?;
        let vm = pin_init!(Self {
            inner,
            queues <- BindQueues::new(),
            leases <- Leases::new(),
            root,
            process: mm.map(|mm| ARef::from(&**mm)),
            payer: Cgroup::current(),
            fault_limits,
            bad_pages_seen: Atomic::new(dev.status.bad_pages.count()),
            _claim: claim,
        });
        let vm = Arc::pin_init(vm, GFP_KERNEL_ACCOUNT)?;
        if let Some(mm) = mm {
            let mirror = Mirror::new(mm, Invalidator(vm.inner.clone()));
            let mirror = Arc::pin_init(mirror, GFP_KERNEL_ACCOUNT)?;
            vm.inner.lock().set_mirror(mirror);
        }
        Ok(vm)
    }

    /// The root page table, which stays the same for the VM's life.
    pub(crate) fn root(&self) -> BusAddress {
        self.root
    }

    /// Whether page faults are served. In a resident VM a page fault fails the job.
    pub(crate) fn is_faulting(&self) -> bool {
        self.inner.faulting
    }

    /// Fails with `EACCES` if the VM mirrors a process other than the caller.
    pub(crate) fn check_caller(&self) -> Result {
        check_caller(self.process.as_deref())
    }

    /// Whether all the fences in the VM's reservation have signalled.
    pub(crate) fn is_idle(&self) -> bool {
        self.inner.is_idle()
    }

    /// Locks a resident VM with all of its buffers, brings back those that were evicted, and
    /// reserves a slot for one fence. The buffers stay in place until that fence has signalled.
    pub(crate) fn prepare(&self) -> Result<gpuvm::Resident<'_>> {
        self.inner.validate()
    }

    /// Remaps all of each buffer that has a bad page to that page, so that the VM's next jobs fail
    /// wherever they touch it. Until then, and on a chip with no MMU, they fail only in that page.
    #[inline]
    pub(crate) fn poison_damaged_buffers(&self) -> Result {
        let dev = self.inner.device();
        let bad_pages = dev.status.bad_pages.count();
        if self.bad_pages_seen.load(Relaxed) != bad_pages && super::has_mmu(dev) {
            // A bind that was prepared before the error maps the real pages. Wait for one that is
            // in progress, and look again next time if any is queued.
            drop(self.inner.lock_reservations(core::iter::empty(), 0)?);
            let is_settled = self.inner.queued.load(Relaxed) == 0;
            space::poison_damaged_buffers(&self.inner)?;
            if is_settled {
                self.bad_pages_seen.store(bad_pages, Relaxed);
            }
        }
        Ok(())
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
        let mut space = self.inner.lock();
        let mirror = space.close(self.inner.device());
        space.clear();
        drop(space);
        drop(mirror);
        self.inner.collect();
    }
}

#[pinned_drop]
impl PinnedDrop for Vm {
    fn drop(self: Pin<&mut Self>) {
        // A VM is closed when it loses its handle. It is still open here only if its creation
        // failed, and then this is the ioctl's thread, which may take reservation locks.
        let closed = self.inner.lock().is_closed();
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
    /// The file's `drm-client-id`, which is never reused.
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

    /// Gives a new VM its handle.
    pub(crate) fn insert(&self, vm: Arc<Vm>) -> Result<u32> {
        self.handles.insert(vm)
    }

    /// Removes a VM's handle, and unmaps everything in it. The empty VM lives on for as long as any
    /// of its contexts does.
    pub(crate) fn close(&self, handle: u32) -> Result {
        self.handles.remove(handle)?.close();
        Ok(())
    }
}

#[pinned_drop]
impl PinnedDrop for Vms {
    fn drop(self: Pin<&mut Self>) {
        self.handles.drain(|vm| vm.close());
    }
}
