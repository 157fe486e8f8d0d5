// SPDX-License-Identifier: MIT

//! Gives the shared library the name that programs record. It changes only with a break of the ABI.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libvnpu.so.0");
}
