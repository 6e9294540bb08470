//! The sites of watchpoints: one before each instruction that could hit one, and one after it.

use std::ops::Range;

use abi::arch::{ContextWord, Word};
use abi::entry_points::EntryPoint;
use engine::{ModuleFile, Site};
use model::{Access, Extent, ModuleAddress, Origin};
use patch::arch::Inspect;
use patch::{Analysis, Trigger};
use routine::arch::{Backend, Native};
use routine::library::{self, Position, Step};

use super::{Probing, block};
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

impl Probing {
    /// `missed` gets the instructions that are left out, each with the reason.
    pub(super) fn sites_for_watchpoints(
        &mut self,
        module: &ModuleFile,
        analysis: &Analysis,
        is_allowed: impl Fn(ModuleAddress) -> bool,
        missed: &mut Vec<String>,
    ) -> Result<Vec<Site>, String> {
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
        let coded = |address: ModuleAddress, step| library::Site {
            position: Position::Known { file, address: address.0 },
            step,
        };
        // The first serves every site after an instruction.
        let mut code = vec![coded(ModuleAddress(0), Step::Accessed(watchpoints.iter().map(|it| it.run).collect()))];
        let mut sites = Vec::new();
        for function in &analysis.functions {
            if !is_allowed(function.entry) {
                missed.push(format!(
                    "a watchpoint in {}: the policy does not allow it",
                    text::os_text(&module.function_name(function.entry))
                ));
                continue;
            }
            for used in patch::arch::Native::memory_uses(&module.elf, analysis.instructions(function)) {
                let Some(accesses) = used.accesses else {
                    let matters = used.writes || watchpoints.iter().any(|it| it.mode.reads);
                    missed.extend(
                        matters
                            .then(|| format!("a watchpoint at {}: the address is not known beforehand", used.address)),
                    );
                    continue;
                };
                let before = code.len();
                for (access, watches) in accesses.iter().map(|it| (*it, watches_of(it))).filter(|it| it.1 != 0) {
                    sites.push((used.before, Trigger::Always, code.len()));
                    code.push(coded(used.address, Step::Access { access, watches, function: function.entry.0 as u32 }));
                }
                sites.extend((code.len() > before).then_some((used.after.0, used.after.1, 0)));
            }
        }
        let library = Native::library(&prepared.verified, block(&prepared), &code)?;
        let entries = self.add_to_library(library).ok_or("there is too much code to watch")?;
        let site = |(address, trigger, code): (_, _, usize)| Site {
            address,
            trigger,
            entry_point: EntryPoint::CallLibrary,
            argument: entries[code],
        };
        Ok(sites.into_iter().map(site).collect())
    }
}
