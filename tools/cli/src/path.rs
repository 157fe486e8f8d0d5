// SPDX-License-Identifier: MIT

//! `vnpu path`: where the files that come with the command are.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{ensure, Result};

/// Print the path of a library or program that comes with vnpu.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  python3 infer.py --plugin \"$(vnpu path onnxruntime)\"")]
pub struct Args {
    /// The file to find
    #[arg(value_enum)]
    part: Part,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Part {
    /// The plug-in that gives ONNX Runtime its VnpuExecutionProvider
    Onnxruntime,
    /// The OpenCL driver, for an .icd file
    Opencl,
    /// The shared library with the C API
    Libvnpu,
    /// The program that serves the PCI device to QEMU
    Device,
}

impl Part {
    /// The file, which lies beside this program.
    pub fn path(self) -> Result<PathBuf> {
        let path = std::env::current_exe()?.with_file_name(match self {
            Self::Onnxruntime => "libvnpu_onnxruntime.so",
            Self::Opencl => "libvnpu_opencl.so",
            Self::Libvnpu => "libvnpu.so",
            Self::Device => "vnpu-device",
        });
        ensure!(
            path.exists(),
            "{} is missing; `make` builds it",
            path.display()
        );
        Ok(path)
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    io::stdout().write_all(&[args.part.path()?.as_os_str().as_bytes(), b"\n"].concat())?;
    Ok(ExitCode::SUCCESS)
}
