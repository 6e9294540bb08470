//! Names any code address, from symbols and DWARF alone, so that a separate debug file is enough.

use std::collections::HashMap;
use std::ops::Range;

use model::ModuleAddress;

use crate::functions::rank;
use crate::{Elf, SourceIndex, SourceLine, SymbolKind, demangle};

/// A function, or a call of one that was inlined, at an address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    pub name: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

pub struct Symbolizer {
    /// Sorted by start, each with its linked name.
    functions: Vec<(Range<ModuleAddress>, String)>,
    code: Vec<Range<ModuleAddress>>,
    source: Option<SourceIndex>,
    /// The bits of a pointer to code that are its address.
    address_mask: u64,
    demangled: HashMap<String, String>,
}

impl Symbolizer {
    pub fn new(elf: &Elf, debug_file: Option<&Elf>) -> Self {
        let address_mask = if elf.marks_code_pointers { !1 } else { !0 };
        let sections = elf.sections.iter().filter(|section| section.executable).map(|section| section.range.clone());
        let segments = elf.segments.iter().filter(|segment| segment.executable && elf.sections.is_empty());
        let code: Vec<_> = sections.chain(segments.map(|it| it.address..it.address + it.memory_size)).collect();

        let mut symbols: Vec<_> = elf.symbols.iter().chain(debug_file.iter().flat_map(|file| &file.symbols)).collect();
        // Names with `$` mark where ARM, Thumb and data take turns.
        let is_mark = |name: &str| name.is_empty() || name.starts_with('$') || name.starts_with(".L");
        symbols.retain(|symbol| symbol.kind != SymbolKind::Data && !is_mark(&symbol.name));
        symbols.sort_by_key(|symbol| (symbol.address.0 & address_mask, rank(symbol)));
        let (mut functions, mut covered) = (Vec::new(), ModuleAddress(0));
        for aliases in symbols.chunk_by(|one, other| (one.address.0 ^ other.address.0) & address_mask == 0) {
            let start = ModuleAddress(aliases[0].address.0 & address_mask);
            let section = code.iter().find(|section| section.contains(&start));
            let Some(section) = section.filter(|_| aliases[0].kind != SymbolKind::Label || start >= covered) else {
                continue;
            };
            let size = aliases.iter().map(|alias| alias.size).max().unwrap_or(0);
            covered = covered.max(start + size);
            functions.push((start..if size == 0 { section.end } else { start + size }, aliases[0].name.clone()));
        }
        let source = debug_file.and_then(SourceIndex::new).or_else(|| SourceIndex::new(elf));
        Self { functions, code, source, address_mask, demangled: HashMap::new() }
    }

    pub fn has_lines(&self) -> bool {
        self.source.is_some()
    }

    pub fn is_code(&self, address: ModuleAddress) -> bool {
        self.code.iter().any(|section| section.contains(&address))
    }

    /// The name of the function that starts at `entry`, and the line that defines it.
    pub fn function(&mut self, entry: ModuleAddress) -> (Option<String>, Option<SourceLine>) {
        let symbol = symbol_holding(&self.functions, entry).filter(|(range, _)| range.start == entry);
        (symbol.map(|(_, name)| demangle(name)), self.source.as_mut().and_then(|source| source.definition(entry)))
    }

    /// Innermost first, and never empty. All but the last are inlined.
    pub fn frames(&mut self, address: ModuleAddress) -> Vec<Frame> {
        let address = ModuleAddress(address.0 & self.address_mask);
        let mut frames = Vec::new();
        let found = self.source.as_ref().and_then(|it| it.context().find_frames(address.0).skip_all_loads().ok());
        if let Some(mut found) = found {
            while let Ok(Some(frame)) = found.next() {
                let name = frame.function.as_ref().and_then(|function| Some(function.raw_name().ok()?.into_owned()));
                let (file, line) = frame.location.map(|location| (location.file, location.line)).unwrap_or_default();
                frames.push(Frame { name, file: file.map(Into::into), line });
            }
        }
        let mut outermost = frames.pop().unwrap_or_default();
        // DWARF has only the bare name of a C++ function that is local to its file.
        if let Some((_, symbol)) = symbol_holding(&self.functions, address)
            && outermost.name.as_ref().is_none_or(|name| symbol.starts_with("_Z") && !name.starts_with("_Z"))
        {
            let whole =
                [".cold", ".part."].iter().fold(&**symbol, |name, mark| name.split(mark).next().unwrap_or(name));
            outermost.name = Some(whole.into());
        }
        frames.push(outermost);
        for name in frames.iter_mut().flat_map(|frame| &mut frame.name).filter(|name| name.contains(['_', '.'])) {
            *name = self.demangled.entry(std::mem::take(name)).or_insert_with_key(|linked| demangle(linked)).clone();
        }
        frames
    }
}

fn symbol_holding(
    functions: &[(Range<ModuleAddress>, String)],
    address: ModuleAddress,
) -> Option<&(Range<ModuleAddress>, String)> {
    let before = functions[..functions.partition_point(|(range, _)| range.start <= address)].last();
    before.filter(|(range, _)| range.contains(&address))
}
