//! `heap`: every allocation with its stack, summed up by stack as the program runs.

mod addresses;
mod allocators;
mod arenas;
mod checkpoint;
mod events;
mod exits;
mod findings;
mod history;
mod known;
mod last_call;
mod leaks;
mod ledger;
mod link_map;
mod marker;
mod measures;
mod programs;
mod pymalloc;
mod python_packages;
mod regions;
mod resident;
mod roots;
mod sanitizer;
mod scan;
mod scripts;
mod space;
mod stacks;
mod standing;
mod suppressions;
mod suppressor;
mod tables;
mod threads;
mod variables;
mod ways;

use std::mem::offset_of;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use abi::heap::State;
use abi::ring;
use engine::clock::Clock;
use engine::session::{Error, Outcome, Run};
use engine::{
    Block, ChoosesSites, Event, Interest, LoadedModule, ModuleFile, Needs, Pace, Planner, Sink, SpaceId, Spaces, Tool,
};
use model::Frame;
use patch::Analysis;
use recording::Record;
use rustc_hash::FxHashMap;
use supervise::Pid;
use supervise::arch::{Machine, Native};

use self::allocators::Allocators;
pub use self::allocators::Pool;
use self::checkpoint::Checkpoint;
use self::events::Thread;
use self::findings::Findings;
use self::ledger::Ledger;
pub use self::measures::measures;
use self::programs::Programs;
use self::resident::Gauge;
use self::scripts::{Interpreter, Scripts};
use self::space::Space;
use self::stacks::Stacks;
pub use self::standing::Choice;
pub use self::suppressions::Suppressions;
use self::tables::Tables;
use crate::recorder::{self, Destination, Recorder};

/// Under a limit on address space, a thread has room for a stack of this many frames.
const FEW_FRAMES: usize = 1 << 12;

#[derive(Default)]
pub struct Options {
    /// The mean bytes between recorded allocations. With none, all are recorded.
    pub sample: Option<u64>,
    /// At most `Pool::MOST`.
    pub pools: Vec<Pool>,
    pub suppressions: Suppressions,
    pub choice: Choice,
    pub call_log: Option<Box<dyn CallLog>>,
    pub debug_folders: Vec<PathBuf>,
}

/// Is told of each call of an allocator, in the order of the clock.
pub trait CallLog: Send {
    fn call(&mut self, call: &LoggedCall<'_>);
    /// No more calls are known for now.
    fn flush(&mut self);
}

pub struct LoggedCall<'a> {
    pub thread: i32,
    /// Such as `malloc(24) -> 0x55d0c2a012a0`.
    pub call: String,
    pub caller: Option<&'a Frame>,
}

/// This must come before any other thread starts.
pub fn record(run: &Run, destination: Destination, options: Options) -> Result<Outcome, Error> {
    let heap = |recorder, clock| {
        let Options { sample, pools, suppressions, choice, call_log, debug_folders } = options;
        let allocators = Allocators::new(&pools[..pools.len().min(Pool::MOST)], call_log.is_some(), sample.is_none());
        Heap {
            recorder,
            clock,
            accounting: Accounting {
                sample,
                allocators,
                tables: None,
                // A suppression may name the interpreter's own functions.
                stacks: Stacks::new(suppressions.is_empty()),
                scripts: Scripts::default(),
                findings: Findings::new(suppressions.list()),
                ledger: Ledger::new(sample),
                programs: Programs::new(choice),
                suppressions,
                call_log,
                first_pid: None,
            },
            debug_folders,
            is_attached: run.is_attached(),
            threads: FxHashMap::default(),
            ended: Vec::new(),
            spaces: FxHashMap::default(),
            suppressing: FxHashMap::default(),
            random: Native::ticks(),
            checkpoint: Checkpoint::new(),
            gauge: Gauge::default(),
            is_written: false,
        }
    };
    let missing = |heap: Heap| {
        let names = heap.accounting.allocators.missing_pool_functions();
        names.map(|name| format!("--pool: no module has a function {name}. It may be inlined or stripped.")).collect()
    };
    let (mut outcome, notices): (_, Vec<_>) = recorder::record(run, destination, "heap", measures(), heap, missing)?;
    outcome.notices.extend(notices);
    Ok(outcome)
}

/// What the events of every space go into.
struct Accounting {
    sample: Option<u64>,
    allocators: Allocators,
    /// `None` until the tool begins.
    tables: Option<Tables>,
    stacks: Stacks,
    scripts: Scripts,
    findings: Findings,
    ledger: Ledger,
    programs: Programs,
    suppressions: Suppressions,
    call_log: Option<Box<dyn CallLog>>,
    first_pid: Option<Pid>,
}

struct Heap {
    recorder: Recorder,
    clock: Clock,
    accounting: Accounting,
    debug_folders: Vec<PathBuf>,
    is_attached: bool,
    threads: FxHashMap<Pid, Thread>,
    /// Those whose rings are yet to be read to their ends.
    ended: Vec<Thread>,
    spaces: FxHashMap<SpaceId, Space>,
    /// By the ids of modules, whether each has suppressions of its own.
    suppressing: FxHashMap<usize, bool>,
    random: u64,
    checkpoint: Checkpoint,
    gauge: Gauge,
    /// No thread has run since the last checkpoint.
    is_written: bool,
}

/// A word of a thread's `State`.
fn field(block: &Block, offset: usize) -> &AtomicU64 {
    &block.area()[offset / 8]
}

fn tell_of_interpreter(block: &Block, interpreter: Option<&Interpreter>) {
    let words = interpreter.into_iter().flat_map(|interpreter| interpreter.python.layout.words());
    (offset_of!(State, script.layout)..)
        .step_by(8)
        .zip(words)
        .for_each(|(at, word)| field(block, at).store(word, SeqCst));
    let runtime = interpreter.map_or(0, |it| it.bias.to_target(it.python.runtime).0);
    field(block, offset_of!(State, settings.interpreter)).store(runtime, SeqCst);
}

impl Heap {
    fn module_loaded(&mut self, id: SpaceId, module: &LoadedModule, out: &mut dyn Sink) {
        let (Some(space), file) = (self.spaces.get_mut(&id), &module.file) else { return };
        space.has_had_allocator |= self.accounting.allocators.modules.contains_key(&file.id);
        self.accounting.programs.add_module(&space.program, file);
        let is_suppressing =
            self.suppressing.entry(file.id).or_insert_with(|| sanitizer::has_default_suppressions(file));
        space.suppressing_modules.extend(is_suppressing.then_some(file.id));
        if let Some(python) = self.accounting.scripts.recognise(file, out).filter(|_| space.interpreter.is_none()) {
            self.set_interpreter(id, Some(Interpreter { python, bias: module.bias, extent: module.extent.clone() }));
        }
    }

    fn set_interpreter(&mut self, id: SpaceId, interpreter: Option<Interpreter>) {
        let threads = self.threads.values().filter(|thread| thread.space == id);
        threads.for_each(|thread| tell_of_interpreter(&thread.block, interpreter.as_ref()));
        self.spaces.entry(id).and_modify(|space| space.interpreter = interpreter);
    }

    /// With `is_asked_for`, the recording is brought up to date even if that is not due.
    fn flush(&mut self, is_asked_for: bool) {
        let now_ns = self.clock.now_ns();
        self.accounting.call_log.iter_mut().for_each(|call_log| call_log.flush());
        if self.is_attached {
            self.choose_release_stacks();
        }
        if !self.threads.is_empty() && (is_asked_for || self.gauge.is_due(now_ns)) {
            self.catch_up(&[]);
            let outlines = self.outlines();
            self.gauge.measure_soon(outlines, now_ns, self.accounting.ledger.history.length_ns, &self.recorder);
            self.recorder.hand_over();
        }
        if !self.is_written && (is_asked_for || self.threads.is_empty() || self.checkpoint.is_due(now_ns)) {
            (!self.threads.is_empty()).then(|| self.catch_up(&[]));
            self.checkpoint.write(&mut self.accounting, &self.recorder, &self.clock);
            self.is_written = self.threads.is_empty();
            if self.spaces.is_empty() {
                let exits = self.accounting.ledger.history.last_exits();
                self.recorder.record(Record::Heap(recording::heap::Record::LastExits(exits)));
            }
        }
    }

    fn tell_threads(&self, space: SpaceId, offset: usize, value: u64) {
        let threads = self.threads.values().filter(|thread| thread.space == space);
        threads.for_each(|thread| field(&thread.block, offset).store(value, SeqCst));
    }

    fn publish_modules(&mut self, id: SpaceId, spaces: &Spaces) {
        let Some((space, tables)) = self.spaces.get_mut(&id).zip(self.accounting.tables.as_mut()) else { return };
        space.modules = spaces.modules(id);
        let list = tables.list(&space.modules, space.vdso);
        space.module_list = list;
        self.tell_threads(id, offset_of!(State, settings.modules), list);
    }

    fn add_file(&mut self, module: &Arc<ModuleFile>) {
        self.recorder.module(module, recording::Module::default());
        self.accounting.programs.add_file(&module.elf.path);
        self.accounting.tables.iter_mut().for_each(|tables| tables.add(module));
    }
}

impl ChoosesSites for Heap {
    fn needs(&self) -> Needs {
        Needs {
            region_size: engine::budget::shareable(tables::REGION_SIZE),
            area_size: size_of::<State>(),
            small_area_size: Some(offset_of!(State, stack.frames) + FEW_FRAMES * size_of::<abi::heap::Frame>()),
            debug_folders: self.debug_folders.clone(),
            last_look: self.accounting.sample.is_none(),
            why_no_look: self.accounting.sample.map(|_| "A scan needs every block. Record without --sample for one."),
            ..Needs::default()
        }
    }

    fn interest(&mut self, module: &ModuleFile) -> Interest {
        Interest::asked_for_if(self.accounting.allocators.are_in(module) || Scripts::may_be_in(module))
    }

    fn choose(
        &mut self,
        module: &Arc<ModuleFile>,
        analysis: &Analysis<'_>,
        planner: &mut Planner<'_>,
        out: &mut dyn Sink,
    ) {
        self.add_file(module);
        let python = self.accounting.scripts.recognise(module, out);
        self.accounting.allocators.place_sites(module, python.as_deref(), analysis, planner, out);
    }
}

impl Tool for Heap {
    fn sites(&mut self) -> Option<&mut dyn ChoosesSites> {
        Some(self)
    }

    fn on(&mut self, event: Event<'_>, spaces: &Spaces, out: &mut dyn Sink) {
        match event {
            Event::RegionMade(region) => self.accounting.tables = Some(Tables::new(region, !self.is_attached)),
            Event::Asked(request) => self.accounting.tables.iter_mut().for_each(|tables| tables.shared.answer(request)),
            Event::ModuleRefused { module, .. } => self.add_file(module),
            Event::ModuleLoaded { space: id, module } => {
                self.module_loaded(id, module, out);
                self.publish_modules(id, spaces);
            }
            Event::ModuleUnloaded { space: id, module } => {
                self.catch_up(&[]);
                if self
                    .spaces
                    .get(&id)
                    .and_then(|it| it.interpreter.as_ref())
                    .is_some_and(|it| it.extent == module.extent)
                {
                    self.set_interpreter(id, None);
                }
                self.spaces.get_mut(&id).into_iter().for_each(Space::forget_addresses);
                self.publish_modules(id, spaces);
            }
            Event::SpaceForked { parent, child } => {
                self.catch_up(&[]);
                self.accounting.ledger.history.start_space();
                let copy = self.spaces.get(&parent).map(|parent| parent.forked(child as u32));
                self.spaces.extend(copy.map(|copy| (child, copy)));
            }
            Event::SpaceEnded(id) => {
                self.spaces.remove(&id).into_iter().for_each(|space| self.accounting.close_space(space, out));
            }
            Event::ThreadStarted(thread) => self.thread_started(thread, out),
            Event::StackKnown { tid, stack } => self.stack_known(tid, stack),
            Event::SignalCaught { tid, .. } => self.signal_caught(tid),
            Event::Look { space, is_asked_for, threads, memory } => self.look(space, threads, memory, is_asked_for),
            Event::ThreadExiting { thread, memory } => self.thread_exiting(thread, memory),
            Event::ThreadEnded { tid, end } => self.thread_ended(tid, end),
            Event::Flush { after_reading_all } => self.flush(after_reading_all),
            _ => {}
        }
    }

    fn drain(&mut self, _: &mut dyn Sink) -> Pace {
        self.catch_up(&[]);
        self.accounting.call_log.iter_mut().for_each(|call_log| call_log.flush());
        Pace::busy_if(self.threads.values().any(|thread| thread.block.backlog() >= ring::SEGMENT))
    }
}
