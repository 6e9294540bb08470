//! Turns a trace's events into a tree of stacks.

use recording::Chunk;
use recording::calls::{Decoder, Event, Leave};
use rustc_hash::FxHashMap;

use super::measure::{CALLS, TIME};
use super::{Frame, Frames, Kind, ROOT, Sink, Tree};
use crate::{Contents, Error};

#[derive(Default)]
struct Thread {
    /// The node of each open frame.
    stack: Vec<u32>,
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
        if !thread.stack.is_empty() {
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
        let mut copies = FxHashMap::from_iter([(ROOT, ROOT)]);
        for open in self.threads.values_mut().flat_map(|thread| &mut thread.stack) {
            let uncopied: Vec<_> = old.stack(*open).take_while(|node| !copies.contains_key(node)).collect();
            for &node in uncopied.iter().rev() {
                copies.insert(node, tree.child(copies[&old.nodes[node as usize].parent], old.frame(node)));
            }
            *open = copies[open];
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
        let innermost = self.stack.last().copied();
        if let Some(node) = innermost {
            tree.add_one(node, TIME, elapsed);
        }
        let frame = |function: u32| frame_of.get(function as usize).copied();
        let called = match event {
            Event::Enter(function) => tree.child(innermost.unwrap_or(ROOT), frame(function)?),
            Event::Replace(function) => {
                let (caller, callee) = (self.stack.pop()?, frame(function)?);
                tree.successor(self.stack.last().copied().unwrap_or(ROOT), caller, callee)
            }
            Event::Reopen(function) => {
                self.stack.push(tree.child(innermost.unwrap_or(ROOT), frame(function)?));
                return Some(());
            }
            Event::Leave(how) => {
                let node = self.stack.pop()?;
                if how == Leave::Inferred {
                    frames[tree.frame(node) as usize].has_unseen_ends = true;
                }
                return Some(());
            }
            _ => return Some(()),
        };
        tree.add_one(called, CALLS, 1);
        self.stack.push(called);
        Some(())
    }
}
