//! Splits text into tokens.

use routine::{Origin, Source};

use super::CInteger;
use crate::refusal::{Outcome, refuse};

/// The binary operators, from the loosest to the tightest.
pub(super) const LEVELS: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", "<=", ">", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Number(u64),
    Text(Vec<u8>),
    /// An identifier, or with its sigil a variable, a parameter or a map.
    Word(String),
    /// Such as `uprobe:/bin/sh:main`.
    Probe(String),
    Mark(&'static str),
    /// A line that starts with `#`, without that.
    Directive(String),
    End,
}

#[derive(Clone, Debug)]
pub(super) struct Token {
    pub kind: Kind,
    pub origin: Origin,
    /// It comes from a C header.
    pub is_c: bool,
    /// For a number: what its spelling makes it in C.
    pub c_type: CInteger,
}

impl Token {
    pub fn new(kind: Kind, origin: Origin) -> Self {
        Self { kind, origin, is_c: false, c_type: CInteger::INT }
    }
}

#[rustfmt::skip]
const MARKS: [&str; 47] = [
    "<<=", ">>=", "...", "->", "++", "--", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+=", "-=", "*=", "/=", "%=",
    "&=", "|=", "^=", "..", "+", "-", "*", "/", "%", "&", "|", "^", "~", "!", "<", ">", "=", "?", ":", ";", ",", ".",
    "(", ")", "[", "]", "{", "}",
];

/// Whether a file that the script names is another script, and not C.
pub(super) fn is_script(source: &Source) -> bool {
    source.name.ends_with(".bt")
}

fn is_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

fn length_while(text: &str, test: impl Fn(char) -> bool) -> usize {
    text.find(|letter| !test(letter)).unwrap_or(text.len())
}

/// At the start of an item. A probe has a colon, unless a parameter stands for a part of it.
fn is_probe(text: &str) -> bool {
    let (head, rest) = text.split_at(length_while(text, |letter| is_word(letter) || "$*".contains(letter)));
    !head.is_empty() && (rest.starts_with(':') || head.contains('$'))
}

/// Reads decimal, octal, hexadecimal and scientific numbers, with C's suffixes or a unit of time.
pub(crate) fn number(text: &str) -> Option<u64> {
    const SECOND: u64 = 1_000_000_000;
    let text = text.replace('_', "");
    let text = text.trim_end_matches(['u', 'U', 'l', 'L']);
    if let Some(digits) = text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        return u64::from_str_radix(digits, 16).ok();
    }
    let (digits, suffix) = text.split_at(length_while(text, |letter| letter.is_ascii_digit()));
    let scale = match suffix {
        "" if digits.starts_with('0') => return u64::from_str_radix(digits, 8).ok(),
        "" | "ns" => 1,
        "us" => 1000,
        "ms" => 1_000_000,
        "s" => SECOND,
        "m" => 60 * SECOND,
        "h" => 3600 * SECOND,
        "d" => 86400 * SECOND,
        _ => 10u64.checked_pow(suffix.strip_prefix(['e', 'E'])?.parse().ok()?)?,
    };
    digits.parse::<u64>().ok()?.checked_mul(scale)
}

/// The first type that holds the number, of those that its base and its suffix allow.
fn c_type(number: u64, text: &str) -> CInteger {
    let suffix = &text[text.trim_end_matches(['u', 'U', 'l', 'L']).len()..];
    let (is_unsigned, is_long) = (suffix.contains(['u', 'U']), suffix.contains(['l', 'L']));
    let is_allowed = |kind: &CInteger| {
        (kind.is_long || !is_long) && if kind.is_signed { !is_unsigned } else { is_unsigned || text.starts_with('0') }
    };
    let mut allowed = CInteger::ALL.into_iter().filter(is_allowed);
    allowed.find(|kind| kind.holds(number.into())).unwrap_or(CInteger::UNSIGNED_LONG)
}

/// `start` is where `text` lies in its source. Only a script has probes.
pub(super) fn tokens(text: &str, start: Origin, has_probes: bool) -> Outcome<Vec<Token>> {
    let mut tokens: Vec<Token> = Vec::new();
    let (mut rest, mut depth, mut line_start) = (text, 0usize, true);
    while let Some(first) = rest.chars().next() {
        let at = start.start + (text.len() - rest.len()) as u32;
        let span = |length: usize| Origin { start: at, end: at + length as u32, ..start };
        let word = length_while(rest, is_word);
        let previous = tokens.last().map(|token| &token.kind);
        let starts_item = has_probes
            && depth == 0
            && matches!(previous, None | Some(Kind::Directive(_) | Kind::Mark("}" | ";" | "," | "=")));
        let (kind, length) = match first {
            _ if first.is_whitespace() || rest.starts_with("\\\n") || rest.starts_with("\\\r") => {
                (None, first.len_utf8())
            }
            '/' if rest.starts_with("//") => (None, length_while(rest, |letter| letter != '\n' && letter != '\r')),
            '/' if rest.starts_with("/*") => match rest[2..].find("*/") {
                Some(length) => (None, length + 4),
                None => return refuse(span(2), "this comment never ends", "close it with `*/`"),
            },
            '#' if line_start => {
                let is_end =
                    |&(at, _): &(usize, &str)| !rest[..at].strip_suffix('\r').unwrap_or(&rest[..at]).ends_with('\\');
                let length = rest.match_indices('\n').find(is_end).map_or(rest.len(), |(at, _)| at);
                // A comment that starts on the line may end on another.
                let open = rest[..length].rfind("/*").filter(|&open| !rest[open..length].contains("*/"));
                let length = open.unwrap_or(length);
                (Some(Kind::Directive(rest[1..length].into())), length)
            }
            '"' | '\'' => match quoted(rest, first) {
                Ok((bytes, length)) if first == '"' => (Some(Kind::Text(bytes)), length),
                Ok((bytes, length)) if bytes.len() == 1 => (Some(Kind::Number(bytes[0].into())), length),
                Ok((_, length)) => {
                    return refuse(span(length), "single quotes hold one character", "put a string in double quotes");
                }
                Err(message) => {
                    return refuse(
                        span(1),
                        message,
                        "a string ends on its line, and knows \\n, \\t, \\r, \\\", \\\\, \\xNN and \\NNN",
                    );
                }
            },
            '0'..='9' => match number(&rest[..word]) {
                Some(number) => (Some(Kind::Number(number)), word),
                None => {
                    return refuse(
                        span(word),
                        format!("`{}` is not a number that fits in 64 bits", &rest[..word]),
                        "write it like 12, 0x1f, 1e6 or 10ms",
                    );
                }
            },
            _ if starts_item && is_probe(rest) => {
                let (mut in_quotes, mut is_escaped) = (false, false);
                let ends = |letter: char| {
                    in_quotes ^= letter == '"' && !is_escaped;
                    is_escaped = letter == '\\' && !is_escaped;
                    letter == '\n' || (!in_quotes && (letter.is_whitespace() || letter == ',' || letter == '{'))
                };
                let length = rest.find(ends).unwrap_or(rest.len());
                (Some(Kind::Probe(rest[..length].into())), length)
            }
            '$' | '@' | '_' | 'a'..='z' | 'A'..='Z' => {
                let length = if rest.starts_with("$#") { 2 } else { 1 + length_while(&rest[1..], is_word) };
                (Some(Kind::Word(rest[..length].into())), length)
            }
            _ => match MARKS.into_iter().find(|mark| rest.starts_with(mark)) {
                Some(mark) => (Some(Kind::Mark(mark)), mark.len()),
                None => {
                    let help = if "“”„‘’".contains(first) {
                        "use straight double quotes"
                    } else if first.is_control() || first == char::REPLACEMENT_CHARACTER {
                        "the script is in another encoding, or is not text. Save it as UTF-8"
                    } else {
                        "remove it, or put it in a string or a comment"
                    };
                    return refuse(span(first.len_utf8()), format!("{first:?} has no meaning here"), help);
                }
            },
        };
        match kind {
            Some(Kind::Mark("(" | "[" | "{")) => depth += 1,
            Some(Kind::Mark(")" | "]" | "}")) => depth = depth.saturating_sub(1),
            _ => {}
        }
        line_start = first == '\n' || (line_start && kind.is_none());
        let c_type = match kind {
            Some(Kind::Number(number)) if first.is_ascii_digit() => c_type(number, &rest[..length]),
            _ => CInteger::INT,
        };
        tokens.extend(kind.map(|kind| Token { c_type, ..Token::new(kind, span(length)) }));
        rest = &rest[length..];
    }
    Ok(tokens)
}

/// Gives the bytes, and the length of the literal.
fn quoted(text: &str, quote: char) -> Result<(Vec<u8>, usize), &'static str> {
    let (mut bytes, mut at) = (Vec::new(), 1);
    loop {
        let digits = |start: usize, most: usize, radix: u32| {
            let length = text.as_bytes()[start..]
                .iter()
                .take(most)
                .take_while(|&&byte| char::from(byte).is_digit(radix))
                .count();
            u8::from_str_radix(&text[start..start + length], radix)
                .map(|byte| (byte, start + length - at))
                .map_err(|_| "this escape is out of range")
        };
        let (byte, length) = match text.as_bytes()[at..] {
            [] | [b'\n', ..] => return Err("this string never ends"),
            [byte, ..] if char::from(byte) == quote => return Ok((bytes, at + 1)),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b'e', ..] => (0x1b, 2),
            [b'\\', byte @ (b'"' | b'\'' | b'\\'), ..] => (byte, 2),
            [b'\\', b'x', ..] => digits(at + 2, 2, 16)?,
            [b'\\', b'0'..=b'7', ..] => digits(at + 1, 3, 8)?,
            [b'\\', ..] => return Err("this string has an unknown escape"),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        at += length;
    }
}
