// SPDX-License-Identifier: MIT

//! Small tensors that are known while lowering, and arithmetic on them. Models compute shapes
//! with the same operators as data; doing the common cases here saves a trip to the device.

use vnpu_hw::command::{BinaryOp, Type};

use crate::tensor::{count, each_index, Storage, Tensor};
use crate::{room_for, Result};

/// The most elements that are computed on the host: enough for the pads of eight axes. Tensors that
/// grow with a sequence soon pass it, and are then lowered alike at every length.
const LIMIT: usize = 16;

/// The bits of the element that `bytes` start with.
pub fn bits(ty: Type, bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..ty.size()].copy_from_slice(&bytes[..ty.size()]);
    u64::from_le_bytes(word)
}

pub fn to_integer(ty: Type, bits: u64) -> i64 {
    match ty {
        Type::I8 => (bits as i8).into(),
        Type::I16 => (bits as i16).into(),
        Type::I32 => (bits as i32).into(),
        Type::Bool => (bits != 0).into(),
        _ => bits as i64,
    }
}

impl Tensor {
    pub fn from_integers(ty: Type, shape: &[usize], values: impl IntoIterator<Item = i64>) -> Self {
        let mut bytes = Vec::new();
        for value in values {
            let value = if ty == Type::Bool {
                (value != 0).into()
            } else {
                value
            };
            bytes.extend_from_slice(&value.to_le_bytes()[..ty.size()]);
        }
        Self::from_bytes(ty, shape, &bytes)
    }

    /// A tensor that a model or its inputs may make too large for the host's memory. `values` has
    /// the bits of each element.
    pub fn table(ty: Type, shape: &[usize], values: impl Iterator<Item = i64>) -> Result<Self> {
        let mut bytes = room_for(count(shape).saturating_mul(ty.size()))?;
        values.for_each(|value| bytes.extend_from_slice(&value.to_le_bytes()[..ty.size()]));
        Ok(match count(shape) {
            0 | 1 => Self::from_bytes(ty, shape, &bytes),
            _ => Self::dense(ty, shape, Storage::Host(bytes.into())),
        })
    }

    /// As [`Tensor::table`].
    pub fn from_floats(shape: &[usize], values: impl Iterator<Item = f32>) -> Result<Self> {
        Self::table(Type::F32, shape, values.map(|it| it.to_bits().into()))
    }

    pub fn from_bytes(ty: Type, shape: &[usize], bytes: &[u8]) -> Self {
        match count(shape) {
            0 => Self::filled(ty, shape, 0),
            1 => Self::filled(ty, shape, bits(ty, bytes)),
            _ => Self::dense(ty, shape, Storage::Host(bytes.to_vec().into())),
        }
    }

    /// Whether the host has its elements, and they may differ.
    pub fn is_known(&self) -> bool {
        matches!(
            self.storage,
            Storage::Host(_) | Storage::Resident { copy: Some(_), .. }
        )
    }

    /// The bits of each element in row-major order, if the host has them.
    pub fn known_bits(&self) -> Option<Vec<u64>> {
        let bytes = match &self.storage {
            _ if self.count() == 0 => return Some(Vec::new()),
            Storage::Immediate(bits) => return Some(vec![*bits; self.count()]),
            Storage::Host(bytes)
            | Storage::Resident {
                copy: Some(bytes), ..
            } => bytes,
            _ => return None,
        };
        let mut elements = Vec::with_capacity(self.count());
        each_index(&self.shape, |index| {
            let steps = index
                .iter()
                .zip(&self.strides)
                .map(|(&i, stride)| i as isize * stride);
            let element = (self.offset + steps.sum::<isize>()) as usize;
            elements.push(bits(self.ty, &bytes[element * self.ty.size()..]));
        });
        Some(elements)
    }

    /// Its elements, if they are few, known, and fit an `i64`.
    pub fn known_integers(&self) -> Option<Vec<i64>> {
        if !foldable(self.ty, &self.shape) {
            return None;
        }
        Some(
            self.known_bits()?
                .into_iter()
                .map(|bits| to_integer(self.ty, bits))
                .collect(),
        )
    }

    /// Its one element, if that is a known `f32`.
    pub fn known_float(&self) -> Option<f32> {
        match self.storage {
            Storage::Immediate(bits) if self.ty == Type::F32 && self.count() == 1 => {
                Some(f32::from_bits(bits as u32))
            }
            _ => None,
        }
    }

    /// Its one element, if that is a known `f32` or `f16`.
    pub fn known_real(&self) -> Option<f32> {
        match self.storage {
            Storage::Immediate(bits) if self.ty == Type::F16 && self.count() == 1 => {
                Some(half::f16::from_bits(bits as u16).into())
            }
            _ => self.known_float(),
        }
    }
}

pub fn foldable(ty: Type, shape: &[usize]) -> bool {
    !ty.is_float() && ty != Type::U64 && count(shape) <= LIMIT
}

/// The operands of these have one shape.
pub fn binary(op: BinaryOp, ty: Type, a: &Tensor, b: &Tensor) -> Option<Tensor> {
    let apply = |(a, b): (i64, i64)| match op {
        BinaryOp::Add => a.checked_add(b),
        BinaryOp::Sub => a.checked_sub(b),
        BinaryOp::Mul => a.checked_mul(b),
        BinaryOp::Div => a.checked_div(b),
        BinaryOp::Mod if b > 0 => Some(a.rem_euclid(b)),
        BinaryOp::Min => Some(a.min(b)),
        BinaryOp::Max => Some(a.max(b)),
        BinaryOp::Equal => Some((a == b).into()),
        BinaryOp::Less => Some((a < b).into()),
        BinaryOp::Greater => Some((a > b).into()),
        _ => None,
    };
    let pairs = a.known_integers()?.into_iter().zip(b.known_integers()?);
    let values = pairs.map(apply).collect::<Option<Vec<_>>>()?;
    Some(Tensor::from_integers(ty, &a.shape, values))
}

pub fn select(ty: Type, condition: &Tensor, a: &Tensor, b: &Tensor) -> Option<Tensor> {
    let conditions = condition.known_integers()?.into_iter();
    let pairs = a.known_integers()?.into_iter().zip(b.known_integers()?);
    let values = conditions
        .zip(pairs)
        .map(|(condition, (a, b))| if condition != 0 { a } else { b });
    Some(Tensor::from_integers(ty, &a.shape, values))
}

pub fn cast(ty: Type, x: &Tensor) -> Option<Tensor> {
    let values = x.known_integers()?;
    match ty {
        Type::F32 => Tensor::from_floats(&x.shape, values.into_iter().map(|v| v as f32)).ok(),
        _ => foldable(ty, &x.shape).then(|| Tensor::from_integers(ty, &x.shape, values)),
    }
}

/// Joins `parts` along their first axis, into `shape`.
pub fn concat(shape: &[usize], parts: &[Tensor]) -> Option<Tensor> {
    let ty = parts.first().filter(|first| foldable(first.ty, shape))?.ty;
    let values = parts
        .iter()
        .map(Tensor::known_integers)
        .collect::<Option<Vec<_>>>()?;
    Some(Tensor::from_integers(ty, shape, values.concat()))
}
