// SPDX-License-Identifier: MIT

//! Shared functions: recursion, pointers, the stack, and code that stays small.

use std::sync::LazyLock;

use vnpu_hw::isa::Trap;
use vnpu_ptx::{Argument, Bundle, Cache, Geometry};
use zerocopy::IntoBytes;

use crate::harness::{clang, compile, wrap, Device, Mode};

const THREADS: u32 = 64;

/// With registers for all functions at once, and with so few that callers must save theirs.
static BUNDLES: LazyLock<Vec<Bundle>> = LazyLock::new(|| {
    let both = |level| {
        let ptx = clang("calls.cu", &[level, "-w"]);
        [compile(&ptx), Bundle::compile(&ptx, Some(16)).unwrap()]
    };
    ["-O0", "-O2"].into_iter().flat_map(both).collect()
});

fn fibonacci(n: u32) -> u32 {
    (0..n).fold((0, 1), |(a, b), _| (b, a + b)).0
}

fn check(name: &str, ints: &[u32], expected: impl Fn(u32) -> u32) {
    for (bundle, mode) in
        BUNDLES
            .iter()
            .zip([Mode::fastest(), Mode::Cached, Mode::Paged, Mode::Preempted])
    {
        let mut device = Device::new(mode);
        let out = device.upload(&[0u32; THREADS as usize]);
        device.launch(bundle, name, Geometry::linear(1, THREADS), &[out], ints);
        let found = device.read::<u32>(out, THREADS as usize);
        assert_eq!(
            found,
            Vec::from_iter((0..THREADS).map(&expected)),
            "{mode:?}"
        );
    }
}

/// The trap that ends a kernel, which gets `data` and then `ints`; or else `data` afterwards.
fn attempt(bundle: &Bundle, name: &str, data: &[u32], ints: &[u32]) -> Result<Vec<u32>, Trap> {
    let mut device = Device::new(Mode::fastest());
    let out = device.upload(data);
    let bytes = [out.as_bytes()]
        .into_iter()
        .chain(ints.iter().map(IntoBytes::as_bytes));
    let geometry = Geometry::linear(1, data.len() as u32);
    let launch = device.load(
        bundle,
        name,
        geometry,
        &Vec::from_iter(bytes.map(Argument::Bytes)),
    );
    let ending = device.run(launch);
    ending.map_err(|failure| Trap::from_address(failure.address).0)?;
    Ok(device.read(out, data.len()))
}

#[test]
fn lanes_recurse_to_different_depths_and_meet_again() {
    check("recursive", &[], |it| {
        32_000 + if it % 3 == 0 { 100 } else { fibonacci(it % 7) }
    });
}

#[test]
fn structures_pass_through_mutual_recursion() {
    check("mutual", &[], |thread| {
        8 + (1..=thread % 8).map(|depth| 2 + 2 * depth).sum::<u32>()
    });
}

#[test]
fn a_stack_that_overflows_fails_the_launch_and_no_depth_corrupts() {
    for bundle in &*BUNDLES {
        // Close in on the first depth that fails. Each thread's neighbour is as deep.
        let (mut works, mut fails) = (100, 100_000);
        while works + 1 < fails {
            let depths = [(works + fails) / 2; 3];
            match attempt(bundle, "deep", &depths, &[]) {
                Ok(found) if found == depths => works = depths[0],
                Err(Trap::Requested) => fails = depths[0],
                other => panic!("{depths:?}: {other:?}"),
            }
        }
        assert!((200..2000).contains(&works), "{works}");
    }
}

#[test]
fn a_table_of_pointers_is_called_and_a_null_one_traps() {
    check("pointers", &[3], |thread| {
        let x = thread % 7;
        [2 * x, x + 1, fibonacci(x)][thread as usize % 3]
    });
    assert_eq!(
        attempt(&BUNDLES[2], "pointers", &[0; 4], &[4]),
        Err(Trap::Requested)
    );
}

#[test]
fn a_pointer_reaches_only_functions_that_suit_the_registers_of_its_call() {
    let functions = ".func (.reg .u64 %y) wide(.reg .u64 %x) { add.u64 %y, %x, 1; }
                     .func (.reg .u32 %y) narrow(.reg .u32 %x) { add.u32 %y, %x, 2; }";
    for (function, expected) in [("narrow", Ok(vec![7])), ("wide", Err(Trap::Requested))] {
        let body = format!(
            "mov.u64 %d0, narrow; mov.u64 %d0, wide; mov.u64 %d0, {function}; ld.u32 %r0, [%out];
             p: .callprototype _; call (%r0), %d0, (%r0), p; st.u32 [%out], %r0;"
        );
        let bundle = compile(&(wrap(&body) + functions));
        assert_eq!(attempt(&bundle, "k", &[5], &[]), expected);
    }
}

#[test]
fn virtual_functions_work_on_objects_from_another_kernel() {
    for bundle in &*BUNDLES {
        let mut device = Device::new(Mode::fastest());
        let [out, square, pair] = [(); 3].map(|()| device.upload(&[0u64; 4]));
        device.launch(bundle, "make", Geometry::linear(1, 1), &[square, pair], &[]);
        device.launch(
            bundle,
            "measure",
            Geometry::linear(1, 4),
            &[out, square, pair],
            &[],
        );
        assert_eq!(device.read::<u32>(out, 4), [9, 18, 9, 18]);
    }
}

#[test]
fn code_grows_in_step_with_the_module_however_often_it_calls() {
    let module = |depth: u32| {
        let head = |n| format!(".func (.reg .u32 %y) f{n}(.reg .u32 %x)");
        let twice = |n| format!("call (%y), f{n}, (%x); call (%y), f{n}, (%y);");
        let functions: String = (0..depth)
            .map(|n| format!("{} {{ {} }}", head(n), twice(n + 1)))
            .collect();
        let body = "ld.u32 %r0, [%out]; call (%r0), f0, (%r0); st.u32 [%out], %r0;";
        compile(&format!(
            "{}{functions}{} {{ add.u32 %y, %x, 1; }}",
            wrap(body),
            head(depth)
        ))
    };
    assert!(module(60).kernel("k", 1, &Cache(None)).unwrap().code.len() < 40_000);
    assert_eq!(
        attempt(&module(20), "k", &[5], &[]),
        Ok(vec![5 + (1 << 20)])
    );
}
