// SPDX-License-Identifier: MIT

//! Lowers ONNX graphs to the chip's commands, and runs them on any [`Device`].
//!
//! [`partition`] says which nodes the chip can take. A [`Session`] uploads a graph's weights and
//! rewrites it once (`fuse`, or `narrow` for a chip that wants `f16`). For each new set of input
//! shapes it then walks the nodes (`ops`), which describe their work to a `builder` in terms of
//! strided views (`tensor`). The result is a `program`: commands and a plan of their working
//! memory, which is recorded and replayed. The steps of a decoder take theirs from a `series`.

mod attention;
mod builder;
pub mod compiled;
mod device;
mod error;
mod fold;
mod formula;
mod fuse;
mod graph;
mod imports;
mod lower;
mod narrow;
mod ops;
mod overflow;
mod partition;
mod product;
mod program;
mod runtime;
mod series;
mod session;
mod spread;
mod tensor;
mod widen;

pub use device::{room_for, zeros, Argument, Buffer, Description, Device, Placement, Restrictions};
pub use error::{Error, Kind, Result};
pub use graph::{Attribute, Graph, Node, Value, ValueId};
pub use overflow::Alarm;
pub use partition::{partition, Partition};
pub use runtime::{Terminated, PATIENCE};
pub use session::{Session, Weight};
