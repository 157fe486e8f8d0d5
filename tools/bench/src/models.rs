// SPDX-License-Identifier: MIT

//! Real models in a guest, beside ONNX Runtime on the host. A script of the plug-in's measures them.

use std::env;
use std::process::Command;

use anyhow::{bail, Context, Result};
use serde::de::DeserializeOwned;

use crate::{figure::Figure, json_lines};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../onnx/tests");

#[derive(serde::Deserialize)]
struct Times {
    model: String,
    device_ms: f64,
    two_engines_ms: Option<f64>,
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
        let (name, bound) = match times.model.as_str() {
            "minilm" => ("MiniLM, 128 tokens", 1.1),
            "minilm-plain" => ("MiniLM by a plain script", 1.1),
            "minilm-quantized" => ("MiniLM quantized, 128 tokens", 1.15),
            "minilm-fp16" => ("MiniLM in fp16, 128 tokens", 1.25),
            "resnet50" => ("ResNet-50, one image", 1.15),
            "mobilenet" => ("MobileNetV2, one image", 1.25),
            other => bail!("the model {other} has no target"),
        };
        let mut add = |place: &str, milliseconds: f64, bound: f64| {
            let latency = Figure::new(format!("{name}, {place}"), milliseconds, "ms");
            let compared = latency.beside("one host thread", times.cpu_ms);
            figures.push(compared.at_most(bound));
        };
        add("in the guest", times.device_ms, bound);
        if let ("minilm" | "resnet50", Some(both)) = (times.model.as_str(), times.two_engines_ms) {
            add("on two engines", both, 0.7);
        }
    }
    Ok(figures)
}

/// Seconds on the device, and then on the CPU provider.
#[derive(serde::Deserialize)]
struct Decoding {
    model: String,
    load_s: (f64, f64),
    /// Each after the length of the sequence.
    token_s: Vec<(u32, f64, f64)>,
}

pub fn decoding() -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for times in script_lines::<Decoding>("bench_decoding.py")? {
        let name = format!("UML: SmolLM2 in {}", times.model);
        let load = Figure::new(format!("{name}, to load"), times.load_s.0, "s");
        figures.push(load.beside("one host thread", times.load_s.1));
        for (length, device, cpu) in times.token_s {
            let rate = Figure::new(
                format!("{name}, after {length} tokens"),
                1.0 / device,
                "tokens/s",
            );
            figures.push(rate.beside("one host thread", 1.0 / cpu).at_least(0.8));
        }
    }
    Ok(figures)
}
