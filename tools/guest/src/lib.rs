// SPDX-License-Identifier: MIT

//! Runs a command in a guest that has vnpu devices, under QEMU or as User-Mode Linux.
//!
//! One program plays three parts. On the host, [`launcher`] starts the machine and the device
//! processes. The guest mounts the host's files and runs the same program as its [`init`], which
//! loads the module and runs the command. That command may call [`control`] to have a device
//! unplugged, killed or replaced.

pub mod control;
pub mod cuda;
pub mod init;
pub mod launcher;
pub mod signals;

mod folders;
mod machine;
mod module;
mod opencl;
mod settings;
mod wire;

pub use machine::Machine;

/// The PCI slot of the root port above the first device. The next devices' ports follow it.
const FIRST_SLOT: u8 = 0x10;
