//! Merges symbols and unwind entries into one list of functions.

use std::collections::HashMap;
use std::ops::Range;

use model::ModuleAddress;

use crate::unwind::UnwindTable;
use crate::{Elf, Error, Symbol, SymbolKind};

/// A run of code with one name or one unwind entry: a function, or a part split off from one.
#[derive(Clone, Debug, Default, Hash)]
pub struct Function {
    pub range: Range<ModuleAddress>,
    /// The best of its names, as linked.
    pub symbol: Option<String>,
    pub exported: bool,
    /// Its name or its unwind entry shows that it is not entered by a call, as with a `.cold` part.
    pub is_part: bool,
    /// The code whose unwind entry comes just before. For a part, that is its function.
    pub follows: Option<ModuleAddress>,
}

#[derive(Default, Hash)]
pub struct Functions {
    /// Sorted and disjoint, and all within `code`.
    pub list: Vec<Function>,
    /// The file's machine code, without the procedure linkage tables. Sorted and disjoint.
    pub code: Vec<Range<ModuleAddress>>,
    pub landing_pads: Vec<ModuleAddress>,
    /// The start of a function and the place in `list` of what may be its part. Sorted.
    pub parts: Vec<(ModuleAddress, usize)>,
}

impl Functions {
    pub const NONE: Self = Self { list: Vec::new(), code: Vec::new(), landing_pads: Vec::new(), parts: Vec::new() };

    pub fn parts_of(&self, entry: ModuleAddress) -> impl Iterator<Item = &Function> {
        let parts = &self.parts[self.parts.partition_point(|part| part.0 < entry)..];
        parts.iter().take_while(move |part| part.0 == entry).map(|part| &self.list[part.1])
    }

    pub fn find(elf: &Elf, debug_file: Option<&Elf>) -> Result<Self, Error> {
        let code = elf.code_ranges();
        let unwind = UnwindTable::read(elf)?;
        let (mut found, mut follows) = (Vec::with_capacity(unwind.entries.len()), None);
        for entry in unwind.entries.iter().filter(|entry| !entry.range.is_empty()) {
            let range = entry.range.clone();
            found.push((Function { range, is_part: entry.starts_mid_frame, follows, ..Function::default() }, None));
            follows = Some(entry.range.start);
        }
        let sort =
            |found: &mut Vec<(Function, Option<&Symbol>)>| found.sort_by_key(|(function, _)| function.range.start);
        sort(&mut found);
        // Of two entries with one start, the later counts.
        found.dedup_by(|later, earlier| {
            (later.0.range.start == earlier.0.range.start).then(|| std::mem::swap(later, earlier)).is_some()
        });
        let symbols = elf.symbols.iter().chain(debug_file.iter().flat_map(|file| &file.symbols));
        let mut symbols: Vec<_> = symbols.filter(|it| it.kind != SymbolKind::Data).map(|it| (it.address, it)).collect();
        symbols.sort_unstable_by_key(|(address, _)| *address);
        let (described, mut next) = (found.len(), 0);
        for aliases in symbols.chunk_by(|one, other| one.0 == other.0) {
            let address = aliases[0].0;
            next += found[next..described].iter().take_while(|(function, _)| function.range.start < address).count();
            let is_described = next < described && found[next].0.range.start == address;
            // Assembly often gives a function an unwind entry but no type.
            if !is_described && aliases.iter().all(|(_, it)| it.kind == SymbolKind::Label || is_type_prefix(it)) {
                continue;
            }
            found.extend((!is_described).then(|| (Function { range: address..address, ..Function::default() }, None)));
            let place = if is_described { next } else { found.len() - 1 };
            let (function, best) = &mut found[place];
            for &(_, symbol) in aliases {
                function.range.end = function.range.end.max(symbol.address + symbol.size);
                function.exported |= symbol.exported;
                if !symbol.name.is_empty() && best.is_none_or(|best: &Symbol| symbol.rank() < best.rank()) {
                    *best = Some(symbol);
                }
            }
        }
        sort(&mut found);
        let mut list: Vec<Function> = Vec::with_capacity(found.len());
        let mut found = found.into_iter().peekable();
        while let Some((mut function, symbol)) = found.next() {
            let Some(section) = code.iter().find(|range| range.contains(&function.range.start)) else { continue };
            let limit = found.peek().map_or(section.end, |(next, _)| next.range.start.min(section.end));
            // Start-up code from assembly has symbols without a size.
            function.range.end = if function.range.is_empty() { limit } else { function.range.end.min(limit) };
            function.symbol = symbol.map(|symbol| symbol.name.clone());
            function.is_part |= symbol.is_some_and(|symbol| symbol.name.split('.').skip(1).any(|word| word == "cold"));
            list.push(function);
        }
        // gcc puts a part's unwind entry straight after its function's, and its code far ahead of it.
        let owner = |part: &Function| {
            part.follows.filter(|&owner| part.is_part || (part.symbol.is_none() && owner > part.range.start))
        };
        let mut parts: Vec<_> = list.iter().enumerate().filter_map(|(place, it)| Some((owner(it)?, place))).collect();
        parts.extend(parts_by_name(&list));
        parts.sort_unstable();
        Ok(Self { list, code, landing_pads: unwind.landing_pads, parts })
    }
}

/// For those without an unwind entry. Functions in several source files may have the name.
fn parts_by_name(list: &[Function]) -> Vec<(ModuleAddress, usize)> {
    let mut parts: HashMap<&str, Vec<usize>> = HashMap::new();
    for (place, part) in list.iter().enumerate().filter(|(_, it)| it.is_part && it.follows.is_none()) {
        if let Some((owner, _)) = part.symbol.as_deref().and_then(|name| name.split_once(".cold")) {
            parts.entry(owner).or_default().push(place);
        }
    }
    let named =
        list.iter().filter_map(|function| Some((function.range.start, parts.get(function.symbol.as_deref()?)?)));
    named.flat_map(|(owner, places)| places.iter().map(move |&place| (owner, place))).collect()
}

/// Under `-fsanitize=kcfi`, callers read a function's type from the bytes before it. Those have a function's symbol, no
/// unwind entry, and never run.
fn is_type_prefix(symbol: &Symbol) -> bool {
    symbol.name.starts_with("__cfi_")
}

impl Elf {
    /// As [`Functions::code`].
    pub fn code_ranges(&self) -> Vec<Range<ModuleAddress>> {
        let segments = self.segments.iter().filter(|segment| segment.executable);
        let segments: Vec<_> =
            segments.map(|segment| segment.address..segment.address + segment.file_range.len() as u64).collect();
        let sections = self.sections.iter().filter(|section| section.executable && !section.is_linkage());
        let sections: Vec<_> =
            sections.map(|section| section.range.clone()).filter(|range| !range.is_empty()).collect();
        let is_mapped = |range: &Range<_>| segments.iter().any(|all| all.start <= range.start && range.end <= all.end);
        // The loader ignores sections, so a program runs with theirs damaged.
        let are_sound = !self.sections.is_empty() && sections.iter().all(is_mapped);
        let mut ranges = if are_sound { sections } else { segments };
        ranges.retain(|range| !range.is_empty());
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|later, earlier| later.start < earlier.end);
        ranges
    }
}
