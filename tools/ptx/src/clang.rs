// SPDX-License-Identifier: MIT

//! Finds and runs clang, which makes PTX with no software of NVIDIA's.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use crate::{cache, Error};

const LIBCLC: &str = "usr/lib/clc/nvptx64--nvidiacl.bc";

/// The variable that names the user's own choice of clang.
pub(crate) const VARIABLE: &str = "VNPU_CLANG";

/// A clang, and the root of the file system that holds its libclc.
#[derive(Debug)]
pub struct Clang {
    command: Vec<OsString>,
    /// The file of clang itself, which `command` may run through a loader.
    program: PathBuf,
    root: PathBuf,
}

/// The file that running `program` would run.
fn locate(program: &OsStr) -> PathBuf {
    let folders = env::var_os("PATH").filter(|_| !program.as_encoded_bytes().contains(&b'/'));
    let mut candidates = folders
        .iter()
        .flat_map(env::split_paths)
        .map(|folder| folder.join(program));
    candidates
        .find(|file| file.is_file())
        .unwrap_or_else(|| program.into())
}

pub(crate) fn no_folder(error: std::io::Error) -> Error {
    Error::Clang(format!(
        "cannot write clang's input to a temporary folder: {error}"
    ))
}

impl Clang {
    /// `$VNPU_CLANG`; else that of the toolchain that `make` set up last; else `clang-19`.
    pub fn find() -> Self {
        let chosen = env::var_os(VARIABLE).map(Self::installed);
        chosen
            .or_else(Self::of_toolchain)
            .unwrap_or_else(|| Self::installed("clang-19".into()))
    }

    fn installed(program: OsString) -> Self {
        Self {
            program: locate(&program),
            command: vec![program],
            root: "/".into(),
        }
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
        let program = llvm.join("bin/clang");
        let command = vec![
            libraries.join("ld-linux-x86-64.so.2").into(),
            "--library-path".into(),
            libraries.into(),
            program.clone().into(),
            // Otherwise clang takes the loader for itself.
            "-no-canonical-prefixes".into(),
            "-fintegrated-cc1".into(),
        ];
        Some(Self {
            command,
            program,
            root,
        })
    }

    pub(crate) fn libclc(&self) -> PathBuf {
        self.root.join(LIBCLC)
    }

    /// Text that changes when clang or libclc is replaced.
    pub(crate) fn identity(&self) -> String {
        let stamps = [&self.program, &self.libclc()].map(|path| {
            let file = path.metadata().ok()?;
            Some((file.len(), file.modified().ok()?))
        });
        format!("{:?} {stamps:?}", self.command)
    }

    /// A command that runs clang, with no arguments of the caller's yet.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        command
    }

    /// The error for a [`command`](Self::command) that could not be started.
    pub fn cannot_run(&self, error: std::io::Error) -> Error {
        Error::Clang(format!(
            "cannot run {}: {error}; install clang-19 (and libclc-19 for OpenCL), or set {VARIABLE}",
            self.command[0].display()
        ))
    }

    /// Runs clang in `folder`. Returns its output and its warnings.
    pub(crate) fn run(
        &self,
        folder: &Path,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Result<(Vec<u8>, String), Error> {
        let output = self
            .command()
            .args(["-o", "-"])
            .args(arguments)
            .current_dir(folder)
            .stdin(Stdio::null())
            .output()
            .map_err(|error| self.cannot_run(error))?;
        let messages = String::from_utf8_lossy(&output.stderr).into_owned();
        if !output.status.success() {
            return Err(Error::Clang(format!(
                "clang failed ({}):\n{}",
                output.status,
                messages.trim_end()
            )));
        }
        Ok((output.stdout, messages))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clang_that_is_replaced_has_another_identity() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let clang = Clang::installed(file.path().into());
        let before = clang.identity();
        assert_eq!(clang.identity(), before);
        fs::write(&file, "a newer one").unwrap();
        assert_ne!(clang.identity(), before);
    }
}
