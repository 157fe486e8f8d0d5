// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One engine's thread: it takes entries from its slots, runs them tile by tile, and reports.
//!
//! Between any two tiles it looks at the registers, for a reset, an invalidation or a request to
//! stop. It never sleeps itself: when it has nothing to do it tells its host what to wait for.

mod chooser;
mod monitor;
mod nonsense;
mod run_list;

use self::{chooser::Chooser, nonsense::Nonsense, run_list::RunList};
use crate::{
    cache::Cache,
    chip::{Chip, EngineRegisters},
    job::Job,
    mmu::{Mmu, Space, Tlb},
    port::{Port, PortState, Staged, Trap},
    work::{self, Flow},
    Host, Memory, Stray,
};
use core::{
    mem::{offset_of, take},
    ops::Range,
};
use vnpu_hw::{
    address::{BusAddress, Location, PAGE_SIZE},
    regs::{EngineIndex, EngineKind, ERROR_LINK},
    settings::{self, Fault, Preempt, Settings},
    slot::{
        stamp, Cause, Counters, EnginePage, Injection, Outcome, Report, Site, Slot, Stall,
        SITES_OFFSET, SLOTS,
    },
    thermal::THROTTLE_FACTOR,
};
use zerocopy::{FromBytes, IntoBytes};

/// The alignment of scratch memory.
const ALIGNMENT: usize = 64;

/// How long, in nanoseconds, the interrupt of a stopped entry is held back while the next one runs.
/// That is often an urgent, short job, whose waiter would otherwise be behind one more interrupt.
const HOLD_INTERRUPT: u64 = 300_000;

/// An entry that is done in less than this many nanoseconds is shorter than its interrupt. So that
/// is held back for as long again, to be shared if the next entry is as short.
const SHORT_ENTRY: u64 = 10_000;

/// The lengths, in nanoseconds, of a throttled engine's pauses. A host cannot time a shorter one,
/// and a longer one would hold up a request to stop.
const PAUSES: Range<u64> = 1_000_000..100_000_000;

/// When to call [`Engine::run`] again. Sooner does no harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// After [`Host::wake`].
    Wake,
    /// After [`Host::wake`], or when [`Host::now`] reaches this.
    Until(u64),
    /// Never: the chip has been stopped.
    Stopped,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    Running,
    /// The next tile is done at this time, because of an injected fault or of throttling.
    Slowed(u64),
    /// On a page fault, until the count of retries is no longer this.
    Stalled(u32),
}

/// One engine. A host calls [`Engine::run`] from a thread of its own.
pub struct Engine<'a> {
    chip: &'a Chip,
    index: EngineIndex,
    registers: &'a EngineRegisters,
    port: PortState<'a>,
    job: Job<'a>,
    list: RunList<'a>,
    state: State,
    /// The resets and invalidations that have been acted on.
    resets: u32,
    invalidations: u32,
    /// The number of the entry that is running, or that ran last.
    number: u16,
    /// When it began.
    start_time: u64,
    page: BusAddress,
    slot: Slot,
    injection: Option<Injection>,
    /// Whether the entry before ended as [`Outcome::Done`].
    last_done: bool,
    /// Whether the bus has refused dirty data of this entry.
    lost_data: bool,
    stalls: u64,
    /// When an interrupt that is held back must be raised.
    interrupt_due: Option<u64>,
    /// The interrupts that an injected storm has yet to raise.
    storm: u64,
    /// How long the engine must pause, to make up for its work while the chip was too hot.
    pause_owed: u64,
}

pub(crate) fn storage_size(kind: EngineKind, settings: &Settings) -> usize {
    let cache = if has_cache(kind, settings) {
        size_of::<Cache>()
    } else {
        0
    };
    let staged = work::staged_writes(kind) * size_of::<Staged>();
    ALIGNMENT + work::scratch_size(kind) + size_of::<Tlb>() + staged + cache + Chooser::STORAGE_SIZE
}

fn has_cache(kind: EngineKind, settings: &Settings) -> bool {
    !settings.coherent && kind != EngineKind::Paging
}

impl<'a> Engine<'a> {
    /// Engine `index` of `chip`. `None` if there is none, or `storage` is less than
    /// [`Chip::storage_size`]. `storage` must be zeroed.
    ///
    /// # Safety
    ///
    /// `storage` may not be read after the engine has gone: parts of it are then uninitialised.
    pub unsafe fn new(chip: &'a Chip, index: EngineIndex, storage: &'a mut [u8]) -> Option<Self> {
        let kind = chip.settings().kind(index)?;
        let skip = storage.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        let (scratch, rest) = storage
            .get_mut(skip..)?
            .split_at_mut_checked(work::scratch_size(kind))?;
        let (tlb, rest) = Tlb::mut_from_prefix(rest).ok()?;
        let (staged, rest) =
            <[Staged]>::mut_from_prefix_with_elems(rest, work::staged_writes(kind)).ok()?;
        let (rest, choices) = rest.split_at_mut(rest.len().checked_sub(Chooser::STORAGE_SIZE)?);
        let chooser = match chip.settings().hw_sched {
            // SAFETY: The caller does not read the storage again.
            true => Some(unsafe { Chooser::new(choices) }?),
            false => None,
        };
        let cache = if has_cache(kind, chip.settings()) {
            Some(Cache::mut_from_prefix(rest).ok()?.0)
        } else {
            None
        };
        Some(Self {
            chip,
            index,
            registers: chip.engine(index)?,
            port: PortState {
                mmu: Mmu::new(tlb),
                errors: &chip.errors,
                cache,
                staged,
                counters: Counters::default(),
                signalled: false,
            },
            job: Job::new(kind, scratch),
            list: RunList::new(chooser),
            state: State::Idle,
            resets: 0,
            invalidations: 0,
            number: 0,
            start_time: 0,
            page: BusAddress(0),
            slot: Slot::default(),
            injection: None,
            last_done: true,
            lost_data: false,
            stalls: 0,
            interrupt_due: None,
            storm: 0,
            pause_owed: 0,
        })
    }

    /// Works until there is something to wait for.
    pub fn run(&mut self, host: &impl Host) -> Wait {
        let wait = self.work(host);
        if self.interrupt_due.take().is_some() {
            host.interrupt();
        }
        if let Some(left) = self.storm.checked_sub(1) {
            self.storm = left;
            host.interrupt();
            host.relax();
            return Wait::Until(host.now());
        }
        wait
    }

    fn work(&mut self, host: &impl Host) -> Wait {
        loop {
            if self
                .interrupt_due
                .take_if(|due| self.state != State::Idle && host.now() >= *due)
                .is_some()
            {
                host.interrupt();
            }
            if self.chip.is_stopped() {
                self.reset(host, self.registers.orders().resets);
                return Wait::Stopped;
            }
            let orders = self.registers.orders();
            if orders.resets != self.resets {
                self.reset(host, orders.resets);
            }
            if self.chip.invalidations() != self.invalidations {
                self.invalidate(host);
            }
            match self.state {
                State::Idle
                    if orders.doorbell.newest == self.number || self.registers.is_broken() =>
                {
                    return self.rest(host)
                }
                State::Idle => self.start(host),
                State::Stalled(_) if self.stop_is_asked() => self.end(host, Outcome::Stopped, None),
                State::Stalled(retries) if retries == self.registers.retries() => {
                    return Wait::Wake
                }
                State::Running if self.injection == Some(Injection::Slow) => {
                    let delay = self.slot.argument.saturating_mul(1000);
                    self.state = State::Slowed(host.now().saturating_add(delay));
                }
                State::Running if self.pause_owed >= PAUSES.start => {
                    let pause = take(&mut self.pause_owed).min(PAUSES.end);
                    self.state = State::Slowed(host.now().saturating_add(pause));
                }
                State::Slowed(until) if host.now() < until => return Wait::Until(until),
                State::Running | State::Slowed(_) | State::Stalled(_) => {
                    self.state = State::Running;
                    let throttled_since = self.chip.is_hot().then(|| host.now());
                    let wait = match self.list.is_active() {
                        true => self.step_list(host),
                        false => self.step(host),
                    };
                    if let Some(since) = throttled_since {
                        let worked = host.now().saturating_sub(since).min(PAUSES.end);
                        let owed = worked * u64::from(THROTTLE_FACTOR - 1);
                        self.pause_owed = self.pause_owed.saturating_add(owed);
                    }
                    if let Some(wait) = wait {
                        return wait;
                    }
                    host.relax();
                }
            }
        }
    }

    fn reset(&mut self, host: &impl Host, resets: u32) {
        self.registers.load.set_busy(host.now(), false);
        (self.state, self.resets, self.number, self.last_done) = (State::Idle, resets, 0, true);
        self.storm = 0;
        self.list.clear();
        if let Some(cache) = &mut self.port.cache {
            cache.clear();
        }
        self.acknowledge();
        self.registers.finish_reset(resets);
    }

    fn invalidate(&mut self, host: &impl Host) {
        self.invalidations = self.chip.invalidations();
        self.port.mmu.invalidate();
        if self.port.is_dirty() && self.port.flush(&mut host.memory()).is_err() {
            self.chip.count_stray();
            self.lost_data = true;
        }
        // The pages that were taken away may come back with other contents, unknown to the job.
        if self.state != State::Idle {
            self.port.invalidate_cache();
        }
        self.acknowledge();
    }

    #[inline]
    fn acknowledge(&self) {
        let holds = self.state != State::Idle || self.port.is_dirty();
        self.registers
            .acknowledge(holds.then_some(self.invalidations));
    }

    #[inline]
    fn slot_index(&self) -> usize {
        usize::from(self.number) % SLOTS
    }

    #[inline]
    fn stop_is_asked(&self) -> bool {
        self.registers.orders().doorbell.stop[self.slot_index()]
    }

    #[inline]
    fn in_page(&self, offset: usize) -> Location {
        Location::System(self.page).offset(offset as u64)
    }

    /// Where the field at `offset` of the current entry's report is.
    #[inline]
    fn in_report(&self, offset: usize) -> Location {
        let report = offset_of!(EnginePage, reports) + self.slot_index() * size_of::<Report>();
        self.in_page(report + offset)
    }

    fn start(&mut self, host: &impl Host) {
        self.number = self.number.wrapping_add(1);
        self.start_time = host.now();
        self.registers.load.set_busy(self.start_time, true);
        self.page = self.registers.page();
        self.port.counters = Counters::default();
        (self.state, self.injection, self.lost_data) = (State::Running, None, false);
        // From here on invalidations wait for this engine. Those before need not, because it has
        // yet to read a page table.
        self.acknowledge();
        let begun = self.begin(&mut host.memory());
        match begun {
            Ok(None) => (),
            Ok(Some(outcome)) => self.end(host, outcome, None),
            Err(trap) => self.end(host, Outcome::Failed, Some(trap)),
        }
    }

    /// Reads the slot and readies its job. Returns how the entry ends, if it does at once.
    fn begin(&mut self, memory: &mut impl Memory) -> Result<Option<Outcome>, Trap> {
        let slot = offset_of!(EnginePage, slots) + self.slot_index() * size_of::<Slot>();
        memory.read(self.in_page(slot), self.slot.as_mut_bytes())?;
        let slot = &self.slot;
        self.job.start(slot);
        if self.stop_is_asked() || (slot.flags & Slot::FOLLOWS != 0 && !self.last_done) {
            return Ok(Some(Outcome::Skipped));
        }
        const { assert!(offset_of!(Report, command) == offset_of!(Report, start_time) + 8) };
        memory.write(
            self.in_report(offset_of!(Report, start_time)),
            [self.start_time, slot.commands].as_bytes(),
        )?;
        memory.store(
            self.in_report(offset_of!(Report, started)),
            stamp(self.number),
        )?;

        self.injection = Injection::decode(slot.injection);
        let flags = Slot::RESUME | Slot::FOLLOWS | Slot::FAULTING | Slot::RUN_LIST;
        let unknown = slot.flags & !flags != 0 || (slot.injection != 0 && self.injection.is_none());
        if unknown || slot.reserved != 0 || slot.root % PAGE_SIZE != 0 {
            return Err(Cause::BadSlot.into());
        }
        self.port.mmu.switch(match self.chip.settings().mmu {
            settings::Mmu::Device => Space::Tables(BusAddress(slot.root)),
            settings::Mmu::None => {
                let (base, pages) = self.chip.window();
                Space::Window { base, pages }
            }
        });
        // What an injected fault left dirty is not this job's, nor is a failure to write it.
        if self.port.flush(memory).is_err() {
            self.chip.count_stray();
        }
        if self.injection != Some(Injection::SkipInvalidate) {
            self.port.invalidate_cache();
        }
        if slot.flags & Slot::RUN_LIST != 0 {
            let settings = self.chip.settings();
            let able = settings.mmu == settings::Mmu::Device && settings.preempt == Preempt::Tile;
            if !able || self.job.kind() == EngineKind::Paging || self.injection.is_some() {
                return Err(Cause::BadSlot.into());
            }
            (self.list).begin(memory, self.start_time, self.chip.table(), slot.size)?;
            return Ok(None);
        }
        if slot.flags & Slot::RESUME != 0 {
            self.port.counters = self.job.restore(memory, slot)?;
            memory.store(
                self.in_report(offset_of!(Report, command)),
                self.job.command(),
            )?;
        }
        match self.injection {
            Some(Injection::InterruptStorm) => self.storm = slot.argument,
            Some(Injection::StrayDma) => {
                memory.store(Location::System(BusAddress(slot.argument & !7)), u64::MAX)?
            }
            _ => self.spoil_job()?,
        }
        Ok(self.job.is_done().then_some(Outcome::Done))
    }

    /// Hangs or fails the job or the ring entry that has just begun, if an injected fault says so.
    #[inline]
    fn spoil_job(&mut self) -> Result<(), Trap> {
        match self.injection {
            Some(Injection::Hang | Injection::IgnorePreemption) => self.job.hang(),
            Some(Injection::PageFault) => {
                return Err(Trap::at(Cause::ReadUnmapped, self.slot.commands))
            }
            Some(Injection::UnknownError) => return Err(Cause::BadSlot.into()),
            Some(Injection::LinkError) => {
                self.chip.errors.raise(ERROR_LINK);
                return Err(Cause::Link.into());
            }
            _ => (),
        }
        Ok(())
    }

    /// Does one tile of the job.
    #[inline]
    fn tile(&mut self, host: &impl Host) -> Result<Flow, Trap> {
        let (counters, command) = (self.port.counters, self.job.command());
        let flow = {
            let memory = &mut host.memory();
            let show = self.in_page(offset_of!(EnginePage, command));
            let flow = self.job.step(host, Port::new(memory, &mut self.port), show);
            if self.job.command() != command && !self.job.is_done() {
                // A refusal shows when the entry ends, in the same page.
                let _ = memory.store(
                    self.in_report(offset_of!(Report, command)),
                    self.job.command(),
                );
            }
            flow
        };
        if take(&mut self.port.signalled) {
            self.chip.announce(host);
        }
        // A tile that trapped will be done again, or never.
        flow.inspect_err(|_| self.port.counters = counters)
    }

    /// Does one tile, and acts on how it went.
    fn step(&mut self, host: &impl Host) -> Option<Wait> {
        let (wait, level) = match self.tile(host) {
            Ok(Flow::Done) if self.job.is_done() => {
                self.end(host, Outcome::Done, None);
                return None;
            }
            Ok(Flow::Done) => (None, Preempt::Command),
            Ok(Flow::More) => (None, Preempt::Tile),
            Ok(Flow::Poll(_)) if !self.chip.listen(self.index) => (None, Preempt::Tile),
            Ok(Flow::Poll(time)) => (Some(Wait::Until(time)), Preempt::Tile),
            Ok(Flow::Wait(wait)) => (Some(wait), Preempt::Tile),
            Err(trap) => {
                self.trap(host, trap);
                return None;
            }
        };
        let preempt = self.chip.settings().preempt;
        let deaf = self.injection == Some(Injection::IgnorePreemption)
            || self.job.kind() == EngineKind::Paging;
        if self.stop_is_asked() && !deaf && (preempt == Preempt::Tile || preempt == level) {
            self.end(host, Outcome::Stopped, None);
            return None;
        }
        wait
    }

    fn trap(&mut self, host: &impl Host, trap: Trap) {
        if self.slot.flags & Slot::FAULTING == 0 || !trap.is_page_fault() {
            return self.end(host, Outcome::Failed, Some(trap));
        }
        if self.chip.settings().fault == Fault::Switch {
            return self.end(host, Outcome::Faulted, Some(trap));
        }
        // The driver may only make a read-only page writable, and then need not invalidate.
        self.port.mmu.invalidate();
        self.state = State::Stalled(self.registers.retries());
        self.stalls = self.stalls.wrapping_add(1);
        let stall = Stall {
            serial: self.stalls,
            address: trap.address.unwrap_or_default(),
            cause: trap.cause as u32,
            entry: self.number.into(),
        };
        let (at, body) = (
            self.in_page(offset_of!(EnginePage, stall)),
            offset_of!(Stall, address),
        );
        let written = {
            let mut memory = host.memory();
            self.write_site(&mut memory, trap)
                .and_then(|()| memory.write(at.offset(body as u64), &stall.as_bytes()[body..]))
                .and_then(|()| memory.store(at, stall.serial))
        };
        match written {
            Ok(()) => host.interrupt(),
            Err(stray) => self.end(host, Outcome::Failed, Some(stray.into())),
        }
    }

    fn end(&mut self, host: &impl Host, mut outcome: Outcome, mut trap: Option<Trap>) {
        let now = {
            let memory = &mut host.memory();
            if let Err(failure) = self.leave(memory, outcome) {
                (outcome, trap) = (Outcome::Failed, Some(failure));
            }
            if trap.is_some_and(|trap| trap.cause == Cause::Bus) {
                self.chip.count_stray();
            }
            (self.state, self.last_done) = (State::Idle, outcome == Outcome::Done);
            self.list.clear();
            self.acknowledge();
            let now = host.now();
            self.registers.load.set_busy(now, false);
            if self.report(memory, now, outcome, trap).is_err() {
                self.chip.count_stray();
            }
            now
        };
        let has_next = self.registers.orders().doorbell.newest != self.number;
        if self.injection == Some(Injection::LoseInterrupt) {
            return;
        }
        let hold = match outcome {
            _ if !has_next || self.interrupt_due.is_some() => None,
            Outcome::Stopped => Some(HOLD_INTERRUPT),
            Outcome::Done if now.saturating_sub(self.start_time) < SHORT_ENTRY => Some(SHORT_ENTRY),
            _ => None,
        };
        self.interrupt_due = hold.map(|hold| now.saturating_add(hold));
        if self.interrupt_due.is_none() {
            host.interrupt();
        }
    }

    /// Puts into memory all that the job needs there once it is off the engine.
    fn leave(&mut self, memory: &mut impl Memory, outcome: Outcome) -> Result<(), Trap> {
        let skips = outcome == Outcome::Done && self.injection == Some(Injection::SkipFlush);
        if outcome != Outcome::Skipped && !skips {
            self.port.flush(memory)?;
        }
        if self.lost_data {
            return Err(Stray.into());
        }
        let is_job = self.slot.flags & Slot::RUN_LIST == 0;
        let goes_on = matches!(outcome, Outcome::Stopped | Outcome::Faulted);
        if is_job && (goes_on || outcome == Outcome::Done) {
            self.check_link()?;
        }
        if is_job && goes_on {
            self.job.save(memory, &self.slot, self.port.counters)?;
        }
        Ok(())
    }

    /// Fails a client's work once the link has failed under any engine, so that none succeeds
    /// before the driver has heard of that.
    #[inline]
    fn check_link(&self) -> Result<(), Trap> {
        match self.chip.errors.met() & ERROR_LINK != 0 && self.job.kind() != EngineKind::Paging {
            true => Err(Cause::Link.into()),
            false => Ok(()),
        }
    }

    /// Tells the driver which of a kernel's threads raised `trap`, if one did.
    #[cold]
    fn write_site(&mut self, memory: &mut impl Memory, trap: Trap) -> Result<(), Stray> {
        let at = self.in_page(SITES_OFFSET + self.slot_index() * size_of::<Site>());
        memory.write(at, self.job.site(trap).as_bytes())
    }

    fn report(
        &mut self,
        memory: &mut impl Memory,
        now: u64,
        outcome: Outcome,
        trap: Option<Trap>,
    ) -> Result<(), Stray> {
        if self.injection == Some(Injection::BadReport) {
            return self.report_nonsense(memory);
        }
        if let Some(trap) = trap {
            self.write_site(memory, trap)?;
        }
        let cause = match self.injection {
            Some(Injection::UnknownError) => self.slot.argument as u32,
            _ => trap.map_or(0, |trap| trap.cause as u32),
        };
        let report = Report {
            start_time: now,
            command: self.job.command(),
            end_time: now,
            outcome: outcome as u32,
            cause,
            address: trap.map_or(0, |trap| trap.address.unwrap_or(self.job.command())),
            counters: self.port.counters,
            ..Report::default()
        };
        let from = match outcome {
            Outcome::Skipped => offset_of!(Report, start_time),
            _ => offset_of!(Report, end_time),
        };
        memory.write(self.in_report(from), &report.as_bytes()[from..])?;
        memory.store(
            self.in_report(offset_of!(Report, ended)),
            stamp(self.number),
        )
    }

    /// Overwrites both reports and the stall. With an even seed the entry at least seems to end.
    #[cold]
    fn report_nonsense(&self, memory: &mut impl Memory) -> Result<(), Stray> {
        let (start, end) = (
            offset_of!(EnginePage, reports),
            offset_of!(EnginePage, command),
        );
        let seed = self.slot.argument;
        Nonsense::new(seed, self.number).fill(
            memory,
            self.in_page(start),
            end.saturating_sub(start),
        )?;
        match seed % 2 {
            0 => memory.store(
                self.in_report(offset_of!(Report, ended)),
                stamp(self.number),
            ),
            _ => Ok(()),
        }
    }
}
