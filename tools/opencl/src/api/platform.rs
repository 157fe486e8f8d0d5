// SPDX-License-Identifier: MIT

//! The platform, and how the loader finds it.

use std::ffi::{c_char, c_void};
use std::ptr;

use opencl_sys::*;
use vnpu_ptx::opencl::EXTENSIONS;

use super::call::{plain, put, string, text, version, versions, Answer};
use crate::device::{Platform, PLATFORM};
use crate::object::{self, Handle};
use crate::{require, Result};

pub(super) const VERSION: &str = concat!("OpenCL 3.0 vnpu ", env!("CARGO_PKG_VERSION"));

fn extensions() -> impl Iterator<Item = &'static str> {
    ["cl_khr_icd"].into_iter().chain(EXTENSIONS)
}

pub(super) fn extension_names() -> Answer {
    text(extensions().collect::<Vec<_>>().join(" "))
}

pub(super) fn extension_versions() -> Answer {
    versions(extensions().map(|name| (name, version(1, 0))))
}

/// Null stands for the only platform.
pub(super) fn check(platform: cl_platform_id) -> Result {
    require(
        platform.is_null() || object::find::<Platform>(platform).is_ok(),
        CL_INVALID_PLATFORM,
    )
}

/// Gives out as many of the handles that `find` gives as there is room for, and their number.
///
/// # Safety
///
/// `list` is null or has room for `room` handles, and `count` is null or writable.
unsafe fn list_out(
    room: cl_uint,
    list: *mut Handle,
    count: *mut cl_uint,
    find: impl FnOnce() -> Result<Vec<Handle>>,
) -> Result {
    require(
        if list.is_null() {
            !count.is_null()
        } else {
            room > 0
        },
        CL_INVALID_VALUE,
    )?;
    let found = find();
    // SAFETY: The caller vouches for both.
    unsafe {
        put(count, found.as_ref().map_or(0, Vec::len) as cl_uint);
        for (index, handle) in found?.into_iter().take(room as usize).enumerate() {
            if !list.is_null() {
                put(list.add(index), handle);
            }
        }
    }
    Ok(())
}

entries! {
    fn clGetPlatformIDs(room: cl_uint, platforms: *mut cl_platform_id, count: *mut cl_uint) {
        // SAFETY: By the contract.
        unsafe { list_out(room, platforms, count, || Ok(vec![PLATFORM.handle()])) }
    }

    tell clGetPlatformInfo(platform: cl_platform_id, name: cl_platform_info) {
        check(platform)?;
        Ok(match name {
            CL_PLATFORM_PROFILE => text("FULL_PROFILE"),
            CL_PLATFORM_VERSION => text(VERSION),
            CL_PLATFORM_NUMERIC_VERSION => plain(&version(3, 0)),
            CL_PLATFORM_NAME | CL_PLATFORM_VENDOR => text("vnpu"),
            CL_PLATFORM_ICD_SUFFIX_KHR => text("VNPU"),
            CL_PLATFORM_EXTENSIONS => extension_names(),
            CL_PLATFORM_EXTENSIONS_WITH_VERSION => extension_versions(),
            CL_PLATFORM_HOST_TIMER_RESOLUTION => plain(&1u64),
            _ => return Err(CL_INVALID_VALUE),
        })
    }

    fn clGetDeviceIDs(
        platform: cl_platform_id,
        kinds: cl_device_type,
        room: cl_uint,
        devices: *mut cl_device_id,
        count: *mut cl_uint,
    ) {
        check(platform)?;
        let find = || Ok(PLATFORM.select(kinds)?.iter().map(|device| device.handle()).collect());
        // SAFETY: By the contract.
        unsafe { list_out(room, devices, count, find) }
    }

    fn clUnloadPlatformCompiler(platform: cl_platform_id) {
        object::find::<Platform>(platform).map(drop)
    }

    fn clUnloadCompiler() {
        Ok(())
    }
}

entry!(raw clGetExtensionFunctionAddress(name: *const c_char) -> *mut c_void {
    // SAFETY: By the contract.
    match unsafe { string(name) } {
        Some(b"clIcdGetPlatformIDsKHR") => clGetPlatformIDs as *mut c_void,
        Some(b"clGetPlatformInfo") => clGetPlatformInfo as *mut c_void,
        _ => ptr::null_mut(),
    }
});

entry!(raw clGetExtensionFunctionAddressForPlatform(platform: cl_platform_id, name: *const c_char) -> *mut c_void {
    // SAFETY: By the contract.
    object::find::<Platform>(platform).map_or(ptr::null_mut(), |_| unsafe { clGetExtensionFunctionAddress(name) })
});

/// The one symbol that loaders look for. The table may not hold it: the loader has a symbol of the
/// same name, which would take its place there.
#[export_name = "clGetExtensionFunctionAddress"]
unsafe extern "C" fn exported(name: *const c_char) -> *mut c_void {
    // SAFETY: By the contract.
    unsafe { clGetExtensionFunctionAddress(name) }
}
