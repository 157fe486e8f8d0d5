// SPDX-License-Identifier: MIT

//! CUDA in a guest: the library under the names that programs look for.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{env, fs, io};

use crate::module::RUN;

/// The library's own name, beside the `vnpu` program.
pub const LIBRARY: &str = "libvnpu_cuda.so";

/// The folder that is first on a guest's `LD_LIBRARY_PATH`.
pub(crate) fn folder() -> String {
    format!("{RUN}/cuda")
}

pub(crate) fn start_in_guest() -> io::Result<()> {
    link_libraries(
        &env::current_exe()?.with_file_name(LIBRARY),
        folder().as_ref(),
    )
}

/// Makes `folder`, with links to `library` under each of its names.
pub fn link_libraries(library: &Path, folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    // libcudart has no name with a version: a program that asks for one was built with NVIDIA's
    // headers, whose structures are laid out differently.
    let names = [LIBRARY, "libcuda.so", "libcuda.so.1", "libcudart.so"];
    names
        .iter()
        .try_for_each(|name| symlink(library, folder.join(name)))
}
