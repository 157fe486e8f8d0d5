// SPDX-License-Identifier: MIT

//! Makes a usable system out of the host's read-only files.

use std::ffi::{CString, OsStr};
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{symlink, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::mount::MountFlags;
use rustix::termios::{tcgetattr, tcsetattr, OptionalActions};

use super::Args;
use crate::folders::Export;
use crate::launcher::{loader_words, shell_line};
use crate::module::RUN;
use crate::wire::PORTS;
use crate::Machine;

pub(super) fn mount(
    source: &str,
    target: impl AsRef<Path>,
    kind: &str,
    options: impl AsRef<OsStr>,
) -> Result<()> {
    let (target, options) = (target.as_ref(), CString::new(options.as_ref().as_bytes())?);
    fs::create_dir_all(target)
        .and_then(|()| {
            Ok(rustix::mount::mount(
                source,
                target,
                kind,
                MountFlags::empty(),
                &*options,
            )?)
        })
        .with_context(|| format!("cannot mount {kind} on {}", target.display()))
}

/// What the guest may remember of one of the host's folders, under QEMU.
pub(super) enum Caching {
    /// Only names and attributes, so that a write that fails on the host fails in the guest.
    Names,
    /// Only the contents of files, so that the guest sees what is edited on the host.
    Contents,
}

/// Mounts one of the host's folders, writable.
pub(super) fn mount_export(
    machine: Machine,
    export: &Export<'_>,
    target: &Path,
    caching: Caching,
) -> Result<()> {
    if machine == Machine::Uml {
        // hostfs writes through, and forgets a file that nobody has open.
        return mount(&export.tag, target, "hostfs", export.path);
    }
    let cache = match caching {
        // CACHE_META, which has no name as an option.
        Caching::Names => "2",
        Caching::Contents => "mmap",
    };
    let options = format!("trans=virtio,version=9p2000.L,msize=512000,cache={cache},access=client");
    mount(&export.tag, target, "9p", options)
}

/// Mounts the kernel's file systems.
pub(super) fn mount_all() -> Result<()> {
    for (target, kind, options) in [
        ("/proc", "proc", ""),
        ("/sys", "sysfs", ""),
        ("/sys/kernel/debug", "debugfs", ""),
        ("/sys/kernel/tracing", "tracefs", ""),
        ("/sys/fs/cgroup", "cgroup2", ""),
        ("/dev", "devtmpfs", ""),
        ("/dev/pts", "devpts", "mode=620,ptmxmode=666"),
        ("/dev/shm", "tmpfs", "mode=1777"),
        ("/run", "tmpfs", "mode=755"),
    ] {
        mount(kind, target, kind, options)?;
    }
    symlink("/proc/self/fd", "/dev/fd")?;
    for (descriptor, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(
            format!("/proc/self/fd/{descriptor}"),
            format!("/dev/{name}"),
        )?;
    }
    Ok(fs::create_dir(RUN)?)
}

/// Brings up the processors that `maxcpus=1` has left offline.
pub(super) fn start_processors() -> Result<()> {
    // The kernel numbers them without gaps.
    let switches =
        (1..).map(|cpu| PathBuf::from(format!("/sys/devices/system/cpu/cpu{cpu}/online")));
    for switch in switches.take_while(|switch| switch.exists()) {
        fs::write(switch, "1")?;
    }
    Ok(())
}

/// Makes the guest's own name resolve, which the host's /etc/hosts does not know.
pub(super) fn name_host() -> Result<()> {
    const HOSTS: &str = "/etc/hosts";
    // The root is read-only, so a file that the host lacks cannot be added.
    let Ok(theirs) = fs::read(HOSTS) else {
        return Ok(());
    };
    let system = rustix::system::uname();
    let ours = format!("{RUN}/hosts");
    fs::write(
        &ours,
        [
            &theirs,
            &b"\n127.0.1.1 "[..],
            system.nodename().to_bytes(),
            b"\n",
        ]
        .concat(),
    )?;
    Ok(rustix::mount::mount_bind(ours, HOSTS)?)
}

/// Links the ports into `RUN` under their names, and opens one.
pub(super) fn open_ports(machine: Machine, wanted: &str) -> Result<File> {
    for (number, name) in PORTS.into_iter().enumerate() {
        let node = match machine {
            Machine::Qemu => virtio_port(name)?,
            Machine::Uml => serial_line(number)?,
        };
        symlink(node, Path::new(RUN).join(name))?;
    }
    let path = Path::new(RUN).join(wanted);
    Ok(File::options().read(true).write(true).open(path)?)
}

fn virtio_port(name: &str) -> Result<PathBuf> {
    // Ports get their names a moment after the driver's probe. The launcher keeps the deadline:
    // while instructions are counted, the guest's clock leaps whenever it waits for the host.
    loop {
        let found = fs::read_dir("/sys/class/virtio-ports")?
            .flatten()
            .find(|port| {
                fs::read_to_string(port.path().join("name")).is_ok_and(|text| text.trim() == name)
            });
        match found {
            Some(port) => return Ok(Path::new("/dev").join(port.file_name())),
            None => std::thread::sleep(std::time::Duration::from_millis(2)),
        }
    }
}

/// Makes a serial line pass every byte as it is.
fn serial_line(number: usize) -> Result<PathBuf> {
    let node = PathBuf::from(format!("/dev/ttyS{number}"));
    let line = File::open(&node)?;
    let mut modes = tcgetattr(&line)?;
    modes.make_raw();
    tcsetattr(&line, OptionalActions::Now, &modes)?;
    Ok(node)
}

/// Fills the folder that leads the guest's PATH, and records what `vm-control` needs to know.
pub(super) fn install_programs(args: &Args) -> Result<()> {
    let run = Path::new(RUN);
    let bin = run.join("bin");
    fs::create_dir_all(&bin)?;
    symlink(std::env::current_exe()?, bin.join("vnpu"))?;
    symlink(&args.module, run.join("vnpu.ko"))?;
    fs::write(run.join("chips"), args.chips.to_string())?;

    // The host may have no kmod, and its modules are not this kernel's.
    let loader = loader_words(&args.toolchain);
    let kmod = args.toolchain.join("usr/bin/kmod");
    for name in ["insmod", "lsmod", "modinfo", "modprobe", "rmmod"] {
        let mut words: Vec<&OsStr> = loader.iter().map(AsRef::as_ref).collect();
        words.extend(["--argv0".as_ref(), name.as_ref(), kmod.as_os_str()]);
        match name {
            "modprobe" => words.extend([
                "-C/dev/null".as_ref(),
                "-d".as_ref(),
                args.kernel.as_os_str(),
            ]),
            "modinfo" => words.extend(["-b".as_ref(), args.kernel.as_os_str()]),
            _ => {}
        }
        let script = [b"#!/bin/sh\nexec ", &shell_line(words)[..], b" \"$@\"\n"].concat();
        fs::write(bin.join(name), script)?;
        fs::set_permissions(bin.join(name), Permissions::from_mode(0o755))?;
    }
    fs::write(
        "/proc/sys/kernel/modprobe",
        bin.join("modprobe").as_os_str().as_bytes(),
    )?;
    Ok(())
}
