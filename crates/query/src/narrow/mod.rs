//! Copies a recording through a filter, with names from files that were not at hand when it was made.
//!
//! Every view and export then reads the copy as it would any recording.

mod heap;
mod naming;
mod samples;
mod stacks;

use std::io::{Read, Write};

use recording::calls::{Decoder, Encoder, Event};
use recording::filter::{Filter, Role, Sieve};
use recording::{Chunk, ChunkKind, ChunkWriter, Flaw, Reader, Record};
use rustc_hash::FxHashMap;
use text::FunctionName;

use self::heap::HeapSieve;
pub use self::naming::{Naming, Refused};
use self::samples::SampleSieve;
use self::stacks::StackSieve;
use crate::contents::Contents;
use crate::error::Error;

struct Copy<'a, W> {
    writer: ChunkWriter<W>,
    filter: &'a Filter,
    naming: Naming,
    functions: Vec<recording::Function>,
    roles: Vec<Role>,
    tids: Vec<i32>,
    sieves: FxHashMap<u32, (Sieve, Encoder, usize)>,
    has_calls: bool,
    /// For a recording of stacks. It has samples unless it has a heap.
    stacks: Option<StackSieve<'a>>,
    samples: SampleSieve,
    heap: Option<HeapSieve>,
}

/// `survey` is that of the input. With `is_unfinished`, an informer is still writing that.
pub fn copy(
    input: impl Read,
    survey: Contents,
    filter: &Filter,
    mut naming: Naming,
    is_unfinished: bool,
    output: impl Write,
) -> Result<(), Error> {
    let mut reader = Reader::new(input)?;
    let (functions, roles, tids, sieves) = Default::default();
    let writer = ChunkWriter::new(output)?;
    let heap = (survey.heap.summary.is_some() && !filter.is_empty()).then(|| HeapSieve::new(&survey));
    let stacks = (heap.is_some() || (survey.has_samples() && !filter.is_empty())).then(|| {
        let places = naming.rename_all(survey.modules, survey.stacks.places);
        StackSieve::new(filter, places, survey.stacks.list)
    });
    let mut copy = Copy {
        writer,
        filter,
        naming,
        functions,
        roles,
        tids,
        sieves,
        has_calls: false,
        stacks,
        samples: SampleSieve::default(),
        heap,
    };
    let flaw = match copy.all_chunks(&mut reader) {
        Ok(()) => None,
        Err(Error::Recording(recording::Error::Cut(_))) if is_unfinished => Some(Flaw::Unfinished),
        Err(Error::Recording(recording::Error::Cut(at))) => Some(Flaw::Cut(at)),
        Err(Error::Recording(recording::Error::Damaged(at))) => Some(Flaw::Damaged(at)),
        Err(Error::Recording(recording::Error::Malformed(cause))) => Some(Flaw::Malformed(cause)),
        Err(other) => return Err(other),
    };
    copy.finish(flaw)
}

impl<W: Write> Copy<'_, W> {
    fn all_chunks(&mut self, reader: &mut Reader<impl Read>) -> Result<(), Error> {
        let mut has_end = false;
        while let Some(chunk) = reader.next_chunk()? {
            match chunk.kind {
                ChunkKind::Calls if self.filter.is_empty() => self.write(&chunk)?,
                ChunkKind::Calls => self.sift(&chunk)?,
                ChunkKind::Records => {
                    let mut records = chunk.records().collect::<Result<Vec<_>, _>>()?;
                    records.iter_mut().for_each(|record| self.note(record));
                    if let Some(stacks) = &mut self.stacks {
                        let pass = |record| match &mut self.heap {
                            Some(heap) => heap.pass(record, stacks),
                            None => self.samples.pass(record, stacks, &self.tids),
                        };
                        records = records.into_iter().flat_map(pass).collect();
                    }
                    has_end |= matches!(records.last(), Some(Record::End(_)));
                    self.write(&Chunk::of_records(&records))?;
                }
            }
        }
        if has_end { Ok(()) } else { Err(recording::Error::Cut(reader.position().0).into()) }
    }

    fn note(&mut self, record: &mut Record) {
        self.naming.rename(record);
        match record {
            Record::Start(start) => self.has_calls = start.measures.source == recording::Source::Calls,
            Record::Function(function) => {
                self.roles.push(self.filter.role(function.full_name(), function.file.as_deref()));
                self.functions.push(function.clone());
            }
            Record::Thread(thread) => self.tids.push(thread.tid),
            _ => {}
        }
    }

    fn sift(&mut self, chunk: &Chunk) -> Result<(), Error> {
        let calls = Decoder::new(chunk)?;
        let number = calls.thread;
        let early = || recording::Error::Malformed("calls come before their thread".into());
        let tid = *self.tids.get(number as usize).ok_or_else(early)?;
        let fresh = || (Sieve::new(self.filter, number, tid), Encoder::new(number), 0);
        let (mut sieve, mut encoder, mut depth) = self.sieves.remove(&number).unwrap_or_else(fresh);
        let mut has_ended = false;
        let decoded = calls.for_each(|time_ns, event| {
            match event {
                Event::Enter(_) | Event::Reopen(_) => depth += 1,
                Event::Leave(_) => depth = depth.checked_sub(1)?,
                Event::End { .. } => has_ended = true,
                _ => {}
            }
            sieve.add(time_ns, event, &self.roles, &mut |time_ns, event| encoder.push(time_ns, event))
        });
        if encoder.size() > 0 {
            self.write(&encoder.take_chunk())?;
        }
        if !has_ended || depth > 0 {
            encoder.shrink();
            self.sieves.insert(number, (sieve, encoder, depth));
        }
        Ok(decoded?)
    }

    fn finish(mut self, flaw: Option<Flaw>) -> Result<(), Error> {
        for (mut sieve, mut encoder, _) in std::mem::take(&mut self.sieves).into_values() {
            sieve.finish(&mut |time_ns, event| encoder.push(time_ns, event));
            if encoder.size() > 0 {
                self.write(&encoder.take_chunk())?;
            }
        }
        if let Some((heap, stacks)) = self.heap.take().zip(self.stacks.as_mut()) {
            let records = heap.finish(stacks);
            self.write(&Chunk::of_records(&records))?;
        }
        let frames = || self.stacks.iter().flat_map(|sieve| &sieve.places).flat_map(|place| &place.frames);
        let names = frames().map(|frame| FunctionName::new(&frame.name, &frame.parameters));
        let names: Vec<_> = self.functions.iter().map(recording::Function::full_name).chain(names).collect();
        let files = self.functions.iter().map(|function| &function.file).chain(frames().map(|frame| &frame.file));
        let files: Vec<_> = files.filter_map(Option::as_deref).collect();
        let misses = self.filter.misses(&names, &files, &self.tids).into_iter();
        let misses = misses.filter(|_| self.has_calls || self.stacks.is_some());
        let notices = self.naming.notices().into_iter().chain(misses).map(Record::Notice);
        let records: Vec<_> =
            notices.chain([Record::Filter(self.filter.options())]).chain(flaw.map(Record::Flaw)).collect();
        self.write(&Chunk::of_records(&records))
    }

    fn write(&mut self, chunk: &Chunk) -> Result<(), Error> {
        Ok(self.writer.write(chunk, u64::MAX).map(drop)?)
    }
}
