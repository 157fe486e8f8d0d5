// SPDX-License-Identifier: GPL-2.0

//! Gathers the arguments of the scheduler's tracepoints. Callers first ask whether an event is on.

use super::{engine::Entry, job::Job, Key, Kind, State};
use crate::timeline::{Cause, Failure, Seqno};
use accel::job_queue;
use kernel::{prelude::*, sync::Arc};
use vnpu_hw::slot::Outcome;
use vnpu_sched::Priority;

pub(super) fn priority_name(priority: Priority) -> &'static CStr {
    match priority {
        Priority::Low => c"low",
        Priority::Normal => c"normal",
        Priority::High => c"high",
        Priority::Realtime => c"realtime",
    }
}

fn outcome_name(code: u32) -> &'static CStr {
    match Outcome::decode(code) {
        Some(Outcome::Done) => c"done",
        Some(Outcome::Stopped) => c"stopped",
        Some(Outcome::Skipped) => c"skipped",
        Some(Outcome::Faulted) => c"faulted",
        Some(Outcome::Failed) | None => c"failed",
    }
}

impl State {
    /// The kind of engine `index`.
    pub(super) fn engine_name(&self, index: usize) -> &'static CStr {
        let has_it = |kind: &Kind| kind.engines(&self.settings).contains(&index);
        match Kind::ALL.into_iter().find(has_it) {
            Some(Kind::Compute) => c"compute",
            Some(Kind::Copy) => c"copy",
            None => c"paging",
        }
    }

    /// Names a job of queue `key`, or one of the driver's own.
    pub(super) fn identify(&self, key: Option<Key>, seqno: Seqno) -> trace::Job<'_> {
        let queue = key.and_then(|key| self.peek(key));
        trace::Job {
            dev: &self.parent,
            client: queue.map_or(0, |it| it.account.number),
            context: queue.map_or(0, |it| it.name),
            seqno: seqno.0,
            pid: queue.map_or(0, |it| it.account.pid),
            name: queue.map(|it| it.account.name).unwrap_or_default(),
        }
    }

    pub(super) fn identify_entry(&self, entry: &Entry) -> trace::Job<'_> {
        let seqno = entry.job.map(|job| job.seqno).unwrap_or_default();
        self.identify(entry.job.map(|job| job.key), seqno)
    }

    #[cold]
    pub(super) fn trace_submit(&self, job: &job_queue::Job<Job>) {
        let this = self.identify(Some(job.data.key), job.data.seqno);
        let priority = self.peek(job.data.key).map(|queue| queue.priority);
        let fence = job.fence().map_or(0, |fence| fence.position().0);
        trace::submit::fire(&this, priority_name(priority.unwrap_or_default()), fence);
        for on in job.data.unmet() {
            // The key of a queue that has gone may be another's by now.
            let queue = self.peek(on.key);
            if let Some(queue) = queue.filter(|it| Arc::ptr_eq(&it.timeline, &on.timeline)) {
                trace::wait_job::fire(&this, queue.name.into(), on.seqno.0);
            }
        }
        for (context, seqno) in job.waits().iter().map(|fence| fence.position()) {
            trace::wait_fence::fire(&this, context, seqno);
        }
    }

    /// Tells of those of a queue's `ready` oldest jobs that have not been told of.
    #[cold]
    pub(super) fn trace_ready(&mut self, key: Key, ready: usize) -> Option<()> {
        for position in 0..ready {
            let job = self.queue(key)?.job(position)?;
            if !core::mem::replace(&mut job.traced_ready, true) {
                let seqno = job.seqno;
                trace::ready::fire(&self.identify(Some(key), seqno));
            }
        }
        Some(())
    }

    /// Tells of the entry that engine `index` has just been given.
    #[cold]
    pub(super) fn trace_run(&self, index: usize, resumes: bool) {
        if let Some(entry) = self.engines.get(index).and_then(|it| it.entries().last()) {
            let (job, kind) = (self.identify_entry(entry), self.engine_name(index));
            match resumes {
                true => trace::resume::fire(&job, index as u32, kind),
                false => trace::run::fire(&job, index as u32, kind),
            }
        }
    }

    #[cold]
    pub(super) fn trace_preempt(&self, index: usize, position: usize) {
        if let Some(entry) = self
            .engines
            .get(index)
            .and_then(|it| it.entries().nth(position))
        {
            let job = self.identify_entry(entry);
            trace::preempt::fire(&job, index as u32, self.engine_name(index));
        }
    }

    #[cold]
    pub(super) fn trace_retire(&self, index: usize, entry: &Entry, outcome: u32, used: u64) {
        let job = self.identify_entry(entry);
        trace::retire::fire(&job, index as u32, outcome_name(outcome), used);
    }

    /// Tells of `failure` in a queue's oldest job, if it is a page fault.
    #[cold]
    pub(super) fn trace_fault(&mut self, key: Key, failure: Failure) {
        let seqno = self.queue(key).and_then(|it| it.job(0)).map(|it| it.seqno);
        if failure.cause.error() == EFAULT {
            let job = self.identify(Some(key), seqno.unwrap_or_default());
            trace::fault::fire(&job, failure.address, failure.cause != Cause::ReadUnmapped);
        }
    }

    #[cold]
    pub(super) fn trace_signal(&self, key: Key, seqno: Seqno, result: Result) {
        let error = result.err().map_or(0, Error::to_errno);
        trace::signal::fire(&self.identify(Some(key), seqno), error);
    }
}
