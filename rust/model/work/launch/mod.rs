// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs a launch: readies the engine's [`Core`], feeds the warp interpreter, and saves its state.
//!
//! Unlike other commands, a launch keeps state in scratch memory from tile to tile. All of it that
//! the kernel can read is cleared or restored first, so no client sees what another left there.

mod access;
mod pages;
mod request;
mod site;

pub(crate) use site::find_site;

use super::{compute_with, Flow, Progress, Resident, Work};
use crate::{
    port::{room, Trap},
    Host, Memory,
};
use vnpu_hw::{
    address::{BusAddress, Location},
    isa::{self, Instruction, LaunchWord, Operand, LANES},
    launch::{Launch, MAX_SHARED_BYTES, MAX_WARPS, REGISTER_ROWS},
    loan::Loan,
    slot::{Cause, Slot, LAUNCH_SAVE_AREA_SIZE},
    tile::Step,
    warp::{Core, Row, State, Stop, CORE_OFFSET, LINE, LINES, SAVE_OFFSET},
};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// The length of a tile, in instructions.
const BUDGET: u32 = 8192;

/// Values of [`Progress::launch`], which is 0 until the core is set up.
const RUNNING: u64 = 1;
const FINISHED: u64 = 2;

const _: () = {
    let registers = REGISTER_ROWS as usize * size_of::<Row>();
    let most = size_of::<State>() + registers + MAX_SHARED_BYTES as usize;
    assert!(SAVE_OFFSET + most <= LAUNCH_SAVE_AREA_SIZE);
    assert!(CORE_OFFSET + size_of::<Core>() <= super::area::END as usize);
};

fn core(scratch: &mut [u8]) -> Result<&mut Core, Trap> {
    let core = scratch
        .get_mut(CORE_OFFSET..)
        .and_then(|bytes| Core::mut_from_prefix(bytes).ok());
    Ok(core.ok_or(Cause::BadCommand)?.0)
}

/// The registers and the shared memory that the launch in `core` uses.
fn storage(core: &mut Core) -> [&mut [u8]; 2] {
    let state = &core.state;
    let rows = state
        .threads
        .div_ceil(LANES as u32)
        .saturating_mul(state.registers);
    let words = state.shared_bytes.min(MAX_SHARED_BYTES).div_ceil(4);
    [
        core.rows[..rows.min(REGISTER_ROWS) as usize].as_mut_bytes(),
        core.shared[..words as usize].as_mut_bytes(),
    ]
}

/// Drops what lockstep knows of the registers.
fn forget_registers(core: &mut Core) {
    core.known[..core.state.registers.min(isa::MAX_REGISTERS) as usize].zero();
}

/// Makes the rows hold all the registers of a stopped launch, so that it can be saved.
pub(crate) fn settle_launch(scratch: &mut [u8], progress: &Progress) -> Result<(), Trap> {
    if progress.launch == RUNNING {
        core(scratch)?.write_out_all();
    }
    Ok(())
}

/// Hands each part of a stopped launch to `transfer`, with its place in the save area. The state
/// goes first, since it tells the sizes of the others.
pub(crate) fn transfer_launch(
    scratch: &mut [u8],
    progress: &Progress,
    slot: &Slot,
    mut transfer: impl FnMut(Location, &mut [u8]) -> Result<(), crate::Stray>,
) -> Result<(), Trap> {
    if progress.launch == 0 || progress.launch == FINISHED {
        return Ok(());
    }
    let start = slot
        .save_area
        .checked_add(LAUNCH_SAVE_AREA_SIZE as u64)
        .map(|_| slot.save_area);
    let start = start
        .filter(|_| saves_launches(slot))
        .ok_or(Cause::BadSlot)?;
    let mut at = Location::System(BusAddress(start)).offset(SAVE_OFFSET as u64);
    let mut part = |mut bytes: &mut [u8]| {
        while !bytes.is_empty() {
            let piece;
            (piece, bytes) = bytes.split_at_mut(room(at).min(bytes.len()));
            transfer(at, piece)?;
            at = at.offset(piece.len() as u64);
        }
        Ok(())
    };
    let core = core(scratch)?;
    part(core.state.as_mut_bytes())?;
    // After a restore `known` holds another command's bytes, which a save would put in the rows.
    forget_registers(core);
    storage(core).into_iter().try_for_each(part)
}

/// Whether the slot's save area can hold a launch.
pub(crate) fn saves_launches(slot: &Slot) -> bool {
    slot.save_area_size as usize >= LAUNCH_SAVE_AREA_SIZE
}

/// The sizes that bound what a kernel can name.
fn sizes(launch: &Launch) -> [u32; 6] {
    [
        launch.threads(),
        launch.registers,
        launch.shared_bytes,
        launch.argument_words,
        launch.constants,
        launch.instructions,
    ]
}

fn saved_sizes(state: &mut State) -> [&mut u32; 6] {
    [
        &mut state.threads,
        &mut state.registers,
        &mut state.shared_bytes,
        &mut state.argument_words,
        &mut state.constants,
        &mut state.instructions,
    ]
}

/// Gives each thread its place in the block.
fn number_threads(core: &mut Core, [width, height, _]: [u32; 3]) {
    let mut place = [0; 4];
    for thread in 0..core.state.threads as usize {
        let rows = &mut core.threads[thread / LANES % MAX_WARPS];
        rows.iter_mut()
            .zip(place)
            .for_each(|(row, word)| row[thread % LANES] = word);
        place = match place {
            [x, y, z, index] if x + 1 < width => [x + 1, y, z, index + 1],
            [_, y, z, index] if y + 1 < height => [0, y + 1, z, index + 1],
            [_, _, z, index] => [0, 0, z + 1, index + 1],
        };
    }
}

/// The address of an instruction.
fn address_of(launch: &Launch, pc: u64) -> u64 {
    launch
        .code
        .wrapping_add(pc.wrapping_mul(size_of::<Instruction>() as u64))
}

impl<H: Host, M: Memory> Work<'_, '_, '_, H, M> {
    pub(super) fn launch(&mut self, launch: &Launch) -> Result<Flow, Trap> {
        let before = self.port.state.counters;
        match self.advance(launch) {
            // What the tile has done stays done and counted, so the fault is left to the next.
            Err(trap) if trap.is_page_fault() && self.port.state.counters != before => {
                Ok(Flow::More)
            }
            flow => flow,
        }
    }

    /// Runs `access`, and takes back what it counted if it fails.
    #[inline(always)]
    fn attempt<T>(&mut self, access: impl FnOnce(&mut Self) -> Result<T, Trap>) -> Result<T, Trap> {
        let before = self.port.state.counters;
        access(self).inspect_err(|_| self.port.state.counters = before)
    }

    fn advance(&mut self, launch: &Launch) -> Result<Flow, Trap> {
        if self.progress.launch != FINISHED && *self.resident != Resident::Kernel {
            self.attempt(|work| work.load_kernel(launch))?;
        }
        let mut budget = BUDGET;
        while self.progress.launch != FINISHED {
            let core = core(self.scratch)?;
            if core.state.current as usize >= core.state.warps.len() && core.state.waiting != 0 {
                request::serve(self.port, core, launch, &mut budget)?;
            }
            if budget == 0 {
                return Ok(Flow::More);
            }
            budget = budget.saturating_sub(self.interpret(launch, budget)?);
        }
        if launch.completion_address != 0 {
            self.port.state.flush(self.port.memory)?;
            self.attempt(|work| {
                work.port
                    .signal(launch.completion_address, launch.completion_value)
            })?;
        }
        Ok(Flow::Done)
    }

    /// Has the interpreter do one step, with the pages that it can be lent.
    #[inline(always)]
    fn run_warps(&mut self, budget: u32) -> Result<(), Trap> {
        let step = Step::Warps {
            budget,
            lockstep: true,
        };
        let pages = &mut core(self.scratch)?.pages;
        if pages.count != 0 {
            let (places, carry) = (pages::locate(self.port, pages), &mut self.progress.carry);
            let run =
                |loans: &[Loan<'_>]| compute_with(self.host, self.scratch, carry, &step, loans);
            if let Some(result) = pages::lend(self.port.memory, &places, run) {
                return result;
            }
            let pages = &mut core(self.scratch)?.pages;
            (pages.count, pages.is_refused) = (0, 1);
        }
        self.math(step)
    }

    /// Runs the warps until they stop, and sees to the reason. Returns the budget that this took.
    fn interpret(&mut self, launch: &Launch, budget: u32) -> Result<u32, Trap> {
        let mut spent = 0;
        loop {
            self.run_warps(budget.saturating_sub(spent))?;
            let (core, counters) = (core(self.scratch)?, &mut self.port.state.counters);
            let [read, written] = core::mem::take(&mut core.pages.moved);
            counters.bytes_read = counters.bytes_read.wrapping_add(read.into());
            counters.bytes_written = counters.bytes_written.wrapping_add(written.into());
            counters.instructions = counters.instructions.wrapping_add(core.instructions.into());
            counters.active_lanes = counters.active_lanes.wrapping_add(core.active_lanes.into());
            spent = spent
                .saturating_add(core.instructions)
                .saturating_add(core.surcharge as u32);
            if core.stop != Stop::Runs as u32 {
                break;
            }
            spent = spent.saturating_add(request::serve_runs(self.port, core));
        }
        let core = core(self.scratch)?;
        let pc = core.pc;
        match Stop::decode(core.stop as u8) {
            Some(Stop::Budget | Stop::Runs) => {}
            // Warps that ask one by one stop often, so lending would cost more than it saves.
            Some(Stop::Memory) => (core.state.current, core.pages.count) = (u32::MAX, 0),
            Some(Stop::Fetch) => {
                // If the fetch faults, the TLB misses of lending must not pass for progress.
                core.pages.count = 0;
                self.attempt(|work| work.fetch_line(launch, pc as u32))?;
                return Ok(spent.saturating_add(8 * LINE as u32));
            }
            Some(Stop::Done) => self.progress.launch = FINISHED,
            Some(Stop::Trap) | None => {
                let trap = isa::Trap::decode(core.trap as u8).unwrap_or(isa::Trap::Opcode);
                return Err(Trap::at(Cause::BadKernel, trap.at(address_of(launch, pc))));
            }
        }
        Ok(spent.max(1))
    }

    /// Sets up what follows from the descriptor, and for a new launch the state as well.
    #[inline(never)]
    fn load_kernel(&mut self, launch: &Launch) -> Result<(), Trap> {
        let core = core(self.scratch)?;
        if self.progress.launch == 0 {
            core.state.zero();
            core.state.grid = launch.grid;
            for (saved, size) in saved_sizes(&mut core.state).into_iter().zip(sizes(launch)) {
                *saved = size;
            }
            storage(core).into_iter().for_each(|bytes| bytes.fill(0));
            self.progress.launch = RUNNING;
        } else if saved_sizes(&mut core.state).map(|size| *size) != sizes(launch) {
            // The descriptor was rewritten while the launch was stopped.
            return Err(Cause::BadCommand.into());
        }
        number_threads(core, launch.block);
        core.tags.zero();
        core.stop = Stop::Budget as u32;
        core.pages.zero();
        forget_registers(core);

        let halves = |address: u64| [address as u32, (address >> 32) as u32];
        let block = core.state.block;
        for (first, words) in [
            (LaunchWord::Zero, &[0; 2][..]),
            (LaunchWord::Data, &halves(launch.data)),
            (LaunchWord::Local, &halves(launch.local)),
            (LaunchWord::BlockSize, &launch.block),
            (LaunchWord::GridSize, &launch.grid),
            (LaunchWord::Block, &block),
            (LaunchWord::Environment, &launch.environment),
        ] {
            for (&word, index) in words.iter().zip(0..) {
                core.set_uniform(Operand::launch(first, index), word);
            }
        }
        // The argument bank holds the constants on their way.
        for (address, count, limit, operand) in [
            (
                address_of(launch, launch.instructions.into()),
                launch.constants,
                isa::MAX_CONSTANTS,
                Operand::constant(0),
            ),
            (
                launch.arguments,
                launch.argument_words,
                isa::ARGUMENT_OPERANDS,
                Operand::argument(0),
            ),
        ] {
            let words = core.arguments.get_mut(..count as usize);
            self.port
                .fetch(address, words.ok_or(Cause::BadCommand)?.as_mut_bytes())?;
            for index in 0..count.min(limit) as u16 {
                let word = core.arguments[usize::from(index) % isa::MAX_ARGUMENT_WORDS as usize];
                core.set_uniform(Operand(operand.0 + index), word);
            }
        }
        *self.resident = Resident::Kernel;
        Ok(())
    }

    /// Fills the line of the instruction cache that holds `pc`. A bad instruction is marked, and
    /// fails the job only if it runs.
    fn fetch_line(&mut self, launch: &Launch, pc: u32) -> Result<(), Trap> {
        let core = core(self.scratch)?;
        let (number, first) = (pc as usize / LINE, pc - pc % LINE as u32);
        let count = LINE.min(launch.instructions.saturating_sub(first) as usize);
        let (code, beyond) = core.lines[number % LINES].split_at_mut(count);
        core.tags[number % LINES] = 0;
        self.port
            .fetch(address_of(launch, first.into()), code.as_mut_bytes())?;

        let (limits, marked) = (launch.limits(), |trap| (trap as u64) << 8);
        for (word, widths) in code.iter_mut().zip(&mut core.widths[number % LINES]) {
            match Instruction(*word).check(&limits) {
                Ok(found) => *widths = found,
                Err(trap) => *word = marked(trap),
            }
        }
        beyond.fill(marked(isa::Trap::Jump));
        core.tags[number % LINES] = number as u32 + 1;
        Ok(())
    }
}
