// SPDX-License-Identifier: MIT

//! Keeps text that another process chose, such as its name, from being taken for anything else.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

use serde::Serialize;

fn is_printable(character: char) -> bool {
    character.escape_debug().len() <= 2
}

/// `value` as JSON that a terminal can show. JSON itself escapes only ASCII's control characters.
pub fn json(value: &impl Serialize) -> serde_json::Result<String> {
    let mut text = String::new();
    for character in serde_json::to_string_pretty(value)?.chars() {
        if is_printable(character) {
            text.push(character);
            continue;
        }
        for unit in character.encode_utf16(&mut [0; 2]) {
            let _ = write!(text, "\\u{unit:04x}");
        }
    }
    Ok(text)
}

/// `text` with an escape for each character that a terminal would not show as it is.
pub fn line(text: &str) -> String {
    let show = |character: char| match is_printable(character) && !character.is_control() {
        true => character.to_string(),
        false => character.escape_debug().to_string(),
    };
    text.chars().map(show).collect()
}

/// `word` as a shell takes it back, in one line that a terminal can show.
pub fn shell_word(word: &OsStr) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || "%+,-./:=@_".contains(c);
    match word.to_str().filter(|text| line(text) == *text) {
        Some(text) if !text.is_empty() && text.chars().all(is_bare) => text.into(),
        Some(text) => format!("'{}'", text.replace('\'', r"'\''")),
        None => format!("$'{}'", word.as_bytes().escape_ascii()),
    }
}

/// The word by which the command line names one of an option's values.
pub fn choice_name(choice: &impl clap::ValueEnum) -> String {
    let value = choice.to_possible_value();
    value.map_or(String::new(), |value| value.get_name().into())
}

/// `text` as an XML element's content or an attribute's value. It must hold no control character.
pub fn xml(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('"', "&quot;");
    text.replace('<', "&lt;").replace('>', "&gt;")
}

#[test]
fn json_keeps_a_name_and_shows_no_control_character() {
    let name = "é\"\x1b\x7f\u{9b}\u{202e}\u{e0001}";
    let text = json(&name).unwrap();
    assert_eq!(text, r#""é\"\u001b\u007f\u009b\u202e\udb40\udc01""#);
    assert_eq!(serde_json::from_str::<String>(&text).unwrap(), name);
}

#[test]
fn a_shell_takes_each_word_back() {
    for word in [
        &b"a/b.c"[..],
        b"",
        b"it's $HOME \\ \"*\"",
        b"two\nlines \x1b[2J'",
        b"\xff1",
    ] {
        let quoted = shell_word(OsStr::from_bytes(word));
        assert!(!quoted.contains(char::is_control));
        let mut bash = std::process::Command::new("bash");
        let printed = bash.args(["-c", &format!("printf %s {quoted}")]).output();
        assert_eq!(printed.unwrap().stdout, word);
    }
}
