// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Loads the windows of a convolution as the rows of a matrix, which never exists in memory.

use super::{
    area, array, bytes,
    operand::Operand,
    product::Left,
    tiling::{divide, Region},
    Work,
};
use crate::{port::Trap, Host, Memory};
use vnpu_hw::{
    command::{Conv, Type, RANK},
    slot::Cause,
};

/// The most bytes in a run that takes less time to copy than to find in memory.
const SHORT: u32 = 128;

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

/// The input of a convolution as a plain matrix, if each window is one tap that is never padding.
pub(super) fn pointwise(c: &Conv) -> Option<Operand> {
    let mut input = Operand::from(&c.product.a);
    for (axis, d) in (2..5).enumerate() {
        let plain = (c.window.kernel[axis], c.window.pad[axis], c.spread[axis]) == (1, 0, 1);
        seen(c, axis, c.shape[d].saturating_sub(1), 0).filter(|_| plain)?;
        input.strides[d] *= i64::from(c.window.stride[axis]);
    }
    Some(input)
}

impl<H: Host, M: Memory> Work<'_, '_, '_, H, M> {
    /// Loads `count` runs of `len` bytes that start `hop` apart, with one read into [`area::X`]. They
    /// go to `at`, and `pitch` bytes apart.
    fn load_overlapping(
        &mut self,
        address: u64,
        [count, len]: [u32; 2],
        hop: u32,
        [at, pitch]: [u32; 2],
    ) -> Result<(), Trap> {
        let halves = self.scratch.split_at_mut_checked(at as usize);
        let (before, rows) = halves.ok_or(Cause::BadCommand)?;
        let line = bytes(before, area::X, (count - 1) * hop + len)?;
        self.port.read(address, line)?;
        for run in 0..count {
            bytes(rows, run * pitch, len)?.copy_from_slice(bytes(line, run * hop, len)?);
        }
        Ok(())
    }

    /// Works through the terms in runs that are together in memory, and loads each run for a whole
    /// line of outputs at a time.
    #[inline(never)]
    pub(super) fn load_windows(&mut self, c: &Conv, left: &Left<'_>) -> Result<(), Trap> {
        let (input, [_, height, width]) = (Operand::from(&c.product.a), c.window.kernel);
        let mut zero = Operand::from(&c.product.a_zero);
        zero.ty = Type::U8;
        self.load(zero, &Region::at_origin([1; RANK]), zero.ty, area::Y)?;
        let [padding] = *array(self.scratch, area::Y)?;

        let (size, channels) = (input.size(), i64::from(c.channels));
        let step = if c.channels == 1 {
            input.strides[4]
        } else {
            input.strides[5]
        };
        // Whether a run is a whole line of taps, not just the channels of one.
        let merges =
            c.window.dilation[2] == 1 && c.spread[2] == 1 && input.strides[4] == step * channels;
        let taps = if merges { width } else { 1 };
        let (first_x, count) = (left.rows.origin[4], left.rows.extents[4]);

        let mut k = left.k.start;
        while k < left.k.end {
            let (run, skip) = divide(k.into(), u64::from(taps) * channels as u64);
            let len = (taps * c.channels - skip as u32).min(left.k.end - k);
            let (lines, tap_x) = divide(run * u64::from(taps), width.into());
            let (tap_z, tap_y) = divide(lines, height.into());
            let mut at = left.at + (k - left.k.start) * size;
            for [group, batch, z, y, ..] in left.rows.without(4..RANK).positions() {
                let line = seen(c, 0, z, tap_z as u32).zip(seen(c, 1, y, tap_y as u32));
                let line = line.map(|(z, y)| input.address_of(&[group, batch, z, y, 0, 0]));
                let mut xs = first_x..first_x + count;
                while let Some(x) = xs.next() {
                    // Where the run starts, in elements from the line, and which part of it exists.
                    let (start, real) = if merges {
                        let tap = i64::from(x) * i64::from(c.window.stride[2])
                            - i64::from(c.window.pad[2]);
                        let edge = |x: i64| {
                            (x - tap)
                                .saturating_mul(channels)
                                .saturating_sub(skip as i64)
                                .clamp(0, len.into()) as u32
                        };
                        (
                            tap.wrapping_mul(input.strides[4]),
                            edge(0)..edge(c.window.input[2].into()),
                        )
                    } else {
                        let seen = seen(c, 2, x, tap_x as u32);
                        seen.map_or((0, 0..0), |x| {
                            (i64::from(x).wrapping_mul(input.strides[4]), 0..len)
                        })
                    };
                    let real = if line.is_some() { real } else { 0..0 };
                    let into = bytes(self.scratch, at, len * size)?;
                    if real != (0..len) {
                        into.fill(padding);
                    }
                    let offset =
                        start.wrapping_add(step.wrapping_mul(skip as i64 + i64::from(real.start)));
                    let mut address = line
                        .unwrap_or(0)
                        .wrapping_add_signed(offset.wrapping_mul(size.into()));
                    let hop = c.window.stride[2].saturating_mul(c.channels);
                    if merges && step == 1 && real == (0..len) && hop <= len && len * size <= SHORT
                    {
                        // The later outputs whose runs are whole too come with this one.
                        let tap = i64::from(x) * i64::from(c.window.stride[2])
                            - i64::from(c.window.pad[2]);
                        let spare = (i64::from(c.window.input[2]) - tap).saturating_mul(channels)
                            - skip as i64
                            - i64::from(len);
                        let more = divide(spare as u64, hop.into())
                            .0
                            .min(xs.len() as u64)
                            .min((area::SLOT / SHORT - 1).into())
                            as u32;
                        self.load_overlapping(
                            address,
                            [1 + more, len * size],
                            hop * size,
                            [at, left.pitch * size],
                        )?;
                        (xs.start, at) = (xs.start + more, at + (1 + more) * left.pitch * size);
                        continue;
                    }
                    let into = bytes(into, real.start * size, real.len() as u32 * size)?;
                    if step == 1 {
                        self.port.read(address, into)?;
                    } else {
                        for element in into.chunks_mut(size.max(1) as usize) {
                            self.port.read(address, element)?;
                            address = address.wrapping_add_signed(step * i64::from(size));
                        }
                    }
                    at += left.pitch * size;
                }
            }
            k += len;
        }
        Ok(())
    }
}
