// SPDX-License-Identifier: MIT

//! The `vnpu` command. Each subcommand is one module, with an `Args` and a `run`.

use std::process::ExitCode;

use clap::Parser;

/// An NPU that you can insmod.
#[derive(Parser)]
#[command(name = "vnpu", version)]
enum Command {}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {}
}

fn main() -> ExitCode {
    run(Command::parse()).unwrap_or_else(|error| {
        eprintln!("vnpu: {error:#}");
        ExitCode::FAILURE
    })
}
