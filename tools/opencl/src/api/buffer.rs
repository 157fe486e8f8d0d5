// SPDX-License-Identifier: MIT

//! Calls that make buffers, and ask about them.

use std::ffi::c_void;

use opencl_sys::*;

use super::call::{handles, optional, plain, properties, publish, truth};
use super::context::{bind, Callback};
use crate::memory::Memory;
use crate::{lock, object, require};

counted!(Memory, clRetainMemObject, clReleaseMemObject);

entries! {
    make clCreateBuffer(context: cl_context, flags: cl_mem_flags, size: usize, host: *mut c_void) {
        // SAFETY: By the contract.
        unsafe { Memory::new(object::find(context)?, Vec::new(), flags, size, host.cast()) }.map(publish)
    }

    make clCreateBufferWithProperties(
        context: cl_context,
        listed: *const cl_mem_properties,
        flags: cl_mem_flags,
        size: usize,
        host: *mut c_void,
    ) {
        let context = object::find(context)?;
        // SAFETY: By the contract.
        unsafe {
            let listed = properties(listed);
            require(listed.len() <= 1, CL_INVALID_PROPERTY)?;
            Memory::new(context, listed, flags, size, host.cast()).map(publish)
        }
    }

    make clCreateSubBuffer(parent: cl_mem, flags: cl_mem_flags, kind: cl_buffer_create_type, region: *const c_void) {
        let parent = object::find::<Memory>(parent)?;
        require(kind == CL_BUFFER_CREATE_TYPE_REGION && !region.is_null(), CL_INVALID_VALUE)?;
        // SAFETY: By the contract.
        let region = unsafe { region.cast::<cl_buffer_region>().read_unaligned() };
        Memory::part(parent, flags, region.origin, region.size).map(publish)
    }

    tell clGetMemObjectInfo(memory: cl_mem, name: cl_mem_info) {
        let memory = object::find::<Memory>(memory)?;
        Ok(match name {
            CL_MEM_TYPE => plain(&CL_MEM_OBJECT_BUFFER),
            CL_MEM_FLAGS => plain(&memory.flags),
            CL_MEM_SIZE => plain(&memory.size),
            CL_MEM_HOST_PTR => plain(&memory.host_pointer().unwrap_or(0)),
            CL_MEM_MAP_COUNT => plain(&(lock(&memory.maps).len() as u32)),
            CL_MEM_REFERENCE_COUNT => plain(&memory.references()),
            CL_MEM_CONTEXT => handles([&memory.context]),
            CL_MEM_ASSOCIATED_MEMOBJECT => optional(memory.parent.as_ref()),
            CL_MEM_OFFSET => plain(&memory.origin),
            CL_MEM_USES_SVM_POINTER => truth(memory.host_pointer().is_some_and(|at| memory.context.is_allocated(at))),
            CL_MEM_PROPERTIES => plain(&memory.properties[..]),
            _ => return Err(CL_INVALID_VALUE),
        })
    }

    fn clSetMemObjectDestructorCallback(memory: cl_mem, callback: Callback, data: *mut c_void) {
        let found = object::find::<Memory>(memory)?;
        // SAFETY: By the contract.
        found.destructors.add(unsafe { bind(callback, memory, data) }?);
        Ok(())
    }
}
