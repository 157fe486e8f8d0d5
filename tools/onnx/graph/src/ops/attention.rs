// SPDX-License-Identifier: MIT

//! Attention and rotary position embeddings.

use vnpu_hw::command::{BinaryOp, ReduceOp, RowOp, TernaryOp, Type, UnaryOp};

use super::index::{diagonal, take};
use super::layout::surround;
use super::reduce::over;
use super::Call;
use crate::builder::{function, Builder};
use crate::error::{ensure, fail};
use crate::product::{Step, Tail};
use crate::tensor::{extents, Tensor};
use crate::Result;

/// `x` as batch, head, position and feature. At rank 3 it has `heads` heads in its last axis.
pub(super) fn split_heads(x: &Tensor, heads: i64) -> Result<Tensor> {
    match x.rank() {
        3 => Ok(x.split_axis(2, extents(&[heads])?[0])?.move_axis(2, 1)),
        4 => Ok(x.clone()),
        _ => fail!("an input has shape {:?}, but needs rank 3 or 4", x.shape),
    }
}

/// Input `index` by head. The attribute `heads` counts them.
fn by_head(n: &Call, index: usize, heads: &str) -> Result<Tensor> {
    split_heads(n.tensor(index)?, n.int(heads, 0))
}

/// Undoes [`split_heads`] if the first input has rank 3.
fn like_input(b: &mut Builder, n: &Call, x: Tensor) -> Result<Tensor> {
    if n.tensor(0)?.rank() == 4 {
        return Ok(x);
    }
    b.reshape(
        &x.move_axis(1, 2),
        &[x.shape[0], x.shape[2], x.shape[1] * x.shape[3]],
    )
}

/// What is added to the scores of `queries` by `keys` positions: the mask, and minus infinity
/// where a query may not look.
fn bias(b: &mut Builder, n: &Call, [queries, keys]: [usize; 2]) -> Result<Option<Tensor>> {
    let (open, shut) = (Tensor::float(0.0), Tensor::float(f32::NEG_INFINITY));
    let mut bias = None;
    if n.optional(3).is_some() {
        let mask = n.ranked(3, 1)?;
        let mask = if mask.ty == Type::Bool {
            b.select(mask, &open, &shut)?
        } else {
            b.cast(mask, Type::F32)?
        };
        let mut widths = vec![[0; 2]; mask.rank()];
        widths[mask.rank() - 1][1] = keys.saturating_sub(mask.shape[mask.rank() - 1]);
        bias = Some(surround(b, &mask, &widths, &shut)?);
    }
    let mut limits = Vec::new();
    // The position of the first query among the keys.
    let mut first = Tensor::integer(n.optional(4).map_or(0, |past| past.shape[2] as i64));
    if let Some(lengths) = n.optional(6) {
        let (lengths, positions) = (lengths.trailing(3), b.iota(keys)?);
        first = b.binary(BinaryOp::Sub, &lengths, &Tensor::integer(queries as i64))?;
        limits.push(b.binary(BinaryOp::Less, &positions, &lengths)?);
    }
    let ahead = if n.flag("is_causal") {
        0
    } else {
        n.int("right_window_size", -1)
    };
    let behind = n.int("left_window_size", -1);
    for (reach, sign, op) in [
        (ahead, 1, BinaryOp::LessEqual),
        (behind, -1, BinaryOp::GreaterEqual),
    ] {
        if reach >= 0 {
            let edge = b.binary(
                BinaryOp::Add,
                &first,
                &Tensor::integer(sign * reach.min(i32::MAX.into())),
            )?;
            limits.push(diagonal(b, op, [queries, keys], &edge)?);
        }
    }
    for allowed in limits {
        bias = Some(b.select(&allowed, bias.as_ref().unwrap_or(&open), &shut)?);
    }
    Ok(bias)
}

/// The steps that keep scores within the node's `softcap`, if it has one.
pub(super) fn soft_cap(n: &Call) -> Tail {
    let cap = n.float("softcap", 0.0);
    let times = |factor| function(UnaryOp::Affine, factor, 0.0);
    match cap > 0.0 {
        true => [times(1.0 / cap), UnaryOp::Tanh.into(), times(cap)]
            .map(Step::Apply)
            .into(),
        false => Tail::new(),
    }
}

pub(super) fn attention(b: &mut Builder, n: &mut Call) -> Result<Vec<Tensor>> {
    let query = by_head(n, 0, "q_num_heads")?;
    let mut with_past = |index| {
        let new = by_head(n, index, "kv_num_heads")?;
        match n.optional(index + 3) {
            Some(past) => b.concat(&[n.ranked(index + 3, 4).map(|_| past.clone())?, new], 2),
            None => Ok(new),
        }
    };
    let (key, value) = (with_past(1)?, with_past(2)?);
    let [batch, heads, queries, features] = [0, 1, 2, 3].map(|d| query.shape[d]);
    let (shared, keys) = (key.shape[1], key.shape[2]);
    let shape = [batch, heads, queries, keys];
    // Heads that share a key get an axis of their own, along which the key is broadcast.
    let grouped = |x: &Tensor| x.broadcast(&shape)?.split_axis(1, shared);

    let bias = bias(b, n, [queries, keys])?;
    let shown = n.output(3).map(|_| n.int("qk_matmul_output_mode", 0));
    // The steps to the scores, and how many of them come before each stage that can be shown.
    let mut steps = vec![Step::Mul(Tensor::float(
        n.float("scale", (features as f32).sqrt().recip()),
    ))];
    let mut stages = vec![steps.len()];
    steps.extend(soft_cap(n));
    stages.push(steps.len());
    steps.extend(bias.as_ref().map(grouped).transpose()?.map(Step::Add));
    let stop = shown
        .and_then(|stage| stages.get(stage as usize))
        .map_or(steps.len(), |&stop| stop);
    let mut rest = steps.split_off(stop);

    let (left, right) = (
        query.split_axis(1, shared)?,
        key.move_axis(2, 3).insert(2, 1),
    );
    let stage = b.matmul((&left).into(), (&right).into(), &mut steps)?;
    let scores = b.finish_tail(stage.clone(), &mut rest)?;
    let mut weights = b.rows(RowOp::Softmax, &scores, 4, [None; 2], 0.0)?;
    let mut result = b.matmul(
        (&weights).into(),
        (&value.insert(2, 1)).into(),
        &mut Tail::new(),
    )?;
    if let Some(bias) = bias {
        // A query that may look nowhere gives zeros.
        let best = over(b, ReduceOp::Max, Type::F32, &bias, &[bias.rank() - 1])?;
        let blind = b.binary(BinaryOp::Equal, &best, &Tensor::float(f32::NEG_INFINITY))?;
        let blind = blind
            .broadcast(&[batch, heads, queries, 1])?
            .split_axis(1, shared)?;
        for x in [&mut weights, &mut result] {
            *x = b.select(&blind, &Tensor::float(0.0), x)?;
        }
    }
    let result = b.reshape(&result, &[batch, heads, queries, value.shape[3]])?;
    let shown = b.reshape(if shown == Some(3) { &weights } else { &stage }, &shape)?;
    Ok(vec![like_input(b, n, result)?, key, value, shown])
}

/// The factors of a rotation, by batch, head, position and feature: that of each feature itself,
/// and that of the other in its pair. A pair is two neighbours if `interleaved`, or else one from
/// each half. The cosines and sines in `angles` are by batch, position and pair.
pub(super) fn rotation(
    b: &mut Builder,
    angles: [Tensor; 2],
    [batch, positions]: [usize; 2],
    interleaved: bool,
) -> Result<[Tensor; 2]> {
    let pairs = angles[0].shape.last().copied().unwrap_or(0);
    let [cosine, sine] = angles.map(|it| it.broadcast(&[batch, positions, pairs]));
    let (cosine, sine) = (cosine?, sine?);
    let minus_sine = b.unary(UnaryOp::Neg, &sine)?;
    let mut factors = |halves: [&Tensor; 2]| {
        let both = b.working(Type::F32, &[batch, 1, positions, 2 * pairs])?;
        for (index, half) in halves.iter().enumerate() {
            let place = match interleaved {
                true => both.slice(3, index, pairs, 2),
                false => both.narrow(3, index * pairs, pairs),
            };
            b.copy(&place, &half.insert(1, 1))?;
        }
        Ok(both)
    };
    Ok([factors([&cosine; 2])?, factors([&minus_sine, &sine])?])
}

/// Turns the first features of `x`, which is by head, by a [`rotation`].
pub(super) fn rotate(
    b: &mut Builder,
    x: &Tensor,
    [own, other]: [&Tensor; 2],
    interleaved: bool,
) -> Result<Tensor> {
    let (turned, features) = (own.shape[3], x.shape[3]);
    ensure!(
        turned <= features,
        "cannot rotate {} pairs of {features} features",
        turned / 2
    );
    if turned == 0 {
        return Ok(x.clone());
    }
    let (outer, within_pair) = if interleaved { (turned / 2, 4) } else { (2, 3) };
    let [pairs, own, other] =
        [&x.narrow(3, 0, turned), own, other].map(|it| it.split_axis(3, outer));
    let (pairs, own, other) = (pairs?, own?, other?);
    let crossed = b.binary(BinaryOp::Mul, &pairs.flip(within_pair), &other)?;
    let sums = b.ternary(TernaryOp::MulAdd, x.ty, [&pairs, &own, &crossed])?;
    let sums = b.reshape(&sums, &[&x.shape[..3], &[turned]].concat())?;
    match features - turned {
        0 => Ok(sums),
        rest => b.concat(&[sums, x.narrow(3, turned, rest)], 3),
    }
}

/// Turns `x` by `angles`, as the node's attribute `interleaved` says, and lays it out as the input.
pub(super) fn embed(b: &mut Builder, n: &Call, x: &Tensor, angles: [Tensor; 2]) -> Result<Tensor> {
    let interleaved = n.flag("interleaved");
    let factors = rotation(b, angles, [x.shape[0], x.shape[2]], interleaved)?;
    let turned = rotate(b, x, factors.each_ref(), interleaved)?;
    like_input(b, n, turned)
}

pub(super) fn rotary(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = by_head(n, 0, "num_heads")?;
    let features = x.shape[3];
    let turned = Some(extents(&[n.int("rotary_embedding_dim", 0)])?[0])
        .filter(|&d| d > 0)
        .unwrap_or(features);
    ensure!(turned % 2 == 0, "cannot rotate {turned} features in pairs");
    let mut angles = |index| {
        let table = n.ranked(index, 2)?;
        let table = match n.optional(3) {
            Some(positions) => take(b, table, 0, positions)?,
            None => table.clone(),
        };
        table.broadcast(&[x.shape[0], x.shape[2], turned / 2])
    };
    let angles = [angles(1)?, angles(2)?];
    embed(b, n, &x, angles)
}
