// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The usual depthwise convolution: of images, with the channels innermost. A tile takes the patch
//! of the input that it sees once, where [other pools](super::pool) load a view for each tap.

use super::{
    area,
    epilogue::split_activation,
    in_place::Borrowed,
    operand::{dense, Operand},
    tiling::{divide, Region, Tiling},
    Flow, Resident, Work, TILE,
};
use crate::{port::Trap, Host, Memory};
use vnpu_hw::{
    command::{elements, Place, Pool, Shape, Tensor, Type, RANK},
    tile::{Depthwise, Image, Matrix, Step, View},
};

/// The most taps.
const TAPS: u64 = 64;
/// The most channels in a tile, so that the weights of all taps fit one area.
const CHANNELS: u32 = 256;
/// The rows of outputs that a tile takes before it grows along them, since they share rows of the
/// input. Short rows leave room for more.
const ROWS: u32 = 2;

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

/// The part of the input that the outputs of `region` see, and how much padding comes before it.
fn seen(c: &Pool, region: &Region) -> (Region, [u32; 2]) {
    let (patch, mut seen, mut pad) = (patch_of(c, &region.extents), *region, [0; 2]);
    for (axis, d) in [(1, 3), (2, 4)] {
        let start = i64::from(region.origin[d]) * i64::from(c.window.stride[axis])
            - i64::from(c.window.pad[axis]);
        let within = |i: i64| i.max(0).min(c.window.input[axis].into()) as u32;
        seen = seen.with(d, within(start)..within(start + i64::from(patch[d])));
        pad[axis - 1] = (-start).max(0).min(patch[d].into()) as u32;
    }
    (seen, pad)
}

/// The image of `region` at `at` in scratch memory, with no gaps.
fn dense_image(at: u32, region: &Region) -> Image {
    let [.., lines, positions, channels] = region.extents;
    Image {
        line: Matrix::in_scratch(at, channels),
        pitch: positions * channels,
        extents: [lines, positions],
    }
}

impl<H: Host, M: Memory> Work<'_, '_, '_, H, M> {
    /// Tiles go by image, part of the channels, and then place, so that neighbours share weights.
    #[inline(never)]
    pub(super) fn depthwise(&mut self, c: &Pool, tiling: &Tiling) -> Result<Flow, Trap> {
        let (places, parts) = (tiling.count(2..5), tiling.count(5..RANK));
        self.next_of(tiling.count(0..RANK), |work, index| {
            let (block, place) = divide(index, places);
            let (image, part) = divide(block, parts);
            let region = tiling.region((image * places + place) * parts + part);
            let (planar, window) = (|[_, y, x]: [u32; 3]| [y, x], &c.window);
            let kernel = planar(window.kernel);
            if *work.resident != Resident::Block(block) {
                *work.resident = Resident::Nothing;
                let taps = region.with(3, 0..kernel[0]).with(4, 0..kernel[1]);
                work.load(&c.weights, &taps, Type::F32, area::A)?;
                *work.resident = Resident::Block(block);
            }
            let (mut borrowed, (seen, pad)) = (Borrowed::NOTHING, seen(c, &region));
            let src = match work.borrow_image(&mut borrowed, &c.src, &seen, false) {
                Some(src) => src,
                None => work.load_patch(c, &seen)?,
            };
            let (bounds, function) = split_activation(c.activation);
            let lent = match (function, c.dst.ty) {
                (None, Type::F32) => work.borrow_image(&mut borrowed, &c.dst, &region, true),
                _ => None,
            };
            let tensors = [&Tensor::ABSENT, &c.bias, &Tensor::ABSENT];
            let step = Step::Depthwise(Depthwise {
                dst: lent.unwrap_or(dense_image(area::X, &region)),
                src,
                channels: region.extents[5],
                kernel,
                stride: planar(window.stride),
                dilation: planar(window.dilation),
                pad,
                weights: area::A,
                epilogue: work.load_epilogue(&mut borrowed, tensors, bounds, &region)?,
            });
            work.math_with(&borrowed, &step)?;
            match lent {
                Some(_) => Ok(()),
                None => work.store_results(&c.dst, &region, Type::F32, function),
            }
        })
    }

    fn borrow_image(
        &mut self,
        borrowed: &mut Borrowed,
        tensor: &Tensor,
        region: &Region,
        write: bool,
    ) -> Option<Image> {
        let home = self.borrow(borrowed, &tensor.into(), region, write)?;
        self.port.count_lent(4 * region.len(), write);
        // A stride can be negative only if it is never taken.
        let [.., line, position, _] = tensor.strides.map(|stride| stride.max(0) as u32);
        Some(Image {
            line: Matrix {
                home,
                pitch: position,
            },
            pitch: line,
            extents: [region.extents[3], region.extents[4]],
        })
    }

    /// Loads the part of the input that is `seen` to [`area::B`].
    fn load_patch(&mut self, c: &Pool, seen: &Region) -> Result<Image, Trap> {
        let view = dense(area::B, &seen.extents);
        // In parts that go straight to their places, or else fit the area for staging.
        let input = Operand::from(&c.src);
        let most = TILE / seen.extents[5].max(1);
        for row in 0..seen.extents[3] {
            let mut column = 0;
            while column < seen.extents[4] {
                let (y, x) = (seen.origin[3] + row, seen.origin[4] + column);
                let count = most.min(seen.extents[4] - column);
                let part = seen.with(3, y..y + 1).with(4, x..x + count);
                let skipped = row * view.strides[3] as u32 + column * view.strides[4] as u32;
                let at = view.at + 4 * skipped;
                self.load_raw(&input, &part, &View { at, ..view })?;
                column += count;
            }
        }
        Ok(dense_image(area::B, seen))
    }
}
