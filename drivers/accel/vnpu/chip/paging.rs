// SPDX-License-Identifier: GPL-2.0

//! The paging engine, which copies and clears memory for the driver. No client can reach it, so
//! paging never waits for a client's job.

use super::engine::{Ending, Engine, Health};
use crate::clock::{Span, Time};
use kernel::{device::Device, prelude::*, sync::aref::ARef};
use vnpu_hw::slot::Slot;

/// How long one entry may take. It may have to clear all of local memory.
const TIMEOUT: Span = Span::from_secs(60);

/// How far one batch of moves has come.
#[derive(Clone, Copy)]
enum Batch {
    None,
    /// It starts as soon as the chip takes work.
    Waiting(Slot),
    Running(Slot),
    /// It has hung, and fails once a reset has stopped it.
    Condemned,
    Ended(Result),
}

/// Runs one batch of moves at a time.
///
/// # Invariants
///
/// The engine has one entry if the batch is running or condemned, and otherwise none.
pub(super) struct Pager {
    parent: ARef<Device>,
    engine: Engine<()>,
    batch: Batch,
}

impl Pager {
    pub(super) fn new(parent: &Device, engine: Engine<()>) -> Self {
        Self {
            parent: parent.into(),
            engine,
            batch: Batch::None,
        }
    }

    pub(super) fn engine(&self) -> &Engine<()> {
        &self.engine
    }

    pub(super) fn engine_mut(&mut self) -> &mut Engine<()> {
        &mut self.engine
    }

    pub(super) fn queue(&mut self, slot: Slot) {
        self.batch = Batch::Waiting(slot);
    }

    pub(super) fn is_waiting(&self) -> bool {
        matches!(self.batch, Batch::Waiting(_))
    }

    /// Puts the batch that is waiting in a slot.
    pub(super) fn start(&mut self, now: Time) {
        if let Batch::Waiting(slot) = self.batch {
            self.engine.push(now, (), &slot);
            self.batch = Batch::Running(slot);
            let job = trace::Job::of_driver(&self.parent);
            trace::run::fire(&job, self.engine.index().0.into(), c"paging");
        }
    }

    /// Fails the batch that is waiting.
    pub(super) fn refuse(&mut self, error: Error) {
        self.batch = Batch::Ended(Err(error));
    }

    /// Takes the batch out of its slot, if it has ended.
    #[inline]
    pub(super) fn collect(&mut self, now: Time) {
        let Some(ended) = self.engine.take_ended(now) else {
            return;
        };
        let job = trace::Job::of_driver(&self.parent);
        let index = self.engine.index().0.into();
        trace::retire::fire(&job, index, ended.ending.name(), ended.used.as_nanos());
        self.batch = match (self.batch, ended.ending) {
            (Batch::Running(_), Ending::Done(_)) => Batch::Ended(Ok(())),
            // No move writes what another reads, so a batch that a reset cut short can be repeated.
            (Batch::Running(slot), Ending::Skipped | Ending::Lost { .. }) => Batch::Waiting(slot),
            _ => Batch::Ended(Err(EIO)),
        };
    }

    pub(super) fn take_result(&mut self) -> Option<Result> {
        let Batch::Ended(result) = self.batch else {
            return None;
        };
        self.batch = Batch::None;
        Some(result)
    }

    pub(super) fn is_overdue(&self, now: Time) -> bool {
        !self.engine.is_idle() && now.has_reached(self.engine.since().after(TIMEOUT))
    }

    /// Gives up on the running batch. The caller resets the chip.
    pub(super) fn condemn(&mut self) {
        self.batch = Batch::Condemned;
        self.engine.set_health(Health::Broken);
    }
}
