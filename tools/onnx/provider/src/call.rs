// SPDX-License-Identifier: MIT

//! The calling conventions of ONNX Runtime's C interface: statuses, results through pointers,
//! counted lists and tensors.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::{ptr, slice};

use vnpu_graph::{Error, Kind, Result};

use crate::abi::{self, Handle, Status, Text};

/// Copies a C string; null gives an empty one.
///
/// # Safety
///
/// `text` is null or ends in a NUL.
pub unsafe fn string(text: Text) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: By the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}

/// Makes a C string, leaving out any NULs.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "")).unwrap_or_default()
}

/// Turns a status into a result and releases it.
///
/// # Safety
///
/// `status` was just returned by ONNX Runtime.
pub unsafe fn check(status: Status) -> Result<()> {
    if status.is_null() {
        return Ok(());
    }
    // SAFETY: We own the status, and its message lives until it is released.
    unsafe {
        let message = string(abi::status_message(status));
        abi::release_status(status);
        Err(Error::new(message))
    }
}

/// Calls a function that gives one property of `object` through a pointer.
///
/// # Safety
///
/// `object` is live and of the kind that `function` takes.
pub unsafe fn get<T>(function: unsafe fn(Handle, *mut T) -> Status, object: Handle) -> Result<T> {
    let mut out = MaybeUninit::zeroed();
    // SAFETY: The caller vouches for `object`, and success means that `out` was written.
    unsafe {
        check(function(object, out.as_mut_ptr()))?;
        Ok(out.assume_init())
    }
}

/// Calls the pair of functions that count and fetch a list of `object`.
///
/// # Safety
///
/// `object` is live and of the kind that both functions take.
pub unsafe fn list<T: Copy>(
    count: unsafe fn(Handle, *mut usize) -> Status,
    fetch: unsafe fn(Handle, *mut T, usize) -> Status,
    object: Handle,
) -> Result<Vec<T>> {
    // SAFETY: The vector has room for `count` items, and success means that all were written.
    unsafe {
        let count = get(count, object)?;
        let mut items = Vec::with_capacity(count);
        if count > 0 {
            check(fetch(object, items.as_mut_ptr(), count))?;
            items.set_len(count);
        }
        Ok(items)
    }
}

/// Like [`slice::from_raw_parts`], but an empty array may be null, as in C.
///
/// # Safety
///
/// `items` points to `count` items that last for `'a`.
pub unsafe fn array<'a, T>(items: *const T, count: usize) -> &'a [T] {
    if count == 0 {
        return &[];
    }
    // SAFETY: By the caller's promise.
    unsafe { slice::from_raw_parts(items, count) }
}

/// Gives `object` to ONNX Runtime, to be returned to [`take_back`].
pub fn hand_over<T>(object: T) -> Handle {
    Box::into_raw(Box::new(object)).cast()
}

/// Drops an object that ONNX Runtime is done with.
///
/// # Safety
///
/// `object` is null, or came from `hand_over::<T>` and is not used again.
pub unsafe fn take_back<T>(object: Handle) {
    if !object.is_null() {
        // SAFETY: By the caller's promise.
        drop(unsafe { Box::from_raw(object.cast::<T>().cast_mut()) });
    }
}

/// Runs the body of a callback, and gives its error or panic to ONNX Runtime as a status.
pub fn answer(body: impl FnOnce() -> Result<()>) -> Status {
    let error = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return ptr::null_mut(),
        Ok(Err(error)) => error,
        Err(_) => Error::new("internal error; standard error has the details"),
    };
    let code = match error.kind {
        Kind::BadModel => abi::INVALID_GRAPH,
        _ => abi::FAIL,
    };
    // SAFETY: Callbacks run only after `connect`, and the message is copied.
    unsafe { abi::create_status(code, c_string(&format!("vnpu: {error}")).as_ptr()) }
}

/// Writes a line to ONNX Runtime's log, at level `INFO`.
///
/// # Safety
///
/// `logger` is live.
pub unsafe fn log(logger: Handle, message: &str) -> Result<()> {
    let (message, source) = (c_string(message), c"vnpu".as_ptr());
    // SAFETY: The caller vouches for the logger, and the strings outlive the call.
    unsafe {
        check(abi::log(
            logger,
            abi::LOG_INFO,
            message.as_ptr(),
            source,
            0,
            source,
        ))
    }
}

/// A tensor of ONNX Runtime's, in the CPU's memory or the device's.
pub struct Tensor<'a> {
    pub shape: &'a [i64],
    pub data: *mut u8,
    pub size: usize,
}

impl Tensor<'_> {
    /// # Safety
    ///
    /// `value` is a tensor that outlives the result.
    pub unsafe fn new(value: Handle) -> Result<Self> {
        let (mut element_type, mut shape, mut rank) = (0, ptr::null(), 0);
        // SAFETY: The caller vouches for `value`, which owns the shape.
        unsafe {
            check(abi::tensor_layout(
                value,
                &mut element_type,
                &mut shape,
                &mut rank,
            ))?;
            Ok(Self {
                shape: array(shape, rank),
                data: get(abi::tensor_data, value)?.cast(),
                size: get(abi::tensor_size, value)?,
            })
        }
    }
}
