//! `printf`.

use text::{hex_escape_buffer, hex_escape_lines};

use super::value::{Value, joined};

const MAX_WIDTH: usize = 4096;

#[derive(Clone, Debug, Default)]
pub struct Format {
    /// Each conversion, with the text before it.
    parts: Vec<(String, Specification)>,
    end: String,
}

/// What kind of value a conversion takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conversion {
    Number,
    Float,
    Text,
    Buffer,
}

#[derive(Clone, Debug)]
struct Specification {
    flags: String,
    width: usize,
    precision: Option<usize>,
    bits: u32,
    letters: &'static str,
}

/// Splits off the leading characters that are in `set`.
fn take<'a>(text: &mut &'a str, set: &str) -> &'a str {
    let (taken, rest) = text.split_at(text.find(|letter| !set.contains(letter)).unwrap_or(text.len()));
    *text = rest;
    taken
}

impl Format {
    pub fn parse(mut text: &str) -> Result<Self, String> {
        let mut format = Self::default();
        while let Some((before, after)) = text.split_once('%') {
            format.end.push_str(before);
            if let Some(rest) = after.strip_prefix('%') {
                format.end.push('%');
                text = rest;
                continue;
            }
            text = after;
            let size = |text: &mut &str| match take(text, "0123456789") {
                "" => Ok(0),
                digits => {
                    digits.parse().ok().filter(|&size| size <= MAX_WIDTH).ok_or(format!("a width is above {MAX_WIDTH}"))
                }
            };
            let (flags, width) = (take(&mut text, "-+ #0").to_owned(), size(&mut text)?);
            let precision = (!take(&mut text, ".").is_empty()).then(|| size(&mut text)).transpose()?;
            let bits = match take(&mut text, "hljzt") {
                "" => 32,
                "hh" => 8,
                "h" => 16,
                _ => 64,
            };
            let known = ["rx", "rh", "r", "d", "i", "u", "o", "x", "X", "p", "c", "s", "f", "F", "e", "E", "g", "G"];
            let Some(letters) = known.into_iter().find(|letters| text.starts_with(letters)) else {
                let shown: String = after.chars().take(after.len() - text.len() + 1).collect();
                return Err(format!("`%{}` is not a conversion", shown.escape_default()));
            };
            text = &text[letters.len()..];
            format
                .parts
                .push((std::mem::take(&mut format.end), Specification { flags, width, precision, bits, letters }));
        }
        format.end.push_str(text);
        Ok(format)
    }

    pub fn conversions(&self) -> impl ExactSizeIterator<Item = Conversion> {
        self.parts.iter().map(|(_, specification)| match specification.letters {
            "s" => Conversion::Text,
            "r" | "rx" | "rh" => Conversion::Buffer,
            "f" | "F" | "e" | "E" | "g" | "G" => Conversion::Float,
            _ => Conversion::Number,
        })
    }

    /// Formats constants, for a message at compile time.
    pub fn of_constants(&self, values: impl Iterator<Item = Result<i64, String>>) -> String {
        self.apply(
            &values
                .map(|value| value.map_or_else(Value::Text, |number| Value::Number(number.into())))
                .collect::<Vec<_>>(),
        )
    }

    /// The text of each value, without its padding.
    pub(super) fn shown(&self, values: &[Value]) -> impl Iterator<Item = String> {
        self.parts.iter().zip(values).map(|((_, specification), value)| specification.show(value))
    }

    pub(super) fn apply(&self, values: &[Value]) -> String {
        let mut text = String::new();
        for ((before, specification), value) in self.parts.iter().zip(values) {
            text.push_str(before);
            let shown = specification.show(value);
            let padding = std::iter::repeat_n(' ', specification.width.saturating_sub(shown.len()));
            if specification.flags.contains('-') {
                text.extend(shown.chars().chain(padding))
            } else {
                text.extend(padding.chain(shown.chars()))
            }
        }
        text + &self.end
    }
}

impl Specification {
    fn show(&self, value: &Value) -> String {
        match (self.letters, value, value.number()) {
            ("r", Value::Buffer(bytes), _) => hex_escape_buffer(bytes),
            ("rx", Value::Buffer(bytes), _) => joined(bytes, "", |byte| format!("\\x{byte:02x}")),
            ("rh", Value::Buffer(bytes), _) => joined(bytes, " ", |byte| format!("{byte:02x}")),
            ("f" | "F" | "e" | "E" | "g" | "G", Value::Float(bits, _), _) => self.float(f64::from_bits(*bits)),
            ("c", _, Some(number)) => hex_escape_lines(&[number as u8]),
            ("p", _, Some(0)) => "0".into(),
            ("p", _, Some(number)) => format!("{:#x}", number as u64),
            ("d" | "i" | "u" | "o" | "x" | "X", _, Some(number)) => self.number(number as u64),
            _ => {
                let mut text = value.to_string();
                text.truncate(text.floor_char_boundary(self.precision.unwrap_or(usize::MAX)));
                text
            }
        }
    }

    fn number(&self, word: u64) -> String {
        let unused = 64 - self.bits;
        let (unsigned, signed) = (word << unused >> unused, (word << unused) as i64 >> unused);
        let has = |flag: char| self.flags.contains(flag);
        let marked = |prefix| if has('#') && unsigned != 0 { prefix } else { "" };
        let (prefix, digits) = match self.letters {
            "u" => ("", unsigned.to_string()),
            "o" => (marked("0"), format!("{unsigned:o}")),
            "x" => (marked("0x"), format!("{unsigned:x}")),
            "X" => (marked("0X"), format!("{unsigned:X}")),
            _ => (self.sign(signed < 0), signed.unsigned_abs().to_string()),
        };
        format!("{prefix}{digits:0>width$}", width = self.precision.unwrap_or(self.zero_filled(prefix)))
    }

    fn sign(&self, is_negative: bool) -> &'static str {
        let asked = ["+", " "].into_iter().find(|flag| self.flags.contains(flag));
        if is_negative { "-" } else { asked.unwrap_or_default() }
    }

    /// The width that the digits after `prefix` are brought to with zeros.
    fn zero_filled(&self, prefix: &str) -> usize {
        if self.flags.contains('0') && !self.flags.contains('-') { self.width.saturating_sub(prefix.len()) } else { 0 }
    }

    fn float(&self, number: f64) -> String {
        let (sign, size) = (self.sign(number.is_sign_negative()), number.abs());
        let text = match size {
            _ if size.is_nan() => format!("{sign}nan"),
            f64::INFINITY => format!("{sign}inf"),
            _ => format!("{sign}{:0>width$}", self.float_digits(size), width = self.zero_filled(sign)),
        };
        if self.letters.starts_with(char::is_uppercase) { text.to_uppercase() } else { text }
    }

    fn float_digits(&self, size: f64) -> String {
        let scientific = |decimals: usize| {
            let text = format!("{size:.decimals$e}");
            let (digits, exponent) = text.split_once('e').unwrap_or_default();
            (digits.to_owned(), Some(exponent.parse::<i32>().unwrap_or(0)))
        };
        let (precision, is_general) = (self.precision.unwrap_or(6), matches!(self.letters, "g" | "G"));
        let (mut digits, exponent) = match self.letters {
            "f" | "F" => (format!("{size:.precision$}"), None),
            "e" | "E" => scientific(precision),
            _ => match (precision.max(1) as i32 - 1, scientific(precision.max(1) - 1)) {
                (decimals, (_, Some(exponent))) if (-4..=decimals).contains(&exponent) => {
                    (format!("{size:.*}", (decimals - exponent) as usize), None)
                }
                (_, parts) => parts,
            },
        };
        match (self.flags.contains('#'), digits.contains('.')) {
            (true, false) => digits.push('.'),
            (false, true) if is_general => digits = digits.trim_end_matches('0').trim_end_matches('.').into(),
            _ => {}
        }
        digits + &exponent.map_or(String::new(), |exponent| format!("e{exponent:+03}"))
    }
}
