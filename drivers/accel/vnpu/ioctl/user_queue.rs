// SPDX-License-Identifier: GPL-2.0

//! The ioctls that create and wake a user queue. In all else it is a context.

use super::{context::ContextArgs, File};
use crate::{memory::PinnedPage, sched::Ring};
use core::mem::offset_of;
use kernel::prelude::*;
use vnpu_hw::{
    address::{DeviceAddress, ADDRESS_BITS},
    queue::{DoorbellPage, RingEntry, MAX_RING_ENTRIES},
};
use vnpu_uapi::*;

// User space and the chip share these two structures, so their definitions must agree.
static_assert!(size_of::<drm_vnpu_ring_entry>() == size_of::<RingEntry>());
static_assert!(offset_of!(drm_vnpu_doorbell, get) == offset_of!(DoorbellPage, get));
static_assert!(size_of::<drm_vnpu_doorbell>() == size_of::<DoorbellPage>());

pub(super) fn create(file: &File, args: &mut drm_vnpu_user_queue_create) -> Result {
    const ENTRY_SIZE: u64 = size_of::<RingEntry>() as u64;
    let end = args
        .ring
        .checked_add(ENTRY_SIZE.saturating_mul(args.entries.into()));
    if args.pad != 0
        || args.ring % ENTRY_SIZE != 0
        || !args.entries.is_power_of_two()
        || args.entries > MAX_RING_ENTRIES
        || end.is_none_or(|end| end > 1 << ADDRESS_BITS)
    {
        return Err(EINVAL);
    }
    let checked = ContextArgs::check(file, args.vm, args.engine, args.priority, args.flags)?;
    if !checked.is_faulting() {
        return Err(EINVAL);
    }
    let ring = Ring {
        address: DeviceAddress(args.ring),
        entries: args.entries,
        doorbell: PinnedPage::new(file, args.doorbell)?,
    };
    args.context = checked.create(file, Some(ring))?;
    Ok(())
}

pub(super) fn wake(file: &File, args: &mut drm_vnpu_user_queue_wake) -> Result {
    if args.pad != 0 {
        return Err(EINVAL);
    }
    let context = file.contexts.get(args.context)?;
    if !context.is_user_queue {
        return Err(EINVAL);
    }
    context.vm.check_caller()?;
    context.queue.wake()
}
