// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The scheduler in a seeded discrete-event simulation of clients, driver and chip.
//!
//! Time is simulated, so every figure that a test asserts is exact and the same on every run.

mod chaos;
mod chip;
mod fairness;
mod priority;
mod world;

use world::World;

const US: u64 = 1_000;
const MS: u64 = 1_000 * US;
const SECOND: u64 = 1_000 * MS;

/// Lets `time` pass, and returns each context's use of it, in engines.
fn measure(world: &mut World, time: u64) -> Vec<f64> {
    let before: Vec<u64> = world.contexts.iter().map(|context| context.used).collect();
    world.run(time);
    let contexts = world.contexts.iter().zip(before);
    contexts
        .map(|(context, before)| (context.used - before) as f64 / time as f64)
        .collect()
}
