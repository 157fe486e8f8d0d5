// SPDX-License-Identifier: GPL-2.0

//! Power management: a driver's suspend and resume hooks, and references that keep it awake.
//!
//! A driver registers through [`WithPower`], makes a [`Runtime`] in its probe, and hands its hooks
//! to [`Runtime::enable`]. The device is awake before that, and again from the moment that the
//! [`Enabled`] is dropped, which belongs in the driver's `unbind`.
//!
//! # Examples
//!
//! A device that sleeps after a second without jobs:
//!
//! ```
//! use accel::pm::{Awake, Enabled, Operations, Runtime};
//! use kernel::{
//!     device::{Bound, Device},
//!     sync::Arc,
//! };
//!
//! fn probe(dev: &Device<Bound>, hooks: Arc<dyn Operations>) -> Result<(Arc<Runtime>, Enabled)> {
//!     let awake = Runtime::start(dev)?;
//!     // Set the hardware up here. It stays awake until `awake` is dropped.
//!     Ok((
//!         awake.runtime().clone(),
//!         awake.runtime().enable(hooks, 1000)?,
//!     ))
//! }
//!
//! /// Waking may allocate, so do it before the job's fence is published. The job keeps the result.
//! fn submit(power: &Arc<Runtime>) -> Result<Awake> {
//!     power.get()
//! }
//! ```

use crate::{bindings, raw_device};
use core::ptr;
use kernel::{
    device::{Bound, Device},
    driver::{DriverLayout, RegistrationOps},
    error::{from_result, to_result},
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Acquire, Atomic, Full, Relaxed, Release},
        Arc, SpinLockIrq,
    },
    types::Opaque,
};

/// A driver's hooks. None of them may call [`Runtime::get`].
pub trait Operations: Send + Sync + 'static {
    /// No [`Awake`] has existed for the autosuspend delay, and the device is about to lose power.
    /// `EBUSY` keeps it on.
    fn runtime_suspend(&self) -> Result;

    /// The device has power again after [`Operations::runtime_suspend`].
    fn runtime_resume(&self) -> Result;

    /// The system is going to sleep. The device is awake, and may be in use.
    fn suspend(&self) -> Result;

    /// The system is awake again after [`Operations::suspend`]. The device has power, and may never
    /// have lost it, since a suspend can be aborted at any stage.
    fn resume(&self) -> Result;

    /// A hibernation image of system memory is about to be made. Whatever the driver needs of the
    /// device's own memory must be in it.
    fn freeze(&self) -> Result {
        self.suspend()
    }

    /// The system goes on after [`Operations::freeze`], to write the image or because that failed.
    fn thaw(&self) -> Result {
        self.resume()
    }

    /// System memory is back as it was in [`Operations::freeze`], and the device may be in any
    /// state. This is also called if the [`Operations::suspend`] that ends a hibernation is
    /// aborted.
    fn restore(&self) -> Result {
        self.resume()
    }

    /// The bus is about to reset the device, which is awake. Unlike in a suspend, processes keep
    /// running. Only a driver that registers through [`crate::pci::WithReset`] hears of this.
    fn reset_prepare(&self) {}

    /// The reset that [`Operations::reset_prepare`] announced has ended, or has failed.
    fn reset_done(&self) {}

    /// The bus has reported an uncorrectable error, and is about to reset the device, which is
    /// awake. Its registers may not answer, and transfers may have been lost. As with
    /// [`Operations::reset_prepare`], this needs [`crate::pci::WithReset`].
    fn link_failed(&self) {}

    /// The device has been reset after [`Operations::link_failed`], and answers again. It is no bus
    /// master until the driver makes it one. An error tells the bus that the device is lost.
    fn link_restored(&self) -> Result {
        Ok(())
    }

    /// The bus has given up on the device, before or after [`Operations::link_restored`].
    fn link_abandoned(&self) {}
}

#[derive(Default)]
struct State {
    operations: Option<Arc<dyn Operations>>,
    unbound: bool,
}

/// Set in [`Runtime::holders`] once the driver is unbound.
const UNBOUND: u64 = 1 << 63;

/// The runtime PM of one device, for one binding of its driver.
///
/// All [`Awake`]s together hold one usage count of the PM core. That makes the usual get and put
/// one atomic operation, and lets the unbind return the count on behalf of those that remain.
#[pin_data]
pub struct Runtime {
    dev: ARef<Device>,
    /// The number of [`Awake`]s. It leaves and reaches zero only under `state`.
    holders: Atomic<u64>,
    #[pin]
    state: SpinLockIrq<State>,
}

impl Runtime {
    /// Starts managing `dev`, which is powered on, and returns the reference that keeps it so.
    pub fn start(dev: &Device<Bound>) -> Result<Awake> {
        let this = Arc::pin_init(
            pin_init!(Self {
                dev: dev.into(),
                holders: Atomic::new(1),
                state <- kernel::new_spinlock_irq!(State::default(), "pm::Runtime::state"),
            }),
            GFP_KERNEL,
        )?;
        // SAFETY: Any size and release function will do.
        let slot = unsafe { bindings::devres_alloc(Some(release), size_of::<Arc<Self>>()) };
        if slot.is_null() {
            return Err(ENOMEM);
        }
        // SAFETY: `slot` is fresh and has room for the `Arc`, which `release` expects in it.
        unsafe {
            slot.cast::<Arc<Self>>().write(this.clone());
            bindings::devres_add(this.raw(), slot);
            bindings::pm_runtime_get_noresume(this.raw());
        }
        Ok(Awake(this))
    }

    fn raw(&self) -> *mut bindings::device {
        raw_device(&self.dev)
    }

    /// The autosuspend delay, which user space may change at any time. It is negative for never.
    #[inline]
    pub fn delay_ms(&self) -> i32 {
        // SAFETY: `self.dev` keeps the device valid.
        unsafe { bindings::pm_runtime_autosuspend_delay(self.raw()) }
    }

    /// Resumes the device if need be, and keeps it awake. Fails with `ENODEV` after an unbind.
    #[inline]
    pub fn get(self: &Arc<Self>) -> Result<Awake> {
        match self.share() {
            Some(awake) => Ok(awake),
            None => self.resume_and_get(),
        }
    }

    fn resume_and_get(self: &Arc<Self>) -> Result<Awake> {
        if self.holders.load(Relaxed) & UNBOUND != 0 {
            return Err(ENODEV);
        }
        // SAFETY: `self.dev` keeps the device valid.
        let resumed = to_result(unsafe { bindings::pm_runtime_resume_and_get(self.raw()) });
        match resumed {
            Ok(()) => self.adopt().ok_or(ENODEV),
            // Runtime PM is disabled, as in an unbind, or has given up after a failed resume.
            Err(error) if error == EACCES || error == EINVAL => Err(ENODEV),
            Err(error) => Err(error),
        }
    }

    /// Makes one more [`Awake`] if one exists already, which needs no call to the PM core.
    #[inline]
    fn share(self: &Arc<Self>) -> Option<Awake> {
        let mut holders = self.holders.load(Relaxed);
        while holders != 0 && holders & UNBOUND == 0 {
            match self
                .holders
                .cmpxchg(holders, holders.wrapping_add(1), Acquire)
            {
                Ok(_) => return Some(Awake(self.clone())),
                Err(now) => holders = now,
            }
        }
        None
    }

    /// Makes an [`Awake`] from a usage count that the caller has taken. If the holders have one
    /// already, or the driver is unbound, that count is given back.
    fn adopt(self: &Arc<Self>) -> Option<Awake> {
        let state = self.state.lock();
        if state.unbound || self.holders.fetch_add(1u64, Full) != 0 {
            // SAFETY: `self.dev` keeps the device valid, and the count is the caller's.
            unsafe { bindings::pm_runtime_put_noidle(self.raw()) };
        }
        (!state.unbound).then(|| Awake(self.clone()))
    }

    #[inline]
    fn put(&self) {
        let mut holders = self.holders.load(Relaxed);
        while holders != 1 {
            match self
                .holders
                .cmpxchg(holders, holders.wrapping_sub(1), Release)
            {
                Ok(_) => return,
                Err(now) => holders = now,
            }
        }
        let _state = self.state.lock();
        if self.holders.fetch_sub(1u64, Full) == 1 {
            // SAFETY: `self.dev` keeps the device valid, and the count was the holders'.
            unsafe { bindings::pm_runtime_put_autosuspend(self.raw()) };
        }
    }

    /// Lets the device sleep whenever it has been idle for `delay_ms`, and calls `operations`
    /// around every sleep, until the result is dropped.
    pub fn enable(
        self: &Arc<Self>,
        operations: Arc<dyn Operations>,
        delay_ms: u16,
    ) -> Result<Enabled> {
        let _awake = self.share().ok_or(EINVAL)?;
        {
            let mut state = self.state.lock();
            if state.operations.is_some() {
                return Err(EBUSY);
            }
            state.operations = Some(operations);
        }
        let dev = self.raw();
        // SAFETY: `self.dev` keeps the device valid, and the PM core locks for itself.
        unsafe {
            bindings::dev_pm_forbid_direct_complete(dev);
            bindings::pm_runtime_set_autosuspend_delay(dev, delay_ms.into());
            bindings::pm_runtime_use_autosuspend(dev);
            if bindings::dev_is_pci(dev) {
                // The PCI core has enabled runtime PM, forbidden it, and taken a count for probe.
                bindings::pm_runtime_allow(dev);
                bindings::pm_runtime_put_noidle(dev);
            } else {
                bindings::pm_runtime_set_active(dev);
                bindings::pm_runtime_enable(dev);
            }
        }
        Ok(Enabled(self.clone()))
    }
}

/// Runs at unbind, and gives back the usage count of the [`Awake`]s that remain. The hooks also
/// use this function's address to find the [`Runtime`] among the device's managed resources.
///
/// # Safety
///
/// `slot` must be the resource that [`Runtime::start`] added, and is not used again.
unsafe extern "C" fn release(dev: *mut bindings::device, slot: *mut c_void) {
    // SAFETY: The caller gives up the `Arc` in the slot.
    let this = unsafe { slot.cast::<Arc<Runtime>>().read() };
    let mut state = this.state.lock();
    state.unbound = true;
    if this.holders.fetch_add(UNBOUND, Full) != 0 {
        // SAFETY: `dev` is valid, and with `UNBOUND` set no holder returns this count again.
        unsafe { bindings::pm_runtime_put_noidle(dev) };
    }
}

/// Keeps a device awake. Dropping it never sleeps.
pub struct Awake(Arc<Runtime>);

impl Awake {
    /// The [`Runtime`] of the device that this keeps awake.
    pub fn runtime(&self) -> &Arc<Runtime> {
        &self.0
    }
}

impl Clone for Awake {
    #[inline]
    fn clone(&self) -> Self {
        self.0.holders.add(1u64, Relaxed);
        Self(self.0.clone())
    }
}

impl Drop for Awake {
    #[inline]
    fn drop(&mut self) {
        self.0.put();
    }
}

/// A device that may sleep. Dropping this wakes it for good, and then drops its [`Operations`].
pub struct Enabled(Arc<Runtime>);

impl Drop for Enabled {
    fn drop(&mut self) {
        let awake = self.0.get();
        let dev = self.0.raw();
        // SAFETY: `self.0.dev` keeps the device valid. This undoes what `enable` did.
        unsafe {
            if bindings::dev_is_pci(dev) {
                bindings::pm_runtime_get_noresume(dev);
                bindings::pm_runtime_forbid(dev);
            } else {
                bindings::pm_runtime_disable(dev);
            }
            bindings::pm_runtime_dont_use_autosuspend(dev);
        }
        let operations = self.0.state.lock().operations.take();
        drop(operations);
        drop(awake);
    }
}

/// Calls `hook` on the operations of `dev`, if it has any now.
///
/// # Safety
///
/// `dev` must be valid.
pub(crate) unsafe fn call(
    dev: *mut bindings::device,
    hook: fn(&dyn Operations) -> Result,
) -> c_int {
    let mut operations: Option<Arc<dyn Operations>> = None;

    /// Runs under the lock of the resource list, so the slot cannot be released meanwhile.
    ///
    /// # Safety
    ///
    /// `slot` must be a resource that `release` releases, and `out` the variable above.
    unsafe extern "C" fn visit(_: *mut bindings::device, slot: *mut c_void, out: *mut c_void) {
        // SAFETY: Such a resource holds an `Arc<Runtime>`, and the caller vouches for `out`.
        unsafe {
            let runtime = &*slot.cast::<Arc<Runtime>>();
            *out.cast::<Option<Arc<dyn Operations>>>() = runtime.state.lock().operations.clone();
        }
    }

    let out = ptr::from_mut(&mut operations).cast();
    // SAFETY: `dev` is valid, and `visit` gets what it expects.
    unsafe {
        bindings::devres_for_each_res(dev, Some(release), None, ptr::null_mut(), Some(visit), out)
    };
    from_result(|| {
        operations
            .map_or(Ok(()), |operations| hook(&*operations))
            .map(|()| 0)
    })
}

macro_rules! hook {
    ($name:ident) => {
        /// # Safety
        ///
        /// `dev` must be valid.
        unsafe extern "C" fn $name(dev: *mut bindings::device) -> c_int {
            // SAFETY: As the caller promises.
            unsafe { call(dev, |operations| operations.$name()) }
        }
    };
    ($name:ident, wake first) => {
        /// # Safety
        ///
        /// `dev` must be valid.
        unsafe extern "C" fn $name(dev: *mut bindings::device) -> c_int {
            // SAFETY: As the caller promises. The PM core holds a usage count for the whole
            // transition, so the device stays awake.
            unsafe {
                bindings::pm_runtime_resume(dev);
                call(dev, |operations| operations.$name())
            }
        }
    };
}

hook!(runtime_suspend);
hook!(runtime_resume);
hook!(suspend, wake first);
hook!(freeze, wake first);
hook!(resume);
hook!(thaw);
hook!(restore);

static HOOKS: bindings::dev_pm_ops = bindings::dev_pm_ops {
    runtime_suspend: Some(runtime_suspend),
    runtime_resume: Some(runtime_resume),
    suspend: Some(suspend),
    freeze: Some(freeze),
    poweroff: Some(suspend),
    resume: Some(resume),
    thaw: Some(thaw),
    restore: Some(restore),
    ..pin_init::zeroed()
};

/// A bus adapter, such as `pci::Adapter<T>`, whose driver also has power management hooks.
pub struct WithPower<A>(A);

// SAFETY: The layout is that of `A`.
unsafe impl<A: DriverLayout> DriverLayout for WithPower<A> {
    type DriverType = A::DriverType;
    type DriverData<'bound> = A::DriverData<'bound>;
    const DEVICE_DRIVER_OFFSET: usize = A::DEVICE_DRIVER_OFFSET;
}

// SAFETY: Registers and unregisters exactly as `A` does.
unsafe impl<A: RegistrationOps> RegistrationOps for WithPower<A> {
    unsafe fn register(
        driver: &Opaque<Self::DriverType>,
        name: &'static CStr,
        module: &'static ThisModule,
    ) -> Result {
        // SAFETY: `DriverLayout` promises a `device_driver` at this offset, which nobody else sees
        // before it is registered. The caller's promises pass on to `A`.
        unsafe {
            let base = driver.get().byte_add(Self::DEVICE_DRIVER_OFFSET);
            (*base.cast::<bindings::device_driver>()).pm = &HOOKS;
            A::register(driver, name, module)
        }
    }

    unsafe fn unregister(driver: &Opaque<Self::DriverType>) {
        // SAFETY: The caller's promises pass on to `A`.
        unsafe { A::unregister(driver) }
    }
}

#[cfg(CONFIG_KUNIT)]
#[kunit_tests(accel_pm)]
mod tests {
    use super::*;
    use kernel::faux;

    fn usage(runtime: &Runtime) -> c_int {
        // SAFETY: The runtime keeps its device valid.
        unsafe { bindings::atomic_read(&raw const (*runtime.raw()).power.usage_count) }
    }

    #[test]
    fn holders_share_one_usage_count() -> Result {
        let device = faux::Registration::new(c"accel-pm-test", None)?;
        let first = Runtime::start(device.as_ref().as_ref())?;
        let runtime = first.runtime().clone();
        let others = (runtime.get()?, first.clone());
        drop(first);
        assert_eq!(usage(&runtime), 1);
        drop(others);
        assert_eq!(usage(&runtime), 0);
        Ok(())
    }

    #[test]
    fn an_unbind_returns_the_count_of_those_that_remain() -> Result {
        let device = faux::Registration::new(c"accel-pm-test", None)?;
        let awake = Runtime::start(device.as_ref().as_ref())?;
        let runtime = awake.runtime().clone();
        drop(device);
        assert_eq!(usage(&runtime), 0);
        assert_eq!(runtime.get().err(), Some(ENODEV));

        // As the next driver would.
        // SAFETY: The runtime keeps its device valid.
        unsafe { bindings::pm_runtime_get_noresume(runtime.raw()) };
        drop(awake);
        assert_eq!(usage(&runtime), 1);
        Ok(())
    }
}
