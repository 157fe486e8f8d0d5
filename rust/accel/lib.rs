// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers for what an accel driver needs and the `kernel` crate lacks.
//!
//! Nothing here knows of a particular device, so the crate can be lifted into another driver.
//!
//! - The device and its node: [`drm`], [`pci`], [`irq`], [`pm`], [`hwmon`] and [`param`].
//! - Buffers: [`gem`], [`dma`], [`aperture`], [`pinned`], [`shrinker`] and [`dmem`].
//! - Address spaces: [`gpuvm`] and [`hmm`].
//! - Jobs: [`job_queue`], [`fence`], [`syncobj`] and [`eventfd`].
//! - Helpers: [`work`], [`alarm`], [`fifo`], [`mutex`], [`cgroup`] and [`task`].
//!
//! Each module opens with an example, and `samples/accel` is a whole driver.
//!
//! Two rules of the kernel recur in the comments. A *signalling section* is code that must run
//! before some dma-fence can signal. Memory reclaim may be waiting for that fence, so such code may
//! neither allocate nor take a reservation lock (`struct dma_resv`), nor wait for a lock under
//! which others do. Code that *runs in reclaim*, such as a shrinker or an MMU notifier, may not
//! allocate either, nor wait for a lock under which others allocate.

pub mod alarm;
pub mod aperture;
pub mod bindings;
pub mod cgroup;
pub mod dma;
pub mod dmem;
pub mod drm;
pub mod eventfd;
mod exec;
pub mod fence;
pub mod fifo;
pub mod gem;
pub mod gpuvm;
pub mod hmm;
pub mod hwmon;
pub mod irq;
pub mod job_queue;
pub mod mutex;
pub mod param;
pub mod pci;
pub mod pinned;
pub mod pm;
pub mod shrinker;
pub mod syncobj;
pub mod task;
pub mod work;

use kernel::device::{Device, DeviceContext};

/// The C pointer behind `dev`, which the `kernel` crate keeps to itself.
pub fn raw_device<Ctx: DeviceContext>(dev: &Device<Ctx>) -> *mut bindings::device {
    // `Device` is a transparent wrapper of an `Opaque<bindings::device>`.
    core::ptr::from_ref(dev).cast_mut().cast()
}
