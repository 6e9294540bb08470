//! What the code of a site depends on, whatever the instruction set.

use abi::arch::{ContextWord, Word};

use crate::instruction::Instruction;
use crate::library::{Position, Site, Step};
use crate::{FunctionId, Helper, Verified};

/// A signal handler that runs between the two sites of a watched access has its stack pointer further away than this.
pub(super) const STACK_DRIFT: i32 = 64;

impl Verified {
    pub(super) fn code_of(&self, routine: usize) -> (FunctionId, &[Instruction]) {
        let function = self.program().routines[routine].function;
        (function, &self.program().functions[function.0].code)
    }

    /// The words of `pt_regs` that a routine may read, each with its index in the routine's own context.
    pub(super) fn words_read(&self, routine: usize) -> impl Iterator<Item = (usize, Word)> {
        let words = self.program().routines[routine].context.words().iter().enumerate();
        words
            .filter(move |(index, _)| self.routines[routine].context >> index & 1 != 0)
            .filter_map(|(index, word)| Some((index, (*word)?)))
    }

    /// The set of words that a step's routines may read.
    pub(super) fn words(&self, step: &Step) -> u64 {
        if *step == Step::Resume(None) {
            return u64::MAX;
        }
        let words = step.routines().into_iter().flat_map(|routine| self.words_read(routine));
        words.fold(0, |all, (_, word)| all | word.bit())
    }

    pub(super) fn needs_address(&self, step: &Step) -> bool {
        self.words(step) & Word::INSTRUCTION_POINTER.bit() != 0
    }

    pub(super) fn needs_cookie(&self, routine: usize) -> bool {
        self.routines[routine].helpers.contains(&Helper::Cookie)
    }

    /// The site without what its code does not depend on, so that sites can share code.
    pub(super) fn essence(&self, site: &Site) -> Site {
        let mut site = site.clone();
        let needs_address = self.needs_address(&site.step);
        match (&mut site.step, &mut site.position) {
            (Step::Access { function, .. }, Position::Known { address, .. }) => (*function, *address) = (0, 0),
            (Step::Accessed(_), Position::Known { address, .. }) => *address = 0,
            (_, position) if !needs_address => *position = Position::Anywhere,
            _ => {}
        }
        if let Step::Run(runs) | Step::Enter(runs) | Step::Return(runs) = &mut site.step {
            runs.iter_mut().filter(|run| !self.needs_cookie(run.routine)).for_each(|run| run.cookie = 0);
        }
        site
    }
}
