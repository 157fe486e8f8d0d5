// SPDX-License-Identifier: MIT

//! Finds attention among commands, where it looks the same however a model spells it.

use std::collections::HashMap;

use vnpu_hw::command::{
    elements, Attention, Command, MatMul, RowOp, Rows, Shape, Tensor, Type, UnaryOp, RANK,
};

use crate::program::slots_of;

/// Whether `tensor` is `f32` in row-major order.
fn is_dense(tensor: &Tensor, shape: &Shape) -> bool {
    let follows = |d: usize| {
        shape[d] == 1 || u64::try_from(tensor.strides[d]) == Ok(elements(&shape[d + 1..]))
    };
    tensor.ty == Type::F32 && (0..RANK).all(follows)
}

/// Whether `c` is a plain softmax of the rows of `scores` into `weights`, both of `shape`.
fn is_softmax(c: &Rows, shape: &Shape, scores: &Tensor, weights: &Tensor) -> bool {
    let is_same = |own: &Tensor, other: &Tensor| {
        own.address == other.address && is_dense(own, &c.shape) && is_dense(other, shape)
    };
    c.op == RowOp::Softmax
        && !(c.scale.is_present() || c.bias.is_present())
        && (c.shape[5], elements(&c.shape)) == (shape[5], elements(shape))
        && is_same(&c.src, scores)
        && is_same(&c.dst, weights)
}

/// `c` with the batch extents of `other`, if those are its own cut into more dimensions.
fn cut_like(c: &MatMul, other: &Shape) -> Option<MatMul> {
    let (mut cut, mut own) = (*c, (0..4).rev().filter(|&d| c.shape[d] > 1));
    // The dimension that is being cut, and how much of it the dimensions so far cover.
    let (mut source, mut covered) = (own.next(), 1);
    for d in (0..4).rev() {
        cut.shape[d] = other[d];
        if other[d] == 1 {
            continue;
        }
        let (from, old, new) = (source?, &c.product, &mut cut.product);
        for (new, old) in [
            (&mut new.dst, old.dst),
            (&mut new.a, old.a),
            (&mut new.b, old.b),
            (&mut new.scale, old.scale),
            (&mut new.bias, old.bias),
        ] {
            new.strides[d] = old.strides[from].checked_mul(covered)?;
        }
        covered = covered.checked_mul(other[d].try_into().ok()?)?;
        if covered as u32 == c.shape[from] {
            (source, covered) = (own.next(), 1);
        }
    }
    source.is_none().then_some(cut)
}

/// The one command that does the work of three, if there is one.
fn join(commands: [&Command; 3]) -> Option<Command> {
    let [Command::MatMul(first), Command::Rows(softmax), Command::MatMul(second)] = commands else {
        return None;
    };
    // Each product has merged those of the batch's dimensions that its own operands allow.
    let first = cut_like(first, &second.shape).unwrap_or(*first);
    let second = cut_like(second, &first.shape)?;
    let (scores, mix) = (&first.product, &second.product);
    let fits = first.shape[..5] == second.shape[..5]
        && first.shape[5] == second.k
        && !(scores.packed || scores.residual.is_present() || mix.packed || mix.has_epilogue())
        && scores.activation.op == UnaryOp::Identity
        && is_softmax(softmax, &first.shape, &scores.dst, &mix.a);
    let attention = Command::from(Attention {
        shape: second.shape,
        dst: mix.dst,
        query: scores.a,
        key: scores.b,
        value: mix.b,
        scale: scores.scale,
        bias: scores.bias,
        features: first.k,
        keys: second.k,
    });
    (fits && attention.check().is_ok()).then_some(attention)
}

/// Puts an [`Attention`] in place of each product that ends one. The product and the softmax
/// before it stay, and are dropped later unless something else reads them.
pub fn fuse(commands: &[Command]) -> Vec<Command> {
    // For each slot, the last command so far that writes to it.
    let mut writers = HashMap::new();
    let mut fused = Vec::new();
    for (index, &command) in commands.iter().enumerate() {
        let joined = || {
            let source = |of: Command| writers.get(slots_of(of).get(1)?.as_ref()?).copied();
            let softmax: usize = source(command)?;
            let first = source(commands[softmax])?;
            // The first product's operands are now read later, so they must not have changed.
            let operands = slots_of(commands[first]).into_iter().flatten();
            let last_change = operands.filter_map(|slot| writers.get(&slot)).max();
            join([&commands[first], &commands[softmax], &command])
                .filter(|_| last_change == Some(&first))
        };
        fused.push(joined().unwrap_or(command));
        if let Some(slot) = slots_of(command)[0] {
            writers.insert(slot, index);
        }
    }
    fused
}
