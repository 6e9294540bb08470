//! DWARF's types as a script sees them.

use std::sync::Arc;

use debuginfo::constant;
use gimli::AttributeValue;
use routine::types::{Enumeration, Field, Record, RecordId, Records, Type};
use rustc_hash::FxHashMap;

use super::{Debug, Entry, Key};

/// Pointers, arrays and typedefs that nest deeper are taken for a loop.
const MOST_LAYERS: usize = 64;

/// Records get their fields afterwards, so that a long chain of them needs no deep recursion.
struct Conversion<'a, 'b> {
    debug: &'b Debug,
    records: &'b mut Records,
    unfilled: Vec<(Entry<'a>, RecordId)>,
}

/// Scripts may call a class a struct.
fn tagged_name(entry: &Entry) -> Option<String> {
    let keyword = match entry.tag() {
        gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => "struct ",
        gimli::DW_TAG_union_type => "union ",
        gimli::DW_TAG_enumeration_type => "enum ",
        gimli::DW_TAG_typedef => "",
        _ => return None,
    };
    Some(format!("{keyword}{}", entry.name()?))
}

impl Debug {
    fn names(&self) -> &FxHashMap<String, Key> {
        self.names.get_or_init(|| {
            let mut names = FxHashMap::default();
            for entry in self.dwarf().roots().flat_map(|root| root.descendants()) {
                if let Some(name) = tagged_name(&entry).filter(|_| entry.own(gimli::DW_AT_declaration).is_none()) {
                    names.entry(name).or_insert(entry.key());
                }
            }
            names
        })
    }

    pub fn named_type(&self, name: &str, records: &mut Records) -> Option<Type> {
        let key = self.names().get(name).or_else(|| self.names().get(&format!("struct {name}")))?;
        Some(convert(self, self.dwarf().entry(*key), records))
    }
}

pub(super) fn convert(debug: &Debug, entry: Option<Entry>, records: &mut Records) -> Type {
    let mut conversion = Conversion { debug, records, unfilled: Vec::new() };
    let kind = conversion.kind(entry, 0);
    while let Some((entry, id)) = conversion.unfilled.pop() {
        conversion.records[id].fields = entry.children().iter().filter_map(|member| conversion.field(member)).collect();
    }
    kind
}

fn bytes(count: u64) -> Type {
    Type::Array(Arc::new(Type::integer(1, false)), count as u32)
}

impl<'a> Conversion<'a, '_> {
    fn kind(&mut self, entry: Option<Entry<'a>>, layers: usize) -> Type {
        let Some(entry) = entry.filter(|_| layers < MOST_LAYERS) else { return Type::Void };
        let size = entry.number(gimli::DW_AT_byte_size).unwrap_or(0);
        match entry.tag() {
            gimli::DW_TAG_base_type => match (entry.own(gimli::DW_AT_encoding), size) {
                (Some(AttributeValue::Encoding(gimli::DW_ATE_boolean)), 1) => Type::Bool,
                (Some(AttributeValue::Encoding(gimli::DW_ATE_float)), 4 | 8) => Type::Float(size as u8),
                (Some(AttributeValue::Encoding(encoding)), 1 | 2 | 4 | 8) => {
                    Type::integer(size as u8, matches!(encoding, gimli::DW_ATE_signed | gimli::DW_ATE_signed_char))
                }
                _ => bytes(size),
            },
            gimli::DW_TAG_pointer_type | gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => {
                Type::pointer(self.kind(entry.kind(), layers + 1))
            }
            gimli::DW_TAG_array_type => {
                let mut kind = self.kind(entry.kind(), layers + 1);
                for range in entry.children().iter().rev().take(MOST_LAYERS) {
                    let length = range
                        .number(gimli::DW_AT_count)
                        .or_else(|| range.number(gimli::DW_AT_upper_bound)?.checked_add(1))
                        .unwrap_or(0) as u32;
                    let is_char = kind == Type::CHAR
                        && entry.kind().and_then(|element| element.name()).is_none_or(|name| name.contains("char"));
                    kind = if is_char { Type::Chars(length) } else { Type::Array(Arc::new(kind), length) };
                }
                kind
            }
            gimli::DW_TAG_enumeration_type if matches!(size, 1 | 2 | 4 | 8) => {
                let variant =
                    |variant: &Entry| Some((variant.name()?, constant(variant.own(gimli::DW_AT_const_value)?)?));
                let variants: Vec<_> = entry.children().iter().filter_map(variant).collect();
                let signed = variants.iter().any(|variant| variant.1 < 0);
                Type::Enum(Arc::new(Enumeration {
                    name: entry.name().unwrap_or_default(),
                    size: size as u8,
                    signed,
                    variants,
                }))
            }
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => self.record(entry),
            gimli::DW_TAG_subroutine_type => Type::Void,
            gimli::DW_TAG_ptr_to_member_type | gimli::DW_TAG_unspecified_type => Type::UNSIGNED,
            _ => self.kind(entry.kind(), layers + 1),
        }
    }

    fn record(&mut self, entry: Entry<'a>) -> Type {
        let (debug, name) = (self.debug, tagged_name(&entry).unwrap_or("struct".into()));
        // One unit may know only the name of what another defines.
        let defined = entry
            .own(gimli::DW_AT_declaration)
            .and_then(|_| entry.dwarf.entry(*debug.names().get(&name)?))
            .unwrap_or(entry);
        Type::Record(*debug.records.borrow_mut().entry(defined.key()).or_insert_with(|| {
            let id = self.records.add(Record {
                name,
                size: defined.number(gimli::DW_AT_byte_size).unwrap_or(0) as u32,
                fields: Vec::new(),
            });
            self.unfilled.push((defined, id));
            id
        }))
    }

    fn field(&mut self, member: &Entry<'a>) -> Option<Field> {
        if !matches!(member.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance)
            || member.own(gimli::DW_AT_declaration).is_some()
        {
            return None;
        }
        let kind = self.kind(member.kind(), 0);
        let (offset, bits) = member.position(self.records.size(&kind))?;
        let name = member.name().filter(|_| member.tag() == gimli::DW_TAG_member).unwrap_or_default();
        Some(Field { name, kind, offset, bits })
    }
}
