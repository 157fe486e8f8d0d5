// SPDX-License-Identifier: MIT

//! Corners of PTX that C seldom reaches, each with the value that PTX defines.

use vnpu_math::Simd;
use vnpu_ptx::{Argument, Bundle, Cache, Geometry};
use zerocopy::IntoBytes;

use crate::harness::{compile, wrap, Device, Mode};

/// Instructions that leave a result in `%r0` or `%d0`. `%r1` is 0x80c0fffe and `%d1` is -2^40.
const CASES: &[(&str, u64)] = &[
    ("bfe.u32 %r0, %r1, 20, 20", 0x80c),
    ("bfe.s32 %r0, %r1, 20, 20", 0xffff_f80c),
    ("bfe.s32 %r0, %r1, 4, 0", 0),
    ("bfe.s64 %d0, %d1, 38, 4", -4i64 as u64),
    ("bfi.b32 %r0, 0x12, %r1, 28, 8", 0x20c0_fffe),
    ("bfi.b64 %d0, 0xabc, %d1, 28, 8", 0xffff_ff0b_c000_0000),
    ("prmt.b32 %r0, %r1, 0x11223344, 0xb470", 0xff44_11fe),
    ("shf.l.wrap.b32 %r0, %r1, 1, 36", 0x18),
    ("shf.r.clamp.b32 %r0, %r1, 1, 36", 1),
    ("shl.b32 %r0, %r1, 32", 0),
    ("shr.s32 %r0, %r1, 99", 0xffff_ffff),
    ("shr.s64 %d0, %d1, %r1", u64::MAX),
    ("shl.b64 %d0, %d1, %r1", 0),
    ("clz.b64 %r0, 5", 61),
    ("popc.b64 %r0, %d1", 24),
    ("brev.b64 %d0, %d1", 0xff_ffff),
    ("mul.hi.s32 %r0, %r1, 4", 0xffff_fffe),
    ("mul.hi.u64 %d0, %d1, 16", 15),
    ("mul.hi.s64 %d0, %d1, %d1", 1 << 16),
    ("mul24.lo.s32 %r0, %r1, 2", 0xff81_fffc),
    ("mul24.hi.u32 %r0, %r1, 0x10000", 0xc0_fffe),
    ("mul.wide.s16 %r0, %r1, 3", 0xffff_fffa),
    ("sad.s32 %r0, -3, 4, 10", 17),
    ("div.s32 %r0, 0x80000000, -1", 0x8000_0000),
    ("div.u32 %r0, %r1, 0", 0xffff_ffff),
    ("rem.s64 %d0, -7, 2", u64::MAX),
    ("add.cc.u64 %d2, %d1, %d1; addc.u64 %d0, 1, 2", 4),
    (
        "sub.cc.u32 %r2, 1, 2; subc.cc.u32 %r2, 0, 0; subc.u32 %r0, 9, 2",
        6,
    ),
    ("cvt.sat.s8.s32 %r0, %r1", 0xffff_ff80),
    ("cvt.sat.u32.s64 %r0, %d1", 0),
    ("cvt.u16.s8 %r0, %r1", 0xfffe),
    ("cvt.s64.s16 %d0, %r1", -2i64 as u64),
    ("cvt.rzi.u8.f32 %r0, 300.0", 255),
    ("cvt.rmi.s64.f64 %d0, -0.5", u64::MAX),
    ("cvt.rni.f32.f32 %r0, 2.5", 0x4000_0000),
    ("cvt.rz.f32.u32 %r0, 0xffffffff", 0x4f7f_ffff),
    ("cvt.rzi.s32.f32 %r0, 0f7fc00000", 0),
    ("cvt.rzi.s32.f64 %r0, 0d7ff8000000000000", 1 << 31),
    ("cvt.rni.u32.f64 %r0, 0dfff0000000000001", 1 << 31),
    ("cvt.rzi.s16.f64 %r0, 0d7ff8000000000000", 0xffff_8000),
    ("cvt.rzi.u8.f64 %r0, 0d7ff8000000000000", 0x80),
    ("cvt.rzi.s64.f32 %d0, 0f7fc00000", 1 << 63),
    ("cvt.rpi.u64.f64 %d0, 0d7ff8000000000000", 1 << 63),
    ("mov.b16 %h0, 0x7e00; cvt.rzi.u64.f16 %d0, %h0", 1 << 63),
    ("cvt.rzi.s32.f64 %r0, 0d7ff0000000000000", 0x7fff_ffff),
    ("lg2.approx.f32 %r0, 8192.0", 0x4150_0000),
    ("rcp.approx.ftz.f64 %d0, 3.0", 0x3fd5_5555 << 32),
    ("rcp.approx.ftz.f64 %d0, 0d40000000ffffffff", 0x3fe << 52),
    ("rcp.approx.ftz.f64 %d0, 0d800fffff00000000", 0xfff << 52),
    ("rcp.approx.ftz.f64 %d0, 0d7fe0000000000000", 0),
    (
        "rcp.approx.ftz.f64 %d0, 0d7ff8000000000000",
        0x7fff_ffff << 32,
    ),
    ("rsqrt.approx.ftz.f64 %d0, 9.0", 0x3fd5_5555 << 32),
    ("rsqrt.approx.ftz.f64 %d0, 0d000fffff00000000", 0x7ff << 52),
    ("rsqrt.approx.ftz.f64 %d0, -1.0", 0x7fff_ffff << 32),
    ("rcp.rn.f64 %d0, 3.0", 0x3fd5_5555_5555_5555),
    // A sum of `f32` flushes subnormal numbers, except in shared memory.
    (
        "st.u32 [%out], 1; red.global.add.f32 [%out], 0f00800000; ld.u32 %r0, [%out]",
        0x80_0000,
    ),
    (
        "st.u32 [%out], 0x800000; red.add.f32 [%out], 0f80800001; ld.u32 %r0, [%out]",
        1 << 31,
    ),
    ("st.u32 [%out], 1; atom.add.f32 %r0, [%out], 0f00000001", 1),
    (
        "st.u64 [%out], 1; red.add.f64 [%out], 0d0000000000000001; ld.u64 %d0, [%out]",
        2,
    ),
    (
        ".shared .b32 s; st.shared.u32 [s], 1; cvta.shared.u64 %d2, s; \
         red.add.f32 [%d2], 0f00000001; ld.shared.u32 %r0, [s]",
        2,
    ),
    ("cvt.rn.f16.f32 %h0, 0.1; cvt.f32.f16 %r0, %h0", 0x3dcc_c000),
    ("cvt.sat.f32.f32 %r0, 0f7fc00000", 0),
    ("add.ftz.f32 %r0, 0f00000001, 0f00000001", 0),
    ("add.f32 %r0, 0f00000001, 0f00000001", 2),
    ("sub.f32 %r0, 0f7f800000, 0f7f800000", 0x7fc0_0000),
    ("sqrt.rn.f64 %d0, -1.0", 0x7ff8 << 48),
    ("min.f32 %r0, 0f00000000, 0f80000000", 0x8000_0000),
    ("max.f32 %r0, -1.0, 0f7fc00000", 0xbf80_0000),
    ("min.f64 %d0, 0d7ff8000000000000, 2.0", 1 << 62),
    ("rsqrt.approx.f32 %r0, 0.25", 0x4000_0000),
    ("copysign.f32 %r0, %r1, 2.0", 0xc000_0000),
    ("set.neu.u32.f64 %r0, %d1, %d1", 0xffff_ffff),
    (
        "setp.lt.and.s32 %p0|%p1, %r1, 0, 1; @!%p1 selp.u32 %r0, 5, 6, %p0",
        5,
    ),
    (
        "mov.b64 {_, %h1, %h2, _}, %d1; mov.b32 %r0, {%h2, %h1}",
        0xff00,
    ),
    (
        "shfl.sync.up.b32 %r2|%p0, %r1, 1, 0, -1; selp.u32 %r0, 1, %r2, %p0",
        0x80c0_fffe,
    ),
    ("mov.u32 %r0, %lanemask_gt", 0xffff_fffe),
    ("ld.v4.s8 {_, _, %r0, _}, [%out]", 0xffff_ffc0),
    (
        "mov.u64 %d2, out; ld.param.u8 %r0, [%d2+7]; add.u32 %r0, %r0, 1",
        1,
    ),
    (
        ".shared .b32 s; cvta.shared.u64 %d2, s; isspacep.shared %p0, %d2; selp.u32 %r0, 1, 2, %p0",
        1,
    ),
    (
        "mad.lo.cc.u32 %r2, %r1, 2, -1; madc.hi.cc.u32 %r2, %r1, 2, -2; \
         madc.lo.u32 %r0, 3, 4, %r2",
        13,
    ),
    ("mad.hi.cc.u64 %d2, %d1, 16, -15; addc.u64 %d0, %d2, 0", 1),
    ("add.sat.s32 %r0, %r1, %r1", 0x8000_0000),
    ("sub.sat.s32 %r0, 0x7f000000, %r1", 0x7fff_ffff),
    ("sub.sat.s32 %r0, 3, 5", 0xffff_fffe),
    ("mad.hi.sat.s32 %r0, %r1, %r1, 0x7f000000", 0x7fff_ffff),
    ("bfind.u32 %r0, %r1", 31),
    ("bfind.s32 %r0, %r1", 30),
    ("bfind.s64 %r0, %d1", 39),
    ("bfind.shiftamt.u64 %r0, 5", 61),
    ("bfind.s32 %r0, -1", 0xffff_ffff),
    ("bfind.shiftamt.u32 %r0, 0", 0xffff_ffff),
    ("fns.b32 %r0, 0xaaaaaaaa, 3, 1", 3),
    ("fns.b32 %r0, 0xaaaaaaaa, 2, -1", 1),
    ("fns.b32 %r0, %r1, 14, 5", 31),
    ("fns.b32 %r0, %r1, 14, 6", 0xffff_ffff),
    ("fns.b32 %r0, %r1, 30, -3", 15),
    ("fns.b32 %r0, %r1, 16, 0", 0xffff_ffff),
    ("fns.b32 %r0, %r1, 22, 0", 22),
    ("szext.wrap.s32 %r0, %r1, 56", 0xffc0_fffe),
    ("szext.clamp.u32 %r0, %r1, 56", 0x80c0_fffe),
    ("szext.clamp.s32 %r0, %r1, 0", 0),
    ("bmsk.wrap.b32 %r0, 33, 34", 6),
    ("bmsk.clamp.b32 %r0, 28, 99", 0xf000_0000),
    ("bmsk.clamp.b32 %r0, 32, 1", 0),
    ("lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x1a", 26),
    ("lop3.b32 %r0, %r1, 0, -1, 0x96", 0x7f3f_0001),
    ("prmt.b32.f4e %r0, %r1, 0x11223344, 5", 0x4480_c0ff),
    ("prmt.b32.b4e %r0, %r1, 0x11223344, 1", 0x2211_feff),
    ("prmt.b32.rc16 %r0, %r1, 0, 1", 0x80c0_80c0),
    ("dp4a.s32.u32 %r0, %r1, 0x01020380, 1000", 485),
    ("dp4a.u32.s32 %r0, %r1, 0x01000080, 0", 0xffff_8180),
    ("dp2a.hi.s32.s32 %r0, %r1, 0x00ff0101, 1", 3),
    ("dp2a.lo.u32.u32 %r0, %r1, 0xffff0100, 0", 0x80c0),
    ("cnot.b64 %d0, 0", 1),
    ("slct.u32.s32 %r0, 1, 2, %r1", 2),
    ("slct.ftz.u32.f32 %r0, 1, 2, 0f80000001", 1),
    (
        "testp.subnormal.f32 %p0, 0f80000001; selp.u32 %r0, 1, 2, %p0",
        1,
    ),
    (
        "testp.normal.f32 %p0, 0f80000000; selp.u32 %r0, 1, 2, %p0",
        1,
    ),
    ("testp.finite.f64 %p0, %d1; selp.u32 %r0, 1, 2, %p0", 2),
    ("testp.notanumber.f64 %p0, %d1; selp.u32 %r0, 1, 2, %p0", 1),
    ("tanh.approx.f32 %r0, -20.0", 0xbf80_0000),
    ("tanh.approx.f32 %r0, 0f00000003", 3),
    ("max.NaN.f32 %r0, 1.0, 0f7fc00001", 0x7fc0_0000),
    ("min.xorsign.abs.f32 %r0, -4.0, 2.0", 0xc000_0000),
    ("add.rp.ftz.f32 %r0, 1.0, 0f00000001", 0x3f80_0000),
    ("add.f16x2 %r0, 0x00013c00, 0x00013c00", 0x2_4000),
    ("add.ftz.f16x2 %r0, 0x80013c00, 0x80013c00", 0x8000_4000),
    ("add.sat.f16x2 %r0, 0x7e003c00, 0x00003c00", 0x3c00),
    ("fma.rn.relu.f16x2 %r0, 0xbc007c00, 0x3c000000, 0", 0x7e00),
    ("neg.bf16x2 %r0, %r1", 0xc0_7ffe),
    ("abs.f16x2 %r0, %r1", 0xc0_7ffe),
    ("min.f16x2 %r0, %r1, 0x3c003c00", 0x80c0_3c00),
    ("max.NaN.bf16x2 %r0, %r1, 0x3f803f80", 0x3f80_7fc0),
    ("ex2.approx.f16x2 %r0, 0xfc004200", 0x4800),
    ("tanh.approx.bf16x2 %r0, 0x7f80c280", 0x3f80_bf80),
    (
        "setp.ltu.f16x2 %p0|%p1, %r1, 0xbc000000; selp.u32 %r0, 1, 0, %p0; @%p1 mov.u32 %r0, 2",
        1,
    ),
    ("set.lt.bf16x2.bf16x2 %r0, %r1, 0", 0x3f80_0000),
    ("set.nan.u32.f16x2 %r0, %r1, 0", 0xffff),
    ("set.gt.f16.f32 %h0, 2.0, 1.0; cvt.u32.u16 %r0, %h0", 0x3c00),
    ("set.eq.u32.f16 %r0, 0x8000, 0", 0xffff_ffff),
    ("cvt.rn.f16x2.f32 %r0, 1.0, -2.0", 0x3c00_c000),
    ("cvt.rz.relu.bf16x2.f32 %r0, 0f3f80ffff, -2.0", 0x3f80_0000),
    (
        "cvt.rn.satfinite.f16x2.f32 %r0, 70000.0, 0fff800000",
        0x7bff_fbff,
    ),
    (
        "cvt.rn.bf16.f32 %h0, 0f3f818000; cvt.f32.bf16 %r0, %h0",
        0x3f82_0000,
    ),
    ("cvt.rn.sat.f16.f32 %h0, 3.0; cvt.rzi.s32.f16 %r0, %h0", 1),
    ("cvt.rmi.f16.f16 %h0, 0xb800; cvt.u32.u16 %r0, %h0", 0xbc00),
    (
        "ld.global.nc.L1::no_allocate.L2::128B.u32 %r0, [%out]",
        0x80c0_fffe,
    ),
    (
        "createpolicy.fractional.L2::evict_last.b64 %d2, 1.0; prefetch.global.L2 [%out]; \
         ld.global.L2::cache_hint.u32 %r0, [%out], %d2",
        0x80c0_fffe,
    ),
    (
        ".shared .b32 s[4]; mov.u64 %d2, s[2]; st.shared::cta.u32 [%d2], 5; \
         ld.shared.u32 %r0, [s+8]",
        5,
    ),
    (
        "cvta.param.u64 %d2, out; ld.u64 %d3, [%d2]; cvta.to.param.u64 %d2, %d2; \
         ld.param.u64 %d2, [%d2]; ld.u32 %r0, [%d3]; ld.u8 %r2, [%d2]; add.u32 %r0, %r0, %r2",
        0x80c1_00fc,
    ),
    (
        "t: .branchtargets a, b; mov.u32 %r0, 1; brx.idx %r0, t; a: add.u32 %r0, %r0, 2; \
         b: add.u32 %r0, %r0, 4",
        5,
    ),
    ("mad.lo.u32 %r0, %nsmid, %nwarpid, %smid", 32),
];

#[test]
fn each_gives_what_ptx_defines() {
    for simd in Simd::available() {
        let mut device = Device::new(Mode::Plain(simd));
        for (text, expected) in CASES {
            let store = if text.contains("%d0") {
                "u64 [%out+16], %d0"
            } else {
                "u32 [%out+16], %r0"
            };
            let bundle = compile(&wrap(&format!(
                "ld.u32 %r1, [%out]; ld.u64 %d1, [%out+8]; {text}; st.{store};"
            )));
            let out = device.upload(&[0x80c0_fffe, -1i64 << 40, 0]);
            device.launch(&bundle, "k", Geometry::linear(1, 1), &[out], &[]);
            let found = device.read::<u64>(out + 16, 1)[0];
            assert!(found == *expected, "{text} gave {found:#x} with {simd:?}");
        }
    }
}

/// What a kernel leaves in `%r0`, in a module that also has `variables`.
fn result_of(variables: &str, body: &str) -> u32 {
    let mut device = Device::new(Mode::fastest());
    let bundle = compile(&(wrap(&format!("{body}; st.u32 [%out], %r0;")) + variables));
    let out = device.upload(&[0u32]);
    device.launch(&bundle, "k", Geometry::linear(1, 40), &[out], &[]);
    device.read::<u32>(out, 1)[0]
}

#[test]
fn local_and_constant_addresses_may_have_32_bits() {
    let constants = ".const .u32 first = 1; .const .u32 v[2] = {5, 7};";
    let locals =
        ".local .u32 first, v[2]; st.local.u32 [v+4], 7;".replace(", v", "; .local .u32 v");
    for (space, variables, setup) in [("const", constants, ""), ("local", "", &locals)] {
        for access in [
            "mov.u32 %r1, v; ld.SPACE.u32 %r0, [%r1+4]",
            "mov.u32 %r1, v; sub.u32 %r1, %r1, 64; ld.SPACE.u32 %r0, [%r1+68]",
            "mov.u32 %r1, v; cvt.u64.u32 %d0, %r1; ld.SPACE.u32 %r0, [%d0+4]",
            "mov.u32 %r1, v; cvt.u64.u32 %d0, %r1; cvta.SPACE.u64 %d0, %d0; ld.u32 %r0, [%d0+4]",
            "cvta.SPACE.u64 %d0, v; cvta.to.SPACE.u64 %d0, %d0; cvt.u32.u64 %r1, %d0; \
             ld.SPACE.u32 %r0, [%r1+4]",
        ] {
            let body = setup.to_owned() + &access.replace("SPACE", space);
            assert_eq!(result_of(variables, &body), 7, "{body}");
        }
    }
    let store = ".local .u32 v; mov.u32 %r1, v; st.local.u32 [%r1], 9; ld.local.u32 %r0, [v]";
    assert_eq!(result_of("", store), 9);
}

#[test]
fn an_array_keeps_its_element_size_when_another_has_its_name() {
    let function = ".func f() { .local .u8 v[8]; }";
    for other in ["call f;", "{ .local .u8 v[8]; }"] {
        let body = format!(
            ".local .u32 v[2]; {other} mov.u32 %r0, v[1]; mov.u32 %r1, v; sub.u32 %r0, %r0, %r1"
        );
        assert_eq!(result_of(function, &body), 4, "{other}");
    }
}

#[test]
fn a_list_of_targets_is_not_replaced_by_a_callee_s() {
    let function = ".func f() { t: .branchtargets b, a; brx.idx 0, t; a: b: ret; }";
    let body = "t: .branchtargets a, b; call f; mov.u32 %r0, 0; brx.idx 0, t;
                a: add.u32 %r0, %r0, 1; b: add.u32 %r0, %r0, 2";
    assert_eq!(result_of(function, body), 3);
}

#[test]
fn shared_variables_of_one_name_on_one_line_are_apart() {
    let body = "{ .shared .u32 s; mov.u32 %r1, s; } { .shared .u32 s; mov.u32 %r0, s; } \
                sub.u32 %r0, %r0, %r1";
    assert_eq!(result_of("", body), 4);
}

#[test]
fn a_generic_access_may_name_a_shared_variable() {
    for body in [
        "st.shared.u32 [s+4], 7; ld.u32 %r0, [s+4]",
        "st.u32 [s+4], 7; ld.shared.u32 %r0, [s+4]",
        "atom.exch.b32 %r0, [s+4], 7; ld.shared.u32 %r0, [s+4]",
    ] {
        assert_eq!(result_of(".shared .u32 s[2];", body), 7, "{body}");
    }
}

#[test]
fn external_shared_arrays_start_together_at_their_largest_alignment() {
    let arrays =
        ".shared .b8 own[4]; .extern .shared .b8 a[]; .extern .shared .align 1024 .b8 b[];";
    let body = "mov.u32 %r0, own; mov.u32 %r0, a; mov.u32 %r1, b; add.u32 %r0, %r0, %r1";
    assert_eq!(result_of(arrays, body), 2 * 1024);
}

#[test]
fn constants_beyond_the_pool_and_code_beyond_the_cache() {
    let terms = (0..9000u64).map(|i| i.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let adds: String = terms
        .clone()
        .map(|term| format!("add.u64 %d0, %d0, {term};"))
        .collect();
    let body = format!("mov.u32 %r0, 2; again: ld.u64 %d0, [%out]; {adds} st.u64 [%out], %d0;");
    let bundle = compile(&wrap(
        &(body + "sub.u32 %r0, %r0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra again;"),
    ));
    let mut device = Device::new(Mode::fastest());
    let out = device.upload(&[0u64]);
    device.launch(&bundle, "k", Geometry::linear(1, 1), &[out], &[]);
    assert_eq!(
        device.read::<u64>(out, 1),
        [terms.fold(0, u64::wrapping_add).wrapping_mul(2)]
    );
}

#[test]
fn a_generic_address_is_in_exactly_one_space() {
    let variables = ".const .u32 a; .global .u32 global; .const .u32 const; .shared .u32 shared;";
    let spaces = ["global", "const", "shared", "local"];
    let tests = spaces.map(|space| {
        format!("isspacep.{space} %p0, %d0; selp.u32 %r1, 1, 0, %p0; mad.lo.u32 %r0, %r0, 2, %r1")
    });
    for (index, space) in spaces.iter().enumerate() {
        let address = format!(".local .u32 local; cvta.{space}.u64 %d0, {space}; mov.u32 %r0, 0;");
        assert_eq!(
            result_of(variables, &(address + &tests.join(";"))),
            8 >> index,
            "{space}"
        );
    }
}

#[test]
fn an_asynchronous_copy_reads_no_more_than_it_may_and_fills_the_rest_with_zeros() {
    let variables =
        ".shared .align 16 .b8 s[16]; .global .align 16 .u32 g[4] = {1, 2, 3, 0x44332211};";
    for (source, rest, expected) in [
        ("g", "16", 0x4433_2211),
        ("g", "16, %r1", 0x2211),
        ("g", "16, 16", 0x4433_2211),
        ("g", "16, %p1", 0x4433_2211),
        ("0", "16, %p0", 0),
        ("0", "16, 0", 0),
        ("g", "8", 9),
    ] {
        let body = format!(
            "st.shared.u32 [s+12], 9; mov.u32 %r1, 14; setp.eq.u32 %p0|%p1, %r1, 14;
             cp.async.ca.shared::cta.global.L2::128B [s], [{source}], {rest};
             cp.async.commit_group; cp.async.wait_group 0; ld.shared.u32 %r0, [s+12]"
        );
        assert_eq!(result_of(variables, &body), expected, "{rest}");
    }
}

#[test]
fn a_kernel_has_4_kib_of_parameters_and_knows_its_dynamic_shared_memory() {
    let module = |words| {
        wrap("")
            + &format!(
                ".entry big(.param .u64 out, .param .u32 words[{words}]) {{
             .reg .b32 %r<4>; .reg .b64 %d<2>; .shared .b8 own[4]; st.shared.u8 [own], 0;
             ld.param.v2.u32 {{%r0, %r1}}, [words+4080]; mov.u64 %d0, words;
             ld.param.u32 %r2, [%d0+2040]; ld.param.u64 %d1, [out];
             st.v4.u32 [%d1], {{%r0, %r1, %r2, %dynamic_smem_size}}; }}"
            )
    };
    let words = Vec::from_iter(0..1022u32);
    for mode in [Mode::fastest(), Mode::Paged] {
        let mut device = Device::new(mode);
        let out = device.upload(&[0u32; 4]);
        let geometry = Geometry {
            shared_bytes: 100,
            ..Geometry::linear(1, 1)
        };
        let arguments = [out.as_bytes(), words.as_bytes()].map(Argument::Bytes);
        let launch = device.load(&compile(&module(1022)), "big", geometry, &arguments);
        device.run(launch).unwrap();
        assert_eq!(device.read::<u32>(out, 4), [1020, 1021, 510, 100]);
    }
    let refusal = Bundle::from_ptx(&module(1023))
        .unwrap()
        .complete()
        .unwrap_err();
    assert!(refusal.reason.contains("at most 4096 bytes"), "{refusal}");
}

#[test]
fn a_register_that_is_reused_for_an_address_costs_nothing() {
    let code = |body: &str| {
        let body = format!("mov.u32 %r0, %tid.x; {body} st.global.u32 [%d0], %r0;");
        compile(&wrap(&body))
            .kernel("k", 1, &Cache(None))
            .unwrap()
            .code
            .len()
    };
    assert_eq!(
        code("cvt.s64.s32 %d0, %r0; mad.lo.s64 %d0, %d0, 4, %out;"),
        code("mad.wide.s32 %d0, %r0, 4, %out;")
    );
}
