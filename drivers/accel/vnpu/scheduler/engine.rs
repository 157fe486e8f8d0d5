// SPDX-License-Identifier: GPL-2.0

//! The driver's side of one engine: its two slots, its reports and its doorbell.
//!
//! The chip can write anything to the shared page, so the driver keeps its own record of each entry,
//! and looks only at the report of the oldest.

use super::job::Tenant;
use crate::bus::Bus;
use accel::dma::Block;
use core::mem::offset_of;
use kernel::{prelude::*, sync::atomic::Acquire};
use vnpu_hw::{
    address::BusAddress,
    regs::{
        engine::{self as reg, Doorbell},
        EngineIndex,
    },
    slot::{stamp, EnginePage, Report, Slot, Stall, SLOTS},
};

/// A job in a slot.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// Whose job it is. The paging engine's entries are the driver's own.
    pub(super) job: Option<Tenant>,
    /// The root of the page tables that it uses.
    root: BusAddress,
    number: u16,
    follows: bool,
    /// When it was put in the slot.
    pub(super) queued_at: u64,
    /// When it was asked to stop.
    pub(super) stop_at: Option<u64>,
}

impl Entry {
    /// Whether the chip has a reason to give it back unfinished.
    pub(super) fn may_yield(&self) -> bool {
        self.stop_at.is_some() || self.follows
    }

    /// Whether it may be using the page tables at `root`. A run list may use any.
    pub(super) fn may_use(&self, root: BusAddress) -> bool {
        self.root == root || self.job.is_some_and(|job| job.list != 0)
    }

    fn slot(&self) -> usize {
        usize::from(self.number) % SLOTS
    }

    fn ask_to_stop(&self, doorbell: &mut Doorbell, stop: bool) {
        if let Some(request) = doorbell.stop.get_mut(self.slot()) {
            *request = stop;
        }
    }

    /// The offset in the page of its own `T`, in the array at `array`.
    fn offset<T>(&self, array: usize) -> usize {
        array.wrapping_add(self.slot().wrapping_mul(size_of::<T>()))
    }

    /// The offset in the page of the field at `field` of its report.
    fn report(&self, field: usize) -> usize {
        (self.offset::<Report>(offset_of!(EnginePage, reports))).wrapping_add(field)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Health {
    Working,
    Resetting {
        deadline: u64,
    },
    /// Its reset failed, so only that of the whole chip can help.
    Broken,
}

pub(super) struct Engine {
    index: EngineIndex,
    page: Block,
    /// The unfinished entries, oldest first.
    entries: [Option<Entry>; SLOTS],
    /// When the oldest entry became the oldest: its engine time counts from here.
    pub(super) since: u64,
    /// How much of that time has been booked for monitors.
    pub(super) booked: u64,
    doorbell: Doorbell,
    /// `doorbell` has news for the chip.
    must_ring: bool,
    /// The last stall that has been handled.
    stall: u64,
    pub(super) health: Health,
}

impl Engine {
    pub(super) fn new(index: EngineIndex, bus: &dyn Bus) -> Result<Self> {
        Ok(Self {
            index,
            page: bus.dma().alloc(size_of::<EnginePage>())?,
            entries: [None; SLOTS],
            since: 0,
            booked: 0,
            doorbell: Doorbell::default(),
            must_ring: false,
            stall: 0,
            health: Health::Working,
        })
    }

    /// The offset of one of the engine's registers.
    pub(super) fn register(&self, register: usize) -> usize {
        reg::offset(self.index, register)
    }

    /// Sets up an engine that has just been reset or given power, and has no entries.
    pub(super) fn start(&mut self, bus: &dyn Bus) {
        self.page.clear();
        self.doorbell = Doorbell::default();
        self.must_ring = false;
        self.stall = 0;
        self.health = Health::Working;
        let address = self.page.address();
        bus.write(self.register(reg::PAGE_LOW), address as u32);
        bus.write(self.register(reg::PAGE_HIGH), (address >> 32) as u32);
    }

    fn oldest(&self) -> Option<Entry> {
        self.entries[0]
    }

    /// The job of the oldest entry.
    pub(super) fn tenant(&self) -> Option<Tenant> {
        self.entries[0].as_ref()?.job
    }

    /// When the oldest entry's job will have used up its budget.
    pub(super) fn budget_ends(&self) -> Option<u64> {
        let job = self.entries[0].as_ref()?.job.as_ref()?;
        let left = job.allowance.budget?.saturating_sub(job.used);
        Some(self.since.saturating_add(left))
    }

    /// The same, if the chip never starts it. It has used no engine time, but cannot wait for ever.
    pub(super) fn grace_ends(&self) -> Option<u64> {
        let patience = self.tenant()?.allowance.patience;
        Some(self.budget_ends()?.saturating_add(patience))
    }

    /// When the oldest entry must have stopped, if it has been asked to.
    pub(super) fn patience_ends(&self) -> Option<u64> {
        let entry = self.entries[0].as_ref()?;
        let asked = entry.stop_at?.max(self.since);
        Some(asked.saturating_add(entry.job?.allowance.patience))
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().flatten()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.entries[0].is_none()
    }

    /// Fills the next slot. The policy sees to it that one is free.
    pub(super) fn push(&mut self, now: u64, job: Option<Tenant>, slot: &Slot) {
        if self.is_idle() {
            self.since = now;
            // No stall is true of an engine with no entry.
            self.stall = self.load(offset_of!(EnginePage, stall.serial));
        }
        let Some(vacant) = self.entries.iter_mut().find(|entry| entry.is_none()) else {
            return;
        };
        self.doorbell.newest = self.doorbell.newest.wrapping_add(1);
        let entry = vacant.insert(Entry {
            job,
            root: BusAddress(slot.root),
            number: self.doorbell.newest,
            follows: slot.flags & Slot::FOLLOWS != 0,
            queued_at: now,
            stop_at: None,
        });
        // A request that has not been rung yet was for the slot's last entry.
        entry.ask_to_stop(&mut self.doorbell, false);
        self.must_ring = true;
        // A skipped entry leaves `started` alone, the numbers come round again, and a chip that lies
        // may have left this very one there.
        for stamp in [offset_of!(Report, started), offset_of!(Report, ended)] {
            if let Some(word) = self.page.words().get(Self::word(entry.report(stamp))) {
                word.store(0, kernel::sync::atomic::Relaxed);
            }
        }
        let offset = entry.offset::<Slot>(offset_of!(EnginePage, slots));
        // The offset is inside the page.
        let _ = self.page.write(offset, slot);
    }

    /// Asks the entry at `position` to stop, where the oldest has 0.
    pub(super) fn stop(&mut self, now: u64, position: usize) {
        if let Some(Some(entry)) = self.entries.get_mut(position) {
            entry.stop_at.get_or_insert(now);
            entry.ask_to_stop(&mut self.doorbell, true);
            self.must_ring = true;
        }
    }

    /// Tells the chip of all `push` and `stop` since the last time, with one register write.
    pub(super) fn ring(&mut self, bus: &dyn Bus) {
        if core::mem::take(&mut self.must_ring) && self.health == Health::Working {
            bus.write(self.register(reg::DOORBELL), self.doorbell.encode());
            self.doorbell.stop = [false; SLOTS];
        }
    }

    fn word(offset: usize) -> usize {
        offset / 8
    }

    fn load(&self, offset: usize) -> u64 {
        let word = self.page.words().get(Self::word(offset));
        word.map_or(0, |word| word.load(Acquire))
    }

    /// The oldest entry's report so far, if the chip has begun to run it.
    pub(super) fn progress(&self) -> Option<Report> {
        self.report_with(offset_of!(Report, started))
    }

    /// The oldest entry's report, if the entry has ended.
    pub(super) fn result(&self) -> Option<Report> {
        self.report_with(offset_of!(Report, ended))
    }

    fn report_with(&self, stamped: usize) -> Option<Report> {
        let entry = self.entries[0].as_ref()?;
        let valid = self.load(entry.report(stamped)) == stamp(entry.number);
        valid.then(|| self.page.read(entry.report(0)).ok())?
    }

    /// Forgets the oldest entry, which has ended or has been lost in a reset.
    pub(super) fn pop(&mut self, now: u64) -> Option<Entry> {
        // A stall that it leaves behind must not be taken for that of a later entry of its number.
        self.take_stall();
        self.since = now;
        self.booked = 0;
        let second = self.entries[1].take();
        core::mem::replace(&mut self.entries[0], second)
    }

    /// The page fault that the oldest entry has stalled on, once.
    pub(super) fn take_stall(&mut self) -> Option<Stall> {
        let offset = offset_of!(EnginePage, stall);
        let serial = self.load(offset_of!(EnginePage, stall.serial));
        if serial == self.stall {
            return None;
        }
        let stall: Stall = self.page.read(offset).ok()?;
        // It may be the next entry's, whose turn comes with the interrupt that is on its way.
        (stall.entry == u32::from(self.oldest()?.number)).then(|| {
            self.stall = serial;
            stall
        })
    }

    /// Writes the engine's part of a dump.
    pub(super) fn capture(&self, dump: &mut vnpu_hw::dump::Engine) {
        dump.oldest = self.oldest().map_or(0, |entry| entry.number.into());
        dump.entries = self.entries().count() as u32;
        // The page is as large as its copy.
        let _ = self.page.read_bytes(0, dump.page.as_mut_bytes());
    }
}
