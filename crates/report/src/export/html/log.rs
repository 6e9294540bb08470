//! The first and the last lines that the program printed.

use std::collections::VecDeque;

use serde::Serialize;
use text::{counted, escape, shortened};

/// For the first lines, and as much again for the last.
const BYTES: usize = 700_000;
/// What a line takes besides its text.
const BYTES_A_LINE: usize = 70;
const WIDTH: usize = 1000;

#[derive(Serialize)]
pub(super) struct Entry {
    pub track: usize,
    pub time_ns: u64,
    stream: String,
    text: String,
}

impl Entry {
    fn size(&self) -> usize {
        self.text.len() + BYTES_A_LINE
    }
}

#[derive(Default)]
pub(super) struct Log {
    first: Vec<Entry>,
    first_size: usize,
    last: VecDeque<Entry>,
    last_size: usize,
    dropped: u64,
}

impl Log {
    pub fn add(&mut self, track: usize, time_ns: u64, stream: &str, text: &str) {
        let [stream, text] = [stream, text].map(|text| escape(&shortened(text, WIDTH)).into_owned());
        let entry = Entry { track, time_ns, stream, text };
        if self.first_size < BYTES {
            self.first_size += entry.size();
            return self.first.push(entry);
        }
        self.last_size += entry.size();
        self.last.push_back(entry);
        while self.last_size > BYTES {
            self.last_size -= self.last.pop_front().map_or(0, |oldest| oldest.size());
            self.dropped += 1;
        }
    }

    /// The lines, and in words those that are left out.
    pub fn finish(mut self) -> (Vec<Entry>, Option<String>) {
        let note = format!("{} from the middle of the log are left out.", counted(self.dropped, "line"));
        self.first.extend(self.last);
        (self.first, (self.dropped > 0).then_some(note))
    }
}
