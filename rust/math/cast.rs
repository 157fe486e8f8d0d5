// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Conversions between the element types and the domains that engines compute in.

use crate::{
    float::canonical,
    scratch::{split, Plain},
};
use vnpu_hw::{command::Type, tile::Span};

/// The value of a binary16.
#[inline(always)]
pub(crate) fn from_f16(half: u16) -> f32 {
    let magnitude = u32::from(half & 0x7fff) << 13;
    let normal = magnitude.wrapping_add(112 << 23);
    let bits = if magnitude >= 0x1f << 23 {
        magnitude | 0xff << 23
    } else if magnitude >= 1 << 23 {
        normal
    } else {
        // Give the subnormal a leading one, and take its value away again.
        (f32::from_bits(normal.wrapping_add(1 << 23)) - f32::from_bits(113 << 23)).to_bits()
    };
    canonical(f32::from_bits(bits | u32::from(half & 0x8000) << 16))
}

/// Drops the low `bits` bits, rounding to nearest even.
#[inline(always)]
fn round_off(value: u32, bits: u32) -> u32 {
    let half = 1u32.wrapping_shl(bits) >> 1;
    let odd = value.wrapping_shr(bits) & 1;
    value
        .wrapping_add(half.wrapping_sub(1))
        .wrapping_add(odd)
        .wrapping_shr(bits)
}

#[inline(always)]
pub(crate) fn to_f16(value: f32) -> u16 {
    let magnitude = value.abs().to_bits();
    let half = if magnitude < 113 << 23 {
        // The last place of 0.5 is that of a subnormal binary16, so the addition rounds.
        (value.abs() + 0.5).to_bits() & 0x7ff
    } else {
        round_off(magnitude.wrapping_sub(112 << 23), 13).min(0x7c00)
    };
    let signed = half | (value.to_bits() >> 16) & 0x8000;
    (if value.is_nan() { 0x7e00 } else { signed }) as u16
}

#[inline(always)]
pub(crate) fn to_bf16(value: f32) -> u16 {
    round_off(canonical(value).to_bits(), 16) as u16
}

/// `value as i32`, saturated to `min..=max`, in a form that vectorises.
#[inline(always)]
fn truncate(value: f32, min: i16, max: u16) -> i32 {
    let (min, max) = (f32::from(min), f32::from(max));
    // A NaN gives 0. Where that is `min`, the next line sees to it.
    let value = if min < 0.0 && value.is_nan() {
        0.0
    } else {
        value
    };
    let value = if value > min { value } else { min };
    let value = if value < max { value } else { max };
    // SAFETY: `value` is a number between an `i16` and a `u16`, so it fits.
    unsafe { value.to_int_unchecked() }
}

#[inline(always)]
fn map<S: Plain, D: Plain>(
    scratch: &mut [u8],
    at: u32,
    src: Span,
    f: impl Fn(S) -> D,
) -> Option<()> {
    let (dst, rest) = split::<D>(scratch, Span { at, len: src.len })?;
    for (dst, &src) in dst.iter_mut().zip(rest.get::<S>(src)?) {
        *dst = f(src);
    }
    Some(())
}

macro_rules! cases {
    (($scratch:ident, $dst:ident, $src:ident) $types:expr, { $($pattern:pat => $f:expr,)* } else $other:expr) => {
        match $types {
            $($pattern => map($scratch, $dst, $src, $f),)*
            _ => $other,
        }
    };
}

#[inline(always)]
pub(crate) fn run(scratch: &mut [u8], dst: u32, to: Type, src: Span, from: Type) -> Option<()> {
    use Type::*;
    cases!((scratch, dst, src) (from, to), {
        (F16, F32) => from_f16,
        (Bf16, F32) => |x: u16| canonical(f32::from_bits(u32::from(x) << 16)),
        (U8, F32) => |x: u8| f32::from(x),
        (I8, F32) => |x: i8| f32::from(x),
        (I32, F32) => |x: i32| x as f32,
        (F32, F16) => to_f16,
        (F32, Bf16) => to_bf16,
        (F32, U8) => |x: f32| truncate(x, 0, 255) as u8,
        (F32, I8) => |x: f32| truncate(x, -128, 127) as i8,
    } else rare(scratch, dst, to, src, from))
}

/// The conversions that are not worth a copy for each instruction set.
#[inline(never)]
fn rare(scratch: &mut [u8], dst: u32, to: Type, src: Span, from: Type) -> Option<()> {
    use Type::*;
    cases!((scratch, dst, src) (from, to), {
        (U16, F32) => |x: u16| f32::from(x),
        (I16, F32) => |x: i16| f32::from(x),
        (U32, F32) => |x: u32| x as f32,
        (U64, F32) => |x: u64| x as f32,
        (I64, F32) => |x: i64| x as f32,
        (Bool, F32) => |x: u8| f32::from(u8::from(x != 0)),
        (F32, U16) => |x: f32| x as u16,
        (F32, I16) => |x: f32| x as i16,
        (F32, U32) => |x: f32| x as u32,
        (F32, I32) => |x: f32| x as i32,
        (F32, U64) => |x: f32| x as u64,
        (F32, I64) => |x: f32| x as i64,
        (F32, Bool) => |x: f32| u8::from(x != 0.0),
        (U8, I64 | U64) => |x: u8| i64::from(x),
        (I8, I64 | U64) => |x: i8| i64::from(x),
        (U16, I64 | U64) => |x: u16| i64::from(x),
        (I16, I64 | U64) => |x: i16| i64::from(x),
        (U32, I64 | U64) => |x: u32| i64::from(x),
        (I32, I64 | U64) => |x: i32| i64::from(x),
        (Bool, I64 | U64) => |x: u8| i64::from(x != 0),
        (I64 | U64, I64 | U64) => |x: i64| x,
        (I64 | U64, U8 | I8) => |x: i64| x as u8,
        (I64 | U64, U16 | I16) => |x: i64| x as u16,
        (I64 | U64, U32 | I32) => |x: i64| x as u32,
        (I64 | U64, Bool) => |x: i64| u8::from(x != 0),
    } else None)
}
