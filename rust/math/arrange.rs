// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Moves elements between two strided layouts: transposition, broadcast and packing.

use crate::scratch::Plain;
use core::cell::Cell;
use vnpu_hw::{
    command::{Shape, RANK},
    tile::View,
};
use zerocopy::FromBytes;

#[inline(never)]
pub(crate) fn run(
    scratch: &mut [u8],
    size: u32,
    extents: &Shape,
    dst: &View,
    src: &View,
) -> Option<()> {
    match size {
        1 => arrange::<u8>(scratch, extents, dst, src),
        2 => arrange::<u16>(scratch, extents, dst, src),
        4 => arrange::<u32>(scratch, extents, dst, src),
        8 => arrange::<u64>(scratch, extents, dst, src),
        _ => None,
    }
}

/// The element of `view` that is `index` along dimension `dim` from `from`.
#[inline(always)]
fn along(from: usize, view: &View, dim: usize, index: u32) -> Option<usize> {
    let stride = *view.strides.get(dim)? as isize;
    Some(from.wrapping_add_signed(stride.wrapping_mul(index as isize)))
}

fn arrange<T: Plain>(scratch: &mut [u8], extents: &Shape, dst: &View, src: &View) -> Option<()> {
    let cells = Cell::from_mut(<[T]>::mut_from_bytes(scratch).ok()?).as_slice_of_cells();
    let (to, from) = (
        dst.at as usize / size_of::<T>(),
        src.at as usize / size_of::<T>(),
    );
    let [e0, e1, e2, e3, rows, columns] = *extents;
    let planes = e0.checked_mul(e1)?.checked_mul(e2)?.checked_mul(e3)?;
    for plane in 0..planes {
        let (mut to, mut from, mut left) = (to, from, plane);
        for (dim, extent) in [(3, e3), (2, e2), (1, e1), (0, e0)] {
            let index = left.checked_rem(extent)?;
            left = left.checked_div(extent)?;
            (to, from) = (along(to, dst, dim, index)?, along(from, src, dim, index)?);
        }
        // The rows and columns that have been moved in squares.
        let done = match (dst.strides, src.strides) {
            #[cfg(target_arch = "x86_64")]
            ([.., to_pitch, 1], [.., 1, from_pitch]) => {
                transpose(cells, [(to, to_pitch), (from, from_pitch)], [rows, columns])
            }
            #[cfg(target_arch = "x86_64")]
            ([.., 1, to_pitch], [.., from_pitch, 1]) => {
                let sides = [(to, to_pitch), (from, from_pitch)];
                transpose(cells, sides, [columns, rows]).map(|[x, y]| [y, x])
            }
            _ => None,
        };
        let done: [u32; 2] = done.unwrap_or_default();
        for row in (if done[1] == columns { done[0] } else { 0 })..rows {
            let first = if row < done[0] { done[1] } else { 0 };
            let (to, from) = (along(to, dst, 4, row)?, along(from, src, 4, row)?);
            let (to, from) = (along(to, dst, 5, first)?, along(from, src, 5, first)?);
            let steps = [dst.strides[RANK - 1], src.strides[RANK - 1]];
            line(cells, to, from, steps, columns.wrapping_sub(first) as usize)?;
        }
    }
    Some(())
}

/// Moves the whole squares of 4 by 4 words of a matrix from column-major to row-major order, and
/// gives the rows and columns that they cover. Each side has its first element and its pitch.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn transpose<T: Plain>(
    cells: &[Cell<T>],
    [to, from]: [(usize, i32); 2],
    extents: [u32; 2],
) -> Option<[u32; 2]> {
    use core::arch::x86_64::*;
    (size_of::<T>() == size_of::<f32>()).then_some(())?;
    let done = extents.map(|extent| extent & !3);
    let [rows, columns] = done.map(|extent| extent as usize);
    // Checks that `count` lines of `len` words are in scratch memory, and gives their words' addresses.
    let lines = |(first, pitch): (usize, i32), count: usize, len: usize| {
        let pitch = usize::try_from(pitch).ok()?;
        let span = count.checked_sub(1)?.checked_mul(pitch)?.checked_add(len)?;
        let start = cells.get(first..)?.get(..span)?.as_ptr().cast::<f32>();
        Some(move |line: usize, more: usize, word: usize| {
            let skipped = line.wrapping_add(more).wrapping_mul(pitch);
            start.wrapping_add(skipped.wrapping_add(word)).cast_mut()
        })
    };
    let (to, from) = (lines(to, rows, columns)?, lines(from, columns, rows)?);
    for row in (0..rows).step_by(4) {
        for column in (0..columns).step_by(4) {
            // SAFETY: Every x86-64 processor has SSE. The square is within the lines that were
            // checked. Cells may be written through a shared reference, and any bits are a `T`.
            unsafe {
                let load = |more| _mm_loadu_ps(from(column, more, row));
                let [a, b, c, d] = [load(0), load(1), load(2), load(3)];
                let low = [_mm_unpacklo_ps(a, b), _mm_unpacklo_ps(c, d)];
                let high = [_mm_unpackhi_ps(a, b), _mm_unpackhi_ps(c, d)];
                _mm_storeu_ps(to(row, 0, column), _mm_movelh_ps(low[0], low[1]));
                _mm_storeu_ps(to(row, 1, column), _mm_movehl_ps(low[1], low[0]));
                _mm_storeu_ps(to(row, 2, column), _mm_movelh_ps(high[0], high[1]));
                _mm_storeu_ps(to(row, 3, column), _mm_movehl_ps(high[1], high[0]));
            }
        }
    }
    Some(done)
}

#[inline(always)]
fn line<T: Copy>(
    cells: &[Cell<T>],
    mut to: usize,
    mut from: usize,
    steps: [i32; 2],
    len: usize,
) -> Option<()> {
    let run = |at: usize| cells.get(at..)?.get(..len);
    match steps {
        [1, 0] => {
            let value = cells.get(from)?.get();
            run(to)?.iter().for_each(|cell| cell.set(value));
        }
        [1, 1] => {
            for (dst, src) in run(to)?.iter().zip(run(from)?) {
                dst.set(src.get());
            }
        }
        [1, from_step] => {
            for dst in run(to)? {
                dst.set(cells.get(from)?.get());
                from = from.wrapping_add_signed(from_step as isize);
            }
        }
        [to_step, from_step] => {
            for _ in 0..len {
                cells.get(to)?.set(cells.get(from)?.get());
                to = to.wrapping_add_signed(to_step as isize);
                from = from.wrapping_add_signed(from_step as isize);
            }
        }
    }
    Some(())
}
