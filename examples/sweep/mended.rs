// SPDX-License-Identifier: MIT

//! `fragile.rs` without its bugs: it recovers from each failure that it can, and reports the rest.
//!
//! ```text
//! tools/vm --machine uml -- vnpu sweep -- target/release/mended
//! ```

mod squares;

use libvnpu::{Device, Result, Vm};
use squares::Squares;

/// Starts afresh, since a failure may have left the queue banned and the buffers spoilt.
fn attempt(vm: &Vm) -> Result<Vec<f32>> {
    let squares = Squares::new(vm)?;
    squares.upload()?;
    squares.compute()?;
    squares.shared.to_vec()
}

fn main() -> anyhow::Result<()> {
    let vm = Device::open_default()?.vm()?;
    let results = match attempt(&vm) {
        Err(error) if !error.is_device_lost() => attempt(&vm)?,
        outcome => outcome?,
    };
    println!("{results:?}");
    Ok(())
}
