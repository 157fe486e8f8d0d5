// SPDX-License-Identifier: MIT

//! `vnpu cc`, `vnpu disasm` and `vnpu profile` as a user meets them, with no device.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

/// The exit status, and standard output followed by standard error.
fn vnpu(folder: &TempDir, line: &str) -> (i32, String) {
    let mut vnpu = Command::new(env!("CARGO_BIN_EXE_vnpu"));
    let output = vnpu
        .args(line.split(' '))
        .current_dir(folder)
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

#[test]
fn each_step_shows_its_result_or_says_what_is_wrong() {
    let folder = tempfile::tempdir().unwrap();
    let nop_then_rubbish = "\x01\0\0\0\x08\0\0\0rubbish!";
    for (name, text) in [
        ("set.cu", "__global__ void set(int *x) { *x = VALUE; }"),
        (
            "root.cl",
            "kernel void root(global float *x) { *x = sqrt(*x); }",
        ),
        (
            "call.cu",
            "__device__ int f(); __global__ void k(int *x) { *x = f(); }",
        ),
        ("none.cu", ""),
        (
            "bad.ptx",
            ".version 7.0\n.target sm_70\n.address_size 64\n.entry k() {\n\tbrkpt;\n}",
        ),
        ("commands", nop_then_rubbish),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    for (line, status, text) in [
        ("cc set.cu", 1, "undeclared identifier 'VALUE'"),
        ("cc -DVALUE=0x1234 --ptx set.cu", 0, ""),
        ("cc set.ptx", 0, ""),
        ("cc --ptx set.ptx", 1, "set.ptx is the source"),
        ("disasm set.vnpu --kernel set", 0, "c1 = 0x1234"),
        ("disasm set.vnpu --ptx", 0, "st.global.u32"),
        (
            "disasm set.vnpu --kernel get",
            1,
            "the bundle has: _Z3setPi",
        ),
        ("cc -O0 root.cl -o out", 0, ""),
        ("disasm out", 0, "sqrt.f32"),
        ("cc call.cu", 1, "does not define `_Z1fv`"),
        ("cc none.cu", 1, "has no kernel"),
        (
            "cc bad.ptx",
            1,
            "bad.ptx:5: `brkpt`: the instruction is not supported",
        ),
        ("cc missing.cu", 1, "cannot read missing.cu"),
        ("cc commands", 1, "must end in .cu, .cl or .ptx"),
        (
            "disasm commands",
            1,
            "0x0000  Nop { }\nvnpu: commands has no command at offset 0x8",
        ),
        ("disasm set.cu", 1, "neither a bundle nor a command buffer"),
        ("profile false", 1, "completed no job"),
        ("profile ./missing", 1, "cannot run ./missing"),
    ] {
        let found = vnpu(&folder, line);
        assert!(
            found.0 == status && found.1.contains(text),
            "vnpu {line}: {found:?}"
        );
    }
}
