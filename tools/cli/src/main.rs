// SPDX-License-Identifier: MIT

//! The `vnpu` command. Each subcommand is one module, with an `Args` and a `run`.

mod cc;
mod check;
mod completions;
mod debugfs;
mod demo;
mod disasm;
mod doctor;
mod dump;
mod info;
mod inject;
mod load;
mod nvcc;
mod path;
mod plain;
mod profile;
mod run;
mod select;
mod sensors;
mod sweep;
mod top;
mod trace;
mod units;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// An NPU that you can insmod.
#[derive(Parser)]
#[command(
    name = "vnpu",
    version,
    after_help = "Example:\n  vnpu vm -- vnpu demo"
)]
enum Command {
    Run(run::Args),
    Info(info::Args),
    Demo(demo::Args),
    Cc(cc::Args),
    Nvcc(nvcc::Args),
    Disasm(disasm::Args),
    Profile(profile::Args),
    Check(check::Args),
    Top(top::Args),
    Trace(trace::Args),
    Load(load::Args),
    Inject(inject::Args),
    Sweep(sweep::Args),
    Dump(dump::Args),
    Doctor(doctor::Args),
    Path(path::Args),
    Completions(completions::Args),
    Vm(vnpu_guest::launcher::Args),
    VmControl(vnpu_guest::control::Args),
    #[command(hide = true)]
    VmInit(vnpu_guest::init::Args),
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(args) => run::run(args),
        Command::Info(args) => info::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Cc(args) => cc::run(args),
        Command::Nvcc(args) => nvcc::run(args),
        Command::Disasm(args) => disasm::run(args),
        Command::Profile(args) => profile::run(args),
        Command::Check(args) => check::run(args),
        Command::Top(args) => top::run(args),
        Command::Trace(args) => trace::run(args),
        Command::Load(args) => load::run(args),
        Command::Inject(args) => inject::run(args),
        Command::Sweep(args) => sweep::run(args),
        Command::Dump(args) => dump::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Path(args) => path::run(args),
        Command::Completions(args) => completions::run(args),
        Command::Vm(args) => vnpu_guest::launcher::run(args),
        Command::VmControl(args) => vnpu_guest::control::run(args),
        Command::VmInit(args) => vnpu_guest::init::run(args),
    }
}

fn main() -> ExitCode {
    run(Command::parse()).unwrap_or_else(|error| {
        // A reader such as `head` that has seen enough needs no message.
        if error.downcast_ref().map(io::Error::kind) != Some(io::ErrorKind::BrokenPipe) {
            eprintln!("vnpu: {error:#}");
        }
        ExitCode::FAILURE
    })
}

#[test]
fn every_command_is_well_formed_and_has_an_example() {
    let vnpu = <Command as clap::CommandFactory>::command();
    vnpu.clone().debug_assert();
    // `vnpu run` and `vnpu nvcc` read their own options.
    for command in vnpu
        .get_subcommands()
        .filter(|c| !c.is_hide_set() && !c.is_disable_help_flag_set())
    {
        let help = command.clone().render_long_help().to_string();
        assert!(help.contains("Example"), "{help}");
    }
}
