//! Whether a function really leaves a result. A compiler that sees every call need not compute one that none reads.

use binary::Elf;
use model::ModuleAddress;
use rustc_hash::FxHashSet;

use crate::analysis::{Analysis, Callee, Function};
use crate::arch::{Inspect, Native, ResultRegister};

/// Calls that nest deeper count as changing every register.
const MOST_LEVELS: u32 = 3;

pub struct Results<'a> {
    elf: &'a Elf,
    analysis: &'a Analysis<'a>,
    /// The entries that other functions jump to.
    jumped_to: FxHashSet<ModuleAddress>,
}

impl<'a> Results<'a> {
    pub fn new(elf: &'a Elf, analysis: &'a Analysis<'a>) -> Self {
        let places = analysis.functions.iter().flat_map(|function| &function.continues_in);
        Self { elf, analysis, jumped_to: places.map(|&place| analysis.functions[place].entry).collect() }
    }

    /// `has_result` says whether the function that holds an address returns anything.
    pub fn is_left(
        &self,
        function: &Function,
        result: ResultRegister,
        has_result: impl Fn(ModuleAddress) -> bool,
    ) -> bool {
        if !self.may_change(function, result, MOST_LEVELS) {
            return false;
        }
        let call_may_change = |callee| self.call_may_change(callee, result, MOST_LEVELS);
        let mut places = self.analysis.return_addresses(function).peekable();
        self.jumped_to.contains(&function.entry)
            || places.peek().is_none()
            || places.any(|place| Native::may_read_result(self.elf, place, result, &has_result, call_may_change))
    }

    fn may_change(&self, function: &Function, register: ResultRegister, levels: u32) -> bool {
        let changes = |(_, callee)| match callee {
            Callee::Direct(entry) => self.call_may_change(entry, register, levels),
            Callee::Slot(_) => true,
        };
        Native::may_write_result(self.elf, self.analysis.instructions(function), register)
            || function.continues_anywhere
            || self.analysis.has_unnamed_callees(function)
            || self.analysis.calls(function).any(changes)
    }

    /// gcc keeps a value in a scratch register across a call that it knows to leave the register alone.
    fn call_may_change(&self, entry: ModuleAddress, register: ResultRegister, levels: u32) -> bool {
        let callee = self.analysis.function_at(entry).filter(|_| levels > 0);
        callee.is_none_or(|place| self.may_change(&self.analysis.functions[place], register, levels - 1))
    }
}
