// SPDX-License-Identifier: MIT

//! The C entry points. Where the two APIs have the same function, one body serves both names.
//!
//! # The contract
//!
//! The caller keeps the rules of CUDA's API reference: each pointer is null, or valid for what the
//! function does with it, for as long as the work that it starts goes on. Handles and device
//! addresses are checked, and need no such promise.

#[macro_use]
mod call;

mod absent;
mod context;
mod copy;
mod device;
mod event;
mod graph;
mod launch;
mod library;
mod memory;
mod module;
mod program;
mod stream;
