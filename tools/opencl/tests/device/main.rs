// SPDX-License-Identifier: MIT

//! Calls the driver's entry points on a real device, as the loader would.

#[macro_use]
mod support;

mod buffers;
mod errors;
mod events;
mod failures;
mod graphs;
mod programs;
mod svm;
