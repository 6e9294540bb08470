//! `trace`: every function entry and exit, with the program's output in place.

mod catalog;
mod filtering;
mod followed;
mod hooks;
mod imports;
mod inlined;
mod logs;
mod midway;
mod reach;
mod scopes;
mod site_cost;
mod sites;
mod stacks;
mod stdio;
mod stream;
mod threads;
mod traced;
mod values;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use abi::ring;
use abi::trace::{Settings, State};
use binary::Elf;
use engine::clock::Clock;
use engine::session::{Error, Outcome, Run};
use engine::{
    ChoosesSites, Event, Interest, LoadedModule, ModuleFile, Needs, Pace, Planner, Sink, SpaceId, Spaces, Tool,
};
use model::{Gap, GapKind, ModuleAddress, TargetAddress};
use patch::Analysis;
use recording::filter::Filter;
use recording::{Record, Shortfall};
use rustc_hash::FxHashMap;
use supervise::{Memory, Pid};
use text::{Wildcard, os_text};

use self::catalog::Catalog;
use self::filtering::Filtering;
use self::followed::Followed;
use self::logs::Logs;
use self::sites::Wanted;
use self::stream::{SpaceState, Stream};
use self::traced::Limit;
use self::values::Values;
pub use self::values::{Choice, LONGEST_STRING};
use crate::recorder::{self, Destination};
use crate::traced_modules::TracedModules;

/// How much of one ring is read before the others and the supervisor get a turn.
const BYTES_A_TURN: usize = ring::SIZE / 4;
/// With less than this left to read, informer sleeps until a ring fills, and so keeps off the target's cache lines.
const WORTH_STAYING: usize = ring::SEGMENT;

#[derive(Default)]
pub struct Options {
    /// Patterns for the names or paths of the modules to trace. With none, all but the runtime libraries.
    pub modules: Vec<Wildcard>,
    pub debug_folders: Vec<PathBuf>,
    pub filter: Filter,
    /// The functions whose arguments and results are recorded, and the most bytes of a string.
    pub arguments: Vec<Choice>,
    pub string_length: usize,
    pub library_calls: bool,
    /// Files whose lines are recorded as those of standard output are.
    pub logs: Vec<PathBuf>,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub calls: u64,
    pub functions_called: u64,
    pub functions_found: u64,
    pub functions_skipped: u64,
    pub threads: u32,
    /// About what the sites have cost the program, without its waits for room.
    pub cost_ns: u64,
}

/// This must come before any other thread starts.
pub fn record(run: &Run, destination: Destination, options: Options) -> Result<(Outcome, Totals), Error> {
    let Options { modules, debug_folders, filter, arguments, string_length, library_calls, logs } = options;
    // A library call that `-F` names is known by a site in its caller, which opens no scope.
    let scopes = !filter.only.is_empty() && !library_calls;
    let wanted = Wanted { arguments: !arguments.is_empty(), library_calls, logs: !logs.is_empty(), scopes };
    let (logs, modules) = (Logs::new(logs)?, TracedModules::new(modules));
    let followed =
        if scopes { Followed::survey(&run.subject, &filter, &modules, &debug_folders) } else { Followed::default() };
    let trace = |recorder, clock| Trace {
        clock,
        modules,
        followed,
        debug_folders,
        wanted,
        values: Values::new(arguments, string_length),
        logs,
        catalog: Catalog::new(Filtering::new(filter), recorder),
        streams: FxHashMap::default(),
        spaces: FxHashMap::default(),
        totals: Totals::default(),
        site_cost_ps: site_cost::measure(),
    };
    let conclude = |trace: Trace| (trace.totals(), trace.misses());
    let (mut outcome, (totals, misses)) =
        recorder::record(run, destination, "trace", recording::Measures::of_calls(), trace, conclude)?;
    outcome.notices.extend(misses);
    Ok((outcome, totals))
}

struct Trace {
    clock: Clock,
    modules: TracedModules,
    followed: Followed,
    debug_folders: Vec<PathBuf>,
    wanted: Wanted,
    values: Values,
    logs: Logs,
    catalog: Catalog,
    streams: FxHashMap<Pid, Box<Stream>>,
    spaces: FxHashMap<SpaceId, SpaceState>,
    totals: Totals,
    site_cost_ps: u64,
}

impl Trace {
    fn totals(&self) -> Totals {
        Totals { functions_called: self.catalog.filtering.functions_called(), ..self.totals }
    }

    /// What to say of the options that came to nothing.
    fn misses(&self) -> Vec<String> {
        let filtering = &self.catalog.filtering;
        let others =
            [filtering.misses(), self.values.notices(&filtering.names()), self.logs.misses(self.catalog.outputs_seen)];
        self.modules.misses().chain(others.concat()).collect()
    }

    fn record_coverage(&mut self, module: &ModuleFile, coverage: recording::Module) {
        self.totals.functions_found += coverage.functions;
        self.totals.functions_skipped += coverage.skipped.len() as u64;
        self.catalog.recorder.module(module, coverage);
    }

    fn place_in_traced(
        &mut self,
        module: &Arc<ModuleFile>,
        analysis: &Analysis<'_>,
        planner: &mut Planner<'_>,
        out: &mut dyn Sink,
    ) {
        let limit = match self.followed.functions_in(module) {
            Some(followed) => Limit::Followed(followed),
            None => Limit::CallGraph { is_alone: self.modules.is_alone(&module.elf) },
        };
        let coverage =
            traced::place(module, analysis, planner, (&mut self.catalog, &mut self.values), self.wanted, limit, out);
        let code: u64 = module.functions().code.iter().map(|range| range.end - range.start).sum();
        let unexplained = analysis.unexplained_bytes;
        if unexplained > 4096 && unexplained > code / 10 {
            let (name, share) = (module.elf.name(), 100 * unexplained / code);
            let reason = format!(
                "{share}% of the code of {name} has no symbol, unwind entry or direct call, and is not traced."
            );
            out.gap(Gap::new(GapKind::Detail, reason).in_module(os_text(&module.elf.path)));
        }
        if self.values.is_full {
            out.gap(Gap::new(GapKind::Detail, "--args matches too many kinds of function, so some have no values."));
        }
        self.record_coverage(module, coverage);
    }

    fn refused(&mut self, module: &Arc<ModuleFile>, reason: &str) {
        if self.modules.note(&module.elf) {
            let functions = module.functions().list.iter().filter(|function| !function.is_part);
            let skip = |function: &binary::Function| Shortfall {
                is_filtered_out: false,
                name: module.function_name(function.range.start),
                reason: format!("its module is left untouched: {reason}"),
            };
            let skipped: Vec<_> = functions.map(skip).collect();
            self.record_coverage(
                module,
                recording::Module { functions: skipped.len() as u64, skipped, ..Default::default() },
            );
        }
    }
}

impl ChoosesSites for Trace {
    fn needs(&self) -> Needs {
        let (region_size, area_size) = (size_of::<Settings>(), size_of::<State>());
        Needs { region_size, area_size, debug_folders: self.debug_folders.clone(), ..Needs::default() }
    }

    fn wants_symbols(&self, elf: &Elf) -> bool {
        self.modules.has(elf)
    }

    fn interest(&mut self, module: &ModuleFile) -> Interest {
        if self.modules.has(&module.elf) { Interest::AskedFor } else { Interest::Supporting }
    }

    fn files_read(&self) -> Vec<Arc<ModuleFile>> {
        self.followed.files().cloned().collect()
    }

    fn focus(&mut self, module: &ModuleFile) -> Option<Vec<ModuleAddress>> {
        self.followed.functions_in(module).map(|followed| followed.keys().copied().collect())
    }

    fn choose(
        &mut self,
        module: &Arc<ModuleFile>,
        analysis: &Analysis<'_>,
        planner: &mut Planner<'_>,
        out: &mut dyn Sink,
    ) {
        if self.modules.note(&module.elf) {
            self.place_in_traced(module, analysis, planner, out);
        } else {
            sites::place_in_untraced(module, analysis, planner, self.wanted, out);
        }
    }

    fn prepare_process(
        &mut self,
        space: SpaceId,
        module: &LoadedModule,
        page: TargetAddress,
        memory: &Memory,
    ) -> io::Result<()> {
        let space = self.spaces.entry(space).or_default();
        // A second C library, in another namespace, has its text copied when it flushes.
        space.has_stdio = space.has_stdio || stdio::announce_streams(module, page, memory)?;
        Ok(())
    }

    fn switched_off(&mut self, module: &Arc<ModuleFile>, function: ModuleAddress) -> bool {
        let Some(id) = self.catalog.traced_at(module, function) else { return false };
        self.read_all(ring::LARGE_SIZE);
        let holds = |space: &&SpaceState| space.modules.iter().any(|other| other.file.id == module.id);
        let modules = self.spaces.values().find(holds).map(|space| space.modules.clone()).unwrap_or_default();
        for id in self.catalog.with_inlined(id) {
            let (number, time_ns) = (self.catalog.number(id, &modules), self.clock.now_ns());
            let record = number.map(|function| Record::SwitchedOff(recording::SwitchedOff { function, time_ns }));
            record.into_iter().for_each(|record| self.catalog.recorder.record(record));
            // A call whose end is never seen would get the time of whatever follows.
            self.catalog.ignore(id);
            self.spaces.values_mut().for_each(|space| space.forget_frames(|other| other == id));
            self.streams.values_mut().for_each(|stream| stream.close_frames(|other| other == id, time_ns));
        }
        true
    }
}

impl Tool for Trace {
    fn sites(&mut self) -> Option<&mut dyn ChoosesSites> {
        Some(self)
    }

    fn on(&mut self, event: Event<'_>, spaces: &Spaces, out: &mut dyn Sink) {
        match event {
            Event::RegionMade(region) => {
                self.logs.announce(&region);
                self.values.begin(region);
            }
            Event::ModuleRefused { module, reason } => self.refused(module, reason),
            Event::ModuleLoaded { space, .. } => {
                let modules = &mut self.spaces.entry(space).or_default().modules;
                *modules = spaces.modules(space);
                self.followed.check_company(modules, &self.catalog.filtering.modules_with_roots, out);
            }
            Event::ModuleUnloaded { space, .. } => {
                self.read_all(ring::LARGE_SIZE);
                let state = self.spaces.entry(space).or_default();
                state.modules = spaces.modules(space);
                state.hooked.clear();
            }
            Event::SpaceForked { parent, child } => {
                self.read_all(ring::LARGE_SIZE);
                let copy = self.spaces.get(&parent).cloned().unwrap_or_default();
                self.spaces.insert(child, copy);
            }
            Event::SpaceEnded(space) => _ = self.spaces.remove(&space),
            Event::ThreadStarted(thread) => self.thread_started(thread),
            Event::StackKnown { tid, stack } => {
                let stream = self.streams.get_mut(&tid);
                stream.into_iter().for_each(|stream| stream.start(stack.0, &self.catalog, self.clock.now_ns()));
            }
            Event::ThreadFound(snapshot) => self.thread_found(snapshot, out),
            Event::SignalCaught { tid, signal } => {
                let now_ns = self.clock.now_ns();
                let Some(stream) = self.catch_up(tid) else { return };
                stream.signal_caught(signal, now_ns);
                if let Some(stream) =
                    self.streams.get(&tid).filter(|it| self.wanted.scopes && it.is_under_root(&self.catalog))
                {
                    self.followed.check_handler(&spaces.modules(stream.space), out);
                }
            }
            Event::ThreadEnded { tid, end } => self.thread_ended(tid, end, out),
            Event::Flush { after_reading_all } => {
                if after_reading_all {
                    self.read_all(ring::LARGE_SIZE);
                }
                self.streams.values_mut().for_each(|stream| stream.flush(&mut self.catalog));
            }
            _ => {}
        }
    }

    fn drain(&mut self, _: &mut dyn Sink) -> Pace {
        self.read_all(BYTES_A_TURN);
        Pace::busy_if(self.streams.values().any(|stream| stream.backlog() >= WORTH_STAYING))
    }
}
