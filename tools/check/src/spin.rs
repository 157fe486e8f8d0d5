// SPDX-License-Identifier: MIT

//! Notices a block that spins, and finds out whether a later block would release it.
//!
//! A device need not start a block until another has ended, so such a wait is a deadlock. Once a
//! block is stuck, the rehearsal drops it and runs the later ones, until one of them changes a word
//! that the stuck block was reading.

use std::collections::{HashMap, HashSet};

use vnpu_hw::warp::Row;

use crate::access::Target;
use crate::report::Deed;

/// Instructions between two looks at the block.
pub const INTERVAL: u32 = 4096;
/// A block is stuck if memory stays the same, and its registers have only values that they have had
/// before, for this many looks. That is long enough for each lane of each warp to get a turn.
const REPEATS: u32 = 64;
/// A loop that counts its turns never repeats, and may yet end by itself. The rehearsal gives up on a
/// block that only polls one word for this many looks, or that runs at all for that many.
const POLLS: u32 = 1 << 13;
const LOOKS: u32 = 1 << 16;

/// What a look at the running block shows.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Running,
    /// It is proven to spin until global memory changes.
    Stuck,
    /// It has run for too long to be followed further.
    Endless,
}

/// A wait that cannot end.
#[derive(Clone, Copy)]
pub enum Deadlock {
    /// A read in the loop, and the write of a later block that would have ended it.
    Between(Target, Deed),
    /// The loop reads no global memory, so nothing outside its block can end it.
    Within(Deed),
}

/// What has happened since the last look.
#[derive(Clone, Copy, Default)]
struct Interval {
    /// Whether any memory has changed, and whether any that other threads can see.
    has_changed: bool,
    has_published: bool,
    /// The highest global address of an atomic or volatile read.
    polled: Option<u64>,
}

#[derive(Default)]
pub struct Watchdog {
    interval: Interval,
    /// The hashes of the registers at each look since memory last changed.
    states: HashSet<u64>,
    repeats: u32,
    /// Looks at the running block so far.
    looks: u32,
    /// The word that was polled in the last intervals, and in how many.
    polls: (Option<u64>, u32),
    /// The reads of a block that has been found stuck, which runs for one more interval to show them.
    reads: Option<HashMap<u64, Target>>,
    /// The reads of the blocks that were dropped, by the address of their word.
    waits: HashMap<u64, Target>,
    pub deadlock: Option<Deadlock>,
}

impl Watchdog {
    /// Follows a read of global memory by the block with this `number`.
    #[inline]
    pub fn read(&mut self, read: &Target, number: u64, is_poll: bool) {
        if is_poll {
            self.interval.polled = self.interval.polled.max(Some(read.address));
        }
        if let Some(reads) = &mut self.reads {
            let first = reads.entry(read.address & !3).or_insert(*read);
            first.deed.block = Some(number);
        }
    }

    /// Follows a write that changes private memory.
    #[inline]
    pub fn change(&mut self) {
        self.interval.has_changed = true;
    }

    /// Follows a write that changes shared memory, or global memory at `address`.
    #[inline]
    pub fn publish(&mut self, deed: Deed, address: Option<u64>) {
        (self.interval.has_changed, self.interval.has_published) = (true, true);
        if let Some(address) = address.filter(|_| !self.waits.is_empty()) {
            let mut words = (address & !3..address + u64::from(deed.bytes)).step_by(4);
            let wait = words.find_map(|word| self.waits.get(&word));
            self.deadlock = self
                .deadlock
                .or(wait.map(|&wait| Deadlock::Between(wait, deed)));
        }
    }

    pub fn start_block(&mut self) {
        (self.interval.has_changed, self.interval.has_published) = (true, true);
        (self.reads, self.looks) = (None, 0);
    }

    /// Looks at the running block, which has these `registers` and is about to do `next`.
    pub fn look(&mut self, registers: &[Row], next: Deed) -> Verdict {
        self.looks += 1;
        let interval = std::mem::take(&mut self.interval);
        if interval.has_changed {
            self.states.clear();
        }
        let mix = |hash: u64, &word: &u32| {
            (hash.rotate_left(23) ^ u64::from(word)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        let is_new =
            interval.has_changed || self.states.insert(registers.iter().flatten().fold(0, mix));
        self.repeats = if is_new { 0 } else { self.repeats + 1 };
        self.polls = match interval.polled.filter(|_| !interval.has_published) {
            word @ Some(_) if word == self.polls.0 => (word, self.polls.1 + 1),
            word => (word, 0),
        };

        let reads = self.reads.take();
        if self.polls.1 >= POLLS || self.looks >= LOOKS {
            return Verdict::Endless;
        } else if self.repeats < REPEATS {
            return Verdict::Running;
        }
        let Some(reads) = reads else {
            self.reads = Some(HashMap::new());
            return Verdict::Running;
        };
        // Once a block has been dropped, the later ones may lack what it would have given them.
        if reads.is_empty() && self.waits.is_empty() {
            self.deadlock = Some(Deadlock::Within(next));
        }
        for (word, wait) in reads {
            self.waits.entry(word).or_insert(wait);
        }
        Verdict::Stuck
    }
}
