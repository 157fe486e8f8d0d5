// SPDX-License-Identifier: MIT

//! Chains of element-wise operations, which read in the order that they are done:
//! `b.from(&x).with(Mul, 2.0).then(Sqrt).end()` is the root of `2x`.

use vnpu_hw::command::{BinaryOp, Function};

use crate::builder::Builder;
use crate::tensor::Tensor;
use crate::Result;

/// A value so far, or the first error on the way to it.
#[must_use]
pub struct Formula<'b, 'a>(&'b mut Builder<'a>, Result<Tensor>);

impl<'a> Builder<'a> {
    pub fn from(&mut self, x: impl Into<Tensor>) -> Formula<'_, 'a> {
        Formula(self, Ok(x.into()))
    }
}

impl Formula<'_, '_> {
    fn map(self, step: impl FnOnce(&mut Builder, &Tensor) -> Result<Tensor>) -> Self {
        let next = self.1.and_then(|x| step(self.0, &x));
        Self(self.0, next)
    }

    /// `op(x, y)`, where `x` is the value so far.
    pub fn with(self, op: BinaryOp, y: impl Into<Tensor>) -> Self {
        self.map(|b, x| b.binary(op, x, &y.into()))
    }

    /// `op(y, x)`.
    pub fn reversed(self, op: BinaryOp, y: impl Into<Tensor>) -> Self {
        self.map(|b, x| b.binary(op, &y.into(), x))
    }

    pub fn then(self, function: impl Into<Function>) -> Self {
        self.map(|b, x| b.unary(function, x))
    }

    /// `yes` where the value so far is not 0, and `no` elsewhere.
    pub fn choose(self, yes: impl Into<Tensor>, no: impl Into<Tensor>) -> Self {
        self.map(|b, x| b.select(x, &yes.into(), &no.into()))
    }

    pub fn end(self) -> Result<Tensor> {
        self.1
    }
}

impl From<&Tensor> for Tensor {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone()
    }
}

impl From<f32> for Tensor {
    fn from(value: f32) -> Self {
        Self::float(value)
    }
}

impl From<i64> for Tensor {
    fn from(value: i64) -> Self {
        Self::integer(value)
    }
}
