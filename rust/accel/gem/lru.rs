// SPDX-License-Identifier: GPL-2.0

//! Lists of GEM objects in the order of their last use, to choose which to evict.

use super::{DriverObject, Locked, Object};
use crate::{bindings, drm};
use core::{
    marker::PhantomData,
    ptr,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};
use kernel::{prelude::*, sync::Arc, types::Opaque};

/// What [`Lru::scan`] does with each object.
pub trait Reclaim<T: DriverObject> {
    /// Tries to free the object's memory, and returns whether it did. If so, it must also have
    /// taken the object off the list.
    fn reclaim(object: Locked<'_, T>) -> bool;
}

/// A list of objects, least recently used first.
///
/// # Invariants
///
/// `raw` is initialised, and only changes under the `gem_lru_mutex` of `owner`, which is the first
/// device to use the list. Each object on it is an `Object<T>` that holds a reference to it.
#[pin_data]
pub struct Lru<T: DriverObject> {
    #[pin]
    raw: Opaque<bindings::drm_gem_lru>,
    owner: AtomicPtr<bindings::drm_device>,
    _objects: PhantomData<fn(T)>,
}

// SAFETY: The list is protected by a mutex, and its objects are `Send` and `Sync`.
unsafe impl<T: DriverObject> Send for Lru<T> {}
// SAFETY: As above.
unsafe impl<T: DriverObject> Sync for Lru<T> {}

impl<T: DriverObject> Lru<T> {
    /// Makes an empty list.
    pub fn new() -> Result<Arc<Self>> {
        let lru = pin_init!(Self {
            // SAFETY: `slot` is valid for writes and pinned.
            raw <- Opaque::ffi_init(|slot| unsafe { bindings::drm_gem_lru_init(slot) }),
            owner: AtomicPtr::new(ptr::null_mut()),
            _objects: PhantomData,
        });
        Arc::pin_init(lru, GFP_KERNEL)
    }

    /// Whether `dev`'s lock is the one that protects the list. The first device to ask becomes
    /// that.
    fn belongs_to(&self, dev: &drm::Device<T::Driver>) -> bool {
        let dev = dev.as_raw();
        match self
            .owner
            .compare_exchange(ptr::null_mut(), dev, Relaxed, Relaxed)
        {
            Ok(_) => true,
            Err(owner) => owner == dev,
        }
    }

    /// About how many pages are on the list.
    pub fn pages(&self) -> usize {
        // SAFETY: The field is valid and aligned. This is `READ_ONCE()`, as shrinkers in C use.
        let count = unsafe { ptr::read_volatile(&raw const (*self.raw.get()).count) };
        count.try_into().unwrap_or(0)
    }

    /// Offers objects to `R`, oldest first, until `pages` are freed. Returns how many were.
    ///
    /// An object whose reservation is locked, by whichever thread, is skipped.
    pub fn scan<R: Reclaim<T>>(&self, dev: &drm::Device<T::Driver>, pages: usize) -> usize {
        /// # Safety
        ///
        /// `raw` is an `Object<T>` whose reservation the caller has just locked.
        unsafe extern "C" fn shrink<T: DriverObject, R: Reclaim<T>>(
            raw: *mut bindings::drm_gem_object,
            _ticket: *mut bindings::ww_acquire_ctx,
        ) -> bool {
            // SAFETY: The scan holds a reference and the lock during this call.
            R::reclaim(unsafe { Locked::new(Object::from_raw(raw)) })
        }

        if !self.belongs_to(dev) {
            return 0;
        }
        let mut remaining = 0;
        // SAFETY: The list belongs to `dev`, and holds only what `shrink` expects.
        unsafe {
            bindings::drm_gem_lru_scan(
                dev.as_raw(),
                self.raw.get(),
                pages.try_into().unwrap_or(u32::MAX),
                &mut remaining,
                Some(shrink::<T, R>),
                ptr::null_mut(),
            )
        }
    }
}

impl<T: DriverObject> Locked<'_, T> {
    /// Makes the object the newest on `lru`, or takes it off its list.
    pub fn set_lru(&mut self, lru: Option<&Arc<Lru<T>>>) {
        let object = self.object();
        let lru = lru.filter(|lru| lru.belongs_to(object.device()));
        match lru {
            // SAFETY: The list belongs to the object's device, and the object holds it from here.
            Some(lru) => unsafe { bindings::drm_gem_lru_move_tail(lru.raw.get(), object.as_raw()) },
            // SAFETY: The object is alive, and still holds the list that it is on.
            None => unsafe { bindings::drm_gem_lru_remove(object.as_raw()) },
        }
        self.reserved().lru = lru.cloned();
    }
}
