// SPDX-License-Identifier: GPL-2.0

//! Access to the chip from outside the scheduler's lock: reading its clock, and mapping its local
//! memory into a process.
//!
//! The BARs are dead while the chip sleeps and during a PCI function reset. Runtime PM covers the
//! first. A function reset comes with processes running and the chip awake, so it closes the gate.

use super::registers::Registers;
use crate::bus::Bus;
use accel::pm::Awake;
use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{Arc, CondVar, Mutex},
};

#[derive(Default)]
struct State {
    closed: bool,
    passes: usize,
}

#[pin_data]
pub(crate) struct Gate {
    bus: Arc<dyn Bus>,
    #[pin]
    state: Mutex<State>,
    #[pin]
    changed: CondVar,
}

impl Gate {
    pub(crate) fn new(bus: Arc<dyn Bus>) -> Result<Arc<Self>> {
        let gate = pin_init!(Self {
            bus,
            state <- new_mutex!(State::default(), "vnpu::Gate"),
            changed <- new_condvar!(),
        });
        Arc::pin_init(gate, GFP_KERNEL)
    }

    /// Wakes the chip, and waits for the end of a function reset that is in progress.
    pub(crate) fn enter(self: &Arc<Self>) -> Result<Pass> {
        let awake = self.bus.power().get()?;
        let mut state = self.state.lock();
        while state.closed {
            self.changed.wait(&mut state);
        }
        state.passes = state.passes.saturating_add(1);
        Ok(Pass {
            gate: self.clone(),
            _awake: awake,
        })
    }

    /// Waits until no [`Pass`] exists, and gives out no more until [`Gate::open`].
    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        while state.passes > 0 {
            self.changed.wait(&mut state);
        }
    }

    pub(crate) fn open(&self) {
        self.state.lock().closed = false;
        self.changed.notify_all();
    }
}

/// Keeps the chip's BARs alive. Its holder must not wait for a job or for the paging engine.
pub(crate) struct Pass {
    gate: Arc<Gate>,
    _awake: Awake,
}

impl Pass {
    /// The chip's clock in nanoseconds, or `None` if the chip does not answer.
    pub(crate) fn read_clock(&self) -> Option<u64> {
        Registers::new(self.gate.bus.clone()).clock()
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let mut state = self.gate.state.lock();
        state.passes = state.passes.saturating_sub(1);
        if state.closed {
            self.gate.changed.notify_all();
        }
    }
}
