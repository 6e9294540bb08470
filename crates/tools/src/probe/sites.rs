//! Turns points into sites.

use std::collections::{BTreeMap, BTreeSet};

use binary::SymbolKind;
use engine::ModuleFile;
use model::{Gap, ModuleAddress};
use patch::{Analysis, Function, Trigger};
use routine::library::{Run, Step};

use super::doubts::Alias;
use super::points::Place;

/// One step at one instruction of a probed file.
pub(super) struct Wanted {
    pub address: ModuleAddress,
    pub trigger: Trigger,
    pub step: Step,
    /// The points that depend on it.
    pub points: Vec<usize>,
}

/// Where else a function with a return probe may end.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    #[default]
    OwnFile,
    Exports,
    Anywhere,
}

#[derive(Default)]
pub(super) struct FileSites {
    pub wanted: Vec<Wanted>,
    /// The functions, by their entries, whose returns may end a call that has a return probe.
    pub endings: Vec<ModuleAddress>,
    pub reach: Reach,
    pub semaphores: BTreeSet<ModuleAddress>,
    /// These hold only if a process loads the file.
    pub gaps: Vec<Gap>,
    pub aliases: BTreeSet<Alias>,
}

/// The functions that another module can reach by a name.
pub(super) fn exports(module: &ModuleFile, analysis: &Analysis) -> Vec<ModuleAddress> {
    let mut entries = Vec::new();
    for symbol in module.elf.symbols.iter().filter(|symbol| symbol.exported) {
        match (symbol.kind, analysis.function_at(symbol.address)) {
            (SymbolKind::Resolver, Some(resolver)) => {
                entries.extend(analysis.addresses_taken(&analysis.functions[resolver]))
            }
            _ => entries.push(symbol.address),
        }
    }
    entries
}

/// The functions whose returns may end a call of another that jumped past their entry, as `mempcpy` does into `memcpy`.
fn entered_midway(analysis: &Analysis) -> BTreeSet<usize> {
    let jumps_past_an_entry = |function: &&Function| {
        analysis.calls(function).filter(|(address, _)| function.tail_jumps.contains(address)).count()
            < function.tail_jumps.len()
    };
    let continuing = analysis.functions.iter().filter(|function| !function.continues_in.is_empty());
    continuing.filter(jumps_past_an_entry).flat_map(|function| function.continues_in.iter().copied()).collect()
}

/// `points` holds each one's index, its place, whether it is a return probe, and what runs there.
pub(super) fn choose(module: &ModuleFile, analysis: &Analysis, points: &[(usize, Place, bool, Run)]) -> FileSites {
    let mut sites = FileSites::default();
    let mut gathered: BTreeMap<_, (Vec<Run>, Vec<usize>)> = BTreeMap::new();
    for &(point, place, on_return, run) in points {
        let (runs, points) = gathered.entry((on_return, place.address, place.trigger)).or_default();
        runs.push(run);
        points.push(point);
        sites.semaphores.extend(place.semaphore);
    }
    let mut deferring = BTreeSet::new();
    let shared = if points.iter().any(|point| point.2) { entered_midway(analysis) } else { BTreeSet::new() };
    for ((on_return, address, trigger), (runs, points)) in gathered {
        match analysis.function_at(address).filter(|_| on_return).map(|place| (place, &analysis.functions[place])) {
            None => {
                let step = if trigger == Trigger::Entry { Step::Enter(runs) } else { Step::Run(runs) };
                sites.wanted.push(Wanted { address, trigger, step, points });
            }
            Some((place, function))
                if function.tail_jumps.is_empty() && function.continues_in.is_empty() && !shared.contains(&place) =>
            {
                let at_return = |&address| Wanted {
                    address,
                    trigger: Trigger::Always,
                    step: Step::Return(runs.clone()),
                    points: points.clone(),
                };
                sites.wanted.extend(function.returns.iter().map(at_return));
            }
            Some((place, _)) => {
                deferring.insert(place);
                sites.wanted.push(Wanted { address, trigger, step: Step::Defer(runs), points });
            }
        }
    }
    for function in analysis.with_continuations(deferring.iter().copied()) {
        sites.endings.push(function.entry);
        let is_import = |slot: &ModuleAddress| {
            module.elf.relocations().iter().any(|relocation| relocation.slot == *slot && relocation.symbol.is_some())
        };
        if (function.continues_anywhere && !function.tail_jumps.is_empty())
            || !function.continues_through.iter().all(is_import)
        {
            sites.reach = Reach::Anywhere;
        } else if !function.continues_through.is_empty() {
            sites.reach = sites.reach.max(Reach::Exports);
        }
        for (address, callee) in analysis.calls(function).filter(|(address, _)| function.tail_jumps.contains(address)) {
            if matches!(callee, patch::Callee::Direct(entry) if analysis.function_at(entry).is_some_and(|place| deferring.contains(&place)))
            {
                sites.wanted.push(Wanted {
                    address,
                    trigger: Trigger::Always,
                    step: Step::Continue,
                    points: Vec::new(),
                });
            }
        }
    }
    sites
}
