// SPDX-License-Identifier: MIT

//! `vnpu completions`: a shell's completion script, made from the options themselves.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

/// Print a script that completes vnpu's commands and options in a shell.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(vnpu completions bash)")]
pub struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> Result<ExitCode> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(
        args.shell,
        &mut crate::Command::command(),
        "vnpu",
        &mut script,
    );
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
