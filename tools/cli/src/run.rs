// SPDX-License-Identifier: MIT

//! `vnpu run`: runs an ONNX model. ONNX Runtime and numpy come as Python packages, so the work is
//! done by a script.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::Context;

use crate::path::Part;

const SCRIPT: &str = include_str!("../../onnx/run.py");

/// Run an ONNX model, with inputs and outputs in numpy's files.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    arguments: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let python = std::env::var_os("VNPU_PYTHON").unwrap_or("python3".into());
    let error = Command::new(&python)
        // Keeps a file such as ./random.py from standing in for a module.
        .env("PYTHONSAFEPATH", "1")
        .args(["-c", SCRIPT])
        .arg(Part::Onnxruntime.path()?)
        .args(args.arguments)
        .exec();
    Err(error).context(format!(
        "cannot run {python:?}; set VNPU_PYTHON to a Python with onnxruntime"
    ))
}
