//! The sites that every module gets, traced or not.

use abi::arch::RESULT_REPLACES_ARGUMENT;
use abi::entry_points::EntryPoint;
use abi::system_call::{BRK, MMAP, MPROTECT, MREMAP, MUNMAP, PWRITE, PWRITEV, PWRITEV2, SHMDT, UNKNOWN, WRITE, WRITEV};
use abi::trace::{JUMPED, KEEPING, LEAVING, RETURN, SWITCHED};
use binary::SymbolKind;
use engine::{ModuleFile, Planner, Sink, Site};
use model::{Gap, GapKind};
use patch::{Analysis, Skip};
use text::os_text;

use super::{logs, scopes, stdio};

/// What is recorded besides calls and standard output, and where.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub arguments: bool,
    pub library_calls: bool,
    pub logs: bool,
    /// Calls are recorded only within scopes.
    pub scopes: bool,
}

impl Wanted {
    fn values(self) -> bool {
        self.arguments || self.library_calls
    }

    /// The entry point and the argument for a return that counts only if a traced call awaits it.
    pub fn awaited_return(self) -> (EntryPoint, u32) {
        if self.values() { (EntryPoint::AwaitedResult, 0) } else { (EntryPoint::AwaitedReturn, RETURN) }
    }
}

/// The sites that any module needs, for the output and for frames that do not end by returning.
pub(super) fn common_sites(module: &ModuleFile, analysis: &Analysis<'_>, wanted: Wanted) -> Vec<Site> {
    let mut sites = Vec::new();
    for switch in &analysis.stack_switches {
        let arrival = if switch.saves_old_stack { SWITCHED } else { JUMPED };
        sites.extend(switch.saving_call.map(|call| Site::always(call, EntryPoint::Event, KEEPING)));
        sites.push(Site::always(switch.before, EntryPoint::Event, LEAVING));
        sites.push(Site::on_fall_through(switch.after, EntryPoint::Event, arrival));
    }
    for call in analysis.system_calls.iter().filter(|_| wanted.values()) {
        if matches!(call.number, Some(MMAP | MPROTECT | MUNMAP | BRK | MREMAP | SHMDT)) {
            sites.push(Site::always(call.address, EntryPoint::MemoryChange, 0));
        }
    }
    let writes =
        |number| matches!(number, WRITE | WRITEV) || (wanted.logs && matches!(number, PWRITE | PWRITEV | PWRITEV2));
    for call in analysis.system_calls.iter().filter(|call| call.number.is_none_or(writes)) {
        let number = call.number.map_or(UNKNOWN, |number| number as u32);
        // The engine has a site of its own before a call whose number is not known.
        if RESULT_REPLACES_ARGUMENT && call.number.is_some() {
            sites.push(Site::always(call.address, EntryPoint::KeepFirstArgument, number));
        }
        sites.extend(call.after.map(|after| Site::on_fall_through(after, EntryPoint::AfterWrite, number)));
    }
    let Some(libc) = stdio::libc_in(module) else { return sites };
    sites.extend(logs::syslog_sites(module, analysis, libc));
    if wanted.logs {
        sites.extend(logs::stream_sites(module, analysis, libc));
    }
    let printers = analysis.with_continuations(stdio::printing_functions(module, analysis));
    sites.extend(
        printers.flat_map(|function| &function.returns).map(|&exit| Site::always(exit, EntryPoint::AfterPrint, 0)),
    );
    sites
}

/// A gap for each of the sites that copy text that could not be placed. Without a site on a printing function, its text
/// is still copied as it is written.
pub(super) fn note_missed_output(
    module: &ModuleFile,
    sites: &[Site],
    outcomes: &[Result<(), Skip>],
    out: &mut dyn Sink,
) {
    use EntryPoint::{AfterFormat, AfterWrite, BeforeFormat, KeepFirstArgument};
    for (site, skip) in sites.iter().zip(outcomes).filter_map(|(site, outcome)| Some((site, outcome.err()?))) {
        if matches!(site.entry_point, KeepFirstArgument | AfterWrite | BeforeFormat | AfterFormat)
            && site.argument != UNKNOWN
        {
            let path = os_text(&module.elf.path);
            let reason = format!("What {path} writes at {} is not recorded: {skip}.", site.address);
            out.gap(Gap::new(GapKind::Detail, reason).in_module(path));
        }
    }
}

/// A traced function may end by a jump to anything that this module exports, so those returns are watched.
pub(super) fn place_in_untraced(
    module: &ModuleFile,
    analysis: &Analysis<'_>,
    planner: &mut Planner<'_>,
    wanted: Wanted,
    out: &mut dyn Sink,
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
    let (awaited, argument) = wanted.awaited_return();
    let mut sites = common_sites(module, analysis, wanted);
    sites.extend(
        analysis
            .with_continuations(roots)
            .flat_map(|function| &function.returns)
            .map(|&exit| Site::always(exit, awaited, argument)),
    );
    if wanted.scopes {
        scopes::confine(module, &mut sites);
    }
    note_missed_output(module, &sites, planner.place(&sites), out);
}
