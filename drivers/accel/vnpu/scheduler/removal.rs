// SPDX-License-Identifier: GPL-2.0

//! Tells those who have fences of their own that the chip has gone.

use super::{Mode, Scheduler};
use accel::work::Worker;
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::Arc,
};

/// The workers that are queued when the chip goes.
pub(super) struct RemovalWatches {
    workers: RBTree<u64, Arc<Worker>>,
    last_key: u64,
}

impl RemovalWatches {
    pub(super) fn new() -> Self {
        Self {
            workers: RBTree::new(),
            last_key: 0,
        }
    }

    pub(super) fn tell(&self) {
        self.workers.values().for_each(Worker::queue);
    }
}

/// While this lives, a worker is queued when the chip is unbound, unplugged or found dead.
pub(crate) struct RemovalWatch {
    scheduler: Arc<Scheduler>,
    key: u64,
}

impl RemovalWatch {
    pub(crate) fn new(scheduler: &Arc<Scheduler>, worker: Arc<Worker>) -> Result<Self> {
        let node = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let watches = &mut scheduler.state.lock().removal_watches;
        let key = watches.last_key.wrapping_add(1);
        watches.last_key = key;
        watches.workers.insert(node.into_node(key, worker));
        Ok(Self {
            scheduler: scheduler.clone(),
            key,
        })
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.scheduler.state.lock().mode == Mode::Gone
    }
}

impl Drop for RemovalWatch {
    fn drop(&mut self) {
        let node = (self.scheduler.state.lock().removal_watches.workers).remove_node(&self.key);
        drop(node);
    }
}
