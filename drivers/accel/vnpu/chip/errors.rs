// SPDX-License-Identifier: GPL-2.0

//! The errors that the chip and its bus report: of local memory, and of the link between them.
//!
//! An error in memory that ECC cannot correct makes its page *bad*. The chip fails each job that
//! touches a bad page, and the memory manager keeps such pages out of use.
//!
//! After an error of the link, no entry that had started can be believed, even if it reports
//! success. They all fail, and the chip is reset. The entries that had not started run afterwards.

use super::{reset::Mode, Chip, Engine};
use crate::{clock::Time, inject::Event};
use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Relaxed, Release},
};
use vnpu_hw::{address::PAGE_SIZE, regs};

const MEMORY_ERRORS: u32 = regs::ERROR_CORRECTED | regs::ERROR_UNCORRECTABLE;

/// The bad pages of local memory. The list only grows, so it can be read with no lock.
pub(crate) struct BadPages {
    pages: [Atomic<u32>; regs::MAX_BAD_PAGES],
    count: Atomic<usize>,
}

impl BadPages {
    pub(super) fn new() -> Self {
        Self {
            pages: core::array::from_fn(|_| Atomic::new(0)),
            count: Atomic::new(0),
        }
    }

    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.count.load(Acquire)
    }

    /// The address of each in local memory.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = u64> + '_ {
        (self.numbers()).map(|page| u64::from(page).saturating_mul(PAGE_SIZE))
    }

    pub(super) fn numbers(&self) -> impl Iterator<Item = u32> + '_ {
        (self.pages.iter().take(self.count())).map(|page| page.load(Relaxed))
    }

    /// Only one thread at a time may call this.
    fn add(&self, page: u32) {
        let count = self.count();
        if let Some(vacant) = self.pages.get(count) {
            vacant.store(page, Relaxed);
            self.count.store(count.saturating_add(1), Release);
        }
    }
}

impl<T: Copy> Chip<T> {
    /// Reads the chip's errors, and acts on them. Call it whenever work has failed.
    #[cold]
    pub(crate) fn check_errors(&mut self, now: Time) {
        let errors = match self.mode.is_set_up() {
            true => self.registers.errors(),
            false => 0,
        };
        if errors == 0 {
            return;
        }
        if errors & regs::ERROR_CORRECTED != 0 {
            self.counters.corrected_errors = self.counters.corrected_errors.saturating_add(1);
            (self.injector).strikes(Event::MemoryError(regs::ERROR_CORRECTED));
        }
        if errors & regs::ERROR_UNCORRECTABLE != 0 {
            let page = self.registers.bad_page();
            dev_info!(&*self.parent, "uncorrectable error in local page {page}\n");
            self.status.bad_pages.add(page);
            (self.injector).strikes(Event::MemoryError(regs::ERROR_UNCORRECTABLE));
        }
        // Update `TROUBLE` before clearing `ERRORS`, or an error could strike twice. An error of
        // the link stays set until the reset, since it keeps the engines from reporting success.
        self.trouble = self.wanted_trouble();
        self.registers.set_trouble(self.trouble);
        self.registers.clear_errors(errors & MEMORY_ERRORS);
        if errors & regs::ERROR_LINK != 0 {
            self.count_link_error();
            self.distrust_entries();
            self.recover_chip(now);
        }
    }

    /// As [`Chip::check_errors`], for the errors that fail no work. They happen only on demand, so
    /// the register is read only while one is asked for.
    pub(crate) fn poll_errors(&mut self, now: Time) {
        if self.trouble & MEMORY_ERRORS != 0 {
            self.check_errors(now);
        }
    }

    /// The bus has reported an error of the link, and will reset the chip. This ends all entries
    /// with no help from the chip, and leaves it off until [`Chip::power_on`].
    pub(crate) fn lose_link(&mut self) {
        self.count_link_error();
        self.drop_entries();
    }

    /// As [`Chip::lose_link`], but counts no error.
    pub(crate) fn drop_entries(&mut self) {
        self.distrust_entries();
        if !matches!(self.mode, Mode::Wedged | Mode::Gone) {
            self.cut_off(Mode::Off);
        }
    }

    /// Whether the entries that are being lost are the victims of an error of the link.
    pub(crate) fn has_lost_link(&self) -> bool {
        self.engines.iter().any(Engine::is_distrusted)
    }

    fn count_link_error(&mut self) {
        dev_info!(&*self.parent, "the link has failed\n");
        self.counters.link_errors = self.counters.link_errors.saturating_add(1);
    }

    fn distrust_entries(&mut self) {
        self.engines.iter_mut().for_each(Engine::distrust);
        self.pager.engine_mut().distrust();
    }
}
