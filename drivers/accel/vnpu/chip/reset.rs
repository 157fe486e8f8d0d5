// SPDX-License-Identifier: GPL-2.0

//! The chip's modes: how it starts, is reset, sleeps, and is given up.
//!
//! ```text
//!        power_on                  the reset is done
//!   Off ----------> Resetting ---------------------------> Running
//!    ^               |     ^                                |   |
//!    |     the reset |     +--------- Draining <------------+   |
//!    |     fails     v       engines idle,    an engine's       |
//!    |             Wedged    or time is up    reset fails       |
//!    +----------------------------------------------------------+
//!                            try_power_off
//! ```
//!
//! A paging engine that hangs also leads to `Draining`. An error of the link leads straight to
//! `Resetting` if the chip reports it, and to `Off` if the bus does. Any mode leads to `Wedged` if
//! an invalidation is not acknowledged, and to `Gone` when the chip stops answering or the driver
//! is unbound.
//!
//! The only way to `Running` is through a reset. The driver never relies on what a loss of power
//! has done to the chip, because an aborted suspend leaves the power on.
//!
//! Nothing here waits. The soft chip runs the interrupt handler in its engines' threads, so a
//! thread that waited for the chip under the owner's lock would deadlock. A reset is a state,
//! which [`Chip::watch`] polls.

use super::{
    engine::Health,
    registers::{ResetStatus, Unit},
    Blame, Chip, Engine, Invalidation,
};
use crate::clock::{self, Deadline, Span, Time};
use kernel::prelude::*;
use vnpu_hw::{
    dump::{Rung, Trigger},
    regs::EngineIndex,
};

/// The time between two looks at a chip that is in use. It also keeps the steady clock going.
pub(super) const WATCH_PERIOD: Span = clock::MAX_STEP;
/// The time between two looks at a reset in progress.
pub(super) const POLL_PERIOD: Span = Span::from_micros(250);
/// How long a reset may take.
const RESET_TIMEOUT: Span = Span::from_secs(10);

/// What the chip as a whole is doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// It has not been started, or may lose its power at any moment. No engine has an entry.
    Off,
    Running,
    /// It will be reset once the working engines have stopped their jobs, or at the deadline.
    Draining {
        deadline: Deadline,
    },
    Resetting {
        deadline: Deadline,
    },
    /// A reset has failed, and the chip is cut off from memory.
    Wedged,
    /// It is unplugged, unbound or dead.
    Gone,
}

impl Mode {
    /// Whether the registers hold what the driver has written to them.
    pub(super) fn is_set_up(self) -> bool {
        matches!(self, Self::Running | Self::Draining { .. })
    }
}

/// What the owner wants of the chip.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    Run,
    /// The engines get no more work, so that the power can go.
    Suspend,
    /// The reset in progress is the last.
    Remove,
}

impl<T: Copy> Chip<T> {
    /// The mode's name in debugfs.
    pub(crate) fn mode_name(&self) -> &'static str {
        match self.mode {
            Mode::Off => "off",
            Mode::Running => "running",
            Mode::Draining { .. } => "draining",
            Mode::Resetting { .. } => "resetting",
            Mode::Wedged => "wedged",
            Mode::Gone => "gone",
        }
    }

    /// Whether `engine` is making progress, as far as the driver knows.
    pub(crate) fn is_running(&self, engine: &Engine<T>) -> bool {
        self.mode == Mode::Running && engine.health() == Health::Working
    }

    /// Whether `engine` may be given entries. The owner must stop those of one that may not.
    pub(crate) fn is_online(&self, engine: &Engine<T>) -> bool {
        self.takes_work() && engine.health() == Health::Working
    }

    pub(super) fn takes_work(&self) -> bool {
        self.mode == Mode::Running && self.goal == Goal::Run
    }

    /// Whether a reset of an engine or of the chip is in progress.
    pub(crate) fn is_resetting(&self) -> bool {
        match self.mode {
            Mode::Draining { .. } | Mode::Resetting { .. } => true,
            Mode::Running => (self.engines.iter()).any(|engine| engine.health() != Health::Working),
            Mode::Off | Mode::Wedged | Mode::Gone => false,
        }
    }

    /// Whether the mode or an engine's health has changed since the last call.
    ///
    /// If so, the owner must take all the entries that have ended, call [`Chip::restart_engines`],
    /// and ask again which engines are online.
    pub(crate) fn take_change(&mut self) -> bool {
        core::mem::take(&mut self.changed)
    }

    /// Sets up the engines whose reset has ended.
    pub(crate) fn restart_engines(&mut self) {
        if self.mode.is_set_up() {
            (self.engines.iter_mut()).for_each(|engine| engine.restart(&self.registers));
            self.pager.engine_mut().restart(&self.registers);
        }
    }

    /// Starts a chip that has power, in whatever state it is. It is ready when it is no longer
    /// [resetting](Chip::is_resetting).
    pub(crate) fn power_on(&mut self, now: Time) {
        self.goal = Goal::Run;
        if self.mode == Mode::Off {
            self.upsets.before_resume(&self.registers);
            self.reset_chip(now);
        }
    }

    /// Takes all engines offline, and stops the chip from watching doorbells.
    pub(crate) fn prepare_power_off(&mut self, now: Time) {
        self.poll_errors(now);
        self.goal = Goal::Suspend;
        self.changed = true;
        if self.setup.monitor && self.mode.is_set_up() {
            self.registers.set_monitor(false);
        }
    }

    /// After [`Chip::prepare_power_off`], returns true once the chip may lose its power.
    pub(crate) fn try_power_off(&mut self, now: Time) -> bool {
        if !self.is_idle() || self.is_resetting() {
            return false;
        }
        self.read_sensors(now);
        self.counters.suspends = self.counters.suspends.saturating_add(1);
        if self.mode == Mode::Running {
            self.set_mode(Mode::Off);
        }
        true
    }

    /// Stops the chip for good. It is gone when it is no longer [resetting](Chip::is_resetting).
    pub(crate) fn remove(&mut self, now: Time) {
        self.goal = Goal::Remove;
        match self.mode {
            // Leave no address of this binding's memory in the chip, for it is about to be freed.
            Mode::Running | Mode::Draining { .. } | Mode::Wedged => self.reset_chip(now),
            Mode::Off => self.give_up(Mode::Gone),
            Mode::Resetting { .. } | Mode::Gone => {}
        }
    }

    /// Resets an engine that does not stop when it is asked to. The other engines go on.
    pub(crate) fn reset_engine(&mut self, now: Time, index: EngineIndex) {
        self.counters.engine_resets = self.counters.engine_resets.saturating_add(1);
        trace::reset::fire(&self.parent, index.0.into());
        self.dump.escalate(Rung::EngineReset);
        (self.upsets).before_reset(&self.registers, Unit::Engine(index));
        self.registers.reset(Unit::Engine(index));
        let deadline = now.after(RESET_TIMEOUT);
        self.set_health(index, Health::Resetting { deadline });
    }

    /// Reads the chip's errors, and resets it if its link has failed. Call it whenever work has
    /// failed.
    #[cold]
    pub(crate) fn check_errors(&mut self, now: Time) {
        let (bad_pages, upsets) = (&self.status.bad_pages, &mut self.upsets);
        if self.mode.is_set_up()
            && (self.counters.errors).collect(&self.parent, &self.registers, bad_pages, upsets)
        {
            self.distrust_entries();
            self.recover_chip(now);
        }
    }

    /// As [`Chip::check_errors`], for the errors that fail no work. They happen only on demand, so
    /// the register is read only while one is asked for.
    pub(crate) fn poll_errors(&mut self, now: Time) {
        if self.upsets.expects_memory_error() {
            self.check_errors(now);
        }
    }

    /// The bus has reported an error of the link, and will reset the chip. This ends all entries
    /// with no help from the chip, and leaves it off until [`Chip::power_on`].
    pub(crate) fn lose_link(&mut self) {
        self.counters.errors.count_link_error(&self.parent);
        self.drop_entries();
    }

    /// As [`Chip::lose_link`], but counts no error.
    pub(crate) fn drop_entries(&mut self) {
        self.distrust_entries();
        if !matches!(self.mode, Mode::Wedged | Mode::Gone) {
            self.cut_off(Mode::Off);
        }
    }

    /// Whether the entries that are being lost are the victims of an error of the link.
    pub(crate) fn has_lost_link(&self) -> bool {
        self.engines.iter().any(Engine::is_distrusted)
    }

    fn distrust_entries(&mut self) {
        self.engines.iter_mut().for_each(Engine::distrust);
        self.pager.engine_mut().distrust();
    }

    /// Gives up on a chip that cannot be reset, or that may be using memory that it must not.
    pub(crate) fn wedge(&mut self, now: Time) {
        self.check_presence(now);
        if !matches!(self.mode, Mode::Wedged | Mode::Gone) {
            dev_err!(&*self.parent, "wedged: unbind and bind the driver\n");
            self.counters.wedged = true;
            self.dump.escalate(Rung::Wedged);
            self.give_up(Mode::Wedged);
        }
    }

    /// Gives up on a chip that its bus has given up on.
    pub(crate) fn abandon(&mut self) {
        self.give_up(Mode::Gone);
    }

    /// Gives up on a chip that has power and no longer answers.
    pub(crate) fn check_presence(&mut self, now: Time) {
        self.seen_at = now;
        if !matches!(self.mode, Mode::Off | Mode::Gone) && !self.registers.answer() {
            dev_info!(&*self.parent, "the chip no longer answers\n");
            self.give_up(Mode::Gone);
        }
    }

    pub(super) fn check_presence_when_due(&mut self, now: Time) {
        if now.since(self.seen_at) >= WATCH_PERIOD {
            self.check_presence(now);
        }
    }

    /// Finds what no interrupt reports: a reset that has ended, a paging engine that hangs, and a
    /// chip that has died. If the chip must be reset, its jobs get `drain_timeout` to stop.
    pub(crate) fn watch(&mut self, now: Time, drain_timeout: Span) {
        if self.is_in_use() {
            self.check_presence_when_due(now);
        }
        self.poll_errors(now);
        match self.mode {
            Mode::Running => {
                let failed = self.poll_engine_resets(now);
                if self.watch_paging(now) || failed {
                    let deadline = now.after(drain_timeout);
                    self.set_mode(Mode::Draining { deadline });
                    self.check_presence(now);
                }
            }
            Mode::Draining { deadline } => self.watch_drain(now, deadline),
            Mode::Resetting { deadline } => self.poll_chip_reset(now, deadline),
            Mode::Off | Mode::Wedged | Mode::Gone => {}
        }
    }

    /// Returns true if an engine's reset has failed.
    fn poll_engine_resets(&mut self, now: Time) -> bool {
        let mut failed = false;
        for index in self.engine_indices() {
            let Some(Health::Resetting { deadline }) = self.engine(index).map(Engine::health)
            else {
                continue;
            };
            match self.reset_status(now, Unit::Engine(index), deadline) {
                ResetStatus::Busy => {}
                ResetStatus::Done => self.set_health(index, Health::Halted),
                ResetStatus::Failed => {
                    self.set_health(index, Health::Broken);
                    failed = true;
                }
            }
        }
        failed
    }

    /// Returns true if the paging engine has hung.
    fn watch_paging(&mut self, now: Time) -> bool {
        let hung = self.pager.is_overdue(now);
        if hung {
            let index = self.settings.paging_engine();
            self.open_dump(now, Trigger::Paging, index, Blame::default());
            self.pager.condemn();
        }
        hung
    }

    fn watch_drain(&mut self, now: Time, deadline: Deadline) {
        let drained = self.engines.iter().all(Engine::is_drained);
        if now.has_reached(deadline) || (drained && self.paging_engine().is_drained()) {
            self.recover_chip(now);
        }
    }

    /// Resets the chip because something has gone wrong.
    fn recover_chip(&mut self, now: Time) {
        dev_info!(&*self.parent, "resetting the chip\n");
        self.counters.chip_resets = self.counters.chip_resets.saturating_add(1);
        trace::reset::fire(&self.parent, -1);
        self.dump.escalate(Rung::DeviceReset);
        self.upsets.before_reset(&self.registers, Unit::Chip);
        self.reset_chip(now);
    }

    fn reset_chip(&mut self, now: Time) {
        self.registers.reset(Unit::Chip);
        let deadline = now.after(RESET_TIMEOUT);
        self.set_mode(Mode::Resetting { deadline });
    }

    pub(super) fn poll_chip_reset(&mut self, now: Time, deadline: Deadline) {
        match self.reset_status(now, Unit::Chip, deadline) {
            ResetStatus::Busy => {}
            _ if self.goal == Goal::Remove => self.give_up(Mode::Gone),
            ResetStatus::Failed => self.wedge(now),
            ResetStatus::Done => {
                self.set_up();
                // A dead chip that reads as zero seems to have been reset, too.
                self.check_presence(now);
            }
        }
    }

    /// As the register reads, except that a reset that is still busy at its deadline has failed.
    fn reset_status(&self, now: Time, unit: Unit, deadline: Deadline) -> ResetStatus {
        match self.registers.reset_status(unit) {
            ResetStatus::Busy if now.has_reached(deadline) => ResetStatus::Failed,
            status => status,
        }
    }

    /// Writes the registers that a reset of the chip has cleared.
    fn set_up(&mut self) {
        self.halt_engines();
        self.last_invalidation = Invalidation {
            resets: self.last_invalidation.resets.wrapping_add(1),
            serial: 0,
        };
        // Only now has the chip forgotten the addresses that it had, perhaps from another driver.
        self.registers.start_dma();
        (self.status.bad_pages.numbers()).for_each(|page| self.registers.add_bad_page(page));
        self.registers.set_window(self.setup.window_pages);
        self.registers.set_queue_table(self.setup.queue_table);
        (self.registers).set_monitor(self.setup.monitor && self.goal == Goal::Run);
        self.set_mode(Mode::Running);
        self.upsets.after_reset(&self.registers);
    }

    /// Cuts the chip off from memory, which makes it safe to end every entry.
    fn cut_off(&mut self, mode: Mode) {
        self.registers.stop_dma();
        self.halt_engines();
        self.set_mode(mode);
    }

    fn give_up(&mut self, mode: Mode) {
        self.cut_off(mode);
        // Publish the status before any fence signals. A thread that a fence wakes then gets the
        // same error from its next ioctl.
        match mode {
            Mode::Wedged => self.status.set_wedged(),
            _ => self.status.set_gone(),
        }
    }

    fn halt_engines(&mut self) {
        (self.engines.iter_mut()).for_each(|engine| engine.set_health(Health::Halted));
        self.pager.engine_mut().set_health(Health::Halted);
    }

    fn set_mode(&mut self, mode: Mode) {
        self.mode = mode;
        self.changed = true;
    }

    fn set_health(&mut self, index: EngineIndex, health: Health) {
        if let Some(engine) = self.engine_mut(index) {
            engine.set_health(health);
        }
        self.changed = true;
    }
}
