// SPDX-License-Identifier: GPL-2.0

//! Tells a driver when someone else resets its function, as a write to `reset` in sysfs does.
//!
//! # Examples
//!
//! The registration of a PCI driver that has hooks for both power management and resets:
//!
//! ```
//! use accel::{pci::WithReset, pm::WithPower};
//! use kernel::{driver, pci};
//!
//! type Registration<D> = driver::Registration<WithReset<WithPower<pci::Adapter<D>>>>;
//! ```

use crate::{bindings, pm};
use kernel::{
    driver::{DriverLayout, RegistrationOps},
    prelude::*,
    types::Opaque,
};

/// # Safety
///
/// `pdev` must be valid.
unsafe extern "C" fn reset_prepare(pdev: *mut bindings::pci_dev) {
    let hook = |operations: &dyn pm::Operations| {
        operations.reset_prepare();
        Ok(())
    };
    // SAFETY: As the caller promises. Not every caller of `pci_reset_function()` wakes the device,
    // so this takes a usage count, which `reset_done` returns.
    unsafe {
        let dev = &raw mut (*pdev).dev;
        bindings::pm_runtime_get_noresume(dev);
        bindings::pm_runtime_resume(dev);
        pm::call(dev, hook);
    }
}

/// # Safety
///
/// `pdev` must be valid, and [`reset_prepare`] must have been called for this reset.
unsafe extern "C" fn reset_done(pdev: *mut bindings::pci_dev) {
    let hook = |operations: &dyn pm::Operations| {
        operations.reset_done();
        Ok(())
    };
    // SAFETY: As the caller promises. The usage count is the one that `reset_prepare` took.
    unsafe {
        let dev = &raw mut (*pdev).dev;
        pm::call(dev, hook);
        bindings::pm_runtime_put_autosuspend(dev);
    }
}

static HANDLERS: bindings::pci_error_handlers = bindings::pci_error_handlers {
    reset_prepare: Some(reset_prepare),
    reset_done: Some(reset_done),
    ..pin_init::zeroed()
};

/// A PCI adapter whose driver gets [`pm::Operations::reset_prepare`] and
/// [`pm::Operations::reset_done`] around each reset of its function or its bus.
pub struct WithReset<A>(A);

// SAFETY: The layout is that of `A`.
unsafe impl<A: DriverLayout> DriverLayout for WithReset<A> {
    type DriverType = A::DriverType;
    type DriverData<'bound> = A::DriverData<'bound>;
    const DEVICE_DRIVER_OFFSET: usize = A::DEVICE_DRIVER_OFFSET;
}

// SAFETY: Registers and unregisters exactly as `A` does.
unsafe impl<A: RegistrationOps<DriverType = bindings::pci_driver>> RegistrationOps
    for WithReset<A>
{
    unsafe fn register(
        driver: &Opaque<bindings::pci_driver>,
        name: &'static CStr,
        module: &'static ThisModule,
    ) -> Result {
        // SAFETY: Nobody else sees the driver before it is registered, and the PCI core calls the
        // handlers in pairs, with a valid device. The caller's promises pass on to `A`.
        unsafe {
            (*driver.get()).err_handler = &HANDLERS;
            A::register(driver, name, module)
        }
    }

    unsafe fn unregister(driver: &Opaque<bindings::pci_driver>) {
        // SAFETY: The caller's promises pass on to `A`.
        unsafe { A::unregister(driver) }
    }
}
