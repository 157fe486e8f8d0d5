// SPDX-License-Identifier: MIT

//! Cuts PTX text into tokens, and reads the smallest pieces of its grammar. `parse` has the rest.

use crate::lines::{is_debug_label, Locations};
use crate::syntax::{Operand, Space, Type};
use crate::Refusal;

pub type Result<T> = std::result::Result<T, Refusal>;

/// Bounds the parser's recursion, and with the depth of calls, that of lowering.
const MAX_NESTING: u32 = 12;

#[derive(Clone)]
pub struct Parser<'a> {
    rest: &'a str,
    /// The token to be taken next: a word, a string or one other character. Empty at the end.
    pub token: &'a str,
    pub line: u32,
    nesting: u32,
    pub locations: Locations,
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_$%.".contains(c)
}

/// The length of the word that `text` starts with. It includes qualifiers, as in `ld.L2::128B.u32`.
fn word_bytes(text: &str) -> usize {
    let mut rest = text.trim_start_matches(is_word);
    while let Some(qualifier) = rest.strip_prefix("::") {
        rest = qualifier.trim_start_matches(is_word);
    }
    text.len() - rest.len()
}

pub fn number(token: &str) -> Option<Operand<'static>> {
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let integer = |digits: &str, radix| {
        let value = u64::from_str_radix(digits.trim_end_matches('U'), radix).ok()?;
        Some(Operand::Integer(value as i64))
    };
    match token.split_at_checked(2) {
        Some(("0f" | "0F", bits)) => {
            Some(Operand::Single(f32::from_bits(hex(bits)?.try_into().ok()?)))
        }
        Some(("0d" | "0D", bits)) => Some(Operand::Double(f64::from_bits(hex(bits)?))),
        Some(("0x" | "0X", digits)) => integer(digits, 16),
        Some(("0b" | "0B", digits)) => integer(digits, 2),
        _ if token.contains('.') => token.parse().ok().map(Operand::Double),
        _ => integer(token, if token.starts_with('0') { 8 } else { 10 }),
    }
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut parser = Parser {
            // An editor may add the mark, and a C program may count the end of its string.
            rest: text.trim_start_matches('\u{feff}').trim_end_matches('\0'),
            token: "",
            line: 1,
            nesting: 0,
            locations: Locations::default(),
        };
        parser.next();
        parser
    }

    fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.line += taken.bytes().filter(|&byte| byte == b'\n').count() as u32;
        self.rest = rest;
        taken
    }

    /// Takes the opening of `skip` bytes and everything through `end`.
    fn advance_through(&mut self, skip: usize, end: &str) -> &'a str {
        let found = self.rest[skip..].find(end);
        self.advance(found.map_or(self.rest.len(), |at| skip + at + end.len()))
    }

    pub fn next(&mut self) -> &'a str {
        let token = loop {
            self.advance(self.rest.len() - self.rest.trim_start().len());
            match self.rest.chars().next() {
                Some('/') if self.rest.starts_with("//") => self.advance_through(2, "\n"),
                Some('/') if self.rest.starts_with("/*") => self.advance_through(2, "*/"),
                Some('"') => break self.advance_through(1, "\""),
                Some(c) if is_word(c) => {
                    match self.advance(word_bytes(self.rest)) {
                        // Debugging directives end with their line.
                        ".file" => self.advance_through(0, "\n"),
                        ".loc" => {
                            let operands = self.advance_through(0, "\n");
                            self.locations.follow(operands);
                            operands
                        }
                        // Such a label may be in the middle of a call. Elsewhere it would split
                        // a block, and so change the code.
                        word if is_debug_label(word) && self.rest.starts_with(':') => {
                            self.advance(1)
                        }
                        word => break word,
                    }
                }
                other => break self.advance(other.map_or(0, char::len_utf8)),
            };
        };
        std::mem::replace(&mut self.token, token)
    }

    pub fn refuse<T>(&self, reason: impl Into<String>) -> Result<T> {
        let name = match self.token {
            "" => "end of file",
            token => token,
        };
        Err(Refusal::new(self.line, name, reason))
    }

    pub fn take(&mut self, token: &str) -> bool {
        let found = self.token == token;
        if found {
            self.next();
        }
        found
    }

    /// Takes the token if `read` makes something of it.
    pub fn take_with<T>(&mut self, read: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        read(self.token).inspect(|_| {
            self.next();
        })
    }

    pub fn expect_with<T>(
        &mut self,
        what: &str,
        read: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<T> {
        match self.take_with(read) {
            Some(found) => Ok(found),
            None if self.token.starts_with('.') => self.refuse("not supported here"),
            None => self.refuse(format!("expected {what}")),
        }
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.take(token) {
            return Ok(());
        }
        self.expect_with(&format!("`{token}`"), |_| None)
    }

    pub fn name(&mut self) -> Result<&'a str> {
        let opens_name = |c: char| is_word(c) && c != '.' && !c.is_ascii_digit();
        self.expect_with("a name", |token| {
            token.starts_with(opens_name).then_some(token)
        })
    }

    pub fn count(&mut self) -> Result<u32> {
        self.expect_with("a count", |token| match number(token)? {
            Operand::Integer(n) => n.try_into().ok(),
            _ => None,
        })
    }

    pub fn ty(&mut self) -> Result<Type> {
        self.expect_with("a type", |token| Type::parse(token.strip_prefix('.')?))
    }

    pub fn space(&mut self) -> Option<Space> {
        self.take_with(|token| Space::parse(token.strip_prefix('.')?))
    }

    pub fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == MAX_NESTING {
            return self.refuse("nested too deeply");
        }
        self.nesting += 1;
        let result = inner(self);
        self.nesting -= 1;
        result
    }

    /// Items with commas between them, through the token `end`.
    pub fn list<T>(&mut self, end: &str, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.take(end) {
            if !items.is_empty() && !self.take(",") {
                return self.refuse(format!("expected `,` or `{end}`"));
            }
            items.push(self.nested(item)?);
        }
        Ok(items)
    }
}
