//! The DWARF sections of one file, and its units. A unit is parsed when it is first asked for.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use binary::Elf;
use gimli::{DebugTypeSignature, DwoId, RunTimeEndian, SectionId, UnitHeader, UnitOffset, UnitSectionOffset, UnitType};
use model::ModuleAddress;
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

use super::unit::{Unit, range};
use super::{FileId, Reader};

type Sections = gimli::Dwarf<Reader>;

pub(super) fn sections(elf: &Elf, is_split: bool) -> Option<Sections> {
    let file = elf.object()?;
    let sections = Sections::load(|id| section(&file, id, is_split));
    sections.inspect_err(|error| log::debug!("the DWARF of {:?} cannot be read: {error}", elf.path)).ok()
}

/// gcc gives each type unit of a `.dwo` a section of its own, all with one name. They are joined as a linker would.
fn section(file: &object::File, id: SectionId, is_split: bool) -> Result<Reader, object::Error> {
    let wanted = if is_split { id.dwo_name() } else { Some(id.name()) }.filter(|_| id != SectionId::DebugMacro);
    let is_wanted =
        |name: &str| wanted.is_some_and(|wanted| name == wanted || name.strip_prefix(".z") == Some(&wanted[1..]));
    let mut data = Cow::default();
    for part in file.sections().filter(|section| section.name().is_ok_and(is_wanted)) {
        let mut bytes = part.uncompressed_data()?;
        if file.kind() == object::ObjectKind::Relocatable && !is_split {
            crate::unlinked::relocate(file, &part, bytes.to_mut());
        }
        match bytes {
            part if <[u8]>::is_empty(&data) => data = part,
            part => data.to_mut().extend(&*part),
        }
    }
    let endian = if file.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
    Ok(Reader::new(data.into(), endian))
}

pub(super) struct File {
    id: FileId,
    pub sections: Arc<Sections>,
    /// Those of `.debug_info`, and then those of `.debug_types`. Damage ends a list early.
    headers: Vec<UnitHeader<Reader>>,
    units: Vec<OnceLock<Option<Box<Unit>>>>,
    /// The place of the unit that a skeleton stands for.
    split: Option<usize>,
    signatures: OnceLock<FxHashMap<DebugTypeSignature, (usize, UnitOffset)>>,
}

impl File {
    pub fn new(id: FileId, sections: Arc<Sections>) -> Self {
        let (mut units, mut types) = (sections.units(), sections.type_units());
        let headers = std::iter::from_fn(|| units.next().ok()?).chain(std::iter::from_fn(|| types.next().ok()?));
        let headers: Vec<_> = headers.collect();
        let units = headers.iter().map(|_| OnceLock::new()).collect();
        Self { id, sections, headers, units, split: None, signatures: OnceLock::new() }
    }

    /// `None` unless the file has the skeleton's split unit.
    pub fn with_skeleton(mut self, skeleton: &Unit) -> Option<Self> {
        let is_it = |unit: &Unit| unit.parsed.dwo_id == skeleton.parsed.dwo_id;
        let place = (0..self.unit_count()).find(|&place| self.code_unit(place).is_some_and(is_it))?;
        self.units[place].get_mut()?.as_mut()?.parsed.copy_relocated_attributes(&skeleton.parsed);
        Some(Self { split: Some(place), ..self })
    }

    pub fn unit_count(&self) -> usize {
        self.units.len()
    }

    pub fn unit(&self, place: usize) -> Option<&Unit> {
        let parse = || Unit::parse(self.id, &self.sections, self.headers[place].clone()).map(Box::new);
        self.units.get(place)?.get_or_init(parse).as_deref()
    }

    /// The unit, unless it is a type unit.
    pub fn code_unit(&self, place: usize) -> Option<&Unit> {
        signature(self.headers.get(place)?).is_none().then(|| self.unit(place))?
    }

    pub fn split_unit(&self) -> Option<&Unit> {
        self.unit(self.split?)
    }

    pub fn units(&self) -> impl Iterator<Item = &Unit> {
        (0..self.unit_count()).filter_map(|place| self.unit(place))
    }

    /// The place of the unit that `offset` is in.
    pub fn place_of(&self, offset: UnitSectionOffset) -> Option<usize> {
        self.headers.partition_point(|header| header.offset() <= offset).checked_sub(1)
    }

    pub fn signed_type(&self, wanted: DebugTypeSignature) -> Option<(&Unit, UnitOffset)> {
        let signatures = self.signatures.get_or_init(|| {
            let signed = |(place, header)| signature(header).map(|(signature, offset)| (signature, (place, offset)));
            self.headers.iter().enumerate().filter_map(signed).collect()
        });
        let &(place, offset) = signatures.get(&wanted)?;
        Some((self.unit(place)?, offset))
    }

    /// What `.debug_aranges` says: ranges of code, each with the place of its unit.
    pub fn listed_ranges(&self) -> Vec<(Range<ModuleAddress>, usize)> {
        let (mut headers, mut ranges) = (self.sections.debug_aranges.headers(), Vec::new());
        while let Ok(Some(header)) = headers.next() {
            let (mut entries, place) = (header.entries(), self.place_of(header.debug_info_offset().into()));
            ranges.extend(std::iter::from_fn(|| Some((range(entries.next().ok()??.range()), place?))));
        }
        ranges
    }
}

/// Of a type unit, with the offset of its type.
fn signature(header: &UnitHeader<Reader>) -> Option<(DebugTypeSignature, UnitOffset)> {
    match header.type_() {
        UnitType::Type { type_signature, type_offset } | UnitType::SplitType { type_signature, type_offset } => {
            Some((type_signature, type_offset))
        }
        _ => None,
    }
}

/// A `.dwp`. Its index gives each unit a slice of each section, which makes a file of that unit.
pub(super) struct Package {
    index: gimli::DwarfPackage<Reader>,
    /// By row of the index, less one.
    types: Vec<OnceLock<Option<Box<File>>>>,
}

impl Package {
    pub fn new(elf: &Elf) -> Option<Self> {
        let file = elf.object()?;
        let empty = section(&file, SectionId::DebugAranges, true).ok()?;
        let index =
            gimli::DwarfPackage::load(|id| section(&file, id, true).map_err(|_| gimli::Error::Io), empty).ok()?;
        // A damaged count must not be believed.
        let count = (index.tu_index.unit_count() as usize).min(elf.data().len() / 8);
        Some(Self { types: (0..count).map(|_| OnceLock::new()).collect(), index })
    }

    pub fn unit(&self, id: DwoId, main: &File) -> Option<Sections> {
        self.index.find_cu(id, &main.sections).ok()?
    }

    pub fn type_rows(&self) -> Range<u32> {
        1..self.types.len() as u32 + 1
    }

    pub fn type_row(&self, signature: DebugTypeSignature) -> Option<u32> {
        self.index.tu_index.find(signature.0)
    }

    pub fn type_unit(&self, row: u32, main: &File) -> Option<&File> {
        let file = |sections| Box::new(File::new(FileId::PackagedType(row), Arc::new(sections)));
        let load = || self.index.tu_sections(row, &main.sections).ok().map(file);
        self.types.get(row.checked_sub(1)? as usize)?.get_or_init(load).as_deref()
    }
}
