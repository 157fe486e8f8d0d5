// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A simulated engine: two slots, stops that take time, and entries that leave in order.

use std::collections::VecDeque;

use vnpu_sched::Outcome;

use crate::{MS, US};

/// Where a running job can be stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preempt {
    Tile,
    Command,
    Packet,
}

impl Preempt {
    pub const ALL: [Self; 3] = [Self::Tile, Self::Command, Self::Packet];

    /// The engine time from one point at which a job can stop to the next.
    pub fn step(self) -> u64 {
        match self {
            Self::Tile => 20 * US,
            Self::Command => 15 * MS,
            Self::Packet => u64::MAX,
        }
    }
}

struct Slot {
    /// The engine time that the job still needs.
    needs: u64,
    follows: bool,
    /// When it was asked to stop.
    stop: Option<u64>,
}

pub struct Engine {
    preempt: Preempt,
    slots: VecDeque<Slot>,
    /// When the oldest entry started.
    started: u64,
    last: Outcome,
    /// The time used and the outcome of each entry that has left, until the driver reads them.
    pub reports: VecDeque<(u64, Outcome)>,
}

impl Engine {
    pub fn new(preempt: Preempt) -> Self {
        Self {
            preempt,
            slots: VecDeque::new(),
            started: 0,
            last: Outcome::Finished,
            reports: VecDeque::new(),
        }
    }

    pub fn push(&mut self, now: u64, needs: u64, follows: bool) {
        if self.slots.is_empty() {
            self.started = now;
        }
        self.slots.push_back(Slot {
            needs,
            follows,
            stop: None,
        });
    }

    /// Stops the driver's entry `index`, unless it has already left.
    pub fn stop(&mut self, now: u64, index: usize) {
        if let Some(index) = index.checked_sub(self.reports.len()) {
            self.slots[index].stop = Some(now);
        }
    }

    /// When the oldest entry will leave.
    pub fn leaves_at(&self) -> Option<u64> {
        let slot = self.slots.front()?;
        let runs = match slot.stop {
            _ if slot.follows && self.last == Outcome::Again => 0,
            Some(asked) => {
                let ran = asked.saturating_sub(self.started);
                ran.next_multiple_of(self.preempt.step()).min(slot.needs)
            }
            None => slot.needs,
        };
        Some(self.started + runs)
    }

    /// The oldest entry leaves.
    pub fn leave(&mut self, now: u64) {
        let slot = self.slots.pop_front().unwrap();
        let used = now - std::mem::replace(&mut self.started, now);
        self.last = if used == slot.needs {
            Outcome::Finished
        } else {
            Outcome::Again
        };
        self.reports.push_back((used, self.last));
    }

    /// Every entry leaves at once.
    pub fn reset(&mut self, now: u64) {
        while !self.slots.is_empty() {
            self.leave(now);
        }
    }
}
