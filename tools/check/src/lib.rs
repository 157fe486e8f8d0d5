// SPDX-License-Identifier: MIT

//! Finds bugs in kernels, for `vnpu check`.
//!
//! Just before a launch goes to the device, libvnpu has this crate [`rehearse`] it on the CPU: the
//! chip's own interpreter runs the same code in the same order, one instruction at a time, on a copy
//! of the memory that it touches. So the rehearsal takes the path that the device is about to take,
//! and all that is needed to judge it is ordinary data in the process. The program's results still
//! come from the device.
//!
//! The alternative is to compile the checks into the kernel. That would cost registers and shared
//! memory that a full block does not have, bring checked kernels nearer their timeout, and need race
//! detection with no allocator. Nor could it look past a block that waits for a later one.
//!
//! Read `rehearsal` first. It hands each instruction to `registers` (arithmetic), `access` (memory),
//! `barriers` or `meetings` (shuffles). `races` judges an access by its `history` and the threads'
//! `order`, and `spin` finds deadlocks.

mod access;
mod barriers;
mod cell;
mod engine;
mod finding;
mod history;
pub mod journal;
mod ledger;
mod meetings;
mod memory;
mod objects;
mod order;
mod races;
mod registers;
mod rehearsal;
mod report;
mod site;
mod spin;
mod variables;

pub use finding::{Action, Check, Checks, Finding, Kind, Object, Side, Space};
pub use ledger::{Extent, Ledger, PAGE};
pub use rehearsal::{rehearse, Device, Ending, Job, Outcome, View};
