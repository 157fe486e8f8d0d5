// SPDX-License-Identifier: MIT

//! One line of ftrace's text, as `rust/trace/events.h` prints it.

use std::str::FromStr;

pub struct Event<'a> {
    /// In nanoseconds.
    pub time: u64,
    /// Without `vnpu_`.
    pub name: &'a str,
    pub device: &'a str,
    fields: &'a str,
}

impl<'a> Event<'a> {
    pub fn text(&self, key: &str) -> Option<&'a str> {
        let mut fields = self.fields.split(' ');
        fields.find_map(|field| field.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Option<T> {
        self.text(key)?.parse().ok()
    }

    /// The process's name, with escapes for all that is not printable.
    pub fn process(&self) -> Option<String> {
        let digits = self.text("name")?.as_bytes().chunks(2);
        let bytes =
            digits.map_while(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
        let bytes: Vec<_> = bytes.take_while(|&byte| byte != 0).collect();
        Some(String::from_utf8_lossy(&bytes).escape_debug().to_string())
    }
}

/// A line starts with a task's name, which may hold anything, so it is taken apart from its end.
/// A name is too short to hold a whole event.
pub fn parse(line: &str) -> Option<Event<'_>> {
    let (start, rest) = line.rsplit_once(": vnpu_")?;
    let (name, fields) = rest.split_once(": ")?;
    let (seconds, fraction) = start.rsplit(' ').next()?.split_once('.')?;
    let nanoseconds: u32 = format!("{fraction:0<9}").parse().ok()?;
    let seconds: u32 = seconds.parse().ok()?;
    let (device, fields) = fields.trim().strip_prefix("dev=")?.split_once(' ')?;
    // A file of events may come from anywhere, and its words end up in pictures.
    let is_plain = rest.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    is_plain.then(|| Event {
        time: u64::from(seconds) * 1_000_000_000 + u64::from(nanoseconds),
        name,
        device,
        fields,
    })
}
