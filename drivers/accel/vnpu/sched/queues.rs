// SPDX-License-Identifier: GPL-2.0

//! All the queues of a device, and everything that passes from one queue to another.
//!
//! A change in one queue can reach others: a job that ends unblocks or fails those that depend on
//! it, and a blocked job lends its priority. Chains of dependencies can be of any length, so none
//! of this recurses. A change only marks the queues that it touches as *stale*, and
//! [`Queues::refresh`] works through them until none is left.

use super::{
    dependency::{Dependencies, Loans, Ticket, Waiters},
    job::{Job, Jobs},
    policy::{ContextKey, Policy, Tables},
    queue::Queue,
    show::priority_name,
    timeline::{Cause, Failure, Seqno},
    work::Work,
    Tuning,
};
use crate::{
    chip::{Kind, Misbehaviour, PerKind},
    clock::Time,
    invariant::{self, OrWarn},
};
use accel::{
    fifo::{Fifo, Item},
    job_queue,
};
use core::mem;
use kernel::prelude::*;
use vnpu_hw::{settings::Settings, slot::Slot};
use vnpu_sched::{ClientId, Priority};

/// How many ready jobs of a queue the policy is told of: one for each slot, and one to show that
/// the queue will stay busy.
const LOOKAHEAD: usize = 3;

/// Names one queue. Unlike its [`ContextKey`], it never comes to name another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueId {
    context: ContextKey,
    serial: u64,
}

impl QueueId {
    pub(super) fn context(self) -> ContextKey {
        self.context
    }

    pub(super) fn kind(self) -> Kind {
        self.context.kind
    }
}

/// Whether a queue is among the waiters of another.
enum Wait {
    Free(Ticket),
    For(QueueId, Seqno),
}

/// A queue, with its links to the others.
pub(super) struct Node {
    queue: Queue,
    serial: u64,
    is_stale: bool,
    /// The next in the list of stale queues.
    next_stale: Option<QueueId>,
    wait: Wait,
    waiters: Waiters,
    loans: Loans,
}

impl Node {
    /// Allocates all that `queue` needs to be [added](Queues::add).
    pub(super) fn new(queue: Queue) -> Result<Item<Self>> {
        Item::new(Self {
            queue,
            serial: 0,
            is_stale: false,
            next_stale: None,
            wait: Wait::Free(Ticket::new()?),
            waiters: Waiters::default(),
            loans: Loans::default(),
        })
    }
}

/// What one context of a policy stands for.
pub(super) enum Context {
    Queue(Item<Node>),
    /// All the user queues of one kind, on a chip with `hw_sched=1`.
    SharedRunList,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Counters {
    pub(super) completed: u64,
    pub(super) failed: u64,
    pub(super) page_faults: u64,
}

/// # Invariants
///
/// - A queue that has changed since the policy was last told of it is in the stale list. To keep
///   this so, [`Queues::update`] is the only way to change a queue from outside.
/// - A queue is removed only when it is closed, has no job, is in no slot and is not stale. So the
///   id in a job, in an entry, in the stale list or in a [`Wait`] always names a queue that exists.
/// - A queue whose next job is blocked on a dependency is among the waiters of that dependency.
pub(super) struct Queues {
    /// The queues live in the policies' tables.
    policies: PerKind<Policy<Context>>,
    last_serial: u64,
    first_stale: Option<QueueId>,
    /// How many jobs have not ended.
    unfinished: usize,
    /// These two wait to be freed outside the scheduler's mutex.
    ended_jobs: Jobs,
    closed_queues: Fifo<Node>,
    counters: Counters,
}

impl Queues {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        Ok(Self {
            policies: PerKind::try_new(|kind| Policy::new(kind, settings))?,
            last_serial: 0,
            first_stale: None,
            unfinished: 0,
            ended_jobs: Fifo::default(),
            closed_queues: Fifo::default(),
            counters: Counters::default(),
        })
    }

    pub(super) fn policy(&mut self, kind: Kind) -> &mut Policy<Context> {
        &mut self.policies[kind]
    }

    pub(super) fn counters(&self) -> Counters {
        self.counters
    }

    /// Whether every job has ended.
    pub(super) fn is_idle(&self) -> bool {
        self.unfinished == 0
    }

    pub(super) fn has_ended_jobs(&self) -> bool {
        !self.ended_jobs.is_empty()
    }

    pub(super) fn has_closed_queues(&self) -> bool {
        !self.closed_queues.is_empty()
    }

    pub(super) fn take_ended_jobs(&mut self) -> Jobs {
        mem::take(&mut self.ended_jobs)
    }

    /// All that waits to be freed.
    pub(super) fn take_garbage(&mut self) -> (Jobs, Fifo<Node>) {
        (self.take_ended_jobs(), mem::take(&mut self.closed_queues))
    }

    /// Adds a queue. The policy of its kind must have room.
    pub(super) fn add(&mut self, client: ClientId, mut node: Item<Node>) -> Result<QueueId> {
        self.last_serial = self.last_serial.wrapping_add(1);
        let serial = self.last_serial;
        node.serial = serial;
        let (kind, priority) = (node.queue.config().kind, node.queue.config().priority);
        let context = self.policies[kind].add(client, priority, Context::Queue(node))?;
        Ok(QueueId { context, serial })
    }

    /// Adds the context under which all user queues of `kind` run, as a client of its own. This
    /// allocates, so it is only for probe.
    pub(super) fn add_shared_run_list(&mut self, kind: Kind) -> Result<ContextKey> {
        let policy = &mut self.policies[kind];
        if let Err(shortage) = policy.check_room() {
            policy.grow(&mut Tables::new(shortage)?);
        }
        let client = policy.add_client()?;
        policy.add(client, Priority::Normal, Context::SharedRunList)
    }

    /// The queue that has the name `context` now.
    fn at(&self, context: ContextKey) -> Option<(QueueId, &Node)> {
        let Context::Queue(node) = self.policies[context.kind].get(context)? else {
            return None;
        };
        let serial = node.serial;
        Some((QueueId { context, serial }, node))
    }

    #[inline]
    fn node_mut(&mut self, id: QueueId) -> Option<&mut Node> {
        match self.policies[id.kind()].get_mut(id.context)? {
            Context::Queue(node) if node.serial == id.serial => Some(node),
            _ => None,
        }
    }

    /// A queue that must exist, by the invariants.
    #[inline]
    fn live(&mut self, id: QueueId) -> Option<&mut Node> {
        self.node_mut(id).or_warn("a queue that is in use exists")
    }

    /// The queue, unless it has been removed.
    pub(super) fn get(&self, id: QueueId) -> Option<&Queue> {
        let (found, node) = self.at(id.context)?;
        (found == id).then_some(&node.queue)
    }

    /// The queues of one kind.
    pub(super) fn iter(&self, kind: Kind) -> impl Iterator<Item = &Queue> {
        let policy = &self.policies[kind];
        let contexts = core::iter::successors(policy.next(None), |&last| policy.next(Some(last)));
        contexts.filter_map(|context| Some(&self.at(context)?.1.queue))
    }

    /// Lets the caller change a queue, which must exist, and marks it as stale.
    #[inline]
    pub(super) fn update(&mut self, id: QueueId) -> Option<&mut Queue> {
        Some(&mut self.mark_stale(id)?.queue)
    }

    #[inline]
    fn mark_stale(&mut self, id: QueueId) -> Option<&mut Node> {
        let node = match self.policies[id.kind()].get_mut(id.context) {
            Some(Context::Queue(node)) if node.serial == id.serial => Some(node),
            _ => None,
        };
        let node = node.or_warn("a queue that is changed exists")?;
        if !mem::replace(&mut node.is_stale, true) {
            node.next_stale = self.first_stale.replace(id);
        }
        Some(node)
    }

    /// Adds a job to the queue that it was made for.
    #[inline]
    pub(super) fn push(
        &mut self,
        job: Item<job_queue::Job<Job>>,
        tuning: &Tuning,
        misbehaviour: Option<Misbehaviour>,
    ) {
        if trace::submit::is_on() || trace::wait_job::is_on() || trace::wait_fence::is_on() {
            self.trace_submit(&job);
        }
        match self.update(job.data.queue()) {
            Some(queue) => {
                queue.push(job, tuning, misbehaviour);
                self.unfinished = self.unfinished.wrapping_add(1);
            }
            // Freeing a job cancels its fence.
            None => self.ended_jobs.push(job),
        }
    }

    /// Makes all of a queue's unfinished jobs fail.
    pub(super) fn ban(&mut self, id: QueueId, failure: Failure) {
        if let Some(queue) = self.update(id) {
            queue.ban(failure);
        }
    }

    /// Bans each queue that `chosen` picks.
    pub(super) fn ban_all(&mut self, cause: Cause, chosen: impl Fn(&Queue) -> bool) {
        for kind in Kind::ALL {
            let mut last = None;
            while let Some(context) = self.policies[kind].next(last) {
                if let Some((id, _)) = self.at(context).filter(|(_, node)| chosen(&node.queue)) {
                    self.ban(id, cause.into());
                }
                last = Some(context);
            }
        }
    }

    /// Hands a page fault to the queue's worker. With `park`, the job has left its engine,
    /// and stays off it meanwhile.
    pub(super) fn fault(&mut self, id: QueueId, fault: Failure, park: bool) {
        let Some(queue) = self.update(id) else {
            return;
        };
        match queue.faults() {
            Some(faults) if fault.cause.is_page_fault() => faults.report(fault, park),
            // The chip was not allowed to fault on this queue's work.
            _ => return queue.ban(Cause::DeviceError.into()),
        }
        queue.trace_fault(fault);
        self.counters.page_faults = self.counters.page_faults.wrapping_add(1);
    }

    /// Makes the entry that the policy has ordered, if `context` is a queue that has jobs.
    ///
    /// The policy knows of this already, so the queue does not become stale.
    #[inline]
    pub(super) fn start_job(&mut self, context: ContextKey, follows: bool) -> Option<(Work, Slot)> {
        let Context::Queue(node) = self.policies[context.kind].get_mut(context)? else {
            return None;
        };
        let (entry, slot) = node.queue.start_job_entry(follows)?;
        Some((Work::Job(entry), slot))
    }

    /// Records that a user queue is in a run list that the policy has ordered.
    pub(super) fn start_user_queue(&mut self, id: QueueId) {
        if let Some(node) = self.live(id) {
            node.queue.enter_slot();
        }
    }

    /// Ends a queue's oldest job, which must be in no slot. Returns false if there was none.
    pub(super) fn end_job(&mut self, id: QueueId) -> bool {
        let Some(node) = self.live(id) else {
            return false;
        };
        let Some((mut job, result)) = node.queue.end_oldest() else {
            return false;
        };
        let seqno = job.data.seqno();
        let mut next = node.waiters.pop(seqno);
        while let Some((waiter, ticket)) = next {
            if let Some(node) = self.mark_stale(waiter) {
                node.wait = Wait::Free(ticket);
            }
            next = self.live(id).and_then(|node| node.waiters.pop(seqno));
        }
        if let Some(dependencies) = job.data.dependencies_mut() {
            self.lend(dependencies, Priority::Low);
        }

        self.unfinished = self.unfinished.wrapping_sub(1);
        self.ended_jobs.push(job);
        let counter = match result {
            Ok(()) => &mut self.counters.completed,
            Err(_) => &mut self.counters.failed,
        };
        *counter = counter.wrapping_add(1);
        true
    }

    /// Tells the policies what each stale queue can run, and ends the jobs of those that are
    /// banned.
    #[inline]
    pub(super) fn refresh(&mut self, now: Time) {
        while let Some(id) = self.first_stale.take() {
            let Some(node) = self.live(id) else {
                return;
            };
            node.is_stale = false;
            let (next, banned) = (node.next_stale.take(), node.queue.is_banned());
            self.first_stale = next;
            match banned {
                true => self.wind_up(now, id),
                false => self.offer_jobs(now, id),
            }
        }
    }

    /// Tells the policy how many jobs of a queue are ready, and at what priority.
    fn offer_jobs(&mut self, now: Time, id: QueueId) {
        let Some(Node { queue, loans, .. }) = self.live(id) else {
            return;
        };
        // A user queue has no jobs. `Rings::offer` tells the policy whether it has work.
        if queue.config().ring.is_some() {
            return;
        }
        let inherited = loans.highest(queue.ended()).unwrap_or(Priority::Low);
        let priority = inherited.max(queue.config().priority);
        let ready = queue.count_ready(LOOKAHEAD);
        let runnable = if queue.is_parked() { 0 } else { ready as u32 };
        let next = (ready < LOOKAHEAD)
            .then(|| queue.jobs().nth(ready))
            .flatten();
        let blocker = next.and_then(|job| job.dependencies()?.first_unmet());
        let blocker = blocker.map(|dependency| (dependency.job(), dependency.outcome()));

        let policy = &mut self.policies[id.kind()];
        policy.set_priority(now, id.context, priority);
        policy.set_ready(now, id.context, runnable);

        match blocker {
            Some(((other, seqno), None)) => {
                self.wait_for(id, other, seqno);
                self.lend_from(id, ready, priority);
            }
            // The dependency has failed. The ban must wait until the jobs before this one have run.
            Some((_, Some(_))) if ready == 0 => self.ban(id, Cause::Dependency.into()),
            _ => {}
        }
    }

    /// Takes a banned queue off the engines, then ends its jobs, and removes it if it is closed.
    fn wind_up(&mut self, now: Time, id: QueueId) {
        self.policies[id.kind()].set_ready(now, id.context, 0);
        if self.live(id).is_none_or(|node| node.queue.is_in_slot()) {
            return;
        }
        while self.end_job(id) {}
        self.stop_waiting(id);

        let Some(node) = self.live(id) else {
            return;
        };
        (node.queue.timeline()).announce(|status| status.stopped = true);
        if node.queue.is_closed() && !node.is_stale {
            match self.policies[id.kind()].remove(id.context) {
                Ok(Context::Queue(node)) => self.closed_queues.push(node),
                _ => invariant::broken("a queue that is in no slot can leave its policy"),
            }
        }
    }

    /// Has `waiter` marked as stale when job `seqno` of `other` ends, in place of any earlier wait.
    fn wait_for(&mut self, waiter: QueueId, other: QueueId, seqno: Seqno) {
        self.stop_waiting(waiter);
        let wait = Wait::For(other, seqno);
        let before = self
            .live(waiter)
            .map(|node| mem::replace(&mut node.wait, wait));
        if let (Some(Wait::Free(ticket)), Some(other)) = (before, self.live(other)) {
            other.waiters.insert(seqno, waiter, ticket);
        }
    }

    fn stop_waiting(&mut self, waiter: QueueId) {
        let Some(&mut Wait::For(other, seqno)) = self.live(waiter).map(|node| &mut node.wait)
        else {
            return;
        };
        let ticket = (self.live(other)).and_then(|other| other.waiters.remove(seqno, waiter));
        let ticket = ticket.or_warn("a queue that waits is among the other's waiters");
        if let (Some(ticket), Some(node)) = (ticket, self.live(waiter)) {
            node.wait = Wait::Free(ticket);
        }
    }

    /// Has the job at `position` in a queue lend `priority` to its dependencies.
    fn lend_from(&mut self, id: QueueId, position: usize, priority: Priority) {
        // The dependencies are taken out of the job while the other queues are changed.
        let mut dependencies = Dependencies::default();
        self.swap_dependencies(id, position, &mut dependencies);
        self.lend(&mut dependencies, priority);
        self.swap_dependencies(id, position, &mut dependencies);
    }

    fn swap_dependencies(&mut self, id: QueueId, position: usize, with: &mut Dependencies) {
        let job = self.live(id).and_then(|node| node.queue.job_mut(position));
        if let Some(own) = job.and_then(Job::dependencies_mut) {
            mem::swap(own, with);
        }
    }

    /// Lends `priority` to the queues of `dependencies`, in place of what was lent to them before.
    fn lend(&mut self, dependencies: &mut Dependencies, priority: Priority) {
        let before = dependencies.lend(priority);
        if before == priority {
            return;
        }
        for (id, seqno) in dependencies.all().iter().map(|dependency| dependency.job()) {
            // The queue of a job that has ended may be gone.
            if let Some(node) = self.node_mut(id) {
                node.loans.change(seqno, before, priority);
                self.mark_stale(id);
            }
        }
    }

    /// Fires `vnpu_submit` for a new job, and `vnpu_wait_job` or `vnpu_wait_fence` for each thing
    /// that it waits for.
    #[cold]
    fn trace_submit(&self, job: &job_queue::Job<Job>) {
        let Some(queue) = self.get(job.data.queue()) else {
            return;
        };
        let this = queue.identify(job.data.seqno());
        let fence = job.fence().map_or(0, |fence| fence.position().0);
        trace::submit::fire(&this, priority_name(queue.config().priority), fence);
        let dependencies = job.data.dependencies().map_or(&[][..], Dependencies::all);
        for (id, seqno) in dependencies.iter().map(|it| it.job()) {
            if let Some(other) = self.get(id) {
                trace::wait_job::fire(&this, other.handle().into(), seqno.0);
            }
        }
        for (context, seqno) in job.waits().iter().map(|fence| fence.position()) {
            trace::wait_fence::fire(&this, context, seqno);
        }
    }
}
