// SPDX-License-Identifier: MIT

//! Makes a random valid command from a seed, for each kind of command.

use crate::maker::{Maker, BYTES, FLOATS};
use fastrand::Rng;
use vnpu_hw::command::*;
use vnpu_sim::Sim;

/// What makes one kind of case.
pub type Kind = fn(&mut Maker<'_>) -> Command;

pub const KINDS: &[Kind] = &[
    fill,
    copy,
    convert,
    unary,
    binary,
    ternary,
    reduce,
    rows,
    gather,
    scatter,
    matmul,
    matmul_row,
    conv,
    pool,
    depthwise,
    attention,
    long_attention,
    matmul_bits,
    matmul_rounded,
];

pub struct Case {
    pub command: Command,
    /// The command, after any that packs its operand.
    pub job: Vec<Command>,
    /// The address and size of each buffer that the command may use, but for a packed one.
    pub buffers: Vec<(u64, usize)>,
}

impl Case {
    pub fn new(sim: &mut Sim, kind: Kind, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut maker = Maker {
            large: rng.u8(..4) == 0,
            edges: false,
            rng,
            sim,
            buffers: Vec::new(),
        };
        let command = kind(&mut maker);
        assert_eq!(command.check(), Ok(()), "seed {seed}: {command}");
        Self {
            command,
            job: maker.job(command),
            buffers: maker.buffers,
        }
    }

    pub fn contents(&self, sim: &Sim) -> Vec<Vec<u8>> {
        self.buffers
            .iter()
            .map(|&(address, size)| sim.read(address, size))
            .collect()
    }
}

pub fn fill(m: &mut Maker<'_>) -> Command {
    let bytes = m.bytes();
    Fill {
        dst: m.buffer(&bytes),
        size: bytes.len() as u64,
        pattern: m.rng.u64(..),
    }
    .into()
}

pub fn copy(m: &mut Maker<'_>) -> Command {
    let bytes = m.bytes();
    CopyBytes {
        dst: m.buffer(&vec![0; bytes.len()]),
        src: m.buffer(&bytes),
        size: bytes.len() as u64,
    }
    .into()
}

pub fn convert(m: &mut Maker<'_>) -> Command {
    m.edges = true;
    let (shape, to, from) = (m.shape(), m.any_type(), m.any_type());
    let (dst, src) = m.pair(to, from, &shape);
    Convert { shape, dst, src }.into()
}

pub fn unary(m: &mut Maker<'_>) -> Command {
    m.edges = true;
    let (shape, op) = (m.shape(), m.pick(UnaryOp::ALL));
    let from = if op == UnaryOp::BitNot {
        m.pick(&Type::ALL[3..])
    } else {
        m.any_type()
    };
    let to = if op as u32 <= UnaryOp::Round as u32 {
        from
    } else {
        m.pick(FLOATS)
    };
    let (dst, src) = m.pair(to, from, &shape);
    Unary {
        shape,
        dst,
        src,
        function: m.function(op),
    }
    .into()
}

pub fn binary(m: &mut Maker<'_>) -> Command {
    m.edges = true;
    let (shape, op) = (m.shape(), m.pick(BinaryOp::ALL));
    let integer = op.needs_integers() || m.one_in(3);
    let types = if integer { &Type::ALL[3..] } else { FLOATS };
    let (from, other) = (m.pick(types), m.pick(types));
    let to = if op != BinaryOp::Pow && m.one_in(3) {
        m.any_type()
    } else {
        from
    };
    let (dst, a) = m.pair(to, from, &shape);
    Binary {
        shape,
        dst,
        a,
        b: m.input(other, &shape),
        op,
    }
    .into()
}

pub fn ternary(m: &mut Maker<'_>) -> Command {
    m.edges = true;
    let (shape, op, ty) = (m.shape(), m.pick(TernaryOp::ALL), m.any_type());
    let [to, a, b, c] = match op {
        TernaryOp::Select => [
            ty,
            m.pick(&[Type::Bool, Type::Bool, Type::F32, Type::I64]),
            ty,
            ty,
        ],
        TernaryOp::Quantize => [m.pick(BYTES), ty, Type::F32, m.pick(BYTES)],
        TernaryOp::Dequantize => [m.pick(FLOATS), m.pick(BYTES), Type::F32, m.pick(BYTES)],
        TernaryOp::Clamp | TernaryOp::MulAdd => [ty; 4],
    };
    let (dst, a) = m.pair(to, a, &shape);
    Ternary {
        shape,
        dst,
        a,
        b: m.input(b, &shape),
        c: m.input(c, &shape),
        op,
    }
    .into()
}

pub fn reduce(m: &mut Maker<'_>) -> Command {
    use ReduceOp::*;
    let (mut shape, op, axes) = (m.shape(), m.pick(ReduceOp::ALL), m.rng.usize(0..=RANK));
    shape[RANK - axes..]
        .iter_mut()
        .for_each(|extent| *extent = 1.max(*extent));
    let mut output = shape;
    output[RANK - axes..].fill(1);
    // A long product of floats overflows or not by the order that it is taken in.
    let ty = if op == Product && elements(&shape[RANK - axes..]) > 12 {
        Type::I32
    } else {
        m.any_type()
    };
    m.edges =
        !ty.is_float() || !matches!(op, Sum | Mean | Product | SumSquares | SumAbs) && m.rng.bool();
    let to = if op as u32 >= ArgMin as u32 {
        Type::I64
    } else {
        ty
    };
    Reduce {
        shape,
        dst: m.tensor(to, &output),
        src: m.input(ty, &shape),
        op,
        axes: axes as u32,
    }
    .into()
}

pub fn rows(m: &mut Maker<'_>) -> Command {
    let (shape, op) = (m.shape(), m.pick(RowOp::ALL));
    let ty = if op == RowOp::CumSum {
        m.any_type()
    } else {
        m.pick(FLOATS)
    };
    let (dst, src) = m.pair(ty, ty, &shape);
    let [scale, bias] = [(); 2].map(|()| {
        if op == RowOp::CumSum {
            Tensor::ABSENT
        } else {
            m.optional(&shape)
        }
    });
    Rows {
        shape,
        dst,
        src,
        scale,
        bias,
        op,
        epsilon: 0.1.into(),
    }
    .into()
}

pub fn gather(m: &mut Maker<'_>) -> Command {
    let (shape, ty) = (m.shape(), m.any_type());
    let (src, lookup) = m.lookup(ty, &shape);
    Gather {
        shape,
        dst: m.tensor(ty, &shape),
        src,
        lookup,
    }
    .into()
}

pub fn scatter(m: &mut Maker<'_>) -> Command {
    let (shape, ty, op) = (m.shape(), m.any_type(), m.pick(ScatterOp::ALL));
    let (mut dst, lookup) = m.lookup(ty, &shape);
    // Make updates meet.
    dst.strides[m.rng.usize(..RANK)] = 0;
    Scatter {
        shape,
        dst,
        src: m.input(ty, &shape),
        lookup,
        op,
    }
    .into()
}

pub fn matmul(m: &mut Maker<'_>) -> Command {
    let mut shape = [1, 1, 1, 1, m.size(30), m.size(150)];
    let mut k = m.size(70) - 1;
    match m.rng.u8(..3) {
        0 if m.large => (shape[4], shape[5], k) = (m.size(9), m.size(80), m.rng.u32(1100..5200)),
        1 if m.large => (shape[4], shape[5]) = (m.size(40), m.rng.u32(500..1100)),
        _ if m.large => shape[4] = m.rng.u32(100..300),
        _ => (0..2).for_each(|_| shape[m.rng.usize(..4)] = m.size(3)),
    }
    let mut left = shape;
    left[5] = k;
    MatMul {
        shape,
        product: m.product(&shape, 4, &left, k),
        k,
    }
    .into()
}

/// One row of floats, which reads weights that are packed in place.
pub fn matmul_row(m: &mut Maker<'_>) -> Command {
    let (n, k) = match m.large {
        true => m.pick(&[(70, 3300), (900, 150)]),
        false => (m.size(150), m.size(70) - 1),
    };
    let (shape, ty) = ([1, 1, 1, 1, 1, n], m.pick(FLOATS));
    let product = Product {
        dst: m.tensor(Type::F32, &shape),
        a: m.tensor(ty, &[1, 1, 1, 1, 1, k]),
        b: m.tensor(Type::F32, &[1, 1, 1, 1, k, n]),
        bias: m.optional(&shape),
        ..Product::default()
    };
    MatMul { shape, product, k }.into()
}

pub fn matmul_bits(m: &mut Maker<'_>) -> Command {
    product_by_bits(m, false)
}

pub fn matmul_rounded(m: &mut Maker<'_>) -> Command {
    product_by_bits(m, true)
}

fn product_by_bits(m: &mut Maker<'_>, rounded: bool) -> Command {
    let mut shape = [1, 1, 1, 1, m.size(30), m.size(150)];
    let mut k = m.size(200) - 1;
    match m.rng.u8(..3) {
        0 if m.large => (shape[4], shape[5], k) = (m.size(3), m.size(80), m.rng.u32(1100..11000)),
        1 if m.large => (shape[4], shape[5]) = (m.size(3), m.rng.u32(500..1100)),
        _ if m.large => shape[4] = m.rng.u32(100..300),
        _ => shape[m.rng.usize(..4)] = m.size(3),
    }
    let (bits, block) = match rounded {
        true => (4, m.pick(&[32, 96, 256])),
        false => (m.pick(&[2, 4, 8]), m.pick(&[16, 32, 48, 128, 2048])),
    };
    k -= if rounded { k % MatMulBits::GROUP } else { 0 };
    let (mut left, ty) = (shape, m.pick(FLOATS));
    left[5] = k;
    let [scale, bias, residual] = [(); 3].map(|()| m.optional(&shape));
    let mut c = MatMulBits {
        shape,
        dst: m.tensor(Type::F32, &shape),
        a: m.tensor(ty, &left),
        scale,
        bias,
        residual,
        activation: m.activation(),
        k,
        bits,
        block,
        rounded,
        ..MatMulBits::default()
    };
    let [weights, steps] = c.sizes(shape[5]);
    let bytes: Vec<u8> = (0..weights).map(|_| m.rng.u8(..)).collect();
    c.weights = m.buffer(&bytes);
    [c.steps, c.zeros] = [0.1, 9.0].map(|most| {
        let floats = (0..steps / 4).flat_map(|_| (most * m.rng.f32()).to_le_bytes());
        let bytes: Vec<u8> = floats.collect();
        m.buffer(&bytes)
    });
    // Weights are read in place if no row of theirs crosses a page, and are copied otherwise.
    if !m.one_in(4) {
        for (at, size) in [
            (&mut c.weights, weights),
            (&mut c.steps, steps),
            (&mut c.zeros, steps),
        ] {
            *at = m.sim.upload(&m.sim.read::<u8>(*at, size as usize));
            m.buffers.push((*at, size as usize));
        }
    }
    c.zeros *= m.rng.u64(..2);
    c.into()
}

pub fn attention(m: &mut Maker<'_>) -> Command {
    let mut shape = [1, 1, 1, 1, m.size(20), m.size(Attention::MAX_WIDTH)];
    let (mut features, mut keys) = (m.size(70), m.size(70));
    match m.rng.u8(..3) {
        0 if m.large => (features, keys) = (Attention::MAX_WIDTH, Attention::EXACT_KEYS),
        _ if m.large => (shape[4], keys) = (m.rng.u32(30..100), m.rng.u32(200..400)),
        _ => (0..2).for_each(|_| shape[m.rng.usize(..4)] = m.size(3)),
    }
    attention_of(m, shape, features, keys)
}

pub fn long_attention(m: &mut Maker<'_>) -> Command {
    let queries = if m.large { 70 } else { m.size(5) };
    let shape = [1, 1, 1, m.size(2), queries, m.size(70)];
    let (features, keys) = (m.size(20), Attention::EXACT_KEYS + m.size(600));
    attention_of(m, shape, features, keys)
}

fn attention_of(m: &mut Maker<'_>, shape: Shape, features: u32, keys: u32) -> Command {
    let [a, b, c, d, queries, columns] = shape;
    let [query, key, value] =
        [[queries, features], [features, keys], [keys, columns]].map(|[y, x]| {
            let ty = m.pick(FLOATS);
            m.tensor(ty, &[a, b, c, d, y, x])
        });
    let [scale, bias] = [(); 2].map(|()| m.optional(&[a, b, c, d, queries, keys]));
    Attention {
        shape,
        dst: m.tensor(Type::F32, &shape),
        query,
        key,
        value,
        scale,
        bias,
        features,
        keys,
    }
    .into()
}

pub fn conv(m: &mut Maker<'_>) -> Command {
    let deep = m.large && m.rng.bool();
    let (window, [z, y, x]) = m.window(if m.large && !deep { 20 } else { 4 });
    let channels = if deep { m.rng.u32(300..700) } else { m.size(9) };
    let shape = [
        m.size(2),
        m.size(2),
        z,
        y,
        x,
        m.size(if m.large { 8 } else { 80 }),
    ];
    let [depth, height, width] = window.input;
    let left = [shape[0], shape[1], depth, height, width, channels];
    let product = m.product(&shape, 1, &left, channels * elements(&window.kernel) as u32);
    Conv {
        shape,
        product,
        window,
        channels,
        spread: [(); 3].map(|()| m.pick(&[1, 1, 1, 1, 2])),
    }
    .into()
}

pub fn pool(m: &mut Maker<'_>) -> Command {
    let (window, [z, y, x]) = m.window(if m.large { 20 } else { 6 });
    let channels = m.size(40) + if m.large { 30 } else { 0 };
    let shape = [m.size(2), m.size(2), z, y, x, channels];
    let around = |[z, y, x]: [u32; 3]| [shape[0], shape[1], z, y, x, shape[5]];
    let (op, from, to) = (m.pick(PoolOp::ALL), m.any_type(), m.pick(FLOATS));
    let weights = if op == PoolOp::Sum {
        m.optional(&around(window.kernel))
    } else {
        Tensor::ABSENT
    };
    let (dst, src) = (m.tensor(to, &shape), m.tensor(from, &around(window.input)));
    Pool {
        shape,
        dst,
        src,
        weights,
        bias: m.optional(&shape),
        window,
        op,
        activation: m.activation(),
    }
    .into()
}

/// A depthwise convolution of images with their channels innermost.
pub fn depthwise(m: &mut Maker<'_>) -> Command {
    let (mut window, [_, y, x]) = m.window(if m.large { 14 } else { 6 });
    (window.input[0], window.kernel[0], window.pad[0]) = (1, 1, 0);
    let channels = 7 + m.size(40) + if m.large { m.pick(&[60, 270]) } else { 0 };
    let shape = [1, m.size(2), 1, y, x, channels];
    let around = |[z, y, x]: [u32; 3]| [1, shape[1], z, y, x, channels];
    let input = around(window.input);
    let values = (0..elements(&input)).flat_map(|_| (m.value(Type::F32) as u32).to_le_bytes());
    let bytes: Vec<u8> = values.collect();
    let strides = std::array::from_fn(|d| elements(&input[d + 1..]) as i32);
    Pool {
        shape,
        dst: m.tensor(Type::F32, &shape),
        src: Tensor::strided(m.buffer(&bytes), Type::F32, strides),
        weights: m.tensor(Type::F32, &around(window.kernel)),
        bias: m.optional(&shape),
        window,
        op: PoolOp::Sum,
        activation: m.activation(),
    }
    .into()
}
