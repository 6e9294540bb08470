//! The sites of watchpoints: one before each instruction that could hit one, and one after it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::offset_of;
use std::ops::Range;

use abi::arch::{ContextWord, Word};
use abi::entry_points::EntryPoint;
use engine::{ModuleFile, Planner, Site};
use model::{Access, Extent, Gap, GapKind, ModuleAddress, Origin};
use patch::arch::Inspect;
use patch::{Analysis, Skip, Trigger};
use routine::arch::{Backend, Native};
use routine::library::{self, Position, Step};
use routine::maps::{Memory, Region};
use text::os_text;

use super::{Probing, block};
use crate::probe::doubts::some_of;
use crate::probe::watchpoints::Watchpoint;

/// `own` is where the instruction's module has the watchpoint's variable, if it does.
fn may_hit(access: &Access, watchpoint: &Watchpoint, own: Option<&Range<u64>>) -> bool {
    let (start, is_on_stack) =
        (access.offset as u64, access.base.and_then(|it| Word::numbered(it.into())) == Some(Word::STACK_POINTER));
    let is_in_reach = match access.origin {
        _ if watchpoint.file.is_none() => true,
        Origin::Module if access.extent != Extent::Repeated => {
            own.is_some_and(|own| start < own.end && own.start < start.saturating_add(access.size.into()))
        }
        origin => origin != Origin::ThreadPointer && !is_on_stack,
    };
    is_in_reach && (access.reads && watchpoint.mode.reads || access.writes && watchpoint.mode.writes)
}

/// More functions than this share a bit, and are then named together.
const TRIPWIRES: usize = u64::BITS as usize;

/// A module's sites for watchpoints.
pub(super) struct WatchSites {
    /// Each with the place of its function in the analysis.
    sites: Vec<(Site, usize)>,
    /// The functions that have an instruction with no sites, each with the reason.
    unwatched: BTreeMap<usize, String>,
    /// The instructions whose address is not known beforehand, with their functions.
    unforeseen: Vec<(ModuleAddress, usize)>,
    /// For each bit of the region's `unwatched`, the library's entry that sets it.
    tripwires: Vec<u32>,
}

/// A function, and the others that may jump into it.
fn ways_into(analysis: &Analysis, function: usize) -> BTreeSet<usize> {
    let mut functions = BTreeSet::from([function]);
    loop {
        let leads_in = |place: &usize| analysis.functions[*place].continues_in.iter().any(|it| functions.contains(it));
        let more: Vec<_> =
            (0..analysis.functions.len()).filter(|it| !functions.contains(it)).filter(leads_in).collect();
        if more.is_empty() {
            return functions;
        }
        functions.extend(more);
    }
}

impl WatchSites {
    /// Places them after `others`, and gives the outcomes of those.
    ///
    /// Most code that takes no sites never runs, such as a `memcpy` for other processors. So it only notes
    /// that it has, and `doubts` gets its name. `missed` gets what cannot even have that.
    pub fn place(
        mut self,
        others: &[Site],
        (module, analysis): (&ModuleFile, &Analysis),
        planner: &mut Planner,
        doubts: &mut Vec<String>,
        missed: &mut Vec<String>,
    ) -> Vec<Result<(), Skip>> {
        let mut all: Vec<_> = others.iter().copied().chain(self.sites.iter().map(|site| site.0)).collect();
        let failures = |outcomes: &[Result<(), Skip>]| {
            let own = self.sites.iter().zip(&outcomes[others.len()..]);
            own.filter_map(|((_, function), outcome)| Some((*function, outcome.err()?.to_string()))).collect::<Vec<_>>()
        };
        let describe = |function: usize, why: &str| {
            format!(
                "{} in {}: {why}",
                os_text(module.function_name(analysis.functions[function].entry)),
                os_text(module.elf.name())
            )
        };
        let mut outcomes = planner.place(&all).to_vec();
        self.unwatched.extend(failures(&outcomes));
        if !self.unwatched.is_empty() {
            let (mut ways, first) = (Vec::new(), all.len());
            for (bit, &function) in (doubts.len()..).zip(self.unwatched.keys()) {
                for way in ways_into(analysis, function) {
                    ways.push(way);
                    all.push(Site::always(
                        analysis.functions[way].entry,
                        EntryPoint::CallLibrary,
                        self.tripwires[bit % TRIPWIRES],
                    ));
                }
            }
            // A thread that informer attaches to may be past the entry for good. These need not all succeed.
            for (bit, &function) in (doubts.len()..).zip(self.unwatched.keys()) {
                let stores = self.sites.iter().filter(|site| site.1 == function && site.0.trigger == Trigger::Always);
                let calls = analysis.calls(&analysis.functions[function]).map(|(address, _)| address);
                let unforeseen = self.unforeseen.iter().filter(|it| it.1 == function).map(|it| it.0);
                let within = stores.map(|site| site.0.address).chain(calls).chain(unforeseen);
                all.extend(
                    within
                        .map(|address| Site::always(address, EntryPoint::CallLibrary, self.tripwires[bit % TRIPWIRES])),
                );
            }
            outcomes = planner.place(&all).to_vec();
            let unguarded =
                ways.iter().zip(&outcomes[first..]).filter_map(|(&it, outcome)| Some((it, outcome.err()?.to_string())));
            let newly_failed =
                failures(&outcomes).into_iter().filter(|(function, _)| !self.unwatched.contains_key(function));
            let failed: BTreeMap<_, _> = unguarded.chain(newly_failed).collect();
            missed.extend(failed.iter().map(|(&function, why)| format!("a watchpoint in {}", describe(function, why))));
            doubts.extend(self.unwatched.iter().map(|(&function, why)| describe(function, why)));
        }
        outcomes.truncate(others.len());
        outcomes
    }
}

impl Probing {
    /// `is_allowed` says whether the policy lets the function at an address be patched.
    pub(super) fn sites_for_watchpoints(
        &mut self,
        module: &ModuleFile,
        analysis: &Analysis,
        is_allowed: impl Fn(ModuleAddress) -> bool,
    ) -> Result<WatchSites, String> {
        let (prepared, probed) = (self.prepared.clone(), self.prepared_file(&module.elf));
        let file = self.bias_for(module).ok_or("there are too many modules")?;
        if module.elf.extent().end.0 > u32::MAX.into() {
            return Err("its addresses reach beyond 4 GiB".into());
        }
        let watchpoints = &prepared.watchpoints.all;
        let own: Vec<_> = watchpoints.iter().map(|it| Some(it.within(module, probed)?.0)).collect();
        let watches_of = |access: &Access| {
            let hit = (0..watchpoints.len()).filter(|&it| may_hit(access, &watchpoints[it], own[it].as_ref()));
            hit.fold(0, |watches, watch| watches | 1 << watch)
        };
        let coded = |address: u64, step| library::Site { position: Position::Known { file, address }, step };
        let mut code: Vec<_> = (0..TRIPWIRES).map(|bit| coded(0, Step::Unwatched(bit as u8))).collect();
        let after = code.len();
        code.push(coded(0, Step::Accessed(watchpoints.iter().map(|it| it.run).collect())));
        let (mut sites, mut unwatched, mut unforeseen) = (Vec::new(), BTreeMap::new(), Vec::new());
        for (place, function) in analysis.functions.iter().enumerate().filter(|(_, it)| is_allowed(it.entry)) {
            if function.is_cut_short {
                unwatched.insert(place, Skip::Undecodable.to_string());
            }
            for used in patch::arch::Native::memory_uses(&module.elf, analysis.instructions(function)) {
                if used.accesses.is_none() && (used.writes || watchpoints.iter().any(|it| it.mode.reads)) {
                    unwatched.insert(place, "an address is not known beforehand".into());
                    unforeseen.push((used.address, place));
                }
                let before = code.len();
                for (access, watches) in
                    used.accesses.iter().flatten().map(|it| (*it, watches_of(it))).filter(|it| it.1 != 0)
                {
                    let is_first = code.len() == before;
                    sites.push(((used.before, Trigger::Always), code.len(), place));
                    code.push(coded(
                        used.address.0,
                        Step::Access { access, watches, function: function.entry.0 as u32, is_first },
                    ));
                }
                let exits = used.other_exits.iter().map(|&exit| (exit, Trigger::Always)).chain([used.after]);
                sites.extend(exits.filter(|_| code.len() > before).map(|exit| (exit, after, place)));
            }
        }
        let library = Native::library(&prepared.verified, block(&prepared), &code)?;
        let entries = self.add_to_library(library).ok_or("there is too much code to watch")?;
        let site = |((address, trigger), code, place): (_, usize, _)| {
            (Site { address, trigger, entry_point: EntryPoint::CallLibrary, argument: entries[code] }, place)
        };
        Ok(WatchSites {
            sites: sites.into_iter().map(site).collect(),
            unwatched,
            unforeseen,
            tripwires: entries[..TRIPWIRES].into(),
        })
    }

    pub(super) fn gap_of_unwatched(&self) -> Option<Gap> {
        let bits = Memory(self.host.as_ref()?.region.words()).get(offset_of!(Region, unwatched));
        let ran = self.unwatched.iter().enumerate().filter(|(bit, _)| bits >> (bit % TRIPWIRES) & 1 != 0);
        let lines = some_of(ran.map(|(_, line)| line.clone()).collect::<Vec<_>>().into_iter(), "\n  ");
        let reason = format!(
            "Watchpoints may have missed hits in these functions, where an instruction takes no site:\n  {lines}"
        );
        (bits != 0).then(|| Gap::new(GapKind::Function, reason))
    }
}
