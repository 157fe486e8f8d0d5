// SPDX-License-Identifier: MIT

//! A session's share of the device: its queue, its resident memory and its arena.

use std::collections::HashMap;
use std::sync::Arc;

use vnpu_hw::command::{Command, CopyBytes};

use crate::program::{Bindings, Program, ALIGNMENT};
use crate::{Buffer, Device, Placement, Result};

/// Weights go to the device through a buffer of this size. Reusing its pages is far cheaper than
/// touching new ones, and than writing to local memory across the bus.
const STAGING: usize = 8 << 20;
/// Resident memory grows by as much again as there is, within these bounds.
const GROWTH: (usize, usize) = (64 << 10, 16 << 20);

pub struct Runtime<D: Device> {
    pub device: Arc<D>,
    queue: D::Queue,
    resident: Vec<D::Buffer>,
    /// Bytes used of the last of `resident`.
    used: usize,
    arena: Option<D::Buffer>,
    pub packed: HashMap<Vec<i64>, u64>,
}

impl<D: Device> Runtime<D> {
    pub fn new(device: Arc<D>) -> Result<Self> {
        let queue = device.queue()?;
        Ok(Self {
            device,
            queue,
            resident: Vec::new(),
            used: 0,
            arena: None,
            packed: HashMap::new(),
        })
    }

    pub fn reserve(&mut self, size: usize) -> Result<u64> {
        let size = size.next_multiple_of(ALIGNMENT);
        if let Some(last) = self
            .resident
            .last()
            .filter(|last| self.used + size <= last.size())
        {
            self.used += size;
            return Ok(last.address() + (self.used - size) as u64);
        }
        let total: usize = self.resident.iter().map(Buffer::size).sum();
        let buffer = self
            .device
            .allocate(size.max(total.clamp(GROWTH.0, GROWTH.1)), Placement::Device)?;
        let address = buffer.address();
        self.resident.push(buffer);
        self.used = size;
        Ok(address)
    }

    /// Makes each of `blocks` resident, and gives their addresses.
    pub fn upload(&mut self, blocks: &[&[u8]]) -> Result<Vec<u64>> {
        let total: usize = blocks.iter().map(|block| block.len()).sum();
        if total == 0 {
            return Ok(vec![0; blocks.len()]);
        }
        let staging = self
            .device
            .allocate(total.min(STAGING), Placement::Shared)?;
        let (mut addresses, mut copies, mut filled) = (Vec::new(), Vec::new(), 0);
        for block in blocks {
            let address = self.reserve(block.len())?;
            addresses.push(address);
            for (chunk, dst) in block.chunks(STAGING).zip((address..).step_by(STAGING)) {
                if filled + chunk.len() > staging.size() {
                    self.run_once(&std::mem::take(&mut copies))?;
                    filled = 0;
                }
                staging.write(filled, chunk)?;
                let src = staging.address() + filled as u64;
                copies.push(
                    CopyBytes {
                        dst,
                        src,
                        size: chunk.len() as u64,
                    }
                    .into(),
                );
                filled += chunk.len();
            }
        }
        self.run_once(&copies)?;
        Ok(addresses)
    }

    /// The address of an arena that is large enough for `program`. All programs share it.
    pub fn arena(&mut self, program: &Program) -> Result<u64> {
        let have = self.arena.as_ref().map_or(0, Buffer::size);
        if have < program.arena_size {
            self.arena = None;
            let size = program.arena_size.max(have + have / 4);
            self.arena = Some(self.device.allocate(size, Placement::Device)?);
        }
        Ok(self.arena.as_ref().map_or(0, Buffer::address))
    }

    pub fn record(&self, program: &Program, bindings: &Bindings) -> Result<D::Recording> {
        self.device.record(&self.queue, &program.bind(bindings))
    }

    pub fn run(&mut self, recording: &D::Recording) -> Result<()> {
        self.device.run(&mut self.queue, recording)
    }

    pub fn run_once(&mut self, commands: &[Command]) -> Result<()> {
        if commands.is_empty() {
            return Ok(());
        }
        let recording = self.device.record(&self.queue, commands)?;
        self.run(&recording)
    }
}
