// SPDX-License-Identifier: MIT

//! CUDA's runtime and driver APIs, on libvnpu. One library serves as both `libcudart` and
//! `libcuda`, so that a program can mix the two.
//!
//! `api` holds the C entry points, which check their arguments and leave the rest to the other
//! modules. To follow a launch, read `program`, `module`, `action`, `stream` and `context`.

mod action;
mod api;
mod attribute;
mod capture;
mod context;
mod copy;
mod device;
mod error;
mod event;
mod graph;
mod handle;
mod managed;
mod memory;
mod module;
mod program;
mod stream;

use std::sync::{Mutex, MutexGuard, PoisonError};

use error::Error;

type Result<T = ()> = std::result::Result<T, Error>;

/// The version of CUDA whose API this is, as 1000 × major + 10 × minor.
const VERSION: i32 = 12_040;

/// Fails with `error` unless `condition` holds.
fn require(condition: bool, error: Error) -> Result {
    condition.then_some(()).ok_or(error)
}

/// Locks state that is valid between any two statements, so that a panic cannot have spoiled it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
