// SPDX-License-Identifier: MIT

//! The kernel's interface, as `uapi/vnpu_accel.h` defines and documents it.

use std::os::fd::AsFd;

use rustix::io::{retry_on_intr, Errno};
use rustix::ioctl::{opcode, Opcode, Updater};
use zerocopy::{FromBytes, IntoBytes};

#[allow(missing_docs, non_camel_case_types)]
mod generated {
    use super::{Argument, FromBytes, IntoBytes};

    include!(concat!(env!("OUT_DIR"), "/uapi.rs"));
}

pub use generated::*;

/// The argument of one of the driver's ioctls.
pub trait Argument: FromBytes + IntoBytes {
    /// The ioctl's number among the driver's.
    const NUMBER: u8;
}

struct Call<'a, T>(&'a mut T);

// SAFETY: The opcode carries the size of `T`, and DRM copies no more than that in either direction.
// Any bytes are a valid `T`.
unsafe impl<T: Argument> rustix::ioctl::Ioctl for Call<'_, T> {
    type Output = ();
    const IS_MUTATING: bool = true;

    fn opcode(&self) -> Opcode {
        const DRM_COMMAND_BASE: u8 = 0x40;
        opcode::read_write::<T>(b'd', DRM_COMMAND_BASE + T::NUMBER)
    }

    fn as_ptr(&mut self) -> *mut std::ffi::c_void {
        std::ptr::from_mut(self.0).cast()
    }

    unsafe fn output_from_ptr(_: i32, _: *mut std::ffi::c_void) -> Result<(), Errno> {
        Ok(())
    }
}

/// Makes the ioctl that takes `argument`, and again if a signal interrupts it.
///
/// # Safety
///
/// `file` is a vnpu device. Each pointer in `argument` is valid for what the ioctl does with it,
/// and so is any memory of the process that the ioctl opens to the chip.
pub unsafe fn ioctl<T: Argument>(file: impl AsFd, argument: &mut T) -> Result<(), Errno> {
    // SAFETY: The caller vouches for the file and the pointers.
    retry_on_intr(|| unsafe { rustix::ioctl::ioctl(&file, Call(argument)) })
}

impl drm_vnpu_array {
    /// Points at `elements`, which the driver may write to.
    pub fn new<T>(elements: &mut [T]) -> Self {
        Self {
            stride: size_of::<T>() as u32,
            // The driver refuses a count this large before it reads an element.
            count: elements.len().try_into().unwrap_or(u32::MAX),
            pointer: elements.as_mut_ptr() as u64,
        }
    }
}

/// The status of a sync_file's fence: 1 if it has signalled, 0 if not, or a negative errno.
pub(crate) fn sync_file_status(file: impl AsFd) -> Result<i32, Errno> {
    #[derive(Default)]
    #[repr(C)]
    struct Info {
        name: [u8; 32],
        status: i32,
        /// Zeros, which ask for no list of fences.
        rest: [u32; 5],
    }
    const SYNC_IOC_FILE_INFO: Opcode = opcode::read_write::<Info>(b'>', 4);

    let mut info = Info::default();
    // SAFETY: `Info` has the layout of `struct sync_file_info`, and holds no pointer.
    unsafe { rustix::ioctl::ioctl(file, Updater::<SYNC_IOC_FILE_INFO, _>::new(&mut info)) }?;
    Ok(info.status)
}

/// Tells a dma-buf's exporter that the CPU starts or ends an access.
pub(crate) fn dma_buf_sync(file: impl AsFd, end: bool) -> Result<(), Errno> {
    const DMA_BUF_IOCTL_SYNC: Opcode = opcode::write::<u64>(b'b', 0);
    const READ_WRITE: u64 = 3;
    const END: u64 = 4;

    let mut flags = READ_WRITE | if end { END } else { 0 };
    // SAFETY: `struct dma_buf_sync` is these 64 bits.
    retry_on_intr(|| unsafe {
        rustix::ioctl::ioctl(&file, Updater::<DMA_BUF_IOCTL_SYNC, _>::new(&mut flags))
    })
}
