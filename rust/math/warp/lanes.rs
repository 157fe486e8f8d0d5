// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The active lanes of a warp, and the arithmetic that runs across them in vectors.

use vnpu_hw::isa::{Compare, Instruction, Opcode, LANES};
use vnpu_hw::warp::{part, Row, ROWS};

use super::scalar;
use super::simd::Simd;
use crate::float::NAN;

/// The first lane of each vector in a row.
#[inline(always)]
pub(super) fn vectors<S: Simd>() -> impl Iterator<Item = usize> {
    (0..LANES / S::WIDTH).map(|index| index.wrapping_mul(S::WIDTH))
}

/// Each lane's number.
pub(super) const NUMBERS: Row = {
    let (mut numbers, mut lane) = ([0; LANES], 0);
    while lane < LANES {
        numbers[lane] = lane as u32;
        lane += 1;
    }
    numbers
};

/// A set of lanes. Most instructions run in [`All`], for which the masking compiles to nothing.
pub(super) trait Lanes: Copy {
    fn bits(self) -> u32;

    /// Whether each of a vector of lanes is in the set.
    fn truth<S: Simd>(self, s: S, at: usize) -> S::Vector;

    /// Writes a vector of lanes of `row`, but for those that are not in the set.
    fn put<S: Simd>(self, s: S, row: &mut Row, at: usize, value: S::Vector);

    #[inline(always)]
    fn fill<S: Simd>(self, s: S, row: &mut Row, word: u32) {
        for at in vectors::<S>() {
            self.put(s, row, at, s.splat(word));
        }
    }

    #[inline(always)]
    fn copy<S: Simd>(self, s: S, row: &mut Row, from: &Row) {
        for at in vectors::<S>() {
            self.put(s, row, at, s.load(from, at));
        }
    }

    /// The lanes of the set in which `row` is true.
    #[inline(always)]
    fn ballot<S: Simd>(self, s: S, row: &Row) -> u32 {
        let mut bits = 0;
        for at in vectors::<S>() {
            bits |= s.signs(s.load(row, at)).wrapping_shl(at as u32);
        }
        bits & self.bits()
    }
}

/// The whole warp.
#[derive(Clone, Copy)]
pub(super) struct All;

impl Lanes for All {
    #[inline(always)]
    fn bits(self) -> u32 {
        u32::MAX
    }

    #[inline(always)]
    fn truth<S: Simd>(self, s: S, _: usize) -> S::Vector {
        s.splat(u32::MAX)
    }

    #[inline(always)]
    fn put<S: Simd>(self, s: S, row: &mut Row, at: usize, value: S::Vector) {
        s.store(row, at, value);
    }
}

/// Any lanes, one bit each.
#[derive(Clone, Copy)]
pub(super) struct Mask(pub u32);

impl Lanes for Mask {
    #[inline(always)]
    fn bits(self) -> u32 {
        self.0
    }

    #[inline(always)]
    fn truth<S: Simd>(self, s: S, at: usize) -> S::Vector {
        let bit = s.shl(s.splat(1), s.load(&NUMBERS, at));
        s.eq(s.and(bit, s.splat(self.0)), bit)
    }

    #[inline(always)]
    fn put<S: Simd>(self, s: S, row: &mut Row, at: usize, value: S::Vector) {
        s.merge(row, at, self.truth(s, at), value);
    }
}

/// The truth of `compare`, given where the operands are less, equal and greater.
#[inline(always)]
fn relate<S: Simd>(s: S, compare: Compare, [less, equal, greater]: [S::Vector; 3]) -> S::Vector {
    let all = |relation| u32::from(compare.includes(relation)).wrapping_neg();
    let truth = s.select(less, s.splat(all(Compare::LT)), s.splat(all(Compare::NAN)));
    let truth = s.select(equal, s.splat(all(Compare::EQ)), truth);
    s.select(greater, s.splat(all(Compare::GT)), truth)
}

/// Where 64-bit integers are less, equal and greater. `sign` is added to their high words.
#[inline(always)]
fn order_64<S: Simd>(s: S, a: [S::Vector; 2], b: [S::Vector; 2], sign: u32) -> [S::Vector; 3] {
    let (a_high, b_high) = (s.xor(a[1], s.splat(sign)), s.xor(b[1], s.splat(sign)));
    let tied = s.eq(a_high, b_high);
    [
        s.select(tied, s.gt_u(b[0], a[0]), s.gt_u(b_high, a_high)),
        s.and(tied, s.eq(a[0], b[0])),
        s.select(tied, s.gt_u(a[0], b[0]), s.gt_u(a_high, b_high)),
    ]
}

/// Whether the magnitude in a word is above `infinity`.
#[inline(always)]
fn is_nan<S: Simd>(s: S, word: S::Vector, infinity: u32) -> S::Vector {
    s.gt_s(s.and(word, s.splat(i32::MAX as u32)), s.splat(infinity))
}

#[inline(always)]
fn canonical_32<S: Simd>(s: S, value: S::Vector) -> S::Vector {
    s.pick(s.eq_f32(value, value), value, s.splat(NAN.to_bits()))
}

/// The result of arithmetic is never a signalling NaN, so its high word tells.
#[inline(always)]
fn canonical_64<S: Simd>(s: S, [low, high]: [S::Vector; 2]) -> [S::Vector; 2] {
    let nan = is_nan(s, high, 0x7ff0_0000);
    [
        s.and(s.not(nan), low),
        s.select(nan, s.splat(0x7ff8_0000), high),
    ]
}

/// `a` where `prefer_a` or where `b` is NaN, `tie` where they are equal, and otherwise `b`.
#[inline(always)]
fn extreme<S: Simd>(
    s: S,
    [a, b]: [S::Vector; 2],
    prefer_a: S::Vector,
    tie: S::Vector,
) -> S::Vector {
    let chosen = s.select(s.or(prefer_a, is_nan(s, b, 0x7f80_0000)), a, b);
    canonical_32(s, s.select(s.eq_f32(a, b), tie, chosen))
}

/// Runs an instruction that only computes, in some `warps`, each given by its active lanes and
/// the rows of its operands.
///
/// Each vector of lanes is read before it is written, so operands may overlap in any way.
#[inline(always)]
pub(super) fn compute<S: Simd>(
    s: S,
    rows: &mut [Row; ROWS],
    opcode: Opcode,
    instruction: Instruction,
    warps: impl Iterator<Item = (impl Lanes, [usize; 4])>,
) {
    let compare = Compare(instruction.modifier());

    /// Gives `d` the value of an expression. An operand in brackets has two words.
    macro_rules! each {
        (@get $at:ident $row:expr, [$_:ident]) => {
            [s.load(&rows[$row % ROWS], $at), s.load(&rows[part($row, 1)], $at)]
        };
        (@get $at:ident $row:expr, $_:ident) => { s.load(&rows[$row % ROWS], $at) };
        (@name [$name:ident]) => { $name };
        (@name $name:ident) => { $name };
        ($a:tt $(, $b:tt $(, $c:tt)?)? => $words:expr) => {
            for (mask, [d, sources @ ..]) in warps {
                for at in vectors::<S>() {
                    let each!(@name $a) = each!(@get at sources[0], $a);
                    $(let each!(@name $b) = each!(@get at sources[1], $b);
                    $(let each!(@name $c) = each!(@get at sources[2], $c);)?)?
                    let words = $words;
                    for (index, &word) in words.iter().enumerate() {
                        mask.put(s, &mut rows[part(d, index)], at, word);
                    }
                }
            }
        };
    }
    /// Applies an operation on 64-bit elements to values of two words.
    macro_rules! wide {
        ($operation:ident($($x:ident),*)) => {{
            $(let $x = s.join($x);)*
            s.split([s.$operation($($x[0]),*), s.$operation($($x[1]),*)])
        }};
    }
    macro_rules! mad_wide {
        ($multiply:ident) => {
            each!(a, b, [c] => {
                let (a, b, c) = (s.join([a, a]), s.join([b, b]), s.join(c));
                s.split([s.add_64(s.$multiply(a[0], b[0]), c[0]), s.add_64(s.$multiply(a[1], b[1]), c[1])])
            })
        };
    }

    /// Integers are always ordered, so each relation is one comparison or its opposite.
    macro_rules! set {
        ($greater:ident) => {{
            let relations = compare.0 & !Compare::NAN.0;
            let opposite = u32::from(relations & relations.wrapping_sub(1) != 0).wrapping_neg();
            let flip = s.splat(opposite);
            match Compare((relations ^ opposite as u8) & 7) {
                Compare::LT => each!(a, b => [s.xor(s.$greater(b, a), flip)]),
                Compare::GT => each!(a, b => [s.xor(s.$greater(a, b), flip)]),
                Compare::EQ => each!(a, b => [s.xor(s.eq(a, b), flip)]),
                _ => each!(_a => [flip]),
            }
        }};
    }

    match opcode {
        Opcode::Mov => each!(a => [a]),
        Opcode::MovLiteral => each!(_a => [s.splat(instruction.literal())]),
        Opcode::Select => each!(a, b, c => [s.select(c, a, b)]),
        Opcode::Add => each!(a, b => [s.add(a, b)]),
        Opcode::Sub => each!(a, b => [s.sub(a, b)]),
        Opcode::Mad => each!(a, b, c => [s.add(s.mul(a, b), c)]),
        Opcode::MinU => each!(a, b => [s.min_u(a, b)]),
        Opcode::MinS => each!(a, b => [s.min_s(a, b)]),
        Opcode::MaxU => each!(a, b => [s.max_u(a, b)]),
        Opcode::MaxS => each!(a, b => [s.max_s(a, b)]),
        Opcode::And => each!(a, b => [s.and(a, b)]),
        Opcode::Or => each!(a, b => [s.or(a, b)]),
        Opcode::Xor => each!(a, b => [s.xor(a, b)]),
        Opcode::Shl => each!(a, b => [s.shl(a, b)]),
        Opcode::ShrU => each!(a, b => [s.shr_u(a, b)]),
        Opcode::ShrS => each!(a, b => [s.shr_s(a, b)]),
        Opcode::SetU => set!(gt_u),
        Opcode::SetS => set!(gt_s),

        Opcode::Add64 => each!([a], [b] => {
            let low = s.add(a[0], b[0]);
            // All ones unless the sum has wrapped.
            let no_carry = s.eq(s.max_u(low, a[0]), low);
            [low, s.add(s.add(a[1], b[1]), s.add(no_carry, s.splat(1)))]
        }),
        Opcode::Sub64 => each!([a], [b] => wide!(sub_64(a, b))),
        Opcode::MadWideU => mad_wide!(mul_wide_u),
        Opcode::MadWideS => mad_wide!(mul_wide_s),
        Opcode::Shl64 => each!([a], b => {
            let by = [b, s.splat(0)];
            wide!(shl_64(a, by))
        }),
        Opcode::ShrU64 | Opcode::ShrS64 => each!([a], b => {
            // A signed shift is an unsigned one of the complement.
            let signed = s.splat(u32::from(opcode == Opcode::ShrS64).wrapping_neg());
            let sign = s.and(s.shr_s(a[1], s.splat(31)), signed);
            let (a, by) = ([s.xor(a[0], sign), s.xor(a[1], sign)], [b, s.splat(0)]);
            let [low, high] = wide!(shr_64(a, by));
            [s.xor(low, sign), s.xor(high, sign)]
        }),
        Opcode::SetU64 | Opcode::SetS64 => {
            let sign = u32::from(opcode == Opcode::SetS64) << 31;
            each!([a], [b] => [relate(s, compare, order_64(s, a, b, sign))])
        }

        Opcode::AddF32 => each!(a, b => [canonical_32(s, s.add_f32(a, b))]),
        Opcode::SubF32 => each!(a, b => [canonical_32(s, s.sub_f32(a, b))]),
        Opcode::MulF32 => each!(a, b => [canonical_32(s, s.mul_f32(a, b))]),
        Opcode::DivF32 => each!(a, b => [canonical_32(s, s.div_f32(a, b))]),
        Opcode::FmaF32 => each!(a, b, c => [canonical_32(s, s.fma_f32(a, b, c))]),
        Opcode::SqrtF32 => each!(a => [canonical_32(s, s.sqrt_f32(a))]),
        // Equal operands differ at most in the sign of zero.
        Opcode::MinF32 => each!(a, b => [extreme(s, [a, b], s.gt_f32(b, a), s.or(a, b))]),
        Opcode::MaxF32 => each!(a, b => [extreme(s, [a, b], s.gt_f32(a, b), s.and(a, b))]),
        Opcode::SetF32 => {
            each!(a, b => [relate(s, compare, [s.gt_f32(b, a), s.eq_f32(a, b), s.gt_f32(a, b)])])
        }

        Opcode::AddF64 => each!([a], [b] => canonical_64(s, wide!(add_f64(a, b)))),
        Opcode::SubF64 => each!([a], [b] => canonical_64(s, wide!(sub_f64(a, b)))),
        Opcode::MulF64 => each!([a], [b] => canonical_64(s, wide!(mul_f64(a, b)))),
        Opcode::DivF64 => each!([a], [b] => canonical_64(s, wide!(div_f64(a, b)))),
        Opcode::FmaF64 => each!([a], [b], [c] => canonical_64(s, wide!(fma_f64(a, b, c)))),
        Opcode::SqrtF64 => each!([a] => canonical_64(s, wide!(sqrt_f64(a)))),
        Opcode::SetF64 => each!([a], [b] => {
            let order = [wide!(gt_f64(b, a))[0], wide!(eq_f64(a, b))[0], wide!(gt_f64(a, b))[0]];
            [relate(s, compare, order)]
        }),

        Opcode::Ballot => {
            for (mask, [d, a, ..]) in warps {
                let votes = mask.ballot(s, &rows[a % ROWS]);
                mask.fill(s, &mut rows[d % ROWS], votes);
            }
        }
        _ => {
            for (mask, operands) in warps {
                scalar::compute(s, rows, mask.bits(), instruction, operands);
            }
        }
    }
}
