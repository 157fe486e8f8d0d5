// SPDX-License-Identifier: MIT

//! The host process behind one PCI device.

use std::fs::Permissions;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{ensure, Context, Result};
use serde_json::{json, Value};
use tempfile::TempDir;

use super::kit::Kit;
use super::Bound;
use crate::settings::Chips;

/// A running `vnpu-device`.
pub(super) struct Device(Bound);

/// Where a device waits for QEMU, which takes only a path. Drop it once QEMU has connected.
pub(super) struct Socket {
    /// The argument of `-device` or `device_add`.
    pub(super) description: Value,
    _folder: TempDir,
}

/// QEMU's name for a device.
pub(super) fn id(index: u8) -> String {
    format!("npu{index}")
}

/// QEMU's name for the root port above a device.
pub(super) fn port_id(index: u8) -> String {
    format!("port{index}")
}

impl Device {
    /// Starts the process, and returns once it listens.
    pub(super) fn start(kit: &Kit, chips: &Chips, index: u8) -> Result<(Self, Socket)> {
        // Not under $TMPDIR, which may be too long for a socket's address.
        let folder = tempfile::Builder::new()
            .prefix("vnpu-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in("/tmp")?;
        let path = folder.path().join("socket");
        let mut command = Command::new(&kit.device);
        command
            .arg("--socket")
            .arg(&path)
            .args(chips.chip_settings());
        command.stdin(Stdio::null()).stdout(Stdio::piped());
        let mut process = Bound::spawn(command, &[])?;

        let mut line = String::new();
        BufReader::new(process.0.stdout.take().context("no pipe")?).read_line(&mut line)?;
        ensure!(line.trim() == "ready", "vnpu-device did not start");
        let description = json!({
            "driver": "vfio-user-pci",
            "id": id(index),
            "bus": port_id(index),
            "socket": { "type": "unix", "path": path },
        });
        Ok((
            Self(process),
            Socket {
                description,
                _folder: folder,
            },
        ))
    }

    /// The status of a process that has died badly.
    pub(super) fn crash(&mut self) -> Option<ExitStatus> {
        self.0
             .0
            .try_wait()
            .ok()
            .flatten()
            .filter(|status| !status.success())
    }
}
