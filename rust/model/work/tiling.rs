// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Cuts a shape into numbered boxes. A dimension is taken modulo the rank, so that none can panic.

use core::ops::Range;
use vnpu_hw::command::{Shape, RANK};

/// The quotient and remainder by a count that is never 0, in a form that cannot panic.
#[inline]
pub(super) fn divide(value: u64, count: u64) -> (u64, u64) {
    (value / count.max(1), value % count.max(1))
}

/// A box within a shape, small enough for scratch memory.
#[derive(Clone, Copy)]
pub(super) struct Region {
    pub(super) origin: Shape,
    pub(super) extents: Shape,
}

impl Region {
    pub(super) fn at_origin(extents: Shape) -> Self {
        Self {
            origin: [0; RANK],
            extents,
        }
    }

    pub(super) fn len(&self) -> u32 {
        self.extents.iter().product()
    }

    /// The region with only its first elements along `dims`.
    pub(super) fn without(mut self, dims: Range<usize>) -> Self {
        dims.for_each(|d| self.extents[d % RANK] = 1);
        self
    }

    /// The region with `range` along `dim`.
    pub(super) fn with(mut self, dim: usize, range: Range<u32>) -> Self {
        let dim = dim % RANK;
        (self.origin[dim], self.extents[dim]) = (range.start, range.end - range.start);
        self
    }

    /// The position of each element, in row-major order.
    pub(super) fn positions(self) -> impl Iterator<Item = Shape> {
        let mut next = self.origin;
        (0..self.len()).map(move |_| {
            let position = next;
            for d in (0..RANK).rev() {
                next[d] += 1;
                if next[d] - self.origin[d] < self.extents[d] {
                    break;
                }
                next[d] = self.origin[d];
            }
            position
        })
    }
}

pub(super) struct Tiling {
    shape: Shape,
    pub(super) tile: Shape,
}

impl Tiling {
    /// Tiles of one element.
    pub(super) fn new(shape: &Shape) -> Self {
        Self {
            shape: *shape,
            tile: [1; RANK],
        }
    }

    /// Grows the tiles along `dims`, innermost first, to at most `budget` elements.
    pub(super) fn grow(mut self, dims: Range<usize>, budget: u32) -> Self {
        for d in dims.rev().map(|d| d % RANK) {
            let others = self.tile.iter().product::<u32>() / self.tile[d].max(1);
            let room = budget.checked_div(others).unwrap_or(budget);
            self.tile[d] = self.shape[d].min(room).max(self.tile[d]);
        }
        self
    }

    /// How many tiles there are along `dims`.
    pub(super) fn count(&self, dims: Range<usize>) -> u64 {
        dims.fold(1, |count, d| count.saturating_mul(self.along(d)))
    }

    fn along(&self, dim: usize) -> u64 {
        let dim = dim % RANK;
        self.shape[dim].div_ceil(self.tile[dim].max(1)).into()
    }

    /// Tile `index`, in row-major order. There must be at least one tile.
    pub(super) fn region(&self, mut index: u64) -> Region {
        let mut region = Region::at_origin(self.shape);
        for d in (0..RANK).rev().map(|d| d % RANK) {
            if self.tile[d] >= self.shape[d] {
                continue;
            }
            let step;
            (index, step) = divide(index, self.along(d));
            region.origin[d] = step as u32 * self.tile[d];
            region.extents[d] = self.tile[d].min(self.shape[d] - region.origin[d]);
        }
        region
    }
}
