//! Which modules have their calls traced or counted.

use binary::Elf;
use model::is_runtime_library;
use text::{Wildcard, os_text};

pub(crate) struct TracedModules {
    /// With none, all but the runtime libraries. Each says whether it has matched.
    patterns: Vec<(Wildcard, bool)>,
    /// The names of all modules, to suggest.
    seen: Vec<String>,
}

fn is_match(pattern: &Wildcard, elf: &Elf) -> bool {
    let names = [Some(os_text(&elf.path)), Some(elf.name()), elf.dynamic.soname.clone()];
    names.iter().flatten().any(|name| pattern.matches(name))
}

impl TracedModules {
    pub fn new(patterns: Vec<Wildcard>) -> Self {
        Self { patterns: patterns.into_iter().map(|pattern| (pattern, false)).collect(), seen: Vec::new() }
    }

    pub fn has(&self, elf: &Elf) -> bool {
        if !self.patterns.is_empty() {
            return self.patterns.iter().any(|(pattern, _)| is_match(pattern, elf));
        }
        // musl's library has no soname. No program has one.
        let name = elf.dynamic.soname.clone().or_else(|| Some(elf.name()).filter(|name| name.contains(".so")));
        let is_gconv = elf.path.parent().is_some_and(|folder| folder.ends_with("gconv"));
        !is_gconv && !name.is_some_and(|name| is_runtime_library(&name))
    }

    /// Whether this is a program that links no traced library.
    pub fn is_alone(&self, elf: &Elf) -> bool {
        let is_program = elf.dynamic.soname.is_none() && elf.has_interpreter;
        is_program && self.patterns.is_empty() && elf.dynamic.needed.iter().all(|name| is_runtime_library(name))
    }

    /// For a module that a process has loaded. Says whether it is traced.
    pub fn note(&mut self, elf: &Elf) -> bool {
        self.patterns.iter_mut().for_each(|(pattern, is_matched)| *is_matched |= is_match(pattern, elf));
        self.seen.push(elf.name());
        self.has(elf)
    }

    pub fn misses(&self) -> impl Iterator<Item = String> {
        let unmatched = self.patterns.iter().filter(|(_, is_matched)| !is_matched);
        unmatched
            .map(|(pattern, _)| format!("--module {pattern} matches none of the modules: {}.", self.seen.join(", ")))
    }
}
