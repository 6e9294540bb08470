//! One sweep over a module's code.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};
use model::ModuleAddress;

use super::newer::{self, Decoded};
use super::{X86_64, search};
use crate::arch::{Decode, Reference};
use crate::code::Code;
use crate::listing::{Flow, Instruction, LARGEST_MODULE, Offset, mark};
use crate::sweep::{InstructionSummary, Notable, Sweep};

const LOCK_PREFIX: u8 = 0xf0;
/// The most that one instruction reads or writes, as far as is known of a stand-in.
const WIDEST_ACCESS: usize = 64;
/// A larger displacement in a nop is there to be read, as a signature is. Smaller ones choose the nop's length.
const LARGEST_IDLE_DISPLACEMENT: u32 = 0xffff;

impl Decode for X86_64 {
    const SHORT_REACH: u64 = 128 + super::LONGEST_INSTRUCTION as u64;
    /// An immediate may follow the displacement.
    const REFERENCE_SLACK: u64 = 4 + WIDEST_ACCESS as u64;

    fn decode(sweep: &mut Sweep, code: &Code<'_>, piece: Range<ModuleAddress>, extent: &Range<ModuleAddress>) {
        let Some(bytes) = code.bytes_from(piece.start).get(..(piece.end - piece.start) as usize) else { return };
        let mut decoder = Decoder::with_ip(64, bytes, piece.start.0, DecoderOptions::NONE);
        let mut decoded = iced_x86::Instruction::default();
        // Targets ahead show where code resumes after data that is kept among the instructions.
        let (mut ahead, mut next_target) = (BinaryHeap::new(), u64::MAX);
        while decoder.can_decode() {
            let (position, address) = (decoder.position(), decoder.ip());
            let offset = (ModuleAddress(address) - sweep.base) as Offset;
            decoder.decode_out(&mut decoded);
            if next_target <= address {
                while ahead.peek().is_some_and(|&Reverse(target)| target <= address) {
                    ahead.pop();
                }
                next_target = ahead.peek().map_or(u64::MAX, |target| target.0);
            }
            if decoded.is_invalid() || (next_target < decoded.next_ip() && bytes[position] != LOCK_PREFIX) {
                let length = add_unusual(sweep, code, &bytes[position..], offset, next_target, extent);
                decoder.set_ip(address + length as u64);
                if decoder.set_position(position + length).is_err() {
                    break;
                }
                continue;
            }
            if decoded.op0_kind() == OpKind::NearBranch64
                && (decoded.next_ip()..piece.end.0).contains(&decoded.near_branch64())
            {
                ahead.push(Reverse(decoded.near_branch64()));
                next_target = next_target.min(decoded.near_branch64());
            }
            let displacement_at = || decoder.get_constant_offsets(&decoded).displacement_offset();
            add(sweep, code, &decoded, offset, extent, displacement_at, || decoded.memory_size().size().max(1));
        }
    }

    fn summarize(code: &Code<'_>, address: ModuleAddress) -> Option<InstructionSummary> {
        let decoded = newer::decode(code.bytes_from(address), address.0)?.instruction;
        let instruction = classify(&decoded, 0);
        let takes_address = decoded.mnemonic() == Mnemonic::Lea && decoded.is_ip_rel_memory_operand();
        Some(InstructionSummary {
            length: instruction.length,
            flow: instruction.flow,
            falls_through: instruction.falls_through(),
            target: instruction.is_direct().then(|| ModuleAddress(decoded.near_branch64())),
            taken: takes_address.then(|| ModuleAddress(decoded.ip_rel_memory_address())),
        })
    }

    fn kernel_suspects(
        section: &[u8],
        part: Range<usize>,
        function_start: impl Fn(usize) -> Option<usize>,
    ) -> Vec<usize> {
        search::kernel_suspects(section, part, function_start)
    }

    fn stack_load_suspects(section: &[u8], part: Range<usize>) -> Vec<usize> {
        search::stack_load_suspects(section, part)
    }

    fn references(
        code: &Code<'_>,
        from: Range<ModuleAddress>,
        wanted: impl Fn(ModuleAddress) -> bool,
        visit: impl FnMut(Reference),
    ) {
        search::references(code, from, wanted, visit);
    }
}

/// Adds an instruction that is newer than the decoder, or else a byte of data. Gives its length.
#[cold]
fn add_unusual(
    sweep: &mut Sweep,
    code: &Code<'_>,
    bytes: &[u8],
    offset: Offset,
    next_target: u64,
    extent: &Range<ModuleAddress>,
) -> usize {
    let newer = newer::decode(bytes, (sweep.base + offset.into()).0);
    let Some(newer) = newer.filter(|newer| newer.instruction.next_ip() <= next_target) else {
        sweep.notable.push((sweep.next_index(), Notable::Data));
        sweep.instructions.push(Instruction { marks: mark::FIXED, ..Instruction::new(offset, 1, Flow::Data) });
        return 1;
    };
    add(sweep, code, &newer.instruction, offset, extent, || newer.displacement_at, || WIDEST_ACCESS);
    if let Some(branch) = sweep.instructions.last_mut().filter(|added| added.flow != Flow::Next) {
        // Nothing could step a thread through its copy.
        branch.marks |= mark::FIXED;
    }
    newer.instruction.len()
}

#[inline(always)]
fn add(
    sweep: &mut Sweep,
    code: &Code<'_>,
    decoded: &iced_x86::Instruction,
    offset: Offset,
    extent: &Range<ModuleAddress>,
    displacement_at: impl Fn() -> usize,
    access: impl Fn() -> usize,
) {
    let mut instruction = classify(decoded, offset);
    if decoded.op0_kind() == OpKind::NearBranch64 {
        set_operand(sweep, &mut instruction, decoded.near_branch64());
        instruction.displacement_at = if decoded.len() >= 5 { instruction.length - 4 } else { 0 };
    } else if decoded.is_ip_rel_memory_operand() {
        let address = ModuleAddress(decoded.ip_rel_memory_address());
        set_operand(sweep, &mut instruction, address.0);
        instruction.displacement_at = displacement_at() as u8;
        if decoded.mnemonic() == Mnemonic::Lea {
            instruction.marks |= mark::TAKES_ADDRESS;
            sweep.taken.push((sweep.next_index(), address));
        } else if extent.contains(&address) {
            note_access(sweep, address, access());
        }
    }
    if !code.position_independent {
        note_constants(sweep, decoded, extent, access);
    }
    note_kind(sweep, decoded, instruction.flow);
    sweep.instructions.push(instruction);
}

fn note_access(sweep: &mut Sweep, address: ModuleAddress, size: usize) {
    sweep.accessed.push((sweep.next_index(), address..address + size as u64));
}

fn set_operand(sweep: &Sweep, instruction: &mut Instruction, address: u64) {
    match i32::try_from((ModuleAddress(address) - sweep.base) as i64) {
        Ok(operand) if operand.unsigned_abs() < LARGEST_MODULE => instruction.operand = operand,
        // A stub could not reach it.
        _ => (instruction.operand, instruction.marks) = (i32::MIN, instruction.marks | mark::FIXED),
    }
}

fn note_constants(
    sweep: &mut Sweep,
    decoded: &iced_x86::Instruction,
    extent: &Range<ModuleAddress>,
    access: impl Fn() -> usize,
) {
    for operand in 0..decoded.op_count() {
        let (value, is_access) = match decoded.op_kind(operand) {
            OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64 => (decoded.immediate(operand), false),
            OpKind::Memory if !decoded.is_ip_rel_memory_operand() => {
                (decoded.memory_displacement64(), decoded.mnemonic() != Mnemonic::Lea)
            }
            _ => continue,
        };
        if extent.contains(&ModuleAddress(value)) {
            sweep.taken.push((sweep.next_index(), ModuleAddress(value)));
            if is_access {
                note_access(sweep, ModuleAddress(value), access());
            }
        }
    }
}

#[inline(always)]
fn note_kind(sweep: &mut Sweep, decoded: &iced_x86::Instruction, flow: Flow) {
    let names_stack = decoded.op0_register() == Register::RSP;
    let is_through_gs = decoded.segment_prefix() == Register::GS;
    let what = match (flow, decoded.mnemonic()) {
        (_, Mnemonic::Wrgsbase | Mnemonic::Rdgsbase) => Notable::BlockRegisterUse,
        (_, mnemonic)
            if is_through_gs && mnemonic != Mnemonic::Nop && decoded.op_kinds().any(|kind| kind == OpKind::Memory) =>
        {
            Notable::BlockRegisterUse
        }
        (Flow::SystemCall, _) => Notable::SystemCall,
        (Flow::IndirectJump, _) => Notable::IndirectJump,
        (_, Mnemonic::Mov | Mnemonic::Pop | Mnemonic::Xchg) if names_stack => Notable::StackLoad,
        (_, Mnemonic::Xchg) if decoded.op1_register() == Register::RSP => Notable::StackLoad,
        _ => return,
    };
    sweep.notable.push((sweep.next_index(), what));
}

#[inline(always)]
fn classify(decoded: &iced_x86::Instruction, offset: Offset) -> Instruction {
    let is_near = decoded.op0_kind() == OpKind::NearBranch64;
    let (flow, movable) = match (decoded.flow_control(), decoded.mnemonic()) {
        (_, Mnemonic::Nop) => return classify_nop(decoded, offset),
        (_, Mnemonic::Int3) => (Flow::Padding, false),
        (_, Mnemonic::Syscall) => (Flow::SystemCall, false),
        (_, Mnemonic::Hlt) | (FlowControl::Exception, _) => (Flow::Trap, false),
        (_, Mnemonic::Xbegin) if is_near => (Flow::Branch, false),
        (FlowControl::Next, _) => (Flow::Next, decoded.memory_base() != Register::EIP),
        (FlowControl::UnconditionalBranch, _) if is_near => (Flow::Jump, true),
        (FlowControl::ConditionalBranch, _) if is_near => (Flow::Branch, true),
        (FlowControl::Call, _) if is_near => (Flow::Call, true),
        // Moved, a call pushes its return address first, which would shift an operand on the stack.
        (FlowControl::IndirectCall, _) => {
            (Flow::IndirectCall, decoded.is_call_near_indirect() && decoded.memory_base() != Register::RSP)
        }
        (FlowControl::IndirectBranch, _) => (Flow::IndirectJump, decoded.is_jmp_near_indirect()),
        (FlowControl::Return, mnemonic) => (Flow::Return, mnemonic == Mnemonic::Ret),
        _ => (Flow::Next, false),
    };
    Instruction { marks: if movable { 0 } else { mark::FIXED }, ..Instruction::new(offset, decoded.len() as u8, flow) }
}

/// Assemblers pad with nops whose displacement is 0. Any other was put there on purpose.
#[inline(always)]
fn classify_nop(decoded: &iced_x86::Instruction, offset: Offset) -> Instruction {
    let base = if decoded.is_ip_rel_memory_operand() { decoded.next_ip() } else { 0 };
    let (flow, marks) = match (decoded.memory_displacement64().wrapping_sub(base) as i32).unsigned_abs() {
        0 => (Flow::Padding, 0),
        1..=LARGEST_IDLE_DISPLACEMENT => (Flow::Next, 0),
        _ => (Flow::Next, mark::FIXED | mark::FROZEN),
    };
    Instruction { marks, ..Instruction::new(offset, decoded.len() as u8, flow) }
}

/// As `decode_one`, for questions about rsp and rbp, which a stand-in answers too.
pub(super) fn decode_roughly(code: &Code<'_>, address: ModuleAddress) -> iced_x86::Instruction {
    newer::decode(code.bytes_from(address), address.0)
        .map(|Decoded { instruction, .. }| instruction)
        .unwrap_or_default()
}

/// An instruction that is newer than the decoder comes out as invalid.
pub(super) fn decode_one(code: &Code<'_>, address: ModuleAddress) -> iced_x86::Instruction {
    Decoder::with_ip(64, code.bytes_from(address), address.0, DecoderOptions::NONE).decode()
}
