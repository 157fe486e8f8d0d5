// SPDX-License-Identifier: MIT

//! Records in a tracefs instance of its own, so that it disturbs no other tracer.

use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitCode, ExitStatus};

use anyhow::{anyhow, ensure, Context, Error, Result};
use rustix::process::{kill_process, Pid, Signal};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use vnpu_guest::signals::with_hangup;

const TRACEFS: &str = "/sys/kernel/tracing";

struct Instance(PathBuf);

fn explain(error: io::Error) -> Error {
    let advice = match error.kind() {
        ErrorKind::PermissionDenied => "permission denied; only root may trace".into(),
        ErrorKind::NotFound => format!("run `mount -t tracefs none {TRACEFS}`"),
        _ => error.to_string(),
    };
    anyhow!("cannot use {TRACEFS}: {advice}")
}

impl Instance {
    fn new() -> Result<Self> {
        ensure!(
            Path::new("/sys/module/vnpu").exists(),
            "the module is not loaded; trace in a guest: vnpu vm -- vnpu trace -- COMMAND"
        );
        let folder = PathBuf::from(format!("{TRACEFS}/instances/vnpu-{}", process::id()));
        fs::create_dir(&folder).map_err(explain)?;
        Ok(Self(folder))
    }

    fn set(&self, name: &str, value: &str) -> Result<()> {
        fs::write(self.0.join(name), value).with_context(|| format!("cannot set tracefs's {name}"))
    }

    /// The events that found the buffer full.
    fn lost(&self) -> Result<u64> {
        let mut lost = 0;
        for processor in fs::read_dir(self.0.join("per_cpu"))? {
            let text = fs::read_to_string(processor?.path().join("stats"))?;
            let count = text
                .lines()
                .find_map(|it| it.strip_prefix("dropped events: "));
            lost += count.map_or(Ok(0), str::parse)?;
        }
        Ok(lost)
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.0) {
            eprintln!("vnpu: cannot remove {}: {error}", self.0.display());
        }
    }
}

fn run(words: &[OsString], mut signals: Signals) -> io::Result<ExitStatus> {
    let mut child = Command::new(&words[0]).args(&words[1..]).spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        // The terminal has sent SIGINT to the command too.
        if signals.wait().any(|it| it == SIGHUP || it == SIGTERM) {
            kill_process(Pid::from_child(&child), Signal::TERM)?;
        }
    }
}

/// Runs a command, and returns the events and its exit status.
pub fn command(words: &[OsString], buffer_mb: u16) -> Result<(Vec<u8>, ExitCode)> {
    // From here on a signal ends only the command, so that the trace is kept and the instance goes.
    let signals = Signals::new(with_hangup([SIGCHLD, SIGINT, SIGTERM]))?;
    let instance = Instance::new()?;
    instance.set("trace_clock", "mono")?;
    instance.set("options/overwrite", "0")?;
    instance.set("buffer_size_kb", &(u32::from(buffer_mb) << 10).to_string())?;
    instance.set("events/vnpu/enable", "1")?;

    // The events are read afterwards, since formatting them would take time from the command.
    let status = run(words, signals);
    let status = status.with_context(|| format!("cannot run {}", words[0].display()))?;
    instance.set("tracing_on", "0")?;
    if !fs::read(instance.0.join("events/vnpu/enable")).is_ok_and(|state| state == b"1\n") {
        eprintln!("vnpu: the module was unloaded meanwhile, which made the kernel drop the events");
    }
    let lost = instance.lost().context("cannot count the lost events")?;
    if lost > 0 {
        eprintln!("vnpu: {lost} late events did not fit in the buffer; raise --buffer-mb");
    }
    let text = fs::read(instance.0.join("trace")).map_err(explain)?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok((text, ExitCode::from(code.unwrap_or(1) as u8)))
}
