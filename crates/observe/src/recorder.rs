//! Writes the recording on a thread of its own, which also looks up source lines.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use binary::{ModuleAddress, SourceIndex};
use recording::{Chunk, ChunkWriter, End, Function, Record, Written};

use crate::engine::ModuleFile;

/// How many messages may wait. Past that, a slow disk slows the target instead of filling memory.
const QUEUE: usize = 64;
/// Kept free under the size limit for the records that end a recording.
const ROOM_TO_END: u64 = 1024;
const RECORDS_A_CHUNK: usize = 256;

/// Sees each chunk as it is written.
pub type Listener = Box<dyn FnMut(&Chunk) + Send>;

pub struct Destination {
    pub path: PathBuf,
    pub size_limit: u64,
    pub listener: Option<Listener>,
}

/// A new file, which takes the place of an earlier recording only once the command has started.
pub(crate) struct Unclaimed {
    writer: ChunkWriter<File>,
    temporary: Option<tempfile::TempPath>,
    destination: Destination,
}

enum Message {
    Records(Vec<Pending>),
    /// A chunk, and how many events it holds.
    Events(Chunk, u64),
}

enum Pending {
    Ready(Record),
    /// A function that still lacks its source line.
    Function(Function, Arc<ModuleFile>),
}

pub(crate) struct Recorder {
    sender: mpsc::SyncSender<Message>,
    pending: Vec<Pending>,
    has_stopped: Arc<AtomicBool>,
    thread: JoinHandle<Closed>,
}

/// How the writing went.
pub(crate) struct Closed {
    pub size: u64,
    pub stopped_early: Option<String>,
}

impl Unclaimed {
    pub fn create(mut destination: Destination) -> io::Result<Self> {
        destination.path = fs::canonicalize(&destination.path).unwrap_or(destination.path);
        let (file, temporary) = if fs::metadata(&destination.path).is_ok_and(|existing| !existing.is_file()) {
            (File::options().write(true).custom_flags(libc::O_NOCTTY).open(&destination.path)?, None)
        } else {
            // It is readable only by its owner, since it holds the program's arguments and output.
            let folder =
                destination.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
            let open = |path: &Path| File::options().write(true).create_new(true).mode(0o600).open(path);
            let (file, path) = tempfile::Builder::new().prefix(".informer-").make_in(folder, open)?.into_parts();
            (file, Some(path))
        };
        Ok(Self { writer: ChunkWriter::new(file)?, temporary, destination })
    }

    pub fn claim(self) -> io::Result<Recorder> {
        self.temporary.map(|temporary| temporary.persist(&self.destination.path)).transpose()?;
        let (sender, receiver) = mpsc::sync_channel(QUEUE);
        let has_stopped = Arc::new(AtomicBool::new(false));
        let scribe = Scribe {
            writer: self.writer,
            destination: self.destination,
            sources: HashMap::new(),
            has_stopped: has_stopped.clone(),
            stopped_early: None,
            is_broken: false,
            lost_events: 0,
        };
        let thread = std::thread::Builder::new().name("recorder".into()).spawn(move || scribe.run(receiver))?;
        Ok(Recorder { sender, pending: Vec::new(), has_stopped, thread })
    }
}

impl Recorder {
    pub fn record(&mut self, record: Record) {
        self.queue(Pending::Ready(record));
    }

    /// Records a function, with its source line from `module`.
    pub fn function(&mut self, function: Function, module: Arc<ModuleFile>) {
        self.queue(Pending::Function(function, module));
    }

    pub fn events(&mut self, chunk: Chunk, count: u64) {
        self.flush();
        _ = self.sender.send(Message::Events(chunk, count));
    }

    pub fn flush(&mut self) {
        if !self.pending.is_empty() {
            _ = self.sender.send(Message::Records(std::mem::take(&mut self.pending)));
        }
    }

    /// The size limit is reached or a write has failed, and no more events are kept.
    pub fn has_stopped(&self) -> bool {
        self.has_stopped.load(Relaxed)
    }

    pub fn close(mut self, end: End) -> Closed {
        self.flush();
        self.record(Record::End(end));
        self.flush();
        drop(self.sender);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn queue(&mut self, record: Pending) {
        self.pending.push(record);
        if self.pending.len() >= RECORDS_A_CHUNK {
            self.flush();
        }
    }
}

struct Scribe {
    writer: ChunkWriter<File>,
    destination: Destination,
    sources: HashMap<usize, Option<SourceIndex>>,
    has_stopped: Arc<AtomicBool>,
    stopped_early: Option<String>,
    is_broken: bool,
    lost_events: u64,
}

impl Scribe {
    fn run(mut self, messages: mpsc::Receiver<Message>) -> Closed {
        for message in messages {
            match message {
                Message::Events(chunk, count) => self.write_within_limit(&chunk, count),
                Message::Records(pending) => {
                    match &mut pending.into_iter().map(|record| self.complete(record)).collect::<Vec<_>>()[..] {
                        [Record::End(end)] => {
                            end.lost_events += self.lost_events;
                            end.stopped_early = self.stopped_early.clone();
                            self.write(&Chunk::of_records([&Record::End(end.clone())]), u64::MAX);
                        }
                        records => self.write_within_limit(&Chunk::of_records(&*records), records.len() as u64),
                    }
                }
            }
        }
        Closed { size: self.writer.size(), stopped_early: self.stopped_early }
    }

    fn complete(&mut self, record: Pending) -> Record {
        match record {
            Pending::Ready(record) => record,
            Pending::Function(function, module) => {
                let index = self.sources.entry(module.id).or_insert_with(|| module.source_index());
                let source = index.as_mut().and_then(|index| index.definition(ModuleAddress(function.address)));
                let (file, line) = source.map(|source| (source.file, source.line)).unzip();
                Record::Function(Function { file, line, ..function })
            }
        }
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
        self.has_stopped.store(true, Relaxed);
        false
    }
}
