// SPDX-License-Identifier: MIT

//! Slots, reports, preemption, resets and injected faults.

use vnpu_hw::{
    address::Location,
    command::*,
    regs::{self, EngineIndex},
    settings::{Preempt, Settings},
    slot::{stamp, Cause, Injection, Outcome, Report, Slot},
};
use vnpu_model::{Host, Memory, Wait};
use vnpu_sim::{encode, Sim};

pub const COMPUTE: EngineIndex = EngineIndex(0);

pub fn ending(report: Report) -> (Outcome, Option<Cause>) {
    (
        Outcome::decode(report.outcome).unwrap(),
        Cause::decode(report.cause),
    )
}

pub const DONE: (Outcome, Option<Cause>) = (Outcome::Done, None);

pub fn injected(sim: &mut Sim, commands: &[Command], injection: Injection) -> Slot {
    Slot {
        injection: injection as u32,
        ..sim.slot(&encode(commands))
    }
}

fn nop() -> Command {
    Nop {}.into()
}

fn register(register: usize) -> usize {
    regs::engine::offset(COMPUTE, register)
}

#[test]
fn entries_end_in_order_and_their_numbers_wrap() {
    let mut sim = Sim::new();
    let slot = sim.slot(&encode(&[nop()]));
    for _ in 0..33_000 {
        let numbers = [(); 2].map(|()| sim.submit(COMPUTE, slot));
        assert_eq!(sim.poll(COMPUTE), Wait::Wake);
        let [first, second] = numbers.map(|number| sim.report(COMPUTE, number).unwrap());
        assert_eq!([first, second].map(ending), [DONE; 2]);
        assert!(first.start_time <= first.end_time && first.end_time <= second.start_time);
    }
    // A pair shares one, unless the host was slow to run it.
    assert!((33_000..66_000).contains(&sim.board.interrupts.get()));
}

#[test]
fn a_long_entry_interrupts_before_the_next_begins() {
    let mut sim = Sim::new();
    let size = 4 << 20;
    let fill = Fill {
        dst: sim.alloc(size),
        size: size as u64,
        pattern: 1,
    };
    for commands in [&[fill.into()][..], &[]] {
        let slot = sim.slot(&encode(commands));
        sim.submit(COMPUTE, slot);
    }
    assert_eq!(sim.poll(COMPUTE), Wait::Wake);
    assert_eq!(sim.board.interrupts.get(), 2);
}

#[test]
fn an_entry_is_skipped_if_it_is_stopped_early_or_follows_a_failure() {
    let mut sim = Sim::new();
    let address = sim.alloc(8);
    let slot = sim.slot(&encode(&[WriteValue { address, value: 1 }.into()]));
    let number = sim.submit(COMPUTE, slot);
    sim.stop(COMPUTE, number);
    // A later doorbell does not take the request back.
    let follower = sim.submit(
        COMPUTE,
        Slot {
            flags: Slot::FOLLOWS,
            ..slot
        },
    );
    for number in [number, follower] {
        let report = sim.finish(COMPUTE, number);
        assert_eq!((ending(report).0, report.started), (Outcome::Skipped, 0));
        assert_eq!(report.start_time, report.end_time);
    }
    assert_eq!(sim.read::<u64>(address, 1), [0]);
    // A request that comes late does not reach the slot's next entry.
    sim.stop(COMPUTE, number);
    assert_eq!(ending(sim.run_slot(COMPUTE, slot)), DONE);
    assert_eq!(
        ending(sim.run_slot(
            COMPUTE,
            Slot {
                flags: Slot::FOLLOWS,
                ..slot
            }
        )),
        DONE
    );
}

#[test]
fn each_level_of_preemption_stops_where_it_says() {
    for (preempt, stops) in [
        (Preempt::Tile, 7),
        (Preempt::Command, 1),
        (Preempt::Packet, 0),
    ] {
        let mut sim = Sim::with_settings(Settings {
            preempt,
            ..Settings::SOFT
        });
        let fill = Fill {
            dst: sim.alloc(1 << 20),
            size: 1 << 20,
            pattern: 1,
        };
        let (report, counted) = sim.run_preempted(&encode(&[fill.into(); 2]), 1).unwrap();
        assert_eq!(
            (counted, report.counters.bytes_written),
            (stops, 2 << 20),
            "{preempt:?}"
        );
    }
}

#[test]
fn a_delay_counts_only_time_on_the_engine() {
    const HOUR: u64 = 3_600_000_000_000;
    let mut sim = Sim::new();
    let slot = sim.slot(&encode(&[Delay {
        nanoseconds: 3 * HOUR,
    }
    .into()]));
    let number = sim.submit(COMPUTE, slot);
    sim.poll(COMPUTE);
    sim.board.skipped.set(HOUR);
    sim.stop(COMPUTE, number);
    assert_eq!(ending(sim.finish(COMPUTE, number)).0, Outcome::Stopped);
    sim.board.skipped.set(10 * HOUR);
    let report = sim.run_slot(
        COMPUTE,
        Slot {
            flags: Slot::RESUME,
            ..slot
        },
    );
    assert_eq!((report.end_time - report.start_time + HOUR / 2) / HOUR, 2);
}

#[test]
fn a_wait_holds_the_job_until_the_value_is_reached() {
    let mut sim = Sim::new();
    let (address, time) = (sim.upload(&[4u64]), sim.alloc(8));
    let wait = WaitValue { address, value: 5 }.into();
    let slot = sim.slot(&encode(&[nop(), wait, Timestamp { address: time }.into()]));
    let number = sim.submit(COMPUTE, slot);
    assert!(matches!(sim.poll(COMPUTE), Wait::Until(_)));
    let page = sim.page(COMPUTE);
    assert_eq!(
        (page.reports[1].started, page.reports[1].ended),
        (stamp(number), 0)
    );
    assert_eq!(page.reports[1].command, slot.commands + 8);
    assert_eq!(Command::decode(&page.command), Ok(wait));

    let opened = sim.board.now();
    sim.write(address, &[6u64]);
    let report = sim.finish(COMPUTE, number);
    assert!((opened..=report.end_time).contains(&sim.read(time, 1)[0]));
}

#[test]
fn a_value_wakes_the_engine_that_waits_for_it() {
    let (mut sim, other) = (Sim::new(), EngineIndex(1));
    let address = sim.alloc(8);
    let slot = sim.slot(&encode(&[WaitValue { address, value: 1 }.into()]));
    sim.submit(other, slot);
    sim.poll(other);
    sim.board.woken.set(0);
    sim.run(&[WriteValue { address, value: 1 }.into()]).unwrap();
    assert_eq!(sim.board.woken.get(), 1 << COMPUTE.0 | 1 << other.0);
}

#[test]
fn a_bad_command_fails_at_its_own_address() {
    let mut sim = Sim::new();
    let misaligned = encode(&[WriteValue {
        address: 4,
        value: 0,
    }
    .into()]);
    for bad in [
        &[0; 8][..],
        &[1, 0, 0, 0, 16, 0, 0, 0],
        &misaligned,
        &misaligned[..16],
        &[1, 0],
    ] {
        let failure = sim
            .run_bytes(&[&encode(&[nop()]), bad].concat())
            .unwrap_err();
        assert_eq!((failure.cause, failure.offset), (Cause::BadCommand, 8));
    }

    let dst = Tensor::strided(sim.alloc(8), Type::F32, [0; RANK]);
    for (ty, cause) in [(Type::F32, None), (Type::U8, Some(Cause::BadCommand))] {
        let slot = sim.slot(&encode(&[Convert {
            shape: [1; RANK],
            dst,
            src: Tensor::immediate(ty, 0),
        }
        .into()]));
        assert_eq!(
            ending(sim.run_slot(EngineIndex(2), slot)).1,
            cause,
            "on the copy engine"
        );
    }
}

#[test]
fn a_bad_slot_fails() {
    let mut sim = Sim::new();
    let good = sim.slot(&encode(&[nop()]));
    for slot in [
        Slot {
            flags: Slot::RESUME,
            ..good
        },
        Slot {
            flags: 1 << 31,
            ..good
        },
        Slot {
            injection: 99,
            ..good
        },
        Slot {
            root: good.root + 8,
            ..good
        },
    ] {
        assert_eq!(
            ending(sim.run_slot(COMPUTE, slot)),
            (Outcome::Failed, Some(Cause::BadSlot))
        );
    }
}

#[test]
fn a_hang_stops_when_asked_and_goes_on_hanging() {
    let mut sim = Sim::new();
    let mut slot = injected(&mut sim, &[nop()], Injection::Hang);
    for _ in 0..2 {
        let number = sim.submit(COMPUTE, slot);
        assert_eq!(sim.poll(COMPUTE), Wait::Wake);
        assert!(sim.report(COMPUTE, number).is_none());
        assert_eq!(Command::decode(&sim.page(COMPUTE).command), Ok(nop()));
        sim.stop(COMPUTE, number);
        assert_eq!(ending(sim.finish(COMPUTE, number)).0, Outcome::Stopped);
        (slot.flags, slot.injection) = (Slot::RESUME, 0);
    }
}

#[test]
fn each_rung_of_reset_frees_an_engine_unless_it_is_made_to_fail() {
    let rungs = [
        (
            register(regs::engine::RESET),
            regs::INJECT_ENGINE_RESET_FAILS,
        ),
        (regs::RESET, regs::INJECT_RESET_FAILS),
    ];
    for (reset, fails) in rungs {
        let mut sim = Sim::new();
        let slot = injected(&mut sim, &[], Injection::IgnorePreemption);
        let number = sim.submit(COMPUTE, slot);
        sim.poll(COMPUTE);
        sim.stop(COMPUTE, number);
        sim.set(regs::INJECT, fails);
        for status in [regs::RESET_FAILED, regs::RESET_DONE] {
            sim.poll(COMPUTE);
            sim.set(reset, 1);
            assert_eq!(sim.get(reset), regs::RESET_BUSY);
            (0..4).for_each(|engine| _ = sim.poll(EngineIndex(engine)));
            assert_eq!((sim.get(reset), sim.board.interrupts.get()), (status, 0));

            sim.restart(COMPUTE);
            assert_eq!(
                sim.submit(
                    COMPUTE,
                    Slot {
                        injection: 0,
                        ..slot
                    }
                ),
                1
            );
            sim.poll(COMPUTE);
            assert_eq!(sim.report(COMPUTE, 1).is_some(), status == regs::RESET_DONE);
        }
    }
}

#[test]
fn a_loss_of_power_clears_the_registers_and_pending_injections() {
    let mut sim = Sim::new();
    let slot = injected(&mut sim, &[], Injection::Hang);
    sim.submit(COMPUTE, slot);
    sim.poll(COMPUTE);
    sim.set(regs::INJECT, regs::INJECT_ENGINE_RESET_FAILS);
    sim.set(regs::INVALIDATE, 9);
    sim.chip.power_off(&sim.board);
    for offset in [
        register(regs::engine::PAGE_LOW),
        regs::WINDOW_PAGES,
        regs::INVALIDATE,
    ] {
        assert_eq!(sim.get(offset), 0);
    }
    // The driver need not wait for the engine to notice.
    sim.restart(COMPUTE);
    assert_eq!(
        ending(sim.run_slot(
            COMPUTE,
            Slot {
                injection: 0,
                ..slot
            }
        )),
        DONE
    );
    sim.set(register(regs::engine::RESET), 1);
    sim.poll(COMPUTE);
    assert_eq!(sim.get(register(regs::engine::RESET)), regs::RESET_DONE);

    sim.chip.stop(&sim.board);
    assert_eq!(sim.poll(COMPUTE), Wait::Stopped);
}

#[test]
fn a_stopped_entry_interrupts_though_the_next_never_ends() {
    let mut sim = Sim::new();
    let slot = injected(&mut sim, &[], Injection::Hang);
    let first = sim.submit(COMPUTE, slot);
    sim.poll(COMPUTE);
    sim.submit(COMPUTE, slot);
    sim.stop(COMPUTE, first);
    assert_eq!(sim.poll(COMPUTE), Wait::Wake);
    let report = sim.report(COMPUTE, first).unwrap();
    assert_eq!(ending(report), (Outcome::Stopped, None));
    assert_eq!(sim.board.interrupts.get(), 1);
}

#[test]
fn interrupts_can_be_lost_or_spurious() {
    let mut sim = Sim::new();
    let slot = injected(&mut sim, &[nop()], Injection::LoseInterrupt);
    assert_eq!(
        (
            ending(sim.run_slot(COMPUTE, slot)),
            sim.board.interrupts.get()
        ),
        (DONE, 0)
    );
    sim.set(regs::INJECT, regs::INJECT_SPURIOUS_INTERRUPT);
    assert_eq!(sim.board.interrupts.get(), 1);
}

#[test]
fn a_job_can_be_slow_or_fault_or_stray() {
    let mut sim = Sim::new();
    let slow = Slot {
        argument: 1_000_000,
        ..injected(&mut sim, &[nop(); 3], Injection::Slow)
    };
    let report = sim.run_slot(COMPUTE, slow);
    assert!(report.end_time - report.start_time >= 3_000_000_000);

    let slot = injected(&mut sim, &[nop()], Injection::PageFault);
    let report = sim.run_slot(COMPUTE, slot);
    assert_eq!(
        (ending(report), report.address),
        ((Outcome::Failed, Some(Cause::ReadUnmapped)), slot.commands)
    );

    let (stray, victim) = (
        injected(&mut sim, &[nop()], Injection::StrayDma),
        sim.alloc_bus(8),
    );
    assert_eq!(
        ending(sim.run_slot(
            COMPUTE,
            Slot {
                argument: victim.0,
                ..stray
            }
        )),
        DONE
    );
    assert_eq!(sim.board.ram().load(Location::System(victim)), Ok(u64::MAX));
    assert_eq!(
        ending(sim.run_slot(
            COMPUTE,
            Slot {
                argument: 1 << 40,
                ..stray
            }
        ))
        .1,
        Some(Cause::Bus)
    );
    assert_eq!(sim.get(regs::STRAY_COUNT), 1);
}

#[test]
fn counters_are_the_same_on_every_run() {
    let (mut sim, shape) = (Sim::new(), shape(&[1 << 16]).unwrap());
    let [dst, a, b] =
        [(); 3].map(|()| Tensor::dense(sim.alloc(4 << 16), Type::F32, &shape).unwrap());
    let job = [Binary {
        shape,
        dst,
        a,
        b,
        op: BinaryOp::Add,
    }
    .into()];
    for _ in 0..2 {
        let counters = sim.run(&job).unwrap().counters;
        assert_eq!(
            (
                counters.commands,
                counters.bytes_read,
                counters.bytes_written
            ),
            (1, 8 << 16, 4 << 16)
        );
        assert_eq!(counters.tlb_misses, 3 * 64 + 1);
    }
}
