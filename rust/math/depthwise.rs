// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Depthwise convolution of a patch of the input, with the channels in the lanes of a vector.

use crate::scratch::{split, take};
use vnpu_hw::tile::{Depthwise, Span};

/// The sums of `N` channels of one output. Tap `i` is `taps[i]` elements into `input`, and its
/// weights are row `i` of `weights`.
#[inline(always)]
fn sums<const N: usize>(
    input: &[f32],
    weights: &[f32],
    channels: usize,
    taps: &[u32],
) -> Option<[f32; N]> {
    let (mut sums, mut row) = ([0.0; N], 0usize);
    for &tap in taps {
        let x = input.get(tap as usize..)?.first_chunk::<N>()?;
        let factors = weights.get(row..)?.first_chunk::<N>()?;
        for ((sum, x), factor) in sums.iter_mut().zip(x).zip(factors) {
            *sum += x * factor;
        }
        row = row.wrapping_add(channels);
    }
    Some(sums)
}

/// Does the outputs of one position, `N` channels at a time. The last may be done twice.
#[inline(always)]
fn position<const N: usize>(
    outputs: &mut [f32],
    input: &[f32],
    weights: &[f32],
    taps: &[u32],
) -> Option<()> {
    let channels = outputs.len();
    for first in (0..channels).step_by(N) {
        let first = first.min(channels.checked_sub(N)?);
        *outputs.get_mut(first..)?.first_chunk_mut::<N>()? =
            sums(input.get(first..)?, weights.get(first..)?, channels, taps)?;
    }
    Some(())
}

#[inline(always)]
pub(crate) fn run(scratch: &mut [u8], step: &Depthwise) -> Option<()> {
    let (mut outputs, rest) = split::<f32>(scratch, step.x)?;
    let (patch, taps) = (rest.get::<f32>(step.patch)?, rest.get::<u32>(step.taps)?);
    let weights = rest.get::<f32>(Span {
        at: step.weights,
        len: step.taps.len.checked_mul(step.channels)?,
    })?;
    let mut row = 0usize;
    while let Some(mut line) = take(
        &mut outputs,
        step.width.checked_mul(step.channels)? as usize,
    ) {
        let mut at = row;
        while let Some(outputs) = take(&mut line, step.channels as usize) {
            let input = patch.get(at..)?;
            match outputs.len() {
                32.. => position::<32>(outputs, input, weights, taps),
                _ => {
                    position::<{ Depthwise::MIN_CHANNELS as usize }>(outputs, input, weights, taps)
                }
            }?;
            at = at.wrapping_add(step.strides[1] as usize);
        }
        row = row.wrapping_add(step.strides[0] as usize);
    }
    Some(())
}
