// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory that the chip's host lends to one step of arithmetic, which uses it in place.
//!
//! A language model uses each weight once for each token, and a small convolution or a kernel does
//! little for each element, so copies to and from scratch memory would cost more than the
//! arithmetic. The host makes the loans, and the model only passes them on.

use crate::tile::PANEL_ROW;
use core::{marker::PhantomData, ptr};

/// The most loans for one step.
pub const MAX_LOANS: usize = 104;

const ROW: usize = PANEL_ROW as usize;

/// Bytes that are contiguous in the host. Others may write them at any time, so they are never
/// borrowed as a slice, and decide nothing but results.
///
/// # Invariants
///
/// `start` is valid to read for `len` bytes during `'a`, and to write if `is_writable`.
#[derive(Clone, Copy)]
pub struct Loan<'a> {
    start: *const u8,
    len: u32,
    is_writable: bool,
    _memory: PhantomData<&'a ()>,
}

impl Loan<'_> {
    /// No bytes.
    pub const EMPTY: Self = Self {
        start: ptr::null(),
        len: 0,
        is_writable: false,
        _memory: PhantomData,
    };

    /// Lends `len` bytes, or the first 4 GiB of them.
    ///
    /// # Safety
    ///
    /// The type's invariant must hold.
    #[inline(always)]
    pub unsafe fn new(start: *const u8, len: usize, is_writable: bool) -> Self {
        Self {
            start,
            len: len.try_into().unwrap_or(u32::MAX),
            is_writable,
            _memory: PhantomData,
        }
    }

    /// The first byte, which may have any alignment.
    #[inline(always)]
    pub fn start(&self) -> *const u8 {
        self.start
    }

    /// The number of bytes.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.len as usize
    }

    /// Whether the host lets the chip write the bytes.
    #[inline(always)]
    pub fn is_writable(&self) -> bool {
        self.is_writable
    }
}

impl<'a> From<&'a [u8]> for Loan<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8]) -> Self {
        // SAFETY: The bytes are borrowed for `'a`.
        unsafe { Self::new(bytes.as_ptr(), bytes.len(), false) }
    }
}

/// The loans of a step's packed weights or large pages, in order. Each is a multiple of a panel's row.
pub struct Loans<'a> {
    all: [Loan<'a>; MAX_LOANS],
    count: usize,
}

impl Default for Loans<'_> {
    #[inline]
    fn default() -> Self {
        Self {
            all: [Loan::EMPTY; MAX_LOANS],
            count: 0,
        }
    }
}

impl<'a> Loans<'a> {
    /// Appends `loan`. `None` if there are too many, or if it ends inside a row.
    #[inline]
    pub fn push(&mut self, loan: Loan<'a>) -> Option<()> {
        (loan.size() % ROW == 0).then_some(())?;
        *self.all.get_mut(self.count)? = loan;
        self.count = self.count.wrapping_add(1);
        Some(())
    }

    /// All that were appended.
    #[inline]
    pub fn as_slice(&self) -> &[Loan<'a>] {
        self.all.get(..self.count).unwrap_or_default()
    }
}
