//! The types of values: the target's, from DWARF, BTF or a script's definitions, and the language's own.

use std::sync::Arc;

use abi::arch::{Abi, Native};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Void,
    Bool,
    Integer {
        size: u8,
        signed: bool,
    },
    Enum(Arc<Enumeration>),
    /// Can be printed, and not computed with.
    Float(u8),
    Pointer(Arc<Type>),
    Array(Arc<Type>, u32),
    /// An array of `char`: text up to a zero byte, and then anything.
    Chars {
        length: u32,
        signed: bool,
    },
    Record(RecordId),

    /// Text, and then zeros. Only the script's `own` text may hold control characters when it is printed.
    String {
        size: u32,
        own: bool,
    },
    /// A word that holds the length, and room for this many bytes.
    Buffer(u32),
    /// Each element starts at a word, and a number fills one. With names, it is what scripts call a record.
    Tuple(Arc<[Element]>),
    /// The image in 32 bits and a `StackEnd` in 32, and then this many addresses.
    Stack(StackMode, u32),
    /// The image and an address.
    Symbol,
    /// Nanoseconds since boot, and the format for `strftime`.
    Timestamp(Arc<str>),
    /// A word that holds the family, and 16 bytes.
    Inet,
    Mac,
    Username,
    /// A string of this size, which is demangled as it is printed.
    Mangled(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Element {
    /// Empty in a plain tuple.
    pub name: String,
    pub kind: Type,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StackMode {
    Bpftrace,
    Perf,
    Raw,
    BuildId,
}

/// Why a walk of the stack went no further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum StackEnd {
    Outermost = abi::probe::end::WHOLE,
    /// The last frame has no rule that routines can follow, or its caller's cannot be read.
    Broken = abi::probe::end::BROKEN,
    NoRoom = abi::probe::end::NO_ROOM,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Enumeration {
    pub name: String,
    pub size: u8,
    pub signed: bool,
    pub variants: Vec<(String, i64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RecordId(usize);

/// A struct or a union. One that is only declared has no size and no fields.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// With its keyword, as in `struct request`.
    pub name: String,
    pub size: u32,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug)]
pub struct Field {
    /// Empty for a base class or an anonymous member, whose fields count as the record's own.
    pub name: String,
    pub kind: Type,
    pub offset: u32,
    /// For a bit-field: its first bit from `offset`, and its width.
    pub bits: Option<(u8, u8)>,
}

/// Holds records apart from types, since a record may point at itself.
#[derive(Clone, Debug, Default)]
pub struct Records(Vec<Record>);

impl std::ops::Index<RecordId> for Records {
    type Output = Record;

    fn index(&self, id: RecordId) -> &Record {
        &self.0[id.0]
    }
}

impl std::ops::IndexMut<RecordId> for Records {
    fn index_mut(&mut self, id: RecordId) -> &mut Record {
        &mut self.0[id.0]
    }
}

impl Type {
    pub const SIGNED: Self = Self::integer(8, true);
    pub const UNSIGNED: Self = Self::integer(8, false);
    /// An element of a script's string, and C's plain `char`.
    pub const CHAR: Self = Self::integer(1, true);
    pub const PLAIN_CHAR: Self = Self::integer(1, Native::IS_CHAR_SIGNED);

    pub fn plain_chars(length: u32) -> Self {
        Self::Chars { length, signed: matches!(Self::PLAIN_CHAR, Self::Integer { signed: true, .. }) }
    }

    pub const fn integer(size: u8, signed: bool) -> Self {
        Self::Integer { size, signed }
    }

    pub fn pointer(to: Self) -> Self {
        Self::Pointer(Arc::new(to))
    }

    pub fn tuple(kinds: impl IntoIterator<Item = Self>) -> Self {
        Self::Tuple(kinds.into_iter().map(|kind| Element { name: String::new(), kind }).collect())
    }

    /// Whether it is a tuple whose elements have names.
    pub fn has_named_elements(&self) -> bool {
        matches!(self, Self::Tuple(elements) if elements.iter().any(|element| !element.name.is_empty()))
    }

    /// The size and signedness of whatever can be computed with.
    pub fn number(&self) -> Option<(u8, bool)> {
        match self {
            Self::Bool => Some((1, false)),
            Self::Integer { size, signed } => Some((*size, *signed)),
            Self::Enum(enumeration) => Some((enumeration.size, enumeration.signed)),
            Self::Pointer(_) => Some((8, false)),
            _ => None,
        }
    }
}

/// How deep records may hold records.
pub const MAX_NESTING: usize = 32;

impl Records {
    pub fn add(&mut self, record: Record) -> RecordId {
        self.0.push(record);
        RecordId(self.0.len() - 1)
    }

    pub fn named(&self, name: &str) -> impl Iterator<Item = RecordId> {
        (0..self.0.len()).map(RecordId).filter(move |&id| self[id].name == name)
    }

    pub fn size(&self, kind: &Type) -> u32 {
        match kind {
            Type::Void => 0,
            Type::Bool => 1,
            Type::Integer { size, .. } | Type::Float(size) => (*size).into(),
            Type::Enum(enumeration) => enumeration.size.into(),
            Type::Pointer(_) | Type::Timestamp(_) | Type::Username => 8,
            Type::Array(element, length) => self.size(element).saturating_mul(*length),
            Type::Chars { length: size, .. } | Type::Mangled(size) | Type::String { size, .. } => *size,
            Type::Record(id) => self[*id].size,
            Type::Buffer(size) => size.saturating_add(8),
            Type::Tuple(elements) => {
                elements.iter().fold(0, |size, element| size.saturating_add(self.room(&element.kind)))
            }
            Type::Stack(_, frames) => frames.saturating_add(1).saturating_mul(8),
            Type::Symbol => 16,
            Type::Inet => 24,
            Type::Mac => 6,
        }
    }

    /// The size in whole words: what a script's value takes in a variable, a tuple, a map or a record of output.
    pub fn room(&self, kind: &Type) -> u32 {
        self.size(kind).min(1 << 30).next_multiple_of(8)
    }

    /// Finds a field, with its offset from the start of `record`.
    pub fn field(&self, record: RecordId, name: &str) -> Option<Field> {
        let mut pending = std::collections::VecDeque::from([(record, 0u32)]);
        for _ in 0..MAX_NESTING * MAX_NESTING {
            let (record, start) = pending.pop_front()?;
            for field in &self[record].fields {
                let offset = start.saturating_add(field.offset);
                match field.kind {
                    _ if field.name == name => return Some(Field { offset, ..field.clone() }),
                    Type::Record(inner) if field.name.is_empty() => pending.push_back((inner, offset)),
                    _ => {}
                }
            }
        }
        None
    }

    /// The type as a script spells it.
    pub fn name(&self, kind: &Type) -> String {
        match kind {
            Type::Void => "void".into(),
            Type::Bool => "bool".into(),
            Type::Integer { size, signed } => format!("{}int{}", if *signed { "" } else { "u" }, 8 * u32::from(*size)),
            Type::Enum(enumeration) => format!("enum {}", enumeration.name),
            Type::Float(size) => if *size == 4 { "float" } else { "double" }.into(),
            Type::Pointer(to) => format!("{} *", self.name(to)),
            Type::Array(element, length) => format!("{}[{length}]", self.name(element)),
            Type::Chars { length, .. } => format!("char[{length}]"),
            Type::Record(id) => self[*id].name.clone(),
            Type::Mangled(_) => "demangled name".into(),
            Type::String { .. } => "string".into(),
            Type::Username => "username".into(),
            Type::Buffer(_) => "buffer".into(),
            Type::Tuple(elements) => {
                let spelled = |Element { name, kind }: &Element| {
                    format!("{name}{}{}", if name.is_empty() { "" } else { " = " }, self.name(kind))
                };
                format!("({})", elements.iter().map(spelled).collect::<Vec<_>>().join(", "))
            }
            Type::Stack(..) => "ustack".into(),
            Type::Symbol => "usym_t".into(),
            Type::Timestamp(_) => "timestamp".into(),
            Type::Inet => "inet".into(),
            Type::Mac => "macaddr_t".into(),
        }
    }
}
