// SPDX-License-Identifier: MIT

//! Runs clang to make PTX from CUDA C or OpenCL C, with no software of NVIDIA's.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use crate::{cache, Error};

const CUDA_HEADER: &str = include_str!("../include/cuda_runtime.h");
const OPENCL_HEADER: &str = include_str!("../include/opencl.h");
const LIBCLC: &str = "usr/lib/clc/nvptx64--nvidiacl.bc";

/// A language that clang can turn into PTX.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// The device side of CUDA C++.
    Cuda,
    /// OpenCL C.
    OpenCl,
}

/// A clang, and the root of the file system that holds its libclc.
#[derive(Debug)]
pub struct Clang {
    command: Vec<OsString>,
    root: PathBuf,
}

impl Clang {
    /// `$VNPU_CLANG`; else that of the toolchain that `make` set up last; else `clang-19`.
    pub fn find() -> Self {
        let installed = |program: OsString| Self {
            command: vec![program],
            root: "/".into(),
        };
        let chosen = env::var_os("VNPU_CLANG").map(installed);
        chosen
            .or_else(Self::of_toolchain)
            .unwrap_or_else(|| installed("clang-19".into()))
    }

    /// The toolchain's clang runs through that root's own loader, so it needs no namespace.
    fn of_toolchain() -> Option<Self> {
        let entries = fs::read_dir(cache::project_folder()?).ok()?.flatten();
        let toolchains = entries
            .filter(|entry| {
                entry
                    .file_name()
                    .to_string_lossy()
                    .starts_with("toolchain-")
            })
            .filter_map(|entry| {
                let completed = entry
                    .path()
                    .join(".complete")
                    .metadata()
                    .ok()?
                    .modified()
                    .ok()?;
                Some((completed, entry.path().join("root")))
            });
        let (_, root) = toolchains.max()?;
        let (libraries, llvm) = (
            root.join("usr/lib/x86_64-linux-gnu"),
            root.join("usr/lib/llvm-19"),
        );
        let command = vec![
            libraries.join("ld-linux-x86-64.so.2").into(),
            "--library-path".into(),
            libraries.into(),
            llvm.join("bin/clang").into(),
            // Otherwise clang takes the loader for itself.
            "-no-canonical-prefixes".into(),
            "-fintegrated-cc1".into(),
        ];
        Some(Self { command, root })
    }

    /// Compiles `source` at `-O2`, or as `options` for clang say. Returns the PTX and the warnings.
    pub fn compile(
        &self,
        language: Language,
        source: &Path,
        options: &[String],
    ) -> Result<(String, String), Error> {
        let failed = |error| {
            Error::Clang(format!(
                "cannot write clang's headers to a temporary folder: {error}"
            ))
        };
        let headers = tempfile::tempdir().map_err(failed)?;
        let (name, text) = match language {
            Language::Cuda => ("cuda_runtime.h", CUDA_HEADER),
            Language::OpenCl => ("opencl.h", OPENCL_HEADER),
        };
        fs::write(headers.path().join(name), text).map_err(failed)?;

        let mut clang = Command::new(&self.command[0]);
        clang.args(&self.command[1..]).stdin(Stdio::null());
        clang.args(["-S", "-o", "-", "-O2", "-fno-verbose-asm"]);
        clang
            .arg("-isystem")
            .arg(headers.path())
            .args(["-include", name]);
        match language {
            Language::Cuda => clang
                .args([
                    "-x",
                    "cuda",
                    "--cuda-device-only",
                    "-nocudainc",
                    "-nocudalib",
                ])
                .args([
                    "--cuda-gpu-arch=sm_70",
                    "--cuda-feature=+ptx70",
                    "--cuda-path=/dev/null",
                ]),
            Language::OpenCl => clang
                .args(["-x", "cl", "-target", "nvptx64-nvidia-nvcl", "-march=sm_70"])
                // libclc is built for a target of another name, which is harmless.
                .args(["--cuda-feature=+ptx70", "-Wno-linker-warnings"])
                .args(["-Xclang", "-mlink-builtin-bitcode", "-Xclang"])
                .arg(self.root.join(LIBCLC)),
        };
        let output = clang
            .args(options)
            .arg(Path::new(".").join(source))
            .output()
            .map_err(|error| {
                Error::Clang(format!(
                    "cannot run {}: {error}; install clang-19 and libclc-19, or set VNPU_CLANG",
                    self.command[0].display()
                ))
            })?;
        let [ptx, messages] =
            [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
        if !output.status.success() {
            return Err(Error::Clang(format!(
                "clang failed ({}):\n{}",
                output.status,
                messages.trim_end()
            )));
        }
        Ok((ptx, messages))
    }
}
