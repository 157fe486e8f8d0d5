// SPDX-License-Identifier: MIT

//! The list of a launch, and the local memory that its threads use.
//!
//! Local memory belongs to the queue, whose launches run one at a time. So a list can run on two
//! queues at once, and a long queue needs no more of it than one launch does. The descriptor holds
//! its address, so a queue runs a copy of the list that names its own.

use std::sync::{Mutex, OnceLock};

use crate::command::{self, Command, Launch};
use crate::module::Origin;
use crate::plan::{plan, Budget, Plan};
use crate::{device::lock, list, names, Buffer, CommandList, Result, Vm};

/// A launch between other commands as one job, and the argument bank after them.
#[derive(Debug)]
struct Layout {
    plan: Plan,
    launch: Launch,
    origin: Origin,
    launch_offset: usize,
    bank_offset: usize,
}

/// What a list keeps of a launch that needs local memory.
#[derive(Debug)]
pub(crate) struct Template {
    layout: Layout,
    local_bytes: usize,
    /// The copy that was made last, and the address of its local memory.
    latest: Mutex<Option<(u64, CommandList)>>,
    /// A copy with local memory of its own, for jobs that are not submitted through a queue.
    apart: OnceLock<Option<CommandList>>,
}

/// A queue's local memory, which grows to what its launches need.
#[derive(Debug, Default)]
pub(crate) struct LocalMemory(Mutex<Option<Buffer>>);

impl LocalMemory {
    fn at_least(&self, vm: &Vm, size: usize) -> Result<Buffer> {
        let mut buffer = lock(&self.0);
        match &*buffer {
            Some(buffer) if buffer.size() >= size => Ok(buffer.clone()),
            old => {
                // Queued launches keep the old one, so growing in small steps would add up.
                let size = size.max(old.as_ref().map_or(0, |old| old.size() * 3 / 2));
                Ok(buffer.insert(vm.buffer(size)?).clone())
            }
        }
    }
}

impl Layout {
    fn store(&self, vm: &Vm, local: u64, kept: Vec<Buffer>) -> Result<list::Recorded> {
        let list = list::Recorded::new(vm, &self.plan, Some("Launch"), kept)?;
        let command = Command::from(Launch {
            arguments: list.room().address() + self.bank_offset as u64,
            local,
            ..self.launch
        });
        let mut bytes = [0; command::MAX_SIZE];
        (list.room()).write(self.launch_offset, command.encode(&mut bytes))?;
        Ok(list.launching(self.origin.clone()))
    }
}

impl Template {
    /// A copy of `list`, whose template this is, that uses `memory`.
    pub fn copy(&self, list: &CommandList, memory: &LocalMemory) -> Result<CommandList> {
        let local = memory.at_least(list.vm(), self.local_bytes)?;
        let (address, mut latest) = (local.address(), lock(&self.latest));
        if let Some((_, copy)) = latest.as_ref().filter(|(other, _)| *other == address) {
            return Ok(copy.clone());
        }
        let kept = list.kept().iter().cloned().chain([local]).collect();
        let copy = self.layout.store(list.vm(), address, kept)?.finish(None);
        Ok(latest.insert((address, copy)).1.clone())
    }

    /// A copy of `list` that shares local memory with no other, unless there is no memory for it.
    pub fn apart(&self, list: &CommandList) -> Option<&CommandList> {
        list.vm().device().check_process().ok()?;
        let copy = || self.copy(list, &LocalMemory::default()).ok();
        self.apart.get_or_init(copy).as_ref()
    }
}

impl Vm {
    /// Records a launch between other commands. The list keeps alive the buffers at `addresses`,
    /// those that the commands name, and any that a word of the argument `bank` points into.
    pub(crate) fn record_launch(
        &self,
        launch: Launch,
        origin: Origin,
        [before, after]: [&[Command]; 2],
        bank: &[u8],
        local_bytes: usize,
        mut addresses: Vec<u64>,
    ) -> Result<CommandList> {
        let commands = [before, &[launch.into()], after].concat();
        list::check(&commands)?;
        for command in &commands {
            names::collect(command, &mut addresses);
        }
        let words = bank.as_chunks().0.iter();
        addresses.extend(words.map(|&word| u64::from_le_bytes(word)));

        let coherent = self.device().properties().coherent;
        let plan_of = |commands| plan(commands, Budget::UNLIMITED, coherent);
        let mut plan = plan_of(&commands);
        let bank_offset = plan.bytes.len();
        plan.bytes.extend(bank);
        let layout = Layout {
            plan,
            launch,
            origin,
            launch_offset: plan_of(before).bytes.len(),
            bank_offset,
        };
        let list = layout.store(self, 0, self.space.buffers_at(addresses))?;
        Ok(list.finish((local_bytes > 0).then(|| Template {
            layout,
            local_bytes,
            latest: Mutex::default(),
            apart: OnceLock::new(),
        })))
    }
}
