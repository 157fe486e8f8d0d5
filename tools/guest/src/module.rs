// SPDX-License-Identifier: MIT

//! Loads and unloads vnpu.ko, inside the guest.

use std::ffi::CString;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure, Context, Result};
use rustix::io::Errno;
use rustix::system::{delete_module, init_module};

/// Where init keeps the files of a run. Only a guest has it.
pub(crate) const RUN: &str = "/run/vnpu";

/// Loads the module's dependencies, then the module.
pub(crate) fn load(path: &Path, parameters: &str) -> Result<()> {
    let image = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut missing = dependencies(&image);
    missing.retain(|name| !Path::new("/sys/module").join(name).exists());
    if !missing.is_empty() {
        let modprobe = Command::new(format!("{RUN}/bin/modprobe"))
            .arg("--all")
            .args(&missing)
            .output()?;
        let reason = String::from_utf8_lossy(&modprobe.stderr);
        ensure!(modprobe.status.success(), "{}", reason.trim());
    }
    init_module(&image, &CString::new(parameters)?)
        .with_context(|| format!("cannot load {} with `{parameters}`", path.display()))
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
