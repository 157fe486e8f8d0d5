// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Matrix products, for `MatMul` and `Conv`.
//!
//! A block of the right factor stays in the host's cache while a few rows of the left at a time
//! stream past it. Each tile finishes its sums over the block's whole depth, so nothing but a tile
//! number is saved: the block is found again after a preemption, and sums that are deeper than one
//! block wait in the output for the next.

use super::{
    area, array, bytes,
    epilogue::split_activation,
    in_place::{row_pitch, Borrowed},
    operand::{dense, Operand},
    tiling::{divide, Region, Tiling},
    windows::pointwise,
    Flow, Resident, Work, TILE,
};
use crate::{port::Trap, Host, Memory};
use core::ops::Range;
use vnpu_hw::{
    address::PAGE_SIZE,
    command::{
        elements, packed_size, Conv, MatMul, Pack, Product, Shape, Tensor, Type, PANEL, RANK,
    },
    loan::MAX_LOANS,
    tile::{Block, Factors, Matrix, Span, Step, View, PANEL_ROW, SMALL_BYTE},
};

/// The most words of depth in a block.
const DEPTH: u32 = 576;
/// The most bytes in a block: about half of a small second-level cache, which must also hold the
/// rows that pass and the start of the next block.
const BLOCK: u32 = area::B_SIZE / 2;
/// The most words of an input or an output that are likely to be in the host's caches already.
const CACHED: u64 = 256 << 10;
/// The most panels in a block.
const PANELS: u32 = 8;
/// The products of words in a tile: some 25 µs on a host with AVX-512.
pub(super) const WORK: u32 = 2 << 20;
/// The rows that the kernels like to take at once.
const ROWS: u32 = 6;
/// The most bytes of weights that a tile reads in place, which take about as long as [`WORK`]. Each
/// page may be a loan, and three ranges may each start and end inside one.
const LENT: u32 = (MAX_LOANS as u32 - 6) * PAGE_SIZE as u32;

pub(super) const NOTHING: Span = Span {
    at: area::STAGE,
    len: 0,
};

/// How many of `ty` make a word.
#[inline(always)]
fn per_word(ty: Type) -> u32 {
    if ty.is_float() {
        1
    } else {
        4
    }
}

/// The least size that cuts `total` into as few parts as `most` does.
fn even_part(total: u32, most: u32) -> u32 {
    total.div_ceil(total.div_ceil(most.max(1)).max(1)).max(1)
}

/// Part `index` of `0..total`.
fn part(total: u32, size: u32, index: u64) -> Range<u32> {
    let start = index as u32 * size;
    start..start + size.min(total - start)
}

/// The rows of the left factor that a tile needs.
pub(super) struct Left<'t> {
    /// The tile's outputs. Their columns do not matter.
    pub(super) rows: Region,
    pub(super) k: &'t Range<u32>,
    /// Where they go, in their own type, and the elements from one row to the next.
    pub(super) at: u32,
    pub(super) pitch: u32,
}

/// Where the left factor comes from.
pub(super) enum Source<'c> {
    Matrix(Operand),
    Windows(&'c Conv),
}

/// The factors of a tile that are used in place, and so are not in scratch memory.
pub(super) struct InPlace {
    borrowed: Borrowed,
    a: Option<Matrix>,
    b: Option<Matrix>,
}

impl Default for InPlace {
    fn default() -> Self {
        Self {
            borrowed: Borrowed::NOTHING,
            a: None,
            b: None,
        }
    }
}

/// How a product is cut up. Tiles go by batch, strip of columns, layer of terms, and then rows.
pub(super) struct Plan {
    /// Rows are the dimensions from this to 4.
    first_row: usize,
    rows: Tiling,
    pub(super) row_tiles: u64,
    /// The rows of all batches.
    height: u64,
    n: u32,
    columns: u32,
    strips: u64,
    k: u32,
    terms: u32,
    layers: u64,
}

pub(super) struct Tile {
    pub(super) outputs: Region,
    pub(super) terms: Range<u32>,
}

impl Plan {
    /// Each layer of terms starts at a multiple of `grain` words.
    pub(super) fn new(ty: Type, shape: &Shape, first_row: usize, k: u32, grain: u32) -> Self {
        let (n, grain) = (shape[5], grain.max(1));
        let grains = k.div_ceil(per_word(ty)).div_ceil(grain);
        let depth = (even_part(grains, DEPTH / grain) * grain).max(1);
        let panels = even_part(n.div_ceil(PANEL), PANELS.min(BLOCK / PANEL_ROW / depth));
        let (columns, terms) = ((panels * PANEL).max(1), (depth * per_word(ty)).max(1));
        // The bytes for each word of the left factor, with the room that integers need behind it.
        let left_size = if ty.is_float() { 4 } else { 12 };
        let height = (WORK / depth / columns)
            .min(TILE / columns)
            .min(area::A_SIZE / left_size / depth);
        // A line of outputs that is cut may leave a few rows, which take as long as a kernel's full set.
        let height = match shape[4] <= height {
            true => height,
            false => (height / ROWS).max(1) * ROWS,
        };
        Self::of_tiles(shape, first_row, k, [height, columns, terms])
    }

    /// For floats by weights that are read in place, and take at most `bits` each. A tile has all the
    /// terms or only one panel, so that its weights are contiguous.
    pub(super) fn in_place(shape: &Shape, first_row: usize, k: u32, grain: u32, bits: u32) -> Self {
        let grain = grain.max(1);
        // Each matrix of a panel may have up to two rows more than `bits` accounts for.
        let spare = 6 * PANEL_ROW;
        let deepest = ((LENT - spare) * 8 / PANEL / bits.max(1)).min(TILE);
        let terms = (even_part(k.div_ceil(grain), deepest / grain) * grain).max(1);
        let has_rows = shape.iter().take(5).skip(first_row).any(|&rows| rows > 1);
        let work = if has_rows { WORK / 8 } else { WORK / 2 };
        let panels = match k <= terms {
            true => (LENT / (terms * bits * PANEL / 8 + spare).max(1)).min(work / PANEL / terms),
            false => 1,
        };
        let panels = even_part(shape[5].div_ceil(PANEL), panels.min(TILE / PANEL));
        let columns = (panels * PANEL).max(1);
        let height = (WORK / terms / columns).min(TILE / columns);
        let height = height.min(2 * TILE / terms);
        Self::of_tiles(shape, first_row, k, [height, columns, terms])
    }

    fn of_tiles(shape: &Shape, first_row: usize, k: u32, tile: [u32; 3]) -> Self {
        let ([height, columns, terms], n) = (tile, shape[5]);
        let mut row_shape = *shape;
        row_shape[5] = 1;
        let rows = Tiling::new(&row_shape).grow(first_row..5, height);
        Self {
            first_row,
            row_tiles: rows.count(first_row..RANK),
            rows,
            height: elements(&row_shape),
            n,
            columns,
            strips: n.div_ceil(columns.max(1)).into(),
            k,
            terms,
            layers: k.div_ceil(terms.max(1)).max(1).into(),
        }
    }

    pub(super) fn count(&self) -> u64 {
        self.rows
            .count(0..RANK)
            .saturating_mul(self.strips)
            .saturating_mul(self.layers)
    }

    pub(super) fn tile(&self, index: u64) -> Tile {
        let (block, row_tile) = divide(index, self.row_tiles);
        let (blocks, layer) = divide(block, self.layers);
        let (batch, strip) = divide(blocks, self.strips);
        let rows = self.rows.region(batch * self.row_tiles + row_tile);
        Tile {
            outputs: rows.with(5, part(self.n, self.columns, strip)),
            terms: part(self.k, self.terms, layer),
        }
    }

    /// The matrix of `b` that `tile` needs.
    pub(super) fn right(&self, b: &Tensor, tile: &Tile) -> Operand {
        let (mut matrix, mut batch) = (Operand::from(b), tile.outputs.origin);
        batch
            .iter_mut()
            .skip(self.first_row)
            .for_each(|index| *index = 0);
        matrix.address = matrix.address_of(&batch);
        matrix
    }
}

impl<H: Host, M: Memory> Work<'_, '_, '_, H, M> {
    #[inline(never)]
    pub(super) fn matmul(&mut self, c: &MatMul) -> Result<Flow, Trap> {
        let plan = Plan::new(c.product.a.ty, &c.shape, 4, c.k, 1);
        self.product(&c.product, &plan, &Source::Matrix((&c.product.a).into()))
    }

    #[inline(never)]
    pub(super) fn conv(&mut self, c: &Conv) -> Result<Flow, Trap> {
        let plan = Plan::new(c.product.a.ty, &c.shape, 1, c.k() as u32, 1);
        self.product(
            &c.product,
            &plan,
            &pointwise(c).map_or(Source::Windows(c), Source::Matrix),
        )
    }

    fn product(&mut self, p: &Product, plan: &Plan, source: &Source<'_>) -> Result<Flow, Trap> {
        self.next_of(plan.count(), |work, index| {
            let (tile, (block, row_tile)) = (plan.tile(index), divide(index, plan.row_tiles));
            let mut in_place = InPlace::default();
            if *work.resident != Resident::Block(block) {
                in_place.b =
                    work.borrow_right(&mut in_place.borrowed, p, plan, &tile, row_tile == 0);
                if in_place.b.is_none() {
                    *work.resident = Resident::Nothing;
                    work.load_right(p, plan, &tile)?;
                    *work.resident = Resident::Block(block);
                }
            }
            if let (Source::Matrix(a), Type::F32) = (source, p.a.ty) {
                let rows = tile.outputs.with(5, tile.terms.clone());
                in_place.a = work.borrow_matrix(&mut in_place.borrowed, a, &rows, false);
            }
            if in_place.a.is_none() {
                work.load_left(p.a.ty, source, &tile)?;
            }
            work.multiply(p, &tile, plan.k, &mut in_place, |work| {
                work.look_ahead(p, plan, source, index)
            })
        })
    }

    /// Borrows the block of the right factor that `tile` needs, if it is of packed floats. It counts
    /// as read only for the `first` tile that uses it, as if it were copied.
    #[inline(never)]
    fn borrow_right(
        &mut self,
        borrowed: &mut Borrowed,
        p: &Product,
        plan: &Plan,
        tile: &Tile,
        first: bool,
    ) -> Option<Matrix> {
        (p.packed && p.b.ty == Type::F32).then_some(())?;
        let (mut panels, pitch) = (plan.right(&p.b, tile), plan.k.checked_mul(PANEL)?);
        let (column, columns) = (tile.outputs.origin[5], tile.outputs.extents[5]);
        panels.address = packed_address(panels.address, p.b.ty, plan.k, tile.terms.start, column);
        panels.strides = [0, 0, 0, 0, pitch.into(), 1];
        let words = tile.terms.len() as u32 * PANEL;
        let region = Region::at_origin([1, 1, 1, 1, columns.div_ceil(PANEL), words]);
        let home = self.borrow(borrowed, &panels, &region, false)?;
        self.port
            .count_lent(4 * region.len() * u32::from(first), false);
        Some(Matrix { home, pitch })
    }

    pub(super) fn load_left(
        &mut self,
        ty: Type,
        source: &Source<'_>,
        tile: &Tile,
    ) -> Result<(), Trap> {
        let (rows, k) = (tile.outputs.without(5..RANK), &tile.terms);
        let pitch = (k.len() as u32).div_ceil(per_word(ty)) * per_word(ty);
        let at = if matches!(ty, Type::F16 | Type::Bf16) {
            area::RAW
        } else {
            area::A
        };
        match source {
            Source::Windows(c) => self.load_windows(c, &Left { rows, k, at, pitch })?,
            Source::Matrix(a) => self.load_raw(
                a,
                &rows.with(5, k.clone()),
                &dense(at, &rows.with(5, 0..pitch).extents),
            )?,
        }
        if at == area::A {
            return Ok(());
        }
        self.math(Step::Cast {
            dst: area::A,
            to: Type::F32,
            src: Span {
                at,
                len: rows.len() * pitch,
            },
            from: ty,
        })
    }

    /// Lists what is worth prefetching while tile `index` is multiplied, so that the host's memory
    /// works at the same time as its arithmetic.
    #[inline(never)]
    fn look_ahead(&mut self, p: &Product, plan: &Plan, source: &Source<'_>, index: u64) -> Span {
        let mut ahead = Span {
            at: area::STAGE,
            len: 0,
        };
        let count = plan.count();
        let is_large = |columns: u32| plan.height.saturating_mul(columns.into()) > CACHED;
        if index + 1 < count {
            let next = plan.tile(index + 1);
            if let (Source::Matrix(a), true) = (source, is_large(plan.k)) {
                self.expect(&mut ahead, a, &next.outputs.with(5, next.terms.clone()));
            }
            if is_large(plan.n) {
                self.expect(&mut ahead, &(&p.dst).into(), &next.outputs);
            }
            if next.terms.end == plan.k {
                self.expect(&mut ahead, &(&p.residual).into(), &next.outputs);
            }
        }

        // Each tile of a block brings its share of the next block's rows.
        let row_tile = divide(index, plan.row_tiles).1;
        let next = (index - row_tile).saturating_add(plan.row_tiles);
        if next >= count {
            return ahead;
        }
        let next = plan.tile(next);
        let share = |i: u64| {
            next.terms.start
                + divide(i.saturating_mul(next.terms.len() as u64), plan.row_tiles).0 as u32
        };
        let mut region = Region::at_origin([1; RANK]).with(4, share(row_tile)..share(row_tile + 1));
        let (mut matrix, first, columns) = (
            plan.right(&p.b, &next),
            next.outputs.origin[5],
            next.outputs.extents[5],
        );
        if p.packed {
            let panel = packed_size(p.b.ty, plan.k, PANEL) as i64 / i64::from(matrix.size().max(1));
            matrix.strides = [0, 0, 0, panel, PANEL.into(), 1];
            region = region
                .with(3, first / PANEL..(first + columns).div_ceil(PANEL))
                .with(5, 0..PANEL);
        } else {
            region = region.with(5, first..first + columns);
        }
        self.expect(&mut ahead, &matrix, &region);
        ahead
    }

    /// Adds the terms of `tile` to its sums of `k` terms, and stores them. The factors are in
    /// [`area::A`] and [`area::B`] unless they are `in_place`.
    #[inline(never)]
    pub(super) fn multiply(
        &mut self,
        p: &Product,
        tile: &Tile,
        k: u32,
        in_place: &mut InPlace,
        look_ahead: impl FnOnce(&mut Self) -> Span,
    ) -> Result<(), Trap> {
        let (region, terms, borrowed) = (&tile.outputs, &tile.terms, &mut in_place.borrowed);
        let depth = (terms.len() as u32).div_ceil(per_word(p.a.ty));
        let copy = Matrix::in_scratch(area::X, region.extents[5]);
        let finishes = terms.end == k && p.dst.ty == Type::F32;
        let (bounds, function) = split_activation(p.activation);
        let function = function.filter(|_| finishes);
        let lent = match function {
            None => self.borrow_matrix(borrowed, &(&p.dst).into(), region, true),
            _ => None,
        };
        let mut start = None;
        if terms.start > 0 {
            start = lent.filter(|_| p.a.ty.is_float());
            if start.is_some() {
                self.port.count_lent(4 * region.len(), false);
            } else {
                self.load(&p.dst, region, p.dst.ty, area::X)?;
                start = Some(copy);
            }
        }
        if !p.a.ty.is_float() {
            start = Some(self.start_integers(p, tile)?);
        }
        let tensors = [&p.scale, &p.bias, &p.residual];
        let epilogue = finishes.then(|| self.load_epilogue(borrowed, tensors, bounds, region));
        let step = Step::Multiply(Block {
            a: in_place.a.unwrap_or(Matrix::in_scratch(area::A, depth)),
            b: in_place
                .b
                .unwrap_or(Matrix::in_scratch(area::B, depth * PANEL)),
            start,
            dst: lent.unwrap_or(copy),
            epilogue: epilogue.transpose()?,
            rows: region.without(5..RANK).len(),
            columns: region.extents[5],
            depth,
            factors: self.factors(p)?,
            ahead: look_ahead(self),
        });
        self.math_with(borrowed, &step)?;
        match lent {
            Some(_) => Ok(()),
            None => self.store_results(&p.dst, region, p.dst.ty, function),
        }
    }

    /// Readies a left factor of bytes, and gives what the sums of `tile` start from: their correction
    /// for the zero points, plus any sums of earlier terms, which must be in [`area::X`].
    #[inline(never)]
    fn start_integers(&mut self, p: &Product, tile: &Tile) -> Result<Matrix, Trap> {
        let (k, columns) = (tile.terms.len() as u32, tile.outputs.extents[5]);
        let mut rows = tile.outputs.without(5..RANK);
        self.make_unsigned(p.a.ty, rows.len(), k)?;
        let b_zero = bytes(self.scratch, area::B_ZERO, 4 * columns)?;
        let is_symmetric = b_zero.iter().fold(0, |any, byte| any | byte) == 0;
        let is_uniform = row_pitch(&(&p.a_zero).into(), &rows) == Some(0);
        let (mut sums, mut pitch) = (area::X, columns);
        // In most models the correction is the same for every row.
        if is_symmetric && is_uniform && tile.terms.start == 0 {
            (sums, pitch, rows) = (area::B_START, 0, rows.without(0..5));
        }
        if tile.terms.start == 0 {
            bytes(self.scratch, sums, 4 * rows.len() * columns)?.fill(0);
        }
        let shift = if p.a.ty == Type::I8 { 128 } else { 0 };
        self.load_zero_points(&p.a_zero, &rows, shift, area::Y)?;
        let span = |at, len| Span { at, len };
        self.math(Step::Offset {
            sums,
            a: area::A,
            k,
            a_zero: span(area::Y, rows.len()),
            b_zero: span(area::B_ZERO, columns),
            b_sums: area::B_SUMS,
        })?;
        Ok(Matrix::in_scratch(sums, pitch))
    }

    /// What the factors in scratch memory hold. Padding may hide that they are small, which costs
    /// only time.
    fn factors(&mut self, p: &Product) -> Result<Factors, Trap> {
        Ok(match bytes(self.scratch, area::B_MOST, 1)? {
            _ if p.b.ty.is_float() => Factors::Floats,
            [..=SMALL_BYTE] => Factors::SmallBytes,
            _ => Factors::Bytes,
        })
    }

    /// Readies a left factor of bytes for the kernels: unsigned, with zeros after its `k` terms.
    fn make_unsigned(&mut self, ty: Type, rows: u32, k: u32) -> Result<(), Trap> {
        let pitch = k.next_multiple_of(4);
        if ty == Type::I8 {
            self.math(Step::FlipSigns(Span {
                at: area::A,
                len: rows * pitch,
            }))?;
        }
        for row in (0..rows).filter(|_| k < pitch) {
            bytes(self.scratch, area::A + row * pitch + k, pitch - k)?.fill(0);
        }
        Ok(())
    }

    /// Loads `region` of `zero` to `at` as `i32`, with `shift` added.
    fn load_zero_points(
        &mut self,
        zero: &Tensor,
        region: &Region,
        shift: i32,
        at: u32,
    ) -> Result<(), Trap> {
        let mut operand = Operand::from(zero);
        operand.ty = Type::U8;
        let raw = self.load(operand, region, Type::U8, area::RAW)?;
        for i in 0..raw.len {
            let [byte] = *array(self.scratch, raw.at + i)?;
            let value = if zero.ty == Type::I8 {
                i32::from(byte as i8)
            } else {
                byte.into()
            };
            *array(self.scratch, at + 4 * i)? = (value + shift).to_le_bytes();
        }
        Ok(())
    }

    /// Loads the block of the right factor that `tile` needs to [`area::B`].
    #[inline(never)]
    fn load_right(&mut self, p: &Product, plan: &Plan, tile: &Tile) -> Result<(), Trap> {
        let (matrix, k, terms) = (plan.right(&p.b, tile), plan.k, &tile.terms);
        let region = &tile.outputs.without(plan.first_row..5);
        let (first, columns) = (region.origin[5], region.extents[5]);
        let depth = (terms.len() as u32).div_ceil(per_word(p.b.ty));
        let size = depth * PANEL_ROW;
        if p.packed {
            for panel in 0..columns.div_ceil(PANEL) {
                let address = packed_address(
                    matrix.address,
                    p.b.ty,
                    k,
                    terms.start,
                    first + panel * PANEL,
                );
                self.port
                    .read(address, bytes(self.scratch, area::B + panel * size, size)?)?;
            }
        } else {
            self.load_panels(&matrix, terms, first..first + columns, area::B)?;
        }
        if p.b.ty.is_float() {
            return Ok(());
        }

        let x = Span {
            at: area::B,
            len: columns.div_ceil(PANEL) * size,
        };
        if p.b.ty == Type::U8 {
            self.math(Step::FlipSigns(x))?;
        }
        let dst = area::B_MOST;
        self.math(Step::Magnitude { dst, x })?;
        let factors = self.factors(p)?;
        self.load_zero_points(
            &p.b_zero,
            region,
            if p.b.ty == Type::U8 { -128 } else { 0 },
            area::B_ZERO,
        )?;
        // The sums of the columns are their products with a row of ones.
        bytes(self.scratch, area::A, 4 * depth)?.fill(0);
        bytes(self.scratch, area::A, terms.len() as u32)?.fill(1);
        self.math(Step::Multiply(Block {
            a: Matrix::in_scratch(area::A, depth),
            b: Matrix::in_scratch(area::B, depth * PANEL),
            start: None,
            dst: Matrix::in_scratch(area::B_SUMS, columns),
            epilogue: None,
            rows: 1,
            columns,
            depth,
            factors,
            ahead: NOTHING,
        }))
    }

    /// Packs part of `matrix` into panels at `at`. Their padding keeps what was there.
    pub(super) fn load_panels(
        &mut self,
        matrix: &Operand,
        terms: &Range<u32>,
        columns: Range<u32>,
        at: u32,
    ) -> Result<(), Trap> {
        let ty = if matrix.ty.is_float() {
            Type::F32
        } else {
            matrix.ty
        };
        let (per_word, size, width) = (per_word(ty), ty.size() as u32, columns.len() as u32);
        let panel_size = (terms.len() as u32).div_ceil(per_word) * PANEL_ROW;
        // Floats go straight to their panels, unless that would cut long runs of memory short.
        if matrix.ty == Type::F32 && (width <= PANEL || matrix.strides[4] == 1) {
            return self.load_each_panel(matrix, terms, columns, at);
        }
        let height = match TILE.checked_div(width).unwrap_or(TILE) / 4 * 4 {
            0 => 4,
            height => height,
        };
        for first in terms.clone().step_by(height as usize) {
            let count = height.min(terms.end - first);
            let region = Region::at_origin([1; RANK])
                .with(4, first..first + count)
                .with(5, columns.clone());
            self.load(*matrix, &region, ty, area::X)?;
            let to = at + (first - terms.start) / per_word * PANEL_ROW;
            for column in (0..width).step_by(PANEL as usize) {
                // The rows that share a place in their words go together.
                for lane in 0..per_word.min(count) {
                    let extents = [
                        1,
                        1,
                        1,
                        1,
                        (count - lane).div_ceil(per_word),
                        PANEL.min(width - column),
                    ];
                    let view = |at: u32, row: u32, step: u32| View {
                        at,
                        strides: [0, 0, 0, 0, (row * per_word) as i32, step as i32],
                    };
                    let dst = view(to + column / PANEL * panel_size + lane, PANEL, per_word);
                    let src = view(area::X + (lane * width + column) * size, width, 1);
                    self.math(Step::Arrange {
                        size,
                        extents,
                        dst,
                        src,
                    })?;
                }
            }
        }
        Ok(())
    }

    fn load_each_panel(
        &mut self,
        matrix: &Operand,
        terms: &Range<u32>,
        columns: Range<u32>,
        mut at: u32,
    ) -> Result<(), Trap> {
        const HEIGHT: u32 = 2 * TILE / PANEL;
        let strides = [0, 0, 0, 0, PANEL as i32, 1];
        for column in columns.clone().step_by(PANEL as usize) {
            for first in terms.clone().step_by(HEIGHT as usize) {
                let count = HEIGHT.min(terms.end - first);
                let region = Region::at_origin([1; RANK])
                    .with(4, first..first + count)
                    .with(5, column..column + PANEL.min(columns.end - column));
                self.load_raw(matrix, &region, &View { at, strides })?;
                at += count * PANEL_ROW;
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn pack(&mut self, c: &Pack) -> Result<Flow, Trap> {
        const HEIGHT: u32 = TILE / PANEL;
        let layers = u64::from(c.k.div_ceil(HEIGHT));
        self.next_of(layers * u64::from(c.n.div_ceil(PANEL)), |work, index| {
            let (panel, layer) = divide(index, layers);
            let (terms, columns) = (part(c.k, HEIGHT, layer), part(c.n, PANEL, panel));
            let address = packed_address(c.dst, c.src.ty, c.k, terms.start, columns.start);
            let size = (terms.len() as u32).div_ceil(per_word(c.src.ty)) * PANEL_ROW;
            bytes(work.scratch, area::B, size)?.fill(0);
            work.load_panels(&(&c.src).into(), &terms, columns, area::B)?;
            work.port
                .write(address, bytes(work.scratch, area::B, size)?)
        })
    }
}

/// Where `row` and the panel that starts at `column` are in the packed matrix of `k` rows at `base`.
pub(super) fn packed_address(base: u64, ty: Type, k: u32, row: u32, column: u32) -> u64 {
    base.wrapping_add(packed_size(ty, k, column))
        .wrapping_add(packed_size(ty, row, PANEL))
}
