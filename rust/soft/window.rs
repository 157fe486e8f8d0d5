// SPDX-License-Identifier: GPL-2.0

//! Memory that the soft chip accesses. Other threads and user space may write it at any time, so it
//! is only copied or used atomically, and never borrowed as a slice.

use accel::{bindings, dma::copy_shared};
use core::marker::PhantomData;
use kernel::sync::atomic::{Acquire, Atomic};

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

    /// Writes as much of `from` as fits, and returns that length. `None` if the window is
    /// read-only.
    #[inline]
    pub(crate) fn write(&self, from: &[u8]) -> Option<usize> {
        let len = self.len.min(from.len());
        self.writable.then(|| {
            // SAFETY: Both ranges are valid, and by the invariants they are distinct.
            unsafe { copy_shared(self.start, from.as_ptr(), len) };
            len
        })
    }

    /// Copies up to `limit` bytes of `from`, which may overlap, into the window, and returns how
    /// many. `None` if the window is read-only.
    #[inline]
    pub(crate) fn copy(&self, from: &Self, limit: usize) -> Option<usize> {
        let len = self.len.min(from.len).min(limit);
        self.writable.then(|| {
            // SAFETY: Both ranges are valid.
            unsafe { bindings::memmove(self.start.cast(), from.start.cast(), len) };
            len
        })
    }

    /// The first word, if it is aligned. Whoever writes it must check that the window allows that.
    #[inline]
    fn word(&self) -> Option<&Atomic<u64>> {
        let word = self.start.cast::<u64>();
        let fits = word.is_aligned() && self.len >= size_of::<u64>();
        // SAFETY: The word is aligned and inside the window.
        fits.then(|| unsafe { Atomic::from_ptr(word) })
    }

    /// Loads the first word, if it is aligned.
    #[inline]
    pub(crate) fn load(&self) -> Option<u64> {
        Some(self.word()?.load(Acquire))
    }

    /// The first word, if it is aligned and may be written.
    #[inline]
    pub(crate) fn writable_word(&self) -> Option<&Atomic<u64>> {
        self.word().filter(|_| self.writable)
    }
}
