// SPDX-License-Identifier: MIT

//! `vnpu vm`: boots a guest that sees the host's files, and runs one command in it.
//!
//! Every child dies with the launcher, however that ends, and the machine gets its files and sockets
//! as descriptors, so nothing needs cleaning up afterwards.

mod device;
mod initramfs;
mod kernel_log;
mod kit;
mod privileges;
mod pulse;
mod qemu;
mod running;
mod session;
mod streams;
mod uml;

use std::ffi::{OsStr, OsString};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode};
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::value_parser;
use rustix::io::{fcntl_setfd, retry_on_intr, Errno, FdFlags};
use rustix::process::{self, Pid, Signal, WaitOptions};

use crate::settings::{Backend, Chips, Setting};
use crate::{folders, Machine};

/// The exit status when the command ran out of time, as for timeout(1).
const TIMED_OUT: u8 = 124;
/// The exit status when the guest itself failed, or its kernel reported a fault.
const GUEST_FAILED: u8 = 125;

const AFTER_HELP: &str = "\
The guest sees the host's files read-only and the working directory writable. What the command
leaves in /tmp and /var/tmp is on the host afterwards. The exit status is the command's, or 124 on
a timeout, or 125 if the guest failed or its kernel reported a fault.

Examples:
  vnpu vm --machine uml -- pytest
  vnpu vm --set coherent=0 -- pytest";

/// Boot a guest with vnpu devices, and run a command or a shell in it
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// What the guest runs on
    #[arg(long, value_enum, env = "VNPU_MACHINE", default_value_t = Machine::Qemu)]
    machine: Machine,
    /// Where the chip runs [default: pci, and soft on uml]
    #[arg(long, value_enum)]
    backend: Option<Backend>,
    /// Which kernel to boot
    #[arg(long, value_enum, default_value_t = Kernel::Stock)]
    kernel: Kernel,
    /// Put the devices behind an Intel IOMMU, in strict mode
    #[arg(long)]
    iommu: bool,
    /// How many devices there are
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(..=8))]
    devices: u8,
    /// Change a setting of the chip or the driver
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Setting>,
    /// The guest's memory, in MiB or with a suffix M or G
    #[arg(long, value_name = "SIZE", default_value = "2G", value_parser = mebibytes)]
    memory: u32,
    /// The guest's processors [default: 2, and 1 on uml]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=64))]
    cpus: Option<u8>,
    /// Stop the guest if the command takes longer; the boot does not count
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Let the guest write to this folder too
    #[arg(long, value_name = "DIR", value_parser = PathBufValueParser::new().try_map(folders::writable))]
    write: Vec<PathBuf>,
    /// Throw away what the command changes in /tmp and /var/tmp
    #[arg(long)]
    private_tmp: bool,
    /// Do not load the module; $VNPU_MODULE is its path
    #[arg(long)]
    no_module: bool,
    /// Unload the module after the command, and fail on any kernel message of level warning or worse
    #[arg(long)]
    strict: bool,
    /// Unload the module after the command, and fail on leaked kernel memory (debug kernel)
    #[arg(long)]
    kmemleak: bool,
    /// Make a guest nanosecond one instruction, on one processor (soft back end)
    #[arg(long, conflicts_with = "cpus")]
    icount: bool,
    /// Add an argument to the kernel's command line
    #[arg(long, value_name = "ARGUMENT")]
    append: Vec<String>,
    /// Show the kernel's log on standard error
    #[arg(long)]
    verbose: bool,
    /// Check the arguments and print the kernel's name, for tools/vm to build it
    #[arg(long, hide = true)]
    print_kernel: bool,
    /// What to run instead of a shell
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Kernel {
    /// Debian's, or on uml one that is built from Debian's source
    Stock,
    /// With KASAN, lockdep, KUnit and fault injection; several times slower
    Debug,
}

impl Kernel {
    fn name(self) -> &'static str {
        match self {
            Self::Stock => "stock",
            Self::Debug => "debug",
        }
    }

    /// What the build calls this kernel for `machine`.
    fn folder(self, machine: Machine) -> &'static str {
        match (machine, self) {
            (Machine::Qemu, _) => self.name(),
            (Machine::Uml, Self::Stock) => "uml",
            (Machine::Uml, Self::Debug) => "uml-debug",
        }
    }
}

impl Args {
    fn backend(&self) -> Backend {
        self.backend.unwrap_or(match self.machine {
            Machine::Qemu => Backend::Pci,
            Machine::Uml => Backend::Soft,
        })
    }

    fn cpus(&self) -> u8 {
        self.cpus.unwrap_or(match self.machine {
            Machine::Qemu => 2,
            // A second one makes every system call dearer, and no process's threads can share it.
            Machine::Uml => 1,
        })
    }

    fn chips(&self) -> Chips {
        Chips {
            backend: self.backend(),
            count: self.devices,
            settings: self.set.clone(),
        }
    }

    fn check(&self) -> Result<()> {
        let qemu_only = [
            (
                self.backend() == Backend::Pci,
                "--backend pci",
                "has no PCI slots",
            ),
            (self.iommu, "--iommu", "has no IOMMU"),
            (self.icount, "--icount", "cannot count instructions"),
            (
                self.cpus() > uml::MOST_CPUS,
                "--cpus above 8",
                "has no more",
            ),
        ];
        for (is_given, option, lack) in qemu_only {
            ensure!(
                !is_given || self.machine == Machine::Qemu,
                "{option} needs --machine qemu: User-Mode Linux {lack}"
            );
        }
        ensure!(
            !self.kmemleak || self.kernel == Kernel::Debug,
            "--kmemleak needs --kernel debug"
        );
        ensure!(
            !self.icount || self.chips().pci_count() == 0,
            "--icount needs --backend soft: the guest's clock would not wait for a PCI device"
        );
        self.chips().check()
    }
}

fn mebibytes(text: &str) -> Result<u32> {
    let lower = text.to_ascii_lowercase();
    let digits = lower.trim_end_matches(char::is_alphabetic);
    let unit = match &lower[digits.len()..] {
        "" | "m" | "mb" | "mib" => Some(1),
        "g" | "gb" | "gib" => Some(1024),
        _ => None,
    };
    let size = digits
        .parse::<u32>()
        .ok()
        .zip(unit)
        .and_then(|(count, unit)| count.checked_mul(unit));
    let size = size.context("expected a whole size such as 512M or 4G")?;
    ensure!(size >= 256, "a guest needs at least 256M");
    Ok(size)
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (1e-3..1e9).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .context("expected a positive number of seconds")
}

/// Boots the guest, and returns the status to exit with.
pub fn run(args: Args) -> Result<ExitCode> {
    let status = args.check().and_then(|()| {
        if args.print_kernel {
            println!("{}", args.kernel.folder(args.machine));
            return Ok(0);
        }
        session::run(&args)
    });
    Ok(ExitCode::from(status.unwrap_or_else(|error| {
        streams::say(format_args!("vnpu: {error:#}"));
        GUEST_FAILED
    })))
}

/// Checks that a stock guest has all its parts, and says how it would run.
pub fn check_host(machine: Machine) -> Result<String> {
    let kit = kit::Kit::find(machine, Kernel::Stock)?;
    for part in [&kit.device, &kit.module, &kit.image] {
        ensure!(
            part.exists(),
            "{} is missing; run `make` in the checkout, and install again",
            part.display()
        );
    }
    match machine {
        Machine::Qemu => qemu::check(&kit),
        Machine::Uml => uml::check(&kit),
    }
}

/// A child that is killed when this is dropped, or when the launcher dies.
struct Bound(Child);

impl Bound {
    /// Starts `command`, which inherits `descriptors`. The kernel ties the child to the calling
    /// thread, so this must be the main one.
    fn spawn(mut command: Command, descriptors: &[BorrowedFd<'_>]) -> Result<Self> {
        let parent = process::getpid();
        // In its own group, so that Ctrl-C reaches the launcher alone.
        command.process_group(0);
        // SAFETY: The closure only makes system calls; it neither allocates nor takes a lock.
        unsafe {
            command.pre_exec(move || {
                process::set_parent_process_death_signal(Some(Signal::KILL))?;
                // The launcher may have died before that call.
                match process::getppid() == Some(parent) {
                    true => Ok(()),
                    false => Err(Errno::SRCH.into()),
                }
            });
        }
        for descriptor in descriptors {
            fcntl_setfd(descriptor, FdFlags::empty())?;
        }
        let program = Path::new(command.get_program()).display().to_string();
        command
            .spawn()
            .map(Self)
            .with_context(|| format!("cannot start {program}"))
    }

    /// Kills the child, and waits until it is gone, along with any orphan of its that has come to
    /// the launcher.
    fn end(&mut self) {
        // These fail only for a child that is gone already.
        _ = self.0.kill();
        _ = self.0.wait();
        let group = Pid::from_child(&self.0);
        while retry_on_intr(|| process::waitpgid(group, WaitOptions::empty())).is_ok() {}
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        self.end();
    }
}

/// The words that, put before a program of the toolchain root, run it with the root's libraries.
pub(crate) fn loader_words(toolchain: &Path) -> [OsString; 4] {
    let libraries = toolchain.join("usr/lib/x86_64-linux-gnu");
    let loader = libraries.join("ld-linux-x86-64.so.2");
    [
        loader.into(),
        "--inhibit-cache".into(),
        "--library-path".into(),
        libraries.into(),
    ]
}

/// Quotes words for a POSIX shell.
pub(crate) fn shell_line(words: impl IntoIterator<Item: AsRef<OsStr>>) -> Vec<u8> {
    let quote = |word: &OsStr| {
        let parts: Vec<_> = word.as_bytes().split(|&byte| byte == b'\'').collect();
        [b"'", &parts.join(&br"'\''"[..])[..], b"'"].concat()
    };
    let quoted: Vec<_> = words.into_iter().map(|word| quote(word.as_ref())).collect();
    quoted.join(&b' ')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_in_mebibytes() {
        for (text, size) in [("512", 512), ("512M", 512), ("4g", 4096), ("1GiB", 1024)] {
            assert_eq!(mebibytes(text).unwrap(), size);
        }
        for text in ["", "G", "1.5G", "-1", "64M", "4K", "4194304G", "2é"] {
            assert!(mebibytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn timeouts_are_positive_and_finite() {
        assert_eq!(seconds("1.5").unwrap(), Duration::from_millis(1500));
        for text in ["0", "-1", "inf", "nan", "soon"] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }

    #[test]
    fn quoted_words_survive_a_shell() {
        let line = shell_line(["printf", "%s|", "a b", "it's", "$HOME", "", "\n\\"]);
        let shell = Command::new("sh")
            .arg("-c")
            .arg(OsStr::from_bytes(&line))
            .output()
            .unwrap();
        assert_eq!(shell.stdout, b"a b|it's|$HOME||\n\\|");
    }
}
