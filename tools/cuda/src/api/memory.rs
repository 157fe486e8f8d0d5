// SPDX-License-Identifier: MIT

//! Allocating and freeing memory, and asking about pointers.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use super::call::{check_flags, given, offer, put, put_with, Call, Out};
use crate::attribute::PITCH_ALIGNMENT;
use crate::handle::Handle;
use crate::memory::{self, Kind};
use crate::{require, Error, Result};

/// `cudaHostRegisterReadOnly`.
const READ_ONLY: u32 = 8;

/// `cudaPointerAttributes`.
#[derive(Default)]
#[repr(C)]
struct Attributes {
    kind: u32,
    ordinal: i32,
    on_device: u64,
    on_host: u64,
}

fn allocate(call: Call, address: Out<u64>, kind: Kind, size: usize) -> Result {
    // A program that ignores a failure then meets a null pointer, and not an old one.
    let address = given(address)?.write(0);
    let context = call.context_outside_capture()?;
    require(size > 0 || call.is_runtime, Error::InvalidValue)?;
    *address = memory::allocate(&context, kind, size)?;
    Ok(())
}

/// Frees memory of one of `kinds`, once the work that may use it has ended.
fn free(call: Call, address: u64, kinds: &[Kind]) -> Result {
    let context = call.context_outside_capture()?;
    if address == 0 {
        return Ok(());
    }
    // Kernels may run until the wait is over, so the memory stays in the table until then.
    memory::find(address)
        .map_or(context, |found| found.context.clone())
        .synchronize()?;
    memory::remove(address, kinds)
        .map(drop)
        .ok_or_else(|| not_allocated(address))
}

fn not_allocated(address: u64) -> Error {
    Error::InvalidValue.because(format_args!(
        "cannot free {address:#x}: no allocation of that kind starts there"
    ))
}

fn check_managed(call: Call, address: u64, size: usize) -> Result {
    call.context()?;
    let found = memory::find(address).filter(|it| it.kind.is_managed());
    require(
        found.is_some_and(|it| size as u64 <= it.end() - address),
        Error::InvalidValue,
    )
}

/// Writes the `CUpointer_attribute` numbered `code` to `place`.
///
/// # Safety
///
/// `place` is null, or has room for that attribute.
unsafe fn put_attribute(place: *mut c_void, code: u32, address: u64) -> Result {
    let it = memory::find(address).ok_or(Error::InvalidValue)?;
    let is_host_type = it.kind.is_on_host() && !it.kind.is_managed();
    let (value, bytes) = match code {
        1 => (it.context.handle as u64, 8),
        2 => (if is_host_type { 1 } else { 2 }, 4),
        3 => (it.device_address(address), 8),
        4 if it.kind.is_on_host() => (address, 8),
        4 => return Err(Error::InvalidValue),
        8 => (it.kind.is_managed().into(), 4),
        9 => (it.context.ordinal as u64, 4),
        11 => (it.start, 8),
        12 => (it.size as u64, 8),
        _ => return Err(Error::NotSupported),
    };
    require(!place.is_null(), Error::InvalidValue)?;
    // SAFETY: The attribute has that many bytes, and the caller vouches for the room.
    unsafe {
        place
            .cast::<u8>()
            .copy_from(u64::to_le_bytes(value).as_ptr(), bytes)
    };
    Ok(())
}

entries! {
    fn cuMemAlloc_v2 | cudaMalloc(call, address: Out<u64>, size: usize) {
        allocate(call, address, Kind::Device, size)
    }

    fn cuMemAllocPitch_v2 | cudaMallocPitch(call, address: Out<u64>, pitch: Out<usize>, width: usize, rows: usize) {
        let row = width.checked_next_multiple_of(PITCH_ALIGNMENT).ok_or(Error::MemoryAllocation)?;
        put(pitch, row)?;
        allocate(call, address, Kind::Device, row.saturating_mul(rows))
    }

    fn cuMemAllocManaged | cudaMallocManaged(call, address: Out<u64>, size: usize, flags: u32) {
        require(matches!(flags, 1 | 2), Error::InvalidValue)?;
        allocate(call, address, Kind::Managed, size)
    }

    fn cuMemAllocHost_v2 | cudaMallocHost(call, address: Out<u64>, size: usize) {
        allocate(call, address, Kind::Pinned, size)
    }

    fn cuMemHostAlloc | cudaHostAlloc(call, address: Out<u64>, size: usize, flags: u32) {
        check_flags(flags, 7)?;
        allocate(call, address, Kind::Pinned, size)
    }

    fn cuMemFree_v2 | cudaFree(call, address: u64) {
        free(call, address, &[Kind::Device, Kind::Managed])
    }

    fn cuMemFreeHost | cudaFreeHost(call, address: u64) {
        free(call, address, &[Kind::Pinned])
    }

    fn cuMemAllocAsync + _ptsz | cudaMallocAsync + _ptsz(call, address: Out<u64>, size: usize, stream: Handle) {
        let stream = call.stream(stream)?;
        stream.capturing.forbid()?;
        put_with(address, || memory::allocate(&stream.context, Kind::Device, size))
    }

    fn cuMemFreeAsync + _ptsz | cudaFreeAsync + _ptsz(call, address: u64, stream: Handle) {
        let stream = call.stream(stream)?;
        stream.capturing.forbid()?;
        match memory::remove(address, &[Kind::Device]) {
            Some(allocation) => stream.hold(allocation),
            None if address == 0 => Ok(()),
            None => Err(not_allocated(address)),
        }
    }

    fn cuMemHostRegister_v2 | cudaHostRegister(call, address: u64, size: usize, flags: u32) {
        check_flags(flags, 3 | READ_ONLY)?;
        // SAFETY: By the contract.
        unsafe { memory::register(&call.context_outside_capture()?, address, size, flags & READ_ONLY != 0) }
    }

    fn cuMemHostUnregister | cudaHostUnregister(call, address: u64) {
        call.context_outside_capture()?;
        memory::unregister(address)
    }

    fn cuMemHostGetDevicePointer_v2 | cudaHostGetDevicePointer(call, on_device: Out<u64>, address: u64, flags: u32) {
        let context = call.context()?;
        check_flags(flags, 0)?;
        let found = memory::find(address).filter(|it| it.kind.is_on_host() && it.context.is(&context));
        put(on_device, found.ok_or(Error::InvalidValue)?.device_address(address))
    }

    fn cuMemGetInfo_v2 | cudaMemGetInfo(call, free: Out<usize>, total: Out<usize>) {
        let context = call.context()?;
        context.streams.tidy()?;
        offer(free, context.device.memory_bytes - context.allocated.load(Relaxed));
        offer(total, context.device.memory_bytes);
        Ok(())
    }

    fn cuMemGetAddressRange_v2(call, start: Out<u64>, size: Out<usize>, address: u64) {
        call.context()?;
        let found = memory::find(address).ok_or(Error::SymbolNotFound)?;
        offer(start, found.start);
        offer(size, found.size);
        Ok(())
    }

    fn cuPointerGetAttribute(call, value: *mut c_void, code: u32, address: u64) {
        call.check_initialised()?;
        // SAFETY: By the contract.
        unsafe { put_attribute(value, code, address) }
    }

    fn cudaPointerGetAttributes(call, attributes: Out<Attributes>, address: u64) {
        call.context()?;
        let unknown = Attributes { ordinal: -2, on_host: address, ..Attributes::default() };
        put(attributes, memory::find(address).map_or(unknown, |it| Attributes {
            kind: match it.kind {
                Kind::Pinned | Kind::Registered | Kind::Alias => 1,
                Kind::Device | Kind::Variable => 2,
                Kind::Managed | Kind::ManagedVariable => 3,
            },
            ordinal: it.context.ordinal,
            on_device: it.device_address(address),
            on_host: if it.kind.is_on_host() { address } else { 0 },
        }))
    }

    // Managed memory never migrates, so hints about its place are only checked.
    fn cuMemPrefetchAsync + _ptsz | cuMemPrefetchAsync_v2 + _ptsz | cudaMemPrefetchAsync + _ptsz
        | cuMemAdvise | cuMemAdvise_v2 | cudaMemAdvise(call, address: u64, size: usize) {
        check_managed(call, address, size)
    }

    fn cuStreamAttachMemAsync + _ptsz | cudaStreamAttachMemAsync + _ptsz(call, stream: Handle, address: u64, size: usize) {
        call.stream(stream)?;
        check_managed(call, address, size)
    }
}
