//! `count`: how often each function is called.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use abi::entry_points::EntryPoint;
use abi::ring::{self, kind};
use engine::session::{Error, Outcome, Run};
use engine::{Block, ChoosesSites, Event, Interest, ModuleFile, Needs, Pace, Planner, Sink, Site, Spaces, Tool};
use model::{Frame, Gap, GapKind, ModuleAddress, Place};
use patch::Analysis;
use recording::filter::Pattern;
use recording::{Adds, Measure, Measures, Record, Stack, Unit};
use supervise::Pid;
use text::os_text;
use tools::recorder::{self, Destination, Recorder};

pub fn record(run: &Run, destination: Destination, pattern: Pattern) -> Result<Outcome, Error> {
    let calls = Measure { adds: Adds::Own, ..Measure::new("calls", "calls", "calls", Unit::Count) };
    let measures = Measures::of_stacks([calls]);
    let make = |recorder, _| Count { pattern, recorder, calls: Vec::new(), blocks: HashMap::new() };
    recorder::record(run, destination, "count", measures, make, drop).map(|(outcome, ())| outcome)
}

struct Count {
    pattern: Pattern,
    recorder: Recorder,
    /// By the function's number, which is also that of its place. Its stack has the next number.
    calls: Vec<u64>,
    blocks: HashMap<Pid, Rc<Block>>,
}

impl Count {
    fn matches<'a>(&'a self, module: &'a ModuleFile) -> impl Iterator<Item = (ModuleAddress, String)> {
        let entries = module.functions().list.iter().filter(|it| !it.is_part).map(|function| function.range.start);
        entries.map(|entry| (entry, module.function_name(entry))).filter(|it| self.pattern.matches_function(&it.1))
    }

    fn write_counts(&self) {
        let weights = (1..).zip(&self.calls).filter(|(_, calls)| **calls > 0);
        self.recorder.record(Record::Weights(weights.map(|(stack, &calls)| (stack, vec![calls])).collect()));
    }
}

/// Reads up to the end of a segment of the ring, and says whether there was anything.
fn read(block: &Block, calls: &mut [u64]) -> bool {
    let units = block.unread();
    for unit in units.iter().map(ring::Unit::from_bytes) {
        // The target can write anything into its ring, so no number from it is trusted.
        if let Some(count) = unit.kind().checked_sub(kind::FIRST_TOOL_KIND).and_then(|it| calls.get_mut(it as usize)) {
            *count += 1;
        }
    }
    block.consume(units.len());
    !units.is_empty()
}

impl ChoosesSites for Count {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn interest(&mut self, module: &ModuleFile) -> Interest {
        Interest::asked_for_if(self.matches(module).next().is_some())
    }

    fn choose(&mut self, module: &Arc<ModuleFile>, _: &Analysis<'_>, planner: &mut Planner<'_>, out: &mut dyn Sink) {
        let (functions, path): (Vec<_>, _) = (self.matches(module).collect(), os_text(&module.elf.path));
        let kinds = kind::FIRST_TOOL_KIND + self.calls.len() as u32..;
        let sites =
            functions.iter().zip(kinds).map(|((entry, _), kind)| Site::at_entry(*entry, EntryPoint::Event, kind));
        for ((entry, name), outcome) in functions.iter().zip(planner.place(&sites.collect::<Vec<_>>())) {
            if let Err(skip) = outcome {
                let gap = Gap::new(GapKind::Function, format!("{name} is not counted: {skip}."));
                out.gap(gap.in_module(&path).in_function(name));
            }
            let frames = vec![Frame { name: name.clone(), ..Frame::default() }];
            self.recorder.record(Record::Places(vec![Place { module: Some(path.clone()), address: entry.0, frames }]));
            self.recorder.record(Record::Stacks(vec![Stack(0, self.calls.len() as u32)]));
            self.calls.push(0);
        }
    }
}

impl Tool for Count {
    fn sites(&mut self) -> Option<&mut dyn ChoosesSites> {
        Some(self)
    }

    fn on(&mut self, event: Event<'_>, _: &Spaces, _: &mut dyn Sink) {
        match event {
            Event::ThreadStarted(thread) => _ = self.blocks.insert(thread.tracee.tid, thread.block),
            Event::ThreadEnded { tid, .. } => {
                if let Some(block) = self.blocks.remove(&tid) {
                    while read(&block, &mut self.calls) {}
                }
            }
            Event::Flush { .. } | Event::SpaceEnded(_) => self.write_counts(),
            _ => {}
        }
    }

    fn drain(&mut self, _: &mut dyn Sink) -> Pace {
        Pace::busy_if(self.blocks.values().filter(|block| read(block, &mut self.calls)).count() > 0)
    }
}
