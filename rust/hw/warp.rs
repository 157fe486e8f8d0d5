// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An engine's scratch memory while it runs a kernel: the inner interface of a launch.
//!
//! `vnpu_math` runs the warps, and stops when it needs something from device memory. The model
//! supplies it. Like [`tile`](crate::tile), this is here because neither may link to the other.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::isa::{coded, Operand, BARRIERS, LANES, MAX_ARGUMENT_WORDS};
use crate::launch::{MAX_WARPS, REGISTER_ROWS};
use crate::lockstep::{Known, Lockstep, Pages, Runs};

/// One word for each lane of a warp.
pub type Row = [u32; LANES];

/// Rows of registers, and then as many of uniform words, each spread over the lanes.
pub const ROWS: usize = 2 * REGISTER_ROWS as usize;
const _: () = assert!(Operand::UNIFORM as u32 == REGISTER_ROWS && ROWS.is_power_of_two());

/// The first of eight rows that no operand names, between the launch words and the arguments.
pub const SPARE_ROWS: usize = Operand::argument(0).0 as usize - 8;
const _: () = assert!(Operand::UNIFORM as usize + Operand::LAUNCH_WORDS as usize <= SPARE_ROWS);

/// Where the [`Core`] is in scratch memory. Commands are decoded in what comes before it.
pub const CORE_OFFSET: usize = crate::command::MAX_SIZE;

/// Where a stopped launch's [`State`] is in the save area. The job's own state comes before it.
pub const SAVE_OFFSET: usize = 2 << 10;

/// Words of storage for shared memory: a power of two, so that a mask keeps an index within it.
pub const SHARED_WORDS: usize = 16 << 10;
/// The rows that fill a page.
pub const TRANSIT_ROWS: usize = crate::address::PAGE_SIZE as usize / size_of::<Row>();
/// Instructions in a line of the instruction cache.
pub const LINE: usize = 128;
/// Lines in the instruction cache, which is direct-mapped.
pub const LINES: usize = 64;

coded! {
    /// Why the warps stopped.
    Stop {
        /// They ran as many instructions as they were given.
        Budget = 0 "budget",
        /// Those in [`State::waiting`] need device memory.
        Memory = 1 "memory",
        /// The instruction at [`Core::pc`] is not in the cache.
        Fetch = 2 "fetch",
        /// The instruction at [`Core::pc`] raised [`Core::trap`].
        Trap = 3 "trap",
        /// The grid is complete.
        Done = 4 "done",
        /// The block asks for [`Core::runs`]. The next step must follow in the same tile.
        Runs = 5 "runs",
    }
}

/// How each lane's address is known to be related to that of the lane before it, if both take part.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Pattern {
    /// The lanes in which it is greater by the size of the access.
    pub follows: u32,
    /// The lanes in which it is the same.
    pub repeats: u32,
}

impl Pattern {
    /// Each lane's access follows the one before.
    pub const CONTIGUOUS: Self = Self {
        follows: u32::MAX,
        repeats: 0,
    };
    /// Nothing is known.
    pub const SCATTERED: Self = Self {
        follows: 0,
        repeats: 0,
    };
}

/// A warp. Each lane that has not ended is in one of `active`, `ready`, `at_sync` and `at_barrier`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
// With padding, the state would not fit the save area.
#[repr(C, packed(4))]
pub struct Warp {
    /// The next instruction of each lane that is not active.
    pub pcs: Row,
    /// The next instruction of the active lanes.
    pub pc: u32,
    /// The lanes that run together now.
    pub active: u32,
    /// The lanes that could run, but are at another instruction.
    pub ready: u32,
    /// The lanes that wait for other lanes.
    pub at_sync: u32,
    /// The lanes that wait at a barrier.
    pub at_barrier: u32,
    /// The nearest instruction ahead at which a ready lane waits.
    pub meet: u32,
    /// Lanes run in the order of their instructions, counted round from this one.
    pub first: u32,
    /// Backward branches since the warp last had no ready lane.
    pub loops: u32,
    /// The instruction that waits for device memory.
    pub request: u64,
    /// The lanes that it still has to serve.
    pub pending: u32,
    /// How their addresses are related.
    pub pattern: Pattern,
}

/// A barrier that waits for a given number of threads.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Counted {
    /// That number.
    pub expected: u32,
    /// The threads that have arrived, counted in whole warps.
    pub arrived: u32,
    /// Their true votes.
    pub votes: u32,
    /// The warps that wait, one bit each.
    pub waiters: u32,
}

/// With the registers and shared memory, all that has to be saved of a stopped launch.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct State {
    /// Blocks in the grid.
    pub grid: [u32; 3],
    /// The block on the engine.
    pub block: [u32; 3],
    /// Whether that block's warps have been started.
    pub started: u32,
    /// Threads in a block.
    pub threads: u32,
    /// Registers of each thread.
    pub registers: u32,
    /// The size of shared memory.
    pub shared_bytes: u32,
    /// Words in the argument bank.
    pub argument_words: u32,
    /// Words in the constant pool.
    pub constants: u32,
    /// Instructions in the kernel.
    pub instructions: u32,
    /// The warps that have active lanes and no request, one bit each.
    pub runnable: u32,
    /// The warps that have a request.
    pub waiting: u32,
    /// The warps that have lanes at the barrier for the whole block.
    pub at_barrier: u32,
    /// That barrier's number.
    pub barrier: u32,
    /// True votes at that barrier so far.
    pub votes: u32,
    /// True votes at the barrier before it.
    pub last_votes: u32,
    /// The warp whose turn it is. After the last one, requests are served.
    pub current: u32,
    /// Backward branches in this turn.
    pub loops: u32,
    /// Whether the block has come to a `barn`, so that `counted` may be in use.
    pub has_counted: u32,
    /// Where the block is, if its warps run together.
    pub lockstep: Lockstep,
    /// The warps.
    pub warps: [Warp; MAX_WARPS],
    /// For each warp, the `wsync` or `barn` at which each lane waits, if it does.
    pub waits: [[u64; LANES]; MAX_WARPS],
    /// The barriers of `barn`.
    pub counted: [Counted; BARRIERS as usize],
    /// Instructions that earlier steps ran, counted once a warp.
    pub clock: u64,
}

/// What scratch memory holds.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Core {
    /// Indexed by operand, once a warp's registers are [rebased](crate::isa::Instruction::rebased).
    pub rows: [Row; ROWS],
    /// Shared memory.
    pub shared: [u32; SHARED_WORDS],
    /// Holds bytes of one page on their way between device memory and registers.
    pub in_transit: [Row; TRANSIT_ROWS],
    /// The argument bank.
    pub arguments: [u32; MAX_ARGUMENT_WORDS as usize],
    /// For each warp, its threads' x, y and z, and their numbers.
    pub threads: [[Row; 4]; MAX_WARPS],
    /// Checked instructions. One that failed is opcode 0, with its trap as the modifier.
    pub lines: [[u64; LINE]; LINES],
    /// The widths of their operands.
    pub widths: [[[u8; 4]; LINE]; LINES],
    /// What is known of each operand in lockstep. It is written out before the rows are saved.
    pub known: [Known; ROWS],
    /// The pages that are lent to a block in lockstep.
    pub pages: Pages,
    /// The access that a block in lockstep waits for.
    pub runs: Runs,
    /// One more than the number of the line of code in each place, or zero.
    pub tags: [u32; LINES],
    /// What is saved.
    pub state: State,
    /// Instructions that the last step ran, counted once a warp.
    pub instructions: u32,
    /// The same, counted once an active lane.
    pub active_lanes: u32,
    /// The [`Stop`] that ended the last step.
    pub stop: u32,
    /// The [`Trap`](crate::isa::Trap) that ended it.
    pub trap: u32,
    /// What slow instructions took of its budget, besides the 1 that each instruction takes.
    pub surcharge: u64,
    /// The instruction at which it ended.
    pub pc: u64,
}

/// The index of the row that holds word `part` of the value that starts in row `first`.
#[inline(always)]
pub fn part(first: usize, part: usize) -> usize {
    first.wrapping_add(part) % ROWS
}

/// The numbers of the set bits of a mask of lanes or warps.
#[inline(always)]
pub fn members(mut mask: u32) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let member = (mask != 0).then_some(mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        member
    })
}

/// The two words that start in row `first`, in one lane.
#[inline(always)]
#[expect(
    clippy::indexing_slicing,
    reason = "each index is taken modulo its length"
)]
pub fn wide(rows: &[Row; ROWS], first: usize, lane: usize) -> u64 {
    u64::from(rows[first % ROWS][lane % LANES])
        | u64::from(rows[part(first, 1)][lane % LANES]) << 32
}
