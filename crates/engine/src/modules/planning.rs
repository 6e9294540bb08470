//! Makes a file's plan, from the engine's own sites and the tool's.

use std::sync::Arc;

use abi::entry_points::EntryPoint;
use abi::readable::MAPPING_CALLS;
use abi::system_call::{EXIT, MPROTECT, PKEY_MPROTECT, PRLIMIT, SETRLIMIT, WATCHED};
use model::{Gap, GapKind, ModuleAddress};
use patch::{Plan, SystemCall};
use rustc_hash::FxHashMap;
use text::os_text;

use super::focus::LOADER_HOOK;
use super::refusal::Refusal;
use crate::cache::Analysed;
use crate::image::Image;
use crate::meters::Meters;
use crate::module_file::ModuleFile;
use crate::planner::{LibraryAddition, Planner, Site};
use crate::restorers::{Restorers, restorers};
use crate::sink::Sink;
use crate::tool::Tool;

/// What has come of the engine's own sites in a module.
#[derive(Default)]
pub(crate) struct OwnSites {
    /// The sites that tell when the program makes code writable.
    pub protection_sites: Vec<ModuleAddress>,
    /// It is a loader, or a static program that holds one, and tells of the modules that it loads.
    pub announces_modules: bool,
    pub restorers: Restorers,
    /// Its system calls that may change mappings. `None` if any lacks a site.
    pub mapping_calls: Option<Vec<ModuleAddress>>,
}

pub(super) fn plan(
    file: &Arc<ModuleFile>,
    analysed: &Analysed<'_>,
    image: &Image,
    meters: Option<&mut Meters>,
    plain_reads: bool,
    tool: &mut dyn Tool,
    out: &mut dyn Sink,
) -> Result<(Plan, OwnSites, Option<LibraryAddition>), Refusal> {
    let analysis = &analysed.analysis;
    if analysis.block_register_use.is_some() {
        return Err(Refusal::HidesBlock);
    }
    let site = |address, entry_point| Site::always(address, entry_point, 0);
    let hook = file.symbol(LOADER_HOOK).map(|hook| hook.address);
    let matters = |number: u64| WATCHED.contains(&number) || supervise::TIMED_WAITS.contains(&(number as i64));
    let calls = analysis.system_calls.iter().filter(|call| call.number.is_none_or(matters));
    let restorers = restorers(file, analysis);
    let mut own_sites: Vec<_> = hook.iter().map(|&hook| site(hook, EntryPoint::ModulesChanged)).collect();
    own_sites.extend(calls.clone().map(|call| site(call.address, EntryPoint::BeforeSystemCall)));
    let before_write = |&(at, register): &(_, u8)| Site::always(at, EntryPoint::BeforeThreadPointer, register.into());
    own_sites.extend(analysis.thread_pointer_writes.iter().map(before_write));
    // The C library's own `clone` keeps no argument, so it needs nothing put back.
    let followed = calls.clone().filter(|call| matches!(call.number, None | Some(SETRLIMIT | PRLIMIT)));
    let after = |address| Site::on_fall_through(address, EntryPoint::AfterSystemCall, 0);
    own_sites.extend(followed.filter_map(|call| call.after).map(after));
    let may_map = |number: Option<u64>| number.is_none_or(|number| MAPPING_CALLS.contains(&number));
    let mapping_calls = analysis.system_calls.iter().filter(|call| may_map(call.number));
    for call in mapping_calls.clone().filter(|_| plain_reads) {
        own_sites.push(Site::always(call.address, EntryPoint::BeforeMapping, file.elf.is_glibc_loader().into()));
        // A thread that is about to end may have unmapped its own stack, as musl's do.
        let ends_thread = |next: &SystemCall| next.number == Some(EXIT) && next.address - call.address < 64;
        let after = call.after.filter(|_| !analysis.system_calls.iter().any(ends_thread));
        own_sites.extend(after.map(|after| Site::on_fall_through(after, EntryPoint::AfterMapping, 0)));
    }
    own_sites.extend(restorers.iter().filter(|it| it.1).map(|&(call, _)| site(call, EntryPoint::BeforeSignalReturn)));

    let mut planner = Planner::new(analysed, image, &own_sites, meters);
    tool.sites().into_iter().for_each(|sites| sites.choose(file, analysis, &mut planner, out));
    let (plan, library_addition) = planner.finish();
    analysed.keep();
    log::debug!(
        "{:?}: {} functions analysed{}, {} of {} sites placed",
        file.elf.path,
        analysis.functions.len(),
        if analysis.is_partial { " in part" } else { "" },
        plan.outcomes.iter().flatten().count(),
        plan.outcomes.len()
    );
    let outcomes = own_sites.iter().zip(&plan.outcomes);
    let skips: FxHashMap<_, _> = outcomes.filter_map(|(site, outcome)| Some((site.address, outcome.err()?))).collect();
    if analysis.thread_pointer_writes.iter().any(|(address, _)| skips.contains_key(address)) {
        return Err(Refusal::HidesBlock);
    }
    // Without its site, a timed wait is only resumed less exactly.
    for call in calls.clone().filter(|call| call.number.is_some_and(|number| WATCHED.contains(&number))) {
        if let Some(skip) = skips.get(&call.address) {
            let path = os_text(&file.elf.path);
            let reason = format!("informer cannot make way for the system call at {} in {path}: {skip}.", call.address);
            out.gap(Gap::new(GapKind::Detail, reason).in_module(path));
        }
    }
    let is_guarded = |&(call, has_site): &(ModuleAddress, bool)| has_site && !skips.contains_key(&call);
    let protections = calls.filter(|call| matches!(call.number, Some(MPROTECT | PKEY_MPROTECT)));
    let own = OwnSites {
        protection_sites: protections.map(|call| call.address).collect(),
        mapping_calls: mapping_calls
            .map(|call| Some(call.address).filter(|call| !skips.contains_key(call)))
            .collect::<Option<_>>()
            .filter(|_| !analysis.unreached_system_calls.iter().copied().any(may_map)),
        announces_modules: hook.is_some_and(|hook| !skips.contains_key(&hook)),
        restorers: match restorers.iter().all(is_guarded) {
            _ if restorers.is_empty() => Restorers::None,
            true => Restorers::Guarded,
            false => Restorers::Bare,
        },
    };
    Ok((plan, own, library_addition))
}
