// SPDX-License-Identifier: MIT

//! The CPU's access to a buffer, between sync calls.

use std::fs::File;
use std::mem::MaybeUninit;
use std::{io, ptr, slice};

use rustix::io::{pread, retry_on_intr};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Buffer, View};
use crate::{device::lock, sys, Error, Result};

/// Which way bytes go between the CPU's view and the memory.
#[derive(Clone, Copy, PartialEq)]
enum Towards {
    Cpu,
    Device,
}

impl Buffer {
    /// Copies `data` to `offset`, and makes it visible to jobs that are submitted later.
    pub fn write<T: IntoBytes + Immutable>(&self, offset: usize, data: &[T]) -> Result<()> {
        self.store(offset, data.as_bytes())?;
        self.device().check_present()
    }

    /// Does [`Buffer::write`] with no system call, and so succeeds even if the device is gone.
    pub(crate) fn store(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.reach(offset, bytes.len(), Towards::Device, |view| {
            // SAFETY: `reach` gives that many writable bytes, to which no reference points.
            unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), view, bytes.len()) };
            Ok(())
        })
    }

    /// Fills `data` from `offset`, with what the jobs that have ended left there.
    pub fn read<T: FromBytes + IntoBytes>(&self, offset: usize, data: &mut [T]) -> Result<()> {
        let bytes = data.as_mut_bytes();
        self.access(offset, bytes.len(), Towards::Cpu, |view| {
            // SAFETY: `access` gives that many readable bytes, to which no reference points.
            unsafe { ptr::copy_nonoverlapping(view, bytes.as_mut_ptr(), bytes.len()) };
            Ok(())
        })
    }

    /// Reads as many whole elements as the buffer holds.
    pub fn to_vec<T: FromBytes + IntoBytes + Clone>(&self) -> Result<Vec<T>> {
        let mut data = vec![T::new_zeroed(); self.size() / size_of::<T>().max(1)];
        self.read(0, &mut data)?;
        Ok(data)
    }

    /// Reads `size` bytes of `file` from `position` straight into the buffer at `offset`.
    pub fn read_file(&self, offset: usize, file: &File, position: u64, size: usize) -> Result<()> {
        let error = |e: io::Error| Error::os(format_args!("read {size} bytes of a file"), e);
        self.access(offset, size, Towards::Device, |view| {
            let mut done = 0;
            while done < size {
                let count = retry_on_intr(|| {
                    let start = view.wrapping_add(done).cast::<MaybeUninit<u8>>();
                    // SAFETY: `access` gives `size` writable bytes. Only the kernel uses the slice.
                    let rest = unsafe { slice::from_raw_parts_mut(start, size - done) };
                    let at = position.saturating_add(done as u64);
                    pread(file, rest, at).map(|(read, _)| read.len())
                });
                match count.map_err(|errno| error(errno.into()))? {
                    0 => return Err(error(io::ErrorKind::UnexpectedEof.into())),
                    count => done += count,
                }
            }
            Ok(())
        })
    }

    /// The CPU's view of the buffer, or null if it has none.
    ///
    /// Call [`Buffer::sync_for_cpu`] before reading through it, and [`Buffer::sync_for_device`]
    /// after writing. On a chip that is not coherent, nothing else moves data.
    pub fn as_ptr(&self) -> *mut u8 {
        match self.0.view {
            View::Hidden => ptr::null_mut(),
            _ if self.device().is_inherited() => ptr::null_mut(),
            _ => self.0.range.start(),
        }
    }

    /// Shows the CPU what ended jobs wrote to `size` bytes at `offset`. It waits for no job.
    pub fn sync_for_cpu(&self, offset: usize, size: usize) -> Result<()> {
        self.access(offset, size, Towards::Cpu, |_| Ok(()))
    }

    /// Shows later jobs what the CPU wrote to `size` bytes at `offset`.
    pub fn sync_for_device(&self, offset: usize, size: usize) -> Result<()> {
        self.access(offset, size, Towards::Device, |_| Ok(()))
    }

    /// Does [`Buffer::reach`], and fails if the device is gone. The kernel has then put a dummy page
    /// behind the mapping. It may do so during the access, so the check comes afterwards.
    fn access(
        &self,
        offset: usize,
        size: usize,
        towards: Towards,
        action: impl FnOnce(*mut u8) -> Result<()>,
    ) -> Result<()> {
        self.reach(offset, size, towards, action)?;
        self.device().check_present()
    }

    /// Calls `action` with the view of `size` bytes at `offset`, and syncs them on the proper side
    /// of it. They are readable, and writable if they go towards the device.
    fn reach(
        &self,
        offset: usize,
        size: usize,
        towards: Towards,
        action: impl FnOnce(*mut u8) -> Result<()>,
    ) -> Result<()> {
        self.device().check_process()?;
        self.address_of(offset, size)?;
        let refuse = |reason: &str| Err(Error::Invalid(reason.into()));
        let memory = match &self.0.view {
            View::Hidden => return refuse("the library has no CPU mapping of this buffer"),
            View::ReadOnly if towards == Towards::Device => {
                return refuse("the buffer is read-only")
            }
            View::Direct | View::ReadOnly => None,
            View::Copy(memory) => Some(memory.start().wrapping_add(offset)),
        };
        let view = self.0.range.start().wrapping_add(offset);
        if towards == Towards::Device {
            crate::check::initialise(self, offset, size);
        }
        let _copying = lock(&self.0.copying);
        self.tell_exporter(false)?;
        if let (Some(memory), Towards::Cpu) = (memory, towards) {
            // SAFETY: These are two writable mappings of the buffer's size, and the range fits it.
            unsafe { ptr::copy_nonoverlapping(memory, view, size) };
        }
        let result = action(view);
        if let (Some(memory), Towards::Device, Ok(())) = (memory, towards, &result) {
            // SAFETY: As above.
            unsafe { ptr::copy_nonoverlapping(view, memory, size) };
        }
        result.and(self.tell_exporter(true))
    }

    fn tell_exporter(&self, end: bool) -> Result<()> {
        let Some(dma_buf) = &self.0.dma_buf else {
            return Ok(());
        };
        sys::dma_buf_sync(dma_buf, end).map_err(|errno| Error::os("sync a dma-buf", errno))
    }
}
