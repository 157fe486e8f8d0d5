// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Loads the windows of a convolution as the rows of a matrix, which never exists in memory.

use super::{
    area, bytes,
    operand::Operand,
    product::Left,
    tiling::{divide, Region},
    Work,
};
use crate::{port::Trap, Host, Memory};
use vnpu_hw::command::{Conv, Type, RANK};

/// The input element that `tap` of `output` sees along `axis`, unless it is padding.
#[inline]
fn seen(c: &Conv, axis: usize, output: u32, tap: u32) -> Option<u32> {
    let reach = u64::from(output) * u64::from(c.window.stride[axis])
        + u64::from(tap) * u64::from(c.window.dilation[axis]);
    let mut position = reach.checked_add_signed(-i64::from(c.window.pad[axis]))?;
    if let spread @ 2.. = u64::from(c.spread[axis]) {
        position = (position % spread == 0).then_some(position / spread)?;
    }
    u32::try_from(position)
        .ok()
        .filter(|&position| position < c.window.input[axis])
}

impl<H: Host, M: Memory> Work<'_, '_, '_, H, M> {
    #[inline(never)]
    pub(super) fn load_windows(&mut self, c: &Conv, left: &Left<'_>) -> Result<(), Trap> {
        if left.k.is_empty() {
            return Ok(());
        }
        let (input, [_, height, width]) = (Operand::from(&c.product.a), c.window.kernel);
        let mut zero = Operand::from(&c.product.a_zero);
        zero.ty = Type::U8;
        self.load(zero, &Region::at_origin([1; RANK]), zero.ty, area::Y)?;
        let padding = bytes(self.scratch, area::Y, 1)?[0];

        let size = input.size();
        let contiguous = input.strides[5] == 1 || c.channels == 1;
        // Whether the channels of one tap are followed in memory by those of the next.
        let merges = contiguous
            && c.window.dilation[2] == 1
            && c.spread[2] == 1
            && input.strides[4] == c.channels.into();
        let (taps, first_channel) = divide(left.k.start.into(), c.channels.into());
        let (lines, column) = divide(taps, width.into());
        let (plane, line) = divide(lines, height.into());
        let first = [plane as u32, line as u32, column as u32];

        for (row, [group, batch, z, y, x, _]) in (0..).zip(left.rows.positions()) {
            let (mut tap, mut channel, mut k) = (first, first_channel as u32, left.k.start);
            while k < left.k.end {
                let seen_at = |axis: usize| seen(c, axis, [z, y, x][axis], tap[axis]);
                let source =
                    (|| Some([group, batch, seen_at(0)?, seen_at(1)?, seen_at(2)?, channel]))();
                let taps = match source {
                    Some(source) if merges => (width - tap[2]).min(c.window.input[2] - source[4]),
                    _ => 1,
                };
                let len = (taps * c.channels - channel).min(left.k.end - k);
                let into = bytes(
                    self.scratch,
                    left.at + (row * left.pitch + (k - left.k.start)) * size,
                    len * size,
                )?;
                match source.map(|source| input.address_of(&source)) {
                    None => into.fill(padding),
                    Some(address) if contiguous => self.port.read(address, into)?,
                    Some(mut address) => {
                        for element in into.chunks_exact_mut(size as usize) {
                            self.port.read(address, element)?;
                            address =
                                address.wrapping_add_signed(input.strides[5] * i64::from(size));
                        }
                    }
                }
                (k, channel, tap[2]) = (k + len, 0, tap[2] + taps);
                if tap[2] == width {
                    tap = if tap[1] + 1 == height {
                        [tap[0] + 1, 0, 0]
                    } else {
                        [tap[0], tap[1] + 1, 0]
                    };
                }
            }
        }
        Ok(())
    }
}
