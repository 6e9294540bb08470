//! One value: from bytes, and to text or JSON.

use std::fmt::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr};

use routine::types::{MAX_NESTING, Type};
use text::{escape_json, hex_escape, hex_escape_buffer, hex_escape_lines};

use super::{Naming, Outputs, World};

/// As a JSON string.
pub fn quoted(text: &str) -> String {
    escape_json(&serde_json::Value::from(text).to_string()).into_owned()
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Value {
    Bool(bool),
    Number(i128),
    /// A number that text shows by a name or in another base.
    Named(i128, String),
    /// The bits of the `f64`, and the shortest text that reads back as the same number.
    Float(u64, String),
    Text(String),
    Buffer(Vec<u8>),
    Array(Vec<Value>),
    Tuple(Vec<Value>),
    Record(Vec<(String, Value)>),
}

/// The word at `index`, with zeros for what lies past the end.
pub(super) fn word(bytes: &[u8], index: usize) -> u64 {
    part(bytes, 8 * index, 8).iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

pub(super) fn part(bytes: &[u8], start: usize, length: usize) -> &[u8] {
    let rest = bytes.get(start..).unwrap_or_default();
    &rest[..length.min(rest.len())]
}

pub(super) fn until_zero(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

pub(super) struct Decoder<'a> {
    pub outputs: &'a Outputs,
    pub world: &'a dyn World,
    /// JSON has its own escapes for control characters.
    pub json: bool,
}

impl Decoder<'_> {
    pub fn value(&self, kind: &Type, bytes: &[u8]) -> Value {
        self.nested(kind, bytes, 0, &mut (1 << 20))
    }

    /// Values that lie one after another, each at a word.
    pub fn values<'k>(&self, kinds: impl IntoIterator<Item = &'k Type>, bytes: &[u8]) -> Vec<Value> {
        let mut start = 0;
        let value = |kind| {
            let room = self.outputs.records.room(kind) as usize;
            start += room;
            self.value(kind, part(bytes, start - room, room))
        };
        kinds.into_iter().map(value).collect()
    }

    pub fn text(&self, bytes: &[u8], own: bool) -> String {
        match str::from_utf8(bytes) {
            Ok(text) if own || self.json => text.into(),
            _ => hex_escape_lines(bytes),
        }
    }

    /// `budget` bounds the work, since the types of a damaged file may hold themselves.
    fn nested(&self, kind: &Type, bytes: &[u8], depth: usize, budget: &mut u32) -> Value {
        let records = &self.outputs.records;
        let bytes = part(bytes, 0, records.size(kind) as usize);
        let first = word(bytes, 0);
        *budget = budget.saturating_sub(1);
        match kind {
            _ if depth > MAX_NESTING || *budget == 0 => Value::Text("...".into()),
            Type::Void => Value::Text("null".into()),
            Type::Bool | Type::Integer { .. } | Type::Enum(_) | Type::Pointer(_) => {
                number(kind, first, 8 * records.size(kind))
            }
            Type::Float(4) => {
                let number = f32::from_bits(first as u32);
                Value::Float(f64::from(number).to_bits(), shortest(number, number.into()))
            }
            Type::Float(_) => Value::Float(first, shortest(f64::from_bits(first), f64::from_bits(first))),
            Type::Array(element, length) => {
                let (size, length) = (records.size(element) as usize, *length.min(budget) as usize);
                Value::Array(
                    (0..length)
                        .map(|at| self.nested(element, part(bytes, at * size, size), depth + 1, budget))
                        .collect(),
                )
            }
            Type::Chars { .. } => Value::Text(self.text(until_zero(bytes), false)),
            Type::String { size, own } => match (until_zero(bytes), &self.outputs.truncation) {
                (text, Some((limit, trailer))) if size == limit && !own && text.len() + 1 >= *limit as usize => {
                    Value::Text(self.text(&text[..*limit as usize - 1], false) + trailer)
                }
                (text, _) => Value::Text(self.text(text, *own)),
            },
            Type::Record(id) => {
                let mut fields = Vec::new();
                for field in &records[*id].fields {
                    let bytes = part(bytes, field.offset as usize, usize::MAX);
                    let value = match field.bits {
                        Some((first, width)) => number(&field.kind, word(bytes, 0) >> (first % 64), width.into()),
                        None => self.nested(&field.kind, bytes, depth + 1, budget),
                    };
                    match value {
                        Value::Record(inner) if field.name.is_empty() => fields.extend(inner),
                        value => fields.push((hex_escape(&field.name), value)),
                    }
                }
                Value::Record(fields)
            }
            Type::Buffer(room) => {
                let mut data = part(bytes, 8, first as usize).to_vec();
                data.resize(first.min((*room).into()) as usize, 0);
                Value::Buffer(data)
            }
            Type::Tuple(elements) => {
                let values = self.values(elements.iter().map(|element| &element.kind), bytes);
                if !kind.has_named_elements() {
                    return Value::Tuple(values);
                }
                Value::Record(elements.iter().map(|element| hex_escape(&element.name)).zip(values).collect())
            }
            Type::Stack(mode, frames) => Value::Text(self.stack(*mode, *frames, bytes)),
            Type::Symbol => Value::Text(
                match self.world.name(first, word(bytes, 1), false, Naming { has_source: false, ..self.outputs.naming })
                {
                    Some(name) => hex_escape(&name.function),
                    None => format!("{:#x}", word(bytes, 1)),
                },
            ),
            Type::Timestamp(format) => Value::Text(self.world.time(format, Some(first))),
            Type::Inet => Value::Text(match first {
                2 => Ipv4Addr::from((word(bytes, 1) as u32).to_le_bytes()).to_string(),
                10 => Ipv6Addr::from((u128::from(word(bytes, 2)) << 64 | u128::from(word(bytes, 1))).to_le_bytes())
                    .to_string(),
                _ => String::new(),
            }),
            Type::Mac => Value::Text(
                first.to_le_bytes()[..6].iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>().join(":"),
            ),
            Type::Mangled(_) => Value::Text(
                self.text(self.world.demangled(&String::from_utf8_lossy(until_zero(bytes))).as_bytes(), false),
            ),
            Type::Username => Value::Text(hex_escape(&self.world.user(first as u32))),
        }
    }
}

fn shortest(number: impl fmt::Display + fmt::LowerExp, size: f64) -> String {
    if size == 0.0 || (1e-7..1e21).contains(&size.abs()) { number.to_string() } else { format!("{number:e}") }
}

fn number(kind: &Type, word: u64, bits: u32) -> Value {
    let unused = 64 - bits.clamp(1, 64);
    let signed = kind.number().is_some_and(|(_, signed)| signed);
    let number =
        if signed { i128::from((word << unused) as i64 >> unused) } else { i128::from(word << unused >> unused) };
    match kind {
        Type::Bool => Value::Bool(number != 0),
        Type::Pointer(_) => Value::Named(number, format!("{number:#x}")),
        Type::Enum(enumeration) => match enumeration.variants.iter().find(|variant| variant.1 == number as i64) {
            Some(variant) => Value::Named(number, hex_escape(&variant.0)),
            None => Value::Number(number),
        },
        _ => Value::Number(number),
    }
}

pub(super) fn joined<T>(items: impl IntoIterator<Item = T>, separator: &str, show: impl Fn(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(separator)
}

impl Value {
    pub fn number(&self) -> Option<i128> {
        match self {
            Self::Bool(truth) => Some((*truth).into()),
            Self::Number(number) | Self::Named(number, _) => Some(*number),
            _ => None,
        }
    }

    /// A key of several parts has no parentheses.
    pub fn as_key(&self, separator: &str, spell: fn(&Self) -> String) -> String {
        if let Self::Tuple(parts) = self { joined(parts, separator, spell) } else { self.to_string() }
    }

    /// As a part of a key in JSON.
    pub fn without_spaces(&self) -> String {
        match self {
            Self::Tuple(parts) => format!("({})", joined(parts, ",", Self::without_spaces)),
            Self::Record(fields) => {
                format!("{{{}}}", joined(fields, ",", |(name, it)| format!(".{name}={}", it.without_spaces())))
            }
            _ => self.to_string(),
        }
    }

    /// Adds the numbers of another thread's value to those of this one.
    pub fn absorb(&mut self, other: Self) {
        match (self, other) {
            (Self::Number(mine), Self::Number(theirs)) => *mine += theirs,
            (Self::Array(mine), Self::Array(theirs)) => {
                mine.iter_mut().zip(theirs).for_each(|(mine, theirs)| mine.absorb(theirs))
            }
            (Self::Record(mine), Self::Record(theirs)) => {
                mine.iter_mut().zip(theirs).for_each(|(mine, theirs)| mine.1.absorb(theirs.1))
            }
            _ => {}
        }
    }

    pub fn json(&self) -> String {
        match self {
            Self::Bool(truth) => truth.to_string(),
            // Most readers of JSON keep numbers as doubles, so one that would be rounded is a string.
            Self::Number(number) | Self::Named(number, _) if *number as f64 as i128 != *number => {
                format!("\"{number}\"")
            }
            Self::Number(number) | Self::Named(number, _) => number.to_string(),
            Self::Float(_, text) if text.parse().is_ok_and(f64::is_finite) => text.clone(),
            Self::Float(_, text) | Self::Text(text) => quoted(text),
            Self::Buffer(bytes) => format!("[{}]", joined(bytes, ",", |&byte| (byte as i8).to_string())),
            Self::Array(values) | Self::Tuple(values) => format!("[{}]", joined(values, ",", Self::json)),
            Self::Record(fields) => {
                format!("{{{}}}", joined(fields, ", ", |(name, value)| format!("{}: {}", quoted(name), value.json())))
            }
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bool(truth) => write!(out, "{truth}"),
            Self::Number(number) => write!(out, "{number}"),
            Self::Named(_, text) | Self::Float(_, text) | Self::Text(text) => out.write_str(text),
            Self::Buffer(bytes) => out.write_str(&hex_escape_buffer(bytes)),
            Self::Array(values) => write!(out, "[{}]", joined(values, ",", Self::to_string)),
            Self::Tuple(values) => write!(out, "({})", joined(values, ", ", Self::to_string)),
            Self::Record(fields) if fields.is_empty() => out.write_str("{}"),
            Self::Record(fields) => {
                write!(out, "{{ {} ", joined(fields, ", ", |(name, value)| format!(".{name} = {value}")))?;
                out.write_char('}')
            }
        }
    }
}
