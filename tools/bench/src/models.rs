// SPDX-License-Identifier: MIT

//! Real models in a guest, beside ONNX Runtime on the host. A script of the plug-in's measures them.

use std::env;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{figure::Figure, json_lines};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../onnx/tests/bench.py");

#[derive(serde::Deserialize)]
struct Times {
    model: String,
    device_ms: f64,
    cpu_ms: f64,
}

pub fn latency() -> Result<Vec<Figure>> {
    let python = env::var_os("VNPU_PYTHON").context("VNPU_PYTHON is not set; run `make bench`")?;
    let figure = |Times {
                      model,
                      device_ms,
                      cpu_ms,
                  }| {
        Figure::new(format!("{model} in the guest"), device_ms, "ms")
            .beside("one host thread", cpu_ms)
            .at_most(1.25 + 5.0 / cpu_ms)
    };
    Ok(json_lines(Command::new(python).arg(SCRIPT))?
        .into_iter()
        .map(figure)
        .collect())
}
