// SPDX-License-Identifier: GPL-2.0

//! The scheduler's one timer, which serves time slices, watchdogs and polling alike.

use crate::clock::{Deadline, Span, Time};
use accel::work::Worker;
use kernel::{prelude::*, sync::Arc};

/// The shortest time for which the timer is set. On a slow machine a deadline can pass while it is
/// being worked out, and the worker would then run without a break.
const MIN_SLEEP: Span = Span::from_micros(100);

/// A timer that may fire early. That does no harm, since each dispatch sets it again. So it is only
/// ever moved to an earlier time, which spares most jobs the cost of programming it.
pub(super) struct Alarm {
    timer: accel::alarm::Alarm,
    due: Deadline,
}

impl Alarm {
    pub(super) fn new(worker: Arc<Worker>) -> Result<Self> {
        Ok(Self {
            timer: accel::alarm::Alarm::new(worker)?,
            due: Deadline::NEVER,
        })
    }

    /// Sees to it that the worker runs when `deadline` is reached, if not before.
    #[inline]
    pub(super) fn ring_by(&mut self, now: Time, deadline: Deadline) {
        if deadline < self.due {
            self.due = deadline;
            let wanted = (now.monotonic_nanos()).saturating_add(now.until(deadline).as_nanos());
            let soonest = accel::alarm::now().saturating_add(MIN_SLEEP.as_nanos());
            self.timer.set(wanted.max(soonest));
        }
    }

    /// The worker calls this when it runs.
    pub(super) fn has_rung(&mut self) {
        self.due = Deadline::NEVER;
    }
}
