// SPDX-License-Identifier: MIT

//! `vnpu trace`: records the driver's tracepoints, and draws them.
//!
//! [`record`] gets the kernel's text, [`event`] parses it, [`history`] works out what became of each
//! job, and [`timeline`] lays that out in tracks, which [`perfetto`] and [`svg`] write.

mod event;
mod history;
mod perfetto;
mod record;
mod svg;
#[cfg(test)]
mod tests;
mod timeline;

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{ensure, Context, Result};

use crate::units::nanoseconds;
use history::History;
use timeline::Timeline;

const EXAMPLE: &str = "Example:
  vnpu trace -- vnpu demo
  vnpu trace --events vnpu-trace.txt --from-ms 100 --to-ms 150";

/// Run a command, and draw what the devices did meanwhile.
///
/// Writes NAME.json for ui.perfetto.dev, the picture NAME.svg, and the kernel's events as NAME.txt.
/// Recording needs root. The exit status is the command's.
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// The files' name, without an extension
    #[arg(short, long, value_name = "NAME", default_value = "vnpu-trace")]
    output: OsString,
    /// Start the picture this long after the first event
    #[arg(long, value_name = "MS", default_value = "0", value_parser = milliseconds)]
    from_ms: u64,
    /// End the picture this long after the first event
    #[arg(long, value_name = "MS", value_parser = milliseconds)]
    to_ms: Option<u64>,
    /// The kernel's buffer for each processor. A job takes about 400 bytes
    #[arg(long, value_name = "MIB", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    buffer_mb: u16,
    /// Run nothing, and draw the events of an earlier recording
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    events: Option<PathBuf>,
    /// The program to run, and its arguments
    #[arg(last = true, required_unless_present = "events")]
    command: Vec<OsString>,
}

/// Gives nanoseconds.
fn milliseconds(text: &str) -> Result<u64> {
    let value: f64 = text.parse()?;
    ensure!((0.0..1e12).contains(&value), "it must be from 0 to 1e12");
    Ok((value * 1e6) as u64)
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        args.to_ms.is_none_or(|to| to > args.from_ms),
        "--to-ms must be later than --from-ms"
    );
    let write = |extension: &str, content: &[u8]| {
        let mut file = args.output.clone();
        file.push(extension);
        fs::write(&file, content).with_context(|| format!("cannot write {}", file.display()))
    };
    let (text, status) = match &args.events {
        Some(file) => {
            let text = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
            (text, ExitCode::SUCCESS)
        }
        None => {
            // A run may be long, so find out now whether it can be kept.
            write(".txt", b"")?;
            let (text, status) = record::command(&args.command, args.buffer_mb)?;
            write(".txt", &text)?;
            (text, status)
        }
    };

    let text = String::from_utf8_lossy(&text);
    let history = History::of(text.lines().filter_map(event::parse));
    if let Some(file) = args.events.filter(|_| history.is_empty()) {
        anyhow::bail!("{} has no event of vnpu", file.display());
    }
    let (timeline, length) = (Timeline::of(&history), history.length);
    let window = args.from_ms..args.to_ms.unwrap_or(length.max(args.from_ms + 1000));
    write(".json", &serde_json::to_vec(&perfetto::file(&timeline))?)?;
    write(".svg", svg::picture(&timeline, window).as_bytes())?;
    let (name, length) = (args.output.display(), nanoseconds(length));
    let jobs = history.jobs.len();
    eprintln!("vnpu: {jobs} jobs in {length}: see {name}.svg, or {name}.json in ui.perfetto.dev");
    Ok(status)
}
