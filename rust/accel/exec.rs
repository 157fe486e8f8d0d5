// SPDX-License-Identifier: GPL-2.0

//! Many reservation locks held at once, without deadlock.
//!
//! C header: `include/drm/drm_exec.h`

use crate::{
    bindings,
    fence::Fence,
    gem::{AnyObject, DriverObject, Locked, Object},
};
use kernel::{error::to_result, prelude::*, types::NotThreadSafe, types::Opaque};

/// The usage of a fence that only memory management waits for.
pub(crate) const BOOKKEEP: bindings::dma_resv_usage =
    bindings::dma_resv_usage_DMA_RESV_USAGE_BOOKKEEP;

/// A set of locked reservations, each with room for some fences.
///
/// # Invariants
///
/// `raw` is initialised and never moves. Outside [`Exec::lock`], this thread holds the reservation
/// of each object in it, and each has `slots` free fence slots.
pub(crate) struct Exec {
    raw: KBox<Opaque<bindings::drm_exec>>,
    slots: u32,
    /// An extra reference on each object that was contended. `drm_exec` drops its own reference on
    /// such an object while it holds other locks. That must not be the last one, because freeing an
    /// imported object takes a reservation lock.
    contended: KVec<AnyObject>,
    _not_send: NotThreadSafe,
}

impl Exec {
    /// Calls `prepare` again and again until it has locked everything. A signal interrupts the
    /// wait.
    ///
    /// # Safety
    ///
    /// `prepare` adds objects only with `slots` fences reserved, and returns at the first error.
    /// Their devices outlive the result.
    pub(crate) unsafe fn lock(
        slots: u32,
        mut prepare: impl FnMut(*mut bindings::drm_exec) -> Result,
    ) -> Result<Self> {
        /// Most VMs have only private objects.
        const USUAL_OBJECTS: u32 = 8;
        let flags = bindings::EXEC_INTERRUPTIBLE_WAIT | bindings::EXEC_IGNORE_DUPLICATES;

        let raw = KBox::new(Opaque::uninit(), GFP_KERNEL)?;
        // SAFETY: The box is valid for writes.
        unsafe { bindings::drm_exec_init(raw.get(), flags, USUAL_OBJECTS) };
        let mut exec = Self {
            raw,
            slots,
            contended: KVec::new(),
            _not_send: NotThreadSafe,
        };
        // SAFETY: `exec` is initialised. This loop is `drm_exec_until_all_locked()`.
        while unsafe { bindings::drm_exec_cleanup(exec.as_raw()) } {
            match prepare(exec.as_raw()) {
                Err(error) if error == EDEADLK => {
                    // SAFETY: This error leaves a reference on the object in `contended`.
                    let object = unsafe { AnyObject::get((*exec.as_raw()).contended) };
                    exec.contended.push(object, GFP_KERNEL)?;
                }
                Err(error) if error == EINTR => return Err(ERESTARTSYS),
                other => other?,
            }
        }
        Ok(exec)
    }

    /// Locks `object` and reserves `slots` fences in it.
    ///
    /// # Safety
    ///
    /// `exec` is the argument of a `prepare` that is running.
    pub(crate) unsafe fn add<T: DriverObject>(
        exec: *mut bindings::drm_exec,
        object: &Object<T>,
        slots: u32,
    ) -> Result {
        // SAFETY: Both are valid. The C side refuses to reserve no fences.
        to_result(unsafe {
            match slots {
                0 => bindings::drm_exec_lock_obj(exec, object.as_raw()),
                _ => bindings::drm_exec_prepare_obj(exec, object.as_raw(), slots),
            }
        })
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::drm_exec {
        self.raw.get()
    }

    /// Gives access to `object`, if its reservation is one of the set.
    pub(crate) fn get<'a, T: DriverObject>(
        &'a mut self,
        object: &'a Object<T>,
    ) -> Result<Locked<'a, T>> {
        // SAFETY: Both are valid.
        if !unsafe { bindings::drm_exec_holds(self.as_raw(), object.resv()) } {
            return Err(EINVAL);
        }
        // SAFETY: We hold the lock, and `self`, the only source of a `Locked`, stays borrowed.
        Ok(unsafe { Locked::new(object) })
    }

    /// Adds `fence` to every reservation. One fence more than was reserved is a bug, and warns.
    pub(crate) fn add_fence(&mut self, fence: &Fence) {
        if kernel::warn_on!(self.slots == 0) {
            return;
        }
        self.slots = self.slots.saturating_sub(1);
        // SAFETY: By the type invariant each object is locked and has a free slot.
        unsafe { bindings::drm_exec_add_fence(self.as_raw(), fence.as_raw(), BOOKKEEP) }
    }
}

impl Drop for Exec {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::drm_exec_fini(self.as_raw()) }
    }
}

/// One locked reservation, which is much cheaper than a set of one.
///
/// # Invariants
///
/// This thread holds `resv`, which has `slots` free fence slots.
pub(crate) struct Single {
    resv: *mut bindings::dma_resv,
    slots: u32,
}

impl Single {
    /// Locks `resv`, and makes room for one fence. A signal interrupts the wait.
    ///
    /// # Safety
    ///
    /// `resv` outlives the result.
    #[inline]
    pub(crate) unsafe fn lock(resv: *mut bindings::dma_resv) -> Result<Self> {
        // SAFETY: The reservation is valid.
        if unsafe { bindings::dma_resv_lock_interruptible(resv, core::ptr::null_mut()) } != 0 {
            return Err(ERESTARTSYS);
        }
        let mut this = Self { resv, slots: 0 };
        // SAFETY: We have just taken the lock.
        to_result(unsafe { bindings::dma_resv_reserve_fences(resv, 1) })?;
        this.slots = 1;
        Ok(this)
    }

    /// As [`Exec::add_fence`].
    #[inline]
    pub(crate) fn add_fence(&mut self, fence: &Fence) {
        if kernel::warn_on!(self.slots == 0) {
            return;
        }
        self.slots = self.slots.saturating_sub(1);
        // SAFETY: By the type invariant the reservation is locked and has a free slot.
        unsafe { bindings::dma_resv_add_fence(self.resv, fence.as_raw(), BOOKKEEP) }
    }
}

impl Drop for Single {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::dma_resv_unlock(self.resv) }
    }
}
