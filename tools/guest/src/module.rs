// SPDX-License-Identifier: MIT

//! Loads and unloads vnpu.ko, inside the guest.

use std::ffi::CString;
use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure, Context, Result};
use rustix::io::Errno;
use rustix::system::{delete_module, init_module};

use crate::settings::Chips;

/// Where init keeps the files of a run. Only a guest has it.
pub(crate) const RUN: &str = "/run/vnpu";

fn image() -> Result<Vec<u8>> {
    let path = fs::read_link(format!("{RUN}/vnpu.ko"))?;
    fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
}

/// Loads the modules that vnpu.ko needs, so that a plain insmod of it works.
pub(crate) fn load_dependencies() -> Result<()> {
    let image = image()?;
    let names = dependencies(&image);
    if !names.is_empty() {
        let mut modprobe = Command::new(format!("{RUN}/bin/modprobe"));
        let done = modprobe.arg("--all").args(names).output()?;
        let reason = String::from_utf8_lossy(&done.stderr);
        ensure!(done.status.success(), "{}", reason.trim());
    }
    Ok(())
}

/// Loads the module for these chips, and checks that it took every one of them.
pub(crate) fn load(chips: &Chips) -> Result<()> {
    let parameters = chips.module_parameters();
    init_module(&image()?, &CString::new(parameters.as_str())?)
        .with_context(|| format!("cannot load vnpu.ko with `{parameters}`"))?;
    let nodes = fs::read_dir("/dev/accel").map_or(0, Iterator::count);
    let count = usize::from(chips.count);
    ensure!(nodes == count, "the driver took {nodes} of {count} devices");
    Ok(())
}

/// Unloads the module if it is loaded. The kernel may drop a closed file's reference a moment later.
pub(crate) fn unload() -> Result<()> {
    let mut outcome = Ok(());
    wait_until("vnpu.ko is still in use", || {
        outcome = delete_module(c"vnpu", 0);
        outcome != Err(Errno::WOULDBLOCK)
    })?;
    match outcome {
        Err(Errno::NOENT) => Ok(()),
        outcome => outcome.context("cannot unload vnpu.ko"),
    }
}

/// Waits for a change that the kernel does not announce, and fails with `problem` if it never comes.
pub(crate) fn wait_until(problem: &str, mut done: impl FnMut() -> bool) -> Result<()> {
    const PATIENCE: Duration = Duration::from_secs(60);
    let start = Instant::now();
    while !done() {
        if start.elapsed() > PATIENCE {
            bail!("{problem} after {} s", PATIENCE.as_secs());
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// The names in the `depends` entry of a module's information.
fn dependencies(image: &[u8]) -> Vec<&str> {
    image
        .split(|&byte| byte == 0)
        .find_map(|entry| std::str::from_utf8(entry.strip_prefix(b"depends=")?).ok())
        .map_or_else(Vec::new, |list| list.split_terminator(',').collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dependencies_come_from_the_module_information() {
        let image = b"\x7fELF\0license=GPL\0depends=drm,drm_exec\0name=vnpu\0";
        assert_eq!(dependencies(image), ["drm", "drm_exec"]);
        assert!(dependencies(b"\0depends=\0").is_empty());
    }
}
