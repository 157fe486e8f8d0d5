// SPDX-License-Identifier: MIT

//! A chip that is too hot.

use vnpu_hw::{command::Nop, regs, thermal::THROTTLE_FACTOR};
use vnpu_sim::Sim;

#[test]
fn a_hot_chip_takes_four_times_as_long() {
    // On the board's clock a tile takes this long, which drowns the time that it really takes.
    const TILE: u64 = 20_000_000;
    const TILES: u64 = 50;
    let time_in_tiles = |trouble| {
        let mut sim = Sim::new();
        sim.set(regs::TROUBLE, trouble);
        sim.on_tile(|board| board.skipped.set(board.skipped.get() + TILE));
        let report = sim.run(&[Nop {}.into(); TILES as usize]).unwrap();
        (report.end_time - report.start_time) / TILE
    };
    let factor = u64::from(THROTTLE_FACTOR);
    assert!(time_in_tiles(0) < (factor - 1) * TILES);
    assert!(time_in_tiles(regs::TROUBLE_OVERHEAT) >= factor * (TILES - 1));
}
