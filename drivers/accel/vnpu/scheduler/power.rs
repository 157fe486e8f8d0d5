// SPDX-License-Identifier: GPL-2.0

//! Starting and stopping the chip: at probe and unbind, and around each loss of power.

use super::{
    count,
    recovery::{RESET_PERIOD, RESET_TIMEOUT, WATCH_PERIOD},
    Mode, Scheduler, State, MILLISECOND,
};
use crate::bus::Bus;
use accel::{
    alarm::Alarm,
    pm::Awake,
    work::{Class, Worker},
};
use kernel::{io::poll::read_poll_timeout, prelude::*, sync::Arc, time::Delta};
use vnpu_hw::regs;

/// Resets the chip and waits for it. The interrupt must not be connected.
fn reset(bus: &dyn Bus) -> Result {
    bus.write(regs::RESET, 1);
    let result = read_poll_timeout(
        || Ok(bus.read(regs::RESET)),
        |&result| result != regs::RESET_BUSY,
        Delta::from_nanos(RESET_PERIOD as i64),
        Delta::from_nanos(RESET_TIMEOUT as i64),
    )?;
    (result == regs::RESET_DONE).then_some(()).ok_or(EIO)
}

/// Whether the chip may be kept awake from its last job until the watchdog's next look. That saves
/// the next job two calls into the PM core, and is allowed if it adds little to the autosuspend delay.
pub(super) fn may_linger(awake: &Awake) -> bool {
    i64::from(awake.runtime().delay_ms()) >= (10 * WATCH_PERIOD / MILLISECOND) as i64
}

impl Scheduler {
    /// Starts the chip, in whatever state its last driver left it.
    pub(crate) fn start(this: &Arc<Self>) -> Result {
        reset(&*this.bus)?;
        if this.state.lock().settings.hw_sched {
            this.add_carriers()?;
        }
        let own = this.clone();
        let watcher = Worker::new(Class::Signalling, move || own.update(State::watch))?;
        let own = this.clone();
        let reaper = Worker::new(Class::Background, move || own.reap())?;
        let alarm = Alarm::new(watcher)?;

        this.bus.interrupt().connect(this.clone());
        this.update(|state| {
            state.workers.alarm = Some(alarm);
            state.workers.reaper = Some(reaper);
            state.start_chip();
        });
        Ok(())
    }

    /// Stops the chip for good, and ends every job.
    pub(crate) fn shut_down(&self) {
        self.bus.interrupt().disconnect();
        let workers = self.update(|state| {
            // With no handler to hold up an engine, it is safe to wait under the lock. If the reset
            // fails, the chip is cut off from memory all the same.
            if state.mode != Mode::Gone {
                let _ = reset(&*self.bus);
            }
            state.give_up(Mode::Gone);
            state.awake = None;
            core::mem::take(&mut state.workers)
        });
        drop(workers);
        self.reap();
    }

    /// Takes the jobs off the engines, with their state. They go on after [`Scheduler::resume`].
    ///
    /// A job that cannot be stopped runs to its end, or until a watchdog ends it.
    pub(crate) fn suspend(&self) {
        self.update(|state| {
            state.suspending = true;
            state.update_online();
        });
        self.wait(|state| {
            (state.is_idle() && !state.is_resetting()).then(|| {
                state.suspending = false;
                count(&mut state.statistics.suspends, 1);
                if state.mode == Mode::Running {
                    state.mode = Mode::Off;
                }
            })
        });
    }

    /// Sets up a chip that has its power back.
    pub(crate) fn resume(&self) {
        self.update(|state| {
            if state.mode == Mode::Off {
                state.start_chip();
                state.check_presence();
            }
        });
    }

    /// Ends everything if the chip, which the caller keeps awake, no longer answers.
    pub(crate) fn check_presence(&self) {
        self.update(State::check_presence);
    }
}

impl State {
    /// Sets up a chip whose registers are as a reset leaves them, and lets it have work.
    pub(super) fn start_chip(&mut self) {
        for engine in &mut self.engines {
            engine.start(&*self.bus);
        }
        self.start_paging();
        self.start_user_queues();
        self.mode = Mode::Running;
        self.update_online();
    }
}
