//! Chooses the sites of a traced module: for its functions, their values and their calls into libraries.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use abi::entry_points::EntryPoint;
use abi::trace::{FIRST_ENTRY, RETURN};
use engine::{ModuleFile, Planner, Sink, Site};
use model::ModuleAddress;
use patch::arch::Transfer;
use patch::{Analysis, Function, Trigger};
use recording::Shortfall;
use recording::filter::Role;
use rustc_hash::{FxHashMap, FxHashSet};
use text::FunctionName;

use super::catalog::{Catalog, Id, Tails};
use super::followed::Depths;
use super::hooks::Hooks;
use super::imports::{Imports, LibraryCall};
use super::inlined::Inlined;
use super::reach::{CallGraph, Reach};
use super::scopes;
use super::sites::{self, Wanted};
use super::values::libc::Effect;
use super::values::{Capture, Values};

const RULED_OUT: &str = "a filter rules it out, so it is not patched";

/// How a function is traced, with its sites as a range of all the module's.
enum Method {
    /// Its entry, and then its returns.
    Sites(Range<usize>),
    Hooks(Range<usize>),
    /// It is a hook, or a piece of a function that calls them.
    Hidden,
    RuledOut,
}

struct Import {
    id: Id,
    role: Role,
    capture: Option<Rc<Capture>>,
}

/// A module, and what is settled about its functions before their sites are chosen.
struct Traced<'a> {
    module: &'a ModuleFile,
    analysis: &'a Analysis<'a>,
    wanted: Wanted,
    first_id: Id,
    hooks: Hooks<'a>,
    inlined: Inlined,
    /// By function, or empty.
    roles: &'a [Role],
    captures: Vec<Option<Rc<Capture>>>,
    library_calls: Vec<Vec<LibraryCall<'a>>>,
    imports: FxHashMap<&'a str, Import>,
}

#[derive(Default)]
struct Chosen<'a> {
    sites: Vec<Site>,
    methods: Vec<Method>,
    /// The place of the first site of an inlined call.
    first_inlined: usize,
    /// The place among the sites of each library call's, with its symbol.
    library_calls: Vec<(usize, &'a str)>,
}

/// How the functions that a filter can never keep are told from the rest.
#[derive(Clone, Copy)]
pub(super) enum Limit<'a> {
    /// By this module's calls. `is_alone`: no other module is traced.
    CallGraph { is_alone: bool },
    /// They are known, and the analysis may have little else.
    Followed(&'a Depths),
}

pub(super) fn place(
    module: &Arc<ModuleFile>,
    analysis: &Analysis<'_>,
    planner: &mut Planner<'_>,
    (catalog, values): (&mut Catalog, &mut Values),
    wanted: Wanted,
    limit: Limit<'_>,
    out: &mut dyn Sink,
) -> recording::Module {
    let functions = &analysis.functions;
    let Some(first_id) = catalog.room_for(functions.len() + module.elf.relocations().len()) else {
        sites::place_in_untraced(module, analysis, planner, wanted, out);
        let reason = "the tree has loaded more than 16 million functions";
        let skipped = functions.iter().map(|function| shortfall(module, function, reason.into())).collect();
        return recording::Module { functions: functions.len() as u64, skipped, ..Default::default() };
    };
    catalog.add_module(module, functions.iter().map(|function| function.entry));

    let is_narrowed = catalog.filtering.goes_by_function();
    let named = functions.iter().filter(|_| is_narrowed || values.has_choices());
    let needs_parameters = catalog.filtering.filter.needs_parameters() || values.needs_parameters();
    let name = |function: &Function| {
        let symbol = module.symbol_at(function.entry).filter(|_| needs_parameters);
        (module.function_name(function.entry), symbol.map(|symbol| module.debug.parameters(symbol)).unwrap_or_default())
    };
    let names: Vec<_> = named.map(name).collect();
    let names: Vec<_> = names.iter().map(|(name, parameters)| FunctionName::new(name, parameters)).collect();
    let role = |(&name, function): (_, &Function)| catalog.filtering.role(name, module, Some(function.entry));
    let roles: Vec<_> = names.iter().zip(functions).map(role).collect();
    let captures = values.of_module(module, analysis, &names);
    (first_id..).zip(&captures).for_each(|(id, capture)| catalog.set_capture(id, capture.clone()));
    let hooks = Hooks::find(module, analysis);
    // Hooks tell of the inlined calls themselves.
    let inlined = if hooks.calls.is_empty() {
        Inlined::new(module, analysis, first_id, catalog, out)
    } else {
        Inlined::default()
    };
    let (library_calls, imports) = Default::default();
    let mut traced =
        Traced { module, analysis, wanted, first_id, hooks, inlined, roles: &roles, captures, library_calls, imports };
    let is_alone = match limit {
        Limit::CallGraph { is_alone } => is_alone,
        Limit::Followed(followed) => return traced.place_followed(followed, planner, catalog, out),
    };

    let imports = (is_narrowed || wanted.library_calls).then(|| Imports::of(module));
    if let Some(imports) = imports.as_ref().filter(|_| wanted.library_calls) {
        traced.library_calls = functions.iter().map(|function| imports.calls(analysis, function)).collect();
        traced.add_imports(module, catalog, values);
    }
    // The code's calls do not show inlined functions.
    let has_inlined = !traced.hooks.calls.is_empty() || !traced.inlined.sites.is_empty();
    let graph = imports.as_ref().filter(|_| is_narrowed && !has_inlined).map(|imports| {
        let least = if wanted.library_calls { Effect::Busy } else { Effect::None };
        let is_under_import = traced.imports.values().any(|import| import.role.starts);
        CallGraph::of(module, analysis, imports, is_alone && !is_under_import && !imports.has("dlopen"), least)
    });

    // A function that takes no site leaves its place in the depth to its callees, which then need sites.
    let mut takes_no_site = vec![false; functions.len()];
    loop {
        let everything =
            || Reach { needs_sites: vec![true; functions.len()], shows_callees: vec![true; functions.len()] };
        let filter = &catalog.filtering.filter;
        let reach = graph.as_ref().map_or_else(everything, |graph| graph.reach(filter, &roles, &takes_no_site));
        let chosen = traced.choose(&reach);
        let outcomes = planner.place(&chosen.sites);
        let has_failed = |method: &Method| matches!(method, Method::Sites(range) if outcomes[range.start].is_err());
        let failed = chosen.methods.iter().zip(&mut takes_no_site).filter(|(method, _)| has_failed(method));
        let newly_failed =
            failed.map(|(_, is_known)| !std::mem::replace(is_known, true)).filter(|&is_new| is_new).count();
        if newly_failed == 0 || filter.depth.is_none() {
            sites::note_missed_output(module, &chosen.sites, outcomes, out);
            traced.note_in(catalog, &reach);
            return traced.coverage(chosen, outcomes);
        }
    }
}

fn shortfall(module: &ModuleFile, function: &Function, reason: String) -> Shortfall {
    Shortfall { name: module.function_name(function.entry), reason, is_filtered_out: false }
}

impl<'a> Traced<'a> {
    fn place_followed(
        &self,
        followed: &Depths,
        planner: &mut Planner<'_>,
        catalog: &mut Catalog,
        out: &mut dyn Sink,
    ) -> recording::Module {
        let is_followed = |function: &Function| followed.get(&function.entry).is_some_and(|&depth_left| depth_left > 0);
        let reach =
            Reach { needs_sites: self.analysis.functions.iter().map(is_followed).collect(), shows_callees: Vec::new() };
        let chosen = self.choose(&reach);
        let outcomes = planner.place(&chosen.sites);
        sites::note_missed_output(self.module, &chosen.sites, outcomes, out);
        self.note_in(catalog, &reach);
        let mut coverage = self.coverage(chosen, outcomes);
        // To name them all would take longer than the rest of the start.
        coverage.skipped.retain(|function| !function.is_filtered_out);
        coverage.functions = reach.needs_sites.iter().filter(|&&needs_sites| needs_sites).count() as u64 + 1;
        let name = format!("the rest of {}", self.module.elf.name());
        coverage.skipped.push(Shortfall { name, reason: RULED_OUT.into(), is_filtered_out: true });
        coverage
    }

    fn add_imports(&mut self, module: &Arc<ModuleFile>, catalog: &mut Catalog, values: &mut Values) {
        for call in self.library_calls.iter().flatten() {
            self.imports.entry(call.symbol).or_insert_with(|| {
                let name = debuginfo::with_parameters(call.symbol);
                let (id, capture) = (catalog.add_import(module, call.symbol), values.of_import(call.symbol, &name));
                catalog.set_capture(id, capture.clone());
                Import { id, role: catalog.filtering.role(name.as_str().into(), module, None), capture }
            });
        }
    }

    fn capture(&self, place: usize) -> Option<&Capture> {
        self.captures.get(place)?.as_deref()
    }

    fn choose(&self, reach: &Reach) -> Chosen<'a> {
        let Self { module, analysis, wanted, .. } = *self;
        let (awaited, functions) = (wanted.awaited_return(), &analysis.functions);
        let places = |is_root: &dyn Fn(usize, &Function) -> bool| {
            analysis.continuations((0..functions.len()).filter(|&place| is_root(place, &functions[place])))
        };
        // A return may end another function that has jumped here, and is then that one's result too.
        let has_result = places(&|place, function| {
            self.capture(place).is_some_and(|it| it.result.is_some())
                || (wanted.arguments && analysis.is_pointed_at(function))
        });
        let jumps_unseen = |function: &Function| function.continues_anywhere || !function.continues_through.is_empty();
        let is_any_unseen =
            functions.iter().zip(&reach.needs_sites).any(|(function, &is_on)| is_on && jumps_unseen(function));
        let may_end_another = places(&|place, function| {
            let is_exported =
                function.described_by.is_some_and(|described| module.functions().list[described].exported);
            reach.needs_sites[place] || is_exported || (is_any_unseen && analysis.is_pointed_at(function))
        });

        let mut chosen = Chosen { sites: sites::common_sites(module, analysis, wanted), ..Chosen::default() };
        for (place, function) in functions.iter().enumerate() {
            let (id, capture, sites) = (self.first_id + place as Id, self.capture(place), &mut chosen.sites);
            let hook_calls = self.hooks.calls.get(&function.entry);
            let hook_sites = hook_calls
                .into_iter()
                .flatten()
                .map(|&(address, which)| Site::always(address, EntryPoint::Hook, id << 1 | which));
            let method = if self.hooks.hides(module, function) {
                Method::Hidden
            } else if !reach.needs_sites[place] {
                Method::RuledOut
            } else if hook_calls.is_some() && capture.is_none() {
                let start = sites.len();
                sites.extend(hook_sites);
                Method::Hooks(start..sites.len())
            } else {
                let at_entry = |site| Site { trigger: Trigger::Entry, ..site };
                if wanted.scopes
                    && (self.roles[place].starts
                        || self.roles[place].stops
                        || self.inlined.hosts.binary_search(&place).is_ok())
                {
                    sites.push(Site::at_entry(function.entry, EntryPoint::OpenScope, 0));
                }
                sites.extend(
                    hook_sites.chain(arguments_site(function.entry, capture, EntryPoint::Arguments).map(at_entry)),
                );
                let start = sites.len();
                let has_tail = !function.tail_jumps.is_empty() || !function.continues_in.is_empty();
                let entry = if has_tail { EntryPoint::AwaitingEntry } else { EntryPoint::Entry };
                sites.push(Site::at_entry(function.entry, entry, FIRST_ENTRY + id));
                let recipe = capture.and_then(|capture| capture.result.as_ref()).map_or(0, |plan| plan.recipe);
                let (routine, argument) =
                    if has_result[place] { (EntryPoint::Result, recipe) } else { (EntryPoint::Event, RETURN) };
                sites.extend(function.returns.iter().map(|&exit| Site::always(exit, routine, argument)));
                Method::Sites(start..sites.len())
            };
            if !matches!(method, Method::Sites(_)) && may_end_another[place] {
                sites.extend(function.returns.iter().map(|&exit| Site::always(exit, awaited.0, awaited.1)));
            }
            for call in self.kept_library_calls(place, reach) {
                self.add_library_call(call, &mut chosen);
            }
            chosen.methods.push(method);
        }
        chosen.first_inlined = chosen.sites.len();
        chosen.sites.extend(&self.inlined.sites);
        if wanted.scopes {
            scopes::confine(module, &mut chosen.sites);
        }
        chosen
    }

    fn kept_library_calls(&self, place: usize, reach: &Reach) -> impl Iterator<Item = &LibraryCall<'a>> {
        self.library_calls.get(place).into_iter().flatten().filter(move |call| {
            let role = self.imports[call.symbol].role;
            let is_quiet = super::values::libc::effect(call.symbol) == Effect::None;
            if role.stops { !is_quiet } else { role.starts || (reach.shows_callees[place] && !role.is_hidden) }
        })
    }

    fn add_library_call(&self, call: &LibraryCall<'a>, chosen: &mut Chosen<'a>) {
        let import = &self.imports[call.symbol];
        let (kind, capture, sites) = (FIRST_ENTRY + import.id, import.capture.as_deref(), &mut chosen.sites);
        let entry = match &call.transfer {
            &Transfer::Call { returns_to } => {
                let after = Site::on_fall_through(returns_to, EntryPoint::AwaitedResultOfCall, 0);
                sites.extend(call.may_return.then_some(after));
                sites.extend(arguments_site(call.address, capture, EntryPoint::ArgumentsOfCall));
                Site::always(call.address, EntryPoint::LibraryCall, kind | (returns_to.0 as u32) << 24)
            }
            Transfer::Jump { .. } => {
                sites.extend(arguments_site(call.address, capture, EntryPoint::Arguments));
                Site::always(call.address, EntryPoint::AwaitingEntry, kind)
            }
            &Transfer::Branch(condition) => Site::always(call.address, EntryPoint::LibraryJumpIf(condition), kind),
        };
        chosen.library_calls.push((sites.len(), call.symbol));
        sites.push(entry);
    }

    /// A jump that leads through functions without sites goes on to where theirs lead.
    fn note_in(&self, catalog: &mut Catalog, reach: &Reach) {
        let functions = &self.analysis.functions;
        for place in (0..functions.len()).filter(|&place| reach.needs_sites[place]) {
            let (mut tails, mut pending, mut passed) = (Tails::default(), vec![place], FxHashSet::default());
            while let Some(function) = pending.pop().map(|place| &functions[place]) {
                tails.imports |= !function.continues_through.is_empty();
                tails.calls_without_frame |= function.calls_without_frame;
                tails.anywhere |= function.continues_anywhere;
                tails.direct.extend(function.continues_in.iter().map(|&next| self.first_id + next as Id));
                pending.extend(
                    function.continues_in.iter().filter(|&&next| !reach.needs_sites[next] && passed.insert(next)),
                );
            }
            catalog.set_tails(self.first_id + place as Id, tails);
        }
        for place in 0..self.library_calls.len() {
            let imports = self.kept_library_calls(place, reach).map(|call| self.imports[call.symbol].id);
            imports.for_each(|import| catalog.note_inlined(import, self.first_id + place as Id));
        }
    }

    fn coverage(&self, chosen: Chosen<'_>, outcomes: &[Result<(), patch::Skip>]) -> recording::Module {
        let mut coverage = recording::Module::default();
        for (function, method) in self.analysis.functions.iter().zip(chosen.methods) {
            let shortfall = |reason| shortfall(self.module, function, reason);
            coverage.functions += u64::from(!matches!(method, Method::Hidden));
            match method {
                Method::Hidden => {}
                Method::RuledOut => {
                    coverage.skipped.push(Shortfall { is_filtered_out: true, ..shortfall(RULED_OUT.into()) })
                }
                Method::Sites(range) | Method::Hooks(range) => {
                    match range.clone().find_map(|place| Some((place, outcomes[place].err()?))) {
                        Some((place, skip)) if place == range.start => {
                            coverage.skipped.push(shortfall(skip.to_string()))
                        }
                        Some((place, skip)) => {
                            coverage.partial.push(shortfall(format!("at {}: {skip}", chosen.sites[place].address)))
                        }
                        None => {}
                    }
                }
            }
        }
        coverage.partial.extend(self.inlined.shortfalls(&outcomes[chosen.first_inlined..]));
        for (place, symbol) in chosen.library_calls {
            if let Err(skip) = outcomes[place] {
                let name = format!("{} as called at {}", debuginfo::demangle(symbol), chosen.sites[place].address);
                coverage.functions += 1;
                coverage.skipped.push(Shortfall { name, reason: skip.to_string(), is_filtered_out: false });
            }
        }
        coverage
    }
}

fn arguments_site(address: ModuleAddress, capture: Option<&Capture>, by_recipe: EntryPoint) -> Option<Site> {
    let plan = capture?.arguments.as_ref()?;
    Some(match plan.recipe {
        0 => Site::always(address, EntryPoint::Words, plan.words),
        recipe => Site::always(address, by_recipe, recipe),
    })
}
