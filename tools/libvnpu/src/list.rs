// SPDX-License-Identifier: MIT

//! Commands in device memory, ready to run any number of times.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use crate::check::Script;
use crate::command::{self, Command};
use crate::launch::{LocalMemory, Template};
use crate::module::Origin;
use crate::plan::{plan, Budget, Plan};
use crate::{names, pool::Room, speed, Buffer, Error, Result, Vm};

/// A job is planned to take the timeout divided by this, since a shared host's speed varies.
const MARGIN: u64 = 8;

/// How [`Vm::record_with`] makes a list.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecordOptions<'a> {
    /// Buffers to keep alive besides those that the commands name, such as one that a kernel reaches
    /// through a pointer in memory.
    pub keep: &'a [&'a Buffer],
    /// Do not cut the work into jobs, even if it will time out.
    pub whole: bool,
}

/// Commands that can be submitted to any queue of their VM, any number of times, also at once.
///
/// A list keeps alive the buffers that its commands name, and a queue keeps a list alive while it
/// runs.
#[derive(Clone, Debug)]
pub struct CommandList(Arc<Recorded>);

#[derive(Debug)]
pub(crate) struct Recorded {
    vm: Vm,
    room: Room,
    jobs: Vec<Range<usize>>,
    /// As [`Plan::ends`].
    ends: Vec<usize>,
    /// The first command that a copy engine cannot run.
    computes: Option<&'static str>,
    kept: Vec<Buffer>,
    /// For a launch that needs local memory. Only copies of such a list are run.
    template: Option<Box<Template>>,
    /// While the checker is on.
    script: Option<Box<Script>>,
    /// For a launch from a module.
    origin: Option<Origin>,
}

impl Recorded {
    /// Writes `plan` to device memory.
    pub fn new(
        vm: &Vm,
        plan: &Plan,
        computes: Option<&'static str>,
        kept: Vec<Buffer>,
    ) -> Result<Self> {
        let room = vm.pool.take(vm, plan.bytes.len())?;
        room.write(0, &plan.bytes)?;
        Ok(Self {
            vm: vm.clone(),
            room,
            jobs: plan.jobs.clone(),
            ends: plan.ends.clone(),
            computes,
            kept,
            template: None,
            script: Script::of(&plan.bytes[..plan.jobs.last().map_or(0, |job| job.end)]),
            origin: None,
        })
    }

    pub fn room(&self) -> &Room {
        &self.room
    }

    /// Notes which kernel the list's launch runs.
    pub fn launching(self, origin: Origin) -> Self {
        let origin = Some(origin);
        Self { origin, ..self }
    }

    pub fn finish(self, template: Option<Template>) -> CommandList {
        let template = template.map(Box::new);
        CommandList(Arc::new(Self { template, ..self }))
    }
}

pub(crate) fn check(commands: &[Command]) -> Result<()> {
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
        let mut kept = self.named_by(commands.iter().copied())?;
        kept.extend(options.keep.iter().copied().cloned());
        self.record_keeping(commands, options.whole, kept)
    }

    /// Records `commands` as [`Vm::record`] does, but keeps no buffer alive. The list acts on
    /// whatever is at its addresses when it runs. It is for a cache of lists that is keyed by those.
    pub fn record_by_address(&self, commands: &[Command]) -> Result<CommandList> {
        self.record_keeping(commands, false, Vec::new())
    }

    fn record_keeping(
        &self,
        commands: &[Command],
        whole: bool,
        kept: Vec<Buffer>,
    ) -> Result<CommandList> {
        check(commands)?;
        let computes = commands.iter().find(|c| !c.runs_on_copy_engine());
        let limits = self.device().limits()?;
        let mut budget = Budget {
            nanoseconds: if whole || self.space.faulting {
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
        Ok(Recorded::new(self, &plan, computes.map(Command::name), kept)?.finish(None))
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
            ends: Vec::new(),
        };
        let commands = command::decode_all(bytes).filter_map(|(_, command)| command.ok());
        Ok(Recorded::new(self, &plan, None, self.named_by(commands)?)?.finish(None))
    }

    /// The buffers that `commands` name.
    fn named_by(&self, commands: impl Iterator<Item = Command>) -> Result<Vec<Buffer>> {
        self.device().check_process()?;
        let mut addresses = Vec::new();
        commands.for_each(|command| names::collect(&command, &mut addresses));
        Ok(self.space.buffers_at(addresses))
    }
}

impl CommandList {
    /// The device addresses of each job's commands, for use with [`sys`](crate::sys). A launch that
    /// is submitted that way has local memory of its own, so it must not run twice at once.
    pub fn jobs(&self) -> impl ExactSizeIterator<Item = Range<u64>> + '_ {
        let apart = self.0.template.as_ref().and_then(|it| it.apart(self));
        let start = apart.unwrap_or(self).0.room.address();
        let addresses = move |job: &Range<usize>| start + job.start as u64..start + job.end as u64;
        self.0.jobs.iter().map(addresses)
    }

    /// What a queue that has this local memory runs for the list.
    pub(crate) fn with_local(&self, memory: &LocalMemory) -> Result<Cow<'_, Self>> {
        match &self.0.template {
            Some(template) => template.copy(self, memory).map(Cow::Owned),
            None => Ok(Cow::Borrowed(self)),
        }
    }

    pub(crate) fn kept(&self) -> &[Buffer] {
        &self.0.kept
    }

    pub(crate) fn script(&self) -> Option<&Script> {
        self.0.script.as_deref()
    }

    pub(crate) fn origin(&self) -> Option<&Origin> {
        self.0.origin.as_ref()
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
        self.0.room.never_reuse();
    }

    /// Which of the commands that were recorded is at a device address, whole or in part.
    pub(crate) fn index_at(&self, address: u64) -> Option<usize> {
        let offset = address.checked_sub(self.0.room.address())? as usize;
        let index = self.0.ends.partition_point(|&end| end <= offset);
        (index < self.0.ends.len()).then_some(index)
    }

    /// The command at a device address, if it is in this list and valid.
    pub(crate) fn command_at(&self, address: u64) -> Option<Command> {
        let job = self.jobs().find(|job| job.contains(&address))?;
        let mut bytes = vec![0; command::MAX_SIZE.min((job.end - address) as usize)];
        let room = &self.0.room;
        room.read((address - room.address()) as usize, &mut bytes)
            .ok()?;
        Command::decode(&bytes).ok()
    }
}
