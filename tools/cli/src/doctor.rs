// SPDX-License-Identifier: MIT

//! `vnpu doctor`: finds what is wrong on a host or in a guest, and says how to mend it.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::Result;
use libvnpu::{Device, Node};
use rustix::process::{getrlimit, Resource};
use serde::Serialize;
use vnpu_ptx::opencl::Compiler;

use crate::path::Part;
use crate::units::bytes;

/// Check this host or guest, and say how to mend what is wrong.
#[derive(clap::Args)]
#[command(
    after_help = "The exit status is 1 if there is a problem. A note is about one feature only.

Example:
  vnpu doctor && vnpu vm -- vnpu doctor"
)]
pub struct Args {
    /// Print a JSON array, with an object for each check
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    /// Some feature will not work.
    Note,
    /// No work will run.
    Problem,
}

#[derive(Serialize)]
struct Finding {
    check: String,
    verdict: Verdict,
    text: String,
}

/// A check's outcome: what it found, or what is wrong and what to do about it.
type Outcome = Result<String, String>;

impl Finding {
    fn new(check: impl Into<String>, if_bad: Verdict, outcome: Outcome) -> Self {
        let (verdict, text) = match outcome {
            Ok(text) => (Verdict::Ok, text),
            Err(text) => (if_bad, text),
        };
        let check = check.into();
        Self {
            check,
            verdict,
            text,
        }
    }
}

const CAP_IPC_LOCK: u32 = 14;
const CAP_SYS_NICE: u32 = 23;

fn has(capability: u32) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let set = effective.and_then(|digits| u64::from_str_radix(digits.trim(), 16).ok());
    set.is_some_and(|set| set >> capability & 1 == 1)
}

/// Whether this machine has, or is meant to have, devices of its own.
pub fn has_driver() -> bool {
    Path::new("/sys/module/vnpu").exists() || env::var_os("VNPU_MODULE").is_some()
}

fn guests() -> Outcome {
    vnpu_guest::launcher::check_host()
        .map_err(|error| format!("{error:#}; run `make` in the checkout, and install again"))
}

/// Compiles an empty file, which takes clang and libclc.
fn compiler() -> Outcome {
    let compiled = Compiler::from_environment().compile_file(Path::new("/dev/null"), &[]);
    compiled.map_err(|error| error.to_string())?;
    Ok("clang can compile kernels".into())
}

fn module() -> Outcome {
    if !Path::new("/sys/module/vnpu").exists() {
        return Err("not loaded; run `vnpu vm-control reload`".into());
    }
    Node::find(None).map_err(|error| error.to_string())?;
    Ok("loaded".into())
}

/// Reads the chip's clock, which wakes it but takes nothing that another client may need.
fn device(node: &Node) -> Outcome {
    let ask = || {
        let device = Device::open(&node.path)?;
        match device.statistics()?.wedged {
            0 => device.timestamp(),
            _ => Err(libvnpu::Error::Wedged),
        }
    };
    ask().map_err(|error| error.to_string())?;
    Ok(format!("answers, on the {} back end", node.backend))
}

fn memory_lock() -> Outcome {
    // What distributions give users by default.
    const USUAL: u64 = 8 << 20;
    match getrlimit(Resource::Memlock)
        .current
        .filter(|_| !has(CAP_IPC_LOCK))
    {
        None => Ok("any amount can be pinned".into()),
        Some(limit) if limit >= USUAL => Ok(format!("{} can be pinned", bytes(limit))),
        Some(limit) => Err(format!(
            "only {} can be pinned; raise RLIMIT_MEMLOCK with `ulimit -l`",
            bytes(limit)
        )),
    }
}

fn priorities() -> Outcome {
    match has(CAP_SYS_NICE) {
        true => Ok("all four can be used".into()),
        false => Err("the two above normal need CAP_SYS_NICE; run as root for them".into()),
    }
}

fn injection() -> Outcome {
    match fs::read_dir("/sys/kernel/debug/accel") {
        Ok(_) => Ok("debugfs can be reached".into()),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Err("debugfs is closed to this user; run `vnpu inject` as root".into())
        }
        Err(_) => Err("no debugfs; run `mount -t debugfs none /sys/kernel/debug`".into()),
    }
}

fn onnx_runtime() -> Outcome {
    Part::Onnxruntime
        .path()
        .map_err(|error| error.to_string())?;
    let python = env::var_os("VNPU_PYTHON").unwrap_or_else(|| "python3".into());
    let name = Path::new(&python).display();
    let script = "from importlib.metadata import version; print(version('onnxruntime'))";
    match Command::new(&python).args(["-c", script]).output() {
        Ok(done) if done.status.success() => Ok(format!(
            "{}, in {name}",
            String::from_utf8_lossy(&done.stdout).trim()
        )),
        Ok(_) => Err(format!(
            "{name} lacks it; run `pip install onnxruntime`, or set VNPU_PYTHON to another Python"
        )),
        Err(error) => Err(format!("cannot run {name}: {error}; set VNPU_PYTHON")),
    }
}

fn examine() -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    if has_driver() {
        findings.push(Finding::new("module", Verdict::Problem, module()));
        for node in libvnpu::nodes()? {
            let name = format!("accel{}", node.index);
            findings.push(Finding::new(name, Verdict::Problem, device(&node)));
        }
        findings.extend([
            Finding::new("memlock", Verdict::Note, memory_lock()),
            Finding::new("priorities", Verdict::Note, priorities()),
            Finding::new("injection", Verdict::Note, injection()),
        ]);
    } else {
        findings.push(Finding::new("guests", Verdict::Problem, guests()));
        findings.push(Finding::new("compiler", Verdict::Note, compiler()));
    }
    findings.push(Finding::new("onnxruntime", Verdict::Note, onnx_runtime()));
    Ok(findings)
}

pub fn run(args: Args) -> Result<ExitCode> {
    let findings = examine()?;
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&findings)?)?;
    } else {
        for Finding {
            check,
            verdict,
            text,
        } in &findings
        {
            let verdict = match verdict {
                Verdict::Ok => "ok",
                Verdict::Note => "note",
                Verdict::Problem => "PROBLEM",
            };
            writeln!(out, "{verdict:9}{check:13}{text}")?;
        }
    }
    let sick = findings
        .iter()
        .any(|finding| finding.verdict == Verdict::Problem);
    Ok(ExitCode::from(u8::from(sick)))
}
