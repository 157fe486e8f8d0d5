// SPDX-License-Identifier: MIT

//! The host process behind one PCI device.
//!
//! QEMU hangs or aborts if its connection to a device ends. So the launcher accepts the connection
//! and keeps it open, and when the device's process dies, starts another on it that plays dead.

use std::fs::Permissions;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;

use anyhow::{bail, Context, Result};
use serde_json::{json, Value};
use tempfile::TempDir;

use super::kit::Kit;
use super::session::Event;
use super::Bound;
use crate::settings::Chips;

/// One device, from before QEMU connects to it until it is unplugged.
pub(super) struct Device {
    index: u8,
    program: PathBuf,
    settings: Vec<String>,
    /// The argument of `-device` or `device_add`.
    pub(super) description: Value,
    state: State,
    /// How its process ended, if that was neither asked for nor clean.
    crash: Option<ExitStatus>,
}

enum State {
    /// The socket is in this folder, because QEMU takes only a path.
    Listening { _folder: TempDir },
    Connected {
        process: Bound,
        connection: UnixStream,
        is_dead: bool,
    },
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
    /// Makes the device's socket. `Event::Connected` follows once QEMU has been told of it.
    pub(super) fn listen(
        kit: &Kit,
        chips: &Chips,
        index: u8,
        events: mpsc::Sender<Event>,
    ) -> Result<Self> {
        // Not under $TMPDIR, which may be too long for a socket's address.
        let folder = tempfile::Builder::new()
            .prefix("vnpu-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in("/tmp")?;
        let path = folder.path().join("socket");
        let listener = UnixListener::bind(&path)
            .with_context(|| format!("cannot listen on {}", path.display()))?;
        thread::spawn(move || {
            let connection = listener.accept().map(|(connection, _)| connection);
            events.send(Event::Connected(index, connection))
        });
        Ok(Self {
            index,
            program: kit.device.clone(),
            settings: chips.chip_settings().collect(),
            description: json!({
                "driver": "vfio-user-pci",
                "id": id(index),
                "bus": port_id(index),
                "socket": { "type": "unix", "path": path },
                // After 5 s without a reply QEMU would give the device up, though the host may
                // only be busy. This is the longest wait that it can do, in milliseconds.
                "x-msg-timeout": i32::MAX,
            }),
            state: State::Listening { _folder: folder },
            crash: None,
        })
    }

    /// Starts the chip's process on QEMU's connection.
    pub(super) fn start(&mut self, connection: UnixStream) -> Result<()> {
        self.serve(connection, false)
    }

    fn serve(&mut self, connection: UnixStream, is_dead: bool) -> Result<()> {
        let mut command = Command::new(&self.program);
        command.args(["--fd", "0"]);
        match is_dead {
            true => command.arg("--dead"),
            false => command.args(&self.settings),
        };
        command
            .stdin(OwnedFd::from(connection.try_clone()?))
            .stdout(Stdio::null());
        self.state = State::Connected {
            process: Bound::spawn(command, &[])?,
            connection,
            is_dead,
        };
        Ok(())
    }

    /// Kills the process, and leaves a dead device.
    pub(super) fn kill(&mut self) -> Result<()> {
        if let State::Connected {
            process,
            connection,
            is_dead: false,
        } = &mut self.state
        {
            process.end();
            let connection = connection.try_clone()?;
            self.serve(connection, true)?;
        }
        Ok(())
    }

    /// Leaves a dead device if the process has crashed. Call it whenever a child has ended.
    pub(super) fn watch(&mut self) -> Result<()> {
        let State::Connected {
            process, is_dead, ..
        } = &mut self.state
        else {
            return Ok(());
        };
        let Some(status) = process.0.try_wait()?.filter(|status| !status.success()) else {
            return Ok(());
        };
        self.crash = self.crash.or(Some(status));
        match is_dead {
            // Nothing answers QEMU any more, so the run cannot go on.
            true => self.report_crash(),
            false => self.kill(),
        }
    }

    /// Fails if the process has died without being asked to.
    pub(super) fn check(&mut self) -> Result<()> {
        self.watch()?;
        self.report_crash()
    }

    fn report_crash(&self) -> Result<()> {
        match self.crash {
            Some(status) => bail!("the process of device {} died: {status}", self.index),
            None => Ok(()),
        }
    }
}
