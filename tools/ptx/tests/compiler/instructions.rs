// SPDX-License-Identifier: MIT

//! Corners of PTX that C seldom reaches, each with the value that PTX defines.

use vnpu_math::Simd;
use vnpu_ptx::Geometry;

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
