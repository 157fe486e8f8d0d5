// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The launch descriptor, and the limits of a launch.
//!
//! A descriptor is a command, and names only memory in its own VM. So whoever feeds a queue makes
//! a launch with stores alone.

use core::fmt;

use crate::command::field::records;
use crate::isa::{self, Limits, LANES};

/// Threads in a block.
pub const MAX_THREADS: u32 = 1024;
/// Warps in a block. An engine holds one block at a time.
pub const MAX_WARPS: usize = MAX_THREADS as usize / LANES;
/// A block's warps times the registers of each thread.
pub const REGISTER_ROWS: u32 = 1024;
/// Shared memory of a block, in bytes.
pub const MAX_SHARED_BYTES: u32 = 48 << 10;

/// The most registers that a kernel can use and still run in blocks of `threads`.
pub fn registers_for(threads: u32) -> u32 {
    let warps = threads.div_ceil(LANES as u32);
    let registers = REGISTER_ROWS.checked_div(warps).unwrap_or(REGISTER_ROWS);
    registers.min(isa::MAX_REGISTERS)
}

records! {
    /// The launch descriptor: runs a grid of blocks, one block at a time.
    Launch {
        /// Blocks in the grid, in x, y and z. An empty grid completes at once.
        grid: [u32; 3],
        /// Threads in a block, in x, y and z.
        block: [u32; 3],
        /// Registers of each thread.
        registers: u32,
        /// Shared memory of each block, in bytes.
        shared_bytes: u32,
        /// The instructions, aligned to 8. The constant pool follows them.
        code: u64,
        /// Instructions at `code`.
        instructions: u32,
        /// Words in the constant pool.
        constants: u32,
        /// The argument bank.
        arguments: u64,
        /// Words in the argument bank.
        argument_words: u32,
        /// The [`isa::VERSION`] that the code was compiled for.
        version: u32,
        /// What the kernel reads as `data`: the address of its module's variables.
        data: u64,
        /// What the kernel reads as `local`: the address of one block's local memory.
        local: u64,
        /// What the kernel reads as `env`: OpenCL's global offset, for one.
        environment: [u32; 8],
        /// Where `completion_value` goes once the grid's results are visible, aligned to 8. Zero
        /// for nowhere.
        completion_address: u64,
        /// The value that tells that the launch is complete.
        completion_value: u64,
    }
}

/// Why a descriptor cannot be launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfit {
    /// The code is for another version of the instruction set.
    Version,
    /// The block is empty or has more than [`MAX_THREADS`] threads.
    Block,
    /// The block needs more registers than an engine has.
    Registers,
    /// The block needs more than [`MAX_SHARED_BYTES`].
    Shared,
    /// The code, the constant pool or the argument bank is too large.
    Size,
    /// The code or the completion value is not aligned to 8 bytes.
    Alignment,
}

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version => f.write_str("the code is for another version of the chip"),
            Self::Block => write!(f, "a block must have 1 to {MAX_THREADS} threads"),
            Self::Registers => f.write_str("the block needs more registers than an engine has"),
            Self::Shared => write!(f, "a block has at most {MAX_SHARED_BYTES} shared bytes"),
            Self::Size => f.write_str("the code, constants or arguments are too large"),
            Self::Alignment => f.write_str("the code or completion value is not aligned to 8"),
        }
    }
}

impl core::error::Error for Unfit {}

impl Launch {
    /// Threads in a block. Saturates.
    pub fn threads(&self) -> u32 {
        self.block.iter().fold(1, |all, &n| n.saturating_mul(all))
    }

    /// Warps in a block.
    pub fn warps(&self) -> u32 {
        self.threads().div_ceil(LANES as u32)
    }

    /// What the kernel's instructions may name.
    pub fn limits(&self) -> Limits {
        Limits {
            instructions: self.instructions,
            registers: self.registers,
            argument_words: self.argument_words,
            constants: self.constants,
        }
    }

    /// Checks that the launch fits an engine.
    pub fn check(&self) -> Result<(), Unfit> {
        if self.version != isa::VERSION {
            Err(Unfit::Version)
        } else if !(1..=MAX_THREADS).contains(&self.threads()) {
            Err(Unfit::Block)
        } else if self.registers > registers_for(self.threads()) {
            Err(Unfit::Registers)
        } else if self.shared_bytes > MAX_SHARED_BYTES {
            Err(Unfit::Shared)
        } else if self.instructions > isa::MAX_INSTRUCTIONS
            || self.constants > isa::MAX_CONSTANTS
            || self.argument_words > isa::MAX_ARGUMENT_WORDS
        {
            Err(Unfit::Size)
        } else if (self.code | self.completion_address) % 8 != 0 {
            Err(Unfit::Alignment)
        } else {
            Ok(())
        }
    }
}
