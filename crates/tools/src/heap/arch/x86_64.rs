//! Instructions and registers of x86-64.

use binary::Elf;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use model::ModuleAddress;
use supervise::arch::Registers;

fn decode(elf: &Elf, at: ModuleAddress) -> Instruction {
    Decoder::with_ip(64, elf.bytes_from(at).unwrap_or_default(), at.0, DecoderOptions::NONE).decode()
}

pub fn is_unconditional_jump(elf: &Elf, at: ModuleAddress) -> bool {
    decode(elf, at).mnemonic() == Mnemonic::Jmp
}

pub fn is_indirect_jump(elf: &Elf, at: ModuleAddress) -> bool {
    decode(elf, at).flow_control() == FlowControl::IndirectBranch
}

/// The fixed address that an instruction has as its operand in memory.
pub fn variable_read(elf: &Elf, at: ModuleAddress) -> Option<ModuleAddress> {
    let instruction = decode(elf, at);
    let is_fixed = matches!(instruction.memory_base(), Register::RIP | Register::None)
        && instruction.memory_index() == Register::None
        && instruction.segment_prefix() == Register::None;
    let reads = instruction.mnemonic() != Mnemonic::Lea && instruction.op_kinds().any(|kind| kind == OpKind::Memory);
    (is_fixed && reads).then(|| ModuleAddress(instruction.memory_displacement64()))
}

/// That many arguments of a system call, and the registers that its callers keep. The rest hold what earlier calls left.
pub fn live_at_call(registers: &Registers, arguments: usize) -> Vec<u64> {
    let libc::user_regs_struct { rbx, rbp, r12, r13, r14, r15, .. } = registers.0;
    [&[rbx, rbp, r12, r13, r14, r15], &registers.arguments()[..arguments]].concat()
}

/// Where the direct call goes that returns to this address.
pub fn called_before(elf: &Elf, return_address: ModuleAddress) -> Option<ModuleAddress> {
    let call = decode(elf, ModuleAddress(return_address.0.checked_sub(5)?));
    (call.is_call_near() && call.next_ip() == return_address.0).then(|| ModuleAddress(call.near_branch_target()))
}

pub const STACK_POINTER: gimli::Register = gimli::X86_64::RSP;

/// The registers of a function that has made a call, as `Registers::by_dwarf_number` has them.
pub struct Frame(pub [u64; 17]);

impl Frame {
    /// That of the caller of a function that has pushed nothing.
    pub fn above_leaf(registers: &Registers, read_word: impl Fn(u64) -> Option<u64>) -> Option<Self> {
        let (mut above, stack) = (registers.by_dwarf_number(), registers.stack().0);
        (above[usize::from(STACK_POINTER.0)], above[16]) = (stack.checked_add(8)?, read_word(stack)?);
        Some(Self(above))
    }

    pub fn instruction(&self) -> u64 {
        self.0[16]
    }

    pub fn stack(&self) -> u64 {
        self.0[usize::from(STACK_POINTER.0)]
    }

    pub fn kept_registers(&self) -> Vec<u64> {
        use gimli::X86_64 as X;
        [X::RBX, X::RBP, X::R12, X::R13, X::R14, X::R15].map(|register| self.0[usize::from(register.0)]).into()
    }
}
