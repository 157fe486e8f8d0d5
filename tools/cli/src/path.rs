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
    /// A folder to use as CUDA_HOME, with bin/nvcc, include/ and lib64/
    Cuda,
    /// The shared library with the C API
    Libvnpu,
    /// The program that serves the PCI device to QEMU
    Device,
}

/// The file `name`, which lies beside this program.
pub fn beside(name: &str) -> Result<PathBuf> {
    let path = std::env::current_exe()?.with_file_name(name);
    ensure!(
        path.exists(),
        "{} is missing; `make` builds it",
        path.display()
    );
    Ok(path)
}

impl Part {
    pub fn path(self) -> Result<PathBuf> {
        match self {
            Self::Onnxruntime => beside("libvnpu_onnxruntime.so"),
            Self::Opencl => beside("libvnpu_opencl.so"),
            Self::Cuda => crate::nvcc::toolkit::folder(),
            Self::Libvnpu => beside("libvnpu.so"),
            Self::Device => beside("vnpu-device"),
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    io::stdout().write_all(&[args.part.path()?.as_os_str().as_bytes(), b"\n"].concat())?;
    Ok(ExitCode::SUCCESS)
}
