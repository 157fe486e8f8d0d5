// SPDX-License-Identifier: MIT

//! Matrix products and Einstein sums.

use vnpu_hw::command::{BinaryOp, ReduceOp, TernaryOp, Type};

use super::reduce::over;
use super::Call;
use crate::builder::Builder;
use crate::error::{ensure, fail};
use crate::product::{Factor, Step, Tail};
use crate::tensor::{broadcast, count, Tensor};
use crate::{Node, Result};

/// A parameter of the left factor, which as a vector has one element a row.
pub(super) fn by_row(parameter: &Tensor) -> Tensor {
    parameter.trailing(usize::from(parameter.rank() == 1))
}

pub(super) fn matmul(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let left = Factor {
        tensor: n.tensor(0)?.clone(),
        zero: n.optional(2).map(by_row),
    };
    let right = Factor {
        tensor: n.tensor(1)?.clone(),
        zero: n.optional(3).cloned(),
    };
    b.matmul(left, right, &mut n.tail)
}

/// The `alpha` and `beta` of a `Gemm` of integers of `ty`, as two numerators and a denominator that
/// 64 bits can compute with exactly.
pub(super) fn fractions(n: &Node, ty: Type) -> Result<[i64; 3]> {
    let factors = ["alpha", "beta"].map(|name| f64::from(n.float(name, 1.0)));
    // Sums of 64 bits leave no room for a fraction.
    for shift in 0..if ty.size() < 8 { 31 } else { 1 } {
        let denominator = 1 << shift;
        let limit = if shift == 0 { i64::MAX } else { 1 << 30 };
        let numerators = factors.map(|factor| factor * denominator as f64);
        if numerators
            .iter()
            .all(|x| x.fract() == 0.0 && x.abs() < limit as f64)
        {
            return Ok([numerators[0] as i64, numerators[1] as i64, denominator]);
        }
    }
    fail!("the chip cannot scale integers by {factors:?} exactly");
}

pub(super) fn gemm(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let matrix = |index, transposed| {
        let x = n.tensor(index)?;
        ensure!(
            x.rank() == 2,
            "input {index} has shape {:?}, but needs rank 2",
            x.shape
        );
        Ok(x.permute(if n.flag(transposed) { &[1, 0] } else { &[0, 1] }))
    };
    let (left, right) = (matrix(0, "transA")?, matrix(1, "transB")?);
    let shape = [left.shape[0], right.shape[1]];
    if !left.ty.is_float() {
        let [alpha, beta, denominator] = fractions(n, left.ty)?.map(Tensor::integer);
        let product = b.matmul((&left).into(), (&right).into(), &mut Tail::new())?;
        let mut sum = b.binary(BinaryOp::Mul, &product, &alpha)?;
        if let Some(addend) = n.optional(2) {
            let addend = addend.broadcast(&shape)?;
            sum = b.ternary(TernaryOp::MulAdd, sum.ty, [&addend, &beta, &sum])?;
        }
        return b.binary(BinaryOp::Div, &sum, &denominator);
    }
    let (alpha, beta) = (n.float("alpha", 1.0), n.float("beta", 1.0));
    if let Some(addend) = n.optional(2).filter(|_| beta != 0.0) {
        let scaled = if beta == 1.0 {
            addend
        } else {
            &b.binary(BinaryOp::Mul, addend, &Tensor::float(beta))?
        };
        n.tail.insert(0, Step::Add(scaled.broadcast(&shape)?));
    }
    if alpha != 1.0 {
        n.tail.insert(0, Step::Mul(Tensor::float(alpha)));
    }
    b.matmul((&left).into(), (&right).into(), &mut n.tail)
}

/// The labels of a term's axes. A letter is its own label. The axes of an ellipsis get labels that
/// count down to -1, so that they align from the right and sort first.
fn labels(term: &str, ellipsis_rank: impl FnOnce(usize) -> usize) -> Vec<i64> {
    let letters = |part: &str| part.bytes().map(i64::from).collect::<Vec<_>>();
    let Some((before, after)) = term.split_once("...") else {
        return letters(term);
    };
    let rank = ellipsis_rank(before.len() + after.len()) as i64;
    [letters(before), (-rank..0).collect(), letters(after)].concat()
}

/// A view of `x` with an axis for each of `all`. A label that repeats in `own` gives a diagonal.
fn spread(x: &Tensor, own: &[i64], all: &[i64]) -> Result<Tensor> {
    ensure!(
        own.len() == x.rank(),
        "the equation does not fit an input of shape {:?}",
        x.shape
    );
    let (mut shape, mut strides) = (Vec::new(), Vec::new());
    for label in all {
        let axes = || (0..x.rank()).filter(|&d| own[d] == *label);
        let extent = axes().next().map_or(1, |d| x.shape[d]);
        ensure!(
            axes().all(|d| x.shape[d] == extent),
            "an input of shape {:?} has no such diagonal",
            x.shape
        );
        shape.push(extent);
        strides.push(axes().map(|d| x.strides[d]).sum());
    }
    Ok(Tensor {
        shape,
        strides,
        ..x.clone()
    })
}

/// Multiplies two tensors of one rank, and sums to extent 1 along the axes that are `summed`.
fn contract(
    b: &mut Builder,
    x: &Tensor,
    y: &Tensor,
    summed: impl Fn(usize) -> bool,
) -> Result<Tensor> {
    let shape = broadcast(&x.shape, &y.shape)?;
    let [mut batch, mut rows, mut inner, mut columns] = [const { Vec::new() }; 4];
    for d in 0..shape.len() {
        match (summed(d), x.shape[d] == 1, y.shape[d] == 1) {
            (true, ..) => inner.push(d),
            (_, false, false) => batch.push(d),
            (_, _, true) => rows.push(d),
            _ => columns.push(d),
        }
    }
    let extents = |axes: &[usize]| axes.iter().map(|&d| shape[d]).collect::<Vec<_>>();
    let mut matrices = |t: &Tensor, first: &[usize], second: &[usize]| {
        let order = [&batch, first, second].concat();
        let view = t.permute(&order).broadcast(&extents(&order))?;
        b.reshape(
            &view,
            &[
                extents(&batch),
                vec![count(&extents(first)), count(&extents(second))],
            ]
            .concat(),
        )
    };
    let (left, right) = (matrices(x, &rows, &inner)?, matrices(y, &inner, &columns)?);
    let [left, right] = [left, right].map(|t| {
        if t.ty.is_float() {
            Ok(t)
        } else {
            b.cast(&t, Type::I64)
        }
    });
    let product = b.matmul((&left?).into(), (&right?).into(), &mut Tail::new())?;
    let order = [batch, rows, columns].concat();
    let product = b.reshape(&product, &extents(&order))?.trailing(inner.len());
    Ok(product.unpermute(&[order, inner].concat()))
}

pub(super) fn einsum(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let equation = n.text("equation", "").replace(' ', "");
    let (terms, result) = equation
        .split_once("->")
        .map_or((&*equation, None), |(l, r)| (l, Some(r)));
    let inputs: Vec<&Tensor> = n.inputs.iter().flatten().collect();
    ensure!(
        terms.split(',').count() == inputs.len(),
        "{equation:?} does not fit {} inputs",
        inputs.len()
    );
    let own = |(term, x): (&str, &&Tensor)| labels(term, |named| x.rank().saturating_sub(named));
    let terms: Vec<_> = terms.split(',').zip(&inputs).map(own).collect();
    let used = terms.concat();
    let mut all = used.clone();
    all.sort_unstable();
    all.dedup();
    let once = |label: &i64| *label < 0 || used.iter().filter(|other| *other == label).count() == 1;
    let kept = match result {
        Some(term) => labels(term, |_| all.iter().filter(|&&label| label < 0).count()),
        None => all.iter().copied().filter(once).collect(),
    };
    let Some(order) = kept
        .iter()
        .map(|label| all.binary_search(label).ok())
        .collect::<Option<Vec<_>>>()
    else {
        fail!("the output of {equation:?} has a label that no input has");
    };

    let mut product = spread(inputs[0], &terms[0], &all)?;
    for i in 1..inputs.len() {
        let done = |d: usize| {
            !kept.contains(&all[d]) && !terms[i + 1..].iter().any(|t| t.contains(&all[d]))
        };
        product = contract(b, &product, &spread(inputs[i], &terms[i], &all)?, done)?;
    }
    let left: Vec<usize> = (0..all.len())
        .filter(|d| !order.contains(d) && product.shape[*d] != 1)
        .collect();
    if !left.is_empty() {
        product = over(b, ReduceOp::Sum, product.ty, &product, &left)?;
    }
    Ok(product.permute(&order))
}
