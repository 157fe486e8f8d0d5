// SPDX-License-Identifier: MIT

//! The most common command, made from addresses alone.

use crate::command::{Command, MatMul, Product, Tensor, Type};
use crate::{Error, Result};

/// `dst = a × b`, for row-major matrices of `f32` in which `a` is `m` by `k`, and `b` is `k` by `n`.
pub fn matmul(dst: u64, a: u64, b: u64, [m, n, k]: [u32; 3]) -> Result<Command> {
    let matrix = |address, rows, columns| {
        Tensor::dense(address, Type::F32, &[1, 1, 1, 1, rows, columns])
            .ok_or_else(|| Error::Invalid(format!("a row of {columns} elements is too long")))
    };
    let product = Product {
        dst: matrix(dst, m, n)?,
        a: matrix(a, m, k)?,
        b: matrix(b, k, n)?,
        ..Product::default()
    };
    let shape = [1, 1, 1, 1, m, n];
    Ok(MatMul { shape, product, k }.into())
}
