//! Writes the output on a thread of its own, so that a slow reader cannot hold up the supervisor and with it the target.

use std::io::{self, Write};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

/// With this many bytes unwritten the ring is left to fill, and what it has no room for is counted.
const MOST_BACKLOG: usize = 64 << 20;

enum Text {
    Output(String),
    /// For standard error.
    Complaint(String),
}

pub(super) struct Writer {
    texts: Sender<Text>,
    /// The length of each text that is written.
    receipts: Receiver<usize>,
    backlog: usize,
    thread: JoinHandle<io::Result<()>>,
}

impl Writer {
    pub fn start(mut to: Box<dyn Write + Send>) -> Self {
        let ((texts, inbox), (outbox, receipts)) = (channel(), channel());
        let write = move |text: Text| {
            let (Text::Output(words) | Text::Complaint(words)) = &text;
            match text {
                Text::Output(_) => to.write_all(words.as_bytes()).and_then(|()| to.flush())?,
                Text::Complaint(_) => _ = io::stderr().write_all(words.as_bytes()),
            }
            _ = outbox.send(words.len());
            Ok(())
        };
        Self { texts, receipts, backlog: 0, thread: std::thread::spawn(move || inbox.into_iter().try_for_each(write)) }
    }

    pub fn write(&mut self, text: String) {
        self.send(text.len(), Text::Output(text));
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
