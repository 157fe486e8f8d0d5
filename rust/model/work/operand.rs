// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Moves a region of an operand between memory and scratch memory.
//!
//! Memory is always walked in its own order, in runs that are as long as can be. Whatever
//! transposition, broadcast or conversion is needed happens in scratch memory.

use super::{area, bytes, tiling::Region, Work};
use crate::{port::Trap, Host, Memory};
use vnpu_hw::{
    command::{BinaryOp, Function, Place, Shape, Tensor, Type, UnaryOp, RANK},
    tile::{Span, Step, View},
};
use zerocopy::FromBytes;

/// An input that repeats is expanded to about this many elements, to fill the vectors.
const REPEAT: u32 = 256;
/// The most cache lines that one tile prefetches.
const AHEAD: u32 = 4096;

/// A tensor whose strides have room to be scaled.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub(super) address: u64,
    pub(super) strides: [i64; RANK],
    pub(super) ty: Type,
    pub(super) place: Place,
}

impl From<&Tensor> for Operand {
    fn from(tensor: &Tensor) -> Self {
        // An absent operand reads as zero.
        let address = if tensor.is_present() {
            tensor.address
        } else {
            0
        };
        Self {
            address,
            strides: tensor.strides.map(i64::from),
            ty: tensor.ty,
            place: tensor.place,
        }
    }
}

impl Operand {
    pub(super) fn size(&self) -> u32 {
        self.ty.size() as u32
    }

    /// The operand with element 0 moved on by `count` times `stride` elements.
    #[inline]
    pub(super) fn moved(mut self, stride: i64, count: i64) -> Self {
        let offset = stride.wrapping_mul(count).wrapping_mul(self.size().into());
        self.address = self.address.wrapping_add_signed(offset);
        self
    }

    #[inline]
    pub(super) fn address_of(&self, position: &Shape) -> u64 {
        let terms = self
            .strides
            .iter()
            .zip(position)
            .map(|(stride, &i)| stride.wrapping_mul(i.into()));
        self.moved(terms.fold(0, i64::wrapping_add), 1).address
    }
}

/// Elements in row-major order.
pub(super) fn dense(at: u32, extents: &Shape) -> View {
    let mut strides = [1; RANK];
    for d in (1..RANK).rev() {
        strides[d - 1] = strides[d] * extents[d] as i32;
    }
    View { at, strides }
}

/// How a region lies in memory.
struct Runs {
    /// The address of the first run, and the bytes in each.
    address: u64,
    len: u32,
    /// The count and the byte stride of each loop over runs, innermost first.
    loops: [(u32, u64); RANK],
    count: u32,
    /// Where the elements are when the runs stand back to back from offset 0.
    view: View,
}

impl Runs {
    fn new(operand: &Operand, region: &Region) -> Self {
        let distance = |d: usize| operand.strides[d % RANK].unsigned_abs();
        let (mut order, mut dims) = ([0; RANK], 0);
        for d in (0..RANK).rev() {
            if region.extents[d % RANK] <= 1 || distance(d) == 0 {
                continue;
            }
            let mut moving = d;
            for place in order
                .iter_mut()
                .take(dims)
                .skip_while(|it| distance(**it) <= distance(d))
            {
                core::mem::swap(place, &mut moving);
            }
            order[dims % RANK] = moving;
            dims += 1;
        }

        let size = operand.size();
        let mut runs = Self {
            address: 0,
            len: size,
            loops: [(1, 0); RANK],
            count: 1,
            view: View {
                at: 0,
                strides: [0; RANK],
            },
        };
        let (mut lowest, mut packed, mut loops) = (region.origin, 1, 0);
        for d in order.iter().take(dims).map(|d| d % RANK) {
            let extent = region.extents[d];
            runs.view.strides[d] = packed as i32;
            if operand.strides[d] < 0 {
                lowest[d] += extent - 1;
                runs.view.at += (extent - 1) * packed * size;
                runs.view.strides[d] *= -1;
            }
            if loops == 0 && distance(d) == packed.into() {
                runs.len *= extent;
            } else {
                runs.loops[loops % RANK] = (extent, distance(d).wrapping_mul(size.into()));
                runs.count *= extent;
                loops += 1;
            }
            packed *= extent;
        }
        runs.address = operand.address_of(&lowest);
        runs
    }

    /// Whether the runs, back to back, are laid out as `view` is.
    fn matches(&self, view: &View, extents: &Shape) -> bool {
        (0..RANK).all(|d| extents[d] <= 1 || self.view.strides[d] == view.strides[d])
    }

    fn staged(&self) -> View {
        View {
            at: area::STAGE + self.view.at,
            ..self.view
        }
    }

    /// Visits each run's address, with its offset when they stand back to back from `at`.
    #[inline]
    fn each<E>(&self, at: u32, mut visit: impl FnMut(u64, u32) -> Result<(), E>) -> Result<(), E> {
        let (mut address, mut indices) = (self.address, [0; RANK]);
        for run in 0..self.count {
            visit(address, at + run * self.len)?;
            for (index, &(count, stride)) in indices.iter_mut().zip(&self.loops) {
                (*index, address) = (*index + 1, address.wrapping_add(stride));
                if *index < count {
                    break;
                }
                (*index, address) = (0, address.wrapping_sub(stride.wrapping_mul(count.into())));
            }
        }
        Ok(())
    }
}

impl<H: Host, M: Memory> Work<'_, '_, '_, H, M> {
    /// Copies elements of `size` bytes within scratch memory.
    pub(super) fn arrange(
        &mut self,
        size: u32,
        extents: &Shape,
        dst: &View,
        src: &View,
    ) -> Result<(), Trap> {
        // Merge the dimensions that both sides walk evenly, so that the inner loop is long.
        let (mut merged, mut to, mut from, mut last) = ([1; RANK], *dst, *src, RANK);
        for d in (0..RANK).rev().map(|d| d % RANK) {
            if extents[d] == 1 {
                continue;
            }
            let follows =
                |old: &View, new: &View| old.strides[d] == new.strides[last] * merged[last] as i32;
            if last < RANK && follows(dst, &to) && follows(src, &from) {
                merged[last] *= extents[d];
            } else {
                last = (last - 1) % RANK;
                (merged[last], to.strides[last], from.strides[last]) =
                    (extents[d], dst.strides[d], src.strides[d]);
            }
        }
        // Longer lines pay for the wider steps, as when an image's three colours are interleaved.
        if merged[5] < 4 && merged[4] > merged[5] {
            merged.swap(4, 5);
            to.strides.swap(4, 5);
            from.strides.swap(4, 5);
        }
        self.math(Step::Arrange {
            size,
            extents: merged,
            dst: to,
            src: from,
        })
    }

    /// Loads `region` to `view`, in the operand's own type.
    #[inline(never)]
    pub(super) fn load_raw(
        &mut self,
        operand: &Operand,
        region: &Region,
        view: &View,
    ) -> Result<(), Trap> {
        if region.extents.contains(&0) {
            return Ok(());
        }
        let runs = Runs::new(operand, region);
        let direct = runs.matches(view, &region.extents);
        runs.each(if direct { view.at } else { area::STAGE }, |address, at| {
            let into = bytes(self.scratch, at, runs.len)?;
            if operand.place == Place::Memory {
                return self.port.read(address, into);
            }
            into.iter_mut()
                .zip(address.to_le_bytes())
                .for_each(|(to, byte)| *to = byte);
            Ok(())
        })?;
        if direct {
            Ok(())
        } else {
            self.arrange(operand.size(), &region.extents, view, &runs.staged())
        }
    }

    /// Loads `region` to `at`, in row-major order and as `ty`.
    pub(super) fn load(
        &mut self,
        operand: impl Into<Operand>,
        region: &Region,
        ty: Type,
        at: u32,
    ) -> Result<Span, Trap> {
        let (operand, len) = (operand.into(), region.len());
        let raw = if operand.ty == ty { at } else { area::RAW };
        self.load_raw(&operand, region, &dense(raw, &region.extents))?;
        if operand.ty != ty {
            self.math(Step::Cast {
                dst: at,
                to: ty,
                src: Span { at: raw, len },
                from: operand.ty,
            })?;
        }
        Ok(Span { at, len })
    }

    /// As [`Work::load`], but loads less of an operand that repeats along the outer dimensions.
    pub(super) fn load_repeating(
        &mut self,
        operand: impl Into<Operand>,
        region: &Region,
        ty: Type,
        at: u32,
    ) -> Result<Span, Trap> {
        let operand = operand.into();
        let outer = (0..RANK)
            .take_while(|&d| region.extents[d] == 1 || operand.strides[d] == 0)
            .count();
        let mut period = region.without(0..outer);
        if let Some(d) = (0..outer).rfind(|&d| region.extents[d] > 1) {
            period.extents[d] = REPEAT.min(region.len()).div_ceil(period.len().max(1));
        }
        self.load(operand, &period, ty, at)
    }

    /// Stores `region` from `at`, where it is in row-major order and of type `ty`.
    #[inline(never)]
    pub(super) fn store(
        &mut self,
        operand: Operand,
        region: &Region,
        mut ty: Type,
        mut at: u32,
    ) -> Result<(), Trap> {
        let len = region.len();
        if matches!(operand.ty, Type::F16 | Type::Bf16) && !ty.is_float() {
            self.math(Step::Cast {
                dst: area::STAGE,
                to: Type::F32,
                src: Span { at, len },
                from: ty,
            })?;
            (at, ty) = (area::STAGE, Type::F32);
        }
        if operand.ty != ty {
            let src = Span { at, len };
            self.math(Step::Cast {
                dst: area::RAW,
                to: operand.ty,
                src,
                from: ty,
            })?;
            at = area::RAW;
        }
        let (runs, view) = (Runs::new(&operand, region), dense(at, &region.extents));
        if !runs.matches(&view, &region.extents) {
            self.arrange(operand.size(), &region.extents, &runs.staged(), &view)?;
            at = area::STAGE;
        }
        runs.each(at, |address, at| {
            self.port.stage(address, at as usize, runs.len as usize)
        })?;
        self.port.commit(self.scratch)
    }

    /// Adds the cache lines of `region` to `ahead`, a list in [`area::STAGE`] of those to prefetch.
    pub(super) fn expect(&mut self, ahead: &mut Span, operand: &Operand, region: &Region) {
        if operand.place != Place::Memory || region.extents.contains(&0) {
            return;
        }
        let runs = Runs::new(operand, region);
        let stage = bytes(self.scratch, ahead.at, 8 * AHEAD).ok();
        let list = stage.and_then(|stage| <[u64]>::mut_from_bytes(stage).ok());
        let mut free = list
            .and_then(|list| list.get_mut(ahead.len as usize..))
            .unwrap_or_default()
            .iter_mut();
        // A range that cannot be listed ends the list, and shows as a fault when it is really used.
        let _ = runs.each(0, |address, _| {
            self.port
                .list_lines(address, runs.len as usize, &mut free)
                .ok_or(())
        });
        ahead.len = AHEAD - free.len() as u32;
    }

    /// `x = op(x, operand)` in `f32`, if there is such an operand.
    pub(super) fn combine(
        &mut self,
        x: Span,
        op: BinaryOp,
        operand: &Tensor,
        region: &Region,
    ) -> Result<(), Trap> {
        if !operand.is_present() {
            return Ok(());
        }
        let y = self.load_repeating(operand, region, Type::F32, area::Y)?;
        self.math(Step::Binary {
            op,
            domain: Type::F32,
            x,
            y,
        })
    }

    /// `x = function(x)` in `f32`.
    pub(super) fn activate(&mut self, x: Span, function: Function) -> Result<(), Trap> {
        match function.op {
            UnaryOp::Identity => Ok(()),
            _ => self.math(Step::Unary {
                function,
                domain: Type::F32,
                x,
            }),
        }
    }
}
