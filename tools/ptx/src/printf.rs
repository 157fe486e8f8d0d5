// SPDX-License-Identifier: MIT

//! Formats what `printf` and `assert` left in a log.
//!
//! A log starts zeroed, and any number of launches may append to it. It has two areas of records,
//! so that a failed assertion finds room however much has been printed. Its first two words count
//! the bytes that have been asked of each.
//!
//! A record starts with a word of its size, a word of its kind, and 8 more bytes. The arguments
//! follow, each aligned to its own size.
//!
//! * In OpenCL C the kind is 0, and the 8 bytes are the format's address. Formats and strings are
//!   constants, so they lie among the module's variables.
//! * In CUDA the 8 bytes are the size of the arguments. Strings may be anywhere, so copies of the
//!   format and of each one follow. The kind is stored last, to tell that the record is whole.

use std::ffi::{CStr, CString};

use half::f16;

use crate::Bundle;

/// The size of a log.
pub const LOG_BYTES: usize = 1 << 20;
/// The size of its counts. While they are zero, so is the rest.
pub const LOG_HEADER: usize = 8;

const RECORD_HEADER: usize = 16;
const ASSERTION_ROOM: usize = 128 << 10;
const ASSERTIONS_START: usize = LOG_BYTES - ASSERTION_ROOM;
/// Zeros are left between the areas. OpenCL C has no assertions, and uses both for printing.
const PRINT_ROOM: usize = ASSERTIONS_START - LOG_HEADER - RECORD_HEADER;
const KIND_OPENCL: usize = 0;
const KIND_PRINT: usize = 1;
const KIND_ASSERTION: usize = 2;

/// What the device's side, `lower/library.ptx`, has to know of the layout.
pub(crate) const CONSTANTS: [(&str, usize); 8] = [
    ("LOG_BYTES", LOG_BYTES),
    ("LOG_HEADER", LOG_HEADER),
    ("RECORD_HEADER", RECORD_HEADER),
    ("PRINT_ROOM", PRINT_ROOM),
    ("ASSERTION_ROOM", ASSERTION_ROOM),
    ("ASSERTIONS_START", ASSERTIONS_START),
    ("KIND_PRINT", KIND_PRINT),
    ("KIND_ASSERTION", KIND_ASSERTION),
];

/// Whether kernels of `bundle`, which is from OpenCL C, may print and so need a log.
pub fn is_used(bundle: &Bundle) -> bool {
    bundle.ptx().contains("%envreg7")
}

/// What a log holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    /// What was printed.
    pub text: Vec<u8>,
    /// A line for each thread in which an assertion failed, with no newline.
    pub assertions: Vec<String>,
    /// Whether the log was full, so that later calls of `printf` are missing.
    pub is_cut_short: bool,
}

/// A module's variables, which only the records of OpenCL C refer to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Variables<'a> {
    /// Their device address.
    pub address: u64,
    /// Their contents.
    pub bytes: &'a [u8],
}

impl<'a> Variables<'a> {
    fn string(&self, address: u64) -> Option<&'a CStr> {
        let offset = address.checked_sub(self.address)?.try_into().ok()?;
        CStr::from_bytes_until_nul(self.bytes.get(offset..)?).ok()
    }
}

/// The arguments of one call.
struct Arguments<'a> {
    bytes: &'a [u8],
    /// The end of those that have been taken.
    at: usize,
    /// The copies of strings that have not been taken, if the record has such.
    copies: Option<&'a [u8]>,
    variables: Variables<'a>,
}

impl<'a> Arguments<'a> {
    fn next(&mut self, size: usize) -> Option<&'a [u8]> {
        self.at = self.at.next_multiple_of(size) + size;
        self.bytes.get(self.at - size..self.at)
    }

    /// The next string, which was at `address`.
    fn string(&mut self, address: u64) -> Option<&'a CStr> {
        match &mut self.copies {
            _ if address == 0 => Some(c"(null)"),
            Some(copies) => {
                let string = CStr::from_bytes_until_nul(copies).ok()?;
                copies.split_off(..=string.count_bytes())?;
                Some(string)
            }
            None => self.variables.string(address),
        }
    }
}

/// A little-endian number of at most 8 bytes.
fn number(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rev()
        .fold(0, |high, &byte| high << 8 | u64::from(byte))
}

/// One `%` of a format.
struct Conversion {
    /// The flags, the width and the precision.
    style: String,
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

impl Conversion {
    /// Takes what follows a `%`, and the argument for each `*` in it.
    fn parse(text: &mut &[u8], arguments: &mut Arguments<'_>) -> Option<Self> {
        let mut style = String::new();
        for c in take(text, b"-+ #.*0123456789").chars() {
            if c != '*' {
                style.push(c);
                continue;
            }
            match number(arguments.next(4)?) as i32 {
                // A negative precision counts as none.
                ..0 if style.ends_with('.') => _ = style.pop(),
                count => style += &count.to_string(),
            }
        }
        let lanes = match take(text, b"v") {
            "" => 0,
            _ => take(text, b"0123456789").parse().ok()?,
        };
        let length = match take(text, b"hljztL") {
            "" => None,
            "hh" => Some(1),
            "h" => Some(2),
            "hl" => Some(4),
            "l" | "ll" | "j" | "z" | "t" | "L" => Some(8),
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
    fn print(&self, bits: u64, arguments: &mut Arguments<'_>) -> Option<Vec<u8>> {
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
            b's' => print!(format("", b's'), arguments.string(bits)?.as_ptr()),
            kind if self.element() == 8 => print!(format("", kind), f64::from_bits(bits)),
            kind if self.element() == 2 => {
                print!(format("", kind), f16::from_bits(bits as u16).to_f64())
            }
            kind => print!(format("", kind), f64::from(f32::from_bits(bits as u32))),
        }
    }
}

/// Appends one call's text to `out`, up to the first thing that makes no sense.
fn print(format: &CStr, arguments: &mut Arguments<'_>, out: &mut Vec<u8>) -> Option<()> {
    let mut format = format.to_bytes();
    while let Some(&byte) = format.split_off_first() {
        if byte != b'%' {
            out.push(byte);
            continue;
        }
        let start = format;
        let conversion = Conversion::parse(&mut format, arguments)?;
        if conversion.kind == b'%' {
            out.push(b'%');
            continue;
        } else if !conversion.is_float() && !b"cdiopsuxX".contains(&conversion.kind) {
            // The C library, too, prints what is no conversion as it stands.
            out.push(b'%');
            out.extend(&start[..start.len() - format.len()]);
            continue;
        }
        let (element, lanes) = (conversion.element(), conversion.lanes.max(1));
        let elements = arguments.next(element * lanes.next_power_of_two())?;
        for (index, bytes) in elements.chunks(element).take(lanes).enumerate() {
            out.extend((index > 0).then_some(b','));
            out.extend(conversion.print(number(bytes), arguments)?);
        }
    }
    Some(())
}

impl Output {
    fn add(&mut self, record: &[u8], variables: Variables<'_>) -> Option<()> {
        let (header, rest) = record.split_at_checked(RECORD_HEADER)?;
        let (kind, detail) = (number(&header[4..8]) as usize, number(&header[8..]));
        let mut arguments = Arguments {
            bytes: rest,
            at: 0,
            copies: None,
            variables,
        };
        if kind == KIND_OPENCL {
            return print(variables.string(detail)?, &mut arguments, &mut self.text);
        }
        let (bytes, copies) = rest.split_at_checked(detail.try_into().ok()?)?;
        (arguments.bytes, arguments.copies) = (bytes, Some(copies));
        if kind == KIND_PRINT {
            return print(arguments.string(1)?, &mut arguments, &mut self.text);
        }
        let mut string = || Some(arguments.string(1)?.to_string_lossy());
        let (file, function, message) = (string()?, string()?, string()?);
        let words = Vec::from_iter(bytes.chunks(4).map(number));
        if let (KIND_ASSERTION, [line, a, b, c, x, y, z]) = (kind, &words[..]) {
            self.assertions.push(format!(
                "{file}:{line}: {function}: block: [{a},{b},{c}], thread: [{x},{y},{z}] \
                 Assertion `{message}` failed."
            ));
        }
        Some(())
    }

    /// Adds the records in `area`, and returns their size.
    fn add_all(&mut self, area: &[u8], variables: Variables<'_>) -> usize {
        let mut rest = area;
        while let Some(size @ 1..) = rest.get(..4).map(number) {
            let Some(record) = rest.split_off(..size as usize) else {
                break;
            };
            self.add(record, variables);
        }
        area.len() - rest.len()
    }
}

/// How many bytes from its start a log with this header has in use. The rest are still zero.
pub fn used_bytes(header: [u8; LOG_HEADER]) -> usize {
    match [&header[..4], &header[4..]].map(|count| number(count) as usize) {
        [0, 0] => 0,
        [printed, 0] => LOG_BYTES.min(LOG_HEADER + printed),
        _ => LOG_BYTES,
    }
}

/// Reads a log, or its first [`used_bytes`].
pub fn read(log: &[u8], variables: Variables<'_>) -> Output {
    let mut output = Output::default();
    if let Some((counts, records)) = log.split_at_checked(LOG_HEADER) {
        let found = output.add_all(records, variables);
        let asked = number(&counts[..4]) as usize;
        output.is_cut_short = asked > found && asked >= PRINT_ROOM;
        if number(&counts[4..]) != 0 {
            output.add_all(log.get(ASSERTIONS_START..).unwrap_or_default(), variables);
        }
    }
    output
}
