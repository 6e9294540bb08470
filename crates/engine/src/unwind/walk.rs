//! Walks the stack of a thread that informer has stopped, or a copy of that stack.

use std::sync::Arc;

use abi::arch::{Abi, ContextWord, Native, Word};
use abi::unwind::{Base, End, Registers, Rule, Slots, Table};
use model::{Address, CodeAddress, InstructionPointer, ModuleAddress, ReturnAddress, TargetAddress};

use super::{Code, table};

/// A frame pointer and a return address.
const FRAME_RECORD: u64 = 16;

/// How to get from a frame at one instruction to its caller's.
#[derive(Clone)]
pub struct Step {
    rule: Rule,
    /// Only for a rule that is a program.
    table: Option<Arc<[u64]>>,
}

impl Step {
    /// For code that is known not to have touched the stack.
    pub const AT_ENTRY: Self = Self { rule: Rule::AT_ENTRY, table: None };
    pub const OUTERMOST: Self = Self { rule: Rule::OUTERMOST, table: None };

    pub fn at(code: &dyn Code, address: ModuleAddress) -> Self {
        Self::in_table(&table::make(code, Some(address)).into(), code, address)
    }

    /// For `in_table`, where a file has no index that would make `at` quick.
    pub fn table_of(code: &dyn Code) -> Arc<[u64]> {
        table::make(code, None).into()
    }

    pub fn in_table(words: &Arc<[u64]>, code: &dyn Code, address: ModuleAddress) -> Self {
        let rule = Table(words).rule_at(address - code.elf().extent().start);
        Self { rule, table: rule.is(Base::Program).then(|| words.clone()) }
    }

    /// For code whose frame pointer points at its caller's, which lies just below the return address.
    pub fn by_frame_pointer() -> Self {
        Self::of(Base::FramePointer, FRAME_RECORD, 8, FRAME_RECORD)
    }

    /// For code that has moved the stack pointer this far, and keeps its caller's frame pointer as `by_frame_pointer`.
    /// Go saves a link register at the stack pointer.
    pub fn by_frame_size(size: u64) -> Self {
        let slot = if Native::HAS_LINK_REGISTER { size } else { Native::RETURN_ADDRESS_SLOT };
        match size {
            0 => Self::AT_ENTRY,
            _ => Self::of(Base::StackPointer, size + Native::RETURN_ADDRESS_SLOT, slot, slot + 8),
        }
    }

    /// How far the frame pointer is above the stack pointer, if the code keeps one and the rule counts from the other.
    pub fn frame_record_offset(&self) -> Option<u64> {
        let slot = self.rule.frame_pointer_slot();
        let has_record = self.rule.is(Base::StackPointer) && slot == self.rule.return_slot() + 8;
        has_record.then(|| self.rule.offset().wrapping_sub(slot))
    }

    pub fn needs_link(&self) -> bool {
        self.rule.is(Base::Leaf)
    }

    pub fn is_outermost(&self) -> bool {
        self.rule.is(Base::Outermost)
    }

    fn of(base: Base, offset: u64, return_address: u64, frame_pointer: u64) -> Self {
        let kept = std::array::from_fn(|place| if place == 0 { frame_pointer } else { 0 });
        Self { rule: Rule::new(base, offset, Slots { return_address, kept }).unwrap_or(Rule::UNKNOWN), table: None }
    }
}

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

    /// For a thread of which nothing else is known.
    pub fn innermost_at(instruction: TargetAddress, stack: TargetAddress) -> Self {
        let mut frame = Self(Registers::default());
        frame.0.is_interrupted = true;
        frame.move_to(instruction, stack);
        frame
    }

    /// A system call leaves its arguments in their registers. `vfork` keeps its return address in one.
    pub fn with_arguments_of_call(mut self, arguments: [u64; 6]) -> Self {
        for (word, value) in Word::SYSTEM_CALL_ARGUMENTS.into_iter().zip(arguments) {
            let register = Native::IN_PT_REGS.iter().position(|&index| usize::from(index) == word.index());
            register.into_iter().for_each(|register| self.0.set(register, Some(value)));
        }
        self
    }

    pub fn frame_pointer(&self) -> Option<TargetAddress> {
        self.0.get(Native::FRAME_POINTER).ok().map(TargetAddress)
    }

    /// Where the link register leads, if there is one and it is known.
    pub fn link(&self) -> Option<TargetAddress> {
        let link = self.0.get(Native::RETURN_ADDRESS).ok().filter(|_| Native::HAS_LINK_REGISTER)?;
        Some(TargetAddress(Native::code_address(link)))
    }

    pub fn set_link(&mut self, link: Option<TargetAddress>) {
        if Native::HAS_LINK_REGISTER {
            self.0.set(Native::RETURN_ADDRESS, link.map(|link| link.0));
        }
    }

    pub fn with_frame_pointer(mut self, address: TargetAddress) -> Self {
        self.0.set(Native::FRAME_POINTER, Some(address.0));
        self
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
        self.step(&Step::at(code, address), memory)
    }

    pub fn step(&self, step: &Step, memory: impl Fn(TargetAddress) -> Option<u64>) -> Result<Self, End> {
        let (mut registers, table) = (self.0, Table(step.table.as_deref().unwrap_or_default()));
        table.step(step.rule, &mut registers, |address| memory(TargetAddress(address))).map(|()| Self(registers))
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
