//! Where functions are in the source, from DWARF.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use gimli::{AttributeValue, Dwarf, Reader, RunTimeEndian, UnitOffset, UnitRef, UnitSectionOffset};
use model::ModuleAddress;
use object::{Object, ObjectSection};

use crate::Elf;

pub type DwarfReader = gimli::EndianArcSlice<RunTimeEndian>;

/// A definition refers to its abstract form, and that to its declaration. Longer chains are loops.
const MOST_REFERENCES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
}

/// Reads each compilation unit when it is first asked about.
pub struct SourceIndex {
    dwarf: Arc<Dwarf<DwarfReader>>,
    context: addr2line::Context<DwarfReader>,
    subprograms: HashMap<UnitSectionOffset, HashMap<u64, UnitOffset>>,
}

impl SourceIndex {
    /// `None` if the file has no usable DWARF.
    pub fn new(elf: &Elf) -> Option<Self> {
        let mut dwarf = load(elf)?;
        if let Some(supplementary) = elf.supplementary_file().as_ref().and_then(load) {
            dwarf.set_sup(supplementary);
        }
        let dwarf = Arc::new(dwarf);
        let context = addr2line::Context::from_arc_dwarf(dwarf.clone()).ok()?;
        Some(Self { dwarf, context, subprograms: HashMap::new() })
    }

    pub fn dwarf(&self) -> &Dwarf<DwarfReader> {
        &self.dwarf
    }

    /// Lines and inlined frames by address.
    pub fn context(&self) -> &addr2line::Context<DwarfReader> {
        &self.context
    }

    /// The line that defines the function at `entry`, or else the line of its first instruction.
    pub fn definition(&mut self, entry: ModuleAddress) -> Option<SourceLine> {
        let declared = self.context.find_dwarf_and_unit(entry.0).skip_all_loads().and_then(|unit| {
            let index = self.subprograms.entry(unit.header.offset()).or_insert_with(|| subprograms(unit));
            declaration(unit, *index.get(&entry.0)?, (None, None), MOST_REFERENCES)
        });
        declared.or_else(|| {
            let location = self.context.find_location(entry.0).ok()??;
            Some(SourceLine { file: location.file?.to_owned(), line: location.line? })
        })
    }
}

fn load(elf: &Elf) -> Option<Dwarf<DwarfReader>> {
    let file = elf.object()?;
    file.section_by_name(".debug_info")?;
    let endian = if file.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
    let section = |id: gimli::SectionId| {
        let data = file.section_by_name(id.name()).map(|section| section.uncompressed_data()).transpose()?;
        Ok::<_, object::Error>(DwarfReader::new(data.unwrap_or_default().into(), endian))
    };
    Dwarf::load(section).ok()
}

/// The unit's functions by the start of each of their ranges. Damage ends the list early.
fn subprograms(unit: UnitRef<'_, DwarfReader>) -> HashMap<u64, UnitOffset> {
    let mut found = HashMap::new();
    let mut entries = unit.entries();
    while let Ok(Some((_, entry))) = entries.next_dfs() {
        if entry.tag() == gimli::DW_TAG_subprogram
            && let Ok(mut ranges) = unit.die_ranges(entry)
        {
            while let Ok(Some(range)) = ranges.next() {
                found.entry(range.begin).or_insert(entry.offset());
            }
        }
    }
    found
}

/// An entry leaves out the file or line that it shares with the entry that it refers to.
fn declaration(
    unit: UnitRef<'_, DwarfReader>,
    offset: UnitOffset,
    (file, line): (Option<String>, Option<u64>),
    references_left: usize,
) -> Option<SourceLine> {
    let entry = unit.entry(offset).ok()?;
    let attribute = |name| entry.attr_value(name).ok().flatten();
    let line = line.or_else(|| attribute(gimli::DW_AT_decl_line)?.udata_value());
    let file = file.or_else(|| match attribute(gimli::DW_AT_decl_file)? {
        AttributeValue::FileIndex(index) => file_path(unit, index),
        _ => None,
    });
    if let (Some(file), Some(line)) = (&file, line) {
        return Some(SourceLine { file: file.clone(), line: line.try_into().ok()? });
    }
    let references_left = references_left.checked_sub(1)?;
    let (dwarf, target) = match attribute(gimli::DW_AT_abstract_origin).or(attribute(gimli::DW_AT_specification))? {
        AttributeValue::UnitRef(offset) => return declaration(unit, offset, (file, line), references_left),
        AttributeValue::DebugInfoRef(target) => (unit.dwarf, target),
        AttributeValue::DebugInfoRefSup(target) => (unit.dwarf.sup()?, target),
        _ => return None,
    };
    let mut headers = dwarf.units();
    while let Some(header) = headers.next().ok()? {
        if let Some(offset) = target.to_unit_offset(&header) {
            return declaration(dwarf.unit(header).ok()?.unit_ref(dwarf), offset, (file, line), references_left);
        }
    }
    None
}

fn file_path(unit: UnitRef<'_, DwarfReader>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    // Directory 0 is the unit's own, which would come twice if it is relative.
    let directory = file.directory(header).filter(|_| file.directory_index() != 0);
    let named = directory.into_iter().chain([file.path_name()]).filter_map(|name| unit.attr_string(name).ok());
    let mut path = PathBuf::new();
    for part in unit.comp_dir.clone().into_iter().chain(named) {
        path.push(&*part.to_string_lossy().ok()?);
    }
    Some(path.components().collect::<PathBuf>().to_string_lossy().into_owned())
}
