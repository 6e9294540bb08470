//! Hands records and events to the recorder's thread, without letting them fill the memory.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use engine::Stored;
use engine::clock::Clock;
use recording::{Chunk, End, Record};

use super::Destination;
use super::file::Claim;
use super::writer::{Message, Pending, Progress, WriterThread};

/// How many bytes may wait to be written. Past that, a slow disk slows a command instead of filling memory, and an
/// attached process drops events.
const MOST_QUEUED: usize = 16 << 20;
/// The threads that end while the output is blocked still bring their events. Past this, recording stops.
const MOST_QUEUED_WHEN_ATTACHED: usize = 16 * MOST_QUEUED;
const RECORDS_A_CHUNK: usize = 256;

pub(super) struct Queue {
    sender: mpsc::Sender<Message>,
    pending: Vec<Pending>,
    progress: Arc<Progress>,
    never_wait: bool,
    /// Events that the queue had no room for. Nothing is queued after the first.
    overflow: u64,
    claim: Option<Claim>,
    thread: JoinHandle<Stored>,
}

impl Queue {
    /// `say` tells of each recording that a flight recorder writes on the way.
    pub fn start(destination: Destination, never_wait: bool, clock: Clock, say: fn(&str)) -> io::Result<Self> {
        let (progress, (sender, receiver)) = (Arc::<Progress>::default(), mpsc::channel());
        let (writer, claim) = WriterThread::new(destination, progress.clone(), clock, say)?;
        let thread = std::thread::Builder::new().name("recorder".into()).spawn(move || writer.run(receiver))?;
        Ok(Self { sender, pending: Vec::new(), progress, never_wait, overflow: 0, claim, thread })
    }

    /// Puts the file in the place of any earlier recording.
    pub fn claim(&mut self) -> io::Result<()> {
        self.claim.take().map_or(Ok(()), Claim::take_place)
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
    pub fn close(mut self, until_ns: u64, mut end: End) -> Stored {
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

    pub fn push(&mut self, record: Pending) {
        self.pending.push(record);
        if self.pending.len() >= RECORDS_A_CHUNK {
            self.flush();
        }
    }
}
