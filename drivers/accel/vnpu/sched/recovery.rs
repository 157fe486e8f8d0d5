// SPDX-License-Identifier: GPL-2.0

//! The watchdogs, and who is to blame when one fires.
//!
//! Recovery is a ladder, and goes only as far up as it must:
//!
//! 1. Ban the guilty queue, which stops its job like any other preemption.
//! 2. If the job does not stop, reset its engine.
//! 3. If that reset fails, reset the chip.
//! 4. If that fails too, wedge the device.
//!
//! This file decides on the first two rungs. [`Chip`] climbs the rest by itself.
//!
//! To add a watchdog, give it a field in [`Deadlines`] and a verdict in [`Recovery::watch_engine`].

use super::{
    queues::{QueueId, Queues},
    rings::Rings,
    timeline::{Cause, Failure, Seqno},
    work::{JobEntry, Work},
    Tuning,
};
use crate::{
    chip::{Chip, Engine},
    clock::{Deadline, Span, Time},
};
use kernel::prelude::*;
use vnpu_hw::{dump::Trigger, regs::EngineIndex, settings::Preempt};

/// What a watchdog has caught.
pub(super) struct Hang {
    trigger: Trigger,
    engine: EngineIndex,
    queue: QueueId,
    /// Zero for a user queue.
    seqno: Seqno,
    /// The device address of the command that was running, or zero.
    command: u64,
    used: Span,
    timeout: Option<Span>,
}

/// When the watchdogs fire for an engine's oldest entry. They count only the time for which it has
/// been the oldest, so a job is never blamed for the one before it.
struct Deadlines {
    /// The job has used all its engine time.
    timeout: Deadline,
    /// The same, for a job that the chip has not started. That one has used no engine time, but
    /// its fence cannot wait for ever.
    unstarted: Deadline,
    /// The entry should have stopped.
    preempt: Deadline,
}

impl Deadlines {
    #[inline]
    fn of(engine: &Engine<Work>, work: &Work) -> Self {
        let left = match work {
            Work::Job(entry) => (entry.timeouts.total).map(|total| total.minus(entry.charged)),
            Work::RunList(_) => None,
        };
        let (since, grace) = (engine.since(), work.preempt_timeout());
        Self {
            timeout: left.map_or(Deadline::NEVER, |left| since.after(left)),
            unstarted: left.map_or(Deadline::NEVER, |left| since.after(left.plus(grace))),
            preempt: (engine.stopping_since()).map_or(Deadline::NEVER, |asked| asked.after(grace)),
        }
    }

    /// The first that has not been reached.
    #[inline]
    fn next(&self, now: Time) -> Deadline {
        let &Self {
            timeout,
            unstarted,
            preempt,
        } = self;
        let all = [timeout, unstarted, preempt].into_iter();
        (all.filter(|&deadline| !now.has_reached(deadline))).fold(Deadline::NEVER, Ord::min)
    }
}

/// When the next watchdog is due. A deadline that has passed is left out, because the alarm has
/// been set for it already.
#[inline]
pub(super) fn next_watch(now: Time, chip: &Chip<Work>) -> Deadline {
    let next = |engine: &Engine<Work>| Some(Deadlines::of(engine, engine.oldest()?).next(now));
    (chip.engines().iter().filter_map(next)).fold(Deadline::NEVER, Ord::min)
}

/// Checks the timeout of a job whose entry has been stopped after using `charged`. A job with short
/// time slices may never be on an engine when the alarm rings.
pub(super) fn check_stopped(
    engine: EngineIndex,
    entry: &JobEntry,
    charged: Span,
    command: u64,
) -> Option<Hang> {
    let (used, timeout) = (entry.charged.plus(charged), entry.timeouts.total);
    (used > timeout?).then_some(Hang {
        trigger: Trigger::Timeout,
        engine,
        queue: entry.queue,
        seqno: entry.seqno,
        command,
        used,
        timeout,
    })
}

#[derive(Default)]
pub(super) struct Recovery {
    hangs: u64,
    last_duration: Span,
    /// User space has been told that the device is wedged.
    wedge_reported: bool,
}

impl Recovery {
    pub(super) fn hangs(&self) -> u64 {
        self.hangs
    }

    /// How long the last recovery took.
    pub(super) fn last_duration(&self) -> Span {
        self.last_duration
    }

    /// Runs the watchdogs of all engines.
    pub(super) fn watch(
        &mut self,
        now: Time,
        tuning: &Tuning,
        chip: &mut Chip<Work>,
        queues: &mut Queues,
        rings: &Rings,
    ) {
        for index in chip.engine_indices() {
            let Some(engine) = chip.engine(index).filter(|engine| chip.is_running(engine)) else {
                continue;
            };
            let (hang, unresponsive) = Self::watch_engine(now, chip, engine, rings);
            if let Some(hang) = hang {
                self.hang(now, tuning, chip, queues, &hang);
            }
            if unresponsive {
                chip.reset_engine(now, index);
            }
        }
    }

    /// Returns who has hung on `engine`, if anyone, and whether the engine must be reset.
    fn watch_engine(
        now: Time,
        chip: &Chip<Work>,
        engine: &Engine<Work>,
        rings: &Rings,
    ) -> (Option<Hang>, bool) {
        let Some(work) = engine.oldest() else {
            return (None, false);
        };
        let (deadlines, command) = (Deadlines::of(engine, work), engine.current_command());
        let timed_out = now.has_reached(match command {
            Some(_) => deadlines.timeout,
            None => deadlines.unstarted,
        });
        let late = now.has_reached(deadlines.preempt);
        // With `preempt=command` or `preempt=packet` the chip cannot stop a job at once. So
        // ignoring a request is no hang for as long as the job has engine time left.
        let unresponsive = match chip.settings().preempt {
            Preempt::Tile => late,
            Preempt::Command => timed_out && late,
            Preempt::Packet => timed_out,
        };

        let running = now.steady_since(engine.since());
        let hang = |trigger, queue, seqno, used, timeout| Hang {
            trigger,
            engine: engine.index(),
            queue,
            seqno,
            command: command.unwrap_or(0),
            used,
            timeout,
        };
        let hang = match work {
            Work::Job(entry) if timed_out || unresponsive => {
                let trigger = match timed_out {
                    true => Trigger::Timeout,
                    false => Trigger::Unresponsive,
                };
                let (used, timeout) = (entry.charged.plus(running), entry.timeouts.total);
                Some(hang(trigger, entry.queue, entry.seqno, used, timeout))
            }
            Work::Job(_) => None,
            Work::RunList(list) if unresponsive => (rings.running(list).or(list.owner))
                .map(|queue| hang(Trigger::Unresponsive, queue, Seqno(0), running, None)),
            Work::RunList(list) => rings.timed_out(list).map(|(queue, used, timeout)| {
                hang(Trigger::Timeout, queue, Seqno(0), used, Some(timeout))
            }),
        };
        (hang, unresponsive)
    }

    /// Blames a queue for a hang, once, and bans it. A client that keeps hanging is shut out.
    pub(super) fn hang(
        &mut self,
        now: Time,
        tuning: &Tuning,
        chip: &mut Chip<Work>,
        queues: &mut Queues,
        hang: &Hang,
    ) {
        let Some(queue) = queues.update(hang.queue).filter(|queue| !queue.is_hung()) else {
            return;
        };
        self.hangs = self.hangs.wrapping_add(1);
        let blame = queue.blame(hang.seqno, hang.used, hang.timeout);
        chip.open_dump(now, hang.trigger, hang.engine, blame);
        let (engine, pid, reason) = (hang.engine.0, blame.pid, hang.trigger.describe());
        dev_info!(chip.parent(), "engine {engine}, process {pid}: {reason}\n");

        let cause = match hang.trigger {
            Trigger::Timeout => Cause::Timeout,
            Trigger::Unresponsive => Cause::Unresponsive,
            Trigger::Paging | Trigger::Invalidation => Cause::DeviceError,
        };
        queue.ban_as_hung(Failure::at(cause, hang.command));
        if queue.account().count_hang(tuning.hang_limit) {
            dev_info!(chip.parent(), "a file of process {pid} is shut out\n");
            let client = queue.account().number();
            queues.ban_all(Cause::Cancelled, |it| it.account().number() == client);
        }
    }

    /// Completes the dump once the guilty jobs have left their engines and all resets have ended.
    /// Returns true if there is news for user space.
    #[inline]
    pub(super) fn conclude(&mut self, now: Time, chip: &mut Chip<Work>, queues: &Queues) -> bool {
        // A chip can be wedged with no dump, if its reset fails when it wakes.
        let newly_wedged = chip.counters().wedged && !self.wedge_reported;
        self.wedge_reported |= newly_wedged;
        if !chip.dump().is_open() || chip.is_resetting() {
            return newly_wedged;
        }
        let running = (chip.engines().iter()).filter_map(|engine| engine.oldest()?.queue());
        if running
            .filter_map(|id| queues.get(id))
            .any(|it| it.is_hung())
        {
            return newly_wedged;
        }
        self.last_duration = chip.dump().close(now);
        true
    }
}
