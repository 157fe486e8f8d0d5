// SPDX-License-Identifier: MIT

//! Keeps a forked child away from its parent's objects.
//!
//! A child that could write a command, a ring or a doorbell would act with the chip's view of its
//! parent's memory, whatever privileges it had dropped. So it inherits no shared mapping, and not
//! the files through which it could make one. Its copies of the objects only give errors. They
//! check [`Process::is_current`] before they take a lock, which another thread may have held.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, MutexGuard};

use rustix::mm::{madvise, Advice};

use crate::device::lock;

/// A page that holds this process's number. A child finds zero there.
#[derive(Default)]
#[repr(align(4096))]
struct Mark(AtomicU64);

static MARK: LazyLock<&Mark> = LazyLock::new(|| {
    let mark: &Mark = Box::leak(Box::default());
    let page = std::ptr::from_ref(mark).cast_mut().cast();
    // SAFETY: The page holds only `mark`, for which zeros are valid. The advice covers a bare
    // `clone()`, which runs no handlers.
    _ = unsafe { madvise(page, size_of::<Mark>(), Advice::LinuxWipeOnFork) };
    // SAFETY: The C library forgets the handlers if this library is unloaded.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    mark
});

/// The descriptors of the [`PrivateFile`]s. A fork waits for this lock.
static FILES: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

thread_local! {
    static FORKING: Cell<Option<MutexGuard<'static, Vec<RawFd>>>> = const { Cell::new(None) };
}

extern "C" fn before_fork() {
    _ = FORKING.try_with(|held| held.set(Some(lock(&FILES))));
}

extern "C" fn in_parent() {
    _ = FORKING.try_with(Cell::take);
}

extern "C" fn in_child() {
    MARK.0.store(0, Relaxed);
    let Ok(Some(mut files)) = FORKING.try_with(Cell::take) else {
        return;
    };
    for file in files.drain(..) {
        // SAFETY: A `PrivateFile` owns the descriptor, and the child has no other thread. The number
        // is in use again afterwards, for a file that allows nothing. Closing comes first, so that
        // the open succeeds in a process that has no descriptor to spare.
        unsafe {
            libc::close(file);
            let inert = libc::open(c"/".as_ptr(), libc::O_PATH | libc::O_CLOEXEC);
            if inert != file {
                libc::dup3(inert, file, libc::O_CLOEXEC);
                libc::close(inert);
            }
        }
    }
}

/// Holds off forks, and gives the list of private files.
pub(crate) fn hold_off() -> MutexGuard<'static, Vec<RawFd>> {
    LazyLock::force(&MARK);
    lock(&FILES)
}

/// Tells a process from its forked children, with no system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(u64);

impl Process {
    /// The caller's process.
    pub fn current() -> Self {
        /// A child inherits this, and so takes a number that no ancestor has.
        static NEXT: AtomicU64 = AtomicU64::new(1);
        if MARK.0.load(Relaxed) == 0 {
            _ = (MARK.0).compare_exchange(0, NEXT.fetch_add(1, Relaxed), Relaxed, Relaxed);
        }
        Self(MARK.0.load(Relaxed))
    }

    /// Whether this is the caller's process, and not one that it was forked from.
    pub fn is_current(self) -> bool {
        self.0 == MARK.0.load(Relaxed)
    }
}

/// A file that a forked child does not get.
#[derive(Debug)]
pub(crate) struct PrivateFile {
    file: File,
    pub owner: Process,
}

impl PrivateFile {
    pub fn new(open: impl FnOnce() -> io::Result<File>) -> io::Result<Self> {
        let mut files = hold_off();
        let file = open()?;
        files.push(file.as_raw_fd());
        let owner = Process::current();
        Ok(Self { file, owner })
    }
}

impl AsFd for PrivateFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for PrivateFile {
    fn drop(&mut self) {
        if self.owner.is_current() {
            lock(&FILES).retain(|&file| file != self.file.as_raw_fd());
        }
    }
}
