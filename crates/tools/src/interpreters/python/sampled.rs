//! Reads the frames of a sample from outside.

use abi::python::Extent;
use engine::Sample;
use model::{Bias, ModuleAddress, TargetAddress};
use rustc_hash::FxHashMap;
use supervise::Pid;

use super::super::{Functions, Interpreter, ScriptFrame};
use super::{Code, Python};

/// Above real use. Memory that is being changed may hold a list that never ends.
const MOST_FRAMES: usize = 8192;

pub(crate) struct Sampled {
    python: Python,
    processes: FxHashMap<Pid, Known>,
}

#[derive(Default)]
struct Known {
    /// By thread: its state, and the id in that.
    states: FxHashMap<Pid, (u64, u64)>,
    /// By address, each with its fingerprint.
    code: FxHashMap<u64, (u64, Code)>,
}

impl Sampled {
    pub fn new(python: Python) -> Self {
        Self { python, processes: FxHashMap::default() }
    }

    /// A state has `pthread_self()`, which points just above the stack of any thread but a process's first. The first has
    /// the oldest state.
    fn states_of(&self, stack: TargetAddress, bias: Bias, read: &impl Fn(u64) -> Option<u64>) -> Vec<(u64, u64)> {
        let Python { layout, runtime, .. } = &self.python;
        let states = layout.states(bias.to_target(*runtime).0, read);
        let mut states: Vec<_> = states.filter_map(|it| Some((it, read(it.wrapping_add(layout.thread_id))?))).collect();
        let own =
            states.iter().map(|&(_, id)| id).filter(|&id| id > stack.0).min().or(states.last().map(|&(_, id)| id));
        states.retain(|&(_, id)| Some(id) == own);
        states
    }
}

impl Interpreter for Sampled {
    fn is_in_loop(&self, address: ModuleAddress) -> bool {
        self.python.is_in_loop(address)
    }

    fn groups(&mut self, sample: &Sample<'_>, bias: Bias, functions: &mut Functions) -> Option<Vec<Vec<ScriptFrame>>> {
        let (thread, layout, read) = (sample.thread, self.python.layout, &|at| sample.memory.word(TargetAddress(at)));
        let running = |(state, id)| Some(((state, id), layout.innermost_frame(state, |found| found == id, read)?));
        let last = self.processes.get(&thread.pid).and_then(|known| known.states.get(&thread.tid)).copied();
        let stack = sample.stack.frames.last()?.positions[1].1;
        let (state, mut address) =
            last.and_then(running).or_else(|| self.states_of(stack, bias, read).into_iter().find_map(running))?;
        let known = self.processes.entry(thread.pid).or_default();
        known.states.insert(thread.tid, state);

        // A frame that is just being set up or torn down may have no sound code.
        let mut name = |(address, offset)| {
            let fingerprint = layout.fingerprint(address, read)?;
            if known.code.get(&address).is_none_or(|known| known.0 != fingerprint) {
                let code = layout.code(address, read)?;
                let bytes = |part: Extent| sample.memory.bytes(TargetAddress(part.address), part.length as usize);
                let texts = [(&*bytes(code.name)?, code.name.width), (&*bytes(code.file)?, code.file.width)];
                let code = Code::new(layout.minor, texts, bytes(code.lines)?, code.first_line, thread.tid, functions);
                known.code.insert(address, (fingerprint, code));
            }
            known.code[&address].1.frame_at(offset)
        };
        let (mut groups, mut group) = (Vec::new(), Vec::new());
        for _ in 0..MOST_FRAMES {
            let frame = layout.frame(address, read)?;
            group.extend(frame.place.and_then(&mut name));
            groups.extend(frame.ends_group.then(|| std::mem::take(&mut group)));
            address = frame.previous;
            if address == 0 {
                break;
            }
        }
        groups.extend((!group.is_empty()).then_some(group));
        Some(groups)
    }

    fn forget(&mut self, pid: Pid) {
        self.processes.remove(&pid);
    }
}
