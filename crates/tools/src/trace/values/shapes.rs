//! DWARF's types as a trace shows them and as the ABI passes them.

use std::rc::Rc;

use debuginfo::{Entry, Key, constant};
use gimli::{AttributeValue, DwAte};
use recording::values::{Field, Type};
use rustc_hash::FxHashMap;

use super::plan::LARGEST_VALUE;
use crate::trace::arch::convention::{Class, Layout};

/// Types that nest deeper are taken for a loop.
const MOST_LAYERS: usize = 48;
/// A value with more parts or levels than this is left out.
const MOST_PARTS: u32 = 80;
const MOST_LEVELS: u32 = 6;
const LEFT_OUT: &str = "{...}";

#[derive(Clone)]
pub(super) struct Shape {
    pub kind: Type,
    /// `None` if DWARF does not give it.
    pub layout: Option<Layout>,
    /// A C++ object that cannot be copied bit by bit, and is passed by its address.
    pub is_pinned: bool,
    pub is_aggregate: bool,
    /// How many parts and levels are shown.
    extent: (u32, u32),
}

impl Shape {
    pub fn scalar(kind: Type, class: Class, size: u32) -> Self {
        Self {
            kind,
            layout: Some(Layout::of_class(class, size)),
            is_pinned: false,
            is_aggregate: false,
            extent: (1, 0),
        }
    }

    fn unknown() -> Self {
        Self { layout: None, ..Self::scalar(Type::Absent("?".into()), Class::Memory, 0) }
    }

    fn aggregate(kind: Type, layout: Option<Layout>, (parts, levels): (u32, u32)) -> Self {
        let is_shown = kind.size() <= LARGEST_VALUE && parts < MOST_PARTS && levels < MOST_LEVELS;
        let (kind, extent) =
            if is_shown { (kind, (parts + 1, levels + 1)) } else { (Type::Absent(LEFT_OUT.into()), (1, 0)) };
        Self { kind, layout, is_pinned: false, is_aggregate: true, extent }
    }

    /// What stands behind a pointer that is followed.
    pub fn behind_pointer(&self) -> Type {
        if matches!(self.kind, Type::Absent(_)) { Type::Pointer } else { Type::Reference(Box::new(self.kind.clone())) }
    }
}

#[derive(Default)]
pub(super) struct Shapes {
    known: FxHashMap<Key, Rc<Shape>>,
    /// `std::string` is that of libstdc++, which clang's DWARF often only names.
    pub has_gnu_strings: bool,
}

/// The type under its typedefs and qualifiers. `None` is `void`.
pub(super) fn underlying(entry: Option<Entry<'_>>) -> Option<Entry<'_>> {
    use gimli::{DW_TAG_atomic_type, DW_TAG_const_type, DW_TAG_restrict_type, DW_TAG_typedef, DW_TAG_volatile_type};
    const WRAPPERS: [gimli::DwTag; 5] =
        [DW_TAG_typedef, DW_TAG_const_type, DW_TAG_volatile_type, DW_TAG_restrict_type, DW_TAG_atomic_type];
    std::iter::successors(entry, Entry::kind).take(MOST_LAYERS).find(|entry| !WRAPPERS.contains(&entry.tag()))
}

fn encoding(entry: &Entry<'_>) -> Option<DwAte> {
    if let AttributeValue::Encoding(encoding) = entry.own(gimli::DW_AT_encoding)? { Some(encoding) } else { None }
}

fn is_character(entry: Option<Entry<'_>>) -> bool {
    underlying(entry).is_some_and(|entry| {
        entry.number(gimli::DW_AT_byte_size) == Some(1)
            && entry.tag() == gimli::DW_TAG_base_type
            && matches!(
                encoding(&entry),
                Some(gimli::DW_ATE_signed_char | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_UTF)
            )
    })
}

impl Shapes {
    /// The shape of a parameter or a result. A reference shows what it refers to.
    pub fn of_value(&mut self, entry: Option<Entry<'_>>) -> Rc<Shape> {
        match underlying(entry.clone()) {
            Some(it) if matches!(it.tag(), gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type) => {
                Rc::new(Shape::scalar(self.of(it.kind(), 0).behind_pointer(), Class::Integer, 8))
            }
            _ => self.of(entry, 0),
        }
    }

    fn of(&mut self, entry: Option<Entry<'_>>, layers: usize) -> Rc<Shape> {
        let Some(entry) = entry.filter(|_| layers < MOST_LAYERS) else { return Rc::new(Shape::unknown()) };
        if let Some(known) = self.known.get(&entry.key()) {
            return known.clone();
        }
        // A type that holds itself finds this.
        self.known.insert(entry.key(), Rc::new(Shape::unknown()));
        let shape = Rc::new(self.convert(&entry, layers + 1).unwrap_or_else(Shape::unknown));
        self.known.insert(entry.key(), shape.clone());
        shape
    }

    fn convert(&mut self, named: &Entry<'_>, layers: usize) -> Option<Shape> {
        let entry = underlying(Some(named.clone()))?;
        let size = entry.number(gimli::DW_AT_byte_size).and_then(|size| u32::try_from(size).ok());
        let word = |kind| Some(Shape::scalar(kind, Class::Integer, 8));
        match entry.tag() {
            gimli::DW_TAG_base_type => {
                let names = std::iter::successors(Some(named.clone()), Entry::kind)
                    .take(MOST_LAYERS)
                    .filter_map(|it| it.name());
                base(encoding(&entry)?, size?, &names.collect::<Vec<_>>())
            }
            gimli::DW_TAG_pointer_type if is_character(entry.kind()) => word(Type::STRING),
            gimli::DW_TAG_pointer_type
            | gimli::DW_TAG_reference_type
            | gimli::DW_TAG_rvalue_reference_type
            | gimli::DW_TAG_unspecified_type => word(Type::Pointer),
            gimli::DW_TAG_ptr_to_member_type => {
                let is_method = underlying(entry.kind())?.tag() == gimli::DW_TAG_subroutine_type;
                let words = Type::Array { element: Box::new(Type::Pointer), length: 2 };
                let mut layout = Layout::of_class(Class::Integer, 16);
                layout.alignment = 8;
                if is_method {
                    Some(Shape::aggregate(words, Some(layout), (2, 0)))
                } else {
                    word(Type::Integer { size: 8, signed: true })
                }
            }
            gimli::DW_TAG_enumeration_type => {
                let size = size
                    .or_else(|| Some(self.of(entry.kind(), layers).layout?.size))
                    .filter(|size| (1..=8).contains(size))?;
                let variant = |it: &Entry| Some((it.name()?, constant(it.own(gimli::DW_AT_const_value)?)?));
                let variants: Vec<_> = entry.children().iter().filter_map(variant).collect();
                let signed = variants.iter().any(|variant| variant.1 < 0)
                    || underlying(entry.kind()).is_some_and(|base| encoding(&base) == Some(gimli::DW_ATE_signed));
                Some(Shape::scalar(Type::Enum { size: size as u8, signed, variants }, Class::Integer, size))
            }
            gimli::DW_TAG_array_type => self.array(&entry, layers),
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                Some(self.record(entry, layers))
            }
            _ => None,
        }
    }

    fn array(&mut self, entry: &Entry<'_>, layers: usize) -> Option<Shape> {
        let mut shape = (*self.of(entry.kind(), layers)).clone();
        for range in entry.children().iter().rev().take(MOST_LAYERS) {
            let count =
                range.number(gimli::DW_AT_count).or_else(|| range.number(gimli::DW_AT_upper_bound)?.checked_add(1));
            let (length, element) = (u32::try_from(count.unwrap_or(0)).ok()?, shape.layout?);
            let mut layout = Layout::aggregate(element.size.checked_mul(length)?, element.alignment);
            (0..length.min(16)).for_each(|place| layout.add(&element, place * element.size));
            if entry.own(gimli::DW_AT_GNU_vector).is_some() {
                layout = Layout::of_class(Class::Vector, layout.size);
            }
            let (kind, parts) = match shape.kind {
                Type::Character { .. } => (Type::Characters { length }, 1),
                _ if layout.size > 16 && !layout.is_in_memory() => (shape.kind, MOST_PARTS),
                element => (Type::Array { element: Box::new(element), length }, shape.extent.0.saturating_mul(length)),
            };
            shape =
                Shape { is_pinned: shape.is_pinned, ..Shape::aggregate(kind, Some(layout), (parts, shape.extent.1)) };
        }
        Some(shape)
    }

    fn record(&mut self, entry: Entry<'_>, layers: usize) -> Shape {
        let name = entry.name().unwrap_or_default();
        if self.has_gnu_strings && name.starts_with("basic_string<char, std::char_traits<char>, std::allocator") {
            let text = Type::Text { size: 32, pointer_at: 0, length_at: Some(8) };
            return Shape { is_pinned: true, ..Shape::aggregate(text, Some(Layout::aggregate(32, 8)), (0, 0)) };
        }
        // A compiler leaves a definition to another file only for a class with constructors or virtual functions.
        let Some(size) = entry.number(gimli::DW_AT_byte_size).and_then(|size| u32::try_from(size).ok()) else {
            return Shape { is_pinned: true, kind: Type::Absent(LEFT_OUT.into()), ..Shape::unknown() };
        };
        let alignment = entry.number(gimli::DW_AT_alignment).map_or(1, |alignment| alignment.clamp(1, 1 << 16) as u32);
        let (mut layout, mut fields, mut extent) = (Some(Layout::aggregate(size, alignment)), Vec::new(), (0u32, 0));
        let (members, mut holds_pinned) = (entry.children(), false);
        let is_data = |member: &&Entry| {
            matches!(member.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance)
                && member.own(gimli::DW_AT_declaration).is_none()
        };
        for member in members.iter().filter(is_data) {
            let shape = self.of(member.kind(), layers);
            holds_pinned |= shape.is_pinned;
            let Some((offset, bits)) = member.position(shape.kind.size()).filter(|_| shape.layout.is_some()) else {
                (layout, extent.0) = (layout.filter(Layout::is_in_memory), MOST_PARTS);
                continue;
            };
            if let Some((layout, part)) = layout.as_mut().zip(shape.layout) {
                let mut bytes = Layout::of_class(
                    Class::Integer,
                    bits.map_or(0, |(first, width)| (first + width).div_ceil(8).into()),
                );
                bytes.alignment = 1;
                layout.add(if bits.is_some() { &bytes } else { &part }, offset);
            }
            let is_base = member.tag() == gimli::DW_TAG_inheritance;
            if is_base && matches!(&shape.kind, Type::Struct { fields, .. } if fields.is_empty()) {
                continue;
            }
            // Only one member of a union is in use, so the others are no pointers.
            let kind = if entry.tag() == gimli::DW_TAG_union_type {
                unfollowed(shape.kind.clone())
            } else {
                shape.kind.clone()
            };
            extent = (extent.0.saturating_add(shape.extent.0), extent.1.max(shape.extent.1));
            fields.push(Field { name: member.name().filter(|_| !is_base).unwrap_or_default(), kind, offset, bits });
        }
        if members.iter().any(|member| member.tag() == gimli::DW_TAG_variant_part) {
            extent.0 = MOST_PARTS;
        }
        let offset = |name: &str| fields.iter().find(|field| field.name == name).map(|field| field.offset);
        let view = match name.as_str() {
            "&str" | "&mut str" => offset("data_ptr").zip(offset("length")),
            _ if name.starts_with("basic_string_view<char,") => offset("_M_str").zip(offset("_M_len")),
            _ => None,
        };
        let kind = view.map_or(Type::Struct { size, fields }, |(pointer_at, at)| Type::Text {
            size,
            pointer_at,
            length_at: Some(at),
        });
        let is_pinned = match entry.own(gimli::DW_AT_calling_convention) {
            Some(AttributeValue::CallingConvention(convention)) => convention == gimli::DW_CC_pass_by_reference,
            _ => holds_pinned || has_own_copying(&entry, &name, &members),
        };
        Shape { is_pinned, ..Shape::aggregate(kind, layout, extent) }
    }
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

/// `names` are those of the type and of its typedefs.
fn base(encoding: DwAte, size: u32, names: &[String]) -> Option<Shape> {
    let is_named = |part: &str| names.iter().any(|name| name.contains(part));
    let integer = |kind| Shape::scalar(kind, Class::Integer, size);
    let signed = matches!(encoding, gimli::DW_ATE_signed | gimli::DW_ATE_signed_char);
    Some(match (encoding, size) {
        (gimli::DW_ATE_boolean, 1) => integer(Type::Bool),
        (gimli::DW_ATE_signed_char | gimli::DW_ATE_unsigned_char, 1) if !is_named("int8") => {
            integer(Type::Character { signed })
        }
        (gimli::DW_ATE_float, 4 | 8) => Shape::scalar(Type::Float { size: size as u8 }, Class::Vector, size),
        (gimli::DW_ATE_float, 16) if !is_named("128") => Shape::scalar(Type::Float { size: 16 }, Class::Extended, size),
        (gimli::DW_ATE_float | gimli::DW_ATE_decimal_float, _) => {
            Shape::scalar(Type::Absent("?".into()), Class::Vector, size)
        }
        (gimli::DW_ATE_complex_float, 8 | 16) => {
            let (half, mut layout) = (Layout::of_class(Class::Vector, size / 2), Layout::aggregate(size, 1));
            [0, size / 2].into_iter().for_each(|offset| layout.add(&half, offset));
            let parts = Type::Array { element: Box::new(Type::Float { size: size as u8 / 2 }), length: 2 };
            Shape::aggregate(parts, Some(layout), (2, 0))
        }
        (_, 0) => integer(Type::Absent("()".into())),
        (_, 1 | 2 | 4 | 8 | 16) => integer(Type::Integer { size: size as u8, signed }),
        _ => return None,
    })
}

/// Whether a class has virtual parts, a destructor or a way to be copied that its author wrote, or none that is allowed.
fn has_own_copying(class: &Entry<'_>, name: &str, members: &[Entry<'_>]) -> bool {
    let bare = name.split('<').next().unwrap_or(name);
    let (mut deleted, mut allowed) = (false, false);
    for member in members {
        if member.own(gimli::DW_AT_virtuality).is_some() {
            return true;
        }
        let method = member.name().filter(|_| member.tag() == gimli::DW_TAG_subprogram).unwrap_or_default();
        let copies = || {
            let mut parameters = member.children();
            parameters
                .retain(|it| it.tag() == gimli::DW_TAG_formal_parameter && it.own(gimli::DW_AT_artificial).is_none());
            let reference = parameters.first().filter(|_| parameters.len() == 1).and_then(|it| underlying(it.kind()));
            let is_reference =
                |it: &Entry| matches!(it.tag(), gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type);
            reference
                .filter(is_reference)
                .and_then(|it| underlying(it.kind()))
                .is_some_and(|it| it.key() == class.key())
        };
        let is_copy = !bare.is_empty() && method == bare && copies();
        let is_deleted = member.own(gimli::DW_AT_deleted).is_some();
        let is_implicit = member.own(gimli::DW_AT_artificial).is_some()
            || member.number(gimli::DW_AT_defaulted) == Some(gimli::DW_DEFAULTED_in_class.0.into());
        if (is_copy || method.starts_with('~')) && !is_deleted && !is_implicit {
            return true;
        }
        (deleted, allowed) = (deleted || (is_copy && is_deleted), allowed || (is_copy && !is_deleted));
    }
    deleted && !allowed
}
