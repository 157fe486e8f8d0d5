// SPDX-License-Identifier: GPL-2.0

//! The ways in which user space names fences: syncobjs and sync_files.
//!
//! A submit must not fail once user space can see its fence. So handing a fence out has two steps.
//! [`Link::new`] and [`SyncFile::new`] allocate, may fail, and have no visible effect.
//! [`Syncobj::add_point`], [`Syncobj::replace`] and [`SyncFile::install`] cannot fail.
//!
//! # Examples
//!
//! Handing a job's fence out both as a point of a timeline and as a sync_file:
//!
//! ```
//! use accel::{
//!     drm,
//!     fence::Fence,
//!     syncobj::{Link, SyncFile, Syncobj},
//! };
//!
//! fn publish<T: drm::Driver>(
//!     file: &drm::File<T>,
//!     (handle, point): (u32, u64),
//!     fence: &Fence,
//! ) -> Result<u32> {
//!     let (syncobj, link) = (Syncobj::find(file, handle)?, Link::new()?);
//!     let sync_file = SyncFile::new(fence)?;
//!
//!     // Nothing can fail from here on, so this is the place to queue the job.
//!     syncobj.add_point(link, fence, point);
//!     let descriptor = sync_file.descriptor();
//!     sync_file.install();
//!     Ok(descriptor)
//! }
//! ```

use crate::{bindings, drm, fence::Fence};
use core::ptr::NonNull;
use kernel::{
    fs::{
        file::{flags::O_CLOEXEC, FileDescriptorReservation},
        File,
    },
    prelude::*,
    sync::aref::ARef,
};

/// A reference to a syncobj. Two are equal if they are to the same one.
///
/// # Invariants
///
/// This owns one reference.
#[derive(PartialEq, Eq)]
pub struct Syncobj(NonNull<bindings::drm_syncobj>);

impl Syncobj {
    /// The syncobj that `handle` names in `file`.
    pub fn find<T: drm::Driver>(file: &drm::File<T>, handle: u32) -> Result<Self> {
        // SAFETY: The file is open. What comes back, unless null, has a reference for us.
        let raw = unsafe { bindings::drm_syncobj_find(file.as_raw(), handle) };
        NonNull::new(raw).map(Self).ok_or(ENOENT)
    }

    /// The fence of `point` on the timeline, or the current one for zero, if there is one yet.
    pub fn fence(&self, point: u64) -> Option<ARef<Fence>> {
        // SAFETY: The syncobj is valid. What comes back, unless null, has a reference for us.
        unsafe { Fence::adopt(bindings::drm_syncobj_point_get(self.0.as_ptr(), point)) }
    }

    /// Makes `fence` the syncobj's only fence.
    pub fn replace(&self, fence: &Fence) {
        // SAFETY: Both are valid, and the syncobj takes its own reference.
        unsafe { bindings::drm_syncobj_replace_fence(self.0.as_ptr(), fence.as_raw()) }
    }

    /// Puts `fence` on the timeline at `point`.
    pub fn add_point(&self, link: Link, fence: &Fence, point: u64) {
        let link = KBox::into_raw(link.0).cast();
        // SAFETY: The link comes from kmalloc, and the callee initialises it and takes it over.
        unsafe { bindings::drm_syncobj_add_point(self.0.as_ptr(), link, fence.as_raw(), point) }
    }
}

impl Drop for Syncobj {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::drm_syncobj_put(self.0.as_ptr()) }
    }
}

/// The memory for one point of a timeline.
pub struct Link(KBox<core::mem::MaybeUninit<bindings::dma_fence_chain>>);

impl Link {
    /// Allocates it, charged to the caller's cgroup.
    pub fn new() -> Result<Self> {
        Ok(Self(KBox::new_uninit(GFP_KERNEL_ACCOUNT)?))
    }
}

/// A new sync_file, with a descriptor that the caller cannot use yet.
pub struct SyncFile {
    file: ARef<File>,
    descriptor: FileDescriptorReservation,
}

impl SyncFile {
    /// The fence of the caller's sync_file `fd`.
    pub fn fence(fd: u32) -> Result<ARef<Fence>> {
        let fd = c_int::try_from(fd)?;
        // SAFETY: The callee checks the descriptor. What comes back has a reference for us.
        unsafe { Fence::adopt(bindings::sync_file_get_fence(fd)) }.ok_or(EINVAL)
    }

    /// Makes a sync_file of `fence`.
    pub fn new(fence: &Fence) -> Result<Self> {
        let descriptor = FileDescriptorReservation::get_unused_fd_flags(O_CLOEXEC)?;
        // SAFETY: The fence is valid, and the file takes its own reference.
        let file = NonNull::new(unsafe { bindings::sync_file_create_file(fence.as_raw()) });
        // SAFETY: The file is new, so its one reference is ours and no `fdget_pos` is active on it.
        let file = unsafe { ARef::from_raw(file.ok_or(ENOMEM)?.cast()) };
        Ok(Self { file, descriptor })
    }

    /// The descriptor that it will have.
    pub fn descriptor(&self) -> u32 {
        self.descriptor.reserved_fd()
    }

    /// Gives it to the caller.
    pub fn install(self) {
        self.descriptor.fd_install(self.file);
    }
}
