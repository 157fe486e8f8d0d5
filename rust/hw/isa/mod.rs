// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The instruction set that kernels run in.
//!
//! An instruction is one little-endian 64-bit word, laid out to be legible in hexadecimal:
//!
//! ```text
//!  63    52 51    40 39    28 27    16 15       8 7      0
//! |   c    |   b    |   a    |   d    | modifier | opcode |
//! ```
//!
//! Every value is made of 32-bit words. A wider one is a run of consecutive operands, low word
//! first, and a truth value is all ones or zero. What the warp interpreter calls is `#[inline]`
//! and cannot panic, because it is compiled into the module's hard-float object.

mod float;
mod modifier;
mod opcode;
mod rounded;

use core::fmt;

pub use float::{Conversion, Number, Rounding};
pub use modifier::{Access, Arrival, Atomic, AtomicOp, Compare, Exchange, Shuffle, ThreadWord};
pub use opcode::{Form, Opcode};
pub use rounded::Rounded;

/// Changes whenever native code compiled for an older chip would no longer run.
pub const VERSION: u32 = 1;
/// Threads in a warp.
pub const LANES: usize = 32;
/// Registers that one thread can name.
pub const MAX_REGISTERS: u32 = 256;
/// Words in the argument bank.
pub const MAX_ARGUMENT_WORDS: u32 = 1024;
/// The words at its start that are also operands. The rest take an `lda`.
pub const ARGUMENT_OPERANDS: u32 = 512;
/// Words in the constant pool that follows a kernel's instructions.
pub const MAX_CONSTANTS: u32 = 480;
/// Instructions in a kernel: as far as a branch can reach.
pub const MAX_INSTRUCTIONS: u32 = 1 << 23;
/// Barriers in a block.
pub const BARRIERS: u8 = 16;
/// The high word of a generic address in shared memory. No device address has this bit.
pub const SHARED_WINDOW: u32 = 1 << 16;

/// Defines a field's values once, with their codes and the names that they print as.
macro_rules! coded {
    ($(#[$doc:meta])* $name:ident {
        $($(#[$variant_doc:meta])* $variant:ident = $code:literal $text:literal,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum $name {
            $($(#[$variant_doc])* $variant = $code,)*
        }

        impl $name {
            /// The value with this code, if there is one.
            #[inline(always)]
            pub const fn decode(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// The name in assembly.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }
    };
}
pub(crate) use coded;

coded! {
    /// Words that the chip sets for each block. Vectors are given by their first word.
    LaunchWord {
        /// Two words of zero.
        Zero = 0 "zero",
        /// Two words: the address of the module's variables.
        Data = 2 "data",
        /// Two words: the address of the block's local memory.
        Local = 4 "local",
        /// Three words: threads in a block.
        BlockSize = 6 "ntid",
        /// Three words: blocks in the grid.
        GridSize = 9 "nctaid",
        /// Three words: this block's place in the grid.
        Block = 12 "ctaid",
        /// Eight words that a runtime gives meaning to.
        Environment = 15 "env",
    }
}

/// A thread's register, or a read-only word that is the same in every lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operand(pub u16);

impl Operand {
    /// The first operand that is the same in every lane, and the first launch word.
    pub const UNIFORM: u16 = 0x400;
    pub(crate) const LAUNCH_WORDS: u32 = LaunchWord::Environment as u32 + 8;
    const ARGUMENTS: u16 = Self::UNIFORM + 32;
    const CONSTANTS: u16 = Self::ARGUMENTS + ARGUMENT_OPERANDS as u16;

    /// Word `index` of a vector of launch words.
    #[inline]
    pub const fn launch(word: LaunchWord, index: u16) -> Self {
        Self((Self::UNIFORM | word as u16).wrapping_add(index))
    }

    /// A word of the argument bank.
    #[inline]
    pub const fn argument(index: u16) -> Self {
        Self(Self::ARGUMENTS.wrapping_add(index))
    }

    /// A word of the constant pool.
    #[inline]
    pub const fn constant(index: u16) -> Self {
        Self(Self::CONSTANTS.wrapping_add(index))
    }

    /// Whether `width` words from here on exist in a kernel with these limits.
    fn exists(self, width: u8, limits: &Limits) -> bool {
        let (first, count) = match self.0 {
            Self::CONSTANTS.. => (Self::CONSTANTS, limits.constants),
            Self::ARGUMENTS.. => (
                Self::ARGUMENTS,
                limits.argument_words.min(ARGUMENT_OPERANDS),
            ),
            Self::UNIFORM.. => (Self::UNIFORM, Self::LAUNCH_WORDS),
            _ => (0, limits.registers),
        };
        u32::from(self.0.abs_diff(first)).saturating_add(width.into()) <= count
    }

    fn print(self, f: &mut fmt::Formatter<'_>, width: u8) -> fmt::Result {
        let (name, index) = match self.0 {
            Self::CONSTANTS.. => ("c", self.0.abs_diff(Self::CONSTANTS)),
            Self::ARGUMENTS.. => ("a", self.0.abs_diff(Self::ARGUMENTS)),
            Self::UNIFORM.. => {
                let index = self.0.abs_diff(Self::UNIFORM) as u8;
                let word = (0..=index).rev().find_map(LaunchWord::decode);
                let word = word.unwrap_or(LaunchWord::Zero);
                let part = index.abs_diff(word as u8);
                match word {
                    LaunchWord::Environment => (word.name(), part.into()),
                    LaunchWord::BlockSize | LaunchWord::GridSize | LaunchWord::Block => {
                        return write!(
                            f,
                            "{}.{}",
                            word.name(),
                            char::from(b'x'.wrapping_add(part))
                        );
                    }
                    _ if part == 0 => return f.write_str(word.name()),
                    _ => return write!(f, "{}.hi", word.name()),
                }
            }
            _ => ("r", self.0),
        };
        write!(f, "{name}{index}")?;
        if let Some(more @ 1..) = width.checked_sub(1) {
            write!(f, ":{}", index.saturating_add(more.into()))?;
        }
        Ok(())
    }
}

/// What a kernel's instructions may name.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Instructions in the kernel.
    pub instructions: u32,
    /// Registers of each thread.
    pub registers: u32,
    /// Words in the argument bank.
    pub argument_words: u32,
    /// Words in the constant pool.
    pub constants: u32,
}

coded! {
    /// Why a kernel was stopped.
    Trap {
        /// An opcode or modifier is not defined, or an unused field is not zero.
        Opcode = 1 "bad opcode",
        /// An operand is beyond the kernel's registers, arguments or constants.
        Register = 2 "bad register",
        /// Control left the kernel's code.
        Jump = 3 "bad jump",
        /// An access is beyond the block's shared memory.
        SharedAddress = 4 "bad shared address",
        /// An indexed load is beyond the argument bank.
        ArgumentAddress = 5 "bad argument address",
        /// An address is not a multiple of the size of the access.
        Misaligned = 6 "misaligned address",
        /// No such barrier or count of threads, or a block's threads would wait for ever.
        Barrier = 7 "bad barrier",
        /// The kernel ran `trap`.
        Requested = 8 "trap instruction",
    }
}

impl Trap {
    /// The address that a failed job reports: the instruction's, with the trap in its low bits.
    pub const fn at(self, instruction: u64) -> u64 {
        instruction & !7 | (self as u64).wrapping_sub(1)
    }

    /// The trap and the instruction's address, from the address that a failed job reports.
    pub const fn from_address(address: u64) -> (Self, u64) {
        match Self::decode(((address & 7) as u8).wrapping_add(1)) {
            Some(trap) => (trap, address & !7),
            None => (Self::Opcode, address & !7),
        }
    }
}

/// An instruction, which may not be a valid one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction(pub u64);

impl Instruction {
    /// The offsets that a load or store can add to its address.
    pub const OFFSETS: core::ops::Range<i64> = -(1 << 23)..1 << 23;

    const OPERAND_BITS: u32 = 12;
    const OPERAND_MASK: u64 = (1 << Self::OPERAND_BITS) - 1;
    const OFFSET_SHIFT: u32 = Self::shift(2);
    const LITERAL_SHIFT: u32 = 32;

    #[inline(always)]
    const fn shift(field: usize) -> u32 {
        (field as u32 & 3)
            .wrapping_mul(Self::OPERAND_BITS)
            .wrapping_add(16)
    }

    /// Encodes an instruction with operands `d`, `a`, `b` and `c`. Unused ones must be zero.
    pub fn new(opcode: Opcode, modifier: u8, operands: [Operand; 4]) -> Self {
        let mut word = opcode as u64 | u64::from(modifier) << 8;
        for (field, operand) in operands.iter().enumerate() {
            word |= (u64::from(operand.0) & Self::OPERAND_MASK) << Self::shift(field);
        }
        Self(word)
    }

    /// Adds the immediate of a form that has one: a literal, an offset or a branch target.
    pub fn with_immediate(self, value: i32) -> Self {
        let shift = match self.opcode().map(Opcode::form) {
            Some(Form::Literal) => Self::LITERAL_SHIFT,
            _ => Self::OFFSET_SHIFT,
        };
        Self(self.0 | u64::from(value as u32) << shift)
    }

    /// What the instruction does.
    #[inline(always)]
    pub const fn opcode(self) -> Option<Opcode> {
        Opcode::decode(self.0 as u8)
    }

    /// The variant of the opcode, whose meaning depends on its [`Form`].
    #[inline(always)]
    pub const fn modifier(self) -> u8 {
        (self.0 >> 8) as u8
    }

    /// Operand `d`, `a`, `b` or `c`, by its position.
    #[inline(always)]
    pub const fn operand(self, field: usize) -> Operand {
        Operand((self.0.wrapping_shr(Self::shift(field)) & Self::OPERAND_MASK) as u16)
    }

    /// `d`, `a`, `b` and `c`, with `base` added to those that are registers. All four are done in
    /// one word, since the interpreter needs this for every instruction.
    #[inline(always)]
    pub fn rebased(self, base: usize) -> [usize; 4] {
        const EACH: u64 = 0x0010_0100_1001 << Instruction::shift(0);
        let registers = !self.0 >> Operand::UNIFORM.ilog2() & EACH;
        let moved = Self(self.0.wrapping_add(registers.wrapping_mul(base as u64)));
        let field = |field| moved.operand(field).0.into();
        [field(0), field(1), field(2), field(3)]
    }

    /// The byte offset of a load or store, or the index of a branch's target.
    #[inline(always)]
    pub const fn offset(self) -> i32 {
        (self.0 as i64 >> Self::OFFSET_SHIFT) as i32
    }

    /// The value of a `movi`.
    #[inline(always)]
    pub const fn literal(self) -> u32 {
        (self.0 >> Self::LITERAL_SHIFT) as u32
    }

    /// The opcode and the operands' widths, if this is the encoding of some instruction.
    fn decode(self) -> Option<(Opcode, [u8; 4])> {
        let opcode = self.opcode()?;
        let widths = opcode.form().widths(self.modifier())?;
        let used = |field: usize| match widths.get(field) {
            Some(1..) => self.operand(field),
            _ => Operand(0),
        };
        let immediate = match opcode.form() {
            Form::Literal => self.literal() as i32,
            Form::Load(_) | Form::Store(_) | Form::Branch(_) => self.offset(),
            _ => 0,
        };
        let again = Self::new(opcode, self.modifier(), core::array::from_fn(used));
        (again.with_immediate(immediate) == self).then_some((opcode, widths))
    }

    /// Checks that running the instruction would touch only what belongs to its kernel, and returns
    /// the widths of its operands.
    pub fn check(self, limits: &Limits) -> Result<[u8; 4], Trap> {
        let (opcode, widths) = self.decode().ok_or(Trap::Opcode)?;
        for (field, width) in widths.into_iter().enumerate() {
            let operand = self.operand(field);
            let written = field == 0 && !matches!(opcode.form(), Form::Store(_));
            let read_only = operand.0 >= Operand::UNIFORM;
            if width > 0 && (written && read_only || !operand.exists(width, limits)) {
                return Err(Trap::Register);
            }
        }
        match opcode.form() {
            Form::Branch(_) if self.offset() as u32 >= limits.instructions => Err(Trap::Jump),
            Form::Barrier if self.modifier() >= BARRIERS => Err(Trap::Barrier),
            _ => Ok(widths),
        }
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((opcode, widths)) = self.decode() else {
            return write!(f, ".invalid {:#018x}", self.0);
        };
        let form = opcode.form();
        f.write_str(opcode.name())?;
        form.print_modifier(f, self.modifier())?;

        let order = match form {
            Form::Store(_) => [1, 0, 2, 3],
            _ => [0, 1, 2, 3],
        };
        let mut separator = " ";
        for field in order {
            let Some(width @ 1..) = widths.get(field).copied() else {
                continue;
            };
            f.write_str(separator)?;
            separator = ", ";
            let has_offset = matches!(form, Form::Load(_) | Form::Store(_));
            let is_address = field == 1 && (has_offset || matches!(form, Form::Atomic(_)));
            f.write_str(if is_address { "[" } else { "" })?;
            self.operand(field).print(f, width)?;
            if is_address && has_offset && self.offset() != 0 {
                write!(f, "{:+}", self.offset())?;
            }
            f.write_str(if is_address { "]" } else { "" })?;
        }
        match form {
            Form::Literal => write!(f, "{separator}{:#x}", self.literal()),
            Form::Branch(_) => write!(f, "{separator}@{}", self.offset()),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits {
        instructions: 10,
        registers: 8,
        argument_words: 4,
        constants: 1,
    };

    fn make(opcode: Opcode, modifier: u8, operands: [u16; 4]) -> Instruction {
        Instruction::new(opcode, modifier, operands.map(Operand))
    }

    #[test]
    fn prints_what_was_encoded() {
        let (block, argument) = (
            Operand::launch(LaunchWord::Block, 1).0,
            Operand::argument(2).0,
        );
        let store = make(Opcode::Store, Access::B64 as u8, [6, argument, 0, 0]);
        for (instruction, text) in [
            (
                make(Opcode::Mad, 0, [1, block, 2, 3]),
                "mad r1, ctaid.y, r2, r3",
            ),
            (store.with_immediate(-8), "st.b64 [a2:3-8], r6:7"),
            (
                make(Opcode::MovLiteral, 0, [7, 0, 0, 0]).with_immediate(-1),
                "movi r7, 0xffffffff",
            ),
            (
                make(Opcode::BranchIf, 0, [0, 4, 0, 0]).with_immediate(9),
                "bnz r4, @9",
            ),
            (
                make(Opcode::SetF32, Compare::LE.0, [0, 1, 2, 0]),
                "set.f32.le r0, r1, r2",
            ),
        ] {
            assert_eq!(instruction.to_string(), text);
            assert_eq!(instruction.check(&LIMITS).err(), None);
        }
    }

    #[test]
    fn refuses_what_the_kernel_does_not_own() {
        let branch = make(Opcode::Branch, 0, [0; 4]);
        for (instruction, trap) in [
            (Instruction(0), Trap::Opcode),
            (make(Opcode::Add, 1, [0; 4]), Trap::Opcode),
            (make(Opcode::Add, 0, [0, 0, 0, 1]), Trap::Opcode),
            (make(Opcode::Add, 0, [8, 0, 0, 0]), Trap::Register),
            (make(Opcode::Add64, 0, [0, 7, 0, 0]), Trap::Register),
            (
                make(Opcode::Mov, 0, [Operand::argument(0).0, 0, 0, 0]),
                Trap::Register,
            ),
            (
                make(Opcode::Mov, 0, [0, Operand::argument(4).0, 0, 0]),
                Trap::Register,
            ),
            (
                make(Opcode::Mov, 0, [0, Operand::constant(1).0, 0, 0]),
                Trap::Register,
            ),
            (branch.with_immediate(10), Trap::Jump),
            (branch.with_immediate(-1), Trap::Jump),
            (make(Opcode::Barrier, BARRIERS, [0; 4]), Trap::Barrier),
        ] {
            assert_eq!(instruction.check(&LIMITS), Err(trap), "{instruction}");
        }
    }
}
