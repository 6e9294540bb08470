//! Unwinds a thread from outside, with nothing but its mappings to go by. Crashes and samples both get their stacks here.

mod code_file;
mod code_map;
mod guess;
mod reach;
mod reader;

use std::sync::Arc;

use model::{Bias, CodeAddress, ModuleAddress, TargetAddress};
use supervise::{Memory, Tracee};

pub use self::code_file::CodeFile;
pub(crate) use self::code_file::Files;
pub use self::code_map::CodeMap;
pub use self::reader::Reader;
use crate::unwind::{self, End, Step};

/// An instruction, and the stack pointer at it.
pub type Position = (TargetAddress, TargetAddress);

/// A position, and what is in the link register there if that is known.
pub(crate) type Linked = (Position, Option<TargetAddress>);

/// For a position in informer's own code, the one in the program that it stands for.
pub(crate) type InProgram<'a> = &'a dyn Fn(Linked, &Memory) -> Option<Linked>;

#[derive(Clone)]
pub struct Frame {
    /// Where the thread stood, and what that stands for if it is in informer's code.
    pub positions: [Position; 2],
    /// The second of those instructions.
    pub address: CodeAddress<TargetAddress>,
    /// `None` for generated code.
    pub file: Option<(Arc<CodeFile>, Bias)>,
    /// It is the kernel's frame between a handler and what its signal interrupted.
    pub is_signal: bool,
}

impl Frame {
    /// The name that users see for a frame which `is_signal`.
    pub const SIGNAL: &str = "<signal handler called>";

    pub fn in_file(&self) -> Option<(&Arc<CodeFile>, CodeAddress<ModuleAddress>)> {
        self.file.as_ref().map(|(file, bias)| (file, self.address.map(|address| bias.to_module(address))))
    }
}

#[derive(Clone)]
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<Frame>,
    pub end: End,
}

pub(crate) struct Walk<'a> {
    pub thread: Tracee,
    pub code: &'a mut CodeMap,
    pub files: &'a mut Files,
    pub memory: &'a Reader<'a>,
    pub in_program: InProgram<'a>,
    pub most_frames: usize,
    /// Where a file has no rule, or a register is lost, it goes by what the stack looks like. A crash may have damaged that.
    pub may_guess: bool,
}

impl Walk<'_> {
    pub fn from(mut self, mut frame: unwind::Frame) -> Stack {
        let (mut frames, memory) = (Vec::new(), self.memory);
        self.code.begin_walk();
        let end = loop {
            let position = (frame.address().shown(), frame.stack());
            // A stack mostly overflows in a stub, which reaches further down than the program does.
            let linked = (position, frame.link());
            let moved = frame.is_interrupted().then(|| (self.in_program)(linked, memory.uncached())).flatten();
            let (moved, link) = moved.unwrap_or(linked);
            frame.set_link(link);
            frame.move_to(moved.0, moved.1);

            let address = frame.address();
            let found = self.code.find(address.for_lookup(), frames.is_empty(), self.thread, self.files, memory);
            let caller = match &found {
                // It is no return address, so the stack has been overwritten.
                None if !frame.is_interrupted() => break End::NoRule,
                // A call through a bad pointer.
                None => frame.step(&Step::AT_ENTRY, |at| memory.word(at)),
                Some(file) => self.caller(frame, file.as_ref()),
            };
            let is_signal = caller.is_ok_and(|caller| caller.is_interrupted());
            frames.push(Frame { positions: [position, moved], address, file: found.flatten(), is_signal });
            frame = match caller {
                Ok(_) if frames.len() == self.most_frames => break End::TooDeep,
                Ok(caller) => caller,
                Err(end) => break end,
            };
        };
        if end != End::Outermost && self.may_guess && frames.len() > 1 && guess::is_new_thread(&frames[0]) {
            frames.truncate(1);
            return Stack { frames, end: End::Outermost };
        }
        Stack { frames, end }
    }

    fn caller(&mut self, frame: unwind::Frame, file: Option<&(Arc<CodeFile>, Bias)>) -> Result<unwind::Frame, End> {
        let located = file.map(|(file, bias)| (&**file, *bias, bias.to_module(frame.address().for_lookup())));
        let step = located.and_then(|(file, _, address)| file.step_at(address));
        match (
            step.as_ref().map_or(Err(End::NoRule), |step| frame.step(step, |at| self.memory.word(at))),
            step,
            located,
        ) {
            (caller, ..) if !self.may_guess => caller,
            (Err(End::LostRegister), Some(step), Some(located)) => self.caller_by_search(frame, &step, located),
            (Err(End::NoRule), ..) => self.caller_without_rule(frame, located),
            (caller, ..) => caller,
        }
    }
}
