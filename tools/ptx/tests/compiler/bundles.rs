// SPDX-License-Identifier: MIT

//! Bundles: lazy loading, the fallback to PTX, the cache, and what a launch is checked for.

use std::fs;

use sha2::{Digest, Sha256};
use vnpu_ptx::{Argument, Bundle, Cache, Geometry, Parameter, ParameterKind};

use crate::harness::{compile, wrap};

/// A kernel that holds `count` values at once.
fn hungry(count: u32) -> String {
    let each = |line: &dyn Fn(u32) -> String| (0..count).map(line).collect::<String>();
    let loads = each(&|n| format!("ld.u32 %v{n}, [%out+{}];", 4 * n));
    wrap(&format!(
        ".reg .b32 %v<{count}>; {loads} {}",
        each(&|n| format!("st.u32 [%out], %v{n};"))
    ))
}

#[test]
fn code_for_another_chip_is_compiled_again_one_kernel_at_a_time_and_cached() {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache(Some(folder.path().into()));
    let entries = || {
        fs::read_dir(folder.path())
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect::<Vec<_>>()
    };
    let modified = || entries()[0].metadata().unwrap().modified().unwrap();

    let mut bundle = compile(&(hungry(4) + ".entry other() { ret; }"));
    let native = bundle.kernel("k", 256, &cache).unwrap();
    assert!(entries().is_empty());

    bundle.version += 1;
    let bundle = Bundle::from_bytes(&bundle.to_bytes()).unwrap();
    assert_eq!(bundle.kernel("k", 256, &cache).unwrap(), native);
    assert_eq!(entries().len(), 1);

    // A hit leaves the entry alone, and a damaged one is replaced.
    fs::File::open(&entries()[0])
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH)
        .unwrap();
    assert_eq!(bundle.kernel("k", 256, &cache).unwrap(), native);
    assert_eq!(modified(), std::time::UNIX_EPOCH);
    let good = fs::read(&entries()[0]).unwrap();
    let mut damaged = good.clone();
    damaged[40] ^= 1;
    fs::write(&entries()[0], damaged).unwrap();
    assert_eq!(bundle.kernel("k", 256, &cache).unwrap(), native);
    assert_eq!(fs::read(&entries()[0]).unwrap(), good);

    let unwritable = Cache(Some(entries()[0].join("below a file")));
    assert_eq!(bundle.kernel("k", 256, &unwritable).unwrap(), native);
}

#[test]
fn the_cache_s_names_depend_on_the_build_of_the_compiler() {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache(Some(folder.path().into()));
    let plant = |compiler: &str| {
        let name = format!("{:x}", Sha256::digest(compiler.to_owned() + "key"));
        let entry = [&Sha256::digest("code")[..], b"code"].concat();
        fs::write(folder.path().join(name), entry).unwrap();
    };
    plant(env!("CARGO_PKG_VERSION"));
    assert_eq!(cache.get(b"key"), None);
    plant(vnpu_ptx::IDENTITY);
    assert_eq!(cache.get(b"key").unwrap(), b"code");
}

#[test]
fn ptx_may_have_a_byte_order_mark_and_the_end_of_a_c_string() {
    let kernel = |ptx: &str| compile(ptx).kernel("k", 1, &Cache(None)).unwrap();
    assert_eq!(
        kernel(&format!("\u{feff}{}\0", hungry(2))),
        kernel(&hungry(2))
    );
}

#[test]
fn a_large_block_gets_code_with_fewer_registers() {
    let bundle = compile(&hungry(60));
    let [small, large] =
        [256, 1024].map(|threads| bundle.kernel("k", threads, &Cache(None)).unwrap());
    assert_eq!((small.registers, small.local_bytes), (60, 0));
    assert!(large.registers <= 32 && large.local_bytes > 0);
}

/// The file of a module with one variable and one kernel, as format 1 and chip version 1 have it.
#[test]
fn format_1_is_still_read_and_another_is_refused() {
    let mut file = [
        &b"\x7fVNPUK\x01\x00\x01\x03ptx"[..],
        // The variable: name, offset, size, first bytes and pointers.
        b"\x01\x01v\x08\x10\x08\x02\0\0\0\0\0\0\0\x01\x00",
        // The kernel: name, code, constants, registers, memory, parameters and blocks.
        b"\x01\x01k\x13\x01k\x01\x05\x01\x06\x07\x08\x09\x01\x04\x08\x01\x01\x20\x01\x20\x01\x01",
    ]
    .concat();
    let bundle = Bundle::from_bytes(&file).unwrap();
    assert_eq!((bundle.ptx(), bundle.data_bytes()), ("ptx", 24));
    assert_eq!(bundle.symbols()[0].initial(0x100), 0x102u64.to_le_bytes());
    let k = bundle.kernel("k", 32, &Cache(None)).unwrap();
    assert_eq!((&k.code[..], &k.constants[..]), (&[5][..], &[6][..]));
    assert_eq!((k.registers, k.shared_bytes, k.local_bytes), (7, 8, 9));
    let parameter = Parameter {
        offset: 4,
        bytes: 8,
        kind: ParameterKind::Global,
    };
    assert_eq!(k.parameters, [parameter]);
    assert_eq!(
        (k.max_threads, k.required_block),
        (Some(32), Some([32, 1, 1]))
    );

    file[6] = 2;
    let refusal = Bundle::from_bytes(&file).unwrap_err().to_string();
    assert!(refusal.contains("format 2, and this vnpu reads 1"));
}

#[test]
fn damaged_bundles_are_errors() {
    let bytes = compile(&hungry(2)).to_bytes();
    for length in 0..bytes.len() {
        assert!(Bundle::from_bytes(&bytes[..length]).is_err());
        let mut damaged = bytes.clone();
        damaged[length] ^= 0x81;
        if let Ok(kernel) =
            Bundle::from_bytes(&damaged).and_then(|bundle| bundle.kernel("k", 1, &Cache(None)))
        {
            let _ = (
                kernel.to_string(),
                kernel.launch(&Geometry::linear(1, 1), &[Argument::Bytes(&[0; 8])]),
            );
        }
    }
}

#[test]
fn a_launch_that_does_not_suit_the_kernel_says_why() {
    let bundle = compile(&(wrap("") + ".entry _Z3twoi() .maxntid 64 { } .entry _Z3twof() { }"));
    let error = |name, geometry, arguments: &[Argument<'_>]| {
        let kernel = bundle.kernel(name, 1, &Cache(None));
        kernel
            .and_then(|kernel| kernel.launch(&geometry, arguments))
            .unwrap_err()
            .to_string()
    };
    let (one, pointer) = (Geometry::linear(1, 1), Argument::Bytes(&[0; 8]));
    let roomy = Geometry {
        shared_bytes: 50_000,
        ..one
    };
    for (found, expected) in [
        (
            error("two", one, &[]),
            "the bundle has: k, _Z3twoi, _Z3twof",
        ),
        (error("k", one, &[]), "takes 1 arguments, not 0"),
        (
            error("k", one, &[Argument::Bytes(&[0; 4])]),
            "argument 0 has 8 bytes, not 4",
        ),
        (error("k", one, &[Argument::Shared(8)]), "cannot be shared"),
        (
            error("k", Geometry::linear(1, 1025), &[pointer]),
            "1 to 1024 threads",
        ),
        (error("k", roomy, &[pointer]), "49152 shared bytes"),
        (
            error("_Z3twoi", Geometry::linear(1, 65), &[]),
            "`two`: its blocks have at most 64",
        ),
    ] {
        assert!(found.contains(expected), "{found}");
    }
}
