// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The order between priorities, and the guaranteed share that keeps a lower one from starving.

use core::ops::{Index, IndexMut};

use crate::{heap::Heap, Priority, SHARE_DIVISOR};

/// One `T` for each priority.
#[derive(Default)]
pub(crate) struct ByPriority<T>([T; 4]);

impl<T> Index<Priority> for ByPriority<T> {
    type Output = T;

    #[expect(clippy::indexing_slicing, reason = "there are four priorities")]
    #[inline]
    fn index(&self, priority: Priority) -> &T {
        &self.0[priority as usize]
    }
}

impl<T> IndexMut<Priority> for ByPriority<T> {
    #[expect(clippy::indexing_slicing, reason = "there are four priorities")]
    #[inline]
    fn index_mut(&mut self, priority: Priority) -> &mut T {
        &mut self.0[priority as usize]
    }
}

/// The order in which priorities are served. It is their own order, except that a priority that is
/// *owed* its guaranteed share comes before all that are not.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank(u8);

impl Rank {
    /// The lowest rank above this one.
    #[inline]
    pub(crate) fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// The state of one priority.
#[derive(Default)]
pub(crate) struct Level {
    /// The clients that have a waiting context.
    pub(crate) clients: Heap,
    /// How many contexts there are.
    pub(crate) members: u32,
    /// How many of them have a ready job.
    active: u32,
    /// How many of those have no entry in a slot.
    waiting: u32,
    /// The engine time that this priority has earned while higher ones ran. It is negative if an
    /// entry that ran on this credit used more than there was.
    credit: i64,
}

#[derive(Default)]
pub(crate) struct Levels {
    levels: ByPriority<Level>,
    /// A bit for each priority that has a waiting context.
    waiting: u8,
    /// A bit for each priority whose credit has reached a quantum and is not yet spent.
    owed: u8,
}

impl Index<Priority> for Levels {
    type Output = Level;

    #[inline]
    fn index(&self, priority: Priority) -> &Level {
        &self.levels[priority]
    }
}

impl IndexMut<Priority> for Levels {
    #[inline]
    fn index_mut(&mut self, priority: Priority) -> &mut Level {
        &mut self.levels[priority]
    }
}

#[inline]
fn bit(priority: Priority) -> u8 {
    1 << priority as u8
}

impl Levels {
    #[inline]
    pub(crate) fn activate(&mut self, priority: Priority) {
        self[priority].active = self[priority].active.saturating_add(1);
    }

    #[inline]
    pub(crate) fn deactivate(&mut self, priority: Priority) {
        let level = &mut self[priority];
        level.active = level.active.saturating_sub(1);
        if level.active == 0 {
            level.credit = level.credit.min(0);
            self.owed &= !bit(priority);
        }
    }

    #[inline]
    pub(crate) fn add_waiter(&mut self, priority: Priority) {
        self[priority].waiting = self[priority].waiting.saturating_add(1);
        self.waiting |= bit(priority);
    }

    #[inline]
    pub(crate) fn remove_waiter(&mut self, priority: Priority) {
        self[priority].waiting = self[priority].waiting.saturating_sub(1);
        if self[priority].waiting == 0 {
            self.waiting &= !bit(priority);
        }
    }

    #[inline]
    pub(crate) fn is_owed(&self, priority: Priority) -> bool {
        self.owed & bit(priority) != 0
    }

    #[inline]
    pub(crate) fn rank(&self, priority: Priority) -> Rank {
        Rank(priority as u8 | if self.is_owed(priority) { 4 } else { 0 })
    }

    /// The priority of highest rank that has a waiting context.
    #[inline]
    pub(crate) fn top(&self) -> Option<Priority> {
        let candidates = match self.waiting & self.owed {
            0 => self.waiting,
            owed => owed,
        };
        Priority::ALL
            .get(candidates.checked_ilog2()? as usize)
            .copied()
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

    /// Records that `priority` has used `time`. Each lower priority with ready work earns credit,
    /// and this one spends its own. `was_owed` says that the entry ran on the guaranteed share.
    #[inline]
    pub(crate) fn spend(&mut self, priority: Priority, time: u64, was_owed: bool, quantum: u64) {
        if time == 0 {
            return;
        }
        for lower in Priority::ALL.into_iter().take(priority as usize) {
            let level = &mut self[lower];
            if level.active > 0 {
                level.credit = level.credit.saturating_add_unsigned(time / SHARE_DIVISOR);
                if level.credit >= quantum as i64 {
                    self.owed |= bit(lower);
                }
            }
        }
        let level = &mut self[priority];
        level.credit = level.credit.saturating_sub_unsigned(time);
        if level.credit <= 0 {
            // An entry that did not run on the guaranteed share took no time from a higher
            // priority, so it leaves no debt.
            if !was_owed {
                level.credit = 0;
            }
            self.owed &= !bit(priority);
        }
    }
}
