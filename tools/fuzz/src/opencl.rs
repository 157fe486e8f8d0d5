// SPDX-License-Identifier: MIT

//! What a program gives OpenCL's compiler, apart from source: binaries and options.

use serde_json::json;
use vnpu_ptx::opencl::{Binary, Executable, Object, Options};

/// As much of LLVM's IR as a signature is read from.
const CODE: &str = r#"define spir_kernel void @k(ptr addrspace(1) %out) !kernel_arg_addr_space !1 !kernel_arg_name !2 !kernel_arg_type !3 !kernel_arg_type_qual !4 !reqd_work_group_size !5 !vec_type_hint !6 {
!1 = !{i32 1}
!2 = !{!"out"}
!3 = !{!"int*"}
!4 = !{!"volatile"}
!5 = !{i32 8, i32 4, i32 1}
!6 = !{<4 x i32> undef, i32 0}
"#;

pub fn run(input: &[u8]) -> bool {
    let Some(binary) = Binary::from_bytes(input) else {
        return options(&String::from_utf8_lossy(input));
    };
    let stored = binary.to_bytes();
    assert_eq!(Binary::from_bytes(&stored).unwrap().to_bytes(), stored);
    if let Binary::Executable(executable) = &binary {
        return crate::ptx::load(&executable.bundle);
    }
    let objects = binary.objects().unwrap().iter();
    objects.flat_map(Object::signatures).count() > 0
}

/// clang has flags that write files and load plug-ins, and takes the word after a bare `-D`.
fn options(text: &str) -> bool {
    let is_library = Options::parse_link(text) == Ok(true);
    let Ok(options) = Options::parse(text) else {
        return is_library;
    };
    for flag in &options.flags {
        assert!(flag.starts_with("-cl-") || flag == "-w" || flag == "-Werror");
    }
    assert!(!options.defines.contains(&String::new()));
    options != Options::default()
}

pub fn seeds() -> Vec<Vec<u8>> {
    // Only the compiler can construct an object.
    let object: Object = serde_json::from_value(json!({ "code": CODE })).unwrap();
    let executable = Executable {
        bundle: crate::ptx::bundles().swap_remove(0),
        signatures: object.signatures(),
    };
    vec![
        Binary::Executable(executable).to_bytes(),
        Binary::Library(vec![object.clone(); 2]).to_bytes(),
        Binary::Object(object).to_bytes(),
        br#"-DA -D B="x y" -I "/a b" -Ic -w -cl-std=CL3.0 -cl-opt-disable"#.into(),
        b"-create-library -enable-link-options -cl-no-signed-zeros".into(),
    ]
}
