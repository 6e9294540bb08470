//! The sites that every module gets, traced or not.

use abi::layout::system_call::{
    BRK, MMAP, MPROTECT, MREMAP, MUNMAP, PWRITE, PWRITEV, PWRITEV2, SHMDT, UNKNOWN, WRITE, WRITEV,
};
use abi::trace::{JUMPED, LEAVING, RETURN, SWITCHED};
use binary::SymbolKind;
use engine::processes::text;
use engine::{ModuleFile, Planner};
use model::{Gap, GapKind, ModuleAddress};
use patch::{Analysis, Function, Site, Trigger};

use super::{logs, stdio};

/// What is recorded besides calls and standard output.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub arguments: bool,
    pub library_calls: bool,
    pub logs: bool,
}

impl Wanted {
    fn values(self) -> bool {
        self.arguments || self.library_calls
    }

    /// The routine and the argument for a return that counts only if a traced call awaits it.
    pub fn awaited_return(self, planner: &Planner<'_>) -> (u32, u32) {
        if self.values() {
            (planner.routine("trace_awaited_result"), 0)
        } else {
            (planner.routine("trace_awaited_return"), RETURN)
        }
    }
}

pub(super) fn always(address: ModuleAddress, routine: u32, argument: u32) -> Site {
    Site { address, trigger: Trigger::Always, routine, argument }
}

/// The sites that any module needs, for the output and for frames that do not end by returning.
pub(super) fn common_sites(
    module: &ModuleFile,
    analysis: &Analysis<'_>,
    planner: &Planner<'_>,
    wanted: Wanted,
) -> Vec<Site> {
    let [event, after_write, after_print] =
        ["trace_event", "trace_after_write", "trace_after_print"].map(|label| planner.routine(label));
    let mut sites = Vec::new();
    for switch in &analysis.stack_switches {
        let arrival = if switch.saves_old_stack { SWITCHED } else { JUMPED };
        sites.push(always(switch.before, event, LEAVING));
        sites.push(Site { trigger: Trigger::FallThrough, ..always(switch.after, event, arrival) });
    }
    for call in analysis.system_calls.iter().filter(|_| wanted.values()) {
        if matches!(call.number, Some(MMAP | MPROTECT | MUNMAP | BRK | MREMAP | SHMDT)) {
            sites.push(always(call.address, planner.routine("trace_memory_change"), 0));
        }
    }
    let writes =
        |number| matches!(number, WRITE | WRITEV) || (wanted.logs && matches!(number, PWRITE | PWRITEV | PWRITEV2));
    for call in analysis.system_calls.iter().filter(|call| call.number.is_none_or(writes)) {
        let number = call.number.map_or(UNKNOWN, |number| number as u32);
        sites.extend(
            call.after.map(|after| Site { trigger: Trigger::FallThrough, ..always(after, after_write, number) }),
        );
    }
    let Some(libc) = stdio::libc_in(module) else { return sites };
    sites.extend(logs::syslog_sites(module, analysis, planner, libc));
    if wanted.logs {
        sites.extend(logs::stream_sites(module, analysis, planner, libc));
    }
    let printers = with_continuations(analysis, stdio::printing_functions(module, analysis));
    sites.extend(printers.flat_map(|function| &function.returns).map(|&exit| always(exit, after_print, 0)));
    sites
}

/// A gap for each of the sites that copy text that could not be placed. Without a site on a printing function, its text
/// is still copied as it is written.
pub(super) fn missed_output(module: &ModuleFile, planner: &Planner<'_>) -> Vec<Gap> {
    let copying = ["trace_after_write", "trace_before_format", "trace_after_format"].map(|it| planner.routine(it));
    let missed = planner.skipped.iter().filter(|(site, _)| copying.contains(&site.routine) && site.argument != UNKNOWN);
    let path = text(&module.elf.path);
    let reason = |(site, skip): &(Site, _)| format!("What {path} writes at {} is not recorded: {skip}.", site.address);
    missed.map(|skipped| Gap::new(GapKind::Detail, reason(skipped)).in_module(&path)).collect()
}

/// For each function, whether it is one of these or they jump or fall into it.
pub(super) fn continuations(analysis: &Analysis<'_>, mut pending: Vec<usize>) -> Vec<bool> {
    let mut is_reached = vec![false; analysis.functions.len()];
    while let Some(place) = pending.pop() {
        if !std::mem::replace(&mut is_reached[place], true) {
            pending.extend(&analysis.functions[place].continues_in);
        }
    }
    is_reached
}

pub(super) fn with_continuations<'a>(
    analysis: &'a Analysis<'_>,
    places: Vec<usize>,
) -> impl Iterator<Item = &'a Function> {
    analysis
        .functions
        .iter()
        .zip(continuations(analysis, places))
        .filter_map(|(function, is_reached)| is_reached.then_some(function))
}

/// A traced function may end by a jump to anything that this module exports, so those returns are watched.
pub(super) fn place_in_untraced(
    module: &ModuleFile,
    analysis: &Analysis<'_>,
    planner: &mut Planner<'_>,
    wanted: Wanted,
) {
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
    let (awaited, argument) = wanted.awaited_return(planner);
    let mut sites = common_sites(module, analysis, planner, wanted);
    sites.extend(
        with_continuations(analysis, roots)
            .flat_map(|function| &function.returns)
            .map(|&exit| always(exit, awaited, argument)),
    );
    planner.place(&sites);
}
