// SPDX-License-Identifier: MIT

//! The vnpu chip as a PCI function, served to QEMU over the vfio-user protocol.
//!
//! One thread answers messages and never computes. Each engine has a thread of its own, which
//! reaches guest memory directly, within the DMA maps that QEMU has sent.

mod config;
mod dead;
mod host;
mod maps;
pub mod protocol;
mod server;
mod shared;

pub use dead::serve_dead;
pub use server::serve;
