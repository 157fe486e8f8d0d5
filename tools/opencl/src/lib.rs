// SPDX-License-Identifier: MIT

//! The OpenCL 3.0 driver, as an ICD on libvnpu.
//!
//! [`api`] holds the C entry points, which check their arguments and leave the rest to the other
//! modules. To follow a command, read `work`, `queue`, `command`, `lane` and `event`.

pub mod api;
mod command;
mod context;
mod device;
mod event;
mod kernel;
mod lane;
mod memory;
mod object;
mod printing;
mod program;
mod queue;
mod quota;
mod stamps;
mod transfer;
mod work;

use std::sync::{Mutex, MutexGuard, PoisonError};

use opencl_sys::cl_int;

/// A value, or one of OpenCL's error codes.
type Result<T = ()> = std::result::Result<T, cl_int>;

/// Fails with `code` unless `condition` holds.
fn require(condition: bool, code: cl_int) -> Result {
    condition.then_some(()).ok_or(code)
}

/// Locks state that is valid between any two statements, so that a panic cannot have spoiled it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The clock of every profiling time, in nanoseconds.
fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
