// SPDX-License-Identifier: MIT

//! Places in device memory where an engine notes when a command starts and ends.

use std::sync::{Arc, Mutex};

use libvnpu::command::{Command, Timestamp};
use libvnpu::{Buffer, Vm};

use crate::lock;

const PAIR_BYTES: usize = size_of::<[u64; 2]>();
const BUFFER_BYTES: usize = 4 << 10;

/// A queue's places, and how the chip's clock relates to the CPU's.
pub struct Pool {
    vm: Vm,
    /// What to add to the chip's time.
    offset: u64,
    free: Mutex<Vec<(Buffer, usize)>>,
}

/// The place of one command's two times.
pub struct Stamps {
    pool: Arc<Pool>,
    buffer: Buffer,
    at: usize,
}

impl Pool {
    pub fn new(vm: &Vm) -> libvnpu::Result<Arc<Self>> {
        // The first reading may have to wake the chip.
        let readings = [vm.device().timestamp()?, vm.device().timestamp()?];
        let best = readings[usize::from(readings[1].deviation_ns < readings[0].deviation_ns)];
        Ok(Arc::new(Self {
            vm: vm.clone(),
            offset: (best.cpu_ns + best.deviation_ns / 2).wrapping_sub(best.device_ns),
            free: Mutex::default(),
        }))
    }

    pub fn take(self: &Arc<Self>) -> libvnpu::Result<Stamps> {
        let mut free = lock(&self.free);
        let (buffer, at) = match free.pop() {
            Some(place) => place,
            None => {
                let buffer = self.vm.buffer(BUFFER_BYTES)?;
                let others = (PAIR_BYTES..BUFFER_BYTES).step_by(PAIR_BYTES);
                free.extend(others.map(|at| (buffer.clone(), at)));
                (buffer, 0)
            }
        };
        Ok(Stamps {
            pool: self.clone(),
            buffer,
            at,
        })
    }
}

impl Stamps {
    /// The commands that note the start and the end.
    pub fn commands(&self) -> [Command; 2] {
        let start = self.buffer.address() + self.at as u64;
        [start, start + 8].map(|address| Timestamp { address }.into())
    }

    /// The two times, on the CPU's clock.
    pub fn read(&self) -> libvnpu::Result<[u64; 2]> {
        let mut times = [0u64; 2];
        self.buffer.read(self.at, &mut times)?;
        Ok(times.map(|time| time.wrapping_add(self.pool.offset)))
    }
}

/// What goes before and after a command's own, given its [`Stamps::commands`] if it has any.
pub fn around(stamps: &Option<[Command; 2]>) -> [&[Command]; 2] {
    [0, 1].map(|end| stamps.as_ref().map_or(&[][..], |both| &both[end..=end]))
}

impl Drop for Stamps {
    fn drop(&mut self) {
        lock(&self.pool.free).push((self.buffer.clone(), self.at));
    }
}
