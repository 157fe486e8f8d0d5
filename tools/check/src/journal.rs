// SPDX-License-Identifier: MIT

//! How `vnpu check` switches the checker on in a program, and gets its findings.
//!
//! Every process under the command appends lines of JSON to one file, as soon as it has something to
//! say. So nothing is lost if a process crashes. For the same reason a process does not look for
//! leaks as it ends: it records each allocation and each release, and the reader pairs them.

use std::collections::hash_map::{Entry, HashMap};
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Finding;

/// The environment variable that names the file. The checker is on if it is set.
pub const FILE_VARIABLE: &str = "VNPU_CHECK";
/// The environment variable that holds the [`Checks`](crate::Checks), if they are not the default.
pub const CHECKS_VARIABLE: &str = "VNPU_CHECKS";

/// One line of the file.
#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    /// A launch is about to be checked.
    Launched,
    /// A bug.
    Found(Finding),
    /// A leak, unless the same process and address are [freed](Self::Freed) later.
    Allocated((u32, u64), Finding),
    /// The end of an allocation.
    Freed((u32, u64)),
    /// A sentence that says which launch could not be checked to its end, and why.
    Unchecked(String),
}

/// Adds `records` to the file.
pub fn append(path: &Path, records: impl IntoIterator<Item = Record>) -> io::Result<()> {
    let mut lines = Vec::new();
    for record in records {
        serde_json::to_writer(&mut lines, &record)?;
        lines.push(b'\n');
    }
    if lines.is_empty() {
        return Ok(());
    }
    // One write in append mode, so that threads and processes do not mix their records.
    let mut file = File::options().append(true).create(true).open(path)?;
    file.write_all(&lines)
}

/// What a file says.
#[derive(Debug, Default)]
pub struct Summary {
    /// One finding for each place, in the order in which they were first seen, and then the leaks.
    pub findings: Vec<Finding>,
    /// Each [`Record::Unchecked`], once.
    pub unchecked: Vec<String>,
    /// How many launches the checker has seen.
    pub launches: u64,
}

/// Sums up the contents of a file, or any run of its lines. A line that was cut short is skipped.
pub fn read(contents: &[u8]) -> Summary {
    let (mut found, mut allocated, mut summary) = (Vec::new(), Vec::new(), Summary::default());
    let mut live = HashMap::new();
    for line in contents.split(|&byte| byte == b'\n') {
        match serde_json::from_slice(line) {
            Ok(Record::Launched) => summary.launches += 1,
            Ok(Record::Found(finding)) => found.push(finding),
            Ok(Record::Allocated(key, leak)) => {
                // The devices of one context may each tell of the same memory.
                allocated.push(Some(leak));
                if let Some(same) = live.insert(key, allocated.len() - 1) {
                    allocated[same] = None;
                }
            }
            Ok(Record::Freed(key)) => _ = live.remove(&key).map(|index| allocated[index].take()),
            Ok(Record::Unchecked(text)) if !summary.unchecked.contains(&text) => {
                summary.unchecked.push(text)
            }
            _ => {}
        }
    }
    let mut places = HashMap::<_, usize>::new();
    for finding in found.into_iter().chain(allocated.into_iter().flatten()) {
        match places.entry(finding.place()) {
            Entry::Occupied(first) => {
                let count = &mut summary.findings[*first.get()].count;
                *count = count.saturating_add(finding.count);
            }
            Entry::Vacant(place) => {
                place.insert(summary.findings.len());
                summary.findings.push(finding);
            }
        }
    }
    summary
}
