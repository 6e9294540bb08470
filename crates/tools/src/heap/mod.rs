//! `heap`: every allocation with its stack, summed up by stack as the program runs.

mod addresses;
mod allocators;
mod arch;
mod arenas;
mod checkpoint;
mod cpp_names;
mod events;
mod exec_call;
mod exits;
mod known;
mod leaks;
mod ledger;
mod link_map;
mod programs;
mod python_packages;
mod roots;
mod scan;
mod space;
mod stacks;
mod standing;
mod suppressions;
mod tables;

use std::io;
use std::mem::offset_of;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use abi::heap::{State, next_gap};
use abi::layout::PAGE;
use abi::{ring, unwind};
use engine::session::{self, Error, Log, Outcome, Run};
use engine::{Block, Destination, Loaded, ModuleFile, Needs, NewThread, Planner, Region, SpaceId, ThreadEnd, Tool};
use model::TargetAddress;
use patch::Analysis;
use recording::heap::Frame;
use rustc_hash::FxHashMap;
use supervise::arch::Registers;
use supervise::{Memory, Pid, Tracee};

use self::allocators::Allocators;
pub use self::allocators::Pool;
use self::checkpoint::Checkpoint;
use self::events::Thread;
use self::ledger::Ledger;
use self::programs::Programs;
use self::space::Space;
use self::stacks::Stacks;
pub use self::standing::Choice;
pub use self::suppressions::Suppressions;
use self::tables::Tables;

/// Under a limit on address space, a thread has room for a stack of this many frames.
const FEW_FRAMES: usize = 1 << 12;
/// A thread that is inside a routine when informer lets go may still finish a call, with this many events.
const LATE_EVENTS: u64 = 4;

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
    let heap = || {
        let Options { sample, pools, suppressions, choice, call_log, debug_folders } = options;
        let allocators = Allocators::new(&pools[..pools.len().min(Pool::MOST)], call_log.is_some(), sample.is_none());
        Some(Heap {
            books: Books {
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
            threads: FxHashMap::default(),
            spaces: FxHashMap::default(),
            random: supervise::arch::ticks(),
            checkpoint: Checkpoint::new(),
            is_written: false,
        })
    };
    let missing = |heap: Option<Heap>| {
        let names = heap.iter().flat_map(|heap| heap.books.allocators.missing_pool_functions());
        names.map(|name| format!("--pool: no module has a function {name}. It may be inlined or stripped.")).collect()
    };
    let (mut outcome, notices): (_, Vec<_>) =
        session::run(run, Some((recording::Tool::Heap, destination)), heap, missing)?;
    outcome.notices.extend(notices);
    Ok(outcome)
}

/// What the events of every space go into.
struct Books {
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

pub(crate) struct Heap {
    books: Books,
    debug_folders: Vec<PathBuf>,
    threads: FxHashMap<Pid, Thread>,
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

    fn publish_modules(&mut self, id: SpaceId) {
        let Some((space, tables)) = self.spaces.get_mut(&id).zip(self.books.tables.as_mut()) else { return };
        let list = tables.list(&space.modules);
        space.module_list = list;
        self.tell_threads(id, offset_of!(State, settings.modules), list);
    }

    fn add_file(&mut self, module: &ModuleFile, analysis: Option<&Analysis<'_>>, log: &mut Log) {
        log.record(recording::Record::Module(module.record()));
        self.books.programs.add_file(&module.elf.path);
        self.books.tables.iter_mut().for_each(|tables| tables.add(module, analysis));
    }
}

impl Tool for Heap {
    fn needs(&self) -> Needs {
        Needs {
            region_size: engine::budget::shareable(tables::REGION_SIZE),
            area_size: size_of::<State>(),
            small_area_size: Some(offset_of!(State, stack.frames) + FEW_FRAMES * size_of::<unwind::Frame>()),
            debug_folders: self.debug_folders.clone(),
            last_look: self.books.sample.is_none(),
            ..Needs::default()
        }
    }

    fn begin(&mut self, region: Region) {
        self.books.tables = Some(Tables::new(region));
    }

    fn wants_symbols(&self, _: &binary::Elf) -> bool {
        true
    }

    fn wants_sites(&mut self, module: &ModuleFile) -> bool {
        self.books.allocators.are_in(module)
    }

    fn instrument(
        &mut self,
        module: &Arc<ModuleFile>,
        analysis: &Analysis<'_>,
        planner: &mut Planner<'_>,
        log: &mut Log,
    ) {
        self.add_file(module, Some(analysis), log);
        self.books.allocators.place_sites(module, analysis, planner, log);
    }

    fn refused(&mut self, module: &Arc<ModuleFile>, _: &str, log: &mut Log) {
        self.add_file(module, None, log);
    }

    fn module_loaded(&mut self, loaded: &Loaded<'_>, _: &mut Log) -> io::Result<()> {
        if let Some(space) = self.spaces.get_mut(&loaded.space) {
            space.modules.push((loaded.module.clone(), loaded.bias));
            space.has_had_allocator |= self.books.allocators.modules.contains_key(&loaded.module.id);
            self.books.programs.add_module(&space.program, loaded.module);
        }
        self.publish_modules(loaded.space);
        Ok(())
    }

    fn module_unloaded(&mut self, id: SpaceId, module: &ModuleFile, bias: u64, log: &mut Log) {
        self.catch_up(&[], log);
        self.spaces.get_mut(&id).into_iter().for_each(|space| space.unload(module, bias));
        self.publish_modules(id);
    }

    fn space_forked(&mut self, parent: SpaceId, child: SpaceId, log: &mut Log) {
        self.catch_up(&[], log);
        let copy = self.spaces.get(&parent).map(|parent| parent.forked(child as u32));
        self.spaces.extend(copy.map(|copy| (child, copy)));
    }

    fn space_ended(&mut self, id: SpaceId, log: &mut Log) {
        self.spaces.remove(&id).into_iter().for_each(|space| self.books.close_space(space, log));
    }

    fn thread_started(&mut self, thread: NewThread, log: &mut Log) {
        let NewThread { tracee, space: id, block, parent, is_midway, program } = thread;
        let space = self.spaces.entry(id).or_insert_with(|| {
            // The link is gone if the process has just been killed.
            let executable = tracee.executable().unwrap_or_else(|_| (*program).into());
            Space::new(id as u32, self.books.programs.add_file(supervise::without_deleted(&executable)))
        });
        if is_midway {
            space.is_midway = true;
            log.notice(
                "Blocks from before the attach are left out. Leaked means allocated since, and not freed by the end."
                    .into(),
            );
        }
        if space.running == 0 {
            space.pid = tracee.pid;
        }
        space.running += 1;
        let frames = (size_of_val(block.area()) - offset_of!(State, stack.frames)) / size_of::<unwind::Frame>();
        let (sample, top) = (self.books.sample.unwrap_or(0), offset_of!(State, settings.stack_top));
        // A forked child goes on with its parent's stack.
        let parent = parent.filter(|_| tracee.is_leader()).and_then(|parent| self.threads.get(&parent));
        for (offset, value) in [
            (offset_of!(State, settings.modules), space.module_list),
            (offset_of!(State, settings.is_threaded), (space.running > 1).into()),
            (offset_of!(State, settings.sample), sample),
            (offset_of!(State, settings.logs), self.books.call_log.is_some().into()),
            (offset_of!(State, calls.gap), next_gap(&mut self.random, sample)),
            (offset_of!(State, calls.random), self.random.rotate_left(29)),
            (offset_of!(State, stack.capacity), frames.min(unwind::MOST_FRAMES) as u64),
            (top, parent.map_or(0, |parent| field(&parent.block, top).load(SeqCst))),
        ] {
            field(&block, offset).store(value, SeqCst);
        }
        if space.running == 2 {
            self.tell_threads(id, offset_of!(State, settings.is_threaded), 1);
        }
        self.threads.insert(tracee.tid, Thread::new(tracee.tid, id, block));
        self.is_written = false;
    }

    fn stack_known(&mut self, tid: Pid, stack: TargetAddress, _: &mut Log) {
        if let Some(thread) = self.threads.get(&tid) {
            let top = field(&thread.block, offset_of!(State, settings.stack_top));
            // A forked child has its top already.
            _ = top.compare_exchange(0, stack.0.next_multiple_of(PAGE as u64), SeqCst, SeqCst);
        }
    }

    fn signal_caught(&mut self, tid: Pid, _: i32, _: &mut Log) {
        if let Some(thread) = self.threads.get(&tid).filter(|thread| thread.is_in_allocator()) {
            field(&thread.block, offset_of!(State, calls.is_signalled)).store(1, SeqCst);
        }
    }

    fn last_look(&mut self, id: SpaceId, stopped: &[(Tracee, Registers)], memory: &Memory, log: &mut Log) {
        self.catch_up(&stopped.iter().map(|(tracee, _)| tracee.tid).collect::<Vec<_>>(), log);
        let Some((space, &(first, _))) = self.spaces.get_mut(&id).zip(stopped.first()) else { return };
        let mut roots = space.roots.clone();
        for (tracee, registers) in stopped {
            if let Some(thread) = self.threads.get_mut(&tracee.tid) {
                thread.add_roots(*tracee, registers, &space.modules, memory, &mut roots);
                thread.events_since_look = 0;
            }
        }
        self.books.look(space, &roots, first, memory);
    }

    fn thread_exiting(&mut self, tracee: Tracee, memory: &Memory, log: &mut Log) {
        self.catch_up(&[tracee.tid], log);
        let Some(thread) = self.threads.get_mut(&tracee.tid).filter(|thread| !thread.is_exiting) else { return };
        let Some(space) = self.spaces.get_mut(&thread.space) else { return };
        thread.is_exiting = true;
        space.running -= 1;
        // A child of `vfork` that ends leaves nothing alive on its parent's stack. Without a thread's registers, its
        // whole stack counts.
        if let Some(registers) = tracee.registers().ok().filter(|_| tracee.pid == space.pid || space.running == 0) {
            thread.add_roots(tracee, &registers, &space.modules, memory, &mut space.roots);
        }
        if space.running == 0 {
            let roots = std::mem::take(&mut space.roots);
            self.books.look(space, &roots, tracee, memory);
            space.is_look_last = true;
        }
    }

    fn thread_ended(&mut self, tid: Pid, end: ThreadEnd, log: &mut Log) {
        self.catch_up(&[tid], log);
        let Some(thread) = self.threads.remove(&tid).filter(|thread| !thread.is_exiting) else { return };
        let Some(space) = self.spaces.get_mut(&thread.space) else { return };
        space.running -= 1;
        // An exec may fail, and the program go on. A child of `vfork` takes no look at all.
        space.is_look_last = match end {
            ThreadEnd::Executed => space.running == 0 && thread.events_since_look == 0,
            ThreadEnd::LetGo => thread.events_since_look <= LATE_EVENTS,
            ThreadEnd::Died(_) => false,
        };
    }

    fn drain(&mut self, log: &mut Log) -> bool {
        self.catch_up(&[], log);
        self.books.call_log.iter_mut().for_each(|call_log| call_log.flush());
        self.threads.values().any(|thread| thread.block.backlog() >= ring::SEGMENT)
    }

    fn flush(&mut self, log: &mut Log) {
        self.books.call_log.iter_mut().for_each(|call_log| call_log.flush());
        if !self.is_written && (self.threads.is_empty() || self.checkpoint.is_due(log.clock.now_ns())) {
            self.checkpoint.write(&mut self.books, log);
            self.is_written = self.threads.is_empty();
        }
    }
}
