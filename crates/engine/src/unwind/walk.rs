//! Walks the stack of a thread that informer has stopped, or a copy of that stack.

use abi::arch::{Abi, Native};
use abi::unwind::{End, Registers, Rule, Table};
use model::{Address, CodeAddress, InstructionPointer, ModuleAddress, ReturnAddress, TargetAddress};

use super::{Code, table};

/// The registers of one function on a stack.
///
/// Its steps take two closures. `memory` gives the word at an address. `modules` gives the file whose code holds an
/// address, and the address as that file counts it.
#[derive(Clone, Copy)]
pub struct Frame(Registers);

impl Frame {
    /// For a thread's registers, by their DWARF numbers.
    pub fn innermost(registers: [u64; Native::REGISTERS]) -> Self {
        Self(Registers::of_thread(registers))
    }

    pub fn address(&self) -> CodeAddress<TargetAddress> {
        let address = TargetAddress(self.0.pointers().instruction);
        if self.is_interrupted() { InstructionPointer(address).into() } else { ReturnAddress(address).into() }
    }

    /// It has made no call. If there is a frame before it, that is the kernel's, for a signal handler.
    pub fn is_interrupted(&self) -> bool {
        self.0.is_interrupted
    }

    pub fn stack(&self) -> TargetAddress {
        TargetAddress(self.0.pointers().stack)
    }

    /// The stack pointer that the function which this frame has called had at its entry.
    pub fn stack_of_callee(&self) -> TargetAddress {
        self.stack().back(Native::RETURN_ADDRESS_SLOT)
    }

    /// The values of those that are known.
    pub fn callee_saved_registers(&self) -> impl Iterator<Item = u64> {
        Native::CALLEE_SAVED.iter().filter_map(|&register| self.0.get(register).ok())
    }

    /// As from a stub to the instruction that it stands for.
    pub fn move_to(&mut self, instruction: TargetAddress, stack: TargetAddress) {
        self.0.set(Native::INSTRUCTION_POINTER, Some(instruction.0));
        self.0.set(Native::STACK_POINTER, Some(stack.0));
    }

    pub fn caller<'a>(
        &self,
        memory: impl Fn(TargetAddress) -> Option<u64>,
        modules: impl FnOnce(TargetAddress) -> Option<(&'a dyn Code, ModuleAddress)>,
    ) -> Result<Self, End> {
        let (code, address) = modules(self.address().for_lookup()).ok_or(End::NoRule)?;
        let words = table::make(code, Some(address));
        self.step(Table(&words), Table(&words).rule_at(address - code.elf().extent().start), memory)
    }

    /// The caller of code that is known not to have touched the stack.
    pub fn caller_at_entry(&self, memory: impl Fn(TargetAddress) -> Option<u64>) -> Result<Self, End> {
        self.step(Table::default(), Rule::AT_ENTRY, memory)
    }

    fn step(&self, table: Table<'_>, rule: Rule, memory: impl Fn(TargetAddress) -> Option<u64>) -> Result<Self, End> {
        let mut registers = self.0;
        table.step(rule, &mut registers, |address| memory(TargetAddress(address))).map(|()| Self(registers))
    }

    /// This frame and its callers, up to `most` in all, and why there are no more.
    pub fn backtrace<'a>(
        self,
        most: usize,
        memory: impl Fn(TargetAddress) -> Option<u64>,
        modules: impl Fn(TargetAddress) -> Option<(&'a dyn Code, ModuleAddress)>,
    ) -> (Vec<Self>, End) {
        let mut frames = vec![self];
        loop {
            match frames[frames.len() - 1].caller(&memory, &modules) {
                Ok(_) if frames.len() >= most => return (frames, End::TooDeep),
                Ok(caller) => frames.push(caller),
                Err(end) => return (frames, end),
            }
        }
    }
}
