// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers for what an accel driver needs and the `kernel` crate lacks.
//!
//! Nothing here knows of a particular device, so the crate can be lifted into another driver.

pub mod alarm;
pub mod aperture;
pub mod bindings;
pub mod cgroup;
pub mod dma;
pub mod drm;
pub mod eventfd;
mod exec;
pub mod fence;
pub mod fifo;
pub mod gem;
pub mod gpuvm;
pub mod hmm;
pub mod irq;
pub mod job_queue;
pub mod mutex;
pub mod param;
pub mod pci;
pub mod pinned;
pub mod pm;
pub mod rwlock;
pub mod shrinker;
pub mod syncobj;
pub mod task;
pub mod thread;
pub mod work;

use kernel::device::{Device, DeviceContext};

/// The C pointer behind `dev`, which the `kernel` crate keeps to itself.
pub fn raw_device<Ctx: DeviceContext>(dev: &Device<Ctx>) -> *mut bindings::device {
    // `Device` is a transparent wrapper of an `Opaque<bindings::device>`.
    core::ptr::from_ref(dev).cast_mut().cast()
}
