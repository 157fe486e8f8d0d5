// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Pooling and depthwise convolution: for each tap, a shifted view of the input joins the tile.

use super::{
    area, depthwise,
    operand::{dense, Operand},
    tiling::{Region, Tiling},
    Flow, Work, TILE,
};
use crate::{port::Trap, Host, Memory};
use vnpu_hw::{
    command::{elements, BinaryOp, Place, Pool, PoolOp, Shape, Tensor, Type, RANK},
    tile::{Span, Step, View},
};

/// The elements that a tile may load over all its taps.
const LOADS: u64 = 16 * TILE as u64;

const ZERO: Tensor = Tensor::immediate(Type::F32, 0);
const ONE: Tensor = Tensor::immediate(Type::F32, 0x3f80_0000);
const LOWEST: Tensor = Tensor::immediate(Type::F32, 0xff80_0000);

/// The input as the outputs see it through `tap`, and the part of `region` where that is not padding.
fn through(c: &Pool, region: &Region, tap: &Shape) -> (Operand, Region) {
    let (mut input, mut valid) = (Operand::from(&c.src), *region);
    for (axis, d) in (2..5).enumerate() {
        let stride = i64::from(c.window.stride[axis].max(1));
        let shift =
            i64::from(tap[d]) * i64::from(c.window.dilation[axis]) - i64::from(c.window.pad[axis]);
        let (low, high) = (
            region.origin[d].into(),
            (region.origin[d] + region.extents[d]).into(),
        );
        // The first output that sees input element `i`, or one after it.
        let reaching = |i: i64| {
            (i - shift + stride - 1)
                .div_euclid(stride)
                .max(low)
                .min(high) as u32
        };
        valid = valid.with(d, reaching(0)..reaching(c.window.input[axis].into()));
        input = input.moved(input.strides[d], shift);
        input.strides[d] *= stride;
    }
    (input, valid)
}

impl<H: Host, M: Memory> Work<'_, '_, '_, H, M> {
    /// Loads `region` to [`area::Y`]: from `input` within `valid`, and from `padding` elsewhere.
    fn load_padded(
        &mut self,
        input: Operand,
        region: &Region,
        valid: &Region,
        padding: &Tensor,
    ) -> Result<Span, Trap> {
        if valid.extents == region.extents {
            return self.load(input, region, Type::F32, area::Y);
        }
        let y = self.load(padding, region, Type::F32, area::Y)?;
        let whole = dense(area::Y, &region.extents);
        let skip: u32 = (0..RANK)
            .map(|d| (valid.origin[d] - region.origin[d]) * whole.strides[d] as u32)
            .sum();
        self.load(input, valid, Type::F32, area::Z)?;
        self.arrange(
            4,
            &valid.extents,
            &View {
                at: area::Y + 4 * skip,
                ..whole
            },
            &dense(area::Z, &valid.extents),
        )?;
        Ok(y)
    }

    /// Joins into `at` what each tap sees of `region`, or with `count` just 1 for each that sees any.
    fn join_taps(&mut self, c: &Pool, region: &Region, count: bool, at: u32) -> Result<Span, Trap> {
        let domain = Type::F32;
        let (op, identity) = match c.op {
            PoolOp::Max => (BinaryOp::KeepGreater, &LOWEST),
            PoolOp::Sum | PoolOp::Mean => (BinaryOp::Add, &ZERO),
        };
        let x = self.load(identity, region, domain, at)?;
        let [depth, height, width] = c.window.kernel;
        for tap in Region::at_origin([1, 1, depth, height, width, 1]).positions() {
            let (input, valid) = through(c, region, &tap);
            if valid.len() == 0 {
                continue;
            }
            let input = if count { (&ONE).into() } else { input };
            let y = self.load_padded(input, region, &valid, identity)?;
            if c.weights.is_present() {
                let mut weights = Operand::from(&c.weights);
                if c.weights.place == Place::Memory {
                    weights.address = weights.address_of(&tap);
                    weights.strides[2..5].fill(0);
                }
                let factors = self.load_repeating(weights, region, domain, area::Z)?;
                self.math(Step::Binary {
                    op: BinaryOp::Mul,
                    domain,
                    x: y,
                    y: factors,
                })?;
            }
            self.math(Step::Binary { op, domain, x, y })?;
        }
        Ok(x)
    }

    #[inline(never)]
    pub(super) fn pool(&mut self, c: &Pool) -> Result<Flow, Trap> {
        if let Some(tiling) = depthwise::tiling(c) {
            return self.depthwise(c, &tiling);
        }
        let budget = (LOADS / elements(&c.window.kernel).max(1)).min(TILE.into()) as u32;
        let tiling = Tiling::new(&c.shape).grow(0..RANK, budget);
        self.next_of(tiling.count(0..RANK), |work, index| {
            let region = tiling.region(index);
            let x = work.join_taps(c, &region, false, area::X)?;
            if c.op == PoolOp::Mean {
                let y = work.join_taps(c, &region, true, area::A)?;
                work.math(Step::Binary {
                    op: BinaryOp::Div,
                    domain: Type::F32,
                    x,
                    y,
                })?;
            }
            work.combine(x, BinaryOp::Add, &c.bias, &region)?;
            work.activate(x, c.activation)?;
            work.store((&c.dst).into(), &region, Type::F32, area::X)
        })
    }
}
