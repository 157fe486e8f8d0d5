// SPDX-License-Identifier: MIT

//! Runs a job that may be anything, and checks that it writes only what its VM may.

use crate::take;
use std::cell::RefCell;
use vnpu_hw::{
    address::{BusAddress, Location, LARGE_PAGE_SIZE, PAGE_SIZE},
    command::Command,
    pte::Entry,
    regs::{self, engine::Doorbell, EngineIndex},
    settings::{Mmu, Settings},
    slot::{Cause, Outcome, Report, Slot},
};
use vnpu_math::Simd;
use vnpu_model::Memory;
use vnpu_sim::Sim;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The device address and size of the job's memory. A page that is not mapped, one that is
/// read-only and a sparse one follow it.
pub const DATA: u64 = PAGE_SIZE;
const DATA_SIZE: u64 = 64 << 10;
const FOREIGN: u64 = DATA + DATA_SIZE;
const SECRET: [u8; 2 * PAGE_SIZE as usize] = [0x5a; 2 * PAGE_SIZE as usize];

/// The tiles after which the engine is reset. A job may ask for years of work.
const TILES: u8 = 24;

/// The start of an input. The commands follow, and then what is at [`DATA`].
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    commands_size: u16,
    /// The constants of this type, and the choice of an instruction set above them.
    flags: u8,
    /// If not zero, the job is stopped after so many tiles, and resumed.
    stop_after: u8,
    /// Offsets and values of words that change in the save area meanwhile. An offset of 0 is none.
    damage: [[u32; 2]; 3],
}

impl Header {
    const CACHE: u8 = 1 << 0;
    const NO_MMU: u8 = 1 << 1;
    const COPY_ENGINE: u8 = 1 << 2;
    const SIMD_SHIFT: u8 = 3;
}

/// The input that runs `commands` with `data` at [`DATA`], and stops them once.
pub fn input(commands: &[Command], data: &[u8]) -> Vec<u8> {
    // AVX2, as in the module. But its products hold assembly, which Miri cannot run.
    let multiplies = |it: &Command| matches!(it, Command::MatMul(_) | Command::Conv(_));
    let avx2 = !(cfg!(miri) && commands.iter().any(multiplies));
    let commands = vnpu_sim::encode(commands);
    let header = Header {
        commands_size: commands.len() as u16,
        flags: u8::from(avx2) << Header::SIMD_SHIFT,
        stop_after: 2,
        ..Header::default()
    };
    [header.as_bytes(), &commands, data].concat()
}

/// A chip with little memory. Its bus and device addresses are the same.
pub fn small_chip(settings: Settings) -> Sim {
    let settings = Settings {
        local_mb: 1,
        ..settings
    };
    Sim::with_memory(settings, 0, LARGE_PAGE_SIZE as usize)
}

fn chip(flags: u8) -> Sim {
    let has_mmu = flags & Header::NO_MMU == 0;
    let mut sim = small_chip(Settings {
        coherent: flags & Header::CACHE == 0,
        hw_sched: true,
        mmu: if has_mmu { Mmu::Device } else { Mmu::None },
        ..Settings::SOFT
    });
    assert_eq!(sim.alloc(DATA_SIZE as usize + SECRET.len()), DATA);
    sim.write(FOREIGN, &SECRET);
    if has_mmu {
        let read_only = Entry::Page {
            location: sim.location(FOREIGN + PAGE_SIZE),
            writable: false,
        };
        for (page, entry) in (0..).zip([Entry::Invalid, read_only, Entry::Sparse]) {
            sim.map(FOREIGN + page * PAGE_SIZE, 0, entry);
        }
    }
    sim.set(regs::WINDOW_PAGES, (FOREIGN / PAGE_SIZE) as u32);
    sim
}

pub struct Job<'a> {
    header: Header,
    pub commands: &'a [u8],
    pub data: &'a [u8],
}

impl<'a> Job<'a> {
    pub fn parse(mut input: &'a [u8]) -> Option<Self> {
        let header: Header = take(&mut input)?;
        let (commands, data) = input.split_at_checked(header.commands_size.into())?;
        (data.len() as u64 <= DATA_SIZE).then_some(Self {
            header,
            commands,
            data,
        })
    }

    /// Says whether the job succeeded.
    pub fn run(&self) -> bool {
        thread_local! {
            /// To make a chip takes far longer than most jobs.
            static CHIPS: RefCell<[Option<Sim>; 4]> = RefCell::default();
        }
        let flags = self.header.flags & (Header::CACHE | Header::NO_MMU);
        CHIPS.with_borrow_mut(|chips| {
            self.run_on(chips[usize::from(flags)].get_or_insert_with(|| chip(flags)))
        })
    }

    fn run_on(&self, sim: &mut Sim) -> bool {
        let (sets, flags) = (Simd::available(), self.header.flags);
        let set = usize::from(flags >> Header::SIMD_SHIFT) % sets.len();
        sim.board.simd.set(sets[set]);
        let engine = EngineIndex((flags & Header::COPY_ENGINE != 0).into());
        sim.set(regs::engine::offset(engine, regs::engine::RESET), 1);
        sim.restart(engine);
        sim.write(DATA, &[0u8; DATA_SIZE as usize]);
        sim.write(DATA, self.data);
        let commands = FOREIGN - (self.commands.len() as u64).next_multiple_of(8);
        sim.write(commands, self.commands);
        let mut slot = Slot {
            commands,
            size: self.commands.len() as u64,
            ..sim.slot(&[])
        };

        let mut report = run_entry(sim, engine, slot, self.header.stop_after);
        if !self.commands.is_empty() && Command::decode(self.commands).is_err() {
            let cause = report.map(|report| report.cause);
            assert_eq!(cause, Some(Cause::BadCommand as u32));
        }
        if report.is_some_and(|report| report.outcome == Outcome::Stopped as u32) {
            for [offset, value] in self.header.damage.into_iter().filter(|it| it[0] != 0) {
                let offset = u64::from(offset % slot.save_area_size) & !3;
                let at = Location::System(BusAddress(slot.save_area + offset));
                sim.board.ram().write(at, value.as_bytes()).unwrap();
            }
            slot.flags = Slot::RESUME;
            report = run_entry(sim, engine, slot, 0);
        }

        let mut secret = [0; SECRET.len()];
        let at = sim.location(FOREIGN);
        sim.board.ram().read(at, &mut secret).unwrap();
        assert!(secret == SECRET, "the job wrote outside its VM");
        assert_eq!(sim.get(regs::STRAY_COUNT), 0);
        report.is_some_and(|report| report.outcome == Outcome::Done as u32)
    }
}

/// Runs an entry, and returns its report if it ends in time and without a wait.
fn run_entry(sim: &mut Sim, engine: EngineIndex, slot: Slot, stop_after: u8) -> Option<Report> {
    let newest = sim.submit(engine, slot);
    let (chip, mut tiles) = (sim.chip.clone(), 0);
    sim.on_tile(move |board| {
        let write =
            |register, value| chip.write(board, regs::engine::offset(engine, register), value);
        if tiles == TILES {
            write(regs::engine::RESET, 1);
        } else if tiles == stop_after && tiles != 0 {
            let stop = [true; 2];
            write(regs::engine::DOORBELL, Doorbell { newest, stop }.encode());
        }
        tiles += 1;
    });
    sim.poll(engine);
    sim.report(engine, newest)
}
