// SPDX-License-Identifier: MIT

//! The entry points, under OpenCL's own names. Programs reach them through the loader.
//!
//! Each is `unsafe` in one way: a pointer that is not null must be valid for what the OpenCL
//! specification says of it, and a callback must be fit to be called from any thread. The `SAFETY`
//! comments here call that *the contract*. Handles and all other arguments are checked.

#![allow(non_snake_case, clippy::too_many_arguments)]

#[macro_use]
mod call;

mod absent;
mod buffer;
mod build;
mod context;
mod device;
mod dispatch;
mod event;
mod kernel;
mod map;
mod platform;
mod program;
mod queue;
mod svm;
mod transfer;

pub(crate) use dispatch::Dispatch;
pub use dispatch::DISPATCH;
pub use {absent::*, buffer::*, build::*, context::*, device::*, event::*, kernel::*, map::*};
pub use {platform::*, program::*, queue::*, svm::*, transfer::*};
