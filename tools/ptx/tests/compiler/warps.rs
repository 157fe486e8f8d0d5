// SPDX-License-Identifier: MIT

//! Lanes of a warp meet by their mask, wherever in the code they wait.

use std::sync::LazyLock;

use vnpu_ptx::{Bundle, Geometry};

use crate::harness::{clang, compile, wrap, Device, Mode};

static BUNDLES: LazyLock<[Bundle; 2]> =
    LazyLock::new(|| ["-O0", "-O2"].map(|level| compile(&clang("warps.cu", &[level]))));

/// Checks that in each of two warps, the kernel leaves `expected` of each lane.
fn check(bundles: &[Bundle], name: &str, expected: impl Fn(u32) -> u32) {
    let expected: Vec<_> = (0..64).map(|thread| expected(thread % 32)).collect();
    for bundle in bundles {
        for mode in Mode::all() {
            let mut device = Device::new(mode);
            let out = device.upload(&[0u32; 64]);
            device.launch(bundle, name, Geometry::linear(2, 64), &[out], &[]);
            assert_eq!(device.read::<u32>(out, 64), expected, "{name}, {mode:?}");
        }
    }
}

#[test]
fn a_function_with_two_callers_sums_the_whole_warp() {
    check(&*BUNDLES, "two_callers", |_| 48);
}

#[test]
fn shuffles_in_two_branches_read_each_other() {
    check(&*BUNDLES, "shuffles", |lane| match lane % 2 {
        0 => 200 + 31 - lane,
        _ => 100 + lane - 1,
    });
}

#[test]
fn votes_in_two_branches_count_each_other() {
    check(&*BUNDLES, "ballots", |_| 0xaa00_0055);
    check(&*BUNDLES, "verdicts", |_| 0b001);
}

#[test]
fn lanes_that_end_are_not_waited_for() {
    check(&*BUNDLES, "some_end", |lane| match lane % 4 {
        0 | 1 => 0x3333_3333,
        _ => 0,
    });
}

#[test]
fn overlapping_masks_let_no_lane_go_early() {
    check(&*BUNDLES, "chain", |lane| 32 - lane);
}

#[test]
fn lanes_that_wait_keep_their_operands_while_the_warp_is_preempted() {
    // Odd lanes loop for several tiles before they come. The result takes the value's register.
    let bundle = compile(&wrap(
        "mov.u32 %r0, %tid.x; mad.wide.u32 %d0, %r0, 4, %out; mov.u32 %r0, %laneid;
         and.b32 %r1, %r0, 1; setp.eq.u32 %p0, %r1, 1; @%p0 bra odd;
         shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1; st.u32 [%d0], %r0; ret;
         odd: add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 9000; @%p0 bra odd;
         add.u32 %r1, %r1, %r0; shfl.sync.bfly.b32 %r1, %r1, 3, 31, -1; st.u32 [%d0], %r1;",
    ));
    check(&[bundle], "k", |lane| match lane % 2 {
        0 => 9000 + (lane ^ 1),
        _ => lane ^ 3,
    });
}
