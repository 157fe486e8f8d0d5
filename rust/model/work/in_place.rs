// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Lets a step use a tile's operands where they are in memory, with no copy.
//!
//! That takes an operand whose rows are evenly spaced in contiguous memory, and a host that
//! [lends](vnpu_hw::loan) it. Any other goes through scratch memory, with the same results. Such a
//! step may write memory, so it must come after all else in its tile that can fault.

use super::{compute_with, operand::Operand, tiling::Region, Work};
use crate::{port::Trap, Extent, Host, Memory, Stray};
use vnpu_hw::{
    address::Location,
    command::{Place, RANK},
    tile::{Home, Matrix, Step},
};

/// The most bytes in one loan. Each of its pages is translated, even if the step skips it.
const LONGEST: u32 = 4 << 20;

/// What a step is going to borrow.
pub(super) struct Borrowed {
    extents: [Extent; Extent::MOST],
    count: usize,
}

impl Borrowed {
    pub(super) const NOTHING: Self = Self {
        extents: [Extent {
            at: Location::Local(0),
            len: 0,
            writable: false,
        }; Extent::MOST],
        count: 0,
    };

    fn extents(&self) -> &[Extent] {
        self.extents.get(..self.count).unwrap_or_default()
    }

    /// Adds `new`, unless the step could then read what it has written. A command's output overlaps
    /// no input, but two addresses may be mapped to the same page. Aliases that only an IOMMU makes
    /// are not seen, and spoil only the job's own results.
    fn push(&mut self, new: Extent) -> Option<Home> {
        let starts_in = |a: &Extent, b: &Extent| {
            let distance = a.at.address().wrapping_sub(b.at.address());
            distance < b.len.into() && b.at.offset(distance) == a.at
        };
        let clashes = |old: &Extent| {
            (old.writable || new.writable) && (starts_in(old, &new) || starts_in(&new, old))
        };
        (!self.extents().iter().any(clashes)).then_some(())?;
        *self.extents.get_mut(self.count)? = new;
        self.count += 1;
        Some(Home::Lent(self.count as u32 - 1))
    }
}

/// The elements from each row of `region` to the next, if that is the same throughout.
pub(super) fn row_pitch(operand: &Operand, region: &Region) -> Option<u32> {
    let (mut pitch, mut rows) = (None, 1);
    for d in (0..RANK - 1)
        .rev()
        .filter(|&d| region.extents[d % RANK] > 1)
    {
        let stride = operand.strides[d % RANK];
        let pitch = *pitch.get_or_insert(u32::try_from(stride).ok()?);
        (stride == i64::from(pitch).wrapping_mul(rows)).then_some(())?;
        rows = rows.wrapping_mul(region.extents[d % RANK].into());
    }
    Some(pitch.unwrap_or(0))
}

impl<H: Host, M: Memory> Work<'_, '_, '_, H, M> {
    /// Borrows `region` of an operand of words, whose innermost dimension is dense and whose others
    /// run forwards. The caller counts the bytes.
    #[inline(never)]
    pub(super) fn borrow(
        &mut self,
        borrowed: &mut Borrowed,
        operand: &Operand,
        region: &Region,
        write: bool,
    ) -> Option<Home> {
        let is_dense = operand.strides[5] == 1 || region.extents[5] == 1;
        (is_dense && operand.size() == 4 && operand.place == Place::Memory).then_some(())?;
        let mut words = 1u32;
        for (&extent, &stride) in region.extents.iter().zip(&operand.strides) {
            let steps = i64::from(extent.checked_sub(1)?);
            // What repeats is copied, so that the counters show it once on every host.
            (stride != 0 || steps == 0).then_some(())?;
            words = words.checked_add(stride.checked_mul(steps)?.try_into().ok()?)?;
        }
        (words <= LONGEST / 4).then_some(())?;
        let address = operand.address_of(&region.origin);
        borrowed.push(self.port.extent(address, 4 * words, write)?)
    }

    /// Borrows `region` as a matrix with a row for each run of its innermost dimension.
    pub(super) fn borrow_matrix(
        &mut self,
        borrowed: &mut Borrowed,
        operand: &Operand,
        region: &Region,
        write: bool,
    ) -> Option<Matrix> {
        let pitch = row_pitch(operand, region)?;
        let home = self.borrow(borrowed, operand, region, write)?;
        self.port.count_lent(4 * region.len(), write);
        Some(Matrix { home, pitch })
    }

    /// Does a step that uses what has been `borrowed`.
    pub(super) fn math_with(&mut self, borrowed: &Borrowed, step: &Step) -> Result<(), Trap> {
        let carry = &mut self.progress.carry;
        if borrowed.count == 0 {
            return compute_with(self.host, self.scratch, carry, step, &[]);
        }
        let done = self.port.memory.lend_whole(borrowed.extents(), |lent| {
            compute_with(self.host, self.scratch, carry, step, lent)
        });
        done.ok_or(Stray)?
    }
}
