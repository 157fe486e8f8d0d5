// SPDX-License-Identifier: GPL-2.0

//! Memory that the soft chip accesses. Other threads and user space may write it at any time, so it
//! is only copied, lent or used atomically, and never borrowed as a slice.

use accel::{bindings, dma::copy_shared};
use core::marker::PhantomData;
use kernel::sync::atomic::{Acquire, Atomic};
use vnpu_hw::loan::Loan;

/// Copies `len` bytes, and reads each of them once.
///
/// # Safety
///
/// As for [`copy_shared`].
#[inline]
unsafe fn copy_bytes(to: *mut u8, from: *const u8, len: usize) {
    // User-Mode Linux does not patch its `memcpy()` for the CPU, and so moves single words. For all
    // but short copies the string instruction is twice as fast.
    if cfg!(CONFIG_UML) && len >= 512 {
        // SAFETY: It accesses only the caller's two ranges, upwards, as the direction flag is clear.
        unsafe {
            core::arch::asm!(
                "rep movsb",
                inout("rdi") to => _,
                inout("rsi") from => _,
                inout("rcx") len => _,
                options(nostack, preserves_flags),
            );
        }
    } else {
        // SAFETY: As the caller promises.
        unsafe { copy_shared(to, from, len) };
    }
}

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

impl<'a> Window<'a> {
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
        unsafe { copy_bytes(into.as_mut_ptr(), self.start, len) };
        len
    }

    /// The first `limit` bytes, or as many as the window has.
    #[inline]
    pub(crate) fn lend(&self, limit: usize) -> Loan<'a> {
        // SAFETY: By the invariants, the bytes are valid for `'a`, and to write if `writable`.
        unsafe { Loan::new(self.start, self.len.min(limit), self.writable) }
    }

    /// Writes as much of `from` as fits, and returns that length. `None` if the window is
    /// read-only.
    #[inline]
    pub(crate) fn write(&self, from: &[u8]) -> Option<usize> {
        let len = self.len.min(from.len());
        self.writable.then(|| {
            // SAFETY: Both ranges are valid, and by the invariants they are distinct.
            unsafe { copy_bytes(self.start, from.as_ptr(), len) };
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
