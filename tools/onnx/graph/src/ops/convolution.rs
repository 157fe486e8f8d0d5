// SPDX-License-Identifier: MIT

//! Convolution and pooling. Results have their channels innermost in memory, as the chip reads
//! them fastest; to other operators that is only a matter of strides.

use vnpu_hw::command::{self as hw, BinaryOp, PoolOp, Type, UnaryOp};

use super::layout::surround;
use super::Call;
use crate::builder::Builder;
use crate::error::{ensure, fail};
use crate::product::{Epilogue, Factor, Room, Step};
use crate::tensor::{count, extents, Tensor};
use crate::Result;

/// The chip's kernels, strides and dilations are below this.
pub(super) const MAX_STEP: i64 = 1 << 24;

/// How a window moves along one axis.
#[derive(Clone, Copy)]
struct Slide {
    input: i64,
    output: i64,
    kernel: i64,
    stride: i64,
    dilation: i64,
    pads: [i64; 2],
    /// As in [`hw::Conv`].
    spread: i64,
}

/// The slide along each spatial axis of `x`.
fn slides(n: &Call, x: &Tensor, kernel: &[usize]) -> Result<Vec<Slide>> {
    let rank = x.rank() - 2;
    ensure!(
        kernel.len() == rank && rank <= 3,
        "a kernel of {kernel:?} does not fit an input of shape {:?}",
        x.shape
    );
    let list = |name, length, default| {
        let values = n.ints(name).map_or(vec![default; length], <[i64]>::to_vec);
        let valid =
            values.len() == length && values.iter().all(|v| (default..MAX_STEP).contains(v));
        ensure!(
            valid,
            "{name} {values:?} do not fit an input of shape {:?}",
            x.shape
        );
        Ok(values)
    };
    let (strides, dilations) = (list("strides", rank, 1)?, list("dilations", rank, 1)?);
    let (pads, extra) = (list("pads", 2 * rank, 0)?, list("output_padding", rank, 0)?);
    let asked = n
        .ints("output_shape")
        .and_then(|shape| shape.get(shape.len().checked_sub(rank)?..));
    let mode = n.text("auto_pad", "NOTSET");
    let same = mode.starts_with("SAME");
    let is_pool = n.operator.ends_with("Pool");
    let halves = |total: i64| match mode {
        "SAME_UPPER" => [total / 2, total - total / 2],
        _ => [(total + 1) / 2, total - (total + 1) / 2],
    };
    let slide = |d: usize| {
        let (input, kernel) = (x.shape[2 + d] as i64, kernel[d] as i64);
        let (stride, dilation) = (strides[d], dilations[d]);
        let reach = (kernel - 1) * dilation + 1;
        let mut pads = if mode == "VALID" {
            [0; 2]
        } else {
            [pads[d], pads[rank + d]]
        };
        let mut slide = Slide {
            input,
            output: 0,
            kernel,
            stride,
            dilation,
            pads,
            spread: 1,
        };
        if n.operator == "ConvTranspose" {
            // This is a convolution, with the kernel flipped, of the input spread out by the stride.
            let whole = (input - 1) * stride + reach + extra[d];
            let asked = asked
                .map(|shape| shape[d])
                .or(same.then_some(whole.min(input * stride)));
            if let Some(output) = asked {
                pads = halves(whole.saturating_sub(output).max(0));
            }
            slide.output = asked.unwrap_or(whole - pads[0] - pads[1]);
            (slide.pads[0], slide.spread, slide.stride) = (reach - 1 - pads[0], stride, 1);
        } else if same {
            slide.output = (input + stride - 1) / stride;
            // The CPU provider centres the windows of a pool even if they leave input to spare.
            let total = (slide.output - 1) * stride + reach - input;
            slide.pads = halves(if is_pool { total } else { total.max(0) });
        } else {
            let room = input + pads[0] + pads[1] - reach;
            let rounding = if n.flag("ceil_mode") { stride - 1 } else { 0 };
            // As on the CPU this rounds towards 0, so a pool may have a window longer than its input.
            slide.output = if rounding > 0 || !is_pool {
                (room + rounding).div_euclid(stride) + 1
            } else {
                room / stride + 1
            };
            // Rounding up adds no window that starts after the input.
            if rounding > 0 && (slide.output - 1) * stride >= input + pads[0] {
                slide.output -= 1;
            }
        }
        ensure!(
            kernel > 0 && (0..1 << 31).contains(&slide.output),
            "the window does not fit an input of shape {:?}",
            x.shape
        );
        Ok(slide)
    };
    (0..rank).map(slide).collect()
}

/// One field of `slides` for the chip's three axes, of which the first may be unused.
fn three(slides: &[Slide], unused: i64, field: impl Fn(&Slide) -> i64) -> [u32; 3] {
    let value = |d: usize| {
        (d + slides.len())
            .checked_sub(3)
            .map_or(unused, |i| field(&slides[i]))
    };
    [0, 1, 2].map(|d| value(d) as u32)
}

fn window(slides: &[Slide]) -> hw::Window {
    hw::Window {
        input: three(slides, 1, |s| s.input),
        kernel: three(slides, 1, |s| s.kernel),
        stride: three(slides, 1, |s| s.stride),
        dilation: three(slides, 1, |s| s.dilation),
        pad: three(slides, 0, |s| s.pads[0]).map(|pad| pad as i32),
    }
}

fn output_shape(x: &Tensor, channels: usize, slides: &[Slide]) -> Vec<usize> {
    let spatial = slides.iter().map(|slide| slide.output as usize);
    [x.shape[0], channels].into_iter().chain(spatial).collect()
}

fn channels_last(b: &mut Builder, ty: Type, shape: &[usize]) -> Result<Tensor> {
    let order: Vec<usize> = [0].into_iter().chain(2..shape.len()).chain([1]).collect();
    b.working_in(ty, shape, &order)
}

/// `x` in memory, with its channels side by side.
fn gather_channels(b: &mut Builder, x: &Tensor) -> Result<Tensor> {
    if x.strides[1] == 1 || x.shape[1] == 1 {
        return b.addressable(x);
    }
    let copy = channels_last(b, x.ty, &x.shape)?;
    b.copy(&copy, x)?;
    Ok(copy)
}

/// An image as the chip indexes it: group, batch, three spatial axes, and channel in the group.
fn arrange(x: &Tensor, groups: usize) -> Result<Tensor> {
    let solid = (x.rank()..5).fold(x.clone(), |view, _| view.insert(2, 1));
    Ok(solid.split_axis(1, groups)?.permute(&[1, 0, 3, 4, 5, 2]))
}

fn operand(b: &mut Builder, x: Option<&Tensor>, groups: usize) -> Result<hw::Tensor> {
    x.map_or(Ok(hw::Tensor::ABSENT), |x| b.operand(&arrange(x, groups)?))
}

fn chip_shape(x: &Tensor, groups: usize) -> Result<hw::Shape> {
    let shape = arrange(x, groups)?.shape;
    Ok(std::array::from_fn(|d| shape[d] as u32))
}

/// Pools `x`. `weights` are indexed as an image of one kernel.
fn slide_over(
    b: &mut Builder,
    op: PoolOp,
    x: &Tensor,
    slides: &[Slide],
    weights: Option<&Tensor>,
    epilogue: Epilogue,
) -> Result<Tensor> {
    let x = gather_channels(b, x)?;
    let result = channels_last(b, x.ty, &output_shape(&x, x.shape[1], slides))?;
    if result.count() > 0 {
        let command = hw::Pool {
            shape: chip_shape(&result, 1)?,
            dst: operand(b, Some(&result), 1)?,
            src: operand(b, Some(&x), 1)?,
            weights: operand(b, weights, 1)?,
            bias: operand(b, epilogue.addends[0].as_ref(), 1)?,
            window: window(slides),
            op,
            activation: epilogue.activation,
        };
        b.push(command)?;
    }
    Ok(result)
}

/// Gives `value` to each output of a pool whose taps all land on padding, as dilated ones can.
fn fill_blind(b: &mut Builder, mut result: Tensor, slides: &[Slide], value: f32) -> Result<Tensor> {
    for (after, s) in slides
        .iter()
        .rev()
        .enumerate()
        .filter(|(_, s)| s.dilation > 1)
    {
        let is_blind = |output: i64| {
            let place = |tap| output * s.stride + tap * s.dilation - s.pads[0];
            !(0..s.kernel).any(|tap| (0..s.input).contains(&place(tap)))
        };
        if (0..s.output).any(is_blind) {
            let flags = (0..s.output).map(|output| is_blind(output).into());
            let flags = Tensor::table(Type::Bool, &[s.output as usize], flags)?;
            result = b.select(&flags.trailing(after), &Tensor::float(value), &result)?;
        }
    }
    Ok(result)
}

pub(super) fn pool(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = n.ranked(0, 3)?;
    let mut slides = slides(n, x, &extents(n.ints("kernel_shape").unwrap_or_default())?)?;
    let plain = Epilogue::default();
    match n.operator.as_str() {
        "MaxPool" => {
            let result = slide_over(b, PoolOp::Max, x, &slides, None, plain)?;
            fill_blind(b, result, &slides, f32::MIN)
        }
        "AveragePool" if n.flag("count_include_pad") => {
            let mut widths = vec![[0; 2]; 2];
            for slide in &mut slides {
                let [low, high] = slide.pads.map(|pad| pad.max(0));
                widths.push([low as usize, high as usize]);
                (slide.input, slide.pads) = (slide.input + low + high, [slide.pads[0] - low, 0]);
            }
            let padded = surround(b, x, &widths, &Tensor::float(0.0))?;
            slide_over(b, PoolOp::Mean, &padded, &slides, None, plain)
        }
        "AveragePool" => {
            let result = slide_over(b, PoolOp::Mean, x, &slides, None, plain)?;
            fill_blind(b, result, &slides, 0.0)
        }
        _ => {
            let (magnitudes, p) = (b.unary(UnaryOp::Abs, x)?, n.int("p", 2) as f32);
            let powers = b.binary(BinaryOp::Pow, &magnitudes, &Tensor::float(p))?;
            let sums = slide_over(b, PoolOp::Sum, &powers, &slides, None, plain)?;
            b.binary(BinaryOp::Pow, &sums, &Tensor::float(p.recip()))
        }
    }
}

/// A parameter that has one element, or one for each output channel, aligned with `image`.
pub(super) fn by_channel(parameter: &Tensor, image: &Tensor) -> Tensor {
    parameter.trailing(image.rank().saturating_sub(2))
}

pub(super) fn convolution(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (mut x, mut w) = (Factor::from(n.tensor(0)?), Factor::from(n.tensor(1)?));
    if n.operator == "ConvInteger" {
        (x.zero, w.zero) = (n.optional(2).cloned(), n.optional(3).cloned());
    } else if let Some(bias) = n.optional(2) {
        n.tail.insert(0, Step::Add(by_channel(bias, &x.tensor)));
    }
    convolve(b, n, x, w)
}

/// `conv` as a product with a row for each position, if each output sees just the input in its own
/// place. The chip cuts that into fuller tiles, since they need not end where a line does.
fn as_matmul(conv: &hw::Conv) -> Option<hw::MatMul> {
    let ([groups, positions @ .., columns], window) = (conv.shape, &conv.window);
    let is_pointwise = [window.kernel, window.stride, conv.spread] == [[1; 3]; 3]
        && window.pad == [0; 3]
        && window.input == positions[1..];
    is_pointwise.then_some(())?;
    let mut p = conv.product;
    for operand in [
        &mut p.dst,
        &mut p.a,
        &mut p.scale,
        &mut p.bias,
        &mut p.residual,
    ] {
        let (mut pitch, mut rows) = (None, 1);
        for d in (1..5).rev().filter(|&d| conv.shape[d] > 1) {
            let stride = operand.strides[d];
            (i64::from(stride) == i64::from(*pitch.get_or_insert(stride)) * rows).then_some(())?;
            rows *= i64::from(conv.shape[d]);
        }
        operand.strides[1..5].copy_from_slice(&[0, 0, 0, pitch.unwrap_or(0)]);
    }
    Some(hw::MatMul {
        shape: [groups, 1, 1, 1, positions.iter().product(), columns],
        product: p,
        k: conv.channels,
    })
}

/// Convolves as the attributes of `n` say, then does its tail.
pub(super) fn convolve(
    b: &mut Builder,
    n: &mut Call,
    image: Factor,
    kernel: Factor,
) -> Result<Tensor> {
    let (x, w, groups) = (
        &image.tensor,
        &kernel.tensor,
        extents(&[n.int("group", 1)])?[0],
    );
    let misfit = || {
        fail!(
            "weights of shape {:?} in {groups} groups do not fit an input of shape {:?}",
            w.shape,
            x.shape
        )
    };
    if x.rank() < 3 || w.rank() != x.rank() || w.count() == 0 {
        return misfit();
    }
    // Group, output channel, input channel and taps.
    let mut filters = w.split_axis(0, groups)?;
    if n.operator == "ConvTranspose" {
        filters = (3..filters.rank()).fold(filters.move_axis(2, 1), |view, axis| view.flip(axis));
    }
    let (outputs, inputs, taps) = (filters.shape[1], filters.shape[2], count(&w.shape[2..]));
    if x.shape[1] != groups * inputs {
        return misfit();
    }
    let slides = slides(n, x, &w.shape[2..])?;
    let shape = output_shape(x, groups * outputs, &slides);

    let depthwise = n.operator == "Conv" && (inputs, outputs) == (1, 1);
    if depthwise && taps as u64 <= hw::MAX_POOL_TAPS {
        let epilogue = Epilogue::take(&mut n.tail, &shape, Room::POOL);
        let result = slide_over(
            b,
            PoolOp::Sum,
            x,
            &slides,
            Some(&w.move_axis(0, 1)),
            epilogue,
        )?;
        return b.finish_tail(result, &mut n.tail);
    }

    let epilogue = Epilogue::take(&mut n.tail, &shape, Room::PRODUCT);
    let result = channels_last(b, epilogue.output_type(x.ty), &shape)?;
    if result.count() > 0 {
        let last = filters.rank() - 1;
        let (filters, extents) = (
            filters.move_axis(2, last).move_axis(1, last),
            [groups, taps * inputs, outputs],
        );
        let packed = b.packed(&filters, extents)?;
        let matrices = match &packed {
            Some(packed) => packed.trailing(2),
            None => b.reshape(&filters, &extents)?,
        };
        let matrices = b
            .addressable(&matrices)?
            .insert(1, 1)
            .insert(1, 1)
            .insert(1, 1);
        let zero = |f: &Factor| {
            f.zero
                .as_ref()
                .map(|z| by_channel(z, x).broadcast(&shape))
                .transpose()
        };
        let x = gather_channels(b, x)?;
        let product = hw::Product {
            dst: operand(b, Some(&result), groups)?,
            a: operand(b, Some(&x), groups)?,
            b: b.operand(&matrices)?,
            a_zero: operand(b, zero(&image)?.as_ref(), groups)?,
            b_zero: operand(b, zero(&kernel)?.as_ref(), groups)?,
            scale: operand(b, epilogue.scale.as_ref(), groups)?,
            bias: operand(b, epilogue.addends[0].as_ref(), groups)?,
            residual: operand(b, epilogue.addends[1].as_ref(), groups)?,
            activation: epilogue.activation,
            packed: packed.is_some(),
        };
        let conv = hw::Conv {
            shape: chip_shape(&result, groups)?,
            product,
            window: window(&slides),
            channels: inputs as u32,
            spread: three(&slides, 1, |slide| slide.spread),
        };
        b.push(as_matmul(&conv).map_or(hw::Command::from(conv), Into::into))?;
    }
    b.finish_tail(result, &mut n.tail)
}
