//! Where a probe on a function may count other calls than those of its name, or miss some.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use binary::{Symbol, SymbolKind};
use engine::ModuleFile;
use model::{Gap, GapKind, ModuleAddress};
use patch::Analysis;
use rustc_hash::FxHashSet;
use text::os_text;

use super::points;

/// How many items of a list are named.
const MOST_NAMED: usize = 10;
/// These give most functions several names, which few programs use.
const C_LIBRARY: [&str; 5] = ["libc.so", "libm.so", "libpthread.so", "ld-linux", "libc.musl"];

pub(super) fn some_of(items: impl ExactSizeIterator<Item = String>, separator: &str) -> String {
    let more = items.len().checked_sub(MOST_NAMED + 1).map(|more| format!("and {} more", more + 1));
    items.take(MOST_NAMED).chain(more).collect::<Vec<_>>().join(separator)
}

/// Another name for the code of a probed function. Once a call has arrived, nothing tells which of them it was by.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Alias {
    probed: String,
    other: String,
    /// The name as linked, if only a module that imports it can call it.
    import: Option<String>,
}

/// The code that a call of the symbol runs.
fn bodies(symbol: &Symbol, analysis: &Analysis) -> Vec<ModuleAddress> {
    match (symbol.kind, analysis.function_at(symbol.address)) {
        (SymbolKind::Resolver, Some(resolver)) => points::choices(analysis, resolver).collect(),
        (SymbolKind::Function, _) => vec![symbol.address],
        _ => Vec::new(),
    }
}

/// Whether two names are only spellings of one, as `f`, `__libc_f` and `f.localalias` are.
fn is_spelling(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|name| name.split('.').next().unwrap_or(name));
    one == other || (other.starts_with('_') && other.contains(one.trim_start_matches('_')))
}

/// The aliases of the functions that each pattern matches.
pub(super) fn aliases(module: &ModuleFile, analysis: &Analysis, matches: &[Vec<(&Symbol, String)>]) -> BTreeSet<Alias> {
    let mut probed: BTreeMap<ModuleAddress, Vec<&Symbol>> = BTreeMap::new();
    for matching in matches {
        // A pattern's probe on a body has the first name.
        let mut seen = BTreeSet::new();
        for (symbol, _) in matching {
            let new = bodies(symbol, analysis).into_iter().filter(|body| seen.insert(*body));
            new.for_each(|body| probed.entry(body).or_default().push(symbol));
        }
    }
    let name = module.elf.dynamic.soname.clone().unwrap_or_else(|| module.elf.name());
    let is_c_library = C_LIBRARY.iter().any(|start| name.starts_with(start));
    let calls_itself = |resolver: &Symbol| {
        let mut relocations = module.elf.relocations().iter();
        relocations.any(|relocation| relocation.symbol.is_none() && relocation.addend as u64 == resolver.address.0)
    };
    let mut aliases = BTreeSet::new();
    let may_share = |other: &&Symbol| other.kind == SymbolKind::Resolver || probed.contains_key(&other.address);
    for other in module.symbols().filter(may_share).filter(|other| other.exported || !is_c_library) {
        for own in bodies(other, analysis).iter().filter_map(|body| probed.get(body)).flatten() {
            // An IFUNC and the function that it chooses are one and the same, unless that is offered by itself.
            let is_choice = own.kind != other.kind && (own.kind != SymbolKind::Resolver || !other.exported);
            let (probed, name) = (module.debug.name(&own.name), module.debug.name(&other.name));
            if !is_choice && !is_spelling(&probed, &name) {
                let is_used_within = other.address != own.address && !name.starts_with('_') && calls_itself(other);
                let import = (is_c_library && !is_used_within).then(|| other.name.clone());
                aliases.insert(Alias { probed, other: name, import });
            }
        }
    }
    aliases
}

/// A gap for each probed function of `module` that one of the `loaded` modules may have called by another name.
pub(super) fn alias_gaps(module: &ModuleFile, aliases: &BTreeSet<Alias>, loaded: &[Arc<ModuleFile>]) -> Vec<Gap> {
    let relocations = loaded.iter().filter(|_| !aliases.is_empty()).flat_map(|it| it.elf.relocations());
    let imports: FxHashSet<&String> = relocations.filter_map(|relocation| relocation.symbol.as_ref()).collect();
    let mut others: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for alias in aliases.iter().filter(|alias| alias.import.as_ref().is_none_or(|name| imports.contains(name))) {
        others.entry(&alias.probed).or_default().insert(&alias.other);
    }
    let line = |(probed, others): (&&str, &BTreeSet<&str>)| {
        format!("`{probed}` with {}", some_of(others.iter().map(|other| format!("`{other}`")), ", "))
    };
    let reason = format!(
        "Probes in {} also count the calls of other functions, since they share their code:\n  {}",
        os_text(&module.elf.path),
        some_of(others.iter().map(line), "\n  ")
    );
    let gap = Gap::new(GapKind::Function, reason).in_module(os_text(&module.elf.path));
    others.into_keys().map(|probed| gap.clone().in_function(probed)).collect()
}

/// A gap for each function that matches and may run where its probe is not.
pub(super) fn escapes(
    module: &ModuleFile,
    analysis: &Analysis,
    matching: &[(&Symbol, String)],
    pattern: &str,
) -> Vec<Gap> {
    let why = |symbol: &Symbol| match (symbol.kind, analysis.function_at(symbol.address)) {
        (SymbolKind::Resolver, Some(resolver)) => {
            let looks_elsewhere = analysis.has_unnamed_callees(&analysis.functions[resolver]);
            (looks_elsewhere || points::choices(analysis, resolver).next().is_none())
                .then_some("an IFUNC that may choose code elsewhere, such as in the vDSO")
        }
        (SymbolKind::Function | SymbolKind::Resolver, None) => {
            (symbol.name != pattern && !symbol.name.contains(".cold")).then_some("not known to start a function")
        }
        _ => None,
    };
    let missed: BTreeMap<&String, _> =
        matching.iter().filter_map(|(symbol, name)| Some((name, why(symbol)?))).collect();
    let path = os_text(&module.elf.path);
    let lines = some_of(missed.iter().map(|(name, why)| format!("`{name}`: {why}")), "\n  ");
    let gap = Gap::new(GapKind::Function, format!("Calls of these functions of {path} may not be counted:\n  {lines}"));
    missed.into_keys().map(|name| gap.clone().in_module(&path).in_function(name)).collect()
}
