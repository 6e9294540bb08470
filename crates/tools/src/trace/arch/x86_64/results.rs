//! Whether a function really leaves a result. A compiler that sees every call need not compute one that none reads.

use binary::Elf;
use iced_x86::{FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, Register};
use model::ModuleAddress;
use patch::{Analysis, Callee, Function};
use rustc_hash::FxHashSet;

use super::convention::Source;
use super::instructions::{decode, is_write, successors};

/// A result that may be read further on than this counts as read.
const MOST_INSTRUCTIONS: usize = 200;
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
    pub fn is_left(&self, function: &Function, result: Source, has_result: impl Fn(ModuleAddress) -> bool) -> bool {
        let register = match result {
            Source::Register(_) if !self.may_change(function, Register::RAX, MOST_LEVELS) => return false,
            Source::Register(_) => Register::RAX,
            Source::Vector(_) => Register::XMM0.full_register(),
            _ => return true,
        };
        let mut places = self.analysis.return_addresses(function).peekable();
        self.jumped_to.contains(&function.entry)
            || places.peek().is_none()
            || places.any(|place| self.may_read(place, register, &has_result))
    }

    fn may_change(&self, function: &Function, register: Register, levels: u32) -> bool {
        let mut factory = InstructionInfoFactory::new();
        let writes = |address| {
            let instruction = decode(self.elf, address);
            let mut uses = factory.info(&instruction).used_registers().iter();
            instruction.mnemonic() == Mnemonic::Syscall
                || uses.any(|used| used.register().full_register() == register && is_write(used.access()))
        };
        let changes = |(_, callee)| match callee {
            Callee::Direct(entry) => self.call_may_change(entry, register, levels),
            Callee::Slot(_) => true,
        };
        self.analysis.instructions(function).any(writes)
            || function.continues_anywhere
            || self.analysis.has_unnamed_callees(function)
            || self.analysis.calls(function).any(changes)
    }

    /// gcc keeps a value in a scratch register across a call that it knows to leave the register alone.
    fn call_may_change(&self, entry: ModuleAddress, register: Register, levels: u32) -> bool {
        let callee = self.analysis.function_at(entry).filter(|_| levels > 0);
        callee.is_none_or(|place| self.may_change(&self.analysis.functions[place], register, levels - 1))
    }

    fn may_read(&self, start: ModuleAddress, register: Register, has_result: impl Fn(ModuleAddress) -> bool) -> bool {
        let (mut pending, mut seen, mut factory) = (vec![start.0], FxHashSet::default(), InstructionInfoFactory::new());
        while let Some(address) = pending.pop() {
            if !seen.insert(address) {
                continue;
            }
            let instruction = decode(self.elf, ModuleAddress(address));
            let uses = factory.info(&instruction).used_registers().iter();
            let accesses: Vec<_> =
                uses.filter(|it| it.register().full_register() == register).map(|it| it.access()).collect();
            let is_call = instruction.mnemonic() == Mnemonic::Call;
            let is_passed_on = match instruction.flow_control() {
                FlowControl::Return => has_result(ModuleAddress(address)),
                // A vector result is in place to be the next call's argument, and a jump may be that of a `switch`.
                FlowControl::IndirectBranch => register != Register::RAX || !instruction.is_ip_rel_memory_operand(),
                _ => is_call && register != Register::RAX,
            };
            if is_passed_on || seen.len() > MOST_INSTRUCTIONS || accesses.iter().any(|&it| it != OpAccess::Write) {
                return true;
            }
            let callee = ModuleAddress(instruction.near_branch_target());
            if accesses.is_empty() && !(is_call && self.call_may_change(callee, register, MOST_LEVELS)) {
                pending.extend(successors(&instruction));
            }
        }
        false
    }
}
