// SPDX-License-Identifier: MIT

//! Weights of a few bits each, quantized in blocks. They stay packed in the device's memory.

use vnpu_hw::command::BinaryOp::{
    Add, BitAnd, BitXor, Div, Equal, Max, Min, Mod, ShiftLeft, ShiftRight, Sub,
};
use vnpu_hw::command::{self as hw, TernaryOp, Type};

use super::index::take;
use super::layout::surround;
use super::Call;
use crate::builder::Builder;
use crate::error::ensure;
use crate::graph::Narrow;
use crate::product::{Epilogue, Room, Step};
use crate::tensor::{count, extents, Tensor};
use crate::Result;

/// The operator that fusion makes of a `DequantizeLinear` in blocks and the `MatMul` that it feeds.
/// It has the left factor, and then the inputs and attributes of the former.
pub const MATMUL_DEQUANTIZED: &str = "vnpu.MatMulDequantized";

/// The `accuracy_level` at which `MatMulNBits` may round its left factor to 8 bits.
const INT8_ACCURACY: i64 = 4;

/// Whether the chip can multiply by weights in blocks of this size.
pub fn is_block_size(block: i64) -> bool {
    (1..=i32::MAX.into()).contains(&block) && block % i64::from(hw::MatMulBits::GRAIN) == 0
}

fn byte(value: usize) -> Tensor {
    Tensor::filled(Type::U8, &[], value as u64)
}

/// The first `length` numbers that are in the bytes along the last axis of `bytes`, one to a byte.
fn unpack(b: &mut Builder, bytes: &Tensor, kind: Narrow, length: usize) -> Result<Tensor> {
    let (Narrow { bits, is_signed }, last) = (kind, bytes.rank() - 1);
    let mut shape = bytes.shape.clone();
    shape[last] *= 8 / bits;
    ensure!(
        length <= shape[last],
        "bytes of shape {:?} do not hold {length} numbers of {bits} bits",
        bytes.shape
    );
    let shifts = Tensor::from_integers(Type::U8, &[8 / bits], (0..8).step_by(bits));
    let shifted = b.from(bytes.trailing(1)).with(ShiftRight, shifts);
    let mut numbers = shifted.with(BitAnd, byte((1 << bits) - 1)).end()?;
    if is_signed {
        let sign = byte(1 << (bits - 1));
        numbers = b.from(numbers).with(BitXor, &sign).with(Sub, &sign).end()?;
        numbers.ty = Type::I8;
    }
    Ok(b.reshape(&numbers, &shape)?.narrow(last, 0, length))
}

/// Input `index` if it is given, with one number to an element even if its type is narrow.
pub(super) fn numbers(b: &mut Builder, n: &Call, index: usize) -> Result<Option<Tensor>> {
    let Some((kind, shape)) = n.input(index).and_then(|value| n.graph.narrow(value)) else {
        return Ok(n.optional(index).cloned());
    };
    let numbers = unpack(b, n.tensor(index)?, kind, count(&shape))?;
    b.reshape(&numbers, &shape).map(Some)
}

/// Gives each of `length` places along `axis` the element of `x` for its block.
pub(super) fn repeat_blocks(
    b: &mut Builder,
    x: &Tensor,
    axis: usize,
    block: usize,
    length: usize,
) -> Result<Tensor> {
    ensure!(
        block > 0 && x.shape.get(axis) == Some(&length.div_ceil(block)),
        "a parameter of shape {:?} does not fit {length} elements in blocks of {block}",
        x.shape
    );
    let (mut shape, block) = (x.shape.clone(), block.min(length));
    shape[axis] *= block;
    let repeated = b.reshape(&x.insert(axis + 1, block), &shape)?;
    Ok(repeated.narrow(axis, 0, length))
}

/// Makes one of the matrices of a [`hw::MatMulBits`], before it is packed.
type Make<'a> = &'a dyn Fn(&mut Builder) -> Result<Tensor>;

/// Multiplies input 0 by `k` by `columns` constant weights. `matrices` has their bytes, their
/// steps, and their zeros if there are any.
fn multiply(
    b: &mut Builder,
    n: &mut Call,
    [k, columns, bits, block]: [usize; 4],
    matrices: &[Make],
) -> Result<Tensor> {
    let x = b.addressable(n.ranked(0, 1)?)?;
    let (outer, last) = (&x.shape[..x.rank() - 1], x.rank() - 1);
    ensure!(
        x.shape[last] == k,
        "cannot multiply an input of shape {:?} by {k} rows of weights",
        x.shape
    );
    let mut addresses = [0; 3];
    for (which, (address, make)) in addresses.iter_mut().zip(matrices).enumerate() {
        let key = ("bits", vec![b.node as i64, which as i64]);
        let packed = b.once(key, |b| make(b).and_then(|it| b.pack(&it.insert(0, 1))))?;
        *address = b.operand(&packed)?.address;
    }
    (1..3)
        .filter_map(|index| n.optional(index))
        .for_each(|it| b.free_original(it));
    let [weights, steps, zeros] = addresses;
    let shape = [outer, &[columns]].concat();
    let Epilogue {
        scale,
        addends: [bias, residual],
        activation,
        ..
    } = Epilogue::take(&mut n.tail, &shape, Room::PRODUCT);
    let form = hw::MatMulBits {
        activation,
        weights,
        steps,
        zeros,
        k: k as u32,
        bits: bits as u32,
        block: block as u32,
        ..Default::default()
    };
    let rounded = n.int("accuracy_level", 0) == INT8_ACCURACY && form.can_round();
    let dst = b.working(Type::F32, &shape)?;
    let operands = [
        Some(&dst),
        Some(&x),
        scale.as_ref(),
        bias.as_ref(),
        residual.as_ref(),
    ];
    b.cover(
        &shape,
        1,
        operands,
        |shape, [dst, a, scale, bias, residual]| hw::MatMulBits {
            shape,
            dst,
            a,
            scale,
            bias,
            residual,
            rounded,
            ..form
        },
    )?;
    Ok(dst)
}

/// `com.microsoft.MatMulNBits`.
pub(super) fn matmul(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let sizes = [("K", 0), ("N", 0), ("bits", 4), ("block_size", 0)];
    let sizes = extents(&sizes.map(|(name, default)| n.int(name, default)))?;
    let [k, columns, bits, block] = [0, 1, 2, 3].map(|index| sizes[index]);
    let (blocks, per_byte) = (k.div_ceil(block), 8 / bits);
    let (data, steps, zeros) = (n.tensor(1)?, n.tensor(2)?, n.optional(3));
    let by_column = |b: &mut Builder, x: &Tensor, length| b.reshape(x, &[columns, length]);
    let weights = |b: &mut Builder| {
        let bytes = by_column(b, data, blocks * block / per_byte)?;
        Ok(bytes.narrow(1, 0, k.div_ceil(per_byte)).move_axis(0, 1))
    };
    let steps = |b: &mut Builder| Ok(by_column(b, steps, blocks)?.move_axis(0, 1));
    let zeros = zeros.map(|zeros| {
        move |b: &mut Builder| {
            if zeros.ty.is_float() {
                return Ok(by_column(b, zeros, blocks)?.move_axis(0, 1));
            }
            let bytes = by_column(b, zeros, blocks.div_ceil(per_byte))?;
            let numbers = unpack(b, &bytes, Narrow::unsigned(bits), blocks)?;
            b.cast(&numbers.move_axis(0, 1), Type::F32)
        }
    });
    let mut matrices: Vec<Make> = vec![&weights, &steps];
    matrices.extend(zeros.as_ref().map(|it| it as Make));
    if let Some(bias) = n.optional(5) {
        n.tail.insert(0, Step::Add(bias.clone()));
    }
    multiply(b, n, [k, columns, bits, block], &matrices)
}

/// [`MATMUL_DEQUANTIZED`]. Fusion has checked that the weights are a narrow matrix in blocks of
/// rows.
pub(super) fn matmul_dequantized(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let call = &Call {
        tail: Vec::new(),
        ..*n
    };
    let narrow = n.input(1).and_then(|value| n.graph.narrow(value));
    let (Narrow { bits, is_signed }, shape) = narrow.unwrap_or_default();
    let ([k, columns], block) = ([shape[0], shape[1]], n.int("block_size", 0) as usize);
    let (per_byte, blocks) = (8 / bits, [k.div_ceil(block), columns]);
    // The chip's weights have no sign, so they and their zeros move up by half their range.
    let lift = if is_signed { 1 << (bits - 1) } else { 0 };
    let unsigned = |b: &mut Builder, index| {
        let given = numbers(b, call, index)?.unwrap_or(byte(0));
        let ty = Type::U8;
        b.binary(Add, &Tensor { ty, ..given }, &byte(lift))
    };
    let weights = |b: &mut Builder| {
        let (numbers, spare) = (unsigned(b, 1)?, k.next_multiple_of(per_byte) - k);
        let numbers = surround(b, &numbers, &[[0, spare], [0; 2]], &byte(0))?;
        (0..per_byte).try_fold(byte(0), |bytes, place| {
            let part = b.from(numbers.slice(0, place, k.div_ceil(per_byte), per_byte as isize));
            part.with(ShiftLeft, byte(place * bits))
                .with(Add, bytes)
                .end()
        })
    };
    let steps = |_: &mut Builder| call.tensor(2)?.broadcast(&blocks);
    let zeros = |b: &mut Builder| {
        let zeros = unsigned(b, 3)?;
        b.cast(&zeros, Type::F32)?.broadcast(&blocks)
    };
    let matrices: [Make; 3] = [&weights, &steps, &zeros];
    let has_zeros = !is_signed || call.optional(3).is_some();
    multiply(
        b,
        n,
        [k, columns, bits, block],
        &matrices[..2 + usize::from(has_zeros)],
    )
}

/// The slices of input `index` at `indices` along `axis`. Its bytes hold `length` numbers of `bits`
/// along the last axis, unless it has a narrow type. Only those slices are unpacked, if they are
/// whole bytes.
fn take_numbers(
    b: &mut Builder,
    n: &Call,
    index: usize,
    [axis, bits, length]: [usize; 3],
    indices: &Tensor,
) -> Result<Tensor> {
    let (mut bytes, mut kind) = (n.ranked(index, 1)?.clone(), Narrow::unsigned(bits));
    if let Some((narrow, mut shape)) = n.input(index).and_then(|value| n.graph.narrow(value)) {
        let per_byte = 8 / narrow.bits;
        if let Some(last) = shape.last_mut().filter(|_| length % per_byte == 0) {
            *last /= per_byte;
            (bytes, kind) = (b.reshape(&bytes, &shape)?, narrow);
        } else {
            bytes = numbers(b, n, index)?.unwrap_or(bytes);
            return take(b, &bytes, axis, indices);
        }
    }
    ensure!(axis < bytes.rank(), "input {index} has no axis {axis}");
    if axis == bytes.rank() - 1 {
        let numbers = unpack(b, &bytes, kind, length)?;
        return take(b, &numbers, axis, indices);
    }
    let slices = take(b, &bytes, axis, indices)?;
    unpack(b, &slices, kind, length)
}

/// `com.microsoft.GatherBlockQuantized`.
pub(super) fn gather(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (given, steps) = (n.tensor(1)?, n.ranked(2, 1)?);
    let (bits, last) = (n.int("bits", 4) as usize, steps.rank() - 1);
    let (shape, usual_zero) = match n.input(0).and_then(|value| n.graph.narrow(value)) {
        Some((_, shape)) => (shape, 0),
        None => {
            let mut shape = n.ranked(0, 1)?.shape.clone();
            shape
                .iter_mut()
                .rev()
                .take(1)
                .for_each(|it| *it *= 8 / bits);
            (shape, 1 << (bits - 1))
        }
    };
    ensure!(
        shape.len() == steps.rank(),
        "scales of shape {:?} do not fit data of shape {shape:?}",
        steps.shape
    );
    let (axis, blocked) = (
        steps.axis(n.int("gather_axis", 0))?,
        steps.axis(n.int("quantize_axis", 1))?,
    );
    let (extent, block) = (shape[axis] as i64, n.int("block_size", 128));
    // An index that is out of range gives zeros.
    let near = b
        .from(given)
        .with(Max, -extent)
        .with(Min, extent - 1)
        .end()?;
    let is_valid = b.binary(Equal, &near, given)?.trailing(last - axis);
    let indices = b.from(near).with(Mod, extent).end()?;
    let numbers = take_numbers(b, n, 0, [axis, bits, shape[last]], &indices)?;

    let blocks = match axis == blocked {
        true => b.from(&indices).with(Div, block).end()?,
        false => indices,
    };
    let mut parameters = vec![take(b, steps, axis, &blocks)?];
    if n.optional(3).is_some() {
        parameters.push(take_numbers(
            b,
            n,
            3,
            [axis, bits, steps.shape[last]],
            &blocks,
        )?);
    }
    let moved = if blocked > axis {
        blocked + given.rank() - 1
    } else {
        blocked
    };
    for parameter in parameters.iter_mut().filter(|_| axis != blocked) {
        *parameter = repeat_blocks(b, parameter, moved, block as usize, shape[blocked])?;
    }
    parameters.push(byte(usual_zero));
    let operands = [&numbers, &parameters[0], &parameters[1]];
    let values = b.ternary(TernaryOp::Dequantize, Type::F32, operands)?;
    b.from(is_valid).choose(values, 0.0).end()
}
