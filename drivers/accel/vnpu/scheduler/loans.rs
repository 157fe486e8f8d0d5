// SPDX-License-Identifier: GPL-2.0

//! Priority that a blocked job lends to the queues of its dependencies.

use super::{job::Dependency, Key, State};
use crate::timeline::Seqno;
use kernel::sync::Arc;
use vnpu_sched::Priority;

/// All loans of one priority to one queue.
#[derive(Clone, Copy, Default)]
struct Loan {
    /// The dependencies of unfinished jobs that make it.
    lenders: u64,
    /// The last job that it has been lent to.
    until: Seqno,
}

/// What has been lent to a queue.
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

    /// The lowest priority is no loan.
    fn of(&mut self, priority: Priority) -> Option<&mut Loan> {
        (self.by_priority.get_mut(priority as usize)).filter(|_| priority > Priority::Low)
    }

    fn change(&mut self, seqno: Seqno, from: Priority, to: Priority) {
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
}

impl State {
    /// Has the job at `position` in queue `key` lend `priority`, in place of what it has lent.
    pub(super) fn lend(&mut self, key: Key, position: usize, priority: Priority) -> Option<()> {
        let job = (self.queue(key)?.job(position)).filter(|job| job.lent != priority)?;
        let extras = job.extras.take()?;
        let before = core::mem::replace(&mut job.lent, priority);
        self.change_loans(&extras.dependencies, before, priority);
        self.queue(key)?.job(position)?.extras = Some(extras);
        Some(())
    }

    pub(super) fn change_loans(&mut self, borrowers: &[Dependency], from: Priority, to: Priority) {
        for borrower in borrowers {
            // If that job has ended, its key may be another queue's by now.
            let queue = self.queue(borrower.key);
            if let Some(queue) = queue.filter(|it| Arc::ptr_eq(&it.timeline, &borrower.timeline)) {
                queue.loans.change(borrower.seqno, from, to);
                self.mark_stale(borrower.key);
            }
        }
    }
}
