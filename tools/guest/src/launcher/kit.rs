// SPDX-License-Identifier: MIT

//! Finds what a guest is made of. It lies beside the `vnpu` program:
//!
//! ```text
//! vnpu-device
//! guest/toolchain/        a Debian root with QEMU, busybox and kmod
//! guest/KERNEL/kernel/    vmlinuz and lib/modules/
//! guest/KERNEL/vnpu.ko
//! ```

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Kernel;

/// The absolute paths of a guest's parts.
pub(super) struct Kit {
    pub(super) program: PathBuf,
    pub(super) device: PathBuf,
    pub(super) toolchain: PathBuf,
    pub(super) kernel: PathBuf,
    pub(super) module: PathBuf,
}

impl Kit {
    pub(super) fn find(kernel: Kernel) -> Result<Self> {
        let program = std::env::current_exe()?;
        let name = kernel.name();
        let part = |path: &str| {
            let path = program.with_file_name("guest").join(path);
            path.canonicalize().with_context(|| {
                format!(
                    "{} is missing; `tools/vm --kernel {name}` makes it",
                    path.display()
                )
            })
        };
        Ok(Self {
            device: program.with_file_name("vnpu-device"),
            toolchain: part("toolchain")?,
            kernel: part(&format!("{name}/kernel"))?,
            module: part(name)?.join("vnpu.ko"),
            program,
        })
    }
}
