// SPDX-License-Identifier: MIT

//! Commands in device memory, ready to run any number of times.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::command::{self, Command, Launch};
use crate::plan::{plan, Budget, Plan};
use crate::{device::lock, speed, Buffer, Error, Result, Vm};

/// A job is planned to take the timeout divided by this, since a shared host's speed varies.
const MARGIN: u64 = 8;

/// How [`Vm::record_with`] makes a list.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecordOptions<'a> {
    /// Buffers that the list keeps alive. A queue keeps a list alive while it runs.
    pub keep: &'a [&'a Buffer],
    /// Do not cut the work into jobs, even if it will time out.
    pub whole: bool,
}

/// Commands that can be submitted to any queue of their VM, any number of times, also at once.
#[derive(Clone, Debug)]
pub struct CommandList(Arc<Recorded>);

#[derive(Debug)]
struct Recorded {
    vm: Vm,
    memory: Buffer,
    jobs: Vec<Range<usize>>,
    /// The first command that a copy engine cannot run.
    computes: Option<&'static str>,
    /// Whether `memory` may go to another list afterwards.
    reusable: AtomicBool,
    _kept: Vec<Buffer>,
}

/// Small buffers that held lists before, so that recording a short list makes no new buffer.
#[derive(Debug, Default)]
pub(crate) struct Pool(Mutex<Vec<Buffer>>);

impl Pool {
    const BUFFER_SIZE: usize = 4 << 10;
    const CAPACITY: usize = 64;

    fn take(&self, vm: &Vm, size: usize) -> Result<Buffer> {
        if size > Self::BUFFER_SIZE {
            return vm.buffer(size);
        }
        let spare = lock(&self.0).pop();
        spare.map_or_else(|| vm.buffer(Self::BUFFER_SIZE), Ok)
    }

    fn give(&self, buffer: &Buffer) {
        let mut spare = lock(&self.0);
        if buffer.size() == Self::BUFFER_SIZE && spare.len() < Self::CAPACITY {
            spare.push(buffer.clone());
        }
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        if *self.reusable.get_mut() {
            self.vm.pool.give(&self.memory);
        }
    }
}

fn check(commands: &[Command]) -> Result<()> {
    commands
        .iter()
        .enumerate()
        .try_for_each(|(index, command)| {
            let checked = command.check();
            checked.map_err(|reason| Error::Command { index, reason })
        })
}

impl Vm {
    /// Checks `commands` and records them, as jobs that each stay well within the timeout.
    ///
    /// The first list on a device that might be too long for one job makes this measure the device,
    /// with a few short jobs of its own.
    pub fn record(&self, commands: &[Command]) -> Result<CommandList> {
        self.record_with(commands, RecordOptions::default())
    }

    /// Records `commands` as [`Vm::record`] does, with options.
    pub fn record_with(
        &self,
        commands: &[Command],
        options: RecordOptions<'_>,
    ) -> Result<CommandList> {
        check(commands)?;
        let computes = commands.iter().find(|c| !c.runs_on_copy_engine());
        let limits = self.device().limits()?;
        let mut budget = Budget {
            nanoseconds: if options.whole || self.space.faulting {
                u64::MAX
            } else {
                u64::from(limits.timeout_ms) * 1_000_000 / MARGIN
            },
            bytes: limits.commands_size.try_into().unwrap_or(usize::MAX),
            slowdown: speed::WORST_SLOWDOWN,
        };
        let worst = commands.iter().map(|c| budget.estimate(c));
        if computes.is_some() && worst.fold(0, u64::saturating_add) > budget.nanoseconds {
            budget.slowdown = speed::slowdown(self)?;
        }
        let plan = plan(commands, budget, self.device().properties().coherent);
        self.store(plan, computes.map(Command::name), options.keep)
    }

    /// Records encoded commands as one job, unchecked and unchanged.
    pub fn record_raw(&self, bytes: &[u8]) -> Result<CommandList> {
        if !bytes.len().is_multiple_of(8) {
            let reason = format!("commands come in multiples of 8 bytes, not {}", bytes.len());
            return Err(Error::Invalid(reason));
        }
        let plan = Plan {
            bytes: bytes.into(),
            jobs: std::iter::once(0..bytes.len()).collect(),
        };
        self.store(plan, None, &[])
    }

    /// Records a launch between other commands as one job. The list's own memory holds the argument
    /// bank, after them.
    pub(crate) fn record_launch(
        &self,
        launch: Launch,
        [before, after]: [&[Command]; 2],
        bank: &[u8],
        keep: &[&Buffer],
    ) -> Result<CommandList> {
        let command = Command::from(launch);
        let commands = [before, &[command], after].concat();
        let coherent = self.device().properties().coherent;
        let plan_of = |commands| plan(commands, Budget::UNLIMITED, coherent);
        check(&commands)?;
        let mut plan = plan_of(&commands);
        let bank_offset = plan.bytes.len();
        let offset = plan_of(before).bytes.len();
        plan.bytes.extend(bank);
        let list = self.store(plan, Some(command.name()), keep)?;
        let command = Command::from(Launch {
            arguments: list.0.memory.address() + bank_offset as u64,
            ..launch
        });
        let memory = &list.0.memory;
        memory.write(offset, command.encode(&mut [0; command::MAX_SIZE]))?;
        Ok(list)
    }

    fn store(
        &self,
        plan: Plan,
        computes: Option<&'static str>,
        keep: &[&Buffer],
    ) -> Result<CommandList> {
        let memory = self.pool.take(self, plan.bytes.len())?;
        memory.write(0, &plan.bytes)?;
        Ok(CommandList(Arc::new(Recorded {
            vm: self.clone(),
            memory,
            jobs: plan.jobs,
            computes,
            reusable: AtomicBool::new(true),
            _kept: keep.iter().copied().cloned().collect(),
        })))
    }
}

impl CommandList {
    /// The device addresses of each job's commands.
    pub fn jobs(&self) -> impl ExactSizeIterator<Item = Range<u64>> + '_ {
        let start = self.0.memory.address();
        let addresses = move |job: &Range<usize>| start + job.start as u64..start + job.end as u64;
        self.0.jobs.iter().map(addresses)
    }

    pub(crate) fn vm(&self) -> &Vm {
        &self.0.vm
    }

    pub(crate) fn computes(&self) -> Option<&'static str> {
        self.0.computes
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn never_reuse(&self) {
        self.0.reusable.store(false, Ordering::Relaxed);
    }

    /// The command at a device address, if it is in this list and valid.
    pub(crate) fn command_at(&self, address: u64) -> Option<Command> {
        let job = self.jobs().find(|job| job.contains(&address))?;
        let mut bytes = vec![0; command::MAX_SIZE.min((job.end - address) as usize)];
        let memory = &self.0.memory;
        memory
            .read((address - memory.address()) as usize, &mut bytes)
            .ok()?;
        Command::decode(&bytes).ok()
    }
}
