//! `heap`: every allocation with its stack, summed up by stack as the program runs.

mod addresses;
mod allocators;
mod events;
mod ledger;
mod scan;
mod space;
mod stacks;
mod suppressions;
mod tables;

use std::io;
use std::mem::offset_of;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use patch::Analysis;
use recording::heap::{Frame, Record, Stack};
use runtime::heap::{State, next_gap};
use runtime::layout::PAGE;
use runtime::ring;
use rustc_hash::FxHashMap;
use supervise::{Memory, Pid, TargetAddress, Tracee};

use self::allocators::Allocators;
pub use self::allocators::Pool;
use self::events::Thread;
use self::ledger::Ledger;
use self::scan::Fate;
use self::space::{ALLOCATOR, Space};
use self::stacks::{StackId, Stacks};
pub use self::suppressions::Suppressions;
use self::tables::Tables;
use crate::Destination;
use crate::engine::{Block, Loaded, ModuleFile, Needs, NewThread, Planner, Region, SpaceId, ThreadEnd, Tool};
use crate::session::{self, Error, Log, Outcome, Run};

/// The figures so far are written after this long, and again whenever the run has doubled in length.
const FIRST_CHECKPOINT_NS: u64 = 2_000_000_000;
const ITEMS_A_RECORD: usize = 256;
/// Allocators also map memory as they start, outside any call. These are their libraries, and their own functions.
const ALLOCATOR_LIBRARIES: [&str; 3] = ["libjemalloc", "libmimalloc", "libtcmalloc"];
const ALLOCATOR_INTERNALS: [&str; 8] =
    ["je_", "_rjem_", "os_pages_map", "mi_unix_mmap", "_mi_", "unix_mmap", "tcmalloc::", "MmapSysAllocator::"];

#[derive(Default)]
pub struct Options {
    /// The mean bytes between recorded allocations. With none, all are recorded.
    pub sample: Option<u64>,
    /// At most `Pool::MOST`.
    pub pools: Vec<Pool>,
    pub suppressions: Suppressions,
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
        let Options { sample, pools, suppressions, call_log, debug_folders } = options;
        let allocators = Allocators::new(&pools[..pools.len().min(Pool::MOST)], call_log.is_some());
        Some(Heap {
            books: Books {
                sample,
                allocators,
                tables: None,
                stacks: Stacks::new(),
                ledger: Ledger::new(sample),
                call_log,
                has_gaps: false,
            },
            suppressions,
            suppressed: vec![false],
            debug_folders,
            threads: FxHashMap::default(),
            spaces: FxHashMap::default(),
            random: supervise::arch::ticks(),
            written: Written { places: 0, stacks: 1, next_ns: FIRST_CHECKPOINT_NS, is_final: false },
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
    call_log: Option<Box<dyn CallLog>>,
    /// Some thread has dropped events.
    has_gaps: bool,
}

/// How much is in the recording.
struct Written {
    places: usize,
    stacks: usize,
    next_ns: u64,
    /// No thread has run since.
    is_final: bool,
}

pub(crate) struct Heap {
    books: Books,
    suppressions: Suppressions,
    /// By stack, as far as that has been asked.
    suppressed: Vec<bool>,
    debug_folders: Vec<PathBuf>,
    threads: FxHashMap<Pid, Thread>,
    spaces: FxHashMap<SpaceId, Space>,
    random: u64,
    written: Written,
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

    fn publish_modules(&mut self, id: SpaceId, log: &mut Log) {
        let Some((space, tables)) = self.spaces.get_mut(&id).zip(self.books.tables.as_mut()) else { return };
        let list = tables.list(&space.modules);
        space.module_list = list;
        if tables.is_full {
            log.notice(
                "There is no room for more unwind tables, so stacks through later modules are cut short.".into(),
            );
        }
        self.tell_threads(id, offset_of!(State, settings.modules), list);
    }

    fn scan(&mut self, id: SpaceId, thread: Tracee, memory: &Memory) {
        let Some(space) = self.spaces.get_mut(&id) else { return };
        disown_allocator_mappings(space, &mut self.books.stacks);
        // An unseen block may hold the only pointer to one that was seen.
        let is_in_part = self.books.sample.is_some() || space.has_unseen_blocks;
        if is_in_part || space.blocks.values().all(|block| block.owner != space.number) {
            return;
        }
        if !self.suppressions.is_empty() {
            let covered: Vec<_> =
                self.books.stacks.places().iter().map(|place| self.suppressions.cover(place)).collect();
            for &Stack(caller, place) in &self.books.stacks.list[self.suppressed.len()..] {
                self.suppressed.push(self.suppressed[caller as usize] || covered[place as usize]);
            }
        }
        let allocators =
            space.modules.iter().filter(|(module, _)| self.books.allocators.modules.contains_key(&module.id));
        let with_arenas =
            allocators.filter(|(module, _)| module.symbol("__libc_mallopt").or(module.symbol("mallopt")).is_some());
        let data: Vec<_> = with_arenas
            .map(|(module, bias)| (module.elf.extent().start + *bias).0..(module.elf.extent().end + *bias).0)
            .collect();
        let is_suppressed = |stack: StackId| self.suppressed.get(stack as usize) == Some(&true);
        space.unreachable = scan::unreachable(space, thread, memory, &data, is_suppressed).ok();
    }

    fn write_figures(&mut self, log: &mut Log) {
        fn write<T: Clone>(log: &mut Log, items: &[T], record: fn(Vec<T>) -> Record) -> usize {
            items.chunks(ITEMS_A_RECORD).for_each(|items| log.record(recording::Record::Heap(record(items.to_vec()))));
            items.len()
        }
        let Books { stacks, ledger, allocators, .. } = &mut self.books;
        self.written.places += write(log, &stacks.places()[self.written.places..], Record::Places);
        self.written.stacks += write(log, &stacks.list[self.written.stacks..], Record::Stacks);
        write(log, &ledger.figures().collect::<Vec<_>>(), Record::Figures);
        let mut paths: Vec<_> = allocators.modules.values().cloned().collect();
        paths.sort();
        log.record(recording::Record::Heap(Record::Summary(ledger.summary(paths))));
    }
}

fn disown_allocator_mappings(space: &mut Space, stacks: &mut Stacks) {
    for mapping in space.mappings.values_mut().filter(|mapping| mapping.owner != ALLOCATOR) {
        let Stack(_, place) = stacks.list[mapping.stack as usize];
        let place = &stacks.places()[place as usize];
        let file = place.module.as_deref().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        let is_internal = |frame: &Frame| ALLOCATOR_INTERNALS.iter().any(|start| frame.name.starts_with(start));
        if ALLOCATOR_LIBRARIES.iter().any(|start| file.starts_with(start)) || place.frames.iter().any(is_internal) {
            mapping.owner = ALLOCATOR;
        }
    }
}

impl Tool for Heap {
    fn needs(&self) -> Needs {
        let debug_folders = self.debug_folders.clone();
        Needs { region_size: tables::REGION_SIZE, area_size: size_of::<State>(), debug_folders, ..Needs::default() }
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
        log.record(recording::Record::Module(module.record()));
        self.books.allocators.place_sites(module, analysis, planner, log);
        self.books.tables.iter_mut().for_each(|tables| tables.add(module, Some(analysis)));
    }

    fn refused(&mut self, module: &Arc<ModuleFile>, _: &str, log: &mut Log) {
        log.record(recording::Record::Module(module.record()));
        self.books.tables.iter_mut().for_each(|tables| tables.add(module, None));
    }

    fn module_loaded(&mut self, loaded: &Loaded<'_>, log: &mut Log) -> io::Result<()> {
        if let Some(space) = self.spaces.get_mut(&loaded.space) {
            space.modules.push((loaded.module.clone(), loaded.bias));
            space.has_had_allocator |= self.books.allocators.modules.contains_key(&loaded.module.id);
        }
        self.publish_modules(loaded.space, log);
        Ok(())
    }

    fn module_unloaded(&mut self, id: SpaceId, module: &ModuleFile, bias: u64, log: &mut Log) {
        self.catch_up(None, log);
        self.spaces.get_mut(&id).into_iter().for_each(|space| space.unload(module, bias));
        self.publish_modules(id, log);
    }

    fn space_forked(&mut self, parent: SpaceId, child: SpaceId, log: &mut Log) {
        self.catch_up(None, log);
        let copy = self.spaces.get(&parent).map(|parent| parent.forked(child as u32));
        self.spaces.extend(copy.map(|copy| (child, copy)));
    }

    fn space_ended(&mut self, id: SpaceId, log: &mut Log) {
        let Some(mut space) = self.spaces.remove(&id) else { return };
        if !space.has_had_allocator {
            log.notice(format!(
                "No allocator was found in {}, so its heap is not measured.\n  \
                 If it is static and stripped, keep its symbols. If it has its own allocator, name that with --pool.",
                space.program
            ));
        }
        disown_allocator_mappings(&mut space, &mut self.books.stacks);
        self.books.ledger.advance_to(log.clock.now_ns());
        for (&key, block) in space.blocks.iter().filter(|(_, block)| block.owner == space.number) {
            let fate = space.unreachable.as_ref().map(|found| found.get(&key).copied().unwrap_or(Fate::Reachable));
            self.books.ledger.leaked(block.stack, block.size, fate.unwrap_or(Fate::Unscanned));
            self.books.count_sample(key, -1);
        }
        let mappings = space.mappings.values().filter(|mapping| mapping.owner == space.number);
        mappings.for_each(|mapping| self.books.ledger.left_mapped(mapping.stack, mapping.size));
    }

    fn thread_started(&mut self, thread: NewThread, log: &mut Log) {
        let NewThread { tracee, space: id, block, parent, is_midway, program } = thread;
        let space = self.spaces.entry(id).or_insert_with(|| Space::new(id as u32));
        if is_midway {
            space.has_unseen_blocks = true;
            log.notice(
                "Blocks from before the attach are left out. Leaked means allocated since, and not freed by the end."
                    .into(),
            );
        }
        (space.program, space.running) = (program, space.running + 1);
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
            (top, parent.map_or(0, |parent| field(&parent.block, top).load(SeqCst))),
        ] {
            field(&block, offset).store(value, SeqCst);
        }
        if space.running == 2 {
            self.tell_threads(id, offset_of!(State, settings.is_threaded), 1);
        }
        self.threads.insert(tracee.tid, Thread::new(tracee.tid, id, block));
        self.written.is_final = false;
    }

    fn stack_known(&mut self, tid: Pid, stack: TargetAddress, _: &mut Log) {
        if let Some(thread) = self.threads.get(&tid) {
            let top = field(&thread.block, offset_of!(State, settings.stack_top));
            _ = top.compare_exchange(0, stack.0.next_multiple_of(PAGE as u64), SeqCst, SeqCst);
        }
    }

    fn thread_exiting(&mut self, tracee: Tracee, memory: &Memory, log: &mut Log) {
        self.catch_up(Some(tracee.tid), log);
        let Some(thread) = self.threads.get_mut(&tracee.tid).filter(|thread| !thread.is_exiting) else { return };
        let (id, Some(space)) = (thread.space, self.spaces.get_mut(&thread.space)) else { return };
        thread.is_exiting = true;
        space.roots.add(tracee, thread.exit_stack);
        space.running -= 1;
        if space.running == 0 {
            self.scan(id, tracee, memory);
        }
    }

    fn thread_ended(&mut self, tid: Pid, _: ThreadEnd, log: &mut Log) {
        self.catch_up(Some(tid), log);
        let thread = self.threads.remove(&tid).filter(|thread| !thread.is_exiting);
        thread.and_then(|thread| self.spaces.get_mut(&thread.space)).into_iter().for_each(|space| space.running -= 1);
    }

    fn drain(&mut self, log: &mut Log) -> bool {
        self.catch_up(None, log);
        self.books.call_log.iter_mut().for_each(|call_log| call_log.flush());
        self.threads.values().any(|thread| thread.block.backlog() >= ring::SEGMENT)
    }

    fn flush(&mut self, log: &mut Log) {
        self.books.call_log.iter_mut().for_each(|call_log| call_log.flush());
        let now_ns = log.clock.now_ns();
        if !self.written.is_final && (self.threads.is_empty() || now_ns >= self.written.next_ns) {
            self.write_figures(log);
            (self.written.next_ns, self.written.is_final) =
                (FIRST_CHECKPOINT_NS.max(2 * now_ns), self.threads.is_empty());
        }
    }
}
