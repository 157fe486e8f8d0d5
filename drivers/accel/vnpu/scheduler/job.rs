// SPDX-License-Identifier: GPL-2.0

//! A job while it is queued, and the jobs of the same file that it depends on.

use super::Key;
use crate::{
    lease::Lease,
    timeline::{Cause, Seqno, Timeline},
};
use accel::eventfd::Eventfd;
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

/// What few jobs have. It is apart, because even an empty vector takes time to move and to free.
#[derive(Default)]
pub(crate) struct Extras {
    pub(crate) dependencies: KVVec<Dependency>,
    /// How many of `dependencies` are known to have succeeded.
    met: usize,
    pub(crate) eventfds: KVVec<Eventfd>,
}

impl Extras {
    /// What is in `place`, after allocating it if need be.
    pub(crate) fn of(place: &mut Option<KBox<Self>>) -> Result<&mut Self> {
        Ok(match place {
            Some(extras) => extras,
            None => place.insert(KBox::new(Self::default(), GFP_KERNEL_ACCOUNT)?),
        })
    }
}

/// What a submit says of a job.
pub(crate) struct JobConfig {
    pub(crate) seqno: Seqno,
    pub(crate) commands: DeviceAddress,
    pub(crate) size: u64,
    pub(crate) extras: Option<KBox<Extras>>,
}

pub(crate) struct Job {
    pub(super) key: Key,
    pub(super) seqno: Seqno,
    commands: DeviceAddress,
    size: u64,
    pub(super) extras: Option<KBox<Extras>>,
    pub(crate) lease: Option<Arc<Lease>>,
    /// The priority that the job lends to its dependencies.
    pub(super) lent: Priority,
    pub(super) injection: Option<(Injection, u64)>,
    pub(super) allowance: Allowance,
    /// The engine time of its entries that have ended.
    pub(super) used: u64,
    /// It has been stopped, and its state is in the context's save area.
    pub(super) saved: bool,
    pub(super) traced_ready: bool,
}

impl Job {
    #[inline]
    pub(super) fn new(key: Key, config: JobConfig) -> Self {
        Self {
            key,
            seqno: config.seqno,
            commands: config.commands,
            size: config.size,
            extras: config.extras,
            lease: None,
            lent: Priority::Low,
            injection: None,
            allowance: Allowance::default(),
            used: 0,
            saved: false,
            traced_ready: false,
        }
    }

    /// The dependencies from the first that has not succeeded.
    pub(super) fn unmet(&self) -> &[Dependency] {
        let extras = self.extras.as_ref();
        (extras.and_then(|it| it.dependencies.get(it.met..))).unwrap_or_default()
    }

    /// Says whether all its dependencies have succeeded.
    #[inline]
    pub(super) fn poll(&mut self) -> bool {
        let Some(extras) = &mut self.extras else {
            return true;
        };
        while let Some(dependency) = extras.dependencies.get(extras.met) {
            if dependency.outcome() != Some(Ok(())) {
                return false;
            }
            extras.met = extras.met.wrapping_add(1);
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
    #[inline]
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

    /// Tells those who poll that the job has ended.
    #[inline]
    pub(super) fn signal_eventfds(&self) {
        let eventfds = self.extras.iter().flat_map(|extras| &extras.eventfds);
        eventfds.for_each(Eventfd::signal);
    }
}
