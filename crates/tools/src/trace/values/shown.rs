//! How a trace shows a value of some type, and which of its bytes it records.

use debuginfo::arch::{Architecture, Native};
use debuginfo::location::{Location, Piece, Source, Storage, held};
use debuginfo::types::{self, Form, Kind, Member};
use recording::values::{Field, Type};

/// A value that is larger, or has more parts or levels, is left out.
pub(super) const LARGEST_VALUE: u32 = 64;
const MOST_PARTS: u32 = 160;
const MOST_LEVELS: u32 = 6;
const MOST_PIECES: usize = 16;

const LEFT_OUT: &str = "{...}";
const OPTIMISED_OUT: &str = "<optimised out>";
const UNKNOWN: &str = "<unknown>";

/// The bytes of a value in order: where each run of them starts, and how long it is. None lies in two words of a register.
pub(super) type Place = Vec<(Source, u32)>;

/// A parameter or a result.
#[derive(Clone)]
pub(super) struct Value {
    pub name: String,
    pub kind: Type,
    /// As many bytes as the type has.
    pub place: Place,
    /// The parameter that gives the length of this text.
    pub counted_by: Option<usize>,
    /// What it points to in every call.
    pub fixed_text: Option<Vec<u8>>,
}

impl Value {
    pub fn new(name: String, kind: Type, location: &Location) -> Self {
        let (pieces, absent) = (location.pieces(), |reason: &str| Type::Absent(reason.into()));
        let kind = match location {
            Location::OptimisedOut => absent(OPTIMISED_OUT),
            _ if matches!(kind, Type::Absent(_)) => kind,
            Location::Unknown => absent(UNKNOWN),
            _ if pieces.len() > MOST_PIECES || !pieces.iter().all(can_be_recorded) => absent(UNKNOWN),
            Location::Indirect(_) => Type::Reference(Box::new(kind)),
            Location::Direct(_) => without_holes(kind, 0, None, &pieces),
        };
        Self { name, place: place(&pieces, kind.size()), kind, counted_by: None, fixed_text: None }
    }
}

fn can_be_recorded(piece: &Piece) -> bool {
    let Source { storage, offset } = piece.source;
    match storage {
        Storage::Memory(base) => base == Native::STACK_POINTER && (Native::FRAME_ADDRESS..1 << 16).contains(&offset),
        Storage::Vector(number) => number < 16 && piece.source.advanced(piece.size).offset <= 16,
        Storage::Static(_) | Storage::ThreadLocal(_) => false,
        _ => true,
    }
}

/// Zeros stand for the bytes that are in no piece.
fn place(pieces: &[Piece], size: u32) -> Place {
    let (mut place, mut start) = (Place::new(), 0);
    while start < size {
        let next = pieces.iter().find_map(|piece| piece.within(start, size - start));
        place.push(match next {
            Some(Piece { start: 0, size, source }) if source.storage.is_register() => {
                (source, size.min(8 - source.offset as u32 % 8))
            }
            Some(Piece { start: 0, size, source }) => (source, size),
            _ => (Storage::Constant(0).at(0), next.map_or(size - start, |next| next.start)),
        });
        start += place[place.len() - 1].1;
    }
    place
}

/// A struct may have lost only some of its fields.
fn without_holes(mut kind: Type, start: u32, bits: Option<(u8, u8)>, pieces: &[Piece]) -> Type {
    let size = bits.map_or(kind.size(), |(first, width)| (first + width).div_ceil(8).into());
    let present = held(pieces, start, size);
    match &mut kind {
        _ if present == size => {}
        // The rest is padding.
        Type::Float { size: 16 } if present >= 10 => {}
        Type::Struct { fields, .. } if present > 0 || fields.is_empty() => {
            for field in fields {
                field.kind = without_holes(field.kind.clone(), start.saturating_add(field.offset), field.bits, pieces);
            }
        }
        _ => return Type::Absent(OPTIMISED_OUT.into()),
    }
    kind
}

/// What a reference is shown as, if `target` is what it refers to.
pub(super) fn reference(target: Type) -> Type {
    if matches!(target, Type::Absent(_)) { Type::Pointer } else { Type::Reference(Box::new(target)) }
}

/// `has_gnu_strings`: `std::string` is that of libstdc++, which clang's DWARF often only names.
pub(super) fn shown(kind: &types::Type, has_gnu_strings: bool) -> Type {
    let (size, left_out) = (kind.size as u8, Type::Absent(LEFT_OUT.into()));
    match &kind.kind {
        _ if has_gnu_strings && kind.name.starts_with("basic_string<char, std::char_traits<char>, std::allocator") => {
            Type::Text { size: 32, pointer_at: 0, length_at: Some(8) }
        }
        _ if let Some(text) = rust_string(kind) => text,
        _ if kind.size > LARGEST_VALUE || kind.parts > MOST_PARTS || kind.levels > MOST_LEVELS => left_out,
        Kind::Bool => Type::Bool,
        &Kind::Character { signed } => Type::Character { signed },
        Kind::Integer { .. } if size == 0 => Type::Absent("()".into()),
        Kind::Integer { .. } if size == 4 && matches!(&*kind.name, "char" | "char32_t") => Type::CodePoint,
        Kind::Integer { .. } if kind.name == "mode_t" => Type::Mode,
        &Kind::Integer { signed } => Type::Integer { size, signed },
        Kind::Float if matches!(size, 4 | 8) => Type::Float { size },
        Kind::Float if size == 16 => Type::Quadruple,
        Kind::Extended => Type::Float { size },
        Kind::Float | Kind::Decimal | Kind::Unknown => Type::Absent("?".into()),
        Kind::Enum { signed, variants } => Type::Enum { size, signed: *signed, variants: variants.clone() },
        Kind::Pointer { is_text: true, .. } => Type::STRING,
        Kind::Pointer { .. } | Kind::Reference(_) => Type::Pointer,
        Kind::Array { element, length, .. } => match (shown(element, has_gnu_strings), length.unwrap_or(0)) {
            (Type::Character { .. }, length) => Type::Characters { length },
            (element, length) => Type::Array { element: Box::new(element), length },
        },
        Kind::Declared(_) | Kind::Record { form: Form::Variants, .. } => left_out,
        Kind::Record { form, members, .. } => record(kind, *form, members, has_gnu_strings).unwrap_or(left_out),
    }
}

fn rust_string(kind: &types::Type) -> Option<Type> {
    fn offset(kind: &types::Type, is_it: fn(&Member) -> bool) -> Option<u32> {
        let Kind::Record { members, .. } = &kind.kind else { return None };
        members.iter().find_map(|it| it.offset?.checked_add(if is_it(it) { 0 } else { offset(&it.kind, is_it)? }))
    }
    let is_string = kind.name == "String" && kind.size == 24 && kind.parts <= MOST_PARTS;
    is_string.then(|| offset(kind, |it| it.name == "vec" && it.kind.name.starts_with("Vec<u8")))??;
    let pointer_at = offset(kind, |it| matches!(it.kind.kind, Kind::Pointer { .. }))?;
    Some(Type::Text { size: kind.size, pointer_at, length_at: Some(offset(kind, |it| it.name == "len")?) })
}

fn record(record: &types::Type, form: Form, members: &[Member], has_gnu_strings: bool) -> Option<Type> {
    let (size, mut fields) = (record.size, Vec::new());
    for member in members {
        let (kind, offset) = (shown(&member.kind, has_gnu_strings), member.offset.filter(|&offset| offset <= size)?);
        if !(member.is_base && matches!(&kind, Type::Struct { fields, .. } if fields.is_empty())) {
            // Only one member of a union is in use, so the others are no pointers.
            let kind = if form == Form::Union { unfollowed(kind) } else { kind };
            fields.push(Field { name: member.name.clone(), kind, offset, bits: member.bits });
        }
    }
    let offset = |name: &str| fields.iter().find(|field| field.name == name).map(|field| field.offset);
    let text = match record.name.as_str() {
        "&str" | "&mut str" => offset("data_ptr").zip(offset("length")),
        name if name.starts_with("basic_string_view<char,") => offset("_M_str").zip(offset("_M_len")),
        _ => None,
    };
    Some(text.map_or(Type::Struct { size, fields }, |(pointer_at, at)| Type::Text {
        size,
        pointer_at,
        length_at: Some(at),
    }))
}

fn unfollowed(kind: Type) -> Type {
    match kind {
        Type::Text { size: 8, .. } => Type::Pointer,
        Type::Text { .. } => Type::Absent(LEFT_OUT.into()),
        Type::Array { element, length } => Type::Array { element: Box::new(unfollowed(*element)), length },
        Type::Struct { size, fields } => Type::Struct {
            size,
            fields: fields.into_iter().map(|it| Field { kind: unfollowed(it.kind), ..it }).collect(),
        },
        other => other,
    }
}
