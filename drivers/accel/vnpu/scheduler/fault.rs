// SPDX-License-Identifier: GPL-2.0

//! Page faults of jobs in faulting VMs.
//!
//! Serving a fault can take for ever, if user space stalls it. So each context has its own worker,
//! which holds no lock of the scheduler's, and which nothing waits for.

use super::{count, engine::Health, queue::Locator, Key, Mode, State};
use crate::{
    memory::{FaultWorker, Vm},
    timeline::{Cause, Failure},
};
use kernel::{prelude::*, sync::Arc};
use vnpu_hw::{address::DeviceAddress, regs, settings::Fault, slot::Stall};

/// A queue's page faults.
pub(super) struct Faults {
    worker: FaultWorker,
    /// The access that the worker is to make possible, as the failure that it is otherwise.
    pending: Option<Failure>,
    /// The job has left its engine, and may not come back until the fault has been served.
    parked: bool,
}

impl Faults {
    pub(super) fn new(locator: &Arc<Locator>, vm: &Vm) -> Result<Self> {
        let locator = locator.clone();
        Ok(Self {
            worker: vm.fault_worker(move || _ = serve(&locator))?,
            pending: None,
            parked: false,
        })
    }

    pub(super) fn is_parked(&self) -> bool {
        self.parked
    }
}

fn serve(locator: &Locator) -> Option<()> {
    let scheduler = &locator.scheduler;
    let (vm, mut fault) = {
        let mut state = scheduler.state.lock();
        let key = locator.find(&mut state)?;
        let queue = state.queue(key).filter(|queue| queue.banned.is_none())?;
        let fault = queue.faults.as_mut()?.pending.take()?;
        (queue.vm.clone(), fault)
    };
    let write = fault.cause != Cause::ReadUnmapped;
    let result = vm.serve_fault(DeviceAddress(fault.address), write);
    if result == Err(ENOMEM) || result == Err(ENOSPC) {
        fault.cause = Cause::NoMemory;
    }
    scheduler.update(|state| {
        let key = locator.find(state)?;
        match result {
            Ok(()) => state.fault_served(key)?,
            Err(_) => state.ban(key, fault),
        }
        Some(())
    })
}

impl State {
    /// Has a fault served. With `park`, the job waits off its engine.
    pub(super) fn fault(&mut self, key: Key, fault: Failure, park: bool) {
        let faults = self.queue(key).and_then(|queue| queue.faults.as_mut());
        let Some(faults) = faults.filter(|_| fault.cause.error() == EFAULT) else {
            return self.ban(key, Cause::DeviceError.into());
        };
        faults.pending = Some(fault);
        faults.parked = park;
        faults.worker.queue();
        count(&mut self.statistics.page_faults, 1);
        if trace::fault::is_on() {
            self.trace_fault(key, fault);
        }
    }

    pub(super) fn stalled(&mut self, engine: usize, stall: &Stall) {
        let Some(engine) = self.engines.get(engine) else {
            return;
        };
        if let Some(job) = engine.tenant() {
            let command = engine.progress().map_or(0, |report| report.command);
            let fault = Failure::from_chip(stall.cause, stall.address, command);
            self.fault(job.key, fault, false);
        }
    }

    fn fault_served(&mut self, key: Key) -> Option<()> {
        let faults = self.queue(key)?.faults.as_mut()?;
        faults.parked &= faults.pending.is_some();
        self.mark_stale(key);
        self.users.fault_served(key);

        if self.settings.fault == Fault::Stall && self.mode == Mode::Running {
            let engine = self.engines.iter().find(|engine| {
                engine.health == Health::Working
                    && engine.tenant().is_some_and(|job| job.key == key)
            })?;
            self.bus.write(engine.register(regs::engine::RETRY), 1);
        }
        Some(())
    }
}
