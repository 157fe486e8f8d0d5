// SPDX-License-Identifier: MIT

//! Boxes of bytes in pitched arrays, and the commands that copy and fill them.

use crate::command::{Command, Convert, CopyBytes, Fill, Tensor, Type};

/// The size of a box: bytes in a row, rows in a slice, and slices.
pub type Region = [usize; 3];

/// Where a box lies in an array whose rows and slices may be padded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pitched {
    /// The address of the box's first byte.
    pub address: u64,
    /// Bytes from one row to the next, and from one slice to the next.
    pub pitches: [usize; 2],
}

impl Pitched {
    /// A box at `address` with no padding.
    pub fn packed(address: u64, [width, rows, _]: Region) -> Self {
        let pitches = [width, width.saturating_mul(rows)];
        Self { address, pitches }
    }

    /// How many bytes come before byte `x` of row `y` of slice `z`, unless that overflows.
    pub fn offset(&self, [x, y, z]: Region) -> Option<usize> {
        let [row, slice] = self.pitches;
        x.checked_add(y.checked_mul(row)?)?
            .checked_add(z.checked_mul(slice)?)
    }

    /// Bytes from the first of `region` to past its last. `None` if it has no row, or overflows.
    pub fn extent(&self, [width, rows, slices]: Region) -> Option<usize> {
        self.offset([width, rows.checked_sub(1)?, slices.checked_sub(1)?])
    }

    /// Whether the bytes of `region` follow each other with no gap.
    pub fn is_packed(&self, region: Region) -> bool {
        self.extent(region) == region.into_iter().try_fold(1, usize::checked_mul)
    }

    /// The offset of each row of `region`, in order.
    pub fn rows(&self, [_, rows, slices]: Region) -> impl Iterator<Item = usize> {
        let [row, slice] = self.pitches;
        (0..slices).flat_map(move |z| (0..rows).map(move |y| z * slice + y * row))
    }

    /// The commands that copy `region` from `source` to here.
    pub fn copy_from(&self, source: &Self, region: Region) -> Vec<Command> {
        let copy = |to: usize, from: usize, size: usize| {
            Command::from(CopyBytes {
                dst: self.address + to as u64,
                src: source.address + from as u64,
                size: size as u64,
            })
        };
        if self == source {
            return Vec::new();
        } else if self.is_packed(region) && source.is_packed(region) {
            return vec![copy(0, 0, region.iter().product())];
        }
        let strided = source.bytes().and_then(|it| self.convert(it, region));
        strided.unwrap_or_else(|| {
            let rows = self.rows(region).zip(source.rows(region));
            rows.map(|(to, from)| copy(to, from, region[0])).collect()
        })
    }

    /// The commands that fill each row of `region` with `pattern`, as [`Fill`] does. The length of
    /// a row is a multiple of the pattern's period.
    pub fn fill(&self, pattern: u64, region: Region) -> Vec<Command> {
        let fill = |at: usize, size: usize| {
            Command::from(Fill {
                dst: self.address + at as u64,
                size: size as u64,
                pattern,
            })
        };
        match self.is_packed(region) {
            true => vec![fill(0, region.iter().product())],
            false => self.rows(region).map(|at| fill(at, region[0])).collect(),
        }
    }

    /// The array as a tensor of bytes, if its pitches fit a tensor's strides.
    fn bytes(&self) -> Option<Tensor> {
        let [row, slice] = self.pitches.map(|pitch| i32::try_from(pitch).ok());
        let strides = [0, 0, 0, slice?, row?, 1];
        Some(Tensor::strided(self.address, Type::U8, strides))
    }

    /// One command that copies `region` from `src`, if it fits a tensor's shape.
    fn convert(&self, src: Tensor, region: Region) -> Option<Vec<Command>> {
        let [width, rows, slices] = region.map(|count| u32::try_from(count).ok());
        let (shape, dst) = ([1, 1, 1, slices?, rows?, width?], self.bytes()?);
        Some(vec![Convert { shape, dst, src }.into()])
    }
}
