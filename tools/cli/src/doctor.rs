// SPDX-License-Identifier: MIT

//! `vnpu doctor`: finds what is wrong on a host or in a guest, and says how to mend it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::Result;
use libvnpu::{Device, Node};
use rustix::fs::OFlags;
use rustix::process::{getrlimit, Resource};
use serde::Serialize;
use vnpu_guest::{launcher::check_host, Machine};
use vnpu_hw::regs::{PCI_DEVICE, PCI_VENDOR};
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
    is_loaded() || env::var_os("VNPU_MODULE").is_some()
}

fn is_loaded() -> bool {
    Path::new("/sys/module/vnpu").exists()
}

fn last_part(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// The sysfs folders of the chips, on either bus, that have no driver.
fn unbound_chips() -> Vec<PathBuf> {
    let on = |bus: &str| {
        let entries = fs::read_dir(format!("/sys/bus/{bus}/devices"));
        entries
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
    };
    let has = |folder: &Path, file: &str, id: u16| {
        fs::read_to_string(folder.join(file)).is_ok_and(|text| text.trim() == format!("{id:#06x}"))
    };
    let pci = on("pci")
        .filter(|folder| has(folder, "vendor", PCI_VENDOR) && has(folder, "device", PCI_DEVICE));
    let soft = on("platform").filter(|folder| last_part(folder).starts_with("vnpu."));
    let mut chips: Vec<_> = pci
        .chain(soft)
        .filter(|folder| !folder.join("driver").exists())
        .collect();
    chips.sort();
    chips
}

/// What the driver has logged about a device, if the user may read the kernel's log.
fn logged_about(name: &str) -> io::Result<Vec<String>> {
    let mut log = File::options()
        .read(true)
        .custom_flags(OFlags::NONBLOCK.bits() as i32)
        .open("/dev/kmsg")?;
    let (prefix, mut lines) = (format!(";vnpu {name}: "), Vec::new());
    // Each read gives one record, and the one after the last fails.
    let mut record = [0; 8192];
    while let Ok(length @ 1..) = log.read(&mut record) {
        let record = String::from_utf8_lossy(&record[..length]);
        let message = record
            .lines()
            .next()
            .and_then(|line| line.split_once(&prefix));
        lines.extend(message.map(|(_, text)| text.to_owned()));
    }
    Ok(lines)
}

/// Why a chip has no driver, and what to do about it.
fn why_unbound(chip: &Path) -> String {
    if !is_loaded() {
        return "present, but the module is not loaded".into();
    }
    let name = last_part(chip);
    let logged = logged_about(&name);
    let why = match logged.as_deref() {
        // The driver core's line comes last, and has only the error's number.
        Ok([earlier @ .., last]) if last.starts_with("probe with driver") => {
            let cause = earlier
                .last()
                .filter(|line| !line.starts_with("probe with driver"));
            cause.map_or(last.clone(), |cause| format!("{cause}; {last}"))
        }
        Ok(_) => "the kernel's log shows no failed probe".into(),
        Err(_) => "run `dmesg` as root to see why".into(),
    };
    let bus = last_part(&fs::read_link(chip.join("subsystem")).unwrap_or_default());
    format!("present, but not bound to the driver ({why}); bind it with `echo {name} > /sys/bus/{bus}/drivers/vnpu/bind`")
}

fn guests(machine: Machine) -> Outcome {
    check_host(machine).map_err(|error| format!("{error:#}"))
}

/// Compiles an empty file, which takes clang and libclc.
fn compiler() -> Outcome {
    let compiled = Compiler::from_environment().compile_file(Path::new("/dev/null"), &[]);
    compiled.map_err(|error| error.to_string())?;
    Ok("clang can compile kernels".into())
}

fn module() -> Outcome {
    if !is_loaded() {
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
    let unbound = unbound_chips();
    if has_driver() || !unbound.is_empty() {
        findings.push(Finding::new("module", Verdict::Problem, module()));
        for node in libvnpu::nodes()? {
            let name = format!("accel{}", node.index);
            findings.push(Finding::new(name, Verdict::Problem, device(&node)));
        }
        for chip in unbound {
            let outcome = Err(why_unbound(&chip));
            findings.push(Finding::new(last_part(&chip), Verdict::Problem, outcome));
        }
        findings.extend([
            Finding::new("memlock", Verdict::Note, memory_lock()),
            Finding::new("priorities", Verdict::Note, priorities()),
            Finding::new("injection", Verdict::Note, injection()),
        ]);
    } else {
        findings.push(Finding::new(
            "guests",
            Verdict::Problem,
            guests(Machine::Qemu),
        ));
        findings.push(Finding::new("uml", Verdict::Note, guests(Machine::Uml)));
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
            writeln!(out, "{verdict:9}{check:12} {text}")?;
        }
    }
    let sick = findings
        .iter()
        .any(|finding| finding.verdict == Verdict::Problem);
    Ok(ExitCode::from(u8::from(sick)))
}
