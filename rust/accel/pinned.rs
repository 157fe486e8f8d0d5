// SPDX-License-Identifier: GPL-2.0

//! A process's memory, pinned so that a device can use it for as long as it likes.
//!
//! # Examples
//!
//! Giving the device a range of the caller's memory. The driver keeps one [`Ledger`] for each
//! device.
//!
//! ```
//! use accel::{
//!     dma::{Access, Domain, Mapping},
//!     pinned::{Ledger, Pinned},
//! };
//! use kernel::sync::Arc;
//!
//! fn pin(
//!     pins: &Arc<Ledger>,
//!     dma: &Arc<Domain>,
//!     at: usize,
//!     len: usize,
//! ) -> Result<Mapping<Pinned>> {
//!     dma.map(Pinned::new(pins, at, len, Access::ReadWrite)?)
//! }
//! ```

use crate::{
    bindings,
    dma::{Access, Pages},
};
use kernel::{
    alloc::flags::__GFP_NOWARN,
    error::to_result,
    mm::Mm,
    new_mutex,
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{aref::ARef, Arc, Mutex},
    task::Kuid,
};

/// The pages that one process has pinned.
struct Account {
    mm: ARef<Mm>,
    user: Kuid,
    pages: usize,
}

/// Who has pinned how much, for one device.
///
/// `RLIMIT_MEMLOCK` applies to each process, but a pin lasts as long as the file that holds it. A
/// user could pin without limit from children that exit. So the pins of a process that has exited,
/// or has called `exec`, count against every other process of its user.
#[pin_data]
pub struct Ledger {
    /// By the address of the mm. Reclaim can drop a pin, so nothing is allocated under this lock.
    #[pin]
    accounts: Mutex<RBTree<usize, Account>>,
}

impl Ledger {
    /// Makes an empty ledger.
    pub fn new() -> Result<Arc<Self>> {
        let ledger = pin_init!(Self {
            accounts <- new_mutex!(RBTree::new(), "pinned::Ledger::accounts"),
        });
        Arc::pin_init(ledger, GFP_KERNEL)
    }

    /// Charges `pages` to the calling process, whose mm is `mm`.
    fn charge(&self, mm: &Mm, pages: usize) -> Result {
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let (key, user) = (mm.as_raw().addr(), current!().uid());
        let mut accounts = self.accounts.lock();
        let orphaned = (accounts.values())
            // SAFETY: The account holds its mm.
            .filter(|it| it.user == user && unsafe { bindings::mm_has_exited(it.mm.as_raw()) })
            .fold(0, |sum: usize, it| sum.saturating_add(it.pages));
        // SAFETY: The caller holds the mm.
        to_result(unsafe { bindings::mm_charge_pinned(mm.as_raw(), pages, orphaned) })?;
        match accounts.get_mut(&key) {
            Some(account) => account.pages = account.pages.saturating_add(pages),
            None => {
                let mm = mm.into();
                accounts.insert(node.into_node(key, Account { mm, user, pages }));
            }
        }
        Ok(())
    }

    /// Undoes [`Ledger::charge`].
    fn uncharge(&self, mm: &Mm, pages: usize) {
        let key = mm.as_raw().addr();
        let mut accounts = self.accounts.lock();
        // SAFETY: The caller holds the mm.
        unsafe { bindings::mm_uncharge_pinned(mm.as_raw(), pages) };
        if let Some(account) = accounts.get_mut(&key) {
            account.pages = account.pages.saturating_sub(pages);
            if account.pages == 0 {
                accounts.remove(&key);
            }
        }
    }
}

/// Pinned pages, which count against `RLIMIT_MEMLOCK`.
///
/// # Invariants
///
/// Each of `pages` is pinned once, for writing if `access` says so. `charged` pages are charged to
/// `mm` in `ledger`.
pub struct Pinned {
    pages: KVVec<*mut bindings::page>,
    access: Access,
    ledger: Arc<Ledger>,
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
    pub fn new(ledger: &Arc<Ledger>, address: usize, len: usize, access: Access) -> Result<Self> {
        /// How many pages are pinned between two chances to be killed or preempted.
        const BATCH: usize = 4096;

        if len == 0 || (address | len) % PAGE_SIZE != 0 || address.checked_add(len).is_none() {
            return Err(EINVAL);
        }
        let total = len >> PAGE_SHIFT;
        let mm: ARef<Mm> = ARef::from(&**current!().mm().ok_or(EFAULT)?);
        ledger.charge(&mm, total)?;
        let mut this = Self {
            pages: KVVec::new(),
            access,
            ledger: ledger.clone(),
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
        }
        self.ledger.uncharge(&self.mm, self.charged);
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
