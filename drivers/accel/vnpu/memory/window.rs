// SPDX-License-Identifier: GPL-2.0

//! Memory on a chip with no MMU, whose commands reach one window of local memory.
//!
//! Nothing separates two clients there, so one file at a time owns the window, from its first VM or
//! buffer until the last is gone. The window starts empty and grows over each new buffer. All that
//! it takes in is cleared first, because a job can read the gaps as well.

use super::{local::Allocation, residency::transfer, tables::Runs, Device};
use accel::{mutex::Killable, new_killable};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{aref::ARef, Mutex},
};
use vnpu_hw::address::{Location, PAGE_SIZE};

#[derive(Default)]
struct Owner {
    client: u64,
    claims: usize,
    has_vm: bool,
}

/// One device's window.
#[pin_data]
pub(super) struct Window {
    /// How far it reaches, in bytes. The paging engine is waited for under this lock.
    #[pin]
    limit: Killable<u64>,
    /// Apart from `limit`, because a claim may be dropped anywhere.
    #[pin]
    owner: Mutex<Owner>,
}

impl Window {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            limit <- new_killable!(0, "vnpu window limit"),
            owner <- new_mutex!(Owner::default()),
        })
    }
}

/// One VM's or buffer's share in owning the window.
pub(super) struct Claim {
    dev: ARef<Device>,
    is_vm: bool,
}

/// Local memory from this offset on.
struct Onward(u64);

impl Runs for Onward {
    fn run_at(&self, offset: u64) -> Option<(Location, u64)> {
        Some((Location::Local(self.0).offset(offset), u64::MAX))
    }
}

impl Claim {
    /// Fails with `EBUSY` if another client owns the window, or for a second VM.
    pub(super) fn new(dev: &Device, client: u64, is_vm: bool) -> Result<Self> {
        let mut limit = dev.memory.window.limit.lock()?;
        let mut owner = dev.memory.window.owner.lock();
        let first = owner.claims == 0;
        if !first && (owner.client != client || (is_vm && owner.has_vm)) {
            return Err(EBUSY);
        }
        owner.client = client;
        owner.claims = owner.claims.saturating_add(1);
        owner.has_vm |= is_vm;
        drop(owner);
        if first {
            *limit = 0;
            dev.scheduler.set_window(0, 0);
        }
        Ok(Self {
            dev: dev.into(),
            is_vm,
        })
    }

    /// Allocates `size` zeroed bytes in one piece, inside the window.
    pub(super) fn allocate(&self, size: u64) -> Result<Allocation> {
        let memory = &self.dev.memory;
        let room = memory
            .heap
            .as_ref()
            .ok_or(ENOSPC)?
            .allocate_contiguous(size)?;
        let (_, start) = room.extent_at(0).ok_or(ENOSPC)?;

        let mut limit = memory.window.limit.lock()?;
        let (first, end) = (start.min(*limit), start.saturating_add(size));
        transfer(&self.dev, &Onward(first), None, end.abs_diff(first))?;
        if end > *limit {
            *limit = end;
            self.dev.scheduler.set_window(0, (end / PAGE_SIZE) as u32);
        }
        Ok(room)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut owner = self.dev.memory.window.owner.lock();
        owner.claims = owner.claims.saturating_sub(1);
        owner.has_vm &= !self.is_vm;
    }
}
