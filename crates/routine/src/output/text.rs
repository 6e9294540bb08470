//! Keeps the target's text from acting on a terminal.

/// Whether a character moves the cursor, starts a command, or reorders what follows it.
fn acts(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn spelt(bytes: &[u8], kept: &[char]) -> String {
    let (mut text, in_hex) = (String::with_capacity(bytes.len()), |byte: u8| format!("\\x{byte:02x}"));
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            match letter {
                _ if !acts(letter) || kept.contains(&letter) => text.push(letter),
                _ if letter.is_control() => text.extend(letter.to_string().bytes().map(in_hex)),
                _ => text.extend(letter.escape_unicode()),
            }
        }
        text.extend(chunk.invalid().iter().copied().map(in_hex));
    }
    text
}

/// The target's bytes as text, which keeps its lines and tabs.
pub(super) fn harmless(bytes: &[u8]) -> String {
    spelt(bytes, &['\n', '\t'])
}

/// A name or a path, which must stay on its line.
pub fn one_line(text: &str) -> String {
    spelt(text.as_bytes(), &[])
}

pub(super) fn escaped(bytes: &[u8]) -> String {
    bytes
        .iter()
        .map(|&byte| if (32..127).contains(&byte) { char::from(byte).into() } else { format!("\\x{byte:02x}") })
        .collect()
}

/// JSON itself escapes only the first 32 characters. These escapes read back as the same text.
pub(super) fn harmless_json(json: &serde_json::Value) -> String {
    let mut text = String::new();
    for letter in json.to_string().chars() {
        if acts(letter) { text += &format!("\\u{:04x}", u32::from(letter)) } else { text.push(letter) }
    }
    text
}

pub(super) fn quoted(text: &str) -> String {
    harmless_json(&text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\x1b\n\x7f\u{9b}\u{202e}\u{2066}";

    #[test]
    fn what_acts_is_spelt_out() {
        assert_eq!(harmless(HOSTILE.as_bytes()), "é\\x1b\n\\x7f\\xc2\\x9b\\u{202e}\\u{2066}");
        assert_eq!(one_line("a\n\tb"), r"a\x0a\x09b");
    }

    #[test]
    fn json_is_harmless_and_loses_nothing() {
        assert_eq!(quoted(HOSTILE), r#""é\u001b\n\u007f\u009b\u202e\u2066""#);
        assert_eq!(serde_json::from_str::<String>(&quoted(HOSTILE)).unwrap(), HOSTILE);
    }
}
