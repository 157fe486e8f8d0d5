// SPDX-License-Identifier: MIT

//! The library itself: its version, its errors, and finding its functions by name.

use std::ffi::{c_char, c_void, CString};

use super::call::{check_flags, offer, put, string, Call, Out, LAST_ERROR};
use crate::context::{CURRENT, SLOTS};
use crate::{device, error, require, Error, VERSION};

/// Functions whose parameters changed in a later version of CUDA than 3.2, with that version and
/// the suffix that they got. Of any other function, the one with `_v2` is the current one.
const REVISIONS: [(&str, i32, &str); 10] = [
    ("cuCtxCreate", 12_050, "_v4"),
    ("cuCtxCreate", 11_040, "_v3"),
    ("cuCtxCreate", 3_020, "_v2"),
    ("cuGetProcAddress", 12_000, "_v2"),
    ("cuGraphExecUpdate", 12_000, "_v2"),
    ("cuGraphInstantiate", 12_000, "WithFlags"),
    ("cuGraphInstantiate", 11_000, "_v2"),
    ("cuMemAdvise", 12_020, "_v2"),
    ("cuMemPrefetchAsync", 12_020, "_v2"),
    ("cuStreamGetCaptureInfo", 11_030, "_v2"),
];

/// `CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM`.
const PER_THREAD: u64 = 2;

/// This library's function `name`, or null.
fn own_function(name: &str) -> *mut c_void {
    let Ok(name) = CString::new(name) else {
        return std::ptr::null_mut();
    };
    // SAFETY: The library is loaded under this soname, and is never unloaded.
    unsafe {
        let library = libc::dlopen(
            c"libvnpu_cuda.so".as_ptr(),
            libc::RTLD_NOW | libc::RTLD_NOLOAD,
        );
        libc::dlsym(library, name.as_ptr())
    }
}

/// The function that a program for CUDA `version` means by `name`, or null.
fn look_up(name: &str, version: i32, flags: u64) -> *mut c_void {
    // `dlsym` also searches the libraries that this one needs.
    let is_driver_function = !Call::new(name, false).is_runtime;
    let mut revisions = REVISIONS
        .iter()
        .filter(|(known, ..)| *known == name)
        .peekable();
    let versions = match revisions.peek() {
        Some(_) => vec![revisions.find(|it| it.1 <= version).map_or("", |it| it.2)],
        None => vec!["_v2", ""],
    };
    let streams: &[_] = if flags & PER_THREAD == 0 {
        &[""]
    } else {
        &["_ptsz", "_ptds", ""]
    };
    let names = versions.iter().flat_map(|version| {
        streams
            .iter()
            .map(move |stream| format!("{name}{version}{stream}"))
    });
    let mut found = names
        .filter(|_| is_driver_function)
        .map(|name| own_function(&name));
    found
        .find(|function| !function.is_null())
        .unwrap_or_default()
}

/// The thread's last error, or else its context's sticky one.
fn last_error() -> Option<Error> {
    let context = || SLOTS.get(CURRENT.get()).ok()?.active();
    let sticky = || context()?.check().err();
    LAST_ERROR.get().or_else(|| {
        if device::is_inherited() {
            None
        } else {
            sticky()
        }
    })
}

#[no_mangle]
extern "C" fn cudaPeekAtLastError() -> u32 {
    last_error().map_or(0, |error| error as u32)
}

#[no_mangle]
extern "C" fn cudaGetLastError() -> u32 {
    let code = cudaPeekAtLastError();
    LAST_ERROR.set(None);
    code
}

#[no_mangle]
extern "C" fn cudaGetErrorName(code: u32) -> *const c_char {
    error::names(code)
        .map_or(c"unrecognized error code", |names| names.runtime)
        .as_ptr()
}

#[no_mangle]
extern "C" fn cudaGetErrorString(code: u32) -> *const c_char {
    error::names(code)
        .map_or(c"unrecognized error code", |names| names.text)
        .as_ptr()
}

/// Gives the program `text`, or null and an error. This works in any process and any thread.
fn put_text(place: Out<*const c_char>, text: Option<&'static std::ffi::CStr>) -> u32 {
    let given = put(place, text.map_or(std::ptr::null(), |text| text.as_ptr()));
    match (given, text) {
        (Ok(()), Some(_)) => 0,
        _ => Error::InvalidValue as u32,
    }
}

#[no_mangle]
extern "C" fn cuGetErrorName(code: u32, name: Out<*const c_char>) -> u32 {
    put_text(name, error::names(code).and_then(|names| names.driver))
}

#[no_mangle]
extern "C" fn cuGetErrorString(code: u32, text: Out<*const c_char>) -> u32 {
    put_text(
        text,
        error::names(code).and_then(|names| names.driver.and(Some(names.text))),
    )
}

entries! {
    fn cuInit(_, flags: u32) {
        check_flags(flags, 0)?;
        device::all().map(drop)
    }

    fn cuDriverGetVersion | cudaDriverGetVersion | cudaRuntimeGetVersion(_, version: Out<i32>) {
        put(version, VERSION)
    }

    fn cuGetProcAddress(_, name: *const c_char, function: Out<*mut c_void>, version: i32, flags: u64) {
        // SAFETY: By the contract.
        let found = look_up(&unsafe { string(name) }?.to_string_lossy(), version, flags);
        put(function, found)?;
        require(!found.is_null(), Error::SymbolNotFound)
    }

    fn cuGetProcAddress_v2(_, name: *const c_char, function: Out<*mut c_void>, version: i32, flags: u64, is_missing: Out<u32>) {
        // SAFETY: By the contract.
        let found = look_up(&unsafe { string(name) }?.to_string_lossy(), version, flags);
        offer(is_missing, found.is_null().into());
        put(function, found)
    }

    // `vnpu profile` and `vnpu trace` record the whole program.
    fn cuProfilerStart | cuProfilerStop | cudaProfilerStart | cudaProfilerStop(call) {
        call.context().map(drop)
    }
}
