//! Tells which variable a name means at a place in the code, where several source files have one of that name.

use std::collections::BTreeSet;

use binary::{Symbol, SymbolKind};
use engine::ModuleFile;
use model::ModuleAddress;
use patch::Analysis;
use patch::arch::{Inspect, Native};

use super::files::ProbedFile;

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

pub(super) fn variable_at(module: &ModuleFile, address: ModuleAddress) -> Option<&Symbol> {
    module.symbols().filter(|it| it.address == address && it.kind == SymbolKind::Data).max_by_key(|it| it.size)
}

/// The symbols of one name in a file.
pub(super) struct Namesakes<'a> {
    name: &'a str,
    file: &'a ProbedFile,
    symbols: Vec<&'a Symbol>,
}

impl<'a> Namesakes<'a> {
    pub fn new(name: &'a str, file: &'a ProbedFile, symbols: impl Iterator<Item = &'a Symbol>) -> Self {
        let mut seen = BTreeSet::new();
        Self { name, file, symbols: symbols.filter(|symbol| seen.insert(symbol.address)).collect() }
    }

    /// The one that the code at `place` would get by the name.
    pub fn meant_at(&self, place: ModuleAddress, analysis: &Analysis) -> Result<&'a Symbol, String> {
        let (name, count) = (self.name, self.symbols.len());
        match self.symbols[..] {
            [] if name.starts_with(".LANCHOR") => {
                Err("the compiler names it by a label that it has not kept; build with -fno-section-anchors".into())
            }
            [] => Err(format!("the probed file has no symbol `{name}`")),
            [symbol] => Ok(symbol),
            _ => self.in_scope(place, analysis).ok_or_else(|| {
                format!(
                    "{count} source files have a `{name}`, and nothing tells which is meant; build the program with -g"
                )
            }),
        }
    }

    fn that(&self, holds: impl Fn(&Symbol) -> bool) -> impl Iterator<Item = &'a Symbol> {
        self.symbols.iter().copied().filter(move |symbol| holds(symbol))
    }

    pub fn global(&self) -> Option<&'a Symbol> {
        let statics = self.file.statics();
        only(self.that(|symbol| !symbol.local || statics.get(&symbol.address).is_none_or(BTreeSet::is_empty)))
    }

    /// The static one of the place's source file, or else the global one.
    fn in_scope(&self, place: ModuleAddress, analysis: &Analysis) -> Option<&'a Symbol> {
        let function = analysis.function_holding(place).map(|function| &analysis.functions[function]);
        let by_symbols = || {
            let statics = self.file.statics();
            let source = only(statics.get(&function?.entry)?.iter())?;
            let is_own = |symbol: &Symbol| statics.get(&symbol.address).is_some_and(|its| its.contains(source));
            self.that(is_own).next().or_else(|| self.global())
        };
        let by_dwarf = || {
            let (own, is_whole) = self.file.debug()?.dwarf().function_holding(place)?.statics_of_unit();
            only(self.that(|symbol| own.contains(&symbol.address))).or_else(|| self.global().filter(|_| is_whole))
        };
        let by_code = || {
            let named = |at: ModuleAddress| Native::addresses_named(&self.file.module.elf, at);
            let used: Vec<_> = analysis.instructions(function?).flat_map(named).collect();
            only(self.that(|symbol| used.iter().any(|&address| address - symbol.address < symbol.size.max(1))))
        };
        by_dwarf().or_else(by_symbols).or_else(by_code)
    }
}
