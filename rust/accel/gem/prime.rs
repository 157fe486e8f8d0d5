// SPDX-License-Identifier: GPL-2.0

//! Export and import of GEM objects as dma-bufs.
//!
//! An exported object keeps the same pages for the rest of its life. So there is no need for the
//! callbacks by which an importer pins a dma-buf, or is told that it moves.

use super::{Config, DriverObject, Object, Reservation, Shmem};
use crate::{
    bindings,
    dma::{DmaBuf, Pages},
    drm,
};
use kernel::{error::from_err_ptr, ffi::c_int, prelude::*, sync::aref::ARef};

impl<T: DriverObject> Object<T> {
    /// Makes the object keep its pages for the rest of its life, as an export does, and returns
    /// them.
    pub fn settle(&self) -> Result<kernel::sync::Arc<super::Shmem>> {
        let mut guard = self.lock()?;
        if !self.is_exported() {
            let pages = T::export(guard.locked())?;
            if self.payer.is_none() || pages.size() != self.size() {
                return Err(EINVAL);
            }
            self.exported.populate(pages);
        }
        self.exported.as_ref().cloned().ok_or(EINVAL)
    }

    fn export(&self, flags: c_int) -> Result<*mut bindings::dma_buf> {
        // A private object shares its VM's reservation. Importers would add their fences to that,
        // and could bind the object in another VM.
        if self.is_private() {
            return Err(EINVAL);
        }
        self.settle()?;
        // SAFETY: The object is alive, and has the callbacks and the offset that PRIME needs.
        from_err_ptr(unsafe { bindings::drm_gem_prime_export(self.as_raw(), flags) })
    }

    fn import(dev: &drm::Device<T::Driver>, buf: &DmaBuf) -> Result<ARef<Self>> {
        // SAFETY: The dma-buf is alive, and these fields never change.
        let (resv, private) = unsafe { ((*buf.as_raw()).resv, (*buf.as_raw()).priv_) };
        // SAFETY: Both are alive.
        if unsafe { bindings::drm_gem_is_prime_exported_dma_buf(dev.as_raw(), buf.as_raw()) } {
            // SAFETY: A dma-buf that this device exported holds the object in its private field.
            return Ok(unsafe { Self::from_raw(private.cast()) }.into());
        }
        let config = Config {
            size: buf.size(),
            shmem: None,
            private_to: None,
        };
        let data = T::import(dev, buf)?;
        let reservation = Reservation::Imported { _buf: buf.into() };
        // SAFETY: `resv` lives as long as the dma-buf, which `reservation` holds.
        unsafe { Self::create(dev, config, resv, reservation, data) }
    }
}

/// # Safety
///
/// `raw` is a live `Object<T>`.
unsafe fn exported<'a, T: DriverObject>(raw: *mut bindings::drm_gem_object) -> Option<&'a Shmem> {
    // SAFETY: As the caller promises.
    let object = unsafe { Object::<T>::from_raw(raw) };
    object.exported.as_ref().map(|pages| &**pages)
}

/// # Safety
///
/// `raw` is a live `Object<T>`.
pub(super) unsafe extern "C" fn export_callback<T: DriverObject>(
    raw: *mut bindings::drm_gem_object,
    flags: c_int,
) -> *mut bindings::dma_buf {
    // SAFETY: As the caller promises.
    let object = unsafe { Object::<T>::from_raw(raw) };
    object.export(flags).unwrap_or_else(Error::to_ptr)
}

/// The `gem_prime_import` of a driver whose objects are `Object<T>`.
///
/// # Safety
///
/// `dev` is a live `Device<T::Driver>`, and `buf` a live dma-buf.
pub(crate) unsafe extern "C" fn import_callback<T: DriverObject>(
    dev: *mut bindings::drm_device,
    buf: *mut bindings::dma_buf,
) -> *mut bindings::drm_gem_object {
    // SAFETY: As the caller promises.
    let (dev, buf) = unsafe { (drm::Device::from_raw(dev), DmaBuf::from_raw(buf)) };
    match Object::<T>::import(dev, buf) {
        Ok(object) => ARef::into_raw(object).cast().as_ptr(),
        Err(error) => error.to_ptr(),
    }
}

/// # Safety
///
/// `raw` is a live `Object<T>`.
pub(super) unsafe extern "C" fn sg_table_callback<T: DriverObject>(
    raw: *mut bindings::drm_gem_object,
) -> *mut bindings::sg_table {
    // SAFETY: As the caller promises.
    let Some(shmem) = (unsafe { exported::<T>(raw) }) else {
        return EINVAL.to_ptr();
    };
    let pages = shmem.pages();
    // SAFETY: The array is only read, and the pages last as long as the object. No device is
    // named, since the exporter's may be gone and its limits are not the importer's.
    unsafe {
        let array = pages.as_ptr().cast_mut();
        bindings::drm_prime_pages_to_sg(core::ptr::null_mut(), array, pages.len() as u32)
    }
}

/// # Safety
///
/// `raw` is a live `Object<T>`, and `map` is valid for writes.
pub(super) unsafe extern "C" fn vmap_callback<T: DriverObject>(
    raw: *mut bindings::drm_gem_object,
    map: *mut bindings::iosys_map,
) -> c_int {
    // SAFETY: As the caller promises.
    let Some(shmem) = (unsafe { exported::<T>(raw) }) else {
        return EINVAL.to_errno();
    };
    let pages = shmem.pages();
    // SAFETY: The array is only read, and the pages last as long as the object.
    unsafe { bindings::iosys_map_vmap(map, pages.as_ptr().cast_mut(), pages.len() as u32) }
}

/// # Safety
///
/// `map` was filled by [`vmap_callback`] and is no longer used.
pub(super) unsafe extern "C" fn vunmap_callback(
    _raw: *mut bindings::drm_gem_object,
    map: *mut bindings::iosys_map,
) {
    // SAFETY: As the caller promises, this is an address from `vmap`.
    unsafe { bindings::vunmap((*map).__bindgen_anon_1.vaddr) }
}
