// SPDX-License-Identifier: MIT

//! Shared virtual memory. The devices mirror the process, so any pointer will do, and no map or
//! migration has anything to move.

use std::ffi::c_void;
use std::ptr;

use opencl_sys::*;

use super::call::{array, filled, guard, Call, Token};
use super::map::check_flags;
use super::transfer::check_migration;
use crate::context::Context;
use crate::memory::{ALIGNMENT, KERNEL_ACCESS};
use crate::transfer::{Space, Transfer};
use crate::work::{Task, Work};
use crate::{object, require, Result};

type Free = unsafe extern "C" fn(cl_command_queue, cl_uint, *mut *mut c_void, *mut c_void);

fn check(call: &Call) -> Result {
    require(call.queue.member().device.has_sva, CL_INVALID_OPERATION)
}

entry!(raw clSVMAlloc(context: cl_context, flags: cl_svm_mem_flags, size: usize, alignment: cl_uint) -> *mut c_void {
    let allocate = || {
        let grain = flags & !KERNEL_ACCESS;
        let is_valid = (flags & KERNEL_ACCESS).count_ones() <= 1
            && (grain == 0 || grain & !CL_MEM_SVM_ATOMICS == CL_MEM_SVM_FINE_GRAIN_BUFFER)
            && alignment.count_ones() <= 1;
        require(is_valid, CL_INVALID_VALUE)?;
        Ok(object::find::<Context>(context)?.allocate(size, ALIGNMENT.max(alignment as usize)))
    };
    guard(allocate).ok().flatten().unwrap_or(ptr::null_mut())
});

entry!(raw clSVMFree(context: cl_context, pointer: *mut c_void) -> () {
    _ = guard(|| object::find::<Context>(context).map(|context| context.free(pointer.addr())));
});

entries! {
    enqueue clEnqueueSVMFree(call, number: cl_uint, pointers: *mut *mut c_void, free: Option<Free>, data: *mut c_void) {
        check(&call)?;
        // SAFETY: By the contract.
        let pointers = unsafe { array(pointers, number as usize) }.ok_or(CL_INVALID_VALUE)?;
        let pointers: Vec<_> = pointers.iter().copied().map(Token::new).collect();
        let (queue, data) = (call.queue.clone(), Token::new(data));
        let task: Task = Box::new(move || {
            let mut pointers: Vec<_> = pointers.into_iter().map(Token::get).collect();
            match free {
                // SAFETY: By the contract.
                Some(free) => unsafe { free(queue.handle(), number, pointers.as_mut_ptr(), data.get()) },
                None => pointers.iter().for_each(|pointer| queue.context.free(pointer.addr())),
            }
            Ok(())
        });
        call.start(CL_COMMAND_SVM_FREE, Work { on_cpu: Some(task), ..Work::default() }, CL_FALSE)
    }

    enqueue clEnqueueSVMMemcpy(call, blocking: cl_bool, to: *mut c_void, from: *const c_void, size: usize) {
        check(&call)?;
        let [to, from] = [to.cast_const(), from].map(|pointer| (Space::Process, pointer.expose_provenance()));
        let transfer = Transfer::linear(to, from, size)?;
        require(!transfer.overlaps(), CL_MEM_COPY_OVERLAP)?;
        // SAFETY: By the contract.
        unsafe { call.copy(CL_COMMAND_SVM_MEMCPY, transfer, blocking) }
    }

    enqueue clEnqueueSVMMemFill(call, to: *mut c_void, pattern: *const c_void, length: usize, size: usize) {
        check(&call)?;
        // SAFETY: By the contract.
        unsafe { call.fill(CL_COMMAND_SVM_MEMFILL, (Space::Process, to.addr()), size, pattern, length) }
    }

    enqueue clEnqueueSVMMap(call, blocking: cl_bool, flags: cl_map_flags, pointer: *mut c_void, size: usize) {
        check(&call)?;
        check_flags(flags)?;
        require(!pointer.is_null() && size != 0, CL_INVALID_VALUE)?;
        call.start(CL_COMMAND_SVM_MAP, Work::default(), blocking)
    }

    enqueue clEnqueueSVMUnmap(call, pointer: *mut c_void) {
        check(&call)?;
        require(!pointer.is_null(), CL_INVALID_VALUE)?;
        call.start(CL_COMMAND_SVM_UNMAP, Work::default(), CL_FALSE)
    }

    enqueue clEnqueueSVMMigrateMem(call, number: cl_uint, pointers: *mut *const c_void, _sizes: *const usize, flags: cl_mem_migration_flags) {
        check(&call)?;
        // SAFETY: By the contract.
        let pointers = unsafe { filled(pointers, number as usize) }?;
        require(pointers.iter().all(|pointer| !pointer.is_null()), CL_INVALID_VALUE)?;
        check_migration(flags)?;
        call.start(CL_COMMAND_SVM_MIGRATE_MEM, Work::default(), CL_FALSE)
    }
}
