// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds whether a command's output shares a byte with one of its inputs, or with itself.
//!
//! An engine works tile by tile, so such a command would read some of its own results, and which
//! ones would depend on the tiling. Views that interleave without touching, such as two columns of
//! one matrix, are valid. So where two operands' ranges meet, a search decides: it looks for indices
//! at which both have the same address.

use super::*;

/// The dimensions of a tensor, and the extra axis of a table.
const AXES: usize = RANK + 1;
/// The most steps of one search. Slices, transposes and samplings of one array take a few; operands
/// that need more than this are taken to overlap.
const MAX_STEPS: u32 = 4096;

/// The offsets `0, stride, ..., most * stride`, in bytes.
#[derive(Clone, Copy, Default)]
struct Axis {
    stride: u64,
    most: u64,
}

impl Axis {
    fn reach(self) -> u64 {
        self.stride.saturating_mul(self.most)
    }
}

fn reach(axes: &[Axis]) -> u64 {
    axes.iter()
        .fold(0, |sum, axis| sum.saturating_add(axis.reach()))
}

/// The bytes of an operand: `size` of them at `first` plus any sum of one offset from each axis.
#[derive(Clone, Copy)]
struct Footprint {
    first: u64,
    size: u64,
    axes: [Axis; AXES],
}

impl Footprint {
    /// A range of bytes, or `None` if it is empty.
    fn bytes(first: u64, size: u64) -> Option<Self> {
        let axes = Default::default();
        (size > 0).then_some(Self { first, size, axes })
    }

    /// The elements of a tensor, or `None` if it has none in memory.
    fn of(tensor: &Tensor, shape: &Shape) -> Option<Self> {
        Self::of_table(tensor, shape, (0, 1))
    }

    /// The same, with one more axis of this stride and extent.
    fn of_table(tensor: &Tensor, shape: &Shape, extra: (i32, u32)) -> Option<Self> {
        let size = tensor.ty.size() as u64;
        let mut all =
            Self::bytes(tensor.address, size).filter(|_| tensor.place == Place::Memory)?;
        let dimensions = tensor.strides.into_iter().zip(*shape).chain([extra]);
        for (axis, (stride, extent)) in all.axes.iter_mut().zip(dimensions) {
            axis.stride = size.saturating_mul(stride.unsigned_abs().into());
            axis.most = extent.checked_sub(1)?.into();
            if stride < 0 {
                all.first = all.first.wrapping_sub(axis.reach());
            }
        }
        Some(all)
    }

    /// The distance from the first byte to the last.
    fn span(&self) -> u64 {
        reach(&self.axes).saturating_add(self.size.saturating_sub(1))
    }

    fn meets(&self, other: &Self) -> bool {
        // A footprint is symmetric, so `other` can be walked down from its last byte. The two meet
        // if the offsets up from here and down from there can add up to the distance between.
        let last = other.first.wrapping_add(other.span());
        let distance = last.wrapping_sub(self.first);
        distance <= self.span().saturating_add(other.span()) && self.search(other, distance)
    }

    #[cold]
    #[inline(never)]
    fn search(&self, other: &Self, distance: u64) -> bool {
        let within = |size: u64| Axis {
            stride: 1,
            most: size.saturating_sub(1),
        };
        let mut axes = [Axis::default(); 2 * AXES + 2];
        let given = self.axes.into_iter().chain(other.axes);
        let given = given.chain([self.size, other.size].map(within));
        axes.iter_mut().zip(given).for_each(|(to, axis)| *to = axis);
        can_sum_to(simplify(&mut axes), distance, &mut { MAX_STEPS })
    }

    /// Whether two elements share a place.
    fn meets_itself(mut self) -> bool {
        // Two elements differ first along some axis. Shifted to index 0 along it, one is in the
        // first slice, and the other in the rest.
        sort(&mut self.axes);
        (0..AXES).rev().any(|index| {
            let axis = self.axes.get_mut(index).map(core::mem::take);
            let Some(Axis {
                stride,
                most: most @ 1..,
            }) = axis
            else {
                return false;
            };
            let mut rest = self;
            rest.first = self.first.wrapping_add(stride);
            if let Some(axis) = rest.axes.get_mut(index) {
                (axis.stride, axis.most) = (stride, most.saturating_sub(1));
            }
            self.meets(&rest)
        })
    }
}

/// Puts the least stride first. `core`'s sorts can panic, and are large.
fn sort(mut axes: &mut [Axis]) {
    while let Some((first, rest)) = axes.split_first_mut() {
        for other in rest.iter_mut() {
            if other.stride < first.stride {
                core::mem::swap(first, other);
            }
        }
        axes = rest;
    }
}

/// Fewer axes with the same sums, in order of stride. An axis whose stride is a multiple of
/// another's, which fills the gaps between its offsets, only makes that one longer.
fn simplify(axes: &mut [Axis]) -> &[Axis] {
    sort(axes);
    let mut rest = &mut *axes;
    while let Some((fine, coarser)) = rest.split_first_mut() {
        for coarse in coarser.iter_mut() {
            let ratio = coarse.stride.checked_div(fine.stride).unwrap_or(0);
            let divides = ratio.wrapping_mul(fine.stride) == coarse.stride;
            if divides && ratio <= fine.most.saturating_add(1) {
                let more = ratio.saturating_mul(core::mem::take(&mut coarse.most));
                fine.most = fine.most.saturating_add(more);
            }
        }
        rest = coarser;
    }
    axes
}

/// Whether one offset from each of `axes` can add up to `sum`, or the `steps` run out first. The
/// recursion is as deep as there are axes.
fn can_sum_to(axes: &[Axis], sum: u64, steps: &mut u32) -> bool {
    let Some((coarsest, finer)) = axes.split_last() else {
        return sum == 0;
    };
    let Some(most) = sum.checked_div(coarsest.stride) else {
        return sum == 0;
    };
    let too_few = sum.checked_sub(reach(finer).saturating_add(1));
    let too_few = too_few.and_then(|short| short.checked_div(coarsest.stride));
    let least = too_few.map_or(0, |count| count.saturating_add(1));
    (least..=most.min(coarsest.most)).any(|count| {
        *steps = steps.saturating_sub(1);
        let left = sum.wrapping_sub(count.wrapping_mul(coarsest.stride));
        *steps == 0 || can_sum_to(finer, left, steps)
    })
}

/// Whether `output` meets one of `inputs`, each of which has its own extents.
fn meets_any(output: Option<Footprint>, inputs: &[(&Tensor, &Shape)]) -> bool {
    let mut inputs = inputs
        .iter()
        .filter_map(|(x, shape)| Footprint::of(x, shape));
    output.is_some_and(|output| inputs.any(|input| output.meets(&input)))
}

fn both_meet(a: Option<Footprint>, b: Option<Footprint>) -> bool {
    a.zip(b).is_some_and(|(a, b)| a.meets(&b))
}

/// Whether `dst` meets itself or one of `inputs`.
fn clobbers(dst: &Tensor, shape: &Shape, inputs: &[(&Tensor, &Shape)]) -> bool {
    let output = Footprint::of(dst, shape);
    output.is_some_and(Footprint::meets_itself) || meets_any(output, inputs)
}

/// The same, for a command that reads each element before it writes the one of the same index. An
/// input may then be the very elements of `dst`.
fn clobbers_others(dst: &Tensor, shape: &Shape, inputs: &[&Tensor]) -> bool {
    let is_in_place = |input: &Tensor| {
        let mut strides = shape.iter().zip(dst.strides).zip(input.strides);
        (input.address, input.ty.size()) == (dst.address, dst.ty.size())
            && strides.all(|((&extent, own), other)| extent <= 1 || own == other)
    };
    let output = Footprint::of(dst, shape);
    let mut others = inputs.iter().filter(|input| !is_in_place(input));
    output.is_some_and(Footprint::meets_itself)
        || others.any(|input| meets_any(output, &[(input, shape)]))
}

/// `shape` with these as its last two extents.
fn matrices(&[a, b, c, d, ..]: &Shape, rows: u32, columns: u32) -> Shape {
    [a, b, c, d, rows, columns]
}

/// `shape` with these as the extents that a window slides over.
fn windowed(&[a, b, .., channels]: &Shape, [z, y, x]: [u32; 3]) -> Shape {
    [a, b, z, y, x, channels]
}

impl Product {
    /// `left` and `right` are the extents of `a` and `b`.
    fn overlaps(&self, shape: &Shape, left: &Shape, right: &Shape) -> bool {
        let b = match self.packed {
            true => Footprint::of(&self.b, &matrices(right, 1, 1)).and_then(|starts| {
                let size = packed_size(self.b.ty, right[4], right[5]);
                (size > 0).then_some(Footprint { size, ..starts })
            }),
            false => Footprint::of(&self.b, right),
        };
        let inputs = [
            (&self.a, left),
            (&self.a_zero, shape),
            (&self.b_zero, shape),
            (&self.scale, shape),
            (&self.bias, shape),
            (&self.residual, shape),
        ];
        clobbers(&self.dst, shape, &inputs) || both_meet(Footprint::of(&self.dst, shape), b)
    }
}

impl Lookup {
    fn table(&self, table: &Tensor, shape: &Shape) -> Option<Footprint> {
        Footprint::of_table(table, shape, (self.stride, self.extent))
    }

    /// Whether the table meets the command's `other` tensor, or the report meets any operand.
    fn overlaps(&self, table: &Tensor, other: &Tensor, shape: &Shape) -> bool {
        let report = Footprint::bytes(self.report, if self.report == 0 { 0 } else { 8 });
        let table = self.table(table, shape);
        meets_any(table, &[(other, shape)])
            || both_meet(report, table)
            || meets_any(report, &[(other, shape), (&self.indices, shape)])
    }
}

impl Scatter {
    /// Updates may meet, and are then applied in order. But an engine applies those of one index
    /// together, over the innermost dimensions along which neither it varies nor `dst` repeats.
    fn block_overlaps(&self) -> bool {
        let (mut block, mut is_inner) = (self.shape, true);
        let [own, index] = [self.dst, self.lookup.indices].map(|x| x.strides.into_iter().rev());
        for ((extent, own), index) in block.iter_mut().rev().zip(own).zip(index) {
            is_inner &= *extent <= 1 || index == 0 && own != 0;
            *extent = if is_inner { *extent } else { 1.min(*extent) };
        }
        clobbers(&self.dst, &block, &[])
    }
}

impl Command {
    /// Whether the command writes a byte twice, or one that it may read afterwards.
    #[inline(never)]
    pub(super) fn overlaps(&self) -> bool {
        match self {
            Self::Nop(_) | Self::Fill(_) | Self::Barrier(_) | Self::Delay(_) => false,
            Self::WriteValue(_) | Self::WaitValue(_) | Self::Timestamp(_) => false,
            Self::Launch(_) => false,
            Self::CopyBytes(c) => {
                let distance = c.dst.wrapping_sub(c.src).min(c.src.wrapping_sub(c.dst));
                (1..c.size).contains(&distance)
            }
            Self::Convert(c) => clobbers_others(&c.dst, &c.shape, &[&c.src]),
            Self::Unary(c) => clobbers_others(&c.dst, &c.shape, &[&c.src]),
            Self::Binary(c) => clobbers_others(&c.dst, &c.shape, &[&c.a, &c.b]),
            Self::Ternary(c) => clobbers_others(&c.dst, &c.shape, &[&c.a, &c.b, &c.c]),
            Self::Rows(c) => clobbers_others(&c.dst, &c.shape, &[&c.src, &c.scale, &c.bias]),
            Self::Reduce(c) => {
                let mut output = c.shape;
                let reduced = output.iter_mut().rev().take(c.axes as usize);
                reduced.for_each(|extent| *extent = 1);
                clobbers(&c.dst, &output, &[(&c.src, &c.shape)])
            }
            Self::Gather(c) => {
                clobbers(&c.dst, &c.shape, &[(&c.lookup.indices, &c.shape)])
                    || c.lookup.overlaps(&c.src, &c.dst, &c.shape)
            }
            Self::Scatter(c) => {
                let table = c.lookup.table(&c.dst, &c.shape);
                meets_any(table, &[(&c.lookup.indices, &c.shape)])
                    || c.lookup.overlaps(&c.dst, &c.src, &c.shape)
                    || c.block_overlaps()
            }
            Self::MatMul(c) => {
                let [.., m, n] = c.shape;
                let (left, right) = (matrices(&c.shape, m, c.k), matrices(&c.shape, c.k, n));
                c.product.overlaps(&c.shape, &left, &right)
            }
            Self::MatMulBits(c) => {
                let [.., m, n] = c.shape;
                let [weights, steps] = c.sizes(n);
                let zeros = if c.zeros == 0 { 0 } else { steps };
                let output = Footprint::of(&c.dst, &c.shape);
                let meets = |(at, size)| both_meet(output, Footprint::bytes(at, size));
                let packed = [(c.weights, weights), (c.steps, steps), (c.zeros, zeros)];
                let left = matrices(&c.shape, m, c.k);
                c.product().overlaps(&c.shape, &left, &[0; RANK]) || packed.into_iter().any(meets)
            }
            Self::Conv(c) => {
                let mut left = windowed(&c.shape, c.window.input);
                left[5] = c.channels;
                let right = [c.shape[0], 1, 1, 1, c.k() as u32, c.shape[5]];
                c.product.overlaps(&c.shape, &left, &right)
            }
            Self::Pack(c) => {
                let output = Footprint::bytes(c.dst, packed_size(c.src.ty, c.k, c.n));
                meets_any(output, &[(&c.src, &[1, 1, 1, 1, c.k, c.n])])
            }
            Self::Pool(c) => {
                let inputs = [
                    (&c.src, &windowed(&c.shape, c.window.input)),
                    (&c.weights, &windowed(&c.shape, c.window.kernel)),
                    (&c.bias, &c.shape),
                ];
                clobbers(&c.dst, &c.shape, &inputs)
            }
            Self::Attention(c) => {
                let [.., queries, columns] = c.shape;
                let scores = matrices(&c.shape, queries, c.keys);
                let inputs = [
                    (&c.query, &matrices(&c.shape, queries, c.features)),
                    (&c.key, &matrices(&c.shape, c.features, c.keys)),
                    (&c.value, &matrices(&c.shape, c.keys, columns)),
                    (&c.scale, &scores),
                    (&c.bias, &scores),
                ];
                clobbers(&c.dst, &c.shape, &inputs)
            }
        }
    }
}
