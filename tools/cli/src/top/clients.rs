// SPDX-License-Identifier: MIT

//! Finds a device's clients in /proc, by the kernel's drm-usage-stats rules.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, process};

#[derive(Clone, Default)]
pub struct Usage {
    pub pid: u32,
    pub name: String,
    pub compute_ns: u64,
    pub copy_ns: u64,
    pub system_bytes: u64,
    pub local_bytes: u64,
}

/// The number of an fdinfo key, in bytes if it has a unit of size.
fn number(fdinfo: &str, key: &str) -> Option<u64> {
    let value = fdinfo
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    let mut words = value.split_whitespace();
    let number: u64 = words.next()?.parse().ok()?;
    number.checked_mul(match words.next() {
        Some("KiB") => 1 << 10,
        Some("MiB") => 1 << 20,
        _ => 1,
    })
}

/// `None` if the process or its descriptor has just gone.
fn read(pid: u32, descriptor: &Path) -> Option<(u64, Usage)> {
    let folder = Path::new("/proc").join(pid.to_string());
    let fdinfo = fs::read_to_string(folder.join("fdinfo").join(descriptor.file_name()?)).ok()?;
    let name = fs::read(folder.join("comm")).ok()?;
    let usage = Usage {
        pid,
        name: String::from_utf8_lossy(name.strip_suffix(b"\n")?).into(),
        compute_ns: number(&fdinfo, "drm-engine-compute")?,
        copy_ns: number(&fdinfo, "drm-engine-copy")?,
        system_bytes: number(&fdinfo, "drm-resident-system")?,
        local_bytes: number(&fdinfo, "drm-resident-local")?,
    };
    Some((number(&fdinfo, "drm-client-id")?, usage))
}

/// The other processes' openings of `node`, by client ID. One that several share counts once.
pub fn of(node: &Path) -> BTreeMap<u64, Usage> {
    let list = |folder: &str| fs::read_dir(folder).into_iter().flatten().flatten();
    let pids = list("/proc").filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let mut clients = BTreeMap::new();
    for pid in pids.filter(|&pid| pid != process::id()) {
        let descriptors = list(&format!("/proc/{pid}/fd")).map(|entry| entry.path());
        let ours = descriptors.filter(|link| fs::read_link(link).is_ok_and(|file| file == node));
        for (id, usage) in ours.filter_map(|descriptor| read(pid, &descriptor)) {
            clients.entry(id).or_insert(usage);
        }
    }
    clients
}

#[test]
fn keys_match_whole_and_sizes_have_units() {
    let fdinfo = "drm-engine-copy-x:\t1\ndrm-engine-copy:\t7 ns\ndrm-resident-local:\t3 KiB\n";
    let found = ["drm-engine-copy", "drm-resident-local", "drm-engine"].map(|k| number(fdinfo, k));
    assert_eq!(found, [Some(7), Some(3072), None]);
}
