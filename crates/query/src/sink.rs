//! What takes the trees of recordings as they are read.

use std::io;

use recording::Chunk;

use crate::contents::Contents;
use crate::tree::{Frames, Tree};

pub trait Sink {
    /// A tree of calls with more nodes than this is handed on and begun anew.
    fn most_nodes(&self) -> usize {
        Tree::SMALL
    }

    /// `frame_of` has the frame of each of the recording's functions.
    fn calls(&mut self, _contents: &Contents, _frame_of: &[u32], _chunk: &Chunk) -> Result<(), recording::Error> {
        Ok(())
    }

    /// A part of one recording's weights. The parts add up.
    fn stacks(&mut self, frames: &Frames, tree: &Tree) -> io::Result<()>;

    fn recording_ended(&mut self, _contents: &Contents) {}
}

/// Two that take only stacks and ends.
impl<One: Sink, Other: Sink> Sink for (One, Other) {
    fn stacks(&mut self, frames: &Frames, tree: &Tree) -> io::Result<()> {
        self.0.stacks(frames, tree).and_then(|()| self.1.stacks(frames, tree))
    }

    fn recording_ended(&mut self, contents: &Contents) {
        self.0.recording_ended(contents);
        self.1.recording_ended(contents);
    }
}
