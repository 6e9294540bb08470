//! Weighs a tree with the calls of one recording.

use recording::calls::Leave;
use recording::{Chunk, Measures};
use rustc_hash::FxHashMap;

use super::durations::Durations;
use super::net;
use crate::contents::Contents;
use crate::tree::{Frame, Frames, ROOT, Tree};
use crate::walk::{Step, Walker};

#[derive(Default)]
struct Thread {
    /// The node of each open frame.
    stack: Vec<u32>,
    /// The node that was left last.
    left: u32,
    /// Up to when its time is in the tree.
    counted_ns: u64,
}

pub(crate) struct CallTree {
    pub tree: Tree,
    /// The frame of each of the recording's functions.
    pub frame_of: Vec<u32>,
    /// By frame, if they are wanted: those of the calls that ran in one stretch.
    pub durations: Option<Vec<Durations>>,
    pub inferred_switches: u64,
    walker: Walker,
    /// Those with open frames.
    threads: FxHashMap<usize, Thread>,
    /// The nodes that their stacks took when the tree was last begun anew.
    carried_over: usize,
    has_spilled: bool,
}

impl CallTree {
    pub fn new() -> Self {
        let (frame_of, durations, inferred_switches, walker, threads, carried_over) = Default::default();
        let tree = Tree::new(&Measures::of_calls());
        Self { tree, frame_of, durations, inferred_switches, walker, threads, carried_over, has_spilled: false }
    }

    pub fn learn_functions(&mut self, contents: &Contents, frames: &mut Frames) {
        for function in &contents.functions[self.frame_of.len()..] {
            let (module, file) = (function.module.clone(), function.file.clone());
            let (address, line) = (function.address, function.line);
            let named = Frame { parameters: function.parameters.clone(), ..Frame::named(&function.name) };
            self.frame_of.push(frames.function(Frame { module, address, file, line, ..named }));
        }
        self.durations.iter_mut().for_each(|durations| durations.resize(frames.len(), Durations::default()));
    }

    pub fn add(&mut self, contents: &Contents, chunk: &Chunk, frames: &mut Frames) -> Result<(), recording::Error> {
        self.learn_functions(contents, frames);
        let mut walker = std::mem::take(&mut self.walker);
        let walked = walker.resume(contents, chunk).and_then(|walk| {
            let (number, mut thread) = (walk.thread, self.threads.remove(&walk.thread).unwrap_or_default());
            let walked = walk.for_each(
                #[inline(always)]
                |time_ns, step| self.count(&mut thread, time_ns, step, frames),
            );
            self.threads.extend((!thread.stack.is_empty()).then_some((number, thread)));
            walked
        });
        self.walker = walker;
        walked
    }

    /// If the tree has more than `most` nodes, hands it on and begins it anew.
    pub fn spill<E>(
        &mut self,
        contents: &Contents,
        most: usize,
        take: impl FnOnce(&Tree) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.tree.nodes.len() > most.max(2 * self.carried_over) {
            net::correct(&mut self.tree, contents.site_cost, 0);
            self.has_spilled = true;
            take(&self.tree)?;
            self.tree.begin_anew(self.threads.values_mut().flat_map(|thread| &mut thread.stack));
            self.carried_over = self.tree.nodes.len();
        }
        Ok(())
    }

    pub fn finish(&mut self, contents: &Contents, frames: &mut Frames) {
        let mut walker = std::mem::take(&mut self.walker);
        for (number, mut thread) in std::mem::take(&mut self.threads) {
            walker.finish(number, |time_ns, step| self.count(&mut thread, time_ns, step, frames));
        }
        // The waits for room are those of all events, so they cannot be shared out among some. One thread's is for a library.
        let is_whole = !self.has_spilled && contents.filters.is_empty() && contents.site_cost.is_some();
        let waits = contents.gaps.iter().filter(|gap| is_whole && gap.tid.is_none()).filter_map(|gap| gap.waited_ns);
        net::correct(&mut self.tree, contents.site_cost, waits.fold(0, u64::saturating_add));
    }

    #[inline(always)]
    fn count(&mut self, thread: &mut Thread, time_ns: u64, step: Step, frames: &mut Frames) {
        match step {
            Step::Enter { call, is_tail_call } => {
                let (below, frame) = (thread.stack.last().copied(), self.frame_of[call.function as usize]);
                let elapsed = time_ns - std::mem::replace(&mut thread.counted_ns, time_ns);
                if let Some(below) = below {
                    self.tree.add_stretch(below, elapsed);
                }
                let node = match is_tail_call {
                    true => self.tree.tail_call(below.unwrap_or(ROOT), thread.left, frame),
                    false => self.tree.child(below.unwrap_or(ROOT), frame),
                };
                self.tree.add_one(node, Measures::CALLS, u64::from(!call.is_resumed));
                thread.stack.push(node);
            }
            Step::Leave { call, how, .. } => {
                let (node, frame) =
                    (thread.stack.pop().unwrap_or(ROOT), self.frame_of[call.function as usize] as usize);
                thread.left = node;
                self.tree.add_stretch(node, time_ns - std::mem::replace(&mut thread.counted_ns, time_ns));
                if how == Leave::Inferred {
                    self.tree.add_one(node, Measures::INFERRED_ENDS, 1);
                    frames[frame].has_unseen_ends = true;
                }
                if let Some(durations) = self.durations.as_mut().map(|all| &mut all[frame]) {
                    durations.unfinished += u64::from(how == Leave::Unfinished);
                    if !call.is_resumed && !matches!(how, Leave::Suspended | Leave::Clipped) {
                        durations.add(time_ns - call.start_ns);
                    }
                }
            }
            Step::Switch { inferred } => self.inferred_switches += u64::from(inferred),
            _ => {}
        }
    }
}
