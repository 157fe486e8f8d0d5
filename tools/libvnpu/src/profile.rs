// SPDX-License-Identifier: MIT

//! The record of each job that `vnpu profile` reads.
//!
//! The driver keeps the counters of a context's last job only. So while [`VARIABLE`] names a file,
//! each job is waited for as soon as it is submitted, and its record is appended to that file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

use zerocopy::{FromBytes, IntoBytes};

use crate::command::{Command, MAX_SIZE};
use crate::context::Context;
use crate::{device::lock, sys, CommandList};

/// The environment variable that names the file.
pub const VARIABLE: &str = "VNPU_PROFILE";

static PATH: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| std::env::var_os(VARIABLE).map(Into::into));

/// The kernel that was last loaded at each address.
static KERNELS: Mutex<BTreeMap<u64, String>> = Mutex::new(BTreeMap::new());

/// A job that succeeded.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// What it did.
    pub counters: sys::drm_vnpu_job_counters,
    /// The name of the kernel that it launched, if any.
    pub kernel: String,
    /// Its command buffer.
    pub commands: Vec<u8>,
}

impl Record {
    fn encode(mut self) -> Vec<u8> {
        let sizes = [self.kernel.len(), self.commands.len()];
        [
            sizes.as_bytes(),
            self.counters.as_mut_bytes(),
            self.kernel.as_bytes(),
            &self.commands,
        ]
        .concat()
    }

    /// The records in the contents of a file.
    pub fn decode_all(mut bytes: &[u8]) -> impl Iterator<Item = Self> + '_ {
        std::iter::from_fn(move || {
            let ([kernel, commands], rest) = <[usize; 2]>::read_from_prefix(bytes).ok()?;
            let (counters, rest) = FromBytes::read_from_prefix(rest).ok()?;
            let (kernel, rest) = rest.split_at_checked(kernel)?;
            let (commands, rest) = rest.split_at_checked(commands)?;
            bytes = rest;
            Some(Self {
                counters,
                kernel: String::from_utf8_lossy(kernel).into(),
                commands: commands.into(),
            })
        })
    }
}

pub(crate) fn is_on() -> bool {
    PATH.is_some()
}

pub(crate) fn name_kernel(code: u64, name: &str) {
    if is_on() {
        lock(&KERNELS).insert(code, name.into());
    }
}

/// Waits for `job`, the last on `context`, and records it. A failure is left for the program's own
/// wait to report.
pub(crate) fn record(
    context: &Context,
    lists: &[&CommandList],
    job: &sys::drm_vnpu_job,
    seqno: u64,
) {
    let Some(path) = PATH.as_ref().filter(|_| job.size > 0) else {
        return;
    };
    let Ok(status) = context.wait(seqno, i64::MAX).and_then(|_| context.query()) else {
        return;
    };
    let mut record = Record {
        counters: status.last_job,
        ..Record::default()
    };
    while (record.commands.len() as u64) < job.size {
        let address = job.commands + record.commands.len() as u64;
        let Some(command) = lists.iter().find_map(|list| list.command_at(address)) else {
            break;
        };
        if let Command::Launch(launch) = command {
            record.kernel = lock(&KERNELS)
                .get(&launch.code)
                .cloned()
                .unwrap_or_default();
        }
        record.commands.extend(command.encode(&mut [0; MAX_SIZE]));
    }
    // One write in append mode, so that threads and processes do not mix their records.
    let file = File::options().append(true).create(true).open(path);
    if let Err(error) = file.and_then(|mut file| file.write_all(&record.encode())) {
        eprintln!(
            "libvnpu: cannot write the profile {}: {error}",
            path.display()
        );
    }
}
