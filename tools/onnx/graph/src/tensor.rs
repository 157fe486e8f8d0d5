// SPDX-License-Identifier: MIT

//! Tensors as strided views, so that transposes, slices and broadcasts cost no command.

use std::sync::Arc;

use vnpu_hw::command::Type;

use crate::error::{ensure, fail};
use crate::Result;

/// Where a tensor's elements are.
#[derive(Clone, Debug)]
pub enum Storage {
    /// Every element has these bits.
    Immediate(u64),
    /// Computed while lowering. It goes to the device only if commands need it there.
    Host(Arc<Vec<u8>>),
    /// On the device for as long as the session lasts. A small one has a copy on the host.
    Resident {
        address: u64,
        size: usize,
        copy: Option<Arc<Vec<u8>>>,
        /// It is a weight that only one product reads, and is freed once that has packed it.
        until_packed: bool,
    },
    /// In the memory of one run: an index into the builder's slots.
    Slot(usize),
}

/// Element `i` is at `offset + Σ i[d] * strides[d]` in the storage, counted in elements.
#[derive(Clone, Debug)]
pub struct Tensor {
    pub ty: Type,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    pub offset: isize,
    pub storage: Storage,
}

/// The number of elements in a shape, saturating.
pub fn count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |n, &extent| n.saturating_mul(extent))
}

/// The shape that both broadcast to.
pub fn broadcast(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (extent, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        ensure!(
            *extent == other || *extent == 1 || other == 1,
            "shapes {a:?} and {b:?} do not broadcast"
        );
        if other != 1 {
            *extent = other;
        }
    }
    Ok(shape)
}

/// Resolves an axis that may count from the end.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    let resolved = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!(
        (0..rank as i64).contains(&resolved),
        "axis {axis} is out of range for rank {rank}"
    );
    Ok(resolved as usize)
}

/// Checks that numbers from a model are extents.
pub fn extents(values: &[i64]) -> Result<Vec<usize>> {
    ensure!(
        values.iter().all(|&v| (0..=i32::MAX.into()).contains(&v)),
        "{values:?} are not valid extents"
    );
    Ok(values.iter().map(|&value| value as usize).collect())
}

/// Calls `visit` with every index of `shape`, in row-major order.
pub fn each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; shape.len()];
    for _ in 0..count(shape) {
        visit(&index);
        for (position, &extent) in index.iter_mut().zip(shape).rev() {
            *position = (*position + 1) % extent;
            if *position != 0 {
                break;
            }
        }
    }
}

impl Tensor {
    /// A row-major tensor.
    pub fn dense(ty: Type, shape: &[usize], storage: Storage) -> Self {
        let stride = |d| count(&shape[d + 1..]).min(isize::MAX as usize) as isize;
        let strides = (0..shape.len()).map(stride).collect();
        Self {
            ty,
            shape: shape.to_vec(),
            strides,
            offset: 0,
            storage,
        }
    }

    /// A tensor whose every element has these bits.
    pub fn filled(ty: Type, shape: &[usize], bits: u64) -> Self {
        let bits = bits & u64::MAX >> (64 - 8 * ty.size());
        Self {
            strides: vec![0; shape.len()],
            ..Self::dense(ty, shape, Storage::Immediate(bits))
        }
    }

    pub fn float(value: f32) -> Self {
        Self::filled(Type::F32, &[], value.to_bits().into())
    }

    pub fn integer(value: i64) -> Self {
        Self::filled(Type::I64, &[], value as u64)
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn count(&self) -> usize {
        count(&self.shape)
    }

    /// The bytes that its elements would take side by side.
    pub fn size(&self) -> usize {
        self.count().saturating_mul(self.ty.size())
    }

    pub fn axis(&self, index: i64) -> Result<usize> {
        axis(index, self.rank())
    }

    /// Whether its elements are side by side in row-major order.
    pub fn is_dense(&self) -> bool {
        let fits = |d: usize| self.strides[d] == count(&self.shape[d + 1..]) as isize;
        (0..self.rank()).all(|d| self.shape[d] == 1 || fits(d))
    }

    /// Its dimensions from the outermost in memory to the innermost.
    pub fn memory_order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.rank()).collect();
        // Dimensions without a stride of their own stay where they are.
        let has_stride = |&d: &usize| self.shape[d] > 1 && self.strides[d] != 0;
        let places: Vec<usize> = (0..self.rank()).filter(has_stride).collect();
        let mut sorted = places.clone();
        sorted.sort_by_key(|&d| std::cmp::Reverse(self.strides[d].abs()));
        for (place, dimension) in places.into_iter().zip(sorted) {
            order[place] = dimension;
        }
        order
    }

    /// Dimension `d` of the result is dimension `order[d]` of this one.
    pub fn permute(&self, order: &[usize]) -> Self {
        Self {
            shape: order.iter().map(|&d| self.shape[d]).collect(),
            strides: order.iter().map(|&d| self.strides[d]).collect(),
            storage: self.storage.clone(),
            ..*self
        }
    }

    /// Undoes `permute(order)`.
    pub fn unpermute(&self, order: &[usize]) -> Self {
        let mut inverse = vec![0; order.len()];
        order
            .iter()
            .enumerate()
            .for_each(|(place, &d)| inverse[d] = place);
        self.permute(&inverse)
    }

    pub fn move_axis(&self, from: usize, to: usize) -> Self {
        let mut order: Vec<usize> = (0..self.rank()).filter(|&d| d != from).collect();
        order.insert(to, from);
        self.permute(&order)
    }

    /// Takes `length` elements along `axis`, `step` apart. They must exist.
    pub fn slice(&self, axis: usize, start: usize, length: usize, step: isize) -> Self {
        let mut view = self.clone();
        view.shape[axis] = length;
        if length > 0 {
            view.offset += start as isize * self.strides[axis];
        }
        if length > 1 {
            view.strides[axis] *= step;
        }
        view
    }

    pub fn narrow(&self, axis: usize, start: usize, length: usize) -> Self {
        self.slice(axis, start, length, 1)
    }

    pub fn flip(&self, axis: usize) -> Self {
        let length = self.shape[axis];
        self.slice(axis, length.saturating_sub(1), length, -1)
    }

    /// Takes one position along `axis`, and drops the axis.
    pub fn select(&self, axis: usize, index: usize) -> Self {
        let mut view = self.narrow(axis, index, 1);
        view.shape.remove(axis);
        view.strides.remove(axis);
        view
    }

    /// Adds an axis along which the elements repeat.
    pub fn insert(&self, axis: usize, extent: usize) -> Self {
        let mut view = self.clone();
        view.shape.insert(axis, extent);
        view.strides.insert(axis, 0);
        view
    }

    /// Adds axes of extent 1 at the end, which aligns the tensor with earlier axes of another.
    pub fn trailing(&self, axes: usize) -> Self {
        (0..axes).fold(self.clone(), |view, _| view.insert(view.rank(), 1))
    }

    /// Divides `axis` into `outer` parts, as two axes.
    pub fn split_axis(&self, axis: usize, outer: usize) -> Result<Self> {
        let extent = self.shape[axis];
        ensure!(
            extent.checked_rem(outer) == Some(0),
            "axis {axis} of {:?} does not divide by {outer}",
            self.shape
        );
        let mut view = self.insert(axis, outer);
        view.shape[axis + 1] = extent / outer;
        view.strides[axis] = self.strides[axis] * (extent / outer) as isize;
        Ok(view)
    }

    pub fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        let fits = |(&from, &to): (&usize, &usize)| from == to || from == 1;
        if self.rank() > shape.len() || !self.shape.iter().rev().zip(shape.iter().rev()).all(fits) {
            fail!("shape {:?} does not broadcast to {shape:?}", self.shape);
        }
        let mut strides = vec![0; shape.len() - self.rank()];
        let own = self.strides.iter().zip(&self.shape);
        strides.extend(own.map(|(&stride, &extent)| if extent == 1 { 0 } else { stride }));
        Ok(Self {
            shape: shape.to_vec(),
            strides,
            storage: self.storage.clone(),
            ..*self
        })
    }

    /// The same elements in another shape of the same count, if strides can express that.
    pub fn view(&self, shape: &[usize]) -> Option<Self> {
        let mut strides = vec![0; shape.len()];
        if self.count() > 0 {
            // Each new axis must lie within one run of old axes that are evenly spaced.
            let old = self.shape.iter().zip(&self.strides).rev();
            let mut old = old.filter(|(&extent, _)| extent > 1);
            let (mut left, mut stride) = (1, 0);
            for (d, &extent) in shape.iter().enumerate().rev() {
                while left % extent != 0 {
                    let (&more, &next) = old.next()?;
                    if left == 1 {
                        stride = next;
                    } else if next != stride * left as isize {
                        return None;
                    }
                    left *= more;
                }
                strides[d] = stride;
                stride *= extent as isize;
                left /= extent;
            }
        }
        Some(Self {
            shape: shape.to_vec(),
            strides,
            storage: self.storage.clone(),
            ..*self
        })
    }
}
