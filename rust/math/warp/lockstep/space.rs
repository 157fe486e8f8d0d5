// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checked access to the bytes that a block loads and stores: its shared memory, or a lent page.

use core::marker::PhantomData;

use vnpu_hw::loan::Loan;
use zerocopy::{FromBytes, IntoBytes};

/// Bytes that others may write at any time, and that are therefore only copied.
///
/// # Invariants
///
/// During `'a`, `start` is valid to read for `readable` bytes, and to write for `writable` bytes.
#[derive(Clone, Copy)]
pub(super) struct Space<'a> {
    start: *mut u8,
    readable: usize,
    writable: usize,
    _memory: PhantomData<&'a mut [u8]>,
}

impl<'a> Space<'a> {
    #[inline(always)]
    pub fn scratch(words: &'a mut [u32]) -> Self {
        let len = size_of_val(words);
        Self {
            start: words.as_mut_ptr().cast(),
            readable: len,
            writable: len,
            _memory: PhantomData,
        }
    }

    #[inline(always)]
    pub fn lent(loan: &Loan<'a>) -> Self {
        Self {
            start: loan.start().cast_mut(),
            readable: loan.size(),
            writable: if loan.is_writable() { loan.size() } else { 0 },
            _memory: PhantomData,
        }
    }

    /// The host's address of offset `at`, if the space has `len` bytes from there. It is a number
    /// that gives no access, and serves as a base for prefetches.
    #[inline(always)]
    pub fn address(self, at: usize, len: usize) -> Option<usize> {
        (at.saturating_add(len) <= self.readable).then(|| self.start.addr().wrapping_add(at))
    }

    /// Replaces `value` with the bytes at `at`, if they are all there.
    #[inline(always)]
    pub fn read<T: FromBytes>(self, at: u32, value: &mut T) {
        if (at as usize).wrapping_add(size_of::<T>()) <= self.readable {
            // SAFETY: The bytes are readable, and any bytes are a valid `T`.
            *value = unsafe { self.start.add(at as usize).cast::<T>().read_unaligned() };
        }
    }

    /// Replaces the bytes at `at`, if they can all be written.
    #[inline(always)]
    pub fn write<T: IntoBytes>(self, at: u32, value: T) {
        if (at as usize).wrapping_add(size_of::<T>()) <= self.writable {
            // SAFETY: The bytes are writable, and a `T` has no padding to leave in them.
            unsafe { (self.start.add(at as usize).cast::<T>()).write_unaligned(value) };
        }
    }
}
