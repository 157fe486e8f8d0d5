// SPDX-License-Identifier: MIT

//! Counted barriers, matches, reductions, narrow atomics and the clock, written in PTX.

use vnpu_hw::isa::Trap;
use vnpu_ptx::{Argument, Geometry};
use zerocopy::IntoBytes;

use crate::harness::{compile, wrap, Device, Mode};

/// What each thread of two blocks leaves in `%r0`, which must be the same in every mode. `%r1` is
/// its number, `%r2` that of its warp, and `%d3` the address of some zeros.
fn run(threads: u32, body: &str) -> Result<Vec<u32>, Trap> {
    let bundle = compile(&wrap(&format!(
        ".shared .align 8 .b32 s[64]; mov.u32 %r0, 0; mov.u32 %r1, %tid.x; mov.u32 %r2, %warpid;
         mad.wide.u32 %d3, %ctaid.x, 8, %out; add.u64 %d3, %d3, 1024; mad.wide.u32 %out, %r1, 4, %out;
         {body} done: st.u32 [%out], %r0;"
    )));
    let mut results = Mode::all().into_iter().map(|mode| {
        let mut device = Device::new(mode);
        let out = device.upload(&[0u32; 260]);
        let arguments = [Argument::Bytes(out.as_bytes())];
        let launch = device.load(&bundle, "k", Geometry::linear(2, threads), &arguments);
        let ending = device.run(launch);
        ending.map_err(|failure| Trap::from_address(failure.address).0)?;
        Ok(device.read(out, threads as usize))
    });
    let first = results.next().unwrap();
    assert!(results.all(|result| result == first), "{body}");
    first
}

fn check(threads: u32, body: &str, expected: impl Fn(u32) -> u32) {
    assert_eq!(
        run(threads, body),
        Ok((0..threads).map(expected).collect()),
        "{body}"
    );
}

#[test]
fn a_producer_and_a_consumer_take_turns_while_a_third_warp_waits_for_the_block() {
    let body = "mov.u32 %r3, 1; setp.eq.u32 %p0, %r2, 2; @%p0 bra rest;
        setp.eq.u32 %p0, %r2, 1; @%p0 bra produce;
        consume: bar.sync 1, 64; ld.shared.u32 %r3, [s]; mad.lo.u32 %r0, %r0, 10, %r3;
            bar.arrive 2, 64; setp.lt.u32 %p0, %r3, 4; @%p0 bra consume;
        st.shared.u32 [s+4], %r0; bra rest;
        produce: st.shared.u32 [s], %r3; bar.arrive 1, 64; barrier.sync 2, 64;
            add.u32 %r3, %r3, 1; setp.le.u32 %p0, %r3, 4; @%p0 bra produce;
        rest: bar.sync 0; ld.shared.u32 %r0, [s+4];";
    check(90, body, |_| 1234);
}

#[test]
fn barriers_named_by_a_register_count_their_own_votes() {
    let body = "shr.u32 %r3, %r2, 1; setp.lt.u32 %p0, %r1, 70; bar.red.popc.u32 %r0, %r3, 64, %p0;
        bar.red.and.pred %p1, %r3, 64, %p0; @%p1 add.u32 %r0, %r0, 1000;";
    check(128, body, |thread| if thread < 64 { 1064 } else { 6 });
    // Lanes of one warp may come by different instructions.
    let body =
        "setp.lt.u32 %p0, %r1, 9; @%p0 bra low; barrier.red.popc.u32 %r0, 3, 64, 1; bra done;
        low: barrier.red.popc.u32 %r0, 3, 64, 0; add.u32 %r0, %r0, 100;";
    check(64, body, |thread| if thread < 9 { 155 } else { 55 });
}

#[test]
fn a_counted_barrier_outlives_warps_that_end_and_traps_if_it_never_could_complete() {
    check(
        96,
        "setp.gt.u32 %p0, %r1, 40; @%p0 bra done; bar.sync 1, 96; mov.u32 %r0, 1;",
        |it| (it <= 40).into(),
    );
    // A warp that has ended completes one barrier, and the warps from there complete the other.
    let chain = "setp.eq.u32 %p0, %r2, 3; @%p0 bra done; setp.eq.u32 %p0, %r2, 0; @%p0 bra wait;
        bar.sync 2, 96; setp.eq.u32 %p0, %r2, 2; @%p0 bra done; add.u32 %r3, %ctaid.x, 6;
        st.shared.u32 [s], %r3; bar.arrive 1, 64; bra done; wait: bar.sync 1, 64; ld.shared.u32 %r0, [s];";
    check(128, chain, |thread| if thread < 32 { 7 } else { 0 });
    // An arrival that is left over does not count in the next block.
    let late = "setp.eq.u32 %p0, %r2, 0; @%p0 bra wait; ld.u32 %r3, [%d3]; st.shared.u32 [s], %ctaid.x;
        bar.arrive 1, 64; bar.arrive 1, 64; bra done; wait: bar.sync 1, 64; ld.shared.u32 %r0, [s];";
    check(64, late, |thread| (thread < 32).into());
    for body in [
        "bar.sync %r2, 64;",
        "bar.sync 0, 96;",
        "bar.sync %r1, 64;",
        "add.u32 %r3, %r2, 16; bar.sync %r3, 32;",
        "add.u32 %r3, %r2, 7; bar.sync 0, %r3;",
    ] {
        assert_eq!(run(64, body), Err(Trap::Barrier), "{body}");
    }
}

#[test]
fn lanes_match_and_reduce_within_their_masks() {
    let odd = |thread: u32| 0x5555_5555 << (thread % 2);
    let present = |thread| if thread < 32 { u32::MAX } else { 0xff };
    let pair = "and.b32 %r3, %r1, 1; mov.b64 %d0, {7, %r3};";
    check(
        40,
        &format!("{pair} match.any.sync.b64 %r0, %d0, -1;"),
        |it| odd(it) & present(it),
    );
    check(
        40,
        &format!("{pair} match.all.sync.b32 %r0|%p0, %r3, -1; @%p0 trap;"),
        |_| 0,
    );
    check(
        40,
        "match.all.sync.b32 %r0|%p0, %r2, -1; @!%p0 trap;",
        present,
    );

    let halves = "and.b32 %r3, %r1, 1; shl.b32 %r3, 0x55555555, %r3; sub.u32 %r1, %r1, 3;";
    for (name, even, odd) in [
        ("add.s32", 192, 208),
        ("min.s32", -3, -2),
        ("min.u32", 1, 0),
        ("max.s32", 27, 28),
        ("max.u32", -1, -2),
        ("and.b32", 1, 0),
        ("or.b32", -1, -2),
        ("xor.b32", 0, -32),
    ] {
        let body = format!("{halves} redux.sync.{name} %r0, %r1, %r3;");
        check(32, &body, |thread| [even, odd][thread as usize % 2] as u32);
    }
}

#[test]
fn atomics_on_halves_leave_their_neighbours_alone() {
    for (setup, at) in [
        ("", "%d3"),
        (
            "st.shared.u32 [s], 0; bar.sync 0; cvta.shared.u64 %d2, s;",
            "%d2",
        ),
    ] {
        for (update, expected) in [
            ("red.add.noftz.f16 [@+2], 0x3c00", 0x5100_0000),
            ("red.add.noftz.bf16 [@], 0x3f80", 0x4220),
            ("red.add.noftz.f16x2 [@], 0xbc003800", 0xd100_4d00),
            ("red.add.noftz.bf16x2 [@], 0x3f804000", 0x4220_42a0),
            ("add.u32 %r3, %r1, 1; atom.cas.b16 %h0, [@+2], %r1, %r3; setp.ne.u16 %p0, %h0, %r1; @%p0 trap", 40 << 16),
        ] {
            let update = update.replace("[@", &format!("[{at}"));
            let body = format!("{setup} {update}; membar.gl; bar.sync 0; ld.u32 %r0, [{at}];");
            check(40, &body, |_| expected);
        }
    }
}

#[test]
fn the_clock_counts_the_launch_s_instructions_whatever_interrupts_it() {
    let body = "mov.u64 %d0, %clock64; wait: nanosleep.u32 20; mov.u64 %d1, %globaltimer;
        sub.u64 %d1, %d1, %d0; setp.lt.u64 %p0, %d1, 30000; @%p0 bra wait; mov.u32 %r0, %clock;";
    let times = run(64, body).unwrap();
    assert!(
        times.iter().all(|it| (60_000..64_000).contains(it)),
        "{times:?}"
    );
    check(
        1,
        "mov.u32 %r3, %clock; mov.u32 %r0, %clock; sub.u32 %r0, %r0, %r3;",
        |_| 1,
    );
}

#[test]
fn slow_instructions_make_tiles_of_fewer_instructions() {
    let tiles = |instruction: &str| {
        let bundle = compile(&wrap(&format!(
            "mov.u32 %r1, 0; mov.u32 %r0, 9; again: {instruction}; add.u32 %r1, %r1, 1;
             setp.lt.u32 %p0, %r1, 2000; @%p0 bra again; st.u32 [%out], %r0;"
        )));
        let mut device = Device::new(Mode::Preempted);
        let out = device.upload(&[0u32]);
        device.launch(&bundle, "k", Geometry::linear(1, 32), &[out], &[]);
        device.interruptions
    };
    assert!(tiles("sqrt.rn.f32 %r0, %r0") < 4);
    assert!(tiles("sqrt.rz.f32 %r0, %r0") > 100);
    assert!(tiles("match.any.sync.b32 %r0, %r0, -1") > 12);
}
