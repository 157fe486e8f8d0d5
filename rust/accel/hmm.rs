// SPDX-License-Identifier: GPL-2.0

//! Following a process's page tables, so that a device can share its addresses.
//!
//! The driver takes a [`Snapshot`] of some pages, maps them for the device, and then, under the
//! lock that its [`Invalidate`] takes, installs them if [`Snapshot::is_current`] still holds.
//! Snapshots keep their pages alive, so a driver that gets this wrong sees stale data, but never
//! freed memory.
//!
//! C header: `include/linux/hmm.h`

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

/// The device's side of a [`Mirror`].
pub trait Invalidate: Send + Sync + 'static {
    /// Stops the device from using `range`, and drops the snapshots of it, before returning.
    ///
    /// This may run in reclaim: it must not allocate, nor wait for a lock under which others do.
    fn invalidate(&self, range: Range<usize>);
}

/// The latest snapshot, for as long as nothing has invalidated it.
#[derive(Default)]
struct Watch {
    serial: u64,
    range: Range<usize>,
}

/// A subscription to every change in one process's address space.
///
/// Dropping it waits for invalidations in progress, so do that without the lock that they take.
///
/// # Invariants
///
/// `raw` is inserted in `mm` with [`Self::OPS`]. Its sequence number only changes under `watch`.
#[pin_data(PinnedDrop)]
pub struct Mirror<T: Invalidate> {
    device: T,
    mm: ARef<Mm>,
    #[pin]
    watch: Mutex<Watch>,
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
        try_pin_init!(Self {
            device,
            mm: ARef::from(&**mm),
            watch <- new_mutex!(Watch::default(), "hmm::Mirror::watch"),
            raw <- Opaque::try_ffi_init(|slot| {
                // SAFETY: `slot` is pinned, `mm` has a user, and the fields that the callback
                // reads are initialised already.
                to_result(unsafe {
                    bindings::mmu_interval_notifier_insert(slot, mm.as_raw(), 0, !0, &Self::OPS)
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
        let mut watch = this.watch.lock();
        // SAFETY: We hold the lock that protects the sequence number.
        unsafe { bindings::mmu_interval_set_seq(raw, sequence) };
        if watch.range.start < range.end && range.start < watch.range.end {
            watch.range = 0..0;
        }
        drop(watch);
        this.device.invalidate(range);
        true
    }

    /// Faults in the page at `address`, and those of `around` that share its VMA.
    ///
    /// This waits for as long as the process's own fault would. It fails with `EFAULT` if the
    /// process lacks the access or has exited, and with `EBUSY` if the address space kept changing,
    /// in which case it is worth trying again.
    pub fn fault(&self, address: usize, around: Range<usize>, access: Access) -> Result<Snapshot> {
        const RETRY_MS: u32 = 200;

        let mm = self.mm.mmget_not_zero().ok_or(EFAULT)?;
        let page = address & PAGE_MASK;
        let range = {
            let locked = mm.mmap_read_lock();
            let vma = locked.vma_lookup(address).ok_or(EFAULT)?;
            // SAFETY: The mmap lock keeps the VMA.
            if unsafe { bindings::userfaultfd_armed(vma.as_ptr()) } {
                // The process's handler may never serve pages that the device does not touch.
                page..page.saturating_add(PAGE_SIZE)
            } else {
                around.start.max(vma.start())..around.end.min(vma.end())
            }
        };
        if !range.contains(&address) || (range.start | range.end) % PAGE_SIZE != 0 {
            return Err(EINVAL);
        }

        let count = range.len() >> PAGE_SHIFT;
        let mut frames = KVVec::<c_ulong>::from_elem(0, count, GFP_KERNEL)?;
        let mut snapshot = Snapshot {
            pages: KVVec::with_capacity(count, GFP_KERNEL_ACCOUNT)?,
            start: range.start,
            access,
            serial: 0,
        };
        let mut request = bindings::hmm_range {
            notifier: self.raw.get(),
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

        let mut watch = self.watch.lock();
        // SAFETY: We hold the lock that protects the sequence number.
        if unsafe { bindings::mmu_interval_read_retry(self.raw.get(), request.notifier_seq) } {
            return Err(EBUSY);
        }
        for &frame in &frames {
            // SAFETY: No invalidation has begun since the walk and none can pass `watch`, so the
            // process still maps the frame.
            let page = unsafe { bindings::hmm_pfn_get_page(frame) };
            if page.is_null() {
                return Err(EFAULT);
            }
            snapshot.pages.push_within_capacity(page)?;
        }
        watch.serial = watch.serial.wrapping_add(1);
        watch.range = range;
        snapshot.serial = watch.serial;
        drop(watch);

        // The device's stores set no dirty bit. Cleaning a page invalidates it first, so marking
        // it now covers all of them.
        if access == Access::ReadWrite {
            for &page in &snapshot.pages {
                // SAFETY: We hold a reference on the page, and no lock.
                unsafe { bindings::set_page_dirty_lock(page) };
            }
        }
        Ok(snapshot)
    }
}

#[pinned_drop]
impl<T: Invalidate> PinnedDrop for Mirror<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the type invariant.
        unsafe { bindings::mmu_interval_notifier_remove(self.raw.get()) }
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
    serial: u64,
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

    /// Whether this is `mirror`'s latest snapshot, and no invalidation has touched it. One that
    /// does so after this returns true has yet to call [`Invalidate::invalidate`].
    pub fn is_current<T: Invalidate>(&self, mirror: &Mirror<T>) -> bool {
        let watch = mirror.watch.lock();
        watch.serial == self.serial && !watch.range.is_empty()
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
