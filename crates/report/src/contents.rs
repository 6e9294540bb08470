//! Everything in a recording but the events themselves, gathered chunk by chunk.

use std::io::{self, Read};

use recording::calls::Decoder;
use recording::{Chunk, ChunkKind, End, Function, Module, Position, Process, Reader, Record, Start, Thread};

use crate::profile::Profile;
use crate::text::{counted, harmless, harmless_message};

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
    pub(crate) notices: Vec<String>,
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
                Record::Thread(thread) => self.threads.push(thread),
                Record::Process(process) => self.processes.push(process),
                Record::Heap(record) => self.heap.add(record)?,
                Record::SwitchedOff(record) => self.switched_off.push(record),
                Record::Notice(notice) => self.notices.push(notice),
                Record::End(end) => self.end = Some(end),
            }
        }
        Ok(())
    }

    fn add_calls(&mut self, chunk: &Chunk) -> Result<(), recording::Error> {
        self.profile.add(Decoder::new(chunk)?, self.functions.len(), self.threads.len())
    }

    pub fn complete(&mut self) {
        self.profile.close_open_frames();
        self.processes.sort_by_key(|process| process.number);
    }

    /// Whether the recording covers the whole run.
    pub fn is_complete(&self) -> bool {
        self.flaw.is_none() && self.end.as_ref().is_some_and(|end| end.stopped_early.is_none() && end.lost_events == 0)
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
            let (reason, lost) = (end.stopped_early.as_ref()?, counted(end.lost_events, "event"));
            Some(format!("Recording stopped before the command did: {reason}. At least {lost} are missing."))
        });
        flaw.chain(stopped).chain(self.notices.iter().cloned()).map(|caveat| harmless_message(&caveat)).collect()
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
