// SPDX-License-Identifier: MIT

//! `vnpu profile`: runs a program, and prints the chip's counters for each of its jobs.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{self, ExitCode};

use anyhow::{Context, Result};
use libvnpu::command::{decode_all, Command, Launch};
use libvnpu::profile::{Record, VARIABLE};
use vnpu_hw::isa::LANES;
use vnpu_hw::launch::{MAX_SHARED_BYTES, MAX_WARPS, REGISTER_ROWS};

use crate::units;

const NOTES: &str =
    "The report goes to standard error. Each job runs to its end before the next is \
submitted, so a job must not wait for anything that the program does later.

Example:
  vnpu profile vnpu demo";

/// Run a program, and print the chip's counters for each of its jobs.
#[derive(clap::Args)]
#[command(after_help = NOTES)]
pub struct Args {
    /// Also save the jobs' commands, for `vnpu disasm`
    #[arg(long, value_name = "FILE")]
    commands: Option<PathBuf>,
    /// A program that uses libvnpu, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    program: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let log = tempfile::NamedTempFile::new().context("cannot make a file for the profile")?;
    let mut program = process::Command::new(&args.program[0]);
    let status = program
        .args(&args.program[1..])
        .env(VARIABLE, log.path())
        .status();
    let status = status.with_context(|| format!("cannot run {}", args.program[0].display()))?;

    let records: Vec<Record> = Record::decode_all(&fs::read(&log)?).collect();
    let out = &mut io::stderr().lock();
    if records.is_empty() {
        writeln!(out, "vnpu: the program completed no job through libvnpu")?;
    }
    for (index, record) in records.iter().enumerate() {
        print(out, index + 1, record)?;
    }
    if let Some(path) = args.commands {
        let commands: Vec<u8> = records
            .into_iter()
            .flat_map(|record| record.commands)
            .collect();
        fs::write(&path, commands).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(code.unwrap_or(1) as u8))
}

/// The names of the commands, each once with its count, in the order in which they first come.
fn summary(commands: &[Command]) -> String {
    let mut counts: Vec<(&str, usize)> = Vec::new();
    for name in commands.iter().map(Command::name) {
        match counts.iter_mut().find(|(known, _)| *known == name) {
            Some((_, count)) => *count += 1,
            None => counts.push((name, 1)),
        }
    }
    let parts: Vec<_> = counts
        .iter()
        .map(|(name, count)| format!("{count} {name}"))
        .collect();
    parts.join(", ")
}

fn heading(kernel: &str, launch: &Launch) -> String {
    let extents = |sizes: [u32; 3]| {
        let rank = sizes.iter().rposition(|&size| size != 1).unwrap_or(0) + 1;
        sizes[..rank]
            .iter()
            .map(u32::to_string)
            .collect::<Vec<_>>()
            .join(" x ")
    };
    format!(
        "{kernel}, {} blocks of {} threads",
        extents(launch.grid),
        extents(launch.block)
    )
}

fn print(out: &mut impl Write, number: usize, record: &Record) -> io::Result<()> {
    let commands: Vec<Command> = decode_all(&record.commands)
        .filter_map(|(_, command)| command.ok())
        .collect();
    let launch = match &commands[..] {
        [Command::Launch(launch)] => Some(launch),
        _ => None,
    };
    let title = launch.map_or_else(
        || summary(&commands),
        |launch| heading(&record.kernel, launch),
    );
    writeln!(out, "job {number}: {title}")?;

    let counters = &record.counters;
    let moved = counters.bytes_read as f64 + counters.bytes_written as f64;
    let mut row = |name: &str, value: String| writeln!(out, "  {name:14}{value}");
    row("time", units::nanoseconds(counters.engine_ns))?;
    row("read", units::bytes(counters.bytes_read))?;
    row("written", units::bytes(counters.bytes_written))?;
    row(
        "bandwidth",
        format!("{:.3} GB/s", moved / counters.engine_ns.max(1) as f64),
    )?;
    row("TLB misses", counters.tlb_misses.to_string())?;
    if counters.instructions == 0 {
        return Ok(());
    }
    let busy = 100.0 * counters.active_lanes as f64 / (counters.instructions as f64 * LANES as f64);
    row("instructions", counters.instructions.to_string())?;
    row(
        "active lanes",
        format!("{} ({busy:.1} % of lanes)", counters.active_lanes),
    )?;
    let Some(launch) = launch else {
        return Ok(());
    };
    let threads = launch.grid.map(f64::from).iter().product::<f64>() * f64::from(launch.threads());
    row("traffic", format!("{:.2} bytes a thread", moved / threads))?;
    let (warps, shared) = (launch.warps(), launch.shared_bytes);
    let registers = warps * launch.registers;
    row(
        "occupancy",
        format!(
            "{warps} of {MAX_WARPS} warps, {registers} of {REGISTER_ROWS} registers, \
             {shared} of {MAX_SHARED_BYTES} shared bytes"
        ),
    )
}
