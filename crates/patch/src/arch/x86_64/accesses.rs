//! Which bytes of memory an instruction reads and writes.

use binary::Elf;
use iced_x86::{
    CodeSize, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register, UsedMemory,
};
use model::{Access, Extent, IndexWidth, ModuleAddress, Origin};

use crate::Trigger;
use crate::arch::MemoryUse;

/// `cmpl $0, %fs:0x18; je .+3`, with which glibc 2.36 jumps past a lock prefix if there is only one thread. The
/// instruction that has two starts cannot be moved.
const SKIP_OF_LOCK: [u8; 11] = [0x64, 0x83, 0x3c, 0x25, 0x18, 0, 0, 0, 0, 0x74, 1];

/// The DWARF number of each register, in the order of their encodings.
const DWARF_NUMBERS: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

pub(super) fn memory_use(
    elf: &Elf,
    instruction: &Instruction,
    factory: &mut InstructionInfoFactory,
) -> Option<MemoryUse> {
    let is_explicit = |used: &&UsedMemory| {
        let is_operand = instruction.op_kinds().any(|kind| kind == OpKind::Memory)
            && (instruction.is_ip_rel_memory_operand() && used.base() == Register::None
                || (used.base(), used.displacement())
                    == (instruction.memory_base(), instruction.memory_displacement64()));
        // `xsave` and its kin have no fixed size, and work on memory that is set aside for them.
        (is_operand || !instruction.is_stack_instruction())
            && (used.memory_size().size() != 0 || instruction.is_string_instruction())
    };
    let used = factory.info(instruction).used_memory().iter().filter(is_explicit);
    let used = used.filter(|used| used.access() != OpAccess::NoMemAccess);
    let accesses: Option<Vec<_>> = used.clone().map(|used| access(instruction, used)).collect();
    let (address, writes) = (ModuleAddress(instruction.ip()), used.into_iter().any(writes));
    let skip = ModuleAddress(address.0.wrapping_sub(SKIP_OF_LOCK.len() as u64));
    let (before, after) =
        if instruction.has_lock_prefix() && elf.bytes_from(skip).is_some_and(|code| code.starts_with(&SKIP_OF_LOCK)) {
            (skip, (ModuleAddress(instruction.next_ip()), Trigger::FallThrough))
        } else {
            // A branch or a push only reads its operand, and afterwards the stack would not be this instruction's.
            let must_wait =
                instruction.flow_control() == FlowControl::Next && (writes || !instruction.is_stack_instruction());
            (address, (address, if must_wait { Trigger::After } else { Trigger::Always }))
        };
    accesses.as_ref().is_none_or(|all| !all.is_empty()).then_some(MemoryUse {
        address,
        accesses,
        writes,
        before,
        after,
        other_exits: Vec::new(),
    })
}

fn access(instruction: &Instruction, used: &UsedMemory) -> Option<Access> {
    let number = |register: Register| match register {
        Register::None => Some(None),
        _ => register.is_gpr64().then(|| Some(DWARF_NUMBERS[register.number()])),
    };
    let origin = match used.segment() {
        Register::GS => return None,
        Register::FS => Origin::ThreadPointer,
        _ if instruction.is_ip_rel_memory_operand() => Origin::Module,
        _ => Origin::Zero,
    };
    // The number of the bit moves the address.
    if matches!(instruction.mnemonic(), Mnemonic::Bt | Mnemonic::Bts | Mnemonic::Btr | Mnemonic::Btc)
        && instruction.op1_kind() == OpKind::Register
    {
        return None;
    }
    let has_mask = instruction.op_mask() != Register::None
        || matches!(
            instruction.mnemonic(),
            Mnemonic::Vmaskmovps
                | Mnemonic::Vmaskmovpd
                | Mnemonic::Vpmaskmovd
                | Mnemonic::Vpmaskmovq
                | Mnemonic::Maskmovdqu
        );
    let extent =
        match instruction.is_string_instruction() && (instruction.has_rep_prefix() || instruction.has_repne_prefix()) {
            // A comparison stops at the first difference, wherever that is.
            true if instruction.rflags_modified() != 0 => return None,
            true => Extent::Repeated,
            false if has_mask => Extent::Masked,
            false => Extent::Whole,
        };
    (used.address_size() == CodeSize::Code64).then_some(Access {
        origin,
        base: number(used.base())?,
        index: number(used.index())?.map(|index| (index, used.scale() as u8)),
        index_width: IndexWidth::Whole,
        offset: used.displacement() as i64,
        size: instruction.memory_size().size() as u32,
        extent,
        reads: !matches!(used.access(), OpAccess::Write | OpAccess::CondWrite),
        writes: writes(used),
    })
}

fn writes(used: &UsedMemory) -> bool {
    !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
}
