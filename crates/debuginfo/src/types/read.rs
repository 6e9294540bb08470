//! Reads types from DWARF, each once.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use gimli::{AttributeValue, DwAte};
use model::ModuleAddress;
use rustc_hash::FxHashMap;

use super::names::Names;
use super::{Form, Kind, MOST_LEVELS, Member, Type, TypeId, copying, layers, underlying};
use crate::dwarf::{Dwarf, Entry, Key, constant};

/// A larger record is neither passed in registers nor shown, so its members need no definitions.
const LARGEST_COMPLETED: u32 = 64;

/// The types of one module. Every call takes that module's DWARF.
#[derive(Default)]
pub struct Types {
    known: RefCell<FxHashMap<Key, Rc<Type>>>,
    names: OnceCell<Names>,
}

impl Types {
    pub fn get(&self, dwarf: &Dwarf, id: Option<TypeId>) -> Rc<Type> {
        self.of(id.and_then(|id| dwarf.entry(id.0)))
    }

    /// By a name such as `struct request`, `request` or `request_t`. Where units differ, that of the code at `address`
    /// counts. If that does not settle it, there is one for each layout.
    pub fn named(&self, dwarf: &Dwarf, name: &str, address: Option<ModuleAddress>) -> Vec<Rc<Type>> {
        let function = address.and_then(|address| dwarf.function_holding(address));
        self.names(dwarf).meanings(dwarf, name, function).into_iter().map(|key| self.of(dwarf.entry(key))).collect()
    }

    /// The definition of a type that is only declared, if some unit has it. The first search is slow.
    pub fn defined(&self, dwarf: &Dwarf, kind: Rc<Type>) -> Rc<Type> {
        self.definition(dwarf, kind, 0)
    }

    pub fn of(&self, entry: Option<Entry<'_>>) -> Rc<Type> {
        self.nested(entry, 0)
    }

    /// The type of a value that is passed or returned, with its definition. A string is known by its name.
    pub(crate) fn passed(&self, entry: Option<Entry<'_>>, level: u32) -> Rc<Type> {
        match (self.nested(entry, level), entry) {
            (kind, Some(entry)) if !kind.name.starts_with("basic_string<") => self.definition(entry.dwarf, kind, level),
            (kind, _) => kind,
        }
    }

    fn names(&self, dwarf: &Dwarf) -> &Names {
        self.names.get_or_init(|| Names::new(dwarf))
    }

    fn definition(&self, dwarf: &Dwarf, kind: Rc<Type>, level: u32) -> Rc<Type> {
        let Kind::Declared(id) = kind.kind else { return kind };
        self.names(dwarf).definition(dwarf, id.0).map_or(kind, |key| self.nested(dwarf.entry(key), level))
    }

    fn nested(&self, named: Option<Entry<'_>>, level: u32) -> Rc<Type> {
        let Some(entry) = underlying(named).filter(|_| level < MOST_LEVELS) else { return Rc::new(Type::unknown()) };
        // Only its typedefs tell `uint8_t` from `unsigned char`.
        let named = named.filter(|_| entry.tag() == gimli::DW_TAG_base_type).unwrap_or(entry);
        if let Some(known) = self.known.borrow().get(&named.key()) {
            return known.clone();
        }
        // A type that holds itself finds this.
        self.known.borrow_mut().insert(named.key(), Rc::new(Type::unknown()));
        let kind = Rc::new(self.read(named, entry, level + 1).unwrap_or_else(Type::unknown));
        self.known.borrow_mut().insert(named.key(), kind.clone());
        kind
    }

    fn read(&self, named: Entry<'_>, entry: Entry<'_>, level: u32) -> Option<Type> {
        let size = entry.number(gimli::DW_AT_byte_size).and_then(|size| u32::try_from(size).ok());
        let (name, target) = (entry.name().unwrap_or_default(), entry.kind().map(|target| TypeId(target.key())));
        let opaque = || Type::new(String::new(), 8, Kind::Pointer { target: None, is_text: false });
        Some(match entry.tag() {
            gimli::DW_TAG_base_type => {
                let is_named = |part: &str| layers(Some(named)).any(|it| it.name().is_some_and(|it| it.contains(part)));
                base(name, encoding(entry)?, size?, &is_named)?
            }
            gimli::DW_TAG_pointer_type => {
                let is_text = underlying(entry.kind()).is_some_and(is_character);
                Type::new(name, 8, Kind::Pointer { target, is_text })
            }
            gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => {
                Type::new(name, 8, Kind::Reference(target))
            }
            gimli::DW_TAG_unspecified_type if name.contains("nullptr") => opaque(),
            gimli::DW_TAG_ptr_to_member_type => match underlying(entry.kind())?.tag() {
                gimli::DW_TAG_subroutine_type => array(Rc::new(opaque()), Some(2), false)?,
                _ => Type::new(name, 8, Kind::Integer { signed: true }),
            },
            gimli::DW_TAG_enumeration_type => {
                let base = self.nested(entry.kind(), level);
                let variant = |it: Entry<'_>| Some((it.name()?, constant(it.own(gimli::DW_AT_const_value)?)?));
                let variants: Vec<_> = entry.children().into_iter().filter_map(variant).collect();
                let signed = match base.kind {
                    Kind::Integer { signed } | Kind::Character { signed } => signed,
                    _ => variants.iter().any(|variant| variant.1 < 0),
                };
                match size.unwrap_or(base.size) {
                    size @ (1 | 2 | 4 | 8) => Type::new(name, size, Kind::Enum { signed, variants }),
                    16 => Type::new(name, 16, Kind::Integer { signed }),
                    // Rust's enums with one variant or none.
                    0 if size.is_some() => Type::new(name, 0, Kind::Integer { signed }),
                    _ => return None,
                }
            }
            gimli::DW_TAG_array_type => {
                let length = |range: &Entry<'_>| {
                    let count = range.number(gimli::DW_AT_count);
                    u32::try_from(count.or_else(|| range.number(gimli::DW_AT_upper_bound)?.checked_add(1))?).ok()
                };
                let ranges: Vec<_> = entry.children().into_iter().take(MOST_LEVELS as usize).collect();
                let (outermost, inner) = ranges.split_first()?;
                let mut element = self.nested(entry.kind(), level);
                for range in inner.iter().rev() {
                    element = Rc::new(array(element, length(range), false)?);
                }
                array(element, length(outermost), entry.own(gimli::DW_AT_GNU_vector).is_some())?
            }
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => match size {
                Some(size) if entry.own(gimli::DW_AT_declaration).is_none() => self.record(entry, name, size, level),
                _ => Type {
                    copying: copying::of_declared(entry, &name),
                    ..Type::new(name, 0, Kind::Declared(TypeId(entry.key())))
                },
            },
            _ => return None,
        })
    }

    fn record(&self, entry: Entry<'_>, name: String, size: u32, level: u32) -> Type {
        let mut form = if entry.tag() == gimli::DW_TAG_union_type { Form::Union } else { Form::Struct };
        let mut entries = entry.children();
        if let Some(variants) = entries.iter().find(|it| it.tag() == gimli::DW_TAG_variant_part) {
            (form, entries) = (Form::Variants, variants.descendants().collect());
        }
        entries.retain(|it| {
            matches!(it.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance)
                && it.own(gimli::DW_AT_declaration).is_none()
        });
        let member = |member: &Entry<'_>| {
            let kind = match size <= LARGEST_COMPLETED {
                true => self.passed(member.kind(), level),
                false => self.nested(member.kind(), level),
            };
            let (position, is_base) = (member.position(kind.size), member.tag() == gimli::DW_TAG_inheritance);
            let name = member.name().filter(|_| !is_base).unwrap_or_default();
            Member { name, kind, is_base, offset: position.map(|it| it.0), bits: position.and_then(|it| it.1) }
        };
        let members = entries.iter().map(member).collect();
        let mut record = Type::new(name, size, Kind::Record { id: TypeId(entry.key()), form, members });
        let stated = |entry: &Entry<'_>| entry.number(gimli::DW_AT_alignment).filter(|it| it.is_power_of_two());
        let most = |entries: &[Entry<'_>]| entries.iter().filter_map(stated).max().unwrap_or(1).min(1 << 16) as u32;
        record.natural_alignment = record.alignment.max(most(&entries));
        record.alignment = record.natural_alignment.max(most(&[entry]));
        record.copying = copying::of_class(entry, &record.name, record.copying);
        record
    }
}

fn encoding(entry: Entry<'_>) -> Option<DwAte> {
    if let AttributeValue::Encoding(encoding) = entry.own(gimli::DW_AT_encoding)? { Some(encoding) } else { None }
}

fn is_character(entry: Entry<'_>) -> bool {
    entry.tag() == gimli::DW_TAG_base_type
        && entry.number(gimli::DW_AT_byte_size) == Some(1)
        && matches!(encoding(entry), Some(gimli::DW_ATE_signed_char | gimli::DW_ATE_unsigned_char | gimli::DW_ATE_UTF))
}

fn array(element: Rc<Type>, length: Option<u32>, is_vector: bool) -> Option<Type> {
    let size = element.size.checked_mul(length.unwrap_or(0))?;
    // A vector of three has room for four.
    let size = if is_vector { size.checked_next_power_of_two()? } else { size };
    Some(Type::new(String::new(), size, Kind::Array { element, length, is_vector }))
}

/// `is_named` looks for some text in the names of the type and of its typedefs.
fn base(name: String, encoding: DwAte, size: u32, is_named: &dyn Fn(&str) -> bool) -> Option<Type> {
    let signed = matches!(encoding, gimli::DW_ATE_signed | gimli::DW_ATE_signed_char);
    let kind = match (encoding, size) {
        (gimli::DW_ATE_boolean, 1) => Kind::Bool,
        (gimli::DW_ATE_signed_char | gimli::DW_ATE_unsigned_char, 1) if !is_named("int8") => Kind::Character { signed },
        (gimli::DW_ATE_float, 16) if !name.contains("128") => Kind::LONG_DOUBLE,
        (gimli::DW_ATE_float, 2 | 4 | 8 | 16) => Kind::Float,
        (gimli::DW_ATE_decimal_float, 4 | 8 | 16) => Kind::Decimal,
        (gimli::DW_ATE_complex_float, _) => {
            return array(Rc::new(base(name, gimli::DW_ATE_float, size / 2, is_named)?), Some(2), false);
        }
        (gimli::DW_ATE_float | gimli::DW_ATE_decimal_float | gimli::DW_ATE_lo_user, _) => return None,
        (_, 0 | 1 | 2 | 4 | 8 | 16) => Kind::Integer { signed },
        _ => return None,
    };
    Some(Type::new(name, size, kind))
}
