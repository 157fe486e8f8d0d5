// SPDX-License-Identifier: MIT

//! Finds what a guest is made of. It lies beside the `vnpu` program:
//!
//! ```text
//! vnpu-device
//! guest/toolchain/        a Debian root with QEMU, busybox and kmod
//! guest/KERNEL/kernel/    the kernel itself, and lib/modules/
//! guest/KERNEL/vnpu.ko
//! ```

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Kernel;
use crate::Machine;

/// The absolute paths of a guest's parts.
pub(super) struct Kit {
    pub(super) program: PathBuf,
    pub(super) device: PathBuf,
    pub(super) toolchain: PathBuf,
    pub(super) kernel: PathBuf,
    pub(super) image: PathBuf,
    pub(super) module: PathBuf,
}

impl Kit {
    pub(super) fn find(machine: Machine, kernel: Kernel) -> Result<Self> {
        let program = std::env::current_exe()?;
        let name = kernel.folder(machine);
        let part = |path: &str| {
            let path = program.with_file_name("guest").join(path);
            path.canonicalize().with_context(|| {
                format!(
                    "{} is missing; `tools/vm --machine {} --kernel {}` makes it in the checkout",
                    path.display(),
                    machine.name(),
                    kernel.name()
                )
            })
        };
        let image = match machine {
            Machine::Qemu => "vmlinuz",
            Machine::Uml => "linux",
        };
        let kernel = part(&format!("{name}/kernel"))?;
        Ok(Self {
            device: program.with_file_name("vnpu-device"),
            toolchain: part("toolchain")?,
            image: kernel.join(image),
            kernel,
            module: part(name)?.join("vnpu.ko"),
            program,
        })
    }
}
