// SPDX-License-Identifier: MIT

//! What each command should do, one element at a time, and the comparison with what it did.

use crate::{
    cases::Case,
    value::{binary, unary, Int, Real, Value},
};
use vnpu_hw::command::*;

/// The relative error allowed to one function of floats.
const CLOSE: f64 = 1e-6;

/// The buffers of a case, as they should become.
pub struct Reference<'a> {
    case: &'a Case,
    contents: Vec<Vec<u8>>,
    /// The floats that were stored, with the absolute error that each may have.
    inexact: Vec<(u64, Type, f64)>,
}

fn positions(shape: Shape) -> impl Iterator<Item = Shape> {
    (0..elements(&shape)).map(move |mut index| {
        let mut position = [0; RANK];
        for d in (0..RANK).rev() {
            position[d] = (index % u64::from(shape[d])) as u32;
            index /= u64::from(shape[d]);
        }
        position
    })
}

/// Each row of `shape`: the positions that differ only from dimension `first` on.
fn rows_of(shape: Shape, first: usize) -> impl Iterator<Item = Vec<Shape>> {
    let part = move |inner: bool| {
        std::array::from_fn(|d| if (d >= first) == inner { shape[d] } else { 1 })
    };
    positions(part(false)).map(move |outer| {
        positions(part(true))
            .map(|inner| std::array::from_fn(|d| outer[d] + inner[d]))
            .collect()
    })
}

fn address(tensor: &Tensor, position: Shape) -> u64 {
    let offset: i64 = (0..RANK)
        .map(|d| i64::from(tensor.strides[d]) * i64::from(position[d]))
        .sum();
    tensor
        .address
        .wrapping_add_signed(offset * tensor.ty.size() as i64)
}

/// Each tap of the window at `output`, with the input position that it sees unless that is padding.
fn taps(
    window: Window,
    spread: [u32; 3],
    output: Shape,
) -> impl Iterator<Item = (Shape, Option<Shape>)> {
    let [depth, height, width] = window.kernel;
    positions([1, 1, depth, height, width, 1]).map(move |mut tap| {
        let mut input = Some(output);
        for (axis, d) in (2..5).enumerate() {
            let at = (output[d] * window.stride[axis] + tap[d] * window.dilation[axis])
                .checked_add_signed(-window.pad[axis]);
            match (&mut input, at) {
                (Some(input), Some(at))
                    if at % spread[axis] == 0 && at / spread[axis] < window.input[axis] =>
                {
                    input[d] = at / spread[axis]
                }
                _ => input = None,
            }
        }
        (tap[0], tap[1], tap[5]) = (output[0], output[1], output[5]);
        (tap, input)
    })
}

impl<'a> Reference<'a> {
    /// Runs the case on `contents`.
    pub fn new(case: &'a Case, contents: Vec<Vec<u8>>) -> Self {
        let mut reference = Self {
            case,
            contents,
            inexact: Vec::new(),
        };
        reference.run();
        reference
    }

    /// Compares the buffers with what the chip left in them.
    pub fn compare(mut self, actual: Vec<Vec<u8>>) -> Result<(), String> {
        let actual = Self {
            case: self.case,
            contents: actual,
            inexact: Vec::new(),
        };
        for (address, ty, slack) in std::mem::take(&mut self.inexact) {
            let [want, got] = [&self, &actual]
                .map(|side| Value::decode(ty, side.bits(address, ty.size())).real());
            // An error can tip the rounding to a narrow type by one place.
            let place = match ty {
                Type::F16 => want.abs() / 1024.0 + 6e-8,
                Type::Bf16 => want.abs() / 128.0,
                _ => 0.0,
            };
            let slack = if slack > 0.0 { slack + place } else { 0.0 };
            if !(want == got
                || (want - got).abs() <= slack && want.is_finite()
                || want.is_nan() && got.is_nan())
            {
                return Err(format!(
                    "{got:e} at {address:#x} is not {want:e} within {slack:e}"
                ));
            }
            self.set_bits(address, ty.size(), actual.bits(address, ty.size()));
        }
        for ((want, got), (address, _)) in self
            .contents
            .iter()
            .zip(&actual.contents)
            .zip(&self.case.buffers)
        {
            if let Some(i) = (0..want.len()).find(|&i| want[i] != got[i]) {
                return Err(format!(
                    "byte {:#x} is {:#x}, not {:#x}",
                    address + i as u64,
                    got[i],
                    want[i]
                ));
            }
        }
        Ok(())
    }

    fn find(&self, address: u64) -> (usize, usize) {
        let buffer = self
            .case
            .buffers
            .iter()
            .rposition(|&(start, _)| start <= address)
            .unwrap();
        (buffer, (address - self.case.buffers[buffer].0) as usize)
    }

    fn bits(&self, address: u64, size: usize) -> u64 {
        let (buffer, offset) = self.find(address);
        self.contents[buffer][offset..offset + size]
            .iter()
            .rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
    }

    fn set_bits(&mut self, address: u64, size: usize, bits: u64) {
        let (buffer, offset) = self.find(address);
        self.contents[buffer][offset..offset + size].copy_from_slice(&bits.to_le_bytes()[..size]);
    }

    fn raw(&self, tensor: &Tensor, position: Shape) -> u64 {
        match tensor.place {
            Place::Memory => self.bits(address(tensor, position), tensor.ty.size()),
            _ => tensor.address,
        }
    }

    fn get(&self, tensor: &Tensor, position: Shape) -> Value {
        Value::decode(tensor.ty, self.raw(tensor, position))
    }

    fn real_or(&self, tensor: &Tensor, position: Shape, absent: f64) -> f64 {
        if tensor.is_present() {
            self.get(tensor, position).real()
        } else {
            absent
        }
    }

    fn set_raw(&mut self, tensor: &Tensor, position: Shape, bits: u64) {
        self.set_bits(address(tensor, position), tensor.ty.size(), bits);
    }

    fn set(&mut self, tensor: &Tensor, position: Shape, value: Value, slack: f64) {
        self.set_raw(tensor, position, value.encode(tensor.ty));
        if tensor.ty.is_float() {
            self.inexact
                .push((address(tensor, position), tensor.ty, slack));
        }
    }

    fn look_up(&mut self, lookup: &Lookup, table: &Tensor, position: Shape) -> Option<Tensor> {
        let (index, extent) = (
            self.get(&lookup.indices, position).int() as i64,
            i64::from(lookup.extent),
        );
        if !(-extent..extent).contains(&index) {
            if lookup.report != 0 {
                self.set_bits(lookup.report, 8, 1);
            }
            return None;
        }
        let offset = index.rem_euclid(extent) * i64::from(lookup.stride) * table.ty.size() as i64;
        Some(Tensor {
            address: table.address.wrapping_add_signed(offset),
            ..*table
        })
    }

    fn run(&mut self) {
        match self.case.command {
            Command::Fill(c) => {
                (0..c.size).for_each(|i| self.set_bits(c.dst + i, 1, c.pattern >> (i % 8 * 8)))
            }
            Command::CopyBytes(c) => {
                (0..c.size).for_each(|i| self.set_bits(c.dst + i, 1, self.bits(c.src + i, 1)))
            }
            Command::Convert(c) if c.dst.ty == c.src.ty => {
                positions(c.shape).for_each(|i| self.set_raw(&c.dst, i, self.raw(&c.src, i)))
            }
            Command::Convert(c) => {
                positions(c.shape).for_each(|i| self.set(&c.dst, i, self.get(&c.src, i), 0.0))
            }
            Command::Unary(c) => positions(c.shape).for_each(|i| {
                let value = unary(c.function, self.get(&c.src, i));
                let exact = c.function.op as u32 <= UnaryOp::Sqrt as u32;
                let value = if let Int(_) = value {
                    value.to(Type::domain(&[c.src.ty]))
                } else {
                    value
                };
                self.set(
                    &c.dst,
                    i,
                    value,
                    if exact {
                        0.0
                    } else {
                        CLOSE * value.real().abs().max(1.0)
                    },
                );
            }),
            Command::Binary(c) => positions(c.shape).for_each(|i| {
                let domain = Type::domain(&[c.a.ty, c.b.ty]);
                let value = binary(
                    c.op,
                    self.get(&c.a, i).to(domain),
                    self.get(&c.b, i).to(domain),
                )
                .to(domain);
                self.set(
                    &c.dst,
                    i,
                    value,
                    if c.op == BinaryOp::Pow {
                        CLOSE * value.real().abs()
                    } else {
                        0.0
                    },
                );
            }),
            Command::Ternary(c) => positions(c.shape).for_each(|i| self.ternary(&c, i)),
            Command::Reduce(c) => {
                rows_of(c.shape, RANK - c.axes as usize).for_each(|row| self.reduce(&c, &row))
            }
            Command::Rows(c) => rows_of(c.shape, RANK - 1).for_each(|row| self.row(&c, &row)),
            Command::Gather(c) => positions(c.shape).for_each(|i| {
                let bits = self
                    .look_up(&c.lookup, &c.src, i)
                    .map_or(0, |table| self.raw(&table, i));
                self.set_raw(&c.dst, i, bits);
            }),
            Command::Scatter(c) => positions(c.shape).for_each(|i| self.scatter(&c, i)),
            Command::MatMul(c) => positions(c.shape).for_each(|i| {
                let terms = (0..c.k).map(|k| {
                    (
                        Some([i[0], i[1], i[2], i[3], i[4], k]),
                        [i[0], i[1], i[2], i[3], k, i[5]],
                    )
                });
                self.product(&c.product, i, terms);
            }),
            Command::Conv(c) => positions(c.shape).for_each(|i| {
                let inputs = taps(c.window, c.spread, i).flat_map(|(_, input)| {
                    (0..c.channels).map(move |channel| {
                        input.map(|[g, n, z, y, x, _]| [g, n, z, y, x, channel])
                    })
                });
                self.product(
                    &c.product,
                    i,
                    inputs.zip((0..).map(|k| [i[0], 0, 0, 0, k, i[5]])),
                );
            }),
            Command::Pool(c) => positions(c.shape).for_each(|i| self.pool(&c, i)),
            other => panic!("no reference for {other}"),
        }
    }

    fn ternary(&mut self, t: &Ternary, i: Shape) {
        use BinaryOp::*;
        let [a, b, c] = [t.a, t.b, t.c].map(|tensor| self.get(&tensor, i));
        let domain = match t.op {
            TernaryOp::Quantize | TernaryOp::Dequantize => Type::F32,
            _ => Type::domain(&[t.b.ty]),
        };
        let op = |op, a: Value, b: Value| binary(op, a.to(domain), b.to(domain)).to(domain);
        let value = match t.op {
            TernaryOp::Select if a.real() != 0.0 => b,
            TernaryOp::Select => c,
            TernaryOp::Clamp => op(Min, op(Max, a, b), c),
            TernaryOp::MulAdd => op(Add, op(Mul, a, b), c),
            TernaryOp::Quantize => op(Add, Real(op(Div, a, b).real().round_ties_even()), c),
            TernaryOp::Dequantize => op(Mul, op(Sub, a, c), b),
        };
        self.set(&t.dst, i, value, 0.0);
    }

    fn reduce(&mut self, c: &Reduce, row: &[Shape]) {
        use ReduceOp::*;
        let domain = Type::domain(&[c.src.ty]);
        let xs: Vec<Value> = row.iter().map(|&i| self.get(&c.src, i)).collect();
        let terms = xs.iter().map(|&x| match c.op {
            SumSquares => binary(BinaryOp::Mul, x, x),
            SumAbs => unary(UnaryOp::Abs.into(), x),
            _ => x,
        });
        let join = match c.op {
            Product => BinaryOp::Mul,
            Min | ArgMin | ArgMinLast => BinaryOp::Min,
            Max | ArgMax | ArgMaxLast => BinaryOp::Max,
            _ => BinaryOp::Add,
        };
        let magnitude: f64 = terms.clone().map(|x| x.real().abs()).sum();
        let total = match (join, domain) {
            (BinaryOp::Add, Type::F32) => Real(terms.map(Value::real).sum()),
            _ => terms
                .map(|x| x.to(domain))
                .reduce(|a, b| binary(join, a, b).to(domain))
                .unwrap(),
        };
        let is_total = |x: &Value| *x == total || x.is_nan();
        let count = Int(xs.len() as i128).to(domain);
        let (value, slack) = match c.op {
            ArgMin | ArgMax => (Int(xs.iter().position(is_total).unwrap() as i128), 0.0),
            ArgMinLast | ArgMaxLast => (Int(xs.iter().rposition(is_total).unwrap() as i128), 0.0),
            Min | Max => (total, 0.0),
            Product => (total, 4.0 * CLOSE * total.real().abs()),
            Mean => (
                binary(BinaryOp::Div, total, count),
                10.0 * CLOSE * magnitude / count.real(),
            ),
            Sum | SumSquares | SumAbs => (total, 10.0 * CLOSE * magnitude),
        };
        self.set(&c.dst, row[0], value, slack);
    }

    fn row(&mut self, c: &Rows, row: &[Shape]) {
        if c.op == RowOp::CumSum {
            let domain = Type::domain(&[c.src.ty]);
            let mut sum = Int(0).to(domain);
            for &i in row {
                sum = binary(BinaryOp::Add, sum, self.get(&c.src, i)).to(domain);
                self.set(&c.dst, i, sum, 0.0);
            }
            return;
        }
        let xs: Vec<f64> = row.iter().map(|&i| self.get(&c.src, i).real()).collect();
        let affine = |xs: Vec<f64>| -> Vec<f64> {
            let each = |(x, &i): (f64, _)| {
                x * self.real_or(&c.scale, i, 1.0) + self.real_or(&c.bias, i, 0.0)
            };
            xs.into_iter().zip(row).map(each).collect()
        };
        let count = xs.len() as f64;
        let ys = if let RowOp::Softmax | RowOp::LogSoftmax = c.op {
            let xs = affine(xs);
            let total: f64 = xs.iter().map(|x| x.exp()).sum();
            xs.iter()
                .map(|x| {
                    if c.op == RowOp::Softmax {
                        x.exp() / total
                    } else {
                        x - total.ln()
                    }
                })
                .collect()
        } else {
            let mean = if c.op == RowOp::LayerNorm {
                xs.iter().sum::<f64>() / count
            } else {
                0.0
            };
            let variance = xs.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / count;
            let deviation = (variance + f64::from(f32::from_bits(c.epsilon.0))).sqrt();
            affine(xs.iter().map(|x| (x - mean) / deviation).collect())
        };
        for (&i, y) in row.iter().zip(ys) {
            let floor = if c.op == RowOp::Softmax { 0.0 } else { 4.0 };
            self.set(&c.dst, i, Real(y), 20.0 * CLOSE * y.abs().max(floor));
        }
    }

    fn scatter(&mut self, c: &Scatter, i: Shape) {
        let Some(table) = self.look_up(&c.lookup, &c.dst, i) else {
            return;
        };
        let op = match c.op {
            ScatterOp::Replace => return self.set_raw(&table, i, self.raw(&c.src, i)),
            ScatterOp::Add => BinaryOp::Add,
            ScatterOp::Mul => BinaryOp::Mul,
            ScatterOp::Min => BinaryOp::Min,
            ScatterOp::Max => BinaryOp::Max,
        };
        let value = binary(op, self.get(&table, i), self.get(&c.src, i));
        self.set(&table, i, value.to(Type::domain(&[table.ty])), 0.0);
    }

    /// The data sheet fixes every rounding up to the activation, so only that may be inexact.
    fn product(
        &mut self,
        p: &Product,
        i: Shape,
        terms: impl Iterator<Item = (Option<Shape>, Shape)>,
    ) {
        let sum = if p.a.ty.is_float() {
            Real(
                terms
                    .fold(0f32, |sum, (a, b)| {
                        let a = a.map_or(0.0, |a| self.get(&p.a, a).real());
                        (a as f32).mul_add(self.get(&p.b, b).real() as f32, sum)
                    })
                    .into(),
            )
        } else {
            let [a_zero, b_zero] =
                [p.a_zero, p.b_zero].map(|zero| self.real_or(&zero, i, 0.0) as i128);
            Int(terms
                .filter_map(|(a, b)| {
                    Some((self.get(&p.a, a?).int() - a_zero) * (self.get(&p.b, b).int() - b_zero))
                })
                .sum())
        };
        if p.dst.ty == Type::I32 {
            return self.set(&p.dst, i, sum, 0.0);
        }
        let [scale, bias, residual] = [(p.scale, 1.0), (p.bias, 0.0), (p.residual, 0.0)]
            .map(|(tensor, absent)| self.real_or(&tensor, i, absent) as f32);
        self.activate(
            &p.dst,
            i,
            p.activation,
            sum.real() as f32 * scale + bias + residual,
        );
    }

    fn pool(&mut self, c: &Pool, i: Shape) {
        let terms: Vec<f32> = taps(c.window, [1; 3], i)
            .filter_map(|(tap, input)| {
                Some(
                    self.get(&c.src, input?).real() as f32
                        * self.real_or(&c.weights, tap, 1.0) as f32,
                )
            })
            .collect();
        let value = match c.op {
            PoolOp::Max => terms.iter().copied().fold(f32::NEG_INFINITY, f32::max),
            PoolOp::Sum => terms.iter().sum(),
            PoolOp::Mean => terms.iter().sum::<f32>() / terms.len() as f32,
        };
        self.activate(
            &c.dst,
            i,
            c.activation,
            value + self.real_or(&c.bias, i, 0.0) as f32,
        );
    }

    fn activate(&mut self, dst: &Tensor, i: Shape, function: Function, x: f32) {
        let value = unary(function, Real(x.into()));
        let slack = if function.op == UnaryOp::Gelu {
            CLOSE * value.real().abs().max(1.0)
        } else {
            0.0
        };
        self.set(dst, i, value, slack);
    }
}
