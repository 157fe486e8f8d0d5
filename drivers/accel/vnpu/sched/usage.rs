// SPDX-License-Identifier: GPL-2.0

//! The engine time that monitors see, for each context, each client and the device.
//!
//! An entry's time is booked when it ends, as the chip reports it. But a monitor must also see a
//! long entry advance. So each reading first books what the running entries have used by the
//! driver's clock, and only the rest is booked when they end. Scheduling does not use these
//! figures.

use super::{queue::Queue, queues::Queues, work::Work};
use crate::{
    chip::{Chip, Kind, PerKind},
    clock::{Span, Time},
};
use vnpu_hw::{
    regs::EngineIndex,
    settings::{Settings, MAX_ENGINES},
};

/// # Invariants
///
/// - Whatever is booked to the device is also booked to one context and its client.
/// - Between two readings, the time of one kind grows by no more than its engines' capacity,
///   whatever the chip reports.
pub(super) struct Usage {
    engines: PerKind<u64>,
    busy: PerKind<Span>,
    last_reading: Time,
    busy_at_last_reading: PerKind<Span>,
    /// For each engine, what readings have booked already for its oldest entry.
    booked_early: [Span; MAX_ENGINES],
}

impl Usage {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            engines: PerKind::new(|kind| kind.engines(settings).len() as u64),
            busy: PerKind::default(),
            last_reading: Time::default(),
            busy_at_last_reading: PerKind::default(),
            booked_early: [Span::ZERO; MAX_ENGINES],
        }
    }

    /// How long the engines of `kind` have been busy in all.
    pub(super) fn busy(&self, kind: Kind) -> Span {
        self.busy[kind]
    }

    /// Books as much of `time` to `queue` as the engines can have worked, and returns that.
    #[inline]
    pub(super) fn book(&mut self, now: Time, queue: &Queue, time: Span) -> Span {
        let kind = queue.config().kind;
        let capacity = now.since(self.last_reading).times(self.engines[kind]);
        let booked = self.busy[kind].minus(self.busy_at_last_reading[kind]);
        let time = time.min(capacity.minus(booked));
        self.busy[kind] = self.busy[kind].plus(time);
        queue.book(time);
        time
    }

    /// Books the rest of a job's entry, which has ended after `used`.
    #[inline]
    pub(super) fn book_ended(&mut self, now: Time, engine: EngineIndex, queue: &Queue, used: Span) {
        let early = self.booked_early.get_mut(usize::from(engine.0));
        let early = early.map(core::mem::take).unwrap_or_default();
        self.book(now, queue, used.minus(early));
    }

    /// Books what the running jobs have used so far. User queues report their own time.
    pub(super) fn take_reading(&mut self, now: Time, chip: &Chip<Work>, queues: &Queues) {
        let mut booked_early = self.booked_early;
        for (engine, early) in chip.engines().iter().zip(&mut booked_early) {
            let (Some(Work::Job(entry)), Some(_)) = (engine.oldest(), engine.current_command())
            else {
                continue;
            };
            if let Some(queue) = queues.get(entry.queue) {
                let unbooked = now.since(engine.since()).minus(*early);
                *early = early.plus(self.book(now, queue, unbooked));
            }
        }
        self.booked_early = booked_early;
        self.last_reading = now;
        self.busy_at_last_reading = self.busy;
    }
}
