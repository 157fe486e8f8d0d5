// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The engine time that each client and context has used, which decides who runs next.
//!
//! Each priority has a heap of its clients, and each client has a heap of its contexts of that
//! priority. Both are ordered by usage. A context is in its heap while it is *waiting*: it has a
//! ready job and no entry in a slot. A client is in its heap while it has a waiting context.

use core::ops::DerefMut;

use crate::{
    engine::{Entry, Stop},
    heap::{Heap, Node, Nodes, ROUND},
    levels::{ByPriority, Levels},
    table::{Record, Table},
    Error, Priority, DEFAULT_QUANTUM,
};

/// A context whose last entry was shorter than this is taken to run short jobs.
const SHORT_JOB: u64 = 1_000_000;

/// The most of a client's engine time that may be left to charge later.
const MAX_ARREARS: u64 = 4 * DEFAULT_QUANTUM;

/// Arrears are paid off by adding to each charge that charge divided by this.
const INSTALMENT_DIVISOR: u64 = 4;

/// Room for one client. The caller supplies these, made by `default()`.
pub type ClientRecord = Record<Client>;

/// Room for one context and the caller's `T` for it. The caller supplies these, made by
/// `default()`.
pub type ContextRecord<T> = Record<Context<T>>;

#[derive(Default)]
pub struct Client {
    accounts: ByPriority<Account>,
    contexts: u32,
}

/// A client's usage, and its waiting contexts, at one priority.
#[derive(Default)]
struct Account {
    node: Node,
    waiting: Heap,
    /// Engine time that has been used and not charged yet. See [`Ledger::spread`].
    arrears: u64,
}

pub struct Context<T> {
    node: Node,
    client: u32,
    pub(crate) priority: Priority,
    /// Unfinished jobs that may run, those in slots included.
    pub(crate) ready: u32,
    /// Entries in slots, all on one engine.
    pub(crate) entries: u8,
    /// The engine time of the oldest job's earlier entries.
    pub(crate) progress: u64,
    /// An estimate of a job's engine time: that of the last finished job, or that of the current
    /// one if it has already run for longer.
    pub(crate) length: u64,
    /// The engine time of its last entry that ran.
    last: u64,
    pub(crate) data: T,
}

impl<T> Context<T> {
    fn is_waiting(&self) -> bool {
        self.ready > 0 && self.entries == 0
    }
}

impl<T: 'static, X: DerefMut<Target = [ContextRecord<T>]>> Nodes for Table<X> {
    fn node(&mut self, id: u32) -> Option<&mut Node> {
        Some(&mut self.get_mut(id)?.node)
    }
}

/// The clients' accounts at one priority.
struct Accounts<'a, C>(&'a mut Table<C>, Priority);

impl<C: DerefMut<Target = [ClientRecord]>> Nodes for Accounts<'_, C> {
    fn node(&mut self, id: u32) -> Option<&mut Node> {
        Some(&mut self.0.get_mut(id)?.accounts[self.1].node)
    }
}

/// Methods that return `Option<()>` do nothing, and return `None`, for an unknown context.
pub(crate) struct Ledger<C, X> {
    pub(crate) clients: Table<C>,
    pub(crate) contexts: Table<X>,
    pub(crate) levels: Levels,
    pub(crate) quantum: u64,
}

impl<T: 'static, C, X> Ledger<C, X>
where
    C: DerefMut<Target = [ClientRecord]>,
    X: DerefMut<Target = [ContextRecord<T>]>,
{
    pub(crate) fn new(clients: C, contexts: X) -> Self {
        Self {
            clients: Table::new(clients),
            contexts: Table::new(contexts),
            levels: Levels::default(),
            quantum: DEFAULT_QUANTUM,
        }
    }

    pub(crate) fn remove_client(&mut self, id: u32) -> Result<(), Error> {
        if self.clients.get(id).ok_or(Error::Unknown)?.contexts > 0 {
            return Err(Error::Busy);
        }
        self.clients.remove(id);
        Ok(())
    }

    pub(crate) fn add_context(
        &mut self,
        client: u32,
        priority: Priority,
        data: T,
    ) -> Result<u32, Error> {
        let owner = self.clients.get_mut(client).ok_or(Error::Unknown)?;
        let context = Context {
            node: Node::default(),
            client,
            priority,
            ready: 0,
            entries: 0,
            progress: 0,
            length: 0,
            last: 0,
            data,
        };
        let id = self.contexts.insert(context).ok_or(Error::Full)?;
        owner.contexts = owner.contexts.saturating_add(1);
        let level = &mut self.levels[priority];
        level.members = level.members.saturating_add(1);
        Ok(id)
    }

    pub(crate) fn remove_context(&mut self, id: u32) -> Result<T, Error> {
        if self.contexts.get(id).ok_or(Error::Unknown)?.entries > 0 {
            return Err(Error::Busy);
        }
        self.update(id, 0, 0);
        let context = self.contexts.remove(id).ok_or(Error::Unknown)?;
        if let Some(owner) = self.clients.get_mut(context.client) {
            owner.contexts = owner.contexts.saturating_sub(1);
        }
        let level = &mut self.levels[context.priority];
        level.members = level.members.saturating_sub(1);
        Ok(context.data)
    }

    /// Sets a context's counts of ready jobs and of entries. If it starts or stops waiting as a
    /// result, it is added to its heap or removed from it.
    #[inline]
    pub(crate) fn update(&mut self, id: u32, ready: u32, entries: u8) -> Option<()> {
        let context = self.contexts.get_mut(id)?;
        let (client, priority) = (context.client, context.priority);
        match (context.ready, ready) {
            (0, 1..) => self.levels.activate(priority),
            (1.., 0) => self.levels.deactivate(priority),
            _ => {}
        }
        let was_waiting = context.is_waiting();
        context.ready = ready;
        context.entries = entries;
        match (was_waiting, context.is_waiting()) {
            (false, true) => self.enqueue(id, client, priority),
            (true, false) => self.dequeue(id, client, priority),
            _ => Some(()),
        }
    }

    fn enqueue(&mut self, id: u32, client: u32, priority: Priority) -> Option<()> {
        let siblings = &mut self.clients.get_mut(client)?.accounts[priority].waiting;
        let is_first = siblings.is_empty();
        siblings.join(&mut self.contexts, id, self.quantum);
        if is_first {
            let accounts = &mut Accounts(&mut self.clients, priority);
            let heap = &mut self.levels[priority].clients;
            heap.join(accounts, client, self.quantum);
        }
        self.levels.add_waiter(priority);
        Some(())
    }

    fn dequeue(&mut self, id: u32, client: u32, priority: Priority) -> Option<()> {
        let siblings = &mut self.clients.get_mut(client)?.accounts[priority].waiting;
        siblings.remove(&mut self.contexts, id);
        if siblings.is_empty() {
            let accounts = &mut Accounts(&mut self.clients, priority);
            self.levels[priority].clients.remove(accounts, client);
        }
        self.levels.remove_waiter(priority);
        Some(())
    }

    /// Moves a context to another priority. Usage at different priorities is not comparable, so the
    /// context starts at the floor of its client's heap there.
    pub(crate) fn set_priority(&mut self, id: u32, priority: Priority) -> Option<()> {
        let &Context { ready, entries, .. } = self.contexts.get(id)?;
        self.update(id, 0, entries);
        let context = self.contexts.get_mut(id)?;
        let old = &mut self.levels[context.priority];
        old.members = old.members.saturating_sub(1);
        let new = &mut self.levels[priority];
        new.members = new.members.saturating_add(1);
        context.priority = priority;
        let account = &mut self.clients.get_mut(context.client)?.accounts[priority];
        context.node.usage = account.waiting.floor();
        if account.waiting.is_empty() {
            // `Heap::join` keeps a client's usage near the floor, but a context that is in a slot
            // does not join a heap. So raise the usage here, or the client could get unlimited
            // credit.
            account.node.usage = account.node.usage.max(new.clients.floor());
        }
        self.update(id, ready, entries)
    }

    /// The waiting context that should run next at `priority`.
    pub(crate) fn head(&self, priority: Priority) -> Option<u32> {
        let client = self.clients.get(self.levels[priority].clients.head())?;
        Some(client.accounts[priority].waiting.head())
    }

    /// Whether context `a` has a better claim to an engine than `b`. The higher rank wins, then the
    /// client with less usage, and within one client the context with less usage.
    pub(crate) fn precedes(&self, a: u32, b: u32) -> bool {
        let (Some(a), Some(b)) = (self.contexts.get(a), self.contexts.get(b)) else {
            return false;
        };
        if a.priority != b.priority {
            return self.levels.rank(a.priority) > self.levels.rank(b.priority);
        }
        if a.client == b.client {
            return a.node.round() < b.node.round();
        }
        let round = |client| Some(self.clients.get(client)?.accounts[a.priority].node.round());
        round(a.client) < round(b.client)
    }

    /// Makes an entry for a context's next job, and charges the time that it is likely to use. If
    /// time were charged only afterwards, one client could take every free slot before its usage
    /// rose.
    pub(crate) fn open(&mut self, id: u32) -> Option<Entry> {
        let context = self.contexts.get_mut(id)?;
        let estimate = context.length.min(self.quantum);
        let mut entry = Entry {
            context: id,
            priority: context.priority,
            stop: Stop::No,
            owed: self.levels.is_owed(context.priority),
            paid: 0,
            counted: 0,
        };
        if context.entries == 0 {
            let ready = context.ready;
            self.update(id, ready, 1);
            self.advance(id);
        } else {
            context.entries = 2;
        }
        if estimate >= ROUND {
            self.charge(&mut entry, estimate);
        }
        Some(entry)
    }

    /// What to charge now for an entry of context `id` that has used `time`, where no job takes less
    /// than `least`.
    ///
    /// A short job now and then takes a hundred times as long, because the thread that runs the
    /// engine lost its processor. Charged at once, that would keep the client waiting while every
    /// other ran a hundred jobs. So the excess is spread over its later jobs.
    #[inline]
    pub(crate) fn spread(&mut self, id: u32, time: u64, least: u64) -> Option<u64> {
        let context = self.contexts.get_mut(id).filter(|_| time > 0)?;
        let usual = match core::mem::replace(&mut context.last, time) {
            last @ ..SHORT_JOB => time.min(last.max(least).saturating_mul(2)),
            _ => time,
        };
        let account = &mut self.clients.get_mut(context.client)?.accounts[context.priority];
        let due = account.arrears.saturating_add(time);
        let instalment = usual.saturating_add(usual / INSTALMENT_DIVISOR);
        account.arrears = due.saturating_sub(instalment).min(MAX_ARREARS);
        Some(due.saturating_sub(account.arrears))
    }

    /// Makes `total` the whole charge for `entry`, by a further charge or a refund.
    #[inline]
    pub(crate) fn charge(&mut self, entry: &mut Entry, total: u64) -> Option<()> {
        let paid = core::mem::replace(&mut entry.paid, total);
        let correct = |usage: u64| usage.saturating_add(total).saturating_sub(paid);
        let context = self.contexts.get_mut(entry.context)?;
        context.node.usage = correct(context.node.usage);

        let (client, priority) = (context.client, context.priority);
        let account = &mut self.clients.get_mut(client)?.accounts[priority];
        let round = account.node.round();
        account.node.usage = correct(account.node.usage);
        if !account.waiting.is_empty() && account.node.round() != round {
            let heap = &mut self.levels[priority].clients;
            let accounts = &mut Accounts(&mut self.clients, priority);
            heap.remove(accounts, client);
            heap.insert(accounts, client);
        }
        Some(())
    }

    /// Records that `entry` has used `time` in all, and makes `charge` its whole charge.
    ///
    /// `uncontested` means that the entry had no guest behind it and was not being stopped. Only
    /// then are the floors raised, since otherwise a context with less usage may have been held up.
    #[inline]
    pub(crate) fn settle(&mut self, entry: &mut Entry, time: u64, charge: u64, uncontested: bool) {
        self.charge(entry, charge);
        let fresh = time.saturating_sub(entry.counted);
        entry.counted = entry.counted.max(time);
        self.levels
            .spend(entry.priority, fresh, entry.owed, self.quantum);
        if let Some(context) = self.contexts.get_mut(entry.context) {
            context.length = context.length.max(context.progress.saturating_add(time));
            let turn = time.min(self.quantum);
            self.levels[context.priority].clients.observe(fresh, turn);
            if let Some(client) = self.clients.get_mut(context.client) {
                let siblings = &mut client.accounts[context.priority].waiting;
                siblings.observe(fresh, turn);
            }
        }
        if uncontested {
            self.advance(entry.context);
        }
    }

    /// Raises the floors of both heaps to the usage of a context that is running in its proper
    /// turn, and to that of its client.
    #[inline]
    fn advance(&mut self, id: u32) -> Option<()> {
        let context = self.contexts.get(id)?;
        let (priority, usage) = (context.priority, context.node.usage);
        let account = &mut self.clients.get_mut(context.client)?.accounts[priority];
        account.waiting.advance(&mut self.contexts, usage);
        let usage = account.node.usage;
        let accounts = &mut Accounts(&mut self.clients, priority);
        self.levels[priority].clients.advance(accounts, usage);
        Some(())
    }
}
