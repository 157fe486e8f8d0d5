// SPDX-License-Identifier: GPL-2.0

//! Serving a page fault in a faulting VM.

use super::{
    buffer::Buffer,
    mirror::{self, Mirror},
    residency::{self, Effort},
    space,
    vm::{GpuVm, READ_ONLY},
};
use core::ops::Range;
use kernel::{
    prelude::*,
    sync::{aref::ARef, Arc},
};
use vnpu_hw::address::{align_down, DeviceAddress, ADDRESS_BITS, LARGE_PAGE_SIZE};

/// A fault tries to map the whole aligned block of this many bytes that contains its address.
const FAULT_AROUND: u64 = LARGE_PAGE_SIZE;

/// Where the memory for a faulting address comes from.
enum Source {
    /// A sparse range has been bound here since the fault. Binding fills in its entries at once.
    Ready,
    Buffer(ARef<Buffer>),
    /// Nothing is bound in this range around the address, so an SVA VM shows the process there.
    Process(Arc<Mirror>, Range<u64>),
}

/// Looks `address` up in the mappings. Fails with `EFAULT` if the job has no right to the access.
fn find_source(vm: &GpuVm, address: u64, around: Range<u64>, write: bool) -> Result<Source> {
    let space = vm.lock();
    if let Some(mapping) = space.first_in(address..address.saturating_add(1)) {
        return match mapping.object {
            None => Ok(Source::Ready),
            Some(_) if write && mapping.flags & READ_ONLY != 0 => Err(EFAULT),
            Some(buffer) => Ok(Source::Buffer(buffer.into())),
        };
    }
    let mirror = space.mirror().cloned().ok_or(EFAULT)?;
    let mut start = around.start;
    while let Some(below) = space.first_in(start..address) {
        start = below.range.end;
    }
    let above = space.first_in(address..around.end);
    let end = above.map_or(around.end, |above| above.range.start);
    Ok(Source::Process(mirror, start..end))
}

/// See [`super::Vm::serve_fault`].
pub(super) fn serve(vm: &GpuVm, DeviceAddress(address): DeviceAddress, write: bool) -> Result {
    if address >> ADDRESS_BITS != 0 {
        return Err(EFAULT);
    }
    let start = align_down(address, FAULT_AROUND);
    let around = start..start.saturating_add(FAULT_AROUND);
    loop {
        match find_source(vm, address, around.clone(), write)? {
            Source::Ready => return Ok(()),
            Source::Buffer(buffer) => {
                let mut guard = buffer.lock()?;
                let store = residency::acquire(&mut guard.locked(), Effort::FreeOnly)?;
                return space::map_buffer(vm, &buffer, &*store.ok_or(EFAULT)?, around);
            }
            Source::Process(mirror, gap) => match mirror::serve(vm, &mirror, address, gap, write) {
                Err(error) if error == EBUSY => kernel::task::might_sleep(),
                other => return other,
            },
        }
    }
}
