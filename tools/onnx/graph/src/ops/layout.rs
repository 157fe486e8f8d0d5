// SPDX-License-Identifier: MIT

//! Operators that rearrange elements. Most give a view, and cost nothing on the device.

use vnpu_hw::command::Type;

use super::index::take;
use super::{distinct_axes, Call};
use crate::builder::Builder;
use crate::error::{ensure, fail};
use crate::tensor::{broadcast, count, extents, Tensor};
use crate::{fold, Attribute, Result};

pub(super) fn shape(_: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let shape = &n.tensor(0)?.shape;
    let rank = shape.len() as i64;
    let clamp = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    let part = shape
        .get(clamp(n.int("start", 0))..clamp(n.int("end", rank)))
        .unwrap_or_default();
    Ok(Tensor::from_integers(
        Type::I64,
        &[part.len()],
        part.iter().map(|&extent| extent as i64),
    ))
}

pub(super) fn size(_: &mut Builder, n: &mut Call) -> Result<Tensor> {
    Ok(Tensor::integer(n.tensor(0)?.count() as i64))
}

pub(super) fn constant_of_shape(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let bits = match n.attribute("value") {
        Some(Attribute::Tensor(bytes)) if bytes.len() == n.ty.size() => fold::bits(n.ty, bytes),
        Some(_) => fail!("the value is not one element"),
        None => 0,
    };
    Ok(Tensor::filled(
        n.ty,
        &extents(&b.integers(n.tensor(0)?)?)?,
        bits,
    ))
}

pub(super) fn reshape(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (x, asked) = (n.tensor(0)?, b.integers(n.tensor(1)?)?);
    let mut sizes = asked.clone();
    for (d, size) in sizes.iter_mut().enumerate() {
        if *size == 0 && !n.flag("allowzero") {
            ensure!(d < x.rank(), "cannot reshape {:?} to {asked:?}", x.shape);
            *size = x.shape[d] as i64;
        }
    }
    let inferred = sizes.iter().position(|&size| size == -1);
    inferred.into_iter().for_each(|d| sizes[d] = 1);
    let mut shape = extents(&sizes)?;
    if let Some(d) = inferred {
        // In an empty tensor, the extents that are not 0 must account for each other.
        let filled = |shape: &[usize]| count(&shape.iter().map(|&n| n.max(1)).collect::<Vec<_>>());
        shape[d] = x
            .count()
            .checked_div(count(&shape))
            .unwrap_or(filled(&x.shape) / filled(&shape));
    }
    ensure!(
        count(&shape) == x.count(),
        "cannot reshape {:?} to {asked:?}",
        x.shape
    );
    b.reshape(x, &shape)
}

pub(super) fn flatten(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (x, axis) = (n.tensor(0)?, n.int("axis", 1));
    let axis = if axis == x.rank() as i64 {
        x.rank()
    } else {
        x.axis(axis)?
    };
    b.reshape(x, &[count(&x.shape[..axis]), count(&x.shape[axis..])])
}

pub(super) fn squeeze(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = n.tensor(0)?;
    let axes = match n.list(b, "axes", 1)? {
        Some(axes) if !axes.is_empty() => distinct_axes(&axes, x.rank())?,
        _ => (0..x.rank()).filter(|&d| x.shape[d] == 1).collect(),
    };
    ensure!(
        axes.iter().all(|&d| x.shape[d] == 1),
        "cannot squeeze axes {axes:?} of {:?}",
        x.shape
    );
    Ok(x.permute(
        &(0..x.rank())
            .filter(|d| !axes.contains(d))
            .collect::<Vec<_>>(),
    ))
}

pub(super) fn unsqueeze(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (x, axes) = (n.tensor(0)?, n.list(b, "axes", 1)?.unwrap_or_default());
    let mut axes = distinct_axes(&axes, x.rank() + axes.len())?;
    axes.sort_unstable();
    Ok(axes
        .into_iter()
        .fold(x.clone(), |view, axis| view.insert(axis, 1)))
}

pub(super) fn transpose(_: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = n.tensor(0)?;
    let order = match n.ints("perm") {
        Some(order) => distinct_axes(order, x.rank())?,
        None => (0..x.rank()).rev().collect(),
    };
    ensure!(
        order.len() == x.rank(),
        "cannot put {:?} in the order {order:?}",
        x.shape
    );
    Ok(x.permute(&order))
}

pub(super) fn expand(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (x, shape) = (n.tensor(0)?, extents(&b.integers(n.tensor(1)?)?)?);
    x.broadcast(&broadcast(&x.shape, &shape)?)
}

pub(super) fn tile(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (x, repeats) = (n.tensor(0)?, extents(&b.integers(n.tensor(1)?)?)?);
    ensure!(
        repeats.len() == x.rank(),
        "cannot repeat {:?} by {repeats:?}",
        x.shape
    );
    let tiles = (0..x.rank()).fold(x.clone(), |view, d| view.insert(2 * d, repeats[d]));
    b.reshape(
        &tiles,
        &tiles.shape.chunks(2).map(count).collect::<Vec<_>>(),
    )
}

pub(super) fn concat(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let axis = n.tensor(0)?.axis(n.int("axis", 0))?;
    // ONNX Runtime lets an empty input have any shape, and exported caches rely on that.
    let mut parts: Vec<Tensor> = n.inputs.iter().flatten().cloned().collect();
    if parts.iter().any(|part| part.count() > 0) {
        parts.retain(|part| part.count() > 0);
    }
    ensure!(axis < parts[0].rank(), "the inputs differ in rank");
    match &parts[..] {
        [only] => Ok(only.clone()),
        _ => b.concat(&parts, axis),
    }
}

pub(super) fn split(b: &mut Builder, n: &mut Call) -> Result<Vec<Tensor>> {
    let x = n.tensor(0)?;
    let (axis, parts) = (x.axis(n.int("axis", 0))?, n.outputs.len());
    let extent = x.shape[axis];
    let sizes = match n.list(b, "split", 1)? {
        Some(sizes) if !sizes.is_empty() => extents(&sizes)?,
        _ => {
            let each = extent.div_ceil(parts);
            (0..parts)
                .map(|part| each.min(extent.saturating_sub(part * each)))
                .collect()
        }
    };
    let fits = sizes.len() == parts && sizes.iter().sum::<usize>() == extent;
    ensure!(
        fits,
        "cannot split {extent} elements into {parts} parts of {sizes:?}"
    );
    let start = |part: usize| sizes[..part].iter().sum();
    Ok((0..parts)
        .map(|part| x.narrow(axis, start(part), sizes[part]))
        .collect())
}

pub(super) fn slice(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let mut x = n.tensor(0)?.clone();
    let starts = n.list(b, "starts", 1)?.unwrap_or_default();
    let ends = n.list(b, "ends", 2)?.unwrap_or_default();
    let axes = n
        .list(b, "axes", 3)?
        .unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = n
        .list(b, "steps", 4)?
        .unwrap_or_else(|| vec![1; starts.len()]);
    let agree = [&ends, &axes, &steps]
        .iter()
        .all(|list| list.len() == starts.len());
    ensure!(agree, "starts, ends, axes and steps differ in length");
    for (i, axis) in distinct_axes(&axes, x.rank())?.into_iter().enumerate() {
        let (extent, step) = (x.shape[axis] as i64, steps[i]);
        ensure!(step != 0, "a step is 0");
        if extent == 0 {
            continue;
        }
        let [start, end] = [starts[i], ends[i]].map(|at| if at < 0 { at + extent } else { at });
        b.trace
            .linear
            .extend([start, end].map(|at| at.clamp(0, extent)));
        let (start, span) = if step > 0 {
            let start = start.clamp(0, extent);
            (start, end.clamp(0, extent) - start)
        } else {
            let start = start.clamp(0, extent - 1);
            // To the CPU provider the greatest integer is "as far as it goes", in either direction.
            let is_open = [i32::MAX.into(), i64::MAX].contains(&end);
            let end = if is_open { -1 } else { end };
            (start, start - end.clamp(-1, extent - 1))
        };
        b.trace.linear.extend([start, span]);
        let length = (span.max(0) as u64).div_ceil(step.unsigned_abs());
        x = x.slice(axis, start as usize, length as usize, step as isize);
    }
    Ok(x)
}

/// Surrounds `x` with `value`: `widths` gives how much goes before and after on each axis.
pub(super) fn surround(
    b: &mut Builder,
    x: &Tensor,
    widths: &[[usize; 2]],
    value: &Tensor,
) -> Result<Tensor> {
    if widths.iter().all(|&width| width == [0, 0]) {
        return Ok(x.clone());
    }
    let shape: Vec<usize> = x
        .shape
        .iter()
        .zip(widths)
        .map(|(n, [low, high])| low + n + high)
        .collect();
    let result = b.working_in(x.ty, &shape, &x.memory_order())?;
    let mut inner = result.clone();
    for (axis, &[low, high]) in widths.iter().enumerate() {
        b.copy(&inner.narrow(axis, 0, low), value)?;
        b.copy(&inner.narrow(axis, low + x.shape[axis], high), value)?;
        inner = inner.narrow(axis, low, x.shape[axis]);
    }
    b.copy(&inner, x)?;
    Ok(result)
}

pub(super) fn pad(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let mut x = n.tensor(0)?.clone();
    let pads = n.list(b, "pads", 1)?.unwrap_or_default();
    let axes = n
        .list(b, "axes", 3)?
        .unwrap_or_else(|| (0..x.rank() as i64).collect());
    ensure!(
        pads.len() == 2 * axes.len(),
        "{pads:?} are not two pads for each of {} axes",
        axes.len()
    );
    let mut widths = vec![[0; 2]; x.rank()];
    for (i, axis) in distinct_axes(&axes, x.rank())?.into_iter().enumerate() {
        let mut both = [pads[i], pads[axes.len() + i]];
        // A cut that is deeper than the input goes on into the padding of the other side.
        for side in 0..2 {
            let excess = both[side].saturating_add(x.shape[axis] as i64).min(0);
            b.trace.linear.push(excess);
            both[side] -= excess;
            both[1 - side] = both[1 - side].saturating_add(excess);
        }
        let cut = extents(&both.map(|pad| pad.saturating_neg().max(0)))?;
        b.trace.steady.extend(both.map(i64::signum));
        ensure!(
            cut[0] + cut[1] <= x.shape[axis],
            "pads {pads:?} cut more than there is of {:?}",
            x.shape
        );
        x = x.narrow(axis, cut[0], x.shape[axis] - cut[0] - cut[1]);
        widths[axis].copy_from_slice(&extents(&both.map(|pad| pad.max(0)))?);
    }
    let source: fn(i64, i64) -> i64 = match n.text("mode", "constant") {
        "constant" => {
            let value = match n.optional(2) {
                Some(value) if value.count() > 0 => b.reshape(value, &[])?,
                _ => Tensor::float(n.float("value", 0.0)),
            };
            return surround(b, &x, &widths, &value);
        }
        "edge" => |at, extent| at.clamp(0, extent - 1),
        "wrap" => i64::rem_euclid,
        "reflect" => |at, extent| {
            let period = (2 * extent - 2).max(1);
            at.rem_euclid(period).min((-at).rem_euclid(period))
        },
        mode => fail!("the mode {mode:?} is unknown"),
    };
    for (axis, [low, high]) in widths
        .into_iter()
        .enumerate()
        .filter(|(_, width)| *width != [0, 0])
    {
        let extent = x.shape[axis] as i64;
        ensure!(extent > 0, "cannot extend the empty axis {axis}");
        let mut border = |start: i64, length: usize| {
            let sources = (start..).take(length).map(|at| source(at, extent));
            take(b, &x, axis, &Tensor::table(Type::I32, &[length], sources)?)
        };
        let parts = [
            border(-(low as i64), low)?,
            x.clone(),
            border(extent, high)?,
        ];
        x = b.concat(&parts, axis)?;
    }
    Ok(x)
}

fn blocks<'a>(n: &Call<'a>) -> Result<(&'a Tensor, usize, bool)> {
    let (x, size) = (n.tensor(0)?, extents(&[n.int("blocksize", 0)])?[0]);
    ensure!(
        x.rank() == 4,
        "the input has shape {:?}, but needs rank 4",
        x.shape
    );
    Ok((x, size, n.text("mode", "DCR") == "CRD"))
}

pub(super) fn depth_to_space(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (x, size, channels_first) = blocks(n)?;
    let mut view = x
        .split_axis(1, size)?
        .split_axis(2, size)?
        .permute(&[0, 3, 4, 1, 5, 2]);
    let channels = view.shape[1];
    if channels_first && channels > 0 {
        view = x
            .split_axis(1, channels)?
            .split_axis(2, size)?
            .permute(&[0, 1, 4, 2, 5, 3]);
    }
    b.reshape(
        &view,
        &[x.shape[0], channels, x.shape[2] * size, x.shape[3] * size],
    )
}

pub(super) fn space_to_depth(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (x, size, channels_first) = blocks(n)?;
    ensure!(
        size > 0 && x.shape[2] % size == 0 && x.shape[3] % size == 0,
        "{:?} does not divide into blocks of {size}",
        x.shape
    );
    let [batch, channels, height, width] =
        [x.shape[0], x.shape[1], x.shape[2] / size, x.shape[3] / size];
    let view = b.reshape(x, &[batch, channels, height, size, width, size])?;
    let order = if channels_first {
        [0, 1, 3, 5, 2, 4]
    } else {
        [0, 3, 5, 1, 2, 4]
    };
    b.reshape(
        &view.permute(&order),
        &[batch, channels * size * size, height, width],
    )
}
