// SPDX-License-Identifier: MIT

//! CUDA's device library and OpenCL's `half`, through kernels that check themselves, and CUDA's
//! headers in other compilers.

use std::path::{Path, PathBuf};
use std::process::Command;

use vnpu_ptx::cuda::{Dialect, Headers};
use vnpu_ptx::{Argument, Clang, Geometry};
use zerocopy::IntoBytes;

use crate::harness::{clang, compile, Device, Mode};

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/compiler/language")
        .join(name)
}

fn succeeds(command: &mut Command) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(
        output.status.success() && said.is_empty(),
        "{command:?}\n{said}"
    );
}

fn blocks(count: u32) -> Geometry {
    Geometry {
        block: [16, 4, 1],
        ..Geometry::linear(count, 64)
    }
}

/// Runs each kernel of a file that uses `expect.cuh`.
fn expectations_hold(ptx: &str, what: &str) {
    let bundle = compile(ptx);
    assert!(bundle.names().count() > 0);
    for name in bundle.names() {
        let mut device = Device::new(Mode::fastest());
        // The verdict, and some room behind it.
        let verdict = device.upload(&[0i32; 8]);
        device.launch(&bundle, name, blocks(1), &[verdict], &[]);
        let found = device.read::<i32>(verdict, 2);
        assert_eq!(found[0], 0, "{what}: `{name}` fails at that line");
        assert!(found[1] > 0, "{what}: `{name}` expects nothing");
    }
}

fn holds_optimised_or_not(file: &str) {
    for level in ["-O0", "-O2"] {
        expectations_hold(&clang(source(file), &[level, "-std=c++11"]), level);
    }
}

#[test]
fn intrinsics() {
    holds_optimised_or_not("intrinsics.cu");
}

#[test]
fn half_and_bfloat16() {
    holds_optimised_or_not("narrow.cu");
}

#[test]
fn half_in_opencl() {
    expectations_hold(&clang(source("half.cl"), &[]), "OpenCL");
}

#[test]
fn cooperative_groups() {
    holds_optimised_or_not("groups.cu");
}

#[test]
fn a_grid_of_two_blocks_cannot_be_synchronised() {
    let bundle = compile(&clang(source("groups.cu"), &[]));
    let mut device = Device::new(Mode::fastest());
    let verdict = device.upload(&[0i32; 3]);
    let arguments = [Argument::Bytes(verdict.as_bytes())];
    let launch = device.load(&bundle, "blocks_and_grids", blocks(2), &arguments);
    assert!(device.run(launch).is_err());
}

#[test]
fn fast_maths_flushes_subnormal_floats() {
    let dialect = Dialect {
        fast_math: true,
        ..Dialect::default()
    };
    let (ptx, _) = Clang::find()
        .compile_cuda(&source("fast.cu"), dialect, &[])
        .unwrap();
    expectations_hold(&ptx, "fast maths");
}

#[test]
fn a_whole_program_may_use_the_standard_library() {
    let (clang, headers) = (Clang::find(), Headers::unpack().unwrap());
    let dialect = Dialect {
        whole_program: true,
        ..Dialect::default()
    };
    for standard in ["-std=c++11", "-std=c++20"] {
        let options = [standard, "-Wall"].map(String::from);
        let (ptx, warnings) = clang
            .compile_cuda(&source("program.cu"), dialect, &options)
            .unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(warnings, "");
        expectations_hold(&ptx, standard);

        let mut host = clang.command();
        host.args(dialect.arguments(&headers)).args(options);
        succeeds(
            host.args(["--cuda-host-only", "-fsyntax-only"])
                .arg(source("program.cu")),
        );
    }
}

#[test]
fn the_headers_serve_the_host_s_own_compilers() {
    let (folder, headers) = (tempfile::tempdir().unwrap(), Headers::unpack().unwrap());
    let compiler = |name, standard| {
        let mut command = Command::new(name);
        command
            .args([standard, "-Wall", "-Wextra", "-I"])
            .arg(headers.path());
        command
    };
    let program = folder.path().join("program");
    succeeds(
        compiler("c++", "-std=c++11")
            .arg(source("program.cc"))
            .arg("-o")
            .arg(&program),
    );
    succeeds(&mut Command::new(program));

    let mut c = compiler("cc", "-std=c99");
    for header in ["cuda_bf16.h", "cuComplex.h", "math_constants.h"] {
        c.args(["-include", header]);
    }
    succeeds(c.args(["-fsyntax-only", "-xc", "/dev/null"]));
}
