// SPDX-License-Identifier: MIT

//! Resizing, one axis at a time. Lowering works out where each output looks and with what
//! weights, and the device gathers and sums.

use vnpu_hw::command::{BinaryOp, TernaryOp, Type};

use super::index::take;
use super::{distinct_axes, Call};
use crate::builder::{Builder, MAX_ELEMENTS};
use crate::error::{ensure, fail};
use crate::tensor::{count, extents, Tensor};
use crate::{room_for, Result};

/// What is done to one axis.
struct Axis {
    index: usize,
    input: usize,
    output: usize,
    scale: f32,
    region: [f32; 2],
}

/// Opset 10 and `Upsample` have no attributes but the mode, and take the scales as input 1.
fn is_old(n: &Call) -> bool {
    n.version < 11
}

fn axes(b: &mut Builder, n: &Call, x: &Tensor) -> Result<Vec<Axis>> {
    let indices = match n.ints("axes") {
        Some(axes) => distinct_axes(axes, x.rank())?,
        None => (0..x.rank()).collect(),
    };
    let given = |index| n.optional(index).filter(|t| t.count() > 0);
    let inputs: Vec<f32> = indices.iter().map(|&d| x.shape[d] as f32).collect();
    let (scales, outputs): (Vec<f32>, Vec<usize>) = if let Some(sizes) = given(3) {
        let sizes = extents(&b.integers(sizes)?)?;
        ensure!(
            sizes.len() == inputs.len(),
            "{sizes:?} are not sizes for {} axes",
            inputs.len()
        );
        let scales = sizes
            .iter()
            .zip(&inputs)
            .map(|(&size, &input)| match input {
                0.0 => 1.0,
                _ => size as f32 / input,
            });
        let common = match n.text("keep_aspect_ratio_policy", "stretch") {
            "not_larger" => scales.clone().reduce(f32::min),
            "not_smaller" => scales.clone().reduce(f32::max),
            _ => None,
        };
        match common {
            Some(scale) => inputs
                .iter()
                .map(|input| (scale, (scale * input).round() as usize))
                .unzip(),
            None => (scales.collect(), sizes.clone()),
        }
    } else {
        let scales = match given(if is_old(n) { 1 } else { 2 }) {
            Some(scales) => b.floats(scales)?,
            None => n.floats("scales").unwrap_or_default().to_vec(),
        };
        let valid = scales.len() == inputs.len() && scales.iter().all(|&scale| scale > 0.0);
        ensure!(valid, "{scales:?} are not scales for {} axes", inputs.len());
        let output = |(&scale, &d): (&f32, &usize)| match scale {
            1.0 => x.shape[d],
            _ => (scale * x.shape[d] as f32) as usize,
        };
        let outputs = scales.iter().zip(&indices).map(output).collect();
        (scales, outputs)
    };
    let mut region = [vec![0.0; indices.len()], vec![1.0; indices.len()]].concat();
    if let (Some(given), "tf_crop_and_resize") = (given(1), transformation(n)) {
        region = b.floats(given)?;
        ensure!(
            region.len() == 2 * indices.len(),
            "{region:?} is not a region of {} axes",
            indices.len()
        );
    }
    let axis = |(i, &index): (usize, &usize)| Axis {
        index,
        input: x.shape[index],
        output: outputs[i],
        scale: scales[i],
        region: [region[i], region[indices.len() + i]],
    };
    Ok(indices.iter().enumerate().map(axis).collect())
}

fn transformation<'a>(n: &'a Call) -> &'a str {
    n.text(
        "coordinate_transformation_mode",
        if is_old(n) {
            "asymmetric"
        } else {
            "half_pixel"
        },
    )
}

/// Where each output of `axis` lies in the input.
fn positions(n: &Call, axis: &Axis) -> Result<Vec<f32>> {
    let Axis {
        scale,
        region: [low, high],
        ..
    } = *axis;
    let (input, output, single) = (axis.input as f32, axis.output as f32, axis.output == 1);
    let position = |x: f32| {
        Ok(match transformation(n) {
            "asymmetric" => x / scale,
            "align_corners" | "pytorch_half_pixel" if single => 0.0,
            "align_corners" => x * (input - 1.0) / (output - 1.0),
            "half_pixel" | "pytorch_half_pixel" => (x + 0.5) / scale - 0.5,
            "half_pixel_symmetric" => {
                let offset = input / 2.0 * (1.0 - output / (scale * input));
                (f64::from(offset) + (f64::from(x) + 0.5) / f64::from(scale) - 0.5) as f32
            }
            "tf_half_pixel_for_nn" => (x + 0.5) / scale,
            "tf_crop_and_resize" if single => 0.5 * (low + high) * (input - 1.0),
            "tf_crop_and_resize" => {
                low * (input - 1.0) + x * (high - low) * (input - 1.0) / (output - 1.0)
            }
            other => fail!("the transformation {other:?} is unknown"),
        })
    };
    let mut positions = room_for(axis.output)?;
    for x in 0..axis.output {
        positions.push(position(x as f32)?);
    }
    Ok(positions)
}

/// Picks the inputs at `sources` along `axis`, keeping the order of `x` in memory.
fn pick(
    b: &mut Builder,
    x: &Tensor,
    axis: &Axis,
    sources: impl Iterator<Item = f32>,
) -> Result<Tensor> {
    let sources = sources.map(|source| (source as i64).clamp(0, axis.input as i64 - 1));
    let indices = Tensor::table(Type::I32, &[axis.output], sources)?;
    let order = x.memory_order();
    let place = order
        .iter()
        .position(|&d| d == axis.index)
        .unwrap_or_default();
    Ok(take(b, &x.permute(&order), place, &indices)?.unpermute(&order))
}

fn nearest(
    b: &mut Builder,
    n: &Call,
    x: &Tensor,
    axis: &Axis,
    positions: &[f32],
) -> Result<Tensor> {
    // The CPU provider allows this much for the rounding of a position that should be a tie.
    fn is_tie(at: f32) -> bool {
        (at - at.floor() - 0.5).abs() <= 1e-6
    }
    let old = if axis.scale < 1.0 { "ceil" } else { "floor" };
    let round: fn(f32) -> f32 = match n.text(
        "nearest_mode",
        if is_old(n) { old } else { "round_prefer_floor" },
    ) {
        "round_prefer_floor" => |at| if is_tie(at) { at.floor() } else { at.round() },
        "round_prefer_ceil" => |at| if is_tie(at) { at.ceil() } else { at.round() },
        "floor" => f32::floor,
        "ceil" => f32::ceil,
        other => fail!("the rounding {other:?} is unknown"),
    };
    pick(b, x, axis, positions.iter().copied().map(round))
}

fn interpolate(
    b: &mut Builder,
    n: &Call,
    x: &Tensor,
    axis: &Axis,
    positions: &[f32],
) -> Result<Tensor> {
    let (cubic, a) = (
        n.text("mode", "") == "cubic",
        n.float("cubic_coeff_a", -0.75),
    );
    let filter = |d: f32| match d.abs() {
        d if !cubic => (1.0 - d).max(0.0),
        d if d <= 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
        d if d < 2.0 => ((a * d - 5.0 * a) * d + 8.0 * a) * d - 4.0 * a,
        _ => 0.0,
    };
    // Antialiasing widens the filter as the image shrinks.
    let shrink = if n.flag("antialias") {
        axis.scale.min(1.0)
    } else {
        1.0
    };
    let reach = (if cubic { 2.0 } else { 1.0 } / shrink).ceil() as i32;
    let (taps, exclude) = (1 - reach..=reach, n.flag("exclude_outside"));
    let source = |at: f32, tap: i32| at.floor() + tap as f32;
    let weight = |at: f32, tap: i32| match source(at, tap) {
        source if exclude && !(0.0..axis.input as f32).contains(&source) => 0.0,
        source => filter((source - at) * shrink),
    };
    let total = |&at: &f32| taps.clone().map(|tap| weight(at, tap)).sum::<f32>();
    let mut totals: Vec<f32> = room_for(positions.len())?;
    totals.extend(positions.iter().map(total));
    let mut sum = Tensor::float(0.0);
    for tap in taps {
        let picked = pick(b, x, axis, positions.iter().map(|&at| source(at, tap)))?;
        let weights = positions
            .iter()
            .zip(&totals)
            .map(|(&at, total)| weight(at, tap) / total);
        let weights =
            Tensor::from_floats(&[axis.output], weights)?.trailing(x.rank() - axis.index - 1);
        sum = b.ternary(TernaryOp::MulAdd, Type::F32, [&picked, &weights, &sum])?;
    }
    Ok(sum)
}

pub(super) fn resize(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let mut x = n.tensor(0)?.clone();
    let mut outside = None;
    let (mut axes, mut shape) = (axes(b, n, &x)?, x.shape.clone());
    axes.iter().for_each(|axis| shape[axis.index] = axis.output);
    ensure!(
        count(&shape) <= MAX_ELEMENTS,
        "a tensor of shape {shape:?} has more than {MAX_ELEMENTS} elements"
    );
    if count(&shape) == 0 {
        return Ok(Tensor::filled(x.ty, &shape, 0));
    }
    // The CPU provider copies an input whose shape stays, whatever the scales are.
    if shape == x.shape {
        return Ok(x);
    }
    // With those that shrink first, no step is larger than both the input and the output.
    axes.sort_by_key(|axis| axis.output > axis.input);
    for axis in axes {
        // It also leaves such an axis alone, whatever the region is.
        if axis.output == axis.input && axis.scale == 1.0 {
            continue;
        }
        let Axis { input, output, .. } = axis;
        ensure!(input > 0, "cannot resize 0 elements to {output}");
        let positions = positions(n, &axis)?;
        x = match n.text("mode", "nearest") {
            _ if output == input && n.flag("antialias") => x,
            "nearest" => nearest(b, n, &x, &axis, &positions)?,
            _ => interpolate(b, n, &x, &axis, &positions)?,
        };
        if transformation(n) == "tf_crop_and_resize" {
            let flags = positions
                .iter()
                .map(|at| i64::from(!(0.0..=input as f32 - 1.0).contains(at)));
            let flags =
                Tensor::table(Type::Bool, &[output], flags)?.trailing(x.rank() - axis.index - 1);
            outside = Some(b.binary(BinaryOp::Or, outside.as_ref().unwrap_or(&flags), &flags)?);
        }
    }
    let Some(outside) = outside else {
        return Ok(x);
    };
    let filler = b.cast(&Tensor::float(n.float("extrapolation_value", 0.0)), x.ty)?;
    b.select(&outside, &filler, &x)
}
