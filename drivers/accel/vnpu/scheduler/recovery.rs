// SPDX-License-Identifier: GPL-2.0

//! The watchdogs, and the ladder that they start: stop the context, reset the engine, reset the
//! chip, give up.
//!
//! While the chip has work or a user queue, the alarm calls [`State::watch`], which also finds what no interrupt
//! tells: a completion whose interrupt was lost, and a chip that has died.

use super::{
    count, engine::Health, job::Tenant, paging::PAGING_TIMEOUT, Kind, Mode, State, MILLISECOND,
    SECOND,
};
use crate::timeline::{Cause, Failure};
use accel::work::Worker;
use kernel::{prelude::*, sync::Arc};
use vnpu_hw::{
    dump::{Rung, Trigger},
    regs::{self, EngineIndex},
    settings::Preempt,
    slot::{Outcome, Report},
};

/// The longest time between two looks at a busy chip.
pub(super) const WATCH_PERIOD: u64 = 100 * MILLISECOND;
/// The time between two looks at a reset in progress.
pub(super) const RESET_PERIOD: u64 = MILLISECOND / 4;
/// How long a reset may take.
pub(super) const RESET_TIMEOUT: u64 = 10 * SECOND;

impl State {
    /// When the watchdogs must look next.
    pub(super) fn next_watch(&self) -> Option<u64> {
        if self.is_resetting() {
            return Some(self.now.saturating_add(RESET_PERIOD));
        }
        let mut next = self.now.saturating_add(WATCH_PERIOD);
        let lingers = self.awake.is_some() && self.unfinished == 0;
        let mut busy = lingers || !self.ended.is_empty() || !self.users.is_empty();
        for engine in self.engines.iter().filter(|engine| !engine.is_idle()) {
            busy = true;
            for time in [
                engine.budget_ends(),
                engine.grace_ends(),
                engine.patience_ends(),
            ] {
                // The alarm has been set already for any that has passed.
                let due = time.map(|time| time.saturating_add(1));
                next = due
                    .filter(|&due| due > self.now)
                    .map_or(next, |due| due.min(next));
            }
        }
        busy.then_some(next)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.engines.iter().all(|engine| engine.is_idle())
    }

    pub(super) fn is_resetting(&self) -> bool {
        match self.mode {
            Mode::Draining { .. } | Mode::Resetting { .. } => true,
            Mode::Running => self.engines.iter().any(|it| it.health != Health::Working),
            Mode::Off | Mode::Wedged | Mode::Gone => false,
        }
    }

    pub(super) fn watch(&mut self) {
        self.alarm_at = None;
        self.awake.take_if(|_| self.unfinished == 0);
        if let Some(reaper) = (self.workers.reaper.as_ref()).filter(|_| !self.ended.is_empty()) {
            Worker::queue(reaper);
        }
        self.collect_reports();
        let in_use = !self.is_idle() || !self.users.is_empty();
        if in_use && self.now.saturating_sub(self.seen_at) >= WATCH_PERIOD {
            self.check_presence();
        }
        match self.mode {
            Mode::Running => (0..self.engines.len()).for_each(|index| self.watch_engine(index)),
            Mode::Draining { deadline } => self.watch_drain(deadline),
            Mode::Resetting { deadline } => self.watch_chip_reset(deadline),
            Mode::Off | Mode::Wedged | Mode::Gone => {}
        }
    }

    /// Ends everything if a chip that has power no longer answers.
    pub(super) fn check_presence(&mut self) {
        self.seen_at = self.now;
        if !matches!(self.mode, Mode::Off | Mode::Gone)
            && self.bus.read(regs::VERSION) == regs::GONE
        {
            dev_info!(&*self.parent, "the chip no longer answers\n");
            self.give_up(Mode::Gone);
        }
    }

    fn watch_engine(&mut self, index: usize) {
        let Some(engine) = self.engines.get(index) else {
            return;
        };
        match engine.health {
            // Another engine's trouble may have changed the mode in this very round.
            _ if self.mode != Mode::Running => {}
            Health::Working => self.watch_entry(index),
            Health::Resetting { deadline } => {
                match self.reset_result(engine.register(regs::engine::RESET), deadline) {
                    Some(true) => {
                        self.abandon_entries(index);
                        if let Some(engine) = self.engines.get_mut(index) {
                            engine.start(&*self.bus);
                        }
                        self.update_online();
                    }
                    Some(false) => self.reset_chip_for(index),
                    None => {}
                }
            }
            Health::Broken => {}
        }
    }

    /// The two watchdogs. Both count only the time for which the entry has been the engine's oldest.
    fn watch_entry(&mut self, index: usize) {
        let Some(engine) = self.engines.get(index) else {
            return;
        };
        let running = self.now.saturating_sub(engine.since);
        let Some(mut job) = engine.tenant() else {
            if !engine.is_idle() && running > PAGING_TIMEOUT {
                self.open_dump(Trigger::Paging, index);
                self.condemn_paging();
                self.reset_chip_for(index);
            }
            return;
        };
        job.key = self.users.running(job.list).unwrap_or(job.key);
        job.used = job.used.saturating_add(running);
        let progress = engine.progress();
        let command = progress.map_or(0, |report| report.command);
        let budget_ends = match progress {
            Some(_) => engine.budget_ends(),
            None => engine.grace_ends(),
        };

        let passed = |time: Option<u64>| time.is_some_and(|time| self.now > time);
        let (over_budget, late) = (passed(budget_ends), passed(engine.patience_ends()));
        let unresponsive = match self.settings.preempt {
            Preempt::Tile => late,
            Preempt::Command => over_budget && late,
            Preempt::Packet => over_budget,
        };
        if over_budget {
            self.hang(&job, index, Trigger::Timeout, command);
        }
        if unresponsive {
            self.hang(&job, index, Trigger::Unresponsive, command);
            self.reset_engine(index);
        }
    }

    /// The first rung: blames `job`, and bans its queue, which stops it.
    pub(super) fn hang(&mut self, job: &Tenant, engine: usize, trigger: Trigger, command: u64) {
        let Some(queue) = self.queue(job.key).filter(|queue| !queue.hung) else {
            return;
        };
        queue.hung = true;
        // The queue keeps the account alive for longer than the lock is held.
        let account = queue.account.clone();
        count(&mut self.statistics.hangs, 1);
        if self.open_dump(trigger, engine) {
            self.blame_in_dump(job);
        }
        let (reason, pid) = (trigger.describe(), account.pid);
        dev_info!(&*self.parent, "engine {engine}, process {pid}: {reason}\n");

        let cause = match trigger {
            Trigger::Timeout => Cause::Timeout,
            _ => Cause::Unresponsive,
        };
        let failure = Failure {
            command,
            ..cause.into()
        };
        self.ban(job.key, failure);
        if account.count_hang(self.tuning.hang_limit) {
            dev_info!(&*self.parent, "a file of process {pid} is shut out\n");
            self.ban_all(Cause::Cancelled, |it| Arc::ptr_eq(&it.account, &account));
        }
    }

    /// Starts a reset through `register`, after passing on the injected failure `failing`.
    fn begin_reset(&mut self, register: usize, failing: u32, rung: Rung) -> u64 {
        if self.failing_resets & failing != 0 {
            self.failing_resets &= !failing;
            self.bus.write(regs::INJECT, failing);
        }
        self.bus.write(register, 1);
        self.dump.escalate(rung);
        self.now.saturating_add(RESET_TIMEOUT)
    }

    /// Whether the reset through `register` has worked, once that is known.
    fn reset_result(&self, register: usize, deadline: u64) -> Option<bool> {
        match self.bus.read(register) {
            regs::RESET_BUSY if self.now < deadline => None,
            result => Some(result == regs::RESET_DONE),
        }
    }

    fn set_health(&mut self, index: usize, health: Health) {
        if let Some(engine) = self.engines.get_mut(index) {
            engine.health = health;
        }
    }

    /// The second rung. The other engines go on.
    fn reset_engine(&mut self, index: usize) {
        count(&mut self.statistics.engine_resets, 1);
        trace::reset::fire(&self.parent, index as i32);
        let register = regs::engine::offset(EngineIndex(index as u8), regs::engine::RESET);
        let deadline =
            self.begin_reset(register, regs::INJECT_ENGINE_RESET_FAILS, Rung::EngineReset);
        self.set_health(index, Health::Resetting { deadline });
        self.update_online();
    }

    /// The third rung. The healthy engines first get the chance to save their jobs.
    fn reset_chip_for(&mut self, broken: usize) {
        self.set_health(broken, Health::Broken);
        let deadline = self.now.saturating_add(self.tuning.patience);
        self.mode = Mode::Draining { deadline };
        self.update_online();
        self.check_presence();
    }

    fn watch_drain(&mut self, deadline: u64) {
        let mut healthy = self
            .engines
            .iter()
            .filter(|it| it.health == Health::Working);
        if self.now >= deadline || healthy.all(|engine| engine.is_idle()) {
            dev_info!(&*self.parent, "resetting the chip\n");
            count(&mut self.statistics.device_resets, 1);
            trace::reset::fire(&self.parent, -1);
            let deadline =
                self.begin_reset(regs::RESET, regs::INJECT_RESET_FAILS, Rung::DeviceReset);
            self.mode = Mode::Resetting { deadline };
        }
    }

    fn watch_chip_reset(&mut self, deadline: u64) {
        match self.reset_result(regs::RESET, deadline) {
            Some(true) => {
                (0..self.engines.len()).for_each(|index| self.abandon_entries(index));
                self.start_chip();
            }
            Some(false) => self.wedge(),
            None => {}
        }
    }

    /// Goes straight to the last rung, for a chip that may be using memory that it must not.
    pub(super) fn give_up_on(&mut self, trigger: Trigger) {
        self.open_dump(trigger, 0);
        self.wedge();
    }

    /// The last rung.
    fn wedge(&mut self) {
        self.check_presence();
        if !matches!(self.mode, Mode::Wedged | Mode::Gone) {
            dev_err!(&*self.parent, "wedged: unbind and bind the driver\n");
            self.statistics.wedged = 1;
            self.dump.escalate(Rung::Wedged);
            self.give_up(Mode::Wedged);
        }
    }

    /// Cuts the chip off from memory, which makes it safe to end every job.
    pub(super) fn give_up(&mut self, mode: Mode) {
        self.bus.stop_dma();
        self.collect_reports();
        self.mode = mode;
        self.update_online();
        let cause = match mode {
            Mode::Wedged => Cause::Wedged,
            _ => Cause::Unplugged,
        };
        self.ban_all(cause, |_| true);
        if mode == Mode::Gone {
            self.removal_watches.tell();
        }
        (0..self.engines.len()).for_each(|index| self.abandon_entries(index));
    }

    /// Empties the slots of an engine that no longer touches memory.
    ///
    /// An entry that never started can run again. One that did has changed memory since its state
    /// was saved, so running it again could give a wrong result: it fails.
    fn abandon_entries(&mut self, index: usize) {
        while let Some(engine) = self.engines.get(index).filter(|it| !it.is_idle()) {
            if let Some(report) = engine.result() {
                self.retire(index, &report);
                continue;
            }
            let progress = engine.progress();
            let report = Report {
                outcome: Outcome::Skipped as u32,
                end_time: progress.map_or(0, |_| self.now.saturating_sub(engine.since)),
                ..Report::default()
            };
            if let (Some(job), Some(progress)) =
                (engine.tenant().filter(|job| job.list == 0), progress)
            {
                let failure = Failure {
                    command: progress.command,
                    ..Cause::Reset.into()
                };
                self.ban(job.key, failure);
            }
            self.retire(index, &report);
        }
    }

    /// Tells the policies which engines may get work.
    pub(super) fn update_online(&mut self) {
        let open = self.mode == Mode::Running && !self.suspending;
        for kind in Kind::ALL {
            for (place, index) in kind.engines(&self.settings).enumerate() {
                let health = self.engines.get(index).map(|engine| engine.health);
                let online = open && health == Some(Health::Working);
                self.policy(kind).set_online(place, online);
            }
        }
    }

    /// Has the dump handed out, once the guilty jobs have left their engines and ended.
    pub(super) fn conclude_recovery(&mut self) {
        if !self.dump.is_open() || self.is_resetting() {
            return;
        }
        let mut jobs = self.engines.iter().filter_map(|engine| engine.tenant());
        if jobs.any(|job| self.peek(job.key).is_some_and(|queue| queue.hung)) {
            return;
        }
        self.statistics.recovery_ns = self.dump.close(self.now);
        if let Some(reporter) = &self.workers.reporter {
            Worker::queue(reporter);
        }
    }
}
