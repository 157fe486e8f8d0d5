// SPDX-License-Identifier: MIT

//! One client of a mix, with its own opening of the device.

use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use anyhow::Result;
use libvnpu::command::{Command, Fill};
use libvnpu::{matmul, RecordOptions};
use libvnpu::{BufferOptions, CommandList, Device, Placement, Queue, QueueOptions};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use super::mix::Kind;

const LOCAL: BufferOptions = BufferOptions {
    placement: Placement::Local,
    shareable: false,
};

/// Memory of the process that can be given back, so that the next job faults on it again.
struct Fresh {
    address: usize,
    size: usize,
}

impl Fresh {
    fn new(size: usize) -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: The kernel chooses an unused range. It stays mapped until the process exits.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), size, access, MapFlags::PRIVATE) }?;
        Ok(Self {
            address: start as usize,
            size,
        })
    }

    /// Writes a word in each 2 MiB, which is as far as the driver maps around a fault.
    fn touch(&self) -> impl Iterator<Item = Command> {
        let words = (self.address..self.address + self.size).step_by(2 << 20);
        words.map(|word| {
            Fill {
                dst: word as u64,
                size: 8,
                pattern: 1,
            }
            .into()
        })
    }

    fn discard(&self) -> Result<()> {
        // SAFETY: The range is this value's own, and the CPU never reads it.
        Ok(unsafe { mm::madvise(self.address as *mut _, self.size, Advice::LinuxDontNeed) }?)
    }
}

pub struct Client {
    pub name: String,
    queue: Queue,
    job: CommandList,
    period: Option<Duration>,
    fresh: Option<Fresh>,
}

impl Client {
    pub fn new(device: Device, name: String, kind: &Kind) -> Result<Self> {
        let size_of = |mebibytes: u32| (mebibytes > 0).then_some((mebibytes as usize) << 20);
        let fresh = size_of(kind.fault_mb).map(Fresh::new).transpose()?;
        let vm = match fresh {
            // SAFETY: Outside its buffers the job uses only `fresh`, to which no reference points.
            Some(_) => unsafe { device.sva_vm() }?,
            None => device.vm()?,
        };
        let matrices = vm.allocate((kind.matmul * kind.matmul) as usize * 8, LOCAL)?;
        let ballast = size_of(kind.memory_mb)
            .map(|size| vm.allocate(size, LOCAL))
            .transpose()?;

        let mut commands: Vec<_> = fresh.iter().flat_map(Fresh::touch).collect();
        let (factor, half) = (matrices.address(), matrices.size() as u64 / 2);
        let square = matmul(factor + half, factor, factor, [kind.matmul; 3])?;
        commands.extend((0..kind.commands).map(|_| square));
        let keep: Vec<_> = ballast.iter().chain([&matrices]).collect();
        // The size of a job is what a mix is about, so the library must not cut it.
        let job = vm.record_with(
            &commands,
            RecordOptions {
                keep: &keep,
                whole: true,
            },
        )?;
        let options = QueueOptions {
            priority: kind.priority,
            ..QueueOptions::default()
        };
        let period = kind.rate.map(|rate| Duration::from_secs_f64(1.0 / rate));
        Ok(Self {
            name,
            queue: vm.queue_with(options)?,
            job,
            period,
            fresh,
        })
    }

    /// Its engine time so far, divided by the number of engines.
    pub fn engine_share_ns(&self) -> Result<u64> {
        let engines = self.queue.vm().device().properties().compute_engines;
        Ok(self.queue.status()?.engine_ns / u64::from(engines))
    }

    /// Submits jobs for `length`, and returns their latencies in nanoseconds.
    pub fn run(&self, start: Instant, length: Duration) -> Result<Vec<u64>> {
        // A second job keeps the queue full while the first one's completion is seen.
        let depth = if self.period.is_none() && self.fresh.is_none() {
            2
        } else {
            1
        };
        let (mut latencies, mut running) = (Vec::new(), VecDeque::new());
        let mut due = Duration::ZERO;
        loop {
            while running.len() < depth && due < length {
                thread::sleep(due.saturating_sub(start.elapsed()));
                self.fresh.iter().try_for_each(Fresh::discard)?;
                running.push_back((Instant::now(), self.queue.submit(&self.job)?));
                due += self.period.unwrap_or_default();
            }
            let Some((submitted, event)) = running.pop_front() else {
                return Ok(latencies);
            };
            event.wait()?;
            latencies.push(submitted.elapsed().as_nanos() as u64);
            // A client that is late submits one job at once, and drops the others that it missed.
            due = due.max(start.elapsed());
        }
    }
}
