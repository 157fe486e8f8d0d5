// SPDX-License-Identifier: MIT

//! `vnpu nvcc`: builds whole CUDA programs, from nvcc's command line.
//!
//! clang reads a .cu file twice. The device's pass gives PTX, which becomes a bundle. The host's pass
//! puts that in the object file, with the code that registers it when the program starts.

mod options;
pub mod toolkit;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{bail, ensure, Context, Result};
use vnpu_ptx::cuda::{Dialect, Headers};
use vnpu_ptx::{fatbin, Bundle, Clang, LINE_OPTIONS};

use crate::path::beside;
use options::{Goal, Input, Language, Options};

const HELP: &str = "Build a CUDA program, as nvcc would

Usage: vnpu nvcc [OPTION]... FILE...

Files are .cu, .c, .cpp, .cc or .cxx sources, objects and libraries. The options are nvcc's:
  -o FILE, -c, -ptx, -fatbin, -E, -M, -MD, -shared, -run      what to make
  -I, -D, -U, -include, -std, -O, -g, -x cu, -Xcompiler       how to compile
  -arch, -gencode, -use_fast_math, -fmad, -maxrregcount       for the device
  -L, -l, -Xlinker, -ccbin                                    how to link
The manual's page on CUDA lists the rest. Any other option is refused.

Examples:
  vnpu nvcc add.cu -o add && vnpu vm --machine uml -- ./add
  make NVCC='vnpu nvcc'";

/// What nvcc defines, and the checks that clang makes errors of where nvcc does not.
const LIKE_NVCC: [&str; 7] = [
    "-D__NVCC__",
    "-D__CUDACC_VER_MAJOR__=12",
    "-D__CUDACC_VER_MINOR__=4",
    "-D__CUDACC_VER_BUILD__=0",
    "-Wno-c++11-narrowing",
    "-Wno-register",
    "-Wno-reserved-user-defined-literal",
];

/// Build a CUDA program, as nvcc would.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// nvcc's options and files
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    words: Vec<String>,
}

struct Build {
    options: Options,
    clang: Clang,
    headers: Headers,
    /// For what the user has not asked for.
    scratch: tempfile::TempDir,
}

impl Build {
    fn dialect(&self) -> Dialect {
        Dialect {
            arch: self.options.arch(),
            fast_math: self.options.fast_math,
            whole_program: true,
        }
    }

    /// The compiler of host code in `language`, which is also the linker for C++.
    fn host_compiler(&self, language: Language) -> Command {
        let chosen = self.options.host_compiler.as_ref();
        match chosen.filter(|_| language != Language::Cuda) {
            Some(program) => Command::new(program),
            None => {
                let mut command = self.clang.command();
                command.arg("--driver-mode=g++");
                command
            }
        }
    }

    fn execute(&self, command: &mut Command, what: &str) -> Result<()> {
        if self.options.is_verbose {
            eprintln!("{command:?}");
        }
        let status = match (command.status(), &self.options.host_compiler) {
            (Err(error), Some(chosen)) if command.get_program() == &chosen[..] => {
                bail!("cannot run {chosen}: {error}")
            }
            (status, _) => status.map_err(|error| self.clang.cannot_run(error))?,
        };
        ensure!(status.success(), "cannot {what}");
        Ok(())
    }

    fn ptx(&self, source: &Path) -> Result<String> {
        // The host's pass gives the same warnings.
        let fixed = LIKE_NVCC.iter().chain(&LINE_OPTIONS).chain(&["-w"]);
        let mut words: Vec<_> = fixed.map(|&word| word.to_owned()).collect();
        let Options {
            both,
            device,
            standard,
            ..
        } = &self.options;
        words.extend(both.iter().chain(standard).chain(device).cloned());
        Ok(self.clang.compile_cuda(source, self.dialect(), &words)?.0)
    }

    fn fat_binary(&self, source: &Path) -> Result<Vec<u8>> {
        let (name, see) = (source.display(), "of the PTX that -ptx shows");
        let bundle = Bundle::compile(&self.ptx(source)?, self.options.max_registers);
        let bundle = bundle.with_context(|| format!("cannot compile {name}; the line is {see}"))?;
        for (kernel, refusal) in bundle.refusals() {
            eprintln!(
                "{name}: warning: a launch of {kernel} will fail: {refusal} (the line is {see})"
            );
        }
        Ok(fatbin::wrap(&bundle.to_bytes()))
    }

    /// Runs the host's pass over a source, for `goal`. With no `output` it prints the result.
    fn host_pass(&self, input: &Input, goal: Goal, output: Option<&Path>) -> Result<()> {
        let (options, mut command) = (&self.options, self.host_compiler(input.language));
        if input.language == Language::Cuda {
            command.args(self.dialect().arguments(&self.headers));
            command.args(LIKE_NVCC).arg("--cuda-host-only");
            if goal == Goal::Object {
                let image = self.scratch.path().join("device.fatbin");
                fs::write(&image, self.fat_binary(&input.path)?)?;
                command
                    .args(["-Xclang", "-fcuda-include-gpubinary", "-Xclang"])
                    .arg(image);
            }
        } else {
            command
                .arg("-D__NVCC__")
                .arg("-isystem")
                .arg(self.headers.path());
            command.args([
                "-x",
                if input.language == Language::C {
                    "c"
                } else {
                    "c++"
                },
            ]);
        }
        command.args(
            options
                .standard
                .iter()
                .filter(|_| input.language != Language::C),
        );
        command
            .args(&options.both)
            .args(&options.host)
            .args(&options.dependencies);
        let has = |option: &str| options.dependencies.iter().any(|word| word == option);
        if (has("-M") || has("-MM")) && !has("-MT") {
            let object = input.path.with_extension("o");
            command
                .arg("-MT")
                .arg(options.folder.join(object.file_name().unwrap_or_default()));
        }
        command.arg(if goal == Goal::Object { "-c" } else { "-E" });
        command.args(
            output
                .iter()
                .flat_map(|path| ["-o".as_ref(), path.as_os_str()]),
        );
        self.execute(
            command.arg(&input.path),
            &format!("compile {}", input.path.display()),
        )
    }

    /// Makes what -c, -ptx, -fatbin or -E asks for, of one source.
    fn stop_early(&self, input: &Input, goal: Goal) -> Result<()> {
        let source = &input.path;
        let output = |extension| self.options.output_for(source, extension);
        let write = |extension, contents: Vec<u8>| {
            let path = output(extension)?;
            fs::write(&path, contents).with_context(|| format!("cannot write {}", path.display()))
        };
        match (goal, input.language) {
            (_, Language::Binary) => {
                bail!("{} is no source, and nothing is linked", source.display())
            }
            (Goal::Object, _) => self.host_pass(input, goal, Some(&output("o")?)),
            (Goal::Text, _) if self.options.output.is_none() => self.host_pass(input, goal, None),
            (Goal::Text, _) => self.host_pass(input, goal, Some(&output("ii")?)),
            (Goal::Ptx, Language::Cuda) => write("ptx", self.ptx(source)?.into()),
            (Goal::FatBinary(extension), Language::Cuda) => {
                write(extension, self.fat_binary(source)?)
            }
            _ => bail!(
                "{} has no device code; -x cu takes it as CUDA",
                source.display()
            ),
        }
    }

    /// Returns the program's path.
    fn link(&self) -> Result<PathBuf> {
        let (options, mut command) = (&self.options, self.host_compiler(Language::Cpp));
        let output = options.output_for("a".as_ref(), "out")?;
        for (index, input) in options.inputs.iter().enumerate() {
            if input.language == Language::Binary {
                command.arg(&input.path);
            } else {
                let object = self.scratch.path().join(format!("{index}.o"));
                self.host_pass(input, Goal::Object, Some(&object))?;
                command.arg(object);
            }
        }
        let library = beside(vnpu_guest::cuda::LIBRARY)?;
        let mut search = OsString::from("-rpath=");
        search.push(library.parent().unwrap_or(&library));
        command
            .args(&options.host)
            .args(&options.link)
            .arg(&library)
            .arg("-Xlinker")
            .arg(search);
        self.execute(
            command.arg("-o").arg(&output),
            &format!("link {}", output.display()),
        )?;
        Ok(output)
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let options = Options::parse(args.words)?;
    match options.goal {
        Goal::Help => println!("{HELP}"),
        Goal::Version => println!(
            "vnpu nvcc {}, for CUDA release 12.4, V12.4.0",
            env!("CARGO_PKG_VERSION")
        ),
        goal => {
            let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
            let build = Build {
                options,
                clang: Clang::find(),
                headers: Headers::unpack()?,
                scratch,
            };
            if !matches!(goal, Goal::Program | Goal::Run) {
                build
                    .options
                    .inputs
                    .iter()
                    .try_for_each(|input| build.stop_early(input, goal))?;
            } else if let (program, Goal::Run) = (Path::new(".").join(build.link()?), goal) {
                let status = Command::new(&program).status();
                let status = status.with_context(|| format!("cannot run {}", program.display()))?;
                return Ok(ExitCode::from(status.code().unwrap_or(1) as u8));
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}
