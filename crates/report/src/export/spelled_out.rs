//! For the formats that spell out every stack.

use std::io;

use crate::merge::{Detail, Error, Frames, Recordings, Sink, Tree};
use crate::text::count;

struct Pending<Write> {
    tree: Tree,
    is_cut: bool,
    write: Write,
}

impl<Write: FnMut(&Frames, &Tree) -> io::Result<()>> Sink for Pending<Write> {
    fn stacks(&mut self, frames: &Frames, tree: &Tree) -> io::Result<()> {
        if self.tree.nodes.len() > Tree::LARGE / 2 {
            (self.write)(frames, &std::mem::replace(&mut self.tree, Tree::new(tree.kind)))?;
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
    let mut pending = Pending { tree: Tree::new(recordings.kind), is_cut: false, write };
    let frames = recordings.gather(detail, &mut pending)?;
    (pending.write)(&frames, &pending.tree)?;
    if pending.is_cut {
        recordings.note_of_all(depth_note());
    }
    Ok(frames)
}

pub(super) fn depth_note() -> String {
    let depth = count(Tree::DEEPEST.into());
    format!("A stack deeper than {depth} frames keeps its outer {depth} and its innermost, around [deeper frames].")
}
