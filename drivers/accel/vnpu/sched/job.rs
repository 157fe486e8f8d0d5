// SPDX-License-Identifier: GPL-2.0

//! One job, from its submit until it has ended.

use super::{
    dependency::Dependencies, queues::QueueId, timeline::Seqno, work::JobEntry, Dependency, Tuning,
};
use crate::{
    chip::{Ended, Ending, Misbehaviour},
    clock::Span,
    memory::Lease,
};
use accel::{eventfd::Eventfd, fifo::Fifo, job_queue};
use kernel::{prelude::*, sync::Arc};
use vnpu_hw::{address::DeviceAddress, slot::Slot};

/// Jobs on their way into the scheduler, or out of it to be freed.
pub(crate) type Jobs = Fifo<job_queue::Job<Job>>;

/// The limits that the watchdogs put on a job. A job keeps the values that held when it was
/// submitted, since user space has chosen its length to fit those.
#[derive(Clone, Copy, Default)]
pub(super) struct Timeouts {
    /// The engine time that it may use in all, if there is a limit.
    pub(super) total: Option<Span>,
    /// The time from a request to stop until it must have stopped.
    pub(super) preempt: Span,
}

impl Timeouts {
    /// Work that can page-fault has no fence that anyone could be waiting for, so it may run for
    /// as long as it likes. An injected hang is there to test a timeout, so it always gets one.
    pub(super) fn new(tuning: &Tuning, faulting: bool, misbehaviour: Option<Misbehaviour>) -> Self {
        let limited = !faulting || misbehaviour.is_some_and(|it| it.is_hang());
        let own = misbehaviour.and_then(|it| it.timeout());
        Self {
            total: limited.then_some(own.unwrap_or(tuning.timeout)),
            preempt: own.unwrap_or(tuning.preempt_timeout),
        }
    }
}

/// The parts of a job that most jobs do not have. Keeping them out of [`Job`] makes each job of a
/// batch about 7 % cheaper, since even an empty vector must be zeroed, copied and freed.
pub(crate) struct Extras {
    dependencies: Dependencies,
    /// To be signalled when the job ends.
    eventfds: KVVec<Eventfd>,
}

impl Extras {
    /// Returns `None` if there is nothing to keep.
    pub(crate) fn new(
        dependencies: KVVec<Dependency>,
        eventfds: KVVec<Eventfd>,
    ) -> Result<Option<KBox<Self>>> {
        if dependencies.is_empty() && eventfds.is_empty() {
            return Ok(None);
        }
        let dependencies = Dependencies::new(dependencies);
        Ok(Some(KBox::new(
            Self {
                dependencies,
                eventfds,
            },
            GFP_KERNEL_ACCOUNT,
        )?))
    }
}

/// What a submit says of a job.
pub(crate) struct JobConfig {
    pub(crate) seqno: Seqno,
    pub(crate) commands: DeviceAddress,
    /// The size of the commands in bytes.
    pub(crate) size: u64,
    pub(crate) extras: Option<KBox<Extras>>,
}

/// The driver's part of a job. [`job_queue::Job`] adds its fence and the fences that it waits for.
pub(crate) struct Job {
    queue: QueueId,
    seqno: Seqno,
    commands: DeviceAddress,
    size: u64,
    extras: Option<KBox<Extras>>,
    /// What keeps its VM's memory in place, unless its own fence does or the VM is faulting.
    lease: Option<Arc<Lease>>,
    misbehaviour: Option<Misbehaviour>,
    timeouts: Timeouts,
    /// The engine time of its entries that have ended.
    used: Span,
    /// How much of that counts against its timeout.
    charged: Span,
    /// It has run before, and must go on from the state in its context's save area.
    saved: bool,
    /// The `vnpu_ready` tracepoint has fired for it.
    traced_ready: bool,
}

impl Job {
    #[inline]
    pub(super) fn new(queue: QueueId, config: JobConfig) -> Self {
        Self {
            queue,
            seqno: config.seqno,
            commands: config.commands,
            size: config.size,
            extras: config.extras,
            lease: None,
            misbehaviour: None,
            timeouts: Timeouts::default(),
            used: Span::ZERO,
            charged: Span::ZERO,
            saved: false,
            traced_ready: false,
        }
    }

    /// Makes the job one of the holders of `lease`.
    pub(crate) fn hold(&mut self, lease: Arc<Lease>) {
        self.lease = Some(lease);
    }

    /// Gives the job what is decided only when it is queued.
    pub(super) fn admit(&mut self, timeouts: Timeouts, misbehaviour: Option<Misbehaviour>) {
        self.timeouts = timeouts;
        self.misbehaviour = misbehaviour;
    }

    pub(super) fn queue(&self) -> QueueId {
        self.queue
    }

    pub(super) fn seqno(&self) -> Seqno {
        self.seqno
    }

    pub(super) fn used(&self) -> Span {
        self.used
    }

    pub(super) fn dependencies(&self) -> Option<&Dependencies> {
        Some(&self.extras.as_ref()?.dependencies)
    }

    pub(super) fn dependencies_mut(&mut self) -> Option<&mut Dependencies> {
        Some(&mut self.extras.as_mut()?.dependencies)
    }

    /// Returns true the first time that it is called.
    pub(super) fn first_seen_ready(&mut self) -> bool {
        !core::mem::replace(&mut self.traced_ready, true)
    }

    /// The job's next entry, and its part of that entry's slot.
    #[inline]
    pub(super) fn next_entry(&self) -> (JobEntry, Slot) {
        let entry = JobEntry {
            queue: self.queue,
            seqno: self.seqno,
            timeouts: self.timeouts,
            charged: self.charged,
        };
        let mut slot = Slot {
            commands: self.commands.0,
            size: self.size,
            flags: if self.saved { Slot::RESUME } else { 0 },
            ..Slot::default()
        };
        if let Some(misbehaviour) = &self.misbehaviour {
            misbehaviour.apply(&mut slot);
        }
        (entry, slot)
    }

    /// Records what one of the job's entries has done.
    pub(super) fn end_entry<T>(&mut self, ended: &Ended<T>) {
        self.used = self.used.plus(ended.used);
        self.charged = self.charged.plus(ended.charged);
        self.saved |= matches!(ended.ending, Ending::Stopped { .. } | Ending::Faulted(_));
    }

    /// Lets the memory that the job has used move again.
    pub(super) fn release_memory(&self) {
        if let Some(lease) = &self.lease {
            lease.release();
        }
    }

    pub(super) fn signal_eventfds(&self) {
        if let Some(extras) = &self.extras {
            extras.eventfds.iter().for_each(Eventfd::signal);
        }
    }
}
