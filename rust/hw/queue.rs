// SPDX-License-Identifier: GPL-2.0 OR MIT

//! User queues: rings that a process fills, and that the chip runs with no help from the driver.
//!
//! The driver describes each queue in a [`Record`] of the chip's one [`Table`]. It puts a *run list*
//! in a slot: a set of records, of which there may be several only with `hw_sched=1`. The engine
//! runs their rings until it is asked to stop or none has anything to run.
//!
//! While a queue is in no run list, the chip's monitor watches its doorbell and interrupts. A chip
//! that cannot afford to poll sets [`DoorbellPage::asleep`] instead.

use crate::slot::{Site, Slot};
use core::mem::offset_of;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The user queues of one chip: one for each bit of a run list.
pub const MAX_QUEUES: usize = 64;
/// The most entries in a ring.
pub const MAX_RING_ENTRIES: u32 = 1 << 20;
/// The least time between an engine's interrupts for entries that nobody has named in
/// [`DoorbellPage::wake_at`], in nanoseconds. It bounds what one waiter costs the CPU.
pub const INTERRUPT_PERIOD: u64 = 2_000_000;

/// One element of a ring, in the queue's VM. It runs as a job does: the engine's cache is emptied
/// before it, and flushed after.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct RingEntry {
    /// The device address of the commands.
    pub commands: u64,
    /// Their size in bytes.
    pub size: u64,
}

/// The page through which a process and the chip talk. Index `n` is entry `n % entries` of the ring.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct DoorbellPage {
    /// The doorbell: the process stores how many entries it has ever put in the ring.
    pub put: u64,
    /// While the process keeps this above zero, entries that complete interrupt.
    pub waiters: u64,
    /// No entry interrupts before `get` reaches this. The one that makes it so, and one that empties
    /// the ring, interrupt at once. Any others share an interrupt in each [`INTERRUPT_PERIOD`].
    pub wake_at: u64,
    /// Keeps the two sides' words in different cache lines.
    pub reserved: [u64; 5],
    /// The chip stores how many entries are complete, with their results visible.
    pub get: u64,
    /// The chip stores 1 when it has stopped looking at `put`. The process reads this after storing
    /// `put` and a full barrier; if it is set, it clears it and has the driver wake the queue.
    pub asleep: u64,
}

codes! {
    /// What a queue is doing.
    QueueState {
        Ready = 1, "it may have something to run";
        Running = 2, "an engine has it, and its save area is out of date";
        Idle = 3, "its ring is empty";
        Blocked = 4, "it waits for a value in memory";
        Faulted = 5, "it waits for a page, until the driver makes it ready";
        Failed = 6, "it cannot go on";
    }
}

/// What the driver says of a queue. It changes only while the queue is in no run list.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Setup {
    /// As for a job, but `commands` is the ring's address and `size` the number of its entries.
    pub slot: Slot,
    /// The bus address of the [`DoorbellPage`].
    pub doorbell: u64,
    /// Differs from that of the record's last queue.
    pub serial: u64,
    /// Queues with the same number share one client's engine time.
    pub client: u64,
    /// From 0, the lowest, to 3.
    pub priority: u64,
}

/// What the chip says of a queue. It is zero at first.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Progress {
    /// The engine time that it has used, in nanoseconds.
    pub used: u64,
    /// The ring entries that it has completed.
    pub completed: u64,
    /// The [`Cause`](crate::slot::Cause) of its fault or failure.
    pub cause: u64,
    /// The address that the cause is about.
    pub address: u64,
    /// The address of the command at which it left the engine.
    pub command: u64,
    /// Not zero if `entry` has begun, and its state is in the save area.
    pub saved: u64,
    /// The ring entry that it is in.
    pub entry: RingEntry,
}

/// One queue.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Record {
    /// Written by the driver.
    pub setup: Setup,
    /// Written by the chip, before `state`.
    pub progress: Progress,
    /// A [`QueueState`].
    pub state: u64,
    /// The thread that has faulted or failed. The chip writes it before the state.
    pub site: Site,
    /// Makes the size a power of two, so that no record lies across pages.
    pub reserved: [u64; 9],
}

/// All of a chip's user queues, in system memory at a multiple of 4 KiB.
#[repr(C)]
pub struct Table {
    /// The queues.
    pub records: [Record; MAX_QUEUES],
    /// A bit for each record whose doorbell the monitor watches while it is idle. When that rings,
    /// the monitor makes the record ready, and interrupts. After an invalidation it no longer reads
    /// the doorbell of a bit that was cleared before.
    pub watched: u64,
    /// With `hw_sched=1`, the time slice of a queue in nanoseconds.
    pub quantum: u64,
}

const _: () = assert!(size_of::<Record>() == 256 && offset_of!(Table, records) == 0);

/// Where in the [`Table`] record `index` is.
pub const fn record_offset(index: usize) -> usize {
    (index % MAX_QUEUES).wrapping_mul(size_of::<Record>())
}

/// The records in a run list, lowest first.
pub fn members(mut list: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let index = (list != 0).then(|| list.trailing_zeros() as usize)?;
        list &= list.wrapping_sub(1);
        Some(index)
    })
}
