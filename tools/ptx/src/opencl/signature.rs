// SPDX-License-Identifier: MIT

//! What the source says of each kernel and PTX does not, read from the metadata of LLVM's IR.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

/// What a parameter points to. One that is no pointer counts as private.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AddressSpace {
    /// Nothing.
    Private,
    /// A buffer.
    Global,
    /// A buffer that the kernel only reads.
    Constant,
    /// Memory that the launch sets aside for each work-group.
    Local,
}

/// A kernel's parameter, as it is written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declaration {
    /// Its name.
    pub name: String,
    /// Its type, with no qualifiers.
    pub type_name: String,
    /// Those of `const`, `restrict` and `volatile` that it has, with spaces between them.
    pub qualifiers: String,
    /// What it points to.
    pub space: AddressSpace,
}

/// A kernel, as it is written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// Its name.
    pub name: String,
    /// Its parameters.
    pub parameters: Vec<Declaration>,
    /// Its `reqd_work_group_size`.
    pub required_block: Option<[u32; 3]>,
    /// Its attributes, with spaces between them.
    pub attributes: String,
}

/// The strings of a node such as `!"a", !"b"`.
fn strings(node: &str) -> impl Iterator<Item = String> + '_ {
    node.split('"').skip(1).step_by(2).map(Into::into)
}

/// The numbers of a node such as `i32 1, i32 2`.
fn numbers(node: &str) -> impl Iterator<Item = u32> + '_ {
    node.split([' ', ',']).flat_map(str::parse)
}

/// The type that a node such as `<4 x i32> undef, i32 0` hints at. The last number is its sign.
fn hinted_type(node: &str) -> Option<String> {
    let (element, lanes) = match node.strip_prefix('<') {
        Some(vector) => vector
            .split_once(" x ")
            .map(|(lanes, rest)| (rest, lanes))?,
        None => (node, ""),
    };
    let sign = if node.ends_with('0') { "u" } else { "" };
    let (sign, name) = match element.split([' ', '>']).next()? {
        "i8" => (sign, "char"),
        "i16" => (sign, "short"),
        "i32" => (sign, "int"),
        "i64" => (sign, "long"),
        float => ("", float),
    };
    Some(format!("{sign}{name}{lanes}"))
}

/// The kernels that `code` defines.
pub(super) fn read(code: &str) -> Vec<Signature> {
    let nodes: HashMap<_, _> = code
        .lines()
        .filter_map(|line| line.strip_suffix('}')?.split_once(" = !{"))
        .collect();
    let kernel = |line: &str| {
        let (_, rest) = line
            .strip_prefix("define ")?
            .split_once("spir_kernel void @")?;
        let node = |key: &str| {
            let (_, attached) = rest.split_once(&format!(" !{key} "))?;
            nodes.get(attached.split(' ').next()?).copied()
        };
        let texts = |key| node(key).map(strings);
        let parameters = numbers(node("kernel_arg_addr_space")?)
            .zip(texts("kernel_arg_name")?)
            .zip(texts("kernel_arg_type")?.zip(texts("kernel_arg_type_qual")?))
            .map(|((space, name), (type_name, qualifiers))| Declaration {
                name,
                type_name,
                qualifiers,
                space: match space {
                    1 => AddressSpace::Global,
                    2 => AddressSpace::Constant,
                    3 => AddressSpace::Local,
                    _ => AddressSpace::Private,
                },
            });
        let block = |key| <[u32; 3]>::try_from(numbers(node(key)?).collect::<Vec<_>>()).ok();
        let sized = ["reqd_work_group_size", "work_group_size_hint"]
            .map(|key| block(key).map(|[x, y, z]| format!("{key}({x},{y},{z})")));
        let hint = node("vec_type_hint").and_then(hinted_type);
        let attributes = sized
            .into_iter()
            .chain([hint.map(|ty| format!("vec_type_hint({ty})"))]);
        Some(Signature {
            name: rest.split('(').next()?.trim_matches('"').into(),
            parameters: parameters.collect(),
            required_block: block("reqd_work_group_size"),
            attributes: attributes.flatten().collect::<Vec<_>>().join(" "),
        })
    };
    code.lines().filter_map(kernel).collect()
}
