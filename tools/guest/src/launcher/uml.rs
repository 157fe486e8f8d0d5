// SPDX-License-Identifier: MIT

//! User-Mode Linux: a kernel that is an ordinary process, and has a child for each guest process.
//!
//! It reaches the host's files with the launcher's own rights. So Landlock, on the host, limits
//! where it can write.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{ensure, Result};
use landlock::{
    Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, ABI,
};
use rustix::fs::Mode;
use rustix::pipe::{fcntl_setpipe_size, pipe_with, PipeFlags};
use rustix::process::{self, getrlimit, setrlimit, Resource, Rlimit};

use super::kit::Kit;
use super::running::{kernel_arguments, Process, Running};
use super::{initramfs, privileges, Args};
use crate::folders::Folders;

/// The kernel's `CONFIG_NR_CPUS`.
pub(super) const MOST_CPUS: u8 = 8;

/// Boots a guest that may write to `folders`.
pub(super) fn start(args: &Args, kit: &Kit, folders: &Folders) -> Result<Running> {
    // The kernel drops the lines that do not fit. A user at the limit of pipes keeps a small one.
    let (console, far_console) = pipe_with(PipeFlags::CLOEXEC)?;
    _ = fcntl_setpipe_size(&console, 1 << 20);
    let initramfs = initramfs::build(args, kit, folders)?;
    let mut words = vec![
        format!("mem={}M ncpus={}", args.memory, args.cpus()),
        format!("initrd=/proc/self/fd/{}", initramfs.as_raw_fd()),
        format!("con=null ssl=null con0=fd:{}", far_console.as_raw_fd()),
    ];

    let mut far_ends = vec![far_console, initramfs.into()];
    let mut serial_line = |number: usize| -> Result<UnixStream> {
        let (near, far) = UnixStream::pair()?;
        words.push(format!("ssl{number}=fd:{}", far.as_raw_fd()));
        far_ends.push(far.into());
        Ok(near)
    };
    // In the order of `wire::PORTS`.
    let (command, control, compiler) = (serial_line(0)?, serial_line(1)?, serial_line(2)?);

    let mut words: Vec<_> = words.iter().map(String::as_str).collect();
    words.extend([
        // The other way to catch a process's system calls, ptrace, is slower and often forbidden.
        "seccomp=on",
        // With short lists for each processor, freed pages merge, and are handed out again in
        // ascending order. A run of those takes one of the host's mappings, not one for each.
        "sysctl.vm.percpu_pagelist_high_fraction=1000000",
        // Nothing can be made there, so the kernel goes without its files of process id and console.
        "uml_dir=/proc",
        // Any value saves the measuring of the delay loop, which no driver here uses.
        "lpj=10000000",
        // The guest's clock runs on while the host has stopped the machine, and there is no
        // monitor through which to detect such a pause.
        "rcupdate.rcu_cpu_stall_suppress=1",
    ]);
    let mut kernel = Command::new(&kit.image);
    kernel
        .args(kernel_arguments(args, &words).split(' '))
        .env_clear();
    privileges::reduce(&mut kernel, args.machine);
    confine(&mut kernel, folders)?;
    // The kernel's children end with it, and are then the launcher's to reap.
    process::set_child_subreaper(Some(process::getpid()))?;
    let inherited: Vec<_> = far_ends.iter().map(AsFd::as_fd).collect();
    Ok(Running {
        console: console.into(),
        command,
        control,
        compiler,
        monitor: None,
        process: Process::spawn(kernel, &inherited)?,
    })
}

/// Boots a guest, which is quick, and says whether the host's files are safe from it.
pub(super) fn check(kit: &Kit) -> Result<String> {
    let done = Command::new(&kit.program)
        .args("vm --machine uml --private-tmp --timeout 60 -- uname -r".split(' '))
        .current_dir("/")
        .output()?;
    let errors = String::from_utf8_lossy(&done.stderr);
    ensure!(
        done.status.success(),
        "it does not boot:\n{}",
        errors.trim()
    );
    let landlock = match write_rules() {
        Some(_) => "with Landlock",
        None => "without Landlock: only the guest's mounts keep the host's files read-only",
    };
    let release = String::from_utf8_lossy(&done.stdout);
    Ok(format!("User-Mode Linux {}, {landlock}", release.trim()))
}

/// Every way to change a file that Landlock can refuse.
fn writes() -> BitFlags<AccessFs> {
    AccessFs::from_all(ABI::V3) & !AccessFs::from_read(ABI::V3)
}

/// Rules that allow no write yet. There are none on a host older than Linux 5.19, whose Landlock
/// would refuse every move of a file to another folder.
fn write_rules() -> Option<RulesetCreated> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::Refer)
        .map(|rules| rules.set_compatibility(CompatLevel::BestEffort))
        .and_then(|rules| rules.handle_access(writes())?.create())
        .ok()
}

/// Sets the limits of the kernel's process, and lets it write only to `folders`.
fn confine(kernel: &mut Command, folders: &Folders) -> Result<()> {
    let mut rules = write_rules();
    for export in folders.shared().chain(folders.saved()) {
        let rule = PathBeneath::new(PathFd::new(export.path)?, writes());
        rules = rules.map(|rules| rules.add_rule(rule)).transpose()?;
    }
    let rules: Option<OwnedFd> = rules.and_then(Into::into);
    let limit = |resource, value| {
        let (current, maximum) = (value, value);
        setrlimit(resource, Rlimit { current, maximum })
    };
    // SAFETY: The closure only makes system calls; it neither allocates nor takes a lock. The last
    // takes no pointer.
    unsafe {
        kernel.pre_exec(move || {
            // The guest has applied the command's own mask already.
            process::umask(Mode::empty());
            // A panic would otherwise leave the guest's whole memory in a core file.
            limit(Resource::Core, Some(0))?;
            // The kernel holds a descriptor for each of the host's files that is open in the guest.
            limit(Resource::Nofile, getrlimit(Resource::Nofile).maximum)?;
            let Some(rules) = &rules else { return Ok(()) };
            rustix::thread::set_no_new_privs(true)?;
            match libc::syscall(libc::SYS_landlock_restrict_self, rules.as_raw_fd(), 0) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            }
        });
    }
    Ok(())
}
