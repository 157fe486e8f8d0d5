// SPDX-License-Identifier: MIT

//! The MMU, page faults, invalidation and the paging engine.

use crate::engine::{ending, injected, COMPUTE, DONE};
use vnpu_hw::{
    address::{BusAddress, Location, LARGE_PAGE_SIZE, PAGE_SIZE},
    command::*,
    pte::Entry,
    regs::{self, EngineIndex},
    settings::{Fault, Mmu, Settings},
    slot::{Cause, Injection, Move, Outcome, Slot},
};
use vnpu_model::{Memory, Wait};
use vnpu_sim::{encode, Sim};
use zerocopy::IntoBytes;

fn copy(dst: u64, src: u64, size: u64) -> Command {
    CopyBytes { dst, src, size }.into()
}

fn page(location: Location) -> Entry {
    Entry::Page {
        location,
        writable: true,
    }
}

#[test]
fn a_fault_names_its_cause_and_address_and_leaves_the_tile_undone() {
    let mut sim = Sim::new();
    let buffer = sim.alloc(2 * PAGE_SIZE as usize);
    let (second, end) = (buffer + PAGE_SIZE, buffer + 2 * PAGE_SIZE);
    sim.map(
        second,
        0,
        Entry::Page {
            location: sim.location(second),
            writable: false,
        },
    );
    let nowhere = 1 << 30;
    sim.map(nowhere, 0, page(Location::System(BusAddress(1 << 40))));
    for (command, cause, address) in [
        (copy(buffer, end - 4, 8), Cause::ReadUnmapped, end),
        (copy(end + 1, buffer, 8), Cause::WriteUnmapped, end + 1),
        (
            copy(buffer | 1 << 48, buffer, 8),
            Cause::WriteUnmapped,
            buffer | 1 << 48,
        ),
        (
            Fill {
                dst: buffer,
                size: 2 * PAGE_SIZE,
                pattern: !0,
            }
            .into(),
            Cause::WriteReadOnly,
            second,
        ),
        (copy(nowhere, buffer, 8), Cause::Bus, nowhere),
    ] {
        let failure = sim.run(&[command]).unwrap_err();
        assert_eq!(
            (failure.cause, failure.address),
            (cause, address),
            "{command}"
        );
    }
    assert_eq!(sim.read::<u64>(buffer, 1024), [0; 1024]);
}

#[test]
fn sparse_ranges_read_as_zero_and_drop_writes() {
    for level in [0, 1] {
        let mut sim = Sim::new();
        let (sparse, buffer) = (1 << 30, sim.upload(&[5u64; 2]));
        sim.map(sparse, level, Entry::Sparse);
        sim.run(&[
            copy(sparse, buffer, 8),
            WriteValue {
                address: sparse,
                value: 1,
            }
            .into(),
            copy(buffer, sparse, 8),
        ])
        .unwrap();
        assert_eq!(sim.read::<u64>(buffer, 2), [0, 5]);
    }
}

#[test]
fn a_chip_with_no_mmu_reaches_only_its_window() {
    let mut sim = Sim::with_settings(Settings {
        mmu: Mmu::None,
        ..Settings::SOFT
    });
    let job = encode(&[
        Fill {
            dst: PAGE_SIZE,
            size: 8,
            pattern: 7,
        }
        .into(),
        copy(2 * PAGE_SIZE, 0, 1),
    ]);
    sim.write(16 * PAGE_SIZE, &job);
    sim.set(regs::WINDOW_BASE, 16);
    sim.set(regs::WINDOW_PAGES, 2);
    let report = sim.run_slot(
        COMPUTE,
        Slot {
            size: job.len() as u64,
            ..Slot::default()
        },
    );
    assert_eq!(
        (ending(report).1, report.address),
        (Some(Cause::WriteUnmapped), 2 * PAGE_SIZE)
    );
    assert_eq!(sim.read::<u64>(17 * PAGE_SIZE, 1), [7]);
}

#[test]
fn the_tlb_is_stale_until_an_invalidation_is_acknowledged() {
    for invalidate in [false, true] {
        let mut sim = Sim::new();
        let (gate, src, dst) = (sim.alloc(8), sim.upload(&[1u64]), sim.alloc(8));
        let slot = sim.slot(&encode(&[
            copy(dst, src, 8),
            WaitValue {
                address: gate,
                value: 1,
            }
            .into(),
            copy(dst, src, 8),
        ]));
        let number = sim.submit(COMPUTE, slot);
        sim.poll(COMPUTE);
        sim.map(src, 0, Entry::Invalid);
        if invalidate {
            sim.set(regs::INVALIDATE, 7);
            assert_eq!(sim.get(regs::INVALIDATE_DONE), 0);
            // The idle engines are never polled, and need not be.
            sim.poll(COMPUTE);
            assert_eq!(sim.get(regs::INVALIDATE_DONE), 7);
        }
        sim.write(gate, &[1u64]);
        assert_eq!(
            ending(sim.finish(COMPUTE, number)).1,
            invalidate.then_some(Cause::ReadUnmapped)
        );
    }
}

#[test]
fn a_deaf_engine_still_acknowledges_invalidations() {
    let mut sim = Sim::new();
    let slot = injected(&mut sim, &[], Injection::IgnorePreemption);
    sim.submit(COMPUTE, slot);
    sim.poll(COMPUTE);
    sim.set(regs::INVALIDATE, 1);
    sim.poll(COMPUTE);
    assert_eq!(sim.get(regs::INVALIDATE_DONE), 1);
}

#[test]
fn a_stalled_engine_waits_for_a_retry_or_a_request_to_stop() {
    let mut sim = Sim::with_settings(Settings {
        fault: Fault::Stall,
        ..Settings::SOFT
    });
    let (src, dst) = (sim.upload(&[3u64]), sim.alloc(8));
    [src, dst]
        .into_iter()
        .for_each(|address| sim.map(address, 0, Entry::Invalid));
    let slot = Slot {
        flags: Slot::FAULTING,
        ..sim.slot(&encode(&[copy(dst, src, 8)]))
    };
    let number = sim.submit(COMPUTE, slot);
    let stall = |sim: &mut Sim| {
        assert_eq!(sim.poll(COMPUTE), Wait::Wake);
        let stall = sim.page(COMPUTE).stall;
        assert_eq!(
            (stall.entry, stall.serial),
            (number.into(), sim.board.interrupts.get().into())
        );
        (stall.address, Cause::decode(stall.cause).unwrap())
    };
    assert_eq!(stall(&mut sim), (src, Cause::ReadUnmapped));
    sim.map(src, 0, sim.backing(src));
    assert_eq!(stall(&mut sim), (src, Cause::ReadUnmapped));
    sim.set(regs::engine::offset(COMPUTE, regs::engine::RETRY), 1);
    assert_eq!(stall(&mut sim), (dst, Cause::WriteUnmapped));

    sim.stop(COMPUTE, number);
    assert_eq!(ending(sim.finish(COMPUTE, number)).0, Outcome::Stopped);
    sim.map(dst, 0, sim.backing(dst));
    assert_eq!(
        ending(sim.run_slot(
            COMPUTE,
            Slot {
                flags: Slot::RESUME,
                ..slot
            }
        )),
        DONE
    );
    assert_eq!(sim.read::<u64>(dst, 1), [3]);
}

#[test]
fn the_paging_engine_moves_and_clears_across_large_pages() {
    let (mut sim, size) = (Sim::new(), 3 * LARGE_PAGE_SIZE / 2);
    let data: Vec<u64> = (1..=size / 8).collect();
    let (src, dst, local) = (
        sim.upload(&data),
        sim.alloc(size as usize),
        Location::Local(PAGE_SIZE),
    );
    let [src_page, dst_page, local] =
        [sim.location(src), sim.location(dst), local].map(|at| page(at).encode());
    let moves = [
        Move {
            to: local,
            from: src_page,
            size,
        },
        Move {
            to: local,
            from: Entry::Sparse.encode(),
            size: 5 * PAGE_SIZE,
        },
        Move {
            to: dst_page,
            from: local,
            size,
        },
        Move {
            to: dst_page,
            from: Entry::Invalid.encode(),
            size,
        },
    ];
    let list = sim.alloc_bus(size_of_val(&moves));
    sim.board
        .ram()
        .write(Location::System(list), moves.as_bytes())
        .unwrap();
    let report = sim.run_slot(
        EngineIndex(3),
        Slot {
            commands: list.0,
            size: size_of_val(&moves) as u64,
            ..Slot::default()
        },
    );
    assert_eq!(
        (ending(report).1, report.counters.commands),
        (Some(Cause::BadCommand), 3)
    );

    let cleared = 5 * PAGE_SIZE as usize / 8;
    let moved = sim.read::<u64>(dst, data.len());
    assert!(moved[..cleared].iter().all(|&word| word == 0) && moved[cleared..] == data[cleared..]);
}
