// SPDX-License-Identifier: GPL-2.0

//! The record of one recovery, which becomes a devcoredump. `vnpu_hw::dump` defines the format.
//!
//! Fences wait for the recovery, so the record is captured into memory that was reserved at probe.

use crate::clock::{Span, Time};
use accel::task;
use kernel::{prelude::*, task::Pid};
use vnpu_hw::{
    dump::{self, Header, Rung, Trigger},
    regs::EngineIndex,
    settings::Settings,
};
use zerocopy::FromZeros;

/// The job that caused a recovery. The default blames nobody.
#[derive(Clone, Copy, Default)]
pub(crate) struct Blame {
    pub(crate) pid: Pid,
    pub(crate) name: [u8; task::NAME_SIZE],
    /// The handle of its context.
    pub(crate) context: u32,
    pub(crate) seqno: u64,
    /// The engine time that it had used.
    pub(crate) used: Span,
    /// The engine time that it was allowed, or zero if there was no limit.
    pub(crate) timeout: Span,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Empty,
    /// The recovery is in progress. Other engines that hang meanwhile get no dump of their own.
    Open,
    /// The recovery has ended, and the dump has yet to be handed out.
    Complete,
}

pub(crate) struct Dump {
    stage: Stage,
    settings: Settings,
    header: Header,
    engines: KVVec<dump::Engine>,
}

impl Dump {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let engines = settings.engines().into();
        Ok(Self {
            stage: Stage::Empty,
            settings: *settings,
            header: Header::default(),
            engines: KVVec::from_elem(dump::Engine::new_zeroed(), engines, GFP_KERNEL)?,
        })
    }

    /// How many bytes a dump of such a chip has.
    pub(crate) fn size(settings: &Settings) -> usize {
        let engines = size_of::<dump::Engine>().saturating_mul(settings.engines().into());
        engines.saturating_add(size_of::<Header>())
    }

    pub(crate) fn is_open(&self) -> bool {
        self.stage == Stage::Open
    }

    /// Starts a new dump, unless one is open.
    pub(super) fn open(
        &mut self,
        now: Time,
        trigger: Trigger,
        engine: EngineIndex,
        blame: Blame,
        engines: impl Iterator<Item = dump::Engine>,
    ) {
        if self.is_open() {
            return;
        }
        self.stage = Stage::Open;
        self.header = Header {
            magic: dump::MAGIC,
            version: dump::VERSION,
            features: self.settings.features(),
            local_mb: self.settings.local_mb,
            trigger: trigger as u32,
            rung: Rung::ContextStopped as u32,
            engine: engine.0.into(),
            time_ns: now.monotonic_nanos(),
            budget_ns: blame.timeout.as_nanos(),
            pid: blame.pid as u32,
            context: blame.context,
            name: blame.name,
            seqno: blame.seqno,
            used_ns: blame.used.as_nanos(),
        };
        for (copy, engine) in self.engines.iter_mut().zip(engines) {
            *copy = engine;
        }
    }

    /// Notes that the recovery has had to go as far as `rung`.
    pub(super) fn escalate(&mut self, rung: Rung) {
        if self.is_open() {
            self.header.rung = self.header.rung.max(rung as u32);
        }
    }

    /// Completes the open dump, and returns how long the recovery has taken.
    pub(crate) fn close(&mut self, now: Time) -> Span {
        self.stage = Stage::Complete;
        Span::from_nanos(now.monotonic_nanos().saturating_sub(self.header.time_ns))
    }

    /// Moves a complete dump into `bytes`, which has [`Dump::size`]. Returns whether there was one.
    pub(crate) fn take(&mut self, bytes: &mut [u8]) -> bool {
        if self.stage != Stage::Complete {
            return false;
        }
        self.stage = Stage::Empty;
        self.header.write_to_prefix(bytes).is_ok()
            && self.engines.as_slice().write_to_suffix(bytes).is_ok()
    }
}
