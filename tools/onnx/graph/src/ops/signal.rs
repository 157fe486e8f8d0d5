// SPDX-License-Identifier: MIT

//! The short-time Fourier transform, as a product by a table, and its windows.

use std::f64::consts::TAU;

use vnpu_hw::command::{BinaryOp, Type, UnaryOp};

use super::Call;
use crate::builder::Builder;
use crate::error::ensure;
use crate::product::Tail;
use crate::tensor::{extents, Tensor};
use crate::Result;

/// The longest frame. The table grows with its square, and takes 64 MiB for a real signal here. It
/// is odd, since that gives as many bins as 4096 does, and a model may show only those.
pub(super) const MAX_FRAME: usize = 4097;

pub(super) fn window(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let length = extents(&[b.integer(n.tensor(0)?)?])?[0];
    let [constant, first, second]: [f32; 3] = match n.operator.as_str() {
        "HannWindow" => [0.5, -0.5, 0.0],
        "HammingWindow" => [25.0 / 46.0, -21.0 / 46.0, 0.0],
        _ => [0.42, -0.5, 0.08],
    };
    let period = length as f64 - f64::from(n.int("periodic", 1) == 0);
    let (steps, mut sum) = (b.iota(length)?, Tensor::float(constant));
    for (turns, factor) in [(1.0, first), (2.0, second)] {
        let angles = b
            .from(&steps)
            .with(BinaryOp::Mul, (turns * TAU / period) as f32);
        let cosines = angles.then(UnaryOp::Cos);
        sum = cosines
            .with(BinaryOp::Mul, factor)
            .with(BinaryOp::Add, sum)
            .end()?;
    }
    Ok(sum)
}

/// The matrix that takes a frame of `length` samples, each of 1 or 2 `parts`, to `bins` complex
/// ones.
fn transform(length: usize, parts: usize, bins: usize) -> Result<Tensor> {
    let turn = |step| (-TAU * step as f64 / length as f64).sin_cos();
    let turns: &Vec<(f64, f64)> = &(0..length).map(turn).collect();
    let entries = (0..length * parts).flat_map(|row| {
        (0..bins).flat_map(move |bin| match turns[row / parts * bin % length] {
            (sine, cosine) if row % parts == 0 => [cosine, sine],
            (sine, cosine) => [-sine, cosine],
        })
    });
    Tensor::from_floats(&[length * parts, 2 * bins], entries.map(|it| it as f32))
}

pub(super) fn short_time(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let signal = n.ranked(0, 2)?;
    let signal = signal.trailing(usize::from(signal.rank() == 2));
    let step = extents(&[b.integer(n.tensor(1)?)?])?[0];
    let length = match n.optional(3) {
        Some(length) => extents(&[b.integer(length)?])?[0],
        None => n.optional(2).map_or(signal.shape[1], Tensor::count),
    };
    let [batch, samples, parts] = [0, 1, 2].map(|d| signal.shape[d]);
    ensure!(
        signal.rank() == 3 && matches!(parts, 1 | 2) && step > 0 && (1..=samples).contains(&length),
        "cannot cut frames of {length}, {step} apart, from a signal of shape {:?}",
        signal.shape
    );
    ensure!(
        length <= MAX_FRAME,
        "a frame has at most {MAX_FRAME} samples"
    );
    let count = (samples - length) / step + 1;
    let mut frames = signal.narrow(1, 0, length).insert(1, count);
    frames.strides[1] = signal.strides[1] * step as isize;
    if let Some(window) = n.optional(2) {
        let window = b.reshape(window, &[length, 1])?;
        let window = b.cast(&window, Type::F32)?;
        frames = b.binary(BinaryOp::Mul, &frames, &window)?;
    }
    let frames = b.reshape(&frames, &[batch, count, length * parts])?;
    let bins = match n.int("onesided", 1) {
        0 => length,
        _ => length / 2 + 1,
    };
    let key = [length, parts, bins].map(|it| it as i64).into();
    let table = b.once(("Fourier", key), |_| transform(length, parts, bins))?;
    let spectra = b.matmul((&frames).into(), (&table).into(), &mut Tail::new())?;
    spectra.split_axis(2, bins)
}
