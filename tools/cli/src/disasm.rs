// SPDX-License-Identifier: MIT

//! `vnpu disasm`: prints a bundle's kernels, or a command buffer.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{ensure, Context, Result};
use libvnpu::command::decode_all;
use vnpu_ptx::{Bundle, Cache};

/// Print a bundle's kernels, or a command buffer.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vnpu disasm add.vnpu --kernel add")]
pub struct Args {
    /// A bundle from `vnpu cc`, or commands such as `vnpu profile --commands` saves
    file: PathBuf,
    /// Print only this kernel
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// Print the bundle's PTX
    #[arg(long, conflicts_with = "kernel")]
    ptx: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let file = args.file.display();
    let bytes = fs::read(&args.file).with_context(|| format!("cannot read {file}"))?;
    let bytes = vnpu_ptx::fatbin::contents(&bytes).unwrap_or(&bytes);
    let out = &mut io::stdout().lock();
    if Bundle::is_bundle(bytes) || args.ptx || args.kernel.is_some() {
        let bundle = Bundle::from_bytes(bytes).with_context(|| file.to_string())?;
        print_bundle(out, &bundle, &args)?;
        return Ok(ExitCode::SUCCESS);
    }
    ensure!(!bytes.is_empty(), "{file} is empty");
    for (offset, command) in decode_all(bytes) {
        let command = command.with_context(|| match offset {
            0 => format!("{file} is neither a bundle nor a command buffer"),
            _ => format!("{file} has no command at offset {offset:#x}"),
        })?;
        writeln!(out, "{offset:#06x}  {command}")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print_bundle(out: &mut impl Write, bundle: &Bundle, args: &Args) -> Result<()> {
    if args.ptx {
        return Ok(out.write_all(bundle.ptx().as_bytes())?);
    }
    let chosen = args.kernel.as_deref();
    for symbol in bundle.symbols().iter().filter(|_| chosen.is_none()) {
        writeln!(
            out,
            "variable {}: {} bytes at data+{}",
            symbol.name, symbol.bytes, symbol.offset
        )?;
    }
    for name in chosen.map_or_else(|| bundle.names().collect(), |name| vec![name]) {
        write!(
            out,
            "{}",
            bundle.kernel(name, 1, &Cache::from_environment())?
        )?;
    }
    Ok(())
}
