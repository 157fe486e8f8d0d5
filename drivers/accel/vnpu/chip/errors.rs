// SPDX-License-Identifier: GPL-2.0

//! The errors that the chip and its bus report: of local memory, and of the link between them.
//!
//! An error in memory that ECC cannot correct makes its page *bad*. The chip fails each job that
//! touches a bad page, and the memory manager keeps such pages out of use.
//!
//! After an error of the link, no entry that had started can be believed, even if it reports
//! success. They all fail, and the chip is reset. The entries that had not started run afterwards.

use super::{inject::Upsets, registers::Registers};
use kernel::{
    device::Device,
    prelude::*,
    sync::atomic::{Acquire, Atomic, Relaxed, Release},
};
use vnpu_hw::{address::PAGE_SIZE, regs};

pub(super) const MEMORY_ERRORS: u32 = regs::ERROR_CORRECTED | regs::ERROR_UNCORRECTABLE;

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

/// Takes the chip's errors out of its `ERRORS` register, and counts them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Errors {
    corrected: u64,
    link: u64,
}

impl Errors {
    /// The errors of local memory that ECC has corrected since probe.
    pub(crate) fn corrected(&self) -> u64 {
        self.corrected
    }

    /// The errors of the link since probe.
    pub(crate) fn link(&self) -> u64 {
        self.link
    }

    /// Records the errors of a chip that is set up. Returns true if its link has failed.
    pub(super) fn collect(
        &mut self,
        parent: &Device,
        registers: &Registers,
        bad_pages: &BadPages,
        upsets: &mut Upsets,
    ) -> bool {
        let errors = registers.errors();
        if errors == 0 {
            return false;
        }
        if errors & regs::ERROR_CORRECTED != 0 {
            self.corrected = self.corrected.saturating_add(1);
            upsets.count_memory_error(regs::ERROR_CORRECTED);
        }
        if errors & regs::ERROR_UNCORRECTABLE != 0 {
            let page = registers.bad_page();
            dev_info!(parent, "uncorrectable error in local page {page}\n");
            bad_pages.add(page);
            upsets.count_memory_error(regs::ERROR_UNCORRECTABLE);
        }
        // Update `TROUBLE` before clearing `ERRORS`, or an error could strike twice. An error of
        // the link stays set until the reset, since it keeps the engines from reporting success.
        upsets.update_trouble(registers);
        registers.clear_errors(errors & MEMORY_ERRORS);
        let has_link_failed = errors & regs::ERROR_LINK != 0;
        if has_link_failed {
            self.count_link_error(parent);
        }
        has_link_failed
    }

    pub(super) fn count_link_error(&mut self, parent: &Device) {
        dev_info!(parent, "the link has failed\n");
        self.link = self.link.saturating_add(1);
    }
}
