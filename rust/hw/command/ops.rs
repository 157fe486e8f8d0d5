// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The operations that tensor commands choose from. Integer results wrap, and no operation traps.

use super::field::choices;

choices! {
    /// A function of `x`. Those up to `IsNan` also work on integers; the rest compute in `f32`.
    UnaryOp {
        /// `x`.
        Identity = 0,
        /// `-x`.
        Neg = 1,
        /// `|x|`.
        Abs = 2,
        /// -1, 0 or 1.
        Sign = 3,
        /// `max(x, 0)`.
        Relu = 4,
        /// 1 if `x` is 0, else 0.
        Not = 5,
        /// Every bit inverted. Integers only.
        BitNot = 6,
        /// 1 if `x` is NaN, else 0.
        IsNan = 7,
        /// Rounded down.
        Floor = 8,
        /// Rounded up.
        Ceil = 9,
        /// Rounded to nearest, ties to even.
        Round = 10,
        /// `1 / x`.
        Reciprocal = 11,
        /// The square root.
        Sqrt = 12,
        /// `e^x`.
        Exp = 13,
        /// The natural logarithm.
        Log = 14,
        /// The error function.
        Erf = 15,
        /// The hyperbolic tangent.
        Tanh = 16,
        /// The sine.
        Sin = 17,
        /// The cosine.
        Cos = 18,
        /// `1 / (1 + e^-x)`.
        Sigmoid = 19,
        /// `log(1 + e^x)`.
        Softplus = 20,
        /// `x / 2 * (1 + erf(x / √2))`.
        Gelu = 21,
        /// GELU's approximation by `tanh`.
        GeluTanh = 22,
        /// `x * sigmoid(alpha * x)`.
        Swish = 23,
        /// `alpha * x` if `x < 0`, else `x`.
        LeakyRelu = 24,
        /// `beta * alpha * (e^x - 1)` if `x < 0`, else `beta * x`.
        Elu = 25,
        /// `min(max(x, alpha), beta)`.
        Clip = 26,
        /// `alpha * x + beta`.
        Affine = 27,
        /// `alpha * x + beta`, clipped to 0..=1.
        HardSigmoid = 28,
        /// `x` times `HardSigmoid`.
        HardSwish = 29,
        /// The tangent.
        Tan = 30,
        /// The arc tangent.
        Atan = 31,
        /// `e^x - 1`.
        Expm1 = 32,
        /// `log(1 + x)`.
        Log1p = 33,
    }

    /// A function of `a` and `b`. Comparisons and logic give 0 or 1.
    BinaryOp {
        /// `a + b`.
        Add = 0,
        /// `a - b`.
        Sub = 1,
        /// `a * b`.
        Mul = 2,
        /// `a / b`. Integers round towards zero, and give 0 when `b` is 0.
        Div = 3,
        /// The remainder with the sign of `a`, as C's `fmod`.
        Rem = 4,
        /// The remainder with the sign of `b`, as Python's `%`.
        Mod = 5,
        /// `a` to the power `b`.
        Pow = 6,
        /// The lesser, or NaN if either is.
        Min = 7,
        /// The greater, or NaN if either is.
        Max = 8,
        /// `a * b` if `a < 0`, else `a`.
        Prelu = 9,
        /// `a == b`.
        Equal = 10,
        /// `a != b`.
        NotEqual = 11,
        /// `a < b`.
        Less = 12,
        /// `a <= b`.
        LessEqual = 13,
        /// `a > b`.
        Greater = 14,
        /// `a >= b`.
        GreaterEqual = 15,
        /// Both are non-zero.
        And = 16,
        /// Either is non-zero.
        Or = 17,
        /// Exactly one is non-zero.
        Xor = 18,
        /// `a & b`. Integers only, as are all up to `PowFloat`.
        BitAnd = 19,
        /// `a | b`.
        BitOr = 20,
        /// `a ^ b`.
        BitXor = 21,
        /// `a << b`.
        ShiftLeft = 22,
        /// `a >> b`, arithmetic if `a` is signed.
        ShiftRight = 23,
        /// `a` to the power of the `f32` whose bits are in `b`, as C's `pow` gives it in `f64`,
        /// truncated and saturated to `I64`.
        PowFloat = 24,
        /// The greater; or `a`, if either is NaN.
        KeepGreater = 25,
    }

    /// A function of `a`, `b` and `c`.
    TernaryOp {
        /// `b` if `a` is non-zero, else `c`. `a` has no say in the type computed in.
        Select = 0,
        /// `min(max(a, b), c)`.
        Clamp = 1,
        /// `a * b + c`, rounded twice.
        MulAdd = 2,
        /// `round(a / b) + c` in `f32`, ties to even, saturated to the destination.
        Quantize = 3,
        /// `(a - c) * b` in `f32`.
        Dequantize = 4,
    }

    /// What a reduction gives. `Arg` operations give the row-major index among the reduced elements.
    ReduceOp {
        /// The sum.
        Sum = 0,
        /// The sum divided by the count.
        Mean = 1,
        /// The product.
        Product = 2,
        /// The least, or NaN if any is.
        Min = 3,
        /// The greatest, or NaN if any is.
        Max = 4,
        /// The sum of the squares.
        SumSquares = 5,
        /// The sum of the magnitudes.
        SumAbs = 6,
        /// Where the least first is. A NaN counts as the least.
        ArgMin = 7,
        /// Where the greatest first is. A NaN counts as the greatest.
        ArgMax = 8,
        /// Where the least last is.
        ArgMinLast = 9,
        /// Where the greatest last is.
        ArgMaxLast = 10,
    }

    /// A function of a whole row `x`, the innermost dimension.
    RowOp {
        /// The softmax of `x * scale + bias`.
        Softmax = 0,
        /// The logarithm of `Softmax`.
        LogSoftmax = 1,
        /// `(x - mean) / sqrt(variance + epsilon) * scale + bias`.
        LayerNorm = 2,
        /// `x / sqrt(mean(x²) + epsilon) * scale + bias`.
        RmsNorm = 3,
        /// The running sum, in the type that `x` is computed in. Takes no scale or bias.
        CumSum = 4,
    }

    /// How a scattered element meets the one that is there.
    ScatterOp {
        /// It takes its place.
        Replace = 0,
        /// They are added.
        Add = 1,
        /// They are multiplied.
        Mul = 2,
        /// The lesser stays.
        Min = 3,
        /// The greater stays.
        Max = 4,
    }

    /// What is made of the elements under a window. Padding is left out, or weighs as 0.
    PoolOp {
        /// The greatest that is not NaN, or else minus infinity.
        Max = 0,
        /// The sum, each element times its weight if there are weights.
        Sum = 1,
        /// The sum divided by the number of elements that are not padding.
        Mean = 2,
    }
}

impl BinaryOp {
    /// Whether it takes no floats.
    pub fn needs_integers(self) -> bool {
        (Self::BitAnd as u32..=Self::PowFloat as u32).contains(&(self as u32))
    }
}
