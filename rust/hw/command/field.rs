// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a command's fields become bytes and text. The macros here derive the encoder, the decoder
//! and the printer from one declaration: fields are little-endian, in order, with no padding.

use super::Invalid;
use core::fmt::{self, Formatter};

/// The part of a buffer that is still to be encoded into.
pub struct Writer<'a>(pub(super) &'a mut [u8]);

/// A part of a command.
pub trait Field: Sized {
    /// Encoded size in bytes.
    const SIZE: usize;
    /// Encodes into the front of `out`, and advances it.
    fn put(&self, out: &mut Writer<'_>);
    /// Decodes from the front of `bytes`, and advances it.
    fn get(bytes: &mut &[u8]) -> Result<Self, Invalid>;
    /// Prints the value.
    fn print(&self, f: &mut Formatter<'_>) -> fmt::Result;
    /// Whether the printer leaves the field out.
    fn is_quiet(&self) -> bool {
        false
    }
}

macro_rules! integers {
    ($($ty:ty: $format:literal),*) => {$(
        impl Field for $ty {
            const SIZE: usize = size_of::<$ty>();

            fn put(&self, out: &mut Writer<'_>) {
                if let Some((head, rest)) = core::mem::take(&mut out.0).split_first_chunk_mut() {
                    *head = self.to_le_bytes();
                    out.0 = rest;
                }
            }

            fn get(bytes: &mut &[u8]) -> Result<Self, Invalid> {
                let (head, rest) = bytes.split_first_chunk().ok_or(Invalid::Truncated)?;
                *bytes = rest;
                Ok(<$ty>::from_le_bytes(*head))
            }

            fn print(&self, f: &mut Formatter<'_>) -> fmt::Result {
                write!(f, $format, self)
            }
        }
    )*};
}
integers!(u32: "{}", i32: "{}", u64: "{:#x}");

impl Field for bool {
    const SIZE: usize = 4;

    fn put(&self, out: &mut Writer<'_>) {
        u32::from(*self).put(out);
    }

    fn get(bytes: &mut &[u8]) -> Result<Self, Invalid> {
        match u32::get(bytes)? {
            0 => Ok(false),
            1 => Ok(true),
            _ => Err(Invalid::Field),
        }
    }

    fn print(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }

    fn is_quiet(&self) -> bool {
        !self
    }
}

impl<T: Field + Copy + Default, const N: usize> Field for [T; N] {
    const SIZE: usize = N * T::SIZE;

    fn put(&self, out: &mut Writer<'_>) {
        self.iter().for_each(|item| item.put(out));
    }

    fn get(bytes: &mut &[u8]) -> Result<Self, Invalid> {
        let mut items = [T::default(); N];
        for item in &mut items {
            *item = T::get(bytes)?;
        }
        Ok(items)
    }

    fn print(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (i, item) in self.iter().enumerate() {
            f.write_str(if i == 0 { "[" } else { "," })?;
            item.print(f)?;
        }
        f.write_str("]")
    }
}

/// An `f32` held as its bits, so that soft-float code can carry it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Float(pub u32);

impl From<f32> for Float {
    fn from(value: f32) -> Self {
        Self(value.to_bits())
    }
}

impl Field for Float {
    const SIZE: usize = 4;

    fn put(&self, out: &mut Writer<'_>) {
        self.0.put(out);
    }

    fn get(bytes: &mut &[u8]) -> Result<Self, Invalid> {
        u32::get(bytes).map(Self)
    }

    fn print(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // The kernel's `core` cannot format floats.
        #[cfg(MODULE)]
        return write!(f, "{:#x}", self.0);
        #[cfg(not(MODULE))]
        return write!(f, "{:?}", f32::from_bits(self.0));
    }

    fn is_quiet(&self) -> bool {
        self.0 == 0
    }
}

/// Declares enums that are encoded as a `u32`. The first variant is the default.
macro_rules! choices {
    ($(
        $(#[$meta:meta])*
        $name:ident { $($(#[$doc:meta])* $variant:ident = $code:literal,)* }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u32)]
        pub enum $name { $($(#[$doc])* $variant = $code,)* }

        impl $name {
            /// Every value.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];
        }

        impl Default for $name {
            fn default() -> Self {
                #[expect(clippy::indexing_slicing, reason = "only the compiler runs it")]
                const FIRST: $name = $name::ALL[0];
                FIRST
            }
        }

        impl $crate::command::Field for $name {
            const SIZE: usize = 4;

            fn put(&self, out: &mut $crate::command::Writer<'_>) {
                (*self as u32).put(out);
            }

            fn get(bytes: &mut &[u8]) -> Result<Self, $crate::command::Invalid> {
                match u32::get(bytes)? {
                    $($code => Ok(Self::$variant),)*
                    _ => Err($crate::command::Invalid::Field),
                }
            }

            fn print(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                write!(f, "{self:?}")
            }
        }
    )*};
}
pub(crate) use choices;

/// Declares structs that are encoded field by field.
macro_rules! records {
    ($(
        $(#[$meta:meta])*
        $name:ident { $($(#[$doc:meta])* $field:ident: $ty:ty,)* }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name { $($(#[$doc])* pub $field: $ty,)* }

        // A record may have no fields.
        #[allow(unused_variables)]
        impl $crate::command::Field for $name {
            const SIZE: usize = 0 $(+ <$ty as $crate::command::Field>::SIZE)*;

            fn put(&self, out: &mut $crate::command::Writer<'_>) {
                $($crate::command::Field::put(&self.$field, out);)*
            }

            fn get(bytes: &mut &[u8]) -> Result<Self, $crate::command::Invalid> {
                Ok(Self { $($field: $crate::command::Field::get(bytes)?,)* })
            }

            fn print(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.write_str("{")?;
                $(if !$crate::command::Field::is_quiet(&self.$field) {
                    f.write_str(concat!(" ", stringify!($field), "="))?;
                    $crate::command::Field::print(&self.$field, f)?;
                })*
                f.write_str(" }")
            }
        }
    )*};
}
pub(crate) use records;
