//! `heap`: every allocation with its stack, summed up by stack as the program runs.

mod addresses;
mod allocators;
mod arenas;
mod checkpoint;
mod events;
mod exec_call;
mod exits;
mod known;
mod leaks;
mod ledger;
mod link_map;
mod measures;
mod programs;
mod python_packages;
mod roots;
mod scan;
mod space;
mod stacks;
mod standing;
mod suppressions;
mod tables;
mod threads;

use std::mem::offset_of;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use abi::heap::State;
use abi::ring;
use engine::clock::Clock;
use engine::session::{Error, Outcome, Run};
use engine::{Block, ChoosesSites, Event, Interest, ModuleFile, Needs, Pace, Planner, Sink, SpaceId, Spaces, Tool};
use model::Frame;
use patch::Analysis;
use rustc_hash::FxHashMap;
use supervise::Pid;
use supervise::arch::{Machine, Native};

use self::allocators::Allocators;
pub use self::allocators::Pool;
use self::checkpoint::Checkpoint;
use self::events::Thread;
use self::ledger::Ledger;
pub use self::measures::measures;
use self::programs::Programs;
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
                stacks: Stacks::new(suppressions.clone()),
                ledger: Ledger::new(sample),
                programs: Programs::new(choice),
                suppressions,
                call_log,
            },
            debug_folders,
            is_attached: run.is_attached(),
            threads: FxHashMap::default(),
            ended: Vec::new(),
            spaces: FxHashMap::default(),
            random: Native::ticks(),
            checkpoint: Checkpoint::new(),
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
    ledger: Ledger,
    programs: Programs,
    suppressions: Suppressions,
    call_log: Option<Box<dyn CallLog>>,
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
    random: u64,
    checkpoint: Checkpoint,
    /// No thread has run since the last checkpoint.
    is_written: bool,
}

/// A word of a thread's `State`.
fn field(block: &Block, offset: usize) -> &AtomicU64 {
    &block.area()[offset / 8]
}

impl Heap {
    fn tell_threads(&self, space: SpaceId, offset: usize, value: u64) {
        let threads = self.threads.values().filter(|thread| thread.space == space);
        threads.for_each(|thread| field(&thread.block, offset).store(value, SeqCst));
    }

    fn publish_modules(&mut self, id: SpaceId, spaces: &Spaces) {
        let Some((space, tables)) = self.spaces.get_mut(&id).zip(self.accounting.tables.as_mut()) else { return };
        space.modules = spaces.modules(id);
        let list = tables.list(&space.modules);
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
            ..Needs::default()
        }
    }

    fn interest(&mut self, module: &ModuleFile) -> Interest {
        Interest::asked_for_if(self.accounting.allocators.are_in(module))
    }

    fn choose(
        &mut self,
        module: &Arc<ModuleFile>,
        analysis: &Analysis<'_>,
        planner: &mut Planner<'_>,
        out: &mut dyn Sink,
    ) {
        self.add_file(module);
        self.accounting.allocators.place_sites(module, analysis, planner, out);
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
                if let Some(space) = self.spaces.get_mut(&id) {
                    space.has_had_allocator |= self.accounting.allocators.modules.contains_key(&module.file.id);
                    self.accounting.programs.add_module(&space.program, &module.file);
                }
                self.publish_modules(id, spaces);
            }
            Event::ModuleUnloaded { space: id, .. } => {
                self.catch_up(&[]);
                self.spaces.get_mut(&id).into_iter().for_each(Space::forget_addresses);
                self.publish_modules(id, spaces);
            }
            Event::SpaceForked { parent, child } => {
                self.catch_up(&[]);
                let copy = self.spaces.get(&parent).map(|parent| parent.forked(child as u32));
                self.spaces.extend(copy.map(|copy| (child, copy)));
            }
            Event::SpaceEnded(id) => {
                self.spaces
                    .remove(&id)
                    .into_iter()
                    .for_each(|space| self.accounting.close_space(space, self.clock.now_ns(), out));
            }
            Event::ThreadStarted(thread) => self.thread_started(thread, out),
            Event::StackKnown { tid, stack } => self.stack_known(tid, stack),
            Event::SignalCaught { tid, .. } => self.signal_caught(tid),
            Event::LastLook { space, threads, memory } => self.last_look(space, threads, memory),
            Event::ThreadExiting { thread, memory } => self.thread_exiting(thread, memory),
            Event::ThreadEnded { tid, end } => self.thread_ended(tid, end),
            Event::Flush { .. } => {
                self.accounting.call_log.iter_mut().for_each(|call_log| call_log.flush());
                if !self.is_written && (self.threads.is_empty() || self.checkpoint.is_due(self.clock.now_ns())) {
                    self.checkpoint.write(&mut self.accounting, &self.recorder, &self.clock);
                    self.is_written = self.threads.is_empty();
                }
            }
            _ => {}
        }
    }

    fn drain(&mut self, _: &mut dyn Sink) -> Pace {
        self.catch_up(&[]);
        self.accounting.call_log.iter_mut().for_each(|call_log| call_log.flush());
        Pace::busy_if(self.threads.values().any(|thread| thread.block.backlog() >= ring::SEGMENT))
    }
}
