// SPDX-License-Identifier: MIT

//! The report of `vnpu check`, as text and as JSON.

use std::fmt::{self, Write};

use serde::Serialize;
use vnpu_check::{journal::Summary, Action, Finding, Kind, Side};

use super::suppressions::Suppressions;
use crate::plain;

/// The most characters of a source line that a report quotes. Generated code has long lines.
const QUOTED: usize = 200;

#[derive(Serialize)]
pub struct Report {
    findings: Vec<Finding>,
    suppressed: Vec<Finding>,
    /// A sentence for each launch that could not be checked to its end.
    unchecked: Vec<String>,
    launches: u64,
    /// The command's own.
    status: u8,
}

impl Report {
    pub fn new(summary: Summary, suppressions: &Suppressions, status: u8) -> Self {
        let found = summary.findings.into_iter();
        let (suppressed, findings) = found.partition(|finding| suppressions.cover(finding));
        Self {
            findings,
            suppressed,
            unchecked: summary.unchecked,
            launches: summary.launches,
            status,
        }
    }

    pub fn has_findings(&self) -> bool {
        !self.findings.is_empty()
    }
}

fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// What a thread did, as a noun.
fn deed(side: &Side) -> String {
    let noun = match side.action {
        Action::Read => "read",
        Action::Write => "write",
        Action::Atomic => "atomic update",
        Action::Branch => "branch",
        Action::Address => "use as an address",
        Action::Barrier => "barrier",
        Action::Shuffle => "shuffle",
        Action::Vote => "vote",
        Action::SyncWarp => "__syncwarp",
        Action::Exit => "exit",
    };
    match side.bytes {
        0 => noun.into(),
        bytes => format!("{noun} of {}", counted(bytes.into(), "byte", "bytes")),
    }
}

/// The words that tie a finding's other side to its first.
fn relation(kind: Kind) -> &'static str {
    match kind {
        Kind::Race => "races with",
        Kind::Uninitialised => "the value is from",
        Kind::Deadlock => "waits for",
        _ => "unlike",
    }
}

fn push_side(lines: &mut Vec<String>, opening: &str, side: &Side) {
    let ([a, b, c], [x, y, z]) = (side.block, side.thread);
    let deed = deed(side);
    lines.push(format!(
        "  {opening}{deed} in block ({a},{b},{c}), thread ({x},{y},{z})"
    ));
    lines.extend(side.source.iter().map(|source| {
        let text = source.text.replace('\t', " ");
        let colon = if text.is_empty() { "" } else { ": " };
        format!("    {source}{colon}{text:.QUOTED$}")
    }));
}

fn describe(finding: &Finding) -> Vec<String> {
    let mut heading = finding.kind.name().to_owned();
    if let Some(kernel) = &finding.kernel {
        _ = write!(heading, " in kernel {kernel}");
    }
    let mut lines = vec![format!(
        "{heading}, {}",
        counted(finding.count, "time", "times")
    )];
    if let Some(side) = &finding.at {
        push_side(&mut lines, "", side);
    }
    if let Some(side) = &finding.other {
        push_side(
            &mut lines,
            &format!("{} the ", relation(finding.kind)),
            side,
        );
    }
    if let Some(object) = &finding.object {
        let (name, size) = (&object.name, counted(object.size, "byte", "bytes"));
        lines.push(match finding.kind {
            Kind::Leak => format!("  {name}, which has {size}"),
            _ => format!("  at offset {} of {name}, which has {size}", object.offset),
        });
    }
    if !finding.detail.is_empty() {
        lines.push(format!("  {}", finding.detail));
    }
    lines
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for finding in &self.findings {
            for line in describe(finding) {
                writeln!(f, "{}", plain::line(&line))?;
            }
            writeln!(f)?;
        }
        for sentence in &self.unchecked {
            writeln!(f, "vnpu check: {}", plain::line(sentence))?;
        }
        let findings = counted(self.findings.len() as u64, "finding", "findings");
        let launches = counted(self.launches, "launch", "launches");
        write!(f, "vnpu check: {findings} in {launches}")?;
        if !self.suppressed.is_empty() {
            write!(f, ", and {} suppressed", self.suppressed.len())?;
        }
        if self.launches == 0 && !self.has_findings() {
            write!(f, "; the command ran no kernel on a vnpu device")?;
        }
        writeln!(f)
    }
}
