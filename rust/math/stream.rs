// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Walks the rows of packed weights once and in order, where the host has lent them or in scratch
//! memory. Memory sets the pace of such a walk, so it prefetches as it goes.

use crate::{
    scratch::Rest,
    vector::{prefetch, Vector},
};
use core::marker::PhantomData;
use vnpu_hw::{
    command::PANEL,
    loan::Loan,
    tile::{Panels, Span, PANEL_ROW},
};

const ROW: usize = PANEL_ROW as usize;
const LINE: usize = 64;
/// How many bytes ahead each row is prefetched.
const DISTANCE: usize = 4096;
/// How many loans ahead the first line is prefetched, which starts the host's page walk early.
const LOANS_AHEAD: usize = 3;

/// A row of a panel in scratch memory.
pub(crate) type Words = [u32; PANEL as usize];

/// A row of a panel.
///
/// # Invariants
///
/// The pointer is valid to read for [`ROW`] bytes during `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a>(*const u32, PhantomData<&'a ()>);

/// Where vector `index` starts in a row. It ends within the row, since the lanes divide its length.
#[inline(always)]
fn column<V: Vector>(index: usize) -> usize {
    const { assert!(V::LANES.is_power_of_two() && V::LANES <= PANEL as usize) };
    index.wrapping_mul(V::LANES) % PANEL as usize
}

impl<'a> Row<'a> {
    #[inline(always)]
    pub(crate) fn of(words: &'a Words) -> Self {
        Self(words.as_ptr(), PhantomData)
    }

    /// # Safety
    ///
    /// The processor has the instructions of `V`.
    #[inline(always)]
    pub(crate) unsafe fn load<V: Vector>(self, index: usize) -> V {
        // SAFETY: The vector is within the row, and the caller vouches for `V`.
        unsafe { V::load(self.0.wrapping_add(column::<V>(index))) }
    }
}

/// Writes vector `index` of a row.
///
/// # Safety
///
/// The processor has the instructions of `V`.
#[inline(always)]
pub(crate) unsafe fn store<V: Vector>(row: &mut Words, index: usize, vector: V) {
    // SAFETY: The vector is within the row, and the caller vouches for `V`.
    unsafe { vector.store(row.as_mut_ptr().wrapping_add(column::<V>(index))) };
}

/// The rows that are left of one matrix, and of those after it.
///
/// # Invariants
///
/// `next` is valid to read for `left` bytes during `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    next: *const u8,
    left: usize,
    later: &'a [Loan<'a>],
}

impl<'a> Rows<'a> {
    /// Moves to the next loan.
    #[inline(always)]
    fn refill(&mut self) -> Option<()> {
        let (loan, later) = self.later.split_first()?;
        (self.next, self.left, self.later) = (loan.start(), loan.size(), later);
        Some(())
    }

    #[inline(always)]
    fn skip(mut self, rows: u32) -> Option<Self> {
        let mut bytes = (rows as usize).wrapping_mul(ROW);
        while bytes > self.left {
            bytes = bytes.wrapping_sub(self.left);
            self.refill()?;
        }
        (self.next, self.left) = (self.next.wrapping_add(bytes), self.left.wrapping_sub(bytes));
        Some(self)
    }

    #[inline(always)]
    pub(crate) fn next(&mut self) -> Option<Row<'a>> {
        if self.left == 0 {
            self.refill()?;
            if let Some(loan) = self.later.get(LOANS_AHEAD) {
                prefetch(loan.start().addr());
            }
        }
        let ahead = match (DISTANCE.checked_sub(self.left), self.later.first()) {
            (Some(beyond), Some(loan)) => loan.start().addr().wrapping_add(beyond),
            _ => self.next.addr().wrapping_add(DISTANCE),
        };
        for line in 0..ROW / LINE {
            prefetch(ahead.wrapping_add(line.wrapping_mul(LINE)));
        }
        let row = Row(self.next.cast(), PhantomData);
        (self.next, self.left) = (self.next.wrapping_add(ROW), self.left.checked_sub(ROW)?);
        Some(row)
    }
}

/// The matrices of some [`Panels`]. Those that they do not have are empty or arbitrary.
#[derive(Clone, Copy)]
pub(crate) struct Matrices<'a> {
    pub(crate) words: Rows<'a>,
    pub(crate) steps: Rows<'a>,
    pub(crate) zeros: Rows<'a>,
}

impl<'a> Matrices<'a> {
    /// Finds `panels` in `lent`, or in scratch memory if nothing is lent.
    #[inline(always)]
    pub(crate) fn new(scratch: Rest<'a>, lent: &'a [Loan<'a>], panels: &Panels) -> Option<Self> {
        let [words, steps, zeros] = panels.rows;
        let copied = match lent {
            [] => {
                let rows = words.checked_add(steps)?.checked_add(zeros)?;
                let (at, len) = (panels.at, rows.checked_mul(PANEL_ROW)?);
                scratch.get::<u8>(Span { at, len })?
            }
            _ => &[],
        };
        let all = Rows {
            next: copied.as_ptr(),
            left: copied.len(),
            later: lent,
        };
        let after_words = all.skip(words)?;
        Some(Self {
            words: all,
            steps: after_words,
            zeros: after_words.skip(steps)?,
        })
    }
}
