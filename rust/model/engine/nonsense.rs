// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a chip that lies writes in place of the truth.

use crate::{Memory, Stray};
use vnpu_hw::{address::Location, slot::stamp};

/// A seeded stream of words, many of which look like a code, a stamp or an edge case.
pub(super) struct Nonsense {
    state: u64,
    /// The number of the entry, which the false stamps lie around.
    number: u16,
}

impl Nonsense {
    pub(super) fn new(seed: u64, number: u16) -> Self {
        Self {
            state: seed,
            number,
        }
    }

    /// The SplitMix64 generator.
    fn random(&mut self) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let word = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ (word >> 31)
    }

    pub(super) fn word(&mut self) -> u64 {
        let word = self.random();
        match self.random() % 8 {
            0 => 0,
            1 => u64::MAX,
            2 => word,
            3 | 4 => stamp(self.number.wrapping_add(word as u16 % 4).wrapping_sub(1)),
            _ => word & 0x7_0000_0007,
        }
    }

    /// Fills `size` bytes at `at`.
    pub(super) fn fill(
        &mut self,
        memory: &mut impl Memory,
        at: Location,
        size: usize,
    ) -> Result<(), Stray> {
        let mut offsets = (0..size as u64).step_by(size_of::<u64>());
        offsets.try_for_each(|offset| memory.store(at.offset(offset), self.word()))
    }
}
