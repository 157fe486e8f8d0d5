// SPDX-License-Identifier: MIT

//! A chip that is too hot, has a bad page, or loses its link.

use crate::engine::{ending, injected, COMPUTE, DONE};
use vnpu_hw::{
    address::{Location, PAGE_SIZE},
    command::Nop,
    pte::Entry,
    regs::{self, EngineIndex},
    slot::{Cause, Injection, Move, Outcome, Slot},
    thermal::THROTTLE_FACTOR,
};
use vnpu_model::Memory;
use vnpu_sim::{encode, Sim};
use zerocopy::IntoBytes;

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

#[test]
fn no_job_succeeds_on_any_engine_once_the_link_has_failed() {
    let (mut sim, nop) = (Sim::new(), [Nop {}.into()]);
    let failed = (Outcome::Failed, Some(Cause::Link));
    let slot = injected(&mut sim, &nop, Injection::LinkError);
    assert_eq!(ending(sim.run_slot(COMPUTE, slot)), failed);
    let slot = sim.slot(&encode(&nop));
    assert_eq!(ending(sim.run_slot(EngineIndex(1), slot)), failed);
    sim.set(regs::ERRORS, regs::ERROR_LINK);
    assert_eq!(ending(sim.run_slot(EngineIndex(1), slot)), DONE);
}

#[test]
fn the_paging_engine_does_not_copy_a_bad_page() {
    let mut sim = Sim::new();
    sim.set(regs::BAD_PAGE, 2);
    let page = |number| {
        let (location, writable) = (Location::Local(number * PAGE_SIZE), true);
        Entry::Page { location, writable }.encode()
    };
    let mut copy_two_pages = |first| {
        let step = Move {
            to: page(8),
            from: page(first),
            size: 2 * PAGE_SIZE,
        };
        let list = sim.alloc_bus(size_of::<Move>());
        let at = Location::System(list);
        sim.board.ram().write(at, step.as_bytes()).unwrap();
        let slot = Slot {
            commands: list.0,
            size: size_of::<Move>() as u64,
            ..Slot::default()
        };
        ending(sim.run_slot(EngineIndex(3), slot)).1
    };
    let bad = Some(Cause::BadPage);
    assert_eq!(
        [0, 1, 2, 3].map(&mut copy_two_pages),
        [None, bad, bad, None]
    );
}
