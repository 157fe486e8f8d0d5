// SPDX-License-Identifier: MIT

//! Calls the driver's entry points on a real device, as the loader would.

#[macro_use]
mod support;

mod buffers;
#[path = "../../../libvnpu/tests/device/child.rs"]
mod child;
mod errors;
mod events;
mod failures;
mod graphs;
mod programs;
mod svm;
