// SPDX-License-Identifier: MIT

//! The `vnpu` command. Each subcommand is one module, with an `Args` and a `run`.

mod run;

use std::process::ExitCode;

use clap::Parser;

/// An NPU that you can insmod.
#[derive(Parser)]
#[command(name = "vnpu", version)]
enum Command {
    Run(run::Args),
    Vm(vnpu_guest::launcher::Args),
    VmControl(vnpu_guest::control::Args),
    #[command(hide = true)]
    VmInit(vnpu_guest::init::Args),
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(args) => run::run(args),
        Command::Vm(args) => vnpu_guest::launcher::run(args),
        Command::VmControl(args) => vnpu_guest::control::run(args),
        Command::VmInit(args) => vnpu_guest::init::run(args),
    }
}

fn main() -> ExitCode {
    run(Command::parse()).unwrap_or_else(|error| {
        eprintln!("vnpu: {error:#}");
        ExitCode::FAILURE
    })
}
