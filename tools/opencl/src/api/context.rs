// SPDX-License-Identifier: MIT

//! Calls on contexts.

use std::ffi::{c_char, c_void, CString};
use std::ptr;

use opencl_sys::*;

use super::call::{filled, handles, pairs, plain, properties, publish, Token};
use crate::context::{Context, Listener};
use crate::device::{Device, Platform, PLATFORM};
use crate::object::{self, Handle, Ref};
use crate::{require, Result};

type Notify = Option<unsafe extern "C" fn(*const c_char, *const c_void, usize, *mut c_void)>;
pub(super) type Callback = Option<unsafe extern "C" fn(Handle, *mut c_void)>;

/// Makes a closure that calls `callback` with `handle` and `data`.
///
/// # Safety
///
/// `callback` can be called so, from any thread.
pub(super) unsafe fn bind(
    callback: Callback,
    handle: Handle,
    data: *mut c_void,
) -> Result<impl FnOnce() + Send> {
    let (callback, handle, data) = (
        callback.ok_or(CL_INVALID_VALUE)?,
        Token::new(handle),
        Token::new(data),
    );
    // SAFETY: The caller vouches for it.
    Ok(move || unsafe { callback(handle.get(), data.get()) })
}

/// # Safety
///
/// The first three arguments keep the contract.
unsafe fn create(
    listed: *const cl_context_properties,
    notify: Notify,
    data: *mut c_void,
    devices: impl FnOnce() -> Result<Vec<Ref<Device>>>,
) -> Result<cl_context> {
    // SAFETY: By the contract.
    let listed = unsafe { properties(listed) };
    for [name, value] in pairs(&listed).ok_or(CL_INVALID_PROPERTY)? {
        match name {
            CL_CONTEXT_PLATFORM => _ = object::find::<Platform>(value as Handle)?,
            CL_CONTEXT_INTEROP_USER_SYNC if matches!(value, 0 | 1) => {}
            _ => return Err(CL_INVALID_PROPERTY),
        }
    }
    require(notify.is_some() || data.is_null(), CL_INVALID_VALUE)?;
    let data = Token::new(data);
    let listener = notify.map(|notify| -> Listener {
        Box::new(move |cause| {
            let cause = CString::new(cause).unwrap_or_default();
            // SAFETY: By the contract.
            unsafe { notify(cause.as_ptr(), ptr::null(), 0, data.get()) }
        })
    });
    Context::new(devices()?, listed, listener).map(publish)
}

counted!(Context, clRetainContext, clReleaseContext);

entries! {
    make clCreateContext(
        listed: *const cl_context_properties,
        count: cl_uint,
        devices: *const cl_device_id,
        notify: Notify,
        data: *mut c_void,
    ) {
        // SAFETY: By the contract.
        unsafe {
            let find = || filled(devices, count as usize)?.iter().map(|&one| object::find(one)).collect();
            create(listed, notify, data, find)
        }
    }

    make clCreateContextFromType(
        listed: *const cl_context_properties,
        kinds: cl_device_type,
        notify: Notify,
        data: *mut c_void,
    ) {
        // SAFETY: By the contract.
        unsafe { create(listed, notify, data, || PLATFORM.select(kinds)) }
    }

    tell clGetContextInfo(context: cl_context, name: cl_context_info) {
        let context = object::find::<Context>(context)?;
        Ok(match name {
            CL_CONTEXT_REFERENCE_COUNT => plain(&context.references()),
            CL_CONTEXT_NUM_DEVICES => plain(&(context.members.len() as u32)),
            CL_CONTEXT_DEVICES => handles(context.members.iter().map(|member| &member.device)),
            CL_CONTEXT_PROPERTIES => plain(&context.properties[..]),
            _ => return Err(CL_INVALID_VALUE),
        })
    }

    fn clSetContextDestructorCallback(context: cl_context, callback: Callback, data: *mut c_void) {
        let found = object::find::<Context>(context)?;
        // SAFETY: By the contract.
        found.destructors.add(unsafe { bind(callback, context, data) }?);
        Ok(())
    }
}
