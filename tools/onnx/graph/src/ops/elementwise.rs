// SPDX-License-Identifier: MIT

//! Operators that work element by element.

use half::f16;
use vnpu_hw::command::{BinaryOp, Function, ReduceOp, TernaryOp, Type, UnaryOp};

use super::reduce::over;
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

pub(super) fn pow(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let (x, y) = (n.tensor(0)?, n.tensor(1)?);
    let known = y.known_real().filter(|_| y.rank() == 0);
    match (x.ty.is_float(), y.ty.is_float()) {
        _ if known == Some(2.0) => b.binary(BinaryOp::Mul, x, x),
        (false, true) if known == Some(3.0) => b.binary(BinaryOp::Pow, x, &Tensor::integer(3)),
        (false, true) => {
            let bits = Tensor {
                ty: Type::U32,
                ..b.cast(y, Type::F32)?
            };
            b.binary(BinaryOp::PowFloat, x, &bits)
        }
        (true, false)
            if y.known_integers()
                .is_none_or(|all| all.iter().any(is_rounded)) =>
        {
            // Every `f32` from 2^24 on is even, so the sign must come from the integer.
            let power = b.binary(BinaryOp::Pow, x, y)?;
            let odd = b.binary(BinaryOp::BitAnd, y, &Tensor::integer(1))?;
            let below = b.binary(BinaryOp::Less, x, &Tensor::float(0.0))?;
            let negative = b.binary(BinaryOp::And, &odd, &below)?;
            let magnitude = b.unary(UnaryOp::Abs, &power)?;
            let negated = b.unary(UnaryOp::Neg, &magnitude)?;
            b.select(&negative, &negated, &power)
        }
        _ => b.binary(BinaryOp::Pow, x, y),
    }
}

/// Whether an `f32` might not hold `integer`.
fn is_rounded(integer: &i64) -> bool {
    integer.unsigned_abs() > 1 << f32::MANTISSA_DIGITS
}

/// The integers of `divisor`, by way of a lookup that reports a bad index if any is 0. The chip
/// would divide by 0 without complaint.
fn checked_divisor(b: &mut Builder, divisor: &Tensor) -> Result<Tensor> {
    if divisor
        .known_integers()
        .is_some_and(|all| !all.contains(&0))
    {
        return Ok(divisor.clone());
    }
    let zeros = b.unary(UnaryOp::Not, divisor)?;
    let axes: Vec<usize> = (0..zeros.rank()).collect();
    let any = over(b, ReduceOp::Max, Type::I64, &zeros, &axes)?;
    let one = b.gather(&Tensor::filled(divisor.ty, &[1], 1), &any)?;
    b.binary(BinaryOp::Mul, divisor, &one)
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
        "PRelu" => BinaryOp::Prelu,
        "Sub" => BinaryOp::Sub,
        "Xor" => BinaryOp::Xor,
        _ => BinaryOp::Add,
    };
    if matches!(op, BinaryOp::Div | BinaryOp::Rem | BinaryOp::Mod) && !result.ty.is_float() {
        let divisor = checked_divisor(b, n.tensor(1)?)?;
        return b.binary(op, &result, &divisor);
    }
    // A narrow float might not hold a partial sum.
    if result.ty.is_float() && (n.operator == "Mean" || n.inputs.len() > 2) {
        result = b.cast(&result, Type::F32)?;
    }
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
pub(super) fn identity(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let x = n.tensor(0)?;
    // The chip would saturate a float, where the CPU wraps the integer that it is cut to.
    match n.ty {
        Type::U8 | Type::I8 | Type::U16 | Type::I16 if x.ty.is_float() => b.cast(x, Type::I32),
        Type::U32 if x.ty.is_float() => b.cast(x, Type::I64),
        _ => Ok(x.clone()),
    }
}

/// Rounds a weight to `f16`. Models mask scores with a huge negative number, which they also
/// multiply by zero. That must stay finite, or the product would be NaN.
pub(super) fn round_weight(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    const HIGHEST_MASK: f32 = -1e9;
    let x = n.tensor(0)?;
    if let Some(number) = x.known_float() {
        let rounded = match (f32::MIN..=HIGHEST_MASK).contains(&number) {
            true => f16::MIN,
            false => f16::from_f32(number),
        };
        return Ok(Tensor::filled(
            Type::F16,
            &x.shape,
            rounded.to_bits().into(),
        ));
    }
    let is_mask = b.binary(BinaryOp::LessEqual, x, &Tensor::float(HIGHEST_MASK))?;
    let least = Tensor::float(f16::MIN.into());
    b.ternary(TernaryOp::Select, Type::F16, [&is_mask, &least, x])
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
    let mut bound = |index, name, widest| {
        let given = n.optional(index).cloned();
        if !x.ty.is_float() {
            return Ok(given);
        }
        // A float's bound is the greatest finite number by default, and is no bound if it is NaN.
        let given = given.unwrap_or(Tensor::float(n.float(name, widest)));
        if given.known_real().is_some_and(|bound| !bound.is_nan()) {
            return Ok(Some(given));
        }
        let is_nan = b.unary(UnaryOp::IsNan, &given)?;
        b.select(&is_nan, &Tensor::float(widest * f32::INFINITY), &given)
            .map(Some)
    };
    match (bound(1, "min", f32::MIN)?, bound(2, "max", f32::MAX)?) {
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
