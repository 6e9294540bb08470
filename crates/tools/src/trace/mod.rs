//! `trace`: every function entry and exit, with the program's output in place.

mod arch;
mod catalog;
mod filtering;
mod hooks;
mod imports;
mod logs;
mod midway;
mod reach;
mod sites;
mod stacks;
mod stdio;
mod stream;
mod traced;
mod values;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use abi::ring;
use abi::trace::{Settings, State};
use binary::Elf;
use engine::processes::text;
use engine::session::{self, Error, Log, Outcome, Run};
use engine::{Destination, Loaded, ModuleFile, Needs, NewThread, Planner, Region, SpaceId, ThreadEnd, Tool};
use globset::{Glob, GlobSet, GlobSetBuilder};
use model::{Gap, GapKind, ModuleAddress, TargetAddress};
use patch::Analysis;
use recording::calls::Event;
use recording::filter::Filter;
use recording::{Record, Shortfall};
use rustc_hash::FxHashMap;
use supervise::{Ending, Pid, Snapshot};

use self::catalog::Catalog;
use self::filtering::Filtering;
use self::logs::Logs;
use self::sites::Wanted;
use self::stacks::{Frame, Origin};
use self::stream::{Progress, SpaceState, Stream};
use self::values::Values;
pub use self::values::{Choice, LONGEST_STRING};

/// The C and C++ runtime libraries, by the start of their names up to the version.
const RUNTIME_LIBRARIES: [&str; 27] = [
    "ld-linux-x86-64",
    "ld-musl-x86_64",
    "ld",
    "libc",
    "libm",
    "libmvec",
    "libdl",
    "libpthread",
    "librt",
    "libutil",
    "libanl",
    "libresolv",
    "libnss_files",
    "libnss_dns",
    "libnss_compat",
    "libc_malloc_debug",
    "libgcc_s",
    "libstdc++",
    "libc++",
    "libc++abi",
    "libunwind",
    "libatomic",
    "libasan",
    "liblsan",
    "libtsan",
    "libubsan",
    "libclang_rt",
];

/// How much of one ring is read before the others and the supervisor get a turn.
const BYTES_A_TURN: usize = ring::SIZE / 4;
/// With less than this left to read, informer sleeps until a ring fills, and so keeps off the target's cache lines.
const WORTH_STAYING: usize = ring::SEGMENT;

#[derive(Default)]
pub struct Options {
    /// Patterns for the names or paths of the modules to trace. With none, all but the runtime libraries.
    pub modules: Vec<Glob>,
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
}

/// This must come before any other thread starts.
pub fn record(run: &Run, destination: Destination, options: Options) -> Result<(Outcome, Totals), Error> {
    let mut patterns = GlobSetBuilder::new();
    options.modules.iter().for_each(|pattern| _ = patterns.add(pattern.clone()));
    let patterns = patterns.build().map_err(io::Error::other)?;
    let Options { modules, debug_folders, filter, arguments, string_length, library_calls, logs } = options;
    let wanted = Wanted { arguments: !arguments.is_empty(), library_calls, logs: !logs.is_empty() };
    let logs = Logs::new(logs)?;
    let trace = || {
        Some(Trace {
            is_matched: vec![false; patterns.len()],
            modules,
            patterns,
            debug_folders,
            wanted,
            values: Values::new(arguments, string_length),
            logs,
            catalog: Catalog::new(Filtering::new(filter)),
            streams: FxHashMap::default(),
            spaces: FxHashMap::default(),
            seen: Vec::new(),
            totals: Totals::default(),
        })
    };
    let conclude = |trace: Option<Trace>| trace.map(|trace| (trace.totals(), trace.misses())).unwrap_or_default();
    let (mut outcome, (totals, misses)) =
        session::run(run, Some((recording::Tool::Trace, destination)), trace, conclude)?;
    outcome.notices.extend(misses);
    Ok((outcome, totals))
}

pub(crate) struct Trace {
    modules: Vec<Glob>,
    patterns: GlobSet,
    is_matched: Vec<bool>,
    debug_folders: Vec<PathBuf>,
    wanted: Wanted,
    values: Values,
    logs: Logs,
    catalog: Catalog,
    streams: FxHashMap<Pid, Box<Stream>>,
    spaces: FxHashMap<SpaceId, SpaceState>,
    /// The names of all modules, to suggest.
    seen: Vec<String>,
    totals: Totals,
}

fn is_runtime_library(name: &str) -> bool {
    RUNTIME_LIBRARIES.contains(&name.split('.').next().unwrap_or_default())
}

impl Trace {
    fn totals(&self) -> Totals {
        Totals { functions_called: self.catalog.filtering.functions_called(), ..self.totals }
    }

    /// What to say of the options that came to nothing.
    fn misses(&self) -> Vec<String> {
        let unmatched = self.modules.iter().zip(&self.is_matched).filter(|(_, is_matched)| !**is_matched);
        let modules = unmatched
            .map(|(pattern, _)| format!("--module {pattern} matches none of the modules: {}.", self.seen.join(", ")));
        let filtering = &self.catalog.filtering;
        let others =
            [filtering.misses(), self.values.notices(&filtering.names()), self.logs.misses(self.catalog.outputs_seen)];
        modules.chain(others.concat()).collect()
    }

    /// Whether this is a program that links no traced library.
    fn is_alone(&self, elf: &Elf) -> bool {
        let is_program = elf.dynamic.soname.is_none() && elf.has_interpreter;
        is_program && self.patterns.is_empty() && elf.dynamic.needed.iter().all(|name| is_runtime_library(name))
    }

    fn matching_patterns(&self, elf: &Elf) -> Vec<usize> {
        let names = [Some(text(&elf.path)), Some(elf.name()), elf.dynamic.soname.clone()];
        names.into_iter().flatten().flat_map(|name| self.patterns.matches(name)).collect()
    }

    fn is_chosen(&self, elf: &Elf) -> bool {
        if !self.patterns.is_empty() {
            return !self.matching_patterns(elf).is_empty();
        }
        // musl's library has no soname. No program has one.
        let name = elf.dynamic.soname.clone().or_else(|| Some(elf.name()).filter(|name| name.contains(".so")));
        let is_gconv = elf.path.parent().is_some_and(|folder| folder.ends_with("gconv"));
        !is_gconv && !name.is_some_and(|name| is_runtime_library(&name))
    }

    fn note_module(&mut self, module: &ModuleFile) -> bool {
        self.matching_patterns(&module.elf).into_iter().for_each(|pattern| self.is_matched[pattern] = true);
        self.seen.push(module.elf.name());
        self.is_chosen(&module.elf)
    }

    fn record_coverage(&mut self, module: &ModuleFile, coverage: recording::Module, log: &mut Log) {
        self.totals.functions_found += coverage.functions;
        self.totals.functions_skipped += coverage.skipped.len() as u64;
        let recording::Module { path, build_id, .. } = module.record();
        log.record(Record::Module(recording::Module { path, build_id, ..coverage }));
    }

    fn place_in_traced(
        &mut self,
        module: &Arc<ModuleFile>,
        analysis: &Analysis<'_>,
        planner: &mut Planner<'_>,
        log: &mut Log,
    ) {
        let is_alone = self.is_alone(&module.elf);
        let coverage =
            traced::place(module, analysis, planner, (&mut self.catalog, &mut self.values), self.wanted, is_alone);
        let code: u64 = module.functions.code.iter().map(|range| range.end - range.start).sum();
        let unexplained = analysis.unexplained_bytes();
        if unexplained > 4096 && unexplained > code / 10 {
            let (name, share) = (module.elf.name(), 100 * unexplained / code);
            let reason = format!(
                "{share}% of the code of {name} has no symbol, unwind entry or direct call, and is not traced."
            );
            log.gap(Gap::new(GapKind::Detail, reason).in_module(text(&module.elf.path)));
        }
        if self.values.is_full {
            log.gap(Gap::new(GapKind::Detail, "--args matches too many kinds of function, so some have no values."));
        }
        self.record_coverage(module, coverage, log);
    }

    /// Reads up to `bytes` of a thread's events, and none from after `until_ns`.
    fn read(&mut self, tid: Pid, mut bytes: usize, until_ns: u64, log: &mut Log) {
        let Some(mut stream) = self.streams.remove(&tid) else { return };
        loop {
            let space = self.spaces.entry(stream.space).or_default();
            let Progress::NeedsOthers(time_ns) = stream.read(&mut bytes, until_ns, space, &mut self.catalog, log)
            else {
                break;
            };
            // The fiber that it resumes may have been suspended by another thread.
            let others = self.streams.iter().filter(|(_, other)| other.space == stream.space && other.backlog() > 0);
            for other in others.map(|(&tid, _)| tid).collect::<Vec<_>>() {
                self.read(other, ring::SIZE, time_ns, log);
            }
        }
        self.streams.insert(tid, stream);
    }

    fn catch_up(&mut self, tid: Pid, log: &mut Log) -> Option<&mut Stream> {
        self.read(tid, ring::SIZE, u64::MAX, log);
        self.streams.get_mut(&tid).map(|stream| &mut **stream)
    }

    fn read_all(&mut self, bytes: usize, log: &mut Log) {
        let unread = self.streams.iter().filter(|(_, stream)| stream.backlog() > 0);
        for tid in unread.map(|(&tid, _)| tid).collect::<Vec<_>>() {
            self.read(tid, bytes, u64::MAX, log);
        }
    }
}

impl Tool for Trace {
    fn needs(&self) -> Needs {
        let (region_size, area_size) = (size_of::<Settings>(), size_of::<State>());
        Needs { region_size, area_size, debug_folders: self.debug_folders.clone(), ..Needs::default() }
    }

    fn begin(&mut self, region: Region) {
        self.logs.announce(&region);
        self.values.begin(region);
    }

    fn wants_symbols(&self, elf: &Elf) -> bool {
        self.is_chosen(elf)
    }

    fn is_asked_for(&mut self, module: &ModuleFile) -> bool {
        self.is_chosen(&module.elf)
    }

    fn instrument(
        &mut self,
        module: &Arc<ModuleFile>,
        analysis: &Analysis<'_>,
        planner: &mut Planner<'_>,
        log: &mut Log,
    ) {
        if self.note_module(module) {
            self.place_in_traced(module, analysis, planner, log);
        } else {
            sites::place_in_untraced(module, analysis, planner, self.wanted);
        }
        sites::missed_output(module, planner).into_iter().for_each(|gap| log.gap(gap));
    }

    fn refused(&mut self, module: &Arc<ModuleFile>, reason: &str, log: &mut Log) {
        if self.note_module(module) {
            let functions = module.functions.list.iter().filter(|function| !function.is_part);
            let skip = |function: &binary::Function| Shortfall {
                name: module.function_name(function.range.start),
                reason: format!("its module is left untouched: {reason}"),
            };
            let skipped: Vec<_> = functions.map(skip).collect();
            self.record_coverage(
                module,
                recording::Module { functions: skipped.len() as u64, skipped, ..Default::default() },
                log,
            );
        }
    }

    fn module_loaded(&mut self, loaded: &Loaded<'_>, _: &mut Log) -> io::Result<()> {
        let space = self.spaces.entry(loaded.space).or_default();
        space.modules.push((loaded.module.clone(), loaded.bias));
        // A second C library, in another namespace, has its text copied when it flushes.
        space.has_stdio = space.has_stdio || stdio::announce_streams(loaded)?;
        Ok(())
    }

    fn module_unloaded(&mut self, space: SpaceId, module: &ModuleFile, bias: u64, log: &mut Log) {
        self.read_all(ring::SIZE, log);
        let space = self.spaces.entry(space).or_default();
        space.modules.retain(|(other, other_bias)| (other.id, *other_bias) != (module.id, bias));
        space.hooked.clear();
    }

    fn space_forked(&mut self, parent: SpaceId, child: SpaceId, log: &mut Log) {
        self.read_all(ring::SIZE, log);
        let copy = self.spaces.get(&parent).cloned().unwrap_or_default();
        self.spaces.insert(child, copy);
    }

    fn space_ended(&mut self, space: SpaceId, _: &mut Log) {
        self.spaces.remove(&space);
    }

    fn thread_started(&mut self, thread: NewThread, log: &mut Log) {
        let (pid, tid) = (thread.tracee.pid, thread.tracee.tid);
        if self.totals.threads == 0 {
            let filter = Some(self.catalog.filtering.filter.options()).filter(|options| !options.is_empty());
            self.logs.records().chain(filter.map(Record::Filter)).for_each(|record| log.record(record));
        }
        log.record(Record::Thread(recording::Thread { pid, tid, program: thread.program.to_string() }));
        let inherited =
            thread.parent.and_then(|parent| self.catch_up(parent, log)).map(|parent| parent.stack().clone());
        let sifting = self.catalog.filtering.add_thread(tid);
        self.streams
            .insert(tid, Box::new(Stream::new(self.totals.threads, thread.space, thread.block, inherited, sifting)));
        self.totals.threads += 1;
    }

    fn stack_known(&mut self, tid: Pid, stack: TargetAddress, log: &mut Log) {
        self.streams.get_mut(&tid).into_iter().for_each(|stream| stream.start(stack.0, log.clock.now_ns()));
    }

    fn thread_found(&mut self, snapshot: &Snapshot, log: &mut Log) {
        let Some(stream) = self.streams.get_mut(&snapshot.thread.tid) else { return };
        let (calls, is_whole) = midway::open_calls(snapshot, &self.spaces.entry(stream.space).or_default().modules);
        if !is_whole {
            let reason = "A thread's stack could not be unwound to its end at the attach, \
                          so some calls that were open then are not shown.";
            log.gap(Gap::new(GapKind::Stack, reason).in_thread(snapshot.thread.pid, snapshot.thread.tid));
        }
        let frame = |call: &midway::OpenCall<'_>| {
            let id = self.catalog.traced_at(call.module, call.function)?;
            let (number, origin) = (self.catalog.number(id, &[], log)?, Origin::site(call.return_address as u8));
            Some(Frame { stack: call.stack, id, number, origin })
        };
        let frames: Vec<_> = calls.iter().rev().filter_map(frame).collect();
        stream.resume(frames, log.clock.now_ns());
    }

    fn switched_off(&mut self, module: &Arc<ModuleFile>, function: ModuleAddress, log: &mut Log) -> bool {
        let Some(id) = self.catalog.traced_at(module, function) else { return false };
        self.read_all(ring::SIZE, log);
        let holds = |space: &&SpaceState| space.modules.iter().any(|(other, _)| other.id == module.id);
        let modules = self.spaces.values().find(holds).map_or(&[][..], |space| &space.modules);
        for id in self.catalog.with_inlined(id) {
            let (number, time_ns) = (self.catalog.number(id, modules, log), log.clock.now_ns());
            let record = number.map(|function| Record::SwitchedOff(recording::SwitchedOff { function, time_ns }));
            record.into_iter().for_each(|record| log.record(record));
        }
        true
    }

    fn thread_ended(&mut self, tid: Pid, end: ThreadEnd, log: &mut Log) {
        self.catch_up(tid, log);
        if let Some(stream) = self.streams.remove(&tid) {
            let signal = if let ThreadEnd::Died(Ending::Killed(signal)) = end { signal } else { 0 };
            let (calls, garbled) = stream.finish(Event::End { signal }, &mut self.catalog, log);
            self.totals.calls += calls;
            if garbled > 0 {
                let reason = "Some events made no sense and are left out. The program may have written over them.";
                log.gap(Gap { tid: Some(tid), ..Gap::new(GapKind::Events, reason).of_events(garbled) });
            }
        }
    }

    fn signal_caught(&mut self, tid: Pid, signal: i32, log: &mut Log) {
        let now_ns = log.clock.now_ns();
        self.catch_up(tid, log).into_iter().for_each(|stream| stream.signal_caught(signal, now_ns));
    }

    fn drain(&mut self, log: &mut Log) -> bool {
        self.read_all(BYTES_A_TURN, log);
        self.streams.values().any(|stream| stream.backlog() >= WORTH_STAYING)
    }

    fn drain_fully(&mut self, log: &mut Log) {
        self.read_all(ring::SIZE, log);
    }

    fn flush(&mut self, log: &mut Log) {
        self.streams.values_mut().for_each(|stream| stream.flush(&mut self.catalog, log));
    }
}
