// SPDX-License-Identifier: GPL-2.0

//! CPU mappings of GEM objects, filled on demand so that the driver can move the backing.
//!
//! These are `VM_PFNMAP` mappings, whose page table entries hold no reference on the memory. So the
//! object keeps the [`Frames`] that it last inserted, and drops them only after it has removed its
//! mappings from every process.

use super::{DriverObject, Locked, Object};
use crate::{aperture::Aperture, bindings, drm};
use core::ops::Range;
use kernel::{
    alloc::flags::__GFP_ZERO,
    ffi::{c_int, c_uint},
    page::{Page, PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::Arc,
};

/// A small fault also maps its neighbours within an aligned run of this many pages.
const FAULT_AROUND: usize = 32;
const HUGE_ORDER: c_uint = bindings::PMD_SHIFT - PAGE_SHIFT as c_uint;

const NOPAGE: bindings::vm_fault_t = bindings::vm_fault_reason_VM_FAULT_NOPAGE;
const FALLBACK: bindings::vm_fault_t = bindings::vm_fault_reason_VM_FAULT_FALLBACK;
const SIGBUS: bindings::vm_fault_t = bindings::vm_fault_reason_VM_FAULT_SIGBUS;

/// Memory that may be shown to user space.
///
/// # Safety
///
/// Any frame that [`Frames::frame`] returns may be read and written by user space for as long as
/// `self` exists and its device is not unplugged.
pub unsafe trait Frames: Send + Sync {
    /// The page frame number of page `index`, if there is one.
    fn frame(&self, index: usize) -> Option<usize>;

    /// Whether the CPU should map the memory write-combined.
    fn write_combined(&self) -> bool;
}

// SAFETY: An aperture is RAM that it owns, or a device's memory that the kernel does not rely on.
unsafe impl Frames for Aperture {
    fn frame(&self, index: usize) -> Option<usize> {
        self.pfn(index.checked_mul(PAGE_SIZE)?)
    }

    fn write_combined(&self) -> bool {
        self.is_io()
    }
}

/// A driver's answer to a CPU fault: where a run of the object's pages is.
pub struct View {
    /// The memory that holds them.
    pub frames: Arc<dyn Frames>,
    /// The run, in pages of the object.
    pub pages: Range<usize>,
    /// The index in `frames` of the run's first page.
    pub first: usize,
}

impl View {
    fn frame(&self, page: usize) -> Option<usize> {
        let within = page
            .checked_sub(self.pages.start)
            .filter(|_| page < self.pages.end)?;
        self.frames.frame(self.first.checked_add(within)?)
    }
}

/// What the CPU mappings of an object may point to.
#[derive(Default)]
pub(super) struct Inserted {
    frames: Option<Arc<dyn Frames>>,
    /// Once the device is unplugged, every page of the object maps this one, so that a process does
    /// not get `SIGBUS`.
    dummy: Option<Page>,
}

impl<T: DriverObject> Locked<'_, T> {
    /// Removes every CPU mapping of the object. The next access faults, and asks the driver again.
    pub fn unmap_cpu(&mut self) {
        let object = self.object();
        let (Some(frames), Some(offset)) =
            (self.reserved().cpu.frames.take(), object.mmap_offset())
        else {
            return;
        };
        object.device().zap(offset as i64, object.size() as i64);
        drop(frames);
    }
}

impl<T: drm::Driver> drm::Device<T> {
    /// Removes the CPU mappings of all of the device's objects. They fault back in when used.
    pub fn unmap_cpu(&self) {
        self.zap(0, 0);
    }

    /// Unmaps a range of mmap offsets from every process. A `len` of zero reaches to the end.
    fn zap(&self, offset: i64, len: i64) {
        // SAFETY: The anonymous inode and its mapping live as long as the device.
        unsafe {
            let mapping = (*(*self.as_raw()).anon_inode).i_mapping;
            bindings::unmap_mapping_range(mapping, offset, len, 1);
        }
    }
}

/// # Safety
///
/// `object` is an [`Object<T>`]. `vma` is being set up for it, and its mm is locked for writing.
pub(super) unsafe extern "C" fn mmap_callback<T: DriverObject>(
    object: *mut bindings::drm_gem_object,
    vma: *mut bindings::vm_area_struct,
) -> c_int {
    // SAFETY: As the caller promises. DRM holds a reference on the object during this call.
    if let Err(error) = T::check_mmap(unsafe { Object::<T>::from_raw(object) }) {
        return error.to_errno();
    }
    // SAFETY: As the caller promises.
    unsafe { bindings::vma_make_shared_pfnmap(vma) }
}

/// One CPU fault.
///
/// # Invariants
///
/// `raw` is being handled by this thread, in a VMA that `mmap_callback` accepted. `index` is the
/// page of the object that it hit, and `mapped` are the pages that the VMA covers.
struct Fault {
    raw: *mut bindings::vm_fault,
    index: usize,
    mapped: Range<usize>,
    vma_start: usize,
}

impl Fault {
    /// Where the process has page `page` of the object.
    fn address(&self, page: usize) -> usize {
        (self.vma_start).wrapping_add(page.wrapping_sub(self.mapped.start) << PAGE_SHIFT)
    }

    /// The object's pages in the block of `PAGES` that contains the fault. The block is aligned in
    /// the process's addresses, and is cut down to the VMA.
    fn around<const PAGES: usize>(&self) -> Range<usize> {
        let before = (self.address(self.index) >> PAGE_SHIFT) & const { PAGES - 1 };
        let end = self.index.saturating_add(PAGES.abs_diff(before));
        end.saturating_sub(PAGES).max(self.mapped.start)..end.min(self.mapped.end)
    }

    /// # Safety
    ///
    /// `frame` stays user memory until the object's mappings are zapped.
    unsafe fn insert(&self, page: usize, frame: usize, combine: bool) -> bindings::vm_fault_t {
        // SAFETY: The VMA is a shared PFN mapping, and the callee checks the address against it.
        unsafe { bindings::vmf_insert_frame(self.raw, self.address(page), frame, combine) }
    }

    /// # Safety
    ///
    /// `view.frames` is kept until the object's mappings are zapped.
    unsafe fn insert_small(&self, view: &View) -> bindings::vm_fault_t {
        let combine = view.frames.write_combined();
        let Some(frame) = view.frame(self.index) else {
            return SIGBUS;
        };
        // SAFETY: `Frames` and the caller vouch for the frame.
        let status = unsafe { self.insert(self.index, frame, combine) };
        for page in self.around::<FAULT_AROUND>() {
            if let Some(frame) = view.frame(page).filter(|_| page != self.index) {
                // SAFETY: As above. A neighbour that fails will fault by itself.
                unsafe { self.insert(page, frame, combine) };
            }
        }
        status
    }

    /// # Safety
    ///
    /// `view.frames` is kept until the object's mappings are zapped.
    unsafe fn insert_huge(&self, view: &View) -> Option<bindings::vm_fault_t> {
        const PAGES: usize = 1 << HUGE_ORDER;

        let pages = self.around::<PAGES>();
        let (frame, fits) = (view.frame(pages.start)?, pages.len() == PAGES);
        let whole = || {
            pages
                .zip(frame..usize::MAX)
                .all(|(page, frame)| view.frame(page) == Some(frame))
        };
        (fits && frame % PAGES == 0 && !view.frames.write_combined() && whole())
            // SAFETY: The huge page lies within the VMA, and each of its frames is one of `view`'s.
            .then(|| unsafe { bindings::vmf_insert_huge_frame(self.raw, frame) })
    }
}

impl<T: DriverObject> Object<T> {
    pub(super) const VM_OPS: bindings::vm_operations_struct = bindings::vm_operations_struct {
        open: Some(bindings::drm_gem_vm_open),
        close: Some(bindings::drm_gem_vm_close),
        fault: Some(Self::fault_callback),
        huge_fault: Some(Self::huge_fault_callback),
        ..pin_init::zeroed()
    };

    /// # Safety
    ///
    /// As for [`Self::huge_fault_callback`].
    unsafe extern "C" fn fault_callback(raw: *mut bindings::vm_fault) -> bindings::vm_fault_t {
        // SAFETY: As the caller promises.
        unsafe { Self::huge_fault_callback(raw, 0) }
    }

    /// # Safety
    ///
    /// `raw` is a fault in a VMA that has [`Self::VM_OPS`].
    unsafe extern "C" fn huge_fault_callback(
        raw: *mut bindings::vm_fault,
        order: c_uint,
    ) -> bindings::vm_fault_t {
        // SAFETY: The VMA is stable during a fault, and holds a reference on its object.
        let (object, span) = unsafe {
            let span = bindings::vmf_span(raw);
            (Self::from_raw(span.object), span)
        };
        if order != 0 && order != HUGE_ORDER {
            return FALLBACK;
        }
        // INVARIANT: `vmf_span` measured the VMA of this fault.
        let fault = Fault {
            raw,
            index: span.index,
            mapped: span.first..span.end,
            vma_start: span.address,
        };
        match object.serve(&fault, order != 0) {
            Ok(status) => status,
            // `NOPAGE` repeats the access. A process handles its signal first, but the kernel's
            // copy to user memory does not, and would repeat it for ever.
            Err(_) if crate::task::is_killed() => SIGBUS,
            Err(error) if error == ERESTARTSYS || error == EINTR => NOPAGE,
            Err(_) => SIGBUS,
        }
    }

    fn serve(&self, fault: &Fault, huge: bool) -> Result<bindings::vm_fault_t> {
        if fault.index >= self.size() >> PAGE_SHIFT {
            return Err(EFAULT);
        }
        let mut guard = self.lock()?;
        let mut object = guard.locked();

        // Unplugging waits for this guard and then zaps every mapping.
        let Ok(_present) = self.device().enter() else {
            if huge {
                return Ok(FALLBACK);
            }
            let dummy = match &mut object.reserved().cpu.dummy {
                Some(page) => page,
                none => none.insert(Page::alloc_page(GFP_KERNEL_ACCOUNT | __GFP_ZERO)?),
            };
            // SAFETY: The page is freed with the object, which outlives all of its VMAs.
            return Ok(unsafe {
                fault.insert(fault.index, bindings::page_to_pfn(dummy.as_ptr()), false)
            });
        };

        let (view, _guard) = T::fault(object.reborrow(), fault.index)?;
        let inserted = &object.reserved().cpu.frames;
        if !matches!(inserted, Some(frames) if Arc::ptr_eq(frames, &view.frames)) {
            object.unmap_cpu();
            object.reserved().cpu.frames = Some(view.frames.clone());
        }
        // SAFETY: The object now holds `view.frames`, until `unmap_cpu` or until no VMA is left.
        Ok(unsafe {
            if huge {
                fault.insert_huge(&view).unwrap_or(FALLBACK)
            } else {
                fault.insert_small(&view)
            }
        })
    }
}
