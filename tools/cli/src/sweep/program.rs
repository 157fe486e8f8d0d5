// SPDX-License-Identifier: MIT

//! Runs the command that is being swept, and compares its outputs.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use rustix::event::{poll, PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;
use rustix::process::{kill_process_group, pidfd_open, Pid, PidfdFlags, Signal};
use signal_hook::consts::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGINT, SIGSEGV, SIGTERM};
use vnpu_guest::signals::with_hangup;

use crate::plain;
use crate::units::bytes;

/// How much more than a clean run a run may print. An endless loop could fill the guest's memory.
const FLOOD: u64 = 64 << 20;
/// The time between two looks at a run.
const TICK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 10_000_000,
};
/// The most characters of a line of the command's that a report quotes.
const QUOTED: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Status(i32),
    Signal(i32),
    /// It was killed at this deadline.
    Overdue(Duration),
    Flooded,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Status(status) => write!(f, "ended with status {status}"),
            Self::Signal(number) => match signal_hook::low_level::signal_name(number) {
                Some(name) => write!(f, "died of {name}"),
                None => write!(f, "died of signal {number}"),
            },
            Self::Overdue(time) => write!(f, "had not ended after {:.1} s", time.as_secs_f64()),
            Self::Flooded => write!(f, "printed {} more than a clean run", bytes(FLOOD)),
        }
    }
}

/// A run that has ended.
pub struct Run {
    pub ending: Ending,
    pub time: Duration,
    output: File,
    errors: File,
}

fn from_start(mut file: &File) -> io::Result<BufReader<&File>> {
    file.rewind()?;
    Ok(BufReader::new(file))
}

fn size(files: [&File; 2]) -> io::Result<u64> {
    files.iter().map(|file| Ok(file.metadata()?.len())).sum()
}

fn quote(line: &[u8]) -> String {
    let text: String = String::from_utf8_lossy(line)
        .trim_end()
        .chars()
        .take(QUOTED)
        .collect();
    plain::line(&text)
}

impl Run {
    /// Where its standard output first differs from that of `other`, in words.
    pub fn first_difference(&self, other: &Self) -> Result<Option<String>> {
        let mut readers = [from_start(&self.output)?, from_start(&other.output)?];
        for number in 1u64.. {
            let mut lines = [Vec::new(), Vec::new()];
            for (reader, line) in readers.iter_mut().zip(&mut lines) {
                reader.read_until(b'\n', line)?;
            }
            if lines[0] != lines[1] {
                let [is, was] = lines.map(|line| quote(&line));
                return Ok(Some(format!(
                    "line {number} of its output is `{is}`, not `{was}`"
                )));
            }
            if lines[0].is_empty() {
                break;
            }
        }
        Ok(None)
    }

    /// The last line of its standard error, as the end of a sentence. Empty if there is none.
    pub fn last_words(&self) -> Result<String> {
        let (mut file, mut tail) = (&self.errors, Vec::new());
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(4096)))?;
        file.read_to_end(&mut tail)?;
        let last = tail.trim_ascii().rsplit(|&byte| byte == b'\n').next();
        let last = last.filter(|line| !line.is_empty());
        Ok(last.map_or(String::new(), |line| format!(", after: {}", quote(line))))
    }

    /// Copies all that it printed to standard error.
    pub fn show(&self) -> Result<()> {
        for file in [&self.output, &self.errors] {
            io::copy(&mut from_start(file)?, &mut io::stderr())?;
        }
        Ok(())
    }
}

/// A process that leads a group of its own.
struct Group(Child);

impl Group {
    fn start(command: &mut Command) -> Result<Self> {
        let child = command.process_group(0).spawn();
        let failure = || format!("cannot run {}", command.get_program().display());
        child.map(Self).with_context(failure)
    }

    /// Kills what is left of it. The leader has not been waited for, so its ID is still ours.
    fn end(mut self) -> Result<Ending> {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let status = self.0.wait()?;
        // A shell passes on the death of its child as 128 and the signal.
        let crashes = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV];
        Ok(match status.code() {
            Some(code) if crashes.contains(&(code - 128)) => Ending::Signal(code - 128),
            Some(code) => Ending::Status(code),
            None => Ending::Signal(status.signal().unwrap_or_default()),
        })
    }
}

pub struct Program {
    command: Vec<OsString>,
    /// The bus address of the device that it is to use.
    device: String,
    interrupted: Arc<AtomicBool>,
}

impl Program {
    /// From here on, a signal to end makes the run in progress fail.
    pub fn new(command: &[OsString], device: &str) -> Result<Self> {
        let interrupted = Arc::new(AtomicBool::new(false));
        for signal in with_hangup([SIGINT, SIGTERM]) {
            signal_hook::flag::register(signal, interrupted.clone())?;
        }
        Ok(Self {
            command: command.to_vec(),
            device: device.into(),
            interrupted,
        })
    }

    /// Runs `command` until it ends, or until `tick` says why it must.
    fn supervise(
        &self,
        command: &mut Command,
        mut tick: impl FnMut() -> Result<Option<Ending>>,
    ) -> Result<Ending> {
        let group = Group::start(command.env("VNPU_DEVICE", &self.device))?;
        let mut watch = || {
            let leader = pidfd_open(Pid::from_child(&group.0), PidfdFlags::empty())?;
            let mut ended = [PollFd::new(&leader, PollFlags::IN)];
            loop {
                ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted");
                if retry_on_intr(|| poll(&mut ended, Some(&TICK)))? > 0 {
                    return Ok(None);
                }
                if let Some(ending) = tick()? {
                    return Ok(Some(ending));
                }
            }
        };
        let (cut_short, own) = (watch(), group.end());
        cut_short?.map_or(own, Ok)
    }

    /// Runs the command once, and calls `follow` often meanwhile.
    pub fn run(
        &self,
        deadline: Option<Duration>,
        clean: Option<&Run>,
        mut follow: impl FnMut() -> Result<()>,
    ) -> Result<Run> {
        let (output, errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let usual = clean.map(|it| size([&it.output, &it.errors])).transpose()?;
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).stdin(Stdio::null());
        command
            .stdout(output.try_clone()?)
            .stderr(errors.try_clone()?);
        let start = Instant::now();
        let ending = self.supervise(&mut command, || {
            follow()?;
            let printed = size([&output, &errors])?;
            let flooded = usual.is_some_and(|usual| printed > usual + FLOOD);
            let overdue = deadline.filter(|&time| start.elapsed() > time);
            Ok(overdue
                .map(Ending::Overdue)
                .or(flooded.then_some(Ending::Flooded)))
        })?;
        Ok(Run {
            ending,
            time: start.elapsed(),
            output,
            errors,
        })
    }

    /// Whether the shell command `check` accepts the output of `run`.
    pub fn passes(&self, check: &OsStr, run: &Run, deadline: Option<Duration>) -> Result<bool> {
        (&run.output).rewind()?;
        let mut shell = Command::new("sh");
        shell
            .arg("-c")
            .arg(check)
            .stdin(run.output.try_clone()?)
            .stdout(Stdio::null());
        let start = Instant::now();
        let ending = self.supervise(&mut shell, || {
            let is_overdue = deadline.is_some_and(|time| start.elapsed() > time);
            ensure!(
                !is_overdue,
                "the command of --check has outlived the deadline"
            );
            Ok(None)
        })?;
        Ok(ending == Ending::Status(0))
    }
}
