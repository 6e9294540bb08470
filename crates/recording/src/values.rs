//! The types of a function's arguments and result, and how their values are laid out in events.
//!
//! A value is the bytes that its type takes in the target. After them comes what each pointer in it led to, in the
//! order of the fields: see [`Followed`].

use serde::{Deserialize, Serialize};

use crate::leb128::{put, take};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub parameters: Vec<Parameter>,
    /// More arguments may follow, each after a byte that `Type::of_tag` reads.
    pub is_variadic: bool,
    /// `None` for `void`.
    pub result: Option<Type>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    /// Empty if it has none.
    pub name: String,
    pub kind: Type,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Integer {
        size: u8,
        signed: bool,
    },
    /// Four bytes of permissions.
    Mode,
    Character {
        signed: bool,
    },
    /// Four bytes that number a character of Unicode.
    CodePoint,
    Bool,
    /// IEEE 754 with 4 or 8 bytes, or x87's format in the first 10 of 16.
    Float {
        size: u8,
    },
    /// IEEE 754 with 16 bytes.
    Quadruple,
    Enum {
        size: u8,
        signed: bool,
        variants: Vec<(String, i64)>,
    },
    Pointer,
    /// A pointer to text, or an object of this size that has one at `pointer_at`. It is followed.
    Text {
        size: u32,
        pointer_at: u32,
        /// Without a length, the text ends at a zero byte.
        length_at: Option<u32>,
    },
    /// A pointer that is followed, and shown as what it leads to.
    Reference(Box<Type>),
    /// Text that ends at a zero byte or with the array.
    Characters {
        length: u32,
    },
    Array {
        element: Box<Type>,
        length: u32,
    },
    Struct {
        size: u32,
        fields: Vec<Field>,
    },
    /// It takes no bytes, and this is shown in its place.
    Absent(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// Empty for a base class or an anonymous member.
    pub name: String,
    pub kind: Type,
    pub offset: u32,
    /// For a bit-field: its first bit from `offset`, and its width.
    pub bits: Option<(u8, u8)>,
}

impl Type {
    pub const STRING: Self = Self::Text { size: 8, pointer_at: 0, length_at: None };

    pub fn size(&self) -> u32 {
        match self {
            Self::Integer { size, .. } | Self::Float { size } | Self::Enum { size, .. } => (*size).into(),
            Self::Quadruple => 16,
            Self::Mode | Self::CodePoint => 4,
            Self::Character { .. } | Self::Bool => 1,
            Self::Pointer | Self::Reference(_) => 8,
            Self::Text { size, .. } | Self::Struct { size, .. } | Self::Characters { length: size } => *size,
            Self::Array { element, length } => element.size().saturating_mul(*length),
            Self::Absent(_) => 0,
        }
    }

    /// The type of a variadic argument, which fills 8 bytes whatever its size.
    pub fn of_tag(tag: u8) -> Option<Self> {
        Some(match tag {
            b'd' | b'u' => Self::Integer { size: 4, signed: tag == b'd' },
            b'D' | b'U' => Self::Integer { size: 8, signed: tag == b'D' },
            b'c' => Self::Character { signed: false },
            b'f' => Self::Float { size: 8 },
            b'p' => Self::Pointer,
            b's' => Self::STRING,
            _ => return None,
        })
    }
}

/// What a pointer led to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Followed<'a> {
    Unreadable,
    NotRead,
    Bytes { bytes: &'a [u8], is_cut: bool },
}

impl<'a> Followed<'a> {
    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        match self {
            Self::Unreadable => out.push(0),
            Self::NotRead => out.push(1),
            Self::Bytes { bytes, is_cut } => {
                put(out, 2 + 2 * bytes.len() as u64 + u64::from(is_cut));
                out.extend_from_slice(bytes);
            }
        }
    }

    pub fn read(input: &mut &'a [u8]) -> Option<Self> {
        Some(match take(input)? {
            0 => Self::Unreadable,
            1 => Self::NotRead,
            code => Self::Bytes { bytes: input.split_off(..(code / 2 - 1) as usize)?, is_cut: code % 2 == 1 },
        })
    }
}
