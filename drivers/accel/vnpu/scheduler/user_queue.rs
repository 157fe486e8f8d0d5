// SPDX-License-Identifier: GPL-2.0

//! User queues: contexts whose work comes from a ring, so that the driver sees no jobs.
//!
//! What the policy schedules for them is a *carrier*, which goes into a slot as a run list. With
//! `hw_sched=0` each queue is its own carrier. With `hw_sched=1` all queues of a kind share one,
//! and the chip switches between them.
//!
//! The chip changes the queues' records at any time, with or without an interrupt. So
//! [`State::follow_user_queues`] works from what they say now, at each event.

use super::{
    count,
    job::{Allowance, Tenant},
    Key, Kind, Mode, Policy, Scheduler, State, MILLISECOND,
};
use crate::{
    bus::Bus,
    memory::PinnedPage,
    timeline::{Cause, Failure, Seqno},
};
use accel::{dma::Block, pm::Awake};
use core::mem::offset_of;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Release},
        Arc,
    },
};
use vnpu_hw::{
    address::DeviceAddress,
    queue::{members, record_offset, QueueState, Record, Setup, Table, MAX_QUEUES},
    regs,
    slot::{Outcome, Report, Slot},
};
use vnpu_sched::Priority;

/// The most user queues that one file may have, so that it cannot take all the chip's.
pub(crate) const MAX_USER_QUEUES: u32 = 16;

/// How long a queue that waits for a value stays off the engines, unless another of its file's
/// queues gets further. The CPU may store the value, and nothing tells of that. The time doubles
/// with each try in vain.
const FIRST_RETRY: u64 = MILLISECOND / 2;
const LAST_RETRY: u64 = 16 * MILLISECOND;

/// The set that has only record `index`.
fn only(index: usize) -> u64 {
    1 << (index % MAX_QUEUES)
}

/// What makes a queue a user queue.
pub(crate) struct Ring {
    address: DeviceAddress,
    entries: u32,
    doorbell: PinnedPage,
    scheduler: Arc<Scheduler>,
    /// A doorbell cannot wake the chip. This is dropped when the queue is banned.
    awake: Option<Awake>,
}

impl Ring {
    pub(crate) fn new(
        scheduler: &Arc<Scheduler>,
        address: DeviceAddress,
        entries: u32,
        doorbell: PinnedPage,
    ) -> Result<Self> {
        Ok(Self {
            address,
            entries,
            doorbell,
            scheduler: scheduler.clone(),
            awake: Some(scheduler.bus.power().get()?),
        })
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // The monitor may be looking at the doorbell.
        self.scheduler.invalidate(None);
    }
}

/// The driver's side of one record.
#[derive(Clone, Copy)]
struct Member {
    key: Key,
    carrier: Key,
    client: u64,
    priority: Priority,
    /// Its process has asked for it to be looked at, since it last went into a slot.
    woken: bool,
    /// Its page fault is being served.
    faulted: bool,
    /// When it is next tried, if it is blocked.
    retry_at: u64,
    retry_after: u64,
    /// What the record said when it was last looked at, and when that was.
    used: u64,
    completed: u64,
    seen_at: u64,
}

pub(super) struct UserQueues {
    table: Block,
    members: KVec<Option<Member>>,
    /// Sets of records: those in use, in a slot, and that have run since they went into one.
    live: u64,
    listed: u64,
    ran: u64,
    /// With `hw_sched=1`, the carrier of each kind.
    shared: [Option<Key>; 2],
    serial: u64,
}

impl UserQueues {
    pub(super) fn new(bus: &dyn Bus) -> Result<Self> {
        Ok(Self {
            table: bus.dma().alloc(size_of::<Table>())?,
            members: KVec::from_elem(None, MAX_QUEUES, GFP_KERNEL)?,
            live: 0,
            listed: 0,
            ran: 0,
            shared: [None; 2],
            serial: 0,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.live == 0
    }

    fn member(&self, index: usize) -> Option<&Member> {
        self.members.get(index)?.as_ref()
    }

    fn member_mut(&mut self, index: usize) -> Option<&mut Member> {
        self.members.get_mut(index)?.as_mut()
    }

    /// Reads the word at `offset` of the table.
    fn load(&self, offset: usize) -> u64 {
        let word = self.table.words().get(offset / 8);
        word.map_or(0, |word| word.load(Acquire))
    }

    fn store(&self, offset: usize, value: u64) {
        if let Some(word) = self.table.words().get(offset / 8) {
            word.store(value, Release);
        }
    }

    /// Has the monitor leave the doorbells of `set` alone.
    fn unwatch(&self, set: u64) {
        let watched = offset_of!(Table, watched);
        self.store(watched, self.load(watched) & !set);
    }

    fn field(&self, index: usize, offset: usize) -> u64 {
        self.load(record_offset(index).wrapping_add(offset))
    }

    fn state(&self, index: usize) -> Option<QueueState> {
        let code = self.field(index, offset_of!(Record, state));
        QueueState::decode(code.try_into().ok()?)
    }

    fn failure(&self, index: usize) -> Failure {
        let cause = self.field(index, offset_of!(Record, progress.cause));
        let address = self.field(index, offset_of!(Record, progress.address));
        let command = self.field(index, offset_of!(Record, progress.command));
        Failure::from_chip(cause as u32, address, command)
    }

    /// The records among `set` that `chosen` picks.
    fn select(&self, set: u64, chosen: impl Fn(usize, &Member) -> bool) -> u64 {
        let picked = |&index: &usize| self.member(index).is_some_and(|it| chosen(index, it));
        members(set)
            .filter(picked)
            .fold(0, |set, it| set | only(it))
    }

    /// The record of queue `key`.
    fn find(&self, key: Key) -> Option<usize> {
        members(self.select(self.live, |_, member| member.key == key)).next()
    }

    /// The queue of run list `list` that is on its engine.
    pub(super) fn running(&self, list: u64) -> Option<Key> {
        let index = members(list).find(|&it| self.state(it) == Some(QueueState::Running))?;
        Some(self.member(index)?.key)
    }

    /// Fails unless the file that has the number `client` can have one more.
    pub(super) fn check_room(&self, client: u64) -> Result {
        let own = self.select(self.live, |_, member| member.client == client);
        match self.live == u64::MAX || own.count_ones() >= MAX_USER_QUEUES {
            true => Err(ENOSPC),
            false => Ok(()),
        }
    }

    /// Has the chip look at a queue's doorbell again.
    pub(super) fn wake(&mut self, key: Key) -> Option<()> {
        let index = self.find(key)?;
        self.member_mut(index)?.woken = true;
        Some(())
    }

    /// Lets a queue go on after its page fault.
    pub(super) fn fault_served(&mut self, key: Key) -> Option<()> {
        let index = self.find(key)?;
        if core::mem::take(&mut self.member_mut(index)?.faulted) {
            let state = record_offset(index).wrapping_add(offset_of!(Record, state));
            self.store(state, QueueState::Ready as u64);
        }
        Some(())
    }
}

impl Scheduler {
    /// Adds the shared carriers of a chip with `hw_sched=1`. Each is a client of its own.
    pub(super) fn add_carriers(&self) -> Result {
        for kind in Kind::ALL {
            let (wanted, grow) = (Policy::clients_wanted, Policy::grow_clients);
            let client = self.with_room(kind, wanted, grow, |state| {
                state.policy(kind).add_client().map_err(|_| ENOSPC)
            })?;
            let (wanted, grow) = (Policy::contexts_wanted, Policy::grow_contexts);
            self.with_room(kind, wanted, grow, |state| {
                let id = state
                    .policy(kind)
                    .add_context(client, Priority::Normal, None);
                *kind.of_mut(&mut state.users.shared) = Some(Key(kind, id.map_err(|_| ENOSPC)?));
                Ok(())
            })?;
        }
        Ok(())
    }
}

impl State {
    /// Tells a chip that has been reset or given power where the table is.
    pub(super) fn start_user_queues(&self) {
        let table = self.users.table.address();
        self.bus.write(regs::QUEUES_LOW, table as u32);
        self.bus.write(regs::QUEUES_HIGH, (table >> 32) as u32);
        self.bus.write(regs::MONITOR, (self.users.live != 0).into());
    }

    /// Sets the records that are in use. The monitor runs only while there are any.
    fn set_live(&mut self, live: u64) {
        let was = core::mem::replace(&mut self.users.live, live);
        if (was == 0) != (live == 0) && matches!(self.mode, Mode::Running | Mode::Draining { .. }) {
            self.bus.write(regs::MONITOR, (live != 0).into());
        }
    }

    /// Gives a new user queue a record, after [`UserQueues::check_room`].
    pub(super) fn add_user_queue(&mut self, key: Key) -> Option<()> {
        let index = members(!self.users.live).next()?;
        self.users.serial = self.users.serial.wrapping_add(1);
        let (serial, injection) = (self.users.serial, self.next_injection());

        let queue = self.queue(key)?;
        let (ring, client, priority) = (queue.ring.as_ref()?, queue.account.number, queue.priority);
        let mut slot = Slot {
            commands: ring.address.0,
            size: ring.entries.into(),
            injection: injection.map_or(0, |it| it.0 as u32),
            argument: injection.map_or(0, |it| it.1),
            ..Slot::default()
        };
        queue.complete_slot(&mut slot);
        let setup = Setup {
            slot,
            doorbell: ring.doorbell.address().0,
            serial,
            client,
            priority: priority as u64,
        };
        let record = Record {
            setup,
            state: QueueState::Ready as u64,
            ..Record::default()
        };
        self.users.table.write(record_offset(index), &record).ok()?;
        *self.users.members.get_mut(index)? = Some(Member {
            key,
            carrier: key.0.of(&self.users.shared).unwrap_or(key),
            client,
            priority,
            woken: false,
            faulted: false,
            retry_at: 0,
            retry_after: FIRST_RETRY,
            used: 0,
            completed: 0,
            seen_at: self.now,
        });
        self.set_live(self.users.live | only(index));
        Some(())
    }

    /// Takes the record of a banned queue, which is in no slot.
    pub(super) fn remove_user_queue(&mut self, key: Key) -> Option<()> {
        let index = self.users.find(key)?;
        let carrier = self.users.members.get_mut(index)?.take()?.carrier;
        self.users.unwatch(only(index));
        self.set_live(self.users.live & !only(index));
        let now = self.now;
        if self
            .users
            .select(self.users.live, |_, it| it.carrier == carrier)
            == 0
        {
            self.policy(carrier.0).set_ready(now, carrier.1, 0);
        }
        self.queue(key)?.ring.as_mut()?.awake = None;
        Some(())
    }

    /// Books what the chip has done for one queue, and acts on its fault or failure.
    fn follow_record(&mut self, index: usize) -> Option<()> {
        let room = self.room(self.users.member(index)?.key.0);
        let (now, users) = (self.now, &mut self.users);
        let state = users.state(index);
        let used = users.field(index, offset_of!(Record, progress.used));
        let completed = users.field(index, offset_of!(Record, progress.completed));

        let member = users.member_mut(index)?;
        let (key, client) = (member.key, member.client);
        // The chip is believed as far as it can be right, and the rest is booked later.
        let time = (used.saturating_sub(member.used)).min(now.saturating_sub(member.seen_at));
        let time = time.min(room);
        member.used = member.used.saturating_add(time);
        member.seen_at = member.seen_at.saturating_add(time);
        let advanced = core::mem::replace(&mut member.completed, completed) != completed;
        let faulted = state == Some(QueueState::Faulted) && !member.faulted;
        member.faulted |= faulted;
        if advanced {
            member.retry_after = FIRST_RETRY;
        }

        if time > 0 {
            self.users.ran |= only(index);
            self.book(key, time);
        }
        if advanced {
            let timeline = &self.queue(key)?.timeline;
            timeline.announce(|status| count(&mut status.rounds, 1));
            let others = self.users.members.iter_mut().flatten();
            (others.filter(|it| it.client == client && it.key != key))
                .for_each(|it| it.retry_at = 0);
        }
        match state {
            _ if faulted => self.fault(key, self.users.failure(index), false),
            Some(QueueState::Failed) => self.ban(key, self.users.failure(index)),
            None => self.ban(key, Cause::DeviceError.into()),
            _ => {}
        }
        Some(())
    }

    /// The records that belong in the run list of `carrier`.
    fn run_list(&mut self, carrier: Key) -> u64 {
        let mut list = (self.users).select(self.users.live, |_, it| it.carrier == carrier);
        for index in members(list) {
            let key = self.users.member(index).map(|member| member.key);
            if key
                .and_then(|key| self.queue(key))
                .is_none_or(|it| it.banned.is_some())
            {
                list &= !only(index);
            }
        }
        list
    }

    /// Tells the policies which carriers have work, and says when a blocked queue is next tried.
    pub(super) fn follow_user_queues(&mut self) -> Option<u64> {
        if self.users.live == 0 {
            return None;
        }
        for index in members(self.users.live) {
            self.follow_record(index);
        }
        self.refresh_stale();

        let (now, users) = (self.now, &self.users);
        let waiting = users.live & !users.listed;
        let idle = users.select(waiting, |index, _| {
            users.state(index) == Some(QueueState::Idle)
        });
        users.store(offset_of!(Table, watched), idle);
        let eager = users.select(users.live, |index, member| match users.state(index) {
            Some(QueueState::Ready | QueueState::Running) => true,
            Some(QueueState::Idle) => member.woken,
            Some(QueueState::Blocked) => member.woken || member.retry_at <= now,
            _ => false,
        });
        let blocked = |&index: &usize| users.state(index) == Some(QueueState::Blocked);
        let retries = members(waiting & !eager).filter(blocked);
        let retry_at = retries
            .filter_map(|it| Some(users.member(it)?.retry_at))
            .min();

        let mut left = users.live;
        while let Some(first) = members(left).next() {
            let carrier = self.users.member(first)?.carrier;
            let all = self.users.select(left, |_, it| it.carrier == carrier);
            left &= !all;
            let (list, in_slot) = (self.run_list(carrier), all & self.users.listed);
            // A run list stays until the chip ends it, unless it must be written anew.
            let ready = if in_slot != 0 {
                in_slot == list
            } else {
                list & eager != 0
            };
            let priorities = members(list & eager).filter_map(|it| self.users.member(it));
            if let Some(priority) = priorities.map(|member| member.priority).max() {
                self.policy(carrier.0)
                    .set_priority(now, carrier.1, priority);
            }
            self.policy(carrier.0)
                .set_ready(now, carrier.1, ready.into());
        }
        retry_at
    }

    /// The slot that runs the queues of `carrier`, if it is a carrier with any.
    pub(super) fn list_user_queues(&mut self, carrier: Key) -> Option<(Tenant, Slot)> {
        let list = Some(self.run_list(carrier)).filter(|&list| list != 0)?;
        for index in members(list) {
            let member = self.users.member_mut(index)?;
            (member.woken, member.seen_at) = (false, self.now);
            let key = member.key;
            self.queue(key)?.enter_slot();
        }
        self.users.listed |= list;
        self.users.ran &= !list;
        self.users.unwatch(list);
        self.users
            .store(offset_of!(Table, quantum), self.tuning.quantum);

        let tenant = Tenant {
            key: carrier,
            seqno: Seqno::default(),
            list,
            allowance: Allowance {
                budget: None,
                patience: self.tuning.patience,
            },
            used: 0,
        };
        let slot = Slot {
            size: list,
            flags: Slot::RUN_LIST,
            ..Slot::default()
        };
        Some((tenant, slot))
    }

    /// Takes a run list back, and says what to charge its carrier of the time `used`.
    pub(super) fn unlist_user_queues(&mut self, list: u64, report: &Report, used: u64) -> u64 {
        let outcome = Outcome::decode(report.outcome);
        for index in members(list) {
            self.unlist(index, outcome);
        }
        self.users.listed &= !list;

        // A shared carrier is one client to the policy, and must get the share of all that it runs.
        let (mut left, mut clients) = (list & self.users.ran, 0);
        while let Some(first) = members(left).next().and_then(|it| self.users.member(it)) {
            left &= !self.users.select(left, |_, it| it.client == first.client);
            count(&mut clients, 1);
        }
        used.checked_div(clients).unwrap_or(used)
    }

    fn unlist(&mut self, index: usize, outcome: Option<Outcome>) -> Option<()> {
        self.follow_record(index);
        let member = self.users.member_mut(index)?;
        let key = member.key;
        member.retry_at = self.now.saturating_add(member.retry_after);
        member.retry_after = LAST_RETRY.min(member.retry_after.saturating_mul(2));
        match outcome {
            Some(Outcome::Done | Outcome::Stopped) => {}
            // The chip may not have looked at the doorbell, or said that it no longer does.
            Some(Outcome::Skipped) => (member.woken, member.retry_at) = (true, 0),
            _ => self.ban(key, Cause::DeviceError.into()),
        }
        if self.users.state(index) == Some(QueueState::Running) {
            self.ban(key, Cause::Reset.into());
        }
        let queue = self.queue(key)?;
        queue.entries = queue.entries.saturating_sub(1);
        self.mark_stale(key);
        Some(())
    }
}
