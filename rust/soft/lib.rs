// SPDX-License-Identifier: GPL-2.0

//! The soft bus: the chip's model in kernel threads, behind a platform device.
//!
//! The model reaches system memory only through this bus's own IOMMU, so no address that the driver
//! or a user gives it can corrupt the kernel.

mod chip;
mod iommu;
mod platform;
mod rwlock;
mod thread;
mod window;

pub use chip::Chip;
pub use platform::Slot;
