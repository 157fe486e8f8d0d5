// SPDX-License-Identifier: MIT

//! A session's share of the device: its queues, its resident memory and its arena.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use vnpu_hw::command::{Command, CopyBytes};
use vnpu_hw::tile::PANEL_ROW;

use crate::builder::Key;
use crate::error::ensure;
use crate::imports::Imports;
use crate::program::{Bindings, Program, Tagged};
use crate::spread::{spread, COUNTER_STRIDE};
use crate::tensor::Tensor;
use crate::{Argument, Buffer, Device, Kind, Placement, Result};

/// Weights go to the device through a buffer of this size. Reusing its pages is far cheaper than
/// touching new ones, and than writing to local memory across the bus.
const STAGING: usize = 8 << 20;
/// Resident memory grows by as much again as there is, within these bounds.
const GROWTH: (usize, usize) = (64 << 10, 16 << 20);

/// How long a job is waited for before checking whether the run has been terminated, or the job of
/// another engine has failed.
pub const PATIENCE: Duration = Duration::from_millis(50);

/// Gives an error if the run that the calling thread works for has been told to stop.
pub type Terminated = Arc<dyn Fn() -> Result<()> + Send + Sync>;

/// For each engine, a recording and the node of each of its commands.
pub type Recorded<D> = Vec<(<D as Device>::Recording, Vec<usize>)>;

pub struct Runtime<D: Device> {
    pub device: Arc<D>,
    engines: usize,
    terminated: Terminated,
    pub imports: Imports<D>,
    queues: Vec<D::Queue>,
    /// Where the engines meet, if there are several.
    counters: Option<D::Buffer>,
    resident: Vec<D::Buffer>,
    /// Bytes used of the last of `resident`.
    used: usize,
    /// By address, the weights that are needed only until they are packed.
    pub unpacked: HashMap<u64, D::Buffer>,
    arena: Option<D::Buffer>,
    pub kept: HashMap<Key, Tensor>,
}

impl<D: Device> Runtime<D> {
    pub fn new(device: Arc<D>, engines: usize, terminated: Terminated) -> Result<Self> {
        let most = device.engines();
        ensure!(
            (1..=most).contains(&engines),
            "cannot use {engines} engines: one run can have from 1 to {most} on this device"
        );
        let counters =
            (engines > 1).then(|| device.allocate(engines * COUNTER_STRIDE, Placement::Shared));
        Ok(Self {
            counters: counters.transpose()?,
            device,
            engines,
            terminated,
            imports: Imports::new(),
            queues: Vec::new(),
            resident: Vec::new(),
            used: 0,
            unpacked: HashMap::new(),
            arena: None,
            kept: HashMap::new(),
        })
    }

    pub fn reserve(&mut self, size: usize) -> Result<u64> {
        // The chip reads packed weights in place only if none of their rows crosses a page.
        let size = size.next_multiple_of(PANEL_ROW as usize);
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

    /// Makes each of `blocks` resident, and gives their addresses. Those that are marked get a buffer
    /// each, in [`Self::unpacked`].
    pub fn upload(&mut self, blocks: &[(&[u8], bool)]) -> Result<Vec<u64>> {
        let total: usize = blocks.iter().map(|block| block.0.len()).sum();
        if total == 0 {
            return Ok(vec![0; blocks.len()]);
        }
        let staging = self
            .device
            .allocate(total.min(STAGING), Placement::Shared)?;
        let (mut addresses, mut copies, mut filled) = (Vec::new(), Vec::new(), 0);
        for &(block, until_packed) in blocks {
            let address = if until_packed {
                let buffer = self.device.allocate(block.len(), Placement::Device)?;
                *self
                    .unpacked
                    .entry(buffer.address())
                    .insert_entry(buffer)
                    .key()
            } else {
                self.reserve(block.len())?
            };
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

    /// The addresses for a run of `program`. `tables` came from [`Self::tables`].
    pub fn bindings(
        &mut self,
        program: &Program,
        tables: Option<&D::Buffer>,
        arguments: [&[Argument<D>]; 2],
    ) -> Result<Bindings> {
        let [inputs, outputs] = arguments.map(|arguments| {
            let address = |argument| self.imports.address(&self.device, argument);
            arguments.iter().map(address).collect::<Result<_>>()
        });
        Ok(Bindings {
            inputs: inputs?,
            outputs: outputs?,
            arena: self.arena(program)?,
            tables: tables.map_or(0, Buffer::address),
        })
    }

    /// Moves the tables of `program`, if it has any, to the device.
    pub fn tables(&self, program: &mut Program) -> Result<Option<D::Buffer>> {
        let tables = std::mem::take(&mut program.tables);
        if tables.is_empty() {
            return Ok(None);
        }
        let size = tables.iter().map(|table| table.len()).sum();
        let (buffer, mut offset) = (self.device.allocate(size, Placement::Shared)?, 0);
        for table in tables {
            buffer.write(offset, &table)?;
            offset += table.len();
        }
        Ok(Some(buffer))
    }

    /// The address of an arena that is large enough for `program`. All programs share it.
    fn arena(&mut self, program: &Program) -> Result<u64> {
        let have = self.arena.as_ref().map_or(0, Buffer::size);
        if have < program.arena_size {
            self.arena = None;
            let size = program.arena_size.max(have + have / 4);
            self.arena = Some(self.device.allocate(size, Placement::Device)?);
        }
        Ok(self.arena.as_ref().map_or(0, Buffer::address))
    }

    pub fn record(&self, program: &Program, bindings: &Bindings) -> Result<Recorded<D>> {
        let commands = program.bind(bindings);
        let lists = match &self.counters {
            Some(counters) => spread(&commands, self.engines, counters.address()),
            None => vec![commands],
        };
        let record = |list: Vec<Tagged>| {
            let (commands, nodes): (Vec<_>, _) = list.into_iter().unzip();
            Ok((self.device.record(&commands)?, nodes))
        };
        lists.into_iter().map(record).collect()
    }

    pub fn run(&mut self, recorded: &Recorded<D>) -> Result<()> {
        while self.queues.len() < recorded.len() {
            self.queues.push(self.device.queue()?);
        }
        self.run_together(recorded)
            .inspect_err(|_| self.queues.clear())
    }

    /// Runs jobs that may wait for each other, and leaves none running. If one fails, the others
    /// are let past every meeting, so that they end at once and do not count as hangs.
    fn run_together(&mut self, recorded: &Recorded<D>) -> Result<()> {
        let set_counters = |byte| {
            let mut counters = self.counters.iter();
            counters.try_for_each(|buffer| buffer.write(0, &vec![byte; buffer.size()]))
        };
        set_counters(0)?;
        let submit = |(queue, list)| {
            let (recording, nodes): &(_, Vec<usize>) = list;
            (self.device.submit(queue, recording), nodes)
        };
        let mut jobs: VecDeque<_> = self.queues.iter().zip(recorded).map(submit).collect();
        let mut result = Ok(());
        while let Some((job, nodes)) = jobs.pop_front() {
            match job.and_then(|mut job| Ok((self.device.wait(&mut job, PATIENCE)?, job))) {
                Ok((true, _)) => {}
                Ok((false, job)) => {
                    jobs.push_back((Ok(job), nodes));
                    if let Err(terminated) = (self.terminated)() {
                        let queues = std::mem::take(&mut self.queues);
                        let jobs = jobs.into_iter().flat_map(|it| it.0).collect();
                        self.device.cancel(queues, jobs);
                        return Err(terminated);
                    }
                }
                Err(error) => {
                    let kind = match error.kind {
                        Kind::Command(at) if at < nodes.len() => Kind::Node(nodes[at]),
                        other => other,
                    };
                    result = result.and(Err(error.of(kind)));
                    // This fails only if the device is gone, and then all its jobs have ended.
                    let _ = set_counters(u8::MAX);
                }
            }
        }
        result
    }

    fn run_once(&mut self, commands: &[Command]) -> Result<()> {
        self.run(&vec![(self.device.record(commands)?, Vec::new())])
    }
}
