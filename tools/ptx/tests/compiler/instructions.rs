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
