// SPDX-License-Identifier: GPL-2.0

//! The table of user queues that the driver shares with the chip: one record for each queue.
//! `vnpu_hw::queue` defines it. The chip writes it at any time, so each word is read atomically.

use crate::{chip::Trap, clock::Span, invariant::OrWarn};
use accel::dma::{Block, Domain};
use core::mem::offset_of;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Release},
        Arc,
    },
};
use vnpu_hw::{
    address::BusAddress,
    queue::{self, record_offset, QueueState, Record, Setup, MAX_QUEUES},
};

/// A set of records, by their index in the table.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::sched) struct Records(u64);

impl Records {
    pub(super) const ALL: Self = Self(u64::MAX);

    pub(super) fn only(index: usize) -> Self {
        Self(1 << (index % MAX_QUEUES))
    }

    /// The set as the chip takes it.
    pub(super) fn bits(self) -> u64 {
        self.0
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(super) fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub(super) fn iter(self) -> impl Iterator<Item = usize> {
        queue::members(self.0)
    }

    pub(super) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(super) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub(super) fn among(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

pub(super) struct Table(Block);

impl Table {
    pub(super) fn new(dma: &Arc<Domain>) -> Result<Self> {
        dma.alloc(size_of::<queue::Table>()).map(Self)
    }

    pub(super) fn address(&self) -> BusAddress {
        BusAddress(self.0.address())
    }

    /// Fills in a record that the chip is not looking at.
    pub(super) fn set_up(&self, index: usize, setup: Setup) {
        let record = Record {
            setup,
            state: QueueState::Ready as u64,
            ..Record::default()
        };
        (self.0.write(record_offset(index), &record).ok()).or_warn("a record lies in the table");
    }

    /// What the queue is doing, or `None` if the chip has written nonsense.
    pub(super) fn state(&self, index: usize) -> Option<QueueState> {
        let code = self.field(index, offset_of!(Record, state));
        QueueState::decode(code.try_into().ok()?)
    }

    pub(super) fn set_ready(&self, index: usize) {
        let state = record_offset(index).wrapping_add(offset_of!(Record, state));
        self.store(state, QueueState::Ready as u64);
    }

    /// The engine time that the chip says the queue has used.
    pub(super) fn used(&self, index: usize) -> Span {
        Span::from_nanos(self.field(index, offset_of!(Record, progress.used)))
    }

    /// How many ring entries the chip says the queue has completed.
    pub(super) fn completed(&self, index: usize) -> u64 {
        self.field(index, offset_of!(Record, progress.completed))
    }

    /// Why the queue has faulted or failed.
    pub(super) fn trap(&self, index: usize) -> Trap {
        let site_word = |at: usize| self.field(index, at.wrapping_add(offset_of!(Record, site)));
        Trap {
            cause: self.field(index, offset_of!(Record, progress.cause)) as u32,
            address: self.field(index, offset_of!(Record, progress.address)),
            command: self.field(index, offset_of!(Record, progress.command)),
            site: zerocopy::transmute!([0, 8, 16].map(site_word)),
        }
    }

    /// Sets whose doorbells the chip's monitor watches.
    pub(super) fn watch(&self, records: Records) {
        self.store(offset_of!(queue::Table, watched), records.0);
    }

    pub(super) fn unwatch(&self, records: Records) {
        let watched = Records(self.load(offset_of!(queue::Table, watched)));
        self.watch(watched.without(records));
    }

    /// Sets the time slice that a chip with `hw_sched=1` gives each queue.
    pub(super) fn set_quantum(&self, quantum: Span) {
        self.store(offset_of!(queue::Table, quantum), quantum.as_nanos());
    }

    fn field(&self, index: usize, offset: usize) -> u64 {
        self.load(record_offset(index).wrapping_add(offset))
    }

    fn load(&self, offset: usize) -> u64 {
        let word = self.0.words().get(offset / 8);
        word.map_or(0, |word| word.load(Acquire))
    }

    fn store(&self, offset: usize, value: u64) {
        if let Some(word) = self.0.words().get(offset / 8) {
            word.store(value, Release);
        }
    }
}
