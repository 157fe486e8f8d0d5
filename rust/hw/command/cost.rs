// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Estimates how long a command runs and cuts it in two, so that jobs can be kept under a timeout.

use super::*;

/// What any command costs, in nanoseconds.
const OVERHEAD: u64 = 200;

/// Halves the outermost of the first `dims` dimensions that can be halved. Returns the dimension,
/// the first half's extent along it, and the shapes of both halves.
fn halve(shape: &Shape, dims: usize) -> Option<(usize, u32, Shape, Shape)> {
    let dim = shape.iter().take(dims).position(|&extent| extent > 1)?;
    let (mut first, mut second) = (*shape, *shape);
    let extent = *shape.get(dim)?;
    (*first.get_mut(dim)?, *second.get_mut(dim)?) = (extent / 2, extent.div_ceil(2));
    Some((dim, extent / 2, first, second))
}

/// Halves command `$c` within its first `$dims` dimensions. `$rest` adjusts the second half further.
macro_rules! halves {
    ($c:ident, $dims:expr, [$($($operand:ident).+),*] $(, $rest:expr)?) => {{
        let (mut first, mut second) = (*$c, *$c);
        let (dim, steps);
        (dim, steps, first.shape, second.shape) = halve(&$c.shape, $dims)?;
        $(second.$($operand).+.advance(dim, steps);)*
        $($rest(&mut second, dim, steps)?;)?
        Some((first.into(), second.into()))
    }};
}

impl Product {
    fn advance_outputs(&mut self, dim: usize, steps: u32) {
        let zeros = [&mut self.a_zero, &mut self.b_zero];
        let epilogue = [&mut self.scale, &mut self.bias, &mut self.residual];
        for tensor in zeros.into_iter().chain(epilogue).chain([&mut self.dst]) {
            tensor.advance(dim, steps);
        }
    }
}

impl Window {
    /// Moves output 0 by `steps` along `dim`: through `input` if that is no window dimension.
    fn advance(&mut self, input: &mut Tensor, dim: usize, steps: u32) -> Option<()> {
        if let Some((stride, pad)) = self
            .stride
            .iter()
            .zip(&mut self.pad)
            .nth(dim.wrapping_sub(2))
        {
            *pad = pad.checked_sub_unsigned(steps.checked_mul(*stride)?)?;
        } else {
            input.advance(dim, steps);
        }
        Some(())
    }
}

fn advance_matmul(c: &mut MatMul, dim: usize, steps: u32) -> Option<()> {
    c.product.advance_outputs(dim, steps);
    if dim < 4 {
        c.product.b.advance(dim, steps);
    }
    Some(())
}

fn advance_conv(c: &mut Conv, dim: usize, steps: u32) -> Option<()> {
    c.product.advance_outputs(dim, steps);
    if dim == 0 {
        c.product.b.advance(dim, steps);
    }
    c.window.advance(&mut c.product.a, dim, steps)
}

fn advance_attention(c: &mut Attention, dim: usize, steps: u32) -> Option<()> {
    if dim < 4 {
        c.key.advance(dim, steps);
        c.value.advance(dim, steps);
    }
    Some(())
}

fn advance_pool(c: &mut Pool, dim: usize, steps: u32) -> Option<()> {
    if !(2..=4).contains(&dim) {
        c.weights.advance(dim, steps);
    }
    c.window.advance(&mut c.src, dim, steps)
}

/// Halves a product of one row between two panels. `shape` finds its extents, and `skip` moves its
/// operands on by some columns.
fn halve_columns<C: Copy + Into<Command>>(
    c: &C,
    shape: impl Fn(&mut C) -> &mut Shape,
    skip: impl FnOnce(&mut C, u32),
) -> Option<(Command, Command)> {
    let (mut first, mut second) = (*c, *c);
    let all = shape(&mut first)[5];
    let columns = (all.div_ceil(PANEL) / 2).checked_mul(PANEL)?;
    shape(&mut first)[5] = columns;
    shape(&mut second)[5] = all.checked_sub(columns)?;
    skip(&mut second, columns);
    (columns > 0).then(|| (first.into(), second.into()))
}

impl MatMul {
    fn skip_columns(&mut self, columns: u32) {
        self.product.advance_outputs(5, columns);
        let b = &mut self.product.b;
        if self.product.packed {
            b.address = b.address.wrapping_add(packed_size(b.ty, self.k, columns));
        } else {
            b.advance(5, columns);
        }
    }
}

impl MatMulBits {
    fn skip_columns(&mut self, columns: u32) {
        let epilogue = [&mut self.scale, &mut self.bias, &mut self.residual];
        for tensor in epilogue.into_iter().chain([&mut self.dst]) {
            tensor.advance(5, columns);
        }
        let [weights, steps] = self.sizes(columns);
        self.weights = self.weights.wrapping_add(weights);
        self.steps = self.steps.wrapping_add(steps);
        if self.zeros != 0 {
            self.zeros = self.zeros.wrapping_add(steps);
        }
    }
}

impl Command {
    /// About how many nanoseconds the command takes on one core of a current host, erring long.
    /// An emulated processor is up to a thousand times slower. Waiting is not counted.
    pub fn cost(&self) -> u64 {
        use {BinaryOp::*, UnaryOp::*};
        let each = |shape: &Shape, cost: u64| elements(shape).saturating_mul(cost);
        // A product with few rows or columns leaves most of each vector idle.
        let product = |shape: &Shape, k: u64| {
            let rows = elements(&shape[..5]).saturating_add(16);
            let columns = elements(&[shape[5].div_ceil(PANEL), PANEL]);
            rows.saturating_mul(columns)
                .saturating_mul((k / 32).saturating_add(1))
        };
        let work = match self {
            Self::Nop(_) | Self::WriteValue(_) | Self::WaitValue(_) => 0,
            Self::Timestamp(_) | Self::Barrier(_) => 0,
            Self::Fill(Fill { size, .. }) | Self::CopyBytes(CopyBytes { size, .. }) => size / 4,
            // As if each warp ran each instruction once: its loops cannot be known.
            Self::Launch(c) => {
                elements(&c.grid).saturating_mul(elements(&[c.warps(), c.instructions, 8]))
            }
            Self::Delay(c) => c.nanoseconds,
            // These have no vector form.
            Self::Unary(c) if matches!(c.function.op, Sin | Cos | Tan | Atan) => each(&c.shape, 20),
            Self::Binary(c) if matches!(c.op, Rem | Mod | Pow) => each(&c.shape, 20),
            Self::Binary(c) if c.op == PowFloat => each(&c.shape, 2000),
            Self::Convert(Convert { shape, .. })
            | Self::Unary(Unary { shape, .. })
            | Self::Binary(Binary { shape, .. })
            | Self::Ternary(Ternary { shape, .. })
            | Self::Reduce(Reduce { shape, .. })
            | Self::Rows(Rows { shape, .. }) => each(shape, 2),
            Self::Gather(Gather { shape, lookup, .. })
            | Self::Scatter(Scatter { shape, lookup, .. }) => {
                let mut lookups = *shape;
                let inner = lookups
                    .iter_mut()
                    .rev()
                    .zip(lookup.indices.strides.into_iter().rev());
                let constant = inner.take_while(|(extent, stride)| **extent <= 1 || *stride == 0);
                constant.for_each(|(extent, _)| *extent = 1);
                each(shape, 2).saturating_add(elements(&lookups).saturating_mul(200))
            }
            Self::MatMul(c) => product(&c.shape, c.k.into()),
            Self::MatMulBits(c) => product(&c.shape, c.k.into()),
            Self::Conv(c) => product(&c.shape, c.k()),
            Self::Attention(c) => {
                let mut scores = c.shape;
                scores[5] = c.keys;
                let products = product(&scores, c.features.into())
                    .saturating_add(product(&c.shape, c.keys.into()));
                products.saturating_add(each(&scores, 2))
            }
            Self::Pack(c) => elements(&[c.k, c.n, 2]),
            Self::Pool(c) => each(&c.shape, elements(&c.window.kernel)),
        };
        work.saturating_add(OVERHEAD)
    }

    /// Two commands of about half the cost that, run in order, give the same bits. `None` if the
    /// command cannot be cut, such as one row of a reduction.
    pub fn split(&self) -> Option<(Self, Self)> {
        match self {
            Self::Fill(c) if c.size >= 16 => {
                let (size, mut rest) = ((c.size / 2) & !7, *c);
                (rest.dst, rest.size) = (c.dst.wrapping_add(size), c.size.abs_diff(size));
                Some((Fill { size, ..*c }.into(), rest.into()))
            }
            Self::CopyBytes(c) if c.size >= 16 => {
                let (size, mut rest) = ((c.size / 2) & !7, *c);
                (rest.dst, rest.size) = (c.dst.wrapping_add(size), c.size.abs_diff(size));
                rest.src = c.src.wrapping_add(size);
                Some((CopyBytes { size, ..*c }.into(), rest.into()))
            }
            Self::Convert(c) => halves!(c, RANK, [dst, src]),
            Self::Unary(c) => halves!(c, RANK, [dst, src]),
            Self::Binary(c) => halves!(c, RANK, [dst, a, b]),
            Self::Ternary(c) => halves!(c, RANK, [dst, a, b, c]),
            Self::Reduce(c) => halves!(c, RANK.checked_sub(c.axes as usize)?, [dst, src]),
            Self::Rows(c) => halves!(c, 5, [dst, src, scale, bias]),
            Self::Gather(c) => halves!(c, RANK, [dst, src, lookup.indices]),
            Self::Scatter(c) => halves!(c, RANK, [dst, src, lookup.indices]),
            Self::MatMul(c) if elements(&c.shape[..5]) == 1 => {
                halve_columns(c, |c| &mut c.shape, MatMul::skip_columns)
            }
            Self::MatMul(c) => halves!(c, 5, [product.a], advance_matmul),
            Self::MatMulBits(c) if elements(&c.shape[..5]) == 1 => {
                halve_columns(c, |c| &mut c.shape, MatMulBits::skip_columns)
            }
            Self::MatMulBits(c) => halves!(c, 5, [dst, a, scale, bias, residual]),
            Self::Conv(c) => halves!(c, 5, [], advance_conv),
            Self::Pool(c) => halves!(c, RANK, [dst, bias], advance_pool),
            Self::Attention(c) => halves!(c, 5, [dst, query, scale, bias], advance_attention),
            _ => None,
        }
    }
}
