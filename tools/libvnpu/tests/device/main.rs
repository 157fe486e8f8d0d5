// SPDX-License-Identifier: MIT

//! The library on a real device. These run one at a time, as root, in a guest with two devices.

mod child;
mod failures;
mod forks;
mod kernels;
mod memory;
mod queues;
mod sites;
mod support;
mod user_queues;
mod visibility;

#[path = "../../examples/add.rs"]
mod add;
#[path = "../../examples/two_devices.rs"]
mod two_devices;

use anyhow::Result;

#[test]
#[ignore = "needs a device"]
fn the_examples_run() -> Result<()> {
    add::main()?;
    two_devices::main()?;
    Ok(())
}
