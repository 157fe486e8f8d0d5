// SPDX-License-Identifier: GPL-2.0

//! The scheduling policy of one kind of engine, in the driver's types.
//!
//! `vnpu_sched` makes the decisions: it is told which contexts have work, and answers with what
//! to run and what to stop. Documentation/scheduling.rst explains how it decides.

use crate::{
    chip::Kind,
    clock::{Deadline, Span, Time},
};
use kernel::prelude::*;
use vnpu_hw::{
    regs::EngineIndex,
    settings::{Preempt, Settings},
    slot::SLOTS,
};
use vnpu_sched::{
    Action, ClientId, ClientRecord, ContextId, ContextRecord, Outcome, Priority, Scheduler, Stops,
};

/// Names something that a policy schedules. The name is reused after that has been removed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ContextKey {
    pub(super) kind: Kind,
    id: ContextId,
}

/// What the policy wants done. It takes each order as carried out.
pub(super) enum Order {
    /// Put the context's oldest job in the engine's next slot, or with `follows` the job after it.
    Run {
        engine: EngineIndex,
        context: ContextKey,
        follows: bool,
    },
    /// Stop the entries at these positions, of which the first is the oldest.
    Stop {
        engine: EngineIndex,
        positions: [bool; SLOTS],
    },
}

/// The lengths that a policy's tables must grow to. Zero stands for a table that has room.
pub(super) struct Shortage {
    clients: usize,
    contexts: usize,
}

/// Storage for a policy, which cannot allocate for itself.
pub(super) struct Tables<T> {
    clients: KVVec<ClientRecord>,
    contexts: KVVec<ContextRecord<T>>,
}

impl<T> Default for Tables<T> {
    fn default() -> Self {
        Self {
            clients: KVVec::new(),
            contexts: KVVec::new(),
        }
    }
}

impl<T> Tables<T> {
    pub(super) fn new(shortage: Shortage) -> Result<Self> {
        Ok(Self {
            clients: vacant_table(shortage.clients)?,
            contexts: vacant_table(shortage.contexts)?,
        })
    }
}

fn vacant_table<R: Default>(len: usize) -> Result<KVVec<R>> {
    let mut table = KVVec::with_capacity(len, GFP_KERNEL)?;
    for _ in 0..len {
        table.push(R::default(), GFP_KERNEL)?;
    }
    Ok(table)
}

type Inner<T> = Scheduler<KVVec<ClientRecord>, KVVec<ContextRecord<T>>>;

/// A policy that keeps a `T` for each of its contexts.
///
/// # Invariants
///
/// The policy has no order to give before `due`. So each method that tells it anything sets `due`
/// to the past.
pub(super) struct Policy<T> {
    inner: KBox<Inner<T>>,
    kind: Kind,
    /// The chip's index of the engine that `inner` calls 0.
    first_engine: u8,
    due: Deadline,
}

impl<T: 'static> Policy<T> {
    pub(super) fn new(kind: Kind, settings: &Settings) -> Result<Self> {
        let stops = match settings.preempt {
            Preempt::Tile => Stops::Prompt,
            Preempt::Command | Preempt::Packet => Stops::Slow,
        };
        let engines = kind.engines(settings);
        let inner = Scheduler::new(engines.len(), stops, KVVec::new(), KVVec::new());
        Ok(Self {
            inner: KBox::new(inner, GFP_KERNEL)?,
            kind,
            first_engine: engines.start,
            due: Deadline::PAST,
        })
    }

    /// The inner policy, for a change that may lead to a new order.
    fn inform(&mut self) -> &mut Inner<T> {
        self.due = Deadline::PAST;
        &mut self.inner
    }

    fn key(&self, id: ContextId) -> ContextKey {
        let kind = self.kind;
        ContextKey { kind, id }
    }

    fn position_of(&self, engine: EngineIndex) -> usize {
        engine.0.wrapping_sub(self.first_engine).into()
    }

    fn engine_at(&self, position: usize) -> EngineIndex {
        EngineIndex(self.first_engine.wrapping_add(position as u8))
    }

    /// Succeeds if both a client and a context can be added.
    pub(super) fn check_room(&self) -> Result<(), Shortage> {
        match (self.inner.clients_wanted(), self.inner.contexts_wanted()) {
            (None, None) => Ok(()),
            (clients, contexts) => Err(Shortage {
                clients: clients.unwrap_or(0),
                contexts: contexts.unwrap_or(0),
            }),
        }
    }

    /// Moves into each of `tables` that is larger than its own, which it leaves there in exchange.
    pub(super) fn grow(&mut self, tables: &mut Tables<T>) {
        let Tables { clients, contexts } = core::mem::take(tables);
        tables.clients = self.inner.grow_clients(clients);
        tables.contexts = self.inner.grow_contexts(contexts);
    }

    pub(super) fn add_client(&mut self) -> Result<ClientId> {
        self.inform().add_client().map_err(|_| ENOSPC)
    }

    /// Fails if the client still has a context.
    pub(super) fn remove_client(&mut self, client: ClientId) -> Result {
        self.inform().remove_client(client).map_err(|_| EBUSY)
    }

    pub(super) fn add(
        &mut self,
        client: ClientId,
        priority: Priority,
        data: T,
    ) -> Result<ContextKey> {
        let id = self.inform().add_context(client, priority, data);
        Ok(self.key(id.map_err(|_| ENOSPC)?))
    }

    /// Fails if the context still has an entry in a slot.
    pub(super) fn remove(&mut self, context: ContextKey) -> Result<T> {
        self.inform().remove_context(context.id).map_err(|_| EBUSY)
    }

    pub(super) fn get(&self, context: ContextKey) -> Option<&T> {
        self.inner.data(context.id)
    }

    pub(super) fn get_mut(&mut self, context: ContextKey) -> Option<&mut T> {
        self.inner.data_mut(context.id)
    }

    /// The first context, or the one after `last`.
    pub(super) fn next(&self, last: Option<ContextKey>) -> Option<ContextKey> {
        let id = self.inner.next_context(last.map(|last| last.id))?;
        Some(self.key(id))
    }

    /// Sets how many of a context's oldest jobs may run. Zero takes it off the engines.
    pub(super) fn set_ready(&mut self, now: Time, context: ContextKey, jobs: u32) {
        (self.inform()).set_ready(now.steady_nanos(), context.id, jobs);
    }

    pub(super) fn set_priority(&mut self, now: Time, context: ContextKey, priority: Priority) {
        (self.inform()).set_priority(now.steady_nanos(), context.id, priority);
    }

    /// An engine that is offline gets no entries, and those that it has are stopped.
    pub(super) fn set_online(&mut self, engine: EngineIndex, online: bool) {
        let position = self.position_of(engine);
        self.inform().set_online(position, online);
    }

    pub(super) fn set_quantum(&mut self, quantum: Span) {
        self.inform().set_quantum(quantum.as_nanos());
    }

    /// Reports that an engine's oldest entry has ended. Unless its job has `finished`, that job
    /// is still ready.
    pub(super) fn retire(&mut self, now: Time, engine: EngineIndex, used: Span, finished: bool) {
        let outcome = match finished {
            true => Outcome::Finished,
            false => Outcome::Again,
        };
        let position = self.position_of(engine);
        (self.inform()).retire(now.steady_nanos(), position, used.as_nanos(), outcome);
    }

    /// The next thing to do. After `None` there is nothing more until [`Policy::due`].
    #[inline]
    pub(super) fn next_order(&mut self, now: Time) -> Option<Order> {
        now.has_reached(self.due).then(|| self.poll(now))?
    }

    fn poll(&mut self, now: Time) -> Option<Order> {
        match self.inner.poll(now.steady_nanos()) {
            Action::Run {
                engine,
                context,
                follows,
            } => Some(Order::Run {
                engine: self.engine_at(engine),
                context: self.key(context),
                follows,
            }),
            Action::Stop {
                engine,
                first,
                second,
            } => Some(Order::Stop {
                engine: self.engine_at(engine),
                positions: [first, second],
            }),
            Action::Wait { until } => {
                self.due = until.map_or(Deadline::NEVER, Deadline::from_steady_nanos);
                None
            }
        }
    }

    /// When the policy may next have an order, if it is told nothing before that.
    pub(super) fn due(&self) -> Deadline {
        self.due
    }
}
