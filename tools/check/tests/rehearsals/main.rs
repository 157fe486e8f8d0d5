// SPDX-License-Identifier: MIT

//! Rehearses kernels on the host, with no device.

mod harness;
mod launches;
mod marked;
