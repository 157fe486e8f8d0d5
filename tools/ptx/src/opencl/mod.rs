// SPDX-License-Identifier: MIT

//! OpenCL C: from source to objects, and from objects to a bundle.
//!
//! An object is LLVM's IR as text, before any optimisation. Linking adds our built-in functions and
//! then libclc's, and makes PTX of the whole. All of it can be done [by another process](remote),
//! since clang takes seconds in an emulated guest.

mod binary;
mod options;
pub mod remote;
mod signature;
mod unit;
mod unset;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use binary::{Binary, Executable, Object};
pub use options::Options;
pub use signature::{AddressSpace, Declaration, Signature};
pub use unit::Unit;

use crate::bundle::encode;
use crate::clang::no_folder;
use crate::{depot, Bundle, Cache, Clang, Error, LINE_OPTIONS};

/// The extensions of OpenCL C that programs may use.
pub const EXTENSIONS: [&str; 9] = [
    "cl_khr_byte_addressable_store",
    "cl_khr_fp16",
    "cl_khr_fp64",
    "cl_khr_global_int32_base_atomics",
    "cl_khr_global_int32_extended_atomics",
    "cl_khr_int64_base_atomics",
    "cl_khr_int64_extended_atomics",
    "cl_khr_local_int32_base_atomics",
    "cl_khr_local_int32_extended_atomics",
];

/// The optional features of OpenCL C 3.0 that programs may use.
pub const FEATURES: [&str; 6] = [
    "__opencl_c_atomic_order_acq_rel",
    "__opencl_c_atomic_order_seq_cst",
    "__opencl_c_atomic_scope_all_devices",
    "__opencl_c_atomic_scope_device",
    "__opencl_c_fp64",
    "__opencl_c_int64",
];

const BUILTINS: &str = concat!(
    include_str!("../../builtins/common.cl"),
    include_str!("../../include/vnpu/libm/pair.h"),
    include_str!("../../include/vnpu/libm/exact.h"),
    include_str!("../../include/vnpu/libm/exponential.h"),
    include_str!("../../include/vnpu/libm/trigonometric.h"),
    include_str!("../../include/vnpu/libm/gamma.h"),
    include_str!("../../include/vnpu/libm/error.h"),
    include_str!("../../builtins/maths.cl"),
    include_str!("../../builtins/arithmetic.cl"),
    include_str!("../../builtins/atomic.cl"),
    include_str!("../../builtins/convert.cl"),
    include_str!("../../builtins/copy.cl"),
    include_str!("../../builtins/printf.cl"),
    include_str!("../../builtins/work_item.cl"),
);
const HALVES: &str = concat!(
    include_str!("../../builtins/common.cl"),
    include_str!("../../include/vnpu/libm/pair.h"),
    include_str!("../../include/vnpu/libm/exact.h"),
    include_str!("../../builtins/half.cl"),
);
const ORIGINALS: &str = include_str!("../../builtins/libclc.cl");
const VARIADIC: &str = include_str!("../../builtins/variadic.ll");

/// Contents, by paths that are relative and lead nowhere above their folder.
type Files = BTreeMap<PathBuf, Vec<u8>>;

/// Work for the compiler.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Make an object.
    Compile(Unit),
    /// Make an executable of these.
    Link(Vec<Object>),
    /// Do both.
    Build(Unit),
}

/// What became of a [`Request`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// `None` if it failed.
    pub binary: Option<Binary>,
    /// The warnings and errors.
    pub log: String,
}

/// clang, with a cache of what it has made.
#[derive(Debug)]
pub struct Compiler {
    clang: Clang,
    cache: Cache,
}

fn words(text: &str) -> Vec<OsString> {
    text.split_whitespace().map(Into::into).collect()
}

/// The arguments that make clang read OpenCL C as the device has it.
fn language() -> Vec<OsString> {
    // clang does not know the two features of scopes, but its headers look for their macros.
    let enabled = [&EXTENSIONS[..], &FEATURES].concat().join(",+");
    words(&format!(
        "-x cl -Xclang -cl-ext=-all,+{enabled} \
         -D__OPENCL_VERSION__=300 -D__opencl_c_atomic_scope_device=1 \
         -D__opencl_c_atomic_scope_all_devices=1 -U__NVPTX__ -emit-llvm"
    ))
}

impl Compiler {
    /// The compiler and the cache that the environment names.
    pub fn from_environment() -> Self {
        Self {
            clang: Clang::find(),
            cache: Cache::from_environment(),
        }
    }

    /// Does the work in this process.
    pub fn serve(&self, request: &Request) -> Outcome {
        let mut log = String::new();
        let made = match request {
            Request::Compile(unit) => self.compile(unit, &mut log).map(Binary::Object),
            Request::Link(objects) => self.executable(objects, &mut log),
            Request::Build(unit) => self
                .compile(unit, &mut log)
                .and_then(|object| self.executable(&[object], &mut log)),
        };
        let binary = made.map_err(|error| log += &format!("{error}\n")).ok();
        let log = log.replace(unit::ROOT, "");
        Outcome { binary, log }
    }

    /// Compiles a file at `-O2`, or as `options` for clang say. Returns the PTX and the warnings.
    pub fn compile_file(&self, path: &Path, options: &[String]) -> Result<(String, String), Error> {
        let source = fs::read(path)
            .map_err(|error| Error::Clang(format!("cannot read {}: {error}", path.display())))?;
        let (mut chosen, mut level) = (Options::default(), "-O2");
        chosen.folders.push(path.with_file_name("."));
        for option in options {
            match option.split_at_checked(2) {
                Some(("-O", _)) => level = option,
                Some(("-I", folder)) if !folder.is_empty() => chosen.folders.push(folder.into()),
                _ => chosen.flags.push(option.clone()),
            }
        }
        let name = Path::new(path.file_name().unwrap_or_default());
        let mut unit = Unit::new(name, &source, &[], chosen);
        // Any option may name a file.
        unit.is_sealed = false;
        let mut log = String::new();
        let object = self.compile(&unit, &mut log)?;
        Ok((self.link(&[object], level, &mut log)?, log))
    }

    /// Makes an object, and adds the warnings to `log`.
    fn compile(&self, unit: &Unit, log: &mut String) -> Result<Object, Error> {
        let mut arguments = language();
        arguments.extend(words(
            "-S -O2 -Xclang -disable-llvm-passes -cl-kernel-arg-info -cl-std=CL1.2",
        ));
        arguments.extend(LINE_OPTIONS.map(Into::into));
        arguments.push(format!("-fdebug-prefix-map={}/=/", unit::ROOT).into());
        arguments.extend(unit.arguments());
        let code = self.run(arguments, &unit.files, unit.is_sealed, log)?;
        // In C, a function that is just `inline` needs another definition if a call stays a call.
        // Programs count on its being inlined.
        let code = String::from_utf8_lossy(&code)
            .replace("\ndefine available_externally ", "\ndefine linkonce_odr ");
        let code = crate::lines::complete_ir(&code, |name| unit.text(name.as_ref()));
        Ok(Object {
            code: if unit.options.is_for_checking {
                unset::mark(&code)
            } else {
                code
            },
        })
    }

    /// Makes PTX of `objects` at an optimisation `level`, and adds the warnings to `log`.
    fn link(&self, objects: &[Object], level: &str, log: &mut String) -> Result<String, Error> {
        let (first, others) = objects
            .split_first()
            .ok_or_else(|| Error::Clang("there is nothing to link".into()))?;
        let mut files = Files::from([("object.ll".into(), first.code.clone().into())]);
        let mut arguments = words(&format!(
            "-S {level} -fno-verbose-asm {} object.ll",
            depot::OPTION
        ));
        let mut add = |how: &str, path: &Path| {
            arguments.extend(["-Xclang", how, "-Xclang"].map(Into::into));
            arguments.push(path.into());
        };
        for (index, object) in others.iter().enumerate() {
            let path = PathBuf::from(format!("{index}.bc"));
            add("-mlink-bitcode-file", &path);
            // Sources that were never files all have one name. Another spelling of the folder
            // keeps each one's lines with its own text.
            let folder = format!("directory: \".{}\"", "/.".repeat(index + 1));
            let code = object.code.replace("directory: \".\"", &folder);
            files.insert(path, self.assemble(&code, log)?);
        }
        // The declaration of a built-in function on half has that type, or `Dh` in its mangled name.
        let mut lines = objects.iter().flat_map(|object| object.code.lines());
        let halves = lines
            .any(|line| {
                line.starts_with("declare ") && (line.contains("half") || line.contains("Dh"))
            })
            .then(|| self.library(HALVES, "1.2", log));
        let halves = halves.transpose()?.map(|bitcode| ("halves.bc", bitcode));
        for (name, bitcode) in halves.into_iter().chain([
            ("variadic.bc", self.assemble(VARIADIC, log)?),
            ("builtins.bc", self.library(BUILTINS, "3.0", log)?),
            ("originals.bc", self.library(ORIGINALS, "3.0", log)?),
        ]) {
            add("-mlink-builtin-bitcode", name.as_ref());
            files.insert(name.into(), bitcode);
        }
        add("-mlink-builtin-bitcode", &self.clang.libclc());
        let mut warnings = String::new();
        let ptx = self.run(arguments, &files, true, &mut warnings)?;
        let (ptx, warnings) = depot::absorb(&String::from_utf8_lossy(&ptx), &warnings);
        // libclc is built for a target of another name. That is harmless, and no option silences it.
        let matters =
            |line: &&str| !line.trim().is_empty() && !line.contains("different target triples");
        log.extend(warnings.split_inclusive('\n').filter(matters));
        Ok(ptx)
    }

    /// Makes bitcode of IR, since clang links nothing else.
    fn assemble(&self, code: &str, log: &mut String) -> Result<Vec<u8>, Error> {
        let arguments = words("-c -emit-llvm -Xclang -disable-llvm-passes object.ll");
        self.run(
            arguments,
            &Files::from([("object.ll".into(), code.into())]),
            true,
            log,
        )
    }

    /// Makes bitcode of built-in functions. Only those that a program calls are optimised, with it.
    fn library(&self, source: &str, version: &str, log: &mut String) -> Result<Vec<u8>, Error> {
        let mut arguments = language();
        arguments.extend(words(&format!(
            "-c -O2 -Xclang -disable-llvm-passes -cl-std=CL{version} -Werror builtins.cl"
        )));
        let files = Files::from([("builtins.cl".into(), source.into())]);
        self.run(arguments, &files, true, log)
    }

    fn executable(&self, objects: &[Object], log: &mut String) -> Result<Binary, Error> {
        let ptx = self.link(objects, "-O2", log)?;
        let bundle = Bundle::compile(&ptx, None)
            .and_then(Bundle::complete)
            .map_err(|refusal| {
                Error::Clang(format!("error: {} (`{}`)", refusal.reason, refusal.name))
            })?;
        let signatures = objects.iter().flat_map(Object::signatures);
        Ok(Binary::Executable(Executable {
            bundle: bundle.to_bytes(),
            signatures: signatures.collect(),
        }))
    }

    /// Runs clang in a folder that holds `files`. If they are all that it reads, the result is kept.
    fn run(
        &self,
        arguments: Vec<OsString>,
        files: &Files,
        is_sealed: bool,
        log: &mut String,
    ) -> Result<Vec<u8>, Error> {
        let target = "-target nvptx64-nvidia-nvcl -march=sm_70 --cuda-feature=+ptx70";
        let arguments = [words(target), arguments].concat();
        let cache = if is_sealed { &self.cache } else { &Cache(None) };
        let key = format!("{} {arguments:?} {:?}", self.clang.identity(), files.keys());
        let key = encode(&(key, files.values().collect::<Vec<_>>()));
        let known = cache.get(&key);
        let (output, warnings) = match known.and_then(|bytes| postcard::from_bytes(&bytes).ok()) {
            Some(known) => known,
            None => {
                let folder = tempfile::tempdir().map_err(no_folder)?;
                for (path, contents) in files {
                    let path = folder.path().join(path);
                    fs::create_dir_all(path.parent().unwrap_or(&path))
                        .and_then(|()| fs::write(&path, contents))
                        .map_err(no_folder)?;
                }
                let made = self.clang.run(folder.path(), arguments)?;
                cache.put(&key, &encode(&made));
                made
            }
        };
        *log += &warnings;
        Ok(output)
    }
}
