// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How equals share the engines.

use vnpu_sched::{Priority, DEFAULT_QUANTUM, MAX_QUANTUM};

use crate::{
    chip::Preempt,
    measure,
    world::{Load, World, INTERRUPT},
    MS, SECOND, US,
};

/// Jain's index: 1 if all shares are equal, 1/n if one has everything.
fn jain(shares: &[f64]) -> f64 {
    let squares: f64 = shares.iter().map(|share| share * share).sum();
    shares.iter().sum::<f64>().powi(2) / (shares.len() as f64 * squares)
}

#[track_caller]
fn assert_near(share: f64, expected: f64) {
    let error = (share / expected - 1.0).abs();
    assert!(error < 0.05, "a share of {share}, not {expected}");
}

#[test]
fn longer_jobs_gain_nothing() {
    for preempt in Preempt::ALL {
        for engines in [1, 2, 3, 7] {
            let mut world = World::new(0, engines, preempt);
            for length in [100, 270, 720, 1_900, 5_200, 14_000, 37_000, 100_000] {
                world.start(Load::busy(length * US));
            }
            let shares = measure(&mut world, 10 * SECOND);
            println!("{preempt:?}, {engines} engines: {shares:.3?}");
            assert!(jain(&shares) > 0.995);
            assert!(shares.iter().sum::<f64>() > 0.9 * engines as f64);
        }
    }
}

#[test]
fn more_contexts_gain_nothing() {
    for preempt in Preempt::ALL {
        for (engines, length) in [(1, 300 * US), (1, 40 * MS), (2, 300 * US), (2, 40 * MS)] {
            let mut world = World::new(0, engines, preempt);
            world.start(Load::busy(MS));
            let greedy = world.add_client();
            for _ in 0..50 {
                world.add_context(greedy, Load::busy(length));
            }
            let shares = measure(&mut world, 30 * SECOND);
            println!("{preempt:?}, {engines} engines, jobs of {length} ns: {shares:.3?}");
            assert_near(shares[0], shares[1..].iter().sum());
            assert!(jain(&shares[1..]) > 0.99);
        }
    }
}

#[test]
fn contexts_of_one_client_share_by_time() {
    for preempt in Preempt::ALL {
        let mut world = World::new(0, 1, preempt);
        let client = world.add_client();
        world.add_context(client, Load::busy(200 * US));
        world.add_context(client, Load::busy(90 * MS));
        let shares = measure(&mut world, 10 * SECOND);
        assert_near(shares[0], shares[1]);
    }
}

#[test]
fn a_thousand_clients_take_turns() {
    let mut world = World::new(0, 4, Preempt::Tile);
    for client in 0..1_000 {
        world.start(Load::busy((1 + client % 7) * MS));
    }
    assert!(jain(&measure(&mut world, 30 * SECOND)) > 0.995);
}

/// Starts `clients` alike, one after another, and gives the fewest and the most jobs that any then
/// finishes in a time that has room for at least 30 each. With `alone`, each first has the engine
/// to itself, as when the CPU is too busy to keep it fed.
fn crowd(clients: u64, load: &Load, interrupt: u64, alone: bool) -> (usize, usize) {
    let mut world = World::new(0, 1, Preempt::Tile);
    world.interrupt = interrupt;
    let cost = interrupt + load.length.end();
    for _ in 0..clients {
        let context = world.start(load.clone());
        world.run(2 * cost);
        world.hold(context, alone);
    }
    for context in 0..world.contexts.len() {
        world.hold(context, false);
        world.contexts[context].latencies.clear();
    }
    world.run(30 * clients * cost);
    let jobs = world.contexts.iter().map(|context| context.latencies.len());
    (jobs.clone().min().unwrap(), jobs.max().unwrap())
}

#[test]
fn a_crowd_of_short_jobs_shares_evenly() {
    for clients in [48, 200] {
        for length in [1, 5 * US, 100 * US] {
            for (interrupt, depth) in [(INTERRUPT, 2), (500 * US, 1), (3 * MS, 2)] {
                for alone in [false, true] {
                    let load = Load {
                        depth,
                        ..Load::busy(length)
                    };
                    let (least, most) = crowd(clients, &load, interrupt, alone);
                    let case = format!("{clients} x {length} ns, {interrupt} ns, {depth}, {alone}");
                    println!("{case}: {least} to {most} jobs");
                    assert!(least > 0 && most < 2 * least, "{case}: {least} to {most}");
                }
            }
        }
    }
}

#[test]
fn one_slow_job_is_paid_for_in_full_but_not_at_once() {
    let load = |length| Load {
        depth: 1,
        ..Load::busy(length)
    };
    for (preempt, slow) in [(Preempt::Tile, 13 * MS), (Preempt::Packet, 30 * MS)] {
        let mut world = World::new(0, 1, preempt);
        let unlucky = world.start(load(slow));
        world.contexts[unlucky].load = load(150 * US);
        for _ in 0..47 {
            world.start(load(150 * US));
        }
        world.run(SECOND);
        let jobs = |context: usize| world.contexts[context].latencies.len();
        assert!(2 * jobs(unlucky) > jobs(1), "{} jobs", jobs(unlucky));
        world.run(11 * SECOND);
        let used = |context: usize| world.contexts[context].used;
        assert!(used(unlucky).abs_diff(used(1)) < slow / 10);
    }
}

#[test]
fn empty_jobs_pay_for_the_time_that_they_hold_the_engine() {
    for interrupt in [INTERRUPT, 500 * US] {
        let mut world = World::new(0, 1, Preempt::Tile);
        world.interrupt = interrupt;
        let long = world.start(Load::busy(5 * MS));
        world.start(Load::busy(1));
        let share = measure(&mut world, 5 * SECOND)[long];
        assert!((0.4..0.6).contains(&share), "{interrupt} ns: {share}");
    }
}

#[test]
fn time_slicing_leaves_no_gaps() {
    let mut world = World::new(0, 1, Preempt::Tile);
    world.start(Load::busy(SECOND));
    world.start(Load::busy(SECOND));
    assert!(measure(&mut world, 10 * SECOND).iter().sum::<f64>() > 0.998);
}

#[test]
fn a_lone_context_is_never_stopped_and_leaves_no_gaps() {
    let mut world = World::new(0, 2, Preempt::Tile);
    world.start(Load::busy(100 * US));
    world.start(Load::busy(100 * MS));
    for share in measure(&mut world, 5 * SECOND) {
        assert!(share > 0.979);
    }
    assert!(world.contexts.iter().all(|c| c.preemptions == 0));
}

#[test]
fn the_quantum_sets_how_often_equals_switch() {
    let mut world = World::new(0, 1, Preempt::Tile);
    world.start(Load::busy(100 * SECOND));
    world.start(Load::busy(100 * SECOND));
    for quantum in [DEFAULT_QUANTUM, 2 * MS, 50 * MS] {
        world.set_quantum(quantum);
        let before = world.contexts[0].preemptions;
        world.run(400 * quantum);
        assert_near((world.contexts[0].preemptions - before) as f64, 200.0);
    }
}

#[test]
fn time_that_nobody_else_wanted_is_not_held_against_a_client() {
    for length in [MS, 100 * SECOND] {
        let mut world = World::new(0, 1, Preempt::Tile);
        let sleeper = world.start(Load::busy(MS));
        world.run(SECOND);
        world.hold(sleeper, true);
        let early = world.start(Load::busy(length));
        world.run(10 * SECOND);
        world.hold(sleeper, false);
        let late = world.start(Load::busy(MS));
        // The long job's first 10 s are reported when it is first stopped.
        world.run(2 * DEFAULT_QUANTUM);
        let shares = measure(&mut world, 2 * SECOND);
        for context in [sleeper, early, late] {
            assert_near(shares[context], 1.0 / 3.0);
        }
    }
}

#[test]
fn engines_that_a_client_could_not_use_are_not_owed_to_it() {
    let mut world = World::new(0, 4, Preempt::Tile);
    let (narrow, wide) = (world.add_client(), world.add_client());
    world.add_context(narrow, Load::busy(3 * MS));
    for _ in 0..8 {
        world.add_context(wide, Load::busy(3 * MS));
    }
    assert_near(measure(&mut world, 10 * SECOND)[0], 1.0);
    for _ in 0..7 {
        world.add_context(narrow, Load::busy(3 * MS));
    }
    assert_near(measure(&mut world, SECOND)[1..9].iter().sum(), 2.0);
}

#[test]
fn a_stream_of_new_clients_does_not_starve_an_old_one() {
    for (length, beside_empty_jobs) in [(5 * MS, false), (5 * MS, true), (200 * US, false)] {
        let mut world = World::new(0, 1, Preempt::Tile);
        let old = world.start(Load::busy(MS));
        if beside_empty_jobs {
            world.start(Load::busy(1));
        }
        world.run(SECOND);
        let before = world.contexts[old].used;
        let mut newcomers = Vec::new();
        for _ in 0..400 * 50 {
            newcomers.retain(|&new: &usize| world.contexts[new].latencies.is_empty());
            if newcomers.len() < 3 {
                let new = world.start(Load {
                    depth: 1,
                    ..Load::busy(length)
                });
                world.contexts[new].load.depth = 0;
                newcomers.push(new);
            }
            world.run(length / 50);
        }
        let fair = 400 * length / (4 + u64::from(beside_empty_jobs));
        let used = world.contexts[old].used - before;
        assert!(used > fair / 2, "{used} ns of {fair}, beside {length} ns");
    }
}

#[test]
fn changing_priority_back_and_forth_gains_nothing() {
    let mut world = World::new(0, 1, Preempt::Tile);
    let honest = world.start(Load::busy(30 * MS));
    let restless = world.start(Load::busy(30 * MS));
    for _ in 0..2_000 {
        world.run(3 * MS);
        world.set_priority(restless, Priority::Low);
        world.set_priority(restless, Priority::Normal);
    }
    let used = |context: usize| world.contexts[context].used as f64;
    assert!(used(restless) < 1.05 * used(honest));
}

#[test]
fn a_job_leaves_slot_two_for_an_engine_that_falls_idle() {
    for preempt in Preempt::ALL {
        let mut world = World::new(0, 2, preempt);
        let mut once = |length| {
            let context = world.start(Load {
                depth: 1,
                ..Load::busy(length)
            });
            world.contexts[context].load.depth = 0;
            context
        };
        let [_long, _short, last] = [SECOND, MS, MS].map(&mut once);
        world.run(2 * SECOND);
        assert!(world.contexts[last].latencies[0] < 3 * MS, "{preempt:?}");
    }
}

#[test]
fn a_long_quantum_leaves_no_debts_behind() {
    let mut world = World::new(0, 1, Preempt::Tile);
    world.set_quantum(MAX_QUANTUM);
    world.start(Load::busy(MS));
    world.start(Load::busy(MS));
    world.set_quantum(DEFAULT_QUANTUM);
    let shares = measure(&mut world, SECOND);
    assert_near(shares[0], shares[1]);
}
