// SPDX-License-Identifier: MIT

//! Source lines reach the native code, and do not change it.

use std::path::Path;

use vnpu_hw::isa::{Instruction, Opcode};
use vnpu_ptx::opencl::{Binary, Compiler, Options, Request, Unit};
use vnpu_ptx::{Bundle, Cache, LINE_OPTIONS};

use crate::harness::{clang, compile, wrap};

/// The line of each instruction of `k` that has this opcode, as `file:line text`.
fn lines_of(bundle: &Bundle, opcode: Opcode) -> Vec<String> {
    let kernel = bundle.kernel("k", 1, &Cache(None)).unwrap();
    assert_eq!(kernel.places.len(), kernel.code.len());
    let plain = Instruction::new(opcode, 0, Default::default()).0;
    let found = kernel.code.iter().zip(kernel.places);
    found
        .filter(|(&word, _)| word as u8 == plain as u8)
        .map(|(_, place)| bundle.source_line(place).unwrap())
        .map(|line| format!("{line} {}", line.text))
        .collect()
}

fn opencl(sources: &[&str]) -> Bundle {
    let compiler = Compiler::from_environment();
    let objects = sources.iter().map(|source| {
        let name = Path::new("program.cl");
        let unit = Unit::new(name, source.as_bytes(), &[], Options::default());
        let binary = compiler.serve(&Request::Compile(unit)).binary.unwrap();
        binary.objects().unwrap()[0].clone()
    });
    let outcome = compiler.serve(&Request::Link(objects.collect()));
    assert_eq!(outcome.log, "");
    let Some(Binary::Executable(executable)) = outcome.binary else {
        panic!("not an executable");
    };
    Bundle::from_bytes(&executable.bundle).unwrap()
}

#[test]
fn a_built_in_function_has_the_line_of_its_call() {
    let bundle = opencl(&["\u{feff}kernel void k(global float *p) { p[1] = 0;\r\n\
                           \tvstore_half(1.f, 9, (global half *)p); // \"é\" \\ \x1b.\r\n}"]);
    assert_eq!(
        lines_of(&bundle, Opcode::Store),
        [
            "program.cl:1 kernel void k(global float *p) { p[1] = 0;",
            "program.cl:2 vstore_half(1.f, 9, (global half *)p); // \"é\" \\ \x1b.",
        ]
    );
}

#[test]
fn linked_sources_of_one_name_keep_their_own_text() {
    let bundle = opencl(&[
        "void f(global int *); kernel void k(global int *p) {\np[0] = 1;\nf(p); }",
        "void f(global int *p) {\np[7] = 2;\n}",
    ]);
    assert_eq!(
        lines_of(&bundle, Opcode::Store),
        ["program.cl:2 p[0] = 1;", "program.cl:2 p[7] = 2;"]
    );
}

#[test]
fn a_file_whose_first_function_comes_from_a_macro_keeps_its_text() {
    let source = |kernel: &str, space: &str| {
        format!(
            "#define FIRST {kernel} void first() {{}}\nFIRST\n\
             {kernel} void k({space} int *p) {{\n*p = 1; // \"é\" \\.\n}}"
        )
    };
    let file = tempfile::Builder::new().suffix(".cu").tempfile().unwrap();
    std::fs::write(&file, source("__global__", "")).unwrap();
    let cuda = compile(&clang(file.path().to_str().unwrap(), &LINE_OPTIONS));
    for bundle in [cuda, opencl(&[&source("kernel", "global")])] {
        let lines = lines_of(&bundle, Opcode::Store);
        assert!(lines[0].ends_with(":4 *p = 1; // \"é\" \\."), "{lines:?}");
    }
}

#[test]
fn a_renumbered_line_has_no_text_rather_than_another_line_s() {
    let bundle = opencl(&["#line 1 \"t.cl\"\nkernel void k(global int *p) { *p = 1; }"]);
    assert_eq!(lines_of(&bundle, Opcode::Store), ["t.cl:1 "]);
}

#[test]
fn ptx_has_the_lines_of_its_directives_or_else_its_own() {
    let store = "st.global.u32 [%out], 1;";
    let ptx = wrap(&format!(
        "{store}\n.loc 1 20 3\n\
         .loc 2 5 1, function_name $L__info_string0, inlined_at 1 20 3\n\
         .loc 2 9 1, function_name $L__info_string1, inlined_at 2 5 1\n{store}\n\
         .loc 1 7 1, function_name $L__info_string2, inlined_at 1 21 3\n{store}\n\
         .loc 1 0 0\n{store}"
    )) + "\n.file 1 \"a.cu\", 1339013327, 64118\n.file 2 \"library.h\"";
    assert_eq!(
        lines_of(&compile(&ptx), Opcode::Store),
        [
            &format!("<ptx>:2 {store}"),
            "a.cu:20 ",
            "a.cu:7 ",
            "a.cu:7 "
        ]
    );
}

#[test]
fn lines_and_debugging_sections_do_not_change_the_code() {
    for file in ["classic.cu", "warps.cu"] {
        let plain = compile(&clang(file, &[]));
        for options in [
            &LINE_OPTIONS[..],
            &["-g", "--cuda-noopt-device-debug", "-O2"],
        ] {
            let lined = compile(&clang(file, options));
            for name in plain.names() {
                let [plain, lined] =
                    [&plain, &lined].map(|it| it.kernel(name, 1, &Cache(None)).unwrap());
                assert_eq!(plain.code, lined.code, "{name}, {options:?}");
                assert!(lined.places.iter().any(|place| place.file.is_some()));
            }
        }
    }
}
