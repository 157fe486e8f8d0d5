// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Depthwise convolution, with the channels in the lanes of a vector.
//!
//! Loads set its pace, so neighbouring outputs share each load of weights. Those whose windows
//! reach past either end of a line are done one at a time.

use crate::{
    matrix::{Cursor, Finisher, Reach},
    vector::{prefetch, Vector},
};
use vnpu_hw::tile::{Depthwise, Image, Matrix};

/// The outputs that share their loads of weights.
const GROUP: usize = 4;
/// How many positions ahead the outputs are prefetched, so that stores do not wait for memory.
const AHEAD: usize = 8;

/// What a tap on padding reads. Its product must be taken, since a weight may be infinite.
static ZEROS: [u32; 64] = [0; 64];

/// A step whose memory has been found.
///
/// # Invariants
///
/// Each cursor is the start of all that `step` says it has, and `dst` may be written.
struct Job {
    step: Depthwise,
    dst: Cursor,
    src: Cursor,
    weights: Cursor,
    finisher: Finisher,
}

/// The first line of `image`, if all of its lines are within reach.
#[inline(always)]
fn find(reach: Reach<'_>, image: &Image, channels: u32, write: bool) -> Option<Cursor> {
    let [lines, positions] = image.extents;
    let last = positions.saturating_sub(1).checked_mul(image.line.pitch)?;
    let all = Matrix {
        pitch: image.pitch,
        ..image.line
    };
    Some(Cursor {
        word: reach
            .find(all, [lines, last.checked_add(channels)?], write)?
            .word,
        pitch: image.line.pitch as usize,
    })
}

impl Job {
    #[inline(always)]
    fn new(reach: Reach<'_>, step: &Depthwise) -> Option<Self> {
        let ([lines, width], channels) = (step.dst.extents, step.channels);
        let taps = step.kernel[0].checked_mul(step.kernel[1])?;
        let weights = Matrix::in_scratch(step.weights, channels);
        Some(Self {
            step: *step,
            dst: find(reach, &step.dst, channels, true)?,
            src: find(reach, &step.src, channels, false)?,
            weights: reach.find(weights, [taps, channels], false)?,
            finisher: Finisher::new(reach, &step.epilogue, [lines.checked_mul(width)?, channels])?,
        })
    }

    /// Does `N` vectors of channels for `R` outputs of line `y`, from position `x` on. Along the
    /// line, each tap must be padding for all of them or for none.
    ///
    /// # Safety
    ///
    /// The processor has the instructions of `V`, and the step has those outputs.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn outputs<V: Vector, const R: usize, const N: usize>(
        &self,
        [y, x]: [usize; 2],
        channel: usize,
    ) {
        const { assert!(N * V::LANES <= 64) };
        let step = &self.step;
        let wide = |[lines, positions]: [u32; 2]| (lines as usize, positions as usize);
        let (stride, dilation, pad) = (wide(step.stride), wide(step.dilation), wide(step.pad));
        let (height, width) = wide(step.src.extents);
        // The positions of the input that leave room for the taps of the other outputs.
        let room = width.saturating_sub(stride.1.wrapping_mul(const { R - 1 }));
        let padding = Cursor {
            word: ZEROS.as_ptr().cast_mut(),
            pitch: 0,
        };
        let mut weights = self.weights.moved(0, channel);
        // SAFETY: A tap reads `src` only within its extents, and otherwise `ZEROS`, which has `N`
        // vectors. There is a row of weights for each tap. The caller vouches for the rest.
        unsafe {
            let mut sums = [[V::splat(&0); N]; R];
            // A place before the input wraps, and so counts as one after it.
            let mut line = y.wrapping_mul(stride.0).wrapping_sub(pad.0);
            for _ in 0..step.kernel[0] {
                let room = if line < height { room } else { 0 };
                let skipped = line.wrapping_mul(step.src.pitch as usize);
                let input = self.src.moved(0, skipped.wrapping_add(channel));
                let mut position = x.wrapping_mul(stride.1).wrapping_sub(pad.1);
                for _ in 0..step.kernel[1] {
                    let taps = match position < room {
                        true => Cursor {
                            word: input.moved(position, 0).word,
                            pitch: input.pitch.wrapping_mul(stride.1),
                        },
                        false => padding,
                    };
                    for n in 0..N {
                        let column = n.wrapping_mul(V::LANES);
                        let factors = V::load(weights.moved(0, column).word);
                        for r in 0..R {
                            let seen = V::load(taps.moved(r, column).word);
                            sums[r][n] = sums[r][n].add(seen.mul(factors));
                        }
                    }
                    (weights, position) = (weights.moved(1, 0), position.wrapping_add(dilation.1));
                }
                line = line.wrapping_add(dilation.0);
            }
            let skipped = y.wrapping_mul(step.dst.pitch as usize);
            let dst = self.dst.moved(x, skipped.wrapping_add(channel));
            if R == GROUP {
                for r in AHEAD..AHEAD + GROUP {
                    prefetch(dst.moved(r, 0).word.addr());
                }
            }
            let row = y.wrapping_mul(step.dst.extents[1] as usize).wrapping_add(x);
            self.finisher.store(sums, [row, channel], dst);
        }
    }

    /// Does all channels of those outputs. The last few may be done twice.
    ///
    /// # Safety
    ///
    /// As for [`Job::outputs`].
    #[inline(always)]
    unsafe fn channels<V: Vector, const R: usize, const N: usize>(
        &self,
        first: [usize; 2],
    ) -> Option<()> {
        let (channels, width) = (self.step.channels as usize, const { N * V::LANES });
        let (last, mut channel) = (channels.checked_sub(width)?, 0);
        while channel < channels {
            // SAFETY: `width` channels are left, and the caller vouches for the rest.
            unsafe { self.outputs::<V, R, N>(first, channel.min(last)) };
            channel = channel.wrapping_add(width);
        }
        Some(())
    }

    /// Does all outputs: groups with `SHARED` vectors at a time, and single ones with `ALONE`.
    ///
    /// # Safety
    ///
    /// The processor has the instructions of `V`.
    #[inline(always)]
    unsafe fn all<V: Vector, const SHARED: usize, const ALONE: usize>(&self) -> Option<()> {
        let (step, [lines, width]) = (&self.step, self.step.dst.extents);
        // The positions whose windows lie within a line of the input.
        let stride = step.stride[1].max(1);
        let reach = step.kernel[1]
            .checked_sub(1)?
            .checked_mul(step.dilation[1])?;
        let room = step.src.extents[1]
            .checked_add(step.pad[1])?
            .saturating_sub(reach);
        let inner =
            step.pad[1].div_ceil(stride) as usize..room.div_ceil(stride).min(width) as usize;
        let has_groups = inner.end.saturating_sub(inner.start) >= GROUP;
        for y in 0..lines as usize {
            let mut x = 0;
            while x < width as usize {
                if has_groups && inner.contains(&x) {
                    // The last group may repeat outputs of the one before.
                    x = x.min(inner.end.wrapping_sub(GROUP));
                    // SAFETY: The group ends within the line, and the caller vouches for `V`.
                    unsafe { self.channels::<V, GROUP, SHARED>([y, x]) }?;
                    x = x.wrapping_add(GROUP);
                } else {
                    // SAFETY: As above.
                    unsafe { self.channels::<V, 1, ALONE>([y, x]) }?;
                    x = x.wrapping_add(1);
                }
            }
        }
        Some(())
    }
}

/// # Safety
///
/// The processor has the instructions of `V` and of `Narrow`.
#[inline(always)]
pub(crate) unsafe fn run<V: Vector, Narrow: Vector>(
    reach: Reach<'_>,
    step: &Depthwise,
) -> Option<()> {
    const { assert!(Narrow::LANES <= Depthwise::MIN_CHANNELS as usize) };
    let job = Job::new(reach, step)?;
    // SAFETY: The caller vouches for both vectors.
    unsafe {
        match step.channels as usize >= const { 4 * V::LANES } {
            true => job.all::<V, 2, 4>(),
            false => job.all::<Narrow, 1, 1>(),
        }
    }
}
