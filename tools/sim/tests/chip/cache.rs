// SPDX-License-Identifier: MIT

//! The write-back caches of `coherent=0` really keep data from others.

use crate::engine::{injected, COMPUTE};
use vnpu_hw::{
    command::*,
    pte::Entry,
    regs::{self, EngineIndex},
    settings::Settings,
    slot::Injection,
};
use vnpu_sim::{encode, Sim};

fn incoherent() -> Sim {
    Sim::with_settings(Settings {
        coherent: false,
        ..Settings::SOFT
    })
}

fn fill(dst: u64, size: u64, byte: u8) -> Command {
    Fill {
        dst,
        size,
        pattern: u64::from_le_bytes([byte; 8]),
    }
    .into()
}

/// Starts a job of `before`, a gate and `after`. Calls `meanwhile` at the gate, and ends the job.
fn gated(sim: &mut Sim, before: &[Command], after: &[Command], meanwhile: impl FnOnce(&mut Sim)) {
    let gate = sim.alloc(8);
    let slot = sim.slot(&encode(
        &[
            before,
            &[WaitValue {
                address: gate,
                value: 1,
            }
            .into()],
            after,
        ]
        .concat(),
    ));
    let number = sim.submit(COMPUTE, slot);
    sim.poll(COMPUTE);
    meanwhile(sim);
    sim.write(gate, &[1u64]);
    sim.finish(COMPUTE, number);
}

#[test]
fn a_value_overtakes_data_that_is_not_flushed() {
    for flush in [false, true] {
        let mut sim = incoherent();
        let data = sim.alloc(16);
        let job = [
            fill(data, 1, 9),
            Barrier {
                flush,
                invalidate: false,
            }
            .into(),
            WriteValue {
                address: data + 8,
                value: 1,
            }
            .into(),
        ];
        gated(&mut sim, &job, &[], |sim| {
            assert_eq!(sim.read::<u64>(data, 2), [9 * u64::from(flush), 1])
        });
        assert_eq!(sim.read::<u64>(data, 2), [9, 1]);
    }
}

#[test]
fn a_read_is_stale_until_the_cache_is_invalidated() {
    for invalidate in [false, true] {
        let mut sim = incoherent();
        let (src, dst) = (sim.upload(&[1u8]), sim.alloc(1));
        let copy = CopyBytes { dst, src, size: 1 }.into();
        gated(
            &mut sim,
            &[copy],
            &[
                Barrier {
                    flush: false,
                    invalidate,
                }
                .into(),
                copy,
            ],
            |sim| sim.write(src, &[2u8]),
        );
        assert_eq!(sim.read::<u8>(dst, 1), [1 + u8::from(invalidate)]);
    }
}

#[test]
fn neighbouring_bytes_survive_a_flush() {
    let mut sim = incoherent();
    let data = sim.alloc(200);
    let job = [
        CopyBytes {
            dst: data,
            src: data + 1,
            size: 1,
        }
        .into(),
        fill(data + 63, 66, 1),
    ];
    gated(&mut sim, &job, &[], |sim| sim.write(data, &[2u8; 200]));
    assert_eq!(
        sim.read::<u8>(data, 200),
        [&[0][..], &[2; 62], &[1; 66], &[2; 71]].concat()
    );
}

#[test]
fn a_job_sees_its_own_writes_on_both_sides_of_a_value() {
    let mut sim = incoherent();
    let data = sim.alloc(16);
    sim.run(&[
        fill(data, 8, 1),
        WriteValue {
            address: data,
            value: 5,
        }
        .into(),
        CopyBytes {
            dst: data + 8,
            src: data,
            size: 8,
        }
        .into(),
    ])
    .unwrap();
    assert_eq!(sim.read::<u64>(data, 2), [5, 5]);
}

#[test]
fn a_skipped_flush_holds_data_until_a_tlb_invalidation() {
    let mut sim = incoherent();
    let data = sim.alloc(1);
    let slot = injected(&mut sim, &[fill(data, 1, 9)], Injection::SkipFlush);
    sim.run_slot(COMPUTE, slot);
    sim.set(regs::INVALIDATE, 1);
    assert_eq!(
        (sim.read::<u8>(data, 1)[0], sim.get(regs::INVALIDATE_DONE)),
        (0, 0)
    );
    sim.poll(COMPUTE);
    assert_eq!(
        (sim.read::<u8>(data, 1)[0], sim.get(regs::INVALIDATE_DONE)),
        (9, 1)
    );
}

#[test]
fn a_skipped_invalidation_misses_what_the_copy_engine_wrote() {
    let mut sim = incoherent();
    let (src, dst) = (sim.upload(&[1u8]), sim.alloc(1));
    let copy = [CopyBytes { dst, src, size: 1 }.into()];
    sim.run(&copy).unwrap();
    let slot = sim.slot(&encode(&[fill(src, 1, 2)]));
    sim.run_slot(EngineIndex(1), slot);
    let slot = injected(&mut sim, &copy, Injection::SkipInvalidate);
    sim.run_slot(COMPUTE, slot);
    assert_eq!(sim.read::<u8>(dst, 1), [1]);
    sim.run(&copy).unwrap();
    assert_eq!(sim.read::<u8>(dst, 1), [2]);
}

#[test]
fn a_reset_drops_dirty_data() {
    let mut sim = incoherent();
    let data = sim.alloc(1);
    let slot = injected(&mut sim, &[fill(data, 1, 9)], Injection::SkipFlush);
    sim.run_slot(COMPUTE, slot);
    sim.set(regs::engine::offset(COMPUTE, regs::engine::RESET), 1);
    sim.restart(COMPUTE);
    sim.run(&[Nop {}.into()]).unwrap();
    assert_eq!(sim.read::<u8>(data, 1), [0]);
}

#[test]
fn a_page_that_is_used_again_during_a_job_is_not_stale() {
    let mut sim = incoherent();
    let (old, new, dst) = (sim.upload(&[1u8]), 1 << 30, sim.alloc(1));
    let [before, after] = [old, new].map(|src| [CopyBytes { dst, src, size: 1 }.into()]);
    // The driver evicts a buffer and puts another in its place, which the job cannot know.
    gated(&mut sim, &before, &after, |sim| {
        sim.map(old, 0, Entry::Invalid);
        sim.set(regs::INVALIDATE, 1);
        sim.poll(COMPUTE);
        sim.write(old, &[2u8]);
        sim.map(new, 0, sim.backing(old));
    });
    assert_eq!(sim.read::<u8>(dst, 1), [2]);
}
