//! Finds the symbol of any code address. It reads no code, so that a separate debug file is enough.

use std::ops::Range;
use std::sync::OnceLock;

use binary::{Elf, Functions, Symbol, SymbolKind};
use model::ModuleAddress;

/// The symbols that name code.
pub(crate) struct CodeSymbols {
    /// Sorted by start.
    list: Vec<CodeSymbol>,
    /// Where the functions start that only an unwind entry tells of, in order.
    nameless: OnceLock<Vec<ModuleAddress>>,
}

struct CodeSymbol {
    /// Without a size, up to the end of the section.
    range: Range<ModuleAddress>,
    has_size: bool,
    /// As linked, the best first.
    names: Vec<String>,
}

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
                list.push(CodeSymbol {
                    range: start..if size == 0 { section.end } else { start + size },
                    has_size: size != 0,
                    names: aliases.iter().map(|alias| alias.name.clone()).collect(),
                });
            }
        }
        Self { list, nameless: OnceLock::new() }
    }

    /// The symbol's start, and its names. One without a size ends where the next function starts.
    pub fn holding(&self, elf: &Elf, address: ModuleAddress) -> Option<(ModuleAddress, &[String])> {
        let symbol = self.list[..self.list.partition_point(|it| it.range.start <= address)].last()?;
        let nameless = || {
            let functions = Functions::find(elf, None).inspect_err(|error| log::debug!("{:?}: {error}", elf.path));
            let functions = functions.unwrap_or_default().list.into_iter();
            functions.filter(|it| it.symbol.is_none()).map(|it| it.range.start).collect()
        };
        let has_ended = !symbol.has_size && {
            let starts = self.nameless.get_or_init(nameless);
            starts[..starts.partition_point(|&start| start <= address)].last() > Some(&symbol.range.start)
        };
        (symbol.range.contains(&address) && !has_ended).then_some((symbol.range.start, &symbol.names))
    }
}

pub(crate) fn code(elf: &Elf) -> impl Iterator<Item = Range<ModuleAddress>> {
    let sections = elf.sections.iter().filter(|section| section.executable).map(|section| section.range.clone());
    let segments = elf.segments.iter().filter(|segment| segment.executable && elf.sections.is_empty());
    sections.chain(segments.map(|segment| segment.address..segment.address + segment.memory_size))
}
