// SPDX-License-Identifier: GPL-2.0

//! The page faults of one queue in a faulting VM.
//!
//! Serving a fault can take for ever, because user space can stall it. So each queue has a worker
//! of its own for that, which holds none of the scheduler's locks and which nothing waits for.
//!
//! With `fault=stall` a job is not parked. So it can get past its fault while the worker is still
//! busy: after a preemption, for one, another context may have mapped the page. The process is then
//! free to unmap that page, and the worker's failure to find it must not fail the queue.

use super::timeline::Failure;
use crate::memory::FaultWorker;

pub(super) struct Faults {
    worker: FaultWorker,
    /// The fault that the worker has yet to take. The job fails with this if it cannot be served.
    pending: Option<Failure>,
    /// The job has left its engine, and must not come back before the fault has been served.
    parked: bool,
    /// The job cannot have got past the fault that the worker has taken.
    is_held_up: bool,
}

impl Faults {
    pub(super) fn new(worker: FaultWorker) -> Self {
        Self {
            worker,
            pending: None,
            parked: false,
            is_held_up: false,
        }
    }

    pub(super) fn is_parked(&self) -> bool {
        self.parked
    }

    /// Hands a fault to the worker.
    pub(super) fn report(&mut self, fault: Failure, park: bool) {
        self.pending = Some(fault);
        self.parked = park;
        self.worker.queue();
    }

    pub(super) fn take_pending(&mut self) -> Option<Failure> {
        self.is_held_up = self.pending.is_some();
        self.pending.take()
    }

    /// Whether the job still waits for the fault that the worker has taken.
    pub(super) fn is_held_up(&self) -> bool {
        self.is_held_up
    }

    /// Forgets the faults of a job that is not parked, because it has ended or is about to try its
    /// access again. If that faults, the chip reports it anew.
    pub(super) fn forget_stalls(&mut self) {
        if !self.parked {
            (self.pending, self.is_held_up) = (None, false);
        }
    }

    /// Lets the job run again, unless it has been parked once more while the worker was busy.
    pub(super) fn served(&mut self) {
        self.forget_stalls();
        self.parked &= self.pending.is_some();
    }
}
