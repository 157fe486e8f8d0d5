// SPDX-License-Identifier: GPL-2.0

//! Kernel memory that others change at any time, reached only by copies and atomics.

use accel::{bindings, dma::copy_shared};
use core::marker::PhantomData;
use kernel::sync::atomic::Atomic;

/// A run of bytes that stays mapped for `'a`.
///
/// # Invariants
///
/// `start` is valid for `len` bytes, and no reference to plain data points into them. They can be
/// written if `writable`.
pub(crate) struct Window<'a> {
    start: *mut u8,
    len: usize,
    writable: bool,
    _memory: PhantomData<&'a ()>,
}

impl Window<'_> {
    /// # Safety
    ///
    /// The type's invariants must hold for the window's lifetime.
    #[inline]
    pub(crate) unsafe fn new(start: *mut u8, len: usize, writable: bool) -> Self {
        Self {
            start,
            len,
            writable,
            _memory: PhantomData,
        }
    }

    /// Fills as much of `into` as the window has, and returns that length.
    #[inline]
    pub(crate) fn read(&self, into: &mut [u8]) -> usize {
        let len = self.len.min(into.len());
        // SAFETY: Both ranges are valid, and by the invariants they are distinct.
        unsafe { copy_shared(into.as_mut_ptr(), self.start, len) };
        len
    }

    /// Takes as much of `from` as the window has room for, and returns that length.
    #[inline]
    pub(crate) fn write(&self, from: &[u8]) -> Option<usize> {
        let len = self.len.min(from.len());
        self.writable.then(|| {
            // SAFETY: Both ranges are valid, and by the invariants they are distinct.
            unsafe { copy_shared(self.start, from.as_ptr(), len) };
            len
        })
    }

    /// Takes up to `limit` bytes of `from`, which may overlap, and returns how many.
    #[inline]
    pub(crate) fn copy(&self, from: &Self, limit: usize) -> Option<usize> {
        let len = self.len.min(from.len).min(limit);
        self.writable.then(|| {
            // SAFETY: Both ranges are valid.
            unsafe { bindings::memmove(self.start.cast(), from.start.cast(), len) };
            len
        })
    }

    /// Calls `access` on the first word, if it is aligned. Unless `writes`, it may only load.
    #[inline]
    pub(crate) fn word<T>(
        &self,
        writes: bool,
        access: impl FnOnce(&Atomic<u64>) -> T,
    ) -> Option<T> {
        let word = self.start.cast::<u64>();
        let allowed =
            word.is_aligned() && self.len >= size_of::<u64>() && (self.writable || !writes);
        // SAFETY: The word is aligned and inside the window.
        allowed.then(|| access(unsafe { Atomic::from_ptr(word) }))
    }
}
