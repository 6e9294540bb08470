//! The types of a program's values, whichever language it is written in.

mod copying;
mod names;
mod read;
mod spelling;

use std::rc::Rc;

use binary::arch::{Native, Platform};

pub use self::read::Types;
pub use self::spelling::declarations_at;
use crate::dwarf::{Entry, Key};
use crate::location::{Piece, held};

/// Types that nest deeper are taken for a loop.
const MOST_LEVELS: u32 = 48;
/// A type with more parts is not taken apart.
const MOST_PARTS: u32 = 1024;

/// Stands for a type that [`Types::get`] reads when it is wanted, since a struct may point to itself.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TypeId(Key);

/// A type without its typedefs and qualifiers.
pub struct Type {
    /// Without its namespace, and empty if it has none.
    pub name: String,
    pub size: u32,
    pub alignment: u32,
    /// That of its parts, without what is given to the type as a whole.
    pub(crate) natural_alignment: u32,
    pub kind: Kind,
    pub(crate) copying: Copying,
    /// How many values it is made of at all levels, itself included. Check this before any walk over them, since a
    /// few damaged entries can describe billions.
    pub parts: u32,
    /// How deep arrays and records nest in it.
    pub levels: u32,
}

pub enum Kind {
    /// `void`, a function, or what is damaged or not understood.
    Unknown,
    /// A record whose definition is in another unit, or nowhere.
    Declared(TypeId),
    Bool,
    Character {
        signed: bool,
    },
    Integer {
        signed: bool,
    },
    /// IEEE 754's binary format of its size.
    Float,
    /// `long double`, where that has a format of its own.
    Extended,
    Decimal,
    Enum {
        signed: bool,
        variants: Vec<(String, i64)>,
    },
    Pointer {
        target: Option<TypeId>,
        is_text: bool,
    },
    Reference(Option<TypeId>),
    /// Also a complex number, and a pointer to a method. A flexible array has no length.
    Array {
        element: Rc<Type>,
        length: Option<u32>,
        is_vector: bool,
    },
    Record {
        id: TypeId,
        form: Form,
        members: Vec<Member>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Struct,
    Union,
    /// A Rust enum with fields. Its members are the tag and a struct for each variant.
    Variants,
}

pub struct Member {
    /// Empty for a base class or an anonymous member.
    pub name: String,
    pub kind: Rc<Type>,
    pub is_base: bool,
    /// A virtual base has none.
    pub offset: Option<u32>,
    /// For a bit-field: its first bit from `offset`, and its width.
    pub bits: Option<(u8, u8)>,
}

/// Whether C++ may copy a value bit by bit for a call. If not, it passes the value's address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Copying {
    Trivial,
    Doubtful,
    NonTrivial,
}

/// A value within another.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    pub offset: u32,
    pub size: u32,
    pub kind: &'a Type,
    pub is_bit_field: bool,
}

impl Kind {
    /// Its size is 16 bytes.
    pub const LONG_DOUBLE: Self = if Native::HAS_EXTENDED_FLOATS { Self::Extended } else { Self::Float };
}

impl Type {
    /// A type that is aligned to its size if it is a scalar, and otherwise as its parts are.
    pub fn new(name: String, size: u32, kind: Kind) -> Self {
        let alignment = if size.is_power_of_two() { size } else { 1 };
        let mut made = Self {
            name,
            size,
            alignment,
            natural_alignment: alignment,
            kind: Kind::Unknown,
            copying: Copying::Trivial,
            parts: 1,
            levels: 0,
        };
        let (parts, is_scalar): (Vec<_>, _) = match &kind {
            Kind::Array { element, length, is_vector } => (vec![(element, Some(0), length.unwrap_or(0))], *is_vector),
            Kind::Record { members, .. } => {
                (members.iter().map(|it| (&it.kind, it.offset.filter(|_| it.bits.is_none()), 1)).collect(), false)
            }
            _ => (Vec::new(), true),
        };
        for &(part, _, count) in &parts {
            made.parts = made.parts.saturating_add(part.parts.saturating_mul(count));
            made.levels = made.levels.max(part.levels + 1);
            made.copying = made.copying.max(part.copying);
        }
        if !is_scalar {
            // DWARF does not say that a struct is packed, but its offsets or its size may show it.
            let fits = |offset: u32, part: &Self| (offset | size).is_multiple_of(part.alignment);
            let alignment = |&(part, offset, _): &(&Rc<Self>, Option<u32>, u32)| {
                fits(offset.unwrap_or(0), part).then_some(part.alignment)
            };
            made.alignment = parts.iter().map(alignment).try_fold(1, |most, next| Some(next?.max(most))).unwrap_or(1);
        }
        if made.levels > MOST_LEVELS {
            Self::unknown()
        } else {
            Self { kind, natural_alignment: made.alignment, ..made }
        }
    }

    fn unknown() -> Self {
        Self { copying: Copying::Doubtful, ..Self::new(String::new(), 0, Kind::Unknown) }
    }

    pub fn has_layout(&self) -> bool {
        !matches!(self.kind, Kind::Unknown | Kind::Declared(_))
    }

    /// This type and every part of it, each with its offset. Those of a union overlap. `None` if some are not known.
    pub(crate) fn all_parts<'a>(&'a self) -> Option<Vec<Part<'a>>> {
        let whole = |kind: &'a Self, offset| Part { offset, size: kind.size, kind, is_bit_field: false };
        let (mut parts, mut next) = (vec![whole(self, 0)], 0);
        while let Some(&Part { offset, kind, .. }) = parts.get(next) {
            match &kind.kind {
                _ if !kind.has_layout() || kind.parts > MOST_PARTS => return None,
                Kind::Array { element, length, is_vector: false } => {
                    for place in 0..length.unwrap_or(0) {
                        parts.push(whole(element, offset.checked_add(place.checked_mul(element.size)?)?));
                    }
                }
                Kind::Record { members, .. } => {
                    for member in members {
                        let part = whole(&member.kind, offset.checked_add(member.offset?)?);
                        parts.push(Part { size: member.size(), is_bit_field: member.bits.is_some(), ..part });
                    }
                }
                _ => {}
            }
            next += 1;
        }
        parts.iter().all(|part| part.offset.checked_add(part.size).is_some_and(|end| end <= self.size)).then_some(parts)
    }

    /// The start and the size of each scalar that these pieces of a value do not hold in full.
    pub fn parts_outside(&self, pieces: &[Piece]) -> Vec<(u32, u32)> {
        let scalars = |parts: Vec<Part<'_>>| {
            parts.iter().filter(|part| part.kind.is_scalar()).map(|part| (part.offset, part.size)).collect()
        };
        let mut parts = self.all_parts().map_or(vec![(0, self.size)], scalars);
        parts.retain(|&(start, size)| held(pieces, start, size) < size);
        parts
    }

    pub(crate) fn is_scalar(&self) -> bool {
        !matches!(self.kind, Kind::Array { is_vector: false, .. } | Kind::Record { .. })
    }
}

impl Member {
    /// How many bytes it touches.
    pub fn size(&self) -> u32 {
        self.bits.map_or(self.kind.size, |(first, width)| (first + width).div_ceil(8).into())
    }
}

/// The type under its typedefs and qualifiers. `None` is `void`.
pub(crate) fn underlying(entry: Option<Entry<'_>>) -> Option<Entry<'_>> {
    use gimli::{DW_TAG_atomic_type, DW_TAG_const_type, DW_TAG_restrict_type, DW_TAG_typedef, DW_TAG_volatile_type};
    const WRAPPERS: [gimli::DwTag; 5] =
        [DW_TAG_typedef, DW_TAG_const_type, DW_TAG_volatile_type, DW_TAG_restrict_type, DW_TAG_atomic_type];
    layers(entry).find(|entry| !WRAPPERS.contains(&entry.tag()))
}

fn layers(entry: Option<Entry<'_>>) -> impl Iterator<Item = Entry<'_>> {
    std::iter::successors(entry, |entry| entry.kind()).take(MOST_LEVELS as usize)
}
