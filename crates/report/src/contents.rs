//! Everything in a recording but the events themselves, gathered chunk by chunk.

use std::io::{self, Read};

use model::Gap;
use recording::calls::Decoder;
use recording::filter::Pattern;
use recording::values::Signature;
use recording::{Chunk, ChunkKind, End, Function, Module, Position, Process, Reader, Record, Start, Thread, Tool};
use rustc_hash::FxHashMap;
use text::{escape, escape_message};

use crate::gaps::{self, Bounds, Scopes};
use crate::profile::Profile;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Recording(#[from] recording::Error),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

#[derive(Default)]
pub struct Contents {
    pub start: Start,
    pub end: Option<End>,
    /// What kept the file from being read to its end.
    pub flaw: Option<recording::Error>,
    pub(crate) modules: Vec<Module>,
    pub(crate) functions: Vec<Function>,
    pub(crate) threads: Vec<Thread>,
    /// In the order of their starts, once the recording is read.
    pub(crate) processes: Vec<Process>,
    pub(crate) profile: Profile,
    pub(crate) heap: crate::heap::Profile,
    pub(crate) switched_off: Vec<recording::SwitchedOff>,
    /// All of them, also those that other records or the state of the file imply, once the recording has ended.
    pub gaps: Vec<Gap>,
    has_implied_gaps: bool,
    /// By function, as far as gaps put its figures off.
    bounds: Vec<Bounds>,
    pub crashes: Vec<recording::Crash>,
    pub(crate) notices: Vec<String>,
    pub(crate) signatures: FxHashMap<u32, Signature>,
    /// The options of the filters that the events have passed.
    pub(crate) filters: Vec<String>,
    logs: FxHashMap<u8, String>,
}

impl Contents {
    /// Reads as much of a recording as is sound. It fails only if that is nothing.
    pub fn read(input: impl Read) -> Result<Self, recording::Error> {
        Self::read_with(&mut Reader::new(input)?, |contents, chunk, _| contents.add_calls(chunk))
    }

    pub(crate) fn read_with<R: Read>(
        reader: &mut Reader<R>,
        mut on_calls: impl FnMut(&mut Self, &Chunk, Position) -> Result<(), recording::Error>,
    ) -> Result<Self, recording::Error> {
        let mut contents = Self::default();
        let mut read_all = || loop {
            let position = reader.position();
            match reader.next_chunk()? {
                Some(chunk) if chunk.kind == ChunkKind::Calls => on_calls(&mut contents, &chunk, position)?,
                Some(chunk) => contents.add_records(&chunk)?,
                None if contents.end.is_none() => return Err(recording::Error::Cut(position.0)),
                None => return Ok(()),
            }
        };
        match read_all() {
            Err(flaw) if contents.start.command.is_empty() => return Err(flaw),
            result => contents.flaw = result.err(),
        }
        contents.gaps.splice(..0, contents.flaw.as_ref().map(gaps::gap_of_flaw));
        contents.complete();
        Ok(contents)
    }

    /// For a recording that is still being made. `complete` follows the last chunk.
    pub fn add_records(&mut self, chunk: &Chunk) -> Result<(), recording::Error> {
        for record in chunk.records() {
            match record? {
                Record::Start(start) => self.start = start,
                Record::Module(module) => self.modules.push(module),
                Record::Function(function) => self.functions.push(function),
                Record::Signature(function, signature) => _ = self.signatures.insert(function, signature),
                Record::Log(descriptor, name) => _ = self.logs.insert(descriptor, name),
                Record::Filter(options) => self.filters.extend(options),
                Record::Flaw(flaw) => return Err(flaw.into()),
                Record::Thread(thread) => self.threads.push(thread),
                Record::Process(process) => self.processes.push(process),
                Record::Heap(record) => self.heap.add(record)?,
                Record::SwitchedOff(record) if self.switched_off.iter().any(|it| it.function == record.function) => {}
                Record::SwitchedOff(record) => self.switched_off.push(record),
                Record::Crash(crash) => self.crashes.push(crash),
                Record::Gap(gap) => self.gaps.push(gap),
                Record::Notice(notice) => match gaps::gap_of_notice(&notice) {
                    Some(gap) => self.gaps.push(gap),
                    None => self.notices.push(notice),
                },
                Record::End(end) => {
                    self.end = Some(end);
                    self.add_implied_gaps();
                }
            }
        }
        Ok(())
    }

    pub(crate) fn add_calls(&mut self, chunk: &Chunk) -> Result<(), recording::Error> {
        self.profile.add(Decoder::new(chunk)?, self.functions.len(), self.threads.len())
    }

    pub fn complete(&mut self) {
        self.profile.close_open_frames();
        self.processes.sort_by_key(|process| process.number);
        self.add_implied_gaps();
        let scopes = Scopes::of(&self.gaps);
        self.bounds = self.functions.iter().map(|it| scopes.bounds(Some(&it.module), &it.name)).collect();
    }

    fn add_implied_gaps(&mut self) {
        if !std::mem::replace(&mut self.has_implied_gaps, true) {
            self.gaps.extend(self.implied_gaps());
        }
    }

    /// Whether the recording covers the whole run. One that is still being made does not.
    pub fn is_complete(&self) -> bool {
        let hides = if self.start.tool == Tool::Heap { gaps::hides_allocations } else { Gap::hides_part_of_run };
        self.end.is_some() && !self.gaps.iter().any(hides)
    }

    /// What the reader must know to trust the figures, safe to print.
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats = gaps::tell(self.gaps.iter().filter(|gap| !gaps::is_told_with_coverage(gap)));
        caveats.extend(self.advice());
        caveats
    }

    /// The caveats that are no gaps.
    pub(crate) fn advice(&self) -> impl Iterator<Item = String> {
        let attached = self.start.attached.then_some(
            "The recording began midway, in a process that was already running. What came before is not in it.",
        );
        attached.into_iter().chain(self.notices.iter().map(String::as_str)).map(escape_message)
    }

    /// Notes each pattern of an option that matches no function.
    pub fn note_misses(&mut self, option: &str, patterns: &[Pattern]) {
        let names: Vec<_> = self.functions.iter().map(|function| function.name.as_str()).collect();
        self.notices.extend(patterns.iter().filter_map(|pattern| pattern.missed_function(option, &names)));
    }

    /// What an `Event::Output` was written to.
    pub fn stream_name(&self, descriptor: u8) -> &str {
        self.logs.get(&descriptor).map_or(if descriptor == 1 { "stdout" } else { "stderr" }, String::as_str)
    }

    /// How gaps put a function's figures off, once the recording is read.
    pub(crate) fn bounds_of(&self, function: u32) -> Bounds {
        self.bounds.get(function as usize).copied().unwrap_or_default()
    }

    pub(crate) fn place_of(&self, function: &Function) -> Option<String> {
        self.source_line(function.file.as_deref()?, function.line?)
    }

    /// Relative to the folder that the command ran in.
    pub(crate) fn source_line(&self, file: &str, line: u32) -> Option<String> {
        Some(source_line(file, line, self.start.cwd.as_deref()))
    }
}

/// `file:line`, relative to `folder` if the file is below it.
pub(crate) fn source_line(file: &str, line: u32, folder: Option<&str>) -> String {
    let relative = folder.and_then(|folder| file.strip_prefix(folder)?.strip_prefix('/'));
    format!("{}:{line}", escape(relative.unwrap_or(file)))
}

/// The last part of a recorded path.
pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
