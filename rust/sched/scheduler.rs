// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the caller tells the scheduler. What the scheduler answers is in `policy`.

use core::ops::DerefMut;

use crate::{
    engine::{Engine, Entry, Stop},
    heap::ROUND,
    ledger::{Client, Ledger},
    ClientId, ClientRecord, ContextId, ContextRecord, Error, Outcome, Priority, Stops, MAX_ENGINES,
    MAX_QUANTUM, MIN_QUANTUM,
};

/// The least that a finished job is charged, so that empty jobs cannot hold an engine for free.
const MIN_CHARGE: u64 = 1_000;

/// The cap on one sample of the turnaround, so that a pause of the machine cannot inflate the
/// average. A job that runs for longer than this gives no sample.
const MAX_TURNAROUND: u64 = 1_000_000;

/// About how many jobs the turnaround is averaged over.
const TURNAROUND_JOBS: u64 = 32;

/// The most that one report can charge, about 18 minutes. The device is not trusted to be sensible.
const MAX_CHARGE: u64 = 1 << 40;

/// Shares the engines of one kind between clients.
///
/// `C` and `X` own the slices that clients and contexts are kept in: a `Vec`, a `KVec` or a
/// mutable reference. Reports about an unknown context or engine are ignored. After any report,
/// call [`poll`](Self::poll).
pub struct Scheduler<C, X> {
    pub(crate) ledger: Ledger<C, X>,
    pub(crate) engines: Engines,
    pub(crate) stops: Stops,
    /// How much longer a short job holds an engine than the engine reports: the doorbell, the
    /// interrupt and the caller's own work. No job is charged less. It is one average for all
    /// clients, so that none pays for a delay that happened to strike its job.
    turnaround: u64,
}

pub(crate) struct Engines {
    all: [Engine; MAX_ENGINES],
    count: usize,
}

impl Engines {
    #[inline]
    pub(crate) fn get(&self) -> &[Engine] {
        self.all.get(..self.count).unwrap_or_default()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut [Engine] {
        self.all.get_mut(..self.count).unwrap_or_default()
    }
}

impl<T: 'static, C, X> Scheduler<C, X>
where
    C: DerefMut<Target = [ClientRecord]>,
    X: DerefMut<Target = [ContextRecord<T>]>,
{
    /// Makes a scheduler for up to [`MAX_ENGINES`] engines, all online. The tables may be empty.
    pub fn new(engines: usize, stops: Stops, clients: C, contexts: X) -> Self {
        let engine = Engine {
            online: true,
            ..Engine::default()
        };
        Self {
            ledger: Ledger::new(clients, contexts),
            engines: Engines {
                all: [engine; MAX_ENGINES],
                count: engines.min(MAX_ENGINES),
            },
            stops,
            turnaround: 0,
        }
    }

    /// If no client can be added, the length of table to pass to [`Self::grow_clients`].
    pub fn clients_wanted(&self) -> Option<usize> {
        self.ledger.clients.wanted()
    }

    /// If no context can be added, the length of table to pass to [`Self::grow_contexts`].
    pub fn contexts_wanted(&self) -> Option<usize> {
        self.ledger.contexts.wanted()
    }

    /// Moves the clients into `table` if it is longer, and returns the table that is left over.
    /// So the caller can allocate the one and free the other without holding its lock.
    pub fn grow_clients(&mut self, table: C) -> C {
        self.ledger.clients.grow(table)
    }

    /// As [`Self::grow_clients`], for the contexts.
    pub fn grow_contexts(&mut self, table: X) -> X {
        self.ledger.contexts.grow(table)
    }

    /// Adds a client with no contexts.
    pub fn add_client(&mut self) -> Result<ClientId, Error> {
        let id = self.ledger.clients.insert(Client::default());
        id.map(ClientId).ok_or(Error::Full)
    }

    /// Removes a client whose contexts have all been removed.
    pub fn remove_client(&mut self, client: ClientId) -> Result<(), Error> {
        self.ledger.remove_client(client.0)
    }

    /// Adds a context with no ready job, and keeps `data` for it.
    pub fn add_context(
        &mut self,
        client: ClientId,
        priority: Priority,
        data: T,
    ) -> Result<ContextId, Error> {
        self.ledger
            .add_context(client.0, priority, data)
            .map(ContextId)
    }

    /// Removes a context that has no entry in a slot, and returns its data.
    pub fn remove_context(&mut self, context: ContextId) -> Result<T, Error> {
        self.ledger.remove_context(context.0)
    }

    /// The data that a context was added with.
    pub fn data(&self, context: ContextId) -> Option<&T> {
        Some(&self.ledger.contexts.get(context.0)?.data)
    }

    /// The data that a context was added with, to change.
    pub fn data_mut(&mut self, context: ContextId) -> Option<&mut T> {
        Some(&mut self.ledger.contexts.get_mut(context.0)?.data)
    }

    /// The first context, or the one that follows `after`, which may since have been removed. So a
    /// walk over all contexts can change the scheduler between its steps.
    pub fn next_context(&self, after: Option<ContextId>) -> Option<ContextId> {
        let start = after.map_or(0, |after| after.0.saturating_add(1));
        self.ledger.contexts.first_from(start).map(ContextId)
    }

    /// The contexts in an engine's first and second slot.
    pub fn slots(&self, engine: usize) -> [Option<ContextId>; 2] {
        let engine = self.engines.get().get(engine).copied().unwrap_or_default();
        [engine.first, engine.second].map(|slot| slot.map(|entry| ContextId(entry.context)))
    }

    /// Sets how many of a context's oldest unfinished jobs may run, those in slots included.
    ///
    /// The count falls by itself as jobs finish. Entries beyond it are stopped, so zero takes a
    /// context off the engines: to ban it, to close it, or while it waits for a page.
    pub fn set_ready(&mut self, now: u64, context: ContextId, jobs: u32) {
        let Some(record) = self.ledger.contexts.get(context.0) else {
            return;
        };
        let entries = record.entries;
        if record.ready == 0 && jobs > 0 {
            self.catch_up(now);
        }
        self.ledger.update(context.0, jobs, entries);
        if jobs < u32::from(entries) {
            entries_of(&mut self.engines, context)
                .skip(jobs as usize)
                .for_each(Entry::want_stop);
        }
    }

    /// Sets a context's effective priority: its own, or one that is lent to it.
    pub fn set_priority(&mut self, now: u64, context: ContextId, priority: Priority) {
        let record = self.ledger.contexts.get(context.0);
        if record.is_none_or(|record| record.priority == priority) {
            return;
        }
        self.catch_up(now);
        // Refund the advance charges before the priority changes. Otherwise a charge that was made
        // at the old priority would later be refunded at the new one. Time that has really been
        // used stays charged to the old priority.
        for entry in entries_of(&mut self.engines, context) {
            self.ledger.charge(entry, entry.counted);
            entry.priority = priority;
            entry.owed = false;
        }
        self.ledger.set_priority(context.0, priority);
    }

    /// Reports that an engine's oldest entry left its slot after `used` of engine time, and
    /// returns its context.
    pub fn retire(
        &mut self,
        now: u64,
        engine: usize,
        used: u64,
        outcome: Outcome,
    ) -> Option<ContextId> {
        let engine = self.engines.get_mut().get_mut(engine)?;
        let uncontested = engine.runner().is_some() && engine.guest().is_none();
        let held = now.saturating_sub(engine.started);
        let mut entry = engine.pop(now)?;
        if outcome == Outcome::Finished && used < MAX_TURNAROUND {
            let latest = held.saturating_sub(used).min(MAX_TURNAROUND);
            let earlier = self.turnaround.saturating_mul(TURNAROUND_JOBS - 1);
            self.turnaround = earlier.saturating_add(latest) / TURNAROUND_JOBS;
        }
        let used = match outcome {
            Outcome::Finished => used.max(self.turnaround).clamp(MIN_CHARGE, MAX_CHARGE),
            Outcome::Again => used.min(MAX_CHARGE),
        };
        let charge = self.ledger.spread(entry.context, used, self.turnaround);
        (self.ledger).settle(&mut entry, used, charge.unwrap_or(used), uncontested);

        let context = self.ledger.contexts.get_mut(entry.context)?;
        let mut ready = context.ready;
        context.progress = context.progress.saturating_add(used);
        match (outcome, &mut engine.first) {
            (Outcome::Finished, _) => {
                ready = ready.saturating_sub(1);
                context.length = core::mem::take(&mut context.progress);
            }
            // The chip skips the context's next job by itself when the one before it has not
            // finished, so the caller need not be told to stop it.
            (Outcome::Again, Some(next)) if next.context == entry.context => {
                next.stop = Stop::Asked;
            }
            (Outcome::Again, _) => {}
        }
        let entries = context.entries.saturating_sub(1);
        self.ledger.update(entry.context, ready, entries);
        Some(ContextId(entry.context))
    }

    /// Takes an engine out of service, or puts it back.
    ///
    /// An offline engine is given nothing, and its entries are stopped. Each must still be
    /// [retired](Self::retire), whether the chip returns it or a reset wipes it out.
    pub fn set_online(&mut self, engine: usize, online: bool) {
        if let Some(engine) = self.engines.get_mut().get_mut(engine) {
            engine.online = online;
            if !online {
                engine.entries_mut().for_each(Entry::want_stop);
            }
        }
    }

    /// The time slice: how long an entry runs before it must yield to a context of the same
    /// priority.
    pub fn quantum(&self) -> u64 {
        self.ledger.quantum
    }

    /// Sets the quantum, within [`MIN_QUANTUM`] and [`MAX_QUANTUM`]. Running entries obey it too.
    pub fn set_quantum(&mut self, quantum: u64) {
        self.ledger.quantum = quantum.clamp(MIN_QUANTUM, MAX_QUANTUM);
    }

    /// Charges the running entries that have used more than their estimate. No timer runs while no
    /// context waits, so the floors may be out of date. A context that joined at such a floor would
    /// get credit for all the time that a long job had run before it arrived.
    fn catch_up(&mut self, now: u64) {
        for engine in self.engines.get_mut() {
            let uncontested = engine.guest().is_none();
            let elapsed = now.saturating_sub(engine.started);
            match &mut engine.first {
                Some(first) if !first.is_stopping() && elapsed > first.paid.max(ROUND) => {
                    self.ledger.settle(first, elapsed, elapsed, uncontested);
                }
                _ => {}
            }
        }
    }
}

/// A context's entries, oldest first.
fn entries_of(engines: &mut Engines, context: ContextId) -> impl Iterator<Item = &mut Entry> {
    let entries = engines.get_mut().iter_mut().flat_map(Engine::entries_mut);
    entries.filter(move |entry| entry.context == context.0)
}
