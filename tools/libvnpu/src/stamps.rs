// SPDX-License-Identifier: MIT

//! Places in device memory where an engine notes the time.

use std::sync::{Arc, Mutex};

use crate::command::{Command, Timestamp};
use crate::{device::lock, mapping::PAGE, Buffer, Result, Vm};

/// Gives out [`Stamp`]s, and knows how the chip's clock relates to the CPU's.
#[derive(Clone, Debug)]
pub struct Stamps(Arc<Pool>);

#[derive(Debug)]
struct Pool {
    vm: Vm,
    /// What to add to the chip's time.
    offset: u64,
    free: Mutex<Vec<(Buffer, usize)>>,
}

/// The place of one time. Keep it until the job that writes it has ended, as it is then reused.
#[derive(Debug)]
pub struct Stamp {
    pool: Arc<Pool>,
    buffer: Buffer,
    at: usize,
}

impl Vm {
    /// Makes a source of timestamps. This wakes the chip, to read its clock.
    pub fn stamps(&self) -> Result<Stamps> {
        // The first reading may have to wake the chip.
        let readings = [self.device().timestamp()?, self.device().timestamp()?];
        let best = readings[usize::from(readings[1].deviation_ns < readings[0].deviation_ns)];
        Ok(Stamps(Arc::new(Pool {
            vm: self.clone(),
            offset: (best.cpu_ns + best.deviation_ns / 2).wrapping_sub(best.device_ns),
            free: Mutex::default(),
        })))
    }
}

impl Stamps {
    /// A place that nothing else uses.
    pub fn take(&self) -> Result<Stamp> {
        self.0.vm.device().check_process()?;
        let mut free = lock(&self.0.free);
        let (buffer, at) = match free.pop() {
            Some(place) => place,
            None => {
                let buffer = self.0.vm.buffer(PAGE)?;
                let others = (0..PAGE).step_by(size_of::<u64>()).skip(1);
                free.extend(others.map(|at| (buffer.clone(), at)));
                (buffer, 0)
            }
        };
        let pool = self.0.clone();
        Ok(Stamp { pool, buffer, at })
    }
}

impl Stamp {
    /// The command that notes the time.
    pub fn command(&self) -> Command {
        let address = self.buffer.address() + self.at as u64;
        Timestamp { address }.into()
    }

    /// The time that was noted, in nanoseconds of `CLOCK_MONOTONIC`.
    pub fn read(&self) -> Result<u64> {
        let mut time = [0u64];
        self.buffer.read(self.at, &mut time)?;
        Ok(time[0].wrapping_add(self.pool.offset))
    }
}

impl Drop for Stamp {
    fn drop(&mut self) {
        if !self.buffer.device().is_inherited() {
            lock(&self.pool.free).push((self.buffer.clone(), self.at));
        }
    }
}
