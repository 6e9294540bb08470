//! For the formats that spell out every stack.

use std::io;

use query::merge::Recordings;
use query::tree::{Detail, Frames, Tree};
use query::{Error, Sink};
use recording::Source;
use text::count;

/// Viewers hold every stack in memory, frame by frame.
const MANY_STACKS: usize = 1_000_000;

struct Pending<Write> {
    tree: Tree,
    stacks_written: usize,
    is_cut: bool,
    write: Write,
}

impl<Write: FnMut(&Frames, &Tree) -> io::Result<()>> Sink for Pending<Write> {
    fn most_nodes(&self) -> usize {
        Tree::LARGE
    }

    fn stacks(&mut self, frames: &Frames, tree: &Tree) -> io::Result<()> {
        if self.tree.nodes.len() > Tree::LARGE / 2 {
            self.stacks_written += self.tree.nodes.len();
            (self.write)(frames, &std::mem::replace(&mut self.tree, Tree::new(&tree.measures)))?;
        }
        self.is_cut |= self.tree.absorb(tree);
        Ok(())
    }
}

/// Hands `write` one tree of bounded depth, or several if there are very many stacks. A stack may then be in more
/// than one, and readers add them up.
pub(super) fn gather(
    recordings: &mut Recordings,
    detail: Detail,
    write: impl FnMut(&Frames, &Tree) -> io::Result<()>,
) -> Result<Frames, Error> {
    let mut pending = Pending { tree: Tree::new(&recordings.measures), stacks_written: 0, is_cut: false, write };
    let frames = recordings.gather(detail, &mut pending)?;
    (pending.write)(&frames, &pending.tree)?;
    if pending.is_cut {
        recordings.note_of_all(depth_note());
    }
    if recordings.measures.source == Source::Calls && pending.stacks_written + pending.tree.nodes.len() > MANY_STACKS {
        let remedy = "Leave out the short calls, as with -t 5us.";
        recordings.note_of_all(format!("Over a million stacks may be too many for a viewer. {remedy}"));
    }
    Ok(frames)
}

pub(super) fn depth_note() -> String {
    let depth = count(Tree::DEEPEST.into());
    format!("A stack deeper than {depth} frames keeps its outer {depth} and its innermost, around [deeper frames].")
}
