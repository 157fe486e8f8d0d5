// SPDX-License-Identifier: MIT

//! `vnpu inject`: asks the driver for a fault, through debugfs.

use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitCode};

use anyhow::{anyhow, ensure, Context, Error, Result};
use clap::{value_parser, ValueEnum};

use crate::select::Select;

const EXAMPLES: &str = "Examples:
  vnpu inject page-fault --job 3 -- ./my-program      its third job fails
  vnpu inject hang --timeout-ms 500 -- vnpu demo      then `vnpu dump` shows the hang
  vnpu inject fail-engine-reset && vnpu inject ignore-preemption     ends in a device reset";

/// Make the device misbehave, to test a program's error handling. Needs root.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// What goes wrong
    #[arg(value_enum, required_unless_present_any = ["list", "clear", "timeout_ms"])]
    fault: Option<Kind>,
    /// Strike at the Nth job submitted from now [default: the next job, or at once]
    #[arg(long, value_name = "N", requires = "fault", value_parser = value_parser!(u32).range(1..))]
    job: Option<u32>,
    /// Strike this many jobs in a row
    #[arg(long, value_name = "N", requires = "fault", value_parser = value_parser!(u32).range(1..))]
    count: Option<u32>,
    /// Count only the jobs of this process
    #[arg(long, requires = "fault", conflicts_with = "command")]
    pid: Option<u32>,
    /// For slow, microseconds added to each tile; for stray-dma, the bus address; for
    /// unknown-error, the code; for bad-report, the seed; for interrupt-storm, the number
    #[arg(long, value_name = "N", requires = "fault", value_parser = number)]
    value: Option<u64>,
    /// Set the engine time that a job may use, until it is set again
    #[arg(long, value_name = "MS", value_parser = value_parser!(u32).range(1..))]
    timeout_ms: Option<u32>,
    /// First forget the faults that have not struck
    #[arg(long)]
    clear: bool,
    /// Print the faults that have not struck
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    select: Select,
    /// Then run this, counting only its own jobs and not those of its children
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    /// The job never ends, and is stopped at the timeout
    Hang,
    /// The job never ends and never stops, so its engine is reset
    IgnorePreemption,
    /// The next engine reset fails, so the device is reset
    FailEngineReset,
    /// The next device reset fails, so the device is wedged
    FailDeviceReset,
    /// The job ends with no interrupt
    LoseInterrupt,
    /// An interrupt comes for no reason
    SpuriousInterrupt,
    /// The job fails as if its first command were unmapped
    PageFault,
    /// Each tile of the job takes longer
    Slow,
    /// The job starts with stale data in its engine's cache (coherent=0)
    SkipInvalidate,
    /// The job ends with its results still in its engine's cache (coherent=0)
    SkipFlush,
    /// The engine writes to a bus address that it was not given
    StrayDma,
    /// The job fails with an error code that the driver does not know
    UnknownError,
    /// The engine reports nonsense when the job ends
    BadReport,
    /// The engine raises many interrupts for no reason
    InterruptStorm,
    /// Every register but the version reads as all ones, until the chip loses power
    AllOnes,
}

fn number(text: &str) -> Result<u64, std::num::ParseIntError> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    }
}

impl Args {
    /// The line that the driver takes for `fault`.
    fn rule(&self, fault: Kind) -> Result<String> {
        let takes_value = matches!(
            fault,
            Kind::Slow
                | Kind::StrayDma
                | Kind::UnknownError
                | Kind::BadReport
                | Kind::InterruptStorm
        );
        ensure!(
            takes_value || self.value.is_none(),
            "only slow, stray-dma, unknown-error, bad-report and interrupt-storm take --value"
        );
        let name = fault.to_possible_value().context("the fault has no name")?;
        let pid = self.pid.or(self.command.first().map(|_| process::id()));
        let options = [
            ("job", self.job.map(u64::from)),
            ("count", self.count.map(u64::from)),
            ("pid", pid.map(u64::from)),
            ("value", self.value),
        ];
        let given = options
            .iter()
            .filter_map(|(key, value)| Some(format!(" {key}={}", (*value)?)));
        Ok(name.get_name().to_owned() + &given.collect::<String>())
    }
}

fn explain(file: &Path, error: io::Error) -> Error {
    let advice = match error.kind() {
        ErrorKind::PermissionDenied => "permission denied; only root may use debugfs".into(),
        ErrorKind::NotFound => "no such file; run `mount -t debugfs none /sys/kernel/debug`".into(),
        ErrorKind::StorageFull => "too many faults are waiting; see --list and --clear".into(),
        _ => error.to_string(),
    };
    anyhow!("cannot use {}: {advice}", file.display())
}

pub fn run(args: Args) -> Result<ExitCode> {
    let rule = args.fault.map(|fault| args.rule(fault)).transpose()?;
    let folder = PathBuf::from("/sys/kernel/debug/accel").join(args.select.node()?.parent);
    let write = |name: &str, line: String| {
        let file = folder.join(name);
        let opened = fs::File::options().write(true).open(&file);
        let written = opened.and_then(|mut opened| opened.write_all(line.as_bytes()));
        written.map_err(|error| explain(&file, error))
    };
    let changes = [
        ("timeout_ms", args.timeout_ms.map(|ms| ms.to_string())),
        ("inject", args.clear.then(|| "clear".into())),
        ("inject", rule),
    ];
    for (name, line) in changes {
        line.map(|line| write(name, line)).transpose()?;
    }
    if args.list {
        let file = folder.join("inject");
        io::stdout().write_all(&fs::read(&file).map_err(|error| explain(&file, error))?)?;
    }
    let Some((program, arguments)) = args.command.split_first() else {
        return Ok(ExitCode::SUCCESS);
    };
    // The program takes over this process, and so its ID, which the rule names.
    let error = Command::new(program).args(arguments).exec();
    Err(error).context(format!("cannot run {}", program.display()))
}
