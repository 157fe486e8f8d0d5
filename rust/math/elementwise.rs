// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Functions of one, two and three elements, applied in place.

use crate::{
    float::{self, canonical, clip},
    power::pow_wide,
    scratch::{split, take},
};
use vnpu_hw::{
    command::{BinaryOp, Function, TernaryOp, Type, UnaryOp},
    tile::Span,
};

/// `x[i] = value`, where `y` and `z` repeat along `x`.
macro_rules! each {
    ($xs:ident, |$x:ident| $value:expr) => {
        for slot in $xs {
            let $x = *slot;
            *slot = $value;
        }
    };
    ($xs:ident, $ys:ident, |$x:ident, $y:ident| $value:expr) => {
        while let Some(part) = take(&mut $xs, $ys.len()) {
            for (slot, &$y) in part.iter_mut().zip($ys) {
                let $x = *slot;
                *slot = $value;
            }
        }
    };
    ($xs:ident, $ys:ident, $zs:ident, |$x:ident, $y:ident, $z:ident| $value:expr) => {{
        let (mut ys, mut zs) = ($ys, $zs);
        while let Some(part) = take(&mut $xs, ys.len().min(zs.len())) {
            for ((slot, &$y), &$z) in part.iter_mut().zip(ys).zip(zs) {
                let $x = *slot;
                *slot = $value;
            }
            ys = ys
                .get(part.len()..)
                .filter(|rest| !rest.is_empty())
                .unwrap_or($ys);
            zs = zs
                .get(part.len()..)
                .filter(|rest| !rest.is_empty())
                .unwrap_or($zs);
        }
    }};
}

#[inline(always)]
fn truth(holds: bool) -> f32 {
    if holds {
        1.0
    } else {
        0.0
    }
}

#[inline(always)]
pub(crate) fn unary(scratch: &mut [u8], function: Function, domain: Type, x: Span) -> Option<()> {
    use UnaryOp::*;
    if domain != Type::F32 {
        return unary_integer(split(scratch, x)?.0, function.op, domain == Type::I64);
    }
    let xs = split::<f32>(scratch, x)?.0;
    let (alpha, beta) = (
        f32::from_bits(function.alpha.0),
        f32::from_bits(function.beta.0),
    );
    macro_rules! table {
        (|$x:ident| $($op:ident => $value:expr,)*) => {
            match function.op {
                $($op => each!(xs, |$x| canonical($value)),)*
                _ => return unary_rare(xs, function.op, alpha, beta),
            }
        };
    }
    table! { |x|
        Identity => x,
        Relu => if x < 0.0 { 0.0 } else { x },
        Clip => clip(x, alpha, beta),
        Affine => alpha * x + beta,
        Sqrt => float::sqrt(x),
        Exp => float::exp(x),
        Log => float::log(x),
        Expm1 => float::expm1(x),
        Softplus => float::max(x, 0.0) + float::log1p(float::exp(-x.abs())),
        Elu => beta * if x < 0.0 { alpha * float::expm1(x) } else { x },
        Erf => float::erf(x),
        Tanh => float::tanh(x),
        Sigmoid => float::sigmoid(x),
        Swish => x * float::sigmoid(alpha * x),
        Gelu => x * float::normal(x),
        // (1 + tanh(u)) / 2 is sigmoid(2u).
        GeluTanh => x * float::sigmoid(1.595_769_2 * (x + 0.044_715 * x * x * x)),
    }
    Some(())
}

/// The functions that are not worth a copy for each instruction set.
#[inline(never)]
fn unary_rare(xs: &mut [f32], op: UnaryOp, alpha: f32, beta: f32) -> Option<()> {
    use UnaryOp::*;
    macro_rules! table {
        (|$x:ident| $($op:ident => $value:expr,)*) => {
            match op {
                $($op => each!(xs, |$x| canonical($value)),)*
                _ => return None,
            }
        };
    }
    table! { |x|
        Neg => -x,
        Abs => x.abs(),
        Sign => if x.is_nan() { x } else { truth(x > 0.0) - truth(x < 0.0) },
        Not => truth(x == 0.0),
        IsNan => truth(x.is_nan()),
        Floor => float::floor(x),
        Ceil => float::ceil(x),
        Round => float::round(x),
        Reciprocal => 1.0 / x,
        Sin => float::sin(x),
        Cos => float::cos(x),
        Tan => float::tan(x),
        Atan => float::atan(x),
        Log1p => float::log1p(x),
        LeakyRelu => if x < 0.0 { alpha * x } else { x },
        HardSigmoid => clip(alpha * x + beta, 0.0, 1.0),
        HardSwish => x * clip(alpha * x + beta, 0.0, 1.0),
    }
    Some(())
}

/// `a < b`, where both are signed or both are not.
#[inline(always)]
pub(crate) fn less(a: i64, b: i64, signed: bool) -> bool {
    if signed {
        a < b
    } else {
        (a as u64) < b as u64
    }
}

#[inline(never)]
fn unary_integer(xs: &mut [i64], op: UnaryOp, signed: bool) -> Option<()> {
    for slot in xs {
        let (x, negative) = (*slot, less(*slot, 0, signed));
        *slot = match op {
            UnaryOp::Identity => x,
            UnaryOp::Neg => x.wrapping_neg(),
            UnaryOp::Abs if negative => x.wrapping_neg(),
            UnaryOp::Sign if negative => -1,
            UnaryOp::Relu if negative => 0,
            UnaryOp::Abs | UnaryOp::Relu => x,
            UnaryOp::Sign => (x != 0).into(),
            UnaryOp::Not => (x == 0).into(),
            UnaryOp::BitNot => !x,
            UnaryOp::IsNan => 0,
            _ => return None,
        };
    }
    Some(())
}

#[inline(always)]
pub(crate) fn binary(
    scratch: &mut [u8],
    op: BinaryOp,
    domain: Type,
    x: Span,
    y: Span,
) -> Option<()> {
    if domain != Type::F32 {
        let (xs, rest) = split(scratch, x)?;
        binary_integer(xs, rest.get(y)?, op, domain == Type::I64);
        return Some(());
    }
    let (mut xs, rest) = split::<f32>(scratch, x)?;
    let ys = rest.get::<f32>(y)?;
    match op {
        BinaryOp::Add => each!(xs, ys, |a, b| canonical(a + b)),
        BinaryOp::Sub => each!(xs, ys, |a, b| canonical(a - b)),
        BinaryOp::Mul => each!(xs, ys, |a, b| canonical(a * b)),
        BinaryOp::Div => each!(xs, ys, |a, b| canonical(a / b)),
        BinaryOp::Min => each!(xs, ys, |a, b| canonical(float::min(a, b))),
        BinaryOp::Max => each!(xs, ys, |a, b| canonical(float::max(a, b))),
        BinaryOp::KeepGreater => each!(xs, ys, |a, b| canonical(if b > a { b } else { a })),
        _ => return binary_rare(xs, ys, op),
    }
    Some(())
}

#[inline(never)]
fn binary_rare(mut xs: &mut [f32], ys: &[f32], op: BinaryOp) -> Option<()> {
    use BinaryOp::*;
    let modulo = |a: f32, b: f32| match float::rem(a, b) {
        r if r != 0.0 && (r < 0.0) != (b < 0.0) => r + b,
        r => r.copysign(b),
    };
    match op {
        Rem => each!(xs, ys, |a, b| canonical(float::rem(a, b))),
        Mod => each!(xs, ys, |a, b| canonical(modulo(a, b))),
        Pow if ys.iter().all(|&b| b == 2.0) => each!(xs, |a| canonical(a * a)),
        Pow => each!(xs, ys, |a, b| canonical(if b == 2.0 {
            a * a
        } else {
            float::pow(a, b)
        })),
        Prelu => each!(xs, ys, |a, b| canonical(if a < 0.0 { a * b } else { a })),
        Equal => each!(xs, ys, |a, b| truth(a == b)),
        NotEqual => each!(xs, ys, |a, b| truth(a != b)),
        Less => each!(xs, ys, |a, b| truth(a < b)),
        LessEqual => each!(xs, ys, |a, b| truth(a <= b)),
        Greater => each!(xs, ys, |a, b| truth(a > b)),
        GreaterEqual => each!(xs, ys, |a, b| truth(a >= b)),
        And => each!(xs, ys, |a, b| truth((a != 0.0) & (b != 0.0))),
        Or => each!(xs, ys, |a, b| truth((a != 0.0) | (b != 0.0))),
        Xor => each!(xs, ys, |a, b| truth((a != 0.0) ^ (b != 0.0))),
        _ => return None,
    }
    Some(())
}

/// The quotient and remainder, both 0 when `b` is.
fn divide(a: i64, b: i64, signed: bool) -> (i64, i64) {
    let quotient = match (signed, b) {
        (_, 0) => return (0, 0),
        (true, _) => a.checked_div(b).unwrap_or(i64::MIN),
        (false, _) => (a as u64).checked_div(b as u64).unwrap_or(0) as i64,
    };
    (quotient, a.wrapping_sub(quotient.wrapping_mul(b)))
}

fn power(mut base: i64, exponent: i64, signed: bool) -> i64 {
    if less(exponent, 0, signed) && base != 1 && base != -1 {
        return 0;
    }
    let (mut result, mut bits) = (1i64, exponent as u64);
    while bits != 0 {
        if bits & 1 != 0 {
            result = result.wrapping_mul(base);
        }
        (base, bits) = (base.wrapping_mul(base), bits >> 1);
    }
    result
}

#[inline(never)]
fn binary_integer(mut xs: &mut [i64], ys: &[i64], op: BinaryOp, signed: bool) {
    use BinaryOp::*;
    let less = |a, b| less(a, b, signed);
    each!(xs, ys, |a, b| match op {
        Add => a.wrapping_add(b),
        Sub => a.wrapping_sub(b),
        Mul => a.wrapping_mul(b),
        Div => divide(a, b, signed).0,
        Rem => divide(a, b, signed).1,
        Mod => match divide(a, b, signed).1 {
            r if r != 0 && less(r, 0) != less(b, 0) => r.wrapping_add(b),
            r => r,
        },
        Pow => power(a, b, signed),
        PowFloat => {
            let base = if signed { a as f64 } else { a as u64 as f64 };
            pow_wide(base, f32::from_bits(b as u32)) as i64
        }
        Min if less(b, a) => b,
        Max | KeepGreater if less(a, b) => b,
        Prelu if less(a, 0) => a.wrapping_mul(b),
        Min | Max | KeepGreater | Prelu => a,
        Equal => (a == b).into(),
        NotEqual => (a != b).into(),
        Less => less(a, b).into(),
        LessEqual => (!less(b, a)).into(),
        Greater => less(b, a).into(),
        GreaterEqual => (!less(a, b)).into(),
        And => (a != 0 && b != 0).into(),
        Or => (a != 0 || b != 0).into(),
        Xor => ((a != 0) != (b != 0)).into(),
        BitAnd => a & b,
        BitOr => a | b,
        BitXor => a ^ b,
        ShiftRight if signed => a.wrapping_shr((b as u64).min(63) as u32),
        ShiftLeft | ShiftRight if b as u64 > 63 => 0,
        ShiftLeft => a.wrapping_shl(b as u32),
        ShiftRight => (a as u64).wrapping_shr(b as u32) as i64,
    })
}

#[inline(always)]
pub(crate) fn ternary(
    scratch: &mut [u8],
    op: TernaryOp,
    domain: Type,
    [x, y, z]: [Span; 3],
) -> Option<()> {
    use TernaryOp::*;
    if domain != Type::F32 {
        return ternary_integer(scratch, op, domain == Type::I64, [x, y, z]);
    }
    let (mut xs, rest) = split::<f32>(scratch, x)?;
    let ys = rest.get::<f32>(y)?;
    if op == Select {
        let zs = rest.get::<u8>(z)?;
        each!(xs, ys, zs, |a, b, choose| if choose != 0 { a } else { b });
        return Some(());
    }
    let zs = rest.get::<f32>(z)?;
    match op {
        Clamp => each!(xs, ys, zs, |a, b, c| canonical(float::min(
            float::max(a, b),
            c
        ))),
        MulAdd => each!(xs, ys, zs, |a, b, c| canonical(a * b + c)),
        Quantize => each!(xs, ys, zs, |a, b, c| canonical(float::round(a / b) + c)),
        Dequantize => each!(xs, ys, zs, |a, b, c| canonical((a - c) * b)),
        Select => return None,
    }
    Some(())
}

#[inline(never)]
fn ternary_integer(
    scratch: &mut [u8],
    op: TernaryOp,
    signed: bool,
    [x, y, z]: [Span; 3],
) -> Option<()> {
    let (mut xs, rest) = split::<i64>(scratch, x)?;
    let ys = rest.get::<i64>(y)?;
    let (first, second) = match op {
        TernaryOp::Select => {
            let zs = rest.get::<u8>(z)?;
            each!(xs, ys, zs, |a, b, choose| if choose != 0 { a } else { b });
            return Some(());
        }
        TernaryOp::Clamp => (BinaryOp::Max, BinaryOp::Min),
        TernaryOp::MulAdd => (BinaryOp::Mul, BinaryOp::Add),
        TernaryOp::Quantize | TernaryOp::Dequantize => return None,
    };
    binary_integer(xs, ys, first, signed);
    binary_integer(xs, rest.get(z)?, second, signed);
    Some(())
}
