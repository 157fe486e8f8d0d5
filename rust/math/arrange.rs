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
        for row in 0..rows {
            let (to, from) = (along(to, dst, 4, row)?, along(from, src, 4, row)?);
            let steps = [dst.strides[RANK - 1], src.strides[RANK - 1]];
            line(cells, to, from, steps, columns as usize)?;
        }
    }
    Some(())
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
