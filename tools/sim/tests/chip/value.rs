// SPDX-License-Identifier: MIT

//! Single elements and their arithmetic, written plainly from the data sheet.

use half::{bf16, f16};
use vnpu_hw::command::*;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Value {
    Real(f64),
    Int(i128),
}
pub use Value::{Int, Real};

impl Value {
    pub fn decode(ty: Type, bits: u64) -> Self {
        let unused = 64 - 8 * ty.size();
        match ty {
            Type::F32 => Real(f32::from_bits(bits as u32).into()),
            Type::F16 => Real(f16::from_bits(bits as u16).to_f64()),
            Type::Bf16 => Real(bf16::from_bits(bits as u16).to_f64()),
            Type::Bool => Int((bits as u8 != 0).into()),
            Type::I8 | Type::I16 | Type::I32 | Type::I64 => {
                Int(((bits << unused) as i64 >> unused).into())
            }
            Type::U8 | Type::U16 | Type::U32 | Type::U64 => Int((bits << unused >> unused).into()),
        }
    }

    pub fn encode(self, ty: Type) -> u64 {
        let real = self.real() as f32;
        match (ty, self) {
            (Type::F32, _) => real.to_bits().into(),
            (Type::F16, _) => f16::from_f32(real).to_bits().into(),
            (Type::Bf16, _) => bf16::from_f32(real).to_bits().into(),
            (Type::Bool, _) => (real != 0.0).into(),
            (_, Int(value)) => value as u64,
            (_, Real(_)) => {
                let signed = matches!(ty, Type::I8 | Type::I16 | Type::I32 | Type::I64);
                let limit = 1i128 << (8 * ty.size() - usize::from(signed));
                (real as i128).clamp(if signed { -limit } else { 0 }, limit - 1) as u64
            }
        }
    }

    /// The value after conversion to `ty`.
    pub fn to(self, ty: Type) -> Self {
        Self::decode(ty, self.encode(ty))
    }

    /// The value as an `f32` holds it.
    pub fn real(self) -> f64 {
        match self {
            Real(value) => (value as f32).into(),
            Int(value) => (value as f32).into(),
        }
    }

    pub fn int(self) -> i128 {
        match self {
            Real(_) => panic!("{self:?} is no integer"),
            Int(value) => value,
        }
    }

    pub fn is_nan(self) -> bool {
        self.real().is_nan()
    }
}

fn truth(holds: bool) -> Value {
    Int(holds.into())
}

pub fn unary(function: Function, value: Value) -> Value {
    use UnaryOp::*;
    let [alpha, beta] = [function.alpha, function.beta].map(|p| f64::from(f32::from_bits(p.0)));
    let x = value.real();
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    Real(match (function.op, value) {
        (Identity, _) => return value,
        (Neg, Int(x)) => return Int(-x),
        (Abs, Int(x)) => return Int(x.abs()),
        (Sign, Int(x)) => return Int(x.signum()),
        (Relu, Int(x)) => return Int(x.max(0)),
        (BitNot, _) => return Int(!value.int()),
        (Not, _) => return truth(x == 0.0),
        (IsNan, _) => return truth(x.is_nan()),
        (Neg, _) => -x,
        (Abs, _) => x.abs(),
        (Sign, _) if x == 0.0 => 0.0,
        (Sign, _) => x.signum(),
        (Relu, _) => x.clamp(0.0, f64::INFINITY),
        (Floor, _) => x.floor(),
        (Ceil, _) => x.ceil(),
        (Round, _) => x.round_ties_even(),
        (Reciprocal, _) => x.recip(),
        (Sqrt, _) => x.sqrt(),
        (Exp, _) => x.exp(),
        (Log, _) => x.ln(),
        (Erf, _) => libm::erf(x),
        (Tanh, _) => x.tanh(),
        (Sin, _) => x.sin(),
        (Cos, _) => x.cos(),
        (Tan, _) => x.tan(),
        (Atan, _) => x.atan(),
        (Expm1, _) => x.exp_m1(),
        (Log1p, _) => x.ln_1p(),
        (Sigmoid, _) => sigmoid(x),
        (Softplus, _) if x > 50.0 => x,
        (Softplus, _) => x.exp().ln_1p(),
        (Gelu, _) => x / 2.0 * (1.0 + libm::erf(x / 2f64.sqrt())),
        (GeluTanh, _) => {
            let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
            x / 2.0 * (1.0 + inner.tanh())
        }
        (Swish, _) => x * sigmoid(alpha * x),
        (LeakyRelu, _) if x < 0.0 => alpha * x,
        (LeakyRelu, _) => x,
        (Elu, _) if x < 0.0 => beta * alpha * x.exp_m1(),
        (Elu, _) => beta * x,
        (Clip, _) => x.clamp(alpha, beta),
        (Affine, _) => alpha * x + beta,
        (HardSigmoid, _) => (alpha * x + beta).clamp(0.0, 1.0),
        (HardSwish, _) => x * (alpha * x + beta).clamp(0.0, 1.0),
    })
}

/// Both values are in one domain. An integer result is not yet wrapped to it.
pub fn binary(op: BinaryOp, a: Value, b: Value) -> Value {
    use BinaryOp::*;
    let (x, y) = (a.real() != 0.0, b.real() != 0.0);
    match (op, a, b) {
        (Equal, ..) => truth(a == b),
        (NotEqual, ..) => truth(a != b),
        (Less, ..) => truth(a < b),
        (LessEqual, ..) => truth(a <= b),
        (Greater, ..) => truth(a > b),
        (GreaterEqual, ..) => truth(a >= b),
        (And, ..) => truth(x && y),
        (Or, ..) => truth(x || y),
        (Xor, ..) => truth(x != y),
        (Min, ..) if b < a || b.is_nan() => b,
        (Max, ..) if b > a || b.is_nan() => b,
        (Prelu, ..) if a.real() < 0.0 => binary(Mul, a, b),
        (KeepGreater, ..) if b > a => b,
        (Min | Max | KeepGreater | Prelu, ..) => a,
        (_, Int(a), Int(b)) => Int(match op {
            Add => a + b,
            Sub => a - b,
            Mul => a.wrapping_mul(b),
            Div | Rem | Mod if b == 0 => 0,
            Div => a / b,
            Rem => a % b,
            Mod => (a % b + b) % b,
            Pow if b < 0 && a.abs() != 1 => 0,
            Pow => {
                let (high, low) = ((b as u64 >> 32) as u32, b as u32);
                let upper = a
                    .wrapping_pow(high)
                    .wrapping_pow(1 << 16)
                    .wrapping_pow(1 << 16);
                upper.wrapping_mul(a.wrapping_pow(low))
            }
            PowFloat => ((a as f64).powf(f32::from_bits(b as u32).into()) as i64).into(),
            BitAnd => a & b,
            BitOr => a | b,
            BitXor => a ^ b,
            ShiftLeft => a << (b as u64).min(64),
            ShiftRight => a >> (b as u64).min(64),
            _ => unreachable!(),
        }),
        _ => {
            let (a, b) = (a.real(), b.real());
            Real(match op {
                Add => a + b,
                Sub => a - b,
                Mul => a * b,
                Div => a / b,
                Mod if a % b != 0.0 && (a < 0.0) != (b < 0.0) => a % b + b,
                Rem | Mod => a % b,
                Pow => a.powf(b),
                _ => unreachable!(),
            })
        }
    }
}
