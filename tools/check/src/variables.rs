// SPDX-License-Identifier: MIT

//! Makes objects of what a kernel is given, and of what it declares.

use vnpu_ptx::notes::{Storage, Variable};
use vnpu_ptx::{Kernel, ParameterKind};

use crate::objects::{Area, Bounds};
use crate::{Job, Ledger};

/// The object that each pointer in the argument bank points to, with the pointer's offset there.
///
/// CUDA does not declare which parameters are pointers, and a structure may hold some. So any
/// aligned 8 bytes are taken for a pointer if they are an address in a buffer, or just past one.
pub fn arguments(job: &Job<'_>, ledger: &Ledger) -> Vec<(usize, Bounds)> {
    let mut found = Vec::new();
    for (index, parameter) in job.kernel.parameters.iter().enumerate() {
        let (start, bytes) = (parameter.offset as usize, parameter.bytes as usize);
        let view = job.views.iter().rfind(|view| view.argument == index);
        if let (ParameterKind::Shared, Some(view)) = (parameter.kind, view) {
            let offset = job.bank[start..]
                .first_chunk()
                .map_or(0, |&it| u32::from_le_bytes(it));
            let name = format!("the local memory of argument {index}");
            found.push((
                start,
                Bounds::new(Area::Shared, offset.into(), view.size, name),
            ));
            continue;
        }
        let first = start.next_multiple_of(8);
        let words = job.bank.get(first..start + bytes).unwrap_or_default();
        for (at, &word) in (first..).step_by(8).zip(words.as_chunks().0) {
            let (address, name) = (
                u64::from_le_bytes(word),
                format!("the buffer of argument {index}"),
            );
            let extent = ledger.near(address);
            let extent = extent.filter(|it| (it.start..=it.end()).contains(&address));
            let bounds = match view {
                Some(view) => Some(Bounds {
                    is_readable: view.is_readable,
                    is_writable: view.is_writable,
                    ..Bounds::new(Area::Global, address, view.size, name)
                }),
                None => extent.map(|extent| Bounds::of(extent, name)),
            };
            found.extend(bounds.map(|bounds| (at, bounds)));
        }
    }
    found
}

/// The area that `variable` is in.
pub fn area(variable: &Variable) -> Area {
    match variable.storage {
        Storage::Global | Storage::Constant => Area::Global,
        Storage::Shared | Storage::DynamicShared => Area::Shared,
        Storage::Private | Storage::Frame => Area::Private,
    }
}

/// The object of `variable`, which is at `start`.
pub fn bounds(job: &Job<'_>, variable: &Variable, start: u64) -> Bounds {
    let name = source_name(&variable.name, job.kernel.plain_name());
    let name = match variable.storage {
        Storage::Global => format!("the variable `{name}`"),
        Storage::Constant => format!("the constant `{name}`"),
        Storage::Shared | Storage::DynamicShared if job.kernel.notes.is_opencl => {
            format!("the local array `{name}`")
        }
        Storage::Shared | Storage::DynamicShared => format!("the shared array `{name}`"),
        Storage::Private if !name.is_empty() => format!("the private array `{name}`"),
        Storage::Private => "a private array".into(),
        Storage::Frame => "a function's private variables".into(),
    };
    let size = match variable.storage {
        Storage::DynamicShared => job.dynamic_shared_bytes,
        _ => variable.bytes,
    };
    Bounds {
        is_writable: variable.storage != Storage::Constant,
        ..Bounds::new(area(variable), start, size.into(), name)
    }
}

/// The name that a kernel has in the source, with its namespaces.
pub fn kernel_name(kernel: &Kernel) -> String {
    qualified_name(&kernel.name).unwrap_or_else(|| kernel.plain_name().into())
}

/// The parts that a mangled name starts with, each of which is its length and itself.
fn qualified_name(mangled: &str) -> Option<String> {
    let (mut rest, mut parts) = (mangled.strip_prefix("_Z")?, Vec::new());
    let is_nested = rest.starts_with('N');
    loop {
        // `N` opens a list of parts, and `L` marks a `static` function.
        rest = rest.trim_start_matches(['N', 'L']);
        let (length, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        let Ok(length) = length.parse() else { break };
        let part;
        (part, rest) = after.split_at_checked(length)?;
        parts.extend((!part.starts_with("_GLOBAL__N")).then_some(part));
        if !is_nested {
            break;
        }
    }
    (!parts.is_empty()).then(|| parts.join("::"))
}

/// The name that a variable has in the source, given the one in the PTX.
///
/// clang puts the function's name first: `kernel_$_tile` in OpenCL C, and `_ZZ6kernelPfE4tile` in C++.
fn source_name<'a>(name: &'a str, kernel: &str) -> &'a str {
    if !name.starts_with("_Z") {
        let own = name
            .strip_prefix(kernel)
            .and_then(|it| it.strip_prefix("_$_"));
        return own.unwrap_or(name);
    }
    // The last part of a mangled name is its length and itself, perhaps with a short suffix.
    let last_part = |start: usize| {
        let rest = name
            .get(start..)
            .filter(|_| name[..start].ends_with(|c: char| c.is_ascii_digit()))?;
        let fits = |length: &usize| name[..start].ends_with(&length.to_string());
        let suffix = |length: &usize| {
            matches!(
                rest.as_bytes()[*length..],
                [] | [b'E'] | [b'_', b'0'..=b'9']
            )
        };
        let length = (1..=rest.len()).rev().filter(fits).find(suffix)?;
        rest.get(..length)
            .filter(|it| !it.starts_with(|c: char| c.is_ascii_digit()))
    };
    (0..name.len())
        .filter(|&at| name.is_char_boundary(at))
        .find_map(last_part)
        .unwrap_or(name)
}

#[test]
fn a_variable_is_named_as_in_the_source() {
    for (name, plain) in [
        ("sum_$_tile", "tile"),
        ("table", "table"),
        ("_ZZ3sumPfE4tile", "tile"),
        ("_ZZ3sumILi16EEvPfE12partial_sums", "partial_sums"),
        ("_ZZ3sumPfE2s1_0", "s1"),
        ("_ZN4maths5tableE", "table"),
        ("_ZL7weights", "weights"),
    ] {
        assert_eq!(source_name(name, "sum"), plain);
    }
}

#[test]
fn a_kernel_is_named_with_its_namespaces() {
    for (name, plain) in [
        ("_Z3sum4Pair", "sum"),
        ("_ZL3sumPf", "sum"),
        ("_ZN4tree7kernels4initI4PoolEEvPjT_", "tree::kernels::init"),
        ("_ZN12_GLOBAL__N_13sumEPf", "sum"),
    ] {
        assert_eq!(qualified_name(name).as_deref(), Some(plain));
    }
}
