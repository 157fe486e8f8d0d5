// SPDX-License-Identifier: MIT

//! Formats what a launch's `printf` calls left in its log.
//!
//! The log starts zeroed. Its first 8 bytes count the bytes taken, and records follow: 8 bytes of
//! the record's size, 8 of the format's address, and the arguments, each aligned to its own size.
//! Formats and strings are constants, so they lie among the module's variables.

use std::ffi::{CStr, CString};

use crate::Bundle;

/// The size of a log.
pub const LOG_BYTES: usize = 1 << 20;
/// Where its records start.
pub const LOG_HEADER: usize = 8;

/// Whether kernels of `bundle` may print, and so need a log.
pub fn is_used(bundle: &Bundle) -> bool {
    bundle.ptx().contains("%envreg7")
}

/// A module's variables.
#[derive(Clone, Copy, Debug)]
pub struct Variables<'a> {
    /// Their device address.
    pub address: u64,
    /// Their contents.
    pub bytes: &'a [u8],
}

impl Variables<'_> {
    fn string(&self, address: u64) -> Option<&CStr> {
        let offset = address.checked_sub(self.address)?.try_into().ok()?;
        CStr::from_bytes_until_nul(self.bytes.get(offset..)?).ok()
    }
}

/// One `%` of a format.
struct Conversion<'a> {
    /// The flags, the width and the precision.
    style: &'a str,
    /// The elements of a vector, or zero for a scalar.
    lanes: usize,
    /// The bytes that the length modifier names.
    length: Option<usize>,
    kind: u8,
}

/// Takes the bytes at the start of `text` that are among `set`.
fn take<'a>(text: &mut &'a [u8], set: &[u8]) -> &'a str {
    let count = text.iter().take_while(|byte| set.contains(byte)).count();
    let taken;
    (taken, *text) = text.split_at(count);
    std::str::from_utf8(taken).unwrap_or_default()
}

impl<'a> Conversion<'a> {
    /// Takes what follows a `%`.
    fn parse(text: &mut &'a [u8]) -> Option<Self> {
        let style = take(text, b"-+ #.0123456789");
        let lanes = match take(text, b"v") {
            "" => 0,
            _ => take(text, b"0123456789").parse().ok()?,
        };
        let length = match take(text, b"hl") {
            "" => None,
            "hh" => Some(1),
            "h" => Some(2),
            "hl" => Some(4),
            "l" | "ll" => Some(8),
            _ => return None,
        };
        let kind = *text.split_off_first()?;
        let is_sane = matches!(lanes, 0 | 2 | 3 | 4 | 8 | 16)
            && style
                .split(['-', '+', ' ', '#', '.'])
                .all(|digits| digits.len() <= 4);
        is_sane.then_some(Self {
            style,
            lanes,
            length,
            kind,
        })
    }

    fn is_float(&self) -> bool {
        b"aefg".contains(&self.kind.to_ascii_lowercase())
    }

    /// The bytes of one element among the arguments, where scalars are promoted.
    fn element(&self) -> usize {
        match (self.lanes, self.length) {
            (0, Some(8)) => 8,
            (0, _) if self.is_float() || b"sp".contains(&self.kind) => 8,
            (0, _) | (_, None) => 4,
            (_, Some(length)) => length,
        }
    }

    /// One element, as C's `printf` gives it.
    fn print(&self, bits: u64, variables: Variables<'_>) -> Option<Vec<u8>> {
        let spare = 64 - 8 * self.length.unwrap_or(4) as u32;
        let format = |length: &str, kind: u8| {
            CString::new(format!("%{}{length}{}", self.style, char::from(kind))).ok()
        };
        macro_rules! print {
            ($format:expr, $value:expr) => {{
                let (format, value) = ($format?, $value);
                // SAFETY: The format has one conversion, which suits `value`, and no `*`. At most
                // `text.len()` bytes are written.
                let print = |text: &mut [u8]| unsafe {
                    libc::snprintf(text.as_mut_ptr().cast(), text.len(), format.as_ptr(), value)
                };
                let mut text = vec![0; usize::try_from(print(&mut [])).ok()? + 1];
                print(&mut text);
                text.pop();
                Some(text)
            }};
        }
        match self.kind {
            b'd' | b'i' => print!(format("ll", b'd'), (bits << spare) as i64 >> spare),
            b'o' | b'u' | b'x' | b'X' => print!(format("ll", self.kind), bits << spare >> spare),
            b'c' => print!(format("", b'c'), bits as i32),
            b'p' => print!(format("", b'p'), bits as *const u8),
            b's' => print!(format("", b's'), variables.string(bits)?.as_ptr()),
            _ if !self.is_float() => None,
            kind if self.element() == 8 => print!(format("", kind), f64::from_bits(bits)),
            kind => print!(format("", kind), f64::from(f32::from_bits(bits as u32))),
        }
    }
}

/// Appends one call's text to `out`, up to the first thing that makes no sense.
fn print_record(record: &[u8], variables: Variables<'_>, out: &mut Vec<u8>) -> Option<()> {
    let (format, arguments) = record.split_first_chunk()?;
    let mut format = variables.string(u64::from_le_bytes(*format))?.to_bytes();
    let mut at = 0usize;
    while let Some(&byte) = format.split_off_first() {
        if byte != b'%' {
            out.push(byte);
            continue;
        }
        let conversion = Conversion::parse(&mut format)?;
        if conversion.kind == b'%' {
            out.push(b'%');
            continue;
        }
        let (element, lanes) = (conversion.element(), conversion.lanes.max(1));
        let size = element * lanes.next_power_of_two();
        at = at.next_multiple_of(size) + size;
        let elements = arguments.get(at - size..at)?.chunks(element).take(lanes);
        for (index, bytes) in elements.enumerate() {
            let mut bits = [0; 8];
            bits[..element].copy_from_slice(bytes);
            out.extend((index > 0).then_some(b','));
            out.extend(conversion.print(u64::from_le_bytes(bits), variables)?);
        }
    }
    Some(())
}

/// The text of `records`, which is a log from [`LOG_HEADER`] on.
pub fn format(mut records: &[u8], variables: Variables<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    while let Some((size, _)) = records.split_first_chunk() {
        let size = usize::from_le_bytes(*size);
        let Some(record) = records.split_off(..size).and_then(|record| record.get(8..)) else {
            break;
        };
        print_record(record, variables, &mut out);
    }
    out
}
