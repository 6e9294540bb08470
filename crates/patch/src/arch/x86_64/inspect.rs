//! Answers the tools' questions about single instructions, and about the values in registers.

use std::collections::BTreeMap;
use std::ops::Range;

use binary::Elf;
use iced_x86::{
    ConditionCode, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use model::{ModuleAddress, ReturnAddress};
use rustc_hash::{FxHashMap, FxHashSet};

use super::X86_64;
use crate::arch::{Inspect, ResultRegister, Transfer};

/// A result that may be read further on than this counts as read.
const MOST_INSTRUCTIONS: usize = 200;
/// Without prefixes, which change nothing of its end.
const LONGEST_CALL: usize = 7;
/// `mov eax, SYS_rt_sigreturn; syscall` after the opcode, of which there are two. glibc and musl use the longer.
const RESTORER_END: [u8; 6] = [0x0f, 0, 0, 0, 0x0f, 0x05];
const RESTORER_STARTS: [&[u8]; 2] = [&[0x48, 0xc7, 0xc0], &[0xb8]];
const KEPT_BY_CALLS: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];

fn decode(elf: &Elf, address: ModuleAddress) -> Instruction {
    Decoder::with_ip(64, elf.bytes_from(address).unwrap_or_default(), address.0, DecoderOptions::NONE).decode()
}

fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// The slot whose word each register is known to hold.
type Held = BTreeMap<Register, ModuleAddress>;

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

    fn addresses_named(elf: &Elf, at: ModuleAddress) -> Vec<ModuleAddress> {
        let instruction = decode(elf, at);
        let named = |operand| match instruction.op_kind(operand) {
            OpKind::Memory => Some(instruction.memory_displacement64()),
            _ => instruction.try_immediate(operand).ok(),
        };
        (0..instruction.op_count()).filter_map(named).map(ModuleAddress).collect()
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
        let code = elf.bytes_from(function.start).unwrap_or_default();
        let instructions = Decoder::with_ip(64, code, function.start.0, DecoderOptions::NONE).into_iter();
        let target = |it: Instruction| match it.flow_control() {
            FlowControl::IndirectBranch => Some(None),
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                Some(ModuleAddress(it.near_branch_target())).filter(|target| !function.contains(target)).map(Some)
            }
            _ => None,
        };
        instructions.take_while(|it| it.ip() < function.end.0).filter_map(target).collect()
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
        let places: FxHashMap<u64, usize> = code.iter().enumerate().map(|(place, it)| (it.ip(), place)).collect();
        let followers = |place: usize| successors(&code[place]).filter_map(|address| places.get(&address).copied());
        let followed: FxHashSet<usize> = (0..code.len()).flat_map(followers).collect();
        // What nothing is seen to lead to is the case of a `switch`, or else a landing pad.
        let cases: Vec<_> = (1..code.len()).filter(|place| !followed.contains(place)).collect();

        let (mut before, mut pending) = (vec![None::<Held>; code.len()], vec![(0, Held::new())]);
        let (mut factory, mut unreached) = (InstructionInfoFactory::new(), cases.iter());
        while let Some((place, mut held)) =
            pending.pop().or_else(|| unreached.find(|&&case| before[case].is_none()).map(|&case| (case, Held::new())))
        {
            if let Some(known) = &before[place] {
                held.retain(|register, slot| known.get(register) == Some(slot));
                if held.len() == known.len() {
                    continue;
                }
            }
            before[place] = Some(held.clone());
            let instruction = &code[place];
            let is_copy = instruction.mnemonic() == Mnemonic::Mov && instruction.op0_register().is_gpr64();
            let new =
                loaded(instruction).or_else(|| held.get(&instruction.op1_register()).copied().filter(|_| is_copy));
            for used in factory.info(instruction).used_registers().iter().filter(|used| is_write(used.access())) {
                held.remove(&used.register().full_register());
            }
            if matches!(instruction.mnemonic(), Mnemonic::Call | Mnemonic::Syscall) {
                held.retain(|register, _| KEPT_BY_CALLS.contains(register));
            }
            held.extend(new.map(|slot| (instruction.op0_register(), slot)));
            let dispatches = instruction.flow_control() == FlowControl::IndirectBranch
                && !instruction.is_ip_rel_memory_operand()
                && !held.contains_key(&instruction.op0_register());
            let next = followers(place).chain(cases.iter().copied().filter(|_| dispatches));
            pending.extend(next.map(|next| (next, held.clone())));
        }
        let calls = code.iter().zip(before).filter(|(instruction, _)| goes_through_register(instruction));
        calls.filter_map(|(call, held)| Some((ModuleAddress(call.ip()), *held?.get(&call.op0_register())?))).collect()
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

/// Where control is seen to go next within a function.
fn successors(instruction: &Instruction) -> impl Iterator<Item = u64> + use<> {
    use FlowControl::*;
    let flow = instruction.flow_control();
    let next = matches!(flow, Next | Call | IndirectCall | ConditionalBranch).then(|| instruction.next_ip());
    next.into_iter()
        .chain(matches!(flow, UnconditionalBranch | ConditionalBranch).then(|| instruction.near_branch_target()))
}
