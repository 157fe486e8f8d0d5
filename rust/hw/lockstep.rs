// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the model and the warp interpreter share about a block whose warps run in lockstep.
//!
//! `rust/math/warp/lockstep/mod.rs` describes that mode.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::address::LARGE_PAGE_SIZE;
use crate::isa::{Operand, LANES, MAX_REGISTERS};
use crate::launch::{MAX_SHARED_BYTES, MAX_THREADS, MAX_WARPS};
use crate::warp::{members, Core, Row, ROWS, SHARED_WORDS};

/// Where the bytes of [`Runs`] are in [`Core::shared`]: beyond all that a kernel can address.
pub const WINDOW: u32 = MAX_SHARED_BYTES;
/// The room that the window has for each thread, in bytes.
pub const WINDOW_PER_THREAD: u32 = 16;
const _: () = assert!(WINDOW + WINDOW_PER_THREAD * MAX_THREADS <= 4 * SHARED_WORDS as u32);

/// Where a block in lockstep is. Of each warp's own state, only its active lanes count meanwhile.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Lockstep {
    /// Not 0 while the block runs in lockstep.
    pub is_on: u32,
    /// The next instruction of the active lanes.
    pub pc: u32,
    /// The later instruction at which all other lanes wait, or `u32::MAX` if all are active.
    pub meet: u32,
    /// Backward branches that the warps took in lockstep in this round. Each turn counts on from it.
    pub loops: u32,
}

/// A word that is `base + slopes[0] * x + slopes[1] * y` in the thread at `x` and `y` of its block.
///
/// # Invariants
///
/// That sum does not wrap in any thread, and `least` and `most` are its extremes. The slope is zero
/// along an axis that has one thread.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Affine {
    /// The value in the first thread.
    pub base: u32,
    /// The change from one thread to the next, along x and along y.
    pub slopes: [i32; 2],
    /// The least value in the block.
    pub least: u32,
    /// The greatest.
    pub most: u32,
}

impl Affine {
    /// The same `word` in every thread.
    #[inline(always)]
    pub fn uniform(word: u32) -> Self {
        Self {
            base: word,
            slopes: [0; 2],
            least: word,
            most: word,
        }
    }

    /// The value of all the threads, if they have the same.
    #[inline(always)]
    pub fn constant(self) -> Option<u32> {
        (self.least == self.most).then_some(self.base)
    }

    /// Adds `addend` modulo 2^32, which must wrap in all the threads or in none.
    #[inline(always)]
    pub fn plus(self, addend: u32) -> Self {
        Self {
            base: self.base.wrapping_add(addend),
            slopes: self.slopes,
            least: self.least.wrapping_add(addend),
            most: self.most.wrapping_add(addend),
        }
    }

    /// The value in the thread at `x` and `y`.
    #[inline(always)]
    pub fn at(self, x: u32, y: u32) -> u32 {
        let [along, down] = self.slopes;
        self.base
            .wrapping_add((along as u32).wrapping_mul(x))
            .wrapping_add((down as u32).wrapping_mul(y))
    }

    /// The values in a warp, given its entry of [`Core::threads`].
    #[inline(always)]
    pub fn row(self, [xs, ys, ..]: &[Row; 4]) -> Row {
        let mut row = [self.base; LANES];
        if self.constant().is_none() {
            for ((word, &x), &y) in row.iter_mut().zip(xs).zip(ys) {
                *word = self.at(x, y);
            }
        }
        row
    }
}

/// What is known of one operand across a block in lockstep. All zeros is nothing.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Known {
    /// Its value.
    pub value: Affine,
    /// The warps whose rows have not been given that value yet, one bit each.
    pub unwritten: u32,
    /// Not 0 if it has that value. It is wide to make the size a power of two.
    pub is_affine: u64,
}

/// The most large pages that are lent to one step.
pub const LENT_PAGES: usize = 8;

/// The large pages that a block in lockstep may access itself, through the step's loans.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Pages {
    /// Their device addresses, in the order of the loans.
    pub addresses: [u64; LENT_PAGES],
    /// How many there are.
    pub count: u32,
    /// Those that the page tables let it write, one bit each.
    pub writable: u32,
    /// Bytes that threads have read and written through them in this step.
    pub moved: [u32; 2],
    /// Not 0 once the host has refused to lend one, after which the model stops asking.
    pub is_refused: u64,
}

impl Pages {
    /// The index of the one that holds `address`.
    #[inline(always)]
    pub fn find(&self, address: u64) -> Option<usize> {
        let mut pages = self.addresses.iter().take(self.count as usize);
        pages.position(|page| page ^ address < LARGE_PAGE_SIZE)
    }
}

/// One load or store of a whole block: runs of bytes at equal distances in device memory, which
/// follow each other in the [`WINDOW`].
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Runs {
    /// The device address of the first.
    pub address: u64,
    /// Bytes from the start of one to the start of the next, in device memory.
    pub pitch: u32,
    /// Bytes in each.
    pub len: u32,
    /// How many there are.
    pub count: u32,
    /// Bytes that the threads asked for, which is what the counters show.
    pub asked: u32,
    /// Not 0 for a store.
    pub stores: u32,
    /// The model's answer: not 0 if it has done the access. A page fault leaves all of it undone.
    pub is_served: u32,
    /// Each thread's place in [`Core::shared`].
    pub places: Affine,
    _padding: u32,
}

#[expect(
    clippy::indexing_slicing,
    reason = "each index is taken modulo its length"
)]
impl Core {
    /// Sets an operand that is the same in every lane.
    #[inline(always)]
    pub fn set_uniform(&mut self, Operand(operand): Operand, word: u32) {
        self.rows[usize::from(operand) % ROWS] = [word; LANES];
        self.known[usize::from(operand) % ROWS] = Known {
            value: Affine::uniform(word),
            unwritten: 0,
            is_affine: 1,
        };
    }

    /// Makes the rows of `register` hold its value in `warps`. A uniform operand's row always does.
    #[inline(always)]
    pub fn write_out(&mut self, register: usize, warps: u32) {
        let known = &mut self.known[register % ROWS];
        let (value, due) = (known.value, known.unwritten & warps);
        known.unwritten ^= due;
        for warp in members(due) {
            let base = warp.wrapping_mul(self.state.registers as usize);
            self.rows[base.wrapping_add(register) % ROWS] =
                value.row(&self.threads[warp % MAX_WARPS]);
        }
    }

    /// Makes the rows hold all the registers, and forgets what was known of them.
    #[inline(always)]
    pub fn write_out_all(&mut self) {
        for register in 0..self.state.registers.min(MAX_REGISTERS) as usize {
            self.write_out(register, u32::MAX);
            self.known[register].is_affine = 0;
        }
    }
}
