// SPDX-License-Identifier: GPL-2.0

//! Read-only numbers in the sysfs folder of a device's parent, where monitors look for them.

use super::{Device, Driver};
use crate::{bindings, raw_device};
use kernel::{error::to_result, prelude::*, sync::aref::ARef, types::Opaque};

/// One file.
pub struct Entry<T: Driver> {
    /// Its name.
    pub name: &'static CStr,
    /// Gives its value. It may sleep.
    pub read: fn(&Device<T>) -> u64,
}

#[repr(C)]
struct Attribute<T: Driver> {
    raw: Opaque<bindings::device_attribute>,
    dev: ARef<Device<T>>,
    entry: &'static Entry<T>,
}

/// A file that exists until this is dropped.
///
/// # Invariants
///
/// The attribute has been added to the parent of its `dev`.
pub(super) struct File<T: Driver>(Pin<KBox<Attribute<T>>>);

// SAFETY: An attribute may be removed on any thread, and the rest is `Send`.
unsafe impl<T: Driver> Send for File<T> {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl<T: Driver> Sync for File<T> {}

impl<T: Driver> File<T> {
    pub(super) fn new(dev: &Device<T>, entry: &'static Entry<T>) -> Result<Self> {
        let attribute = Attribute {
            raw: Opaque::zeroed(),
            dev: dev.into(),
            entry,
        };
        let attribute = KBox::pin(attribute, GFP_KERNEL)?;
        // SAFETY: The parent is valid and the name is static. The attribute is pinned, and is
        // removed before it is freed. The pointer is to the whole, as the callback expects.
        to_result(unsafe {
            bindings::device_create_read_only_file(
                raw_device(dev.parent()),
                core::ptr::from_ref(&*attribute).cast_mut().cast(),
                entry.name.as_char_ptr(),
                Some(Self::show_callback),
            )
        })?;
        Ok(Self(attribute))
    }

    /// # Safety
    ///
    /// `raw` is the attribute of a `File<T>` that is being read, and `page` is its buffer.
    unsafe extern "C" fn show_callback(
        _parent: *mut bindings::device,
        raw: *mut bindings::device_attribute,
        page: *mut c_char,
    ) -> isize {
        // SAFETY: `raw` is the first field, and the file's removal waits for this call.
        let attribute = unsafe { &*raw.cast::<Attribute<T>>() };
        let value = (attribute.entry.read)(&attribute.dev);
        // SAFETY: `page` is sysfs's buffer, and the argument fits the format.
        unsafe { bindings::sysfs_emit(page, c"%llu\n".as_char_ptr(), value) as isize }
    }
}

impl<T: Driver> Drop for File<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::device_remove_file(raw_device(self.0.dev.parent()), self.0.raw.get()) }
    }
}
