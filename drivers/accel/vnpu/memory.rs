// SPDX-License-Identifier: GPL-2.0

//! The memory manager: buffers, VMs, and the page tables between them.
//!
//! A [`buffer`] keeps its contents in a [`store`], and [`residency`] moves it from one to another.
//! A [`vm`] has mappings of buffers, which [`bind`] changes, at once or through a [`queue`], and
//! the chip sees them through [`tables`]. A resident VM is filled before each job, and a faulting
//! one on each [`fault`], from a buffer or from the process that it is a [`mirror`] of.
//!
//! # Locks, outermost first
//!
//! 1. A VM's bind order, under which user memory is read.
//! 2. The process's mmap lock.
//! 3. Reservation locks, of a VM with its private buffers and of each shared buffer. They fix where
//!    a buffer is. Memory is allocated and the paging engine is waited for under them.
//! 4. A VM's bind queues.
//! 5. A VM's [`vm::Space`], with its mappings. The TLB is invalidated under it.
//! 6. A buffer's list of VMs, and a mirror's own lock.
//!
//! Fence signalling takes 4 and below, and reclaim takes 5 and below, so nothing is allocated there.

mod allowance;
mod bind;
mod buffer;
mod fault;
mod fault_worker;
mod local;
mod mirror;
mod page;
mod queue;
mod residency;
mod show;
mod store;
mod tables;
mod usage;
mod vm;
mod window;

pub(crate) use self::{
    bind::vm_bind,
    buffer::{buffer_advise, buffer_create, buffer_pin, buffer_query, BufferCount, BufferData},
    fault_worker::FaultWorker,
    page::PinnedPage,
    show::{show_page_tables, show_vms},
    usage::usage,
    vm::{vm_create, vm_destroy, Vm, Vms},
};

use crate::device::Npu;
use accel::{drm, gem::Lru, pinned, shrinker::Shrinker};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};
use vnpu_hw::settings::{Mmu, Settings};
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

fn has_mmu(dev: &Device) -> bool {
    dev.settings.mmu == Mmu::Device
}

/// One device's memory.
pub(crate) struct Memory {
    /// Local memory, if the chip has any.
    heap: Option<local::Heap>,
    window: Pin<KBox<window::Window>>,
    /// Buffers in local memory that may leave it.
    evictable: Arc<Lru<BufferData>>,
    /// Buffers in system memory whose contents must be kept.
    swappable: Arc<Lru<BufferData>>,
    /// Buffers in system memory whose contents may be thrown away.
    purgeable: Arc<Lru<BufferData>>,
    /// It holds the device, from [`Memory::attach`] to [`Memory::unplug`].
    shrinker: Pin<KBox<Mutex<Option<Shrinker<residency::Reclaimer>>>>>,
    /// The bytes of buffers in system memory.
    system_used: Arc<Atomic<i64>>,
    allowances: Arc<allowance::Allowances>,
    pins: Arc<pinned::Ledger>,
    fault_limits: Pin<KBox<fault_worker::UserLimits>>,
    /// Whether a process may have a page of the BAR mapped.
    bar_mapped: Atomic<bool>,
}

impl Memory {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let local = u64::from(settings.local_mb) << 20;
        Ok(Self {
            heap: (local > 0).then(|| local::Heap::new(local)).transpose()?,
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

    /// Starts giving memory back under pressure. [`Memory::unplug`] must follow.
    pub(crate) fn attach(dev: &Device) -> Result {
        let shrinker = Shrinker::register(c"vnpu", residency::Reclaimer(dev.into()))?;
        *dev.memory.shrinker.lock() = Some(shrinker);
        Ok(())
    }

    /// Undoes [`Memory::attach`]. Buffers and VMs live on for as long as their files do.
    pub(crate) fn unplug(dev: &Device) {
        let shrinker = dev.memory.shrinker.lock().take();
        drop(shrinker);
    }

    /// Takes the BAR out of every process, so that the next access wakes the chip.
    pub(crate) fn runtime_suspend(dev: &Device) {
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
            used: heap.size().saturating_sub(heap.free()),
        });
        drm_vnpu_memory {
            system,
            local: local.unwrap_or_default(),
        }
    }
}
