// SPDX-License-Identifier: MIT

//! Buffers whose memory comes from elsewhere or goes there: pinned memory and dma-bufs.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::mm::ProtFlags;
use rustix::process::{getrlimit, Resource};

use super::{Buffer, Handle, Inner, View};
use crate::fork::PrivateFile;
use crate::mapping::{Mapping, PAGE, READ_WRITE};
use crate::{sys, Error, Result, Vm};

const NEEDS_MMU: (Errno, &str) = (
    Errno::OPNOTSUPP,
    "the chip has no MMU, and reaches only its local memory",
);

impl Vm {
    /// Makes a buffer of zeroed, pinned memory, which counts against `RLIMIT_MEMLOCK`.
    pub fn pinned(&self, size: usize) -> Result<Buffer> {
        self.pinned_with(size, |memory| self.view_of(memory))
    }

    /// Does [`Vm::pinned`] for memory that needs no sync calls, as with [`CpuView::Direct`](crate::CpuView).
    pub fn pinned_direct(&self, size: usize) -> Result<Buffer> {
        self.pinned_with(size, |memory| Ok((memory, View::Direct)))
    }

    fn pinned_with(
        &self,
        size: usize,
        show: impl FnOnce(Mapping) -> Result<(Mapping, View)>,
    ) -> Result<Buffer> {
        check_not_empty(size)?;
        let memory = Mapping::anonymous(size)?;
        // SAFETY: The buffer will own the memory, and no reference points into it.
        let handle = unsafe { self.pin_pages(memory.start(), memory.size(), false) }?;
        let (range, view) = show(memory)?;
        let inner = Inner::bind(self, handle, range, view, 0)?;
        Ok(Buffer::new(Inner { size, ..inner }))
    }

    /// Makes a read-only buffer of a whole file's pages, with no copy. They count against
    /// `RLIMIT_MEMLOCK`. As with any mapped file, reading it after it is truncated raises SIGBUS.
    pub fn pin_file(&self, file: &File) -> Result<Buffer> {
        let metadata = file.metadata().map_err(|e| Error::os("size a file", e))?;
        let size = metadata.len().try_into().unwrap_or(usize::MAX);
        check_not_empty(size)?;
        let range = Mapping::file(file.as_fd(), 0, size, ProtFlags::READ)?;
        // SAFETY: The buffer will own the mapping, and the chip only reads it.
        let handle = unsafe { self.pin_pages(range.start(), range.size(), true) }?;
        let inner = Inner::bind(
            self,
            handle,
            range,
            View::ReadOnly,
            sys::DRM_VNPU_BIND_READ_ONLY,
        )?;
        Ok(Buffer::new(Inner { size, ..inner }))
    }

    /// Makes a buffer of the caller's own pages, which count against `RLIMIT_MEMLOCK`. The CPU
    /// goes on using them through `memory`, which is aligned to 4 KiB, with no sync calls.
    ///
    /// # Safety
    ///
    /// A command that uses the buffer acts as another thread would. Each page of the `size` bytes
    /// at `memory` must be valid for what commands do to it, until their jobs have ended.
    pub unsafe fn pin(&self, memory: *mut u8, size: usize, read_only: bool) -> Result<Buffer> {
        check_not_empty(size)?;
        if !memory.addr().is_multiple_of(PAGE) {
            let reason = format!("cannot pin memory at {memory:p}: it is not aligned to 4 KiB");
            return Err(Error::Invalid(reason));
        }
        // Addresses of its own let the same pages be pinned twice.
        let range = Mapping::reserve(size)?;
        // SAFETY: The caller answers for the pages.
        let handle = unsafe { self.pin_pages(memory, range.size(), read_only) }?;
        let flags = if read_only {
            sys::DRM_VNPU_BIND_READ_ONLY
        } else {
            0
        };
        let inner = Inner::bind(self, handle, range, View::Hidden, flags)?;
        Ok(Buffer::new(Inner { size, ..inner }))
    }

    /// # Safety
    ///
    /// As for [`Vm::pin`].
    unsafe fn pin_pages(&self, memory: *mut u8, size: usize, read_only: bool) -> Result<Handle> {
        let mut pin = sys::drm_vnpu_buffer_pin {
            pointer: memory as u64,
            size: size as u64,
            flags: if read_only {
                sys::DRM_VNPU_PIN_READ_ONLY
            } else {
                0
            },
            vm: self.handle(),
            ..Default::default()
        };
        let unfit =
            "the memory is not mapped for that access, or is of a kind that cannot be pinned";
        let meanings = [NEEDS_MMU, (Errno::FAULT, unfit)];
        Handle::open(self.device(), || {
            // SAFETY: The caller answers for the pages.
            match unsafe { sys::ioctl(self.device(), &mut pin) } {
                Ok(()) => Ok(pin.handle),
                Err(Errno::DQUOT) => {
                    let limit = getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX);
                    Err(Error::MemoryLock { size, limit })
                }
                Err(errno) => Err(Error::driver(
                    format_args!("pin {size} bytes"),
                    errno,
                    &meanings,
                )),
            }
        })
    }

    /// Makes a buffer of a dma-buf, from any driver or process. The CPU can reach it if its exporter
    /// lets it be mapped for writing.
    pub fn import(&self, dma_buf: impl AsFd) -> Result<Buffer> {
        let dma_buf = dma_buf.as_fd();
        let handle = self.import_handle(dma_buf)?;
        let size = handle.query()?.size.try_into().unwrap_or(usize::MAX);
        let (range, view) = match Mapping::file(dma_buf, 0, size, READ_WRITE) {
            Ok(memory) => self.view_of(memory)?,
            Err(_) => (Mapping::reserve(size)?, View::Hidden),
        };
        let dma_buf = PrivateFile::new(|| dma_buf.try_clone_to_owned().map(File::from));
        Ok(Buffer::new(Inner {
            shareable: true,
            dma_buf: Some(dma_buf.map_err(|e| Error::os("keep a dma-buf open", e))?),
            ..Inner::bind(self, handle, range, view, 0)?
        }))
    }

    /// Gives this VM's commands a way to a shareable buffer of another VM. Unlike an import, it
    /// keeps no file descriptor, and the CPU goes on using the original.
    pub fn attach(&self, buffer: &Buffer) -> Result<Buffer> {
        let handle = self.import_handle(buffer.export()?.as_fd())?;
        let range = Mapping::reserve(buffer.0.range.size())?;
        Ok(Buffer::new(Inner {
            size: buffer.size(),
            shareable: true,
            ..Inner::bind(self, handle, range, View::Hidden, 0)?
        }))
    }

    fn import_handle(&self, dma_buf: BorrowedFd<'_>) -> Result<Handle> {
        let device = self.device();
        let meanings = [NEEDS_MMU, (Errno::INVAL, "the file is not a dma-buf")];
        Handle::open(device, || {
            let imported = drm_ffi::gem::fd_to_handle(device.as_fd(), dma_buf);
            Ok(imported
                .map_err(|e| Error::drm("import a buffer", e, &meanings))?
                .handle)
        })
    }
}

impl Buffer {
    /// Makes a dma-buf of a shareable buffer, which from then on stays in system memory.
    pub fn export(&self) -> Result<OwnedFd> {
        if !self.0.shareable {
            let reason = "cannot export a private buffer; allocate it as shareable";
            return Err(Error::Invalid(reason.into()));
        }
        let Handle { device, number } = &self.0.handle;
        device.check_process()?;
        if let Some(ledger) = &self.space().ledger {
            ledger.unfollow(self.address());
        }
        let flags = (OFlags::CLOEXEC | OFlags::RDWR).bits();
        let exported = drm_ffi::gem::handle_to_fd(device.as_fd(), *number, flags)
            .map_err(|error| Error::drm("export a buffer", error, &[NEEDS_MMU]))?;
        // SAFETY: The ioctl made this descriptor, and nothing else knows of it.
        Ok(unsafe { OwnedFd::from_raw_fd(exported.fd) })
    }
}

fn check_not_empty(size: usize) -> Result<()> {
    match size {
        0 => Err(Error::Invalid("cannot pin zero bytes".into())),
        _ => Ok(()),
    }
}
