//! Joins the pieces of one thread's output into lines. A line stands where its first piece was printed.

use text::escape_invalid;

/// A longer line is given in parts.
const LONGEST: usize = 4096;

pub(super) struct Line {
    pub descriptor: u8,
    pub time_ns: u64,
    bytes: Vec<u8>,
}

impl Line {
    pub fn text(&self) -> String {
        escape_invalid(&self.bytes)
    }
}

/// The lines that have not had their newline yet.
#[derive(Default)]
pub(super) struct Lines(Vec<Line>);

impl Lines {
    pub fn add(&mut self, time_ns: u64, descriptor: u8, text: &[u8], mut emit: impl FnMut(Line)) {
        for piece in text.split_inclusive(|&byte| byte == b'\n') {
            let begun = self.0.iter().position(|line| line.descriptor == descriptor);
            let mut line = begun.map_or(Line { descriptor, time_ns, bytes: Vec::new() }, |place| self.0.remove(place));
            line.bytes.extend(piece.strip_suffix(b"\n").unwrap_or(piece));
            if piece.ends_with(b"\n") || line.bytes.len() >= LONGEST { emit(line) } else { self.0.push(line) }
        }
    }

    pub fn rest(&mut self) -> Vec<Line> {
        std::mem::take(&mut self.0)
    }
}
