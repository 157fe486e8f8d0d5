// SPDX-License-Identifier: MIT

//! The commands that map and unmap buffers.
//!
//! Where the program sees a copy, a map moves only its own range, and only the ways that its flags
//! need. Otherwise both commands just take their place in the order.

use std::ffi::c_void;
use std::ptr;

use opencl_sys::*;

use super::call::Call;
use crate::transfer::{Space, Transfer};
use crate::work::Work;
use crate::{lock, require, Result};

const INVALIDATE: cl_map_flags = CL_MAP_WRITE_INVALIDATE_REGION;

pub(super) fn check_flags(flags: cl_map_flags) -> Result {
    require(
        flags & !(CL_MAP_READ | CL_MAP_WRITE) == 0 || flags == INVALIDATE,
        CL_INVALID_VALUE,
    )
}

entries! {
    make clEnqueueMapBuffer(
        queue: cl_command_queue,
        buffer: cl_mem,
        blocking: cl_bool,
        flags: cl_map_flags,
        offset: usize,
        size: usize,
        count: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        // SAFETY: By the contract.
        let call = unsafe { Call::new(queue, count, waits, event) }?;
        let memory = call.memory(buffer)?;
        check_flags(flags)?;
        require(size != 0, CL_INVALID_VALUE)?;
        memory.check_range(offset, size)?;
        memory.check_host(flags & CL_MAP_READ != 0, flags & !CL_MAP_READ != 0)?;
        let map = memory.plan_map(offset, size, flags)?;
        if map.is_copy && flags != INVALIDATE {
            let from = (Space::Buffer(memory.clone()), offset);
            let transfer = Transfer::linear((Space::Process, map.address), from, size)?;
            // SAFETY: The copy keeps the buffer alive, and so its shadow or the memory that it uses.
            unsafe { call.copy(CL_COMMAND_MAP_BUFFER, transfer, blocking) }?;
        } else {
            let work = Work { shown: memory.buffer().cloned(), ..Work::default() };
            call.start(CL_COMMAND_MAP_BUFFER, work, blocking)?;
        }
        lock(&memory.maps).push(map);
        Ok(ptr::with_exposed_provenance_mut(map.address))
    }

    enqueue clEnqueueUnmapMemObject(call, buffer: cl_mem, pointer: *mut c_void) {
        let memory = call.memory(buffer)?;
        let map = memory.take_map(pointer.addr())?;
        let started = if map.is_copy && map.flags != CL_MAP_READ {
            let to = (Space::Buffer(memory.clone()), map.offset);
            let transfer = Transfer::linear(to, (Space::Process, map.address), map.size)?;
            // SAFETY: As for the map.
            unsafe { call.copy(CL_COMMAND_UNMAP_MEM_OBJECT, transfer, CL_FALSE) }
        } else {
            call.start(CL_COMMAND_UNMAP_MEM_OBJECT, Work::default(), CL_FALSE)
        };
        started.inspect_err(|_| lock(&memory.maps).push(map))
    }
}
