// SPDX-License-Identifier: MIT

//! nvcc's command line, turned into options for clang's two passes and for the linker.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure, Context, Result};
use vnpu_ptx::cuda::Dialect;

/// The architectures that clang knows, up to the device's own.
const ARCHITECTURES: [u32; 14] = [30, 32, 35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80];

/// The names of the two libraries that ours stands for. Every program is linked with it.
const OWN_LIBRARIES: [&str; 4] = ["cuda", "cudart", "cudart_static", "cudadevrt"];

/// Options that take a value, by their short and long names.
const WITH_VALUE: [(&str, &str); 33] = [
    ("o", "output-file"),
    ("odir", "output-directory"),
    ("x", "x"),
    ("I", "include-path"),
    ("isystem", "system-include"),
    ("include", "pre-include"),
    ("D", "define-macro"),
    ("U", "undefine-macro"),
    ("L", "library-path"),
    ("l", "library"),
    ("O", "optimize"),
    ("m", "machine"),
    ("t", "threads"),
    ("std", "std"),
    ("arch", "gpu-architecture"),
    ("code", "gpu-code"),
    ("gencode", "generate-code"),
    ("maxrregcount", "maxrregcount"),
    ("ftz", "ftz"),
    ("fmad", "fmad"),
    ("prec-div", "prec-div"),
    ("prec-sqrt", "prec-sqrt"),
    ("default-stream", "default-stream"),
    ("rdc", "relocatable-device-code"),
    ("cudart", "cudart"),
    ("ccbin", "compiler-bindir"),
    ("Xcompiler", "compiler-options"),
    ("Xlinker", "linker-options"),
    ("Xptxas", "ptxas-options"),
    ("Werror", "Werror"),
    ("diag-suppress", "diag-suppress"),
    ("MF", "dependency-output"),
    ("MT", "dependency-target-name"),
];

/// What to make.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Goal {
    #[default]
    Program,
    /// A program, which is then run.
    Run,
    Object,
    Ptx,
    /// With this extension.
    FatBinary(&'static str),
    /// The preprocessor's output, or its list of dependencies.
    Text,
    Help,
    Version,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Cuda,
    C,
    Cpp,
    /// An object or a library.
    Binary,
}

#[derive(Debug)]
pub struct Input {
    pub path: PathBuf,
    pub language: Language,
}

#[derive(Debug, Default)]
pub struct Options {
    pub goal: Goal,
    pub inputs: Vec<Input>,
    pub output: Option<PathBuf>,
    /// What -odir names.
    pub folder: PathBuf,
    /// What -x says all sources are.
    language: Option<Language>,
    /// The highest of those named.
    arch: Option<u32>,
    pub fast_math: bool,
    pub max_registers: Option<u32>,
    pub host_compiler: Option<String>,
    pub is_verbose: bool,
    /// For every compile of C++.
    pub standard: Option<String>,
    /// For every compile.
    pub both: Vec<String>,
    /// For the device's pass.
    pub device: Vec<String>,
    /// For compiles of host code, and for the link.
    pub host: Vec<String>,
    /// For compiles of host code alone.
    pub dependencies: Vec<String>,
    pub link: Vec<String>,
}

/// The short name of the option in `word` if it takes a value, and the value if that is attached.
fn with_value(word: &str) -> Option<(&'static str, Option<&str>)> {
    let bare = word.trim_start_matches('-');
    let (name, value) = bare
        .split_once('=')
        .map_or((bare, None), |(name, value)| (name, Some(value)));
    let whole = WITH_VALUE
        .iter()
        .find(|&&(short, long)| name == short || name == long);
    whole.map(|(short, _)| (*short, value)).or_else(|| {
        // As in -I/usr/include and -O3. Other options start with those letters too.
        let short = ["I", "D", "U", "L", "l", "O", "m", "t"]
            .into_iter()
            .find(|it| word[1..].starts_with(it))?;
        let value = &word[2..];
        let fits = match short {
            "O" | "m" | "t" => value.parse::<u32>().is_ok(),
            _ => !["lineinfo", "lib", "link", "lto", "ltoir"].contains(&bare),
        };
        fits.then_some((short, Some(value)))
    })
}

/// The items of a list, whose commas may be escaped with a backslash.
fn items(list: &str) -> Vec<String> {
    let list = list.replace("\\,", "\0");
    let items = list.split(',').filter(|item| !item.is_empty());
    items.map(|item| item.replace('\0', ",")).collect()
}

/// The words of a list of options for another tool.
fn words(list: &str) -> Vec<String> {
    let items = items(list.trim_matches('"'));
    items
        .iter()
        .flat_map(|item| item.split_whitespace())
        .map(Into::into)
        .collect()
}

impl Options {
    pub fn parse(words: Vec<String>) -> Result<Self> {
        let (mut options, mut files) = (Self::default(), Vec::new());
        let mut words = words.into_iter();
        while let Some(word) = words.next() {
            let taken = match word.starts_with('-').then(|| with_value(&word)) {
                None => {
                    files.push(PathBuf::from(word));
                    continue;
                }
                Some(None) => options.switch(word.trim_start_matches('-')),
                Some(Some((name, attached))) => {
                    let value = attached.map(Into::into).or_else(|| words.next());
                    options.set(
                        name,
                        &value.with_context(|| format!("{word} needs a value"))?,
                    )
                }
            };
            taken.with_context(|| format!("cannot honour {word}"))?;
        }
        if matches!(options.goal, Goal::Help | Goal::Version) {
            return Ok(options);
        }
        ensure!(
            !files.is_empty(),
            "no input file; `vnpu nvcc --help` shows how to name one"
        );
        let is_linked = matches!(options.goal, Goal::Program | Goal::Run);
        ensure!(
            is_linked || files.len() == 1 || options.output.is_none(),
            "-o names one output, but there are {} inputs",
            files.len()
        );
        for path in files {
            let language = options.language_of(&path)?;
            options.inputs.push(Input { path, language });
        }
        Ok(options)
    }

    fn language_of(&self, path: &Path) -> Result<Language> {
        fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Ok(match (name.rsplit('.').next(), self.language) {
            (Some("o" | "a" | "so"), _) => Language::Binary,
            _ if name.contains(".so.") => Language::Binary,
            (_, Some(language)) => language,
            (Some("cu"), _) => Language::Cuda,
            (Some("c"), _) => Language::C,
            (Some("cpp" | "cc" | "cxx"), _) => Language::Cpp,
            _ => bail!(
                "the name of {} does not tell its language; say which with -x",
                path.display()
            ),
        })
    }

    /// Takes an option that has no value.
    fn switch(&mut self, name: &str) -> Result<()> {
        match name {
            "c" | "compile" => self.goal = Goal::Object,
            "ptx" => self.goal = Goal::Ptx,
            "fatbin" => self.goal = Goal::FatBinary("fatbin"),
            "cubin" => self.goal = Goal::FatBinary("cubin"),
            "E" | "preprocess" => self.goal = Goal::Text,
            "link" => self.goal = Goal::Program,
            "run" => self.goal = Goal::Run,
            "h" | "help" => self.goal = Goal::Help,
            "V" | "version" => self.goal = Goal::Version,
            "M" | "MM" => {
                self.goal = Goal::Text;
                self.dependencies.push(format!("-{name}"));
            }
            "MD" | "MMD" | "MP" => self.dependencies.push(format!("-{name}")),
            "g" | "debug" => self.host.push("-g".into()),
            "pg" | "profile" => self.host.push("-pg".into()),
            "w" | "disable-warnings" => self.host.push("-w".into()),
            "Wreorder" | "Wno-deprecated-declarations" => self.host.push(format!("-{name}")),
            "shared" => self.link.push("-shared".into()),
            "use_fast_math" => self.fast_math = true,
            "v" | "verbose" => self.is_verbose = true,
            // The device's code always has its lines.
            "G" | "device-debug" | "lineinfo" | "generate-line-info" | "src-in-ptx"
            | "source-in-ptx" => {}
            // clang always allows these.
            "expt-relaxed-constexpr" | "expt-extended-lambda" | "extended-lambda" => {}
            // These are only hints, or silence what is never said.
            "res-usage"
            | "resource-usage"
            | "restrict"
            | "extra-device-vectorization"
            | "Wno-deprecated-gpu-targets"
            | "allow-unsupported-compiler" => {}
            "dc" | "device-c" | "dlink" | "device-link" | "dlto" => return self.set("rdc", "true"),
            _ => bail!("vnpu nvcc has no such option"),
        }
        Ok(())
    }

    /// Takes an option of [`WITH_VALUE`].
    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let each = |prefix: &str| {
            items(value)
                .into_iter()
                .map(|item| format!("{prefix}{item}"))
                .collect::<Vec<_>>()
        };
        match (name, value) {
            ("o", _) => self.output = Some(value.into()),
            ("odir", _) => self.folder = value.into(),
            ("x", "cu") => self.language = Some(Language::Cuda),
            ("x", "c") => self.language = Some(Language::C),
            ("x", "c++") => self.language = Some(Language::Cpp),
            ("I" | "isystem" | "include" | "D" | "U", _) => {
                self.both.extend(each(&format!("-{name}")))
            }
            ("L", _) => self.link.extend(each("-L")),
            ("l", _) => {
                let others = each("-l")
                    .into_iter()
                    .filter(|word| !OWN_LIBRARIES.contains(&&word[2..]));
                self.link.extend(others);
            }
            ("O", _) => self.host.push(format!("-O{value}")),
            ("std", "c++11" | "c++14" | "c++17" | "c++20") => {
                self.standard = Some(format!("-std={value}"))
            }
            ("arch" | "gencode", _) => self.add_arch(value)?,
            ("maxrregcount", "0") => self.max_registers = None,
            ("maxrregcount", _) => self.max_registers = Some(value.parse::<u32>()?.max(16)),
            ("ftz", "true") => self.device.push("-fgpu-flush-denormals-to-zero".into()),
            ("ftz", "false") => self.device.push("-fno-gpu-flush-denormals-to-zero".into()),
            ("fmad", "false") => self.device.push("-ffp-contract=off".into()),
            ("default-stream", "per-thread") => self
                .both
                .push("-DCUDA_API_PER_THREAD_DEFAULT_STREAM".into()),
            ("ccbin", _) if Path::new(value).is_dir() => {
                self.host_compiler = Some(format!("{value}/g++"))
            }
            ("ccbin", _) => self.host_compiler = Some(value.into()),
            ("Xcompiler", _) => {
                // The device's pass must see the same declarations.
                let defines = |word: &String| {
                    word.len() > 2
                        && ["-D", "-U", "-I", "-std=c++", "-std=gnu++"]
                            .iter()
                            .any(|it| word.starts_with(it))
                };
                self.device.extend(words(value).into_iter().filter(defines));
                self.host.extend(words(value));
            }
            ("Xlinker", _) => self.link.extend(
                words(value)
                    .into_iter()
                    .flat_map(|word| ["-Xlinker".into(), word]),
            ),
            ("Xptxas", _) => {
                let is_hint = |word: &&String| {
                    ["-v", "--verbose", "-O", "-dlcm", "-warn", "--warn"]
                        .iter()
                        .any(|it| word.starts_with(it))
                };
                if let Some(other) = words(value).iter().find(|word| !is_hint(word)) {
                    bail!("there is no assembler to take {other}");
                }
            }
            ("Werror", "all-warnings") => self.host.push("-Werror".into()),
            ("Werror", "reorder" | "deprecated-declarations") => {
                self.host.push(format!("-Werror={value}"))
            }
            ("MF" | "MT", _) => self.dependencies.extend([format!("-{name}"), value.into()]),
            ("rdc", "true") => bail!(
                "device code cannot call into another file; include that file's source instead"
            ),
            // What happens anyway. Quotients and roots are exact even where they need not be.
            ("m", "64")
            | ("fmad", "true")
            | ("rdc", "false")
            | ("default-stream", "legacy" | "null") => {}
            ("prec-div" | "prec-sqrt", "true" | "false") | ("cudart", "shared" | "static") => {}
            ("Werror", "cross-execution-space-call") | ("code" | "t" | "diag-suppress", _) => {}
            _ => bail!("the value {value} is not supported"),
        }
        Ok(())
    }

    /// Takes `sm_XX`, `compute_XX`, or `arch=compute_XX,code=...`.
    fn add_arch(&mut self, value: &str) -> Result<()> {
        let own = Dialect::default().arch;
        let name = value
            .split(',')
            .find_map(|part| part.strip_prefix("arch="))
            .unwrap_or(value);
        let digits = name.strip_prefix("sm_").or(name.strip_prefix("compute_"));
        let number = match name {
            "native" | "all" | "all-major" => Some(own),
            _ => digits.and_then(|digits| digits.trim_end_matches(['a', 'f']).parse().ok()),
        };
        // A program for a newer GPU is built for the device that it is going to find.
        let known = number
            .map(|number: u32| number.min(own))
            .filter(|number| ARCHITECTURES.contains(number));
        self.arch = self.arch.max(Some(
            known.with_context(|| format!("{name} is no architecture"))?,
        ));
        Ok(())
    }

    /// The `XX` of the `sm_XX` to compile for.
    pub fn arch(&self) -> u32 {
        self.arch.unwrap_or(Dialect::default().arch)
    }

    /// The file that -o names, or else one that is named after `source`. It is none of the inputs.
    pub fn output_for(&self, source: &Path, extension: &str) -> Result<PathBuf> {
        let default = self.folder.join(
            source
                .with_extension(extension)
                .file_name()
                .unwrap_or_default(),
        );
        let output = self.output.clone().unwrap_or(default);
        self.inputs
            .iter()
            .try_for_each(|input| crate::cc::check_spares(&input.path, &output))?;
        Ok(output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options> {
        let words = line.split(' ').chain(["-x", "cu", "Cargo.toml"]);
        Options::parse(words.map(Into::into).collect())
    }

    #[test]
    fn a_value_may_be_attached_or_apart() {
        for line in [
            "-Ia -DN=1 -O3 -lm",
            "-I a -D N=1 -O 3 -l m",
            "--include-path=a -D=N=1 --optimize 3 -lm,cudart",
        ] {
            let Options {
                both, host, link, ..
            } = parse(line).unwrap();
            assert_eq!(
                [both, host, link].concat(),
                ["-Ia", "-DN=1", "-O3", "-lm"],
                "{line}"
            );
        }
        assert_eq!(
            parse(r"-DA=f(1\,2),B -lineinfo").unwrap().both,
            ["-DA=f(1,2)", "-DB"]
        );
    }

    #[test]
    fn the_architecture_is_the_highest_that_the_device_has() {
        let arch = |line| parse(line).unwrap().arch();
        assert_eq!(arch("-g"), 80);
        assert_eq!(arch("-arch=sm_60"), 60);
        assert_eq!(arch("-arch sm_90a"), 80);
        assert_eq!(
            arch("-gencode arch=compute_75,code=sm_75 -gencode=arch=compute_52,code=sm_52"),
            75
        );
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for word in [
            "-rdc=true",
            "-dc",
            "-m32",
            "-lib",
            "--keep",
            "-arch=sm_13",
            "-Xptxas=-maxntid",
            "-std=c++03",
            "-é",
        ] {
            let error = format!("{:#}", parse(word).unwrap_err());
            assert!(
                error.starts_with(&format!("cannot honour {word}: ")),
                "{error}"
            );
        }
    }
}
