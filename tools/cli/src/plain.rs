// SPDX-License-Identifier: MIT

//! Keeps text that another process chose, such as its name, from being taken for anything else.

use std::fmt::Write;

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

/// `text` as the content of an XML element. It must hold no control character.
pub fn xml(text: &str) -> String {
    let text = text.replace('&', "&amp;");
    text.replace('<', "&lt;").replace('>', "&gt;")
}

#[test]
fn json_keeps_a_name_and_shows_no_control_character() {
    let name = "é\"\x1b\x7f\u{9b}\u{202e}\u{e0001}";
    let text = json(&name).unwrap();
    assert_eq!(text, r#""é\"\u001b\u007f\u009b\u202e\udb40\udc01""#);
    assert_eq!(serde_json::from_str::<String>(&text).unwrap(), name);
}
