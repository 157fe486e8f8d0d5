// SPDX-License-Identifier: MIT

//! The ONNX Runtime plug-in: the provider, on devices that libvnpu drives.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use libvnpu::command::Command;
use libvnpu::{BufferOptions, CommandList, Event, Preempt, Queue, Vm};
use vnpu_graph::{Buffer, Description, Device, Error, Placement, Result};

vnpu_provider::export_provider!(Npu);

struct Npu {
    vm: Vm,
    lost: AtomicBool,
}

impl Npu {
    /// Passes a result on, and notes whether it means that the device must be opened again.
    fn watch<T>(&self, result: libvnpu::Result<T>) -> Result<T> {
        result.map_err(|error| {
            self.lost
                .fetch_or(error.is_device_lost(), Ordering::Relaxed);
            Error::new(error)
        })
    }
}

struct Memory(libvnpu::Buffer);

impl Buffer for Memory {
    fn address(&self) -> u64 {
        self.0.address()
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.0.read(offset, bytes).map_err(Error::new)
    }

    fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.0.write(offset, bytes).map_err(Error::new)
    }
}

impl Device for Npu {
    type Buffer = Memory;
    type Queue = Queue;
    type Job = Event;
    type Recording = CommandList;

    fn list() -> Result<Vec<Description>> {
        let describe = |node: libvnpu::Node| Description {
            name: node.path.display().to_string(),
            product: node.product.into(),
        };
        Ok(libvnpu::nodes()
            .map_err(Error::new)?
            .into_iter()
            .map(describe)
            .collect())
    }

    fn open(description: &Description) -> Result<Self> {
        let vm = libvnpu::Device::open(&description.name).and_then(|device| device.vm());
        Ok(Self {
            vm: vm.map_err(Error::new)?,
            lost: AtomicBool::new(false),
        })
    }

    fn is_lost(&self) -> bool {
        self.lost.load(Ordering::Relaxed) || self.vm.device().is_lost()
    }

    fn owns(&self, buffer: &Memory) -> bool {
        self.vm.owns(&buffer.0)
    }

    fn allocate(&self, size: usize, placement: Placement) -> Result<Memory> {
        let placement = match placement {
            Placement::Shared => libvnpu::Placement::System,
            Placement::Device => libvnpu::Placement::Local,
        };
        let options = BufferOptions {
            placement,
            ..BufferOptions::default()
        };
        self.watch(self.vm.allocate(size, options)).map(Memory)
    }

    /// Unless a waiting job can be taken off its engine, two such runs could block each other.
    fn engines(&self) -> usize {
        let chip = self.vm.device().properties();
        match chip.preempt {
            Preempt::Tile => chip.compute_engines as usize,
            _ => 1,
        }
    }

    fn queue(&self) -> Result<Queue> {
        self.watch(self.vm.queue())
    }

    fn record(&self, commands: &[Command]) -> Result<CommandList> {
        self.watch(self.vm.record_by_address(commands))
    }

    fn submit(&self, queue: &Queue, list: &CommandList) -> Result<Event> {
        self.watch(queue.submit(list))
    }

    fn wait(&self, job: &mut Event, patience: Option<Duration>) -> Result<bool> {
        self.watch(match patience {
            Some(patience) => job.wait_for(patience),
            None => job.wait().map(|()| true),
        })
    }
}
