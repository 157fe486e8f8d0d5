// SPDX-License-Identifier: MIT

//! Runs commands through the real chip model on the calling thread, with no guest and no driver.
//!
//! It is for tests and benchmarks, and panics when it is misused.
//!
//! ```
//! use vnpu_hw::command::Fill;
//!
//! let mut sim = vnpu_sim::Sim::new();
//! let dst = sim.alloc(16);
//! sim.run(&[Fill { dst, size: 16, pattern: 7 }.into()]).unwrap();
//! assert_eq!(sim.read::<u64>(dst, 2), [7, 7]);
//! ```

mod board;
mod space;

pub use board::Board;

use std::{fmt, mem::offset_of, rc::Rc};
use vnpu_hw::{
    address::{BusAddress, Location, PAGE_SIZE},
    command::{Command, Convert, Tensor, Type, MAX_SIZE},
    regs::{self, engine::Doorbell, EngineIndex},
    settings::Settings,
    slot::{stamp, Cause, EnginePage, Outcome, Report, Slot, LAUNCH_SAVE_AREA_SIZE, SLOTS},
};
use vnpu_model::{Chip, Engine, Host, Memory, Wait};
use zerocopy::{FromZeros, IntoBytes};

/// Why a job did not complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    /// What went wrong.
    pub cause: Cause,
    /// The address accessed, or else the command's.
    pub address: u64,
    /// The command's offset in the job.
    pub offset: u64,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            cause,
            address,
            offset,
        } = self;
        write!(
            f,
            "{} at {address:#x}, in the command at offset {offset}",
            cause.describe()
        )
    }
}

impl std::error::Error for Failure {}

/// A command buffer.
pub fn encode(commands: &[Command]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for command in commands {
        bytes.extend(command.encode(&mut [0; MAX_SIZE]));
    }
    bytes
}

/// An engine, with what a driver keeps for it.
struct Seat {
    /// Borrows `_storage` and the chip, so it comes first and is dropped first.
    engine: Engine<'static>,
    _storage: Vec<u8>,
    _chip: Rc<Chip>,
    page: BusAddress,
    newest: u16,
}

/// A chip, its memory, one address space, and as much of a driver as it takes to run a job.
pub struct Sim {
    /// The chip's host.
    pub board: Board,
    /// The registers.
    pub chip: Rc<Chip>,
    seats: Vec<Seat>,
    root: BusAddress,
    save_area: BusAddress,
    /// Allocations grow up from here, and the driver's own memory down from `system_top`.
    next: u64,
    system_top: u64,
    /// The device address of bus address 0.
    base: u64,
    /// The address and size of the buffer for commands.
    commands: (u64, usize),
}

impl Default for Sim {
    fn default() -> Self {
        Self::new()
    }
}

/// The bytes of system memory that a chip has by default.
const SYSTEM_MEMORY: usize = 2 << 30;

impl Sim {
    /// A bound on the host's address space that [`Sim::new`] takes.
    pub const HOST_MEMORY: usize = SYSTEM_MEMORY + ((Settings::SOFT.local_mb as usize + 32) << 20);

    /// A chip with two compute engines, and otherwise the soft back end's settings.
    pub fn new() -> Self {
        Self::with_settings(Settings {
            compute_engines: 2,
            ..Settings::SOFT
        })
    }

    /// A chip with these settings. With no MMU, allocations are in local memory.
    pub fn with_settings(settings: Settings) -> Self {
        // Only the pages that are touched take any of the host's memory.
        Self::with_memory(settings, 0x7f00_0000_0000, SYSTEM_MEMORY)
    }

    /// A chip with `size` bytes of system memory, which is allocated from device address `base` on.
    /// Both are multiples of 2 MiB.
    pub fn with_memory(settings: Settings, base: u64, size: usize) -> Self {
        let mut sim = Self {
            board: Board::new(size, (settings.local_mb as usize) << 20),
            chip: Rc::new(Chip::new(settings)),
            seats: Vec::new(),
            root: BusAddress(0),
            save_area: BusAddress(0),
            next: PAGE_SIZE,
            system_top: size as u64,
            base,
            commands: (0, 0),
        };
        sim.save_area = sim.alloc_bus(LAUNCH_SAVE_AREA_SIZE);
        sim.root = sim.alloc_bus(PAGE_SIZE as usize);
        for index in (0..settings.engines()).map(EngineIndex) {
            let mut storage = vec![0; sim.chip.storage_size(index)];
            // SAFETY: Both are on the heap, and the seat keeps them there for longer than the
            // engine. Nothing else uses `storage`, and the engine never leaves the seat.
            let (chip, bytes) = unsafe {
                (
                    &*Rc::as_ptr(&sim.chip),
                    std::slice::from_raw_parts_mut(storage.as_mut_ptr(), storage.len()),
                )
            };
            // SAFETY: The seat only keeps the storage, and frees it.
            let engine = unsafe { Engine::new(chip, index, bytes) }.unwrap();
            let page = sim.alloc_bus(PAGE_SIZE as usize);
            sim.seats.push(Seat {
                engine,
                _storage: storage,
                _chip: sim.chip.clone(),
                page,
                newest: 0,
            });
            sim.restart(index);
        }
        sim.set(regs::WINDOW_PAGES, settings.local_mb << 8);
        sim
    }

    /// Runs a job on the first compute engine.
    pub fn run(&mut self, commands: &[Command]) -> Result<Report, Failure> {
        self.run_bytes(&encode(commands))
    }

    /// Runs a command buffer on the first compute engine.
    pub fn run_bytes(&mut self, commands: &[u8]) -> Result<Report, Failure> {
        let slot = self.slot(commands);
        conclude(&slot, self.run_slot(EngineIndex(0), slot))
    }

    /// Runs a command buffer, but stops it after every `tiles` tiles and resumes it on the next
    /// compute engine, whose scratch memory is first filled with rubbish. Also counts the stops.
    pub fn run_preempted(
        &mut self,
        commands: &[u8],
        tiles: u32,
    ) -> Result<(Report, usize), Failure> {
        let mut slot = self.slot(commands);
        let mut stops = 0;
        loop {
            let engine =
                EngineIndex((stops % usize::from(self.chip.settings().compute_engines)) as u8);
            if stops < 8 {
                self.soil(engine, 0xff - 0x21 * stops as u8);
            }
            let number = self.submit(engine, slot);
            let (chip, mut left) = (self.chip.clone(), tiles);
            // Memory is opened once before the first tile, to read the slot.
            self.on_tile(move |board| {
                if left == 0 {
                    let doorbell = Doorbell {
                        newest: number,
                        stop: [true; SLOTS],
                    };
                    chip.write(
                        board,
                        regs::engine::offset(engine, regs::engine::DOORBELL),
                        doorbell.encode(),
                    );
                }
                left = left.saturating_sub(1);
            });
            let report = self.finish(engine, number);
            self.board.on_tile.take();
            if report.outcome != Outcome::Stopped as u32 {
                return conclude(&slot, report).map(|report| (report, stops));
            }
            slot.flags |= Slot::RESUME;
            stops += 1;
        }
    }

    /// Fills the scratch memory of a compute engine with `byte`, as another client's job might.
    pub fn soil(&mut self, engine: EngineIndex, byte: u8) {
        // The job fails at its store to an unmapped address, which is after its first arithmetic.
        let dst = Tensor::strided(1 << 47, Type::F32, [0; 6]);
        let job = encode(&[Convert {
            shape: [1; 6],
            dst,
            src: Tensor::immediate(Type::U8, 0),
        }
        .into()]);
        let slot = Slot {
            commands: self.upload(&job),
            size: job.len() as u64,
            ..self.slot(&[])
        };
        self.board.soil.set(Some(byte));
        self.run_slot(engine, slot);
        assert_eq!(self.board.soil.get(), None);
    }

    /// Has `hook` called whenever an engine opens memory: to start, for each tile, and to end.
    pub fn on_tile(&mut self, hook: impl FnMut(&Board) + 'static) {
        self.board.on_tile.replace(Some(Box::new(hook)));
    }

    /// An entry for `commands`, which are put in a buffer that the next call uses again.
    pub fn slot(&mut self, commands: &[u8]) -> Slot {
        if commands.len() > self.commands.1 {
            let size = commands.len().next_power_of_two().max(PAGE_SIZE as usize);
            self.commands = (self.alloc(size), size);
        }
        self.write(self.commands.0, commands);
        Slot {
            root: self.root.0,
            commands: self.commands.0,
            size: commands.len() as u64,
            save_area: self.save_area.0,
            save_area_size: LAUNCH_SAVE_AREA_SIZE as u32,
            ..Slot::default()
        }
    }

    /// Runs one entry to its end.
    pub fn run_slot(&mut self, engine: EngineIndex, slot: Slot) -> Report {
        let number = self.submit(engine, slot);
        self.finish(engine, number)
    }

    /// Puts an entry in the engine's next slot and rings. Returns its number.
    pub fn submit(&mut self, engine: EngineIndex, slot: Slot) -> u16 {
        let seat = &mut self.seats[usize::from(engine.0)];
        seat.newest = seat.newest.wrapping_add(1);
        let (page, newest) = (seat.page, seat.newest);
        let offset =
            offset_of!(EnginePage, slots) + usize::from(newest) % SLOTS * size_of::<Slot>();
        self.board
            .ram()
            .write(
                Location::System(page).offset(offset as u64),
                slot.as_bytes(),
            )
            .unwrap();
        self.ring(engine, [false; SLOTS]);
        newest
    }

    /// Asks the engine to stop entry `number`.
    pub fn stop(&mut self, engine: EngineIndex, number: u16) {
        self.ring(engine, [0, 1].map(|slot| number % 2 == slot));
    }

    fn ring(&mut self, engine: EngineIndex, stop: [bool; SLOTS]) {
        let doorbell = Doorbell {
            newest: self.seats[usize::from(engine.0)].newest,
            stop,
        };
        self.set(
            regs::engine::offset(engine, regs::engine::DOORBELL),
            doorbell.encode(),
        );
    }

    /// Lets the engine work until it has to wait.
    pub fn poll(&mut self, engine: EngineIndex) -> Wait {
        self.seats[usize::from(engine.0)].engine.run(&self.board)
    }

    /// Lets the engine work, skipping the time that it waits, until entry `number` has ended.
    pub fn finish(&mut self, engine: EngineIndex, number: u16) -> Report {
        for _ in 0..1 << 20 {
            match (self.poll(engine), self.report(engine, number)) {
                (_, Some(report)) => return report,
                (Wait::Until(time), None) => {
                    let skip = time.saturating_sub(self.board.now());
                    self.board
                        .skipped
                        .set(self.board.skipped.get().saturating_add(skip));
                }
                (Wait::Wake | Wait::Stopped, None) => break,
            }
        }
        panic!("entry {number} of {engine:?} waits for something that will not happen");
    }

    /// The report of entry `number`, if it has ended.
    pub fn report(&self, engine: EngineIndex, number: u16) -> Option<Report> {
        Some(self.page(engine).reports[usize::from(number) % SLOTS])
            .filter(|report| report.ended == stamp(number))
    }

    /// What the engine shares with its driver.
    pub fn page(&self, engine: EngineIndex) -> EnginePage {
        let (at, mut page) = (
            self.seats[usize::from(engine.0)].page,
            EnginePage::new_zeroed(),
        );
        self.board
            .ram()
            .read(Location::System(at), page.as_mut_bytes())
            .unwrap();
        page
    }

    /// Does the driver's part after a reset: clears the engine's page and hands it over.
    pub fn restart(&mut self, engine: EngineIndex) {
        let seat = &mut self.seats[usize::from(engine.0)];
        seat.newest = 0;
        let page = seat.page;
        self.board
            .ram()
            .write(Location::System(page), EnginePage::new_zeroed().as_bytes())
            .unwrap();
        self.set(
            regs::engine::offset(engine, regs::engine::PAGE_LOW),
            page.0 as u32,
        );
    }

    /// Reads a register.
    pub fn get(&self, offset: usize) -> u32 {
        self.chip.read(&self.board, offset)
    }

    /// Writes a register.
    pub fn set(&self, offset: usize, value: u32) {
        self.chip.write(&self.board, offset, value);
    }
}

fn conclude(slot: &Slot, report: Report) -> Result<Report, Failure> {
    match Cause::decode(report.cause) {
        None => Ok(report),
        Some(cause) => Err(Failure {
            cause,
            address: report.address,
            offset: report.command.wrapping_sub(slot.commands),
        }),
    }
}
