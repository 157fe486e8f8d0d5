// SPDX-License-Identifier: MIT

//! Ranges of the process's address space.

use std::os::fd::BorrowedFd;
use std::ptr;

use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::{fork, Error, Process, Result};

pub(crate) const PAGE: usize = 4 << 10;
const LARGE_PAGE: usize = 2 << 20;
pub(crate) const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Whole pages that this value owns. No reference into them is ever made.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: *mut u8,
    size: usize,
    /// In a forked child the range may be vacant, or have been given to something else.
    owner: Process,
}

// SAFETY: A mapping belongs to the whole process, and its methods do not touch the memory.
unsafe impl Send for Mapping {}
// SAFETY: As above.
unsafe impl Sync for Mapping {}

fn error(size: usize, errno: Errno) -> Error {
    Error::os(format_args!("map {size} bytes into the process"), errno)
}

impl Mapping {
    /// Reserves addresses with nothing behind them, aligned for large pages if they can hold one.
    ///
    /// A buffer has the device address of its range. The page before a new range and the page after
    /// it are free, so no two ranges ever touch, and a kernel that runs off a buffer faults. Those
    /// pages are not kept, since that would double the mappings that count against the process's limit.
    pub fn reserve(size: usize) -> Result<Self> {
        let alignment = if size >= LARGE_PAGE { LARGE_PAGE } else { PAGE };
        let too_large = || error(size, Errno::NOMEM);
        let size = size.checked_next_multiple_of(PAGE).ok_or_else(too_large)?;
        let padded = size.checked_add(alignment + PAGE).ok_or_else(too_large)?;
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: The kernel chooses an unused range.
        let base =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), padded, ProtFlags::empty(), flags) }
                .map_err(|errno| error(size, errno))?
                .cast::<u8>();
        let before = (base.addr() + PAGE).next_multiple_of(alignment) - base.addr();
        let part = |offset, size| Self {
            start: base.wrapping_add(offset),
            size,
            owner: Process::current(),
        };
        drop((part(0, before), part(before + size, padded - before - size)));
        Ok(part(before, size))
    }

    /// Gives up the memory behind the range, and keeps its addresses reserved.
    pub fn vacate(&self) -> bool {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED;
        // SAFETY: The range is this value's own, and no reference points into it.
        unsafe { mm::mmap_anonymous(self.start.cast(), self.size, ProtFlags::empty(), flags) }
            .is_ok()
    }

    /// Maps part of a file, shared, but not with a forked child.
    pub fn file(file: BorrowedFd<'_>, offset: u64, size: usize, access: ProtFlags) -> Result<Self> {
        let range = Self::reserve(size)?;
        let flags = MapFlags::SHARED | MapFlags::FIXED;
        let _no_fork = fork::hold_off();
        // SAFETY: This replaces only the reservation just made. The library touches no mapping that
        // belongs to another process.
        unsafe {
            mm::mmap(range.start.cast(), range.size, access, flags, file, offset)
                .and_then(|start| mm::madvise(start, range.size, Advice::LinuxDontFork))
        }
        .map_err(|errno| error(size, errno))?;
        Ok(range)
    }

    /// Maps zeroed memory.
    pub fn anonymous(size: usize) -> Result<Self> {
        let range = Self::reserve(size)?;
        let flags = MapFlags::PRIVATE | MapFlags::FIXED;
        // SAFETY: This replaces only the reservation just made.
        unsafe { mm::mmap_anonymous(range.start.cast(), range.size, READ_WRITE, flags) }
            .map_err(|errno| error(size, errno))?;
        // SAFETY: The advice changes no contents. A kernel without huge pages refuses it.
        _ = unsafe { mm::madvise(range.start.cast(), range.size, Advice::LinuxHugepage) };
        Ok(range)
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    pub fn size(&self) -> usize {
        self.size
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.size != 0 && self.owner.is_current() {
            // SAFETY: The range is this value's own, and no reference points into it.
            _ = unsafe { mm::munmap(self.start.cast(), self.size) };
        }
    }
}
