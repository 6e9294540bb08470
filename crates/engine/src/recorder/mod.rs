//! Writes the recording on a thread of its own, which also looks up source lines.

mod file;
mod flight;
mod scribe;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use recording::{Chunk, End, Function, Record};

use self::file::Claim;
use self::scribe::Scribe;
use crate::clock::Clock;
use crate::engine::ModuleFile;

/// How many bytes may wait to be written. Past that, a slow disk slows a command instead of filling memory, and an
/// attached process drops events.
const MOST_QUEUED: usize = 16 << 20;
/// The threads that end while the output is blocked still bring their events. Past this, recording stops.
const MOST_QUEUED_WHEN_ATTACHED: usize = 16 * MOST_QUEUED;
const BYTES_A_RECORD: usize = 512;
const RECORDS_A_CHUNK: usize = 256;

/// Sees each chunk as it is written.
pub type Listener = Box<dyn FnMut(&Chunk) + Send>;

pub struct Destination {
    pub path: PathBuf,
    pub size_limit: u64,
    pub listener: Option<Listener>,
    /// Keep only this much of the end of the run, in memory, and write it when asked.
    pub last: Option<Duration>,
}

enum Message {
    Records(Vec<Pending>),
    /// A chunk, and how many events it holds.
    Events(Chunk, u64),
    /// Write the window that ends at this time, with these records of what still goes on.
    Dump(u64, Vec<Record>, End),
    End(u64, End),
}

enum Pending {
    Ready(Record),
    /// A function that still lacks its source line.
    Function(Function, Arc<ModuleFile>),
}

impl Message {
    fn size(&self) -> usize {
        match self {
            Self::Records(records) => records.len() * BYTES_A_RECORD,
            Self::Events(chunk, _) => chunk.bytes.len(),
            Self::Dump(..) | Self::End(..) => 0,
        }
    }
}

/// What the two threads share.
#[derive(Default)]
struct Progress {
    queued: AtomicUsize,
    has_stopped: AtomicBool,
}

pub struct Recorder {
    sender: mpsc::Sender<Message>,
    pending: Vec<Pending>,
    progress: Arc<Progress>,
    never_wait: bool,
    /// Events that the queue had no room for. Nothing is queued after the first.
    overflow: u64,
    claim: Option<Claim>,
    thread: JoinHandle<Closed>,
}

/// How the writing went.
pub struct Closed {
    pub size: u64,
    pub stopped_early: Option<String>,
}

impl Recorder {
    /// `say` tells of each recording that a flight recorder writes on the way.
    pub fn start(destination: Destination, never_wait: bool, clock: Clock, say: fn(&str)) -> io::Result<Self> {
        let (progress, (sender, receiver)) = (Arc::<Progress>::default(), mpsc::channel());
        let (scribe, claim) = Scribe::new(destination, progress.clone(), clock, say)?;
        let thread = std::thread::Builder::new().name("recorder".into()).spawn(move || scribe.run(receiver))?;
        Ok(Self { sender, pending: Vec::new(), progress, never_wait, overflow: 0, claim, thread })
    }

    /// Puts the file in the place of any earlier recording.
    pub fn claim(&mut self) -> io::Result<()> {
        self.claim.take().map_or(Ok(()), Claim::take_place)
    }

    pub fn record(&mut self, record: Record) {
        self.queue(Pending::Ready(record));
    }

    /// Records a function, with its source line from `module`.
    pub fn function(&mut self, function: Function, module: Arc<ModuleFile>) {
        self.queue(Pending::Function(function, module));
    }

    pub fn events(&mut self, chunk: Chunk, count: u64) {
        self.flush();
        self.send(Message::Events(chunk, count), count);
    }

    pub fn flush(&mut self) {
        if !self.pending.is_empty() {
            let records = std::mem::take(&mut self.pending);
            let count = records.len() as u64;
            self.send(Message::Records(records), count);
        }
    }

    /// The size limit is reached or a write has failed, and no more events are kept.
    pub fn has_stopped(&self) -> bool {
        self.progress.has_stopped.load(Relaxed) || self.overflow > 0
    }

    pub fn is_behind(&self) -> bool {
        self.never_wait && self.progress.queued.load(Relaxed) > MOST_QUEUED
    }

    /// Has a flight recorder write what it holds, and go on.
    pub fn dump(&mut self, running: Vec<Record>, end: End) {
        self.flush();
        self.send(Message::Dump(end.time_ns, running, end), 0);
    }

    /// A flight recorder's window ends at `until_ns`.
    pub fn close(mut self, until_ns: u64, mut end: End) -> Closed {
        self.never_wait = false;
        self.flush();
        end.lost_events += self.overflow;
        end.stopped_early = (self.overflow > 0).then(|| "its reader did not keep up".into());
        _ = self.sender.send(Message::End(until_ns, end));
        drop(self.sender);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn send(&mut self, message: Message, count: u64) {
        let queued = || self.progress.queued.load(Relaxed);
        if self.overflow > 0 || (self.never_wait && queued() > MOST_QUEUED_WHEN_ATTACHED) {
            self.overflow += count;
            return;
        }
        while !self.never_wait && queued() > MOST_QUEUED && !self.thread.is_finished() {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.progress.queued.fetch_add(message.size(), Relaxed);
        // The writer ends early only by a panic, which `close` passes on.
        _ = self.sender.send(message);
    }

    fn queue(&mut self, record: Pending) {
        self.pending.push(record);
        if self.pending.len() >= RECORDS_A_CHUNK {
            self.flush();
        }
    }
}
