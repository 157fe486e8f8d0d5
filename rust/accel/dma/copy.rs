// SPDX-License-Identifier: GPL-2.0

//! Copies to and from memory that a device, or user space, may change at the same time.

use crate::bindings;

/// Up to this many bytes are copied as words, which is quicker than starting a string instruction.
const SHORT: usize = 256;
const WORD: usize = 8;

/// Copies `len` bytes, and reads each of them once.
///
/// # Safety
///
/// `from` must be valid to read and `to` to write for `len` bytes, and they must not overlap.
/// Others may write to either meanwhile, if no Rust reference to plain data covers it.
#[inline]
pub unsafe fn copy_shared(to: *mut u8, from: *const u8, len: usize) {
    let (to, from) = (to.cast::<u64>(), from.cast::<u64>());
    if len <= SHORT && len % WORD == 0 && to.is_aligned() && from.is_aligned() {
        for word in 0..len / WORD {
            // SAFETY: Both words are aligned, and inside the caller's ranges.
            unsafe { to.add(word).write_volatile(from.add(word).read_volatile()) };
        }
    } else {
        // SAFETY: As the caller promises.
        unsafe { bindings::memcpy(to.cast(), from.cast(), len) };
    }
}
