// SPDX-License-Identifier: GPL-2.0

//! Tells a driver when someone else resets its function, as a write to `reset` in sysfs does,
//! and as the kernel's recovery from a PCIe error does.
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

/// Asks for a reset whatever the error's severity, since even one that is not fatal to the link has
/// lost a transfer.
///
/// # Safety
///
/// `pdev` must be valid.
unsafe extern "C" fn error_detected(
    pdev: *mut bindings::pci_dev,
    state: bindings::pci_channel_state_t,
) -> bindings::pci_ers_result_t {
    let failed = |operations: &dyn pm::Operations| {
        operations.link_failed();
        Ok(())
    };
    let abandoned = |operations: &dyn pm::Operations| {
        operations.link_abandoned();
        Ok(())
    };
    // SAFETY: As the caller promises.
    let dev = unsafe { &raw mut (*pdev).dev };
    if state == bindings::pci_channel_io_perm_failure {
        // SAFETY: `dev` is valid.
        unsafe { pm::call(dev, abandoned) };
        return bindings::pci_ers_result_PCI_ERS_RESULT_DISCONNECT;
    }
    // SAFETY: `dev` is valid.
    unsafe { pm::call(dev, failed) };
    bindings::pci_ers_result_PCI_ERS_RESULT_NEED_RESET
}

/// # Safety
///
/// `pdev` must be valid, and its device lock held.
unsafe extern "C" fn slot_reset(pdev: *mut bindings::pci_dev) -> bindings::pci_ers_result_t {
    // SAFETY: As the caller promises.
    let status = unsafe {
        bindings::pci_restore_all_but_mastering(pdev);
        pm::call(&raw mut (*pdev).dev, |it| it.link_restored())
    };
    match status {
        0 => bindings::pci_ers_result_PCI_ERS_RESULT_RECOVERED,
        _ => bindings::pci_ers_result_PCI_ERS_RESULT_DISCONNECT,
    }
}

static HANDLERS: bindings::pci_error_handlers = bindings::pci_error_handlers {
    error_detected: Some(error_detected),
    slot_reset: Some(slot_reset),
    reset_prepare: Some(reset_prepare),
    reset_done: Some(reset_done),
    ..pin_init::zeroed()
};

/// A PCI adapter whose driver gets [`pm::Operations::reset_prepare`] and
/// [`pm::Operations::reset_done`] around each reset of its function or its bus, and
/// after a PCIe error [`pm::Operations::link_failed`], and then [`pm::Operations::link_restored`]
/// or [`pm::Operations::link_abandoned`].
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
        // handlers in order, with a valid, locked device. The caller's promises pass on to `A`.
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
