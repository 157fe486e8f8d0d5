// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command processor: it fetches a job's commands in order, and saves and restores its place.

use crate::{
    errors::Errors,
    port::{room, Port, Trap},
    work::{self, Flow, Progress, Resident, Work},
    Host, Memory, Wait,
};
use vnpu_hw::{
    address::{BusAddress, Location},
    command::{Command, Nop, HEADER_SIZE, MAX_SIZE},
    pte::Entry,
    regs::EngineKind,
    slot::{Cause, Counters, Move, Site, Slot, SAVE_AREA_SIZE},
};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// Marks a save area that an engine has filled.
const SAVED: u64 = u64::from_le_bytes(*b"vnpusav1");

/// The start of a save area.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Saved {
    mark: u64,
    offset: u64,
    hung: u64,
    counters: Counters,
    progress: Progress,
}

const _: () = assert!(size_of::<Saved>() <= vnpu_hw::warp::SAVE_OFFSET);

pub(crate) struct Job<'a> {
    kind: EngineKind,
    scratch: &'a mut [u8],
    /// Where the commands are, their size, and how far the engine has come, in bytes.
    commands: u64,
    size: u64,
    offset: u64,
    /// The size of the current command, or 0 until it is fetched.
    fetched: usize,
    command: Command,
    progress: Progress,
    resident: Resident,
    /// Whether an injected fault keeps the job from ever ending.
    hung: bool,
    /// Whether the save area can hold a launch.
    may_launch: bool,
}

/// The first `len` bytes of the slot's save area.
fn save_area(slot: &Slot, len: usize) -> Result<Location, Trap> {
    let at = Location::System(BusAddress(slot.save_area));
    let fits = slot.save_area_size as usize >= SAVE_AREA_SIZE && room(at) >= len;
    fits.then_some(at).ok_or(Cause::BadSlot.into())
}

impl<'a> Job<'a> {
    pub(crate) fn new(kind: EngineKind, scratch: &'a mut [u8]) -> Self {
        Self {
            kind,
            scratch,
            commands: 0,
            size: 0,
            offset: 0,
            fetched: 0,
            command: Nop {}.into(),
            progress: Progress::new_zeroed(),
            resident: Resident::Nothing,
            hung: false,
            may_launch: false,
        }
    }

    #[inline]
    pub(crate) fn start(&mut self, slot: &Slot) {
        (self.commands, self.size, self.offset) = (slot.commands, slot.size, 0);
        self.may_launch = work::saves_launches(slot);
        (self.fetched, self.hung) = (0, false);
        self.progress.clear();
    }

    pub(crate) fn hang(&mut self) {
        self.hung = true;
    }

    pub(crate) fn kind(&self) -> EngineKind {
        self.kind
    }

    /// The address of the current command.
    #[inline]
    pub(crate) fn command(&self) -> u64 {
        self.commands.wrapping_add(self.offset)
    }

    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        self.offset >= self.size && !self.hung
    }

    /// The kernel's thread that raised `trap` in the last tile, if one did.
    pub(crate) fn site(&mut self, trap: Trap) -> Site {
        let is_fetched = self.fetched != 0;
        let site = work::find_site(self.scratch, &self.progress, self.resident, trap);
        site.filter(|_| is_fetched).unwrap_or_default()
    }

    /// Does one tile of the current command. [`Flow::Done`] means that the command is.
    /// Each command's bytes are copied to `show` as it is fetched.
    pub(crate) fn step<H: Host>(
        &mut self,
        host: &H,
        mut port: Port<'_, '_, impl Memory>,
        show: Location,
    ) -> Result<Flow, Trap> {
        if self.hung {
            // The command is fetched only to be shown, so it may as well be missing or bad.
            if self.fetched == 0 && self.kind != EngineKind::Paging {
                let _ = self.fetch(&mut port, show);
            }
            return Ok(Flow::Wait(Wait::Wake));
        }
        let flow = if self.kind == EngineKind::Paging {
            self.step_move(port.memory, port.state.errors)?
        } else {
            if self.fetched == 0 {
                self.fetch(&mut port, show)?;
            }
            let (progress, resident) = (&mut self.progress, &mut self.resident);
            let mut work = Work {
                host,
                port: &mut port,
                scratch: self.scratch,
                progress,
                resident,
            };
            work.step(&self.command)?
        };
        if flow == Flow::Done {
            self.offset = self.offset.saturating_add(self.fetched as u64);
            self.fetched = 0;
            self.progress.clear();
            let commands = &mut port.state.counters.commands;
            *commands = commands.wrapping_add(1);
        }
        Ok(flow)
    }

    /// Fails unless `size` bytes of the job are left.
    fn expect(&self, size: usize) -> Result<(), Trap> {
        let fits = self.size.saturating_sub(self.offset) >= size as u64;
        fits.then_some(()).ok_or(Cause::BadCommand.into())
    }

    fn fetch(&mut self, port: &mut Port<'_, '_, impl Memory>, show: Location) -> Result<(), Trap> {
        let mut header = [0; HEADER_SIZE];
        self.expect(HEADER_SIZE)?;
        port.fetch(self.command(), &mut header)?;
        port.memory.store(show, u64::from_le_bytes(header))?;
        let size = Command::size_from_header(header).map_err(|_| Cause::BadCommand)?;
        if size == HEADER_SIZE {
            self.command = Command::Nop(Nop {});
        } else {
            self.decode(port, header, size, show)?;
        }
        (self.fetched, self.resident) = (size, Resident::Nothing);
        Ok(())
    }

    // Apart, so that its large frame is not on the stack under a tile.
    #[inline(never)]
    fn decode(
        &mut self,
        port: &mut Port<'_, '_, impl Memory>,
        header: [u8; HEADER_SIZE],
        size: usize,
        show: Location,
    ) -> Result<(), Trap> {
        self.expect(size)?;
        let body = self.command().wrapping_add(HEADER_SIZE as u64);
        let bytes = self
            .scratch
            .get_mut(..size.min(MAX_SIZE))
            .unwrap_or_default();
        let (first, rest) = bytes.split_first_chunk_mut().ok_or(Cause::BadCommand)?;
        *first = header;
        port.fetch(body, rest)?;
        port.memory.write(show, bytes)?;
        self.command = Command::decode(bytes).map_err(|_| Cause::BadCommand)?;
        if self.kind == EngineKind::Copy && !self.command.runs_on_copy_engine() {
            return Err(Cause::BadCommand.into());
        }
        // Another command in a stopped launch's place would mix its scratch memory into that state.
        let refused = match self.command {
            Command::Launch(_) => !self.may_launch,
            _ => self.progress.launch != 0,
        };
        if refused {
            return Err(Cause::BadCommand.into());
        }
        work::prepare(&mut self.command);
        Ok(())
    }

    fn step_move(&mut self, memory: &mut impl Memory, errors: &Errors) -> Result<Flow, Trap> {
        let mut command = Move::default();
        self.fetched = size_of::<Move>();
        self.expect(self.fetched)?;
        // Word by word, since a list of moves may cross a large page.
        for (word, offset) in [
            (&mut command.to, 0),
            (&mut command.from, 8),
            (&mut command.size, 16),
        ] {
            *word =
                memory.load(Location::System(BusAddress(self.command() & !7)).offset(offset))?;
        }
        // A copy of a bad page would hide its error. Clearing one does no harm.
        if let Entry::Page {
            location: Location::Local(from),
            ..
        } = Entry::decode(command.from, 0)
        {
            if errors.is_bad(from, command.size) {
                return Err(Cause::BadPage.into());
            }
        }
        work::step_move(memory, self.scratch, &command, &mut self.progress.tile)
    }

    pub(crate) fn save(
        &mut self,
        memory: &mut impl Memory,
        slot: &Slot,
        counters: Counters,
    ) -> Result<(), Trap> {
        let saved = Saved {
            mark: SAVED,
            offset: self.offset,
            hung: self.hung.into(),
            counters,
            progress: self.progress,
        };
        work::settle_launch(self.scratch, &self.progress)?;
        work::transfer_launch(self.scratch, &self.progress, slot, |at, bytes| {
            memory.write(at, bytes)
        })?;
        Ok(memory.write(save_area(slot, size_of::<Saved>())?, saved.as_bytes())?)
    }

    /// Takes up a saved job, and returns its counters.
    pub(crate) fn restore(
        &mut self,
        memory: &mut impl Memory,
        slot: &Slot,
    ) -> Result<Counters, Trap> {
        let mut saved = Saved::new_zeroed();
        memory.read(save_area(slot, size_of::<Saved>())?, saved.as_mut_bytes())?;
        if saved.mark != SAVED || saved.offset > self.size {
            return Err(Cause::BadSlot.into());
        }
        (self.offset, self.hung, self.progress) = (saved.offset, saved.hung != 0, saved.progress);
        work::transfer_launch(self.scratch, &self.progress, slot, |at, bytes| {
            memory.read(at, bytes)
        })?;
        Ok(saved.counters)
    }
}
