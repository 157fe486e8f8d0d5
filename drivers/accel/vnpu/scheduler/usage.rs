// SPDX-License-Identifier: GPL-2.0

//! The engine time that monitors see, of each client and of the device.
//!
//! An entry's time is booked when it ends, as the chip reports it. A monitor must also see a long
//! entry advance, so each reading first books what the running entries have used by the driver's
//! clock, and their ends then book only the rest. Scheduling goes by the chip's figure alone.

use super::{count, Account, Key, Kind, Scheduler, State};
use vnpu_uapi::drm_vnpu_statistics;

/// The device's engine time by kind, at the last reading.
#[derive(Default)]
pub(super) struct Reading {
    time: u64,
    busy: [u64; 2],
}

impl Scheduler {
    /// Brings the counters up to now, and lets `read` see them.
    fn read_usage<R>(&self, read: impl FnOnce(&State) -> R) -> R {
        self.update(|state| {
            state.book_running();
            read(state)
        })
    }

    pub(crate) fn statistics(&self) -> drm_vnpu_statistics {
        self.read_usage(|state| state.statistics)
    }

    /// The time, and how long the engines of `kind` have been busy in all.
    pub(crate) fn busy_time(&self, kind: Kind) -> (u64, u64) {
        self.read_usage(|state| (state.now, state.busy(kind)))
    }
}

impl Account {
    /// The nanoseconds that the client has used, for each [`Kind`].
    pub(crate) fn usage(&self) -> [u64; 2] {
        (self.scheduler).read_usage(|_| Kind::ALL.map(|kind| self.engine_time(kind)))
    }
}

impl State {
    fn busy(&self, kind: Kind) -> u64 {
        match kind {
            Kind::Compute => self.statistics.compute_ns,
            Kind::Copy => self.statistics.copy_ns,
        }
    }

    /// The most that can be booked to `kind` before it would pass its engines' capacity since the
    /// last reading.
    pub(super) fn room(&self, kind: Kind) -> u64 {
        let engines = kind.engines(&self.settings).len() as u64;
        let capacity = (self.now.saturating_sub(self.reading.time)).saturating_mul(engines);
        let booked = (self.busy(kind)).saturating_sub(*kind.of(&self.reading.busy));
        capacity.saturating_sub(booked)
    }

    /// Books engine time to a queue, its client and the device, and says how much there was room
    /// for.
    pub(super) fn book(&mut self, key: Key, time: u64) -> u64 {
        let time = time.min(self.room(key.0));
        match key.0 {
            Kind::Compute => count(&mut self.statistics.compute_ns, time),
            Kind::Copy => count(&mut self.statistics.copy_ns, time),
        }
        if let Some(queue) = self.queue(key) {
            queue.account.charge(key.0, time);
            (queue.timeline).record(|status| count(&mut status.engine_ns, time));
        }
        time
    }

    fn book_entry(&mut self, index: usize) -> Option<()> {
        let engine = self.engines.get(index)?;
        // The records of user queues say how long those have run.
        let job = engine.tenant().filter(|job| job.list == 0)?;
        engine.progress()?;
        let running = self.now.saturating_sub(engine.since);
        let time = self.book(job.key, running.saturating_sub(engine.booked));
        count(&mut self.engines.get_mut(index)?.booked, time);
        Some(())
    }

    fn book_running(&mut self) {
        self.collect_reports();
        self.follow_user_queues();
        for index in 0..self.engines.len() {
            self.book_entry(index);
        }
        self.reading = Reading {
            time: self.now,
            busy: Kind::ALL.map(|kind| self.busy(kind)),
        };
    }
}
