// SPDX-License-Identifier: MIT

//! The host's side of the command: its description, its standard streams and its terminal.

use std::collections::HashMap;
use std::env;
use std::ffi::OsString;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, stderr, stdin, stdout, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{poll, PollFd, PollFlags};
use rustix::io::retry_on_intr;
use rustix::process::getpgrp;
use rustix::termios::{tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr, OptionalActions, Termios};

use super::kit::Kit;
use super::session::Event;
use super::Args;
use crate::module::RUN;
use crate::wire::{read_some, Frame, Kind, Sender, CHUNK};

/// Whether the command gets a terminal, which would merge and alter redirected streams.
pub(super) fn interactive() -> bool {
    stdin().is_terminal() && stdout().is_terminal() && stderr().is_terminal()
}

/// Whether standard input is a terminal that another job has. To read it or to set its modes would
/// stop the launcher.
fn in_background() -> bool {
    tcgetpgrp(stdin()).is_ok_and(|group| group != getpgrp())
}

/// A standard stream that waits even if another of its holders has made it non-blocking.
struct Blocking<T>(T);

impl<T: AsFd> Blocking<T> {
    fn wait(&self, ready: PollFlags) -> io::Result<()> {
        retry_on_intr(|| poll(&mut [PollFd::new(&self.0, ready)], None))?;
        Ok(())
    }
}

impl Read for Blocking<File> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            // Not in read(2): the job may be sent to the background while it waits.
            self.wait(PollFlags::IN)?;
            if in_background() {
                // No signal announces that a running job has come to the foreground.
                thread::sleep(Duration::from_millis(100));
                continue;
            }
            match self.0.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
        }
    }
}

impl<T: AsFd + Write> Write for Blocking<T> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(data) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.wait(PollFlags::OUT)?,
                result => return result,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Prints a line on standard error. If that is closed, there is nobody left to tell.
pub(super) fn say(line: impl Display) {
    _ = Blocking(stderr()).write_all(format!("{line}\n").as_bytes());
}

/// Tells the guest the size of the user's terminal, if the command has one.
pub(super) fn send_window(sender: &Sender) -> Result<()> {
    if interactive() {
        sender.send_window(tcgetwinsize(stdout())?)?;
    }
    Ok(())
}

/// Tells the guest what to run, where, and with which variables.
pub(super) fn send_command(
    sender: &Sender,
    args: &Args,
    kit: &Kit,
    directory: &Path,
) -> Result<()> {
    for (name, value) in environment(args, kit) {
        sender.send(
            Kind::Variable,
            &[name.as_bytes(), value.as_bytes()].join(&b'='),
        )?;
    }
    let shell = [env::var_os("SHELL").unwrap_or_else(|| "/bin/sh".into())];
    for word in if args.command.is_empty() {
        &shell[..]
    } else {
        &args.command
    } {
        sender.send(Kind::Argument, word.as_bytes())?;
    }
    send_window(sender)?;
    Ok(sender.send(Kind::Start, directory.as_os_str().as_bytes())?)
}

fn environment(args: &Args, kit: &Kit) -> HashMap<OsString, OsString> {
    let mut path = OsString::from(format!("{RUN}/bin:"));
    path.push(env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into()));
    let mut libraries = OsString::from(crate::cuda::folder());
    if let Some(own) = env::var_os("LD_LIBRARY_PATH").filter(|own| !own.is_empty()) {
        libraries.extend([":".into(), own]);
    }
    // These name folders that the guest could not write to.
    let mut variables: HashMap<_, _> = env::vars_os()
        .filter(|(name, _)| name != "TMPDIR" && name != "XDG_RUNTIME_DIR")
        .collect();
    for (name, value) in [
        ("PATH", path),
        ("LD_LIBRARY_PATH", libraries),
        ("OCL_ICD_VENDORS", crate::opencl::vendors().into()),
        ("VNPU_BACKEND", args.backend().to_string().into()),
        ("VNPU_KERNEL", args.kernel.name().into()),
        ("VNPU_MACHINE", args.machine.name().into()),
        ("VNPU_MODULE", kit.module.clone().into()),
        (
            "VNPU_MODULE_PARAMS",
            args.chips().module_parameters().into(),
        ),
    ] {
        variables.insert(name.into(), value);
    }
    variables
}

/// Carries the command's streams, and makes events of the port's other frames and of its end.
pub(super) fn carry(port: UnixStream, sender: Sender, events: mpsc::Sender<Event>) -> Result<()> {
    // Unbuffered, so that no more input is taken than the guest asked for, and output keeps its order.
    let mut input = Blocking(File::from(stdin().as_fd().try_clone_to_owned()?));
    let mut output = Blocking(File::from(stdout().as_fd().try_clone_to_owned()?));

    let (want, wanted) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; CHUNK];
        wanted
            .iter()
            .try_for_each(|()| sender.send(Kind::Input, read_some(&mut input, &mut buffer)))
    });
    thread::spawn(move || {
        let mut has_failed = false;
        while let Ok(frame) = Frame::read(&port) {
            let written: io::Result<()> = match frame.kind {
                // The run is ending, and the frames that tell how it ends come after these.
                Kind::Output | Kind::Error if has_failed => Ok(()),
                Kind::Output => output.write_all(&frame.data),
                Kind::Error => Blocking(stderr()).write_all(&frame.data),
                Kind::WantInput => want.send(()).or(Ok(())),
                _ => events.send(Event::Guest(frame)).or(Ok(())),
            };
            if let Err(error) = written {
                has_failed = true;
                events.send(Event::OutputFailed(error))?;
            }
        }
        events.send(Event::Closed)
    });
    Ok(())
}

/// Passes every key to the guest's terminal, until dropped.
pub(super) struct RawMode(Termios);

impl RawMode {
    /// `None` unless the command has a terminal, and the launcher is in the foreground.
    pub(super) fn enter() -> Result<Option<Self>> {
        if !interactive() || in_background() {
            return Ok(None);
        }
        let saved = tcgetattr(stdin())?;
        let mut raw = saved.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Drain, &raw)?;
        Ok(Some(Self(saved)))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // A shell that has taken the terminal back has set its own modes.
        if !in_background() {
            // It fails only if the terminal is gone.
            _ = tcsetattr(stdin(), OptionalActions::Drain, &self.0);
        }
    }
}
