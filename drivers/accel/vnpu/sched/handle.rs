// SPDX-License-Identifier: GPL-2.0

//! A context's way to its queue from outside the scheduler's mutex.

use super::{
    fault::Faults,
    job::{Job, JobConfig},
    queue::{Queue, QueueConfig},
    queues::{Node, QueueId},
    timeline::{Cause, Failure, Seqno, Timeline},
    work::Work,
    Account, Dependency, Scheduler, State,
};
use crate::invariant::OrWarn;
use accel::work::{Class, Worker};
use kernel::{
    prelude::*,
    sync::{Arc, SetOnce},
};
use vnpu_hw::{address::DeviceAddress, settings::Fault};

/// How a queue's workers find it. They are made before it has an id, and may run after it has
/// been removed.
struct Link {
    scheduler: Arc<Scheduler>,
    id: SetOnce<QueueId>,
}

impl Link {
    /// Handles an event for the queue, unless that has been removed.
    fn update<R>(&self, event: impl FnOnce(&mut State, QueueId) -> R) -> Option<R> {
        let id = self.id.copy()?;
        (self.scheduler).update(|state| state.queues.get(id).is_some().then(|| event(state, id)))
    }

    /// Has the queue's jobs looked at again, because a fence has signalled.
    fn on_fence(&self) {
        self.update(|state, id| _ = state.queues.update(id));
    }

    /// Serves the queue's pending page fault, which can take for ever.
    fn on_fault(&self) {
        let pending = self.update(|state, id| {
            let queue = state.queues.update(id).filter(|queue| !queue.is_banned())?;
            Some((queue.faults()?.take_pending()?, queue.config().vm.clone()))
        });
        let Some((fault, vm)) = pending.flatten() else {
            return;
        };
        let result = vm.serve_fault(DeviceAddress(fault.address), fault.cause.is_write());
        self.update(|state, id| match result {
            Ok(()) => resume_after_fault(state, id),
            Err(_) if !is_held_up(state, id) => {}
            Err(ENOMEM | ENOSPC) => {
                let cause = Cause::NoMemory;
                state.queues.ban(id, Failure { cause, ..fault });
            }
            Err(_) => state.queues.ban(id, fault),
        });
    }
}

/// Whether a queue's work still waits for the page fault that its worker has taken.
fn is_held_up(state: &mut State, id: QueueId) -> bool {
    let faults = state.queues.update(id).and_then(Queue::faults);
    faults.is_some_and(|faults| faults.is_held_up())
}

/// Lets a queue's work retry after its page fault has been served. The work may be a parked job, a
/// user queue, or a job that is stalled on its engine.
fn resume_after_fault(state: &mut State, id: QueueId) {
    if let Some(faults) = state.queues.update(id).and_then(Queue::faults) {
        faults.served();
    }
    state.rings.fault_served(id);
    if state.chip.settings().fault == Fault::Stall {
        (state.chip).retry(|work| matches!(work, Work::Job(entry) if entry.queue == id));
    }
}

/// Keeps a queue in the scheduler. Dropping it cancels the jobs, and does not wait for them.
pub(crate) struct QueueHandle {
    scheduler: Arc<Scheduler>,
    id: QueueId,
    timeline: Arc<Timeline>,
}

impl QueueHandle {
    pub(crate) fn new(account: &Arc<Account>, config: QueueConfig) -> Result<Self> {
        let (scheduler, kind) = (account.scheduler().clone(), config.kind);
        let client = account
            .policy_id(kind)
            .or_warn("a client is in each policy");
        let client = client.ok_or(EINVAL)?;
        // A doorbell cannot wake the chip, so a user queue keeps it awake.
        let is_user_queue = config.ring.is_some();
        let mut awake = (is_user_queue.then(|| scheduler.bus.power().get())).transpose()?;

        let link = Link {
            scheduler: scheduler.clone(),
            id: SetOnce::new(),
        };
        let link = Arc::new(link, GFP_KERNEL_ACCOUNT)?;
        let own = link.clone();
        let on_fence = Worker::new(Class::Signalling, move || own.on_fence())?;
        let own = link.clone();
        let on_fault = || config.vm.fault_worker(move || own.on_fault());
        let faults = (config.vm.is_faulting().then(on_fault).transpose()?).map(Faults::new);
        let timeline = Timeline::new()?;
        let queue = Queue::new(config, account.clone(), timeline.clone(), on_fence, faults)?;
        // If the queue is refused, it stays here to be dropped outside the mutex.
        let mut node = Some(Node::new(queue)?);

        let id = scheduler.update_with_room(kind, |state| {
            // Under the mutex, so that no queue appears after all have been banned.
            account.check()?;
            if is_user_queue {
                state.rings.check_room(account.number())?;
            }
            let id = state.queues.add(client, node.take().ok_or(EINVAL)?)?;
            link.id.populate(id);
            if let Some(awake) = awake.take() {
                let misbehaviour = state.chip.next_misbehaviour();
                (state.rings).add(id, &state.queues, &state.tuning, misbehaviour, awake);
            }
            Ok(id)
        })?;
        Ok(Self {
            scheduler,
            id,
            timeline,
        })
    }

    pub(crate) fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    /// Records the context's handle in its file, for tracepoints, debugfs and dumps.
    pub(crate) fn set_handle(&self, handle: u32) {
        self.change(|queue| queue.set_handle(handle));
    }

    /// Makes a job for this queue, to be passed to [`Scheduler::submit`] while this handle lives.
    #[inline]
    pub(crate) fn job(&self, config: JobConfig) -> Job {
        Job::new(self.id, config)
    }

    /// Makes a dependency on one of this queue's jobs.
    pub(crate) fn dependency(&self, seqno: Seqno) -> Dependency {
        Dependency::new(self.id, self.timeline.clone(), seqno)
    }

    /// Has the chip look at the doorbell of a user queue. Fails with `ECANCELED` if it is banned.
    pub(crate) fn wake(&self) -> Result {
        self.scheduler.update(|state| {
            if state.queues.get(self.id).is_none_or(Queue::is_banned) {
                return Err(ECANCELED);
            }
            state.rings.wake(self.id);
            Ok(())
        })
    }

    /// Makes all unfinished and future jobs fail.
    pub(crate) fn cancel(&self) {
        self.change(|queue| queue.ban(Cause::Cancelled.into()));
    }

    fn change(&self, change: impl FnOnce(&mut Queue)) {
        (self.scheduler).update(|state| state.queues.update(self.id).map(change));
    }
}

impl Drop for QueueHandle {
    fn drop(&mut self) {
        self.change(Queue::close);
        self.scheduler.reap();
    }
}
