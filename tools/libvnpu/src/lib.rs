// SPDX-License-Identifier: MIT

//! The user-mode driver of vnpu.
//!
//! A [`Device`] makes [`Vm`]s. A VM holds [`Buffer`]s and [`CommandList`]s, and has [`Queue`]s that
//! run the lists. Each submission gives an [`Event`]. All of these are cheap to clone, can be shared
//! between threads, and keep alive what they were made from. A forked child can only drop them.
//!
//! ```no_run
//! use libvnpu::{command::Fill, Device};
//!
//! let vm = Device::open_default()?.vm()?;
//! let buffer = vm.buffer(8)?;
//! let fill = Fill { dst: buffer.address(), size: 8, pattern: 42 };
//! vm.queue()?.run(&[fill.into()])?;
//! assert_eq!(buffer.to_vec::<u64>()?, [42]);
//! # Ok::<(), libvnpu::Error>(())
//! ```

mod buffer;
pub mod check;
mod context;
mod device;
mod error;
mod event;
mod failure;
mod fence;
mod fork;
mod launch;
mod list;
mod log;
mod mapping;
mod matrix;
mod module;
mod names;
mod node;
mod pitched;
mod plan;
mod pool;
pub mod profile;
mod queue;
mod ring;
mod speed;
mod stamps;
pub mod sys;
mod transfer;
mod vm;

pub use buffer::{Buffer, BufferOptions, CpuView, Placement};
pub use device::{Device, Preempt, Properties};
pub use error::{Cause, Error, Result};
pub use event::Event;
pub use failure::{Failure, Site};
pub use fork::Process;
pub use list::{CommandList, RecordOptions};
pub use log::Log;
pub use matrix::matmul;
pub use module::{Argument, Module};
pub use node::{nodes, Backend, Node};
pub use pitched::{Pitched, Region};
pub use queue::{Engine, Priority, Queue, QueueOptions};
pub use ring::RingState;
pub use stamps::{Stamp, Stamps};
pub use transfer::Transfers;
pub use vm::Vm;
pub use vnpu_hw::command;
pub use vnpu_hw::isa::Trap;
pub use vnpu_ptx::{Bundle, Geometry, Kernel, Parameter, ParameterKind, SourceLine};
