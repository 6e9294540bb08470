//! Everything in a recording but the events themselves, gathered chunk by chunk.

use std::io::{self, Read};

use model::Gap;
use recording::calls::Decoder;
use recording::filter::Pattern;
use recording::values::Signature;
use recording::{Chunk, ChunkKind, End, Function, Module, Position, Process, Reader, Record, Start, Thread};
use rustc_hash::FxHashMap;

use crate::profile::Profile;
use crate::text::{count, counted, harmless, harmless_message};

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
    pub gaps: Vec<Gap>,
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
                Record::SwitchedOff(record) if self.is_partial(record.function) => {}
                Record::SwitchedOff(record) => self.switched_off.push(record),
                Record::Crash(crash) => self.crashes.push(crash),
                Record::Gap(gap) => self.gaps.push(gap),
                Record::Notice(notice) => self.notices.push(notice),
                Record::End(end) => self.end = Some(end),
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
    }

    /// Whether the recording covers the whole run.
    pub fn is_complete(&self) -> bool {
        let is_whole = |end: &End| end.stopped_early.is_none() && end.lost_events == 0;
        self.flaw.is_none()
            && self.end.as_ref().is_some_and(is_whole)
            && self.switched_off.is_empty()
            && !self.gaps.iter().any(Gap::hides_part_of_run)
    }

    /// What the reader must know to trust the figures, safe to print.
    pub fn caveats(&self) -> Vec<String> {
        let flaw = self.flaw.iter().map(|flaw| match flaw {
            recording::Error::Cut(_) => format!(
                "The recording ends early: {flaw}. informer was killed, the disk was full or the copy is partial.\n  \
                 The figures cover only what comes before."
            ),
            _ => format!("The figures cover only the first part of the recording, since {flaw}."),
        });
        let stopped = self.end.iter().filter_map(|end| {
            let lost = counted(end.lost_events, "event");
            match &end.stopped_early {
                Some(reason) => {
                    Some(format!("Recording stopped before the command did: {reason}. At least {lost} are missing."))
                }
                None => (end.lost_events > 0).then(|| {
                    format!(
                        "The recording lacks {lost}, so counts are too low and the times around each gap not exact."
                    )
                }),
            }
        });
        let attached = self.start.attached.then(|| {
            "The recording began midway, in a process that was already running. What came before is not in it.".into()
        });
        let mut told = rustc_hash::FxHashSet::default();
        let gaps = self.gaps.iter().map(|gap| gap.reason.clone()).filter(|reason| told.insert(reason.clone()));
        let all = flaw.chain(stopped).chain(attached).chain(gaps).chain(self.notices.iter().cloned());
        all.map(|caveat| harmless_message(&caveat)).collect()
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

    /// Whether a function was switched off during the run, so that its figures cover only a part of it.
    pub(crate) fn is_partial(&self, function: u32) -> bool {
        self.switched_off.iter().any(|off| off.function == function)
    }

    pub(crate) fn calls_text(&self, function: Option<u32>, calls: u64) -> String {
        format!("{}{}", if function.is_some_and(|function| self.is_partial(function)) { "≥" } else { "" }, count(calls))
    }

    pub(crate) fn place_of(&self, function: &Function) -> Option<String> {
        self.source_line(function.file.as_deref()?, function.line?)
    }

    /// `file:line`, relative to the folder that the command ran in if the file is below it.
    pub(crate) fn source_line(&self, file: &str, line: u32) -> Option<String> {
        let relative = self.start.cwd.as_deref().and_then(|cwd| file.strip_prefix(cwd)?.strip_prefix('/'));
        Some(format!("{}:{line}", harmless(relative.unwrap_or(file))))
    }
}

/// The last part of a recorded path.
pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
