// SPDX-License-Identifier: GPL-2.0

//! Giving memory back when the system runs short.
//!
//! C header: `include/linux/shrinker.h`
//!
//! # Examples
//!
//! Releasing the pages of the idle objects on an LRU list, where [`crate::gem::Locked::set_lru`]
//! put them:
//!
//! ```
//! use accel::{
//!     drm,
//!     gem::{DriverObject, Locked, Lru, Reclaim, Shmem},
//!     shrinker::{Shrink, Shrinker},
//! };
//! use kernel::sync::{aref::ARef, Arc};
//!
//! struct Cache<T: DriverObject> {
//!     dev: ARef<drm::Device<T::Driver>>,
//!     lru: Arc<Lru<T>>,
//! }
//!
//! impl<T: DriverObject<Reserved = Option<Arc<Shmem>>>> Reclaim<T> for Cache<T> {
//!     fn reclaim(mut object: Locked<'_, T>) -> bool {
//!         let unused = object.is_unused();
//!         if unused {
//!             object.unmap_cpu();
//!             object.set_lru(None);
//!             *object = None;
//!         }
//!         unused
//!     }
//! }
//!
//! impl<T: DriverObject<Reserved = Option<Arc<Shmem>>>> Shrink for Cache<T> {
//!     fn count(&self) -> usize {
//!         self.lru.pages()
//!     }
//!
//!     fn scan(&self, pages: usize) -> usize {
//!         self.lru.scan::<Self>(&self.dev, pages)
//!     }
//! }
//!
//! /// The shrinker holds the device, so drop it at unbind.
//! fn probe<T: Shrink>(cache: T) -> Result<Shrinker<T>> {
//!     Shrinker::register(c"mine", cache)
//! }
//! ```

use crate::bindings;
use core::ptr::{self, NonNull};
use kernel::{ffi::c_ulong, prelude::*};

/// `SHRINK_STOP`: there is no point in scanning further.
const STOP: c_ulong = !0;

/// A driver's shrinker callbacks.
pub trait Shrink: Send + Sync + 'static {
    /// About how many pages could be freed.
    fn count(&self) -> usize;

    /// Tries to free `pages` pages, and returns how many it did.
    ///
    /// This runs in reclaim: it must not allocate, nor wait for a lock under which others do.
    fn scan(&self, pages: usize) -> usize;
}

/// Keeps a [`Shrink`] registered. Dropping it waits for the calls in progress.
///
/// # Invariants
///
/// `raw` is registered, and its private data points to `_data`.
pub struct Shrinker<T: Shrink> {
    raw: NonNull<bindings::shrinker>,
    _data: KBox<T>,
}

// SAFETY: Any thread may free a shrinker, and `T` is `Send`.
unsafe impl<T: Shrink> Send for Shrinker<T> {}
// SAFETY: A shared reference allows nothing.
unsafe impl<T: Shrink> Sync for Shrinker<T> {}

impl<T: Shrink> Shrinker<T> {
    /// Registers `data` under `name`, which debugfs shows.
    pub fn register(name: &CStr, data: T) -> Result<Self> {
        let data = KBox::new(data, GFP_KERNEL)?;
        // SAFETY: The format takes one string.
        let raw = unsafe { bindings::shrinker_alloc(0, c"%s".as_char_ptr(), name.as_char_ptr()) };
        let raw = NonNull::new(raw).ok_or(ENOMEM)?;
        // SAFETY: The shrinker is ours until it is registered, and `data` outlives that.
        unsafe {
            let raw = raw.as_ptr();
            (*raw).private_data = ptr::from_ref::<T>(&data).cast_mut().cast();
            (*raw).count_objects = Some(Self::count_callback);
            (*raw).scan_objects = Some(Self::scan_callback);
            bindings::shrinker_register(raw);
        }
        Ok(Self { raw, _data: data })
    }

    /// # Safety
    ///
    /// `raw` is the shrinker of a `Shrinker<T>`.
    unsafe extern "C" fn count_callback(
        raw: *mut bindings::shrinker,
        _control: *mut bindings::shrink_control,
    ) -> c_ulong {
        // SAFETY: By the type invariant.
        unsafe { &*(*raw).private_data.cast::<T>() }.count()
    }

    /// # Safety
    ///
    /// `raw` is the shrinker of a `Shrinker<T>`, and `control` is valid.
    unsafe extern "C" fn scan_callback(
        raw: *mut bindings::shrinker,
        control: *mut bindings::shrink_control,
    ) -> c_ulong {
        // SAFETY: By the type invariant, and as the caller promises.
        let (data, control) = unsafe { (&*(*raw).private_data.cast::<T>(), &*control) };
        // Releasing shmem pages calls into the file system, which this allocation may forbid.
        if control.gfp_mask & bindings::GFP_FS_BIT == 0 {
            return STOP;
        }
        match data.scan(control.nr_to_scan) {
            0 => STOP,
            freed => freed,
        }
    }
}

impl<T: Shrink> Drop for Shrinker<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant. No callback runs once this returns.
        unsafe { bindings::shrinker_free(self.raw.as_ptr()) }
    }
}

/// The bytes of memory that the kernel manages.
pub fn total_memory() -> u64 {
    // SAFETY: This only reads a counter.
    (unsafe { bindings::totalram_pages() } as u64) << kernel::page::PAGE_SHIFT
}

/// Whether there is free swap space.
pub fn can_swap() -> bool {
    // SAFETY: This only reads a counter.
    unsafe { bindings::get_nr_swap_pages() > 0 }
}

/// Runs `f` so that its allocations call no [`Shrink::scan`]. It may then allocate under a lock
/// that a scan takes.
pub fn without_shrinkers<R>(f: impl FnOnce() -> R) -> R {
    // SAFETY: This sets a flag of the current task.
    let saved = unsafe { bindings::memalloc_nofs_save() };
    let result = f();
    // SAFETY: This restores it.
    unsafe { bindings::memalloc_nofs_restore(saved) };
    result
}
