// SPDX-License-Identifier: MIT

//! Operators that work element by element.

use vnpu_hw::command::{BinaryOp, Function, TernaryOp, Type, UnaryOp};

use super::Call;
use crate::builder::{function, Builder};
use crate::error::{ensure, fail};
use crate::tensor::Tensor;
use crate::{Node, Result};

/// The chip's function for `node`, if it has one.
pub fn activation(node: &Node) -> Option<Function> {
    let with = |op, alpha, beta| Some(function(op, node.float("alpha", alpha), beta));
    let op = match node.operator.as_str() {
        "Abs" => UnaryOp::Abs,
        "Atan" => UnaryOp::Atan,
        "BitwiseNot" => UnaryOp::BitNot,
        "Ceil" => UnaryOp::Ceil,
        "Cos" => UnaryOp::Cos,
        "Erf" => UnaryOp::Erf,
        "Exp" => UnaryOp::Exp,
        "Floor" => UnaryOp::Floor,
        "Gelu" if node.text("approximate", "none") == "tanh" => UnaryOp::GeluTanh,
        "Gelu" => UnaryOp::Gelu,
        "IsNaN" => UnaryOp::IsNan,
        "Log" => UnaryOp::Log,
        "Neg" => UnaryOp::Neg,
        "Not" => UnaryOp::Not,
        "Reciprocal" => UnaryOp::Reciprocal,
        "Relu" => UnaryOp::Relu,
        "Round" => UnaryOp::Round,
        "Sigmoid" => UnaryOp::Sigmoid,
        "Sign" => UnaryOp::Sign,
        "Sin" => UnaryOp::Sin,
        "Softplus" => UnaryOp::Softplus,
        "Sqrt" => UnaryOp::Sqrt,
        "Tan" => UnaryOp::Tan,
        "Tanh" => UnaryOp::Tanh,
        "Elu" => return with(UnaryOp::Elu, 1.0, 1.0),
        "HardSigmoid" => return with(UnaryOp::HardSigmoid, 0.2, node.float("beta", 0.5)),
        "HardSwish" => return with(UnaryOp::HardSwish, 1.0 / 6.0, 0.5),
        "LeakyRelu" => return with(UnaryOp::LeakyRelu, 0.01, 0.0),
        "Selu" => return with(UnaryOp::Elu, 1.673_263_2, node.float("gamma", 1.050_701)),
        "Swish" => return with(UnaryOp::Swish, 1.0, 0.0),
        _ => return None,
    };
    Some(op.into())
}

pub(super) fn unary(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let Some(function) = activation(n) else {
        fail!("the chip has no such function");
    };
    b.unary(function, n.tensor(0)?)
}

/// Functions of one variable that take several commands.
pub(super) fn formula(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = &b.cast(n.tensor(0)?, Type::F32)?;
    let zero = &Tensor::float(0.0);
    let alpha = n.float("alpha", 1.0);
    match n.operator.as_str() {
        "Celu" => {
            let scaled = b.binary(BinaryOp::Div, x, &Tensor::float(alpha))?;
            let curve = b.unary(UnaryOp::Expm1, &scaled)?;
            let curve = b.binary(BinaryOp::Mul, &curve, &Tensor::float(alpha))?;
            let negative = b.binary(BinaryOp::Less, x, zero)?;
            b.select(&negative, &curve, x)
        }
        "IsInf" => {
            // Nothing equals NaN, so that stands for a sign that is not looked for.
            let mut is = |flag, infinity| {
                let wanted = if n.int(flag, 1) != 0 {
                    infinity
                } else {
                    f32::NAN
                };
                b.binary(BinaryOp::Equal, x, &Tensor::float(wanted))
            };
            let above = is("detect_positive", f32::INFINITY)?;
            let below = is("detect_negative", f32::NEG_INFINITY)?;
            b.binary(BinaryOp::Or, &above, &below)
        }
        "Mish" => {
            let soft = b.unary(UnaryOp::Softplus, x)?;
            let gate = b.unary(UnaryOp::Tanh, &soft)?;
            b.binary(BinaryOp::Mul, x, &gate)
        }
        "Shrink" => {
            let (limit, bias) = (n.float("lambd", 0.5), n.float("bias", 0.0));
            let mut result = zero.clone();
            for (beyond, sign) in [(BinaryOp::Greater, 1.0), (BinaryOp::Less, -1.0)] {
                let outside = b.binary(beyond, x, &Tensor::float(sign * limit))?;
                let moved = b.binary(BinaryOp::Sub, x, &Tensor::float(sign * bias))?;
                result = b.select(&outside, &moved, &result)?;
            }
            Ok(result)
        }
        "Softsign" => {
            let magnitude = b.unary(UnaryOp::Abs, x)?;
            let divisor = b.binary(BinaryOp::Add, &magnitude, &Tensor::float(1.0))?;
            b.binary(BinaryOp::Div, x, &divisor)
        }
        _ => {
            let above = b.binary(BinaryOp::Greater, x, &Tensor::float(alpha))?;
            b.select(&above, x, zero)
        }
    }
}

/// Operators of two inputs, and those that fold any number.
pub(super) fn binary(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let mut result = n.tensor(0)?.clone();
    let op = match n.operator.as_str() {
        "And" => BinaryOp::And,
        "BitShift" if n.text("direction", "") == "LEFT" => BinaryOp::ShiftLeft,
        "BitShift" => BinaryOp::ShiftRight,
        "BitwiseAnd" => BinaryOp::BitAnd,
        "BitwiseOr" => BinaryOp::BitOr,
        "BitwiseXor" => BinaryOp::BitXor,
        "Div" => BinaryOp::Div,
        "Equal" => BinaryOp::Equal,
        "Greater" => BinaryOp::Greater,
        "GreaterOrEqual" => BinaryOp::GreaterEqual,
        "Less" => BinaryOp::Less,
        "LessOrEqual" => BinaryOp::LessEqual,
        "Max" => BinaryOp::Max,
        "Min" => BinaryOp::Min,
        "Mod" if n.flag("fmod") => BinaryOp::Rem,
        "Mod" => BinaryOp::Mod,
        "Mul" => BinaryOp::Mul,
        "Or" => BinaryOp::Or,
        "Pow" if n.tensor(1)?.rank() == 0 && n.tensor(1)?.known_float() == Some(2.0) => {
            return b.binary(BinaryOp::Mul, &result, &result)
        }
        "Pow" => BinaryOp::Pow,
        "PRelu" => BinaryOp::Prelu,
        "Sub" => BinaryOp::Sub,
        "Xor" => BinaryOp::Xor,
        _ => BinaryOp::Add,
    };
    for other in n.inputs[1..].iter().flatten() {
        result = b.binary(op, &result, other)?;
    }
    if n.operator == "Mean" {
        result = b.binary(
            BinaryOp::Div,
            &result,
            &Tensor::float(n.inputs.len() as f32),
        )?;
    }
    Ok(result)
}

/// Also the casts, as every result is converted to its output's type.
pub(super) fn identity(_: &mut Builder, n: &mut Call) -> Result<Tensor> {
    n.tensor(0).cloned()
}

pub(super) fn bit_cast(_: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = n.tensor(0)?;
    ensure!(
        x.ty.size() == n.ty.size(),
        "{:?} and {:?} differ in size",
        x.ty,
        n.ty
    );
    Ok(Tensor {
        ty: n.ty,
        ..x.clone()
    })
}

pub(super) fn clip(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = n.tensor(0)?;
    let bound = |index, name| {
        n.optional(index)
            .cloned()
            .or_else(|| Some(Tensor::float(*n.floats(name)?.first()?)))
    };
    match (bound(1, "min"), bound(2, "max")) {
        (Some(low), Some(high)) => b.ternary(TernaryOp::Clamp, x.ty, [x, &low, &high]),
        (Some(low), None) => b.binary(BinaryOp::Max, x, &low),
        (None, Some(high)) => b.binary(BinaryOp::Min, x, &high),
        (None, None) => Ok(x.clone()),
    }
}

/// Outside training nothing is dropped.
pub(super) fn dropout(_: &mut Builder, n: &mut Call) -> Result<Vec<Tensor>> {
    let x = n.tensor(0)?;
    Ok(vec![x.clone(), Tensor::filled(Type::Bool, &x.shape, 1)])
}

pub(super) fn select(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    b.select(n.tensor(0)?, n.tensor(1)?, n.tensor(2)?)
}
