// SPDX-License-Identifier: GPL-2.0

//! Local memory as a region of the dmem cgroup controller.
//!
//! A buffer is charged for as long as it is in local memory. A cgroup at its `dmem.max` evicts its
//! own idle buffers, and otherwise gets system memory, just as it would on a chip that is full.

use super::{residency, Device};
use accel::dmem::{self, Arbiter, Charge, Limit, Pool, Region};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{aref::ARef, Mutex},
};

struct Reclaimer(ARef<Device>);

impl dmem::Reclaim for Reclaimer {
    fn reclaim(&self, pool: &Pool, bytes: u64) -> Result<bool> {
        residency::evict(&self.0, Some(pool), bytes)
    }
}

/// One device's region.
#[pin_data]
pub(super) struct Quota {
    /// Set from [`Quota::attach`] to [`Quota::unplug`], if the chip has local memory.
    #[pin]
    region: Mutex<Option<Region<Reclaimer>>>,
    #[pin]
    pub(super) arbiter: Arbiter,
}

impl Quota {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            region <- new_mutex!(None, "vnpu::Quota::region"),
            arbiter <- Arbiter::new(),
        })
    }

    pub(super) fn attach(&self, dev: &Device, size: u64) -> Result {
        let region = Region::register(dev.parent(), c"local", size, Reclaimer(dev.into()))?;
        *self.region.lock() = Some(region);
        Ok(())
    }

    pub(super) fn unplug(&self) {
        let region = self.region.lock().take();
        drop(region);
    }

    /// Charges `bytes` to the calling task's cgroup, or says whose limit is in the way.
    pub(super) fn try_charge(&self, bytes: u64) -> Result<Result<Charge, Limit>> {
        match &*self.region.lock() {
            Some(region) => region.try_charge(bytes),
            None => Ok(Ok(Charge::NONE)),
        }
    }
}
