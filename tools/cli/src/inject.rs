// SPDX-License-Identifier: MIT

//! `vnpu inject`: asks the driver for a fault, through debugfs.

mod aer;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitCode};

use anyhow::{ensure, Context, Result};
use clap::builder::PossibleValuesParser;
use clap::{value_parser, ValueEnum};
use nix::errno::Errno;

use crate::debugfs::Debugfs;
use crate::plain::choice_name;
use crate::select::Select;

const EXAMPLES: &str = "Examples:
  vnpu inject page-fault --job 3 -- ./my-program      its third job fails
  vnpu inject hang --timeout-ms 500 -- vnpu demo      then `vnpu dump` shows the hang
  vnpu inject fail-ioctl --call submit --nth 2 --errno EIO -- ./my-program
  vnpu inject fail-engine-reset && vnpu inject ignore-preemption     ends in a device reset";

/// What `fail-ioctl` can fail: the driver's own ioctls, and those of DRM that an accel node has.
const CALLS: &str = "open query buffer_create vm_create vm_destroy vm_bind context_create \
    context_destroy context_query submit wait buffer_pin buffer_query buffer_advise \
    user_queue_create user_queue_wake context_site version gem_close get_cap prime_handle_to_fd \
    prime_fd_to_handle syncobj_create syncobj_destroy syncobj_handle_to_fd syncobj_fd_to_handle \
    syncobj_wait syncobj_reset syncobj_signal syncobj_timeline_wait syncobj_query syncobj_transfer \
    syncobj_timeline_signal syncobj_eventfd";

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
    /// For no-memory, fail-ioctl and fail-resume: strike at the Nth buffer, call or resume from now
    #[arg(long, value_name = "N", requires = "fault", conflicts_with = "job", value_parser = value_parser!(u32).range(1..))]
    nth: Option<u32>,
    /// Strike this many times in a row
    #[arg(long, value_name = "N", requires = "fault", value_parser = value_parser!(u32).range(1..))]
    count: Option<u32>,
    /// Count only what this process does
    #[arg(long, requires = "fault", conflicts_with = "command")]
    pid: Option<u32>,
    /// For hang and ignore-preemption, that job's timeout in ms; for slow, microseconds added to
    /// each tile; for stray-dma, the bus address; for unknown-error, the code; for bad-report, the
    /// seed; for interrupt-storm, the number
    #[arg(long, value_name = "N", requires = "fault", value_parser = number)]
    value: Option<u64>,
    /// For fail-ioctl: the call
    #[arg(long, value_name = "NAME", requires = "fault", ignore_case = true, value_parser = PossibleValuesParser::new(CALLS.split(' ')))]
    call: Option<String>,
    /// For fail-ioctl: the error that the call fails with, by name or number
    #[arg(long, value_name = "ERROR", requires = "fault", allow_hyphen_values = true, value_parser = errno)]
    errno: Option<u8>,
    /// For fail-ioctl: how long the call is held up first
    #[arg(long, value_name = "MS", requires = "fault", value_parser = value_parser!(u32).range(1..))]
    stall_ms: Option<u32>,
    /// For ecc: an error that fails the jobs which touch the buffer
    #[arg(long, requires = "fault")]
    uncorrectable: bool,
    /// For link-error on PCI: report it at once, as a fatal error, to the kernel's own recovery
    #[arg(long, requires = "fault", conflicts_with_all = ["job", "count", "pid", "command"])]
    aer: bool,
    /// Set the engine time that a job may use, until it is set again
    #[arg(long, value_name = "MS", value_parser = value_parser!(u32).range(1..))]
    timeout_ms: Option<u32>,
    /// First forget the faults that have not struck, and let a hot chip cool
    #[arg(long)]
    clear: bool,
    /// Print the faults that have not struck
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    select: Select,
    /// Then run this, counting only what it does itself and not what its children do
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
    /// A buffer cannot be created
    NoMemory,
    /// An ioctl, or open, fails or stalls
    FailIoctl,
    /// The chip does not come back from a suspend, so the device is wedged
    FailResume,
    /// The link fails under the job, so the chip is reset
    LinkError,
    /// A job meets an error in local memory, which ECC corrects
    Ecc,
    /// The chip throttles, until --clear
    Overheat,
}

fn number(text: &str) -> Result<u64, std::num::ParseIntError> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    }
}

/// An error's number, from that or from its name.
fn errno(text: &str) -> Result<u8> {
    let upper = text.trim_start_matches('-').to_uppercase();
    let is_named = |&number: &u8| {
        let name = format!("{:?}", Errno::from_raw(number.into()));
        name != "UnknownErrno" && (name == upper || upper.parse() == Ok(number))
    };
    ((1..=u8::MAX).find(is_named)).context("expected an error's name, such as EIO, or its number")
}

impl Args {
    /// Refuses the options that mean nothing for `fault`.
    fn check(&self, fault: Kind) -> Result<()> {
        use Kind::*;
        let valued = [
            Hang,
            IgnorePreemption,
            Slow,
            StrayDma,
            UnknownError,
            BadReport,
            InterruptStorm,
        ];
        let options: [(_, _, &[_]); 7] = [
            ("--value", self.value.is_some(), &valued),
            (
                "--nth",
                self.nth.is_some(),
                &[NoMemory, FailIoctl, FailResume],
            ),
            ("--call", self.call.is_some(), &[FailIoctl]),
            ("--errno", self.errno.is_some(), &[FailIoctl]),
            ("--stall-ms", self.stall_ms.is_some(), &[FailIoctl]),
            ("--uncorrectable", self.uncorrectable, &[Ecc]),
            ("--aer", self.aer, &[LinkError]),
        ];
        for (option, is_given, faults) in options {
            let names: Vec<_> = faults.iter().map(choice_name).collect();
            let names = names.join(", ");
            ensure!(
                !is_given || faults.contains(&fault),
                "{option} is only for {names}"
            );
        }
        ensure!(
            self.job.is_none() || !matches!(fault, NoMemory | FailIoctl),
            "{} counts no jobs; use --nth",
            choice_name(&fault)
        );
        let has_effect = self.errno.is_some() || self.stall_ms.is_some();
        ensure!(
            fault != FailIoctl || (self.call.is_some() && has_effect),
            "fail-ioctl needs --call, and --errno or --stall-ms"
        );
        Ok(())
    }

    /// The line that the driver takes for `fault`.
    fn rule(&self, fault: Kind) -> String {
        let pid = self.pid.or(self.command.first().map(|_| process::id()));
        let flipped_bits = self.uncorrectable.then_some(2);
        let options = [
            ("job", self.job.map(u64::from)),
            ("nth", self.nth.map(u64::from)),
            ("count", self.count.map(u64::from)),
            ("pid", pid.map(u64::from)),
            ("value", self.value.or(flipped_bits)),
            ("errno", self.errno.map(u64::from)),
            ("stall_ms", self.stall_ms.map(u64::from)),
        ];
        let numbers = options
            .iter()
            .filter_map(|(key, value)| Some(format!(" {key}={}", (*value)?)));
        let call = self
            .call
            .iter()
            .map(|call| format!(" call={}", call.to_lowercase()));
        choice_name(&fault) + &numbers.chain(call).collect::<String>()
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.fault.map(|fault| args.check(fault)).transpose()?;
    let node = args.select.node()?;
    let files = Debugfs::of(&node);
    if let Some(ms) = args.timeout_ms {
        files.write("timeout_ms", &ms.to_string())?;
    }
    if args.clear {
        files.write("inject", "clear")?;
    }
    match args.fault {
        Some(_) if args.aer => aer::report_fatal_error(&node)?,
        Some(fault) => files.write("inject", &args.rule(fault))?,
        None => {}
    }
    if args.list {
        io::stdout().write_all(files.read("inject")?.as_bytes())?;
    }
    let Some((program, arguments)) = args.command.split_first() else {
        return Ok(ExitCode::SUCCESS);
    };
    // The program takes over this process, and so its ID, which the rule names.
    let error = Command::new(program).args(arguments).exec();
    Err(error).context(format!("cannot run {}", program.display()))
}
