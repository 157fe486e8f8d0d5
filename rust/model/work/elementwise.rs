// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands whose every output element comes from the input elements in the same place.

use super::{
    area,
    tiling::{Region, Tiling},
    Flow, Work, TILE,
};
use crate::{port::Trap, Host, Memory};
use vnpu_hw::{
    command::{
        Binary, Command, Convert, Shape, Tensor, Ternary, TernaryOp, Type, Unary, UnaryOp, RANK,
    },
    tile::Step,
};

/// The side of a tile along the dimension that a transposed input runs in.
const ACROSS: u32 = 64;

/// Puts the dimensions of an elementwise command in the order that its output has in memory.
pub(crate) fn prepare(command: &mut Command) {
    match command {
        Command::Convert(c) => sort(&mut c.shape, &mut c.dst, &mut [&mut c.src]),
        Command::Unary(c) => sort(&mut c.shape, &mut c.dst, &mut [&mut c.src]),
        Command::Binary(c) => sort(&mut c.shape, &mut c.dst, &mut [&mut c.a, &mut c.b]),
        Command::Ternary(c) => sort(
            &mut c.shape,
            &mut c.dst,
            &mut [&mut c.a, &mut c.b, &mut c.c],
        ),
        _ => (),
    }
}

fn sort(shape: &mut Shape, dst: &mut Tensor, inputs: &mut [&mut Tensor]) {
    for end in 1..RANK {
        for d in (1..end + 1).rev() {
            let key = |d: usize| {
                if shape[d] == 1 {
                    u32::MAX
                } else {
                    dst.strides[d].unsigned_abs()
                }
            };
            if key(d - 1) >= key(d) {
                break;
            }
            shape.swap(d - 1, d);
            dst.strides.swap(d - 1, d);
            inputs
                .iter_mut()
                .for_each(|input| input.strides.swap(d - 1, d));
        }
    }
}

/// Tiles that give long runs of the output, and also of the first input that is transposed.
fn tiling(shape: &Shape, inputs: &[&Tensor]) -> Tiling {
    let fastest = |input: &&Tensor| {
        let dims = (0..RANK)
            .rev()
            .filter(|&d| shape[d] > 1 && input.strides[d] != 0);
        dims.min_by_key(|&d| input.strides[d].unsigned_abs())
            .filter(|&d| input.strides[RANK - 1] != 0 && d != RANK - 1)
    };
    let tiling = Tiling::new(shape);
    match inputs.iter().find_map(fastest) {
        Some(d) => tiling.grow(d..d + 1, ACROSS),
        None => tiling,
    }
    .grow(0..RANK, TILE)
}

impl<H: Host, M: Memory> Work<'_, '_, '_, H, M> {
    /// Stores the next tile of `dst`, which `tile` leaves in [`area::X`] as `ty`.
    fn map(
        &mut self,
        shape: &Shape,
        dst: &Tensor,
        inputs: &[&Tensor],
        ty: Type,
        tile: impl FnOnce(&mut Self, &Region) -> Result<(), Trap>,
    ) -> Result<Flow, Trap> {
        let tiling = tiling(shape, inputs);
        self.next_of(tiling.count(0..RANK), |work, index| {
            let region = tiling.region(index);
            tile(work, &region)?;
            work.store(dst.into(), &region, ty, area::X)
        })
    }

    #[inline(never)]
    pub(super) fn convert(&mut self, c: &Convert) -> Result<Flow, Trap> {
        let ty = match (c.src.ty, c.dst.ty) {
            (from, to) if from == to => to,
            (from, to) if to.is_float() || from.is_float() => Type::F32,
            (from, _) => Type::domain(&[from]),
        };
        self.map(&c.shape, &c.dst, &[&c.src], ty, |work, region| {
            work.load(&c.src, region, ty, area::X).map(drop)
        })
    }

    #[inline(never)]
    pub(super) fn unary(&mut self, c: &Unary) -> Result<Flow, Trap> {
        let exact = c.function.op as u32 <= UnaryOp::IsNan as u32;
        let domain = if exact {
            Type::domain(&[c.src.ty])
        } else {
            Type::F32
        };
        self.map(&c.shape, &c.dst, &[&c.src], domain, |work, region| {
            let x = work.load(&c.src, region, domain, area::X)?;
            work.math(Step::Unary {
                function: c.function,
                domain,
                x,
            })
        })
    }

    #[inline(never)]
    pub(super) fn binary(&mut self, c: &Binary) -> Result<Flow, Trap> {
        let domain = Type::domain(&[c.a.ty, c.b.ty]);
        self.map(&c.shape, &c.dst, &[&c.a, &c.b], domain, |work, region| {
            let x = work.load(&c.a, region, domain, area::X)?;
            let y = work.load_repeating(&c.b, region, domain, area::Y)?;
            work.math(Step::Binary {
                op: c.op,
                domain,
                x,
                y,
            })
        })
    }

    #[inline(never)]
    pub(super) fn ternary(&mut self, c: &Ternary) -> Result<Flow, Trap> {
        let (inputs, domain) = match c.op {
            TernaryOp::Select => ([&c.b, &c.c, &c.a], Type::domain(&[c.b.ty, c.c.ty])),
            TernaryOp::Quantize | TernaryOp::Dequantize => ([&c.a, &c.b, &c.c], Type::F32),
            _ => ([&c.a, &c.b, &c.c], Type::domain(&[c.a.ty, c.b.ty, c.c.ty])),
        };
        self.map(&c.shape, &c.dst, &inputs, domain, |work, region| {
            let z = match c.op {
                TernaryOp::Select if c.a.ty != Type::Bool => {
                    let from = Type::domain(&[c.a.ty]);
                    let mut z = work.load_repeating(&c.a, region, from, area::X)?;
                    work.math(Step::Cast {
                        dst: area::Z,
                        to: Type::Bool,
                        src: z,
                        from,
                    })?;
                    z.at = area::Z;
                    z
                }
                TernaryOp::Select => work.load_repeating(&c.a, region, Type::Bool, area::Z)?,
                _ => work.load_repeating(&c.c, region, domain, area::Z)?,
            };
            let x = work.load(inputs[0], region, domain, area::X)?;
            let y = work.load_repeating(inputs[1], region, domain, area::Y)?;
            work.math(Step::Ternary {
                op: c.op,
                domain,
                x,
                y,
                z,
            })
        })
    }
}
