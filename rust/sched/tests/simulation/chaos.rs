// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Everything at once, at random. The rules that are checked after each event are in `world`.

use fastrand::Rng;
use vnpu_sched::{Error, Priority, MAX_ENGINES, MIN_QUANTUM};

use crate::{
    chip::Preempt,
    world::{Load, World},
    MS, SECOND, US,
};

fn random_load(rng: &mut Rng) -> Load {
    Load {
        priority: Priority::ALL[rng.usize(..4)],
        length: 1..=10 * US * 10u64.pow(rng.u32(..5)),
        depth: rng.usize(1..5),
        pause: 0..=[0, 100 * US, 20 * MS][rng.usize(..3)],
    }
}

fn disturb(world: &mut World, rng: &mut Rng, engines: usize) {
    let Some(&context) = rng.choice(&world.open) else {
        world.start(random_load(rng));
        return;
    };
    let client = world.contexts[context].client;
    match rng.u32(..12) {
        0 if world.open.len() < 24 => _ = world.start(random_load(rng)),
        1 if world.open.len() < 24 => _ = world.add_context(client, random_load(rng)),
        2 | 3 if world.remove(context) => {
            let is_sibling = |&other: &usize| world.contexts[other].client == client;
            let has_more = world.open.iter().any(is_sibling);
            let removed = world.scheduler.remove_client(client);
            assert_eq!(removed.err(), has_more.then_some(Error::Busy));
        }
        4..=6 => world.hold(context, rng.u32(..4) == 0),
        7 | 8 => world.set_priority(context, Priority::ALL[rng.usize(..4)]),
        9 => world.set_online(rng.usize(..engines), rng.u32(..3) > 0),
        10 => world.reset(rng.usize(..engines)),
        11 => world.set_quantum(MIN_QUANTUM << rng.u32(..9)),
        _ => {}
    }
}

#[test]
fn rules_hold_over_millions_of_events() {
    let mut events = 0;
    for seed in 0..72 {
        let engines = 1 + seed as usize % MAX_ENGINES;
        let preempt = Preempt::ALL[seed as usize % 3];
        println!("seed {seed}: {engines} engines, {preempt:?}");
        let mut world = World::new(seed, engines, preempt);
        let mut rng = world.rng.fork();
        while world.events < 50_000 {
            disturb(&mut world, &mut rng, engines);
            world.run(rng.u64(..5 * MS));
        }

        for engine in 0..engines {
            world.set_online(engine, true);
        }
        for context in world.open.clone() {
            world.contexts[context].load.depth = 0;
            world.hold(context, false);
        }
        world.run(20 * SECOND);
        assert!(world.is_drained(), "a job never finished");
        events += world.events;
    }
    assert!(events > 3_000_000);
}

#[test]
fn no_context_starves_in_any_mix() {
    for seed in 0..48 {
        let engines = 1 + seed as usize % 4;
        let preempt = Preempt::ALL[seed as usize % 3];
        let mut world = World::new(seed, engines, preempt);
        let mut rng = world.rng.fork();
        world.set_quantum(MS);
        for _ in 0..4 {
            let client = world.add_client();
            for _ in 0..3 {
                let length = 200 * US..=rng.u64(200 * US..4 * MS);
                let load = random_load(&mut rng);
                world.add_context(client, Load { length, ..load });
            }
        }
        for period in 0..3 {
            let used = crate::measure(&mut world, 2 * SECOND);
            assert!(
                !used.contains(&0.0),
                "seed {seed}, period {period}: {used:?}"
            );
        }
    }
}
