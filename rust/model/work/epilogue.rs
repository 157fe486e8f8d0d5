// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What follows the sums of a product: the scale, the bias, the residual and the activation.

use super::{
    area,
    in_place::{row_pitch, Borrowed},
    operand::Operand,
    tiling::Region,
    Work,
};
use crate::{port::Trap, Host, Memory};
use vnpu_hw::{
    command::{Float, Function, Product, Tensor, Type, UnaryOp},
    tile::{Epilogue, Matrix, Span, Step},
};

/// Splits `activation` into the bounds that an [`Epilogue`] applies, and a function that needs a
/// step of its own.
pub(super) fn split_activation(activation: Function) -> (Option<[Float; 2]>, Option<Function>) {
    match activation.op {
        UnaryOp::Identity => (None, None),
        UnaryOp::Relu => (Some([Float(0), Float(f32::INFINITY.to_bits())]), None),
        UnaryOp::Clip => (Some([activation.alpha, activation.beta]), None),
        _ => (None, Some(activation)),
    }
}

impl<H: Host, M: Memory> Work<'_, '_, '_, H, M> {
    /// Borrows or loads `region` of the scale, the bias and the residual. The copies are in
    /// [`area::Y`] and [`area::Z`].
    #[inline(never)]
    pub(super) fn load_epilogue(
        &mut self,
        borrowed: &mut Borrowed,
        tensors: [&Tensor; 3],
        bounds: Option<[Float; 2]>,
        region: &Region,
    ) -> Result<Epilogue, Trap> {
        let mut operands = [None; 3];
        let places = [area::Z, area::Z + area::SLOT / 2, area::Y];
        for ((matrix, tensor), at) in operands.iter_mut().zip(tensors).zip(places) {
            if !tensor.is_present() {
                continue;
            }
            let operand = Operand::from(tensor);
            let (part, pitch) = match row_pitch(&operand, region) {
                Some(0) => (region.without(0..5), 0),
                _ => (*region, region.extents[5]),
            };
            if pitch > 0 && operand.ty == Type::F32 {
                *matrix = self.borrow_matrix(borrowed, &operand, region, false);
            }
            if matrix.is_none() {
                self.load(operand, &part, Type::F32, at)?;
                *matrix = Some(Matrix::in_scratch(at, pitch));
            }
        }
        Ok(Epilogue { operands, bounds })
    }

    /// Turns the complete sums of `region`, which are in [`area::X`], into results.
    #[inline(never)]
    pub(super) fn finish(&mut self, p: &Product, region: &Region) -> Result<(), Trap> {
        let (mut borrowed, tensors) = (Borrowed::NOTHING, [&p.scale, &p.bias, &p.residual]);
        let (bounds, function) = split_activation(p.activation);
        let epilogue = self.load_epilogue(&mut borrowed, tensors, bounds, region)?;
        let (x, columns) = (
            Span {
                at: area::X,
                len: region.len(),
            },
            region.extents[5],
        );
        self.math_with(
            &borrowed,
            &Step::Finish {
                x,
                columns,
                epilogue,
            },
        )?;
        function.map_or(Ok(()), |function| self.activate(x, function))
    }

    /// Applies `function`, if there is one, to the results in [`area::X`], and stores them. They
    /// have the type `ty`, and are converted to that of `dst`.
    pub(super) fn store_results(
        &mut self,
        dst: &Tensor,
        region: &Region,
        ty: Type,
        function: Option<Function>,
    ) -> Result<(), Trap> {
        if let Some(function) = function {
            let (at, len) = (area::X, region.len());
            self.activate(Span { at, len }, function)?;
        }
        self.store(dst.into(), region, ty, area::X)
    }
}
