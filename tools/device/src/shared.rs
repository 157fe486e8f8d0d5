// SPDX-License-Identifier: MIT

//! A mapped file that another process changes at any time: guest RAM, or local memory.

use rustix::fs::{fcntl_add_seals, ftruncate, memfd_create, MemfdFlags, SealFlags};
use rustix::io::Result;
use rustix::mm::{madvise, mmap, mmap_anonymous, munmap, Advice, MapFlags, ProtFlags};
use std::ffi::c_void;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use vnpu_hw::loan::Loan;

/// The size of the host's huge pages.
pub const HUGE_PAGE: usize = 2 << 20;

/// Shared memory, reached only by copies, loans and atomics, so that no reference to plain data is ever
/// made into it. Every method checks its range and permission.
///
/// # Invariants
///
/// `start` is a mapping of `len` bytes that can be read, and written if `writable`.
pub struct Shared {
    start: *mut u8,
    len: usize,
    writable: bool,
}

// SAFETY: A mapping belongs to no thread.
unsafe impl Send for Shared {}
// SAFETY: The contents are already changed by others at any time, and no method relies on them.
unsafe impl Sync for Shared {}

/// An address at the start of a huge page where `len` bytes were free just now, or else null.
fn aligned_room(len: usize) -> *mut c_void {
    let size = len.saturating_add(HUGE_PAGE);
    // SAFETY: The kernel picks the address, so the mapping replaces nothing. Nothing else
    // uses it before it is unmapped.
    let room = unsafe {
        mmap_anonymous(ptr::null_mut(), size, ProtFlags::empty(), MapFlags::PRIVATE)
            .and_then(|room| munmap(room, size).map(|()| room))
    };
    room.map_or(ptr::null_mut(), |room| {
        room.map_addr(|it| it.next_multiple_of(HUGE_PAGE))
    })
}

impl Shared {
    /// Maps the first `len` bytes of `file`, which must be at least that long.
    pub fn map(file: BorrowedFd<'_>, len: usize, writable: bool) -> Result<Self> {
        let mut protection = ProtFlags::READ;
        protection.set(ProtFlags::WRITE, writable);
        // SAFETY: The address is only a hint, so the mapping replaces nothing.
        let start = unsafe {
            mmap(
                aligned_room(len),
                len,
                protection,
                MapFlags::SHARED,
                file,
                0,
            )
        }?;
        // SAFETY: This advice changes no contents. It is only a hint, which many hosts refuse.
        let _ = unsafe { madvise(start, len, Advice::LinuxHugepage) };
        Ok(Self {
            start: start.cast(),
            len,
            writable,
        })
    }

    /// Makes `len` bytes of zeroes, in a file whose size no holder can change.
    pub fn create(name: &str, len: usize) -> Result<(Self, OwnedFd)> {
        let file = memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&file, len as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::map(file.as_fd(), len, true)?, file))
    }

    /// Asks the host to put the bytes of huge page number `index` in a real one, which changes no
    /// contents. Unlike the advice in [`Shared::map`], most hosts follow this, from Linux 6.1 on.
    pub fn make_huge(&self, index: usize) {
        const MADV_COLLAPSE: i32 = 25;
        let offset = (index * HUGE_PAGE) as u64;
        if let Some(start) = self.range(offset, HUGE_PAGE) {
            // The kernel refuses a range that is all hole, and a load fills a page of it.
            self.word(offset, false, |word| {
                std::hint::black_box(word.load(Ordering::Relaxed))
            });
            // SAFETY: The range is mapped, and the advice changes no contents.
            unsafe { libc::madvise(start.cast(), HUGE_PAGE, MADV_COLLAPSE) };
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_writable(&self) -> bool {
        self.writable
    }

    #[inline]
    fn range(&self, offset: u64, len: usize) -> Option<*mut u8> {
        let offset = usize::try_from(offset).ok()?;
        (len <= self.len.checked_sub(offset)?).then(|| self.start.wrapping_add(offset))
    }

    /// Where `offset` is in the process, as a number that gives no access.
    #[inline]
    pub fn address(&self, offset: u64) -> usize {
        self.start.addr().wrapping_add(offset as usize)
    }

    #[inline]
    pub fn read(&self, offset: u64, into: &mut [u8]) -> Option<()> {
        let source = self.range(offset, into.len())?;
        // SAFETY: The range is mapped, and no slice is ever made of the mapping.
        unsafe { ptr::copy_nonoverlapping(source, into.as_mut_ptr(), into.len()) };
        Some(())
    }

    /// The loan may be written only if `allows_writes`.
    #[inline]
    pub fn lend(&self, offset: u64, len: usize, allows_writes: bool) -> Option<Loan<'_>> {
        let writable = allows_writes && self.writable;
        // SAFETY: The range is mapped for as long as `self` is borrowed, with that permission.
        Some(unsafe { Loan::new(self.range(offset, len)?, len, writable) })
    }

    #[inline]
    pub fn write(&self, offset: u64, from: &[u8]) -> Option<()> {
        let target = self.range(offset, from.len()).filter(|_| self.writable)?;
        // SAFETY: The range is mapped and writable, and no slice is ever made of the mapping.
        unsafe { ptr::copy_nonoverlapping(from.as_ptr(), target, from.len()) };
        Some(())
    }

    /// Copies `len` bytes from `source`, which may be this same memory.
    #[inline]
    pub fn copy(&self, offset: u64, source: &Self, source_offset: u64, len: usize) -> Option<()> {
        let target = self.range(offset, len).filter(|_| self.writable)?;
        // SAFETY: Both ranges are mapped, and the target is writable.
        unsafe { ptr::copy(source.range(source_offset, len)?, target, len) };
        Some(())
    }

    /// Calls `access` on the aligned word at `offset`. Unless `writes`, it may only load.
    #[inline]
    pub fn word<T>(
        &self,
        offset: u64,
        writes: bool,
        access: impl FnOnce(&AtomicU64) -> T,
    ) -> Option<T> {
        let word = self.range(offset, size_of::<u64>())?.cast::<u64>();
        // SAFETY: The word is mapped while `self` lives, and is aligned.
        (word.is_aligned() && (self.writable || !writes))
            .then(|| access(unsafe { AtomicU64::from_ptr(word) }))
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: This is the whole mapping, and nothing borrows from it any more.
        let _ = unsafe { munmap(self.start.cast(), self.len) };
    }
}
