// SPDX-License-Identifier: GPL-2.0

//! Dependencies between the jobs of one file: what a job waits for, who waits for a queue, and the
//! priority that a queue inherits from them. [`Queues`](super::queues::Queues) keeps these in step.

use super::{
    queues::QueueId,
    timeline::{Cause, Seqno, Timeline},
};
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode, RBTreeNodeReservation},
    sync::Arc,
};
use vnpu_sched::Priority;

/// An earlier job that must have succeeded before another can start.
pub(crate) struct Dependency {
    queue: QueueId,
    /// Tells how the job ended, even after its queue has been removed.
    timeline: Arc<Timeline>,
    seqno: Seqno,
}

impl Dependency {
    pub(super) fn new(queue: QueueId, timeline: Arc<Timeline>, seqno: Seqno) -> Self {
        Self {
            queue,
            timeline,
            seqno,
        }
    }

    /// The job's queue, which exists at least until the job has ended, and its place there.
    pub(super) fn job(&self) -> (QueueId, Seqno) {
        (self.queue, self.seqno)
    }

    /// How the job ended, if it has.
    pub(super) fn outcome(&self) -> Option<Result<(), Cause>> {
        self.timeline.read(|status| status.outcome(self.seqno))
    }
}

/// All the dependencies of one job.
pub(super) struct Dependencies {
    all: KVVec<Dependency>,
    /// How many of the first are known to have succeeded.
    met: usize,
    /// The priority that the job lends to all of them. The lowest is the same as none.
    lent: Priority,
}

impl Default for Dependencies {
    fn default() -> Self {
        Self::new(KVVec::new())
    }
}

impl Dependencies {
    #[inline]
    pub(super) fn new(all: KVVec<Dependency>) -> Self {
        Self {
            all,
            met: 0,
            lent: Priority::Low,
        }
    }

    pub(super) fn all(&self) -> &[Dependency] {
        &self.all
    }

    /// The first dependency that had not succeeded at the last [`Dependencies::poll`].
    pub(super) fn first_unmet(&self) -> Option<&Dependency> {
        self.all.get(self.met)
    }

    /// Returns whether all have succeeded.
    #[inline]
    pub(super) fn poll(&mut self) -> bool {
        while let Some(dependency) = self.first_unmet() {
            if dependency.outcome() != Some(Ok(())) {
                return false;
            }
            self.met = self.met.wrapping_add(1);
        }
        true
    }

    /// Records that `priority` is lent from now on, and returns what was lent before.
    pub(super) fn lend(&mut self, priority: Priority) -> Priority {
        core::mem::replace(&mut self.lent, priority)
    }
}

/// All the loans of one priority to one queue.
#[derive(Clone, Copy, Default)]
struct Loan {
    /// How many dependencies of unfinished jobs lend it.
    lenders: u64,
    /// The last job that it has been lent to.
    until: Seqno,
}

/// The priorities that a queue has inherited from the jobs that depend on it.
#[derive(Default)]
pub(super) struct Loans {
    by_priority: [Loan; Priority::ALL.len()],
    /// No loan is for a later job than this.
    last: Seqno,
}

impl Loans {
    /// The highest priority that is lent to a job after `ended`.
    #[inline]
    pub(super) fn highest(&self, ended: Seqno) -> Option<Priority> {
        if self.last <= ended {
            return None;
        }
        let loans = Priority::ALL.into_iter().zip(&self.by_priority);
        let live = loans.filter(|(_, loan)| loan.until > ended);
        live.map(|(priority, _)| priority).max()
    }

    /// Has one lender to job `seqno` lend `to` in place of `from`.
    pub(super) fn change(&mut self, seqno: Seqno, from: Priority, to: Priority) {
        if let Some(loan) = self.of(from) {
            loan.lenders = loan.lenders.saturating_sub(1);
            if loan.lenders == 0 {
                loan.until = Seqno::default();
            }
        }
        if let Some(loan) = self.of(to) {
            loan.lenders = loan.lenders.saturating_add(1);
            loan.until = loan.until.max(seqno);
            self.last = self.last.max(seqno);
        }
    }

    /// Lending the lowest priority changes nothing, so it is not recorded.
    fn of(&mut self, priority: Priority) -> Option<&mut Loan> {
        (self.by_priority.get_mut(priority as usize)).filter(|_| priority > Priority::Low)
    }
}

/// The job that is waited for, and the queue that waits.
type Key = (Seqno, QueueId);

/// The memory with which a queue joins another's [`Waiters`]. Each queue has one from its
/// creation, because nothing may be allocated when it is found to be blocked.
pub(super) struct Ticket(RBTreeNodeReservation<Key, ()>);

impl Ticket {
    pub(super) fn new() -> Result<Self> {
        Ok(Self(RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?))
    }
}

/// The queues that are blocked on the jobs of one queue. They are sorted by job, so that the end
/// of a job touches only its own waiters.
#[derive(Default)]
pub(super) struct Waiters(RBTree<Key, ()>);

impl Waiters {
    pub(super) fn insert(&mut self, seqno: Seqno, waiter: QueueId, ticket: Ticket) {
        self.0.insert(ticket.0.into_node((seqno, waiter), ()));
    }

    pub(super) fn remove(&mut self, seqno: Seqno, waiter: QueueId) -> Option<Ticket> {
        let node = self.0.remove_node(&(seqno, waiter));
        node.map(RBTreeNode::into_reservation).map(Ticket)
    }

    /// Takes out one waiter for a job up to `ended`, if there is any.
    #[inline]
    pub(super) fn pop(&mut self, ended: Seqno) -> Option<(QueueId, Ticket)> {
        if self.0.is_empty() {
            return None;
        }
        let &(seqno, waiter) = self.0.keys().next().filter(|key| key.0 <= ended)?;
        Some((waiter, self.remove(seqno, waiter)?))
    }
}
