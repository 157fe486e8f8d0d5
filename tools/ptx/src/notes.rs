// SPDX-License-Identifier: MIT

//! What the checker has to know of a kernel that its instructions do not say.
//!
//! The chip does not care which array an address is in, or how an access is ordered within a block,
//! so native code has lost all that. A kernel that is [compiled for
//! checking](crate::Bundle::kernel_for_checking) has a [`Note`] beside each instruction, and a few
//! more instructions that do nothing but carry one. It runs on the device like any other.

use serde::{Deserialize, Serialize};

/// The threads among which an atomic access or a fence has its effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    /// Those of one block.
    Block,
    /// All of the launch, at least.
    Device,
}

/// How an access takes part in synchronisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Strength {
    /// Not at all.
    Plain,
    /// It is `volatile`, which programs use for flags but also for data.
    Volatile,
    /// It is atomic.
    Atomic,
}

/// What the source says of a load, a store or an atomic update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    /// Whether it is atomic.
    pub strength: Strength,
    /// Among which threads.
    pub scope: Scope,
    /// Whether it orders the thread's later accesses.
    pub acquires: bool,
    /// Whether it orders the thread's earlier accesses.
    pub releases: bool,
    /// How many values it moves, if it is of a vector, or else 1.
    pub elements: u8,
}

impl Access {
    /// An access of one value, with no ordering.
    pub const PLAIN: Self = Self {
        strength: Strength::Plain,
        scope: Scope::Device,
        acquires: false,
        releases: false,
        elements: 1,
    };
}

/// What the checker is told of one instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Note {
    /// Nothing.
    #[default]
    None,
    /// `a` and `d` are the low word of the address of this entry of [`Notes::variables`].
    Address(u32),
    /// If the instruction accesses memory, it does so in this way. A spill has no note.
    Access(Access),
    /// The thread passes a fence here.
    Fence(Scope),
    /// If the instruction is a barrier, a block's threads may wait at different ones.
    UnalignedBarrier,
    /// The thread's next barrier does not order global memory.
    GlobalUnordered,
    /// The thread's next barrier does not order shared memory.
    SharedUnordered,
}

/// The kind of a [`Variable`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Storage {
    /// One of the module's variables.
    Global,
    /// One of the module's constants.
    Constant,
    /// Shared memory of a fixed size.
    Shared,
    /// The shared memory whose size the launch gives.
    DynamicShared,
    /// A thread's local memory.
    Private,
    /// All the local memory of one call. Its address is taken once, as the call begins.
    Frame,
}

/// A variable whose address the kernel uses.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Variable {
    /// Its name in the PTX. clang gives none to private arrays.
    pub name: String,
    /// What kind it is.
    pub storage: Storage,
    /// Its size.
    pub bytes: u32,
}

/// The notes of a kernel. Those of one that was not compiled for checking are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notes {
    /// One for each instruction.
    pub instructions: Vec<Note>,
    /// The variables that they name.
    pub variables: Vec<Variable>,
    /// Whether the source is OpenCL C.
    pub is_opencl: bool,
}
