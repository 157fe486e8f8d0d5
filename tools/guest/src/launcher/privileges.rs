// SPDX-License-Identifier: MIT

//! Keeps a machine that root has started from leaving privileged files on the host.
//!
//! The process that serves the host's folders does whatever the guest asks of it. As root, that
//! would include making device nodes, and programs that are set-user-ID or set-group-ID root.

use std::io::{Error, Result};
use std::mem::offset_of;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{c_long, seccomp_data, sock_filter, sock_fprog, S_ISGID, S_ISUID};

use crate::Machine;

const CAP_FSETID: u32 = 4;
const CAP_MKNOD: u32 = 27;
const CAP_SETFCAP: u32 = 31;
/// The group that owns no files.
const NOGROUP: libc::gid_t = 65534;

/// The system calls that give a file its mode, each with the position of that argument.
const TAKE_A_MODE: [(c_long, usize); 9] = [
    (libc::SYS_chmod, 1),
    (libc::SYS_fchmod, 1),
    (libc::SYS_fchmodat, 2),
    (libc::SYS_fchmodat2, 2),
    (libc::SYS_creat, 1),
    (libc::SYS_open, 2),
    (libc::SYS_openat, 3),
    (libc::SYS_mknod, 1),
    (libc::SYS_mknodat, 2),
];

/// Takes those abilities from the process of `command`, which is `machine`, if this one is root's.
pub(super) fn reduce(command: &mut Command, machine: Machine) {
    if !rustix::process::geteuid().is_root() {
        return;
    }
    let (refuse_setuid, refuse_both) = (mode_filter(S_ISUID), mode_filter(S_ISUID | S_ISGID));
    // SAFETY: The closure only makes system calls; it neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(move || {
            // A filter cannot tell a file from a folder, and each folder made inside a set-group-ID
            // one asks for that bit. So it is better left to the kernel, which clears the bit for
            // a caller outside the file's group. Some containers let no process change its groups.
            // User-Mode Linux keeps its groups, since its new files get its group. Its hostfs does
            // not ask for that bit when it makes a folder.
            let filter = match machine == Machine::Qemu && leave_groups().is_ok() {
                true => &refuse_setuid,
                false => &refuse_both,
            };
            drop_capabilities(1 << CAP_FSETID | 1 << CAP_MKNOD | 1 << CAP_SETFCAP)?;
            install(filter)
        });
    }
}

fn check(status: impl Into<c_long>) -> Result<()> {
    match status.into() {
        0 => Ok(()),
        _ => Err(Error::last_os_error()),
    }
}

fn leave_groups() -> Result<()> {
    // SAFETY: The list is empty, so the pointer is not read.
    check(unsafe { libc::syscall(libc::SYS_setgroups, 0usize, 0usize) })?;
    // SAFETY: The call takes no pointer.
    check(unsafe { libc::syscall(libc::SYS_setgid, c_long::from(NOGROUP)) })
}

/// Drops some of the first 32 capabilities.
fn drop_capabilities(mask: u32) -> Result<()> {
    // Version 3 of the interface, and this thread.
    let mut header: [u32; 2] = [0x2008_0522, 0];
    // The effective, permitted and inheritable sets, for each 32 capabilities.
    let mut sets = [[0u32; 3]; 2];
    // SAFETY: Both arrays have the layout that version 3 reads and writes.
    check(unsafe { libc::syscall(libc::SYS_capget, &raw mut header, &raw mut sets) })?;
    sets[0] = sets[0].map(|set| set & !mask);
    // SAFETY: As above.
    check(unsafe { libc::syscall(libc::SYS_capset, &raw mut header, &raw const sets) })?;
    // Otherwise root would get them back with the next program.
    // SAFETY: The call takes no pointer.
    check(unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize) })
}

/// A seccomp program that fails with EPERM any call that would give a file one of `bits`.
fn mode_filter(bits: u32) -> Vec<sock_filter> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};

    // A test skips `jt` instructions if it holds, and `jf` if not.
    let instruction = |code: u32, k, jt, jf| sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    };
    let load = |offset: usize| instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let allow = instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0);
    let refuse = instruction(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0, 0);
    let mut program = vec![load(offset_of!(seccomp_data, nr))];
    for (call, position) in TAKE_A_MODE {
        program.extend([
            instruction(BPF_JMP | BPF_JEQ, call as u32, 0, 4),
            load(offset_of!(seccomp_data, args) + position * size_of::<u64>()),
            instruction(BPF_JMP | BPF_JSET, bits, 0, 1),
            refuse,
            allow,
        ]);
    }
    program.push(allow);
    program
}

fn install(filter: &[sock_filter]) -> Result<()> {
    let program = sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_ptr().cast_mut(),
    };
    let mode = libc::SECCOMP_MODE_FILTER as usize;
    // SAFETY: `program` describes `filter`, and the kernel only reads them, during the call.
    check(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) })
}
