// SPDX-License-Identifier: MIT

//! The ONNX Runtime plug-in: the provider, on devices that libvnpu drives.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use libvnpu::command::Command;
use libvnpu::{BufferOptions, CommandList, Event, Preempt, Queue, Vm};
use vnpu_graph::{Buffer, Description, Device, Error, Kind, Placement, Restrictions, Result};

vnpu_provider::export_provider!(Npu);

struct Npu {
    vm: Vm,
    lost: AtomicBool,
}

impl Npu {
    fn at(path: &Path) -> Result<Self> {
        let vm = libvnpu::Device::open(path).and_then(|device| device.vm());
        Ok(Self {
            vm: vm.map_err(Error::new)?,
            lost: AtomicBool::new(false),
        })
    }

    /// A chip with no MMU has one VM, and shares no buffers.
    fn has_mmu(&self) -> bool {
        self.vm.device().properties().mmu_levels != 0
    }

    /// Passes a result on, and notes whether it means that the device must be opened again.
    fn watch<T>(&self, result: libvnpu::Result<T>) -> Result<T> {
        result.map_err(|error| {
            self.lost
                .fetch_or(error.is_device_lost(), Ordering::Relaxed);
            let index = match &error {
                libvnpu::Error::Failed(failure) => failure.index,
                _ => None,
            };
            Error::new(error).of(index.map_or(Kind::Other, Kind::Command))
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
            bus_address: node.parent,
            product: node.product.into(),
        };
        Ok(libvnpu::nodes()
            .map_err(Error::new)?
            .into_iter()
            .map(describe)
            .collect())
    }

    fn open(description: &Description) -> Result<Self> {
        let address = &description.bus_address;
        let nodes = libvnpu::nodes().map_err(Error::new)?;
        match nodes.iter().find(|node| node.parent == *address) {
            Some(node) => Self::at(&node.path),
            None => Err(Error::new(format!(
                "cannot open {}: there is no device at {address} now; `vnpu info` lists the devices",
                description.name
            ))),
        }
    }

    fn open_again(&self) -> Result<Option<Self>> {
        let open = || Self::at(self.vm.device().path());
        self.has_mmu().then(open).transpose()
    }

    fn restrictions(&self) -> Restrictions {
        let chip = self.vm.device().properties();
        Restrictions {
            f16: chip.f16,
            static_shapes: chip.static_shapes,
        }
    }

    fn is_lost(&self) -> bool {
        self.lost.load(Ordering::Relaxed) || self.vm.device().is_lost()
    }

    fn owns(&self, buffer: &Memory) -> bool {
        self.vm.owns(&buffer.0)
    }

    fn allocate(&self, size: usize, placement: Placement) -> Result<Memory> {
        let options = BufferOptions {
            placement: match placement {
                Placement::Shared | Placement::Exported => libvnpu::Placement::System,
                Placement::Device => libvnpu::Placement::Local,
            },
            shareable: placement == Placement::Exported && self.has_mmu(),
        };
        self.watch(self.vm.allocate(size, options)).map(Memory)
    }

    fn import(&self, buffer: &Memory) -> Result<Memory> {
        // An error here may be the other opening's, so it says nothing of this one.
        self.vm.attach(&buffer.0).map(Memory).map_err(Error::new)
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

    fn wait(&self, job: &mut Event, patience: Duration) -> Result<bool> {
        self.watch(job.wait_for(patience))
    }

    /// Dropping a queue and its events cancels its jobs, but does not wait for them. Until their
    /// fences signal they may still write to memory that the next run uses.
    fn cancel(&self, queues: Vec<Queue>, jobs: Vec<Event>) {
        let fence = |job: &Event| job.sync_file().and_then(Event::from_sync_file);
        // A job whose fence cannot be had, for lack of a descriptor, is left to run to its end.
        let fence_or_job = |job: Event| fence(&job).unwrap_or(job);
        let ends: Vec<_> = jobs.into_iter().map(fence_or_job).collect();
        drop(queues);
        for end in ends {
            // Whether the job was cancelled or had just ended is of no interest.
            _ = end.wait();
        }
    }
}
