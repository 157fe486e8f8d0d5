// SPDX-License-Identifier: MIT

//! `GroupQueryAttention` and `RotaryEmbedding`, of which language models are built.

use vnpu_hw::command::BinaryOp::{Add, And, Greater, LessEqual, Min, Sub};
use vnpu_hw::command::ScatterOp;

use super::attention::attend;
use crate::builder::Builder;
use crate::error::ensure;
use crate::ops::attention::{embed, rotate, rotation, split_heads};
use crate::ops::index::take;
use crate::ops::Call;
use crate::tensor::{extents, Tensor};
use crate::Result;

/// The cosines and sines of `pairs` pairs at `positions`, from the tables at input `first` and the
/// next. The CPU provider takes a table for rows of that length, whatever its shape.
fn angles(
    b: &mut Builder,
    n: &Call,
    first: usize,
    pairs: usize,
    positions: &Tensor,
) -> Result<[Tensor; 2]> {
    let mut look_up = |index| {
        let table = n.tensor(index)?;
        let rows = table.count().checked_div(pairs).unwrap_or(0);
        let table = b
            .reshape(table, &[table.count()])?
            .narrow(0, 0, rows * pairs);
        let table = b.reshape(&table, &[rows, pairs])?;
        take(b, &table, 0, positions)
    };
    Ok([look_up(first)?, look_up(first + 1)?])
}

/// `length` positions in a row, from the first element of `start`.
fn counting(b: &mut Builder, start: &Tensor, length: usize) -> Result<Tensor> {
    ensure!(start.count() > 0, "no position is given");
    let steps = b.iota(length)?;
    b.binary(Add, &start.permute(&[]), &steps)
}

pub(super) fn rotary(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (x, given, pairs) = (n.ranked(0, 3)?, n.tensor(1)?, n.ranked(2, 2)?.shape[1]);
    let turned = match n.int("rotary_embedding_dim", 0) {
        0 => 2 * pairs,
        features => extents(&[features])?[0],
    };
    let x = match n.int("num_heads", 0) {
        heads if n.flag("rotary_embedding_dim") => split_heads(x, heads)?,
        _ => split_heads(x, (x.shape[2] / turned.max(1)) as i64)?,
    };
    let positions = match given.rank() {
        0 | 1 => counting(b, given, x.shape[2])?,
        _ => given.clone(),
    };
    let angles = angles(b, n, 2, turned / 2, &positions)?;
    embed(b, n, &x, angles)
}

/// The queries, keys and values of this step, by batch, head, position and feature.
fn operands(n: &Call) -> Result<[Tensor; 3]> {
    let [heads, shared] = ["num_heads", "kv_num_heads"].map(|name| n.int(name, 0));
    if n.optional(1).is_some() {
        let part = |index, heads| split_heads(n.ranked(index, 3)?, heads);
        return Ok([part(0, heads)?, part(1, shared)?, part(2, shared)?]);
    }
    let counts = extents(&[heads, shared])?;
    let (all, [heads, shared]) = (n.ranked(0, 3)?, [counts[0], counts[1]]);
    ensure!(
        all.rank() == 3,
        "the input has shape {:?}, but needs rank 3",
        all.shape
    );
    let all = split_heads(all, (heads + 2 * shared) as i64)?;
    let parts = [(0, heads), (heads, shared), (heads + shared, shared)];
    Ok(parts.map(|(start, count)| all.narrow(1, start, count)))
}

/// The cache `past` with `new` written at `positions`, and with room for at least `total`. A cache
/// that has that room keeps its size, so that a program may give one tensor as both.
fn append(
    b: &mut Builder,
    past: Option<&Tensor>,
    new: &Tensor,
    positions: &Tensor,
    total: usize,
) -> Result<Tensor> {
    let nothing = new.narrow(2, 0, 0);
    let past = past.unwrap_or(&nothing);
    ensure!(
        past.rank() == 4 && [0, 1, 3].iter().all(|&d| past.shape[d] == new.shape[d]),
        "a cache of shape {:?} does not fit entries of shape {:?}",
        past.shape,
        new.shape
    );
    let (had, mut shape) = (past.shape[2], past.shape.clone());
    shape[2] = had.max(total);
    let (cache, new) = (b.working(past.ty, &shape)?, b.cast(new, past.ty)?);
    b.copy(&cache.narrow(2, 0, had), past)?;
    b.copy(&cache.narrow(2, had, shape[2] - had), &0.into())?;
    let table = cache.insert(2, 1).move_axis(3, 4);
    b.scatter(
        ScatterOp::Replace,
        &table,
        &positions.insert(1, 1).trailing(1),
        &new,
    )?;
    Ok(cache)
}

/// Where the tokens of this step stand. It follows from inputs and attributes that the layers of a
/// model have in common, so it is computed once.
struct Layout {
    /// By batch and token.
    positions: Tensor,
    /// What is added to the scores.
    bias: Tensor,
    /// Which places of the cache hold a token, by batch, head and place.
    is_used: Tensor,
    /// The two factors of the rotation, if there is one.
    rotation: Vec<Tensor>,
}

impl Layout {
    fn new(b: &mut Builder, n: &Call, sizes: [usize; 3]) -> Result<Self> {
        let inputs = (5..=10).map(|index| n.input(index).map_or(-1, |value| value as i64));
        let attributes = ["do_rotary", "rotary_interleaved", "local_window_size"];
        let numbers = inputs.chain(attributes.map(|name| n.int(name, 0)));
        let key = ("layout", numbers.chain(sizes.map(|it| it as i64)).collect());
        let mut tensors = b.shared(key, |b| Self::compute(b, n, sizes))?;
        let rotation = tensors.split_off(3);
        let [positions, bias, is_used] = [0, 1, 2].map(|index| tensors[index].clone());
        Ok(Self {
            positions,
            bias,
            is_used,
            rotation,
        })
    }

    /// The fields, in order.
    fn compute(
        b: &mut Builder,
        n: &Call,
        [batch, queries, total]: [usize; 3],
    ) -> Result<Vec<Tensor>> {
        // The position of each sequence's last token. A first prompt may be padded beyond that.
        let (last, is_first) = (b.reshape(n.tensor(5)?, &[batch, 1])?, queries == total);
        let mut positions = b.iota(queries)?.insert(0, batch);
        if !is_first {
            let ahead = b.from(positions).with(Add, &last);
            positions = ahead.with(Sub, queries as i64 - 1).end()?;
        }

        // The padding of a prompt sees what its last token does.
        let newest = b.binary(Min, &positions, &last)?.insert(1, 1).trailing(1);
        let places = b.iota(total)?;
        let is_used = b.binary(LessEqual, &places.trailing(1), &last.trailing(2))?;
        let mut is_open = b.binary(LessEqual, &places, &newest)?;
        let window = n.int("local_window_size", -1);
        if window > 0 {
            let is_near = b.from(places).with(Add, window.min(i32::MAX.into()));
            is_open = is_near.with(Greater, newest).with(And, is_open).end()?;
        }
        let open = match n.optional(10) {
            Some(bias) if bias.rank() == 4 && bias.shape[3] > total => bias.narrow(3, 0, total),
            bias => bias.cloned().unwrap_or(0.0.into()),
        };
        let bias = b.from(is_open).choose(open, f32::NEG_INFINITY).end()?;

        let mut fields = vec![positions.clone(), bias, is_used];
        if n.flag("do_rotary") {
            let turns = match n.optional(9) {
                Some(given) if is_first => counting(b, given, queries)?,
                given => given.unwrap_or(&positions).clone(),
            };
            let angles = angles(b, n, 7, n.ranked(7, 2)?.shape[1], &turns)?;
            fields.extend(rotation(
                b,
                angles,
                [batch, queries],
                n.flag("rotary_interleaved"),
            )?);
        }
        Ok(fields)
    }
}

pub(super) fn attention(b: &mut Builder, n: &mut Call) -> Result<Vec<Tensor>> {
    let [mut query, mut key, value] = operands(n)?;
    let (batch, queries) = (query.shape[0], query.shape[2]);
    let total = extents(&[b.integer(n.tensor(6)?)?])?[0];
    let layout = Layout::new(b, n, [batch, queries, total])?;
    if let [own, other] = &layout.rotation[..] {
        for x in [&mut query, &mut key] {
            *x = rotate(b, x, [own, other], n.flag("rotary_interleaved"))?;
        }
    }
    let keys = append(b, n.optional(3), &key, &layout.positions, total)?;
    let values = append(b, n.optional(4), &value, &layout.positions, total)?;

    let mut seen = [&keys, &values].map(|cache| cache.narrow(2, 0, total));
    // Behind a shorter sequence a cache may hold anything, and a NaN would get past the mask.
    for cache in seen.iter_mut().filter(|_| batch > 1) {
        *cache = b.from(&layout.is_used).choose(&*cache, 0.0).end()?;
    }
    let smooth = (n.int("smooth_softmax", -1) == 1).then(|| 0.0.into());
    let sink = n.optional(11).map(|sink| sink.trailing(2)).or(smooth);
    let result = attend(b, n, [&query, &seen[0], &seen[1]], Some(layout.bias), sink)?;
    Ok(vec![result, keys, values])
}
