//! Holds sites against the policy, and against what can be patched safely.

use std::collections::{BTreeMap, BTreeSet};

use engine::ModuleFile;
use model::{Gap, GapKind};
use patch::{Analysis, Skip};
use routine::library::{Calls, Run, Step};
use routine::place::{Code, Probe};
use routine::{Diagnostic, Nanoseconds};
use text::os_text;

use super::Prepared;
use crate::probe::doubts;
use crate::probe::points::{self, Point};
use crate::probe::sites::FileSites;

/// The search for a system call's routines, and the note of its number.
const CHOICE_OF_CALL: u64 = 90;

impl Prepared {
    pub(super) fn time_of(&self, point: &Point, run: &Run) -> Nanoseconds {
        let is_call = matches!(self.requests[point.described.request].probe, Probe::SystemCall { .. });
        Nanoseconds(self.verified.worst_time(run.routine).0.saturating_add(if is_call { CHOICE_OF_CALL } else { 0 }))
    }

    pub(super) fn sum(&self, runs: &[Run]) -> u64 {
        runs.iter().fold(0, |sum, run| sum.saturating_add(self.verified.worst_time(run.routine).0))
    }

    /// The longest that one side of a system call can take.
    pub(in crate::probe) fn time_of_call(&self, calls: &Calls) -> Nanoseconds {
        let particular = calls.by_number.values().map(|runs| self.sum(runs)).max().unwrap_or(0);
        Nanoseconds(self.sum(&calls.every).saturating_add(particular).saturating_add(CHOICE_OF_CALL))
    }

    /// System calls, and probes whose file is not at hand, which are known only by what was written.
    pub(super) fn judge_unplaced(&self) -> Result<(), Diagnostic> {
        let call_times = self.calls.each_ref().map(|calls| self.time_of_call(calls));
        let mut totals: BTreeMap<&str, u64> = BTreeMap::new();
        for (point, run) in self.points.iter().zip(&self.runs).filter(|(point, _)| point.place.is_none()) {
            let (request, function) = (&self.requests[point.described.request], &*point.described.function);
            match request.probe {
                Probe::SystemCall { on_return, .. } => {
                    self.policy.admit(&[], call_times[usize::from(on_return)], request.origin)?
                }
                Probe::Code { .. } | Probe::Usdt { .. } => {
                    let total = totals.entry(&request.text).or_default();
                    *total = total.saturating_add(self.sum(&[*run]));
                    self.policy.admit(
                        &[function][..usize::from(!function.is_empty())],
                        Nanoseconds(*total),
                        request.origin,
                    )?;
                }
                _ => {}
            }
        }
        let routines = 0..self.verified.program().routines.len();
        let is_placeless = |routine: &usize| {
            self.runs.len() < self.verified.program().routines.len()
                && self.runs.iter().all(|run| run.routine != *routine)
        };
        routines
            .filter(is_placeless)
            .try_for_each(|routine| self.policy.admit(&[], self.verified.worst_time(routine), routine::Origin::UNKNOWN))
    }

    /// Refuses a site that was asked for by name and cannot be had. One that a wildcard found is left out, and said.
    pub(super) fn judge(
        &mut self,
        module: &ModuleFile,
        analysis: &Analysis,
        sites: &mut FileSites,
    ) -> Result<(), Diagnostic> {
        let (symbols, mut totals) = (points::sorted_symbols(module), BTreeMap::new());
        for wanted in sites.wanted.iter().filter(|_| self.policy.judges_sites()) {
            let (Step::Run(runs) | Step::Enter(runs) | Step::Return(runs) | Step::Defer(runs)) = &wanted.step else {
                continue;
            };
            let total: &mut u64 = totals.entry((wanted.address, matches!(wanted.step, Step::Defer(_)))).or_default();
            *total = total.saturating_add(self.sum(runs));
            let mut names: Vec<String> =
                wanted.points.iter().map(|&point| self.points[point].described.function.clone()).collect();
            names.extend(
                analysis
                    .function_holding(wanted.address)
                    .into_iter()
                    .flat_map(|function| points::names_at(module, &symbols, analysis.functions[function].entry)),
            );
            let origin = self.requests[self.points[wanted.points[0]].described.request].origin;
            self.policy.admit_named(&names, Nanoseconds(*total), origin)?;
        }
        let planned: Vec<_> = sites
            .wanted
            .iter()
            .map(|wanted| patch::Site {
                address: wanted.address,
                trigger: wanted.trigger,
                routine: 0,
                argument: 0,
                quick: None,
            })
            .collect();
        for (wanted, outcome) in sites.wanted.iter().zip(patch::plan(analysis, &planned).outcomes) {
            for (point, skip) in
                wanted.points.iter().filter_map(|&point| Some((&self.points[point].described, outcome.err()?)))
            {
                let request = &self.requests[point.request];
                let is_named = match &request.probe {
                    // The function's other returns still count, and the user is told of this one.
                    _ if matches!(wanted.step, Step::Return(_)) && skip != Skip::Frozen => false,
                    _ if point.is_inlined => false,
                    Probe::Code { place: Code::Function(name) | Code::Offset(name, _), .. } => {
                        !points::is_pattern(name)
                    }
                    Probe::Code { place: Code::EveryInstruction(name), .. } => {
                        skip == Skip::Frozen && !points::is_pattern(name)
                    }
                    _ => true,
                };
                if is_named {
                    let help = "`informer probe -l 'uprobe:FILE:FUNCTION+*'` lists the instructions of a function";
                    return Err(Diagnostic::new(
                        request.origin,
                        format!("`{}` cannot be probed at {}: {skip}", point.name, wanted.address),
                        help,
                    ));
                }
            }
        }
        let is_data = |address: &model::ModuleAddress| {
            module.elf.segments.iter().any(|segment| {
                segment.writable && (*address - segment.address).saturating_add(2) <= segment.memory_size
            })
        };
        if sites.semaphores.extract_if(.., |semaphore| !is_data(semaphore)).count() > 0 {
            let path = os_text(&module.elf.path);
            let reason = format!("A USDT probe in {path} may never run: its semaphore is not in writable data.");
            sites.gaps.push(Gap::new(GapKind::Function, reason).in_module(path));
        }
        Ok(())
    }

    /// Notes what may make the counts of these requests inexact, though their sites are placed.
    pub(super) fn doubt(&self, requests: &[usize], module: &ModuleFile, analysis: &Analysis, sites: &mut FileSites) {
        let pattern = |&request: &usize| match &self.requests[request].probe {
            Probe::Code {
                place: Code::Function(pattern) | Code::Offset(pattern, _) | Code::EveryInstruction(pattern),
                ..
            } => Some(pattern),
            _ => None,
        };
        let mut matches = Vec::new();
        for pattern in requests.iter().filter_map(pattern).collect::<BTreeSet<_>>() {
            let matching = points::best_first(points::matching(module, pattern));
            sites.gaps.extend(doubts::escapes(module, analysis, &matching, pattern));
            matches.push(matching);
        }
        sites.aliases = doubts::aliases(module, analysis, &matches);
    }
}
