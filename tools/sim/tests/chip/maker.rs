// SPDX-License-Identifier: MIT

//! Random shapes, and random operands in every kind of layout.

use crate::value::{Int, Real, Value};
use fastrand::Rng;
use vnpu_hw::command::*;
use vnpu_sim::Sim;

pub const FLOATS: &[Type] = &[Type::F32, Type::F32, Type::F16, Type::Bf16];
pub const BYTES: &[Type] = &[Type::U8, Type::I8];

pub struct Maker<'a> {
    pub rng: Rng,
    pub sim: &'a mut Sim,
    pub buffers: Vec<(u64, usize)>,
    /// Whether the case should span several tiles.
    pub large: bool,
    /// Whether inputs include NaNs, infinities and integers of every size.
    pub edges: bool,
}

impl Maker<'_> {
    pub fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.rng.usize(..from.len())]
    }

    pub fn one_in(&mut self, n: u8) -> bool {
        self.rng.u8(..n) == 0
    }

    pub fn any_type(&mut self) -> Type {
        if self.one_in(3) {
            Type::F32
        } else {
            self.pick(Type::ALL)
        }
    }

    /// A size whose logarithm is spread evenly.
    pub fn size(&mut self, most: u32) -> u32 {
        (f64::from(most + 1).powf(self.rng.f64()) as u32).clamp(1, most)
    }

    pub fn shape(&mut self) -> Shape {
        let mut left = if self.large {
            self.rng.u32(9_000..40_000)
        } else {
            self.size(600)
        };
        let mut shape = [1; RANK];
        for _ in 0..self.rng.usize(..RANK) {
            let extent = self.size(left.min(70));
            shape[self.rng.usize(..RANK)] *= extent;
            left /= extent;
        }
        shape[if self.rng.bool() {
            5
        } else {
            self.rng.usize(..RANK)
        }] *= left;
        if self.one_in(50) {
            shape[0] = 0;
        }
        shape
    }

    pub fn value(&mut self, ty: Type) -> u64 {
        let value = match (ty.is_float(), self.edges && self.one_in(6)) {
            (true, false) => Real(f64::from(self.rng.i32(-4096..4096)) / 1024.0),
            (true, true) => Real(self.pick(&[
                0.0,
                -0.0,
                1.0,
                -1.0,
                2.0,
                2.5,
                -0.5,
                300.0,
                -7e4,
                1e-7,
                3e9,
                1e20,
                f64::INFINITY,
                f64::NEG_INFINITY,
                -f64::NAN,
            ])),
            (false, false) if ty.size() > 1 => {
                Int(self.rng.i128(0..40) - 9 * i128::from(Value::decode(ty, !0) < Int(0)))
            }
            (false, _) => Int(self.rng.i64(..).into()),
        };
        value.encode(ty)
    }

    pub fn buffer(&mut self, bytes: &[u8]) -> u64 {
        let skew = if self.one_in(3) {
            self.rng.usize(..4096)
        } else {
            0
        };
        let mut padded = vec![0xa5; skew];
        padded.extend(bytes);
        padded.extend([0xa5; 16]);
        let address = self.sim.upload(&padded);
        self.buffers.push((address, padded.len()));
        address + skew as u64
    }

    /// A tensor with no two elements in one place, and the stride of an extra axis of `extra`.
    fn table(
        &mut self,
        ty: Type,
        shape: &Shape,
        extra: u32,
        mut value: impl FnMut(&mut Self) -> u64,
    ) -> (Tensor, i32) {
        let extents: Vec<u32> = shape
            .iter()
            .chain([&extra])
            .map(|&extent| extent.max(1))
            .collect();
        let (mut order, plain) = ([5, 4, 6, 3, 2, 1, 0], self.rng.bool());
        if !plain {
            self.rng.shuffle(&mut order);
        }
        let (mut strides, mut span, mut first) = ([0; RANK + 1], 1, 0);
        for d in order {
            if !plain && extents[d] > 1 && self.one_in(5) {
                span += self.rng.i32(1..3);
            }
            strides[d] = span;
            if !plain && self.one_in(5) {
                first += span * (extents[d] as i32 - 1);
                strides[d] = -span;
            }
            span *= extents[d] as i32;
        }
        let bytes: Vec<u8> = (0..span)
            .flat_map(|_| value(self).to_le_bytes().into_iter().take(ty.size()))
            .collect();
        let address = self.buffer(&bytes) + first as u64 * ty.size() as u64;
        (
            Tensor::strided(address, ty, strides[..RANK].try_into().unwrap()),
            strides[RANK],
        )
    }

    pub fn tensor(&mut self, ty: Type, shape: &Shape) -> Tensor {
        self.table(ty, shape, 1, |maker| maker.value(ty)).0
    }

    /// A tensor that is constant along the dimensions for which `constant` holds.
    fn broadcast(
        &mut self,
        ty: Type,
        shape: &Shape,
        constant: [bool; RANK],
        value: impl FnMut(&mut Self) -> u64,
    ) -> Tensor {
        let stored = std::array::from_fn(|d| if constant[d] { 1 } else { shape[d] });
        let mut tensor = self.table(ty, &stored, 1, value).0;
        (0..RANK)
            .filter(|&d| constant[d])
            .for_each(|d| tensor.strides[d] = 0);
        tensor
    }

    pub fn input(&mut self, ty: Type, shape: &Shape) -> Tensor {
        if self.one_in(8) {
            return Tensor::immediate(ty, self.value(ty));
        }
        let some = self.rng.bool();
        let constant = [(); RANK].map(|()| some && self.rng.bool());
        self.broadcast(ty, shape, constant, |maker| maker.value(ty))
    }

    pub fn optional(&mut self, shape: &Shape) -> Tensor {
        let ty = self.pick(FLOATS);
        if self.rng.bool() {
            self.input(ty, shape)
        } else {
            Tensor::ABSENT
        }
    }

    /// An output and an input, which are sometimes the same elements.
    pub fn pair(&mut self, to: Type, from: Type, shape: &Shape) -> (Tensor, Tensor) {
        let dst = self.tensor(to, shape);
        (
            dst,
            if to == from && self.rng.bool() {
                dst
            } else {
                self.input(from, shape)
            },
        )
    }

    pub fn function(&mut self, op: UnaryOp) -> Function {
        Function {
            op,
            alpha: 0.25.into(),
            beta: 1.5.into(),
        }
    }

    pub fn activation(&mut self) -> Function {
        let op = self.pick(&[
            UnaryOp::Identity,
            UnaryOp::Relu,
            UnaryOp::Gelu,
            UnaryOp::Clip,
        ]);
        self.function(op)
    }

    pub fn lookup(&mut self, ty: Type, shape: &Shape) -> (Tensor, Lookup) {
        let extent = self.rng.u32(1..6);
        let (table, stride) = self.table(ty, shape, extent, |maker| maker.value(ty));
        let (index_type, reach) = (
            self.pick(&[Type::I32, Type::I64, Type::I8]),
            i64::from(extent) + i64::from(self.one_in(3)),
        );
        let constant = [(); RANK].map(|()| self.rng.bool());
        let indices = self.broadcast(index_type, shape, constant, |maker| {
            maker.rng.i64(-reach..reach) as u64
        });
        let report = if self.rng.bool() {
            self.buffer(&[0; 16]).next_multiple_of(8)
        } else {
            0
        };
        (
            table,
            Lookup {
                indices,
                stride,
                extent,
                report,
            },
        )
    }

    /// Rows are dimensions `first_row` to 4 of `shape`.
    pub fn product(&mut self, shape: &Shape, first_row: usize, left: &Shape, k: u32) -> Product {
        let types = if self.rng.bool() { FLOATS } else { BYTES };
        let (a, b, mut right) = (self.pick(types), self.pick(types), *shape);
        right[first_row..5].fill(1);
        right[4] = k;
        let shared = std::array::from_fn(|d| d < 4 && self.rng.bool());
        // Bytes of seven bits have kernels of their own.
        let small = b == Type::I8 && self.rng.bool();
        let weight = |maker: &mut Self| match small {
            true => u64::from(maker.rng.i8(-64..=64) as u8),
            false => maker.value(b),
        };
        let mut product = Product {
            a: self.tensor(a, left),
            b: self.broadcast(b, &right, shared, weight),
            ..Product::default()
        };
        if !a.is_float() && self.rng.bool() {
            let constant = std::array::from_fn(|d| d == 5 || first_row == 1);
            product.a_zero = self.broadcast(a, shape, constant, |maker| maker.value(a));
        }
        if !a.is_float() && self.rng.bool() {
            let constant = std::array::from_fn(|d| (first_row..5).contains(&d));
            product.b_zero = self.broadcast(b, shape, constant, |maker| maker.value(b));
        }
        if !a.is_float() && self.rng.bool() {
            product.dst = self.tensor(Type::I32, shape);
            return product;
        }
        let [scale, bias, residual] = [(); 3].map(|()| self.optional(shape));
        Product {
            dst: self.tensor(Type::F32, shape),
            scale,
            bias,
            residual,
            activation: self.activation(),
            ..product
        }
    }

    /// A window, and the extents of an output that reaches a little past the input.
    pub fn window(&mut self, side: u32) -> (Window, [u32; 3]) {
        let mut window = Window {
            input: [1; 3],
            kernel: [1; 3],
            stride: [1; 3],
            dilation: [1; 3],
            pad: [0; 3],
        };
        let (mut output, pointwise) = ([1; 3], self.one_in(5));
        for (axis, extent) in output
            .iter_mut()
            .enumerate()
            .skip(self.pick(&[0, 1, 1, 1, 2]))
        {
            window.input[axis] = self.rng.u32(1..=if axis == 0 { 3 } else { side });
            window.kernel[axis] = self.rng.u32(1..4);
            window.stride[axis] = self.pick(&[1, 1, 2, 3]);
            window.dilation[axis] = self.pick(&[1, 1, 1, 2]);
            window.pad[axis] = self.rng.i32(-1..3);
            *extent = window.input[axis] / window.stride[axis] + self.rng.u32(1..3);
            if pointwise {
                (window.kernel[axis], window.pad[axis]) = (1, 0);
                *extent = window.input[axis].div_ceil(window.stride[axis]);
            }
        }
        (window, output)
    }

    /// `command` as a job. A product with one matrix on its right may have that packed first.
    pub fn job(&mut self, mut command: Command) -> Vec<Command> {
        let (product, batch, k, n) = match &mut command {
            Command::MatMul(c) => (&mut c.product, &c.shape[..4], c.k, c.shape[5]),
            Command::Conv(c) => {
                let k = c.k() as u32;
                (&mut c.product, &c.shape[..1], k, c.shape[5])
            }
            _ => return vec![command],
        };
        let src = product.b;
        if self.one_in(3)
            || batch
                .iter()
                .zip(src.strides)
                .any(|(&extent, stride)| extent > 1 && stride != 0)
        {
            return vec![command];
        }
        let dst = self.sim.alloc(packed_size(src.ty, k, n) as usize);
        product.b = Tensor::strided(
            dst,
            if src.ty.is_float() { Type::F32 } else { src.ty },
            [0; RANK],
        );
        product.packed = true;
        vec![Pack { dst, src, k, n }.into(), command]
    }

    pub fn bytes(&mut self) -> Vec<u8> {
        let size = if self.large {
            self.rng.u32(200_000..700_000)
        } else {
            self.size(9000) - 1
        };
        (0..size).map(|_| self.rng.u8(..)).collect()
    }
}
