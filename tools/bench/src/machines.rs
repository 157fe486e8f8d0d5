// SPDX-License-Identifier: MIT

//! Whole programs on User-Mode Linux, beside QEMU and the host. A Python script measures them.

use anyhow::{bail, Result};

use crate::figure::Figure;
use crate::models::script_lines;

#[derive(serde::Deserialize)]
struct Times {
    work: String,
    uml_s: f64,
    other_s: f64,
}

pub fn user_mode() -> Result<Vec<Figure>> {
    let figure = |times: Times| {
        let (what, beside, bound) = match times.work.as_str() {
            "true" => ("a guest that runs true", "QEMU, no KVM", 0.1),
            "pytest" => ("one pytest test, with the start", "QEMU, no KVM", 0.1),
            "loop" => ("a Python loop", "the host", 1.2),
            "cpu" => ("MiniLM on the CPU provider", "the host", 1.2),
            "check" => ("load MiniLM twice, check 60 runs", "the host", 2.5),
            "chip" => ("MiniLM on the soft chip", "one host thread", 1.25),
            "f16" => ("MiniLM with precision=f16", "f32", 2.0),
            other => bail!("the script measured {other}, which has no target"),
        };
        let figure = Figure::new(format!("UML: {what}"), times.uml_s * 1e3, "ms");
        Ok(figure.beside(beside, times.other_s * 1e3).at_most(bound))
    };
    script_lines("bench_machines.py")?
        .into_iter()
        .map(figure)
        .collect()
}
