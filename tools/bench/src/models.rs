// SPDX-License-Identifier: MIT

//! Real models in a guest, beside ONNX Runtime on the host. A script of the plug-in's measures them.

use std::env;
use std::process::Command;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use crate::{figure::Figure, json_lines};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../onnx/tests");

#[derive(serde::Deserialize)]
struct Times {
    model: String,
    device_ms: f64,
    two_engines_ms: f64,
    cpu_ms: f64,
}

/// Runs one of the plug-in's scripts, which prints lines of JSON.
pub fn script_lines<T: DeserializeOwned>(name: &str) -> Result<Vec<T>> {
    let python = env::var_os("VNPU_PYTHON").context("VNPU_PYTHON is not set; run `make bench`")?;
    json_lines(Command::new(python).arg(format!("{SCRIPTS}/{name}")))
}

pub fn latency() -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for times in script_lines::<Times>("bench.py")? {
        let name = match times.model.as_str() {
            "minilm" => "MiniLM, 128 tokens",
            "minilm-quantized" => "MiniLM quantized, 128 tokens",
            "resnet50" => "ResNet-50, one image",
            other => other,
        };
        let latency = Figure::new(format!("{name}, in the guest"), times.device_ms, "ms");
        let bound = 1.25 + 5.0 / times.cpu_ms;
        figures.push(
            latency
                .beside("one host thread", times.cpu_ms)
                .at_most(bound),
        );
        if times.model == "resnet50" {
            let rate = Figure::new(
                "ResNet-50 on two engines",
                1e3 / times.two_engines_ms,
                "runs/s",
            );
            figures.push(
                rate.beside("one engine", 1e3 / times.device_ms)
                    .at_least(1.5),
            );
        }
    }
    Ok(figures)
}
