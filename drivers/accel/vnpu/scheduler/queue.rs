// SPDX-License-Identifier: GPL-2.0

//! A context's queue: which of its jobs are ready, whom it waits for, and how its jobs end.
//!
//! A change in one queue can reach others, through dependencies and lent priority. It only marks
//! them stale, and [`State::refresh_stale`] works through the marks, so nothing recurses. The marks
//! are a list linked through the queues, so nothing allocates.

use super::{
    count,
    fault::Faults,
    job::{Allowance, Dependency, Job, JobConfig, Tenant},
    loans::Loans,
    power::may_linger,
    waiters::Waiters,
    Account, Key, Kind, Policy, Ring, Scheduler, State,
};
use crate::{
    memory::Vm,
    timeline::{Cause, Failure, Seqno, Timeline},
};
use accel::{
    alarm,
    dma::Block,
    fifo::Item,
    job_queue::{self, JobQueue},
    work::{Class, Worker},
};
use kernel::{
    prelude::*,
    sync::{Arc, SetOnce},
};
use vnpu_hw::slot::Slot;
use vnpu_sched::Priority;

/// The ready jobs that the policy is told of: one for each slot, and one that shows that the
/// context stays busy.
const LOOKAHEAD: usize = 3;

pub(crate) struct QueueConfig {
    pub(crate) kind: Kind,
    pub(crate) priority: Priority,
    pub(crate) vm: Arc<Vm>,
    pub(crate) save_area: Block,
    pub(crate) ring: Option<Ring>,
}

/// How a queue's workers find it. They may run after it has been removed.
pub(super) struct Locator {
    pub(super) scheduler: Arc<Scheduler>,
    timeline: Arc<Timeline>,
    key: SetOnce<Key>,
}

impl Locator {
    pub(super) fn find(&self, state: &mut State) -> Option<Key> {
        let key = self.key.copy()?;
        Arc::ptr_eq(&state.queue(key)?.timeline, &self.timeline).then_some(key)
    }
}

/// A context's hold on its queue. Dropping it cancels the jobs, and does not wait for them.
pub(crate) struct QueueHandle {
    locator: Arc<Locator>,
    key: Key,
}

impl QueueHandle {
    pub(crate) fn new(account: &Arc<Account>, config: QueueConfig) -> Result<Self> {
        let scheduler = &account.scheduler;
        let locator = Locator {
            scheduler: scheduler.clone(),
            timeline: Timeline::new()?,
            key: SetOnce::new(),
        };
        let locator = Arc::new(locator, GFP_KERNEL_ACCOUNT)?;
        let (kind, priority) = (config.kind, config.priority);
        let has_ring = config.ring.is_some();
        let client = account.id(kind).ok_or(EINVAL)?;
        let mut queue = Some(Item::new(Queue::new(account, &locator, config)?)?);

        let (wanted, grow) = (Policy::contexts_wanted, Policy::grow_contexts);
        let key = scheduler.with_room(kind, wanted, grow, |state| {
            // Under the lock, so that no queue appears after all have been banned.
            account.check()?;
            if has_ring {
                state.users.check_room(account.number)?;
            }
            // This cannot fail: the table has room, and the account keeps its client.
            let id = state
                .policy(kind)
                .add_context(client, priority, queue.take());
            let key = Key(kind, id.map_err(|_| ENOSPC)?);
            locator.key.populate(key);
            if has_ring {
                state.now = alarm::now();
                state.add_user_queue(key);
                state.dispatch();
            }
            Ok(key)
        })?;
        Ok(Self { locator, key })
    }

    pub(crate) fn timeline(&self) -> &Timeline {
        &self.locator.timeline
    }

    /// Notes the handle that the context has in its file, for dumps.
    pub(crate) fn set_name(&self, handle: u32) {
        if let Some(queue) = self.locator.scheduler.state.lock().queue(self.key) {
            queue.name = handle;
        }
    }

    /// Makes a job for this queue.
    #[inline]
    pub(crate) fn job(&self, config: JobConfig) -> Job {
        Job::new(self.key, config)
    }

    /// Whether `job` was made for this queue, or for a removed one that had its name.
    pub(crate) fn owns(&self, job: &Job) -> bool {
        job.key == self.key
    }

    /// Makes a dependency on one of this queue's jobs.
    pub(crate) fn dependency(&self, seqno: Seqno) -> Dependency {
        Dependency {
            key: self.key,
            timeline: self.locator.timeline.clone(),
            seqno,
        }
    }

    /// Has the chip look at the doorbell of a user queue.
    pub(crate) fn wake(&self) -> Result {
        let scheduler = &self.locator.scheduler;
        let woken = scheduler.update(|state| {
            state
                .queue(self.key)
                .filter(|queue| queue.banned.is_none())?;
            state.users.wake(self.key)
        });
        woken.ok_or(ECANCELED)
    }

    pub(crate) fn cancel(&self) {
        let scheduler = &self.locator.scheduler;
        scheduler.update(|state| state.ban(self.key, Cause::Cancelled.into()));
    }
}

impl Drop for QueueHandle {
    fn drop(&mut self) {
        let scheduler = &self.locator.scheduler;
        scheduler.update(|state| {
            state.ban(self.key, Cause::Cancelled.into());
            if let Some(queue) = state.queue(self.key) {
                queue.closed = true;
            }
        });
        scheduler.reap();
    }
}

pub(super) struct Queue {
    jobs: JobQueue<Job>,
    pub(super) timeline: Arc<Timeline>,
    pub(super) account: Arc<Account>,
    pub(super) name: u32,
    pub(super) vm: Arc<Vm>,
    save_area: Block,
    /// Only a queue in a faulting VM has this.
    pub(super) faults: Option<Faults>,
    /// Only a user queue has this, and it has no jobs.
    pub(super) ring: Option<Ring>,
    pub(super) priority: Priority,
    pub(super) loans: Loans,
    /// The timeline's `ended`.
    ended: Seqno,
    /// Why the queue is banned. Its jobs end as soon as none is in a slot.
    pub(super) banned: Option<Cause>,
    /// A watchdog has caught its job.
    pub(super) hung: bool,
    /// Its handle is gone, so it is removed when its jobs have ended.
    closed: bool,
    /// How many slots its jobs are in.
    pub(super) entries: u8,
    /// While it is stale, the next queue that is.
    next_stale: Option<Option<Key>>,
    pub(super) waiters: Waiters,
}

impl Queue {
    fn new(account: &Arc<Account>, locator: &Arc<Locator>, config: QueueConfig) -> Result<Self> {
        let own = locator.clone();
        let on_fence = Worker::new(Class::Signalling, move || {
            own.scheduler.update(|state| {
                if let Some(key) = own.find(state) {
                    state.mark_stale(key);
                }
            });
        })?;
        let faults = (config.vm.is_faulting()).then(|| Faults::new(locator, &config.vm));
        Ok(Self {
            jobs: JobQueue::new(on_fence)?,
            timeline: locator.timeline.clone(),
            account: account.clone(),
            name: 0,
            vm: config.vm,
            save_area: config.save_area,
            faults: faults.transpose()?,
            ring: config.ring,
            priority: config.priority,
            loans: Loans::default(),
            ended: Seqno::default(),
            banned: None,
            hung: false,
            closed: false,
            entries: 0,
            next_stale: None,
            waiters: Waiters::new()?,
        })
    }

    /// The unfinished job at `position`, where the oldest has 0.
    pub(super) fn job(&mut self, position: usize) -> Option<&mut Job> {
        self.jobs.iter_mut().nth(position)
    }

    /// How many jobs have not ended.
    pub(super) fn len(&mut self) -> usize {
        self.jobs.iter_mut().count()
    }

    /// What it is doing, in a word.
    pub(super) fn activity(&self) -> &'static str {
        match self.banned {
            Some(_) => "banned",
            None if self.entries > 0 => "in-slot",
            None if self.faults.as_ref().is_some_and(Faults::is_parked) => "faulted",
            None if self.jobs.is_empty() => "idle",
            None => "waiting",
        }
    }

    /// The slot that runs the oldest job, or the one that follows it.
    #[inline]
    pub(super) fn slot(&mut self, follows: bool) -> Option<(Tenant, Slot)> {
        let job = self.job(usize::from(follows))?;
        let (tenant, mut slot) = (job.tenant(), job.slot());
        self.complete_slot(&mut slot);
        if follows {
            slot.flags |= Slot::FOLLOWS;
        }
        Some((tenant, slot))
    }

    pub(super) fn enter_slot(&mut self) {
        self.entries = self.entries.saturating_add(1);
    }

    /// Fills in the queue's part of a slot.
    pub(super) fn complete_slot(&self, slot: &mut Slot) {
        slot.root = self.vm.root().0;
        slot.save_area = self.save_area.address();
        slot.save_area_size = self.save_area.len() as u32;
        if self.faults.is_some() {
            slot.flags |= Slot::FAULTING;
        }
    }

    /// The queue's own priority, or a higher one that is lent to one of its unfinished jobs.
    fn effective_priority(&self) -> Priority {
        let lent = self.loans.highest(self.ended);
        lent.map_or(self.priority, |lent| lent.max(self.priority))
    }
}

impl State {
    pub(super) fn enqueue(&mut self, mut job: Item<job_queue::Job<Job>>) {
        if trace::submit::is_on() || trace::wait_job::is_on() || trace::wait_fence::is_on() {
            self.trace_submit(&job);
        }
        let (key, tuning) = (job.data.key, self.tuning);
        let Some(queue) = self.queue(key) else {
            // The submit holds the queue's handle, so this does not happen.
            return self.ended.push(job);
        };
        job.data.allowance = Allowance {
            budget: queue.faults.is_none().then_some(tuning.budget),
            patience: tuning.patience,
        };
        queue.account.add_queued_jobs(1);
        queue.jobs.push(job);
        self.unfinished = self.unfinished.wrapping_add(1);
        self.mark_stale(key);
    }

    /// Makes all of a queue's unfinished jobs fail. Only the first failure is kept.
    pub(super) fn ban(&mut self, key: Key, failure: Failure) {
        if let Some(queue) = self.queue(key).filter(|queue| queue.banned.is_none()) {
            queue.banned = Some(failure.cause);
            let first = queue.ended.next();
            (queue.timeline).record(|status| status.failure = Some((first, failure)));
        }
        self.mark_stale(key);
    }

    /// Bans each queue that `chosen` picks.
    pub(super) fn ban_all(&mut self, cause: Cause, chosen: impl Fn(&Queue) -> bool) {
        for kind in Kind::ALL {
            let mut last = None;
            while let Some(id) = self.policy(kind).next_context(last) {
                if self.queue(Key(kind, id)).is_some_and(|queue| chosen(queue)) {
                    self.ban(Key(kind, id), cause.into());
                }
                last = Some(id);
            }
        }
    }

    /// Ends a queue's oldest job, which must be in no slot, and says whether there was one.
    pub(super) fn end_job(&mut self, key: Key) -> bool {
        let Some(queue) = self.queue(key) else {
            return false;
        };
        let Some(mut job) = queue.jobs.pop() else {
            return false;
        };
        let seqno = job.data.seqno;
        queue.ended = seqno;
        queue.account.add_queued_jobs(-1);
        // Whoever sees the job end may count on its memory being idle, and may ask for the status.
        // Its own fence may be what holds the memory, so that signals under the timeline's lock.
        if let Some(lease) = &job.data.lease {
            lease.release();
        }
        let mut result = Ok(());
        queue.timeline.announce(|status| {
            status.ended = seqno;
            result = match status.failure {
                None => Ok(()),
                Some((first, failure)) if first == seqno => Err(failure.cause.error()),
                Some((_, failure)) if failure.cause == Cause::Unplugged => Err(ENODEV),
                Some(_) => Err(ECANCELED),
            };
            job.signal(result);
        });
        job.data.signal_eventfds();
        if !queue.waiters.is_empty() {
            self.wake_waiters(key, seqno);
        }
        if let Some(extras) = (job.data.extras.as_ref()).filter(|_| job.data.lent > Priority::Low) {
            self.change_loans(&extras.dependencies, job.data.lent, Priority::Low);
        }
        if trace::signal::is_on() {
            self.trace_signal(key, seqno, result);
        }

        self.unfinished = self.unfinished.wrapping_sub(1);
        if self.unfinished == 0 {
            self.awake.take_if(|awake| !may_linger(awake));
        }
        self.ended.push(job);
        match result {
            Ok(()) => count(&mut self.statistics.jobs_completed, 1),
            Err(_) => count(&mut self.statistics.jobs_failed, 1),
        }
        true
    }

    pub(super) fn mark_stale(&mut self, key: Key) {
        let first = self.stale;
        if let Some(queue) = self.queue(key).filter(|queue| queue.next_stale.is_none()) {
            queue.next_stale = Some(first);
            self.stale = Some(key);
        }
    }

    /// Tells the policies what each stale queue can run.
    pub(super) fn refresh_stale(&mut self) {
        while let Some(key) = self.stale.take() {
            let Some(queue) = self.queue(key) else {
                return;
            };
            let banned = queue.banned.is_some();
            self.stale = queue.next_stale.take().flatten();
            match banned {
                true => self.wind_up(key),
                false => self.refresh(key),
            };
        }
    }

    fn refresh(&mut self, key: Key) -> Option<()> {
        let queue = self.queue(key).filter(|queue| queue.ring.is_none())?;
        let priority = queue.effective_priority();
        let ready = queue.jobs.poll(LOOKAHEAD, Job::poll);
        let parked = queue.faults.as_ref().is_some_and(Faults::is_parked);
        if trace::ready::is_on() {
            self.trace_ready(key, ready);
        }

        let now = self.now;
        let policy = self.policy(key.0);
        policy.set_priority(now, key.1, priority);
        policy.set_ready(now, key.1, if parked { 0 } else { ready as u32 });
        if ready == LOOKAHEAD {
            return Some(());
        }

        let blocker = self.queue(key)?.job(ready)?.unmet().first()?;
        let (other, seqno) = (blocker.key, blocker.seqno);
        match blocker.outcome() {
            None => {
                self.add_waiter(other, seqno, key);
                self.lend(key, ready, priority);
            }
            // Only the oldest job may ban its queue: those before it still have to run.
            Some(_) if ready == 0 => self.ban(key, Cause::Dependency.into()),
            Some(_) => {}
        }
        Some(())
    }

    /// Takes a banned queue off the engines, then ends its jobs, and removes it if it is closed.
    fn wind_up(&mut self, key: Key) -> Option<()> {
        let now = self.now;
        self.policy(key.0).set_ready(now, key.1, 0);
        if self.queue(key)?.entries > 0 {
            return None;
        }
        while self.end_job(key) {}
        self.remove_user_queue(key);
        self.remove_waiter(key);

        let queue = self.queue(key)?;
        queue.timeline.announce(|status| status.stopped = true);
        if queue.closed && queue.next_stale.is_none() {
            let queue = self.policy(key.0).remove_context(key.1).ok()??;
            self.closed.push(queue);
            Worker::queue(self.workers.reaper.as_ref()?);
        }
        Some(())
    }
}
