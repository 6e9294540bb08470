//! All that is known of one module's code: the name, the line and the inlined calls at any address.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use binary::{Elf, GoFrame, GoTable, Symbol, SymbolKind};
use model::{CodeAddress, Gap, GapKind, ModuleAddress};
use rustc_hash::FxHashMap;

use crate::debuginfod;
use crate::dwarf::{Call, Dwarf, InlinedCall, Key, SourceLine};
use crate::names::{self, Overloads};
use crate::search::Search;
use crate::store::Store;
use crate::symbols::{self, CodeSymbols};

/// A function, or a call of one that was inlined, at an address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    pub name: Option<String>,
    /// The list of a C++ function, or nothing.
    pub parameters: String,
    /// The name that DWARF has, or else the symbol: neither is demangled.
    pub linked_name: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The line of `file` at which the function is defined.
    pub defined: Option<u32>,
}

impl Frame {
    /// As a recording has it. `None` if it has no name, and `nameless` gives none.
    pub fn recorded(self, nameless: impl FnOnce() -> Option<String>) -> Option<model::Frame> {
        let Self { name, parameters, file, line, defined, .. } = self;
        Some(model::Frame { name: name.or_else(nameless)?, parameters, file, line, defined })
    }
}

/// A function, with the calls of it that one unit has inlined.
#[derive(Clone, Debug)]
pub struct InlinedFunction {
    pub name: String,
    pub parameters: String,
    pub definition: Option<SourceLine>,
    pub calls: Vec<InlinedCall>,
}

/// The symbolizer. Threads share one for each module, and it reads nothing until it is asked.
pub struct DebugInfo {
    elf: Arc<Elf>,
    file: Option<Elf>,
    search: Arc<Search>,
    dwarf: OnceLock<Option<Dwarf>>,
    code_symbols: OnceLock<CodeSymbols>,
    overloads: OnceLock<Overloads>,
    go: OnceLock<Option<GoTable>>,
    names: Mutex<Names>,
}

/// The names and parameter lists of frames: the same few come again and again.
#[derive(Default)]
struct Names {
    linked: FxHashMap<String, (String, String)>,
    declared: FxHashMap<Key, Option<(String, String)>>,
}

impl DebugInfo {
    /// Looks for the module's debug file, in `store` before the system's folders.
    pub fn find(elf: Arc<Elf>, store: &Store) -> Self {
        let alone = Self::new(elf, None, store);
        Self { file: alone.search.debug_file(&alone.elf), ..alone }
    }

    /// With the debug file that is given, or none. What its DWARF refers to is still looked for.
    pub fn new(elf: Arc<Elf>, file: Option<Elf>, store: &Store) -> Self {
        let (dwarf, code_symbols, overloads, go, names) = Default::default();
        Self { search: Arc::new(Search::new(&elf, store)), elf, file, dwarf, code_symbols, overloads, go, names }
    }

    pub fn elf(&self) -> &Elf {
        &self.elf
    }

    /// The separate debug file.
    pub fn file(&self) -> Option<&Elf> {
        self.file.as_ref()
    }

    /// The files that were missed or passed over since the last call. Any question may add one.
    pub fn take_gaps(&self) -> Vec<Gap> {
        let failures = debuginfod::take_failures().into_iter().map(|reason| Gap::new(GapKind::Detail, reason));
        failures.chain(self.search.take_gaps()).collect()
    }

    /// The symbols of the module and of its debug file.
    pub fn symbols(&self) -> impl Iterator<Item = &Symbol> {
        self.elf.symbols.iter().chain(self.file.iter().flat_map(|file| &file.symbols))
    }

    pub fn dwarf(&self) -> Option<&Dwarf> {
        let load = || self.file.iter().chain([&*self.elf]).find_map(|file| Dwarf::load(file, &self.search));
        self.dwarf.get_or_init(load).as_ref()
    }

    pub fn is_code(&self, address: ModuleAddress) -> bool {
        symbols::code(&self.elf).any(|range| range.contains(&address))
    }

    /// The name that users see for a function of this module. An overloaded one has its parameter list.
    pub fn name(&self, linked_name: &str) -> String {
        names::named(linked_name, |symbol, name| self.overloads().distinction(symbol, name))
    }

    /// The parameter list of a C++ function, or nothing. Another module may have a namesake that this one knows nothing
    /// of, so patterns and recordings need the list even where the name has none.
    pub fn parameters(&self, linked_name: &str) -> String {
        names::parameters(linked_name, |symbol, name, list| self.overloads().unmistakable(symbol, name, list))
    }

    fn overloads(&self) -> &Overloads {
        let functions = || self.symbols().filter(|symbol| symbol.kind != SymbolKind::Data).map(|symbol| &*symbol.name);
        self.overloads.get_or_init(|| Overloads::new(functions()))
    }

    /// The name of the function that starts at `entry`.
    pub fn name_at(&self, entry: ModuleAddress) -> Option<String> {
        self.symbol_at(entry).map(|symbol| self.name(symbol))
    }

    /// The same, as linked.
    pub fn symbol_at(&self, entry: ModuleAddress) -> Option<&str> {
        self.symbol_holding(entry).filter(|(start, _)| *start == entry).map(|(_, names)| &*names[0])
    }

    fn symbol_holding(&self, address: ModuleAddress) -> Option<(ModuleAddress, &[String])> {
        self.code_symbols.get_or_init(|| CodeSymbols::new(&self.elf, self.symbols())).holding(&self.elf, address)
    }

    /// The line that defines the function at `entry`, or else the line of its first instruction.
    pub fn definition(&self, entry: ModuleAddress) -> Option<SourceLine> {
        self.dwarf()?.definition(entry)
    }

    fn go_frames(&self, address: ModuleAddress) -> Option<Vec<Frame>> {
        let function = self.go.get_or_init(|| GoTable::find(&self.elf)).as_ref()?.function(&self.elf, address)?;
        let frame = |GoFrame { name, file, line, defined }| Frame {
            linked_name: Some(String::clone(&name)),
            name: Some(name),
            file,
            line,
            defined,
            ..Frame::default()
        };
        Some(function.frames(address).into_iter().map(frame).collect::<Vec<_>>()).filter(|frames| !frames.is_empty())
    }

    /// `may_match` is a quick test of a linked name. `matches` gets that, the name in the source and its parameters.
    pub fn inlined(
        &self,
        may_match: impl Fn(&str) -> bool,
        matches: impl Fn(&str, &str, &str) -> bool,
    ) -> Vec<InlinedFunction> {
        let Some(dwarf) = self.dwarf() else { return Vec::new() };
        let mut functions = Vec::new();
        for (linked, calls) in dwarf.inlined_calls(may_match) {
            let Some(first) = calls.first() else { continue };
            let declared = first.lineage().last().filter(|_| first.linkage_name().is_none()).and_then(names::declared);
            let (name, parameters) = declared.unwrap_or_else(|| (self.name(linked), self.parameters(linked)));
            if matches(linked, &name, &parameters) {
                functions.push(InlinedFunction {
                    name,
                    parameters,
                    definition: first.definition(),
                    calls: dwarf.locate_calls(&calls),
                });
            }
        }
        functions.retain(|function| !function.calls.is_empty());
        functions.sort_by_key(|function| function.calls[0].entries[0]);
        functions
    }

    /// Innermost first, and never empty. All but the last are inlined. A return address is named for its call.
    pub fn frames(&self, address: CodeAddress<ModuleAddress>) -> Vec<Frame> {
        let address = address.map(|address| self.elf.code_address(address)).for_lookup();
        if let Some(frames) = self.go_frames(address) {
            return frames;
        }
        let calls = self.dwarf().map_or_else(|| vec![Call::default()], |dwarf| dwarf.calls(address));
        // A symbol is the name that the other tools show, and DWARF has only the last word of some C++ names.
        let symbol = self.symbol_holding(address).map(|(_, aliases)| {
            // Of functions whose code was merged, the lines are those of the one that DWARF describes.
            let described = calls.last().and_then(|call| call.name.as_ref());
            let is_public = |name: &&String| !name.starts_with('_') || name.starts_with("_Z");
            let symbol =
                aliases.iter().filter(is_public).find(|alias| Some(*alias) == described).unwrap_or(&aliases[0]);
            // What the compiler has split off is still that function to its author.
            let marks = [".cold", ".part."].iter().filter(|_| symbol.contains('.'));
            marks.fold(&**symbol, |name, mark| name.split(mark).next().unwrap_or(name))
        });
        let (outermost, mut names) = (calls.len(), self.names.lock().unwrap_or_else(PoisonError::into_inner));
        let frame = |(depth, Call { name: described, unlinked, file, line, definition })| {
            let symbol = symbol.filter(|_| depth == outermost);
            let declared = unlinked.filter(|_| symbol.is_none()).and_then(|key| {
                names.declared.entry(key).or_insert_with(|| names::declared(self.dwarf()?.entry(key)?)).clone()
            });
            let linked = |linked: &str| match names.linked.get(linked) {
                Some(known) => known.clone(),
                None => {
                    names.linked.entry(linked.into()).or_insert((self.name(linked), self.parameters(linked))).clone()
                }
            };
            let (name, parameters) = declared.or_else(|| symbol.or(described.as_deref()).map(linked)).unzip();
            let (parameters, linked_name) = (parameters.unwrap_or_default(), described.or(symbol.map(Into::into)));
            let defined = definition.filter(|it| Some(&it.file) == file.as_ref()).map(|it| it.line);
            Frame { name, parameters, linked_name, file, line, defined }
        };
        (1..).zip(calls).map(frame).collect()
    }
}
