// SPDX-License-Identifier: GPL-2.0

//! A job's way into a slot and out again.

use super::{count, engine::Engine, job::Tenant, Key, Kind, Mode, State};
use crate::timeline::{Cause, Failure, Seqno};
use accel::alarm;
use vnpu_hw::{
    dump::Trigger,
    slot::{Outcome, Report, Slot},
};
use vnpu_sched::Action;
use vnpu_uapi::drm_vnpu_job_counters;

/// The least time for which the alarm is set, in nanoseconds.
const MIN_SLEEP: u64 = 100_000;

impl State {
    /// Draws the consequences of whatever has changed: ends the jobs that must fail, fills the
    /// slots, rings the doorbells and sets the alarm.
    pub(super) fn dispatch(&mut self) {
        self.refresh_stale();
        let mut alarm = self.follow_user_queues().unwrap_or(u64::MAX);
        for kind in Kind::ALL {
            if *kind.of(&self.poll_at) <= self.now {
                *kind.of_mut(&mut self.poll_at) = self.follow_policy(kind).unwrap_or(u64::MAX);
            }
            alarm = alarm.min(*kind.of(&self.poll_at));
        }
        self.dispatch_paging();
        if matches!(self.mode, Mode::Running | Mode::Draining { .. }) {
            for engine in &mut self.engines {
                engine.ring(&*self.bus);
            }
        }
        self.conclude_recovery();

        alarm = alarm.min(self.next_watch().unwrap_or(u64::MAX));
        // An alarm that comes too early does no harm, so it is never put back or cancelled.
        if alarm < self.alarm_at.unwrap_or(u64::MAX) {
            if let Some(timer) = &mut self.workers.alarm {
                // On a slow machine the time may have passed already, and the worker would spin.
                timer.set(alarm.max(alarm::now().saturating_add(MIN_SLEEP)));
                self.alarm_at = Some(alarm);
            }
        }
    }

    /// Does all that the policy of `kind` asks, and says when it wants to be asked again.
    fn follow_policy(&mut self, kind: Kind) -> Option<u64> {
        let (now, base) = (self.now, kind.engines(&self.settings).start);
        loop {
            match self.policy(kind).poll(now) {
                Action::Run {
                    engine,
                    context,
                    follows,
                } => {
                    self.fill_slot(base.wrapping_add(engine), Key(kind, context), follows);
                }
                Action::Stop {
                    engine,
                    first,
                    second,
                } => {
                    let engine = base.wrapping_add(engine);
                    for (position, _) in [first, second].iter().enumerate().filter(|it| *it.1) {
                        if trace::preempt::is_on() {
                            self.trace_preempt(engine, position);
                        }
                        self.engines.get_mut(engine)?.stop(now, position);
                    }
                }
                Action::Wait { until } => return until,
            }
        }
    }

    fn fill_slot(&mut self, engine: usize, key: Key, follows: bool) -> Option<()> {
        let (tenant, slot) = match self.queue(key).filter(|queue| queue.ring.is_none()) {
            Some(queue) => queue.slot(follows).inspect(|_| queue.enter_slot())?,
            None => self.list_user_queues(key)?,
        };
        self.engines
            .get_mut(engine)?
            .push(self.now, Some(tenant), &slot);
        if trace::run::is_on() || trace::resume::is_on() {
            self.trace_run(engine, slot.flags & Slot::RESUME != 0);
        }
        Some(())
    }

    /// Takes all that the engines have reported.
    pub(super) fn collect_reports(&mut self) {
        for index in 0..self.engines.len() {
            if self.engines.get(index).is_none_or(Engine::is_idle) {
                continue;
            }
            while let Some(report) = self.engines.get(index).and_then(Engine::result) {
                self.retire(index, &report);
            }
            if let Some(stall) = self.engines.get_mut(index).and_then(Engine::take_stall) {
                self.stalled(index, &stall);
            }
        }
    }

    /// Takes the oldest entry out of an engine, as `report` says it ended.
    pub(super) fn retire(&mut self, engine: usize, report: &Report) {
        let oldest = |engine: &mut Engine| Some((engine.booked, engine.pop(self.now)?));
        let Some((booked, entry)) = self.engines.get_mut(engine).and_then(oldest) else {
            return;
        };
        // The chip is believed as far as it can be right.
        let claimed = report.end_time.saturating_sub(report.start_time);
        let mut used = claimed.min(self.now.saturating_sub(entry.queued_at));
        if trace::retire::is_on() {
            self.trace_retire(engine, &entry, report.outcome, used);
        }
        let Some(Tenant {
            key, seqno, list, ..
        }) = entry.job
        else {
            return self.paged(Outcome::decode(report.outcome));
        };
        let stopped = report.outcome == Outcome::Stopped as u32;
        count(&mut self.statistics.preemptions, stopped.into());

        // A chip that could give a job back at will could keep its fence from ever signalling.
        if (stopped || report.outcome == Outcome::Skipped as u32) && !entry.may_yield() {
            self.ban(key, Cause::DeviceError.into());
        }
        let finished = if list != 0 {
            used = self.unlist_user_queues(list, report, used);
            report.outcome == Outcome::Done as u32
        } else {
            self.book(key, used.saturating_sub(booked));
            self.note_report(key, used, report);
            self.apply_report(engine, key, seqno, report) == Some(true)
        };
        let outcome = match finished {
            true => vnpu_sched::Outcome::Finished,
            false => vnpu_sched::Outcome::Again,
        };
        let (now, base) = (self.now, key.0.engines(&self.settings).start);
        self.policy(key.0)
            .retire(now, engine.wrapping_sub(base), used, outcome);
        self.mark_stale(key);
    }

    /// Keeps what a report says of the oldest job of queue `key`.
    fn note_report(&mut self, key: Key, used: u64, report: &Report) {
        let Some(queue) = self.queue(key) else {
            return;
        };
        queue.entries = queue.entries.saturating_sub(1);
        let stopped = report.outcome == Outcome::Stopped as u32;
        let engine_ns = queue.job(0).map_or(0, |job| {
            count(&mut job.used, used);
            job.used
        });
        let succeeded = report.outcome == Outcome::Done as u32 && queue.banned.is_none();
        queue.timeline.record(|status| {
            count(&mut status.preemptions, stopped.into());
            if succeeded {
                let counters = &report.counters;
                status.last_job = drm_vnpu_job_counters {
                    engine_ns,
                    commands: counters.commands,
                    bytes_read: counters.bytes_read,
                    bytes_written: counters.bytes_written,
                    tlb_misses: counters.tlb_misses,
                    instructions: counters.instructions,
                    active_lanes: counters.active_lanes,
                };
            }
        });
    }

    /// Acts on how the entry of job `seqno` ended, and says whether the job has succeeded.
    fn apply_report(
        &mut self,
        engine: usize,
        key: Key,
        seqno: Seqno,
        report: &Report,
    ) -> Option<bool> {
        let queue = self.queue(key).filter(|queue| queue.banned.is_none())?;
        let job = queue.job(0)?;
        let failure = || Failure::from_chip(report.cause, report.address, report.command);
        match Outcome::decode(report.outcome) {
            Some(Outcome::Skipped) => {}
            // A job cannot have run before the one that it follows has succeeded.
            _ if job.seqno != seqno => self.ban(key, Cause::DeviceError.into()),
            Some(Outcome::Done) => return Some(self.end_job(key)),
            Some(Outcome::Stopped) => {
                job.saved = true;
                // Its slices may be too short for the alarm to see the budget end.
                if job.allowance.budget.is_some_and(|budget| job.used > budget) {
                    let job = job.tenant();
                    self.hang(&job, engine, Trigger::Timeout, report.command);
                }
            }
            Some(Outcome::Faulted) => {
                job.saved = true;
                self.fault(key, failure(), true);
            }
            Some(Outcome::Failed) => {
                self.trace_fault(key, failure());
                self.ban(key, failure());
            }
            None => self.ban(key, Cause::DeviceError.into()),
        }
        Some(false)
    }
}
