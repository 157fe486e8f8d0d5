// SPDX-License-Identifier: GPL-2.0

//! What the scheduler attaches to each entry in a slot, and the tracepoints about entries.

use super::{
    job::Timeouts,
    queues::{QueueId, Queues},
    rings::Records,
    timeline::Seqno,
};
use crate::{
    chip::{Chip, Ended, Kind},
    clock::Span,
};
use vnpu_hw::{regs::EngineIndex, slot::Slot};

/// An entry that runs a job, or the rest of one.
#[derive(Clone, Copy)]
pub(super) struct JobEntry {
    pub(super) queue: QueueId,
    pub(super) seqno: Seqno,
    pub(super) timeouts: Timeouts,
    /// What the job's earlier entries have used of its timeout.
    pub(super) charged: Span,
}

/// An entry in which the chip runs some user queues.
#[derive(Clone, Copy)]
pub(super) struct RunList {
    pub(super) kind: Kind,
    pub(super) records: Records,
    /// The user queue that has this run list to itself, as each does with `hw_sched=0`.
    pub(super) owner: Option<QueueId>,
    pub(super) preempt_timeout: Span,
}

#[derive(Clone, Copy)]
pub(super) enum Work {
    Job(JobEntry),
    RunList(RunList),
}

impl Work {
    pub(super) fn kind(&self) -> Kind {
        match self {
            Self::Job(entry) => entry.queue.kind(),
            Self::RunList(list) => list.kind,
        }
    }

    /// The queue that the work belongs to, unless it is a shared run list.
    pub(super) fn queue(&self) -> Option<QueueId> {
        match self {
            Self::Job(entry) => Some(entry.queue),
            Self::RunList(list) => list.owner,
        }
    }

    /// How long the entry may take to stop when it is asked to.
    pub(super) fn preempt_timeout(&self) -> Span {
        match self {
            Self::Job(entry) => entry.timeouts.preempt,
            Self::RunList(list) => list.preempt_timeout,
        }
    }

    /// Names the work for tracepoints and debugfs.
    pub(super) fn identify<'a>(&self, chip: &'a Chip<Self>, queues: &'a Queues) -> trace::Job<'a> {
        let seqno = match self {
            Self::Job(entry) => entry.seqno,
            Self::RunList(_) => Seqno::default(),
        };
        match self.queue().and_then(|id| queues.get(id)) {
            Some(queue) => queue.identify(seqno),
            None => trace::Job::of_driver(chip.parent()),
        }
    }

    /// Fires `vnpu_run` or `vnpu_resume` for work that goes into `slot`.
    #[cold]
    pub(super) fn trace_run(
        &self,
        chip: &Chip<Self>,
        queues: &Queues,
        engine: EngineIndex,
        slot: &Slot,
    ) {
        let (job, kind) = (self.identify(chip, queues), self.kind().name());
        match slot.flags & Slot::RESUME {
            0 => trace::run::fire(&job, engine.0.into(), kind),
            _ => trace::resume::fire(&job, engine.0.into(), kind),
        }
    }
}

/// Fires `vnpu_preempt` for the entry at `position` in an engine.
#[cold]
pub(super) fn trace_preempt(
    chip: &Chip<Work>,
    queues: &Queues,
    engine: EngineIndex,
    position: usize,
) {
    if let Some(entry) = chip
        .engine(engine)
        .and_then(|it| it.entries().nth(position))
    {
        let work = entry.work();
        trace::preempt::fire(
            &work.identify(chip, queues),
            engine.0.into(),
            work.kind().name(),
        );
    }
}

/// Fires `vnpu_retire`.
#[cold]
pub(super) fn trace_retire(
    chip: &Chip<Work>,
    queues: &Queues,
    engine: EngineIndex,
    ended: &Ended<Work>,
) {
    let job = ended.work.identify(chip, queues);
    trace::retire::fire(
        &job,
        engine.0.into(),
        ended.ending.name(),
        ended.used.as_nanos(),
    );
}
