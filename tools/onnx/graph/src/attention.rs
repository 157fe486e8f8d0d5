// SPDX-License-Identifier: MIT

//! Finds attention among commands, where it looks the same however a model spells it.

use std::collections::HashMap;

use vnpu_hw::command::{
    elements, Attention, Command, RowOp, Rows, Shape, Tensor, Type, UnaryOp, RANK,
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

/// The one command that does the work of three, if there is one.
fn join(commands: [&Command; 3]) -> Option<Command> {
    let [Command::MatMul(first), Command::Rows(softmax), Command::MatMul(second)] = commands else {
        return None;
    };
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
