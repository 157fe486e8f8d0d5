// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The usual depthwise convolution: of images, with the channels innermost. A tile loads the patch
//! of the input that it sees once, where [other pools](super::pool) load a view for each tap.

use super::{
    area, array, bytes,
    operand::{dense, Operand},
    tiling::{Region, Tiling},
    Flow, Work, TILE,
};
use crate::{port::Trap, Host, Memory};
use vnpu_hw::{
    command::{elements, Place, Pool, Product, Shape, Type, RANK},
    tile::{Depthwise, Span, Step, View},
};

/// The most taps.
const TAPS: u64 = 64;
/// The most channels in a tile, so that the weights of all taps fit one area.
const CHANNELS: u32 = 256;
/// The most rows of outputs in a tile. They share rows of the input.
const ROWS: u32 = 4;

/// The extents of the patch that outputs of these `extents` see.
fn patch_of(c: &Pool, extents: &Shape) -> Shape {
    let (mut patch, window) = (*extents, &c.window);
    for (axis, d) in [(1, 3), (2, 4)] {
        let reach = (window.kernel[axis] - 1) * window.dilation[axis] + 1;
        patch[d] = (extents[d] - 1)
            .saturating_mul(window.stride[axis])
            .saturating_add(reach);
    }
    patch
}

/// The tiles of `c`, if it is such a convolution.
pub(super) fn tiling(c: &Pool) -> Option<Tiling> {
    let is_flat = c.window.kernel[0] == 1 && c.window.input[0] == 1 && c.window.pad[0] == 0;
    let is_usual = (c.src.ty, c.weights.ty) == (Type::F32, Type::F32)
        && c.weights.place == Place::Memory
        && c.src.strides[5] == 1
        && c.shape[2] == 1
        && c.shape[5] >= Depthwise::MIN_CHANNELS
        && elements(&c.window.kernel) <= TAPS;
    (is_flat && is_usual).then_some(())?;
    // Even parts, so that the last has enough channels too.
    let channels = c.shape[5].div_ceil(c.shape[5].div_ceil(CHANNELS).max(1));
    let last = c.shape[5].checked_rem(channels)?;
    let tiling = Tiling::new(&c.shape)
        .grow(5..RANK, channels)
        .grow(3..4, ROWS * channels)
        .grow(3..5, TILE);
    let fits = elements(&patch_of(c, &tiling.tile)) <= u64::from(area::B_SIZE / 4);
    (fits && (last == 0 || last >= Depthwise::MIN_CHANNELS)).then_some(tiling)
}

impl<H: Host, M: Memory> Work<'_, '_, '_, H, M> {
    #[inline(never)]
    pub(super) fn depthwise(&mut self, c: &Pool, tiling: &Tiling) -> Result<Flow, Trap> {
        self.next_of(tiling.count(0..RANK), |work, index| {
            let (region, window) = (tiling.region(index), &c.window);
            let (patch, [.., width, channels]) = (work.load_patch(c, &region)?, region.extents);
            let ([_, rows, columns], pitch) = (window.kernel, patch.extents[4] * channels);
            let taps = region.with(3, 0..rows).with(4, 0..columns);
            work.load(&c.weights, &taps, Type::F32, area::Y)?;
            for (index, tap) in (0..TAPS as u32).zip(taps.without(5..RANK).positions()) {
                let down = tap[3] * window.dilation[1] * pitch;
                let offset = down + tap[4] * window.dilation[2] * channels;
                *array(work.scratch, area::Z + 4 * index)? = offset.to_le_bytes();
            }
            let span = |at, len| Span { at, len };
            work.math(Step::Depthwise(Depthwise {
                x: span(area::X, region.len()),
                width,
                channels,
                patch: span(area::B, patch.len()),
                // A stride may be too long only if there is no next row or position.
                strides: [
                    window.stride[1].wrapping_mul(pitch),
                    window.stride[2].wrapping_mul(channels),
                ],
                taps: span(area::Z, rows * columns),
                weights: area::Y,
            }))?;
            let epilogue = Product {
                a: c.src,
                bias: c.bias,
                activation: c.activation,
                ..Product::default()
            };
            work.finish(&epilogue, &region, area::X)?;
            work.store((&c.dst).into(), &region, Type::F32, area::X)
        })
    }

    /// Loads what the outputs of `region` see to [`area::B`], with zeros for padding.
    fn load_patch(&mut self, c: &Pool, region: &Region) -> Result<Region, Trap> {
        let patch = Region::at_origin(patch_of(c, &region.extents));
        let (mut valid, mut view) = (*region, dense(area::B, &patch.extents));
        for (axis, d) in [(1, 3), (2, 4)] {
            let start = i64::from(region.origin[d]) * i64::from(c.window.stride[axis])
                - i64::from(c.window.pad[axis]);
            let within = |i: i64| i.max(0).min(c.window.input[axis].into()) as u32;
            valid = valid.with(
                d,
                within(start)..within(start + i64::from(patch.extents[d])),
            );
            let before = (-start).max(0).min(patch.extents[d].into()) as u32;
            view.at += 4 * before * view.strides[d] as u32;
        }
        if valid.extents != patch.extents {
            bytes(self.scratch, area::B, 4 * patch.len())?.fill(0);
        }
        // In parts that go straight to their places, or else fit the area for staging.
        let input = Operand::from(&c.src);
        let most = TILE / region.extents[5].max(1);
        for row in 0..valid.extents[3] {
            let mut column = 0;
            while column < valid.extents[4] {
                let (y, x) = (valid.origin[3] + row, valid.origin[4] + column);
                let count = most.min(valid.extents[4] - column);
                let part = valid.with(3, y..y + 1).with(4, x..x + count);
                let skipped = row * view.strides[3] as u32 + column * view.strides[4] as u32;
                let at = view.at + 4 * skipped;
                self.load_raw(&input, &part, &View { at, ..view })?;
                column += count;
            }
        }
        Ok(patch)
    }
}
