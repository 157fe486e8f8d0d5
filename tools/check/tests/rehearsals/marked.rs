// SPDX-License-Identifier: MIT

//! Kernels whose comments say what the checker must find in them, and that it must find no more.
//!
//! Each runs as 3 blocks of 64 threads, with 256 bytes of dynamic shared memory. It is given as many
//! as it takes of: `out`, 192 uninitialised words; `in`, 192 words that count up; `zeros`, 192 words
//! of zero; and `one`, which is 1. A line that ends in `// KIND` has a finding of that kind. A race is
//! marked on both its lines.

use std::collections::BTreeSet;

use vnpu_check::{Finding, Kind};
use vnpu_ptx::Geometry;
use zerocopy::IntoBytes;

use crate::harness::{compile, path, Vm};

fn marks(finding: &Finding) -> impl Iterator<Item = (u32, String)> + '_ {
    let other = finding.other.iter().filter(|_| finding.kind == Kind::Race);
    let kind = serde_json::to_value(finding.kind).unwrap();
    (finding.at.iter().chain(other)).map(move |side| {
        let line = side.source.as_ref().map_or(0, |source| source.line);
        (line, kind.as_str().unwrap().into())
    })
}

fn check(file: &str, levels: &[&str]) {
    let source = std::fs::read_to_string(path(file)).unwrap();
    let marked = (1..).zip(source.lines()).filter_map(|(number, line)| {
        let (code, kind) = line.split_once(" // ")?;
        (!code.trim().is_empty()).then(|| (number, kind.to_owned()))
    });
    let expected: BTreeSet<(u32, String)> = marked.collect();
    for level in levels {
        let (bundle, mut found) = (compile(file, level), Vec::new());
        for name in bundle.names() {
            let mut vm = Vm::default();
            let counting = Vec::from_iter(0..192u32);
            let arguments = [
                vm.uninitialised(768),
                vm.buffer(counting.as_bytes()),
                vm.buffer(&[0; 768]),
                1,
            ];
            let geometry = Geometry {
                shared_bytes: 256,
                ..Geometry::linear(3, 64)
            };
            found.extend(vm.rehearse(&bundle, name, geometry, &arguments).0);
        }
        let seen: BTreeSet<_> = found.iter().flat_map(marks).collect();
        found.retain(|finding| marks(finding).any(|mark| !expected.contains(&mark)));
        let missed = Vec::from_iter(expected.difference(&seen));
        assert!(
            missed.is_empty() && found.is_empty(),
            "{file} {level}: missed {missed:?}, and found {found:#?}"
        );
    }
}

#[test]
fn bounds() {
    check("bounds.cu", &["-O2"]);
}

#[test]
fn races() {
    check("races.cu", &["-O0", "-O2"]);
}

#[test]
fn uninitialised_values() {
    check("values.cu", &["-O0", "-O2"]);
}

#[test]
fn meetings() {
    check("meetings.cu", &["-O0", "-O2"]);
}

#[test]
fn opencl() {
    check("opencl.cl", &["-O2"]);
}
