// SPDX-License-Identifier: GPL-2.0

//! The memory manager: buffers, VMs, and the page tables between them.
//!
//! # Overview
//!
//! A *buffer* ([`buffer`]) is a GEM object. Its contents are in a *store* ([`store`]): pages of
//! system memory, a part of the chip's local memory ([`local`]), or pages that belong to a process
//! or to another device. A store never changes. To move a buffer, [`residency`] makes a new store,
//! has the chip's paging engine copy the contents, and drops the old one.
//!
//! A *VM* ([`vm`]) is a device address space. It has two descriptions of itself, which [`space`]
//! keeps under one lock. The *mappings*, in a `drm_gpuvm`, say what user space has bound where. The
//! *page tables* ([`tables`]) say what the chip can reach at this moment, and are a cache of the
//! mappings: an entry may be missing, but it is never wrong. [`bind`] changes the mappings, either
//! at once or later, from a [`bind_queue`].
//!
//! # Resident and faulting VMs
//!
//! The two kinds of VM differ only in when missing entries are filled in.
//!
//! In a *resident* VM, each submit first brings back every buffer that has been evicted, and then
//! adds a fence to the reservations of the VM and its buffers. A buffer with an unsignalled fence
//! is not moved, so the jobs never fault, and their fences signal in bounded time.
//!
//! In a *faulting* VM, nothing is mapped until a job touches it. The chip reports a page fault, and
//! a [`fault_worker`] serves it ([`fault`]). These jobs have no fences, so their buffers can be
//! evicted while they run. A faulting VM may also show its process's own memory wherever nothing is
//! bound ([`mirror`]), which is called shared virtual addressing, or SVA.
//!
//! # Three rules
//!
//! **Fences decide whether a buffer may move, but safety does not depend on them.** A store is
//! freed only after it has been removed from every page table and the TLB has been invalidated. A
//! job that uses it anyway gets a page fault, and never memory that has a new owner.
//!
//! **A change to the page tables is first prepared, and then cannot fail.** Preparing allocates
//! every table that the change may need, and pins it in the tree. The change itself then allocates
//! nothing. That matters because three of the paths that make changes must not allocate: a queued
//! bind, for which a fence waits, and the shrinker and the MMU notifier, which run in reclaim. It
//! also lets all paths share the one lock, under which nothing may ever be allocated.
//!
//! **Moves are synchronous.** The thread that needs a buffer moved waits for the paging engine,
//! and holds the buffer's reservation lock meanwhile. Whoever takes that lock finds the buffer in
//! exactly one place.
//!
//! # What was rejected
//!
//! TTM moves buffers asynchronously, and orders moves and jobs with fences. That hides the time of
//! a move, but every user of a buffer must then wait for its move fence, and TTM has no Rust
//! wrappers. Here the price is a slower submit after an eviction.
//!
//! `iommu_sva_bind_device()` would let the IOMMU walk the process's page tables, but it needs PASID
//! and PRI support that neither back end has. So SVA copies the entries into the chip's own page
//! tables, with HMM.
//!
//! # The rest
//!
//! A [`lease`] is the fence that a submit adds. [`backup`] saves local memory for a hibernation.
//! [`allowance`] decides which local buffers a memory cgroup pays for, and [`quota`] how much
//! local memory a cgroup may have. [`window`] manages a chip that has no MMU. [`page`] provides the
//! pages that user queues share with the chip. [`usage`] and [`show`] report to fdinfo and debugfs.
//!
//! The lock order is in `Documentation/architecture.rst`.

mod allowance;
mod backup;
mod bind;
mod bind_queue;
mod buffer;
mod fault;
mod fault_worker;
mod lease;
mod local;
mod mirror;
mod page;
mod quota;
mod residency;
mod show;
mod space;
mod store;
mod tables;
mod usage;
mod vm;
mod window;

pub(crate) use self::{
    backup::Backup,
    bind::{bind_now, CheckedOp, Content, QueuedBind},
    buffer::{advise_buffer, allocate_buffer, pin_buffer, Buffer, BufferCount, BufferData},
    fault_worker::FaultWorker,
    lease::Lease,
    page::PinnedPage,
    show::{show_page_tables, show_vms},
    usage::usage,
    vm::{Vm, Vms, ADDRESSES},
};

use crate::{chip::Status, device::Npu};
use accel::{drm, gem::Lru, pinned, shrinker::Shrinker};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};
use vnpu_hw::{
    address::BusAddress,
    settings::{Mmu, Settings},
    slot::Move,
};
use vnpu_uapi::{drm_vnpu_memory, drm_vnpu_region};

/// The size of the largest buffer, and the most that one bind may map, in bytes.
pub(crate) const MAX_BUFFER_SIZE: u64 = 1 << 38;
/// The most handles of buffers that a file may have.
pub(crate) const MAX_BUFFERS: u32 = 1 << 17;
/// The most mappings that a VM may have.
pub(crate) const MAX_MAPPINGS: u32 = 1 << 18;
/// The most operations that may wait in a VM's bind queues.
pub(crate) const MAX_QUEUED_BIND_OPS: u32 = 1 << 17;
/// The most VMs that a file may have.
pub(crate) const MAX_VMS: u32 = 256;
/// The most operations in one bind.
pub(crate) const MAX_BIND_OPS: u32 = 1 << 16;
/// The bind queues of each VM.
pub(crate) const BIND_QUEUES: u32 = 4;

type Device = drm::Device<Npu>;
type File = drm::File<Npu>;

pub(crate) fn has_mmu(dev: &Device) -> bool {
    dev.settings.mmu == Mmu::Device
}

/// What the memory manager needs the chip to do.
pub(crate) trait Hardware: Send + Sync {
    /// Runs `moves` on the paging engine, and waits for them. None may write what any reads.
    fn run_moves(&self, moves: &[Move]) -> Result;

    /// Returns when the chip can no longer use what has been removed from the page tables at
    /// `root`, or with `None` anything that has been taken away from it.
    ///
    /// Reclaim calls this, so it does not allocate, wake the chip or wait for a fence.
    fn invalidate(&self, root: Option<BusAddress>);

    /// Sets how many pages of local memory a chip with no MMU lets commands reach.
    fn set_window(&self, pages: u32);
}

/// The memory manager's state for one device.
pub(crate) struct Memory {
    hardware: Arc<dyn Hardware>,
    /// Local memory, if the chip has any.
    heap: Option<local::Heap>,
    quota: Pin<KBox<quota::Quota>>,
    /// Used only on a chip with no MMU.
    window: Pin<KBox<window::Window>>,
    /// The buffers in local memory that may be evicted, least recently placed first.
    evictable: Arc<Lru<BufferData>>,
    /// The buffers in system memory that the shrinker may release for swapping.
    swappable: Arc<Lru<BufferData>>,
    /// The buffers in system memory whose contents the shrinker may throw away.
    purgeable: Arc<Lru<BufferData>>,
    /// Set from [`Memory::attach`] to [`Memory::unplug`]. The shrinker holds a reference on the
    /// device, so it cannot simply be dropped with this struct.
    shrinker: Pin<KBox<Mutex<Option<Shrinker<residency::Reclaimer>>>>>,
    /// The bytes of buffers in system memory.
    system_used: Arc<Atomic<i64>>,
    allowances: Arc<allowance::Allowances>,
    /// What each process has pinned, for `RLIMIT_MEMLOCK`.
    pins: Arc<pinned::Ledger>,
    fault_limits: Pin<KBox<fault_worker::UserLimits>>,
    /// Whether a CPU fault has mapped a page of the local memory BAR since the chip last slept.
    bar_mapped: Atomic<bool>,
}

impl Memory {
    pub(crate) fn new(
        settings: &Settings,
        status: &Arc<Status>,
        hardware: Arc<dyn Hardware>,
    ) -> Result<Self> {
        let local = u64::from(settings.local_mb) << 20;
        Ok(Self {
            hardware,
            heap: (local > 0)
                .then(|| local::Heap::new(local, status))
                .transpose()?,
            quota: KBox::pin_init(quota::Quota::new(), GFP_KERNEL)?,
            window: KBox::pin_init(window::Window::new(), GFP_KERNEL)?,
            evictable: Lru::new()?,
            swappable: Lru::new()?,
            purgeable: Lru::new()?,
            shrinker: KBox::pin_init(new_mutex!(None), GFP_KERNEL)?,
            system_used: Arc::new(Atomic::new(0), GFP_KERNEL)?,
            allowances: allowance::Allowances::new(local)?,
            pins: pinned::Ledger::new()?,
            fault_limits: KBox::pin_init(fault_worker::UserLimits::new(), GFP_KERNEL)?,
            bar_mapped: Atomic::new(false),
        })
    }

    /// Registers the shrinker and the dmem region. [`Memory::unplug`] must follow, or the device is
    /// never freed.
    pub(crate) fn attach(dev: &Device) -> Result {
        let shrinker = Shrinker::register(c"vnpu", residency::Reclaimer(dev.into()))?;
        *dev.memory.shrinker.lock() = Some(shrinker);
        (dev.memory.heap.iter()).try_for_each(|heap| dev.memory.quota.attach(dev, heap.size()))
    }

    /// Undoes [`Memory::attach`]. Buffers and VMs live on for as long as their files do.
    pub(crate) fn unplug(dev: &Device) {
        let shrinker = dev.memory.shrinker.lock().take();
        drop(shrinker);
        dev.memory.quota.unplug();
    }

    /// Removes the CPU mappings of local memory, because the BAR does not answer while the chip
    /// sleeps or is reset. The next access faults, and the fault waits until the BAR is back.
    pub(crate) fn unmap_bar(dev: &Device) {
        if dev.memory.bar_mapped.xchg(false, Relaxed) {
            dev.unmap_cpu();
        }
    }

    /// The answer to `DRM_VNPU_QUERY_MEMORY`.
    pub(crate) fn regions(&self) -> drm_vnpu_memory {
        let system = drm_vnpu_region {
            size: accel::shrinker::total_memory(),
            used: self.system_used.load(Relaxed) as u64,
        };
        let local = self.heap.as_ref().map(|heap| drm_vnpu_region {
            size: heap.size(),
            used: heap.in_buffers(),
        });
        drm_vnpu_memory {
            system,
            local: local.unwrap_or_default(),
        }
    }
}
