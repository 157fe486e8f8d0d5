// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The scheduling policy: which context sits in each engine's two slots, and for how long.
//!
//! A [`Scheduler`] serves the engines of one kind. It has no clock, lock or allocator, and it
//! cannot panic. Its caller reports what happened, and then carries out what
//! [`poll`](Scheduler::poll) answers until that is [`Action::Wait`]. Times are in nanoseconds, on
//! any clock that does not go back. Documentation/scheduling.rst explains the policy, and the
//! glossary in Documentation/architecture.rst defines its words.
//!
//! ```
//! use vnpu_sched::{Action, ClientRecord, ContextRecord, Outcome, Priority, Scheduler, Stops};
//!
//! let clients = vec![ClientRecord::default()];
//! let contexts = vec![ContextRecord::default()];
//! let mut scheduler = Scheduler::new(1, Stops::Prompt, clients, contexts);
//! let client = scheduler.add_client()?;
//! let context = scheduler.add_context(client, Priority::Normal, "the caller's own data")?;
//!
//! scheduler.set_ready(0, context, 1);
//! assert_eq!(scheduler.poll(0), Action::Run { engine: 0, context, follows: false });
//! assert_eq!(scheduler.poll(0), Action::Wait { until: None });
//! assert_eq!(scheduler.retire(900, 0, 850, Outcome::Finished), Some(context));
//! # Ok::<(), vnpu_sched::Error>(())
//! ```

#![cfg_attr(not(any(test, MODULE)), no_std)]
#![forbid(unsafe_code)]
#![cfg_attr(
    not(test),
    deny(
        clippy::arithmetic_side_effects,
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::unwrap_used
    )
)]

mod engine;
mod heap;
mod ledger;
mod levels;
mod policy;
mod scheduler;
mod table;

pub use ledger::{ClientRecord, ContextRecord};
pub use scheduler::Scheduler;

/// The most engines that one scheduler serves.
pub const MAX_ENGINES: usize = 8;

/// The time slice: how long an entry runs before it must yield to a context of the same priority.
/// [`Scheduler::set_quantum`] changes it.
pub const DEFAULT_QUANTUM: u64 = 10_000_000;
/// The shortest quantum. Below it an engine would do little but switch.
pub const MIN_QUANTUM: u64 = 100_000;
/// The longest quantum.
pub const MAX_QUANTUM: u64 = 10_000_000_000;

/// A priority with work to do earns 1 ns of engine time for this many used by higher ones.
pub const SHARE_DIVISOR: u64 = 32;

/// How urgent a context's work is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Background work.
    Low,
    /// What a context has unless it asks for another.
    #[default]
    Normal,
    /// Work that someone is waiting for.
    High,
    /// Work with a deadline.
    Realtime,
}

impl Priority {
    /// Every priority, lowest first.
    pub const ALL: [Self; 4] = [Self::Low, Self::Normal, Self::High, Self::Realtime];
}

/// How soon the chip obeys a request to stop a running entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stops {
    /// Within a tile: `preempt=tile`.
    Prompt,
    /// Only at the end of a command or of the job: `preempt=command` and `preempt=packet`.
    Slow,
}

/// Names a client: the unit that engine time is first shared between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientId(u32);

/// Names a context. The name is given out again after the context is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ContextId(u32);

impl ContextId {
    /// The context's place in the table of [`ContextRecord`]s.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What became of the job in an entry that left its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It completed or failed, and no longer counts as ready.
    Finished,
    /// It was preempted or never started, and is still its context's oldest ready job.
    Again,
}

/// What the caller must do next. The scheduler assumes that the caller does it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Action {
    /// Put a job in an engine's next free slot.
    Run {
        /// The engine, counted within its kind.
        engine: usize,
        /// Whose job.
        context: ContextId,
        /// False for the context's oldest unfinished job. True for the one after it, when the
        /// oldest is in this engine's first slot; it must not start unless that one finishes.
        follows: bool,
    },
    /// Ask for entries to be stopped. No entry is named twice.
    Stop {
        /// The engine, counted within its kind.
        engine: usize,
        /// Stop the oldest entry that has not been retired.
        first: bool,
        /// Stop the entry behind it.
        second: bool,
    },
    /// Do nothing until there is an event to report, or until the time `until`.
    Wait {
        /// When to poll again. Polling earlier does no harm.
        until: Option<u64>,
    },
}

/// Why a client or a context could not be added or removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The table has no vacant record.
    Full,
    /// The client still has a context, or the context still has an entry in a slot.
    Busy,
    /// There is no such client or context.
    Unknown,
}
