//! Everything in a recording but the events themselves, gathered chunk by chunk.

mod heap;
mod history;
mod implied;
mod joined;
mod samples;
mod stacks;

use std::io::{Read, Seek};

use model::{Crash, Gap, GapKind, Process};
use recording::filter::Pattern;
use recording::values::Signature;
use recording::{
    Chunk, ChunkKind, End, Function, Measure, Measures, Module, Position, Reader, Record, Sampling, Source, Start,
    Thread, Unit,
};
use rustc_hash::FxHashMap;
use text::{FunctionName, escape_message};

pub use self::heap::Heap;
pub use self::history::{History, Point, Sums};
pub(crate) use self::joined::Joined;
pub use self::samples::Samples;
pub use self::stacks::{Line, Stacks};
use crate::error::Error;
use crate::gaps::{self, Bound};
use crate::paths::source_line;

#[derive(Default)]
pub struct Contents {
    pub start: Start,
    has_start: bool,
    pub end: Option<End>,
    /// What kept the file from being read to its end.
    pub flaw: Option<recording::Error>,
    pub modules: Vec<Module>,
    pub functions: Vec<Function>,
    pub threads: Vec<Thread>,
    /// In the order of their starts, once the recording is read.
    pub processes: Vec<Process>,
    pub stacks: Stacks,
    pub sampling: Option<Sampling>,
    pub samples: Samples,
    pub heap: Heap,
    /// In picoseconds.
    pub site_cost: Option<u64>,
    pub switched_off: Vec<recording::SwitchedOff>,
    /// All of them, also those that other records or the state of the file imply, once the recording has ended.
    pub gaps: Vec<Gap>,
    has_implied_gaps: bool,
    /// Of the total of each measure.
    bounds: Vec<Bound>,
    pub crashes: Vec<Crash>,
    pub notices: Vec<String>,
    pub signatures: FxHashMap<u32, Signature>,
    /// The options of the filters that the events have passed.
    pub filters: Vec<String>,
    logs: FxHashMap<u8, String>,
}

impl Contents {
    /// Reads as much of a recording as is sound. It fails only if that is nothing, or for a reason of `on_calls`'s own.
    pub fn read<R: Read>(
        reader: &mut Reader<R>,
        mut on_calls: impl FnMut(&Self, &Chunk, Position) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let mut contents = Self::default();
        let mut read_all = || loop {
            let position = reader.position();
            match reader.next_chunk()? {
                Some(chunk) if chunk.kind == ChunkKind::Records => contents.add_records(&chunk)?,
                Some(chunk) if contents.source() == Source::Calls => on_calls(&contents, &chunk, position)?,
                Some(_) => {}
                None if contents.end.is_none() => return Err(recording::Error::Cut(position.0).into()),
                None => return Ok(()),
            }
        };
        match read_all() {
            Err(Error::Recording(flaw)) if !contents.start.command.is_empty() => contents.flaw = Some(flaw),
            result => result?,
        }
        contents.gaps.splice(..0, contents.flaw.as_ref().map(implied::gap_of_flaw));
        contents.complete();
        Ok(contents)
    }

    /// The records alone, which is quick. A flaw ends them early and is not noted.
    pub fn survey(input: impl Read + Seek) -> Result<Self, Error> {
        let (mut reader, mut contents) = (Reader::new(input)?, Self::default());
        while let Ok(Some(chunk)) = reader.next_records()
            && contents.add_records(&chunk).is_ok()
        {}
        Ok(contents)
    }

    /// For a recording that is still being made. `complete` follows the last chunk.
    pub fn add_records(&mut self, chunk: &Chunk) -> Result<(), recording::Error> {
        for record in chunk.records() {
            let record = record?;
            // Nothing means anything but under the measures of its start.
            if std::mem::replace(&mut self.has_start, true) == matches!(record, Record::Start(_)) {
                return Err(recording::Error::Malformed("its start is not its first record".into()));
            }
            match record {
                Record::Start(start) => self.start = start,
                Record::Module(module) => self.modules.push(module),
                Record::Function(function) => self.functions.push(function),
                Record::Signature(function, signature) => _ = self.signatures.insert(function, signature),
                Record::Log(descriptor, name) => _ = self.logs.insert(descriptor, name),
                Record::Filter(options) => self.filters.extend(options),
                Record::Flaw(flaw) => return Err(flaw.into()),
                Record::Thread(thread) => self.threads.push(thread),
                Record::Process(process) => self.processes.push(process),
                Record::Places(places) => self.stacks.places.extend(places),
                Record::Stacks(stacks) => self.stacks.add(stacks)?,
                Record::Weights(weights) => self.stacks.weigh(weights, self.start.measures.width())?,
                Record::Samples(samples) => {
                    let (threads, width) = (self.threads.len(), self.start.measures.width());
                    samples.iter().try_for_each(|sample| self.samples.add(sample, &mut self.stacks, threads, width))?
                }
                Record::Waits(waits) => self.samples.add_waits(waits, &self.stacks)?,
                Record::Renamed(number, place) => self.stacks.rename(number, place)?,
                Record::ThreadName(thread, name) => _ = self.samples.thread_names.insert(thread, name),
                Record::Sampled(sampling) => self.sampling = Some(sampling),
                Record::SiteCost(cost) => self.site_cost = Some(cost),
                Record::Heap(record) => self.heap.add(record, &self.stacks)?,
                Record::SwitchedOff(record) if self.switched_off.iter().any(|it| it.function == record.function) => {}
                Record::SwitchedOff(record) => self.switched_off.push(record),
                Record::Crash(crash) => self.crashes.push(crash),
                Record::Gap(gap) => self.gaps.push(gap),
                Record::Notice(notice) => self.notices.push(notice),
                Record::End(end) => {
                    self.end = Some(end);
                    self.add_implied_gaps();
                }
            }
        }
        Ok(())
    }

    pub fn complete(&mut self) {
        self.processes.sort_by_key(|process| process.number);
        self.stacks.tell_overloads_apart();
        self.weigh_growth();
        self.add_implied_gaps();
        // Calls of a function without a site count for its caller, and a function without one is no row of a table.
        let lowering = self.gaps.iter().filter(|gap| self.source() != Source::Calls || gap.hides_part_of_run());
        self.bounds = self.start.measures.list.iter().map(|measure| Bound::of(measure, lowering.clone())).collect();
    }

    /// The exits of a heap's history that do not count, since the run has ended with them.
    pub(crate) fn last_exits(&self) -> impl Iterator<Item = (u64, u32, i64)> {
        self.heap.history.last_exits().filter(|_| self.end.is_some())
    }

    /// Works out the weights of a heap's growth from its steps so far.
    pub fn weigh_growth(&mut self) {
        let (measures, history) = (&self.start.measures, &self.heap.history);
        let places = [Measures::GAINED_KEY, Measures::SHRUNK_KEY].map(|key| measures.keys().position(|it| it == key));
        let [Some(gained), Some(shrunk)] = places else { return };
        let mut growth: FxHashMap<_, _> = history.sums.iter().map(|(&stack, sums)| (stack, sums.growth)).collect();
        self.last_exits()
            .for_each(|(_, stack, bytes)| _ = growth.entry(stack).and_modify(|it| *it = it.saturating_add(bytes)));
        for (stack, growth) in growth {
            let weights = self.stacks.weights_mut(stack, measures.width());
            (weights[gained], weights[shrunk]) = (growth.max(0) as u64, growth.min(0).unsigned_abs());
        }
    }

    fn add_implied_gaps(&mut self) {
        if !std::mem::replace(&mut self.has_implied_gaps, true) {
            self.gaps.extend(self.implied_gaps());
        }
    }

    pub fn source(&self) -> Source {
        self.start.measures.source
    }

    /// Whether its weights come from samples of time, each with its thread and its moment.
    pub fn has_samples(&self) -> bool {
        self.source() == Source::Stacks && self.sampling.is_some_and(|sampling| sampling.unit == Unit::Nanoseconds)
    }

    /// What a thread calls itself, or else its program's name.
    pub fn thread_name(&self, number: u32) -> &str {
        let program = || self.threads.get(number as usize).map(|thread| &thread.program);
        self.samples.thread_names.get(&number).or_else(program).map_or("", String::as_str)
    }

    /// Whether the recording covers the whole run. One that is still being made does not.
    pub fn is_complete(&self) -> bool {
        let is_exact = self.bounds.iter().all(|&bound| bound == Bound::Exact);
        self.end.is_some() && is_exact && !self.gaps.iter().any(Gap::hides_part_of_run)
    }

    /// A cut recording is not that.
    pub fn is_damaged(&self) -> bool {
        self.flaw.as_ref().is_some_and(|flaw| !matches!(flaw, recording::Error::Cut(_) | recording::Error::Unfinished))
    }

    pub fn is_unfinished(&self) -> bool {
        matches!(self.flaw, Some(recording::Error::Unfinished)) || (self.flaw.is_none() && self.end.is_none())
    }

    /// Whether it is known what was left at the end, or else at the last scan that the user has asked for.
    pub fn knows_remains(&self) -> bool {
        let is_to_the_end = self.heap.history.span.as_ref().is_none_or(|span| span.is_last && span.start_ns == 0);
        is_to_the_end && (self.has_ended() || self.heap.scans.asked_ns.is_some())
    }

    /// A measure is left out of tables if it is not known for lack of an end, or would only repeat another.
    pub fn shows(&self, measure: &Measure) -> bool {
        let has_end = |measure: &Measure| !measure.needs_end || self.knows_remains();
        has_end(measure) && !self.start.measures.principal_of(measure).is_some_and(has_end)
    }

    /// Otherwise what was left at the end is not known.
    pub fn has_ended(&self) -> bool {
        self.end.as_ref().is_some_and(|end| end.stopped_early.is_none())
    }

    /// Whether the weights of its stacks mean anything.
    pub fn is_weighed(&self) -> bool {
        match &self.heap.summary {
            Some(summary) => !summary.allocators.is_empty(),
            None => self.stacks.has_weights() || self.is_complete(),
        }
    }

    /// How gaps put a measure off, once the recording is read.
    pub fn bound(&self, measure: &Measure) -> Bound {
        self.bounds.get(measure.index).copied().unwrap_or_default()
    }

    /// Whether some of these weights may or may not belong to the measure.
    pub fn is_undecided(&self, measure: &Measure, weights: &[u64]) -> bool {
        measure.undecided.as_ref().is_some_and(|key| self.start.measures.weight(key, weights) > 0)
    }

    /// Whether a measure is known among these weights.
    pub fn knows(&self, measure: &Measure, weights: &[u64]) -> bool {
        (!measure.needs_end || self.knows_remains())
            && (!measure.needs_every_event || self.sampling.is_none())
            && !self.is_undecided(measure, weights)
            && (self.source() != Source::Calls || measure.index != Measures::NET || self.site_cost.is_some())
            && (!measure.is_counted_apart || weights.get(measure.index).is_some_and(|&count| count > 0))
    }

    /// A traced function that never had a site is named under the table of functions, and no figure of another is off.
    pub(crate) fn is_told_with_coverage(&self, gap: &Gap) -> bool {
        self.source() == Source::Calls
            && gap.kind == GapKind::Function
            && gap.function.is_some()
            && gap.start_ns.is_none()
    }

    /// What the reader must know to trust the figures, safe to print.
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats = gaps::tell(self.gaps.iter().filter(|gap| !self.is_told_with_coverage(gap)));
        caveats.extend(self.advice());
        caveats
    }

    /// The caveats that are no gaps.
    pub fn advice(&self) -> impl Iterator<Item = String> {
        let attached = self.start.attached.then_some(
            "The recording began midway, in a process that was already running. What came before is not in it.",
        );
        attached.into_iter().chain(self.notices.iter().map(String::as_str)).map(escape_message)
    }

    /// Notes each pattern of an option that matches no function.
    pub fn note_misses(&mut self, option: &str, patterns: &[Pattern]) {
        let of_places = self.stacks.places.iter().flat_map(|place| &place.frames);
        let of_places = of_places.map(|frame| FunctionName::new(&frame.name, &frame.parameters));
        let names: Vec<_> = self.functions.iter().map(Function::full_name).chain(of_places).collect();
        self.notices.extend(patterns.iter().filter_map(|pattern| pattern.missed_function(option, &names)));
    }

    /// What an `Event::Output` was written to.
    pub fn stream_name(&self, descriptor: u8) -> &str {
        self.logs.get(&descriptor).map_or(if descriptor == 1 { "stdout" } else { "stderr" }, String::as_str)
    }

    /// Relative to the folder that the command ran in, and safe to print.
    pub fn source_line(&self, file: Option<&str>, line: Option<u32>) -> Option<String> {
        Some(source_line(file?, line?, self.start.cwd.as_deref()))
    }
}
