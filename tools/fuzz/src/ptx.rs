// SPDX-License-Identifier: MIT

//! PTX with its source lines, and the bundles and fat binaries that it is compiled to.

use std::collections::BTreeSet;
use vnpu_hw::isa::{Instruction, Limits, MAX_ARGUMENT_WORDS};
use vnpu_ptx::{fatbin, Argument, Bundle, Cache, Geometry, Kernel, ParameterKind};

/// Bodies of kernels. Each reads registers number 1, and leaves its results in number 0.
const BODIES: &[&str] = &[
    "mad.lo.s32 %r0, %r1, %r1, 3; mul.hi.u64 %d0, %d1, %d1; div.s32 %r0, %r0, %r1; rem.u64 %d0, %d0, 7;",
    "bfe.s32 %r2, %r1, 4, 9; bfi.b32 %r2, %r2, %r1, 2, 8; prmt.b32 %r0, %r2, %r1, 0xb470; \
     shf.l.wrap.b32 %r0, %r0, %r1, 5; shr.s64 %d0, %d1, %r1; clz.b64 %r2, %d0; xor.b32 %r0, %r0, %r2;",
    "add.cc.u64 %d2, %d1, %d1; addc.u64 %d0, %d2, 2; mul.wide.s16 %r2, %r1, 3; sad.s32 %r0, %r2, %r1, 1;",
    "cvt.rn.f32.s32 %r2, %r1; fma.rn.f32 %r2, %r2, %r2, 0f3f800000; sqrt.rn.f32 %r2, %r2; \
     ex2.approx.ftz.f32 %r2, %r2; cvt.rn.f16.f32 %h0, %r2; cvt.f32.f16 %r0, %h0;",
    "cvt.rn.f64.u64 %d2, %d1; div.rn.f64 %d2, 1.5, %d2; min.f64 %d2, %d2, 2.0; cvt.rmi.s64.f64 %d0, %d2;",
    "again: add.u32 %r0, %r0, 8; setp.lt.and.u32 %p0|%p1, %r0, %r1, 1; @%p0 bra again; \
     @!%p1 exit; selp.b64 %d0, %d1, 6, %p0;",
    "shfl.sync.bfly.b32 %r2|%p0, %r1, 1, 31, -1; vote.sync.ballot.b32 %r0, %p0, -1; add.u32 %r0, %r0, %r2;",
    ".shared .align 8 .b8 tile[256]; st.shared.u32 [tile+8], %r1; bar.sync 0; \
     atom.shared.add.u32 %r0, [tile], 1; cvta.shared.u64 %d2, tile; ld.u64 %d0, [%d2+8];",
    ".local .align 8 .b8 frame[64]; mov.u64 %d2, frame; and.b64 %d3, %d1, 24; add.u64 %d2, %d2, %d3; \
     st.local.v2.u32 [%d2], {%r1, %r1}; ld.local.u64 %d0, [frame+8];",
    "atom.global.cas.b64 %d0, [%out+16], 0, %d1; red.global.max.s32 [%out+24], %r1; membar.gl; \
     ld.global.s8 %r0, [table+1]; mov.b64 {_, %h1, %h2, _}, %d1; st.global.u16 [%out+32], %h1;",
    "{ .param .b32 x; .param .b32 y; st.param.b32 [x], %r1; call.uni (y), twice, (x); ld.param.b32 %r0, [y]; }",
    "mov.u64 %d2, twice; p: .callprototype _; call (%r0), %d2, (%r1), p;",
    "call (%r0), down, (%r1);",
    "cvta.global.u64 %d2, table; call (%r0), vprintf, (%d2, %out); setp.eq.u32 %p0, %r1, 99; \
     @%p0 call __assertfail, (%d2, %d2, 1, %d2, 1);",
    "fma.rn.relu.bf16x2 %r2, %r1, %r1, %r1; min.NaN.f16x2 %r2, %r2, %r1; set.lt.u32.f16x2 %r0, %r2, %r1; \
     div.rz.f64 %d0, %d1, 3.0; cvt.rn.f16x2.f32 %r2, %r0, 1.0; red.add.noftz.f16x2 [%out+40], %r2;",
    "fns.b32 %r2, %r1, 3, -1; lop3.b32 %r2, %r2, %r1, 7, 0x96; bfind.s64 %r0, %d1; dp4a.s32.u32 %r0, %r0, %r2, 1; \
     mad.lo.cc.u32 %r2, %r0, %r1, 1; madc.hi.u32 %r0, %r2, %r2, 0; szext.wrap.s32 %r0, %r0, %r1;",
    "match.all.sync.b64 %r2|%p0, %d1, -1; redux.sync.min.s32 %r2, %r2, -1; bar.arrive 1, 32; \
     bar.red.popc.u32 %r0, %warpid, 32, %p0; mov.u64 %d0, %clock64; nanosleep.u32 %r2;",
    ".shared .align 16 .b8 tile[32]; cp.async.ca.shared::cta.global.L2::64B [tile+16], [%out], 16, %r1; \
     cp.async.wait_all; cvta.param.u64 %d0, out; isspacep.global %p0, %d0; \
     t: .branchtargets a, b; selp.u32 %r2, 0, 1, %p0; brx.idx %r2, t; a: mov.u32 %r0, tile[3]; b:",
    r#".file 1 "." "k.cu" source "int a;\n\tb = \"\303\251\";\n#pragma"
     .loc 1 2 5
     add.u32 %r0, %r1, 1; $L__tmp0:
     .loc 2 9 1, function_name $L__info_string0, inlined_at 1 2 5
     add.u64 %d0, %d1, 1;"#,
];

/// Modules whose kernel `k` takes one pointer.
pub fn modules() -> impl Iterator<Item = String> {
    BODIES.iter().map(|body| {
        format!(
            ".version 7.0 .target sm_70 .address_size 64
.global .u8 table[4] = {{1, 2, 3}}; .global .u64 pointer = generic(table)+1;
.func (.param .b32 y) twice(.param .b32 x) {{
.reg .b32 %r; ld.param.b32 %r, [x]; add.s32 %r, %r, %r; st.param.b32 [y], %r; ret; }}
.func (.reg .b32 %y) down(.reg .b32 %x) {{
.reg .pred %p; shr.u32 %y, %x, 1; setp.ne.u32 %p, %y, 0; @%p call (%y), down, (%y); add.u32 %y, %y, %x; }}
.entry k(.param .u64 out) .maxntid 256 {{
.reg .pred %p<2>; .reg .b16 %h<3>; .reg .b32 %r<3>; .reg .b64 %d<4>, %out;
ld.param.u64 %out, [out]; mov.u32 %r1, %tid.x; cvt.u64.u32 %d1, %r1;
{body}
st.global.u32 [%out], %r0; st.u64 [%out+8], %d0; }}"
        )
    })
}

pub fn sources() -> Vec<Vec<u8>> {
    modules().map(String::into_bytes).collect()
}

pub fn bundles() -> Vec<Vec<u8>> {
    let bundle = |ptx: String| Bundle::compile(&ptx, None).unwrap().to_bytes();
    let mut bundles = Vec::from_iter(modules().map(bundle));
    bundles.push(fatbin::wrap(&bundles[0]));
    bundles
}

/// Whatever the compiler takes must become code that the chip takes.
pub fn compile(input: &[u8]) -> bool {
    let ptx = String::from_utf8_lossy(input);
    let few_registers = (input.len() % 2 == 1).then_some(16);
    let bundle = match Bundle::compile(&ptx, few_registers).and_then(Bundle::complete) {
        Ok(bundle) => Bundle::from_bytes(&bundle.to_bytes()).unwrap(),
        Err(refusal) => {
            assert!((1..=ptx.split('\n').count()).contains(&(refusal.line as usize)));
            return false;
        }
    };
    for name in bundle.names() {
        let kernel = bundle.kernel(name, 1, &Cache(None)).unwrap();
        assert_eq!(kernel.places.len(), kernel.code.len());
        describe(&bundle, &kernel);
        let limits = Limits {
            instructions: kernel.code.len() as u32,
            registers: kernel.registers,
            argument_words: MAX_ARGUMENT_WORDS,
            constants: kernel.constants.len() as u32,
        };
        for &word in &kernel.code {
            assert_eq!(Instruction(word).check(&limits).err(), None, "{kernel}");
        }
    }
    true
}

/// Looks up some of a kernel's source lines, as the report of a failed launch does.
fn describe(bundle: &Bundle, kernel: &Kernel) {
    let places = BTreeSet::from_iter(&kernel.places);
    // The places in files come last, and each takes a pass over all the PTX.
    for &place in places.into_iter().rev().take(4) {
        let found = bundle.source_line(place);
        assert!(found.is_none_or(|it| it.line == place.line && !it.text.contains('\n')));
    }
}

/// Does with a bundle or a fat binary what `vnpu disasm`, libvnpu and CUDA's runtime do.
pub fn load(input: &[u8]) -> bool {
    let Ok(bundle) = Bundle::from_bytes(fatbin::contents(input).unwrap_or(input)) else {
        return false;
    };
    for symbol in bundle.symbols() {
        let end = u64::from(symbol.offset) + symbol.initial(!0 << 12).len() as u64;
        assert!(end <= bundle.data_bytes());
    }
    let launches = |name| {
        bundle
            .kernel(name, 256, &Cache(None))
            .is_ok_and(|it| launch(&bundle, &it))
    };
    bundle
        .names()
        .take(4)
        .filter(|&name| launches(name))
        .count()
        > 0
}

fn launch(bundle: &Bundle, kernel: &Kernel) -> bool {
    describe(bundle, kernel);
    kernel.uses_log();
    assert!(kernel.to_string().contains(kernel.plain_name()));
    let arguments = kernel
        .parameters
        .iter()
        .map(|parameter| match parameter.kind {
            ParameterKind::Shared => Argument::Shared(parameter.offset),
            _ => Argument::Bytes(&[0; 4096][..parameter.bytes.min(4096) as usize]),
        });
    let launch = kernel.launch(&Geometry::linear(1, 256), &Vec::from_iter(arguments));
    launch.is_ok_and(|(launch, bank)| {
        let words = 2 * launch.instructions as usize + launch.constants as usize;
        assert_eq!(kernel.image().len(), 4 * words);
        assert_eq!(bank.len(), 4 * launch.argument_words as usize);
        true
    })
}
