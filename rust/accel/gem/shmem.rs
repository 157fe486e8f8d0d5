// SPDX-License-Identifier: GPL-2.0

//! The pages of an object's shmem file, held in memory.
//!
//! `drm_gem_get_pages()` is not used, for two reasons. Its pages must be put before the object is
//! freed, but a DMA mapping may outlive the object. And it charges whichever task happens to call
//! it.

use super::{DriverObject, Frames, Locked, View};
use crate::{
    bindings,
    cgroup::Cgroup,
    dma::{Access, Pages},
};
use kernel::{
    alloc::flags::__GFP_NOWARN,
    error::from_err_ptr,
    fs::File,
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::{aref::ARef, Arc},
};

/// Every page of a shmem file. They cannot be swapped out or moved until this is dropped.
///
/// # Invariants
///
/// `pages` are the first pages of `file` in order, with one reference on each of their folios.
pub struct Shmem {
    file: ARef<File>,
    pages: KVVec<*mut bindings::page>,
}

// SAFETY: Any thread may release a folio.
unsafe impl Send for Shmem {}
// SAFETY: Nothing changes after construction.
unsafe impl Sync for Shmem {}

impl Shmem {
    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.pages.len() << PAGE_SHIFT
    }

    /// Stores `bytes` at `offset` with the CPU. Fails with `EINVAL` unless they lie in one page.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result {
        let (page, within) = (self.pages.get(offset / PAGE_SIZE), offset % PAGE_SIZE);
        let page = page
            .filter(|_| within.saturating_add(bytes.len()) <= PAGE_SIZE)
            .ok_or(EINVAL)?;
        // SAFETY: We hold the page, the range is inside it, and it carries only user data.
        unsafe { bindings::memcpy_to_page(*page, within, bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    /// Brings in the next folio, and appends its pages up to `total`.
    fn grow(&mut self, total: usize) -> Result {
        let first = self.pages.len();
        // SAFETY: The file is a shmem file.
        let folio = from_err_ptr(unsafe { bindings::shmem_hold_folio(self.file.as_ptr(), first) })?;
        // SAFETY: We hold a reference on the folio.
        let end = unsafe { bindings::folio_next_index(folio) };
        for index in first..end.min(total) {
            // SAFETY: The folio covers `index`.
            let page = unsafe { bindings::folio_file_page(folio, index) };
            self.pages.push_within_capacity(page)?;
        }
        Ok(())
    }
}

impl Drop for Shmem {
    fn drop(&mut self) {
        // SAFETY: By the type invariant. Nobody uses the pages through `self` any more.
        unsafe {
            bindings::shmem_release_pages(self.file.as_ptr(), self.pages.as_ptr(), self.pages.len())
        }
    }
}

// SAFETY: By the type invariant we hold the pages, and they carry only user data.
unsafe impl Pages for Shmem {
    fn pages(&self) -> &[*mut bindings::page] {
        &self.pages
    }

    fn access(&self) -> Access {
        Access::ReadWrite
    }
}

// SAFETY: As above.
unsafe impl Frames for Shmem {
    fn frame(&self, index: usize) -> Option<usize> {
        // SAFETY: We hold the page.
        Some(unsafe { bindings::page_to_pfn(*self.pages.get(index)?) })
    }

    fn write_combined(&self) -> bool {
        false
    }
}

/// Shows the CPU all of an object's pages.
impl From<Arc<Shmem>> for View {
    fn from(shmem: Arc<Shmem>) -> Self {
        Self {
            pages: 0..shmem.pages.len(),
            frames: shmem,
            first: 0,
        }
    }
}

impl<T: DriverObject> Locked<'_, T> {
    fn file(&self) -> Result<(&File, &Cgroup)> {
        let object = self.object();
        let payer = object.payer.as_ref().ok_or(EINVAL)?;
        // SAFETY: An object with a payer holds a shmem file, which is in no descriptor table.
        let file = unsafe { File::from_raw_file((*object.as_raw()).filp) };
        Ok((file, payer))
    }

    /// Allocates or swaps in all of the object's pages, at the cost of the cgroup in its `Config`.
    ///
    /// Running out gives `ENOMEM`, and never calls the OOM killer.
    pub fn hold_pages(&mut self) -> Result<Arc<Shmem>> {
        let (file, payer) = self.file()?;
        let total = self.object().size() >> PAGE_SHIFT;
        if self.object().size() as u64 > crate::shrinker::total_memory() {
            return Err(ENOMEM);
        }
        let mut shmem = Shmem {
            file: file.into(),
            pages: KVVec::with_capacity(total, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?,
        };
        while shmem.pages.len() < total {
            payer.charge(|| shmem.grow(total))?;
        }
        Ok(Arc::new(shmem, GFP_KERNEL_ACCOUNT)?)
    }

    /// Throws away the contents of the shmem file, in memory and in swap. It then reads as zeros.
    ///
    /// A [`Shmem`] that is still held keeps its pages, which are no longer the file's.
    pub fn discard_pages(&mut self) {
        if let Ok((file, _)) = self.file() {
            // SAFETY: The file is a shmem file, and holds its inode.
            unsafe { bindings::shmem_truncate_range((*file.as_ptr()).f_inode, 0, !0) }
        }
    }
}
