// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Integer arithmetic on affine values, done once for a whole block.
//!
//! Each rule gives exactly what the instruction would leave in every thread, or `None`.

use vnpu_hw::isa::{Compare, Instruction, Opcode, ThreadWord};
use vnpu_hw::lockstep::Affine;
use vnpu_hw::warp::Core;

use super::registers::{self, Block};

/// An affine number modulo 2^64.
#[derive(Clone, Copy)]
struct Linear {
    base: i64,
    slopes: [i64; 2],
}

impl Linear {
    /// A word, extended with zeros.
    #[inline(always)]
    fn unsigned(word: Affine) -> Self {
        Self {
            base: word.base.into(),
            slopes: [word.slopes[0].into(), word.slopes[1].into()],
        }
    }

    /// A word, extended with its sign, if that is the same in every thread.
    #[inline(always)]
    fn signed(word: Affine) -> Option<Self> {
        ((word.least ^ word.most) >> 31 == 0).then_some(Self {
            base: (word.base as i32).into(),
            ..Self::unsigned(word)
        })
    }

    #[inline(always)]
    fn map(self, function: impl Fn(i64) -> i64) -> Self {
        Self {
            base: function(self.base),
            slopes: [function(self.slopes[0]), function(self.slopes[1])],
        }
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        let slope = |axis: usize| self.slopes[axis % 2].wrapping_add(other.slopes[axis % 2]);
        Self {
            base: self.base.wrapping_add(other.base),
            slopes: [slope(0), slope(1)],
        }
    }

    #[inline(always)]
    fn minus(self, other: Self) -> Self {
        self.plus(other.map(i64::wrapping_neg))
    }

    /// The product, if one of the factors is uniform.
    #[inline(always)]
    fn times(self, other: Self) -> Option<Self> {
        match (self.slopes, other.slopes) {
            (_, [0, 0]) => Some(self.map(|it| it.wrapping_mul(other.base))),
            ([0, 0], _) => Some(other.map(|it| it.wrapping_mul(self.base))),
            _ => None,
        }
    }

    /// Shifts right, with the sign, if the bits that fall off are the same in every thread. The
    /// number must not wrap as a signed one.
    #[inline(always)]
    fn shifted_right(self, by: u32) -> Option<Self> {
        let is_exact = by < 64 && (self.slopes[0] | self.slopes[1]).trailing_zeros() >= by;
        is_exact.then(|| self.map(|it| it.wrapping_shr(by)))
    }

    /// The low word.
    #[inline(always)]
    fn low(self, block: &Block) -> Option<Affine> {
        block.affine(
            self.base as u32,
            [self.slopes[0] as i32, self.slopes[1] as i32],
        )
    }

    /// Both words, if the high one is uniform.
    #[inline(always)]
    fn words(self, block: &Block) -> Option<[Affine; 2]> {
        let slope = |axis: usize| i32::try_from(self.slopes[axis % 2]).ok();
        let low = block.affine(self.base as u32, [slope(0)?, slope(1)?])?;
        Some([low, Affine::uniform((self.base >> 32) as u32)])
    }
}

/// The sum of two words, and whether it carries, if that is the same in every thread.
#[inline(always)]
fn add(block: &Block, a: Affine, b: Affine) -> Option<(Affine, bool)> {
    let (value, addend) = match (a.constant(), b.constant()) {
        (_, Some(addend)) => (a, addend),
        (Some(addend), _) => (b, addend),
        _ => {
            let sum = Linear::unsigned(a).plus(Linear::unsigned(b));
            return sum.words(block).map(|[low, high]| (low, high.base != 0));
        }
    };
    // The commonest case, which only moves the extremes.
    let sum = value.plus(addend);
    (sum.least <= sum.most).then_some((sum, sum.least < addend))
}

/// How `a` is related to `b`: the set of all that may hold in some thread. `sign` is 2^31 for
/// signed words, and otherwise zero.
#[inline(always)]
fn relations(a: Affine, b: Affine, sign: u32) -> Option<u8> {
    // With its top bit flipped, a signed word orders as an unsigned one, unless it changes sign.
    (((a.least ^ a.most) | (b.least ^ b.most)) & sign == 0).then_some(())?;
    let may_be_less = a.least ^ sign < b.most ^ sign;
    let may_be_greater = a.most ^ sign > b.least ^ sign;
    let may_be_equal = a.least ^ sign <= b.most ^ sign && b.least ^ sign <= a.most ^ sign;
    let flag = |is_possible: bool, relation: Compare| if is_possible { relation.0 } else { 0 };
    Some(
        flag(may_be_less, Compare::LT)
            | flag(may_be_equal, Compare::EQ)
            | flag(may_be_greater, Compare::GT),
    )
}

/// The truth of a comparison, if all the `possible` relations give the same.
#[inline(always)]
fn truth(possible: u8, Compare(wanted): Compare) -> Option<Affine> {
    match (possible & wanted, possible & !wanted) {
        (_, 0) => Some(Affine::uniform(u32::MAX)),
        (0, _) => Some(Affine::uniform(0)),
        _ => None,
    }
}

/// The lesser or the greater, if it is the same operand in every thread.
#[inline(always)]
fn extreme(a: Affine, b: Affine, sign: u32, wanted: Compare) -> Option<Affine> {
    let possible = relations(a, b, sign)? & !Compare::EQ.0;
    Some(if truth(possible, wanted)?.base != 0 {
        a
    } else {
        b
    })
}

/// A bitwise operation with a uniform word, which either keeps all the bits that vary or fixes them.
#[inline(always)]
fn bitwise(block: &Block, a: Affine, b: Affine, op: impl Fn(u32, u32) -> u32) -> Option<Affine> {
    let (value, mask) = match b.constant() {
        Some(mask) => (a, mask),
        None => (b, a.constant()?),
    };
    let steps = (value.slopes[0] | value.slopes[1]) as u32;
    let up_to_highest = u32::MAX.checked_shr((value.least ^ value.most).leading_zeros());
    let varying = up_to_highest.unwrap_or(0) & (steps | steps.wrapping_neg());
    let base = op(value.base, mask);
    match (op(0, mask) & varying, op(varying, mask) & varying) {
        (if_clear, if_set) if if_clear == if_set => Some(Affine::uniform(base)),
        (0, if_set) if if_set == varying => block.affine(base, value.slopes),
        _ => None,
    }
}

/// Shifts a word right. `extended` is the word with or without its sign.
#[inline(always)]
fn shift_right(block: &Block, word: Affine, extended: Linear, by: u32) -> Option<Affine> {
    if (word.least ^ word.most).checked_shr(by)? == 0 {
        return Some(Affine::uniform(extended.base.wrapping_shr(by) as u32));
    }
    extended.shifted_right(by)?.low(block)
}

#[inline(always)]
fn thread(block: &Block, word: ThreadWord) -> Option<Affine> {
    let (along, down) = (i32::from(block.width > 1), i32::from(block.height > 1));
    let slopes = match word {
        ThreadWord::X => [along, 0],
        _ if !block.is_flat => return None,
        ThreadWord::Y => [0, down],
        ThreadWord::Z => [0, 0],
        ThreadWord::Index => [along, down.wrapping_mul(block.width as i32)],
        _ => return None,
    };
    block.affine(0, slopes)
}

/// Runs an instruction in every thread, if a rule gives its result. If not, nothing has changed.
#[inline(always)]
pub(super) fn fold(
    core: &mut Core,
    block: &Block,
    opcode: Opcode,
    instruction: Instruction,
) -> Option<()> {
    const SIGN: u32 = 1 << 31;
    let (d, modifier) = (
        usize::from(instruction.operand(0).0),
        instruction.modifier(),
    );
    // Operands `a`, `b` and `c` are fields 1, 2 and 3.
    macro_rules! word {
        ($field:literal $(, $word:literal)?) => {
            registers::get(core, instruction.operand($field), 0 $(+ $word)?)?
        };
    }
    macro_rules! narrow {
        ($field:literal) => {
            Linear::unsigned(word!($field))
        };
    }
    macro_rules! wide {
        ($field:literal) => {
            narrow!($field).plus(Linear::unsigned(word!($field, 1)).map(|it| it << 32))
        };
    }
    macro_rules! shift {
        ($limit:literal) => {
            word!(2).constant().filter(|&by| by < $limit)?
        };
    }
    macro_rules! set_wide {
        ($value:expr) => {{
            let [low, high] = $value.words(block)?;
            registers::set(core, block, d.wrapping_add(1), high);
            low
        }};
    }

    let value = match opcode {
        Opcode::Thread => thread(block, ThreadWord::decode(modifier)?)?,
        Opcode::Mov => word!(1),
        Opcode::MovLiteral => Affine::uniform(instruction.literal()),
        Opcode::Select => match word!(3).constant()? {
            u32::MAX => word!(1),
            0 => word!(2),
            _ => return None,
        },
        Opcode::Add => add(block, word!(1), word!(2))?.0,
        Opcode::Sub => narrow!(1).minus(narrow!(2)).low(block)?,
        Opcode::Mad => match (word!(1).constant(), word!(2).constant()) {
            (Some(a), Some(b)) => add(block, word!(3), Affine::uniform(a.wrapping_mul(b)))?.0,
            _ => narrow!(1).times(narrow!(2))?.plus(narrow!(3)).low(block)?,
        },
        Opcode::MinU => extreme(word!(1), word!(2), 0, Compare::LT)?,
        Opcode::MinS => extreme(word!(1), word!(2), SIGN, Compare::LT)?,
        Opcode::MaxU => extreme(word!(1), word!(2), 0, Compare::GT)?,
        Opcode::MaxS => extreme(word!(1), word!(2), SIGN, Compare::GT)?,
        Opcode::And => bitwise(block, word!(1), word!(2), |a, b| a & b)?,
        Opcode::Or => bitwise(block, word!(1), word!(2), |a, b| a | b)?,
        Opcode::Xor => bitwise(block, word!(1), word!(2), |a, b| a ^ b)?,
        Opcode::Shl => {
            let by = shift!(32);
            narrow!(1).map(|it| it.wrapping_shl(by)).low(block)?
        }
        Opcode::ShrU => shift_right(block, word!(1), narrow!(1), shift!(32))?,
        Opcode::ShrS => shift_right(block, word!(1), Linear::signed(word!(1))?, shift!(32))?,
        Opcode::SetU => truth(relations(word!(1), word!(2), 0)?, Compare(modifier))?,
        Opcode::SetS => truth(relations(word!(1), word!(2), SIGN)?, Compare(modifier))?,

        Opcode::Add64 => {
            let high = word!(1, 1)
                .constant()?
                .wrapping_add(word!(2, 1).constant()?);
            let (low, carries) = add(block, word!(1), word!(2))?;
            let high = Affine::uniform(high.wrapping_add(carries.into()));
            registers::set(core, block, d.wrapping_add(1), high);
            low
        }
        Opcode::Sub64 => set_wide!(wide!(1).minus(wide!(2))),
        Opcode::MadWideU => set_wide!(narrow!(1).times(narrow!(2))?.plus(wide!(3))),
        Opcode::MadWideS => {
            let (a, b) = (Linear::signed(word!(1))?, Linear::signed(word!(2))?);
            set_wide!(a.times(b)?.plus(wide!(3)))
        }
        Opcode::Shl64 => {
            let by = shift!(64);
            set_wide!(wide!(1).map(|it| it.wrapping_shl(by)))
        }
        // Only of numbers that are not negative, for which the two shifts are the same.
        Opcode::ShrU64 | Opcode::ShrS64 if word!(1, 1).most < SIGN => {
            set_wide!(wide!(1).shifted_right(shift!(64))?)
        }
        Opcode::SetU64 | Opcode::SetS64 if word!(1, 1).constant()? == word!(2, 1).constant()? => {
            truth(relations(word!(1), word!(2), 0)?, Compare(modifier))?
        }
        _ => return None,
    };
    registers::set(core, block, d, value);
    Some(())
}
