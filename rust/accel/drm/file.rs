// SPDX-License-Identifier: GPL-2.0

//! An open file of an accel node.

use super::{Device, Driver};
use crate::bindings;
use core::{marker::PhantomData, ops::Deref};
use kernel::{
    error::from_result,
    prelude::*,
    seq_file::SeqFile,
    types::{ForeignOwnable, Opaque},
};

/// An open file, which derefs to the driver's data.
///
/// # Invariants
///
/// This is an open file of a `Device<T>`, and its `driver_priv` is a foreign `Pin<KBox<T::File>>`.
#[repr(transparent)]
pub struct File<T: Driver>(Opaque<bindings::drm_file>, PhantomData<T>);

impl<T: Driver> File<T> {
    /// # Safety
    ///
    /// `raw` is a file of a `Device<T>` that stays open for `'a`.
    pub(crate) unsafe fn from_raw<'a>(raw: *mut bindings::drm_file) -> &'a Self {
        // SAFETY: `File` is transparent, and the caller vouches for the invariant.
        unsafe { &*raw.cast() }
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::drm_file {
        self.0.get()
    }

    /// The device that the file belongs to.
    pub fn device(&self) -> &Device<T> {
        // SAFETY: An open file holds a reference to its device, which is a `Device<T>`.
        unsafe { Device::from_raw((*(*self.as_raw()).minor).dev) }
    }

    /// # Safety
    ///
    /// `dev` belongs to a `Device<T>`, and `raw` is a file of it that is being opened.
    pub(super) unsafe extern "C" fn open_callback(
        dev: *mut bindings::drm_device,
        raw: *mut bindings::drm_file,
    ) -> c_int {
        from_result(|| {
            // SAFETY: The file that is being opened keeps the device alive, and has its ID.
            let (dev, id) = unsafe { (Device::from_raw(dev), (*raw).client_id) };
            let data = T::open(dev, id)?;
            // SAFETY: Nobody else has the file yet, and the field is the driver's.
            unsafe { (*raw).driver_priv = data.into_foreign() };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// `raw` was opened by `open_callback`, and nothing uses it any more.
    pub(super) unsafe extern "C" fn postclose_callback(
        _dev: *mut bindings::drm_device,
        raw: *mut bindings::drm_file,
    ) {
        // SAFETY: By the type invariant, and this is the field's last use.
        drop(unsafe { Pin::<KBox<T::File>>::from_foreign((*raw).driver_priv) });
    }

    /// Calls DRM's `handler` for an ioctl, unless [`Driver::intercept`] refuses it.
    ///
    /// # Safety
    ///
    /// `file` is an open file of a `Device<T>`, and `handler` is one of DRM's `file_operations`.
    #[inline]
    unsafe fn dispatch(
        handler: unsafe extern "C" fn(*mut bindings::file, c_uint, c_ulong) -> c_long,
        file: *mut bindings::file,
        command: c_uint,
        argument: c_ulong,
    ) -> c_long {
        // SAFETY: A DRM file's private data is its `drm_file`, which stays open during an ioctl.
        let this = unsafe { Self::from_raw((*file).private_data.cast()) };
        match this.device().intercept(command) {
            // SAFETY: By the function's contract. DRM checks the other arguments.
            Ok(()) => unsafe { handler(file, command, argument) },
            Err(error) => error.to_errno() as c_long,
        }
    }

    /// # Safety
    ///
    /// `file` is an open file of a `Device<T>`.
    pub(super) unsafe extern "C" fn ioctl_callback(
        file: *mut bindings::file,
        command: c_uint,
        argument: c_ulong,
    ) -> c_long {
        // SAFETY: By the function's contract.
        unsafe { Self::dispatch(bindings::drm_ioctl, file, command, argument) }
    }

    /// # Safety
    ///
    /// `file` is an open file of a `Device<T>`.
    #[cfg(CONFIG_COMPAT)]
    pub(super) unsafe extern "C" fn compat_ioctl_callback(
        file: *mut bindings::file,
        command: c_uint,
        argument: c_ulong,
    ) -> c_long {
        // SAFETY: By the function's contract.
        unsafe { Self::dispatch(bindings::drm_compat_ioctl, file, command, argument) }
    }

    /// # Safety
    ///
    /// `out` is valid, and `file` is an open file of a `Device<T>`.
    pub(super) unsafe extern "C" fn show_fdinfo_callback(
        out: *mut bindings::seq_file,
        file: *mut bindings::file,
    ) {
        // SAFETY: Both are valid for the call, and a DRM file's private data is its `drm_file`.
        let (this, seq) = unsafe {
            bindings::drm_show_fdinfo(out, file);
            let this = Self::from_raw((*file).private_data.cast());
            (this, SeqFile::from_raw(out))
        };
        if let Ok(_present) = this.device().enter() {
            T::show_fdinfo(this, seq);
        }
    }
}

impl<T: Driver> Deref for File<T> {
    type Target = T::File;

    fn deref(&self) -> &T::File {
        // SAFETY: By the type invariant. The box is freed only when the file is closed.
        unsafe { Pin::<KBox<T::File>>::borrow((*self.as_raw()).driver_priv) }.get_ref()
    }
}
