// SPDX-License-Identifier: GPL-2.0

//! Buffers: their kinds, how each is made, and the GEM hooks for CPU faults, export and import.

use super::{
    allowance::Exemption,
    residency::{self, LockedBuffer, Residency},
    store::Store,
    usage::BufferStats,
    vm::{self, Vm, VmData},
    window::WindowClaim,
    Device, File, MAX_BUFFERS,
};
use crate::{chip::Pass, device::Npu, inject::Event};
use accel::{
    cgroup::Cgroup,
    dma::{Access, DmaBuf},
    dmem::Charge,
    gem::{self, Shmem, View},
    pinned::Pinned,
};
use kernel::{
    mm::Mm,
    page::PAGE_SHIFT,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

pub(crate) type Buffer = gem::Object<BufferData>;

/// Whose memory a buffer is, and so whether it can move.
pub(super) enum BufferKind {
    /// Memory that the driver allocates, and may move. With `local`, the owner asked for local
    /// memory, and gets it when there is room.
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
    /// If the buffer is private to an SVA VM, the process that this VM mirrors.
    process: Option<ARef<Mm>>,
    /// A local buffer with this is never charged to a cgroup.
    exemption: Option<Exemption>,
    /// For a local buffer, a charge of no bytes that names its creator's dmem cgroup.
    pub(super) creator: Charge,
    /// The contents were thrown away, and the owner has not yet asked for the buffer again. This
    /// changes under the reservation lock. A queued bind reads it without.
    pub(super) purged: Atomic<bool>,
}

impl BufferData {
    fn new(dev: &Device, size: usize, kind: BufferKind) -> Result<Self> {
        let (exemption, creator) = match kind {
            BufferKind::Movable { local: true } => (
                dev.memory.allowances.take(size as u64)?,
                dev.memory.quota.try_charge(0)?.unwrap_or(Charge::NONE),
            ),
            _ => (None, Charge::NONE),
        };
        Ok(Self {
            kind,
            stats: BufferStats::new(dev, size),
            process: None,
            exemption,
            creator,
            purged: Atomic::new(false),
        })
    }

    /// Where the buffer is now, as an `enum drm_vnpu_place`.
    pub(crate) fn place(&self) -> u32 {
        self.stats.place()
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

    /// Whoever can write the commands or the rings of an SVA VM can reach all of its process's
    /// memory. So a child that has inherited the file may not map them.
    fn check_mmap(buffer: &Buffer) -> Result {
        vm::check_caller(buffer.process.as_deref())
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
            Store::Pinned(_) | Store::Imported(_) | Store::Poison(_) => Err(EFAULT),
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

/// Makes a buffer and gives it its memory. With `owner`, it can be bound only in that VM.
fn new_buffer(
    dev: &Device,
    owner: Option<&Vm>,
    size: usize,
    kind: BufferKind,
    residency: Residency,
) -> Result<ARef<Buffer>> {
    let mut data = BufferData::new(dev, size, kind)?;
    data.process = owner.and_then(|vm| vm.process.clone());
    let payer = match data.kind {
        BufferKind::Pinned(_) => None,
        _ if data.is_charged() => Some(Cgroup::current()),
        _ => Some(Cgroup::root()),
    };
    let config = gem::Config {
        size,
        shmem: payer,
        private_to: owner.map(|vm| &*vm.inner),
    };
    let buffer = Buffer::new(dev, config, data, residency)?;
    if dev.injector.strikes(Event::Buffer) {
        return Err(ENOMEM);
    }
    residency::populate(&mut buffer.lock()?.locked())?;
    Ok(buffer)
}

/// Makes a buffer of zeros for `file`. With `local`, it prefers local memory.
pub(crate) fn allocate_buffer(
    file: &File,
    owner: Option<&Vm>,
    size: usize,
    local: bool,
) -> Result<ARef<Buffer>> {
    let dev = file.device();
    file.buffers.check()?;
    if super::has_mmu(dev) {
        let kind = BufferKind::Movable { local };
        return new_buffer(dev, owner, size, kind, Residency::default());
    }
    let claim = WindowClaim::new(dev, file.vms.client, false)?;
    let residency = Residency::fixed(Store::Local(claim.allocate(size as u64)?))?;
    new_buffer(
        dev,
        owner,
        size,
        BufferKind::Window { _claim: claim },
        residency,
    )
}

/// Makes a buffer for `file` out of the current process's pages at `address`.
pub(crate) fn pin_buffer(
    file: &File,
    owner: Option<&Vm>,
    address: usize,
    size: usize,
    access: Access,
) -> Result<ARef<Buffer>> {
    let dev = file.device();
    file.buffers.check()?;
    let pinned = Pinned::new(&dev.memory.pins, address, size, access)?;
    let residency = Residency::fixed(Store::Pinned(dev.bus.dma().map(pinned)?))?;
    new_buffer(dev, owner, size, BufferKind::Pinned(access), residency)
}

/// Sets whether the contents of a buffer may be thrown away, and returns whether it still has them.
pub(crate) fn advise_buffer(buffer: &Buffer, purgeable: bool) -> Result<bool> {
    let mut guard = buffer.lock()?;
    match buffer.kind {
        BufferKind::Movable { .. } if !buffer.is_exported() => {}
        BufferKind::Window { .. } => return Err(EOPNOTSUPP),
        _ => return Err(EINVAL),
    }
    Ok(residency::set_purgeable(&mut guard.locked(), purgeable))
}
