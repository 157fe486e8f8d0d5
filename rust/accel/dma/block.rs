// SPDX-License-Identifier: GPL-2.0

//! Small blocks of system memory that the CPU and a device use at the same time.
//!
//! These are ordinary pages under a streaming mapping. Memory from `dma_alloc_coherent()` would
//! have to be freed at unbind, under the open files that still use it.

use super::{copy_shared, Access, Domain, Mapping, Pages};
use crate::bindings;
use core::{mem::MaybeUninit, ptr::NonNull, slice};
use kernel::{
    page::{page_align, PAGE_SIZE},
    prelude::*,
    sync::{atomic::Atomic, Arc},
};
use zerocopy::Immutable;

/// Physically contiguous pages.
///
/// # Invariants
///
/// `start` is an allocation of `len` bytes from `alloc_pages_exact()`, and `pages` are its pages.
/// Its contents are only ever used as atomics or through `copy_shared` and `memset()`.
struct Contiguous {
    start: NonNull<u8>,
    len: usize,
    pages: KVec<*mut bindings::page>,
}

// SAFETY: The memory belongs to no thread.
unsafe impl Send for Contiguous {}
// SAFETY: By the invariants, every access tolerates concurrent writes.
unsafe impl Sync for Contiguous {}

impl Contiguous {
    fn zeroed(len: usize) -> Result<Self> {
        let len = page_align(len).filter(|&len| len > 0).ok_or(EINVAL)?;
        let flags = bindings::GFP_KERNEL_ACCOUNT | bindings::__GFP_ZERO | bindings::__GFP_NOWARN;
        // SAFETY: The shim takes any size.
        let start = unsafe { bindings::alloc_pages_exact(len, flags) };
        let mut this = Self {
            start: NonNull::new(start.cast()).ok_or(ENOMEM)?,
            len,
            pages: KVec::new(),
        };
        this.pages.reserve(len / PAGE_SIZE, GFP_KERNEL_ACCOUNT)?;
        for offset in (0..len).step_by(PAGE_SIZE) {
            // SAFETY: The address is inside the allocation, which is in the linear map.
            let page = unsafe { bindings::virt_to_page(start.byte_add(offset)) };
            this.pages.push(page, GFP_KERNEL_ACCOUNT)?;
        }
        Ok(this)
    }
}

impl Drop for Contiguous {
    fn drop(&mut self) {
        // SAFETY: By the invariants.
        unsafe { bindings::free_pages_exact(self.start.as_ptr().cast(), self.len) };
    }
}

// SAFETY: The pages are freed only on drop, and by the invariants may hold anything.
unsafe impl Pages for Contiguous {
    fn pages(&self) -> &[*mut bindings::page] {
        &self.pages
    }

    fn access(&self) -> Access {
        Access::ReadWrite
    }
}

/// Whole pages that are contiguous on the bus. The CPU can still use them after an unbind.
pub struct Block {
    mapping: Mapping<Contiguous>,
    address: u64,
}

impl Domain {
    /// Allocates and maps at least `len` zeroed bytes, charged to the caller's cgroup.
    pub fn alloc(self: &Arc<Self>, len: usize) -> Result<Block> {
        let mapping = self.map(Contiguous::zeroed(len)?)?;
        match mapping.segments() {
            [only] => Ok(Block {
                address: only.address,
                mapping,
            }),
            _ => Err(ENOMEM),
        }
    }
}

impl Block {
    /// The bus address of the first byte.
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The length in bytes.
    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "a block is never empty")]
    pub fn len(&self) -> usize {
        self.mapping.owner().len
    }

    /// The block as atomic words, for values that must not be torn, or whose order matters.
    #[inline]
    pub fn words(&self) -> &[Atomic<u64>] {
        let start = self.mapping.owner().start.cast();
        // SAFETY: The memory is page aligned, initialised, and lives as long as `self`. An `Atomic`
        // has the layout of its integer and may change under a shared reference.
        unsafe { slice::from_raw_parts(start.as_ptr(), self.len() / 8) }
    }

    /// The address of the `len` bytes at `offset`, if the block has them.
    #[inline]
    fn range(&self, offset: usize, len: usize) -> Result<*mut u8> {
        if self.len().checked_sub(offset).is_none_or(|room| len > room) {
            return Err(EINVAL);
        }
        Ok(self.mapping.owner().start.as_ptr().wrapping_add(offset))
    }

    /// Copies out the value at `offset`. It may be torn if the device is writing it.
    #[inline]
    pub fn read<T: FromBytes>(&self, offset: usize) -> Result<T> {
        let source = self.range(offset, size_of::<T>())?;
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: Both ranges are valid and distinct. The copy fills `value`, and any bytes make a
        // `T`.
        unsafe {
            copy_shared(value.as_mut_ptr().cast(), source, size_of::<T>());
            Ok(value.assume_init())
        }
    }

    /// Fills `bytes` from `offset` on.
    pub fn read_bytes(&self, offset: usize, bytes: &mut [u8]) -> Result {
        let source = self.range(offset, bytes.len())?;
        // SAFETY: Both ranges are valid, and no `&mut` can point into the block.
        unsafe { copy_shared(bytes.as_mut_ptr(), source, bytes.len()) };
        Ok(())
    }

    /// Copies `value` to `offset`.
    #[inline]
    pub fn write<T: IntoBytes + Immutable + ?Sized>(&self, offset: usize, value: &T) -> Result {
        let bytes = value.as_bytes();
        let target = self.range(offset, bytes.len())?;
        // SAFETY: Both ranges are valid, and nothing `Immutable` can point into the block.
        unsafe { copy_shared(target, bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    /// Zeroes the block.
    pub fn clear(&self) {
        // SAFETY: This is the whole allocation.
        unsafe { bindings::memset(self.mapping.owner().start.as_ptr().cast(), 0, self.len()) };
    }
}
