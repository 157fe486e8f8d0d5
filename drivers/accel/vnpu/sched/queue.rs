// SPDX-License-Identifier: GPL-2.0

//! The scheduler's side of one context: its unfinished jobs, and whether it is banned.

use super::{
    fault::Faults,
    job::{Job, Timeouts},
    timeline::{Cause, Failure, Seqno, Timeline},
    work::JobEntry,
    Account, Tuning,
};
use crate::{
    chip::{Blame, Ended, Ending, Kind, Misbehaviour},
    clock::Span,
    memory::{PinnedPage, Vm},
};
use accel::{
    dma::Block,
    fifo::Item,
    job_queue::{self, JobQueue},
    work::Worker,
};
use kernel::{prelude::*, sync::Arc};
use vnpu_hw::{address::DeviceAddress, slot::Slot};
use vnpu_sched::Priority;
use vnpu_uapi::drm_vnpu_job_counters;

/// Where a user queue takes its work from.
pub(crate) struct Ring {
    pub(crate) address: DeviceAddress,
    pub(crate) entries: u32,
    pub(crate) doorbell: PinnedPage,
}

/// What a new queue is to be.
pub(crate) struct QueueConfig {
    pub(crate) kind: Kind,
    pub(crate) priority: Priority,
    pub(crate) vm: Arc<Vm>,
    pub(crate) save_area: Block,
    /// Makes it a user queue, which has no jobs.
    pub(crate) ring: Option<Ring>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Active,
    /// Its jobs fail as soon as none is in a slot, and so will any that comes later.
    Banned {
        /// A watchdog has caught it.
        hung: bool,
        /// Its handle is gone, so it is removed once its jobs have ended.
        closed: bool,
    },
}

/// # Invariants
///
/// - `jobs` has the jobs after `ended`, in order. Only the two oldest can be in a slot.
/// - A job ends only while it is in no slot.
pub(super) struct Queue {
    config: QueueConfig,
    account: Arc<Account>,
    /// The context's handle in its file, for tracepoints, debugfs and dumps.
    handle: u32,
    timeline: Arc<Timeline>,
    jobs: JobQueue<Job>,
    /// A copy of the timeline's `ended`, which can be read without that lock.
    ended: Seqno,
    /// How many slots its work is in.
    entries: u8,
    /// Only a queue in a faulting VM has this.
    faults: Option<Faults>,
    standing: Standing,
}

impl Queue {
    /// `on_fence` is queued when a fence that a job waits for signals.
    pub(super) fn new(
        config: QueueConfig,
        account: Arc<Account>,
        timeline: Arc<Timeline>,
        on_fence: Arc<Worker>,
        faults: Option<Faults>,
    ) -> Result<Self> {
        Ok(Self {
            config,
            account,
            handle: 0,
            timeline,
            jobs: JobQueue::new(on_fence)?,
            ended: Seqno::default(),
            entries: 0,
            faults,
            standing: Standing::Active,
        })
    }

    pub(super) fn config(&self) -> &QueueConfig {
        &self.config
    }

    pub(super) fn account(&self) -> &Account {
        &self.account
    }

    pub(super) fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    pub(super) fn handle(&self) -> u32 {
        self.handle
    }

    pub(super) fn set_handle(&mut self, handle: u32) {
        self.handle = handle;
    }

    /// The last job that has ended.
    pub(super) fn ended(&self) -> Seqno {
        self.ended
    }

    pub(super) fn is_oldest(&self, seqno: Seqno) -> bool {
        seqno == self.ended.next()
    }

    /// The jobs that have not ended, oldest first.
    pub(super) fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.iter()
    }

    /// The unfinished job at `position`, where the oldest has 0.
    pub(super) fn job_mut(&mut self, position: usize) -> Option<&mut Job> {
        self.jobs.iter_mut().nth(position)
    }

    pub(super) fn faults(&mut self) -> Option<&mut Faults> {
        self.faults.as_mut()
    }

    /// Whether the oldest job must stay off the engines until its page fault has been served.
    pub(super) fn is_parked(&self) -> bool {
        self.faults.as_ref().is_some_and(Faults::is_parked)
    }

    pub(super) fn is_in_slot(&self) -> bool {
        self.entries > 0
    }

    pub(super) fn is_banned(&self) -> bool {
        self.standing != Standing::Active
    }

    pub(super) fn is_hung(&self) -> bool {
        matches!(self.standing, Standing::Banned { hung: true, .. })
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(self.standing, Standing::Banned { closed: true, .. })
    }

    /// Makes all unfinished jobs fail. Only the first failure is kept.
    pub(super) fn ban(&mut self, failure: Failure) {
        if !self.is_banned() {
            self.standing = Standing::Banned {
                hung: false,
                closed: false,
            };
            let first = self.ended.next();
            (self.timeline).record(|status| status.failure = Some((first, failure)));
        }
    }

    /// Bans the queue because a watchdog has caught it.
    pub(super) fn ban_as_hung(&mut self, failure: Failure) {
        self.ban(failure);
        if let Standing::Banned { hung, .. } = &mut self.standing {
            *hung = true;
        }
    }

    /// Cancels the jobs, and allows the queue to be removed.
    pub(super) fn close(&mut self) {
        self.ban(Cause::Cancelled.into());
        if let Standing::Banned { closed, .. } = &mut self.standing {
            *closed = true;
        }
    }

    #[inline]
    pub(super) fn push(
        &mut self,
        mut job: Item<job_queue::Job<Job>>,
        tuning: &Tuning,
        misbehaviour: Option<Misbehaviour>,
    ) {
        let timeouts = Timeouts::new(tuning, self.faults.is_some(), misbehaviour);
        job.data.admit(timeouts, misbehaviour);
        self.account.add_queued_jobs(1);
        self.jobs.push(job);
    }

    /// Counts the oldest jobs that wait for no dependency and no fence, up to `most`.
    #[inline]
    pub(super) fn count_ready(&mut self, most: usize) -> usize {
        let ready = self.jobs.poll(most, |job| {
            job.dependencies_mut().is_none_or(|it| it.poll())
        });
        if trace::ready::is_on() {
            self.trace_ready(ready);
        }
        ready
    }

    /// Makes an entry of the oldest job, or with `follows` of the one after it.
    #[inline]
    pub(super) fn start_job_entry(&mut self, follows: bool) -> Option<(JobEntry, Slot)> {
        let (entry, mut slot) = self.jobs().nth(follows.into())?.next_entry();
        self.complete_slot(&mut slot);
        if follows {
            slot.flags |= Slot::FOLLOWS;
        } else if let Some(faults) = &mut self.faults {
            faults.forget_stalls();
        }
        self.enter_slot();
        Some((entry, slot))
    }

    /// Records the end of an entry that [`Queue::start_job_entry`] made.
    pub(super) fn end_job_entry<T>(&mut self, ended: &Ended<T>) {
        self.leave_slot();
        let Some(job) = self.job_mut(0) else {
            return;
        };
        job.end_entry(ended);
        let engine_ns = job.used().as_nanos();
        match ended.ending {
            Ending::Stopped { .. } => {
                (self.timeline).record(|it| it.preemptions = it.preemptions.wrapping_add(1));
            }
            Ending::Done(counters) if !self.is_banned() => self.timeline.record(|status| {
                status.last_job = drm_vnpu_job_counters {
                    engine_ns,
                    commands: counters.commands,
                    bytes_read: counters.bytes_read,
                    bytes_written: counters.bytes_written,
                    tlb_misses: counters.tlb_misses,
                    instructions: counters.instructions,
                    active_lanes: counters.active_lanes,
                };
            }),
            _ => {}
        }
    }

    pub(super) fn enter_slot(&mut self) {
        self.entries = self.entries.saturating_add(1);
    }

    pub(super) fn leave_slot(&mut self) {
        self.entries = self.entries.saturating_sub(1);
    }

    /// Fills in the queue's part of a slot.
    pub(super) fn complete_slot(&self, slot: &mut Slot) {
        slot.root = self.config.vm.root().0;
        slot.save_area = self.config.save_area.address();
        slot.save_area_size = self.config.save_area.len() as u32;
        if self.faults.is_some() {
            slot.flags |= Slot::FAULTING;
        }
    }

    /// Ends the oldest job, which fails if the queue is banned, and tells all who wait for it.
    /// Returns the job, to be freed outside the scheduler's mutex, and its result.
    #[inline]
    pub(super) fn end_oldest(&mut self) -> Option<(Item<job_queue::Job<Job>>, Result)> {
        let mut job = self.jobs.pop()?;
        let seqno = job.data.seqno();
        self.ended = seqno;
        self.account.add_queued_jobs(-1);
        if let Some(faults) = &mut self.faults {
            faults.forget_stalls();
        }

        // Whoever sees the job end may count on its memory being idle, so the lease goes first.
        // The job's own fence can be what holds the memory, and whoever that fence wakes may ask
        // for the status. So the fence and the status change together, under the timeline's lock.
        job.data.release_memory();
        let mut result = Ok(());
        self.timeline.announce(|status| {
            status.ended = seqno;
            result = status.fence_result(seqno);
            job.signal(result);
        });
        job.data.signal_eventfds();
        if trace::signal::is_on() {
            let error = result.err().map_or(0, Error::to_errno);
            trace::signal::fire(&self.identify(seqno), error);
        }
        Some((job, result))
    }

    /// Adds engine time to what the context and its client have used.
    pub(super) fn book(&self, time: Span) {
        self.account.book(self.config.kind, time);
        (self.timeline).record(|status| status.engine_time = status.engine_time.plus(time));
    }

    /// Names job `seqno` of this queue for a tracepoint.
    pub(super) fn identify(&self, seqno: Seqno) -> trace::Job<'_> {
        self.account.identify(self.handle, seqno)
    }

    /// Names job `seqno` of this queue for a dump.
    pub(super) fn blame(&self, seqno: Seqno, used: Span, timeout: Option<Span>) -> Blame {
        let job = self.identify(seqno);
        Blame {
            pid: job.pid,
            name: job.name,
            context: job.context,
            seqno: job.seqno,
            used,
            timeout: timeout.unwrap_or_default(),
        }
    }

    /// Fires `vnpu_ready` for the first `ready` jobs, once for each job.
    #[cold]
    fn trace_ready(&mut self, ready: usize) {
        for job in self.jobs.iter_mut().take(ready) {
            if job.first_seen_ready() {
                trace::ready::fire(&self.account.identify(self.handle, job.seqno()));
            }
        }
    }

    /// Fires `vnpu_fault` for the oldest job, if `failure` is a page fault.
    #[cold]
    pub(super) fn trace_fault(&self, failure: Failure) {
        if failure.cause.is_page_fault() {
            let seqno = self.jobs().next().map(Job::seqno).unwrap_or_default();
            trace::fault::fire(
                &self.identify(seqno),
                failure.address,
                failure.cause.is_write(),
            );
        }
    }
}
