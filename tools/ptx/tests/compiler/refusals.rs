// SPDX-License-Identifier: MIT

//! What the compiler does not take is refused with its line and name, and never with a panic.

use fastrand::Rng;
use vnpu_ptx::{Bundle, Cache, Error, Refusal};

use crate::harness::{clang, wrap};

fn compile(ptx: &str, max_registers: Option<u32>) -> Result<Bundle, Refusal> {
    Bundle::compile(ptx, max_registers)?.complete()
}

#[test]
fn a_refused_kernel_spoils_only_itself() {
    let ptx = wrap("")
        + "
        .global .texref image; .global .attribute(.managed) .align 4 .u32 count = 3;
        .func broken() { { mov.u32 %r0 %r0; } }
        .entry lowered() { brkpt; }
        .entry parsed(.param .texref t) { { } }
        .entry calls() { call broken; }
        .entry last() { st.global.u32 [count], 1; }";
    let compiled = Bundle::compile(&ptx, None).unwrap();
    let stored = Bundle::from_bytes(&compiled.to_bytes()).unwrap();
    for bundle in [compiled, stored, Bundle::from_ptx(&ptx).unwrap()] {
        let lines = Vec::from_iter(bundle.refusals().map(|(name, it)| (name, it.line)));
        assert_eq!(lines, [("lowered", 6), ("parsed", 7), ("calls", 5)]);
        for (name, refusal) in bundle.refusals() {
            let kernel = bundle.kernel(name, 1, &Cache(None));
            assert!(matches!(kernel, Err(Error::Refused(it)) if it == refusal));
        }
        for name in ["k", "last"] {
            assert_eq!(bundle.kernel(name, 1, &Cache(None)).unwrap().name, name);
        }
        assert_eq!(bundle.symbols()[0].initial(0), [3, 0, 0, 0]);
    }
    assert!(Bundle::from_ptx(&(wrap("") + ".entry cut() { ret")).is_err());
}

#[test]
fn a_function_s_own_global_is_not_taken_for_the_module_s() {
    let ptx = wrap(".global .u32 count; st.global.u32 [count], 1;") + ".global .u32 count;";
    let refusal = compile(&ptx, None).unwrap_err();
    assert!(refusal.reason.contains("outside functions"), "{refusal}");
}

#[test]
fn refusals_name_the_line_and_the_instruction() {
    for (body, name, reason) in [
        (
            "tex.1d.v4.f32.s32 {%r0,%r1,%r2,%r3}, [%d0, {%r0}];",
            "tex.1d.v4.f32.s32",
            "not supported",
        ),
        ("min.rz.f32 %r0, %r0, %r0;", "min.rz.f32", "not supported"),
        ("add.rz.f16 %h0, %h0, %h0;", "add.rz.f16", "`.rz`"),
        (
            "ld.global.L3::far.u32 %r0, [%out];",
            "ld.global.L3::far.u32",
            "`.L3::far`",
        ),
        ("mov.u32 %r0, %pm0;", "mov.u32", "`%pm0`"),
        ("mov.u32 %r4, 0;", "mov.u32", "`%r4` is not declared"),
        ("mov.u32 %tid.x %r0;", "mov.u32", "expected `,`"),
        ("mov.u32 %tid.x, 1;", "mov.u32", "not a register"),
        ("add.u64 %d0, %r0, 1;", "add.u64", "fewer than 64 bits"),
        ("add.u32 %r0, %r0;", "add.u32", "2 source operands"),
        ("bra nowhere;", "bra", "`nowhere`"),
        ("again: again:", "again", "defined twice"),
        ("call.uni k, ();", "call.uni", "does not define `k`"),
        ("call.uni vprintf, ();", "call.uni", "does not match"),
        (
            "call (%d0), malloc, (8);",
            "call",
            "`malloc` and `new` are not",
        ),
        ("bar.sync 0, 48;", "bar.sync", "multiple of 32"),
        ("bar.sync 16;", "bar.sync", "below 16"),
        ("st.param.u32 [out], 1;", "st.param.u32", "read-only"),
        (
            "ld.param.u32 %r0, [out+8];",
            "ld.param.u32",
            "beyond the parameter",
        ),
        (
            ".shared .b8 big[49153];",
            "big",
            "49152 bytes of shared memory",
        ),
        (".branchtargets a, b;", ".branchtargets", "not supported"),
    ] {
        let refusal = compile(&wrap(&format!("/* one\ntwo */\n{body}")), None).expect_err(body);
        assert_eq!(
            (refusal.line, refusal.name.as_str()),
            (4, name),
            "{refusal}"
        );
        assert!(refusal.reason.contains(reason), "{refusal}");
    }
}

#[test]
fn a_shared_argument_that_a_launch_would_misalign_is_refused() {
    let module =
        |align| wrap("") + &format!(".entry f(.param .u64 .ptr .shared .align {align} p) {{}}");
    assert!(compile(&module(128), None).is_ok());
    let refusal = compile(&module(256), None).unwrap_err();
    assert!(
        refusal.reason.contains("aligned to at most 128"),
        "{refusal}"
    );
}

/// Why a module is refused that has `rest` after a kernel with this `body`.
fn reason(body: &str, rest: &str) -> String {
    compile(&(wrap(body) + rest), None).expect_err(body).reason
}

#[test]
fn all_of_a_kernel_s_parameters_are_read_only() {
    let kernel = ".entry f(.param .u32 words[1024]) { st.param.u32 [words+4092], 1; }";
    assert!(reason("", kernel).contains("read-only"));
}

#[test]
fn shared_variables_that_are_too_large_do_not_add_up() {
    let names = ["a", "b", "c", "d", "e"];
    let variables = names.map(|name| format!(".shared .b8 {name}[1073741824];"));
    let parameters = names.map(|name| format!(".reg .u64 %{name}")).join(", ");
    let module = format!("{} .func f({parameters}) {{ }}", variables.concat());
    assert!(reason("call f, (a, b, c, d, e);", &module).contains("of shared memory"));
}

#[test]
fn huge_parameters_are_refused_before_they_take_any_memory() {
    let huge = ".param .b8 x[1073741824]";
    for (body, function) in [
        (
            "call f, (0);",
            format!(".func f({huge}) {{ call f, (x); }}"),
        ),
        (
            "call g;",
            format!(".func ({huge}) f() {{ call g; }} .func g() {{ call (_), f; }}"),
        ),
    ] {
        assert!(reason(body, &function).contains("too large"));
    }
}

#[test]
fn parameters_count_towards_the_size_of_a_kernel_even_if_no_instruction_follows() {
    assert!(reason(&".param .b8 x[65536];".repeat(65), "").contains("too large"));
}

#[test]
fn each_function_that_a_pointer_may_reach_counts_towards_the_size_of_a_kernel() {
    // Empty scopes are the cheapest way to come near the bound.
    let mut module = format!(".func filler() {{ {} }}", "{}".repeat(1040));
    module.extend((0..100).map(|n| format!(".func f{n}() {{ }} .global .u64 p{n} = f{n};")));
    let body = "call filler;".repeat(1000) + &"call %d0, prototype;".repeat(100);
    assert!(reason(&body, &module).contains("too large"));
}

#[test]
fn the_deepest_scopes_and_calls_fit_a_thread_s_stack() {
    let module = |scopes, calls| {
        let (open, close) = ("{".repeat(scopes), "}".repeat(scopes));
        let function = |n| format!(".func f{n}() {{ {open} call f{}; {close} }}", n + 1);
        let functions: String = (1..calls).map(function).collect();
        compile(
            &format!("{}{functions} .func f{calls}() {{ }}", wrap("call f1;")),
            None,
        )
    };
    assert!(module(11, 500).is_ok());
    assert!(module(12, 64).unwrap_err().reason.contains("too deeply"));
}

#[test]
fn damaged_ptx_compiles_or_is_refused() {
    let ptx = clang("features.cu", &["-O1", "-g"]);
    assert!(compile(&ptx, None).is_ok());
    let ptx = clang("features.cu", &["-O1"]);
    let pieces: Vec<&str> = ptx
        .split_inclusive(|c: char| !c.is_alphanumeric())
        .collect();
    let mut rng = Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..1500 {
        let mut damaged = pieces.clone();
        let at = rng.usize(..pieces.len());
        // A piece with the same ending tends to keep the syntax, and so to reach the later passes.
        let alike = pieces
            .iter()
            .filter(|piece| piece.bytes().last() == pieces[at].bytes().last());
        damaged[at] = rng.choice(alike.collect::<Vec<_>>()).unwrap();
        refused += usize::from(compile(&damaged.concat(), Some(16)).is_err());
    }
    assert!((100..1400).contains(&refused), "{refused}");
}
