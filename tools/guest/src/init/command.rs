// SPDX-License-Identifier: MIT

//! Runs the user's command, with its streams carried to and from the host.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{bail, Context, Result};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{tcsetwinsize, Winsize};

use crate::wire::{read_some, Frame, Kind, Sender, CHUNK};

/// How long killed processes get to die, and their last output to leave. Some hang for good.
const DYING: Duration = Duration::from_secs(2);

/// What ends the wait for the command.
enum End {
    /// Every process is gone, and all output is sent.
    Exited(Result<u8>),
    /// The launcher has given up on it.
    Stop,
}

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
    /// There is none if the launcher stopped it.
    pub(super) fn run(mut self, port: File, sender: &Sender) -> Result<Option<u8>> {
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
                let is_missing = error.kind() == ErrorKind::NotFound;
                return Ok(Some(if is_missing { 127 } else { 126 }));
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
        let (pid, (end, ended)) = (Pid::from_child(&child), mpsc::channel());
        let input = carry_input(input.context("no standard input")?, sender);
        obey(port, pid, input, terminal, end.clone(), sender.clone());
        thread::spawn(move || {
            let status = reap_until_end(pid).and_then(|status| {
                for output in outputs {
                    output.join().ok().context("cannot carry the output")??;
                }
                Ok(status)
            });
            end.send(End::Exited(status))
        });
        match ended.recv()? {
            End::Exited(status) => status.map(Some),
            End::Stop => {
                kill_all();
                _ = ended.recv_timeout(DYING);
                Ok(None)
            }
        }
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

/// Acts on the launcher's frames, in a thread that ends with the guest. `command` leads a process group.
fn obey(
    port: File,
    command: Pid,
    input: mpsc::Sender<Vec<u8>>,
    terminal: Option<OwnedFd>,
    end: mpsc::Sender<End>,
    sender: Sender,
) {
    thread::spawn(move || {
        while let Ok(frame) = Frame::read(&port) {
            // Each fails only once the command has stopped listening, or has ended.
            match (frame.kind, &frame.data[..]) {
                (Kind::Input, _) => _ = input.send(frame.data),
                (Kind::Window, _) => {
                    if let (Some(master), Some(size)) = (&terminal, frame.window()) {
                        _ = tcsetwinsize(master, size);
                    }
                }
                (Kind::Signal, &[number]) => {
                    if let Some(signal) = Signal::from_named_raw(number.into()) {
                        _ = process::kill_process_group(command, signal);
                    }
                }
                (Kind::ShowBlocked, _) => {
                    // 7 raises the console's log level, and w lists the tasks.
                    for key in ["7", "w"] {
                        _ = fs::write("/proc/sysrq-trigger", key);
                    }
                }
                (Kind::Stop, _) => {
                    _ = end.send(End::Stop);
                    _ = sender.send(Kind::Stopping, &[]);
                }
                _ => {}
            }
        }
    });
}

/// Feeds the command's input. It asks the launcher for each chunk, and takes it from the channel.
fn carry_input(input: OwnedFd, sender: &Sender) -> mpsc::Sender<Vec<u8>> {
    let (arrived, chunks) = mpsc::channel();
    let (mut input, sender) = (File::from(input), sender.clone());
    thread::spawn(move || {
        while sender.send(Kind::WantInput, &[]).is_ok() {
            let data: Vec<u8> = chunks.recv().unwrap_or_default();
            if data.is_empty() || input.write_all(&data).is_err() {
                break;
            }
        }
    });
    arrived
}

/// To kill(2), the group of process 1 means every process but the caller. This is the guest's
/// process 1, so they are all the command's. There may be none.
fn kill_all() {
    _ = process::kill_process_group(Pid::INIT, Signal::KILL);
}

/// Reaps orphans until the command ends, then kills and reaps every other process.
fn reap_until_end(command: Pid) -> Result<u8> {
    let mut status = None;
    loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, ended))) if pid == command && status.is_none() => {
                let by_signal = ended.terminating_signal().map(|signal| 128 + signal);
                status = ended.exit_status().or(by_signal).map(|status| status as u8);
                kill_all();
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(Errno::CHILD) => return status.context("the command vanished"),
            Err(error) => return Err(error.into()),
        }
    }
}
