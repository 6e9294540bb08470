//! Traces the inlined calls of the functions that `-F` names, by a site at each start and end of one.

use std::collections::BTreeMap;
use std::sync::Arc;

use abi::entry_points::EntryPoint;
use abi::trace::FIRST_ENTRY;
use debuginfo::InlinedFunction;
use engine::{ModuleFile, Sink, Site};
use patch::{Analysis, Skip, Trigger};
use recording::filter::Filter;
use text::FunctionName;

use super::catalog::{Catalog, Id, Mark};
use crate::inlined::{self, Host};

pub(super) fn functions(module: &ModuleFile, filter: &Filter) -> Vec<InlinedFunction> {
    let mut functions: Vec<_> =
        filter.only.iter().flat_map(|it| inlined::functions_named(module, it.of_functions())).collect();
    functions.sort_by_key(|function| function.calls[0].key);
    functions.dedup_by_key(|function| function.calls[0].key);
    functions
}

#[derive(Default)]
pub(super) struct Inlined {
    /// They come after those of the functions that hold them.
    pub sites: Vec<Site>,
    /// The name of each one's function.
    names: Vec<String>,
    /// The places of those functions in the analysis.
    pub hosts: Vec<usize>,
}

impl Inlined {
    /// `first_id` is that of the analysis's first function.
    pub fn new(
        module: &Arc<ModuleFile>,
        analysis: &Analysis,
        first_id: Id,
        catalog: &mut Catalog,
        out: &mut dyn Sink,
    ) -> Self {
        let (mut hosts, mut sites, mut doubts) = (BTreeMap::new(), Vec::new(), BTreeMap::<String, usize>::new());
        for function in functions(module, &catalog.filtering.filter) {
            let (name, id) = (function.name.clone(), catalog.add_inlined(module, &function));
            catalog.filtering.role(FunctionName::new(&name, &function.parameters), module, None);
            for call in &function.calls {
                let place = analysis.function_holding(call.entries[0]).filter(|_| catalog.room_for(2).is_some());
                let Some(place) = place else {
                    *doubts.entry(name.clone()).or_default() += 1;
                    continue;
                };
                let host = hosts.entry(place).or_insert_with(|| Host::new(module, analysis, place));
                let call = &host.with_start_found(call.clone());
                let start = catalog.add_mark(module, Mark::Start { function: id, host: first_id + place as Id });
                let end = catalog.add_mark(module, Mark::End { start });
                let (triggers, exits) =
                    (call.entries.iter().map(|&entry| (entry, host.trigger(call, entry))), host.exits(call));
                let site = |address, trigger, mark| Site {
                    address,
                    trigger,
                    entry_point: EntryPoint::Event,
                    argument: FIRST_ENTRY + mark,
                };
                for (entry, (trigger, is_certain)) in triggers {
                    *doubts.entry(name.clone()).or_default() += usize::from(!is_certain);
                    sites.push((1, site(entry, trigger, start), name.clone()));
                }
                // Of a call that has no code, the end comes after the start at one address.
                let order = |exit| if call.entries.contains(&exit) { 2 } else { 0 };
                sites.extend(
                    exits.into_iter().map(|exit| (order(exit), site(exit, Trigger::Always, end), name.clone())),
                );
            }
        }
        doubts.iter().for_each(|(name, &calls)| out.gap(inlined::doubt(module, name, calls)));
        sites.sort_by_key(|site| site.0);
        let (sites, names) = sites.into_iter().map(|(_, site, name)| (site, name)).unzip();
        Self { sites, names, hosts: hosts.into_keys().collect() }
    }

    /// What lacks a site, given the outcome of each.
    pub fn shortfalls(&self, outcomes: &[Result<(), Skip>]) -> impl Iterator<Item = recording::Shortfall> {
        self.sites.iter().zip(&self.names).zip(outcomes).filter_map(|((site, name), outcome)| {
            let reason = format!("as inlined at {}: {}", site.address, outcome.err()?);
            Some(recording::Shortfall { name: name.clone(), reason, is_filtered_out: false })
        })
    }
}
