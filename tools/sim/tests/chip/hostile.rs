// SPDX-License-Identifier: MIT

//! No command, page table, slot, save area or register write makes the model panic.

use crate::{
    cases::{Case, KINDS},
    engine::{ending, COMPUTE},
    seeds,
};
use fastrand::Rng;
use vnpu_hw::{
    address::{BusAddress, Location},
    command::{Command, Invalid},
    pte::Entry,
    regs::{self, engine::Doorbell, EngineIndex},
    settings::Settings,
    slot::{Cause, Injection, Outcome, Report, Slot},
};
use vnpu_model::Memory;
use vnpu_sim::{encode, Sim};
use zerocopy::IntoBytes;

/// Overwrites a few words of `bytes`, mostly with values at the edges of their range.
fn corrupt(rng: &mut Rng, bytes: &mut [u8]) {
    for _ in 0..rng.u8(1..5) {
        let power = 1u32 << rng.u8(..32);
        let choices = [
            0,
            1,
            rng.u32(..12),
            rng.u32(..9000),
            power,
            power - 1,
            power.wrapping_neg(),
            u32::MAX,
            rng.u32(..),
        ];
        let at = 4 * rng.usize(..bytes.len() / 4);
        bytes[at..at + 4].copy_from_slice(&choices[rng.usize(..choices.len())].to_le_bytes());
    }
}

/// Lets an entry run for a few tiles, and then resets its engine. Returns its report, if it ended.
fn try_entry(sim: &mut Sim, engine: EngineIndex, slot: Slot) -> Option<Report> {
    let number = sim.submit(engine, slot);
    let (chip, mut tiles) = (sim.chip.clone(), 0);
    let register = move |register| regs::engine::offset(engine, register);
    sim.on_tile(move |board| {
        tiles += 1;
        match tiles {
            3 => chip.write(
                board,
                register(regs::engine::DOORBELL),
                Doorbell {
                    newest: number,
                    stop: [true; 2],
                }
                .encode(),
            ),
            6 => chip.write(board, register(regs::engine::RESET), 1),
            _ => (),
        }
    });
    sim.poll(engine);
    let report = sim.report(engine, number);
    sim.set(register(regs::engine::RESET), 1);
    sim.restart(engine);
    report
}

fn chip(rng: &mut Rng) -> Sim {
    Sim::with_settings(Settings {
        coherent: rng.bool(),
        ..Settings::SOFT
    })
}

/// Makes every address that is not mapped sparse, so that wild commands run on and do not fault.
fn make_all_sparse(sim: &mut Sim) {
    let mut entry = Entry::Sparse;
    for level in 1..4 {
        let table = if level == 3 {
            BusAddress(sim.slot(&[]).root)
        } else {
            sim.alloc_bus(4096)
        };
        for at in (0..4096)
            .step_by(8)
            .map(|offset| Location::System(table).offset(offset))
        {
            let mut ram = sim.board.ram();
            ram.compare_exchange(at, 0, entry.encode()).unwrap();
        }
        entry = Entry::Table(table);
    }
}

#[test]
fn corrupt_commands_resumed_from_corrupt_save_areas() {
    let (mut ran, mut refused) = (0, Vec::new());
    for (&kind, seed) in KINDS
        .iter()
        .flat_map(|kind| seeds(12).map(move |seed| (kind, seed)))
    {
        let rng = &mut Rng::with_seed(seed);
        let mut sim = chip(rng);
        let job = Case::new(&mut sim, kind, seed).job;
        sim.slot(&[0; 8]);
        make_all_sparse(&mut sim);
        for _ in 0..150 {
            let mut bytes = encode(&[job[rng.usize(..job.len())]]);
            corrupt(rng, &mut bytes);
            if rng.bool() {
                // The shape, or a byte command's range.
                corrupt(rng, &mut bytes[8..32]);
            }
            let command = match Command::decode(&bytes) {
                Ok(command) => command,
                Err(invalid) => {
                    refused.push(invalid);
                    continue;
                }
            };
            assert!(command.cost() > 0 && command.to_string().starts_with(command.name()));
            if let Some((first, second)) = command.split() {
                assert_eq!([first.check(), second.check()], [Ok(()); 2], "{command}");
            }
            let slot = sim.slot(&bytes[..command.size()]);
            let (outcome, cause) = ending(try_entry(&mut sim, COMPUTE, slot).unwrap());
            assert_ne!(
                cause,
                Some(Cause::BadCommand),
                "a valid command was refused: {command}"
            );
            if outcome == Outcome::Stopped {
                // Jump to any tile, the last ones included, with any counters and carry.
                let (at, mut saved) = (Location::System(BusAddress(slot.save_area)), [0u64; 16]);
                sim.board.ram().read(at, saved.as_mut_bytes()).unwrap();
                saved[3..].fill_with(|| rng.u64(..) >> rng.u8(..64));
                sim.board.ram().write(at, saved.as_bytes()).unwrap();
                try_entry(
                    &mut sim,
                    COMPUTE,
                    Slot {
                        flags: Slot::RESUME,
                        ..slot
                    },
                );
                ran += 1;
            }
        }
    }
    assert!(ran > 500, "only {ran} commands got as far as being resumed");
    for invalid in [
        Invalid::Opcode,
        Invalid::Size,
        Invalid::Field,
        Invalid::Operand,
        Invalid::Type,
        Invalid::Shape,
        Invalid::Alignment,
        Invalid::Overlap,
    ] {
        assert!(
            refused.contains(&invalid),
            "no command was refused with {invalid:?}"
        );
    }
}

#[test]
fn corrupt_page_tables_slots_and_moves() {
    let mut outcomes = Vec::new();
    for seed in seeds(150) {
        let rng = &mut Rng::with_seed(seed);
        let mut sim = chip(rng);
        let job = encode(&Case::new(&mut sim, KINDS[seed as usize % KINDS.len()], seed).job);
        let good = sim.slot(&job);
        // One page of random entries, which is its own table at every level, and a list of moves.
        let table = sim.alloc_bus(4096);
        for _ in 0..40 {
            let entry = |_| {
                [
                    table.0 | 1,
                    table.0 | rng.u64(..16),
                    rng.u64(..1 << 27),
                    rng.u64(..),
                    4096,
                ][rng.usize(..5)]
            };
            let entries: Vec<u64> = (0..512).map(entry).collect();
            sim.board
                .ram()
                .write(Location::System(table), entries.as_bytes())
                .unwrap();
            let (engine, mut slot) = (EngineIndex(rng.u8(..3)), good);
            match rng.u8(..3) {
                _ if engine.0 == 2 => slot.commands = table.0,
                0 => slot.root = table.0,
                1 => sim.map(
                    good.commands - 4096 * rng.u64(..16),
                    0,
                    Entry::decode(entries[0], 0),
                ),
                _ => (),
            }
            if rng.bool() {
                corrupt(rng, slot.as_mut_bytes());
            }
            // A chip that is told to lie owes no true report.
            if slot.injection == Injection::BadReport as u32 {
                continue;
            }
            outcomes.extend(try_entry(&mut sim, engine, slot).map(|report| ending(report).0));
        }
    }
    for outcome in [Outcome::Done, Outcome::Stopped, Outcome::Failed] {
        assert!(outcomes.contains(&outcome), "no entry ended as {outcome:?}");
    }
}

#[test]
fn a_chip_works_after_any_register_writes_and_a_loss_of_power() {
    for seed in seeds(20) {
        let rng = &mut Rng::with_seed(seed);
        let mut sim = chip(rng);
        for _ in 0..500 {
            let offset = [4 * rng.usize(..0x80), rng.usize(..)][usize::from(rng.u8(..9) == 0)];
            // Engine pages stay out of memory, where an engine might find itself an endless job.
            let value = [1, rng.u32(..) & 0xffff_003f | 1 << 31][rng.usize(..2)];
            let value = match offset {
                regs::INJECT => value & !regs::INJECT_ALL_ONES,
                _ => value,
            };
            let in_page = regs::engine::locate(offset)
                .is_some_and(|(_, register)| register == regs::engine::PAGE_LOW);
            sim.set(offset, if in_page { value | 1 << 31 } else { value });
            assert_ne!(sim.get(offset), regs::GONE);
            sim.poll(EngineIndex(rng.u8(..3)));
        }
        sim.chip.power_off(&sim.board);
        sim.restart(COMPUTE);
        sim.run(&[vnpu_hw::command::Nop {}.into()]).unwrap();
    }
}
