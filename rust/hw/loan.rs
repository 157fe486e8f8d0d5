// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory that the chip's host lends to one step of arithmetic, which uses it in place.
//!
//! A language model uses each weight once for each token, and a small convolution does little for
//! each element, so copies to and from scratch memory would cost more than the arithmetic. The host
//! makes the loans, and the model only passes them on.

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
/// `start` is valid to read for `len` bytes during `'a`, and to write if `writable`.
#[derive(Clone, Copy)]
pub struct Loan<'a> {
    start: *const u8,
    len: u32,
    writable: bool,
    _memory: PhantomData<&'a ()>,
}

impl Loan<'_> {
    /// No bytes.
    pub const EMPTY: Self = Self {
        start: ptr::null(),
        len: 0,
        writable: false,
        _memory: PhantomData,
    };

    /// A loan to read, of at most `u32::MAX` bytes.
    ///
    /// # Safety
    ///
    /// The type's invariant must hold.
    #[inline(always)]
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        // SAFETY: The caller vouches for the bytes, which will not be written.
        unsafe { Self::with_access(start.cast_mut(), len, false) }
    }

    /// As [`Loan::new`], but the bytes may also be written if `writable`.
    ///
    /// # Safety
    ///
    /// The type's invariant must hold.
    #[inline(always)]
    pub unsafe fn with_access(start: *mut u8, len: usize, writable: bool) -> Self {
        Self {
            start,
            len: u32::try_from(len).unwrap_or(u32::MAX),
            writable,
            _memory: PhantomData,
        }
    }

    /// Whether the bytes may be written.
    #[inline(always)]
    pub fn is_writable(&self) -> bool {
        self.writable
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
}

impl<'a> From<&'a [u8]> for Loan<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8]) -> Self {
        // SAFETY: The bytes are borrowed for `'a`.
        unsafe { Self::new(bytes.as_ptr(), bytes.len()) }
    }
}

/// The loans of a step's packed weights, in order. Each holds whole rows of a panel.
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
