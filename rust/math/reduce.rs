// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reductions of rows, a piece at a time.

use crate::{
    elementwise::less,
    float::{self, canonical},
    scratch::{split, Plain},
};
use vnpu_hw::{
    command::{ReduceOp, Type},
    tile::{Carry, Piece, Span},
};

/// Partial results that a float reduction keeps, whatever the width of the vectors.
const LANES: usize = 32;

/// Joins `term(x)` over `xs` in the chip's one order: element `i` into lane `i % LANES`, and then
/// the upper half of the lanes into the lower until one is left.
#[inline(always)]
pub(crate) fn fold(
    xs: &[f32],
    identity: f32,
    term: impl Fn(f32) -> f32,
    join: impl Fn(f32, f32) -> f32,
) -> f32 {
    let mut lanes = [identity; LANES];
    let mut rest = xs;
    while let Some((chunk, tail)) = rest.split_first_chunk::<LANES>() {
        for (lane, &x) in lanes.iter_mut().zip(chunk) {
            *lane = join(*lane, term(x));
        }
        rest = tail;
    }
    // Without this the compiler splits the lanes into scalars, to suit the code below.
    let mut lanes = core::hint::black_box(lanes);
    for (lane, &x) in lanes.iter_mut().zip(rest) {
        *lane = join(*lane, term(x));
    }
    macro_rules! halve {
        ($($half:literal),*) => {$(
            for i in 0..$half {
                lanes[i] = join(lanes[i], lanes[i + $half]);
            }
        )*};
    }
    halve!(16, 8, 4, 2, 1);
    lanes[0]
}

/// The sum of `term(x)` over `xs`.
#[inline(always)]
pub(crate) fn sum(xs: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    fold(xs, 0.0, term, |a, b| a + b)
}

/// For each row of `$x`, runs `$body` with the row and what it carries, and writes what that gives.
macro_rules! each_row {
    ($scratch:ident, $carry:ident, $dst:ident, $x:ident, $piece:ident, |$row:ident: $ty:ty, $state:ident| -> $out:ty $body:block) => {{
        let len = $x.len.checked_div($piece.columns)?;
        let (results, rest) = split::<$out>($scratch, Span { at: $dst, len })?;
        let mut rows = rest.get::<$ty>($x)?;
        for (i, result) in results.iter_mut().enumerate() {
            let $row;
            ($row, rows) = rows.split_at_checked($piece.columns as usize)?;
            let mut spare = [0; 2];
            let $state = $carry.get_mut(i).unwrap_or(&mut spare);
            *result = $body;
        }
        Some(())
    }};
}

#[inline(always)]
pub(crate) fn run(
    scratch: &mut [u8],
    carry: &mut Carry,
    op: ReduceOp,
    domain: Type,
    dst: u32,
    x: Span,
    piece: Piece,
) -> Option<()> {
    use ReduceOp::*;
    if domain != Type::F32 || matches!(op, ArgMin | ArgMax | ArgMinLast | ArgMaxLast) {
        return in_order(scratch, carry, op, domain, dst, x, piece);
    }
    each_row!(scratch, carry, dst, x, piece, |row: f32, state| -> f32 {
        let part = match op {
            Product => fold(row, 1.0, |x| x, |a, b| a * b),
            Min => fold(row, f32::INFINITY, |x| x, float::min),
            Max => fold(row, f32::NEG_INFINITY, |x| x, float::max),
            SumSquares => sum(row, |x| x * x),
            SumAbs => sum(row, f32::abs),
            _ => sum(row, |x| x),
        };
        let before = f32::from_bits(state[0] as u32);
        let value = canonical(match op {
            _ if piece.before == 0 => part,
            Product => before * part,
            Min => float::min(before, part),
            Max => float::max(before, part),
            _ => before + part,
        });
        state[0] = value.to_bits().into();
        if op == Mean {
            canonical(value / piece.total as f32)
        } else {
            value
        }
    })
}

/// The index of the best of `row` and of what `state` holds, which becomes that element and index.
fn best<T: Plain>(
    row: &[T],
    state: &mut [u64; 2],
    before: u64,
    bits: impl Fn(T) -> u64,
    beats: impl Fn(u64, u64) -> bool,
) -> i64 {
    for (i, &x) in row.iter().enumerate() {
        let index = before.wrapping_add(i as u64);
        if index == 0 || beats(bits(x), state[0]) {
            *state = [bits(x), index];
        }
    }
    state[1] as i64
}

/// The reductions that take one element after another: of integers, and for indices.
#[inline(never)]
fn in_order(
    scratch: &mut [u8],
    carry: &mut Carry,
    op: ReduceOp,
    domain: Type,
    dst: u32,
    x: Span,
    piece: Piece,
) -> Option<()> {
    use ReduceOp::*;
    let signed = domain == Type::I64;
    let better = |a: u64, b: u64| {
        let (low, high) = if matches!(op, Min | ArgMin | ArgMinLast) {
            (a, b)
        } else {
            (b, a)
        };
        let float = |bits: u64| f32::from_bits(bits as u32);
        match domain {
            Type::F32 => float(low) < float(high) || float(a).is_nan() && !float(b).is_nan(),
            _ => less(low as i64, high as i64, signed),
        }
    };
    let beats = |new, old| match op {
        ArgMinLast | ArgMaxLast => !better(old, new),
        _ => better(new, old),
    };
    if domain == Type::F32 {
        return each_row!(scratch, carry, dst, x, piece, |row: f32, state| -> i64 {
            best(row, state, piece.before, |x| x.to_bits().into(), beats)
        });
    }
    each_row!(scratch, carry, dst, x, piece, |row: i64, state| -> i64 {
        if let Sum | Mean | Product | SumSquares | SumAbs = op {
            let start = if piece.before == 0 {
                (op == Product).into()
            } else {
                state[0] as i64
            };
            let value = row.iter().fold(start, |value: i64, &x| match op {
                Product => value.wrapping_mul(x),
                SumSquares => value.wrapping_add(x.wrapping_mul(x)),
                SumAbs if less(x, 0, signed) => value.wrapping_sub(x),
                _ => value.wrapping_add(x),
            });
            state[0] = value as u64;
            match op {
                Mean if signed => value.checked_div(piece.total as i64)?,
                Mean => state[0].checked_div(piece.total)? as i64,
                _ => value,
            }
        } else {
            let index = best(row, state, piece.before, |x| x as u64, beats);
            if let Min | Max = op {
                state[0] as i64
            } else {
                index
            }
        }
    })
}
