// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rules that make a command valid. Whether its memory is mapped is left to the MMU.

use super::*;

/// The most elements in a command's shape, not counting extents of 0.
const MAX_ELEMENTS: u64 = 1 << 48;

type Checked = Result<(), Invalid>;

fn require(holds: bool, or: Invalid) -> Checked {
    holds.then_some(()).ok_or(or)
}

fn in_memory(tensor: &Tensor) -> Checked {
    require(tensor.place == Place::Memory, Invalid::Operand)
}

fn aligned(address: u64) -> Checked {
    require(address % 8 == 0, Invalid::Alignment)
}

fn bounded(shape: &Shape) -> Checked {
    let count = elements(&shape.map(|extent| extent.max(1)));
    require(count <= MAX_ELEMENTS, Invalid::Shape)
}

/// Whether `tensor` has one value along each of `dims`.
fn constant(tensor: &Tensor, shape: &Shape, dims: core::ops::Range<usize>) -> Checked {
    let mut dims = shape
        .iter()
        .zip(tensor.strides)
        .take(dims.end)
        .skip(dims.start);
    let holds = dims.all(|(&extent, stride)| extent <= 1 || stride == 0);
    require(holds, Invalid::Operand)
}

fn operands(shape: &Shape, dst: &Tensor, inputs: &[&Tensor]) -> Checked {
    bounded(shape)?;
    in_memory(dst)?;
    let broadcast =
        (shape.iter().zip(dst.strides)).any(|(&extent, stride)| extent > 1 && stride == 0);
    require(!broadcast || shape.contains(&0), Invalid::Operand)?;
    require(inputs.iter().all(|t| t.is_present()), Invalid::Operand)
}

fn is_byte(ty: Type) -> bool {
    matches!(ty, Type::U8 | Type::I8)
}

impl Lookup {
    fn check(&self, table: &Tensor, other: &Tensor) -> Checked {
        in_memory(table)?;
        aligned(self.report)?;
        let given = self.indices.is_present() && other.is_present();
        require(given, Invalid::Operand)?;
        let typed = table.ty == other.ty && !self.indices.ty.is_float();
        require(typed, Invalid::Type)
    }
}

impl Window {
    fn check(&self, spread: &[u32; 3]) -> Checked {
        // The bound keeps every position within an `i64`.
        let steps = [&self.kernel, &self.stride, &self.dilation, spread];
        let mut steps = steps.into_iter().flatten();
        let holds = steps.all(|step| (1..1 << 24).contains(step));
        require(holds, Invalid::Shape)
    }
}

impl Product {
    /// Dimensions `first_row` to 4 of `shape` count rows.
    fn check(&self, shape: &Shape, first_row: usize) -> Checked {
        operands(shape, &self.dst, &[])?;
        in_memory(&self.a)?;
        in_memory(&self.b)?;
        let zeros = [(&self.a_zero, self.a.ty), (&self.b_zero, self.b.ty)];
        let typed = if self.a.ty.is_float() {
            self.b.ty.is_float()
                && (self.b.ty == Type::F32 || !self.packed)
                && self.dst.ty == Type::F32
                && zeros.iter().all(|(zero, _)| !zero.is_present())
        } else {
            let fits = |(zero, ty): &(&Tensor, Type)| !zero.is_present() || zero.ty == *ty;
            is_byte(self.a.ty)
                && is_byte(self.b.ty)
                && zeros.iter().all(fits)
                && (self.dst.ty == Type::F32 || self.dst.ty == Type::I32 && !self.has_epilogue())
        };
        let activates = self.activation.op != UnaryOp::BitNot;
        require(typed && activates, Invalid::Type)?;
        constant(&self.a_zero, shape, 5..RANK)?;
        constant(&self.b_zero, shape, first_row..5)
    }
}

impl Command {
    /// Checks what an engine checks before it runs the command.
    pub fn check(&self) -> Result<(), Invalid> {
        self.check_fields()?;
        require(!self.overlaps(), Invalid::Overlap)
    }

    fn check_fields(&self) -> Checked {
        match self {
            Self::Nop(_) | Self::Fill(_) | Self::CopyBytes(_) => Ok(()),
            Self::Barrier(_) | Self::Delay(_) => Ok(()),
            Self::WriteValue(WriteValue { address, .. })
            | Self::WaitValue(WaitValue { address, .. })
            | Self::Timestamp(Timestamp { address }) => aligned(*address),
            Self::Launch(c) => c.check().map_err(|_| Invalid::Shape),
            Self::Convert(c) => operands(&c.shape, &c.dst, &[&c.src]),
            Self::Unary(c) => {
                let bitwise = c.function.op == UnaryOp::BitNot;
                require(!(bitwise && c.src.ty.is_float()), Invalid::Type)?;
                operands(&c.shape, &c.dst, &[&c.src])
            }
            Self::Binary(c) => {
                let float = c.a.ty.is_float() || c.b.ty.is_float();
                require(!(c.op.needs_integers() && float), Invalid::Type)?;
                operands(&c.shape, &c.dst, &[&c.a, &c.b])
            }
            Self::Ternary(c) => operands(&c.shape, &c.dst, &[&c.a, &c.b, &c.c]),
            Self::Reduce(c) => {
                let kept = RANK.checked_sub(c.axes as usize).ok_or(Invalid::Shape)?;
                bounded(&c.shape)?;
                let mut output = c.shape;
                for extent in output.iter_mut().skip(kept) {
                    require(*extent != 0, Invalid::Shape)?;
                    *extent = 1;
                }
                operands(&output, &c.dst, &[&c.src])
            }
            Self::Rows(c) => {
                let affine = c.scale.is_present() || c.bias.is_present();
                require(c.op != RowOp::CumSum || !affine, Invalid::Operand)?;
                operands(&c.shape, &c.dst, &[&c.src])
            }
            Self::Gather(c) => {
                operands(&c.shape, &c.dst, &[])?;
                c.lookup.check(&c.src, &c.dst)
            }
            Self::Scatter(c) => {
                bounded(&c.shape)?;
                c.lookup.check(&c.dst, &c.src)
            }
            Self::MatMul(c) => {
                let work = elements(&c.shape).saturating_mul(c.k.into());
                require(work <= MAX_ELEMENTS << 8, Invalid::Shape)?;
                c.product.check(&c.shape, 4)
            }
            Self::MatMulBits(c) => {
                let work = elements(&c.shape).saturating_mul(c.k.into());
                let has_blocks = c.block > 0 && c.block % MatMulBits::GRAIN == 0;
                require(work <= MAX_ELEMENTS << 8 && has_blocks, Invalid::Shape)?;
                require(!c.rounded || c.can_round(), Invalid::Shape)?;
                let typed = matches!(c.bits, 2 | 4 | 8)
                    && c.a.ty.is_float()
                    && c.dst.ty == Type::F32
                    && c.activation.op != UnaryOp::BitNot;
                require(typed, Invalid::Type)?;
                in_memory(&c.a)?;
                operands(&c.shape, &c.dst, &[])
            }
            Self::Pack(c) => {
                require(c.src.ty.is_float() || is_byte(c.src.ty), Invalid::Type)?;
                bounded(&[1, 1, 1, 1, c.k, c.n])?;
                in_memory(&c.src)
            }
            Self::Conv(c) => {
                c.window.check(&c.spread)?;
                let work = elements(&c.shape).saturating_mul(c.k());
                let fits = c.k() <= u32::MAX.into() && work <= MAX_ELEMENTS << 8;
                require(fits, Invalid::Shape)?;
                constant(&c.product.a_zero, &c.shape, 0..RANK)?;
                c.product.check(&c.shape, 1)
            }
            Self::Attention(c) => {
                let factors = [&c.query, &c.key, &c.value];
                factors.into_iter().try_for_each(in_memory)?;
                let typed = c.dst.ty == Type::F32 && factors.iter().all(|t| t.ty.is_float());
                require(typed, Invalid::Type)?;
                let fits = (1..=Attention::MAX_KEYS).contains(&c.keys)
                    && (1..=Attention::MAX_WIDTH).contains(&c.features)
                    && c.shape[5] <= Attention::MAX_WIDTH;
                require(fits, Invalid::Shape)?;
                operands(&c.shape, &c.dst, &[])
            }
            Self::Pool(c) => {
                c.window.check(&[1; 3])?;
                require(elements(&c.window.kernel) <= MAX_POOL_TAPS, Invalid::Shape)?;
                let weighted = c.weights.is_present();
                require(c.op == PoolOp::Sum || !weighted, Invalid::Operand)?;
                require(c.activation.op != UnaryOp::BitNot, Invalid::Type)?;
                in_memory(&c.src)?;
                operands(&c.shape, &c.dst, &[])
            }
        }
    }
}
