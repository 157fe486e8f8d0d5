// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Lends the interpreter the large pages that a block in lockstep has been using, so that the next
//! blocks reach them without a stop.

use crate::{port::Port, Memory};
use vnpu_hw::{
    address::{Location, LARGE_PAGE_SIZE},
    loan::Loan,
    lockstep::{Pages, LENT_PAGES},
};

/// Adds the large page that holds `address` to those that are to be lent, if it can be.
#[inline]
pub(super) fn remember(port: &mut Port<'_, '_, impl Memory>, pages: &mut Pages, address: u64) {
    let address = address & !(LARGE_PAGE_SIZE - 1);
    if pages.is_refused == 0 && pages.find(address).is_none() && port.large_page(address).is_some()
    {
        // A full list starts again, which also drops the pages that the kernel has left behind.
        let index = pages.count as usize % LENT_PAGES;
        (pages.addresses[index], pages.count) = (address, index as u32 + 1);
    }
}

/// Translates the pages again, since the TLB may have been invalidated. Forgets them all if one
/// has gone.
#[inline]
pub(super) fn locate(
    port: &mut Port<'_, '_, impl Memory>,
    pages: &mut Pages,
) -> [Option<Location>; LENT_PAGES] {
    let mut places = [None; LENT_PAGES];
    pages.writable = 0;
    for (index, place) in places.iter_mut().enumerate().take(pages.count as usize) {
        let Some((at, is_writable)) = port.large_page(pages.addresses[index % LENT_PAGES]) else {
            pages.count = 0;
            return [None; LENT_PAGES];
        };
        *place = Some(at);
        pages.writable |= u32::from(is_writable) << index;
    }
    places
}

/// Calls `borrower` with one loan for each place. `None` if the host has a page in several pieces,
/// or will not lend it.
#[inline(never)]
pub(super) fn lend<R>(
    memory: &mut impl Memory,
    places: &[Option<Location>],
    borrower: impl FnOnce(&[Loan<'_>]) -> R,
) -> Option<R> {
    let ranges = || (places.iter()).map_while(|&at| Some((at?, LARGE_PAGE_SIZE as usize)));
    memory.lend(ranges(), |loans| {
        (loans.as_slice().len() == ranges().count()).then(|| borrower(loans.as_slice()))
    })?
}
