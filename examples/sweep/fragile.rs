// SPDX-License-Identifier: MIT

//! Works for as long as the device does, and has three bugs that `vnpu sweep` finds. `mended.rs` is
//! the same program without them.
//!
//! ```text
//! tools/vm --machine uml -- vnpu sweep --deadline 2 -- target/release/fragile
//! ```

mod squares;

use libvnpu::Device;
use squares::Squares;

fn main() -> anyhow::Result<()> {
    let squares = Squares::new(&Device::open_default()?.vm()?)?;
    let results = squares.shared.as_ptr().cast::<[f32; 4]>();

    while let Err(error) = squares.upload() {
        if error.is_device_lost() {
            eprintln!("{error}");
            break;
        }
        // Bug 1, "stuck": a queue whose job has failed takes no more, so this never succeeds.
    }

    // Bug 2, "wrong": any other error is ignored, and the numbers pass for their squares.
    if squares.compute().is_err_and(|error| error.is_device_lost()) {
        drop(squares);
    }

    // Bug 3, "crashed": after a lost device the buffer has been freed.
    // SAFETY: This holds only while `squares` lives, which is the bug.
    println!("{:?}", unsafe { results.read_volatile() });
    Ok(())
}
