// SPDX-License-Identifier: MIT

//! `Attention`, `QAttention` and `MultiHeadAttention`. Queries, keys and values are by batch, head,
//! position and feature.

use vnpu_hw::command::BinaryOp::{Add, And, Greater, GreaterEqual, Less, LessEqual};
use vnpu_hw::command::RowOp;

use crate::builder::Builder;
use crate::error::{ensure, fail};
use crate::ops::attention::{soft_cap, split_heads};
use crate::ops::index::diagonal;
use crate::ops::quantize::{scaled_product, Quantized};
use crate::ops::Call;
use crate::product::{Step, Tail};
use crate::tensor::{extents, Tensor};
use crate::Result;

/// The weighted sums of the values, by batch, position and the features of all heads. `bias` is
/// added to the scores. `sink` is one more score for each head, whose weight goes to no value.
pub(super) fn attend(
    b: &mut Builder,
    n: &Call,
    [query, key, value]: [&Tensor; 3],
    bias: Option<Tensor>,
    sink: Option<Tensor>,
) -> Result<Tensor> {
    let [batch, heads, queries, features] = [0, 1, 2, 3].map(|d| query.shape[d]);
    let (shared, keys) = (key.shape[1], key.shape[2]);
    // Heads that share a key get an axis of their own, along which the key is broadcast.
    let grouped = |x: Tensor, keys| {
        x.broadcast(&[batch, heads, queries, keys])?
            .split_axis(1, shared)
    };
    let scale = Some(n.float("scale", 0.0)).filter(|&scale| scale != 0.0);
    let scale = scale.unwrap_or((features as f32).sqrt().recip());
    let mut tail = vec![Step::Mul(scale.into())];
    tail.extend(soft_cap(n));
    tail.extend(bias.map(|it| grouped(it, keys)).transpose()?.map(Step::Add));
    let (left, right) = (
        query.split_axis(1, shared)?,
        key.move_axis(2, 3).insert(2, 1),
    );
    let mut scores = b.matmul((&left).into(), (&right).into(), &mut tail)?;
    if let Some(sink) = sink {
        let sink = b.cast(&sink, scores.ty)?;
        scores = b.concat(&[scores, grouped(sink, 1)?], 4)?;
    }
    let weights = b
        .rows(RowOp::Softmax, &scores, 4, [None; 2], 0.0)?
        .narrow(4, 0, keys);
    let sums = b.matmul(
        (&weights).into(),
        (&value.insert(2, 1)).into(),
        &mut Tail::new(),
    )?;
    let width = heads * value.shape[3];
    b.reshape(&sums.move_axis(3, 1), &[batch, queries, width])
}

/// Where a padding mask lets each query look, by batch, head, query and key.
fn unmasked(b: &mut Builder, mask: &Tensor, batch: usize, keys: usize) -> Result<Tensor> {
    let positions = b.iota(keys)?;
    let part = |index: usize| mask.narrow(0, index * batch, batch).trailing(3);
    match mask.shape[..] {
        // The CPU provider reads only the lengths of the form that also has cumulative ones.
        [length] if length == batch || length == 3 * batch + 2 => {
            b.binary(Less, &positions, &part(0))
        }
        // The ends, and then the starts.
        [length] if length == 2 * batch => {
            let has_begun = b.binary(GreaterEqual, &positions, &part(1))?;
            b.from(positions)
                .with(Less, part(0))
                .with(And, has_begun)
                .end()
        }
        [_, _] => b
            .from(mask.insert(1, 1).insert(1, 1))
            .with(Greater, 0)
            .end(),
        [_, _, _] => b.from(mask.insert(1, 1)).with(Greater, 0).end(),
        _ => fail!("a mask of shape {:?} is not supported", mask.shape),
    }
}

/// Attention with a padding mask and a bias, where `past` keys come before the first query's own.
fn masked(
    b: &mut Builder,
    n: &Call,
    operands: [&Tensor; 3],
    [mask, bias]: [Option<&Tensor>; 2],
    past: usize,
) -> Result<Tensor> {
    let [batch, queries, keys] = [
        operands[0].shape[0],
        operands[0].shape[2],
        operands[1].shape[2],
    ];
    let mut total = None;
    if let Some(mask) = mask {
        let (is_open, filter) = (
            unmasked(b, mask, batch, keys)?,
            n.float("mask_filter_value", -1e4),
        );
        total = Some(b.from(is_open).choose(0.0, filter).end()?);
    }
    if n.flag("unidirectional") && queries > 1 {
        // The CPU provider masks nothing from the last query, however many keys there are.
        let rows = b.iota(queries)?.trailing(1);
        let is_early = b.from(rows).with(Less, queries as i64 - 1);
        let reach = is_early.choose(past as i64, keys as i64).end()?;
        let is_behind = diagonal(b, LessEqual, [queries, keys], &reach)?;
        let open = total.unwrap_or(0.0.into());
        total = Some(b.from(is_behind).choose(open, f32::MIN).end()?);
    }
    let bias = match (total, bias) {
        (Some(total), Some(bias)) => Some(b.binary(Add, &total, bias)?),
        (total, bias) => total.or(bias.cloned()),
    };
    attend(b, n, operands, bias, None)
}

/// `Attention` and `QAttention`, which make their queries, keys and values from one input.
pub(super) fn projected(b: &mut Builder, n: &mut Call) -> Result<Vec<Tensor>> {
    let (x, weights) = (n.ranked(0, 3)?, n.ranked(1, 2)?);
    let mut tail = n.optional(2).cloned().map(Step::Add).into_iter().collect();
    let (all, [mask, past, bias]) = if n.operator == "QAttention" {
        let (x, weights) = (Quantized::of(n, [0, 3, 6])?, Quantized::of(n, [1, 4, 7])?);
        let all = scaled_product(b, &x, &weights, &mut tail)?;
        (all, [n.optional(5), n.optional(8), None])
    } else {
        let all = b.matmul(x.into(), weights.into(), &mut tail)?;
        (all, [3, 4, 5].map(|index| n.optional(index)))
    };
    let widths = match n.ints("qkv_hidden_sizes") {
        Some(widths) => extents(widths)?,
        None => vec![all.shape[2] / 3; 3],
    };
    ensure!(
        all.rank() == 3 && widths.len() == 3 && widths.iter().sum::<usize>() == all.shape[2],
        "weights of shape {:?} do not make queries, keys and values of {widths:?}",
        weights.shape
    );
    ensure!(
        past.is_none_or(|past| past.rank() == 5 && past.shape[0] == 2),
        "the past needs rank 5, with keys and values along its first axis"
    );
    let mut part = |index: usize| {
        let new = all.narrow(2, widths[..index].iter().sum(), widths[index]);
        let new = split_heads(&new, n.int("num_heads", 0))?;
        match past.filter(|_| index > 0) {
            Some(past) => b.concat(&[past.select(0, index - 1), new], 2),
            None => Ok(new),
        }
    };
    let (query, key, value) = (part(0)?, part(1)?, part(2)?);
    let past = past.map_or(0, |past| past.shape[3]);
    let mut outputs = vec![masked(b, n, [&query, &key, &value], [mask, bias], past)?];
    if n.output(1).is_some() {
        outputs.push(b.concat(&[key.insert(0, 1), value.insert(0, 1)], 0)?);
    }
    Ok(outputs)
}

pub(super) fn multi_head(b: &mut Builder, n: &mut Call) -> Result<Vec<Tensor>> {
    let mut start = 0;
    let mut part = |index: usize| {
        let mut x = n.ranked(index, 3)?.clone();
        // Keys and values that are by head already have had their bias.
        if let (Some(bias), 3) = (n.optional(3), x.rank()) {
            let (bias, width) = (b.reshape(bias, &[bias.count()])?, x.shape[2]);
            ensure!(start + width <= bias.count(), "the bias is too short");
            x = b.binary(Add, &x, &bias.narrow(0, start, width))?;
            start += width;
        }
        let new = split_heads(&x, n.int("num_heads", 0))?;
        match n.optional(5 + index).filter(|_| index > 0) {
            Some(_) => b.concat(&[n.ranked(5 + index, 4)?.clone(), new], 2),
            None => Ok(new),
        }
    };
    let (query, key, value) = (part(0)?, part(1)?, part(2)?);
    let past = n.optional(6).map_or(0, |past| past.shape[2]);
    let extras = [n.optional(4), n.optional(5)];
    let result = masked(b, n, [&query, &key, &value], extras, past)?;
    Ok(vec![result, key, value])
}
