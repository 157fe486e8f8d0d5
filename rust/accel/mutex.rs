// SPDX-License-Identifier: GPL-2.0

//! A mutex whose waiters can be killed.
//!
//! # Examples
//!
//! User memory is written under the lock, so its holder may be stalled for ever:
//!
//! ```
//! use accel::{mutex::Killable, new_killable};
//! use kernel::uaccess::UserSliceWriter;
//!
//! fn new_counter() -> Result<Pin<KBox<Killable<u64>>>> {
//!     KBox::pin_init(new_killable!(0, "counter"), GFP_KERNEL)
//! }
//!
//! fn next(counter: &Killable<u64>, out: &mut UserSliceWriter) -> Result {
//!     let mut counter = counter.lock()?;
//!     out.write(&*counter)?;
//!     *counter = counter.wrapping_add(1);
//!     Ok(())
//! }
//! ```

use crate::bindings;
use core::{
    cell::UnsafeCell,
    ops::{Deref, DerefMut},
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{lock::mutex::MutexBackend, lock::Backend, LockClassKey},
    types::{NotThreadSafe, Opaque},
};

/// Makes an initialiser for a [`Killable`], with a lockdep class of its own and the given name.
#[macro_export]
macro_rules! new_killable {
    ($data:expr, $name:literal $(,)?) => {
        $crate::mutex::Killable::new(
            $data,
            ::kernel::c_str!($name),
            ::kernel::static_lock_class!(),
        )
    };
}

/// A mutex that is taken with `mutex_lock_killable()`.
///
/// Use it wherever user space decides how long the lock is held. The usual case is a lock under
/// which user memory is touched, since userfaultfd or FUSE can stall that for ever.
///
/// # Invariants
///
/// `raw` is initialised, and `data` is only used while it is held.
#[pin_data]
pub struct Killable<T> {
    #[pin]
    raw: Opaque<bindings::mutex>,
    data: UnsafeCell<T>,
}

// SAFETY: A mutex that is not held belongs to no thread.
unsafe impl<T: Send> Send for Killable<T> {}
// SAFETY: The mutex lets one thread at a time use the data.
unsafe impl<T: Send> Sync for Killable<T> {}

impl<T> Killable<T> {
    /// Guards `data`. [`new_killable!`](crate::new_killable) supplies the other arguments.
    pub fn new(
        data: T,
        name: &'static CStr,
        class: Pin<&'static LockClassKey>,
    ) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is pinned and valid for writes, and the name and the class are static.
            raw <- Opaque::ffi_init(|slot| unsafe {
                MutexBackend::init(slot, name.as_char_ptr(), class.as_ptr())
            }),
            data: UnsafeCell::new(data),
        })
    }

    /// Takes the lock, or fails with `EINTR` if the caller is killed while it waits.
    #[inline]
    pub fn lock(&self) -> Result<KillableGuard<'_, T>> {
        // SAFETY: By the type invariant the mutex is initialised.
        to_result(unsafe { bindings::mutex_lock_unless_killed(self.raw.get()) })?;
        // INVARIANT: This thread has just taken the lock.
        Ok(KillableGuard {
            mutex: self,
            _not_send: NotThreadSafe,
        })
    }
}

/// Holds a [`Killable`] until it is dropped, and dereferences to its data.
///
/// # Invariants
///
/// This thread holds `mutex`, and no other guard of it exists.
pub struct KillableGuard<'a, T> {
    mutex: &'a Killable<T>,
    _not_send: NotThreadSafe,
}

impl<T> Deref for KillableGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: By the type invariant this guard is the only way to the data.
        unsafe { &*self.mutex.data.get() }
    }
}

impl<T> DerefMut for KillableGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: By the type invariant this guard is the only way to the data.
        unsafe { &mut *self.mutex.data.get() }
    }
}

impl<T> Drop for KillableGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: By the type invariant this thread holds the mutex.
        unsafe { bindings::mutex_unlock(self.mutex.raw.get()) }
    }
}
