// SPDX-License-Identifier: MIT

//! The fence of a submission in a resident VM.
//!
//! Each is kept in a binary syncobj of its own. A timeline would be cheaper to keep, but it lets go
//! of a fence that has signalled, and so loses its error.

use std::os::fd::{AsFd, FromRawFd, OwnedFd};

use drm_ffi::syncobj;

use crate::{device::lock, sys, Device, Error, Result};

/// How many unused syncobjs a device keeps, so that most submits make none.
const SPARE: usize = 1024;

#[derive(Debug)]
pub(crate) struct Fence {
    device: Device,
    syncobj: u32,
}

impl Fence {
    /// Makes a place for a fence, which a job that has [`Fence::signal`] fills.
    pub fn new(device: &Device) -> Result<Self> {
        let spare = lock(&device.0.spare_syncobjs).pop();
        let create = || syncobj::create(device.as_fd(), false).map(|created| created.handle);
        let syncobj = spare.map_or_else(create, Ok);
        Ok(Self {
            syncobj: syncobj.map_err(|error| Error::drm("submit work", error, &[]))?,
            device: device.clone(),
        })
    }

    pub fn signal(&self) -> sys::drm_vnpu_sync {
        sys::drm_vnpu_sync {
            kind: sys::DRM_VNPU_SYNC_BINARY,
            flags: sys::DRM_VNPU_SYNC_SIGNAL,
            handle: self.syncobj,
            ..Default::default()
        }
    }

    pub fn sync_file(&self) -> Result<OwnedFd> {
        self.device.check_process()?;
        let exported = syncobj::handle_to_fd(self.device.as_fd(), self.syncobj, true)
            .map_err(|error| Error::drm("export an event", error, &[]))?;
        // SAFETY: The ioctl made this descriptor, and nothing else knows of it.
        Ok(unsafe { OwnedFd::from_raw_fd(exported.fd) })
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        if self.device.is_inherited() {
            return;
        }
        let mut spare = lock(&self.device.0.spare_syncobjs);
        if spare.len() < SPARE {
            spare.push(self.syncobj);
        } else {
            // It fails only once the device is gone, and closing the file then frees the syncobj.
            _ = syncobj::destroy(self.device.as_fd(), self.syncobj);
        }
    }
}
