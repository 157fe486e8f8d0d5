// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Matrices that may be in scratch memory or lent, and the epilogue that ends a product.
//!
//! Others may write lent memory at any time, and a step may name the same words twice. So a matrix
//! is checked once as a whole, and then reached only through raw pointers.

use crate::{
    float::{canonical, clip},
    vector::Vector,
};
use core::marker::PhantomData;
use vnpu_hw::{
    loan::Loan,
    tile::{Epilogue, Home, Matrix, Span},
};

/// A place in a matrix.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    /// The word there, which may have any alignment.
    pub(crate) word: *mut u32,
    /// Words from one row to the next.
    pub(crate) pitch: usize,
}

impl Cursor {
    /// The place that is `rows` further down and `columns` further right.
    #[inline(always)]
    pub(crate) fn moved(self, rows: usize, columns: usize) -> Self {
        let word = (self.word.wrapping_add(rows.wrapping_mul(self.pitch))).wrapping_add(columns);
        Self { word, ..self }
    }

    /// Calls `visit` with each of `R` rows of `N` vectors, and its own place from here on.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    pub(crate) fn each<V: Vector, const R: usize, const N: usize>(
        self,
        vectors: &mut [[V; N]; R],
        mut visit: impl FnMut(&mut V, *mut u32),
    ) {
        for r in 0..R {
            for n in 0..N {
                let place = self.moved(r, n.wrapping_mul(V::LANES));
                visit(&mut vectors[r][n], place.word);
            }
        }
    }
}

/// All the memory that a step may use.
#[derive(Clone, Copy)]
pub(crate) struct Reach<'a> {
    scratch: *mut [u8],
    lent: &'a [Loan<'a>],
    _scratch: PhantomData<&'a mut [u8]>,
}

impl<'a> Reach<'a> {
    #[inline(always)]
    pub(crate) fn new(scratch: &'a mut [u8], lent: &'a [Loan<'a>]) -> Self {
        Self {
            scratch,
            lent,
            _scratch: PhantomData,
        }
    }

    /// The start of `matrix`, if `rows` rows of `columns` words may be read there during `'a`, and
    /// also written if `write`.
    #[inline(always)]
    pub(crate) fn find(
        self,
        matrix: Matrix,
        [rows, columns]: [u32; 2],
        write: bool,
    ) -> Option<Cursor> {
        let (start, size) = match matrix.home {
            Home::Scratch(at) => (
                self.scratch.cast::<u8>().wrapping_add(at as usize),
                self.scratch.len().checked_sub(at as usize)?,
            ),
            Home::Lent(index) => {
                let loan = self.lent.get(index as usize)?;
                (loan.is_writable() || !write).then_some(())?;
                (loan.start().cast_mut(), loan.size())
            }
        };
        let last_row = rows.saturating_sub(1).checked_mul(matrix.pitch)?;
        (last_row.checked_add(columns)? as usize <= size / 4).then_some(Cursor {
            word: start.cast(),
            pitch: matrix.pitch as usize,
        })
    }

    /// As [`Reach::find`], to read a matrix that may be absent.
    #[inline(always)]
    pub(crate) fn find_optional(
        self,
        matrix: Option<Matrix>,
        extents: [u32; 2],
    ) -> Option<Option<Cursor>> {
        match matrix {
            Some(matrix) => self.find(matrix, extents, false).map(Some),
            None => Some(None),
        }
    }
}

/// An [`Epilogue`] whose operands have been found.
#[derive(Clone, Copy)]
pub(crate) struct Finisher {
    pub(crate) operands: [Option<Cursor>; 3],
    bounds: Option<[u32; 2]>,
}

impl Finisher {
    /// For sums of these rows and columns.
    #[inline(always)]
    pub(crate) fn new(reach: Reach<'_>, epilogue: &Epilogue, extents: [u32; 2]) -> Option<Self> {
        let [scale, bias, residual] = epilogue.operands;
        Some(Self {
            operands: [
                reach.find_optional(scale, extents)?,
                reach.find_optional(bias, extents)?,
                reach.find_optional(residual, extents)?,
            ],
            bounds: epilogue.bounds.map(|[low, high]| [low.0, high.0]),
        })
    }

    /// Writes to `dst` the results of `sums`, whose first is at `row` and `column` of the operands.
    ///
    /// # Safety
    ///
    /// The processor has the instructions of `V`. Each operand has `R` rows of `N` vectors from that
    /// place on, and `dst` has room for as many.
    #[inline(always)]
    pub(crate) unsafe fn store<V: Vector, const R: usize, const N: usize>(
        &self,
        mut sums: [[V; N]; R],
        [row, column]: [usize; 2],
        dst: Cursor,
    ) {
        // SAFETY: Every access is within the rows that the caller vouches for, as it does for `V`.
        unsafe {
            if let Some(scale) = self.operands[0] {
                let scale = scale.moved(row, column);
                scale.each(
                    &mut sums,
                    #[inline(always)]
                    |sum, at| *sum = sum.mul(V::load(at)),
                );
            }
            for addend in [self.operands[1], self.operands[2]] {
                let Some(addend) = addend else { continue };
                let addend = addend.moved(row, column);
                addend.each(
                    &mut sums,
                    #[inline(always)]
                    |sum, at| *sum = sum.add(V::load(at)),
                );
            }
            if let Some([low, high]) = &self.bounds {
                let (low, high) = (V::splat(low), V::splat(high));
                dst.each(
                    &mut sums,
                    #[inline(always)]
                    |sum, _| *sum = high.min(low.max(*sum)),
                );
            }
            // Any NaN shows in the total, which is far cheaper than a test of each vector.
            let mut total = V::splat(&0);
            dst.each(
                &mut sums,
                #[inline(always)]
                |sum, at| {
                    sum.store(at);
                    total = total.add(*sum);
                },
            );
            if total.has_nan() {
                make_canonical(dst, R, N.wrapping_mul(V::LANES));
            }
        }
    }

    /// As [`Finisher::store`] for one sum, which is at `at` and is replaced.
    ///
    /// # Safety
    ///
    /// Each operand has a word at `row` and `column`, and `at` may be written.
    #[inline(always)]
    unsafe fn replace_one(&self, at: *mut u32, [row, column]: [usize; 2]) {
        // SAFETY: The caller vouches for each word.
        let read = |at: *mut u32| f32::from_bits(unsafe { at.read_unaligned() });
        // The stand-in for an absent operand changes no number, not even a zero's sign.
        let or =
            |it: Option<Cursor>, neutral| it.map_or(neutral, |it| read(it.moved(row, column).word));
        let [scale, bias, residual] = self.operands;
        let mut sum = read(at) * or(scale, 1.0) + or(bias, -0.0) + or(residual, -0.0);
        if let Some([low, high]) = self.bounds {
            sum = clip(sum, f32::from_bits(low), f32::from_bits(high));
        }
        // SAFETY: As above.
        unsafe { at.write_unaligned(canonical(sum).to_bits()) };
    }
}

/// # Safety
///
/// `floats` has `rows` rows of `columns` words that may be written.
#[cold]
#[inline(never)]
unsafe fn make_canonical(floats: Cursor, rows: usize, columns: usize) {
    for row in 0..rows {
        for column in 0..columns {
            let at = floats.moved(row, column).word.cast::<f32>();
            // SAFETY: The word is within the rows that the caller vouches for.
            unsafe { at.write_unaligned(canonical(at.read_unaligned())) };
        }
    }
}

/// Does [`Step::Finish`](vnpu_hw::tile::Step::Finish).
///
/// # Safety
///
/// The processor has the instructions of `V`.
#[inline(always)]
pub(crate) unsafe fn finish<V: Vector>(
    reach: Reach<'_>,
    x: Span,
    columns: u32,
    epilogue: &Epilogue,
) -> Option<()> {
    let extents = [x.len.checked_div(columns)?, columns];
    let sums = reach.find(Matrix::in_scratch(x.at, columns), extents, true)?;
    let finisher = Finisher::new(reach, epilogue, extents)?;
    let vectors = columns as usize / V::LANES;
    for row in 0..extents[0] as usize {
        for column in (0..vectors).map(|vector| vector.wrapping_mul(V::LANES)) {
            let at = sums.moved(row, column);
            // SAFETY: The vector is within `extents`, and the caller vouches for `V`.
            unsafe { finisher.store([[V::load(at.word)]], [row, column], at) };
        }
        for column in vectors.wrapping_mul(V::LANES)..columns as usize {
            // SAFETY: The word is within `extents`.
            unsafe { finisher.replace_one(sums.moved(row, column).word, [row, column]) };
        }
    }
    Some(())
}
