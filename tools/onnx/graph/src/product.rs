// SPDX-License-Identifier: MIT

//! Matrix products: their packed weights, and the steps after them that ride in the same command.

use vnpu_hw::command::{self as hw, BinaryOp, Function, ReduceOp, Type};

use crate::builder::Builder;
use crate::error::ensure;
use crate::tensor::{broadcast, count, Storage, Tensor};
use crate::Result;

/// The most terms of a product of wide integers that are held in memory at once.
const TERMS: usize = 1 << 22;

/// An element-wise step that follows a node.
#[derive(Clone, Debug)]
pub enum Step<T> {
    ToFloat,
    Mul(T),
    Add(T),
    Apply(Function),
}

pub type Tail = Vec<Step<Tensor>>;

/// The steps that a command does itself, with operands broadcast to its output.
#[derive(Default)]
pub struct Epilogue {
    pub to_float: bool,
    pub scale: Option<Tensor>,
    pub addends: [Option<Tensor>; 2],
    pub activation: Function,
}

/// The steps that a kind of command can do.
pub struct Room {
    pub scale: bool,
    pub addends: usize,
    pub activation: bool,
}

impl Room {
    pub const PRODUCT: Self = Self {
        scale: true,
        addends: 2,
        activation: true,
    };
    pub const POOL: Self = Self {
        scale: false,
        addends: 1,
        activation: true,
    };
    pub const ROWS: Self = Self {
        scale: true,
        addends: 1,
        activation: false,
    };
}

impl Epilogue {
    /// Takes from the front of `tail` what fits a command whose output has `shape`.
    pub fn take(tail: &mut Tail, shape: &[usize], room: Room) -> Self {
        let mut epilogue = Self::default();
        let (mut taken, mut added) = (0, 0);
        for step in tail.iter() {
            let (place, operand) = match step {
                Step::ToFloat => {
                    (epilogue.to_float, taken) = (true, taken + 1);
                    continue;
                }
                Step::Mul(x) if room.scale && added == 0 && epilogue.scale.is_none() => {
                    (&mut epilogue.scale, x)
                }
                Step::Add(x) if added < room.addends => {
                    added += 1;
                    (&mut epilogue.addends[added - 1], x)
                }
                Step::Apply(function) if room.activation => {
                    (epilogue.activation, taken) = (*function, taken + 1);
                    break;
                }
                _ => break,
            };
            *place = operand.broadcast(shape).ok();
            if place.is_none() {
                break;
            }
            taken += 1;
        }
        tail.drain(..taken);
        epilogue
    }

    /// The type of the output, given that of a factor.
    pub fn output_type(&self, factor: Type) -> Type {
        if factor.is_float() || self.to_float {
            Type::F32
        } else {
            Type::I32
        }
    }
}

/// A factor of a product, and for integers the value that stands for 0 in it.
#[derive(Clone)]
pub struct Factor {
    pub tensor: Tensor,
    pub zero: Option<Tensor>,
}

impl From<&Tensor> for Factor {
    fn from(tensor: &Tensor) -> Self {
        Self {
            tensor: tensor.clone(),
            zero: None,
        }
    }
}

fn packed_type(ty: Type) -> Type {
    if ty.is_float() {
        Type::F32
    } else {
        ty
    }
}

/// The operands of a product: its output, its left factor, and the others that go by output.
type ByRow = [Option<Tensor>; 7];

/// Makes a batch of products of one row each with the same right factor the rows of a single
/// product, which reads that factor once. So it is with the heads that share a key in a decoder's
/// step. No sum changes.
fn gather_rows(extents: &mut [usize], by_row: &mut ByRow, right: &Tensor) {
    let rows = extents.len() - 2;
    if let Some(d) = (0..rows).rfind(|&d| extents[d] > 1 && right.strides[d] == 0) {
        extents.swap(d, rows);
        for x in by_row.iter_mut().flatten() {
            x.shape.swap(d, rows);
            x.strides.swap(d, rows);
        }
    }
}

impl Builder<'_> {
    /// Does the steps that no command took.
    pub fn finish_tail(&mut self, mut x: Tensor, tail: &mut Tail) -> Result<Tensor> {
        for step in tail.drain(..) {
            x = match step {
                Step::ToFloat => self.cast(&x, Type::F32)?,
                Step::Mul(other) => self.binary(BinaryOp::Mul, &x, &other)?,
                Step::Add(other) => self.binary(BinaryOp::Add, &x, &other)?,
                Step::Apply(function) => self.unary(function, &x)?,
            };
        }
        Ok(x)
    }

    /// Packs `weights`, reshaped to `groups` matrices of `k` by `n`, unless that is done already.
    /// The result has one element a group, at the start of its matrix. Gives `None` unless
    /// `weights` is the whole of a constant, which bounds the number of packings.
    pub fn packed(
        &mut self,
        weights: &Tensor,
        [groups, k, n]: [usize; 3],
    ) -> Result<Option<Tensor>> {
        let Storage::Resident {
            address,
            size,
            until_packed,
            ..
        } = weights.storage
        else {
            return Ok(None);
        };
        let ty = packed_type(weights.ty);
        let each = hw::packed_size(ty, k as u32, n as u32) as usize;
        // Narrow matrices would be mostly padding.
        if weights.size() != size || each > 8 * k * n * ty.size() {
            return Ok(None);
        }
        let mut key = vec![
            address as i64,
            // Once such a weight is freed, another constant may get its address.
            until_packed.into(),
            weights.ty as i64,
            weights.offset as i64,
            groups as i64,
            k as i64,
        ];
        key.extend(weights.shape.iter().map(|&extent| extent as i64));
        key.extend(weights.strides.iter().map(|&stride| stride as i64));
        let pack = |b: &mut Builder| {
            b.reshape(weights, &[groups, k, n])
                .and_then(|it| b.pack(&it))
        };
        let packed = self.once(("packed", key), pack)?;
        self.free_original(weights);
        Ok(Some(packed))
    }

    /// Frees `weights`, which have been packed, unless something else reads them.
    pub fn free_original(&mut self, weights: &Tensor) {
        if let Storage::Resident {
            address,
            until_packed: true,
            ..
        } = weights.storage
        {
            self.services.free_unpacked(address);
        }
    }

    /// Packs `matrices`, of rank 3, into resident memory. Element `i` of the result is the start of
    /// packed matrix `i`.
    pub fn pack(&mut self, matrices: &Tensor) -> Result<Tensor> {
        let (matrices, ty) = (self.addressable(matrices)?, packed_type(matrices.ty));
        let [groups, k, n] = [0, 1, 2].map(|d| matrices.shape[d] as u32);
        let each = hw::packed_size(ty, k, n) as usize / ty.size();
        let starts = self.reserve(ty, &[groups as usize, each])?.select(1, 0);
        for group in 0..groups as usize {
            let dst = self.operand(&starts.select(0, group))?.address;
            let src = self.operand(&matrices.select(0, group))?;
            self.push(hw::Pack { dst, src, k, n })?;
        }
        Ok(starts)
    }

    /// The product, of `shape`, of matrices of integers that are too wide for the matrix unit.
    fn wide_product(&mut self, x: &Tensor, y: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let (x, y) = (x.insert(x.rank(), 1), y.insert(y.rank() - 2, 1));
        let (k, summed) = (x.shape[x.rank() - 2], shape.len() - 1);
        let most = (TERMS / count(shape).max(1)).max(1);
        let mut total = Tensor::filled(x.ty, &[], 0);
        for start in (0..k).step_by(most) {
            let [x, y] = [&x, &y].map(|t| t.narrow(t.rank() - 2, start, most.min(k - start)));
            let terms = self.binary(BinaryOp::Mul, &x, &y)?;
            let sums = self.reduce(ReduceOp::Sum, terms.ty, &terms, &[summed])?;
            total = self.binary(BinaryOp::Add, &sums.select(summed, 0), &total)?;
        }
        Ok(total)
    }

    /// Multiplies as `numpy.matmul` does, then does `tail`. Floats give `f32`, and 8-bit integers
    /// `i32`. A zero point broadcasts to its factor, and is constant along the sum.
    pub fn matmul(&mut self, a: Factor, b: Factor, tail: &mut Tail) -> Result<Tensor> {
        let (x, y) = (&a.tensor, &b.tensor);
        ensure!(
            x.rank() > 0 && y.rank() > 0,
            "cannot multiply a scalar as a matrix"
        );
        if x.rank() == 1 {
            let row = Factor {
                tensor: x.insert(0, 1),
                ..a
            };
            let from_end = y.rank().min(2);
            let product = self.matmul(row, b, &mut Tail::new())?;
            return self.finish_tail(product.select(product.rank() - from_end, 0), tail);
        }
        if y.rank() == 1 {
            let column = Factor {
                tensor: y.insert(1, 1),
                ..b
            };
            let product = self.matmul(a, column, &mut Tail::new())?;
            return self.finish_tail(product.select(product.rank() - 1, 0), tail);
        }
        let (x_batch, &[m, k]) = x.shape.split_last_chunk().expect("the rank is 2 or more");
        let (y_batch, &[depth, n]) = y.shape.split_last_chunk().expect("the rank is 2 or more");
        ensure!(
            k == depth,
            "cannot multiply matrices of shapes {:?} and {:?}",
            x.shape,
            y.shape
        );
        let batch = broadcast(x_batch, y_batch)?;
        let shape = [&batch[..], &[m, n]].concat();
        if k == 0 {
            let ty = if x.ty.is_float() {
                Type::F32
            } else {
                Type::I32
            };
            return self.finish_tail(Tensor::filled(ty, &shape, 0), tail);
        }
        if !x.ty.is_float() && x.ty.size() > 1 {
            let sums = self.wide_product(x, y, &shape)?;
            return self.finish_tail(sums, tail);
        }

        let epilogue = Epilogue::take(tail, &shape, Room::PRODUCT);
        let dst = self.working(epilogue.output_type(x.ty), &shape)?;
        let packed = if count(y_batch) == 1 {
            self.packed(y, [1, k, n])?
        } else {
            None
        };
        let left = self
            .addressable(x)?
            .broadcast(&[&batch[..], &[m, k]].concat())?;
        let right = self.addressable(packed.as_ref().unwrap_or(y))?;
        let mut right = right.broadcast(&[&batch[..], &[k, n]].concat())?;
        let zero = |factor: &Factor| {
            factor
                .zero
                .as_ref()
                .map(|z| z.broadcast(&shape))
                .transpose()
        };
        let [bias, residual] = epilogue.addends;
        let mut by_row = [
            Some(dst.clone()),
            Some(left),
            zero(&a)?,
            zero(&b)?,
            epilogue.scale,
            bias,
            residual,
        ];

        // Against one matrix, a batch is just more rows.
        let mut extents = shape;
        let as_rows = |t: &Tensor| t.view(&[count(&batch) * m, t.shape[t.rank() - 1]]);
        if count(y_batch) == 1 && by_row.iter().flatten().all(|t| as_rows(t).is_some()) {
            by_row = by_row.map(|operand| as_rows(&operand?));
            right = right.permute(&[batch.len(), batch.len() + 1]);
            extents = vec![count(&batch) * m, n];
        }
        if extents[extents.len() - 2] == 1 && x.ty.is_float() && packed.is_none() {
            gather_rows(&mut extents, &mut by_row, &right);
        }
        let [out, left, a_zero, b_zero, scale, bias, residual] =
            by_row.each_ref().map(Option::as_ref);
        let operands = [
            out,
            left,
            Some(&right),
            a_zero,
            b_zero,
            scale,
            bias,
            residual,
        ];
        let (activation, packed) = (epilogue.activation, packed.is_some());
        self.cover(
            &extents,
            2,
            operands,
            |shape, [dst, a, b, a_zero, b_zero, scale, bias, residual]| {
                let product = hw::Product {
                    dst,
                    a,
                    b,
                    a_zero,
                    b_zero,
                    scale,
                    bias,
                    residual,
                    activation,
                    packed,
                };
                hw::MatMul {
                    shape,
                    product,
                    k: k as u32,
                }
            },
        )?;
        self.finish_tail(dst, tail)
    }
}
