//! Names the variable at an address, for the roots of a scan.

use binary::{Symbol, SymbolKind};
use engine::LoadedModule;
use model::{ModuleAddress, TargetAddress};

/// Without symbols, pointers this close together are taken for one variable.
const NEIGHBOURS: u64 = 64;

/// For addresses in rising order.
pub(super) struct Variables<'a> {
    module: &'a LoadedModule,
    /// Sorted, once they are needed.
    symbols: Option<Vec<&'a Symbol>>,
    /// Where the last variable ends, and whether it has a symbol.
    last: (ModuleAddress, bool),
}

impl<'a> Variables<'a> {
    pub fn of(module: &'a LoadedModule) -> Self {
        Self { module, symbols: None, last: (ModuleAddress(0), true) }
    }

    /// `None` if it is the variable of the last call.
    pub fn next_at(&mut self, address: TargetAddress) -> Option<String> {
        let (file, address) = (&self.module.file, self.module.bias.to_module(address));
        let (end, is_named) = self.last;
        if is_named && address < end {
            return None;
        }
        let symbols = self.symbols.get_or_insert_with(|| {
            let mut symbols: Vec<_> = file.symbols().filter(|it| it.kind == SymbolKind::Data && it.size > 0).collect();
            symbols.sort_by_key(|symbol| symbol.address);
            symbols
        });
        let before = symbols[..symbols.partition_point(|symbol| symbol.address <= address)].last();
        if let Some(symbol) = before.filter(|symbol| address - symbol.address < symbol.size) {
            self.last = (symbol.address + symbol.size, true);
            // gcc numbers the static variables of functions.
            let bare = symbol.name.split_once('.').filter(|(_, rest)| rest.parse::<u32>().is_ok());
            return Some(debuginfo::demangle(bare.map_or(&symbol.name, |(name, _)| name)).to_string());
        }
        self.last = (address + NEIGHBOURS, false);
        (is_named || address >= end).then(|| format!("{}+{address}", file.elf.name()))
    }
}
