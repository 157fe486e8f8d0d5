// SPDX-License-Identifier: GPL-2.0

//! The page faults of one queue in a faulting VM.
//!
//! Serving a fault can take for ever, because user space can stall it. So each queue has a worker
//! of its own for that, which holds none of the scheduler's locks and which nothing waits for.

use super::timeline::Failure;
use crate::memory::FaultWorker;

pub(super) struct Faults {
    worker: FaultWorker,
    /// The fault that the worker has yet to take. The job fails with this if it cannot be served.
    pending: Option<Failure>,
    /// The job has left its engine, and must not come back before the fault has been served.
    parked: bool,
}

impl Faults {
    pub(super) fn new(worker: FaultWorker) -> Self {
        Self {
            worker,
            pending: None,
            parked: false,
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
        self.pending.take()
    }

    /// Lets the job run again, unless it has faulted once more while the worker was busy.
    pub(super) fn served(&mut self) {
        self.parked &= self.pending.is_some();
    }
}
