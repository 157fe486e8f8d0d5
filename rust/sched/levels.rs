// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The order between priorities, and the share that keeps a lower one alive under a higher.

use core::ops::{Index, IndexMut};

use crate::{queue::Queue, Priority, SHARE_DIVISOR};

/// One `T` for each priority.
#[derive(Default)]
pub(crate) struct ByPriority<T>([T; 4]);

impl<T> Index<Priority> for ByPriority<T> {
    type Output = T;

    #[expect(clippy::indexing_slicing, reason = "there are four priorities")]
    fn index(&self, priority: Priority) -> &T {
        &self.0[priority as usize]
    }
}

impl<T> IndexMut<Priority> for ByPriority<T> {
    #[expect(clippy::indexing_slicing, reason = "there are four priorities")]
    fn index_mut(&mut self, priority: Priority) -> &mut T {
        &mut self.0[priority as usize]
    }
}

/// Who goes first: the priority, except that one which is owed its share is above all others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank(u8);

impl Rank {
    /// The lowest rank above this one.
    pub(crate) fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// Everything at one priority.
#[derive(Default)]
pub(crate) struct Level {
    /// The clients that have a waiting context.
    pub(crate) clients: Queue,
    /// How many contexts there are.
    pub(crate) members: u32,
    /// How many of them have a ready job.
    active: u32,
    /// How many of those have no entry in a slot.
    pub(crate) waiting: u32,
    /// Engine time earned under higher priorities; negative after a turn that overran.
    credit: i64,
    /// Set when the credit reaches a quantum, and cleared when it is spent.
    pub(crate) owed: bool,
}

impl Level {
    pub(crate) fn activate(&mut self) {
        self.active = self.active.saturating_add(1);
    }

    pub(crate) fn deactivate(&mut self) {
        self.active = self.active.saturating_sub(1);
        if self.active == 0 {
            self.credit = self.credit.min(0);
            self.owed = false;
        }
    }
}

pub(crate) type Levels = ByPriority<Level>;

impl Levels {
    #[inline]
    pub(crate) fn rank(&self, priority: Priority) -> Rank {
        Rank(priority as u8 | if self[priority].owed { 4 } else { 0 })
    }

    /// The priority of highest rank that has a waiting context.
    #[inline]
    pub(crate) fn top(&self) -> Option<Priority> {
        let mut top = None;
        for priority in Priority::ALL {
            let level = &self[priority];
            if level.waiting > 0 && (level.owed || top.is_none_or(|top| !self[top].owed)) {
                top = Some(priority);
            }
        }
        top
    }

    /// How many waiting contexts have at least this rank.
    pub(crate) fn waiting_from(&self, rank: Rank) -> u32 {
        Priority::ALL
            .into_iter()
            .filter(|&priority| self.rank(priority) >= rank)
            .fold(0, |sum, priority| {
                sum.saturating_add(self[priority].waiting)
            })
    }

    /// Whether any context, busy or idle, has a higher priority.
    pub(crate) fn any_above(&self, priority: Priority) -> bool {
        Priority::ALL
            .into_iter()
            .any(|other| other > priority && self[other].members > 0)
    }

    /// Notes that `priority` used `time`, on a turn that it was owed or by its own right.
    #[inline]
    pub(crate) fn spend(&mut self, priority: Priority, time: u64, was_owed: bool, quantum: u64) {
        if time == 0 {
            return;
        }
        for lower in self.0.iter_mut().take(priority as usize) {
            if lower.active > 0 {
                lower.credit = lower.credit.saturating_add_unsigned(time / SHARE_DIVISOR);
                lower.owed |= lower.credit >= quantum as i64;
            }
        }
        let level = &mut self[priority];
        level.credit = level.credit.saturating_sub_unsigned(time);
        if level.credit <= 0 {
            level.owed = false;
            // Time that nobody above wanted runs up no debt.
            if !was_owed {
                level.credit = 0;
            }
        }
    }
}
