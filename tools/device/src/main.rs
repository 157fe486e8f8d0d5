// SPDX-License-Identifier: MIT

//! `vnpu-device`: the command line, and the life of the process.

use anyhow::{Context, Result};
use clap::{error::ErrorKind, ArgGroup, CommandFactory, Parser};
use rustix::event::{poll, PollFd, PollFlags};
use rustix::io::retry_on_intr;
use rustix::net::sockopt::socket_acceptconn;
use rustix::process::{getppid, pidfd_open, set_parent_process_death_signal, PidfdFlags, Signal};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::sync::Mutex;
use std::{fs, panic, thread};
use vnpu_hw::settings::Settings;

const EXAMPLE: &str = r#"Example:
  vnpu-device --socket /tmp/npu.sock compute_engines=2 &
  qemu-system-x86_64 -machine q35,memory-backend=ram \
    -object memory-backend-memfd,id=ram,size=2G,share=on \
    -device '{"driver":"vfio-user-pci","x-msg-timeout":2147483647,
              "socket":{"type":"unix","path":"/tmp/npu.sock"}}' ..."#;

/// The vnpu chip as a PCI device for QEMU. It serves one guest, and exits when QEMU or its own
/// parent does.
#[derive(Parser)]
#[command(version, after_help = EXAMPLE, group(ArgGroup::new("listener").required(true)))]
struct Args {
    /// Listen on a new Unix socket at PATH, and print "ready" once QEMU can connect
    #[arg(long, value_name = "PATH", group = "listener")]
    socket: Option<PathBuf>,

    /// Listen on the inherited Unix socket N, or serve it if it is connected already
    #[arg(long, value_name = "N", group = "listener", value_parser = clap::value_parser!(RawFd).range(0..))]
    fd: Option<RawFd>,

    /// Answer as a dead device, on the connection of a vnpu-device that has died
    #[arg(long, conflicts_with_all = ["socket", "settings"])]
    dead: bool,

    /// Settings of the chip, such as local_mb=256 or preempt=command
    #[arg(value_name = "KEY=VALUE")]
    settings: Vec<String>,
}

fn parse_settings(words: &[String]) -> Result<Settings, String> {
    let mut settings = Settings::PCI;
    for word in words {
        let (key, value) = word
            .split_once('=')
            .ok_or_else(|| format!("{word}: a setting is KEY=VALUE"))?;
        settings
            .set(key, value)
            .map_err(|why| format!("{word}: {why}"))?;
    }
    settings.check().map_err(|why| why.to_string())?;
    Ok(settings)
}

/// Ends the process when its parent does, and removes `socket` if nobody has connected by then.
fn follow_parent(socket: &'static Mutex<Option<PathBuf>>) -> Result<()> {
    // The first process of a PID namespace has no parent to see.
    let Some(parent) = getppid() else {
        return Ok(());
    };
    // The death signal is the second choice, since it also comes when one thread of the parent ends.
    let Ok(pidfd) = pidfd_open(parent, PidfdFlags::empty()) else {
        return Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
    };
    thread::Builder::new()
        .name("parent".into())
        .spawn(move || {
            let mut ended = [PollFd::new(&pidfd, PollFlags::IN)];
            if retry_on_intr(|| poll(&mut ended, None)).is_ok() {
                remove(socket);
                process::exit(0);
            }
        })?;
    Ok(())
}

fn remove(socket: &Mutex<Option<PathBuf>>) {
    if let Some(path) = socket.lock().ok().and_then(|mut path| path.take()) {
        // Whoever made the folder may have removed it already.
        let _ = fs::remove_file(path);
    }
}

fn listen(path: &Path) -> Result<UnixListener> {
    UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))
}

fn inherit(fd: RawFd) -> Result<OwnedFd> {
    fs::symlink_metadata(format!("/proc/self/fd/{fd}"))
        .with_context(|| format!("descriptor {fd} is not open"))?;
    // SAFETY: It is open, and the process has opened nothing itself that could own it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

fn connect(args: &Args) -> Result<UnixStream> {
    static SOCKET: Mutex<Option<PathBuf>> = Mutex::new(None);

    let socket = match (&args.socket, args.fd) {
        (Some(path), _) => listen(path)?.into(),
        (None, fd) => inherit(fd.context("give --socket or --fd")?)?,
    };
    SOCKET
        .lock()
        .expect("no other thread exists")
        .clone_from(&args.socket);
    follow_parent(&SOCKET).context("cannot watch the parent process")?;
    if args.socket.is_some() {
        println!("ready");
    }
    if !socket_acceptconn(&socket).context("the descriptor is no socket")? {
        return Ok(socket.into());
    }
    let accepted = UnixListener::from(socket).accept();
    remove(&SOCKET);
    Ok(accepted.context("cannot accept a connection")?.0)
}

fn main() -> ExitCode {
    let args = Args::parse();
    let settings = parse_settings(&args.settings)
        .unwrap_or_else(|why| Args::command().error(ErrorKind::InvalidValue, why).exit());

    // A guest copes with a device that has gone, and better than with one that has lost an engine.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        report(info);
        process::abort();
    }));

    let served = connect(&args).and_then(|socket| match args.dead {
        true => vnpu_device::serve_dead(&socket),
        false => vnpu_device::serve(&socket, settings),
    });
    match served {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("vnpu-device: {error:#}");
            ExitCode::FAILURE
        }
    }
}
