// SPDX-License-Identifier: MIT

//! The engine joins the accesses of lanes whose addresses are related. Whatever their pattern, the
//! result must be that of one lane after another.

use fastrand::Rng;
use vnpu_ptx::Geometry;

use crate::harness::{compile, wrap, Device, Mode};

const THREADS: usize = 96;
const BYTES: usize = 3 << 12;
/// The offset of a thread that takes no part.
const IDLE: u32 = u32::MAX;

/// An offset for each thread: stretches of neighbours, of equals, of strides, and of anything.
fn offsets(rng: &mut Rng, size: usize) -> Vec<u32> {
    let (mut offsets, count) = (Vec::new(), BYTES / size);
    let has_idle = rng.bool();
    while offsets.len() < THREADS {
        let step = [0, 1, 1, 1, 2, 7, count - 1, rng.usize(..count)][rng.usize(..8)];
        // Often just before the end of a page.
        let start = [rng.usize(..count), count / 3 - rng.usize(..40)][rng.usize(..2)];
        for lane in 0..[3, 16, 40, THREADS][rng.usize(..4)] {
            let is_idle = has_idle && rng.u8(..8) == 0;
            offsets.push(if is_idle {
                IDLE
            } else {
                ((start + lane * step) % count * size) as u32
            });
        }
    }
    offsets.truncate(THREADS);
    offsets
}

/// What is done, on the low bytes of a thread's 16 and those at its address.
#[derive(Clone, Copy, Debug)]
enum Deed {
    Load,
    Store,
    Exchange,
}

/// A kernel whose memory has the data, then 16 bytes for each thread, then each one's offset.
fn kernel(deed: Deed, size: usize, is_shared: bool) -> String {
    let (ty, value) = match size {
        1 => ("u8", "%r0"),
        2 => ("u16", "%r0"),
        4 => ("b32", "%r0"),
        8 => ("b64", "%d0"),
        _ => ("v2.b64", "{%d0, %d1}"),
    };
    let access = match deed {
        Deed::Load => format!("ld.{ty} {value}, [%at]"),
        Deed::Store => format!("st.{ty} [%at], {value}"),
        Deed::Exchange => format!("atom.exch.{ty} {value}, [%at], {value}"),
    };
    let copy = |to: &str, from: &str| {
        format!(
            "bar.sync 0; mul.wide.u32 %d2, %r1, 128; add.u64 %d3, %d2, {to}; add.u64 %d2, %d2, {from}; {} bar.sync 0;",
            String::from_iter((0..16).map(|n| format!("ld.u64 %t, [%d2+{0}]; st.u64 [%d3+{0}], %t;", 8 * n)))
        )
    };
    let (base, before, after) = match is_shared {
        true => ("%s", copy("%s", "%out"), copy("%out", "%s")),
        false => ("%out", String::new(), String::new()),
    };
    let list = BYTES + 16 * THREADS;
    wrap(&format!(
        ".reg .b64 %own, %at, %s, %t; .shared .align 16 .b8 s[{BYTES}]; cvta.shared.u64 %s, s;
         mov.u32 %r1, %tid.x; {before} mad.wide.u32 %own, %r1, 16, %out; ld.{ty} {value}, [%own+{BYTES}];
         mad.wide.u32 %at, %r1, 4, %out; ld.u32 %r2, [%at+{list}]; mad.wide.u32 %at, %r2, 1, {base};
         setp.ne.u32 %p0, %r2, -1; bar.sync 0; @%p0 {access}; bar.sync 0;
         st.{ty} [%own+{BYTES}], {value}; {after}"
    ))
}

#[test]
fn any_pattern_of_addresses_acts_as_one_lane_after_another() {
    let mut rng = Rng::with_seed(1);
    let sizes = [1, 2, 4, 8, 16];
    for (deed, sizes) in [
        (Deed::Load, &sizes[..]),
        (Deed::Store, &sizes),
        (Deed::Exchange, &[4, 8]),
    ] {
        for (size, is_shared) in sizes.iter().flat_map(|&size| [(size, false), (size, true)]) {
            let bundle = compile(&kernel(deed, size, is_shared));
            for mode in Mode::all() {
                let mut device = Device::new(mode);
                for _ in 0..if is_shared { 2 } else { 8 } {
                    let offsets = offsets(&mut rng, size);
                    let mut memory = Vec::from_iter((0..BYTES + 16 * THREADS).map(|_| rng.u8(..)));
                    memory.extend(offsets.iter().flat_map(|offset| offset.to_le_bytes()));
                    let address = device.upload(&memory);
                    let counters = device.launch(
                        &bundle,
                        "k",
                        Geometry::linear(1, THREADS as u32),
                        &[address],
                        &[],
                    );

                    // Each thread also reads its own value and its offset.
                    let active = offsets.iter().filter(|&&it| it != IDLE).count();
                    let asked = THREADS * (size + 4)
                        + if matches!(deed, Deed::Store) {
                            0
                        } else {
                            active * size
                        };
                    assert!(
                        is_shared || counters.bytes_read == asked as u64,
                        "{counters:?}"
                    );

                    let (data, own) = memory.split_at_mut(BYTES);
                    for (&offset, own) in offsets
                        .iter()
                        .zip(own.chunks_mut(16))
                        .filter(|it| *it.0 != IDLE)
                    {
                        let (data, own) = (&mut data[offset as usize..][..size], &mut own[..size]);
                        match deed {
                            Deed::Load => own.copy_from_slice(data),
                            Deed::Store => data.copy_from_slice(own),
                            Deed::Exchange => data.swap_with_slice(own),
                        }
                    }
                    let is_right = device.read::<u8>(address, memory.len()) == memory;
                    assert!(
                        is_right,
                        "{deed:?} of {size}, shared: {is_shared}, {mode:?}: {offsets:?}"
                    );
                }
            }
        }
    }
}
