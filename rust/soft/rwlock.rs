// SPDX-License-Identifier: GPL-2.0

//! A spinning reader-writer lock, `rwlock_t`, for data that interrupts do not touch.

use accel::bindings;
use core::cell::UnsafeCell;
use kernel::{prelude::*, types::Opaque};

/// Data that many may read, or one may change, for as long as a closure runs without sleeping.
///
/// All locks of this type share one lockdep class, so none may be taken inside another.
#[pin_data]
pub(crate) struct RwLock<T> {
    #[pin]
    lock: Opaque<bindings::rwlock_t>,
    data: UnsafeCell<T>,
}

// SAFETY: The lock belongs to no thread.
unsafe impl<T: Send> Send for RwLock<T> {}
// SAFETY: The lock lets any thread share the data, or have it alone.
unsafe impl<T: Send + Sync> Sync for RwLock<T> {}

impl<T> RwLock<T> {
    /// Guards `data`.
    pub(crate) fn new(data: T) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `lock` is valid to write, and pinned.
            lock <- Opaque::ffi_init(|lock| unsafe { bindings::rwlock_init(lock) }),
            data: UnsafeCell::new(data),
        })
    }

    /// Calls `reader` while nobody changes the data.
    #[inline]
    pub(crate) fn read<R>(&self, reader: impl FnOnce(&T) -> R) -> R {
        // SAFETY: The lock is initialised, and keeps writers out while the reference lives.
        unsafe {
            bindings::read_lock(self.lock.get());
            let result = reader(&*self.data.get());
            bindings::read_unlock(self.lock.get());
            result
        }
    }

    /// Waits for those who use the data, and calls `writer` while nobody else does.
    pub(crate) fn write<R>(&self, writer: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: The lock is initialised, and keeps all others out while the reference lives.
        unsafe {
            bindings::write_lock(self.lock.get());
            let result = writer(&mut *self.data.get());
            bindings::write_unlock(self.lock.get());
            result
        }
    }
}
