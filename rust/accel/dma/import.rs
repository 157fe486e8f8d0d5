// SPDX-License-Identifier: GPL-2.0

//! A dma-buf, and an importer's attachment to it.

use crate::{bindings, raw_device};
use core::ptr::NonNull;
use kernel::{
    device::Device,
    error::from_err_ptr,
    prelude::*,
    sync::aref::{ARef, AlwaysRefCounted},
    types::Opaque,
};

/// A buffer shared between drivers: `struct dma_buf`.
#[repr(transparent)]
pub struct DmaBuf(Opaque<bindings::dma_buf>);

// SAFETY: A dma-buf is a file, which any thread may release.
unsafe impl Send for DmaBuf {}
// SAFETY: The dma-buf API does its own locking.
unsafe impl Sync for DmaBuf {}

// SAFETY: The reference count of its file keeps a dma-buf alive.
unsafe impl AlwaysRefCounted for DmaBuf {
    fn inc_ref(&self) {
        // SAFETY: `self` proves that the count is not zero.
        unsafe { bindings::get_dma_buf(self.as_raw()) };
    }

    unsafe fn dec_ref(this: NonNull<Self>) {
        // SAFETY: The caller gives up a reference.
        unsafe { bindings::dma_buf_put(this.as_ptr().cast()) };
    }
}

impl DmaBuf {
    /// Borrows a C dma-buf.
    ///
    /// # Safety
    ///
    /// `raw` must be a dma-buf to which a reference is held for `'a`.
    pub unsafe fn from_raw<'a>(raw: *mut bindings::dma_buf) -> &'a Self {
        // SAFETY: `Self` is transparent, and the caller promises the rest.
        unsafe { &*raw.cast() }
    }

    /// The C pointer.
    pub fn as_raw(&self) -> *mut bindings::dma_buf {
        self.0.get()
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        // SAFETY: The size never changes after export.
        unsafe { (*self.as_raw()).size }
    }
}

/// A device's attachment to a dma-buf, which keeps both alive.
///
/// # Invariants
///
/// `raw` attaches `_dev` to `buffer`.
pub struct Attachment {
    raw: *mut bindings::dma_buf_attachment,
    buffer: ARef<DmaBuf>,
    _dev: ARef<Device>,
}

// SAFETY: Any thread may detach.
unsafe impl Send for Attachment {}
// SAFETY: Shared references only read fields that never change.
unsafe impl Sync for Attachment {}

impl Attachment {
    pub(super) fn new(buffer: &DmaBuf, dev: &Device) -> Result<Self> {
        // SAFETY: Both are valid, and `Self` keeps them so until it has detached.
        let raw = unsafe { bindings::dma_buf_attach(buffer.as_raw(), raw_device(dev)) };
        Ok(Self {
            raw: from_err_ptr(raw)?,
            buffer: buffer.into(),
            _dev: dev.into(),
        })
    }

    /// The C pointer, as a GEM object's `import_attach` wants it.
    pub fn as_raw(&self) -> *mut bindings::dma_buf_attachment {
        self.raw
    }

    /// The buffer.
    pub fn buffer(&self) -> &DmaBuf {
        &self.buffer
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::dma_buf_detach(self.buffer.as_raw(), self.raw) };
    }
}
