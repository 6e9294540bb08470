//! `heap --log`: prints each call of the allocator to standard error.

use std::io::{self, Write};
use std::sync::mpsc::{SyncSender, TrySendError, sync_channel};
use std::thread::JoinHandle;

use text::{counted, escape};
use tools::heap::{CallLog, LoggedCall};

use crate::terminal::say;

/// A pipe takes this much in one piece, so the program's own output never lands inside a line.
const ATOMIC_WRITE: usize = 4096;
const MOST_QUEUED: usize = 4096;

/// Writes whole lines. The first thread to call goes unnamed.
pub struct Printer {
    first_thread: Option<i32>,
    lines: String,
    /// For an attached process, which must not wait for the reader.
    never_waits: bool,
    queue: Option<(SyncSender<String>, JoinHandle<()>)>,
    dropped_lines: u64,
}

/// Once the reader has left, the recording carries on alone.
fn write(lines: &str) {
    _ = io::stderr().write_all(lines.as_bytes());
}

impl Printer {
    pub fn new(never_waits: bool) -> Self {
        Self { first_thread: None, lines: String::new(), never_waits, queue: None, dropped_lines: 0 }
    }
}

impl Drop for Printer {
    fn drop(&mut self) {
        if let Some((queue, writer)) = self.queue.take() {
            drop(queue);
            _ = writer.join();
        }
        if self.dropped_lines > 0 {
            say(&format!("The log lacks {}, since its reader did not keep up.", counted(self.dropped_lines, "line")));
        }
    }
}

impl CallLog for Printer {
    fn call(&mut self, logged: &LoggedCall<'_>) {
        let LoggedCall { thread, call, caller } = logged;
        let mut line = call.clone();
        if let Some(caller) = caller {
            line += &format!("  in {}", caller.name);
            line.extend(caller.file.iter().zip(caller.line).map(|(file, number)| format!(" at {file}:{number}")));
        }
        if *self.first_thread.get_or_insert(*thread) != *thread {
            line += &format!("  [thread {thread}]");
        }
        if self.lines.len() + line.len() >= ATOMIC_WRITE {
            self.flush();
        }
        self.lines.extend([&*escape(&line), "\n"]);
    }

    fn flush(&mut self) {
        let lines = std::mem::take(&mut self.lines);
        if lines.is_empty() {
            return;
        } else if !self.never_waits {
            return write(&lines);
        }
        // It starts only now, so that it inherits the supervisor's blocked signals.
        let (queue, _) = self.queue.get_or_insert_with(|| {
            let (queue, inbox) = sync_channel::<String>(MOST_QUEUED);
            (queue, std::thread::spawn(move || inbox.into_iter().for_each(|lines| write(&lines))))
        });
        if let Err(TrySendError::Full(lines)) = queue.try_send(lines) {
            self.dropped_lines += lines.lines().count() as u64;
        }
    }
}
