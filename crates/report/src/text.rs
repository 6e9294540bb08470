//! How figures and the target's own text are shown.

use std::borrow::Cow;
use std::fmt::{self, Display};

/// The target's text with its control characters spelled out, so that it cannot move the cursor, set the title or
/// reorder what follows.
pub fn escape(text: &str) -> Cow<'_, str> {
    let acts = |character: char| {
        character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(acts) {
        return text.into();
    }
    let spell = |character: char| match character {
        '\t' | '\n' | '\r' => character.escape_default().to_string(),
        '\0'..='\x7f' if acts(character) => format!("\\x{:02x}", u32::from(character)),
        _ if acts(character) => character.escape_unicode().to_string(),
        _ => character.to_string(),
    };
    text.chars().map(spell).collect::<String>().into()
}

/// One of informer's own messages, which keeps its indented second line but may quote the target.
pub fn escape_message(message: &str) -> String {
    message.split("\n  ").map(escape).collect::<Vec<_>>().join("\n  ")
}

/// At most `width` characters, ending in an ellipsis if some were cut.
pub fn shortened(text: &str, width: usize) -> Cow<'_, str> {
    match text.char_indices().nth(width) {
        Some(_) => text.chars().take(width.saturating_sub(1)).chain(['…']).collect::<String>().into(),
        None => text.into(),
    }
}

/// Words as a shell would take them, escaped and at most `width` characters long.
pub fn command_line<'a>(words: impl IntoIterator<Item = &'a str>, width: usize) -> String {
    let quote = |word: &str| {
        let word = shortened(word, width.saturating_add(1));
        let is_plain = !word.is_empty()
            && word.chars().all(|character| character.is_alphanumeric() || "_-+=%@:,./".contains(character));
        if is_plain { word.into_owned() } else { format!("'{}'", escape(&word).replace('\'', r"'\''")) }
    };
    shortened(&words.into_iter().take(width).map(quote).collect::<Vec<_>>().join(" "), width).into_owned()
}

/// Three significant digits and a unit.
fn scaled(value: u64, units: [&str; 4]) -> String {
    let power = (1..units.len()).take_while(|&power| value as f64 >= 0.9995 * 1000f64.powi(power as i32)).count();
    let figure = value as f64 / 1000f64.powi(power as i32);
    let decimals = if power == 0 { 0 } else { usize::from(figure < 9.995) + usize::from(figure < 99.95) };
    format!("{figure:.decimals$} {}", units[power])
}

pub fn duration(nanoseconds: u64) -> String {
    scaled(nanoseconds, ["ns", "µs", "ms", "s"])
}

pub fn size(bytes: u64) -> String {
    scaled(bytes, ["B", "kB", "MB", "GB"])
}

/// With commas between the thousands.
pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// A count and its noun.
pub fn counted(number: u64, noun: &str) -> String {
    let ending = if number == 1 {
        ""
    } else if noun.ends_with('s') {
        "es"
    } else {
        "s"
    };
    format!("{} {noun}{ending}", count(number))
}

/// Deeper frames show their depth as a number, or the output of a recursion would grow with its square.
pub(crate) const DEEPEST_INDENT: usize = 48;

pub(crate) fn indentation(depth: usize) -> impl Display {
    fmt::from_fn(move |formatter| {
        write!(formatter, "{:1$}", "", 2 * depth.min(DEEPEST_INDENT))?;
        if depth > DEEPEST_INDENT { write!(formatter, "[{depth}] ") } else { Ok(()) }
    })
}

#[derive(Clone, Copy, Default)]
pub struct Palette {
    pub colour: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Ink {
    Heading = 1,
    Faint = 2,
    Alarm = 31,
    Output = 32,
    Errors = 33,
}

impl Palette {
    pub(crate) fn paint(self, ink: Ink, text: impl Display) -> impl Display {
        fmt::from_fn(move |formatter| match self.colour {
            true => write!(formatter, "\x1b[{}m{text}\x1b[0m", ink as u8),
            false => text.fmt(formatter),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits_across_units() {
        let shown = [0, 999, 1000, 9_996, 99_949, 999_499, 999_500, 61_000_000_000, 7_200_000_000_000].map(duration);
        assert_eq!(shown, ["0 ns", "999 ns", "1.00 µs", "10.0 µs", "99.9 µs", "999 µs", "1.00 ms", "61.0 s", "7200 s"]);
        assert_eq!([counted(1, "process"), counted(1_002_003, "process")], ["1 process", "1,002,003 processes"]);
    }

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(escape("é\x1b[2J\r\n\u{9b}\u{202e}\x7f"), r"é\x1b[2J\r\n\u{9b}\u{202e}\x7f");
        assert_eq!(command_line(["sh", "-c", "it's\n", ""], 80), r"sh -c 'it'\''s\n' ''");
    }
}
