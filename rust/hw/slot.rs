// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An engine's two slots and its reports, in a page of system memory that it shares with the driver.
//!
//! The driver fills a [`Slot`] and rings the doorbell. The engine then:
//!
//! 1. stores the entry's number in [`Report::started`], with the time, unless it skips the entry;
//! 2. empties its TLB and its cache, and runs the commands;
//! 3. flushes its cache, and fills the save area if the job is to go on later;
//! 4. fills the [`Report`], stores the entry's number in [`Report::ended`], and interrupts.
//!
//! Entries end in order. The driver owns a slot and its report from `ended` to the next doorbell.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The slots of one engine.
pub const SLOTS: usize = 2;
/// The size of a save area that holds any stopped job but a kernel launch.
pub const SAVE_AREA_SIZE: usize = 4 << 10;
/// The size of a save area that also holds a stopped kernel launch.
pub const LAUNCH_SAVE_AREA_SIZE: usize = 192 << 10;

codes! {
    /// How an entry ended.
    Outcome {
        Done = 1, "the job is complete, and what it wrote is visible";
        Stopped = 2, "the job stopped when asked, and its state is in the save area";
        Skipped = 3, "the entry never started, and nothing was touched";
        Faulted = 4, "the job waits for a page, and its state is in the save area";
        Failed = 5, "the job cannot go on";
    }
}

codes! {
    /// Why a job failed or faulted.
    Cause {
        ReadUnmapped = 1, "read of an unmapped address";
        WriteUnmapped = 2, "write to an unmapped address";
        WriteReadOnly = 3, "write to a read-only address";
        BadCommand = 4, "bad command";
        BadKernel = 5, "bad kernel code";
        Bus = 6, "the bus refused an access";
        BadSlot = 7, "bad slot or save area";
        BadPage = 8, "local memory has an uncorrectable error";
        Link = 9, "a transfer over the link failed";
    }
}

codes! {
    /// A way for an entry to misbehave, for tests of error handling.
    Injection {
        Hang = 1, "the first command never ends, and stops if the chip preempts between tiles";
        IgnorePreemption = 2, "the first command never ends and never stops";
        LoseInterrupt = 3, "the entry ends with no interrupt";
        PageFault = 4, "the job fails as if its first command were unmapped";
        Slow = 5, "each tile takes longer, by the argument in microseconds";
        SkipInvalidate = 6, "the job starts with whatever the engine's cache holds";
        SkipFlush = 7, "the job ends with its data still in the engine's cache";
        StrayDma = 8, "the engine writes to the bus address in the argument";
        UnknownError = 9, "the job fails, with the argument as the code of its cause";
        BadReport = 10, "the engine reports nonsense, of which the argument is the seed";
        InterruptStorm = 11, "the engine interrupts for no reason, as often as the argument says";
        LinkError = 12, "the job's first transfer over the link fails";
    }
}

/// One entry: a job, or the rest of one.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Slot {
    /// The bus address of the root page table. Unused on the paging engine and with no MMU.
    pub root: u64,
    /// The device address of the commands. On the paging engine, the bus address of [`Move`]s.
    pub commands: u64,
    /// Their size in bytes. With none, the entry is done at once.
    pub size: u64,
    /// The bus address of the context's save area. The paging engine never stops, and has none.
    pub save_area: u64,
    /// Its size in bytes.
    pub save_area_size: u32,
    /// [`Slot::RESUME`] and the other flags.
    pub flags: u32,
    /// An [`Injection`], or zero.
    pub injection: u32,
    /// Zero.
    pub reserved: u32,
    /// The injection's argument.
    pub argument: u64,
}

impl Slot {
    /// Go on from the save area.
    pub const RESUME: u32 = 1 << 0;
    /// Skip this entry unless the one before it ended as [`Outcome::Done`].
    pub const FOLLOWS: u32 = 1 << 1;
    /// A page fault does not fail the job: the entry ends as [`Outcome::Faulted`] or reports a
    /// [`Stall`], as the chip's `fault` setting says.
    pub const FAULTING: u32 = 1 << 2;
    /// The entry is a run list of [user queues](crate::queue): `size` has a bit for each record,
    /// and the other fields are zero. It ends as [`Outcome::Done`] when none has anything to run.
    pub const RUN_LIST: u32 = 1 << 3;
}

/// What a job has done so far, over all its entries.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Counters {
    /// Commands completed.
    pub commands: u64,
    /// Bytes of operands read.
    pub bytes_read: u64,
    /// Bytes of results written.
    pub bytes_written: u64,
    /// Page-table walks.
    pub tlb_misses: u64,
    /// Kernel instructions, counted once a warp.
    pub instructions: u64,
    /// Kernel instructions, counted once an active lane.
    pub active_lanes: u64,
}

/// The engine's account of one entry.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Report {
    /// [`stamp`] of the entry's number, stored before it touches any other memory.
    pub started: u64,
    /// [`stamp`] of the entry's number, stored last.
    pub ended: u64,
    /// The chip's clock at the start. Valid with `started`.
    pub start_time: u64,
    /// The device address of the command that is running or ran last. Valid with `started`, and
    /// kept current, so that it can be read from a hung engine.
    pub command: u64,
    /// The chip's clock at the end. Equal to `start_time` for a skipped entry.
    pub end_time: u64,
    /// An [`Outcome`].
    pub outcome: u32,
    /// A [`Cause`] if the job failed or faulted, and otherwise zero.
    pub cause: u32,
    /// The address that the cause is about: the one accessed, or else the command's.
    pub address: u64,
    /// The job's counters.
    pub counters: Counters,
}

/// How a report names entry `number`. It is never zero, so a cleared report names no entry.
pub const fn stamp(number: u16) -> u64 {
    (1 << 16) | number as u64
}

/// The page fault that an engine waits on, until `RETRY` or a request to stop.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Stall {
    /// Changes with each stall. It is stored last, and an interrupt follows.
    pub serial: u64,
    /// The device address accessed.
    pub address: u64,
    /// The [`Cause`].
    pub cause: u32,
    /// The number of the entry.
    pub entry: u32,
}

/// The start of the page that an engine shares with the driver. Its address is a multiple of 4 KiB.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct EnginePage {
    /// Written by the driver.
    pub slots: [Slot; SLOTS],
    /// Written by the engine, one for each slot.
    pub reports: [Report; SLOTS],
    /// Written by the engine.
    pub stall: Stall,
    /// Written by the engine: the first bytes of the command that it fetched last, for dumps.
    pub command: [u8; 1024],
}

/// The thread of a kernel that has made its job fault or fail.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Site {
    /// 1, or 0 if no thread was the cause. The other fields are then zero too.
    pub valid: u32,
    /// The block's place in the grid.
    pub block: [u32; 3],
    /// The thread's number in its block, counted along x, then y, then z.
    pub thread: u32,
    /// The number of the instruction.
    pub instruction: u32,
}

/// Where in an engine's page its [`Site`]s are: one for each slot, after the [`EnginePage`], which
/// is the part that a dump copies. A site is written before a stall or a report that has a cause.
pub const SITES_OFFSET: usize = size_of::<EnginePage>();
/// The size of all that an engine shares with the driver.
pub const ENGINE_PAGE_SIZE: usize = SITES_OFFSET + SLOTS * size_of::<Site>();

/// The paging engine's one command: copy or clear memory, with no MMU.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Move {
    /// The first page written, as a level 0 [`Entry::Page`](crate::pte::Entry::Page).
    pub to: u64,
    /// The first page read, in the same form, or [`Entry::Sparse`](crate::pte::Entry::Sparse) to
    /// write zeros.
    pub from: u64,
    /// The bytes to write: a multiple of 4 KiB.
    pub size: u64,
}
