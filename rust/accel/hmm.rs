// SPDX-License-Identifier: GPL-2.0

//! Following a process's page tables, so that a device can share its addresses.
//!
//! The driver takes a [`Snapshot`] of some pages, maps them for the device, and then, under the
//! lock that its [`Invalidate`] takes, installs them if [`Watch::is_current`] still holds.
//! Snapshots keep their pages alive, so a driver that gets this wrong sees stale data, but never
//! freed memory.
//!
//! C header: `include/linux/hmm.h`
//!
//! # Examples
//!
//! A device that keeps one mapped range of its process. Its page tables are left out.
//!
//! ```
//! use accel::{
//!     dma::{Access, Domain, Mapping},
//!     hmm::{Invalidate, Mirror, Snapshot},
//! };
//! use core::ops::Range;
//! use kernel::{
//!     page::PAGE_SIZE,
//!     sync::{Arc, Mutex},
//! };
//!
//! #[derive(Clone)]
//! struct Mapped(Arc<Mutex<Option<Mapping<Snapshot>>>>);
//!
//! impl Invalidate for Mapped {
//!     fn invalidate(&self, _range: Range<usize>) {
//!         // Clear the device's page tables and invalidate its TLB, under the same lock.
//!         *self.0.lock() = None;
//!     }
//! }
//!
//! fn serve(mirror: &Mirror<Mapped>, mapped: &Mapped, dma: &Arc<Domain>, page: usize) -> Result {
//!     let range = page..page.checked_add(PAGE_SIZE).ok_or(EFAULT)?;
//!     let (snapshot, watch) = mirror.fault(page, range, Access::ReadWrite)?;
//!     let mapping = dma.map(snapshot)?;
//!     let mut locked = mapped.0.lock();
//!     if !watch.is_current() {
//!         // The caller tries again.
//!         return Err(EBUSY);
//!     }
//!     // Write the device's page tables here.
//!     *locked = Some(mapping);
//!     Ok(())
//! }
//! ```

use crate::{
    bindings,
    dma::{Access, Pages},
};
use core::ops::Range;
use kernel::{
    error::to_result,
    ffi::c_ulong,
    mm::{Mm, MmWithUser},
    new_mutex,
    page::{PAGE_MASK, PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::{aref::ARef, Mutex},
    time::msecs_to_jiffies,
    types::Opaque,
};

/// What a driver does when a mirrored process changes its page tables.
pub trait Invalidate: Clone + Send + Sync + 'static {
    /// Stops the device from using `range`, and drops the snapshots of it, before returning.
    ///
    /// One change in the process can lead to several calls.
    ///
    /// This may run in reclaim: it must not allocate, nor wait for a lock under which others do.
    fn invalidate(&self, range: Range<usize>);
}

/// A subscription to every change in one process's address space.
///
/// Dropping it waits for invalidations in progress, so do that without the lock that they take.
///
/// # Invariants
///
/// `raw` is inserted in `mm` with [`Self::OPS`]. Its sequence number only changes under `sequence`.
#[pin_data(PinnedDrop)]
pub struct Mirror<T: Invalidate> {
    device: T,
    mm: ARef<Mm>,
    #[pin]
    sequence: Mutex<()>,
    #[pin]
    raw: Opaque<bindings::mmu_interval_notifier>,
}

// SAFETY: Any thread may remove a notifier, and the rest is `Send`.
unsafe impl<T: Invalidate> Send for Mirror<T> {}
// SAFETY: The notifier has its own locking, and the rest is `Sync`.
unsafe impl<T: Invalidate> Sync for Mirror<T> {}

impl<T: Invalidate> Mirror<T> {
    const OPS: bindings::mmu_interval_notifier_ops = bindings::mmu_interval_notifier_ops {
        invalidate: Some(Self::invalidate_callback),
        invalidate_start: None,
        invalidate_finish: None,
    };

    /// Starts to follow `mm`.
    pub fn new(mm: &MmWithUser, device: T) -> impl PinInit<Self, Error> + '_ {
        Self::of_range(mm, 0..usize::MAX, device)
    }

    fn of_range(mm: &MmWithUser, range: Range<usize>, device: T) -> impl PinInit<Self, Error> + '_ {
        let (start, len) = (range.start, range.len());
        try_pin_init!(Self {
            device,
            mm: ARef::from(&**mm),
            sequence <- new_mutex!((), "hmm::Mirror::sequence"),
            raw <- Opaque::try_ffi_init(|slot| {
                // SAFETY: `slot` is pinned, `mm` has a user, and the fields that the callback
                // reads are initialised already.
                to_result(unsafe {
                    bindings::mmu_interval_notifier_insert(slot, mm.as_raw(), start, len, &Self::OPS)
                })
            }),
        })
    }

    /// # Safety
    ///
    /// `raw` is the notifier of a `Mirror<T>`, and `change` is valid.
    unsafe extern "C" fn invalidate_callback(
        raw: *mut bindings::mmu_interval_notifier,
        change: *const bindings::mmu_notifier_range,
        sequence: c_ulong,
    ) -> bool {
        // SAFETY: As the caller promises. Removing the notifier waits for this call.
        let (this, range) = unsafe {
            if !bindings::mmu_notifier_range_blockable(change) {
                return false;
            }
            let this = kernel::container_of!(Opaque::cast_from(raw), Self, raw);
            (&*this, (*change).start..(*change).end)
        };
        let locked = this.sequence.lock();
        // SAFETY: We hold the lock that protects the sequence number.
        unsafe { bindings::mmu_interval_set_seq(raw, sequence) };
        drop(locked);
        this.device.invalidate(range);
        true
    }

    /// Faults in the page at `address`, and those of `around` that share its VMA.
    ///
    /// This waits for as long as the process's own fault would. It fails with `EFAULT` if the
    /// process lacks the access or has exited, and with `EBUSY` if those pages kept changing,
    /// in which case it is worth trying again.
    pub fn fault(
        &self,
        address: usize,
        around: Range<usize>,
        access: Access,
    ) -> Result<(Snapshot, Watch<T>)> {
        const RETRY_MS: u32 = 200;

        let mm = self.mm.mmget_not_zero().ok_or(EFAULT)?;
        let page = address & PAGE_MASK;
        let range = {
            let locked = mm.mmap_read_lock();
            let vma = locked.vma_lookup(address).ok_or(EFAULT)?;
            // SAFETY: The mmap lock keeps the VMA.
            if unsafe { bindings::userfaultfd_armed(vma.as_ptr()) } {
                // Ask for one page only. The userfaultfd handler may never supply the others.
                page..page.saturating_add(PAGE_SIZE)
            } else {
                around.start.max(vma.start())..around.end.min(vma.end())
            }
        };
        if !range.contains(&address) || (range.start | range.end) % PAGE_SIZE != 0 {
            return Err(EINVAL);
        }

        // The mirror's own sequence number changes with any page of the process. With a notifier
        // of its own, this fault is disturbed only by changes to the pages that it wants.
        let own = Self::of_range(&mm, range.clone(), self.device.clone());
        let own = KBox::pin_init(own, GFP_KERNEL_ACCOUNT)?;

        let count = range.len() >> PAGE_SHIFT;
        let mut frames = KVVec::<c_ulong>::from_elem(0, count, GFP_KERNEL)?;
        let mut snapshot = Snapshot {
            pages: KVVec::with_capacity(count, GFP_KERNEL_ACCOUNT)?,
            start: range.start,
            access,
        };
        let mut request = bindings::hmm_range {
            notifier: own.raw.get(),
            notifier_seq: 0,
            start: range.start,
            end: range.end,
            hmm_pfns: frames.as_mut_ptr(),
            // SAFETY: This only picks a constant.
            default_flags: unsafe { bindings::hmm_request_flags(access == Access::ReadWrite) },
            pfn_flags_mask: 0,
            dev_private_owner: core::ptr::null_mut(),
        };
        // SAFETY: `frames` has an entry for each page, the mm has a user, and it is not locked.
        let status = unsafe {
            bindings::hmm_range_fault_unlocked_timeout(&mut request, msecs_to_jiffies(RETRY_MS))
        };
        to_result(status).map_err(|error| if error == EPERM { EFAULT } else { error })?;

        let locked = own.sequence.lock();
        // SAFETY: We hold the lock that protects the sequence number.
        if unsafe { bindings::mmu_interval_read_retry(own.raw.get(), request.notifier_seq) } {
            return Err(EBUSY);
        }
        for &frame in &frames {
            // SAFETY: No invalidation has begun since the walk and none can pass `locked`, so the
            // process still maps the frame.
            let page = unsafe { bindings::hmm_pfn_get_page(frame) };
            if page.is_null() {
                return Err(EFAULT);
            }
            snapshot.pages.push_within_capacity(page)?;
        }
        drop(locked);

        // The device's writes set no dirty bit in the process's page tables, so mark the pages now.
        // Once is enough: writeback write-protects a page before it cleans it, and that invalidates
        // this snapshot.
        if access == Access::ReadWrite {
            for &page in &snapshot.pages {
                // SAFETY: We hold a reference on the page, and no lock.
                unsafe { bindings::set_page_dirty_lock(page) };
            }
        }
        let watch = Watch {
            notifier: own,
            sequence: request.notifier_seq,
        };
        Ok((snapshot, watch))
    }
}

#[pinned_drop]
impl<T: Invalidate> PinnedDrop for Mirror<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the type invariant.
        unsafe { bindings::mmu_interval_notifier_remove(self.raw.get()) }
    }
}

/// Notices when the pages of one [`Snapshot`] change, until the driver has installed them.
///
/// Dropping it waits for invalidations in progress, so do that without the lock that they take.
pub struct Watch<T: Invalidate> {
    notifier: Pin<KBox<Mirror<T>>>,
    /// The notifier's sequence number when the snapshot was taken.
    sequence: c_ulong,
}

impl<T: Invalidate> Watch<T> {
    /// Whether the process still has the snapshot's pages. If this returns true and they change
    /// later, [`Invalidate::invalidate`] is called later too.
    pub fn is_current(&self) -> bool {
        let _locked = self.notifier.sequence.lock();
        // SAFETY: The notifier is inserted, and we hold the lock that protects its sequence number.
        !unsafe { bindings::mmu_interval_read_retry(self.notifier.raw.get(), self.sequence) }
    }
}

/// The pages that a range of a process held at one moment.
///
/// # Invariants
///
/// We hold a reference on each of `pages`, to which the process had `access`.
pub struct Snapshot {
    pages: KVVec<*mut bindings::page>,
    start: usize,
    access: Access,
}

// SAFETY: Any thread may release a page.
unsafe impl Send for Snapshot {}
// SAFETY: Nothing changes after construction.
unsafe impl Sync for Snapshot {}

impl Snapshot {
    /// The process's addresses.
    pub fn range(&self) -> Range<usize> {
        self.start..self.start.saturating_add(self.pages.len() << PAGE_SHIFT)
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        for &page in &self.pages {
            // SAFETY: By the type invariant.
            unsafe { bindings::put_page(page) };
        }
    }
}

// SAFETY: By the type invariant.
unsafe impl Pages for Snapshot {
    fn pages(&self) -> &[*mut bindings::page] {
        &self.pages
    }

    fn access(&self) -> Access {
        self.access
    }
}
