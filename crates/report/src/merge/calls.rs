//! Turns a trace's events into a tree of stacks.

use recording::Chunk;
use recording::calls::{Decoder, Event, Leave};
use rustc_hash::FxHashMap;

use super::measure::{CALLS, TIME};
use super::{Frame, Frames, Kind, ROOT, Sink, Tree};
use crate::{Contents, Error};

#[derive(Clone, Copy, Default)]
struct Thread {
    /// Its stack.
    node: u32,
    time_ns: u64,
}

/// The threads of one recording.
#[derive(Default)]
pub(super) struct Threads {
    frame_of: Vec<u32>,
    /// Those with open frames.
    threads: FxHashMap<u32, Thread>,
    /// The nodes that their stacks took when the tree was last begun anew.
    carried_over: usize,
    pub has_inferred_switches: bool,
}

impl Threads {
    /// Gives the frame of each function so far.
    pub fn learn_functions(&mut self, contents: &Contents, frames: &mut Frames) -> &[u32] {
        for function in &contents.functions[self.frame_of.len()..] {
            let (module, file) = (function.module.clone(), function.file.clone());
            let (address, line) = (function.address, function.line);
            self.frame_of.push(frames.function(Frame { module, address, file, line, ..Frame::named(&function.name) }));
        }
        &self.frame_of
    }

    pub fn add(
        &mut self,
        contents: &Contents,
        chunk: &Chunk,
        frames: &mut Frames,
        tree: &mut Tree,
        sink: &mut dyn Sink,
    ) -> Result<(), Error> {
        let calls = Decoder::new(chunk)?;
        let number = calls.thread;
        if number as usize >= contents.threads.len() {
            return Err(recording::Error::Malformed("calls come before their thread".into()).into());
        }
        let mut thread = self.threads.remove(&number).unwrap_or_default();
        let decoded = calls.for_each(|time_ns, event| {
            self.has_inferred_switches |= matches!(event, Event::Switch { inferred: true });
            thread.add(time_ns, event, &self.frame_of, frames, tree)
        });
        if thread.node != ROOT {
            self.threads.insert(number, thread);
        }
        if tree.nodes.len() > Tree::LARGE.max(2 * self.carried_over) {
            sink.stacks(frames, tree)?;
            self.begin_anew(tree);
        }
        Ok(decoded?)
    }

    /// Leaves only the open stacks, without figures.
    fn begin_anew(&mut self, tree: &mut Tree) {
        let old = std::mem::replace(tree, Tree::new(Kind::Calls));
        for thread in self.threads.values_mut() {
            let stack: Vec<_> = old.stack(thread.node).collect();
            thread.node = stack.iter().rev().fold(ROOT, |parent, &node| tree.child(parent, old.frame(node)));
        }
        self.carried_over = tree.nodes.len();
    }
}

impl Thread {
    /// `None` if the event makes no sense here.
    #[inline(always)]
    fn add(
        &mut self,
        time_ns: u64,
        event: Event,
        frame_of: &[u32],
        frames: &mut Frames,
        tree: &mut Tree,
    ) -> Option<()> {
        let elapsed = time_ns.checked_sub(self.time_ns)?;
        self.time_ns = time_ns;
        let innermost = Some(self.node).filter(|&node| node != ROOT);
        if let Some(node) = innermost {
            tree.add_one(node, TIME, elapsed);
        }
        let frame = |function: u32| frame_of.get(function as usize).copied();
        match event {
            Event::Enter(function) => {
                self.node = tree.child(self.node, frame(function)?);
                tree.add_one(self.node, CALLS, 1);
            }
            Event::Leave(how) => {
                let node = tree.nodes[innermost? as usize];
                if how == Leave::Inferred {
                    frames[node.frame as usize].has_unseen_ends = true;
                }
                self.node = node.parent;
            }
            Event::Reopen(function) => self.node = tree.child(self.node, frame(function)?),
            Event::Replace(function) => {
                self.node = tree.successor(innermost?, frame(function)?);
                tree.add_one(self.node, CALLS, 1);
            }
            _ => {}
        }
        Some(())
    }
}
