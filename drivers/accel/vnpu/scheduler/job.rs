// SPDX-License-Identifier: GPL-2.0

//! A job while it is queued, and the jobs of the same file that it depends on.

use super::Key;
use crate::timeline::{Cause, Seqno, Timeline};
use accel::{eventfd::Eventfd, pm::Awake};
use kernel::{prelude::*, sync::Arc};
use vnpu_hw::{
    address::DeviceAddress,
    slot::{Injection, Slot},
};
use vnpu_sched::Priority;

/// An earlier job, whose result is needed.
pub(crate) struct Dependency {
    /// Valid while that job has not ended, since a queue is removed only when it is empty.
    pub(super) key: Key,
    pub(super) timeline: Arc<Timeline>,
    pub(super) seqno: Seqno,
}

impl Dependency {
    /// How that job ended, if it has.
    pub(super) fn outcome(&self) -> Option<Result<(), Cause>> {
        self.timeline.read(|status| status.outcome(self.seqno))
    }
}

/// What the watchdogs allow a job, in nanoseconds. It keeps what held when it was submitted, since
/// that is what its submitter has sized it by.
#[derive(Clone, Copy, Default)]
pub(super) struct Allowance {
    /// Engine time in all. A job with no fence may have any.
    pub(super) budget: Option<u64>,
    /// The time from a request to stop until it has stopped.
    pub(super) patience: u64,
}

/// What an engine remembers of the job in one of its slots.
#[derive(Clone, Copy)]
pub(super) struct Tenant {
    pub(super) key: Key,
    pub(super) seqno: Seqno,
    /// If it is no job but a run list: the user queues in it.
    pub(super) list: u64,
    pub(super) allowance: Allowance,
    /// The engine time of its earlier entries.
    pub(super) used: u64,
}

/// What a submit says of a job.
pub(crate) struct JobConfig {
    pub(crate) seqno: Seqno,
    pub(crate) commands: DeviceAddress,
    pub(crate) size: u64,
    pub(crate) dependencies: KVVec<Dependency>,
    pub(crate) eventfds: KVec<Eventfd>,
    pub(crate) awake: Awake,
}

pub(crate) struct Job {
    pub(super) key: Key,
    pub(super) seqno: Seqno,
    commands: DeviceAddress,
    size: u64,
    dependencies: KVVec<Dependency>,
    /// How many of `dependencies` are known to have succeeded.
    met: usize,
    /// The highest priority that the job has lent to its dependencies.
    pub(super) lent: Priority,
    eventfds: KVec<Eventfd>,
    /// Dropped when the job ends, which is earlier than the job.
    awake: Option<Awake>,
    pub(super) injection: Option<(Injection, u64)>,
    pub(super) allowance: Allowance,
    /// The engine time of its entries that have ended.
    pub(super) used: u64,
    /// It has been stopped, and its state is in the context's save area.
    pub(super) saved: bool,
}

impl Job {
    pub(super) fn new(key: Key, config: JobConfig) -> Self {
        Self {
            key,
            seqno: config.seqno,
            commands: config.commands,
            size: config.size,
            dependencies: config.dependencies,
            met: 0,
            lent: Priority::Low,
            eventfds: config.eventfds,
            awake: Some(config.awake),
            injection: None,
            allowance: Allowance::default(),
            used: 0,
            saved: false,
        }
    }

    /// The dependencies from the first that has not succeeded.
    pub(super) fn unmet(&self) -> &[Dependency] {
        self.dependencies.get(self.met..).unwrap_or_default()
    }

    /// Says whether all its dependencies have succeeded.
    pub(super) fn poll(&mut self) -> bool {
        while let Some(dependency) = self.unmet().first() {
            if dependency.outcome() != Some(Ok(())) {
                return false;
            }
            self.met += 1;
        }
        true
    }

    pub(super) fn tenant(&self) -> Tenant {
        Tenant {
            key: self.key,
            seqno: self.seqno,
            list: 0,
            allowance: self.allowance,
            used: self.used,
        }
    }

    /// The job's part of a slot.
    pub(super) fn slot(&self) -> Slot {
        let (injection, argument) = self.injection.map_or((0, 0), |it| (it.0 as u32, it.1));
        Slot {
            commands: self.commands.0,
            size: self.size,
            flags: if self.saved { Slot::RESUME } else { 0 },
            injection,
            argument,
            ..Slot::default()
        }
    }

    /// Does what is left when the job has ended and its fence has signalled.
    pub(super) fn end(&mut self) {
        self.eventfds.iter().for_each(Eventfd::signal);
        self.awake = None;
    }
}
