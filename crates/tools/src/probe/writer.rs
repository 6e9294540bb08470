//! Writes the output on a thread of its own, so that a slow reader cannot hold up the supervisor and with it the target.

use std::io::{self, Write};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use super::Sink;

/// With this many bytes unwritten the ring is left to fill, and what it has no room for is counted.
const MOST_BACKLOG: usize = 64 << 20;

enum Text {
    Output(String),
    /// For standard error.
    Complaint(String),
    /// The run has really begun.
    Start,
}

pub(super) struct Writer {
    texts: Sender<Text>,
    /// The length of each text that is written.
    receipts: Receiver<usize>,
    backlog: usize,
    thread: JoinHandle<io::Result<()>>,
}

impl Writer {
    pub fn start(mut to: Box<dyn Sink>) -> Self {
        let ((texts, inbox), (outbox, receipts)) = (channel(), channel());
        let write_all = move || {
            for text in inbox {
                let length = match text {
                    Text::Start => to.start().map(|()| 0)?,
                    Text::Output(words) => {
                        to.write_all(words.as_bytes())?;
                        if to.is_prompt() {
                            to.flush()?;
                        }
                        words.len()
                    }
                    // There is nowhere else to say that this has failed.
                    Text::Complaint(words) => {
                        _ = io::stderr().write_all(words.as_bytes());
                        words.len()
                    }
                };
                _ = outbox.send(length);
            }
            to.flush()
        };
        Self { texts, receipts, backlog: 0, thread: std::thread::spawn(write_all) }
    }

    pub fn write(&mut self, text: String) {
        self.send(text.len(), Text::Output(text));
    }

    pub fn tell_start(&self) {
        // If the thread has failed, `close` says why.
        _ = self.texts.send(Text::Start);
    }

    pub fn complain(&mut self, text: String) {
        self.send(text.len(), Text::Complaint(text));
    }

    fn send(&mut self, length: usize, text: Text) {
        if length != 0 && self.texts.send(text).is_ok() {
            self.backlog += length;
        }
    }

    pub fn is_behind(&mut self) -> bool {
        self.backlog -= self.receipts.try_iter().sum::<usize>();
        self.backlog > MOST_BACKLOG
    }

    pub fn is_idle(&mut self) -> bool {
        self.backlog -= self.receipts.try_iter().sum::<usize>();
        self.backlog == 0 || self.has_failed()
    }

    pub fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    pub fn catch_up(&mut self) {
        while self.backlog != 0 {
            self.backlog -= self.receipts.recv().unwrap_or(self.backlog);
        }
    }

    /// A reader that has gone away is no error.
    pub fn close(self) -> io::Result<()> {
        drop(self.texts);
        let written = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
    }
}
