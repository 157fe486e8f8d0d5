// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The scheduler's picture of one engine and its two slots.

use crate::Priority;

/// How far a request to stop an entry has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    No,
    /// The scheduler has decided to stop the entry, but `poll` has not yet told the caller.
    Wanted,
    /// The caller has been told, or the chip returns the entry by itself.
    Asked,
}

/// One stay of a job in a slot.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) context: u32,
    pub(crate) priority: Priority,
    pub(crate) stop: Stop,
    /// Its priority was owed its guaranteed share when the entry was made, so its time is paid for
    /// from that priority's credit.
    pub(crate) owed: bool,
    /// What its client and context have been charged: an estimate until it is retired.
    pub(crate) paid: u64,
    /// How much of its time has been counted towards the priorities' shares.
    pub(crate) counted: u64,
}

impl Entry {
    #[inline]
    pub(crate) fn is_stopping(&self) -> bool {
        self.stop != Stop::No
    }

    #[inline]
    pub(crate) fn want_stop(&mut self) {
        if self.stop == Stop::No {
            self.stop = Stop::Wanted;
        }
    }
}

/// # Invariants
///
/// `second` is empty if `first` is.
#[derive(Clone, Copy, Default)]
pub(crate) struct Engine {
    pub(crate) online: bool,
    pub(crate) first: Option<Entry>,
    pub(crate) second: Option<Entry>,
    /// When the first entry became first.
    pub(crate) started: u64,
    /// When its present quantum began.
    pub(crate) renewed: u64,
}

impl Engine {
    #[inline]
    pub(crate) fn push(&mut self, now: u64, entry: Entry) {
        if self.first.is_some() {
            self.second = Some(entry);
        } else {
            self.make_first(now, Some(entry));
        }
    }

    #[inline]
    pub(crate) fn pop(&mut self, now: u64) -> Option<Entry> {
        let (first, second) = (self.first, self.second.take());
        self.make_first(now, second);
        first
    }

    #[inline]
    fn make_first(&mut self, now: u64, entry: Option<Entry>) {
        self.first = entry;
        self.started = now;
        self.renewed = now;
    }

    #[inline]
    pub(crate) fn entries_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.first.iter_mut().chain(&mut self.second)
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.online && self.first.is_none()
    }

    /// Whether the engine has entries and all of them are being stopped, so that it will be free.
    #[inline]
    pub(crate) fn is_clearing(&self) -> bool {
        self.online
            && self.first.is_some_and(|first| first.is_stopping())
            && self.second.is_none_or(|second| second.is_stopping())
    }

    /// The *runner*: the first entry, unless it is being stopped.
    #[inline]
    pub(crate) fn runner(&self) -> Option<Entry> {
        self.first.filter(|first| !first.is_stopping())
    }

    /// The *guest*: the second entry, if it belongs to another context than the first. Entries
    /// leave in order, so that context cannot run on any engine until the first entry leaves.
    #[inline]
    pub(crate) fn guest(&self) -> Option<Entry> {
        let first = self.first?;
        self.second.filter(|second| second.context != first.context)
    }

    /// Stops the first entry. A second entry of the same context is stopped too, because its job
    /// must not start before the first has finished.
    #[inline]
    pub(crate) fn stop_runner(&mut self) {
        if self.guest().is_none() {
            self.stop_second();
        }
        if let Some(first) = &mut self.first {
            first.want_stop();
        }
    }

    #[inline]
    pub(crate) fn stop_second(&mut self) {
        if let Some(second) = &mut self.second {
            second.want_stop();
        }
    }

    /// Returns, for each of the two entries, whether the caller has yet to be told to stop it, and
    /// records that the caller has now been told.
    #[inline]
    pub(crate) fn take_stops(&mut self) -> (bool, bool) {
        let take = |slot: &mut Option<Entry>| match slot {
            Some(entry) if entry.stop == Stop::Wanted => {
                entry.stop = Stop::Asked;
                true
            }
            _ => false,
        };
        (take(&mut self.first), take(&mut self.second))
    }
}
