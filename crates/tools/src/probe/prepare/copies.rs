//! Which inlined copies of a function keep their probes, and what is said of the others.

use std::collections::{BTreeMap, BTreeSet};

use engine::ModuleFile;
use model::{Gap, GapKind};
use routine::library::Run;
use routine::place::{Code, Probe};
use text::os_text;

use super::{Front, Prepared};
use crate::inlined;
use crate::probe::doubts::some_of;
use crate::probe::points::{self, Place};

const NEVER_RETURNS: &str = "an inlined call has no return to probe";
const OTHER_REGISTERS: &str = "an object reads registers, and an inlined call has its arguments elsewhere";

impl Prepared {
    /// What holds for any probe on inlined calls, if there is one.
    pub fn caveat(&self) -> Option<String> {
        let wanted = self.files.iter().flat_map(|file| &file.sites.wanted).flat_map(|wanted| &wanted.points);
        let copies = wanted.map(|&point| &self.points[point].described).filter(|point| point.is_inlined);
        let names: BTreeSet<_> = copies.map(|point| format!("`{}`", os_text(&point.function))).collect();
        let list = Some(some_of(names.into_iter(), ", ")).filter(|list| !list.is_empty())?;
        Some(format!(
            "The probes count the inlined calls of {list} that the compiler has kept. It may have merged or dropped some."
        ))
    }

    /// Takes those out of `placed` that would give wrong figures. `requests` are those that name the module.
    pub(super) fn settle_copies(
        &self,
        requests: &[usize],
        module: &ModuleFile,
        placed: &mut Vec<(usize, Place, bool, Run)>,
    ) -> Vec<Gap> {
        let awaited = requests.iter().filter_map(|&request| match &self.requests[request].probe {
            Probe::Code { place: Code::Function(pattern), on_return: true, .. } => Some(pattern),
            _ => None,
        });
        let awaited = awaited.flat_map(|pattern| points::inlined_functions(module, pattern));
        // A script that pairs entries with returns must not get more of the first.
        let mut left_out: BTreeMap<_, _> = awaited.map(|function| (function.name, NEVER_RETURNS)).collect();
        let mut doubtful: BTreeMap<&str, BTreeSet<_>> = BTreeMap::new();
        placed.retain(|&(point, place, _, run)| {
            let Some((_, is_certain)) = place.inlined else { return true };
            let name = &self.points[point].described.function;
            let is_misread = matches!(self.front, Front::Object(_)) && self.verified.reads_registers(run.routine);
            if is_misread {
                left_out.entry(name.clone()).or_insert(OTHER_REGISTERS);
            }
            let stays = !is_misread && left_out.get(name) != Some(&NEVER_RETURNS);
            doubtful.entry(name).or_default().extend((stays && !is_certain).then_some(place.address));
            stays
        });
        let path = os_text(&module.elf.path);
        let lines = some_of(left_out.iter().map(|(name, why)| format!("`{}`: {why}", os_text(name))), "\n  ");
        let reason = format!("The calls of these functions that {path} has inlined are not counted:\n  {lines}");
        let gap = Gap::new(GapKind::Function, reason).in_module(path);
        let doubts = doubtful.iter().filter(|it| !it.1.is_empty()).map(|it| inlined::doubt(module, it.0, it.1.len()));
        left_out.keys().map(|name| gap.clone().in_function(name)).chain(doubts).collect()
    }
}
