// SPDX-License-Identifier: MIT

//! Translates the uAPI header to Rust, so that it has one definition and nobody needs libclang.
//!
//! The header keeps to a small part of C: one declaration a line, and only fixed-width fields.
//! Anything else inside a struct or an enum stops the build.

use std::{collections::HashMap, env, fs, path::Path};

const HEADER: &str = "../../uapi/vnpu_accel.h";

fn without_comments(mut source: &str) -> String {
    let mut code = String::new();
    while let Some((before, rest)) = source.split_once("/*") {
        code += before;
        source = rest.split_once("*/").expect("a comment does not end").1;
    }
    code + source
}

fn field(line: &str) -> Option<String> {
    let (ty, name) = line.strip_suffix(';')?.rsplit_once(' ')?;
    let ty = match ty {
        "__u32" => "u32",
        "__s32" => "i32",
        "__u64" => "u64",
        "__s64" => "i64",
        _ => ty.strip_prefix("struct ")?,
    };
    Some(match name.split_once('[') {
        Some((name, count)) => format!("    pub r#{name}: [{ty}; {count},\n"),
        None => format!("    pub r#{name}: {ty},\n"),
    })
}

fn enumerator(line: &str, defines: &HashMap<&str, &str>) -> Option<String> {
    let (name, value) = line.strip_suffix(',')?.split_once(" = ")?;
    let Some(arguments) = value.strip_prefix("DRM_IOCTL_VNPU(") else {
        return Some(format!("pub const {name}: u32 = {value};\n"));
    };
    let (number, argument) = arguments.strip_suffix(')')?.split_once(", ")?;
    let number = defines.get(format!("DRM_VNPU_{number}").as_str())?;
    Some(format!(
        "impl Argument for drm_vnpu_{argument} {{ const NUMBER: u8 = {number}; }}\n"
    ))
}

fn translate(header: &str) -> String {
    let code = without_comments(header);
    let mut lines = code.lines().map(str::trim).filter(|line| !line.is_empty());
    let mut defines = HashMap::new();
    let mut rust = String::new();
    while let Some(line) = lines.next() {
        let body = lines.by_ref().take_while(|&line| line != "};");
        let known = |line, item: Option<_>| item.unwrap_or_else(|| panic!("{HEADER}: {line}"));
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["#define", name, value] => _ = defines.insert(name, value),
            ["struct", name, "{"] => {
                // `IntoBytes` refuses a struct with hidden padding.
                rust += "#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes)]\n";
                rust += &format!("#[repr(C)]\npub struct {name} {{\n");
                rust.extend(body.map(|line| known(line, field(line))));
                rust += "}\n";
            }
            ["enum", .., "{"] => {
                rust.extend(body.map(|line| known(line, enumerator(line, &defines))));
            }
            _ => {}
        }
    }
    rust
}

fn main() {
    println!("cargo::rerun-if-changed={HEADER}");
    let header = fs::read_to_string(HEADER).expect("cannot read the uAPI header");
    let folder = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&folder).join("uapi.rs"), translate(&header))
        .expect("cannot write uapi.rs");
}
