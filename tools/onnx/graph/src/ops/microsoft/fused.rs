// SPDX-License-Identifier: MIT

//! Activations, normalisations and products with their neighbours fused in.

use vnpu_hw::command::BinaryOp::{Add, Equal};
use vnpu_hw::command::{ReduceOp, RowOp, TernaryOp, Type, UnaryOp};

use crate::builder::{function, Builder};
use crate::error::ensure;
use crate::ops::index::take;
use crate::ops::quantize::{self, Quantized};
use crate::ops::reduce::over;
use crate::ops::Call;
use crate::product::Step;
use crate::tensor::Tensor;
use crate::Result;

/// The sum of `terms` in `f32`. There is at least one.
fn sum<'a>(b: &mut Builder, terms: impl IntoIterator<Item = Option<&'a Tensor>>) -> Result<Tensor> {
    let mut terms = terms.into_iter().flatten();
    let first = b.cast(terms.next().unwrap_or(&Tensor::float(0.0)), Type::F32)?;
    terms
        .fold(b.from(first), |sum, term| sum.with(Add, term))
        .end()
}

pub(super) fn gelu(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = sum(b, [Some(n.tensor(0)?), n.optional(1)])?;
    match n.operator.as_str() {
        "BiasGelu" => b.unary(UnaryOp::Gelu, &x),
        "FastGelu" => b.unary(UnaryOp::GeluTanh, &x),
        _ => b.unary(function(UnaryOp::Swish, n.float("alpha", 1.702), 0.0), &x),
    }
}

pub(super) fn skip(b: &mut Builder, n: &mut Call) -> Result<Vec<Tensor>> {
    let (op, shift, bias) = match n.operator.as_str() {
        "SkipLayerNormalization" => (RowOp::LayerNorm, n.optional(3), n.optional(4)),
        _ => (RowOp::RmsNorm, None, n.optional(3)),
    };
    let x = sum(b, [Some(n.ranked(0, 1)?), n.optional(1), bias])?;
    let affine = [n.optional(2), shift];
    let y = b.rows(op, &x, x.rank() - 1, affine, n.float("epsilon", 1e-12))?;
    // Outputs 1 and 2 only hold their places: a node that uses them is refused.
    Ok(vec![y, x.clone(), x.clone(), x])
}

/// `EmbedLayerNormalization` and `QEmbedLayerNormalization`.
pub(super) fn embed(b: &mut Builder, n: &mut Call) -> Result<Vec<Tensor>> {
    let words = n.tensor(0)?;
    ensure!(
        words.rank() == 2,
        "the ids have shape {:?}, but need rank 2",
        words.shape
    );
    let is_quantized = n.operator == "QEmbedLayerNormalization";
    // Part of input `index` as floats. The quantized operator has a scale and a zero point for
    // each.
    let floats = |b: &mut Builder, index: usize, x: &Tensor| {
        if !is_quantized {
            return Ok(x.clone());
        }
        let operands = [x, n.tensor(index + 6)?, n.tensor(index + 11)?];
        b.ternary(TernaryOp::Dequantize, Type::F32, operands)
    };
    let in_order = b.iota(words.shape[1])?;
    let positions = n.optional(8).filter(|_| !is_quantized).unwrap_or(&in_order);
    let mut terms = Vec::new();
    for (table, ids) in [(2, Some(words)), (3, Some(positions)), (4, n.optional(1))] {
        if let Some(ids) = ids {
            let rows = take(b, n.ranked(table, 2)?, 0, ids)?;
            terms.push(floats(b, table, &rows)?);
        }
    }
    let x = sum(b, terms.iter().map(Some))?;
    let affine = [floats(b, 5, n.tensor(5)?)?, floats(b, 6, n.tensor(6)?)?];
    let epsilon = n.float("epsilon", 1e-12);
    let y = b.rows(
        RowOp::LayerNorm,
        &x,
        2,
        affine.each_ref().map(Some),
        epsilon,
    )?;
    let lengths = match n.optional(7) {
        Some(mask) => {
            let is_set = b.from(mask.broadcast(&words.shape)?).with(Equal, 1).end()?;
            over(b, ReduceOp::Sum, Type::I32, &is_set, &[1])?.select(1, 0)
        }
        None => Tensor::filled(Type::I32, &words.shape[..1], 0),
    };
    Ok(vec![y, lengths, x])
}

pub(super) fn matmul(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let factor = |index, name| {
        let mut x = n.tensor(index)?.clone();
        if let Some(rows) = x.rank().checked_sub(2) {
            if n.flag(&format!("transBatch{name}")) {
                x = x.move_axis(0, rows);
            }
            if n.flag(&format!("trans{name}")) {
                x = x.move_axis(rows, rows + 1);
            }
        }
        Ok(x)
    };
    let (left, right): (Result<_>, Result<_>) = (factor(0, "A"), factor(1, "B"));
    let alpha = n.float("alpha", 1.0);
    if alpha != 1.0 {
        n.tail.insert(0, Step::Mul(alpha.into()));
    }
    b.matmul((&left?).into(), (&right?).into(), &mut n.tail)
}

/// `MatMulIntegerToFloat`, and `DynamicQuantizeMatMul`, which quantizes its left factor itself.
pub(super) fn integer_matmul(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (left, right, bias) = match n.operator.as_str() {
        "MatMulIntegerToFloat" => (Quantized::of(n, [0, 2, 4])?, [1, 3, 5], 6),
        _ => (quantize::dynamically(b, n.tensor(0)?)?, [1, 2, 3], 4),
    };
    if let Some(bias) = n.optional(bias) {
        n.tail.insert(0, Step::Add(bias.clone()));
    }
    quantize::scaled_product(b, &left, &Quantized::of(n, right)?, &mut n.tail)
}
