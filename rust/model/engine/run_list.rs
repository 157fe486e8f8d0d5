// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An entry that is a run list: the engine takes its work from the rings of user queues.
//!
//! A queue leaves the engine, with its state in its own save area, whenever it cannot go on: its
//! ring is empty, or it waits for a value or for a page. So no queue can hold up another.

use super::{chooser::Chooser, nonsense::Nonsense, Engine, State, Wait};
use crate::{
    mmu::Space,
    port::{Port, Trap},
    work::Flow,
    Host, Memory, Stray,
};
use core::{
    mem::offset_of,
    sync::atomic::{fence, Ordering::SeqCst},
};
use vnpu_hw::{
    address::{BusAddress, Location, PAGE_SIZE},
    queue::{
        members, record_offset, DoorbellPage, Progress, QueueState, Record, RingEntry, Table,
        INTERRUPT_PERIOD, MAX_QUEUES,
    },
    slot::{Cause, Injection, Outcome, Slot},
};
use zerocopy::IntoBytes;

/// How often, in nanoseconds, the other queues' doorbells are looked at while one runs.
const SCAN_PERIOD: u64 = 50_000;
/// How often the record of a queue that waits, alone in its run list, is brought up to date.
const LONE_PERIOD: u64 = 10_000_000;
/// How often a blocked queue is tried while others run.
const RETRY_PERIOD: u64 = 500_000;
/// How long an engine whose host polls looks at empty rings before it ends the entry.
const LINGER: u64 = 500_000;

/// One record of the table.
#[derive(Clone, Copy)]
pub(super) struct Place(Location);

impl Place {
    pub(super) fn new(table: BusAddress, index: usize) -> Self {
        Self(Location::System(table).offset(record_offset(index) as u64))
    }

    fn field(self, offset: usize) -> Location {
        self.0.offset(offset as u64)
    }

    pub(super) fn state_word(self) -> Location {
        self.field(offset_of!(Record, state))
    }

    pub(super) fn state(self, memory: &mut impl Memory) -> Result<Option<QueueState>, Stray> {
        let code = u32::try_from(memory.load(self.state_word())?);
        Ok(code.ok().and_then(QueueState::decode))
    }

    fn read(self, memory: &mut impl Memory) -> Result<Record, Stray> {
        let mut record = Record::default();
        memory.read(self.0, record.as_mut_bytes())?;
        Ok(record)
    }

    pub(super) fn doorbell(self, memory: &mut impl Memory) -> Result<Doorbell, Stray> {
        let address = memory.load(self.field(offset_of!(Record, setup.doorbell)))?;
        Ok(Doorbell::at(address))
    }
}

/// A queue's [`DoorbellPage`].
#[derive(Clone, Copy)]
pub(super) struct Doorbell(Location);

impl Doorbell {
    const PUT: u64 = offset_of!(DoorbellPage, put) as u64;
    const WAITERS: u64 = offset_of!(DoorbellPage, waiters) as u64;
    const WAKE_AT: u64 = offset_of!(DoorbellPage, wake_at) as u64;
    const GET: u64 = offset_of!(DoorbellPage, get) as u64;
    const ASLEEP: u64 = offset_of!(DoorbellPage, asleep) as u64;

    fn at(address: u64) -> Self {
        Self(Location::System(BusAddress(address & !(PAGE_SIZE - 1))))
    }

    fn load(self, memory: &mut impl Memory, word: u64) -> Result<u64, Stray> {
        memory.load(self.0.offset(word))
    }

    /// Stores a word, before any later load. The process does likewise, so one sees the other.
    fn publish(self, memory: &mut impl Memory, word: u64, value: u64) -> Result<(), Stray> {
        memory.store(self.0.offset(word), value)?;
        fence(SeqCst);
        Ok(())
    }

    pub(super) fn has_rung(self, memory: &mut impl Memory) -> Result<bool, Stray> {
        Ok(self.load(memory, Self::PUT)? != self.load(memory, Self::GET)?)
    }
}

/// The queue that is on the engine.
struct Guest {
    index: usize,
    /// A copy, whose `progress` is written back.
    record: Record,
    get: u64,
    /// Whether the engine's job is `record.progress.entry`.
    in_entry: bool,
    arrived: u64,
    /// Until when its time is in `record.progress`.
    counted: u64,
}

/// What an engine keeps for run lists.
pub(super) struct RunList<'a> {
    /// Only with `hw_sched=1`.
    chooser: Option<Chooser<'a>>,
    /// The records in the current entry. None if that is an ordinary job.
    members: u64,
    table: BusAddress,
    /// Those of them that could run when they were last looked at, and those that were blocked.
    ready: u64,
    blocked: u64,
    guest: Option<Guest>,
    scan_at: u64,
    retry_at: u64,
    /// When a queue last left the engine.
    vacated: u64,
    /// When waiters are next told of complete entries, if there is one that they have not heard of.
    announce_at: Option<u64>,
    /// When they were last told.
    announced: u64,
}

impl<'a> RunList<'a> {
    pub(super) fn new(chooser: Option<Chooser<'a>>) -> Self {
        Self {
            chooser,
            members: 0,
            table: BusAddress(0),
            ready: 0,
            blocked: 0,
            guest: None,
            scan_at: 0,
            retry_at: 0,
            vacated: 0,
            announce_at: None,
            announced: 0,
        }
    }

    #[inline]
    pub(super) fn is_active(&self) -> bool {
        self.members != 0
    }

    /// Forgets the entry, whether it has ended or is lost.
    #[inline]
    pub(super) fn clear(&mut self) {
        (self.members, self.guest, self.announce_at) = (0, None, None);
    }

    pub(super) fn begin(
        &mut self,
        memory: &mut impl Memory,
        now: u64,
        table: BusAddress,
        list: u64,
    ) -> Result<(), Trap> {
        let most = self.chooser.as_ref().map_or(1, |_| MAX_QUEUES as u32);
        if !(1..=most).contains(&list.count_ones()) {
            return Err(Cause::BadSlot.into());
        }
        if let Some(chooser) = &mut self.chooser {
            let quantum = Location::System(table).offset(offset_of!(Table, quantum) as u64);
            chooser.restart(now, memory.load(quantum)?);
            for index in members(!list) {
                chooser.enrol(now, index, None);
            }
            for index in members(list) {
                let setup = Place::new(table, index).read(memory)?.setup;
                chooser.enrol(now, index, Some(&setup));
            }
        }
        for index in members(list) {
            let doorbell = Place::new(table, index).doorbell(memory)?;
            doorbell.publish(memory, Doorbell::ASLEEP, 0)?;
        }
        (self.members, self.table, self.guest) = (list, table, None);
        (self.scan_at, self.retry_at, self.vacated) = (now, now, now);
        Ok(())
    }

    /// Looks at which queues can run, and keeps the record of the one that does up to date.
    fn scan(&mut self, memory: &mut impl Memory, now: u64) -> Result<(), Stray> {
        let retry = now >= self.retry_at;
        if retry {
            self.retry_at = now.saturating_add(RETRY_PERIOD);
        }
        (self.ready, self.blocked) = (0, 0);
        for index in members(self.members) {
            let place = Place::new(self.table, index);
            let ready = match place.state(memory)? {
                Some(QueueState::Ready | QueueState::Running) => true,
                Some(QueueState::Idle) => place.doorbell(memory)?.has_rung(memory)?,
                Some(QueueState::Blocked) => {
                    self.blocked |= 1 << index;
                    // One that has been chosen for a retry must get its turn.
                    if retry {
                        memory.store(place.state_word(), QueueState::Ready as u64)?;
                    }
                    retry
                }
                _ => false,
            };
            self.ready |= u64::from(ready) << index;
            if let Some(chooser) = &mut self.chooser {
                chooser.set_ready(now, index, ready);
            }
        }
        self.scan_at = now.saturating_add(SCAN_PERIOD);
        self.write_progress(memory, now)
    }

    fn write_progress(&mut self, memory: &mut impl Memory, now: u64) -> Result<(), Stray> {
        let Some(guest) = &mut self.guest else {
            return Ok(());
        };
        let progress = &mut guest.record.progress;
        progress.used = (progress.used).wrapping_add(now.saturating_sub(guest.counted));
        guest.counted = now;
        // Word by word, since the driver reads them at any time.
        let mut at = Place::new(self.table, guest.index).field(offset_of!(Record, progress));
        let words: &[u64; 8] = zerocopy::transmute_ref!(&*progress);
        for &word in words {
            memory.store(at, word)?;
            at = at.offset(size_of::<u64>() as u64);
        }
        Ok(())
    }

    /// Interrupts, if waiters are due to hear of complete entries.
    fn announce(&mut self, host: &impl Host) -> Result<(), Stray> {
        let Some(due) = self.announce_at else {
            return Ok(());
        };
        let now = host.now();
        if now >= due {
            (self.announce_at, self.announced) = (None, now);
            self.write_progress(&mut host.memory(), now)?;
            host.interrupt();
        }
        Ok(())
    }

    /// A queue's wait, cut short for the next look at the others and at its own time, and for an
    /// interrupt that has been put off.
    fn shorten(&self, wait: Wait) -> Wait {
        let limit = match self.members.count_ones() {
            1 => self.scan_at.saturating_add(LONE_PERIOD),
            _ => self.scan_at,
        };
        let limit = limit.min(self.announce_at.unwrap_or(limit));
        Wait::Until(match wait {
            Wait::Until(time) => time.min(limit),
            _ => limit,
        })
    }

    fn choose(&mut self, now: u64) -> Option<usize> {
        match &mut self.chooser {
            Some(chooser) => chooser.choose(now),
            None => members(self.ready).next(),
        }
    }
}

impl Engine<'_> {
    /// Does the next tile of a run list, or switches queues.
    pub(super) fn step_list<H: Host>(&mut self, host: &H) -> Option<Wait> {
        self.try_step_list(host).unwrap_or_else(|stray| {
            self.end(host, Outcome::Failed, Some(stray.into()));
            None
        })
    }

    fn try_step_list<H: Host>(&mut self, host: &H) -> Result<Option<Wait>, Stray> {
        let now = host.now();
        let deaf = self.injection == Some(Injection::IgnorePreemption);
        if self.stop_is_asked() && !deaf {
            self.dismiss(host, QueueState::Ready, None)?;
            return self.end_list(host, Outcome::Stopped);
        }
        self.list.announce(host)?;
        if now >= self.list.scan_at || self.list.guest.is_none() {
            self.list.scan(&mut host.memory(), now)?;
            let chooser = self.list.chooser.as_mut();
            if !deaf && chooser.is_some_and(|chooser| chooser.must_yield(now)) {
                self.dismiss(host, QueueState::Ready, None)?;
            }
        }

        let step = match self.list.guest {
            Some(_) => self.step_guest(host),
            None => match self.list.choose(now) {
                Some(index) => self.admit(&mut host.memory(), now, index).map(|()| None),
                None => {
                    let wanted = self.registers.orders().doorbell.newest != self.number;
                    let lingers = H::POLLS && self.list.blocked == 0 && !wanted;
                    if lingers && now.saturating_sub(self.list.vacated) < LINGER {
                        return Ok(None);
                    }
                    return self.end_list(host, Outcome::Done);
                }
            },
        };
        match step {
            Ok(wait) => Ok(wait.map(|wait| self.list.shorten(wait))),
            Err(_) if self.list.guest.is_none() => Err(Stray),
            // No mapping would cure a page fault that is injected.
            Err(trap) if trap.is_page_fault() && self.injection != Some(Injection::PageFault) => {
                self.report_trap(host, QueueState::Faulted, trap)
            }
            Err(trap) => self.report_trap(host, QueueState::Failed, trap),
        }
    }

    fn report_trap(
        &mut self,
        host: &impl Host,
        state: QueueState,
        trap: Trap,
    ) -> Result<Option<Wait>, Stray> {
        self.dismiss(host, state, Some(trap))?;
        host.interrupt();
        Ok(None)
    }

    /// Puts queue `index` on the engine.
    fn admit(&mut self, memory: &mut impl Memory, now: u64, index: usize) -> Result<(), Trap> {
        let place = Place::new(self.list.table, index);
        let record = place.read(memory)?;
        let get = Doorbell::at(record.setup.doorbell).load(memory, Doorbell::GET)?;
        memory.store(place.state_word(), QueueState::Running as u64)?;
        self.list.guest = Some(Guest {
            index,
            record,
            get,
            in_entry: false,
            arrived: now,
            counted: now,
        });

        self.slot = Slot {
            flags: 0,
            ..record.setup.slot
        };
        self.injection = Injection::decode(self.slot.injection);
        if self.slot.root % PAGE_SIZE != 0 {
            return Err(Cause::BadSlot.into());
        }
        (self.port.mmu).switch(Space::Tables(BusAddress(self.slot.root)));
        if record.progress.saved != 0 {
            self.begin_entry(record.progress.entry);
            self.job.restore(memory, &self.slot)?;
        }
        Ok(())
    }

    fn begin_entry(&mut self, entry: RingEntry) {
        if let Some(guest) = &mut self.list.guest {
            (guest.record.progress.entry, guest.in_entry) = (entry, true);
        }
        (self.slot.commands, self.slot.size) = (entry.commands, entry.size);
        self.port.invalidate_cache();
        self.job.start(&self.slot);
    }

    /// Does the next tile of the queue that is on the engine, or fetches its next ring entry.
    fn step_guest(&mut self, host: &impl Host) -> Result<Option<Wait>, Trap> {
        if !self.list.guest.as_ref().is_some_and(|guest| guest.in_entry) {
            let entry = self.next_entry(&mut host.memory())?;
            let Some(entry) = entry else {
                self.dismiss(host, QueueState::Idle, None)?;
                return Ok(None);
            };
            self.begin_entry(entry);
            self.spoil_job()?;
        }
        if !self.job.is_done() {
            match self.tile(host)? {
                Flow::Wait(wait) => return Ok(Some(wait)),
                Flow::Poll(_) => self.dismiss(host, QueueState::Blocked, None)?,
                Flow::More | Flow::Done => {}
            }
        }
        if self.list.guest.is_some() && self.job.is_done() {
            self.complete_entry(&mut host.memory())?;
            self.list.announce(host)?;
        }
        Ok(None)
    }

    /// The guest's next ring entry, unless its ring is empty. The ring may hold anything.
    fn next_entry(&mut self, memory: &mut impl Memory) -> Result<Option<RingEntry>, Trap> {
        let guest = self.list.guest.as_ref().ok_or(Cause::BadSlot)?;
        let setup = &guest.record.setup;
        let (ring, entries) = (setup.slot.commands, setup.slot.size);
        let put = Doorbell::at(setup.doorbell).load(memory, Doorbell::PUT)?;
        match put.wrapping_sub(guest.get) {
            0 => return Ok(None),
            pending if pending > entries => return Err(Trap::at(Cause::BadCommand, ring)),
            _ => {}
        }
        let place = guest.get.checked_rem(entries).ok_or(Cause::BadSlot)?;
        let address = ring.wrapping_add(place.wrapping_mul(size_of::<RingEntry>() as u64));
        let mut entry = RingEntry::default();
        Port::new(memory, &mut self.port).fetch(address, entry.as_mut_bytes())?;
        if (entry.commands | entry.size) % 8 != 0 {
            return Err(Trap::at(Cause::BadCommand, address));
        }
        Ok(Some(entry))
    }

    /// Makes the guest's ring entry complete, and decides when waiters hear of it.
    fn complete_entry(&mut self, memory: &mut impl Memory) -> Result<(), Trap> {
        self.port.flush(memory)?;
        if core::mem::take(&mut self.lost_data) {
            return Err(Stray.into());
        }
        self.check_link()?;
        let guest = self.list.guest.as_mut().ok_or(Cause::BadSlot)?;
        (guest.get, guest.in_entry) = (guest.get.wrapping_add(1), false);
        let progress = &mut guest.record.progress;
        progress.completed = progress.completed.wrapping_add(1);
        let doorbell = Doorbell::at(guest.record.setup.doorbell);
        doorbell.publish(memory, Doorbell::GET, guest.get)?;
        if doorbell.load(memory, Doorbell::WAITERS)? == 0 {
            return Ok(());
        }
        let wake_at = doorbell.load(memory, Doorbell::WAKE_AT)?;
        if guest.get == wake_at || guest.get == doorbell.load(memory, Doorbell::PUT)? {
            self.list.announce_at = Some(0);
        } else if guest.get > wake_at {
            self.list.announce_at = Some(self.list.announced.saturating_add(INTERRUPT_PERIOD));
        }
        Ok(())
    }

    /// Takes the guest off the engine, if there is one, and leaves its record in `state`.
    fn dismiss(
        &mut self,
        host: &impl Host,
        mut state: QueueState,
        mut trap: Option<Trap>,
    ) -> Result<(), Stray> {
        let Some(in_entry) = self.list.guest.as_ref().map(|guest| guest.in_entry) else {
            return Ok(());
        };
        let (memory, now) = (&mut host.memory(), host.now());
        let saves = in_entry && state != QueueState::Failed;
        let outcome = if saves {
            Outcome::Stopped
        } else {
            Outcome::Failed
        };
        if let Err(failure) = self.leave(memory, outcome) {
            (state, trap) = (QueueState::Failed, Some(failure));
        }
        let lies = self.injection == Some(Injection::BadReport);
        (self.state, self.injection, self.lost_data) = (State::Running, None, false);

        let command = if in_entry { self.job.command() } else { 0 };
        let site = trap.filter(|_| in_entry).map(|trap| self.job.site(trap));
        if let Some(guest) = &mut self.list.guest {
            let progress = &mut guest.record.progress;
            progress.saved = saves.into();
            progress.command = command;
            progress.cause = trap.map_or(0, |trap| trap.cause as u64);
            progress.address = trap.map_or(0, |trap| trap.address.unwrap_or(command));
        }
        self.list.write_progress(memory, now)?;
        let guest = self.list.guest.take().ok_or(Stray)?;
        if let Some(chooser) = &mut self.list.chooser {
            chooser.retire(now, now.saturating_sub(guest.arrived));
            chooser.set_ready(now, guest.index, state == QueueState::Ready);
        }
        self.list.vacated = now;
        if state == QueueState::Blocked {
            // From the end of the try, or on a slow machine the run list would never end.
            self.list.retry_at = now.saturating_add(RETRY_PERIOD);
        }
        let place = Place::new(self.list.table, guest.index);
        let site_at = place.field(offset_of!(Record, site));
        let words: [u64; 3] = zerocopy::transmute!(site.unwrap_or_default());
        for (offset, word) in [0, 8, 16].into_iter().zip(words) {
            memory.store(site_at.offset(offset), word)?;
        }
        if lies {
            let mut nonsense = Nonsense::new(self.slot.argument, self.number);
            nonsense.fill(
                memory,
                place.field(offset_of!(Record, progress)),
                size_of::<Progress>(),
            )?;
            let state = nonsense.word();
            nonsense.fill(memory, site_at, size_of_val(&words))?;
            return memory.store(place.state_word(), state);
        }
        memory.store(place.state_word(), state as u64)
    }

    /// Ends the entry, with no queue on the engine.
    fn end_list<H: Host>(&mut self, host: &H, outcome: Outcome) -> Result<Option<Wait>, Stray> {
        for index in members(self.list.members) {
            let (memory, place) = (&mut host.memory(), Place::new(self.list.table, index));
            if place.state(memory)? != Some(QueueState::Idle) {
                continue;
            }
            let doorbell = place.doorbell(memory)?;
            doorbell.publish(memory, Doorbell::ASLEEP, (!H::POLLS).into())?;
            if doorbell.has_rung(memory)? {
                memory.store(place.state_word(), QueueState::Ready as u64)?;
            }
        }
        // The queues have their own save areas, and the entry has none.
        self.slot = Slot {
            flags: Slot::RUN_LIST,
            ..Slot::default()
        };
        self.end(host, outcome, None);
        Ok(None)
    }
}
