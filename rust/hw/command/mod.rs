// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands that engines run.
//!
//! A command buffer is commands back to back. Each is a 32-bit opcode, its 32-bit size in bytes
//! (these eight included), its fields, and zeros up to a multiple of 8. Opcode 0 is invalid, so an
//! engine that strays into cleared memory stops.

mod check;
mod cost;
pub(crate) mod field;
mod ops;
mod overlap;
mod set;
mod tensor;

pub use crate::launch::Launch;
pub use field::{Field, Float, Writer};
pub use ops::*;
pub use set::*;
pub use tensor::*;

use core::fmt::{self, Display, Formatter};

/// Bytes in a command's opcode and size.
pub const HEADER_SIZE: usize = 8;

/// No command is longer than this.
pub const MAX_SIZE: usize = 512;

/// Why bytes are not a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invalid {
    /// The buffer ends inside the command.
    Truncated,
    /// No command has this opcode.
    Opcode,
    /// The size is not that of the opcode.
    Size,
    /// A field or padding holds a value that has no meaning.
    Field,
    /// An address is misaligned.
    Alignment,
    /// An operand is missing, is not allowed, or has strides that it may not have.
    Operand,
    /// The operation does not take these element types.
    Type,
    /// An extent is out of range.
    Shape,
    /// The output shares memory with an input, or with itself.
    Overlap,
}

impl Display for Invalid {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Truncated => "the buffer ends inside the command",
            Self::Opcode => "unknown opcode",
            Self::Size => "wrong size for the opcode",
            Self::Field => "a field or padding holds an unknown value",
            Self::Alignment => "an address is misaligned",
            Self::Operand => "an operand is missing, not allowed, or wrongly strided",
            Self::Type => "the operation does not take these element types",
            Self::Shape => "an extent is out of range",
            Self::Overlap => "the output overlaps an input, or itself",
        })
    }
}

impl core::error::Error for Invalid {}

#[expect(clippy::arithmetic_side_effects, reason = "only the compiler runs it")]
const fn encoded_size<T: Field>() -> usize {
    let size = (HEADER_SIZE + T::SIZE).next_multiple_of(8);
    assert!(size <= MAX_SIZE);
    size
}

macro_rules! commands {
    ($($name:ident = $opcode:literal,)*) => {
        /// Any command.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        // The engines cannot allocate, so no variant is boxed.
        #[allow(clippy::large_enum_variant)]
        pub enum Command {
            $(#[doc = concat!("Opcode ", stringify!($opcode), ".")] $name($name),)*
        }

        $(impl From<$name> for Command {
            fn from(fields: $name) -> Self {
                Self::$name(fields)
            }
        })*

        impl Command {
            /// The command's opcode.
            pub fn opcode(&self) -> u32 {
                match self { $(Self::$name(_) => $opcode,)* }
            }

            /// The command's name.
            pub fn name(&self) -> &'static str {
                match self { $(Self::$name(_) => stringify!($name),)* }
            }

            /// The encoded size in bytes.
            pub fn size(&self) -> usize {
                match self { $(Self::$name(_) => const { encoded_size::<$name>() },)* }
            }

            /// The encoded size of the command that starts with `header`.
            #[inline]
            pub fn size_from_header(header: [u8; HEADER_SIZE]) -> Result<usize, Invalid> {
                let header = u64::from_le_bytes(header);
                let size = match header as u32 {
                    $($opcode => const { encoded_size::<$name>() },)*
                    _ => return Err(Invalid::Opcode),
                };
                if header >> 32 == size as u64 { Ok(size) } else { Err(Invalid::Size) }
            }

            fn put_fields(&self, out: &mut Writer<'_>) {
                match self { $(Self::$name(fields) => fields.put(out),)* }
            }

            fn get_fields(opcode: u32, bytes: &mut &[u8]) -> Result<Self, Invalid> {
                match opcode {
                    $($opcode => $name::get(bytes).map(Self::$name),)*
                    _ => Err(Invalid::Opcode),
                }
            }
        }

        impl Display for Command {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                write!(f, "{} ", self.name())?;
                match self { $(Self::$name(fields) => fields.print(f),)* }
            }
        }
    };
}

commands! {
    Nop = 0x01,
    Fill = 0x02,
    CopyBytes = 0x03,
    WriteValue = 0x04,
    WaitValue = 0x05,
    Timestamp = 0x06,
    Barrier = 0x07,
    Delay = 0x08,
    Convert = 0x10,
    Unary = 0x11,
    Binary = 0x12,
    Ternary = 0x13,
    Reduce = 0x14,
    Rows = 0x15,
    Gather = 0x16,
    Scatter = 0x17,
    MatMul = 0x20,
    Pack = 0x21,
    Conv = 0x22,
    Pool = 0x23,
    Attention = 0x24,
    MatMulBits = 0x25,
    Launch = 0x40,
}

impl Command {
    /// Encodes the command into `buffer`, and returns the part that it fills.
    pub fn encode<'a>(&self, buffer: &'a mut [u8; MAX_SIZE]) -> &'a [u8] {
        let size = self.size();
        let bytes = buffer.get_mut(..size).unwrap_or_default();
        let mut out = Writer(bytes);
        [self.opcode(), size as u32].put(&mut out);
        self.put_fields(&mut out);
        out.0.fill(0);
        bytes
    }

    /// Decodes and checks the command at the front of `bytes`.
    pub fn decode(bytes: &[u8]) -> Result<Self, Invalid> {
        let header = bytes.first_chunk().ok_or(Invalid::Truncated)?;
        let size = Self::size_from_header(*header)?;
        let mut body = bytes.get(..size).ok_or(Invalid::Truncated)?;
        let [opcode, _] = Field::get(&mut body)?;
        let command = Self::get_fields(opcode, &mut body)?;
        if body.iter().any(|&padding| padding != 0) {
            return Err(Invalid::Field);
        }
        command.check()?;
        Ok(command)
    }

    /// Whether a copy engine runs this. It runs all that needs no arithmetic.
    pub fn runs_on_copy_engine(&self) -> bool {
        match self {
            Self::Convert(c) => c.dst.ty == c.src.ty,
            _ => self.opcode() < 0x10,
        }
    }
}

/// The commands in `buffer` with their offsets, up to and including the first invalid one.
pub fn decode_all(buffer: &[u8]) -> impl Iterator<Item = (usize, Result<Command, Invalid>)> + '_ {
    let mut next = 0usize;
    core::iter::from_fn(move || {
        let offset = next;
        let command = Command::decode(buffer.get(offset..).filter(|rest| !rest.is_empty())?);
        next = command.map_or(buffer.len(), |command| {
            offset.saturating_add(command.size())
        });
        Some((offset, command))
    })
}
