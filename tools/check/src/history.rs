// SPDX-License-Identifier: MIT

//! The recent accesses to each byte of a piece of memory, and the races among them.
//!
//! A byte remembers its last plain write. Reads and atomic accesses can be many at once without a
//! race, and of those it remembers two, by threads that are as far apart as possible. Whoever
//! conflicts with the rest nearly always conflicts with one of those as well.

use vnpu_hw::isa::{LANES, MAX_INSTRUCTIONS};

use crate::order::{Domain, Order};

/// One thread's access.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp {
    /// The thread's number in the launch, or zero for no access.
    pub thread: u32,
    pub time: u32,
    /// The instruction, and the flags below.
    pub what: u32,
}

impl Stamp {
    pub const WRITES: u32 = MAX_INSTRUCTIONS;
    /// It is atomic with regard to the other atomic accesses of its block.
    pub const ATOMIC: u32 = Self::WRITES << 1;
    /// It is so with regard to those of other blocks too.
    pub const WIDE: u32 = Self::WRITES << 2;

    pub fn pc(self) -> u32 {
        self.what % MAX_INSTRUCTIONS
    }

    #[inline]
    pub fn is(self, flags: u32) -> bool {
        self.what & flags == flags
    }
}

/// An access that is being checked.
#[derive(Clone, Copy)]
pub struct Visit {
    pub stamp: Stamp,
    /// The thread's place in its block.
    pub thread: usize,
    pub domain: Domain,
    /// Whether it stores a constant that is there already, as threads do that all raise one flag.
    pub is_redundant: bool,
}

impl Visit {
    #[inline]
    fn races_with(&self, old: Stamp, order: &mut Order) -> bool {
        let new = self.stamp;
        if old.thread == 0 || (old.what | new.what) & Stamp::WRITES == 0 {
            return false;
        }
        let is_near = order.in_block(old.thread).is_some();
        let reach = Stamp::ATOMIC | if is_near { 0 } else { Stamp::WIDE };
        // Shared memory starts afresh in each block.
        (is_near || self.domain == Domain::Global)
            && !(old.is(reach) && new.is(reach))
            && !order.orders(old, self.thread, self.domain)
    }

    /// Whether `old` can be forgotten, because all that races with it will race with this visit.
    #[inline]
    fn supersedes(&self, old: Stamp, order: &Order) -> bool {
        let is_gone = || self.domain == Domain::Shared && order.in_block(old.thread).is_none();
        let is_alike = (old.what ^ self.stamp.what) < Stamp::WRITES;
        old.thread == 0
            || is_gone()
            || (is_alike || self.domain == Domain::Shared)
                && order.orders_plainly(old.thread, old.time, self.thread, self.domain)
                && (is_alike || old.time != self.stamp.time)
    }
}

/// How far apart two threads are: in one warp, in one block, or not even that. At most one of them
/// is of an earlier block, if the answer is to mean anything.
#[inline]
fn distance(a: u32, b: u32, order: &Order) -> u8 {
    match (order.in_block(a), order.in_block(b)) {
        (Some(a), Some(b)) => u8::from(a != b) + u8::from(a / LANES != b / LANES),
        _ => 3,
    }
}

/// The history of some bytes. Each table is made when it is first needed.
#[derive(Default)]
pub struct History {
    /// A cell is a word halved this many times. That is enough for the narrowest access so far.
    splits: u32,
    writes: Vec<Stamp>,
    firsts: Vec<Stamp>,
    seconds: Vec<Stamp>,
}

impl History {
    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        (self.writes.len() + self.firsts.len() + self.seconds.len()) * size_of::<Stamp>()
    }

    #[cold]
    fn split(&mut self) {
        for table in [&mut self.writes, &mut self.firsts, &mut self.seconds] {
            *table = table.iter().flat_map(|&stamp| [stamp; 2]).collect();
        }
        self.splits += 1;
    }

    /// Adds an access to `bytes` bytes at `offset`, out of `size`. Returns one that it races with.
    #[inline]
    pub fn add(
        &mut self,
        visit: &Visit,
        [offset, bytes, size]: [usize; 3],
        order: &mut Order,
    ) -> Option<Stamp> {
        while bytes << self.splits < 4 {
            self.split();
        }
        let (new, shift) = (visit.stamp, 2 - self.splits);
        let mut race = None;
        for cell in offset >> shift..(offset + bytes) >> shift {
            let get = |table: &[Stamp]| table.get(cell).copied().unwrap_or_default();
            let (first, second) = (get(&self.firsts), get(&self.seconds));
            for old in [get(&self.writes), first, second] {
                let is_harmless = visit.is_redundant && old.is(Stamp::WRITES);
                if !is_harmless && visit.races_with(old, order) {
                    race = race.or(Some(old));
                }
            }
            let is_as_far = || {
                distance(first.thread, new.thread, order)
                    >= distance(first.thread, second.thread, order)
            };
            let table = if new.is(Stamp::WRITES) && !new.is(Stamp::ATOMIC) {
                &mut self.writes
            } else if visit.supersedes(first, order) {
                &mut self.firsts
            } else if visit.supersedes(second, order) || is_as_far() {
                &mut self.seconds
            } else {
                continue;
            };
            if table.is_empty() {
                table.resize(size.div_ceil(4) << self.splits, Stamp::default());
            }
            table[cell] = new;
        }
        race
    }
}
