// SPDX-License-Identifier: MIT

//! Fuzz targets for all that vnpu parses. `make fuzz` runs them under libFuzzer.
//!
//! A target panics if the code under it does, or breaks a promise that the target checks.

mod checker;
mod cli;
mod commands;
mod device;
mod dumps;
mod job;
mod kernels;
mod onnx;
mod opencl;
mod page_tables;
mod printf;
mod ptx;

// The `vnpu` command is a program, so its parsers cannot be linked to.
#[expect(dead_code, reason = "the targets read no files")]
#[path = "../../cli/src/check"]
mod check {
    pub mod report;
    pub mod suppressions;
}
#[allow(dead_code, reason = "no client is run")]
#[path = "../../cli/src/load/mix.rs"]
mod mix;
#[expect(dead_code, reason = "the rest is for other subcommands")]
#[path = "../../cli/src/plain.rs"]
mod plain;
#[path = "../../cli/src/dump/report.rs"]
mod report;
#[path = "../../cli/src/trace"]
mod trace {
    pub mod event;
    pub mod history;
    pub mod perfetto;
    pub mod svg;
    pub mod timeline;
}
#[path = "../../cli/src/units.rs"]
mod units;

/// One parser, and what stands behind it.
pub struct Target {
    /// What `make fuzz` calls it.
    pub name: &'static str,
    /// Tries an input, and says whether it was taken in full, as a valid one is.
    pub run: fn(&[u8]) -> bool,
    /// Makes valid inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

const fn target(name: &'static str, run: fn(&[u8]) -> bool, seeds: fn() -> Vec<Vec<u8>>) -> Target {
    Target { name, run, seeds }
}

/// Every target.
pub const TARGETS: &[Target] = &[
    target("commands", commands::run, commands::seeds),
    target("kernels", kernels::run, kernels::seeds),
    target("page-tables", page_tables::run, page_tables::seeds),
    target("vfio-user", device::run, device::seeds),
    target("ptx", ptx::compile, ptx::sources),
    target("bundles", ptx::load, ptx::bundles),
    target("dumps", dumps::run, dumps::seeds),
    target("checker", checker::run, ptx::sources),
    target("opencl", opencl::run, opencl::seeds),
    target("printf", printf::run, printf::seeds),
    target("onnx", onnx::run, onnx::seeds),
    target("traces", cli::draw, cli::traces),
    target("mixes", cli::plan, cli::mixes),
    target("journals", cli::judge, cli::journals),
];

/// Takes a `T` off the front of `input`.
fn take<T: zerocopy::FromBytes>(input: &mut &[u8]) -> Option<T> {
    let (value, rest) = T::read_from_prefix(input).ok()?;
    *input = rest;
    Some(value)
}

/// Panics if `text` holds a character that a terminal would act on.
fn assert_printable(text: &str) {
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
}
