//! Puts an interpreter's own functions in their places among the native frames of a stack.
//!
//! An interpreter runs scripts in one native function, its *loop*. Each frame of the loop stands for a group of the
//! script's frames. What the interpreter's other functions do below a script's function counts as that function's own.

pub(crate) mod python;

use std::rc::Rc;

use engine::outside::{CodeFile, Frame};
use engine::{Sample, Sink};
use model::{Bias, Gap, GapKind, ModuleAddress, Place};
use rustc_hash::FxHashMap;
use supervise::Pid;
use text::os_text;

pub(crate) struct ScriptFunction {
    /// Each that one interpreter has has its own.
    pub id: usize,
    pub name: String,
    pub file: String,
    pub defined: u32,
}

impl ScriptFunction {
    pub fn place(&self, line: Option<u32>) -> Place {
        let frame = model::Frame {
            file: Some(self.file.clone()),
            line,
            defined: Some(self.defined),
            ..model::Frame::named(&self.name)
        };
        Place { module: Some(self.file.clone()), address: 0, frames: vec![frame] }
    }
}

/// A function, and the line that it has reached.
pub(crate) type ScriptFrame = (Rc<ScriptFunction>, Option<u32>);

pub(crate) enum Woven<'a> {
    Native(&'a Frame),
    Script(Rc<ScriptFunction>, Option<u32>),
}

/// One file of code that is an interpreter. To add a language, implement this and add it to `recognise`.
trait Interpreter {
    fn is_in_loop(&self, address: ModuleAddress) -> bool;
    /// The groups of the sample's thread. They and their frames have the innermost first.
    fn groups(&mut self, sample: &Sample<'_>, bias: Bias, functions: &mut Functions) -> Option<Vec<Vec<ScriptFrame>>>;
    fn forget(&mut self, pid: Pid);
}

/// The error says why an interpreter's frames cannot be read.
fn recognise(file: &CodeFile) -> Option<Result<Box<dyn Interpreter>, String>> {
    let parts_of = |entry| {
        let functions = binary::Functions::find(&file.elf, None).unwrap_or_default();
        functions.parts_of(entry).map(|part| part.range.clone()).collect()
    };
    python::Python::of(&file.elf, parts_of).map(|python| Ok(Box::new(python::Sampled::new(python?)) as _))
}

/// Gives a group of frames to each of the outermost `loops`, and says how many inner loops get none. Groups and their frames
/// have the innermost first, and there is at least one group and one loop.
pub(crate) fn align<T: Clone>(groups: &mut Vec<Vec<T>>, loops: usize, is_whole: bool) -> usize {
    // The innermost loop may have yet to link its frame, and a stack that is cut short lacks its outer loops.
    let extra = groups.len().saturating_sub(loops);
    let merged = if is_whole { 0..extra + 1 } else { groups.len() - extra - 1..groups.len() };
    let group = groups[merged.clone()].concat();
    groups.splice(merged, [group]);
    loops - groups.len()
}

/// One for each name and place in the source, whichever processes run it.
#[derive(Default)]
pub(crate) struct Functions(FxHashMap<(String, String, u32), Rc<ScriptFunction>>);

impl Functions {
    /// `full_name` is asked only for a function that is new.
    fn get(
        &mut self,
        name: String,
        file: String,
        defined: u32,
        full_name: impl FnOnce(&str, &str) -> String,
    ) -> Rc<ScriptFunction> {
        let id = self.0.len();
        let make = |(name, file, _): &(String, String, u32)| {
            Rc::new(ScriptFunction { id, name: full_name(name, file), file: file.clone(), defined })
        };
        self.0.entry((name, file, defined)).or_insert_with_key(make).clone()
    }
}

#[derive(Default)]
pub(crate) struct Interpreters {
    /// By the id of each file that a stack has led through.
    files: FxHashMap<usize, Option<Box<dyn Interpreter>>>,
    functions: Functions,
}

impl Interpreters {
    pub fn forget(&mut self, pid: Pid) {
        self.files.values_mut().flatten().for_each(|interpreter| interpreter.forget(pid));
    }

    /// The sample's frames, innermost first.
    pub fn weave<'a>(&mut self, sample: &Sample<'a>, out: &mut dyn Sink) -> Vec<Woven<'a>> {
        let frames = &sample.stack.frames;
        let loops: Vec<_> = (0..frames.len()).filter(|&depth| self.is_loop(&frames[depth], out)).collect();
        let found = loops.first().and_then(|&depth| {
            let (file, bias) = frames[depth].file.as_ref()?;
            Some((file.id, self.files.get_mut(&file.id)?.as_mut()?.groups(sample, *bias, &mut self.functions)?))
        });
        let Some((interpreter, mut groups)) = found.filter(|(_, groups)| groups.iter().any(|group| !group.is_empty()))
        else {
            return frames.iter().map(Woven::Native).collect();
        };
        let idle = align(&mut groups, loops.len(), sample.stack.end.is_whole());
        let (mut groups, loops) = (loops[idle..].iter().zip(groups).peekable(), &loops);
        let mut woven = Vec::new();
        for (depth, frame) in frames.iter().enumerate() {
            let is_interpreters = frame.file.as_ref().is_some_and(|(file, _)| file.id == interpreter);
            match groups.next_if(|&(&at, _)| at == depth) {
                Some((_, group)) => {
                    woven.extend(group.into_iter().map(|(function, line)| Woven::Script(function, line)))
                }
                None if is_interpreters && loops.last().is_some_and(|&outermost| depth < outermost) => {}
                None => woven.push(Woven::Native(frame)),
            }
        }
        woven
    }

    fn is_loop(&mut self, frame: &Frame, out: &mut dyn Sink) -> bool {
        let Some((file, address)) = frame.in_file() else { return false };
        let interpreter = self.files.entry(file.id).or_insert_with(|| {
            let gap = |reason: &String| out.gap(Gap::new(GapKind::Detail, reason).in_module(os_text(&file.elf.path)));
            recognise(file)?.inspect_err(gap).ok()
        });
        interpreter.as_ref().is_some_and(|interpreter| interpreter.is_in_loop(address.for_lookup()))
    }
}
