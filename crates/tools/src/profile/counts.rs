//! Counts calls exactly, with a site at each function's entry that adds to a counter in its thread's block.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use abi::entry_points::EntryPoint;
use abi::layout::TOOL_AREA;
use binary::Elf;
use engine::{Block, ChoosesSites, Event, Interest, ModuleFile, Needs, Planner, Sink, Site};
use model::{Gap, GapKind, ModuleAddress};
use patch::Analysis;
use recording::{Module, Shortfall};
use rustc_hash::FxHashMap;
use supervise::Pid;
use text::{Wildcard, os_text};

use super::places::Places;
use crate::recorder::Recorder;
use crate::traced_modules::TracedModules;

/// Each thread has room for so many counters. Only the pages that it uses take memory.
const MOST_FUNCTIONS: usize = 1 << 20;
/// The pause after the counters of running threads were read, in units of the time that it took.
const PAUSE: u32 = 200;

struct Function {
    module: Arc<ModuleFile>,
    entry: ModuleAddress,
    /// By the threads that have ended.
    calls: u64,
    /// Its stack in the recording, and the count that was last written.
    written: Option<(u32, u64)>,
}

pub(super) struct Counts {
    modules: TracedModules,
    debug_folders: Vec<PathBuf>,
    recorder: Recorder,
    /// By the places of their counters.
    functions: Vec<Function>,
    blocks: FxHashMap<Pid, Rc<Block>>,
    next_reading: Instant,
}

impl Counts {
    pub fn new(modules: Vec<Wildcard>, debug_folders: Vec<PathBuf>, recorder: Recorder) -> Self {
        let (modules, (functions, blocks)) = (TracedModules::new(modules), Default::default());
        Self { modules, debug_folders, recorder, functions, blocks, next_reading: Instant::now() }
    }

    pub fn misses(&self) -> impl Iterator<Item = String> {
        self.modules.misses()
    }

    pub fn on(&mut self, event: &Event<'_>) {
        match event {
            Event::ThreadStarted(thread) => _ = self.blocks.insert(thread.tracee.tid, thread.block.clone()),
            Event::ThreadEnded { tid, .. } => {
                for block in self.blocks.remove(tid).iter() {
                    block.for_each_used_word(self.functions.len(), |place, calls| {
                        self.functions[place].calls = self.functions[place].calls.saturating_add(calls);
                    });
                }
            }
            Event::ModuleRefused { module, .. } => _ = self.modules.note(&module.elf),
            _ => {}
        }
    }

    /// The stack of each function whose count has changed, with that count. Unless `is_last`, it may leave them for later.
    pub fn take_changed(&mut self, places: &mut Places, is_last: bool) -> Vec<(u32, u64)> {
        let start = Instant::now();
        if !is_last && start < self.next_reading {
            return Vec::new();
        }
        let mut counts: Vec<_> = self.functions.iter().map(|function| function.calls).collect();
        for block in self.blocks.values() {
            block.for_each_used_word(counts.len(), |place, calls| counts[place] = counts[place].saturating_add(calls));
        }
        let changed =
            self.functions.iter_mut().zip(counts).filter(|(it, calls)| it.written.map_or(0, |it| it.1) != *calls);
        let changed = changed.map(|(Function { module, entry, written, .. }, calls)| {
            let stack = written.map_or_else(|| places.of_function(module.clone(), *entry), |(stack, _)| stack);
            *written.insert((stack, calls))
        });
        let changed = changed.collect();
        self.next_reading = start + PAUSE * start.elapsed();
        changed
    }
}

impl ChoosesSites for Counts {
    fn needs(&self) -> Needs {
        Needs { area_size: 8 * MOST_FUNCTIONS, debug_folders: self.debug_folders.clone(), ..Needs::default() }
    }

    fn wants_symbols(&self, elf: &Elf) -> bool {
        self.modules.has(elf)
    }

    fn interest(&mut self, module: &ModuleFile) -> Interest {
        Interest::asked_for_if(self.modules.has(&module.elf))
    }

    fn choose(
        &mut self,
        module: &Arc<ModuleFile>,
        analysis: &Analysis<'_>,
        planner: &mut Planner<'_>,
        out: &mut dyn Sink,
    ) {
        let (first, entries) = (self.functions.len(), analysis.functions.iter().map(|function| function.entry));
        if !self.modules.note(&module.elf) {
            return;
        } else if first + entries.len() > MOST_FUNCTIONS {
            let reason = "The tree has more than a million functions, so the calls in some modules are not counted.\n  \
                          Choose modules with --module.";
            return out.gap(Gap::new(GapKind::Module, reason).in_module(os_text(&module.elf.path)));
        }
        let sites = entries
            .clone()
            .zip((TOOL_AREA / 8 + first) as u32..)
            .map(|(entry, place)| Site::at_entry(entry, EntryPoint::Count, place));
        let skipped = entries.clone().zip(planner.place(&sites.collect::<Vec<_>>())).filter_map(|(entry, outcome)| {
            Some(Shortfall {
                reason: outcome.err()?.to_string(),
                name: module.function_name(entry),
                is_filtered_out: false,
            })
        });
        self.recorder.module(
            module,
            Module { functions: entries.len() as u64, skipped: skipped.collect(), ..Module::default() },
        );
        self.functions.extend(entries.map(|entry| Function { module: module.clone(), entry, calls: 0, written: None }));
    }
}
