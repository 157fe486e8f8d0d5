// SPDX-License-Identifier: GPL-2.0

//! Buffers: their kinds, how each is made, and the GEM hooks for CPU faults, export and import.

use super::{
    allowance::Exemption,
    residency::{self, LockedBuffer, Residency},
    store::Store,
    usage::BufferStats,
    vm::{Vm, VmData},
    window::WindowClaim,
    Device, File, MAX_BUFFERS, MAX_BUFFER_SIZE,
};
use crate::{chip::Pass, device::Npu};
use accel::{
    cgroup::Cgroup,
    dma::{Access, DmaBuf},
    gem::{self, Shmem, View},
    pinned::Pinned,
};
use kernel::{
    page::{page_align, PAGE_SHIFT},
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use vnpu_uapi as uapi;

pub(super) type Buffer = gem::Object<BufferData>;

/// Whose memory a buffer is, and so whether it can move.
pub(super) enum BufferKind {
    /// Memory that the driver allocates, and may move. With `local`, the owner asked for local
    /// memory, and gets it when there is allocation.
    Movable { local: bool },
    /// A fixed part of the window of a chip with no MMU.
    Window { _claim: WindowClaim },
    /// Pages of a process, pinned for this access.
    Pinned(Access),
    /// Another device's dma-buf.
    Imported,
}

/// The driver's data in a GEM object that can be read without the reservation lock.
pub(crate) struct BufferData {
    pub(super) kind: BufferKind,
    pub(super) stats: BufferStats,
    /// A local buffer with this is never charged to a cgroup.
    exemption: Option<Exemption>,
    /// The contents were thrown away, and the owner has not yet asked for the buffer again. This
    /// changes under the reservation lock. A queued bind reads it without.
    pub(super) purged: Atomic<bool>,
}

impl BufferData {
    fn new(dev: &Device, size: usize, kind: BufferKind) -> Result<Self> {
        let exemption = match kind {
            BufferKind::Movable { local: true } => dev.memory.allowances.take(size as u64)?,
            _ => None,
        };
        Ok(Self {
            kind,
            stats: BufferStats::new(dev, size),
            exemption,
            purged: Atomic::new(false),
        })
    }

    /// Whether the creator's cgroup pays for the buffer's pages.
    pub(super) fn is_charged(&self) -> bool {
        self.exemption.is_none()
    }

    pub(super) fn is_purged(&self) -> bool {
        self.purged.load(Relaxed)
    }
}

/// How many handles of buffers a file has.
pub(crate) struct BufferCount(Atomic<u32>);

impl BufferCount {
    pub(crate) fn new() -> Self {
        Self(Atomic::new(0))
    }

    /// Fails with `ENOSPC` if the file is at its limit. Making a handle checks that again, but this
    /// spares allocating a buffer only to free it.
    fn check(&self) -> Result {
        (self.0.load(Relaxed) < MAX_BUFFERS)
            .then_some(())
            .ok_or(ENOSPC)
    }
}

impl gem::DriverObject for BufferData {
    type Driver = Npu;
    type Vm = VmData;
    type Reserved = Residency;
    type FaultGuard = Option<Pass>;

    fn open(file: &File) -> Result {
        if file.buffers.0.fetch_add(1u32, Relaxed) >= MAX_BUFFERS {
            Self::close(file);
            return Err(ENOSPC);
        }
        Ok(())
    }

    fn close(file: &File) {
        file.buffers.0.fetch_sub(1u32, Relaxed);
    }

    fn fault(mut buffer: LockedBuffer<'_>, index: usize) -> Result<(View, Option<Pass>)> {
        let dev = buffer.object().device();
        match &*residency::present(&mut buffer)?.ok_or(EFAULT)? {
            Store::System(mapping) => Ok((mapping.owner().clone().into(), None)),
            Store::Local(allocation) => {
                let aperture = dev.bus.local_memory().ok_or(EFAULT)?;
                // Keep the BAR alive until the page has been inserted, and note that the next
                // suspend or reset has a mapping to remove.
                let pass = aperture.is_io().then(|| dev.gate.enter()).transpose()?;
                if pass.is_some() {
                    dev.memory.bar_mapped.store(true, Relaxed);
                }
                let (piece, address) = allocation
                    .extent_at((index as u64) << PAGE_SHIFT)
                    .ok_or(EFAULT)?;
                let page = |bytes: u64| (bytes >> PAGE_SHIFT) as usize;
                let view = View {
                    frames: aperture.clone(),
                    pages: page(piece.start)..page(piece.end),
                    first: page(address),
                };
                Ok((view, pass))
            }
            Store::Pinned(_) | Store::Imported(_) => Err(EFAULT),
        }
    }

    fn export(mut buffer: LockedBuffer<'_>) -> Result<Arc<Shmem>> {
        match buffer.object().kind {
            BufferKind::Movable { .. } => residency::settle_in_system(&mut buffer),
            BufferKind::Window { .. } => Err(EOPNOTSUPP),
            BufferKind::Pinned(_) | BufferKind::Imported => Err(EINVAL),
        }
    }

    fn import(dev: &Device, buf: &DmaBuf) -> Result<(Self, Residency)> {
        if !super::has_mmu(dev) {
            return Err(EOPNOTSUPP);
        }
        let store = Store::Imported(dev.bus.dma().import(buf)?);
        let data = Self::new(dev, buf.size(), BufferKind::Imported)?;
        data.stats.record(Some(&store), false);
        Ok((data, Residency::fixed(store)?))
    }
}

fn checked_size(size: u64) -> Result<usize> {
    if size == 0 || size > MAX_BUFFER_SIZE {
        return Err(EINVAL);
    }
    page_align(size as usize).ok_or(EINVAL)
}

/// The VM that a new buffer is to be private to, if any.
fn owner(file: &File, handle: u32) -> Result<Option<Arc<Vm>>> {
    (handle != 0).then(|| file.vms.get(handle)).transpose()
}

/// Makes a buffer, gives it its memory, and returns its new handle and its mmap offset.
fn publish(
    file: &File,
    vm: Option<Arc<Vm>>,
    size: usize,
    kind: BufferKind,
    residency: Residency,
) -> Result<(u32, u64)> {
    let data = BufferData::new(file.device(), size, kind)?;
    let payer = match data.kind {
        BufferKind::Pinned(_) => None,
        _ if data.is_charged() => Some(Cgroup::current()),
        _ => Some(Cgroup::root()),
    };
    let config = gem::Config {
        size,
        shmem: payer,
        private_to: vm.as_ref().map(|vm| &*vm.inner),
    };
    let buffer = Buffer::new(file.device(), config, data, residency)?;
    residency::populate(&mut buffer.lock()?.locked())?;
    Ok((
        buffer.create_handle(file)?,
        buffer.mmap_offset().unwrap_or(0),
    ))
}

/// `DRM_IOCTL_VNPU_BUFFER_CREATE`.
pub(crate) fn buffer_create(file: &File, args: &mut uapi::drm_vnpu_buffer_create) -> Result {
    if args.flags & !uapi::DRM_VNPU_BUFFER_LOCAL != 0 || args.pad != 0 {
        return Err(EINVAL);
    }
    let (size, vm) = (checked_size(args.size)?, owner(file, args.vm)?);
    let dev = file.device();
    dev.status.check()?;
    file.buffers.check()?;
    let (kind, residency) = if super::has_mmu(dev) {
        let local = args.flags & uapi::DRM_VNPU_BUFFER_LOCAL != 0;
        (BufferKind::Movable { local }, Residency::default())
    } else {
        let claim = WindowClaim::new(dev, file.vms.client, false)?;
        let store = Store::Local(claim.allocate(size as u64)?);
        (
            BufferKind::Window { _claim: claim },
            Residency::fixed(store)?,
        )
    };
    (args.handle, args.mmap_offset) = publish(file, vm, size, kind, residency)?;
    args.size = size as u64;
    Ok(())
}

/// `DRM_IOCTL_VNPU_BUFFER_PIN`.
pub(crate) fn buffer_pin(file: &File, args: &mut uapi::drm_vnpu_buffer_pin) -> Result {
    let access = match args.flags {
        0 => Access::ReadWrite,
        uapi::DRM_VNPU_PIN_READ_ONLY => Access::ReadOnly,
        _ => return Err(EINVAL),
    };
    let size = checked_size(args.size)?;
    if args.pad != 0 || size as u64 != args.size {
        return Err(EINVAL);
    }
    let (dev, vm) = (file.device(), owner(file, args.vm)?);
    if !super::has_mmu(dev) {
        return Err(EOPNOTSUPP);
    }
    dev.status.check()?;
    file.buffers.check()?;
    let pinned = Pinned::new(&dev.memory.pins, args.pointer as usize, size, access)?;
    let residency = Residency::fixed(Store::Pinned(dev.bus.dma().map(pinned)?))?;
    (args.handle, _) = publish(file, vm, size, BufferKind::Pinned(access), residency)?;
    Ok(())
}

/// `DRM_IOCTL_VNPU_BUFFER_QUERY`.
pub(crate) fn buffer_query(file: &File, args: &mut uapi::drm_vnpu_buffer_query) -> Result {
    let buffer = Buffer::lookup(file, args.handle)?;
    args.place = buffer.stats.place();
    args.size = buffer.size() as u64;
    args.mmap_offset = buffer.mmap_offset().unwrap_or(0);
    Ok(())
}

/// `DRM_IOCTL_VNPU_BUFFER_ADVISE`.
pub(crate) fn buffer_advise(file: &File, args: &mut uapi::drm_vnpu_buffer_advise) -> Result {
    let purgeable = match (args.advice, args.pad) {
        (uapi::DRM_VNPU_ADVICE_NEEDED, 0) => false,
        (uapi::DRM_VNPU_ADVICE_PURGEABLE, 0) => true,
        _ => return Err(EINVAL),
    };
    let buffer = Buffer::lookup(file, args.handle)?;
    let mut guard = buffer.lock()?;
    match buffer.kind {
        BufferKind::Movable { .. } if !buffer.is_exported() => {}
        BufferKind::Window { .. } => return Err(EOPNOTSUPP),
        _ => return Err(EINVAL),
    }
    args.retained = residency::set_purgeable(&mut guard.locked(), purgeable).into();
    Ok(())
}
