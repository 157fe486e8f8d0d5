// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The devcoredump that a hang leaves: a [`Header`], then an [`Engine`] for each engine.
//!
//! All numbers are little-endian. A change of layout raises [`VERSION`].

use crate::slot::EnginePage;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The first bytes of a dump.
pub const MAGIC: [u8; 8] = *b"VNPUDUMP";
/// The version of the format.
pub const VERSION: u32 = 1;

codes! {
    /// What started the recovery.
    Trigger {
        Timeout = 1, "a job used up its engine time";
        Unresponsive = 2, "an engine did not answer a request to stop";
        Paging = 3, "the paging engine did not finish";
        Invalidation = 4, "a TLB invalidation was not acknowledged";
    }
}

codes! {
    /// The last step that the recovery needed.
    Rung {
        ContextStopped = 1, "the context was stopped";
        EngineReset = 2, "the engine was reset";
        DeviceReset = 3, "the device was reset";
        Wedged = 4, "the device is wedged";
    }
}

/// What happened, and to whom. The fields from `pid` on are zero if no job was to blame.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    /// [`MAGIC`].
    pub magic: [u8; 8],
    /// [`VERSION`].
    pub version: u32,
    /// The chip's `FEATURES` register, which also tells how many engines follow.
    pub features: u32,
    /// The chip's `LOCAL_MB` register.
    pub local_mb: u32,
    /// A [`Trigger`].
    pub trigger: u32,
    /// A [`Rung`].
    pub rung: u32,
    /// The engine that hung.
    pub engine: u32,
    /// The kernel's monotonic clock at the time, in nanoseconds.
    pub time_ns: u64,
    /// The engine time that a job was allowed.
    pub budget_ns: u64,
    /// The process that opened the guilty file.
    pub pid: u32,
    /// The handle of the guilty context.
    pub context: u32,
    /// The process's name, padded with zeros. It may hold any bytes.
    pub name: [u8; 16],
    /// The guilty job's sequence number.
    pub seqno: u64,
    /// The engine time that it had used.
    pub used_ns: u64,
}

/// One engine, at the moment that the hang was detected.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Engine {
    /// The number of its oldest unfinished entry.
    pub oldest: u32,
    /// How many entries were unfinished.
    pub entries: u32,
    /// Its slots, its reports and its command.
    pub page: EnginePage,
}
