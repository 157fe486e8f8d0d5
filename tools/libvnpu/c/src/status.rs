// SPDX-License-Identifier: MIT

//! Turns errors and panics into `enum vnpu_status`, and keeps each thread's last error.

use std::cell::RefCell;
use std::ffi::{c_char, c_int, CString};
use std::panic::{catch_unwind, AssertUnwindSafe};

use libvnpu::{Error, Result};

const INVALID: c_int = -1;
const NO_DEVICE: c_int = -2;
const JOB_FAILED: c_int = -3;
const DEVICE_LOST: c_int = -4;
const REFUSED: c_int = -5;
const NOT_READY: c_int = -6;
const INTERNAL: c_int = -7;

#[derive(Default)]
struct Last {
    message: CString,
    errno: c_int,
    cause: u32,
    address: u64,
}

thread_local! {
    static LAST: RefCell<Last> = RefCell::default();
}

fn fail(status: c_int, message: &str, details: Last) -> c_int {
    let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
    // A thread that is exiting keeps no more errors.
    _ = LAST.try_with(|last| last.replace(Last { message, ..details }));
    status
}

fn report(error: &Error) -> c_int {
    const EDQUOT: c_int = 122;
    let mut details = Last::default();
    match error {
        Error::Failed(job) => (details.cause, details.address) = (job.cause as u32, job.address),
        Error::Fence(error) => details.errno = error.raw_os_error().unwrap_or_default(),
        Error::Refused { errno, .. } => details.errno = *errno,
        Error::MemoryLock { .. } => details.errno = EDQUOT,
        _ => {}
    }
    let status = match error {
        _ if error.is_device_lost() => DEVICE_LOST,
        Error::Invalid(_) | Error::Command { .. } => INVALID,
        Error::NoDevice(_) | Error::Open { .. } => NO_DEVICE,
        Error::Failed(_) | Error::Fence(_) => JOB_FAILED,
        _ => REFUSED,
    };
    fail(status, &error.to_string(), details)
}

/// Runs a wait, which says whether the work has ended.
pub fn guard_wait(body: impl FnOnce() -> Result<bool>) -> c_int {
    // The library's objects stay valid after a panic: none relies on a lock's poisoning.
    match catch_unwind(AssertUnwindSafe(|| body().map_err(|error| report(&error)))) {
        Ok(Ok(true)) => 0,
        Ok(Ok(false)) => fail(NOT_READY, "the work has not ended yet", Last::default()),
        Ok(Err(status)) => status,
        Err(_) => fail(
            INTERNAL,
            "libvnpu has a bug; standard error says where",
            Last::default(),
        ),
    }
}

/// Runs the body of an exported function.
pub fn guard(body: impl FnOnce() -> Result<()>) -> c_int {
    guard_wait(|| body().map(|()| true))
}

fn last<T>(field: impl FnOnce(&Last) -> T) -> Option<T> {
    LAST.try_with(|last| field(&last.borrow())).ok()
}

#[no_mangle]
extern "C" fn vnpu_error_message() -> *const c_char {
    last(|last| last.message.as_ptr()).unwrap_or(c"".as_ptr())
}

#[no_mangle]
extern "C" fn vnpu_error_errno() -> c_int {
    last(|last| last.errno).unwrap_or_default()
}

#[no_mangle]
extern "C" fn vnpu_error_cause() -> u32 {
    last(|last| last.cause).unwrap_or_default()
}

#[no_mangle]
extern "C" fn vnpu_error_address() -> u64 {
    last(|last| last.address).unwrap_or_default()
}

#[test]
fn a_panic_becomes_a_status_of_that_thread_alone() {
    assert_eq!(guard(|| panic!("on purpose")), INTERNAL);
    let message = || last(|last| last.message.to_string_lossy().into_owned()).unwrap();
    assert!(message().contains("bug"));
    assert_eq!(std::thread::spawn(message).join().unwrap(), "");
}
