// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The chip. It reaches the world only through a [`Host`], and never allocates.
//!
//! A host makes one [`Chip`], which is the registers, and gives each [`Engine`] a thread and some
//! storage. To follow a job, read `chip` (the doorbell), `engine` (slots and reports), `job`
//! (commands and the save area), `work` (tiles), and `port` (the MMU and the cache).
//!
//! Registers, slots, page tables, save areas and commands are all untrusted: none may cause a panic.

#![cfg_attr(not(any(test, MODULE)), no_std)]

mod cache;
mod chip;
mod engine;
mod errors;
mod host;
mod job;
mod mmu;
mod port;
mod sensors;
mod work;

pub use chip::Chip;
pub use engine::{Engine, Wait};
pub use host::{Extent, Host, Memory, Stray};
