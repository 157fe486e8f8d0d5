// SPDX-License-Identifier: GPL-2.0

//! Queues that wait for a job of another queue. They are kept in the order of those jobs, so a job
//! that ends touches only its own waiters. Each queue brings its node, so nothing allocates.

use super::{Key, State};
use crate::timeline::Seqno;
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
};

/// The job that is waited for, and the queue that waits.
type Wait = (Seqno, Key);

enum Own {
    Free(RBTreeNodeReservation<Wait, ()>),
    /// The node is among the waiters of this queue.
    Waiting(Key, Seqno),
}

/// One queue's waiters, and its own wait.
pub(super) struct Waiters {
    others: RBTree<Wait, ()>,
    own: Own,
}

impl Waiters {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            others: RBTree::new(),
            own: Own::Free(RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?),
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.others.is_empty()
    }
}

impl State {
    /// Has `waiter` refreshed when job `seqno` of `key` ends, in place of any other job.
    pub(super) fn add_waiter(&mut self, key: Key, seqno: Seqno, waiter: Key) -> Option<()> {
        self.remove_waiter(waiter);
        let own = &mut self.queue(waiter)?.waiters.own;
        if let Own::Free(node) = core::mem::replace(own, Own::Waiting(key, seqno)) {
            let node = node.into_node((seqno, waiter), ());
            self.queue(key)?.waiters.others.insert(node);
        }
        Some(())
    }

    pub(super) fn remove_waiter(&mut self, waiter: Key) -> Option<()> {
        let Own::Waiting(key, seqno) = self.queue(waiter)?.waiters.own else {
            return None;
        };
        let node = (self.queue(key)?.waiters.others).remove_node(&(seqno, waiter))?;
        self.queue(waiter)?.waiters.own = Own::Free(node.into_reservation());
        Some(())
    }

    /// Marks as stale those that wait for the jobs of `key` up to `ended`.
    pub(super) fn wake_waiters(&mut self, key: Key, ended: Seqno) -> Option<()> {
        loop {
            let first = self.queue(key)?.waiters.others.keys().next();
            let &(_, waiter) = first.filter(|wait| wait.0 <= ended)?;
            self.remove_waiter(waiter)?;
            self.mark_stale(waiter);
        }
    }
}
