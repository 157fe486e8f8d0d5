// SPDX-License-Identifier: MIT

//! CUDA C++: the project's own headers, and how clang is told to compile with them.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};

use tempfile::{NamedTempFile, TempDir};

use crate::clang::no_folder;
use crate::{cache, Clang, Error};

/// The name and the text of each file of `include/`.
const HEADERS: &[(&str, &str)] = &include!(concat!(env!("OUT_DIR"), "/headers.rs"));

/// A folder that holds the headers.
#[derive(Debug)]
pub enum Headers {
    /// In the project's cache. The name depends only on the headers' text, so it stays valid in
    /// dependency files and Makefiles.
    Cached(PathBuf),
    /// Where the cache cannot be written. The folder lasts as long as this value.
    Temporary(TempDir),
}

/// Writes the headers that `folder` lacks or has damaged. Each appears whole, since other processes
/// may be reading them.
fn write_headers(folder: &Path) -> io::Result<()> {
    for (name, text) in HEADERS {
        let path = folder.join(name);
        if fs::read(&path).is_ok_and(|found| found == text.as_bytes()) {
            continue;
        }
        let parent = path.parent().unwrap_or(folder);
        fs::create_dir_all(parent)?;
        let mut file = NamedTempFile::new_in(parent)?;
        file.write_all(text.as_bytes())?;
        file.persist(path)?;
    }
    Ok(())
}

impl Headers {
    /// Writes the headers out, unless they are there already.
    pub fn unpack() -> Result<Self, Error> {
        Self::unpack_in(cache::project_folder()).map_err(no_folder)
    }

    fn unpack_in(cache: Option<PathBuf>) -> io::Result<Self> {
        let name = concat!("cuda-", env!("VNPU_HEADERS"), "/include");
        let cached = cache.and_then(|cache| path::absolute(cache.join(name)).ok());
        if let Some(folder) = cached.filter(|folder| write_headers(folder).is_ok()) {
            return Ok(Self::Cached(folder));
        }
        let folder = tempfile::tempdir()?;
        write_headers(folder.path())?;
        Ok(Self::Temporary(folder))
    }

    /// The folder, as an absolute path.
    pub fn path(&self) -> &Path {
        match self {
            Self::Cached(folder) => folder,
            Self::Temporary(folder) => folder.path(),
        }
    }
}

/// The choices on which the host's pass and the device's pass over a file must agree.
#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    /// The `XX` of `sm_XX`.
    pub arch: u32,
    /// nvcc's `-use_fast_math`: subnormal floats are flushed, and `expf` and its kin are the fast
    /// intrinsics.
    pub fast_math: bool,
    /// Whether the file may have host code. The C library's headers are then included for it.
    pub whole_program: bool,
}

impl Default for Dialect {
    fn default() -> Self {
        Self {
            arch: 80,
            fast_math: false,
            whole_program: false,
        }
    }
}

impl Dialect {
    /// clang's arguments for either pass. They go before the source's name.
    pub fn arguments(&self, headers: &Headers) -> Vec<OsString> {
        // The version of the SDK decides which functions of the runtime a launch calls. The maths
        // library needs its pragmas honoured, which clang's default for CUDA does not do.
        let mut words = format!(
            "-x cuda -nocudainc -nocudalib --cuda-path=/dev/null --cuda-gpu-arch=sm_{} \
             --start-no-unused-arguments --cuda-feature=+ptx78 --end-no-unused-arguments \
             -Xclang -target-sdk-version=12.0 -ffp-contract=fast-honor-pragmas -D__CUDACC__",
            self.arch
        );
        if self.fast_math {
            words += " -fgpu-flush-denormals-to-zero -D__VNPU_FAST_MATH";
        }
        if self.whole_program {
            words += " -D__VNPU_WHOLE_PROGRAM";
        }
        let mut arguments: Vec<OsString> = words.split(' ').map(Into::into).collect();
        arguments.extend(["-isystem".into(), headers.path().into()]);
        let runtime = headers.path().join("cuda_runtime.h");
        arguments.extend(["-include".into(), runtime.into()]);
        arguments
    }
}

impl Clang {
    /// Compiles the device side of CUDA C++ at `-O2`, or as `options` for clang say. Returns the PTX
    /// and the warnings.
    pub fn compile_cuda(
        &self,
        source: &Path,
        dialect: Dialect,
        options: &[String],
    ) -> Result<(String, String), Error> {
        let headers = Headers::unpack()?;
        let mut arguments = dialect.arguments(&headers);
        arguments.extend(["--cuda-device-only", "-S", "-O2", "-fno-verbose-asm"].map(Into::into));
        // Otherwise a product of complex numbers calls a function of the host's.
        arguments.push("-fcx-fortran-rules".into());
        arguments.push(crate::depot::OPTION.into());
        arguments.extend(options.iter().map(Into::into));
        arguments.push(Path::new(".").join(source).into());
        let (ptx, warnings) = self.run(Path::new("."), arguments)?;
        let mut ptx = String::from_utf8_lossy(&ptx).into_owned();
        if options.iter().any(|option| option == "-gembed-source") {
            ptx = crate::lines::complete_ptx(&ptx, |name| fs::read(name).ok());
        }
        Ok(crate::depot::absorb(&ptx, &warnings))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_keep_their_folder_and_are_repaired() {
        let cache = tempfile::tempdir().unwrap();
        let unpack = || Headers::unpack_in(Some(cache.path().into())).unwrap();
        let header = unpack().path().join("vnpu/device.h");
        let text = fs::read(&header).unwrap();
        fs::write(&header, "damaged").unwrap();
        assert!(header.starts_with(unpack().path()));
        assert_eq!(fs::read(&header).unwrap(), text);
    }

    #[test]
    fn headers_need_no_cache() {
        let headers = Headers::unpack_in(Some("/dev/null".into())).unwrap();
        assert!(matches!(headers, Headers::Temporary(_)));
        assert!(headers.path().join("cuda_runtime.h").is_file());
    }
}
