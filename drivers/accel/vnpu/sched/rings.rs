// SPDX-License-Identifier: GPL-2.0

//! User queues: contexts whose work comes from a ring in user memory, so the driver sees no jobs.
//!
//! Each has a record in a [table] that the chip reads and writes. To run some of them, the driver
//! puts a *run list*, which is a set of records, in a slot. The policy schedules run lists as if
//! they were jobs. With `hw_sched=0` each user queue has its own, under its own context in the
//! policy. With `hw_sched=1` all the user queues of a kind share one, under a context that exists
//! only for that, and the chip switches between them.
//!
//! The chip changes the records at any time, with or without an interrupt. So each dispatch reads
//! them afresh: [`Rings::follow`] acts on what the chip has done, and [`Rings::offer`] tells the
//! policy which run lists have work.

mod table;

pub(super) use table::Records;

use super::{
    job::Timeouts,
    policy::ContextKey,
    queue::Queue,
    queues::{QueueId, Queues},
    timeline::Cause,
    usage::Usage,
    work::{RunList, Work},
    Tuning,
};
use crate::{
    chip::{Ending, Misbehaviour, PerKind},
    clock::{Deadline, Span, Time},
    invariant,
};
use accel::{dma::Domain, pm::Awake};
use kernel::{prelude::*, sync::Arc};
use table::Table;
use vnpu_hw::{
    address::BusAddress,
    queue::{QueueState, Setup, MAX_QUEUES},
    settings::Settings,
    slot::Slot,
};
use vnpu_sched::Priority;

/// The most user queues that one file may have, so that it cannot take all the chip's records.
pub(crate) const MAX_USER_QUEUES: u32 = 16;

/// A queue that waits for a value in memory leaves its engine. Nothing tells the driver when the
/// CPU stores that value, so the queue is tried again after a time that doubles between these two.
const FIRST_RETRY: Span = Span::from_micros(500);
const LAST_RETRY: Span = Span::from_millis(16);

/// The driver's side of one record.
struct Member {
    queue: QueueId,
    /// The context under which the policy schedules its run list.
    context: ContextKey,
    /// The `drm-client-id` of its file.
    client: u64,
    priority: Priority,
    /// Only a queue with an injected hang has a limit on its engine time.
    timeout: Option<Span>,
    /// Its process has asked for it to be looked at, since it last went into a slot.
    woken: bool,
    /// Its page fault is being served.
    faulted: bool,
    /// When it is next tried if it is blocked, and how long the wait after that is.
    retry_at: Deadline,
    retry_after: Span,
    /// The record's count of completed entries, when it was last read.
    completed: u64,
    /// The engine time that has been booked to it, in all and since it last went into a slot.
    booked: Span,
    booked_in_slot: Span,
    listed_at: Time,
    _awake: Awake,
}

/// # Invariants
///
/// - `live` is the set of records that have a member, and `listed` is a subset of it.
/// - A record is in `listed` from [`Rings::start`] to [`Rings::end`]. Its queue counts as being in
///   a slot for that time, so it cannot be removed.
/// - A record is given back in the dispatch that finds its queue banned and in no slot. So outside
///   a dispatch each member's queue exists.
pub(super) struct Rings {
    table: Table,
    members: KVec<Option<Member>>,
    live: Records,
    listed: Records,
    /// The contexts of the shared run lists, on a chip with `hw_sched=1`.
    shared: Option<PerKind<ContextKey>>,
    /// Lets the chip tell a record's queue from the one that had the record before.
    last_serial: u64,
}

impl Rings {
    pub(super) fn new(dma: &Arc<Domain>, settings: &Settings, queues: &mut Queues) -> Result<Self> {
        let mut members = KVec::with_capacity(MAX_QUEUES, GFP_KERNEL)?;
        for _ in 0..MAX_QUEUES {
            members.push(None, GFP_KERNEL)?;
        }
        let share = || PerKind::try_new(|kind| queues.add_shared_run_list(kind));
        Ok(Self {
            table: Table::new(dma)?,
            members,
            live: Records::default(),
            listed: Records::default(),
            shared: settings.hw_sched.then(share).transpose()?,
            last_serial: 0,
        })
    }

    pub(super) fn table_address(&self) -> BusAddress {
        self.table.address()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.live.is_empty()
    }

    /// The members of `records`, each with its index.
    fn members(&self, records: Records) -> impl Iterator<Item = (usize, &Member)> {
        (records.iter()).filter_map(|index| Some((index, self.members.get(index)?.as_ref()?)))
    }

    fn member_mut(&mut self, index: usize) -> Option<&mut Member> {
        self.members.get_mut(index)?.as_mut()
    }

    /// Those of `records` that `chosen` picks.
    fn select(&self, records: Records, chosen: impl Fn(usize, &Member) -> bool) -> Records {
        let picked = (self.members(records)).filter(|&(index, member)| chosen(index, member));
        picked.fold(Records::default(), |set, (index, _)| {
            set.with(Records::only(index))
        })
    }

    /// Those of `records` that the chip says are in `state`.
    fn in_state(&self, records: Records, state: QueueState) -> Records {
        self.select(records, |index, _| self.table.state(index) == Some(state))
    }

    /// The record of a queue, if it is a user queue that has one.
    fn find(&mut self, queue: QueueId) -> Option<(usize, &mut Member)> {
        let (index, _) = self.members(self.live).find(|(_, it)| it.queue == queue)?;
        Some((index, self.member_mut(index)?))
    }

    /// Fails unless the file with the `drm-client-id` `client` can have one more user queue.
    pub(super) fn check_room(&self, client: u64) -> Result {
        let own = self.select(self.live, |_, member| member.client == client);
        match self.live == Records::ALL || own.len() >= MAX_USER_QUEUES {
            true => Err(ENOSPC),
            false => Ok(()),
        }
    }

    /// Gives a new user queue a record, after [`Rings::check_room`].
    pub(super) fn add(
        &mut self,
        id: QueueId,
        queues: &Queues,
        tuning: &Tuning,
        misbehaviour: Option<Misbehaviour>,
        awake: Awake,
    ) {
        let vacant = self
            .members
            .iter_mut()
            .enumerate()
            .find(|(_, it)| it.is_none());
        let queue = queues
            .get(id)
            .and_then(|it| Some((it, it.config().ring.as_ref()?)));
        let (Some((index, vacant)), Some((queue, ring))) = (vacant, queue) else {
            return invariant::broken("a new user queue has a ring, and a record is free");
        };
        let mut slot = Slot {
            commands: ring.address.0,
            size: ring.entries.into(),
            ..Slot::default()
        };
        queue.complete_slot(&mut slot);
        if let Some(misbehaviour) = misbehaviour {
            misbehaviour.apply(&mut slot);
        }
        let (client, priority) = (queue.account().number(), queue.config().priority);
        self.last_serial = self.last_serial.wrapping_add(1);
        let setup = Setup {
            slot,
            doorbell: ring.doorbell.address().0,
            serial: self.last_serial,
            client,
            priority: priority as u64,
        };
        self.table.set_up(index, setup);
        *vacant = Some(Member {
            queue: id,
            context: self.shared.map_or(id.context(), |shared| shared[id.kind()]),
            client,
            priority,
            timeout: Timeouts::new(tuning, true, misbehaviour).total,
            woken: false,
            faulted: false,
            retry_at: Deadline::PAST,
            retry_after: FIRST_RETRY,
            completed: 0,
            booked: Span::ZERO,
            booked_in_slot: Span::ZERO,
            listed_at: Time::default(),
            _awake: awake,
        });
        self.live = self.live.with(Records::only(index));
    }

    /// Has the chip look at a queue's doorbell again.
    pub(super) fn wake(&mut self, queue: QueueId) {
        if let Some((_, member)) = self.find(queue) {
            member.woken = true;
        }
    }

    /// Lets a queue go on after its page fault, if it is a user queue.
    pub(super) fn fault_served(&mut self, queue: QueueId) {
        if let Some((index, member)) = self.find(queue) {
            if core::mem::take(&mut member.faulted) {
                self.table.set_ready(index);
            }
        }
    }

    /// The queue of `list` that is on the engine.
    pub(super) fn running(&self, list: &RunList) -> Option<QueueId> {
        let running = self.in_state(list.records, QueueState::Running);
        self.members(running).next().map(|(_, member)| member.queue)
    }

    /// A queue of `list` that has used more engine time than it may, that time, and its limit.
    pub(super) fn timed_out(&self, list: &RunList) -> Option<(QueueId, Span, Span)> {
        self.members(list.records).find_map(|(_, member)| {
            let timeout = member.timeout.filter(|&timeout| member.booked > timeout)?;
            Some((member.queue, member.booked, timeout))
        })
    }

    /// Acts on what the chip has written to the records, and returns whether any has failed.
    #[inline]
    pub(super) fn follow(&mut self, now: Time, queues: &mut Queues, usage: &mut Usage) -> bool {
        let mut failed = false;
        for index in self.live.iter() {
            self.follow_record(now, index, queues, usage);
            failed |= self.table.state(index) == Some(QueueState::Failed);
        }
        failed
    }

    fn follow_record(&mut self, now: Time, index: usize, queues: &mut Queues, usage: &mut Usage) {
        // The chip writes the state last, so it is read first.
        let state = self.table.state(index);
        let (used, completed) = (self.table.used(index), self.table.completed(index));
        let Some(member) = self.member_mut(index) else {
            return;
        };
        let (id, client) = (member.queue, member.client);
        let Some(queue) = queues.get(id) else {
            return invariant::broken("the queue of a record exists");
        };

        // Book no more time than has passed since the queue went into its slot, whatever the chip
        // reports. Any excess is booked later.
        let possible = now.since(member.listed_at).minus(member.booked_in_slot);
        let time = used.minus(member.booked).min(possible);
        if time > Span::ZERO {
            let time = usage.book(now, queue, time);
            member.booked = member.booked.plus(time);
            member.booked_in_slot = member.booked_in_slot.plus(time);
        }
        let newly_faulted = state == Some(QueueState::Faulted) && !member.faulted;
        member.faulted |= newly_faulted;

        if core::mem::replace(&mut member.completed, completed) != completed {
            member.retry_after = FIRST_RETRY;
            (queue.timeline()).announce(|status| status.rounds = status.rounds.wrapping_add(1));
            // The file's other queues may be waiting for a value that this one has just stored.
            for other in self.members.iter_mut().flatten() {
                if other.client == client && other.queue != id {
                    other.retry_at = Deadline::PAST;
                }
            }
        }
        match state {
            _ if newly_faulted => queues.fault(id, self.table.trap(index).into(), false),
            Some(QueueState::Failed) => queues.ban(id, self.table.trap(index).into()),
            None => queues.ban(id, Cause::DeviceError.into()),
            _ => {}
        }
    }

    /// The records whose queue is banned, or has just been removed.
    fn banned(&self, queues: &Queues) -> Records {
        self.select(self.live, |_, it| {
            queues.get(it.queue).is_none_or(Queue::is_banned)
        })
    }

    /// Tells the policies which run lists have work, and takes back the records of banned queues.
    /// Returns when a blocked queue is next to be tried.
    #[inline]
    pub(super) fn offer(&mut self, now: Time, queues: &mut Queues) -> Deadline {
        if self.is_empty() {
            return Deadline::NEVER;
        }
        let banned = self.banned(queues);
        let active = self.live.without(banned);
        let off_engine = active.without(self.listed);
        (self.table).watch(self.in_state(off_engine, QueueState::Idle));

        let eager = self.select(active, |index, member| match self.table.state(index) {
            Some(QueueState::Ready | QueueState::Running) => true,
            Some(QueueState::Idle) => member.woken,
            Some(QueueState::Blocked) => member.woken || now.has_reached(member.retry_at),
            _ => false,
        });
        let mut left = self.live;
        while let Some(context) = self.members(left).next().map(|(_, it)| it.context) {
            let group = self.select(left, |_, member| member.context == context);
            left = left.without(group);
            let (in_slot, wanted) = (group.among(self.listed), group.among(eager));
            // A run list that is in a slot stays until the chip ends it, unless a queue has joined
            // or left. Then it is stopped, so that it can be written anew.
            let ready = match in_slot.is_empty() {
                true => !wanted.is_empty(),
                false => in_slot == group.among(active),
            };
            let policy = queues.policy(context.kind);
            if let Some(priority) = self.members(wanted).map(|(_, it)| it.priority).max() {
                policy.set_priority(now, context, priority);
            }
            policy.set_ready(now, context, ready.into());
        }
        self.release(banned.without(self.listed));

        let blocked = self.in_state(off_engine.without(eager), QueueState::Blocked);
        (self.members(blocked)).fold(Deadline::NEVER, |first, (_, it)| first.min(it.retry_at))
    }

    fn release(&mut self, records: Records) {
        for index in records.iter() {
            if let Some(member) = self.members.get_mut(index) {
                *member = None;
            }
        }
        self.live = self.live.without(records);
    }

    /// Makes the run list that the policy has ordered, if `context` has any user queues.
    pub(super) fn start(
        &mut self,
        now: Time,
        context: ContextKey,
        tuning: &Tuning,
        queues: &mut Queues,
    ) -> Option<(Work, Slot)> {
        let active = self.live.without(self.banned(queues));
        let records = self.select(active, |_, member| member.context == context);
        let first = self.members(records).next()?.1.queue;
        for index in records.iter() {
            if let Some(member) = self.member_mut(index) {
                member.woken = false;
                (member.listed_at, member.booked_in_slot) = (now, Span::ZERO);
                queues.start_user_queue(member.queue);
            }
        }
        self.listed = self.listed.with(records);
        self.table.unwatch(records);
        self.table.set_quantum(tuning.quantum);

        let list = RunList {
            kind: context.kind,
            records,
            owner: self.shared.is_none().then_some(first),
            preempt_timeout: tuning.preempt_timeout,
        };
        let slot = Slot {
            size: records.bits(),
            flags: Slot::RUN_LIST,
            ..Slot::default()
        };
        Some((Work::RunList(list), slot))
    }

    /// Takes back a run list that has left its slot, after [`Rings::follow`]. A queue that the chip
    /// has dropped in the middle of its work fails with `loss`. Returns how many clients have
    /// shared the list.
    pub(super) fn end(
        &mut self,
        now: Time,
        list: &RunList,
        ending: &Ending,
        loss: Cause,
        queues: &mut Queues,
    ) -> u64 {
        self.listed = self.listed.without(list.records);
        for index in list.records.iter() {
            let unsaved = self.table.state(index) == Some(QueueState::Running);
            let Some(member) = self.member_mut(index) else {
                continue;
            };
            let Some(queue) = queues.update(member.queue) else {
                continue;
            };
            queue.leave_slot();
            member.retry_at = now.after(member.retry_after);
            member.retry_after = member.retry_after.times(2).min(LAST_RETRY);
            match ending {
                Ending::Done(_) | Ending::Stopped { .. } => {}
                // The chip may have missed the doorbell, so the queue must be looked at again.
                Ending::Skipped | Ending::Lost { .. } => member.woken = true,
                _ => queue.ban(Cause::DeviceError.into()),
            }
            if unsaved {
                queue.ban(loss.into());
            }
        }
        self.clients_of(list)
    }

    /// Counts the clients that have run in a list, or have waited for their turn there. A list can
    /// leave its slot after one quantum, when only one of them has run.
    fn clients_of(&self, list: &RunList) -> u64 {
        let ran = self.select(list.records, |_, it| it.booked_in_slot > Span::ZERO);
        let level = self.members(ran).map(|(_, it)| it.priority).max();
        let ready = self.in_state(list.records, QueueState::Ready);
        let mut left = ran.with(self.select(ready, |_, it| Some(it.priority) == level));
        let mut clients = 0u64;
        while let Some(client) = self.members(left).next().map(|(_, it)| it.client) {
            left = left.without(self.select(left, |_, member| member.client == client));
            clients = clients.wrapping_add(1);
        }
        clients
    }
}
