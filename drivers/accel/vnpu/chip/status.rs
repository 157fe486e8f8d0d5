// SPDX-License-Identifier: GPL-2.0

//! Whether the chip can still do work, and which of its pages are bad, for code that does not hold
//! the scheduler's lock.

use super::BadPages;
use accel::work::Worker;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};

#[derive(Default)]
struct Watches {
    workers: RBTree<u64, Arc<Worker>>,
    last_key: u64,
}

/// Goes from working to wedged or to gone, and never back.
#[pin_data]
pub(crate) struct Status {
    /// Zero, or the error that [`Status::check`] returns.
    errno: Atomic<i32>,
    pub(crate) bad_pages: BadPages,
    #[pin]
    watches: Mutex<Watches>,
}

impl Status {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let status = pin_init!(Self {
            errno: Atomic::new(0),
            bad_pages: BadPages::new(),
            watches <- new_mutex!(Watches::default(), "vnpu::Status::watches"),
        });
        Arc::pin_init(status, GFP_KERNEL)
    }

    /// Fails with `EIO` if the chip is wedged, and with `ENODEV` if it is gone.
    #[inline]
    pub(crate) fn check(&self) -> Result {
        kernel::error::to_result(self.errno.load(Relaxed))
    }

    /// Whether the chip has been unbound or unplugged, or has died.
    pub(crate) fn is_gone(&self) -> bool {
        self.errno.load(Relaxed) == ENODEV.to_errno()
    }

    pub(super) fn set_wedged(&self) {
        self.errno.store(EIO.to_errno(), Relaxed);
    }

    pub(super) fn set_gone(&self) {
        // Under the lock, so that a new watch either is queued or finds the chip gone.
        let watches = self.watches.lock();
        self.errno.store(ENODEV.to_errno(), Relaxed);
        watches.workers.values().for_each(Worker::queue);
    }
}

/// While this lives, a worker is queued when the chip goes. That is for code that has fences of
/// its own, which must signal then.
pub(crate) struct RemovalWatch {
    status: Arc<Status>,
    key: u64,
}

impl RemovalWatch {
    pub(crate) fn new(status: &Arc<Status>, worker: Arc<Worker>) -> Result<Self> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let mut watches = status.watches.lock();
        let key = watches.last_key.wrapping_add(1);
        watches.last_key = key;
        watches.workers.insert(node.into_node(key, worker));
        Ok(Self {
            status: status.clone(),
            key,
        })
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.status.is_gone()
    }
}

impl Drop for RemovalWatch {
    fn drop(&mut self) {
        // The worker is dropped after the lock.
        let node = self.status.watches.lock().workers.remove_node(&self.key);
        drop(node);
    }
}
