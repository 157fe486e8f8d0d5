// SPDX-License-Identifier: MIT

//! A device address space, and the binding of buffers in it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rustix::io::Errno;

use crate::buffer::WeakBuffer;
use crate::{device::lock, pool::Pool, sys, Buffer, Device, Error, Event, Result};

/// What a chip with no MMU says to a second client.
pub(crate) const ONE_CLIENT: (Errno, &str) = (
    Errno::BUSY,
    "the chip has no MMU, so it has one VM, and that is in use",
);

/// An address space, from which buffers, command lists and queues are made.
#[derive(Clone, Debug)]
pub struct Vm {
    pub(crate) space: Arc<Space>,
    /// Kept beside the space and not in it, since its buffers refer to the space.
    pub(crate) pool: Arc<Pool>,
}

/// The kernel's VM.
#[derive(Debug)]
pub(crate) struct Space {
    pub device: Device,
    pub handle: u32,
    pub faulting: bool,
    pub mirrors_process: bool,
    /// While the checker is on.
    pub ledger: Option<vnpu_check::Ledger>,
    /// Each buffer and the end of its range, by its address.
    buffers: Mutex<BTreeMap<u64, (u64, WeakBuffer)>>,
    /// Jobs that were cancelled but may run on, and use the addresses of buffers that are gone.
    stopping: Mutex<Vec<Event>>,
}

impl Vm {
    pub(crate) fn new(device: &Device, flags: u32) -> Result<Self> {
        device.check_process()?;
        let unsupported = "a faulting VM needs a chip with preempt=tile and mmu=device";
        let meanings = [ONE_CLIENT, (Errno::OPNOTSUPP, unsupported)];
        let created = device
            .call(sys::drm_vnpu_vm_create { flags, vm: 0 })
            .map_err(|errno| Error::driver("create a VM", errno, &meanings))?;
        Ok(Self {
            space: Arc::new(Space {
                device: device.clone(),
                handle: created.vm,
                faulting: flags & sys::DRM_VNPU_VM_FAULTING != 0,
                mirrors_process: flags & sys::DRM_VNPU_VM_SVA != 0,
                ledger: crate::check::ledger(),
                buffers: Mutex::default(),
                stopping: Mutex::default(),
            }),
            pool: Arc::default(),
        })
    }

    /// The device that the VM is on.
    pub fn device(&self) -> &Device {
        &self.space.device
    }

    /// The kernel's handle, for use with [`sys`].
    pub fn handle(&self) -> u32 {
        self.space.handle
    }
}

impl Space {
    /// Lets [`Space::buffers_at`] find `buffer`, which has `binding`.
    pub fn register(&self, binding: &Binding, buffer: WeakBuffer) {
        lock(&self.buffers).insert(binding.address, (binding.address + binding.size, buffer));
    }

    /// The buffers that hold any of `addresses`, each once.
    pub fn buffers_at(&self, mut addresses: Vec<u64>) -> Vec<Buffer> {
        addresses.sort_unstable();
        let (mut found, mut covered) = (Vec::new(), 0);
        let buffers = lock(&self.buffers);
        for address in addresses {
            if address < covered {
                continue;
            }
            let nearest = buffers.range(..=address).next_back();
            if let Some((_, (end, buffer))) = nearest.filter(|(_, (end, _))| address < *end) {
                found.extend(buffer.upgrade());
                covered = *end;
            }
        }
        found
    }

    /// Has new buffers wait for the end of a cancelled job, since they may get addresses that it uses.
    pub fn note_stopping(&self, job: Event) {
        let mut stopping = lock(&self.stopping);
        stopping.retain(|other| matches!(other.is_done(), Ok(false)));
        stopping.push(job);
    }

    /// Maps `size` bytes of `buffer` over whatever is at `address`, or where they are if the chip has
    /// no MMU. Returns the address.
    pub fn map(&self, buffer: u32, address: u64, size: u64, flags: u32) -> Result<u64> {
        let has_mmu = self.device.properties().mmu_levels != 0;
        self.apply(sys::drm_vnpu_bind_op {
            kind: sys::DRM_VNPU_BIND_MAP,
            flags,
            address: if has_mmu { address } else { 0 },
            size,
            buffer,
            ..Default::default()
        })
        .map_err(|errno| Error::driver(format_args!("bind {size} bytes"), errno, &[]))
    }

    /// Applies `op`, and returns the address that it took effect at.
    fn apply(&self, op: sys::drm_vnpu_bind_op) -> Result<u64, Errno> {
        let mut ops = [op];
        let mut bind = sys::drm_vnpu_vm_bind {
            vm: self.handle,
            ops: sys::drm_vnpu_array::new(&mut ops),
            ..Default::default()
        };
        // SAFETY: The only pointer is to `ops`.
        unsafe { sys::ioctl(&self.device, &mut bind) }?;
        Ok(ops[0].address)
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        if !self.device.is_inherited() {
            let vm = self.handle;
            // It fails only once the device is gone, and closing the file then frees the VM.
            _ = self.device.call(sys::drm_vnpu_vm_destroy { vm, pad: 0 });
        }
    }
}

/// A range of device addresses with a buffer behind it.
#[derive(Debug)]
pub(crate) struct Binding {
    pub space: Arc<Space>,
    pub address: u64,
    size: u64,
}

impl Binding {
    /// Binds `size` bytes of `buffer` at `address`, or where they are if the chip has no MMU.
    pub fn new(
        space: &Arc<Space>,
        buffer: u32,
        address: u64,
        size: u64,
        flags: u32,
    ) -> Result<Self> {
        // Their outcome is of no interest, and the lock keeps other new buffers waiting too.
        (lock(&space.stopping).drain(..)).for_each(|job| _ = job.wait());
        let address = space.map(buffer, address, size, flags)?;
        Ok(Self {
            space: space.clone(),
            address,
            size,
        })
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        if !self.space.device.is_inherited() {
            lock(&self.space.buffers).remove(&self.address);
            // If this fails, the next binding at the address or the end of the VM frees the buffer.
            _ = self.space.apply(sys::drm_vnpu_bind_op {
                kind: sys::DRM_VNPU_BIND_UNMAP,
                address: self.address,
                size: self.size,
                ..Default::default()
            });
        }
    }
}
