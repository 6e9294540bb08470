//! A module's DWARF as one graph of entries, whichever files hold them.
//!
//! ```text
//! the module, or its debug file ─┬─ units, and type units
//!                                ├─ skeleton units ──▶ each a unit in a .dwo or the .dwp, with type units of its own
//!                                └─ references ──────▶ units in the supplementary file
//! ```
//!
//! A skeleton keeps the unit's addresses and its table of lines. Its split unit has all the entries.

mod entry;
mod file;
mod inlined;
mod lines;
mod unit;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use binary::Elf;
use gimli::{DebugTypeSignature, RunTimeEndian, UnitSectionOffset};
use model::ModuleAddress;
use rustc_hash::FxHashSet;

pub use self::entry::{Entry, Key, constant};
use self::file::{File, Package};
pub use self::inlined::InlinedCall;
use self::unit::Unit;
use crate::ranges::Ranges;
use crate::search::Search;

pub type Reader = gimli::EndianArcSlice<RunTimeEndian>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
}

/// A function's linked name, and a place in the source.
#[derive(Clone, Default)]
pub(crate) struct Call {
    pub name: Option<String>,
    /// The function's declaration, if it has only a plain name.
    pub unlinked: Option<Key>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub definition: Option<SourceLine>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum FileId {
    Main,
    Supplementary,
    /// By the place of its skeleton among the main file's units.
    Split(usize),
    /// By its row in the package's index.
    PackagedType(u32),
}

pub struct Dwarf {
    search: Arc<Search>,
    path: PathBuf,
    main: File,
    supplementary: Option<File>,
    /// For each unit of the main file.
    splits: Vec<OnceLock<Option<Box<File>>>>,
    package: OnceLock<Result<Package, Option<(PathBuf, String)>>>,
    /// The linker gives the code that it drops the address 0, unless there is code there.
    lowest_code: ModuleAddress,
    /// The places of the units that `.debug_aranges` lists, and of the others, which take longer to find.
    listed: OnceLock<(Ranges<usize>, FxHashSet<usize>)>,
    unlisted: OnceLock<Ranges<usize>>,
    inlined: OnceLock<inlined::Index>,
}

impl Dwarf {
    /// `None` if the file has no usable DWARF.
    pub(crate) fn load(elf: &Elf, search: &Arc<Search>) -> Option<Self> {
        let mut sections =
            file::sections(elf, false).filter(|sections| sections.units().next().is_ok_and(|it| it.is_some()))?;
        sections.sup = search.supplementary_file(elf).and_then(|file| file::sections(&file, false)).map(Arc::new);
        let supplementary = sections.sup.clone().map(|sections| File::new(FileId::Supplementary, sections));
        let main = File::new(FileId::Main, Arc::new(sections));
        let has_code_at_zero = elf.sections.iter().any(|section| section.executable && section.range.start.0 == 0);
        Some(Self {
            search: search.clone(),
            path: elf.path.clone(),
            splits: (0..main.unit_count()).map(|_| OnceLock::new()).collect(),
            main,
            supplementary,
            package: OnceLock::new(),
            lowest_code: ModuleAddress((!has_code_at_zero).into()),
            listed: OnceLock::new(),
            unlisted: OnceLock::new(),
            inlined: OnceLock::new(),
        })
    }

    pub fn entry(&self, key: Key) -> Option<Entry<'_>> {
        self.entry_at(key.file, key.offset)
    }

    /// The first entry of every unit. To go through them all reads every file.
    pub fn roots(&self) -> impl Iterator<Item = Entry<'_>> {
        let splits = (0..self.splits.len()).map(FileId::Split);
        // The package is known only once the split units have been looked for.
        let packaged = [self].into_iter().filter_map(Self::known_package).flat_map(Package::type_rows);
        let files = [FileId::Main, FileId::Supplementary].into_iter().chain(splits);
        let files = files.chain(packaged.map(FileId::PackagedType)).filter_map(|id| self.file(id));
        files.flat_map(File::units).map(|unit| Entry::root_of(self, unit))
    }

    /// The variable that starts at an address. This reads every unit before its own.
    pub fn variable_at(&self, address: ModuleAddress) -> Option<Entry<'_>> {
        let mut entries = self.roots().flat_map(|root| root.descendants());
        entries.find(|entry| entry.tag() == gimli::DW_TAG_variable && entry.static_address() == Some(address))
    }

    pub fn function_holding(&self, address: ModuleAddress) -> Option<Entry<'_>> {
        self.function(address).map(|(unit, function)| Entry::new(self, unit, function.whole.offset))
    }

    /// The function that holds `address`, and then each block and inlined call in it that does.
    pub fn scopes(&self, address: ModuleAddress) -> Vec<Entry<'_>> {
        let Some((unit, function)) = self.function(address) else { return Vec::new() };
        function.scopes(unit, address).into_iter().map(|scope| Entry::new(self, unit, scope.offset)).collect()
    }

    /// The first statement of a line in each function or inlined call that has one. The error names the next line that does.
    pub fn addresses_of_line(&self, source: &str, line: u32) -> Result<Vec<ModuleAddress>, String> {
        let (mut firsts, mut next, mut is_known) = (BTreeMap::new(), None, false);
        let is_source = |path: &str| Path::new(path).ends_with(source.trim_start_matches("./"));
        for unit in self.main.units().filter(|unit| unit.files().iter().flatten().any(|path| is_source(path))) {
            is_known = true;
            let files: Vec<_> = unit.files().iter().map(|path| path.as_deref().is_some_and(is_source)).collect();
            for row in
                unit.lines(self.lowest_code).statements().filter(|row| files.get(row.file as usize) == Some(&true))
            {
                if row.line == line && line != 0 {
                    let call = self.scopes(row.address).into_iter().rfind(Entry::is_call);
                    let first = firsts.entry(call.map(|call| call.key())).or_insert(row.address);
                    *first = row.address.min(*first);
                } else if row.line > line {
                    next = Some(row.line.min(next.unwrap_or(row.line)));
                }
            }
        }
        match (firsts.is_empty(), next) {
            (false, _) => Ok(firsts.into_values().collect()),
            _ if !is_known => Err(format!("no code comes from a file {source:?}")),
            (_, Some(next)) => Err(format!("{source}:{line} has no code, and line {next} is the next that has")),
            (_, None) => Err(format!("{source} has no code at or after line {line}")),
        }
    }

    pub(crate) fn definition(&self, entry: ModuleAddress) -> Option<SourceLine> {
        let function = self.function_holding(entry).filter(|function| function.part_at(entry).is_some());
        function.as_ref().and_then(declaration).or_else(|| {
            let (file, line) = self.line_at(entry)?;
            Some(SourceLine { file: file.into(), line: line? })
        })
    }

    /// The functions at `address`, innermost first, each with the line that it has reached. It is never empty.
    pub(crate) fn calls(&self, address: ModuleAddress) -> Vec<Call> {
        let (mut file, mut line) = self.line_at(address).map_or((None, None), |(file, line)| (Some(file), line));
        let mut calls = Vec::new();
        if let Some((unit, function)) = self.function(address) {
            for scope in function.scopes(unit, address).into_iter().rev() {
                let read = || {
                    let entry = Some(Entry::new(self, unit, scope.offset)).filter(Entry::is_call)?;
                    let (file, line) = (entry.file(gimli::DW_AT_call_file), entry.line(gimli::DW_AT_call_line));
                    let linked = entry.linkage_name();
                    Some(Box::new(Call {
                        unlinked: entry.lineage().last().filter(|_| linked.is_none()).map(|it| it.key()),
                        name: linked.or_else(|| entry.name()),
                        file: file.map(Into::into),
                        line,
                        definition: declaration(&entry),
                    }))
                };
                if let Some(call) = scope.call.get_or_init(read) {
                    calls.push(Call {
                        name: call.name.clone(),
                        unlinked: call.unlinked,
                        file: file.map(Into::into),
                        line,
                        definition: call.definition.clone(),
                    });
                    (file, line) = (call.file.as_deref(), call.line);
                }
            }
        }
        if calls.is_empty() { vec![Call { file: file.map(Into::into), line, ..Call::default() }] } else { calls }
    }

    fn line_at(&self, address: ModuleAddress) -> Option<(&str, Option<u32>)> {
        self.units_holding(address).find_map(|place| {
            let unit = self.main.unit(place)?;
            let row = unit.lines(self.lowest_code).row_at(address)?;
            Some((unit.file_path(row.file.into())?, Some(row.line).filter(|&line| line != 0)))
        })
    }

    fn function(&self, address: ModuleAddress) -> Option<(&Unit, &unit::Function)> {
        self.units_holding(address).find_map(|place| {
            // A skeleton may describe inlined calls itself, for the case that its split unit is lost.
            let unit = self.file(FileId::Split(place)).and_then(File::split_unit).or(self.main.unit(place))?;
            Some((unit, unit.functions(self.lowest_code).holding(address).next()?))
        })
    }

    /// Their places in the main file.
    fn units_holding(&self, address: ModuleAddress) -> impl Iterator<Item = usize> {
        let is_kept = |(range, _): &(std::ops::Range<ModuleAddress>, usize)| range.start >= self.lowest_code;
        let (ranges, listed) = self.listed.get_or_init(|| {
            let ranges = self.main.listed_ranges();
            (
                ranges.iter().filter(|it| is_kept(it)).cloned().collect(),
                ranges.iter().map(|(_, place)| *place).collect(),
            )
        });
        let unlisted = move || {
            let places = (0..self.main.unit_count()).filter(|place| !listed.contains(place));
            let units = places.filter_map(|place| Some((self.main.code_unit(place)?, place)));
            let ranges =
                units.flat_map(|(unit, place)| unit.code(self.lowest_code).into_iter().map(move |it| (it, place)));
            ranges.filter(is_kept).collect()
        };
        let late = std::iter::once_with(move || self.unlisted.get_or_init(unlisted).holding(address)).flatten();
        ranges.holding(address).chain(late).copied()
    }

    fn file(&self, id: FileId) -> Option<&File> {
        match id {
            FileId::Main => Some(&self.main),
            FileId::Supplementary => self.supplementary.as_ref(),
            FileId::Split(place) => {
                self.splits.get(place)?.get_or_init(|| self.find_split(place).map(Box::new)).as_deref()
            }
            FileId::PackagedType(row) => self.known_package()?.type_unit(row, &self.main),
        }
    }

    fn known_package(&self) -> Option<&Package> {
        self.package.get()?.as_ref().ok()
    }

    fn find_split(&self, place: usize) -> Option<File> {
        let skeleton = self.main.code_unit(place)?;
        let (id, name) = (skeleton.parsed.dwo_id?, skeleton.parsed.dwo_name().ok()??);
        let name = skeleton.borrow().attr_string(name).ok()?;
        let split = |sections| File::new(FileId::Split(place), Arc::new(sections)).with_skeleton(skeleton);
        let package = self.package.get_or_init(|| {
            self.search.package(&self.path, |file| Package::new(&file).filter(|it| it.unit(id, &self.main).is_some()))
        });
        package.as_ref().ok().and_then(|package| split(package.unit(id, &self.main)?)).or_else(|| {
            let built_in = skeleton.parsed.comp_dir.as_deref().unwrap_or_default();
            let names = (Path::new(OsStr::from_bytes(built_in)), Path::new(OsStr::from_bytes(&name)));
            self.search.split_file(&self.path, names, package.as_ref().err().cloned().flatten(), |file| {
                let mut sections = file::sections(&file, true)?;
                sections.make_dwo(&self.main.sections);
                split(sections)
            })
        })
    }

    fn entry_at(&self, file: FileId, offset: UnitSectionOffset) -> Option<Entry<'_>> {
        let file = self.file(file)?;
        let unit = file.unit(file.place_of(offset)?)?;
        Some(Entry::new(self, unit, offset.to_unit_offset(&unit.parsed)?))
    }

    /// The type that an entry of `from` refers to by its signature.
    fn signed_type(&self, from: FileId, signature: DebugTypeSignature) -> Option<Entry<'_>> {
        let packaged = self.known_package().and_then(|package| package.type_row(signature)).map(FileId::PackagedType);
        let mut files = [Some(from), packaged, Some(FileId::Main)].into_iter().filter_map(|id| self.file(id?));
        files.find_map(|file| file.signed_type(signature)).map(|(unit, offset)| Entry::new(self, unit, offset))
    }

    /// The unit whose table of source files `unit` uses.
    fn skeleton_of<'a>(&'a self, unit: &'a Unit) -> Option<&'a Unit> {
        match unit.file {
            FileId::Split(place) if unit.parsed.dwo_id.is_some() => self.main.unit(place),
            _ => Some(unit),
        }
    }
}

fn declaration(function: &Entry<'_>) -> Option<SourceLine> {
    // An entry leaves out the file or the line that it shares with the entry that it refers to.
    let file = function.lineage().find_map(|entry| entry.file(gimli::DW_AT_decl_file))?;
    let line = function.lineage().find_map(|entry| entry.line(gimli::DW_AT_decl_line))?;
    Some(SourceLine { file: file.into(), line })
}
