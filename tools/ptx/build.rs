// SPDX-License-Identifier: MIT

//! Sets `VNPU_COMPILER` to a digest of the compiler's sources, so that a cache or another process
//! can tell one build of the compiler from another. Also lists the CUDA headers for `src/cuda.rs`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs};

const HEADERS: &str = "include";

/// All that decides what a source compiles to, apart from clang.
const SOURCES: [&str; 5] = [
    "builtins",
    "include/vnpu/libm",
    "src",
    "../../rust/hw/isa",
    "../../rust/hw/launch.rs",
];

/// The files at or under `path`, in order.
fn files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return Vec::from_iter(path.is_file().then(|| path.into()));
    }
    let entries = fs::read_dir(path).expect("the sources can be listed");
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths.iter().flat_map(|path| files(path)).collect()
}

/// Sets `variable` to a digest of `sources`.
fn set_digest(variable: &str, sources: &[&str]) {
    let mut digest = DefaultHasher::new();
    for source in sources {
        assert!(Path::new(source).exists(), "{source} has moved");
        println!("cargo::rerun-if-changed={source}");
        for path in files(source.as_ref()) {
            (&path, fs::read(&path).expect("the sources can be read")).hash(&mut digest);
        }
    }
    println!("cargo::rustc-env={variable}={:016x}", digest.finish());
}

/// Writes `headers.rs`: an array of each header's name and text.
fn list_headers() {
    let folder = fs::canonicalize(HEADERS).expect("the headers are there");
    let entry = |path: &PathBuf| {
        let name = path.strip_prefix(&folder).expect("it is in the folder");
        format!("({name:?}, include_str!({path:?})),\n")
    };
    let entries: String = files(&folder).iter().map(entry).collect();
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("headers.rs"), format!("[{entries}]")).expect("OUT_DIR can be written");
}

fn main() {
    set_digest("VNPU_COMPILER", &SOURCES);
    set_digest("VNPU_HEADERS", &[HEADERS]);
    list_headers();
}
