// SPDX-License-Identifier: MIT

//! The guest's first process: prepares the system, loads the module, runs the command, and checks
//! what it left behind.

mod command;
mod files;
mod system;
mod write_back;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{ensure, Context, Result};

use crate::folders::Folders;
use crate::settings::Chips;
use crate::wire::{Kind, Sender, BOOTED, COMMAND_PORT, LOG_END};
use crate::{cuda, module, opencl, Machine};
use command::Request;
use files::Files;

/// Run as a guest's first process; `vnpu vm` does this
#[derive(clap::Args)]
pub struct Args {
    /// What the guest runs on
    #[arg(long, value_enum)]
    machine: Machine,
    /// The toolchain root, for its kmod
    #[arg(long)]
    toolchain: PathBuf,
    /// The folder that holds the kernel's lib/modules
    #[arg(long)]
    kernel: PathBuf,
    /// The path of vnpu.ko
    #[arg(long)]
    module: PathBuf,
    /// The back end, the number of chips and their settings
    #[arg(long)]
    chips: Chips,
    #[command(flatten)]
    folders: Folders,
    /// Leave the module unloaded
    #[arg(long)]
    no_module: bool,
    /// Let the boot's leftover work finish before the command
    #[arg(long)]
    settle: bool,
    /// Unload the module after the command
    #[arg(long)]
    unload: bool,
    /// Scan for leaked kernel memory after that
    #[arg(long)]
    kmemleak: bool,
}

/// Runs the guest to its end. Returns only with an error that it could not tell the launcher.
pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        rustix::process::getpid().is_init(),
        "vm-init works only as the first process of a guest; start one with `vnpu vm`"
    );
    system::mount_all()?;
    let port = system::open_ports(args.machine, COMMAND_PORT)?;
    let sender = Sender::new(port.try_clone()?);
    match serve(&args, port, &sender) {
        Ok(()) => sender.send(Kind::Finished, &[])?,
        Err(error) => sender.send(Kind::Failed, format!("{error:#}").as_bytes())?,
    }
    fs::write("/dev/kmsg", format!("<0>{LOG_END}\n"))?;
    // The launcher ends the machine. The kernel would panic if this process ended first.
    loop {
        std::thread::park();
    }
}

fn serve(args: &Args, port: File, sender: &Sender) -> Result<()> {
    sender.send(Kind::Hello, &[])?;
    let mut request = Request::read(&port)?;
    system::install_programs(args)?;
    cuda::start_in_guest().context("cannot set up CUDA")?;
    opencl::start_in_guest().context("cannot set up OpenCL")?;
    system::name_host().context("cannot add the guest's name to /etc/hosts")?;
    let files = Files::open(args.machine, &args.folders, &mut request.command)?;
    std::env::set_current_dir(&request.directory)
        .with_context(|| format!("cannot enter {}", request.directory.display()))?;
    module::load_dependencies()?;
    if args.machine == Machine::Qemu {
        system::start_processors().context("cannot start the guest's other processors")?;
    }

    fs::write("/dev/kmsg", format!("<4>{BOOTED}\n"))?;
    if !args.no_module {
        module::load(&args.chips)?;
    }
    if args.settle {
        sleep(Duration::from_secs(20));
    }

    sender.send(Kind::Started, &[])?;
    let status = request.run(port, sender)?;
    if let Some(status) = status {
        sender.send(Kind::Exited, &[status])?;
    }
    sender.send(Kind::Saved, files.save().join("\n").as_bytes())?;
    if status.is_none() {
        return Ok(());
    }

    if args.unload {
        module::unload()?;
    }
    if args.kmemleak {
        check_for_leaks()?;
    }
    Ok(())
}

fn check_for_leaks() -> Result<()> {
    const KMEMLEAK: &str = "/sys/kernel/debug/kmemleak";
    // An object is reported once it is five seconds old, and unchanged since the scan before.
    fs::write(KMEMLEAK, "scan").context("cannot start kmemleak")?;
    sleep(Duration::from_secs(5));
    fs::write(KMEMLEAK, "scan")?;
    let leaks = fs::read_to_string(KMEMLEAK)?;
    let first: Vec<_> = leaks.lines().take(200).collect();
    ensure!(
        leaks.is_empty(),
        "kmemleak found leaks:\n{}",
        first.join("\n")
    );
    Ok(())
}
