//! All that is known of one module's code: the name, the line and the inlined calls at any address.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use binary::{Elf, Symbol, SymbolKind};
use model::{CodeAddress, Gap, GapKind, ModuleAddress};
use rustc_hash::FxHashMap;

use crate::debuginfod;
use crate::dwarf::{Call, Dwarf, SourceLine};
use crate::names::{self, Overloads};
use crate::search::Search;
use crate::store::Store;
use crate::symbols::{self, CodeSymbols};

/// A function, or a call of one that was inlined, at an address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    pub name: Option<String>,
    /// The name that DWARF has, or else the symbol: neither is demangled.
    pub linked_name: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// The symbolizer. Threads share one for each module, and it reads nothing until it is asked.
pub struct DebugInfo {
    elf: Arc<Elf>,
    file: Option<Elf>,
    search: Arc<Search>,
    dwarf: OnceLock<Option<Dwarf>>,
    code_symbols: OnceLock<CodeSymbols>,
    overloads: OnceLock<Overloads>,
    /// By linked name, for frames: the same few come again and again.
    names: Mutex<FxHashMap<String, String>>,
}

impl DebugInfo {
    /// Looks for the module's debug file, in `store` before the system's folders.
    pub fn find(elf: Arc<Elf>, store: &Store) -> Self {
        let alone = Self::new(elf, None, store);
        Self { file: alone.search.debug_file(&alone.elf), ..alone }
    }

    /// With the debug file that is given, or none. What its DWARF refers to is still looked for.
    pub fn new(elf: Arc<Elf>, file: Option<Elf>, store: &Store) -> Self {
        let (dwarf, code_symbols, overloads, names) = Default::default();
        Self { search: Arc::new(Search::new(&elf, store)), elf, file, dwarf, code_symbols, overloads, names }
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
        let functions = || self.symbols().filter(|symbol| symbol.kind != SymbolKind::Data).map(|symbol| &*symbol.name);
        names::named(linked_name, |symbol, name| {
            self.overloads.get_or_init(|| Overloads::new(functions())).distinction(symbol, name)
        })
    }

    /// The name of the function that starts at `entry`.
    pub fn name_at(&self, entry: ModuleAddress) -> Option<String> {
        self.symbol_holding(entry).filter(|(start, _)| *start == entry).map(|(_, names)| self.name(&names[0]))
    }

    fn symbol_holding(&self, address: ModuleAddress) -> Option<(ModuleAddress, &[String])> {
        self.code_symbols.get_or_init(|| CodeSymbols::new(&self.elf, self.symbols())).holding(&self.elf, address)
    }

    /// The line that defines the function at `entry`, or else the line of its first instruction.
    pub fn definition(&self, entry: ModuleAddress) -> Option<SourceLine> {
        self.dwarf()?.definition(entry)
    }

    /// Innermost first, and never empty. All but the last are inlined. A return address is named for its call.
    pub fn frames(&self, address: CodeAddress<ModuleAddress>) -> Vec<Frame> {
        let address = address.map(|address| self.elf.code_address(address)).for_lookup();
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
        let frame = |(depth, Call { name: described, file, line })| {
            let symbol = symbol.filter(|_| depth == outermost);
            let name = symbol.or(described.as_deref()).map(|linked| match names.get(linked) {
                Some(name) => name.clone(),
                None => names.entry(linked.into()).or_insert(self.name(linked)).clone(),
            });
            Frame { name, linked_name: described.or(symbol.map(Into::into)), file, line }
        };
        (1..).zip(calls).map(frame).collect()
    }
}
