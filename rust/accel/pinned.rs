// SPDX-License-Identifier: GPL-2.0

//! A process's memory, pinned so that a device can use it for as long as it likes.

use crate::{
    bindings,
    dma::{Access, Pages},
};
use kernel::{
    alloc::flags::__GFP_NOWARN,
    error::to_result,
    mm::Mm,
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::aref::ARef,
};

/// Pinned pages, which count against their process's `RLIMIT_MEMLOCK`.
///
/// # Invariants
///
/// Each of `pages` is pinned once, for writing if `access` says so. `charged` pages are counted in
/// `mm`'s `pinned_vm`.
pub struct Pinned {
    pages: KVVec<*mut bindings::page>,
    access: Access,
    mm: ARef<Mm>,
    charged: usize,
}

// SAFETY: Any thread may unpin a page.
unsafe impl Send for Pinned {}
// SAFETY: Nothing changes after construction.
unsafe impl Sync for Pinned {}

impl Pinned {
    /// Pins `len` bytes of the calling process from `address` on. Both are multiples of a page.
    ///
    /// Fails with `EDQUOT` beyond `RLIMIT_MEMLOCK`, and with `EFAULT` if the process lacks that
    /// access to any of the memory.
    pub fn new(address: usize, len: usize, access: Access) -> Result<Self> {
        /// How many pages are pinned between two chances to be killed or preempted.
        const BATCH: usize = 4096;

        if len == 0 || (address | len) % PAGE_SIZE != 0 || address.checked_add(len).is_none() {
            return Err(EINVAL);
        }
        let total = len >> PAGE_SHIFT;
        let mm: ARef<Mm> = ARef::from(&**current!().mm().ok_or(EFAULT)?);
        // SAFETY: We hold the mm.
        to_result(unsafe { bindings::mm_charge_pinned(mm.as_raw(), total) })?;
        let mut this = Self {
            pages: KVVec::new(),
            access,
            mm,
            charged: total,
        };
        this.pages
            .reserve(total, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;

        let flags = match access {
            Access::ReadOnly => bindings::PIN_LONGTERM,
            Access::ReadWrite => bindings::PIN_LONGTERM | bindings::PIN_WRITE,
        };
        while this.pages.len() < total {
            let done = this.pages.len();
            let count = total.abs_diff(done).min(BATCH) as i32;
            let next = address.saturating_add(done << PAGE_SHIFT);
            let spare = this.pages.spare_capacity_mut().as_mut_ptr().cast();
            // SAFETY: There is room for `count` more pages, and the callee checks the address.
            let pinned = unsafe { bindings::pin_user_pages_fast(next, count, flags, spare) };
            to_result(pinned)?;
            if pinned == 0 {
                return Err(EFAULT);
            }
            // SAFETY: That many entries have just been written, each with a pinned page.
            unsafe { this.pages.inc_len(pinned as usize) };
        }
        Ok(this)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let dirty = self.access == Access::ReadWrite;
        // SAFETY: By the type invariant.
        unsafe {
            bindings::unpin_user_pages_dirty_lock(self.pages.as_mut_ptr(), self.pages.len(), dirty);
            bindings::mm_uncharge_pinned(self.mm.as_raw(), self.charged);
        }
    }
}

// SAFETY: By the type invariant the pages stay, and the process itself had this access to them.
unsafe impl Pages for Pinned {
    fn pages(&self) -> &[*mut bindings::page] {
        &self.pages
    }

    fn access(&self) -> Access {
        self.access
    }
}
