// SPDX-License-Identifier: MIT

//! The inverse and hyperbolic functions that the chip lacks. Each formula is arranged so that it
//! keeps its precision near 0 and 1, and overflows only where its function does.

use std::f32::consts::LN_2;

use vnpu_hw::command::BinaryOp::{Add, Div, Greater, Less, Mul, Sub};
use vnpu_hw::command::Type;
use vnpu_hw::command::UnaryOp::{Abs, Atan, Exp, Expm1, Log, Log1p, Neg, Sqrt};

use super::Call;
use crate::builder::Builder;
use crate::tensor::Tensor;
use crate::Result;

/// `small`, or `ln 2x` where `x` is so large that the inverse hyperbolic functions equal that.
fn or_logarithm(b: &mut Builder, x: &Tensor, small: Tensor) -> Result<Tensor> {
    let large = b.from(x).then(Log).with(Add, LN_2).end()?;
    b.from(x).with(Greater, 1e9).choose(large, small).end()
}

/// `e^x / 2`, which is finite for a few `x` for which `e^x` is not.
fn half_power(b: &mut Builder, x: &Tensor) -> Result<Tensor> {
    let root = b.from(x).with(Mul, 0.5).then(Exp).end()?;
    b.from(&root).with(Mul, 0.5).with(Mul, &root).end()
}

/// An odd function, of an `x` that is not negative.
fn odd(b: &mut Builder, operator: &str, x: &Tensor) -> Result<Tensor> {
    let rest = b.from(1.0).with(Sub, x).end()?;
    match operator {
        "Asin" => {
            let cosine = b.from(x).with(Add, 1.0).with(Mul, rest).then(Sqrt);
            cosine.reversed(Div, x).then(Atan).end()
        }
        "Atanh" => {
            let ratio = b.from(x).with(Mul, 2.0).with(Div, rest);
            ratio.then(Log1p).with(Mul, 0.5).end()
        }
        "Asinh" => {
            let square = b.binary(Mul, x, x)?;
            let divisor = b.from(&square).with(Add, 1.0).then(Sqrt).with(Add, 1.0);
            let sum = divisor.reversed(Div, square).with(Add, x);
            let small = sum.then(Log1p).end()?;
            or_logarithm(b, x, small)
        }
        _ => {
            let excess = b.unary(Expm1, x)?;
            let ratio = b.from(&excess).with(Add, 1.0).reversed(Div, &excess);
            let small = ratio.with(Add, &excess).with(Mul, 0.5).end()?;
            let large = half_power(b, x)?;
            b.from(x).with(Greater, 20.0).choose(large, small).end()
        }
    }
}

pub(super) fn function(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = &b.cast(n.tensor(0)?, Type::F32)?;
    let magnitude = &b.unary(Abs, x)?;
    match n.operator.as_str() {
        "Acos" => {
            let above = b.from(x).with(Add, 1.0).end()?;
            let tangent = b.from(1.0).with(Sub, x).with(Div, above).then(Sqrt);
            tangent.then(Atan).with(Mul, 2.0).end()
        }
        "Acosh" => {
            let excess = b.from(x).with(Sub, 1.0).end()?;
            let above = b.from(x).with(Add, 1.0).then(Sqrt).end()?;
            let sine = b.from(&excess).then(Sqrt).with(Mul, above);
            let small = sine.with(Add, &excess).then(Log1p).end()?;
            or_logarithm(b, x, small)
        }
        "Cosh" => {
            let half = half_power(b, magnitude)?;
            b.from(0.25).with(Div, &half).with(Add, &half).end()
        }
        operator => {
            let y = odd(b, operator, magnitude)?;
            let negated = b.unary(Neg, &y)?;
            b.from(x).with(Less, 0.0).choose(negated, y).end()
        }
    }
}
