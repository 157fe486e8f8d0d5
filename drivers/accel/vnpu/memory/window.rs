// SPDX-License-Identifier: GPL-2.0

//! Memory on a chip with no MMU, whose commands reach one window of local memory.
//!
//! Without page tables nothing would keep two clients apart. So one file at a time owns the window,
//! from the creation of its first VM or buffer until the last of them is freed. The window starts
//! empty at address zero, and grows to cover each new buffer. A job can also read the gaps between
//! buffers, so everything that the window grows over is cleared first.

use super::{local::Allocation, residency::transfer, tables::Runs, Device};
use accel::{mutex::Killable, new_killable};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{aref::ARef, Mutex},
};
use vnpu_hw::address::{Location, PAGE_SIZE};

/// The client that owns the window. It has none while `claims` is zero.
#[derive(Default)]
struct Owner {
    client: u64,
    claims: usize,
    has_vm: bool,
}

/// One device's window.
#[pin_data]
pub(super) struct Window {
    /// The window's size in bytes. The paging engine is waited for under this lock.
    #[pin]
    limit: Killable<u64>,
    /// This has a lock of its own, because a claim can be dropped in reclaim, which must not wait
    /// for the paging engine.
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

/// Keeps the window with its owner. Each of the owner's VMs and buffers holds one.
pub(super) struct WindowClaim {
    dev: ARef<Device>,
    is_vm: bool,
}

/// All of local memory from this address on, as the destination of a clear.
struct Onward(u64);

impl Runs for Onward {
    fn run_at(&self, offset: u64) -> Option<(Location, u64)> {
        Some((Location::Local(self.0).offset(offset), u64::MAX))
    }
}

impl WindowClaim {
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
            dev.memory.hardware.set_window(0);
        }
        Ok(Self {
            dev: dev.into(),
            is_vm,
        })
    }

    /// Allocates `size` zeroed bytes in one piece, inside the window.
    pub(super) fn allocate(&self, size: u64) -> Result<Allocation> {
        let memory = &self.dev.memory;
        let charge = memory.quota.try_charge(size)?.map_err(|_| ENOSPC)?;
        let mut allocation = memory
            .heap
            .as_ref()
            .ok_or(ENOSPC)?
            .allocate_contiguous(size)?;
        allocation.charge = charge;
        let (_, start) = allocation.extent_at(0).ok_or(ENOSPC)?;

        let mut limit = memory.window.limit.lock()?;
        let (first, end) = (start.min(*limit), start.saturating_add(size));
        transfer(&self.dev, &Onward(first), None, end.abs_diff(first))?;
        if end > *limit {
            *limit = end;
            memory.hardware.set_window((end / PAGE_SIZE) as u32);
        }
        Ok(allocation)
    }
}

impl Drop for WindowClaim {
    fn drop(&mut self) {
        let mut owner = self.dev.memory.window.owner.lock();
        owner.claims = owner.claims.saturating_sub(1);
        owner.has_vm &= !self.is_vm;
    }
}
