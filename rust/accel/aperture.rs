// SPDX-License-Identifier: GPL-2.0

//! A device's local memory as the CPU sees it: the page frames that user space can map.
//!
//! # Examples
//!
//! Answering a CPU fault on a buffer that has `pages` pages of local memory, from page `first` on:
//!
//! ```
//! use accel::{aperture::Aperture, gem::View};
//! use kernel::sync::Arc;
//!
//! fn view(local: &Arc<Aperture>, first: usize, pages: usize) -> View {
//!     View {
//!         frames: local.clone(),
//!         pages: 0..pages,
//!         first,
//!     }
//! }
//!
//! /// A PCI driver gets its aperture from `accel::pci::aperture`. A software device uses RAM.
//! fn local_memory() -> Result<Arc<Aperture>> {
//!     Ok(Arc::new(Aperture::from_ram(16 << 20)?, GFP_KERNEL)?)
//! }
//! ```

use crate::{bindings, dma::copy_shared};
use core::ptr::NonNull;
use kernel::{
    device::{Bound, Device},
    devres::Devres,
    page::{PAGE_MASK, PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
};

enum Backing {
    /// A BAR, from page frame `first` on. Once `bound` is revoked, it may be another device's.
    Io { first: usize, bound: Devres<()> },
    /// An allocation from `vzalloc()`.
    Ram(NonNull<u8>),
}

/// Device-local memory that the CPU can map.
///
/// # Invariants
///
/// `backing` has `len` bytes, a whole number of pages.
pub struct Aperture {
    backing: Backing,
    len: usize,
}

// SAFETY: The memory belongs to no thread.
unsafe impl Send for Aperture {}
// SAFETY: The memory is touched only through `copy_shared`, which tolerates concurrent writes.
unsafe impl Sync for Aperture {}

impl Aperture {
    /// The `len` bytes of I/O memory at the page-aligned physical address `start`.
    ///
    /// # Safety
    ///
    /// While `dev` is bound, the range must be its memory, with no effect on the kernel when it is
    /// read or written.
    pub unsafe fn from_io(dev: &Device<Bound>, start: usize, len: usize) -> Result<Self> {
        let backing = Backing::Io {
            first: start >> PAGE_SHIFT,
            bound: Devres::new(dev, ())?,
        };
        let len = len & PAGE_MASK;
        Ok(Self { backing, len })
    }

    /// Zeroed system memory that stands in for the local memory of a software device.
    pub fn from_ram(len: usize) -> Result<Self> {
        if len == 0 || len % PAGE_SIZE != 0 {
            return Err(EINVAL);
        }
        // SAFETY: The shim takes any size but zero.
        let start = NonNull::new(unsafe { bindings::vzalloc_or_fail(len) }).ok_or(ENOMEM)?;
        Ok(Self {
            backing: Backing::Ram(start.cast()),
            len,
        })
    }

    /// The length in bytes.
    #[expect(clippy::len_without_is_empty, reason = "no memory means no aperture")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether this is I/O memory, which is mapped write-combined and is out of reach while the
    /// device sleeps.
    pub fn is_io(&self) -> bool {
        matches!(self.backing, Backing::Io { .. })
    }

    /// The kernel address of an aperture made by [`Aperture::from_ram`].
    pub fn ram(&self) -> Option<NonNull<u8>> {
        match self.backing {
            Backing::Io { .. } => None,
            Backing::Ram(start) => Some(start),
        }
    }

    /// Fills `bytes` from `offset` on. The device must be awake.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result {
        let (to, len) = (bytes.as_mut_ptr(), bytes.len());
        // SAFETY: `with_mapped` gives `len` bytes that no reference covers, so they are not
        // `bytes`.
        self.with_mapped(offset, len, |from| unsafe { copy_shared(to, from, len) })
    }

    /// Copies `bytes` to `offset`. The device must be awake.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result {
        let (from, len) = (bytes.as_ptr(), bytes.len());
        // SAFETY: `with_mapped` gives `len` bytes that no reference covers, so they are not
        // `bytes`.
        self.with_mapped(offset, len, |to| unsafe { copy_shared(to, from, len) })
    }

    /// Calls `access` with a kernel address at which the `len` bytes from `offset` are mapped.
    /// `access` must not sleep. Fails with `ENODEV` if the device has been unbound.
    fn with_mapped(&self, offset: usize, len: usize, access: impl FnOnce(*mut u8)) -> Result {
        if len == 0 || offset.checked_add(len).is_none_or(|end| end > self.len) {
            return Err(EINVAL);
        }
        match &self.backing {
            Backing::Ram(start) => access(start.as_ptr().wrapping_add(offset)),
            Backing::Io { first, bound } => {
                let start = (first << PAGE_SHIFT).wrapping_add(offset) as u64;
                // SAFETY: This only makes a mapping. It is used below only while the device is
                // bound, for which time `from_io`'s caller has vouched for the range.
                let mapped =
                    unsafe { bindings::memremap(start, len, bindings::MEMREMAP_WC as c_ulong) };
                if mapped.is_null() {
                    return Err(ENOMEM);
                }
                let accessed = bound.try_access_with(|()| access(mapped.cast()));
                // SAFETY: It was mapped above, and is not used again.
                unsafe { bindings::memunmap(mapped) };
                accessed.ok_or(ENODEV)?;
            }
        }
        Ok(())
    }

    /// The page frame that holds byte `offset`. It may stay mapped only as long as `self` lives.
    pub fn pfn(&self, offset: usize) -> Option<usize> {
        (offset < self.len).then(|| match self.backing {
            Backing::Io { first, .. } => first.saturating_add(offset >> PAGE_SHIFT),
            // SAFETY: `offset` is inside the allocation.
            Backing::Ram(start) => unsafe {
                bindings::vmalloc_to_pfn(start.as_ptr().add(offset).cast())
            },
        })
    }
}

impl Drop for Aperture {
    fn drop(&mut self) {
        if let Some(start) = self.ram() {
            // SAFETY: It came from `vzalloc()`.
            unsafe { bindings::vfree(start.as_ptr().cast()) };
        }
    }
}
