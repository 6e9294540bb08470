//! Finds the symbol of any code address. It reads no code, so that a separate debug file is enough.

use std::ops::Range;

use binary::{Elf, Symbol, SymbolKind};
use model::ModuleAddress;

/// The ranges of the symbols that name code, sorted by start, each with its linked names, the best first.
pub(crate) struct CodeSymbols(Vec<(Range<ModuleAddress>, Vec<String>)>);

impl CodeSymbols {
    pub fn new<'a>(elf: &Elf, symbols: impl Iterator<Item = &'a Symbol>) -> Self {
        // Names with `$` mark where ARM, Thumb and data take turns.
        let is_mark = |name: &str| name.is_empty() || name.starts_with('$') || name.starts_with(".L");
        let mut symbols: Vec<_> = symbols.filter(|it| it.kind != SymbolKind::Data && !is_mark(&it.name)).collect();
        let start = |symbol: &Symbol| elf.code_address(symbol.address);
        symbols.sort_unstable_by_key(|symbol| start(symbol));
        let (code, mut list, mut covered) = (code(elf).collect::<Vec<_>>(), Vec::new(), ModuleAddress(0));
        for aliases in symbols.chunk_by_mut(|one, other| start(one) == start(other)) {
            aliases.sort_unstable_by_key(|&symbol| symbol.rank());
            let best = aliases[0];
            let (start, size) = (start(best), aliases.iter().map(|alias| alias.size).max().unwrap_or(0));
            let section = code.iter().find(|section| section.contains(&start));
            if let Some(section) = section.filter(|_| best.kind != SymbolKind::Label || start >= covered) {
                covered = covered.max(start + size);
                list.push((
                    start..if size == 0 { section.end } else { start + size },
                    aliases.iter().map(|alias| alias.name.clone()).collect(),
                ));
            }
        }
        Self(list)
    }

    /// The symbol's start, and its names.
    pub fn holding(&self, address: ModuleAddress) -> Option<(ModuleAddress, &[String])> {
        let (range, names) = self.0[..self.0.partition_point(|(range, _)| range.start <= address)].last()?;
        range.contains(&address).then_some((range.start, names))
    }
}

pub(crate) fn code(elf: &Elf) -> impl Iterator<Item = Range<ModuleAddress>> {
    let sections = elf.sections.iter().filter(|section| section.executable).map(|section| section.range.clone());
    let segments = elf.segments.iter().filter(|segment| segment.executable && elf.sections.is_empty());
    sections.chain(segments.map(|segment| segment.address..segment.address + segment.memory_size))
}
