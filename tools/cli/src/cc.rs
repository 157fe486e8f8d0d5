// SPDX-License-Identifier: MIT

//! `vnpu cc`: compiles CUDA C, OpenCL C or PTX to a bundle.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{anyhow, bail, ensure, Context, Result};
use vnpu_ptx::cuda::Dialect;
use vnpu_ptx::opencl::Compiler;
use vnpu_ptx::{Bundle, Clang, Refusal, LINE_OPTIONS};

const EXAMPLES: &str = "Examples:
  vnpu cc add.cu                        writes add.vnpu
  vnpu cc -O3 -DTILE=16 matmul.cl
  vnpu cc --ptx add.cu -o /dev/stdout   shows what clang made";

/// Compile kernels from CUDA C, OpenCL C or PTX.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A .cu, .cl or .ptx file
    source: PathBuf,
    /// The file to write [default: the source's name, ending in .vnpu or .ptx]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write the PTX, and go no further
    #[arg(long)]
    ptx: bool,
    /// clang's optimisation level
    #[arg(short = 'O', default_value_t = 2, value_parser = clap::value_parser!(u8).range(0..=3))]
    level: u8,
    /// Define a macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    defines: Vec<String>,
    /// Look for headers in this folder
    #[arg(short = 'I', value_name = "FOLDER")]
    includes: Vec<String>,
    /// Spill what does not fit in this many registers a thread
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(16..=256))]
    max_registers: Option<u32>,
    /// Further options for clang
    #[arg(last = true, value_name = "CLANG_OPTION")]
    clang: Vec<String>,
}

#[derive(Clone, Copy)]
enum Language {
    Cuda,
    OpenCl,
}

impl Args {
    fn language(&self) -> Result<Option<Language>> {
        Ok(
            match self
                .source
                .extension()
                .and_then(|extension| extension.to_str())
            {
                Some("cu") => Some(Language::Cuda),
                Some("cl") => Some(Language::OpenCl),
                Some("ptx") => None,
                _ => bail!("{} must end in .cu, .cl or .ptx", self.source.display()),
            },
        )
    }

    fn make_ptx(&self, language: Option<Language>) -> Result<String> {
        let text = fs::read(&self.source)
            .with_context(|| format!("cannot read {}", self.source.display()))?;
        let Some(language) = language else {
            return Ok(String::from_utf8_lossy(&text).into());
        };
        let mut options = vec![format!("-O{}", self.level)];
        options.extend(self.defines.iter().map(|define| format!("-D{define}")));
        options.extend(self.includes.iter().map(|folder| format!("-I{folder}")));
        options.extend(self.clang.iter().cloned());
        let (ptx, warnings) = match language {
            Language::Cuda => {
                options.extend(LINE_OPTIONS.map(Into::into));
                Clang::find().compile_cuda(&self.source, Dialect::default(), &options)
            }
            Language::OpenCl => Compiler::from_environment().compile_file(&self.source, &options),
        }?;
        eprint!("{warnings}");
        Ok(ptx)
    }

    fn explain(&self, refusal: &Refusal, ptx: &str, from_clang: bool) -> anyhow::Error {
        let Refusal { line, name, reason } = refusal;
        let source = self.source.display();
        let place = match from_clang {
            true => format!("{source}, line {line} of its PTX (see --ptx)"),
            false => format!("{source}:{line}"),
        };
        let text = ptx
            .lines()
            .nth(*line as usize - 1)
            .unwrap_or_default()
            .trim();
        anyhow!("{place}: `{name}`: {reason}\n    {text:.200}")
    }
}

/// Fails if writing `output` would destroy `source`.
pub fn check_spares(source: &Path, output: &Path) -> Result<()> {
    let [read, written] = [source, output].map(|path| fs::canonicalize(path).ok());
    ensure!(
        written.is_none() || written != read,
        "{} is the source; name another file with -o",
        output.display()
    );
    Ok(())
}

pub fn run(args: Args) -> Result<ExitCode> {
    let language = args.language()?;
    let ptx = args.make_ptx(language)?;
    let (contents, extension) = if args.ptx {
        (ptx.into_bytes(), "ptx")
    } else {
        let bundle = Bundle::compile(&ptx, args.max_registers).and_then(Bundle::complete);
        let bundle = bundle.map_err(|refusal| args.explain(&refusal, &ptx, language.is_some()))?;
        ensure!(
            bundle.names().next().is_some(),
            "{} has no kernel",
            args.source.display()
        );
        (bundle.to_bytes(), "vnpu")
    };
    let default = args.source.with_extension(extension);
    let output = args
        .output
        .unwrap_or_else(|| default.file_name().unwrap_or_default().into());
    check_spares(&args.source, &output)?;
    fs::write(&output, contents).with_context(|| format!("cannot write {}", output.display()))?;
    Ok(ExitCode::SUCCESS)
}
