// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How soon urgent work runs, and what is left for the rest.

use vnpu_sched::{Priority, DEFAULT_QUANTUM, SHARE_DIVISOR};

use crate::{
    chip::Preempt,
    measure,
    world::{Load, World, INTERRUPT},
    MS, SECOND, US,
};

const URGENT_JOB: u64 = 100 * US;

/// The longest that an occasional urgent job waits, with every engine busy with jobs of `length`.
fn worst_wait(engines: usize, preempt: Preempt, rivals: usize, length: u64) -> (u64, World) {
    let mut world = World::new(7, engines, preempt);
    for _ in 0..rivals {
        world.start(Load::busy(length));
    }
    world.run(25 * MS);
    let urgent = world.start(Load {
        depth: 1,
        pause: 10 * MS..=40 * MS,
        ..Load::busy(URGENT_JOB).at(Priority::High)
    });
    world.run(10 * SECOND);
    // Both slots were filled before there was an urgent context.
    let latencies = &world.contexts[urgent].latencies[1..];
    assert!(latencies.len() > 50);
    let wait = latencies.iter().max().unwrap() - URGENT_JOB - INTERRUPT;
    (wait, world)
}

#[test]
fn urgent_work_starts_at_the_next_tile_with_no_round_trip() {
    let (wait, _) = worst_wait(1, Preempt::Tile, 1, SECOND);
    assert!(wait <= Preempt::Tile.step(), "{wait} ns");
}

#[test]
fn urgent_work_takes_one_round_trip_when_both_slots_are_full() {
    for engines in [1, 3] {
        let (wait, _) = worst_wait(engines, Preempt::Tile, 8, 2 * MS);
        assert!(wait <= Preempt::Tile.step() + INTERRUPT, "{wait} ns");
    }
}

#[test]
fn urgent_work_waits_for_one_command_or_one_job() {
    for engines in [1, 3] {
        let (wait, _) = worst_wait(engines, Preempt::Command, 5, 50 * MS);
        assert!(wait <= Preempt::Command.step() + 2 * INTERRUPT, "{wait} ns");
        let (wait, _) = worst_wait(engines, Preempt::Packet, 5, 50 * MS);
        assert!(wait <= 50 * MS + 2 * INTERRUPT, "{wait} ns");
    }
}

#[test]
fn one_urgent_job_disturbs_one_engine() {
    let (_, world) = worst_wait(8, Preempt::Tile, 8, 100 * SECOND);
    let (urgent, rest) = world.contexts.split_last().unwrap();
    let stops: u64 = rest.iter().map(|context| context.preemptions).sum();
    assert!(stops <= urgent.latencies.len() as u64 + 1, "{stops} stops");
}

#[test]
fn the_lowest_priority_is_the_one_that_yields() {
    let mut world = World::new(0, 3, Preempt::Tile);
    for priority in [Priority::Normal, Priority::Low, Priority::High] {
        world.start(Load::busy(10 * SECOND).at(priority));
    }
    world.run(MS);
    world.start(Load::busy(10 * SECOND).at(Priority::Realtime));
    world.run(5 * DEFAULT_QUANTUM);
    let stops: Vec<u64> = world.contexts.iter().map(|c| c.preemptions).collect();
    assert_eq!(stops, [0, 1, 0, 0]);
}

#[test]
fn each_lower_priority_keeps_a_small_share() {
    let share = 1.0 / SHARE_DIVISOR as f64;
    for preempt in Preempt::ALL {
        for length in [200 * US, 7 * MS, 100 * MS] {
            let mut world = World::new(0, 1, preempt);
            for priority in Priority::ALL {
                world.start(Load::busy(length).at(priority));
            }
            let shares = measure(&mut world, 40 * SECOND);
            println!("{preempt:?}, jobs of {length} ns: {shares:.3?}");
            for lower in &shares[..3] {
                assert!((0.8 * share..1.2 * share).contains(lower));
            }
            assert!(shares[3] > 0.89);
        }
    }
}

#[test]
fn a_lent_priority_takes_effect_at_once_and_ends_at_once() {
    let mut world = World::new(0, 1, Preempt::Tile);
    world.start(Load::busy(SECOND));
    let low = world.start(Load::busy(MS).at(Priority::Low));
    assert_eq!(measure(&mut world, 50 * MS)[low], 0.0);
    world.set_priority(low, Priority::High);
    assert!(measure(&mut world, 50 * MS + 500 * US)[low] > 0.98);
    world.set_priority(low, Priority::Low);
    assert!(measure(&mut world, 50 * MS)[low] < 0.01);
}

#[test]
fn a_lesser_job_in_slot_two_does_not_start_ahead_of_a_better_one() {
    let mut world = World::new(0, 1, Preempt::Tile);
    let mut once = |priority| {
        let context = world.start(Load {
            depth: 1,
            ..Load::busy(MS).at(priority)
        });
        world.contexts[context].load.depth = 0;
        context
    };
    let jobs = [Priority::High, Priority::Low, Priority::Normal];
    let [_, low, normal] = jobs.map(&mut once);
    world.run(2 * MS);
    assert_eq!(world.contexts[low].used, 0);
    world.run(2 * MS);
    assert!(world.contexts[normal].latencies[0] < world.contexts[low].latencies[0]);
}
