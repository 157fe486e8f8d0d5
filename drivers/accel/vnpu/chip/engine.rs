// SPDX-License-Identifier: GPL-2.0

//! The driver's side of one engine: its two slots, its reports and its doorbell.
//!
//! The slots and the reports are in a page that the driver shares with the engine;
//! `vnpu_hw::slot` describes the protocol. The chip can write anything to that page, so the driver
//! keeps its own record of each entry, and looks only at the report of the oldest.

use super::registers::Registers;
use crate::{
    clock::{Deadline, Span, Time},
    invariant::{self, OrWarn},
};
use accel::dma::{Block, Domain};
use core::mem::offset_of;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Relaxed},
        Arc,
    },
};
use vnpu_hw::{
    address::BusAddress,
    dump,
    regs::{engine::Doorbell, EngineIndex},
    slot::{
        stamp, Counters, EnginePage, Outcome, Report, Site, Slot, Stall, ENGINE_PAGE_SIZE,
        SITES_OFFSET, SLOTS,
    },
};
use zerocopy::FromZeros;

/// A page fault or a failure, as the chip has described it.
#[derive(Clone, Copy)]
pub(crate) struct Trap {
    /// A `vnpu_hw::slot::Cause`, or any other number.
    pub(crate) cause: u32,
    /// The device address of the access, or else of the command.
    pub(crate) address: u64,
    /// The device address of the command.
    pub(crate) command: u64,
    /// The kernel's thread that caused it, if one did.
    pub(crate) site: Site,
}

/// How an entry has ended.
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    /// The work is complete, and its results are visible.
    Done(Counters),
    /// It has stopped as it was asked to, at this command. Its state is in its save area.
    Stopped { command: u64 },
    /// It never started, and has touched nothing.
    Skipped,
    /// It needs a page that is not mapped. Its state is in its save area.
    Faulted(Trap),
    /// It cannot go on.
    Failed(Trap),
    /// The engine was halted in this command. The work has changed memory since its state was last
    /// saved, so running it again could give a wrong result.
    Lost { command: u64 },
    /// The chip has reported something that cannot be true.
    Nonsense,
}

impl Ending {
    /// A chip that could give an entry back whenever it liked could keep a fence from ever
    /// signalling, so that is accepted only if the entry `may_yield`.
    fn decode(report: &Report, may_yield: bool, site: impl FnOnce() -> Site) -> Self {
        let command = report.command;
        let trap = || Trap {
            cause: report.cause,
            address: report.address,
            command,
            site: site(),
        };
        match Outcome::decode(report.outcome) {
            Some(Outcome::Done) => Self::Done(report.counters),
            Some(Outcome::Stopped) if may_yield => Self::Stopped { command },
            Some(Outcome::Skipped) if may_yield => Self::Skipped,
            Some(Outcome::Faulted) => Self::Faulted(trap()),
            Some(Outcome::Failed) => Self::Failed(trap()),
            Some(Outcome::Stopped | Outcome::Skipped) | None => Self::Nonsense,
        }
    }

    /// The `outcome` of the `vnpu_retire` tracepoint.
    pub(crate) fn name(&self) -> &'static CStr {
        match self {
            Self::Done(_) => c"done",
            Self::Stopped { .. } => c"stopped",
            Self::Skipped | Self::Lost { .. } => c"skipped",
            Self::Faulted(_) => c"faulted",
            Self::Failed(_) | Self::Nonsense => c"failed",
        }
    }
}

/// An entry that has left its slot.
pub(crate) struct Ended<T> {
    pub(crate) work: T,
    pub(crate) ending: Ending,
    /// The engine time that the chip has reported, but no more than the entry was in its slot for.
    pub(crate) used: Span,
    /// The same, without the time for which the machine was paused.
    pub(crate) charged: Span,
}

/// One stay of some work in a slot.
#[derive(Clone, Copy)]
pub(crate) struct Entry<T> {
    work: T,
    /// The root of the page tables that it uses, or `None` for a run list, which may use any.
    root: Option<BusAddress>,
    /// Entries are numbered in order, and the number decides the slot. It wraps.
    number: u16,
    /// The chip skips it unless the entry before it succeeds.
    follows: bool,
    queued_at: Time,
    /// When it was first asked to stop.
    stop_at: Option<Time>,
}

impl<T> Entry<T> {
    pub(crate) fn work(&self) -> &T {
        &self.work
    }

    pub(crate) fn queued_at(&self) -> Time {
        self.queued_at
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stop_at.is_some()
    }

    fn slot(&self) -> usize {
        usize::from(self.number) % SLOTS
    }

    fn set_stop_bit(&self, doorbell: &mut Doorbell, stop: bool) {
        if let Some(bit) = doorbell.stop.get_mut(self.slot()) {
            *bit = stop;
        }
    }

    /// Where this entry's element is in the shared page, in the array of `E` at offset `array`.
    fn element<E>(&self, array: usize) -> usize {
        array.wrapping_add(self.slot().wrapping_mul(size_of::<E>()))
    }

    /// Where the field at offset `field` of this entry's report is in the shared page.
    fn report(&self, field: usize) -> usize {
        (self.element::<Report>(offset_of!(EnginePage, reports))).wrapping_add(field)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Health {
    Working,
    Resetting {
        deadline: Deadline,
    },
    /// Only a reset of the whole chip can help it.
    Broken,
    /// It has been reset or cut off from memory, so it will never report the entries that it has.
    Halted,
}

/// One engine, whose entries each carry a `T`.
///
/// # Invariants
///
/// `entries` has the entries that have not ended, oldest first, with no gap. Their numbers are
/// consecutive, and that of the newest is `doorbell.newest`.
pub(crate) struct Engine<T> {
    index: EngineIndex,
    /// An [`EnginePage`].
    page: Block,
    entries: [Option<Entry<T>>; SLOTS],
    /// When the oldest entry became the oldest.
    since: Time,
    doorbell: Doorbell,
    /// `doorbell` has changed since it was last written.
    must_ring: bool,
    /// The serial number of the last stall that has been handled.
    last_stall: u64,
    health: Health,
    /// The link has failed, so no report of an entry's end counts until the engine is restarted.
    distrusted: bool,
}

impl<T: Copy> Engine<T> {
    pub(super) fn new(index: EngineIndex, dma: &Arc<Domain>) -> Result<Self> {
        Ok(Self {
            index,
            page: dma.alloc(ENGINE_PAGE_SIZE)?,
            entries: [None; SLOTS],
            since: Time::default(),
            doorbell: Doorbell::default(),
            must_ring: false,
            last_stall: 0,
            health: Health::Halted,
            distrusted: false,
        })
    }

    pub(crate) fn index(&self) -> EngineIndex {
        self.index
    }

    /// The entries that have not ended, oldest first.
    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry<T>> {
        self.entries.iter().flatten()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.entries[0].is_none()
    }

    /// The work of the oldest entry.
    pub(crate) fn oldest(&self) -> Option<&T> {
        Some(&self.entries[0].as_ref()?.work)
    }

    /// When the oldest entry became the oldest. Its engine time counts from here.
    pub(crate) fn since(&self) -> Time {
        self.since
    }

    /// Since when the oldest entry could have obeyed a request to stop, if it has had one.
    pub(crate) fn stopping_since(&self) -> Option<Time> {
        Some(self.entries[0].as_ref()?.stop_at?.max(self.since))
    }

    /// The device address of the oldest entry's current command, if the chip has started it.
    pub(crate) fn current_command(&self) -> Option<u64> {
        Some(self.report(offset_of!(Report, started))?.command)
    }

    /// The health's name in debugfs.
    pub(crate) fn health_name(&self) -> &'static str {
        match self.health {
            Health::Working => "working",
            Health::Resetting { .. } => "resetting",
            Health::Broken => "broken",
            Health::Halted => "halted",
        }
    }

    pub(super) fn health(&self) -> Health {
        self.health
    }

    pub(super) fn set_health(&mut self, health: Health) {
        self.health = health;
    }

    /// Stops believing the engine's reports, as a link error may have corrupted its work. Once the
    /// caller has halted the engine, each entry that had started ends as [`Ending::Lost`].
    pub(super) fn distrust(&mut self) {
        self.distrusted = true;
    }

    pub(super) fn is_distrusted(&self) -> bool {
        self.distrusted
    }

    /// Whether a reset of the chip need not wait for this engine, because it has no entry that
    /// could still stop and save its state.
    pub(super) fn is_drained(&self) -> bool {
        self.is_idle() || self.health != Health::Working
    }

    /// Whether its TLB may hold translations from the page tables at `root`.
    pub(super) fn may_use(&self, root: BusAddress) -> bool {
        (self.entries()).any(|entry| entry.root.is_none_or(|own| own == root))
    }

    /// Sets the engine up again if it is halted, and its lost entries have been taken.
    pub(super) fn restart(&mut self, registers: &Registers) {
        if self.health == Health::Halted && self.is_idle() {
            self.page.clear();
            self.doorbell = Doorbell::default();
            self.must_ring = false;
            self.last_stall = 0;
            self.health = Health::Working;
            self.distrusted = false;
            registers.set_engine_page(self.index, BusAddress(self.page.address()));
        }
    }

    /// Fills the next slot, which must be free.
    pub(super) fn push(&mut self, now: Time, work: T, slot: &Slot) {
        if self.is_idle() {
            self.since = now;
            // An idle engine cannot be stalled, so a stall that the chip still reports is stale.
            // Remember its serial number, so that it is not taken for the new entry's.
            self.last_stall = self.load(offset_of!(EnginePage, stall.serial));
        }
        let Some(vacant) = self.entries.iter_mut().find(|entry| entry.is_none()) else {
            return invariant::broken("the policy fills only free slots");
        };
        self.doorbell.newest = self.doorbell.newest.wrapping_add(1);
        let entry = vacant.insert(Entry {
            work,
            root: (slot.flags & Slot::RUN_LIST == 0).then_some(BusAddress(slot.root)),
            number: self.doorbell.newest,
            follows: slot.flags & Slot::FOLLOWS != 0,
            queued_at: now,
            stop_at: None,
        });
        // Clear the slot's stop bit. If it is still set, it was meant for the slot's previous
        // entry, which ended before the doorbell was written.
        entry.set_stop_bit(&mut self.doorbell, false);
        self.must_ring = true;
        // Clear the slot's old report. Entry numbers wrap at 16 bits, so a stale stamp could
        // otherwise pass for this entry's.
        for stamp in [offset_of!(Report, started), offset_of!(Report, ended)] {
            if let Some(word) = self.page.words().get(entry.report(stamp) / 8) {
                word.store(0, Relaxed);
            }
        }
        let offset = entry.element::<Slot>(offset_of!(EnginePage, slots));
        (self.page.write(offset, slot).ok()).or_warn("a slot lies inside the engine's page");
    }

    /// Asks an entry to stop. The oldest has `position` 0.
    pub(super) fn stop(&mut self, now: Time, position: usize) {
        let entry = self.entries.get_mut(position).and_then(Option::as_mut);
        if let Some(entry) = entry.or_warn("the policy stops only entries that exist") {
            entry.stop_at.get_or_insert(now);
            entry.set_stop_bit(&mut self.doorbell, true);
            self.must_ring = true;
        }
    }

    /// Tells the chip of each `push` and `stop` since the last time, with one register write.
    #[inline]
    pub(super) fn ring(&mut self, registers: &Registers) {
        if core::mem::take(&mut self.must_ring) && self.health == Health::Working {
            registers.ring(self.index, self.doorbell);
            self.doorbell.stop = [false; SLOTS];
        }
    }

    /// Takes the oldest entry out if the chip has reported its end, or never will.
    #[inline]
    pub(super) fn take_ended(&mut self, now: Time) -> Option<Ended<T>> {
        let entry = self.entries[0].as_ref()?;
        let report = self.report(offset_of!(Report, ended));
        let (ending, claimed) = match report.filter(|_| !self.distrusted) {
            Some(report) => (
                Ending::decode(&report, entry.is_stopping() || entry.follows, || {
                    self.site(entry)
                }),
                Span::from_nanos(report.end_time.saturating_sub(report.start_time)),
            ),
            None if self.health != Health::Halted => return None,
            None => match self.current_command() {
                Some(command) => (Ending::Lost { command }, now.since(self.since)),
                None => (Ending::Skipped, Span::ZERO),
            },
        };
        let ended = Ended {
            work: entry.work,
            ending,
            used: claimed.min(now.since(entry.queued_at)),
            charged: claimed.min(now.steady_since(entry.queued_at)),
        };
        // Consume any stall of this entry, or it would match a later one when the numbers wrap.
        self.take_stall();
        self.since = now;
        self.entries[0] = self.entries[1].take();
        Some(ended)
    }

    /// The page fault that the oldest entry has stalled on. Each is returned once.
    #[inline]
    pub(super) fn take_stall(&mut self) -> Option<(T, Trap)> {
        let entry = self.entries[0].as_ref()?;
        let serial = self.load(offset_of!(EnginePage, stall.serial));
        if serial == self.last_stall {
            return None;
        }
        let stall: Stall = self.page.read(offset_of!(EnginePage, stall)).ok()?;
        // The chip may be in the second entry already. That stall is taken when the first entry
        // has been retired.
        if stall.entry != u32::from(entry.number) {
            return None;
        }
        self.last_stall = serial;
        let trap = Trap {
            cause: stall.cause,
            address: stall.address,
            command: self.current_command().unwrap_or(0),
            site: self.site(entry),
        };
        Some((entry.work, trap))
    }

    /// The kernel's thread that the chip names for the fault or failure of `entry`.
    #[cold]
    fn site(&self, entry: &Entry<T>) -> Site {
        let offset = entry.element::<Site>(SITES_OFFSET);
        self.page.read(offset).unwrap_or_default()
    }

    /// The engine's part of a dump.
    pub(super) fn capture(&self) -> dump::Engine {
        let mut copy = dump::Engine::new_zeroed();
        copy.oldest = self.entries().next().map_or(0, |entry| entry.number.into());
        copy.entries = self.entries().count() as u32;
        (self.page.read_bytes(0, copy.page.as_mut_bytes()).ok())
            .or_warn("the engine's page is as large as its copy");
        copy
    }

    /// Reads the word at `offset` of the shared page, before anything that is read after it.
    fn load(&self, offset: usize) -> u64 {
        let word = self.page.words().get(offset / 8);
        word.map_or(0, |word| word.load(Acquire))
    }

    /// The oldest entry's report, if the chip has stamped the field at offset `stamped` of it.
    #[inline]
    fn report(&self, stamped: usize) -> Option<Report> {
        let entry = self.entries[0].as_ref()?;
        if self.load(entry.report(stamped)) != stamp(entry.number) {
            return None;
        }
        self.page.read(entry.report(0)).ok()
    }
}
