//! The recorder's own thread.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use engine::Stored;
use engine::clock::Clock;
use model::Gap;
use recording::{Chunk, ChunkWriter, End, Record, Written};

use super::Destination;
use super::file::{self, Claim};
use super::flight::Flight;

/// Kept free under the size limit for the records that end a recording.
const ROOM_TO_END: u64 = 1024;
const BYTES_A_RECORD: usize = 512;

pub(super) enum Message {
    Records(Vec<Pending>),
    /// A chunk, and how many events it holds.
    Events(Chunk, u64),
    /// Write the window that ends at this time, with these records of what still goes on.
    Dump(u64, Vec<Record>, End),
    End(u64, End),
}

#[expect(clippy::large_enum_variant, reason = "most are ready")]
pub(super) enum Pending {
    Ready(Record),
    /// It takes debug data to make, and reading that may bring gaps to light.
    Later(Box<dyn FnOnce() -> (Record, Vec<Gap>) + Send>),
}

impl Message {
    pub fn size(&self) -> usize {
        match self {
            Self::Records(records) => records.len() * BYTES_A_RECORD,
            Self::Events(chunk, _) => chunk.bytes.len(),
            Self::Dump(..) | Self::End(..) => 0,
        }
    }
}

/// What the two threads share.
#[derive(Default)]
pub(super) struct Progress {
    pub queued: AtomicUsize,
    pub has_stopped: AtomicBool,
}

pub(super) struct WriterThread {
    destination: Destination,
    progress: Arc<Progress>,
    clock: Clock,
    say: fn(&str),
    /// A flight recorder keeps the file, with its claim, for its next dump.
    writer: ChunkWriter<File>,
    claim: Option<Claim>,
    flight: Option<Flight>,
    has_dumped: bool,
    is_stream: bool,
    stopped_early: Option<String>,
    is_broken: bool,
    lost_events: u64,
    gaps: Vec<Gap>,
}

impl WriterThread {
    /// Gives the claim too, unless it is a flight recorder's.
    pub fn new(
        destination: Destination,
        progress: Arc<Progress>,
        clock: Clock,
        say: fn(&str),
    ) -> io::Result<(Self, Option<Claim>)> {
        let (writer, claim) = file::create(&destination.path)?;
        let flight = destination.last.map(|window| Flight::new(window, destination.size_limit));
        let (claim, given) = if flight.is_some() { (Some(claim), None) } else { (None, Some(claim)) };
        let writer = Self {
            destination,
            progress,
            clock,
            say,
            writer,
            claim,
            flight,
            has_dumped: false,
            is_stream: false,
            stopped_early: None,
            is_broken: false,
            lost_events: 0,
            gaps: Vec::new(),
        };
        Ok((writer, given))
    }

    pub fn run(mut self, messages: mpsc::Receiver<Message>) -> Stored {
        for message in messages {
            let size = message.size();
            match message {
                Message::Events(chunk, count) => match &mut self.flight {
                    Some(flight) => flight.keep_events(chunk, self.clock.now_ns()),
                    None => self.write_within_limit(&chunk, count),
                },
                Message::Records(pending) => {
                    let records: Vec<_> = pending.into_iter().flat_map(|record| self.complete(record)).collect();
                    match &mut self.flight {
                        Some(flight) => records.into_iter().for_each(|record| flight.keep_record(record)),
                        None => self.write_within_limit(&Chunk::of_records(&records), records.len() as u64),
                    }
                }
                Message::Dump(until_ns, running, end) => {
                    let path = self.destination.path.clone();
                    match self.dump(until_ns, running, end) {
                        Ok(()) => (self.say)(&format!("Wrote the last moments to {path:?}.")),
                        Err(error) => (self.say)(&format!("cannot write the last moments to {path:?}: {error}")),
                    }
                }
                Message::End(until_ns, end) if self.flight.is_some() => {
                    let failure = self.dump(until_ns, Vec::new(), end).err();
                    self.stopped_early = failure.map(|error| format!("it could not be written: {error}"));
                }
                Message::End(_, end) => self.end(end),
            }
            self.progress.queued.fetch_sub(size, Relaxed);
        }
        Stored { size: self.writer.size(), stopped_early: self.stopped_early, gaps: self.gaps }
    }

    fn end(&mut self, mut end: End) {
        end.lost_events += self.lost_events;
        self.stopped_early = self.stopped_early.take().or(end.stopped_early);
        end.stopped_early = self.stopped_early.clone();
        self.write(&Chunk::of_records([&Record::End(end)]), u64::MAX);
    }

    /// The file appears whole, and an earlier dump of this run is kept beside it.
    fn dump(&mut self, until_ns: u64, running: Vec<Record>, end: End) -> io::Result<()> {
        let Some(flight) = &self.flight else { return Ok(()) };
        if self.is_stream && self.has_dumped {
            return Err(io::Error::other("that output is no file, and holds the moments that were written before"));
        }
        let claim = match self.claim.take() {
            Some(claim) => claim,
            None => file::create(&self.destination.path).map(|(writer, claim)| (self.writer = writer, claim).1)?,
        };
        self.is_stream = claim.is_stream();
        let mut written = Ok(Written::Whole);
        flight.replay(until_ns, end.time_ns, running, |chunk| {
            if written.is_ok() {
                written = self.writer.write(chunk, u64::MAX);
            }
        });
        written.and_then(|_| self.writer.write(&Chunk::of_records([&Record::End(end)]), u64::MAX))?;
        if std::mem::replace(&mut self.has_dumped, true)
            && let Some(earlier) = claim.keep_earlier()?
        {
            (self.say)(&format!("The moments that were written before are now in {earlier:?}."));
        }
        claim.take_place()
    }

    fn complete(&mut self, record: Pending) -> impl Iterator<Item = Record> + use<> {
        let (record, gaps) = match record {
            Pending::Ready(record) => (record, Vec::new()),
            Pending::Later(make) => make(),
        };
        self.gaps.extend(gaps.iter().cloned());
        gaps.into_iter().map(Record::Gap).chain([record])
    }

    fn write_within_limit(&mut self, chunk: &Chunk, count: u64) {
        // A later chunk would make no sense without the one that was dropped.
        if self.stopped_early.is_some() || !self.write(chunk, self.destination.size_limit.saturating_sub(ROOM_TO_END)) {
            self.lost_events += count;
        }
    }

    fn write(&mut self, chunk: &Chunk, limit: u64) -> bool {
        let written = if self.is_broken { Ok(Written::OverLimit) } else { self.writer.write(chunk, limit) };
        let reason = match written {
            Ok(Written::Whole) => {
                self.destination.listener.iter_mut().for_each(|listener| listener(chunk));
                return true;
            }
            Ok(Written::OverLimit) => {
                format!("it reached its size limit of {} bytes (--max-size)", self.destination.size_limit)
            }
            Err(error) => {
                self.is_broken = true;
                format!("it could not be written: {error}")
            }
        };
        self.stopped_early.get_or_insert(reason);
        self.progress.has_stopped.store(true, Relaxed);
        false
    }
}
