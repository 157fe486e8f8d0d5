// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The chip's data sheet as code: what the driver, the model and user space agree on.

#![cfg_attr(not(any(test, MODULE)), no_std)]

#[macro_use]
mod codes;

pub mod address;
pub mod command;
pub mod dump;
pub mod isa;
pub mod launch;
pub mod loan;
pub mod lockstep;
pub mod pte;
pub mod queue;
pub mod regs;
pub mod settings;
pub mod slot;
pub mod thermal;
pub mod tile;
pub mod warp;
