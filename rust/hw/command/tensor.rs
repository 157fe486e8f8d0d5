// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Operands of the tensor commands: an element type, a place, and a stride for each dimension.

use super::{field::choices, Field, Float, Invalid, Writer};
use core::fmt::{self, Formatter};

/// Dimensions of every tensor. Unused ones come first, with extent 1.
pub const RANK: usize = 6;

/// Extents, outermost first.
pub type Shape = [u32; RANK];

/// `extents` as a [`Shape`], or `None` if there are more than [`RANK`].
pub fn shape(extents: &[u32]) -> Option<Shape> {
    let mut shape = [1; RANK];
    shape
        .get_mut(RANK.checked_sub(extents.len())?..)?
        .copy_from_slice(extents);
    Some(shape)
}

/// The product of `extents`, saturating.
pub fn elements(extents: &[u32]) -> u64 {
    extents.iter().fold(1, |n, &e| n.saturating_mul(e.into()))
}

choices! {
    /// An element type.
    Type {
        /// IEEE binary32.
        F32 = 0,
        /// IEEE binary16.
        F16 = 1,
        /// The upper half of a binary32.
        Bf16 = 2,
        /// Unsigned, 8 bits.
        U8 = 3,
        /// Signed, 8 bits.
        I8 = 4,
        /// Unsigned, 16 bits.
        U16 = 5,
        /// Signed, 16 bits.
        I16 = 6,
        /// Unsigned, 32 bits.
        U32 = 7,
        /// Signed, 32 bits.
        I32 = 8,
        /// Unsigned, 64 bits.
        U64 = 9,
        /// Signed, 64 bits.
        I64 = 10,
        /// One byte. Any value but 0 reads as 1.
        Bool = 11,
    }

    /// Where an operand's elements are.
    Place {
        /// Nowhere: an optional operand that is left out.
        Absent = 0,
        /// In memory.
        Memory = 1,
        /// In the command: every element is the low bits of `address`.
        Immediate = 2,
    }
}

impl Type {
    /// Bytes in an element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::F16 | Self::Bf16 | Self::U16 | Self::I16 => 2,
            Self::F32 | Self::U32 | Self::I32 => 4,
            Self::U64 | Self::I64 => 8,
        }
    }

    /// Whether this is a floating-point type.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::Bf16)
    }

    /// The type that an engine computes in when its inputs have these types.
    pub fn domain(inputs: &[Self]) -> Self {
        if inputs.iter().any(|ty| ty.is_float()) {
            Self::F32
        } else if inputs.contains(&Self::U64) {
            Self::U64
        } else {
            Self::I64
        }
    }
}

/// An operand. Element `i` is at `address + size * Σ i[d] * strides[d]`, at any alignment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tensor {
    /// Device address of element 0, or the bits of an immediate.
    pub address: u64,
    /// In elements. Zero broadcasts an input; a negative stride walks backwards.
    pub strides: [i32; RANK],
    /// The element type.
    pub ty: Type,
    /// Where the elements are.
    pub place: Place,
}

impl Tensor {
    /// An optional operand that is left out.
    pub const ABSENT: Self = Self {
        place: Place::Absent,
        ..Self::immediate(Type::F32, 0)
    };

    /// An operand in memory.
    pub const fn strided(address: u64, ty: Type, strides: [i32; RANK]) -> Self {
        Self {
            address,
            strides,
            ty,
            place: Place::Memory,
        }
    }

    /// A row-major operand of `shape`, broadcast along its dimensions of extent 1. `None` if a
    /// stride does not fit.
    pub fn dense(address: u64, ty: Type, shape: &Shape) -> Option<Self> {
        let mut strides = [0; RANK];
        let mut inner = 1u64;
        for (stride, &extent) in strides.iter_mut().zip(shape).rev() {
            if extent > 1 {
                *stride = inner.try_into().ok()?;
            }
            inner = inner.saturating_mul(extent.into());
        }
        Some(Self::strided(address, ty, strides))
    }

    /// An input whose every element has these bits.
    pub const fn immediate(ty: Type, bits: u64) -> Self {
        Self {
            address: bits,
            strides: [0; RANK],
            ty,
            place: Place::Immediate,
        }
    }

    /// An input whose every element is `value`.
    pub fn scalar(value: f32) -> Self {
        Self::immediate(Type::F32, value.to_bits().into())
    }

    /// Whether the operand is given.
    pub fn is_present(&self) -> bool {
        self.place != Place::Absent
    }

    /// Moves element 0 by `steps` along dimension `dim`.
    pub fn advance(&mut self, dim: usize, steps: u32) {
        if let (Place::Memory, Some(&stride)) = (self.place, self.strides.get(dim)) {
            let offset = i64::from(stride).wrapping_mul(steps.into());
            let bytes = offset.wrapping_mul(self.ty.size() as i64);
            self.address = self.address.wrapping_add_signed(bytes);
        }
    }
}

impl Field for Tensor {
    const SIZE: usize = 16 + 4 * RANK;

    fn put(&self, out: &mut Writer<'_>) {
        self.address.put(out);
        self.strides.put(out);
        self.ty.put(out);
        self.place.put(out);
    }

    fn get(bytes: &mut &[u8]) -> Result<Self, Invalid> {
        let tensor = Self {
            address: Field::get(bytes)?,
            strides: Field::get(bytes)?,
            ty: Field::get(bytes)?,
            place: Field::get(bytes)?,
        };
        if tensor.place != Place::Memory && tensor.strides != [0; RANK] {
            return Err(Invalid::Operand);
        }
        Ok(tensor)
    }

    fn print(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.ty)?;
        match (self.place, self.ty) {
            (Place::Memory, _) => {
                write!(f, "@{:#x}", self.address)?;
                self.strides.print(f)
            }
            (_, Type::F32) => {
                f.write_str("#")?;
                Float(self.address as u32).print(f)
            }
            _ => write!(f, "#{:#x}", self.address),
        }
    }

    fn is_quiet(&self) -> bool {
        !self.is_present()
    }
}
