// SPDX-License-Identifier: MIT

//! `vnpu check`: runs a command with the kernel checker on, and reports what that found.
//!
//! The checker runs inside the command's processes, and writes to a [`journal`]. Here
//! `suppressions` sets aside the findings that the user knows of, and `report` prints the others.

mod report;
mod suppressions;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use rustix::process::{kill_process, Pid, Signal};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use vnpu_check::{journal, Check, Checks};
use vnpu_guest::signals::with_hangup;

use report::Report;
use suppressions::Suppressions;

const EXAMPLES: &str = "Examples:
  vnpu check -- ./my-program
  vnpu check --checks races,sync --suppressions known.txt -- python3 train.py
  vnpu check --leaks --json -- ./my-program > findings.json";

/// Run an OpenCL, CUDA or libvnpu program, and find the bugs in its kernels.
///
/// The report goes to standard error when the command has ended. The status is 1 if there is a
/// finding, and otherwise the command's.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// What to look for, of: memory, races, uninitialised, sync, leaks
    #[arg(long, value_name = "CHECK,...", default_value_t)]
    checks: Checks,
    /// Also look for device memory that is never freed
    #[arg(long)]
    leaks: bool,
    /// Leave out the findings that this file names, each in a line `KIND KERNEL [FILE[:LINE]]`
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
    /// Print the report as JSON, on standard output. The command's own goes to standard error
    #[arg(long)]
    json: bool,
    /// Write the report to this file, and leave the command's output as it is
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Run nothing, and report on the journal that standard input holds. The pytest plug-in does this
    #[arg(long, hide = true, conflicts_with = "command")]
    journal: bool,
    /// The command. Its children are checked too
    #[arg(last = true, required_unless_present = "journal")]
    command: Vec<OsString>,
}

impl Args {
    /// Runs the command. Returns the journal, and the status that a shell would give.
    fn run_command(&self) -> Result<(Vec<u8>, u8)> {
        let file = tempfile::NamedTempFile::new().context("cannot make a file for the findings")?;
        let checks = match self.leaks {
            true => self.checks.with(Check::Leaks),
            false => self.checks,
        };
        let mut command = Command::new(&self.command[0]);
        command
            .args(&self.command[1..])
            .env(journal::FILE_VARIABLE, file.path())
            .env(journal::CHECKS_VARIABLE, checks.to_string());
        if self.json && self.output.is_none() {
            command.stdout(io::stderr());
        }

        // A command that hangs and has to be ended still gets its report. The terminal sends
        // SIGINT and SIGQUIT to the command itself.
        let mut signals = Signals::new(with_hangup([SIGCHLD, SIGINT, SIGQUIT, SIGTERM]))?;
        let failure = || format!("cannot run {}", self.command[0].display());
        let mut child = command.spawn().with_context(failure)?;
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            let passed = signals.wait().filter(|it| [SIGHUP, SIGTERM].contains(it));
            for signal in passed.filter_map(Signal::from_named_raw) {
                // The child has not been waited for, so its ID is still its own.
                _ = kill_process(Pid::from_child(&child), signal);
            }
        };
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        let journal = fs::read(&file).context("cannot read the findings")?;
        Ok((journal, code.unwrap_or(1) as u8))
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    // Both come first, so that a bad path does not waste the run.
    let suppressions = Suppressions::read(&args.suppressions)?;
    let mut out: Box<dyn Write> = match &args.output {
        Some(path) => Box::new(
            File::create(path).with_context(|| format!("cannot write {}", path.display()))?,
        ),
        None if args.json => Box::new(io::stdout()),
        None => Box::new(io::stderr()),
    };
    let (journal, status) = if args.journal {
        let mut journal = Vec::new();
        io::stdin().read_to_end(&mut journal)?;
        (journal, 0)
    } else {
        args.run_command()?
    };

    let report = Report::new(journal::read(&journal), &suppressions, status);
    let text = match args.json {
        true => crate::plain::json(&report)? + "\n",
        false => report.to_string(),
    };
    out.write_all(text.as_bytes())
        .context("cannot write the report")?;
    Ok(if report.has_findings() { 1 } else { status }.into())
}
