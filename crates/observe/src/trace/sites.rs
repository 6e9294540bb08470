//! Chooses the sites of a trace.

use std::sync::Arc;

use binary::{ModuleAddress, SymbolKind};
use patch::{Analysis, Callee, Function, Site, Trigger};
use recording::Shortfall;
use runtime::layout::system_call::{UNKNOWN, WRITE, WRITEV};
use runtime::trace::{FIRST_ENTRY, JUMPED, LEAVING, RETURN, SWITCHED};
use rustc_hash::{FxHashMap, FxHashSet};

use super::catalog::{Catalog, Id, Tails};
use super::stdio;
use crate::engine::{ModuleFile, Planner};

/// The hooks of `-finstrument-functions`, in the order of the low bit of a hook site's argument.
const HOOKS: [&str; 2] = ["__cyg_profile_func_enter", "__cyg_profile_func_exit"];

fn always(address: ModuleAddress, routine: u32, argument: u32) -> Site {
    Site { address, trigger: Trigger::Always, routine, argument }
}

/// The sites that any module needs, for the output and for frames that do not end by returning.
fn common_sites(module: &ModuleFile, analysis: &Analysis<'_>, planner: &Planner<'_>) -> Vec<Site> {
    let [event, after_write, after_print] =
        ["trace_event", "trace_after_write", "trace_after_print"].map(|label| planner.routine(label));
    let mut sites = Vec::new();
    for switch in &analysis.stack_switches {
        let arrival = if switch.saves_old_stack { SWITCHED } else { JUMPED };
        sites.push(always(switch.before, event, LEAVING));
        sites.push(Site { trigger: Trigger::FallThrough, ..always(switch.after, event, arrival) });
    }
    for call in analysis.system_calls.iter().filter(|call| matches!(call.number, None | Some(WRITE | WRITEV))) {
        let number = call.number.map_or(UNKNOWN, |number| number as u32);
        sites.extend(
            call.after.map(|after| Site { trigger: Trigger::FallThrough, ..always(after, after_write, number) }),
        );
    }
    let printers = with_continuations(analysis, stdio::printing_functions(module, analysis));
    sites.extend(printers.flat_map(|function| &function.returns).map(|&exit| always(exit, after_print, 0)));
    sites
}

/// Functions, and all that they jump or fall into.
fn with_continuations<'a>(analysis: &'a Analysis<'_>, mut pending: Vec<usize>) -> impl Iterator<Item = &'a Function> {
    let mut is_reached = vec![false; analysis.functions.len()];
    while let Some(place) = pending.pop() {
        if !std::mem::replace(&mut is_reached[place], true) {
            pending.extend(&analysis.functions[place].continues_in);
        }
    }
    analysis.functions.iter().zip(is_reached).filter_map(|(function, is_reached)| is_reached.then_some(function))
}

/// A traced function may end by a jump to anything that this module exports, so those returns are watched.
pub(super) fn place_in_untraced(module: &ModuleFile, analysis: &Analysis<'_>, planner: &mut Planner<'_>) {
    let mut roots = Vec::new();
    for symbol in module.elf.symbols.iter().filter(|symbol| symbol.exported) {
        match (symbol.kind, analysis.function_at(symbol.address)) {
            (SymbolKind::Resolver, Some(resolver)) => {
                roots.extend(
                    analysis
                        .addresses_taken(&analysis.functions[resolver])
                        .filter_map(|chosen| analysis.function_at(chosen)),
                );
            }
            (_, function) => roots.extend(function),
        }
    }
    let awaited = planner.routine("trace_awaited_return");
    let mut sites = common_sites(module, analysis, planner);
    sites.extend(
        with_continuations(analysis, roots)
            .flat_map(|function| &function.returns)
            .map(|&exit| always(exit, awaited, RETURN)),
    );
    planner.place(&sites);
}

/// How a function is traced, with its sites as a range of all the module's.
enum Method {
    /// Its entry, and then its returns.
    Sites(std::ops::Range<usize>),
    Hooks(std::ops::Range<usize>),
    /// It is a hook, or a piece of a function that calls them.
    Hidden,
}

pub(super) fn place_in_traced(
    module: &Arc<ModuleFile>,
    analysis: &Analysis<'_>,
    planner: &mut Planner<'_>,
    catalog: &mut Catalog,
) -> recording::Module {
    let shortfall =
        |function: &Function, reason: String| Shortfall { name: module.function_name(function.entry), reason };
    let mut coverage = recording::Module { functions: analysis.functions.len() as u64, ..Default::default() };
    let Some(first_id) = catalog.room_for(analysis.functions.len()) else {
        place_in_untraced(module, analysis, planner);
        let reason = "the tree has loaded more than 16 million functions";
        coverage.skipped = analysis.functions.iter().map(|function| shortfall(function, reason.into())).collect();
        return coverage;
    };

    let [entry, awaiting_entry, event, awaited, hook] =
        ["trace_entry", "trace_awaiting_entry", "trace_event", "trace_awaited_return", "trace_hook"]
            .map(|label| planner.routine(label));
    let hooks = Hooks::find(module, analysis);
    let mut sites = common_sites(module, analysis, planner);
    let mut methods = Vec::with_capacity(analysis.functions.len());
    for (id, function) in (first_id..).zip(&analysis.functions) {
        let start = sites.len();
        let method = if hooks.hides(module, function) {
            Method::Hidden
        } else if let Some(calls) = hooks.calls.get(&function.entry) {
            sites.extend(calls.iter().map(|&(address, which)| always(address, hook, id << 1 | which)));
            Method::Hooks(start..sites.len())
        } else {
            let routine =
                if function.tail_jumps.is_empty() && function.continues_in.is_empty() { entry } else { awaiting_entry };
            sites.push(Site { address: function.entry, trigger: Trigger::Entry, routine, argument: FIRST_ENTRY + id });
            sites.extend(function.returns.iter().map(|&exit| always(exit, event, RETURN)));
            Method::Sites(start..sites.len())
        };
        if !matches!(method, Method::Sites(_)) {
            sites.extend(function.returns.iter().map(|&exit| always(exit, awaited, RETURN)));
        }
        methods.push(method);
    }

    let outcomes = planner.place(&sites);
    for (function, method) in analysis.functions.iter().zip(methods) {
        let (Method::Sites(range) | Method::Hooks(range)) = method else {
            coverage.functions -= 1;
            continue;
        };
        let mut failures = range.clone().filter_map(|place| Some((place, outcomes[place].err()?)));
        match failures.next() {
            Some((place, skip)) if place == range.start => coverage.skipped.push(shortfall(function, skip.to_string())),
            Some((place, skip)) => {
                coverage.partial.push(shortfall(function, format!("at {}: {skip}", sites[place].address)))
            }
            None => {}
        }
    }
    let tails = |function: &Function| Tails {
        direct: function.continues_in.iter().map(|&place| first_id + place as Id).collect(),
        imports: !function.continues_through.is_empty(),
        anywhere: function.continues_anywhere,
    };
    catalog.add_module(module, analysis.functions.iter().map(|function| (function.entry, tails(function))));
    coverage
}

/// A module's calls of the `-finstrument-functions` hooks.
#[derive(Default)]
struct Hooks<'a> {
    /// By the entry of the function that makes them, each with its place in `HOOKS`.
    calls: FxHashMap<ModuleAddress, Vec<(ModuleAddress, u32)>>,
    definitions: Vec<ModuleAddress>,
    hooked_names: FxHashSet<&'a str>,
}

impl<'a> Hooks<'a> {
    fn find(module: &'a ModuleFile, analysis: &Analysis<'_>) -> Self {
        let mut hooks = Self::default();
        let mut callees = Vec::new();
        for (which, name) in (0..).zip(HOOKS) {
            let slots =
                module.elf.dynamic.relocations.iter().filter(|relocation| relocation.symbol.as_deref() == Some(name));
            callees.extend(slots.map(|relocation| (Callee::Slot(relocation.slot), which)));
            hooks.definitions.extend(module.symbol(name).map(|symbol| symbol.address));
            callees.extend(module.symbol(name).map(|symbol| (Callee::Direct(symbol.address), which)));
        }
        // A static glibc has both at one address, so that calls cannot be told apart. Ordinary sites serve instead.
        if callees.is_empty() || matches!(hooks.definitions[..], [enter, exit] if enter == exit) {
            return hooks;
        }
        for function in &analysis.functions {
            let which = |callee| callees.iter().find(|&&(hook, _)| hook == callee).map(|&(_, which)| which);
            let calls: Vec<_> =
                analysis.calls(function).filter_map(|(address, callee)| Some((address, which(callee)?))).collect();
            if !calls.is_empty() {
                hooks.hooked_names.extend(module.symbol_at(function.entry).and_then(|name| name.split('.').next()));
                hooks.calls.insert(function.entry, calls);
            }
        }
        hooks
    }

    fn hides(&self, module: &ModuleFile, function: &Function) -> bool {
        let is_piece = || {
            let whole = module.symbol_at(function.entry).and_then(|name| name.split_once(".part."));
            whole.is_some_and(|(name, _)| self.hooked_names.contains(name)) && !self.calls.contains_key(&function.entry)
        };
        self.definitions.contains(&function.entry) || (!self.calls.is_empty() && is_piece())
    }
}
