// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The modifiers that choose among an opcode's variants.

use super::{coded, Number};

/// The relations for which a comparison is true, as a set of bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compare(pub u8);

impl Compare {
    /// Less.
    pub const LT: Self = Self(1);
    /// Equal.
    pub const EQ: Self = Self(2);
    /// Less or equal.
    pub const LE: Self = Self(3);
    /// Greater.
    pub const GT: Self = Self(4);
    /// Less or greater.
    pub const NE: Self = Self(5);
    /// Unordered: one of the operands is NaN.
    pub const NAN: Self = Self(8);

    /// The names of the sets from 1 on. They are PTX's.
    pub const NAMES: [&str; 14] = [
        "lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu",
    ];

    /// The name in assembly. The sets that are never and always true are not defined.
    pub fn name(self) -> Option<&'static str> {
        Self::NAMES
            .get(usize::from(self.0).checked_sub(1)?)
            .copied()
    }

    /// Whether the comparison is true for `relation`.
    #[inline(always)]
    pub const fn includes(self, relation: Self) -> bool {
        self.0 & relation.0 != 0
    }
}

coded! {
    /// What a load or store moves. Its address must be a multiple of its size.
    Access {
        /// A byte, extended with zeros.
        U8 = 0 "u8",
        /// A byte, extended with its sign.
        S8 = 1 "s8",
        /// Two bytes, extended with zeros.
        U16 = 2 "u16",
        /// Two bytes, extended with their sign.
        S16 = 3 "s16",
        /// One word.
        B32 = 4 "b32",
        /// Two words.
        B64 = 5 "b64",
        /// Four words.
        B128 = 6 "b128",
    }
}

impl Access {
    /// The size in memory.
    #[inline(always)]
    pub const fn bytes(self) -> u32 {
        match self {
            Self::U8 | Self::S8 => 1,
            Self::U16 | Self::S16 => 2,
            Self::B32 => 4,
            Self::B64 => 8,
            Self::B128 => 16,
        }
    }

    /// The size in registers.
    #[inline(always)]
    pub const fn words(self) -> u8 {
        match self {
            Self::B64 => 2,
            Self::B128 => 4,
            _ => 1,
        }
    }

    /// What a load leaves in a register, given a word that starts with the bytes it read.
    #[inline(always)]
    pub const fn extend(self, word: u32) -> u32 {
        match self {
            Self::U8 => word as u8 as u32,
            Self::S8 => word as i8 as u32,
            Self::U16 => word as u16 as u32,
            Self::S16 => word as i16 as u32,
            _ => word,
        }
    }
}

coded! {
    /// How an atomic instruction combines the value in memory with `b`.
    AtomicOp {
        /// The sum.
        Add = 0 "add",
        /// Bitwise and.
        And = 1 "and",
        /// Bitwise or.
        Or = 2 "or",
        /// Bitwise exclusive or.
        Xor = 3 "xor",
        /// `b`.
        Exchange = 4 "exch",
        /// `c` if the value equals `b`.
        CompareExchange = 5 "cas",
        /// The lesser, unsigned.
        MinU = 6 "umin",
        /// The lesser, signed.
        MinS = 7 "smin",
        /// The greater, unsigned.
        MaxU = 8 "umax",
        /// The greater, signed.
        MaxS = 9 "smax",
        /// One more, wrapping from `b` to zero.
        Increment = 10 "inc",
        /// One less, wrapping from zero to `b`.
        Decrement = 11 "dec",
        /// The floating-point sum.
        AddFloat = 12 "fadd",
        /// `c` if the value, which has 16 bits, equals `b`.
        CompareExchange16 = 13 "cas16",
        /// The sum, as one `f16`.
        AddF16 = 14 "hadd",
        /// The sum, as one `bf16`.
        AddBf16 = 15 "bfadd",
        /// The sums, as a pair of `f16`.
        AddF16Pair = 16 "hadd2",
        /// The sums, as a pair of `bf16`.
        AddBf16Pair = 17 "bfadd2",
    }
}

/// An atomic update of half a word, or of one or two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    /// The update.
    pub op: AtomicOp,
    /// Whether the value has 64 bits.
    pub wide: bool,
}

impl Atomic {
    /// The modifier.
    pub const fn encode(self) -> u8 {
        (self.op as u8) << 1 | self.wide as u8
    }

    /// The update with this modifier, if there is one.
    #[inline]
    pub fn decode(modifier: u8) -> Option<Self> {
        let (op, wide) = (AtomicOp::decode(modifier >> 1)?, modifier & 1 != 0);
        (!wide || op as u8 <= AtomicOp::AddFloat as u8).then_some(Self { op, wide })
    }

    /// The size of the value.
    #[inline]
    pub const fn access(self) -> Access {
        match self.op {
            _ if self.wide => Access::B64,
            AtomicOp::CompareExchange16 | AtomicOp::AddF16 | AtomicOp::AddBf16 => Access::U16,
            _ => Access::B32,
        }
    }

    /// As [`Atomic::apply`], but outside shared memory, where PTX has a sum of `f32` take subnormal
    /// operands and results as zero.
    #[inline]
    pub fn apply_in_device_memory(self, old: u64, b: u64, c: u64) -> u64 {
        let flushes = self.op == AtomicOp::AddFloat && !self.wide;
        let flush = |bits: u64| match bits & 0x7f80_0000 {
            0 if flushes => bits & 1 << 31,
            _ => bits,
        };
        flush(self.apply(flush(old), flush(b), c))
    }

    /// The value that replaces `old`. Bits beyond the size of the value mean nothing.
    #[inline]
    pub fn apply(self, old: u64, b: u64, c: u64) -> u64 {
        // Extending the sign keeps both the signed and the unsigned order.
        let extend = |x: u64| if self.wide { x } else { x as i32 as u64 };
        let (old, b) = (extend(old), extend(b));
        let add_pair = |half: Number| half.add(old >> 16, b >> 16) << 16 | half.add(old, b);
        match self.op {
            AtomicOp::Add => old.wrapping_add(b),
            AtomicOp::And => old & b,
            AtomicOp::Or => old | b,
            AtomicOp::Xor => old ^ b,
            AtomicOp::Exchange => b,
            AtomicOp::CompareExchange if old == b => c,
            AtomicOp::CompareExchange => old,
            AtomicOp::MinU => old.min(b),
            AtomicOp::MinS => (old as i64).min(b as i64) as u64,
            AtomicOp::MaxU => old.max(b),
            AtomicOp::MaxS => (old as i64).max(b as i64) as u64,
            AtomicOp::Increment if old >= b => 0,
            AtomicOp::Increment => old.wrapping_add(1),
            AtomicOp::Decrement if old == 0 || old > b => b,
            AtomicOp::Decrement => old.wrapping_sub(1),
            AtomicOp::AddFloat if self.wide => Number::F64.add(old, b),
            AtomicOp::AddFloat => Number::F32.add(old, b),
            AtomicOp::CompareExchange16 if old as u16 == b as u16 => c,
            AtomicOp::CompareExchange16 => old,
            AtomicOp::AddF16 => Number::F16.add(old, b),
            AtomicOp::AddBf16 => Number::Bf16.add(old, b),
            AtomicOp::AddF16Pair => add_pair(Number::F16),
            AtomicOp::AddBf16Pair => add_pair(Number::Bf16),
        }
    }
}

coded! {
    /// Which lane a shuffle reads. `c` holds a bound and a segment mask, as in PTX.
    Shuffle {
        /// `b` lanes below.
        Up = 0 "up",
        /// `b` lanes above.
        Down = 1 "down",
        /// The lane whose number differs in the bits of `b`.
        Butterfly = 2 "bfly",
        /// Lane `b` of the segment.
        Index = 3 "idx",
    }
}

impl Shuffle {
    /// The lane that `lane` reads, or `None` if it is out of bounds and keeps its own value.
    #[inline]
    pub fn source(self, lane: u32, b: u32, c: u32) -> Option<u32> {
        let (b, segment) = (b & 31, c >> 8 & 31);
        let bound = lane & segment | c & 31 & !segment;
        let source = match self {
            Self::Up => return lane.checked_sub(b).filter(|&source| source >= bound),
            Self::Down => lane.wrapping_add(b),
            Self::Butterfly => lane ^ b,
            Self::Index => lane & segment | b & !segment,
        };
        (source <= bound).then_some(source)
    }
}

/// What the lanes that meet at a `wsync` give each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exchange {
    /// Nothing: they only wait.
    Nothing,
    /// `d` gets the mask of the lanes whose `b` is true.
    Ballot,
    /// `d` gets `b` of another lane. The two words of `c` are the `b` and `c` of a `shfl`.
    Shuffle(Shuffle),
    /// `d` gets the mask of the lanes whose `b` equals its own.
    Match,
    /// `d` gets all the lanes' `b` combined: by a sum, a bitwise operation or an extreme.
    Reduce(AtomicOp),
}

impl Exchange {
    /// The modifier.
    #[inline(always)]
    pub const fn encode(self) -> u8 {
        match self {
            Self::Nothing => 0,
            Self::Ballot => 1,
            Self::Match => 2,
            Self::Shuffle(mode) => 4 | mode as u8,
            Self::Reduce(op) => 16 | op as u8,
        }
    }

    /// The exchange with this modifier, if there is one.
    #[inline(always)]
    pub fn decode(modifier: u8) -> Option<Self> {
        match modifier {
            0 => Some(Self::Nothing),
            1 => Some(Self::Ballot),
            2 => Some(Self::Match),
            16..=19 | 22..=25 => AtomicOp::decode(modifier ^ 16).map(Self::Reduce),
            _ => Shuffle::decode(modifier ^ 4).map(Self::Shuffle),
        }
    }

    /// The name in assembly.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Nothing => "",
            Self::Ballot => "ballot",
            Self::Shuffle(mode) => mode.name(),
            Self::Match => "match",
            Self::Reduce(op) => op.name(),
        }
    }
}

coded! {
    /// What a warp does at a `barn`.
    Arrival {
        /// It waits until the barrier is complete, and `d` gets the count of true `a`.
        Sync = 0 "sync",
        /// It is counted, and goes on.
        Arrive = 1 "arrive",
    }
}

coded! {
    /// What `thread` reads.
    ThreadWord {
        /// The thread's place in its block.
        X = 0 "x",
        /// The thread's place in its block.
        Y = 1 "y",
        /// The thread's place in its block.
        Z = 2 "z",
        /// The thread's number in its block: 32 times its warp, plus its lane.
        Index = 3 "index",
        /// How many threads voted true at the last barrier.
        Votes = 4 "votes",
        /// The size of the block's shared memory.
        SharedBytes = 5 "shared",
        /// Two words: the instructions that the launch has run, counted once a warp.
        Clock = 6 "clock",
    }
}
