// SPDX-License-Identifier: MIT

//! Turns the tables that the C headers include into macro calls, and sets how the library links.

use std::path::Path;
use std::{env, fs};

fn main() {
    let out = env::var("OUT_DIR").expect("cargo sets OUT_DIR");
    for table in ["errors", "attributes"] {
        let path = format!("../ptx/include/vnpu/{table}.def");
        println!("cargo::rerun-if-changed={path}");
        let rows = fs::read_to_string(path).expect("the table can be read");
        let call = format!("{table}! {{\n{rows}}}\n");
        fs::write(Path::new(&out).join(format!("{table}.rs")), call).expect("OUT_DIR is writable");
    }
    // Its threads outlive the calls that start them, so it stays loaded. A program that is linked
    // with it records a name that no real GPU's library has.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete,-soname,libvnpu_cuda.so");
}
