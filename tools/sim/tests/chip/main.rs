// SPDX-License-Identifier: MIT

//! Tests of the chip, through its registers and memory. `VNPU_SEEDS=N` multiplies the number of
//! seeded cases by N.

mod cache;
mod cases;
mod commands;
mod device;
mod engine;
mod float;
mod fused;
mod hostile;
mod maker;
mod memory;
mod overlap;
mod queues;
mod reference;
mod trouble;
mod value;

/// The seeds of a test that takes `count` by default.
fn seeds(count: u64) -> std::ops::Range<u64> {
    0..count * std::env::var("VNPU_SEEDS").map_or(1, |factor| factor.parse().unwrap())
}
