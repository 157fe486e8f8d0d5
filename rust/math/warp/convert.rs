// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The common conversions in the host's own arithmetic, with no branches so that they vectorise.
//! They give what [`Conversion::apply`] defines.

use vnpu_hw::isa::{Conversion, Number, Rounding};

use super::scalar::{all, double_bits, single, single_bits, Lanes};
use crate::cast::{from_f16, to_bf16, to_f16};

/// From this on every `f64` is a whole number, so adding it rounds a fraction away.
const WHOLE: f64 = (1u64 << 52) as f64;

/// `x` rounded to a whole number.
#[inline(always)]
pub(super) fn whole(x: f64, rounding: Rounding) -> f64 {
    let (size, is_negative) = (x.abs(), x.is_sign_negative());
    let nearest = if size < WHOLE {
        size + WHOLE - WHOLE
    } else {
        size
    };
    let (down, up) = (rounding == Rounding::Down, rounding == Rounding::Up);
    let grows = down & is_negative | up & !is_negative;
    let shrinks = (rounding != Rounding::Nearest) & !grows;
    let more = if grows & (nearest < size) { 1.0 } else { 0.0 };
    let less = if shrinks & (nearest > size) { 1.0 } else { 0.0 };
    (nearest + more - less).copysign(x)
}

/// The low word of a whole number of less than 51 bits.
#[inline(always)]
pub(super) fn low_word(x: f64) -> u64 {
    (x + 1.5 * WHOLE).to_bits() & 0xffff_ffff
}

/// `x` as a word, signed or not. It saturates, and NaN is zero.
#[inline(always)]
fn word(x: f64, rounding: Rounding, is_signed: bool) -> u64 {
    let least = if is_signed { i32::MIN.into() } else { 0.0 };
    let most = least + f64::from(u32::MAX);
    let x = if x.is_nan() { 0.0 } else { x };
    let x = if x < least { least } else { x };
    low_word(whole(if x > most { most } else { x }, rounding))
}

/// `x as i32`, which as it stands does not vectorise.
#[inline(always)]
fn truncated(x: f32) -> u32 {
    const LIMIT: f32 = (1u32 << 31) as f32;
    let within = if x.abs() < LIMIT { x } else { 0.0 };
    // SAFETY: `within` is a number whose magnitude is below 2^31, so it fits.
    let whole: i32 = unsafe { within.to_int_unchecked() };
    let whole = if x >= LIMIT { i32::MAX } else { whole };
    (if x <= -LIMIT { i32::MIN } else { whole }) as u32
}

/// The `f16` nearest to `x`. Going through `f32` would round twice.
#[inline(always)]
pub(super) fn nearest_f16(x: f64) -> u64 {
    let power = f64::from_bits(x.to_bits() & f64::INFINITY.to_bits());
    let power = if power < 1.0 / 16384.0 {
        1.0 / 16384.0
    } else {
        power
    };
    // A number whose last place is that of the result.
    let shift = (if power > 65536.0 { 65536.0 } else { power }) * (WHOLE / 1024.0);
    to_f16((x.abs() + shift - shift).copysign(x) as f32).into()
}

#[inline(always)]
pub(super) fn convert(lanes: Lanes<'_>, conversion: Conversion) {
    use {Number::*, Rounding::*};
    let Conversion { to, from, rounding } = conversion;
    let double = f64::from_bits;
    match (rounding, to, from) {
        (Nearest, F32, S32) => all!(lanes, 1, |a| (a as i32 as f32).to_bits().into()),
        (Nearest, F32, U32) => all!(lanes, 1, |a| (a as u32 as f32).to_bits().into()),
        (Nearest, F32, S64) => all!(lanes, 1, |a| (a as i64 as f32).to_bits().into()),
        (Nearest, F32, F64) => all!(lanes, 1, |a| single_bits(double(a) as f32)),
        (_, F32, F16) => all!(lanes, 1, |a| from_f16(a as u16).to_bits().into()),
        (_, F32, F32) => all!(lanes, 1, |a| single_bits(
            whole(single(a).into(), rounding) as f32
        )),
        (_, F64, S32) => all!(lanes, 2, |a| f64::from(a as i32).to_bits()),
        (_, F64, U32) => all!(lanes, 2, |a| f64::from(a as u32).to_bits()),
        (Nearest, F64, S64) => all!(lanes, 2, |a| (a as i64 as f64).to_bits()),
        (Nearest, F64, U64) => all!(lanes, 2, |a| (a as f64).to_bits()),
        (_, F64, F32) => all!(lanes, 2, |a| double_bits(single(a).into())),
        (_, F64, F64) => all!(lanes, 2, |a| double_bits(whole(double(a), rounding))),
        (Nearest, F16, F32) => all!(lanes, 1, |a| to_f16(single(a)).into()),
        (Nearest, Bf16, F32) => all!(lanes, 1, |a| to_bf16(single(a)).into()),
        (Zero, S32, F32) => all!(lanes, 1, |a| truncated(single(a)).into()),
        (_, S32 | U32, F32) => all!(lanes, 1, |a| word(single(a).into(), rounding, to == S32)),
        (_, S32 | U32, F64) => all!(lanes, 1, |a| word(double(a), rounding, to == S32)),
        _ => lanes.unary(to.words(), |a| conversion.apply(a)),
    }
}
