//! One entry of DWARF, from which every reference can be followed, into whichever unit or file it leads.

use std::ops::Range;

use gimli::{AttributeValue, DwAt, DwTag, Expression, Operation, UnitOffset, UnitRef, UnitSectionOffset};
use model::ModuleAddress;

use super::unit::Unit;
use super::{Dwarf, FileId, Reader};

/// A definition refers to its abstract form, and that to its declaration. Longer chains are loops.
const MOST_REFERENCES: usize = 8;
/// More than a small struct in pieces needs.
const MOST_OPERATIONS: usize = 64;

/// Tells an entry from all others of its module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub(super) file: FileId,
    pub(super) offset: UnitSectionOffset,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub dwarf: &'a Dwarf,
    pub(super) unit: &'a Unit,
    pub(super) offset: UnitOffset,
}

pub fn constant(value: AttributeValue<Reader>) -> Option<i64> {
    value.udata_value().map(|number| number as i64).or(value.sdata_value())
}

impl<'a> Entry<'a> {
    pub(super) fn new(dwarf: &'a Dwarf, unit: &'a Unit, offset: UnitOffset) -> Self {
        Self { dwarf, unit, offset }
    }

    pub(super) fn root_of(dwarf: &'a Dwarf, unit: &'a Unit) -> Self {
        Self::new(dwarf, unit, unit.root())
    }

    pub fn key(&self) -> Key {
        Key { file: self.unit.file, offset: self.offset.to_unit_section_offset(&self.unit.parsed) }
    }

    pub fn unit(&self) -> UnitRef<'a, Reader> {
        self.unit.borrow()
    }

    pub fn tag(&self) -> DwTag {
        self.unit.parsed.entry(self.offset).map_or(gimli::DW_TAG_null, |entry| entry.tag())
    }

    pub fn own(&self, name: DwAt) -> Option<AttributeValue<Reader>> {
        self.unit.parsed.entry(self.offset).ok()?.attr_value(name).ok()?
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.own(name)?.udata_value()
    }

    pub fn text(&self, value: AttributeValue<Reader>) -> Option<String> {
        Some(String::from_utf8_lossy(&self.unit().attr_string(value).ok()?).into_owned())
    }

    /// A unit may declare a type only to say which type unit has it. That declaration is passed through.
    pub fn follow(&self, name: DwAt) -> Option<Self> {
        let target = self.target(name)?;
        target.target(gimli::DW_AT_signature).or(Some(target))
    }

    fn target(&self, name: DwAt) -> Option<Self> {
        let target = match self.own(name)? {
            AttributeValue::UnitRef(offset) => Self { offset, ..*self },
            AttributeValue::DebugInfoRef(offset) => self.dwarf.entry_at(self.unit.file, offset.into())?,
            AttributeValue::DebugInfoRefSup(offset) => self.dwarf.entry_at(FileId::Supplementary, offset.into())?,
            AttributeValue::DebugTypesRef(signature) => self.dwarf.signed_type(self.unit.file, signature)?,
            _ => return None,
        };
        (target.offset.0 < target.unit.parsed.header.length_including_self()).then_some(target)
    }

    /// This entry, and then those that it takes its other attributes from.
    pub fn lineage(&self) -> impl Iterator<Item = Self> + use<'a> {
        let origin = |entry: &Self| {
            entry.follow(gimli::DW_AT_abstract_origin).or_else(|| entry.follow(gimli::DW_AT_specification))
        };
        std::iter::successors(Some(*self), origin).take(MOST_REFERENCES)
    }

    pub fn name(&self) -> Option<String> {
        self.lineage().find_map(|entry| entry.text(entry.own(gimli::DW_AT_name)?))
    }

    /// `None` is `void`.
    pub fn kind(&self) -> Option<Self> {
        self.lineage().find_map(|entry| entry.follow(gimli::DW_AT_type))
    }

    pub fn linkage_name(&self) -> Option<String> {
        let own =
            |entry: &Self| entry.own(gimli::DW_AT_linkage_name).or_else(|| entry.own(gimli::DW_AT_MIPS_linkage_name));
        self.lineage().find_map(|entry| entry.text(own(&entry)?))
    }

    /// The path of the source file that an attribute such as `DW_AT_decl_file` gives by number.
    pub fn file(&self, name: DwAt) -> Option<&'a str> {
        let AttributeValue::FileIndex(number) = self.own(name)? else { return None };
        self.dwarf.skeleton_of(self.unit)?.file_path(number)
    }

    pub fn line(&self, name: DwAt) -> Option<u32> {
        self.number(name)?.try_into().ok().filter(|&line| line != 0)
    }

    pub fn is_variable(&self) -> bool {
        self.tag() == gimli::DW_TAG_variable
    }

    pub fn is_rust(&self) -> bool {
        self.language() == Some(gimli::DW_LANG_Rust)
    }

    pub fn is_struct(&self) -> bool {
        self.tag() == gimli::DW_TAG_structure_type
    }

    /// A function, or a call of one that was inlined.
    pub fn is_call(&self) -> bool {
        matches!(self.tag(), gimli::DW_TAG_subprogram | gimli::DW_TAG_inlined_subroutine)
    }

    pub(crate) fn part_at(&self, start: ModuleAddress) -> Option<Range<ModuleAddress>> {
        self.unit.ranges(self.offset).find(|range| range.start == start)
    }

    /// The namespace, class or function in which a type or a function is declared.
    pub(crate) fn scope(&self) -> Option<Self> {
        let declaration = self.lineage().last()?;
        Some(Self { offset: declaration.unit.scope_of(declaration.offset)?, ..declaration })
    }

    pub fn children(&self) -> Vec<Self> {
        let children = self.unit.below(self.offset).filter(|&(_, depth, _)| depth == 1);
        children.map(|(offset, ..)| Self { offset, ..*self }).collect()
    }

    pub fn expression(&self, name: gimli::DwAt, address: ModuleAddress) -> Option<Expression<Reader>> {
        let value = self.own(name)?;
        value.exprloc_value().or_else(|| {
            let mut list = self.unit().attr_locations(value).ok()??;
            std::iter::from_fn(|| list.next().ok()?)
                .find(|entry| (entry.range.begin..entry.range.end).contains(&address.0))
                .map(|entry| entry.data)
        })
    }

    /// If a function begins with an assignment that takes no instruction, gcc gives the parameter's place before it
    /// for an empty range of addresses.
    pub(crate) fn location_on_arrival(&self, entry: ModuleAddress) -> Option<Expression<Reader>> {
        use gimli::RawLocListEntry::{AddressOrOffsetPair, OffsetPair, StartEnd, StartLength, StartxLength};
        let mut list = self.unit().attr_locations(self.own(gimli::DW_AT_location)?).ok()??;
        loop {
            let mut raw = list.next_raw().ok()??;
            // gimli passes over an empty range.
            match &mut raw {
                AddressOrOffsetPair { begin, end, .. }
                | OffsetPair { begin, end, .. }
                | StartEnd { begin, end, .. } => *end = begin.saturating_add(1).max(*end),
                StartLength { length, .. } | StartxLength { length, .. } => *length = (*length).max(1),
                _ => {}
            }
            if let Some(found) = list.convert_raw(raw).ok()?.filter(|found| found.range.begin == entry.0) {
                return Some(found.data);
            }
        }
    }

    /// Where the first entry of its list of locations starts.
    pub(crate) fn first_located(&self) -> Option<ModuleAddress> {
        let mut list = self.unit().attr_locations(self.own(gimli::DW_AT_location)?).ok()??;
        Some(ModuleAddress(list.next().ok()??.range.begin))
    }

    pub fn operations(&self, expression: Expression<Reader>) -> Option<Vec<Operation<Reader>>> {
        let mut operations = expression.operations(self.unit.parsed.encoding());
        std::iter::from_fn(|| operations.next().transpose()).take(MOST_OPERATIONS).collect::<Result<_, _>>().ok()
    }

    /// The address of a variable that has the same one for the whole run.
    pub fn static_address(&self) -> Option<ModuleAddress> {
        match self.operations(self.own(gimli::DW_AT_location)?.exprloc_value()?)?[..] {
            [Operation::Address { address }] => Some(ModuleAddress(address)),
            [Operation::AddressIndex { index }] => self.unit().address(index).ok().map(ModuleAddress),
            _ => None,
        }
    }

    /// A member's offset, and for a bit-field its first bit from there and its width. A virtual base has none.
    pub fn position(&self, size: u32) -> Option<(u32, Option<(u8, u8)>)> {
        let offset = self.own(gimli::DW_AT_data_member_location).map_or(Some(0), |offset| offset.udata_value())?;
        let width = self.number(gimli::DW_AT_bit_size);
        // Before DWARF 4, bits count from the top of the word that holds them.
        let from_top = self.own(gimli::DW_AT_bit_offset).and_then(constant).map(|above| {
            let word = self.number(gimli::DW_AT_byte_size).unwrap_or(size.into());
            word.wrapping_mul(8).wrapping_sub(above as u64).wrapping_sub(width.unwrap_or(0))
        });
        let bit =
            offset.wrapping_mul(8).wrapping_add(self.number(gimli::DW_AT_data_bit_offset).or(from_top).unwrap_or(0));
        Some(((bit / 8) as u32, width.map(|width| (bit as u8 % 8, width.clamp(1, 64) as u8))))
    }

    pub(crate) fn language(&self) -> Option<gimli::DwLang> {
        let language = self.root()?.own(gimli::DW_AT_language)?;
        if let AttributeValue::Language(language) = language { Some(language) } else { None }
    }

    /// The entry of its unit.
    pub fn root(&self) -> Option<Self> {
        Some(Self::root_of(self.dwarf, self.unit))
    }

    /// The compiler of its unit, with the version.
    pub(crate) fn producer(&self) -> String {
        let root = Self::root_of(self.dwarf, self.unit);
        root.own(gimli::DW_AT_producer).and_then(|producer| root.text(producer)).unwrap_or_default()
    }

    /// The addresses of the static variables of its unit, and whether it lists them all: with `-g1` it has none.
    pub fn statics_of_unit(&self) -> (Vec<ModuleAddress>, bool) {
        let tagged = |tag| Self::root_of(self.dwarf, self.unit).descendants().filter(move |entry| entry.tag() == tag);
        let addresses = tagged(gimli::DW_TAG_variable).filter_map(|variable| variable.static_address());
        (addresses.collect(), tagged(gimli::DW_TAG_base_type).next().is_some())
    }

    /// Every entry below this one.
    pub fn descendants(&self) -> impl Iterator<Item = Self> + use<'a> {
        let parent = *self;
        self.unit.below(self.offset).map(move |(offset, ..)| Self { offset, ..parent })
    }
}
