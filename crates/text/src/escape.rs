//! Keeps the target's text from acting on a terminal.
//!
//! [`acts`] alone decides what is escaped. The spelling depends on the reader: tables and messages have Rust's, and
//! what `probe` prints has bpftrace's, in which each byte is `\xNN`.

use std::borrow::Cow;
use std::fmt::{self, Write};

/// Whether a character moves the cursor, starts a command, or reorders what follows it.
fn acts(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn replace(text: &str, is_escaped: impl Fn(char) -> bool, spell: fn(&mut String, char) -> fmt::Result) -> Cow<'_, str> {
    if !text.contains(&is_escaped) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_escaped(character) { _ = spell(&mut escaped, character) } else { escaped.push(character) }
    }
    escaped.into()
}

fn bytes_in_hex(out: &mut String, bytes: &[u8]) -> fmt::Result {
    bytes.iter().try_for_each(|byte| write!(out, "\\x{byte:02x}"))
}

fn as_in_rust(out: &mut String, character: char) -> fmt::Result {
    match character {
        '\t' | '\n' | '\r' | '\u{80}'.. => write!(out, "{}", character.escape_default()),
        _ => bytes_in_hex(out, &[character as u8]),
    }
}

fn as_in_bpftrace(out: &mut String, character: char) -> fmt::Result {
    match character.is_control() {
        true => bytes_in_hex(out, character.encode_utf8(&mut [0; 4]).as_bytes()),
        false => as_in_rust(out, character),
    }
}

/// The target's text on one line, for a table or a message.
pub fn escape(text: &str) -> Cow<'_, str> {
    replace(text, acts, as_in_rust)
}

/// One of informer's own messages, which keeps its indented second line but may quote the target.
pub fn escape_message(message: &str) -> String {
    message.split("\n  ").map(escape).collect::<Vec<_>>().join("\n  ")
}

/// Serialized JSON, which itself escapes only the first 32 characters. The result reads back as the same value.
pub fn escape_json(json: &str) -> Cow<'_, str> {
    replace(json, acts, |out, character| write!(out, "\\u{:04x}", u32::from(character)))
}

/// Makes text of the target's bytes: valid UTF-8 stays, and every other byte is `\xNN`. It is yet to be escaped.
pub fn escape_invalid(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        _ = bytes_in_hex(&mut text, chunk.invalid());
    }
    text
}

/// The same for a path or an argument.
pub fn os_text(name: impl AsRef<std::ffi::OsStr>) -> String {
    escape_invalid(name.as_ref().as_encoded_bytes())
}

/// A name or a path that `probe` prints, which must stay on its line.
pub fn hex_escape(text: &str) -> String {
    replace(text, acts, as_in_bpftrace).into_owned()
}

/// A string that `probe` prints, which keeps its lines and tabs.
pub fn hex_escape_lines(bytes: &[u8]) -> String {
    let is_escaped = |character| acts(character) && !matches!(character, '\n' | '\t');
    replace(&escape_invalid(bytes), is_escaped, as_in_bpftrace).into_owned()
}

/// A buffer that `probe` prints, in which only printable ASCII stands for itself.
pub fn hex_escape_buffer(bytes: &[u8]) -> String {
    let spell = |out: &mut String, character: char| bytes_in_hex(out, character.encode_utf8(&mut [0; 4]).as_bytes());
    replace(&escape_invalid(bytes), |character| !matches!(character, ' '..='~'), spell).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\x1b\n\x7f\u{9b}\u{202e}\u{2066}";

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(escape("é\x1b[2J\r\n\u{9b}\u{202e}\u{200f}\x7f"), r"é\x1b[2J\r\n\u{9b}\u{202e}\u{200f}\x7f");
    }

    #[test]
    fn probe_spells_them_as_bytes() {
        assert_eq!(hex_escape_lines(HOSTILE.as_bytes()), "é\\x1b\n\\x7f\\xc2\\x9b\\u{202e}\\u{2066}");
        assert_eq!(hex_escape("a\n\tb"), r"a\x0a\x09b");
        assert_eq!(hex_escape_buffer(b"a \xc3\xa9\xff\n"), r"a \xc3\xa9\xff\x0a");
    }

    #[test]
    fn json_is_escaped_and_loses_nothing() {
        let json = serde_json::to_string(HOSTILE).unwrap();
        assert_eq!(escape_json(&json), r#""é\u001b\n\u007f\u009b\u202e\u2066""#);
        assert_eq!(serde_json::from_str::<String>(&escape_json(&json)).unwrap(), HOSTILE);
    }
}
