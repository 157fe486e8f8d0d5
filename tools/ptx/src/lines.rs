// SPDX-License-Identifier: MIT

//! Source lines: where each instruction came from, and what that line says.
//!
//! PTX gives the line in a `.loc` directive, and the file's name in a `.file` directive. With
//! [`LINE_OPTIONS`], clang also puts the file's text there, so a bundle needs no other file.

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// The options that make clang write lines and source text. They do not change the code.
///
/// Code that is inlined from a function without lines gets the line of the call. That is how a
/// fault in a built-in function names the user's line.
pub const LINE_OPTIONS: [&str; 7] = [
    "-Xclang",
    "-debug-info-kind=line-directives-only",
    "-Xclang",
    "-dwarf-version=5",
    "-Xclang",
    "-gembed-source",
    "-fdebug-compilation-dir=.",
];

/// The name under which the PTX's own lines are reported.
const PTX_NAME: &str = "<ptx>";

/// A line of a module's source. [`Bundle::source_line`](crate::Bundle::source_line) describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Place {
    /// The number of a `.file` directive, or `None` for the PTX itself.
    pub file: Option<u32>,
    /// Counted from 1.
    pub line: u32,
}

impl Place {
    /// The place of an instruction that the compiler added for its own needs.
    pub const NONE: Self = Self::in_ptx(0);

    pub(crate) const fn in_ptx(line: u32) -> Self {
        Self { file: None, line }
    }
}

/// A line of source, for people to read. It prints as `file:line`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SourceLine {
    /// The file's name as the compiler was given it, or `<ptx>` for PTX that has no `.loc`.
    pub file: String,
    /// Counted from 1.
    pub line: u32,
    /// What the line says, without the space around it. Empty if the module does not have the text.
    pub text: String,
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// Follows the `.loc` directives of one function.
#[derive(Clone, Default)]
pub(crate) struct Locations {
    current: Option<Place>,
    /// The place that was chosen for each file, line and column that was inlined.
    inlined: HashMap<[u32; 3], Place>,
}

impl Locations {
    /// Takes the operands of a `.loc`. One that is malformed or has line 0 changes nothing.
    pub fn follow(&mut self, operands: &str) {
        let position = |text: &str| -> Option<[u32; 3]> {
            let mut numbers = text
                .split([' ', '\t', ',', '\r', '\n'])
                .flat_map(str::parse);
            Some([
                numbers.next()?,
                numbers.next()?,
                numbers.next().unwrap_or(0),
            ])
        };
        let place = |[file, line, _]: [u32; 3]| Place {
            file: Some(file),
            line,
        };
        let Some(own) = position(operands).filter(|own| own[1] != 0) else {
            return;
        };
        let mut chosen = place(own);
        if let Some(call) = operands.split("inlined_at").nth(1).and_then(position) {
            // A function of another file is a library's, and its caller is of more interest.
            let call = self.inlined.get(&call).copied().unwrap_or(place(call));
            if call.file != chosen.file {
                chosen = call;
            }
            self.inlined.insert(own, chosen);
        }
        self.current = Some(chosen);
    }

    /// The place of an instruction on this line of the PTX.
    pub fn place(&self, line: u32) -> Place {
        self.current.unwrap_or(Place::in_ptx(line))
    }
}

/// Whether LLVM made this label for the debugging sections. Nothing branches to such a label.
pub(crate) fn is_debug_label(name: &str) -> bool {
    name.starts_with("$L__tmp") || name.starts_with("$L__func_")
}

/// The string that `text` starts with, with C's escapes undone, and what follows it.
fn unquote(text: &str) -> Option<(String, &str)> {
    let text = text.trim_start().strip_prefix('"')?;
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    loop {
        let (byte, length) = match *rest {
            [b'"', ..] => break,
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, 4)
            }
            [b'\\', b'b', ..] => (0x08, 2),
            [b'\\', b'f', ..] => (0x0c, 2),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', other, ..] => (other, 2),
            [byte, ..] => (byte, 1),
            [] => return None,
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    let after = &text[text.len() - rest.len() + 1..];
    Some((String::from_utf8_lossy(&bytes).into(), after))
}

/// The name and the text that the `.file` directive with this number gives.
fn file(ptx: &str, number: u32) -> Option<(String, String)> {
    let (mut name, mut rest) = ptx.lines().find_map(|line| {
        let operands = line.trim_start().strip_prefix(".file")?.trim_start();
        let (found, rest) = operands.split_once(char::is_whitespace)?;
        (found.parse() == Ok(number)).then(|| unquote(rest))?
    })?;
    // A folder may come first, as a string of its own.
    if let Some((within, after)) = unquote(rest) {
        (name, rest) = (
            std::path::Path::new(&name)
                .join(within)
                .display()
                .to_string(),
            after,
        );
    }
    let text = rest.split_once("source").and_then(|(_, it)| unquote(it));
    let name = name.trim_start_matches("./").into();
    Some((name, text.map(|(text, _)| text).unwrap_or_default()))
}

/// Gives each `.file` of `ptx` that has no text the one that `read` finds for its name. clang 19
/// leaves the text out if the file's first function starts in a macro.
pub(crate) fn complete_ptx(ptx: &str, read: impl Fn(&str) -> Option<Vec<u8>>) -> String {
    let complete = |line: &str| {
        let operands = line.trim_start().strip_prefix(".file")?;
        let (name, rest) = unquote(&operands[operands.find('"')?..])?;
        rest.trim().is_empty().then_some(())?;
        let text = quote(&read(&name)?, |byte| format!("\\{byte:03o}"));
        Some(format!("{} source {text}\n", line.trim_end()))
    };
    let lines = ptx.split_inclusive('\n');
    lines
        .map(|line| complete(line).unwrap_or_else(|| line.into()))
        .collect()
}

/// Does for LLVM's IR what [`complete_ptx`] does for PTX.
pub(crate) fn complete_ir(code: &str, read: impl Fn(&str) -> Option<Vec<u8>>) -> String {
    let complete = |line: &str| {
        let (_, fields) = line
            .strip_prefix('!')?
            .split_once(" = !DIFile(filename: \"")?;
        let (name, rest) = fields.split_once('"')?;
        (!rest.contains(", source: \"")).then_some(())?;
        let text = quote(&read(name)?, |byte| format!("\\{byte:02X}"));
        Some(format!(
            "{}, source: {text})\n",
            line.trim_end().strip_suffix(')')?
        ))
    };
    let lines = code.split_inclusive('\n');
    lines
        .map(|line| complete(line).unwrap_or_else(|| line.into()))
        .collect()
}

/// `text` in quotes, with `escape` for each byte that cannot stand for itself.
fn quote(text: &[u8], escape: impl Fn(u8) -> String) -> String {
    let mut quoted = String::from('"');
    for &byte in text {
        match byte {
            b' '..=b'~' if !b"\"\\".contains(&byte) => quoted.push(byte.into()),
            _ => quoted += &escape(byte),
        }
    }
    quoted + "\""
}

/// Whether `text` has a `#line` directive, after which a line's number no longer finds its text.
fn is_renumbered(text: &str) -> bool {
    let directives = text
        .lines()
        .filter_map(|line| line.trim_start().strip_prefix('#'));
    directives
        .map(str::trim_start)
        .any(|it| it.starts_with("line") || it.starts_with(|c: char| c.is_ascii_digit()))
}

/// Describes a place of the module `ptx`.
pub(crate) fn describe(ptx: &str, place: Place) -> Option<SourceLine> {
    let index = place.line.checked_sub(1)? as usize;
    let line_of = |text: &str| {
        let line = text.trim_start_matches('\u{feff}').lines().nth(index);
        line.unwrap_or_default().trim().to_owned()
    };
    let (file, text) = match place.file.map(|number| file(ptx, number)) {
        None => (PTX_NAME.into(), line_of(ptx)),
        Some(Some((name, text))) if is_renumbered(&text) => (name, String::new()),
        Some(Some((name, text))) => (name, line_of(&text)),
        Some(None) => return None,
    };
    Some(SourceLine {
        file,
        line: place.line,
        text,
    })
}
