// SPDX-License-Identifier: MIT

//! The OpenCL benchmark's kernels under `vnpu check`: their speed beside Oclgrind, and the memory
//! that checking takes.
//!
//! The checker runs on the guest's processor, so the guest is User-Mode Linux, which is not emulated.

use anyhow::{Context, Result};

use crate::figure::Figure;
use crate::json_lines;
use crate::opencl::{compare, in_guest, on_host, Round, Size};

/// Oclgrind takes a few seconds for a run of all the kernels.
const SMALL: Size = Size {
    count: 1 << 14,
    side: 64,
};
const GUEST: [&str; 2] = ["--machine", "uml"];
/// A finding gives status 1, so a false one fails the benchmark.
const CHECK: [&str; 5] = ["vnpu", "check", "--output", "/dev/null", "--"];
/// Oclgrind preloads its library, which does not reach a client that loads OpenCL by name.
const OCLGRIND: [&str; 6] = [
    "OPENCL_DYLIB_PATH=/usr/lib/oclgrind/liboclgrind-rt.so",
    "oclgrind",
    "--data-races",
    "--uninitialized",
    "--num-threads",
    "1",
];

/// Launches a second of each kernel, with the default checks.
pub fn speed() -> Result<Vec<Figure>> {
    let clients = [
        in_guest(&GUEST, &CHECK, SMALL)?,
        on_host("oclgrind", &OCLGRIND, SMALL)?,
    ];
    let [ours, theirs] = compare(clients, |round| round.wall)?;
    let figure = |(row, title): (usize, String)| {
        Figure::new(format!("Checked, {title}"), 1e3 / ours[row], "/s")
            .beside("Oclgrind, one thread", 1e3 / theirs[row])
            .at_least(5.0)
    };
    Ok(SMALL.titles().into_iter().enumerate().map(figure).collect())
}

/// By how much checking raises the client's peak memory, for buffers of two sizes.
pub fn memory() -> Result<Vec<Figure>> {
    const MIB: f64 = (1 << 20) as f64;
    let measure = |count: usize| -> Result<(f64, f64)> {
        let peak = |wrapper: &[&str]| -> Result<f64> {
            let client = &mut in_guest(&GUEST, wrapper, Size { count, ..SMALL })?;
            let rounds = json_lines::<Round>(client)?;
            Ok(rounds.last().context("no round was run")?.peak_bytes / MIB)
        };
        Ok((peak(&CHECK)? - peak(&[])?, (3 * 4 * count) as f64 / MIB))
    };
    let sizes = [measure(1 << 18)?, measure(1 << 20)?];
    let [small, large] = sizes.map(|(shadow, buffers)| {
        let what = format!("Checker's memory for {buffers} MiB of buffers");
        Figure::new(what, shadow, "MiB").beside("the buffers", buffers)
    });
    let [less, more] = sizes.map(|(shadow, buffers)| shadow / buffers);
    let growth = Figure::new("Checker's bytes for a byte of the larger buffers", more, "")
        .beside("of the smaller", less)
        .at_most(1.25);
    Ok(vec![small, large, growth])
}
