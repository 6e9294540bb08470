//! Answers the tools' questions about single instructions, and about the values in registers.

use std::ops::Range;

use binary::Elf;
use iced_x86::{
    ConditionCode, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use model::{ModuleAddress, ReturnAddress};
use rustc_hash::FxHashSet;

use super::values::{decode, decode_all, held_before, is_write, successors};
use super::{X86_64, guards};
use crate::arch::{FunctionPointer, Inspect, MemoryUse, Outline, ResultRegister, Transfer};

/// A result that may be read further on than this counts as read.
const MOST_INSTRUCTIONS: usize = 200;
/// Without prefixes, which change nothing of its end.
const LONGEST_CALL: usize = 7;
/// `mov eax, SYS_rt_sigreturn; syscall` after the opcode, of which there are two. glibc and musl use the longer.
const RESTORER_END: [u8; 6] = [0x0f, 0, 0, 0, 0x0f, 0x05];
const RESTORER_STARTS: [&[u8]; 2] = [&[0x48, 0xc7, 0xc0], &[0xb8]];

impl Inspect for X86_64 {
    const LONGEST_RESTORER: u64 = 9;

    fn restorers(code: &[u8], start: ModuleAddress) -> impl Iterator<Item = Range<ModuleAddress>> {
        memchr::memmem::find_iter(code, &RESTORER_END).filter_map(move |at| {
            let opcode = RESTORER_STARTS.iter().find(|opcode| code[..at].ends_with(opcode))?;
            Some(start + (at - opcode.len()) as u64..start + (at + RESTORER_END.len()) as u64)
        })
    }

    fn addresses_taken(code: &[u8], start: ModuleAddress) -> impl Iterator<Item = ModuleAddress> {
        let instructions = Decoder::with_ip(64, code, start.0, DecoderOptions::NONE).into_iter();
        instructions.filter_map(|instruction| match instruction.mnemonic() {
            Mnemonic::Lea if instruction.is_ip_rel_memory_operand() => {
                Some(ModuleAddress(instruction.ip_rel_memory_address()))
            }
            _ => None,
        })
    }

    fn instructions(elf: &Elf, code: Range<ModuleAddress>) -> impl Iterator<Item = ModuleAddress> {
        decode_all(elf, code).map(|instruction| ModuleAddress(instruction.ip()))
    }

    fn addresses_named(elf: &Elf, at: ModuleAddress) -> Vec<ModuleAddress> {
        let instruction = decode(elf, at);
        let named = |operand| match instruction.op_kind(operand) {
            OpKind::Memory => Some(instruction.memory_displacement64()),
            _ => instruction.try_immediate(operand).ok(),
        };
        (0..instruction.op_count()).filter_map(named).map(ModuleAddress).collect()
    }

    fn outline(elf: &Elf, address: ModuleAddress) -> Outline {
        let instruction = decode(elf, address);
        Outline {
            successors: successors(&instruction).map(ModuleAddress).collect(),
            is_filler: instruction.mnemonic() == Mnemonic::Nop,
            // That is the size which the operand would have in memory, even if it is a register.
            is_packed: instruction.memory_size().is_packed(),
        }
    }

    fn memory_uses(elf: &Elf, addresses: impl Iterator<Item = ModuleAddress>) -> impl Iterator<Item = MemoryUse> {
        let mut factory = InstructionInfoFactory::new();
        addresses.filter_map(move |at| super::accesses::memory_use(elf, &decode(elf, at), &mut factory))
    }

    fn past_pads(_: &Elf, entry: ModuleAddress) -> ModuleAddress {
        entry
    }

    fn transfer_at(elf: &Elf, address: ModuleAddress) -> Option<Transfer> {
        let instruction = decode(elf, address);
        Some(match (instruction.flow_control(), instruction.condition_code()) {
            (FlowControl::Call | FlowControl::IndirectCall, _) => {
                Transfer::Call { returns_to: ModuleAddress(instruction.next_ip()) }
            }
            (FlowControl::UnconditionalBranch, _) => Transfer::Jump { is_indirect: false },
            (FlowControl::IndirectBranch, _) => Transfer::Jump { is_indirect: true },
            (_, ConditionCode::None) => return None,
            (_, condition) => Transfer::Branch(condition as u8 - ConditionCode::o as u8),
        })
    }

    fn variable_read(elf: &Elf, at: ModuleAddress) -> Option<ModuleAddress> {
        let instruction = decode(elf, at);
        let is_fixed = matches!(instruction.memory_base(), Register::RIP | Register::None)
            && instruction.memory_index() == Register::None
            && instruction.segment_prefix() == Register::None;
        let reads =
            instruction.mnemonic() != Mnemonic::Lea && instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        (is_fixed && reads).then(|| ModuleAddress(instruction.memory_displacement64()))
    }

    fn called_before(elf: &Elf, ReturnAddress(return_address): ReturnAddress<ModuleAddress>) -> Option<ModuleAddress> {
        let call = decode(elf, ModuleAddress(return_address.0.checked_sub(5)?));
        (call.is_call_near() && call.next_ip() == return_address.0).then(|| ModuleAddress(call.near_branch_target()))
    }

    fn jumps_out_of(elf: &Elf, function: Range<ModuleAddress>) -> Vec<Option<ModuleAddress>> {
        let target = |it: Instruction| match it.flow_control() {
            FlowControl::IndirectBranch => Some(None),
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                Some(ModuleAddress(it.near_branch_target())).filter(|target| !function.contains(target)).map(Some)
            }
            _ => None,
        };
        decode_all(elf, function.clone()).filter_map(target).collect()
    }

    fn ends_in_call(code: &[u8]) -> bool {
        (2..=code.len().min(LONGEST_CALL)).any(|length| {
            let call = Decoder::new(64, &code[code.len() - length..], DecoderOptions::NONE).decode();
            call.mnemonic() == Mnemonic::Call && call.len() == length
        })
    }

    fn jump_distance(code: &[u8]) -> Option<u64> {
        let jump = Decoder::new(64, code, DecoderOptions::NONE).decode();
        jump.is_jmp_short_or_near().then(|| jump.near_branch_target())
    }

    fn bytes_below_frame_pointer(function: &[u8]) -> u64 {
        let instructions = Decoder::new(64, function, DecoderOptions::NONE).into_iter().take(MOST_INSTRUCTIONS);
        let sets_frame_pointer = |it: &Instruction| {
            (it.mnemonic(), it.op0_register(), it.op1_register()) == (Mnemonic::Mov, Register::RBP, Register::RSP)
        };
        let prologue = instructions.skip_while(|it| !sets_frame_pointer(it));
        let growth = |it: Instruction| match (it.mnemonic(), it.op0_register(), it.try_immediate(1)) {
            (Mnemonic::Push, ..) => 8,
            (Mnemonic::Sub, Register::RSP, Ok(bytes)) => (bytes as i32).max(0) as u64,
            (Mnemonic::Add, Register::RSP, Ok(bytes)) => (bytes as i32).min(0).unsigned_abs().into(),
            _ => 0,
        };
        // The arguments that are pushed for a call are gone after it.
        let mut has_room = false;
        let is_prologue = |it: &Instruction| {
            let is_argument = has_room && (it.mnemonic() == Mnemonic::Push || it.op0_register() == Register::RSP);
            has_room |= it.mnemonic() != Mnemonic::Push && growth(*it) > 0;
            it.flow_control() == FlowControl::Next && !is_argument
        };
        prologue.take_while(is_prologue).map(growth).sum()
    }

    fn calls_through_registers(
        elf: &Elf,
        addresses: impl Iterator<Item = ModuleAddress>,
        is_import: impl Fn(ModuleAddress) -> bool,
    ) -> Vec<(ModuleAddress, ModuleAddress)> {
        let code: Vec<_> = addresses.map(|address| decode(elf, address)).collect();
        let loaded = |instruction: &Instruction| {
            let is_load = instruction.code() == iced_x86::Code::Mov_r64_rm64 && instruction.is_ip_rel_memory_operand();
            Some(ModuleAddress(instruction.ip_rel_memory_address())).filter(|&slot| is_load && is_import(slot))
        };
        let goes_through_register = |instruction: &Instruction| {
            matches!(instruction.mnemonic(), Mnemonic::Call | Mnemonic::Jmp)
                && instruction.op0_kind() == OpKind::Register
        };
        if !code.iter().any(goes_through_register) || !code.iter().any(|instruction| loaded(instruction).is_some()) {
            return Vec::new();
        }
        let before = held_before(&code, loaded);
        let calls = code.iter().zip(before).filter(|(instruction, _)| goes_through_register(instruction));
        calls.filter_map(|(call, held)| Some((ModuleAddress(call.ip()), *held?.get(&call.op0_register())?))).collect()
    }

    fn guards(elf: &Elf, parts: &[Range<ModuleAddress>], pointers: &[FunctionPointer]) -> Vec<(ModuleAddress, bool)> {
        guards::find(elf, parts, pointers)
    }

    fn places_naming(elf: &Elf, addresses: &[ModuleAddress]) -> Vec<ModuleAddress> {
        guards::places_naming(elf, addresses)
    }

    fn may_write_result(elf: &Elf, mut addresses: impl Iterator<Item = ModuleAddress>, result: ResultRegister) -> bool {
        let (mut factory, register) = (InstructionInfoFactory::new(), register_for(result));
        addresses.any(|address| {
            let instruction = decode(elf, address);
            let mut uses = factory.info(&instruction).used_registers().iter();
            instruction.mnemonic() == Mnemonic::Syscall
                || uses.any(|used| used.register().full_register() == register && is_write(used.access()))
        })
    }

    fn may_read_result(
        elf: &Elf,
        start: ModuleAddress,
        result: ResultRegister,
        has_result: impl Fn(ModuleAddress) -> bool,
        call_may_change: impl Fn(ModuleAddress) -> bool,
    ) -> bool {
        let register = register_for(result);
        let (mut pending, mut seen, mut factory) = (vec![start.0], FxHashSet::default(), InstructionInfoFactory::new());
        while let Some(address) = pending.pop() {
            if !seen.insert(address) {
                continue;
            }
            let instruction = decode(elf, ModuleAddress(address));
            let uses = factory.info(&instruction).used_registers().iter();
            let accesses: Vec<_> =
                uses.filter(|it| it.register().full_register() == register).map(|it| it.access()).collect();
            let is_call = instruction.mnemonic() == Mnemonic::Call;
            let is_passed_on = match instruction.flow_control() {
                FlowControl::Return => has_result(ModuleAddress(address)),
                // A vector result is in place to be the next call's argument, and a jump may be that of a `switch`.
                FlowControl::IndirectBranch => !register.is_gpr() || !instruction.is_ip_rel_memory_operand(),
                _ => is_call && !register.is_gpr(),
            };
            if is_passed_on || seen.len() > MOST_INSTRUCTIONS || accesses.iter().any(|&it| it != OpAccess::Write) {
                return true;
            }
            let callee = ModuleAddress(instruction.near_branch_target());
            if accesses.is_empty() && !(is_call && call_may_change(callee)) {
                pending.extend(successors(&instruction));
            }
        }
        false
    }
}

fn register_for(result: ResultRegister) -> Register {
    match result {
        ResultRegister::Integer { is_second: false } => Register::RAX,
        ResultRegister::Integer { is_second: true } => Register::RDX,
        ResultRegister::Vector { is_second: false } => Register::XMM0.full_register(),
        ResultRegister::Vector { is_second: true } => Register::XMM1.full_register(),
    }
}
