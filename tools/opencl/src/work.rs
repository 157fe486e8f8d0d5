// SPDX-License-Identifier: MIT

//! What a command does, apart from when: a list for an engine, or something for the CPU, or nothing.

use libvnpu::command::Command;
use libvnpu::{Buffer, CommandList, Engine};
use opencl_sys::*;

use crate::memory::Memory;
use crate::object::Ref;
use crate::printing::Printer;
use crate::queue::Queue;
use crate::stamps::{self, Stamps};
use crate::transfer::{Space, Transfer};
use crate::Result;

/// Up to this size, the CPU copies sooner than an engine can be started and waited for.
const CPU_COPY_BYTES: usize = 512 << 10;

pub type Task = Box<dyn FnOnce() -> libvnpu::Result<()> + Send>;

#[derive(Default)]
pub struct Work {
    pub list: Option<(Engine, CommandList)>,
    /// Done if there is no list, or if the list meets memory that the chip cannot mirror.
    pub on_cpu: Option<Task>,
    /// For a map that gives a buffer's own pages: the buffer. Its event ends well only if those
    /// still hold the contents, which they do not once the device is gone.
    pub shown: Option<Buffer>,
    /// For a launch that may print.
    pub printer: Option<Printer>,
    /// Where the list leaves its times.
    pub stamps: Option<Stamps>,
    /// The buffers that it uses, which live until it has ended.
    #[expect(dead_code, reason = "only held")]
    pub keep: Vec<Ref<Memory>>,
}

impl Work {
    /// Has `record` make the list, given the commands that must come before and after its own.
    pub fn on_device(
        queue: &Queue,
        engine: Engine,
        record: impl FnOnce([&[Command]; 2]) -> libvnpu::Result<CommandList>,
    ) -> Result<Self> {
        let failed = || queue.context.because(CL_OUT_OF_RESOURCES);
        let stamps = queue.stamps().map_err(failed())?;
        let around = stamps.as_ref().map(Stamps::commands);
        Ok(Self {
            list: Some((engine, record(stamps::around(&around)).map_err(failed())?)),
            stamps,
            ..Self::default()
        })
    }

    /// Commands for a copy engine, which use `spaces`.
    pub fn moves(queue: &Queue, commands: &[Command], spaces: &[&Space]) -> Result<Self> {
        let record = |[before, after]: [&[Command]; 2]| {
            queue.vm().record(&[before, commands, after].concat())
        };
        let keep = spaces.iter().filter_map(|space| match space {
            Space::Buffer(memory) => Some(memory.clone()),
            Space::Process => None,
        });
        Ok(Self {
            keep: keep.collect(),
            ..Self::on_device(queue, Engine::Copy, record)?
        })
    }

    /// A copy. `is_prompt` says that having the CPU do it adds no round trip: it can start now, or
    /// the program waits for it anyway.
    ///
    /// # Safety
    ///
    /// The sides in the process's memory are the copy's to use until it has ended.
    pub unsafe fn copy(queue: &Queue, transfer: Transfer, is_prompt: bool) -> Result<Self> {
        let spaces = [&transfer.to.space, &transfer.from.space];
        let uses_process = spaces.iter().any(|space| matches!(space, Space::Process));
        let is_quick = is_prompt && transfer.bytes() <= CPU_COPY_BYTES;
        let work = match uses_process && (is_quick || !queue.member().device.has_sva) {
            true => Self::default(),
            false => Self::moves(queue, &transfer.commands(queue.place), &spaces)?,
        };
        let suits_cpu = transfer.suits_cpu();
        // SAFETY: The caller vouches for the memory, and the copy has not ended when this runs.
        let on_cpu: Task = Box::new(move || unsafe { transfer.run() });
        Ok(Self {
            on_cpu: suits_cpu.then_some(on_cpu),
            ..work
        })
    }
}
