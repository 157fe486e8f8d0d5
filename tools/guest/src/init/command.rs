// SPDX-License-Identifier: MIT

//! Runs the user's command, with its streams carried to and from the host.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::{bail, Context, Result};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{tcsetwinsize, Winsize};

use crate::wire::{read_some, Frame, Kind, Sender, CHUNK};

/// The command, as the launcher describes it.
pub(super) struct Request {
    pub(super) directory: PathBuf,
    pub(super) command: Command,
    terminal: Option<Winsize>,
}

impl Request {
    /// Reads frames up to `Start`.
    pub(super) fn read(port: &File) -> Result<Self> {
        let (mut variables, mut words, mut terminal) = (Vec::new(), Vec::new(), None);
        let directory = loop {
            let frame = Frame::read(port)?;
            match frame.kind {
                Kind::Variable => variables.push(frame.data),
                Kind::Argument => words.push(OsString::from_vec(frame.data)),
                Kind::Window => terminal = frame.window(),
                Kind::Start => break OsString::from_vec(frame.data).into(),
                kind => bail!("unexpected {kind:?} from the launcher"),
            }
        };
        let (program, arguments) = words.split_first().context("no command")?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear();
        for variable in &variables {
            let mut parts = variable
                .splitn(2, |&byte| byte == b'=')
                .map(OsStr::from_bytes);
            command.env(
                parts.next().unwrap_or_default(),
                parts.next().unwrap_or_default(),
            );
        }
        Ok(Self {
            directory,
            command,
            terminal,
        })
    }

    /// Runs the command, ends whatever it left running, and returns its status as a shell would.
    pub(super) fn run(mut self, port: File, sender: &Sender) -> Result<u8> {
        let terminal = match self.terminal {
            Some(size) => Some(attach_terminal(&mut self.command, size)?),
            None => {
                self.command
                    .stdin(Stdio::piped())
                    .stdout(Stdio::piped())
                    .stderr(Stdio::piped());
                self.command.process_group(0);
                None
            }
        };
        let mut child = match self.command.spawn() {
            Ok(child) => child,
            Err(error) => {
                let program = self.command.get_program().to_string_lossy();
                let message = format!("vnpu: cannot run {program}: {error}\n");
                sender.send(Kind::Error, message.as_bytes())?;
                return Ok(if error.kind() == ErrorKind::NotFound {
                    127
                } else {
                    126
                });
            }
        };
        // It holds the terminal's other side, which would keep the output from ever ending.
        drop(self.command);

        let mut outputs = Vec::new();
        let input = match &terminal {
            Some(master) => {
                outputs.push(carry_output(master.try_clone()?, Kind::Output, sender));
                Some(master.try_clone()?)
            }
            None => child.stdin.take().map(OwnedFd::from),
        };
        outputs.extend(
            child
                .stdout
                .take()
                .map(|pipe| carry_output(pipe.into(), Kind::Output, sender)),
        );
        outputs.extend(
            child
                .stderr
                .take()
                .map(|pipe| carry_output(pipe.into(), Kind::Error, sender)),
        );
        carry_input(port, input.context("no standard input")?, terminal, sender);

        let status = reap_until_end(&child)?;
        for output in outputs {
            output.join().ok().context("cannot carry the output")??;
        }
        Ok(status)
    }
}

/// Gives the command a new session on a new terminal, and returns that terminal's master side.
fn attach_terminal(command: &mut Command, size: Winsize) -> Result<OwnedFd> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags)?;
    pty::unlockpt(&master)?;
    tcsetwinsize(&master, size)?;
    let peer = pty::ioctl_tiocgptpeer(&master, flags)?;
    command
        .stdin(peer.try_clone()?)
        .stdout(peer.try_clone()?)
        .stderr(peer.try_clone()?);
    // SAFETY: The closure makes two system calls, and neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(move || {
            process::setsid()?;
            Ok(process::ioctl_tiocsctty(&peer)?)
        });
    }
    Ok(master)
}

fn carry_output(stream: OwnedFd, kind: Kind, sender: &Sender) -> JoinHandle<io::Result<()>> {
    let (stream, sender) = (File::from(stream), sender.clone());
    thread::spawn(move || {
        let mut buffer = vec![0; CHUNK];
        loop {
            match read_some(&stream, &mut buffer) {
                [] => return Ok(()),
                data => sender.send(kind, data)?,
            }
        }
    })
}

/// Feeds the command's input and resizes its terminal. Both threads end with the guest.
fn carry_input(port: File, input: OwnedFd, terminal: Option<OwnedFd>, sender: &Sender) {
    let (arrived, chunks) = mpsc::channel();
    thread::spawn(move || {
        while let Ok(frame) = Frame::read(&port) {
            // Either fails only once the command has stopped listening.
            match (frame.kind, &terminal, frame.window()) {
                (Kind::Window, Some(master), Some(size)) => _ = tcsetwinsize(master, size),
                (Kind::Input, ..) => _ = arrived.send(frame.data),
                _ => {}
            }
        }
    });
    let (mut input, sender) = (File::from(input), sender.clone());
    thread::spawn(move || {
        while sender.send(Kind::WantInput, &[]).is_ok() {
            let data: Vec<u8> = chunks.recv().unwrap_or_default();
            if data.is_empty() || input.write_all(&data).is_err() {
                break;
            }
        }
    });
}

/// Reaps orphans until the command ends, then kills and reaps every other process.
fn reap_until_end(child: &Child) -> Result<u8> {
    let mut status = None;
    loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, ended))) if pid == Pid::from_child(child) && status.is_none() => {
                let by_signal = ended.terminating_signal().map(|signal| 128 + signal);
                status = ended.exit_status().or(by_signal).map(|status| status as u8);
                // To kill(2), the group of process 1 means every process but the caller. This is
                // the guest's process 1, so they are all the command's. There may be none.
                _ = process::kill_process_group(Pid::INIT, Signal::KILL);
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(Errno::CHILD) => return status.context("the command vanished"),
            Err(error) => return Err(error.into()),
        }
    }
}
