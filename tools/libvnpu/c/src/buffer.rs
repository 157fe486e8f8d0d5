// SPDX-License-Identifier: MIT

//! The `vnpu_buffer_` functions.

use std::ffi::c_int;
use std::os::fd::IntoRawFd;

use libvnpu::{Buffer, BufferOptions, Placement, Vm};

use crate::argument::{array, check_flags, descriptor, given, output, output_array, Output};
use crate::status::guard;

const LOCAL: u32 = 1 << 0;
const SHAREABLE: u32 = 1 << 1;
const READ_ONLY: u32 = 1 << 2;

#[no_mangle]
extern "C" fn vnpu_buffer_create(
    vm: Option<&Vm>,
    size: usize,
    flags: u32,
    buffer: Output<Box<Buffer>>,
) -> c_int {
    output(buffer, || {
        check_flags(flags, LOCAL | SHAREABLE)?;
        let options = BufferOptions {
            placement: match flags & LOCAL {
                0 => Placement::System,
                _ => Placement::Local,
            },
            shareable: flags & SHAREABLE != 0,
        };
        let buffer = given(vm, "vm")?.allocate(size, options)?;
        libvnpu::check::expect_release(&buffer);
        Ok(Box::new(buffer))
    })
}

#[no_mangle]
unsafe extern "C" fn vnpu_buffer_pin(
    vm: Option<&Vm>,
    memory: *mut u8,
    size: usize,
    flags: u32,
    buffer: Output<Box<Buffer>>,
) -> c_int {
    output(buffer, || {
        check_flags(flags, READ_ONLY)?;
        // SAFETY: A C program answers for what its commands do to its memory.
        unsafe { given(vm, "vm")?.pin(memory, size, flags == READ_ONLY) }.map(Box::new)
    })
}

#[no_mangle]
extern "C" fn vnpu_buffer_import(
    vm: Option<&Vm>,
    dma_buf: c_int,
    buffer: Output<Box<Buffer>>,
) -> c_int {
    output(buffer, || {
        given(vm, "vm")?.import(descriptor(dma_buf)?).map(Box::new)
    })
}

#[no_mangle]
extern "C" fn vnpu_buffer_export(buffer: Option<&Buffer>, dma_buf: Output<c_int>) -> c_int {
    output(dma_buf, || {
        Ok(given(buffer, "buffer")?.export()?.into_raw_fd())
    })
}

#[no_mangle]
extern "C" fn vnpu_buffer_address(buffer: Option<&Buffer>) -> u64 {
    buffer.map_or(0, Buffer::address)
}

#[no_mangle]
extern "C" fn vnpu_buffer_size(buffer: Option<&Buffer>) -> usize {
    buffer.map_or(0, Buffer::size)
}

#[no_mangle]
extern "C" fn vnpu_buffer_pointer(buffer: Option<&Buffer>) -> *mut u8 {
    buffer.map_or(std::ptr::null_mut(), Buffer::as_ptr)
}

#[no_mangle]
unsafe extern "C" fn vnpu_buffer_write(
    buffer: Option<&Buffer>,
    offset: usize,
    data: *const u8,
    size: usize,
) -> c_int {
    // SAFETY: The caller has `size` bytes at `data`.
    guard(|| given(buffer, "buffer")?.write(offset, unsafe { array(data, size, "data") }?))
}

#[no_mangle]
unsafe extern "C" fn vnpu_buffer_read(
    buffer: Option<&Buffer>,
    offset: usize,
    data: *mut u8,
    size: usize,
) -> c_int {
    // SAFETY: The caller has room for `size` bytes at `data`.
    guard(|| given(buffer, "buffer")?.read(offset, unsafe { output_array(data, size, "data") }?))
}

#[no_mangle]
extern "C" fn vnpu_buffer_read_file(
    buffer: Option<&Buffer>,
    offset: usize,
    file: c_int,
    position: u64,
    size: usize,
) -> c_int {
    guard(|| given(buffer, "buffer")?.read_file(offset, &descriptor(file)?.into(), position, size))
}

#[no_mangle]
extern "C" fn vnpu_buffer_sync_for_cpu(
    buffer: Option<&Buffer>,
    offset: usize,
    size: usize,
) -> c_int {
    guard(|| given(buffer, "buffer")?.sync_for_cpu(offset, size))
}

#[no_mangle]
extern "C" fn vnpu_buffer_sync_for_device(
    buffer: Option<&Buffer>,
    offset: usize,
    size: usize,
) -> c_int {
    guard(|| given(buffer, "buffer")?.sync_for_device(offset, size))
}
