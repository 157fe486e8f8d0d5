// SPDX-License-Identifier: MIT

//! The commands that read, write, copy and fill buffers.

use std::ffi::c_void;

use opencl_sys::*;

use super::call::{filled, Call};
use crate::memory::ALIGNMENT;
use crate::transfer::{self, Region, Side, Space, Transfer};
use crate::work::Work;
use crate::{require, Result};

/// # Safety
///
/// Each pointer is null, or points to three sizes.
unsafe fn triples(pointers: [*const usize; 3]) -> Result<[Region; 3]> {
    require(
        pointers.iter().all(|pointer| !pointer.is_null()),
        CL_INVALID_VALUE,
    )?;
    // SAFETY: The caller vouches for them.
    let triples = pointers.map(|pointer| unsafe { pointer.cast::<Region>().read_unaligned() });
    require(!triples[2].contains(&0), CL_INVALID_VALUE).map(|()| triples)
}

impl Call {
    /// A buffer that the host reads, or else writes.
    fn host_space(&self, buffer: cl_mem, reads: bool) -> Result<Space> {
        let memory = self.memory(buffer)?;
        memory
            .check_host(reads, !reads)
            .map(|()| Space::Buffer(memory))
    }

    fn copy_buffers(self, kind: cl_command_type, transfer: Transfer) -> Result {
        require(!transfer.overlaps(), CL_MEM_COPY_OVERLAP)?;
        // SAFETY: Both sides are in buffers.
        unsafe { self.copy(kind, transfer, CL_FALSE) }
    }

    /// # Safety
    ///
    /// `pattern` is null, or points to `length` bytes.
    pub(super) unsafe fn fill(
        self,
        kind: cl_command_type,
        to: (Space, usize),
        size: usize,
        pattern: *const c_void,
        length: usize,
    ) -> Result {
        let fits =
            length.is_power_of_two() && length <= ALIGNMENT && (to.1 | size).is_multiple_of(length);
        require(fits, CL_INVALID_VALUE)?;
        let side = Side::linear(to.0, to.1, size)?;
        // SAFETY: The caller vouches for it.
        let pattern = unsafe { filled(pattern.cast::<u8>(), length) }?;
        let commands = transfer::fill(side.address(self.queue.place), size as u64, pattern);
        let work = Work::moves(&self.queue, &commands, &[&side.space])?;
        self.start(kind, work, CL_FALSE)
    }
}

entries! {
    enqueue clEnqueueReadBuffer(call, buffer: cl_mem, blocking: cl_bool, offset: usize, size: usize, host: *mut c_void) {
        let from = (call.host_space(buffer, true)?, offset);
        let transfer = Transfer::linear((Space::Process, host.expose_provenance()), from, size)?;
        // SAFETY: By the contract.
        unsafe { call.copy(CL_COMMAND_READ_BUFFER, transfer, blocking) }
    }

    enqueue clEnqueueWriteBuffer(call, buffer: cl_mem, blocking: cl_bool, offset: usize, size: usize, host: *const c_void) {
        let to = (call.host_space(buffer, false)?, offset);
        let transfer = Transfer::linear(to, (Space::Process, host.expose_provenance()), size)?;
        // SAFETY: By the contract.
        unsafe { call.copy(CL_COMMAND_WRITE_BUFFER, transfer, blocking) }
    }

    enqueue clEnqueueCopyBuffer(call, from: cl_mem, to: cl_mem, from_offset: usize, to_offset: usize, size: usize) {
        let from = (Space::Buffer(call.memory(from)?), from_offset);
        let to = (Space::Buffer(call.memory(to)?), to_offset);
        call.copy_buffers(CL_COMMAND_COPY_BUFFER, Transfer::linear(to, from, size)?)
    }

    enqueue clEnqueueReadBufferRect(
        call,
        buffer: cl_mem,
        blocking: cl_bool,
        origin: *const usize,
        host_origin: *const usize,
        region: *const usize,
        row: usize,
        slice: usize,
        host_row: usize,
        host_slice: usize,
        host: *mut c_void,
    ) {
        let space = call.host_space(buffer, true)?;
        // SAFETY: By the contract.
        unsafe {
            let [origin, host_origin, region] = triples([origin, host_origin, region])?;
            let from = Side::boxed(space, 0, origin, [row, slice], region)?;
            let to = Side::boxed(Space::Process, host.expose_provenance(), host_origin, [host_row, host_slice], region)?;
            call.copy(CL_COMMAND_READ_BUFFER_RECT, Transfer { to, from, region }, blocking)
        }
    }

    enqueue clEnqueueWriteBufferRect(
        call,
        buffer: cl_mem,
        blocking: cl_bool,
        origin: *const usize,
        host_origin: *const usize,
        region: *const usize,
        row: usize,
        slice: usize,
        host_row: usize,
        host_slice: usize,
        host: *const c_void,
    ) {
        let space = call.host_space(buffer, false)?;
        // SAFETY: By the contract.
        unsafe {
            let [origin, host_origin, region] = triples([origin, host_origin, region])?;
            let to = Side::boxed(space, 0, origin, [row, slice], region)?;
            let from = Side::boxed(Space::Process, host.expose_provenance(), host_origin, [host_row, host_slice], region)?;
            call.copy(CL_COMMAND_WRITE_BUFFER_RECT, Transfer { to, from, region }, blocking)
        }
    }

    enqueue clEnqueueCopyBufferRect(
        call,
        from: cl_mem,
        to: cl_mem,
        from_origin: *const usize,
        to_origin: *const usize,
        region: *const usize,
        from_row: usize,
        from_slice: usize,
        to_row: usize,
        to_slice: usize,
    ) {
        let is_same = from == to;
        let (from, to) = (Space::Buffer(call.memory(from)?), Space::Buffer(call.memory(to)?));
        // SAFETY: By the contract.
        let [from_origin, to_origin, region] = unsafe { triples([from_origin, to_origin, region]) }?;
        let from = Side::boxed(from, 0, from_origin, [from_row, from_slice], region)?;
        let to = Side::boxed(to, 0, to_origin, [to_row, to_slice], region)?;
        require(!is_same || from.pitches[0] == to.pitches[0] || from.pitches[1] == to.pitches[1], CL_INVALID_VALUE)?;
        call.copy_buffers(CL_COMMAND_COPY_BUFFER_RECT, Transfer { to, from, region })
    }

    enqueue clEnqueueFillBuffer(call, buffer: cl_mem, pattern: *const c_void, length: usize, offset: usize, size: usize) {
        let to = (Space::Buffer(call.memory(buffer)?), offset);
        // SAFETY: By the contract.
        unsafe { call.fill(CL_COMMAND_FILL_BUFFER, to, size, pattern, length) }
    }

    // Every device of a context reaches a buffer where it is.
    enqueue clEnqueueMigrateMemObjects(call, number: cl_uint, buffers: *const cl_mem, flags: cl_mem_migration_flags) {
        // SAFETY: By the contract.
        unsafe { filled(buffers, number as usize) }?.iter().try_for_each(|&buffer| call.memory(buffer).map(drop))?;
        check_migration(flags)?;
        call.start(CL_COMMAND_MIGRATE_MEM_OBJECTS, Work::default(), CL_FALSE)
    }
}

pub(super) fn check_migration(flags: cl_mem_migration_flags) -> Result {
    let known = CL_MIGRATE_MEM_OBJECT_HOST | CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED;
    require(flags & !known == 0, CL_INVALID_VALUE)
}
