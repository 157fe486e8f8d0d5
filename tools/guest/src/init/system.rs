// SPDX-License-Identifier: MIT

//! Makes a usable system out of the host's read-only files.

use std::ffi::{CString, OsStr};
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{symlink, PermissionsExt};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::mount::MountFlags;

use super::Args;
use crate::launcher::{loader_words, shell_line};
use crate::module::RUN;
use crate::wire::{COMMAND_PORT, COMPILER_PORT, CONTROL_PORT, WORK_TAG};

fn mount(source: &str, target: impl AsRef<Path>, kind: &str, options: &str) -> Result<()> {
    let (target, options) = (target.as_ref(), CString::new(options)?);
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

/// Mounts the kernel's file systems, and the places where programs expect to write.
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

    let folders = ["/tmp", "/var/tmp"].into_iter();
    folders
        .filter(|path| Path::new(path).is_dir())
        .try_for_each(overlay)
}

/// Makes a folder writable. The host's files show through, and what is written stays in the guest.
fn overlay(folder: &str) -> Result<()> {
    let layer = format!("{RUN}/overlay{folder}");
    fs::create_dir_all(format!("{layer}/upper"))?;
    fs::create_dir_all(format!("{layer}/work"))?;
    fs::set_permissions(format!("{layer}/upper"), Permissions::from_mode(0o1777))?;
    let options = format!("lowerdir={folder},upperdir={layer}/upper,workdir={layer}/work");
    mount("overlay", folder, "overlay", &options)
}

/// Gives `command` a cache folder that it can write to, without which pyopencl, for one, fails.
pub(super) fn open_cache(command: &mut Command) -> Result<()> {
    let variable = |wanted: &str| {
        let (_, value) = command.get_envs().find(|(name, _)| *name == wanted)?;
        Some(value?.to_str()?.to_owned()).filter(|path| path.starts_with('/'))
    };
    let folder = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")? + "/.cache"));
    let is_open = folder.is_some_and(|folder| {
        let is_temporary = ["/tmp", "/var/tmp"]
            .iter()
            .any(|top| Path::new(&folder).starts_with(top));
        is_temporary || overlay(&folder).is_ok()
    });
    if !is_open {
        let folder = format!("{RUN}/cache");
        mount("tmpfs", &folder, "tmpfs", "mode=1777")?;
        command.env("XDG_CACHE_HOME", folder);
    }
    Ok(())
}

/// Links the ports into `RUN` under their names, and opens one.
pub(super) fn open_ports(wanted: &str) -> Result<File> {
    for name in [COMMAND_PORT, CONTROL_PORT, COMPILER_PORT] {
        // Ports get their names a moment after the driver's probe. The launcher keeps the deadline:
        // while instructions are counted, the guest's clock leaps whenever it waits for the host.
        let node = loop {
            let found = fs::read_dir("/sys/class/virtio-ports")?
                .flatten()
                .find(|port| {
                    fs::read_to_string(port.path().join("name"))
                        .is_ok_and(|text| text.trim() == name)
                });
            match found {
                Some(port) => break Path::new("/dev").join(port.file_name()),
                None => std::thread::sleep(std::time::Duration::from_millis(2)),
            }
        };
        symlink(node, Path::new(RUN).join(name))?;
    }
    let path = Path::new(RUN).join(wanted);
    Ok(File::options().read(true).write(true).open(path)?)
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

/// Mounts the host's working directory, writable, at its own path, and goes there.
pub(super) fn enter(directory: &Path) -> Result<()> {
    // A mount on the root would not be seen, and the root is to stay read-only.
    if directory.parent().is_some() {
        // Only file contents are cached, so that the guest sees what is edited on the host.
        let options = "trans=virtio,version=9p2000.L,msize=512000,cache=mmap,access=client";
        mount(WORK_TAG, directory, "9p", options)?;
    }
    std::env::set_current_dir(directory)
        .with_context(|| format!("cannot enter {}", directory.display()))
}
