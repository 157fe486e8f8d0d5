// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The table of opcodes, from which encoding, checking and printing all follow.

use core::fmt;

use super::{
    coded, Access, Arrival, Atomic, Compare, Conversion, Exchange, Rounded, Shuffle, ThreadWord,
};

/// How an opcode uses the other fields. Widths are in words, and zero marks an unused operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// No modifier, and `d`, `a`, `b` and `c` of these widths.
    Plain(u8, u8, u8, u8),
    /// `d` and a 32-bit immediate.
    Literal,
    /// `d`, and a [`ThreadWord`] as the modifier.
    Thread,
    /// A [`Compare`] of operands of this width.
    Compare(u8),
    /// A [`Conversion`] from `a` to `d`.
    Convert,
    /// An [`Access`] into `d`, from an address `a` of this width plus an offset.
    Load(u8),
    /// An [`Access`] from `d`, to an address `a` of this width plus an offset.
    Store(u8),
    /// An [`Atomic`] with `b` and `c` at an address `a` of this width; `d` gets the old value.
    Atomic(u8),
    /// A [`Shuffle`] of `a`, by `b`, within the bounds `c`.
    Shuffle,
    /// A target, and a condition `a` of this width.
    Branch(u8),
    /// A vote `a`, and the barrier's number as the modifier.
    Barrier,
    /// A mask of lanes `a`, and an [`Exchange`] among them.
    Exchange,
    /// This many operands of a [`Rounded`] type.
    Rounded(u8),
    /// An [`Arrival`] with a vote `a` at barrier `b`, which waits for `c` threads.
    CountedBarrier,
}

impl Form {
    /// The widths of `d`, `a`, `b` and `c`, or `None` if the modifier is not defined.
    pub fn widths(self, modifier: u8) -> Option<[u8; 4]> {
        let plain = |widths| (modifier == 0).then_some(widths);
        match self {
            Self::Plain(d, a, b, c) => plain([d, a, b, c]),
            Self::Literal => plain([1, 0, 0, 0]),
            Self::Branch(condition) => plain([0, condition, 0, 0]),
            Self::Barrier => Some([0, 1, 0, 0]),
            Self::Thread => ThreadWord::decode(modifier).map(|word| match word {
                ThreadWord::Clock => [2, 0, 0, 0],
                _ => [1, 0, 0, 0],
            }),
            Self::CountedBarrier => Arrival::decode(modifier).map(|arrival| match arrival {
                Arrival::Sync => [1; 4],
                Arrival::Arrive => [0, 0, 1, 1],
            }),
            Self::Rounded(operands) => {
                Rounded::decode(modifier).map(|Rounded { number, .. }| {
                    [0, 1, 2, 3].map(|field| if field <= operands { number.words() } else { 0 })
                })
            }
            Self::Compare(width) => Compare(modifier).name().map(|_| [1, width, width, 0]),
            Self::Shuffle => Shuffle::decode(modifier).map(|_| [1; 4]),
            Self::Exchange => Exchange::decode(modifier).map(|exchange| match exchange {
                Exchange::Nothing => [0, 1, 0, 0],
                Exchange::Ballot | Exchange::Match | Exchange::Reduce(_) => [1, 1, 1, 0],
                Exchange::Shuffle(_) => [1, 1, 1, 2],
            }),
            Self::Convert => {
                Conversion::decode(modifier).map(|cvt| [cvt.to.words(), cvt.from.words(), 0, 0])
            }
            Self::Load(address) | Self::Store(address) => {
                Access::decode(modifier).map(|access| [access.words(), address, 0, 0])
            }
            Self::Atomic(address) => Atomic::decode(modifier).map(|atomic| {
                let words = atomic.access().words();
                [words, address, words, words]
            }),
        }
    }

    pub(super) fn print_modifier(self, f: &mut fmt::Formatter<'_>, modifier: u8) -> fmt::Result {
        let names = match self {
            Self::Plain(..) | Self::Literal | Self::Branch(_) => None,
            Self::Barrier => return write!(f, ".{modifier}"),
            Self::Thread => ThreadWord::decode(modifier).map(|word| [word.name(), "", ""]),
            Self::CountedBarrier => Arrival::decode(modifier).map(|kind| [kind.name(), "", ""]),
            Self::Rounded(_) => {
                Rounded::decode(modifier).map(|it| [it.rounding.name(), it.number.name(), ""])
            }
            Self::Compare(_) => Compare(modifier).name().map(|name| [name, "", ""]),
            Self::Shuffle => Shuffle::decode(modifier).map(|mode| [mode.name(), "", ""]),
            Self::Exchange => Exchange::decode(modifier).map(|kind| [kind.name(), "", ""]),
            Self::Convert => Conversion::decode(modifier)
                .map(|cvt| [cvt.rounding.name(), cvt.to.name(), cvt.from.name()]),
            Self::Load(_) | Self::Store(_) => {
                Access::decode(modifier).map(|access| [access.name(), "", ""])
            }
            Self::Atomic(_) => Atomic::decode(modifier)
                .map(|atomic| [atomic.op.name(), atomic.access().name(), ""]),
        };
        let mut names = names.into_iter().flatten().filter(|name| !name.is_empty());
        names.try_for_each(|name| write!(f, ".{name}"))
    }
}

macro_rules! opcodes {
    ($($name:ident $code:literal $text:literal $form:expr, $doc:literal;)*) => {
        coded! {
            /// What an instruction does. Zero is no opcode, so that cleared memory does not run.
            Opcode { $(#[doc = $doc] $name = $code $text,)* }
        }

        impl Opcode {
            /// How the opcode uses the other fields.
            #[inline]
            pub const fn form(self) -> Form {
                use Form::*;
                match self {
                    $(Self::$name => $form,)*
                }
            }
        }
    };
}

const NONE: Form = Form::Plain(0, 0, 0, 0);
const UNARY: Form = Form::Plain(1, 1, 0, 0);
const BINARY: Form = Form::Plain(1, 1, 1, 0);
const TERNARY: Form = Form::Plain(1, 1, 1, 1);
const BINARY_64: Form = Form::Plain(2, 2, 2, 0);
const SHIFT_64: Form = Form::Plain(2, 2, 1, 0);
const WIDENING: Form = Form::Plain(2, 1, 1, 2);

// The codes have no gaps, so that decoding one is a comparison.
opcodes! {
    Exit        0x01 "exit"      NONE,       "Ends the thread.";
    Trap        0x02 "trap"      NONE,       "Fails the job.";
    Branch      0x03 "bra"       Branch(0),  "Goes to the target.";
    BranchIf    0x04 "bnz"       Branch(1),  "Goes to the target if `a` is true.";
    BranchIfNot 0x05 "bz"        Branch(1),  "Goes to the target if `a` is false.";
    Barrier     0x06 "bar"       Barrier,    "Waits for the block, and counts the true `a`.";
    WarpSync    0x07 "wsync"     Exchange,   "Meets the lanes in the mask `a`, to exchange values.";
    Fence       0x08 "fence"     NONE,       "Orders memory accesses as others see them.";
    Thread      0x09 "thread"    Thread,     "A word that describes the thread.";

    Load        0x0a "ld"        Load(2),    "Loads from a generic address.";
    Store       0x0b "st"        Store(2),   "Stores to a generic address.";
    Atomic      0x0c "atom"      Atomic(2),  "Updates the value at a generic address.";
    LoadShared  0x0d "lds"       Load(1),    "Loads from shared memory.";
    StoreShared 0x0e "sts"       Store(1),   "Stores to shared memory.";
    AtomicShared 0x0f "atoms"    Atomic(1),  "Updates a value in shared memory.";
    LoadArgument 0x10 "lda"      Load(1),    "Loads from the argument bank.";

    Mov         0x11 "mov"       UNARY,      "`a`.";
    MovLiteral  0x12 "movi"      Literal,    "The immediate.";
    Select      0x13 "sel"       TERNARY,    "The bits of `a` where `c` is set, else of `b`.";
    Ballot      0x14 "ballot"    UNARY,      "The mask of the active lanes whose `a` is true.";
    Shuffle     0x15 "shfl"      Shuffle,    "`a` of another lane.";
    ShuffleOk   0x16 "shflok"    Shuffle,    "Whether the shuffle's source lane is in bounds.";

    Add         0x17 "add"       BINARY,     "`a + b`.";
    Sub         0x18 "sub"       BINARY,     "`a - b`.";
    Mad         0x19 "mad"       TERNARY,    "`a * b + c`.";
    DivU        0x1a "div.u32"   BINARY,     "`a / b`; all ones if `b` is zero.";
    DivS        0x1b "div.s32"   BINARY,     "`a / b`; all ones if `b` is zero.";
    MinU        0x1c "min.u32"   BINARY,     "The lesser.";
    MinS        0x1d "min.s32"   BINARY,     "The lesser.";
    MaxU        0x1e "max.u32"   BINARY,     "The greater.";
    MaxS        0x1f "max.s32"   BINARY,     "The greater.";
    And         0x20 "and"       BINARY,     "`a & b`.";
    Or          0x21 "or"        BINARY,     "`a | b`.";
    Xor         0x22 "xor"       BINARY,     "`a ^ b`.";
    Shl         0x23 "shl"       BINARY,     "`a << b`; zero from 32 on.";
    ShrU        0x24 "shr.u32"   BINARY,     "`a >> b`; zero from 32 on.";
    ShrS        0x25 "shr.s32"   BINARY,     "`a >> b`; the sign from 32 on.";
    CountOnes   0x26 "popc"      UNARY,      "The number of set bits.";
    LeadingZeros 0x27 "clz"      UNARY,      "The number of leading zeros.";
    ReverseBits 0x28 "brev"      UNARY,      "The bits in reverse order.";
    Permute     0x29 "prmt"      TERNARY,    "Bytes of `b:a`, chosen by the nibbles of `c`.";
    SetU        0x2a "set.u32"   Compare(1), "Whether `a` and `b` are so related.";
    SetS        0x2b "set.s32"   Compare(1), "Whether `a` and `b` are so related.";

    Add64       0x2c "add.b64"   BINARY_64,  "`a + b`.";
    Sub64       0x2d "sub.b64"   BINARY_64,  "`a - b`.";
    MadWideU    0x2e "madw.u32"  WIDENING,   "`a * b + c`, with a 64-bit product.";
    MadWideS    0x2f "madw.s32"  WIDENING,   "`a * b + c`, with a 64-bit product.";
    MulHighU64  0x30 "mulhi.u64" BINARY_64,  "The high half of `a * b`.";
    MulHighS64  0x31 "mulhi.s64" BINARY_64,  "The high half of `a * b`.";
    DivU64      0x32 "div.u64"   BINARY_64,  "`a / b`; all ones if `b` is zero.";
    DivS64      0x33 "div.s64"   BINARY_64,  "`a / b`; all ones if `b` is zero.";
    Shl64       0x34 "shl.b64"   SHIFT_64,   "`a << b`; zero from 64 on.";
    ShrU64      0x35 "shr.u64"   SHIFT_64,   "`a >> b`; zero from 64 on.";
    ShrS64      0x36 "shr.s64"   SHIFT_64,   "`a >> b`; the sign from 64 on.";
    SetU64      0x37 "set.u64"   Compare(2), "Whether `a` and `b` are so related.";
    SetS64      0x38 "set.s64"   Compare(2), "Whether `a` and `b` are so related.";

    AddF32      0x39 "add.f32"   BINARY,     "`a + b`.";
    SubF32      0x3a "sub.f32"   BINARY,     "`a - b`.";
    MulF32      0x3b "mul.f32"   BINARY,     "`a * b`.";
    FmaF32      0x3c "fma.f32"   TERNARY,    "`a * b + c`, rounded once.";
    DivF32      0x3d "div.f32"   BINARY,     "`a / b`.";
    SqrtF32     0x3e "sqrt.f32"  UNARY,      "The square root.";
    MinF32      0x3f "min.f32"   BINARY,     "The lesser; a number is preferred to NaN.";
    MaxF32      0x40 "max.f32"   BINARY,     "The greater; a number is preferred to NaN.";
    Exp2F32     0x41 "ex2.f32"   UNARY,      "Two to the power of `a`.";
    Log2F32     0x42 "lg2.f32"   UNARY,      "The logarithm to base two.";
    SinF32      0x43 "sin.f32"   UNARY,      "The sine.";
    CosF32      0x44 "cos.f32"   UNARY,      "The cosine.";
    SetF32      0x45 "set.f32"   Compare(1), "Whether `a` and `b` are so related.";
    Convert     0x46 "cvt"       Convert,    "`a` as another type, or as a whole number.";

    AddF64      0x47 "add.f64"   BINARY_64,  "`a + b`.";
    SubF64      0x48 "sub.f64"   BINARY_64,  "`a - b`.";
    MulF64      0x49 "mul.f64"   BINARY_64,  "`a * b`.";
    FmaF64      0x4a "fma.f64"   Plain(2, 2, 2, 2), "`a * b + c`, rounded once.";
    DivF64      0x4b "div.f64"   BINARY_64,  "`a / b`.";
    SqrtF64     0x4c "sqrt.f64"  Plain(2, 2, 0, 0), "The square root.";
    MinF64      0x4d "min.f64"   BINARY_64,  "The lesser; a number is preferred to NaN.";
    MaxF64      0x4e "max.f64"   BINARY_64,  "The greater; a number is preferred to NaN.";
    SetF64      0x4f "set.f64"   Compare(2), "Whether `a` and `b` are so related.";

    TanhF32     0x50 "tanh.f32"  UNARY,      "The hyperbolic tangent.";
    FmaRounded  0x51 "fma"       Rounded(3), "`a * b + c`, in any type and rounding.";
    DivRounded  0x52 "div"       Rounded(2), "`a / b`, in any type and rounding.";
    SqrtRounded 0x53 "sqrt"      Rounded(1), "The square root, in any type and rounding.";
    BarrierOf   0x54 "barn"      CountedBarrier, "Arrives at barrier `b`, which is for `c` threads.";
}

impl Opcode {
    /// Whether the instruction only gives `d` a function of its operands.
    #[inline(always)]
    pub const fn only_computes(self) -> bool {
        self as u8 >= Self::Mov as u8 && self as u8 <= Self::SqrtRounded as u8
    }
}
