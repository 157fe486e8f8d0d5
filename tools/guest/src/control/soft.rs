// SPDX-License-Identifier: MIT

//! Unplugs, plugs and kills soft chips, which needs no help from the host.
//!
//! A soft chip's platform device is its slot. The chip in it is made when the driver is bound, and
//! ends when that is unbound.

use std::fs;
use std::path::Path;

use anyhow::{ensure, Context, Result};

const DRIVER: &str = "/sys/bus/platform/drivers/vnpu";

/// The name of a slot, if whether it holds a chip is as `plugged` says.
fn slot(index: u8, plugged: bool) -> Result<String> {
    let name = format!("vnpu.{index}");
    let exists = Path::new("/sys/bus/platform/devices").join(&name).exists();
    ensure!(exists, "there is no soft chip {index}");
    let is_plugged = Path::new(DRIVER).join(&name).exists();
    ensure!(is_plugged || !plugged, "device {index} is unplugged");
    ensure!(
        plugged || !is_plugged,
        "device {index} is plugged in; unplug it first"
    );
    Ok(name)
}

pub(super) fn unplug(index: u8) -> Result<()> {
    fs::write(format!("{DRIVER}/unbind"), slot(index, true)?).context("cannot unplug the chip")
}

pub(super) fn plug(index: u8) -> Result<()> {
    fs::write(format!("{DRIVER}/bind"), slot(index, false)?).context("the new chip did not start")
}

pub(super) fn kill(index: u8) -> Result<()> {
    let switch = format!("/sys/kernel/debug/{}/kill", slot(index, true)?);
    fs::write(switch, "1").context("cannot kill the chip")
}
