// SPDX-License-Identifier: GPL-2.0

//! The ioctls that create, query and advise on a buffer. Closing, mapping and sharing one are DRM's
//! own calls.

use super::File;
use crate::memory::{self, Buffer, Vm, MAX_BUFFER_SIZE};
use accel::dma::Access;
use kernel::{page::page_align, prelude::*, sync::Arc};
use vnpu_uapi::*;

/// Rounds a buffer's size up to whole pages.
fn check_size(size: u64) -> Result<usize> {
    if size == 0 || size > MAX_BUFFER_SIZE {
        return Err(EINVAL);
    }
    page_align(size as usize).ok_or(EINVAL)
}

/// The VM that a new buffer is to be private to, if any.
fn find_owner(file: &File, handle: u32) -> Result<Option<Arc<Vm>>> {
    (handle != 0).then(|| file.vms.get(handle)).transpose()
}

pub(super) fn create(file: &File, args: &mut drm_vnpu_buffer_create) -> Result {
    if args.flags & !DRM_VNPU_BUFFER_LOCAL != 0 || args.pad != 0 {
        return Err(EINVAL);
    }
    let (size, owner) = (check_size(args.size)?, find_owner(file, args.vm)?);
    file.device().status.check()?;
    let local = args.flags & DRM_VNPU_BUFFER_LOCAL != 0;
    let buffer = memory::allocate_buffer(file, owner.as_deref(), size, local)?;
    args.handle = buffer.create_handle(file)?;
    args.mmap_offset = buffer.mmap_offset().unwrap_or(0);
    args.size = size as u64;
    Ok(())
}

pub(super) fn pin(file: &File, args: &mut drm_vnpu_buffer_pin) -> Result {
    let access = match args.flags {
        0 => Access::ReadWrite,
        DRM_VNPU_PIN_READ_ONLY => Access::ReadOnly,
        _ => return Err(EINVAL),
    };
    let size = check_size(args.size)?;
    if args.pad != 0 || size as u64 != args.size {
        return Err(EINVAL);
    }
    let owner = find_owner(file, args.vm)?;
    if !memory::has_mmu(file.device()) {
        return Err(EOPNOTSUPP);
    }
    file.device().status.check()?;
    let buffer = memory::pin_buffer(file, owner.as_deref(), args.pointer as usize, size, access)?;
    args.handle = buffer.create_handle(file)?;
    Ok(())
}

pub(super) fn query(file: &File, args: &mut drm_vnpu_buffer_query) -> Result {
    let buffer = Buffer::lookup(file, args.handle)?;
    args.place = buffer.place();
    args.size = buffer.size() as u64;
    args.mmap_offset = buffer.mmap_offset().unwrap_or(0);
    Ok(())
}

pub(super) fn advise(file: &File, args: &mut drm_vnpu_buffer_advise) -> Result {
    let purgeable = match (args.advice, args.pad) {
        (DRM_VNPU_ADVICE_NEEDED, 0) => false,
        (DRM_VNPU_ADVICE_PURGEABLE, 0) => true,
        _ => return Err(EINVAL),
    };
    let buffer = Buffer::lookup(file, args.handle)?;
    args.retained = memory::advise_buffer(&buffer, purgeable)?.into();
    Ok(())
}
