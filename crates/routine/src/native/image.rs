//! A native object's sections: where each one goes, what refers to it, and where its instructions start.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use object::{
    Object as _, ObjectSection, ObjectSymbol, RelocationFlags, RelocationKind, RelocationTarget, SectionFlags,
};
use object::{SectionKind, SymbolKind, elf};

use super::imports;
use crate::MapId;
use crate::arch::{Lifter, Native};
use crate::instruction::Size;
use crate::maps::{Home, Map};
use crate::meaning::{Address, Base, Code, Relocation, Step};
use crate::object::data::{self, Data};
use crate::object::{Elf, Loaded, Object, damaged, is_probe_section, refuse};

/// Of the code and the constants together.
const MAX_SIZE: u64 = 4 << 20;
/// Every map starts at a multiple of this, and so does the frame.
pub(super) const ALIGNMENT: u64 = 64;

#[derive(Default)]
pub(super) struct Section<'a> {
    pub name: &'a str,
    bytes: &'a [u8],
    pub is_code: bool,
    relocations: BTreeMap<u64, Relocation>,
    symbols_used: BTreeMap<u64, &'a str>,
    /// The words that hold addresses, and the shorter ones that hold distances to them.
    pub pointers: BTreeMap<i64, Address>,
    distances: BTreeMap<i64, Address>,
    /// Where its instructions start.
    starts: BTreeSet<i64>,
    /// The offsets that an instruction names.
    named: BTreeSet<i64>,
    /// The name and size of what starts at each offset.
    symbols: BTreeMap<i64, (&'a str, i64)>,
    /// Its map, and its offset there.
    home: (usize, u64),
}

/// One array among the constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Table {
    pub start: Address,
    pub size: i64,
}

impl Table {
    pub fn offsets(self) -> Range<i64> {
        self.start.offset..self.start.offset + self.size
    }
}

/// How an entry of a jump table becomes a distance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Reading {
    pub size: Size,
    pub signed: bool,
    pub shift: u8,
}

pub(super) struct Image<'a> {
    elf: &'a Elf<'a>,
    pub data: Data,
    /// Those that no routine may change, by their indices.
    pub constants: BTreeMap<usize, Section<'a>>,
    /// The map of those that hold no pointers. It has at least a word.
    plain_constants: MapId,
}

/// Variables that start out as pointers count as constants, since no one address would suit every process.
pub(super) fn is_constant(section: &object::Section) -> bool {
    let (name, SectionFlags::Elf { sh_flags }) = (section.name().unwrap_or_default(), section.flags()) else {
        return false;
    };
    let is_read_only = sh_flags & u64::from(elf::SHF_ALLOC | elf::SHF_WRITE) == elf::SHF_ALLOC.into();
    (is_read_only && !is_for_others(section) && name != ".maps")
        || name.starts_with(".data.rel")
        || is_probe_section(name)
}

/// What only a linker or an unwinder reads.
pub(super) fn is_for_others(section: &object::Section) -> bool {
    let name = section.name().unwrap_or_default();
    [".eh_frame", ".note", ".gcc_except_table", ".sframe"].iter().any(|it| name.starts_with(it))
}

/// What stands for the address of an import. No memory is there.
pub(super) fn import_number(symbol: usize) -> u64 {
    1 << 63 | symbol as u64
}

impl<'a> Image<'a> {
    pub fn new(elf: &'a Elf<'a>, data: Data, object: &mut Object) -> Loaded<Self> {
        let mut image =
            Self { elf, data, constants: BTreeMap::new(), plain_constants: MapId(object.program.maps.len()) };
        if elf
            .sections()
            .filter(is_constant)
            .fold(0u64, |all, it| all.saturating_add(it.size().saturating_add(ALIGNMENT)))
            > MAX_SIZE
        {
            let message = format!("the object has more than {} MiB of code and constants", MAX_SIZE >> 20);
            return refuse(message, "leave out what the routines do not need");
        }
        for section in elf.sections() {
            let name = section.name().map_err(damaged)?;
            if name.starts_with(".init_array") || name.starts_with(".ctors") {
                return refuse(
                    "the object has a constructor, which would never run",
                    "give each global a constant value",
                );
            } else if is_constant(&section) {
                image.constants.insert(section.index().0, image.read(&section)?);
            } else if let Some((at, _)) =
                section.relocations().next().filter(|_| image.data.sections.contains_key(&section.index()))
            {
                let holds = |it: &object::Symbol| {
                    it.section_index() == Some(section.index()) && at.wrapping_sub(it.address()) < it.size()
                };
                let variable = elf.symbols().find(holds).and_then(|symbol| symbol.name().ok()).unwrap_or(name);
                let message =
                    format!("`{variable}` starts out with a pointer, and no one address would suit every process");
                return refuse(
                    message,
                    "make it a constant, as in `const char *const`, or keep an index in place of the pointer",
                );
            }
        }
        let symbols = elf.symbols().filter(|symbol| !matches!(symbol.kind(), SymbolKind::Section | SymbolKind::File));
        for symbol in symbols.filter(|symbol| !symbol.name().is_ok_and(Native::is_mapping_symbol)) {
            if let Some(section) = symbol.section_index().and_then(|index| image.constants.get_mut(&index.0)) {
                let size = symbol.size().min(MAX_SIZE) as i64;
                section.symbols.insert(symbol.address().min(MAX_SIZE) as i64, (symbol.name().map_err(damaged)?, size));
            }
        }
        image.find_instructions();
        image.lay_out(object)?;
        Ok(image)
    }

    fn read(&self, section: &object::Section<'a, '_>) -> Loaded<Section<'a>> {
        let (name, bytes) = (section.name().map_err(damaged)?, section.data().map_err(damaged)?);
        let is_code = section.kind() == SectionKind::Text || is_probe_section(name);
        let mut read = Section { name, bytes, is_code, ..Section::default() };
        for (at, relocation) in section.relocations() {
            let (RelocationTarget::Symbol(index), RelocationFlags::Elf { r_type }) =
                (relocation.target(), relocation.flags())
            else {
                return Err(damaged("a relocation has no symbol"));
            };
            let symbol = self.elf.symbol_by_index(index).map_err(damaged)?;
            let target = match data::section_of(&symbol) {
                Some((section, offset)) => Address { base: Base::Section(section.0), offset: offset as i64 },
                None => Address { base: Base::Import(index.0), offset: 0 },
            };
            let target = target.plus(relocation.addend());
            if at.saturating_add(u64::from(relocation.size() / 8)) > bytes.len() as u64 {
                return Err(damaged("a relocation lies outside its section"));
            }
            read.symbols_used.extend(symbol.name().ok().filter(|_| symbol.is_global()).map(|name| (at, name)));
            read.relocations.insert(at, Relocation { kind: r_type, target });
            match (relocation.kind(), relocation.size()) {
                (RelocationKind::Absolute, 64) if at.is_multiple_of(8) && !is_code => {
                    read.pointers.insert(at as i64, target)
                }
                (RelocationKind::Relative | RelocationKind::PltRelative, 32) => {
                    read.distances.insert(at as i64, target)
                }
                _ if is_code => None,
                _ => {
                    return refuse(
                        format!("`{name}` holds an address of an unusual kind"),
                        "align pointers to 8 bytes",
                    );
                }
            };
        }
        Ok(read)
    }

    /// Decodes each stretch of code from its start, as a disassembler would.
    fn find_instructions(&mut self) {
        let functions = self.elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text || symbol.is_global());
        let functions: BTreeSet<_> = functions.filter_map(|it| Some((it.section_index()?.0, it.address()))).collect();
        let (mut starts, mut named) = (Vec::new(), Vec::new());
        for (&index, section) in self.constants.iter().filter(|(_, section)| section.is_code) {
            let (code, mut at) = (section.code(index), 0);
            while at < code.bytes.len() as u64 {
                let decoded = Native::decode(code, at);
                starts.push(Address { base: Base::Section(index), offset: at as i64 });
                let steps = decoded.meaning.into_iter().flat_map(|meaning| meaning.steps);
                named.extend(
                    steps.filter_map(|step| if let Step::Address(address) = step { Some(address) } else { None }),
                );
                let next = functions.range((index, at + 1)..(index, at + decoded.length)).next();
                at = next.map_or(at + decoded.length, |function| function.1);
            }
        }
        for (addresses, is_start) in [(starts, true), (named, false)] {
            for address in addresses {
                let section =
                    if let Base::Section(index) = address.base { self.constants.get_mut(&index) } else { None };
                section.map(|it| if is_start { &mut it.starts } else { &mut it.named }.insert(address.offset));
            }
        }
    }

    /// Makes one map of the sections that hold pointers, and one of the others.
    fn lay_out(&mut self, object: &mut Object) -> Loaded<()> {
        let first = self.plain_constants.0;
        let mut maps = [("constants", Home::Shared), ("variables that start out with a pointer", Home::Thread)]
            .map(|(name, home)| Map { read_only: true, ..Map::cell(name, home, 8) });
        for section in self.constants.values_mut() {
            let which = usize::from(!section.pointers.is_empty());
            section.home = (first + which, maps[which].initial.len() as u64);
            maps[which].initial.extend(section.bytes);
            maps[which].value_size = (maps[which].initial.len() as u32).max(1).next_multiple_of(ALIGNMENT as u32);
            maps[which].initial.resize(maps[which].value_size as usize, 0);
        }
        for section in self.constants.values() {
            let (map, start) = (&mut maps[section.home.0 - first], section.home.1 as i64);
            for (&at, &target) in &section.pointers {
                match (target.base, self.in_map(target)) {
                    (_, Some(place)) => _ = map.pointers.insert((start + at) as u32, place),
                    (Base::Import(symbol), _) if imports::meaning(self.import(symbol), target).is_some() => {
                        map.initial[(start + at) as usize..][..8].copy_from_slice(&import_number(symbol).to_le_bytes())
                    }
                    (Base::Import(symbol), _) => {
                        return refuse(format!("`{}` is an unknown import", self.import(symbol)), imports::HELP);
                    }
                    _ => {
                        return refuse(
                            format!("`{}` holds the address of a map", section.name),
                            "name the map where it is used",
                        );
                    }
                }
            }
            for (&at, &target) in &section.distances {
                match self.in_map(target).filter(|(map, _)| map.0 == section.home.0) {
                    Some((_, offset)) => {
                        let distance = offset.wrapping_sub((start + at) as i32);
                        map.initial[(start + at) as usize..][..4].copy_from_slice(&distance.to_le_bytes());
                    }
                    None if section.is_code => {}
                    None => {
                        return refuse(
                            format!("`{}` holds the distance to a variable", section.name),
                            "hold its address instead",
                        );
                    }
                }
            }
        }
        object.program.maps.extend(maps.into_iter().filter(|map| map.home == Home::Shared || !map.initial.is_empty()));
        Ok(())
    }

    pub fn section(&self, address: Address) -> Option<&Section<'a>> {
        if let Base::Section(index) = address.base { self.constants.get(&index) } else { None }
    }

    /// The array that holds the address, and the offset there.
    pub fn in_map(&self, address: Address) -> Option<(MapId, i32)> {
        let index = match address.base {
            Base::Section(index) => index,
            // The verifier guards the stack, so any constant will do.
            Base::Import(symbol) if self.import(symbol) == imports::CANARY => return Some((self.plain_constants, 0)),
            _ => return None,
        };
        let variables = || self.data.sections.get(&object::SectionIndex(index)).map(|&map| (map.0, 0));
        let (map, start) = self.constants.get(&index).map(|section| section.home).or_else(variables)?;
        Some((MapId(map), address.offset.checked_add(start as i64)?.try_into().ok()?))
    }

    /// The map whose definition is at the address.
    pub fn defined_map(&self, address: Address) -> Option<MapId> {
        let Base::Section(index) = address.base else { return None };
        self.data.maps.get(&(object::SectionIndex(index), address.offset as u64)).copied()
    }

    pub fn import(&self, symbol: usize) -> &'a str {
        self.elf.symbol_by_index(object::SymbolIndex(symbol)).and_then(|symbol| symbol.name()).unwrap_or_default()
    }

    /// The code that the address is in.
    pub fn code(&self, address: Address) -> Option<Code<'_>> {
        let Base::Section(index) = address.base else { return None };
        let section = self.constants.get(&index).filter(|section| section.is_code)?;
        (0..section.bytes.len() as i64).contains(&address.offset).then(|| section.code(index))
    }

    pub fn is_instruction(&self, address: Address) -> bool {
        self.section(address).is_some_and(|section| section.starts.contains(&address.offset))
    }

    /// The import or the global that an instruction refers to, which its bytes do not show.
    pub fn symbol_used_at(&self, site: Address) -> Option<&'a str> {
        let section = self.section(site)?;
        let end = section.starts.range(site.offset + 1..).next().map_or(u64::MAX, |&next| next as u64);
        section.symbols_used.range(site.offset as u64..end).next().map(|it| *it.1)
    }

    /// As `name+0x10`.
    pub fn name(&self, address: Address) -> String {
        let Some(section) = self.section(address) else { return String::new() };
        let before = section.symbols.range(..=address.offset).next_back();
        let (start, name) = before.map_or((0, section.name), |(&start, &(name, _))| (start, name));
        format!("{name}+{:#x}", address.offset - start)
    }

    /// A table without a symbol runs from one place that the code names to the next.
    pub fn table(&self, address: Address) -> Option<Table> {
        let section = self.section(address).filter(|it| (0..it.bytes.len() as i64).contains(&address.offset))?;
        let offsets = match section.symbols.range(..=address.offset).next_back() {
            Some((&start, &(_, size))) if address.offset < start + size && !section.is_code => start..start + size,
            _ => {
                let named = section.named.range(address.offset + 1..).next();
                let next = named.into_iter().chain(section.symbols.range(address.offset + 1..).next().map(|it| it.0));
                let start = section.named.range(0..=address.offset).next_back().copied().unwrap_or(0);
                start..next.fold(section.bytes.len() as i64, |end, &next| end.min(next))
            }
        };
        Some(Table { start: Address { offset: offsets.start, ..address }, size: offsets.end - offsets.start })
    }

    /// Where the entries of a jump table lead, if each holds its target's distance from `origin`.
    pub fn relative_targets(&self, table: Table, reading: Reading, origin: Address) -> Vec<Address> {
        let target = |at: i64| {
            let section = self.section(table.start)?;
            match section.distances.get(&at) {
                Some(target) if origin.base == table.start.base => Some(target.plus(origin.offset.wrapping_sub(at))),
                Some(_) => None,
                None => {
                    let bytes = section.bytes.get(at as usize..)?.get(..reading.size.bytes() as usize)?;
                    let entry = bytes.iter().rev().fold(0, |entry, &byte| entry << 8 | u64::from(byte));
                    Some(origin.plus((reading.size.extend(entry, reading.signed) << reading.shift) as i64))
                }
            }
        };
        // That of a case which cannot occur may be the very end of the code.
        let is_code = |target: &Address| self.code(*target).or(self.code(target.plus(-1))).is_some();
        table.offsets().step_by(reading.size.bytes() as usize).map_while(|at| target(at).filter(is_code)).collect()
    }
}

impl Section<'_> {
    pub fn is_named(&self, offset: i64) -> bool {
        self.named.contains(&offset)
    }

    fn code(&self, section: usize) -> Code<'_> {
        Code { section, bytes: self.bytes, relocations: &self.relocations }
    }
}
