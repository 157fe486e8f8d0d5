// SPDX-License-Identifier: MIT

//! The compiler from PTX to the chip's instruction set.
//!
//! [`Clang`] makes PTX from CUDA C, and [`opencl`] has it do so from OpenCL C. A [`Bundle`] holds
//! that PTX beside its native code, and gives out one [`Kernel`] at a time.
//!
//! To follow one kernel through the compiler, read `parse`, `lower`, `flow`, `optimize`,
//! `allocate`, `link` and `emit`, in the order in which `compile` calls them.

mod allocate;
mod bundle;
mod cache;
mod clang;
pub mod cuda;
mod data;
mod depot;
mod emit;
pub mod fatbin;
mod flow;
mod ir;
mod kernel;
mod lines;
mod link;
mod lower;
pub mod notes;
pub mod opencl;
mod optimize;
mod parse;
pub mod printf;
mod source;
mod spill;
mod syntax;
mod tokens;

use vnpu_hw::launch::registers_for;

pub use bundle::Bundle;
pub use cache::Cache;
pub use clang::Clang;
pub use data::Symbol;
pub use kernel::{Argument, Geometry, Kernel, Parameter, ParameterKind};
pub use lines::{Place, SourceLine, LINE_OPTIONS};

/// Tells this build of the compiler from any that might make other code.
pub const IDENTITY: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("VNPU_COMPILER"));

/// The block size that a kernel is compiled for if it declares none.
pub const DEFAULT_THREADS: u32 = 256;

/// PTX that the compiler does not take.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: `{name}`: {reason}")]
pub struct Refusal {
    /// The line of the PTX, counted from 1.
    pub line: u32,
    /// The instruction, directive or variable.
    pub name: String,
    /// What is wrong with it.
    pub reason: String,
}

impl Refusal {
    fn new(line: u32, name: &str, reason: impl Into<String>) -> Self {
        Self {
            line,
            name: name.into(),
            reason: reason.into(),
        }
    }
}

/// Why there is no kernel, or no launch of it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The compiler does not take the PTX.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// clang could not be run, or failed. The text says which, with clang's messages.
    #[error("{0}")]
    Clang(String),
    /// The bytes are not a bundle that this version can read.
    #[error("{0}")]
    Bundle(String),
    /// The name is that of no kernel, or of several.
    #[error("`{name}` does not name one kernel; the bundle has: {}", known.join(", "))]
    Name {
        /// What was asked for.
        name: String,
        /// What there is.
        known: Vec<String>,
    },
    /// The geometry or the arguments do not suit the kernel.
    #[error("cannot launch `{kernel}`: {reason}")]
    Launch {
        /// The kernel's name.
        kernel: String,
        /// What does not suit it.
        reason: String,
    },
}

/// Compiles one kernel, with no more than `max_registers` if that is given. One that
/// `is_for_checking` gets [`notes`].
fn compile(
    module: &syntax::Module<'_>,
    offsets: &source::Offsets,
    function: &syntax::Function<'_>,
    max_registers: Option<u32>,
    is_for_checking: bool,
) -> Result<Kernel, Refusal> {
    let for_block = registers_for(function.max_threads.unwrap_or(DEFAULT_THREADS));
    let limits = [function.max_registers, max_registers]
        .into_iter()
        .flatten();
    let limit = limits.fold(for_block, u32::min);

    let mut lowered = lower::lower(module, offsets, function, is_for_checking)?;
    // The first constant is kept for the size of a thread's frame.
    let mut constants = vec![0];
    for program in &mut lowered.programs {
        flow::order_blocks(program);
        optimize::optimize(program);
        emit::legalize(program, &mut constants);
    }
    let (program, registers) = match <[_; 1]>::try_from(lowered.programs) {
        Ok([mut program]) => {
            // The checker expects all of a thread's local memory to be in one piece.
            program.spills_in_rows = !is_for_checking;
            let registers = allocate::allocate(&mut program, limit);
            (program, registers)
        }
        Err(programs) => {
            let registers = (0..vnpu_hw::isa::MAX_REGISTERS as u16).collect();
            (link::link(programs, limit, lowered.stack), registers)
        }
    };
    let (code, sources, registers) = emit::encode(&program, &registers);
    let (places, instructions) = sources.into_iter().unzip();

    constants[0] = program.frame_bytes.next_multiple_of(lowered.stack.align);
    let local_bytes = constants[0] + program.row_bytes;
    if local_bytes > lower::MAX_FRAME_BYTES || code.len() > vnpu_hw::isa::MAX_INSTRUCTIONS as usize
    {
        let reason = "the kernel is too large once its registers are spilled";
        return Err(Refusal::new(function.line, function.name, reason));
    }
    Ok(Kernel {
        name: function.name.into(),
        code,
        constants,
        registers: registers.into(),
        shared_bytes: lowered.shared_bytes,
        local_bytes,
        parameters: lowered.parameters,
        max_threads: function.max_threads,
        required_block: function.required_block,
        places,
        notes: lowered
            .variables
            .map_or_else(Default::default, |variables| notes::Notes {
                instructions,
                variables,
                is_opencl: module.is_opencl,
            }),
    })
}
