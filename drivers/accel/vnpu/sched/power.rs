// SPDX-License-Identifier: GPL-2.0

//! Starting and stopping the chip: at probe and unbind, and around each loss of its state. Also
//! the sensors, which tell of its power.

use super::{alarm::Alarm, Scheduler, State, Workers};
use crate::{clock, memory::Hardware};
use accel::{
    hwmon,
    pm::Awake,
    work::{Class, Worker},
};
use kernel::{prelude::*, sync::Arc};
use vnpu_hw::thermal;

/// Keeps the chip awake while any job is unfinished.
///
/// After the last job it *lingers* until the alarm rings, which saves the next job two calls into
/// the PM core, or 2.5 % of all that an empty job costs.
#[derive(Default)]
pub(super) struct KeepAwake(Option<Awake>);

impl KeepAwake {
    pub(super) fn hold(&mut self, awake: Awake) {
        self.0 = Some(awake);
    }

    pub(super) fn is_held(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn release(&mut self) {
        self.0 = None;
    }

    /// Lingers only if that adds no more than a tenth to the autosuspend delay.
    pub(super) fn release_unless_lingering(&mut self) {
        let shortest_delay = clock::MAX_STEP.times(10).as_millis() as i64;
        (self.0).take_if(|awake| i64::from(awake.runtime().delay_ms()) < shortest_delay);
    }
}

impl Scheduler {
    /// Starts the chip, in whatever state its last driver left it. `reporter` is queued when a
    /// recovery has ended. [`Scheduler::shut_down`] must follow, even if this fails.
    pub(crate) fn start(this: &Arc<Self>, reporter: Arc<Worker>) -> Result {
        let own = this.clone();
        let watcher = Worker::new(Class::Signalling, move || own.update(State::watch))?;
        let own = this.clone();
        let workers = Workers {
            alarm: Alarm::new(watcher)?,
            reaper: Worker::new(Class::Background, move || own.reap())?,
            reporter: None,
        };
        this.state.lock().workers = Some(workers);
        this.bus.interrupt().connect(this.clone());
        this.resume();
        this.status.check()?;
        if let Some(workers) = &mut this.state.lock().workers {
            workers.reporter = Some(reporter);
        }
        Ok(())
    }

    /// Stops the chip for good, and ends every job.
    pub(crate) fn shut_down(&self) {
        self.bus.interrupt().disconnect();
        self.update(|state| state.chip.remove(state.now));
        self.wait_for_reset();
        let workers = self.update(|state| {
            state.keep_awake.release();
            state.workers.take()
        });
        drop(workers);
        self.reap();
    }

    /// Takes all work off the engines, with its state. It goes on after [`Scheduler::resume`].
    ///
    /// A job that cannot be stopped runs to its end, or until a watchdog ends it.
    pub(crate) fn suspend(&self) {
        let has_doorbells = self.update(|state| {
            state.chip.prepare_power_off(state.now);
            !state.rings.is_empty()
        });
        if has_doorbells {
            // The chip may keep its power, so wait until it has really stopped reading them.
            self.invalidate(None);
        }
        self.wait(|state| state.chip.try_power_off(state.now).then_some(()));
    }

    /// Resets a chip that has power, and sets it up. If that fails the chip is wedged or gone.
    pub(crate) fn resume(&self) {
        self.update(|state| state.chip.power_on(state.now));
        self.wait_for_reset();
    }

    /// Gives up on the chip, in place of [`Scheduler::resume`].
    pub(crate) fn wedge(&self) {
        self.update(|state| state.chip.wedge(state.now));
    }

    /// Fails the work that is on the engines, and holds the rest back until the link is restored.
    pub(crate) fn lose_link(&self) {
        self.update(|state| state.chip.lose_link());
    }

    /// Starts a chip that the bus has reset after [`Scheduler::lose_link`]. The bus drops the
    /// device's lock between those steps, so a function reset or a new binding may have started it
    /// already, only for it to lose its state again.
    pub(crate) fn restore_link(&self) {
        self.update(|state| state.chip.drop_entries());
        self.resume();
    }

    /// Takes the chip for gone, in place of [`Scheduler::restore_link`].
    pub(crate) fn abandon(&self) {
        self.update(|state| state.chip.abandon());
    }

    fn wait_for_reset(&self) {
        self.wait(|state| (!state.chip.is_resetting()).then_some(()));
    }
}

impl hwmon::Sensors for Scheduler {
    fn read(&self) -> hwmon::Readings {
        let readings = self.update(|state| state.chip.read_sensors(state.now));
        hwmon::Readings {
            millidegrees: readings.temperature.into(),
            critical_millidegrees: thermal::CRITICAL.into(),
            microwatts: i64::from(readings.power).saturating_mul(1_000),
            hertz: i64::from(readings.frequency).saturating_mul(1_000_000),
        }
    }
}
