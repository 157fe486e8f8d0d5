// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Errors of local memory and of the link. They happen only when the driver asks for them.
//!
//! No bit is really flipped. A page that is *bad* keeps its contents, and jobs cannot reach them.

use core::sync::atomic::{
    AtomicU32,
    Ordering::{Relaxed, SeqCst},
};
use vnpu_hw::{
    address::PAGE_SIZE,
    regs::{ERROR_CORRECTED, ERROR_UNCORRECTABLE, MAX_BAD_PAGES},
};

/// In [`Errors::alerts`]: there is a bad page.
const HAS_BAD_PAGES: u32 = 1 << 31;
/// An unused entry of [`Errors::bad_pages`].
const NO_PAGE: u32 = u32::MAX;

pub(crate) struct Errors {
    /// The memory errors that the `TROUBLE` register asks for, and [`HAS_BAD_PAGES`]. While this is
    /// zero, accesses need no check.
    alerts: AtomicU32,
    /// The `ERRORS` register.
    met: AtomicU32,
    /// The `BAD_PAGE` register.
    last_bad_page: AtomicU32,
    /// Filled from the front.
    bad_pages: [AtomicU32; MAX_BAD_PAGES],
}

impl Errors {
    pub(crate) fn new() -> Self {
        Self {
            alerts: 0.into(),
            met: 0.into(),
            last_bad_page: 0.into(),
            bad_pages: core::array::from_fn(|_| NO_PAGE.into()),
        }
    }

    pub(crate) fn reset(&self) {
        for register in [&self.alerts, &self.met, &self.last_bad_page] {
            register.store(0, SeqCst);
        }
        (self.bad_pages.iter()).for_each(|page| page.store(NO_PAGE, SeqCst));
    }

    /// Sets which memory errors the next accesses meet.
    pub(crate) fn ask_for(&self, errors: u32) {
        let errors = errors & (ERROR_CORRECTED | ERROR_UNCORRECTABLE);
        let change = |alerts| Some((alerts & HAS_BAD_PAGES) | errors);
        // It cannot fail, since `change` always gives a value.
        let _ = self.alerts.fetch_update(SeqCst, SeqCst, change);
    }

    pub(crate) fn met(&self) -> u32 {
        self.met.load(SeqCst)
    }

    pub(crate) fn raise(&self, error: u32) {
        self.met.fetch_or(error, SeqCst);
    }

    pub(crate) fn clear(&self, errors: u32) {
        self.met.fetch_and(!errors, SeqCst);
    }

    pub(crate) fn last_bad_page(&self) -> u32 {
        self.last_bad_page.load(SeqCst)
    }

    /// Returns false if there is no room for another.
    pub(crate) fn add_bad_page(&self, page: u32) -> bool {
        self.alerts.fetch_or(HAS_BAD_PAGES, SeqCst);
        let mut entries = self.bad_pages.iter();
        entries.any(|entry| (entry.compare_exchange(NO_PAGE, page, SeqCst, SeqCst)).is_ok())
    }

    /// Whether no access can meet an error.
    #[inline(always)]
    pub(crate) fn is_quiet(&self) -> bool {
        self.alerts.load(Relaxed) == 0
    }

    /// Whether a job may access the `len` bytes of local memory at `address`.
    #[inline(always)]
    pub(crate) fn allow(&self, address: u64, len: usize) -> bool {
        self.is_quiet() || self.check(address, len)
    }

    /// Whether any of the `len` bytes of local memory at `address` is in a bad page.
    pub(crate) fn is_bad(&self, address: u64, len: u64) -> bool {
        let range = address / PAGE_SIZE..address.saturating_add(len).div_ceil(PAGE_SIZE);
        let pages = self.bad_pages.iter().map(|page| page.load(SeqCst));
        (pages.take_while(|&page| page != NO_PAGE)).any(|page| range.contains(&page.into()))
    }

    #[cold]
    fn check(&self, address: u64, len: usize) -> bool {
        if self.is_bad(address, len as u64) {
            return false;
        }
        let first = (address / PAGE_SIZE) as u32;
        // The driver clears an error only after it has stopped asking for it. So with the reads in
        // this order, one request gives one error.
        let unmet = !self.met();
        let due = unmet & self.alerts.load(SeqCst);
        self.raise(due & ERROR_CORRECTED);
        // Of several engines, only the one that takes the request away meets the error.
        let strikes = due & ERROR_UNCORRECTABLE != 0
            && self.alerts.fetch_and(!ERROR_UNCORRECTABLE, SeqCst) & ERROR_UNCORRECTABLE != 0
            && self.add_bad_page(first);
        if strikes {
            self.last_bad_page.store(first, SeqCst);
            self.raise(ERROR_UNCORRECTABLE);
        }
        !strikes
    }
}
