// SPDX-License-Identifier: MIT

//! Sets `VNPU_COMPILER` to a digest of the compiler's sources, so that a cache or another process
//! can tell one build of the compiler from another.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

/// All that decides what a source compiles to, apart from clang.
const SOURCES: [&str; 4] = [
    "builtins",
    "src",
    "../../rust/hw/isa",
    "../../rust/hw/launch.rs",
];

fn add(path: &Path, digest: &mut DefaultHasher) {
    if path.is_dir() {
        let entries = fs::read_dir(path).expect("the sources can be listed");
        let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        paths.sort();
        paths.iter().for_each(|path| add(path, digest));
    } else if path.is_file() {
        (path, fs::read(path).expect("the sources can be read")).hash(digest);
    }
}

fn main() {
    let mut digest = DefaultHasher::new();
    for source in SOURCES {
        assert!(Path::new(source).exists(), "{source} has moved");
        println!("cargo::rerun-if-changed={source}");
        add(source.as_ref(), &mut digest);
    }
    println!("cargo::rustc-env=VNPU_COMPILER={:016x}", digest.finish());
}
