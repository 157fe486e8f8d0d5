// SPDX-License-Identifier: MIT

//! A folder that is laid out as CUDA's toolkit is, for builds that ask for `CUDA_HOME`.
//!
//! It is in the cache and on no search path, so it hides no real GPU's libraries.

use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{symlink, PermissionsExt};
use std::path::PathBuf;

use anyhow::{bail, Context, Result};
use vnpu_ptx::cuda::Headers;

use crate::path::beside;

const NVCC: &str = "#!/bin/sh\nexec \"$(dirname \"$(readlink -f \"$0\")\")/vnpu\" nvcc \"$@\"\n";

/// Makes the folder for this copy of vnpu, unless it is there, and returns it.
pub fn folder() -> Result<PathBuf> {
    let Headers::Cached(headers) = Headers::unpack()? else {
        bail!("cannot write to the cache; set XDG_CACHE_HOME to a folder of yours");
    };
    let (program, mut digest) = (std::env::current_exe()?, DefaultHasher::new());
    program.hash(&mut digest);
    let folder = headers.with_file_name(format!("{:016x}", digest.finish()));
    if folder.exists() {
        return Ok(folder);
    }
    // It appears whole, since a parallel build may ask for it many times at once.
    let new = tempfile::tempdir_in(headers.join(".."))?;
    symlink(&headers, new.path().join("include"))?;
    vnpu_guest::cuda::link_libraries(
        &beside(vnpu_guest::cuda::LIBRARY)?,
        &new.path().join("lib64"),
    )?;
    let bin = new.path().join("bin");
    fs::create_dir(&bin)?;
    symlink(program, bin.join("vnpu"))?;
    fs::write(bin.join("nvcc"), NVCC)?;
    fs::set_permissions(bin.join("nvcc"), Permissions::from_mode(0o755))?;
    match fs::rename(&new, &folder) {
        Err(error) if !folder.exists() => {
            Err(error).context(format!("cannot make {}", folder.display()))
        }
        _ => Ok(folder),
    }
}
