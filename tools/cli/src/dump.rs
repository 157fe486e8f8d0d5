// SPDX-License-Identifier: MIT

//! `vnpu dump`: finds the devcoredump that a hang left, and prints it.

mod report;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{bail, Context, Result};
use libvnpu::Node;

use crate::select::Select;
use report::Report;

/// Far more than the dump of the largest chip.
const MAX_SIZE: u64 = 1 << 20;

const EXAMPLES: &str = "Examples:
  vnpu dump --save hang.dump      in the guest, within five minutes of a hang
  vnpu dump hang.dump             anywhere, later";

/// Print what the device was doing when it last hung.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A saved dump, in place of the device's own
    #[arg(conflicts_with_all = ["device", "wait", "clear"])]
    file: Option<PathBuf>,
    /// Also write the dump to this file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Afterwards, have the kernel forget the dump
    #[arg(long)]
    clear: bool,
    /// How long to wait for a dump, which comes a moment after the job fails
    #[arg(long, value_name = "SECONDS", default_value_t = 2)]
    wait: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    select: Select,
}

/// The file that holds the node's dump, if it has one.
fn find(node: &Node) -> Option<PathBuf> {
    let dumps = fs::read_dir("/sys/class/devcoredump").ok()?.flatten();
    let is_ours = |dump: &PathBuf| {
        fs::read_link(dump.join("failing_device")).is_ok_and(|link| link.ends_with(&node.parent))
    };
    Some(dumps.map(|dump| dump.path()).find(is_ours)?.join("data"))
}

fn wait_for(node: &Node, seconds: u32) -> Result<PathBuf> {
    let deadline = Instant::now() + Duration::from_secs(seconds.into());
    loop {
        match find(node) {
            Some(file) => return Ok(file),
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(20)),
            None => bail!(
                "{} has no dump; a hang leaves one, which the kernel keeps for five minutes",
                node.path.display()
            ),
        }
    }
}

fn read(file: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match File::open(file).and_then(|opened| opened.take(MAX_SIZE).read_to_end(&mut bytes)) {
        Ok(_) => Ok(bytes),
        Err(error) if error.kind() == ErrorKind::PermissionDenied && file.starts_with("/sys") => {
            bail!(
                "cannot read {}: only root may read a device's dump",
                file.display()
            )
        }
        Err(error) => bail!("cannot read {}: {error}", file.display()),
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let file = match args.file {
        Some(file) => file,
        None => wait_for(&args.select.node()?, args.wait)?,
    };
    let bytes = read(&file)?;
    if let Some(copy) = args.save {
        fs::write(&copy, &bytes).with_context(|| format!("cannot write {}", copy.display()))?;
    }
    let report = Report::parse(&bytes).with_context(|| file.display().to_string())?;
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", crate::plain::json(&report)?)?;
    } else {
        write!(out, "{report}")?;
    }
    if args.clear {
        fs::write(&file, "1").with_context(|| format!("cannot clear {}", file.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}
