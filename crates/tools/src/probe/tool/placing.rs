//! Gathers a module's sites: those of its own probes, its returns that may end a tail call, and its system calls.

use std::mem::offset_of;
use std::sync::Arc;

use abi::entry_points::EntryPoint;
use abi::system_call::THREAD_CONTROL;
use engine::{ModuleFile, Planner, Sink, Site};
use model::{Gap, GapKind, ModuleAddress};
use patch::{Analysis, Trigger};
use routine::maps::{self, LISTED_SITES, Memory};
use routine::{Nanoseconds, Origin};
use text::os_text;

use super::{General, Probing};
use crate::probe::sites::{self, Reach};
use crate::probe::{doubts, points};

impl Probing {
    pub(super) fn place_sites(
        &mut self,
        module: &Arc<ModuleFile>,
        analysis: &Analysis<'_>,
        planner: &mut Planner<'_>,
        out: &mut dyn Sink,
    ) {
        let (prepared, path) = (self.prepared.clone(), os_text(&module.elf.path));
        let site =
            |address, trigger, argument| Site { address, trigger, entry_point: EntryPoint::CallLibrary, argument };
        // Each site, with what goes uncounted without it.
        let (mut sites, mut missed, mut endings): (Vec<(Site, Option<&str>)>, Vec<String>, _) =
            (Vec::new(), Vec::new(), Vec::new());
        let module_probes = self.match_probes(module, analysis, out);
        if let Some(module_probes) = &module_probes {
            let plan = module_probes.plan();
            self.modules.entry(module.id).or_default().file = Some(plan.bias);
            for (wanted, &entry) in plan.sites.wanted.iter().zip(&module_probes.entries) {
                let name = wanted.points.first().map(|&point| &*module_probes.prepared.points[point].described.name);
                let called = site(wanted.address, wanted.trigger, entry);
                let counted = |&argument| Site { entry_point: EntryPoint::Count, argument, ..called };
                sites.push((self.counters.get(&entry).map_or(called, counted), name));
            }
            endings.clone_from(&plan.sites.endings);
            plan.sites.gaps.iter().for_each(|gap| out.gap(gap.clone()));
        }
        let symbols = if prepared.policy.judges_sites() { points::sorted_symbols(module) } else { Vec::new() };
        let is_allowed = |address, time| {
            let names = || {
                analysis
                    .function_holding(address)
                    .map(|function| points::names_at(module, &symbols, analysis.functions[function].entry))
            };
            !prepared.policy.judges_sites()
                || prepared.policy.admit_named(&names().unwrap_or_default(), time, Origin::UNKNOWN).is_ok()
        };
        // A call that ends at a return with no site is counted as one that was not seen to return.
        match self.reach {
            Reach::OwnFile => {}
            Reach::Exports => endings.extend(sites::exports(module, analysis)),
            Reach::Anywhere => endings.extend(analysis.functions.iter().map(|function| function.entry)),
        }
        let endings = endings.into_iter().filter_map(|entry| analysis.function_at(entry));
        for function in
            analysis.with_continuations(endings).filter(|function| is_allowed(function.entry, Nanoseconds(0)))
        {
            sites.extend(
                function
                    .returns
                    .iter()
                    .map(|&exit| (site(exit, Trigger::Always, self.library.entries[General::Resume as usize]), None)),
            );
        }
        // glibc runs code in libc before its loader tells of any library. It sets up TLS between mapping and running them.
        if module.symbol("_rtld_global").is_some() {
            let calls = analysis.system_calls.iter().filter(|call| call.number == Some(THREAD_CONTROL));
            let settings = calls.map(|call| call.address).chain(analysis.thread_pointer_writes.iter().map(|it| it.0));
            sites.extend(settings.map(|address| (Site::always(address, EntryPoint::ModulesChanged, 0), None)));
        }
        let call_time = prepared.calls.iter().map(|calls| prepared.time_of_call(calls)).max().unwrap_or_default();
        for call in
            analysis.system_calls.iter().filter(|call| prepared.calls.iter().any(|calls| calls.concern(call.number)))
        {
            let after = call.after.filter(|_| prepared.calls[1].concern(call.number));
            let general = if after.is_some() { General::EnterAwaitedCall } else { General::EnterCall };
            match self.entry_of_call(general, module, call.address).and_then(|entry| {
                is_allowed(call.address, call_time).then_some(entry).ok_or("the policy does not allow it")
            }) {
                Ok(entry) => {
                    sites.push((site(call.address, Trigger::Always, entry), Some("a system call")));
                    sites.extend(after.map(|after| {
                        (
                            site(after, Trigger::FallThrough, self.library.entries[General::LeaveCall as usize]),
                            Some("the end of a system call"),
                        )
                    }));
                }
                Err(why) => missed.push(format!("a system call at {}: {why}", call.address)),
            }
        }
        let mut watch_sites = None;
        if prepared.watchpoints.need_sites() {
            let is_allowed = |function| is_allowed(function, prepared.watchpoints.time);
            let forbidden = analysis.functions.iter().filter(|function| !is_allowed(function.entry));
            missed.extend(forbidden.map(|it| {
                format!("a watchpoint in {}: the policy does not allow it", os_text(module.function_name(it.entry)))
            }));
            let refuse = |why| {
                let reason = format!("Watchpoints do not see what {path} does: {why}.");
                out.gap(Gap::new(GapKind::Module, reason).in_module(&path));
            };
            watch_sites = self.sites_for_watchpoints(module, analysis, is_allowed).map_err(refuse).ok();
        }
        if !self.addition.is_empty() {
            planner.add_to_library((self.library_end - self.addition.len()) as u32, std::mem::take(&mut self.addition));
        }
        let others: Vec<_> = sites.iter().map(|(site, _)| *site).collect();
        let outcomes = match watch_sites {
            Some(more) => more.place(&others, (module, analysis), planner, &mut self.unwatched, &mut missed),
            None => planner.place(&others).to_vec(),
        };
        missed.extend(sites.iter().zip(outcomes).filter_map(|((site, name), outcome)| {
            Some(format!("{} at {}: {}", os_text((*name)?), site.address, outcome.err()?))
        }));
        if !missed.is_empty() {
            let (count, lines) = (missed.len(), doubts::some_of(missed.into_iter(), "\n  "));
            let reason = format!("{count} sites in {path} take no probe, so their hits are not counted:\n  {lines}");
            out.gap(Gap::new(GapKind::Function, reason).in_module(path));
        }
        self.modules.entry(module.id).or_default().module_probes = module_probes;
    }

    /// The entry for the site before a system call, which may have to be told its address.
    fn entry_of_call(
        &mut self,
        general: General,
        module: &ModuleFile,
        address: ModuleAddress,
    ) -> Result<u32, &'static str> {
        let (Some(entry), Some(host)) = (self.library.listed(general as usize, self.listed), &self.host) else {
            return Ok(self.library.entries[general as usize]);
        };
        let region = host.region.clone();
        let file = self.bias_for(module).filter(|_| self.listed < LISTED_SITES);
        let file = file.ok_or("too many system calls need their own address")?;
        let (region, place) = (Memory(region.words()), offset_of!(maps::Region, listed_sites) + 16 * self.listed);
        region.set(place, file as u64);
        region.set(place + 8, address.0);
        self.listed += 1;
        Ok(entry)
    }

    /// The index of a module's bias in a thread's area, unless all are taken.
    pub(super) fn bias_for(&mut self, module: &ModuleFile) -> Option<usize> {
        let known = self.modules.entry(module.id).or_default();
        known.file = known.file.or(Some(self.files).filter(|&file| file < script::GENERATIONS_BIAS));
        self.files = self.files.max(known.file? + 1);
        known.file
    }
}
