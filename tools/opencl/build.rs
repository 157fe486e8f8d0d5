// SPDX-License-Identifier: MIT

//! Keeps the library loaded once it has been, since its threads outlive the calls that start them.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
