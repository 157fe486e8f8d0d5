// SPDX-License-Identifier: MIT

//! A machine that has been started. This is all that a session sees of either kind.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use anyhow::Result;
use rustix::fs::{memfd_create, MemfdFlags};
use rustix::process::{kill_process_group, Pid, Signal};

use super::{Args, Bound};

/// The launcher's ends of a machine's lines, and its process.
pub(super) struct Running {
    /// Carries the kernel's log.
    pub(super) console: File,
    pub(super) command: UnixStream,
    pub(super) control: UnixStream,
    pub(super) compiler: UnixStream,
    /// QEMU's monitor. User-Mode Linux has none.
    pub(super) monitor: Option<UnixStream>,
    pub(super) process: Process,
}

/// A machine's process, which is killed when this is dropped.
pub(super) struct Process {
    messages: File,
    child: Bound,
}

impl Process {
    /// Starts `command`, which inherits `descriptors`.
    pub(super) fn spawn(mut command: Command, descriptors: &[BorrowedFd<'_>]) -> Result<Self> {
        let messages = File::from(memfd_create("messages", MemfdFlags::CLOEXEC)?);
        command
            .stdin(Stdio::null())
            .stdout(messages.try_clone()?)
            .stderr(messages.try_clone()?);
        let child = Bound::spawn(command, descriptors)?;
        Ok(Self { messages, child })
    }

    /// The last lines that it has printed, which matter only if it failed.
    pub(super) fn messages(&mut self) -> Result<Vec<String>> {
        const SHOWN: usize = 40;
        let mut bytes = Vec::new();
        self.messages.rewind()?;
        self.messages.read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let older = text.lines().count().saturating_sub(SHOWN);
        Ok(text.lines().skip(older).map(str::to_owned).collect())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A child that User-Mode Linux has only just started does not yet die with it. The group's
        // leader has not been reaped, so its id is still ours.
        _ = kill_process_group(Pid::from_child(&self.child.0), Signal::KILL);
    }
}

/// The kernel's command line: what every guest needs, then the `machine`'s words, then the user's.
pub(super) fn kernel_arguments<'a>(args: &'a Args, machine: &[&'a str]) -> String {
    let mut words = vec![
        // Each line carries its priority, and the first oops ends the run.
        "console_msg_format=syslog printk.devkmsg=on oops=panic panic=-1",
        "sysrq_always_enabled hostname=vnpu",
        if args.verbose {
            "loglevel=7"
        } else {
            "loglevel=5"
        },
        if args.kmemleak {
            "kmemleak=on"
        } else {
            "kmemleak=off"
        },
    ];
    words.extend(machine);
    words.extend(args.append.iter().map(String::as_str));
    words.join(" ")
}
