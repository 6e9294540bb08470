//! What each watchpoint watches, and where that is in a module.

use std::ops::Range;

use binary::{Symbol, SymbolKind};
use engine::ModuleFile;
use routine::Nanoseconds;
use routine::library::Run;
use routine::watch::Mode;

pub(super) struct Watchpoint {
    pub run: Run,
    pub mode: Mode,
    /// The index of the variable's file among those that are probed.
    pub file: Option<usize>,
    /// In that file, or else in each process.
    pub range: Range<u64>,
    /// The names by which a program may have taken the variable out of its library.
    pub exported_as: Vec<String>,
    /// The library's own code looks the name up too.
    pub is_bound_late: bool,
}

#[derive(Default)]
pub(super) struct Watchpoints {
    pub all: Vec<Watchpoint>,
    pub is_by_processor: bool,
    /// The longest that one instruction can take, if it hits them all.
    pub time: Nanoseconds,
}

pub(super) fn is_relocated(module: &ModuleFile, names: &[String]) -> bool {
    module
        .elf
        .relocations()
        .iter()
        .any(|relocation| relocation.symbol.as_ref().is_some_and(|name| names.contains(name)))
}

impl Watchpoint {
    /// Where the variable is in a module, which is the probed file of this index if it is one, and whether that is a
    /// program's copy of it. A library's code uses such a copy in place of its own.
    pub fn within(&self, module: &ModuleFile, file: Option<usize>) -> Option<(Range<u64>, bool)> {
        if file.is_some() && file == self.file {
            return Some((self.range.clone(), false));
        }
        let is_copy = |it: &&Symbol| it.exported && it.kind == SymbolKind::Data && self.exported_as.contains(&it.name);
        let copy = module.elf.symbols.iter().filter(|_| module.elf.is_program()).find(is_copy)?;
        // Otherwise the two only share a name.
        (self.is_bound_late || is_relocated(module, &self.exported_as)).then_some(())?;
        Some((copy.address.0..copy.address.0.saturating_add(self.range.end - self.range.start), true))
    }
}

impl Watchpoints {
    pub fn need_sites(&self) -> bool {
        !self.all.is_empty() && !self.is_by_processor
    }
}
