// SPDX-License-Identifier: GPL-2.0

//! Tells user space of a recovery: through a devcoredump, and with a uevent if the device is
//! wedged.
//!
//! Both allocate, so a worker does this after the fences have signalled.

use crate::{chip::Dump, device::Npu};
use accel::{
    drm,
    work::{Class, Worker},
};
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
};

/// Makes the worker that the scheduler queues at the end of each recovery.
pub(crate) fn worker(dev: &drm::Device<Npu>) -> Result<Arc<Worker>> {
    let (dev, told_of_wedge) = (ARef::from(dev), AtomicFlag::new(false));
    Worker::new(Class::Background, move || {
        // Both fail only if there is no memory or no device, and then nobody can be told of that.
        let _ = report_dump(&dev);
        if dev.status.check() == Err(EIO) && !told_of_wedge.xchg(true, Relaxed) {
            let _ = dev.report_wedged();
        }
    })
}

fn report_dump(dev: &drm::Device<Npu>) -> Result {
    let mut bytes = VVec::from_elem(0, Dump::size(&dev.settings), GFP_KERNEL)?;
    match dev.scheduler.take_dump(&mut bytes) {
        true => dev.report_coredump(bytes),
        false => Ok(()),
    }
}
