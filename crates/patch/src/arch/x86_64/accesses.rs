//! Which bytes of memory an instruction reads and writes.

use iced_x86::{
    CodeSize, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register, UsedMemory,
};
use model::{Access, Extent, ModuleAddress, Origin};

use crate::arch::MemoryUse;

/// The DWARF number of each register, in the order of their encodings.
const DWARF_NUMBERS: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

pub(super) fn memory_use(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Option<MemoryUse> {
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
    let next = (instruction.flow_control() == FlowControl::Next).then_some(ModuleAddress(instruction.next_ip()));
    accesses.as_ref().is_none_or(|all| !all.is_empty()).then_some(MemoryUse {
        address: ModuleAddress(instruction.ip()),
        accesses,
        writes: used.into_iter().any(writes),
        next,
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
