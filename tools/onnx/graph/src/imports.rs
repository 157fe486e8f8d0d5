// SPDX-License-Identifier: MIT

//! The inputs and outputs that a session has mapped. Any session may be given any tensor, so they
//! are allocated outside every session's own address space.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::{Arc, Weak};

use crate::{Argument, Buffer, Device, Result};

/// A buffer is unmapped once this many runs have not used it, since each that is mapped adds to the
/// cost of a submit.
const IDLE_RUNS: u64 = 16;

struct Import<D: Device> {
    /// Tells when the buffer is freed, and keeps another from getting its key.
    original: Weak<D::Buffer>,
    mapped: D::Buffer,
    last_run: u64,
}

pub struct Imports<D: Device> {
    /// By the address of the original's `Arc`.
    buffers: HashMap<usize, Import<D>>,
    runs: u64,
}

impl<D: Device> Imports<D> {
    pub fn new() -> Self {
        Self {
            buffers: HashMap::new(),
            runs: 0,
        }
    }

    /// Unmaps the buffers that have been freed, or have lain idle. No job may be running.
    pub fn start_run(&mut self) {
        self.runs += 1;
        self.buffers.retain(|_, import| {
            import.original.strong_count() > 0 && self.runs - import.last_run <= IDLE_RUNS
        });
    }

    /// The address at which the commands of `device` find `argument` during this run.
    pub fn address(&mut self, device: &D, argument: &Argument<D>) -> Result<u64> {
        let Some((buffer, offset)) = &argument.memory else {
            return Ok(0);
        };
        if device.owns(buffer) {
            return Ok(buffer.address() + *offset as u64);
        }
        let import = match self.buffers.entry(Arc::as_ptr(buffer).addr()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Import {
                original: Arc::downgrade(buffer),
                mapped: device.import(buffer)?,
                last_run: 0,
            }),
        };
        import.last_run = self.runs;
        Ok(import.mapped.address() + *offset as u64)
    }
}
