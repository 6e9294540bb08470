//! Reads the types in `.BTF` and the source lines in `.BTF.ext`. The `btf-rs` crate is under the LGPL.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::data::{Description, Variable};
use crate::types::{Enumeration, Field, MAX_NESTING, Record, RecordId, Records, Type};

const MAGIC: u32 = 0xeb9f;

mod kind {
    pub const INTEGER: u32 = 1;
    pub const POINTER: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const TYPEDEF: u32 = 8;
    pub const RESTRICT: u32 = 11;
    pub const PROTOTYPE: u32 = 13;
    pub const VARIABLE: u32 = 14;
    pub const SECTION: u32 = 15;
    pub const FLOAT: u32 = 16;
    pub const DECLARATION_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const WIDE_ENUM: u32 = 19;
}

#[derive(Default)]
struct Entry {
    name: u32,
    kind: u32,
    flag: bool,
    /// A size or another type, as the kind has it.
    size_or_type: u32,
    rest: Vec<u32>,
}

#[derive(Default)]
pub(super) struct Btf<'a> {
    /// The first is `void`.
    entries: Vec<Entry>,
    strings: &'a [u8],
    /// The type of each variable.
    variables: FxHashMap<&'a str, u32>,
    converted: FxHashMap<u32, RecordId>,
}

/// The line of C from which the instructions at `offset` in `section` come.
pub(super) struct Line<'a> {
    pub section: &'a str,
    pub offset: u32,
    pub file: &'a str,
    pub text: &'a str,
    pub number: u32,
    pub column: u32,
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word))
}

/// Both sections start with a header that gives the offset and the length of two parts.
fn parts(bytes: &[u8]) -> Option<[&[u8]; 2]> {
    let header: Vec<usize> = words(bytes).take(6).map(|word| word as usize).collect();
    let body = bytes.get(*header.get(1)?..).filter(|_| header.len() == 6 && header[0] as u32 & 0xffff == MAGIC)?;
    Some([body.get(header[2]..)?.get(..header[3])?, body.get(header[4]..)?.get(..header[5])?])
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let [types, strings] = parts(bytes)?;
        let (mut words, mut entries) = (words(types), vec![Entry::default()]);
        while let Some(name) = words.next() {
            let (info, size_or_type) = (words.next()?, words.next()?);
            let (kind, count) = (info >> 24 & 31, info as usize & 0xffff);
            let length = match kind {
                kind::INTEGER | kind::VARIABLE | kind::DECLARATION_TAG => 1,
                kind::ARRAY => 3,
                kind::STRUCT | kind::UNION | kind::SECTION | kind::WIDE_ENUM => 3 * count,
                kind::ENUM | kind::PROTOTYPE => 2 * count,
                _ => 0,
            };
            let rest = (0..length).map(|_| words.next()).collect::<Option<_>>()?;
            entries.push(Entry { name, kind, flag: info >> 31 != 0, size_or_type, rest });
        }
        let btf = Self { entries, strings, ..Self::default() };
        let variables = btf.entries.iter().filter(|entry| entry.kind == kind::VARIABLE);
        Some(Self { variables: variables.map(|entry| (btf.string(entry.name), entry.size_or_type)).collect(), ..btf })
    }

    fn string(&self, offset: u32) -> &'a str {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        str::from_utf8(rest.iter().take(4096).position(|&byte| byte == 0).map_or(&[], |end| &rest[..end]))
            .unwrap_or_default()
    }

    pub fn lines(&self, extension: &[u8]) -> Option<Vec<Line<'a>>> {
        let mut words = words(parts(extension)?[1]);
        let (extra, mut lines) = ((words.next()? / 4).checked_sub(4)?, Vec::new());
        while let Some(section) = words.next() {
            for _ in 0..words.next()? {
                let (offset, file, text, place) = (words.next()?, words.next()?, words.next()?, words.next()?);
                words.by_ref().take(extra as usize).for_each(drop);
                let [section, file, text] = [section, file, text].map(|offset| self.string(offset));
                lines.push(Line { section, offset, file, text, number: place >> 10, column: place & 1023 });
            }
        }
        Some(lines)
    }

    /// Looks through typedefs, qualifiers and variables.
    fn plain(&self, mut id: u32) -> (u32, &Entry) {
        for _ in 0..MAX_NESTING {
            match self.entries.get(id as usize) {
                Some(entry)
                    if matches!(entry.kind, kind::TYPEDEF..=kind::RESTRICT | kind::TYPE_TAG | kind::VARIABLE) =>
                {
                    id = entry.size_or_type
                }
                Some(entry) => return (id, entry),
                None => break,
            }
        }
        (0, &self.entries[0])
    }

    fn nested(&mut self, id: u32, records: &mut Records, depth: usize) -> Type {
        let (id, entry) = self.plain(id);
        let (name, size, flag, rest) = (self.string(entry.name), entry.size_or_type, entry.flag, &entry.rest);
        match entry.kind {
            _ if depth > MAX_NESTING => Type::Void,
            kind::INTEGER if rest[0] >> 26 & 1 != 0 => Type::Bool,
            kind::INTEGER if matches!(size, 1 | 2 | 4 | 8) => Type::integer(size as u8, rest[0] >> 24 & 1 != 0),
            kind::FLOAT if matches!(size, 4 | 8) => Type::Float(size as u8),
            kind::INTEGER | kind::FLOAT => Type::Array(Arc::new(Type::integer(1, false)), size),
            kind::POINTER => Type::pointer(Type::Void),
            kind::ENUM | kind::WIDE_ENUM if matches!(size, 1 | 2 | 4 | 8) => {
                let value = |parts: &[u32]| {
                    parts.get(2).map_or(i64::from(parts[1] as i32), |&high| i64::from(high) << 32 | i64::from(parts[1]))
                };
                let variants = rest
                    .chunks(if entry.kind == kind::ENUM { 2 } else { 3 })
                    .map(|parts| (self.string(parts[0]).into(), value(parts)));
                Type::Enum(Arc::new(Enumeration {
                    name: name.into(),
                    size: size as u8,
                    signed: true,
                    variants: variants.collect(),
                }))
            }
            kind::ARRAY if self.string(self.plain(rest[0]).1.name) == "char" => Type::plain_chars(rest[2]),
            kind::ARRAY => {
                let (element, length) = (rest[0], rest[2]);
                Type::Array(Arc::new(self.nested(element, records, depth + 1)), length)
            }
            kind::STRUCT | kind::UNION if self.converted.contains_key(&id) => Type::Record(self.converted[&id]),
            kind::STRUCT | kind::UNION => {
                let (members, record) =
                    (rest.clone(), records.add(Record { name: format!("struct {name}"), size, fields: Vec::new() }));
                self.converted.insert(id, record);
                for &[name, kind, place] in members.as_chunks().0 {
                    let (width, bit) = if flag { ((place >> 24) as u8, place & 0xff_ffff) } else { (0, place) };
                    let (kind, bits) =
                        (self.nested(kind, records, depth + 1), (width != 0).then_some((bit as u8 % 8, width)));
                    records[record].fields.push(Field { name: self.string(name).into(), kind, offset: bit / 8, bits });
                }
                Type::Record(record)
            }
            _ => Type::Void,
        }
    }
}

impl Description for Btf<'_> {
    fn variable(&mut self, variable: Variable, records: &mut Records) -> Option<(String, Type)> {
        Some((variable.symbol.into(), self.nested(*self.variables.get(variable.symbol)?, records, 0)))
    }

    fn map_field(&mut self, map: Variable, name: &str, records: &mut Records) -> Option<Type> {
        let definition =
            Some(self.plain(*self.variables.get(map.symbol)?).1).filter(|entry| entry.kind == kind::STRUCT)?;
        let [_, field, _] = definition.rest.as_chunks().0.iter().find(|field| self.string(field[0]) == name)?;
        let pointer = Some(self.plain(*field).1).filter(|entry| entry.kind == kind::POINTER)?;
        Some(self.nested(pointer.size_or_type, records, 0))
    }

    /// Those that have names, apart from those of libbpf's headers.
    fn structs(&mut self, records: &mut Records) -> Vec<Type> {
        let is_own =
            |entry: &Entry| entry.kind == kind::STRUCT && entry.name != 0 && !self.string(entry.name).starts_with("__");
        let ids: Vec<u32> = (0..).zip(&self.entries).filter(|(_, entry)| is_own(entry)).map(|(id, _)| id).collect();
        ids.into_iter().map(|id| self.nested(id, records, 0)).collect()
    }
}
