//! Works out branches for a stopped thread, and copies other instructions for it to run.

use iced_x86::{ConditionCode, FlowControl, Instruction, Mnemonic, OpKind, Register};
use model::TargetAddress;

use super::newer::{self, Decoded};
use super::{ADD_TO_STACK, JUMP, SKIP_RED_ZONE, X86_64};
use crate::arch::{Cpu, Emulate, Step};

impl Emulate for X86_64 {
    fn step(code: &[u8], TargetAddress(address): TargetAddress, cpu: &mut impl Cpu) -> Step {
        let first = newer::decode(code, address).filter(|first| !first.is_stand_in);
        if let Some(next) = first.and_then(|first| emulate(&first.instruction, cpu)) {
            return Step::To(TargetAddress(next));
        }
        let straight = instructions(code, address).map(|decoded| decoded.instruction).take_while(|instruction| {
            instruction.flow_control() == FlowControl::Next || instruction.mnemonic() == Mnemonic::Syscall
        });
        match straight.map(|instruction| instruction.len()).sum() {
            0 => Step::Stuck,
            length => Step::Run(length),
        }
    }

    fn copy_with_stop(
        code: &[u8],
        TargetAddress(address): TargetAddress,
        TargetAddress(place): TargetAddress,
        stop: TargetAddress,
    ) -> Option<Vec<u8>> {
        let mut copy = code.to_vec();
        for Decoded { instruction, displacement_at, .. } in instructions(code, place) {
            if instruction.is_ip_rel_memory_operand() {
                let field = copy[(instruction.ip() - place) as usize + displacement_at..].first_chunk_mut()?;
                let moved = i64::from(i32::from_le_bytes(*field)) + address.wrapping_sub(place) as i64;
                *field = i32::try_from(moved).ok()?.to_le_bytes();
            }
        }
        copy.extend(SKIP_RED_ZONE);
        // The call goes through the word that follows the next two instructions.
        copy.extend([0xff, 0x15, 13, 0, 0, 0]);
        copy.extend(ADD_TO_STACK);
        copy.extend(128u32.to_le_bytes());
        copy.push(JUMP);
        let back = (address + code.len() as u64).wrapping_sub(place + copy.len() as u64 + 4);
        copy.extend(i32::try_from(back as i64).ok()?.to_le_bytes());
        copy.extend(stop.0.to_le_bytes());
        Some(copy)
    }
}

fn value(cpu: &mut impl Cpu, register: Register) -> &mut u64 {
    cpu.register(register.number())
}

/// As far as they decode.
fn instructions(code: &[u8], address: u64) -> impl Iterator<Item = Decoded> {
    std::iter::successors(newer::decode(code, address), move |previous| {
        let next = previous.instruction.next_ip();
        newer::decode(&code[(next - address) as usize..], next)
    })
}

/// Covers control flow, and the moves that lead from a stop back to the code that called it.
fn emulate(instruction: &Instruction, cpu: &mut impl Cpu) -> Option<u64> {
    let next = instruction.next_ip();
    let stack = *value(cpu, Register::RSP);
    match instruction.mnemonic() {
        Mnemonic::Jmp => target(instruction, cpu),
        Mnemonic::Call => {
            let target = target(instruction, cpu)?;
            cpu.write(TargetAddress(stack.wrapping_sub(8)), next)?;
            *value(cpu, Register::RSP) = stack.wrapping_sub(8);
            Some(target)
        }
        Mnemonic::Ret => {
            let target = cpu.read(TargetAddress(stack))?;
            let popped = if instruction.op_count() == 0 { 0 } else { instruction.immediate16() };
            *value(cpu, Register::RSP) = stack + 8 + u64::from(popped);
            Some(target)
        }
        Mnemonic::Pop if instruction.op0_register().is_gpr64() => {
            let popped = cpu.read(TargetAddress(stack))?;
            *value(cpu, Register::RSP) = stack + 8;
            *value(cpu, instruction.op0_register()) = popped;
            Some(next)
        }
        Mnemonic::Lea if instruction.op0_register().is_gpr64() => {
            let address = memory_address(instruction, cpu)?;
            *value(cpu, instruction.op0_register()) = address;
            Some(next)
        }
        Mnemonic::Jrcxz => Some(if *value(cpu, Register::RCX) == 0 { instruction.near_branch64() } else { next }),
        _ if instruction.is_jcc_short_or_near() => {
            Some(if holds(instruction.condition_code(), cpu.flags()) { instruction.near_branch64() } else { next })
        }
        _ => None,
    }
}

fn target(instruction: &Instruction, cpu: &mut impl Cpu) -> Option<u64> {
    match instruction.op0_kind() {
        OpKind::NearBranch64 => Some(instruction.near_branch64()),
        OpKind::Register => Some(*value(cpu, instruction.op0_register())),
        OpKind::Memory => memory_address(instruction, cpu).and_then(|address| cpu.read(TargetAddress(address))),
        _ => None,
    }
}

fn memory_address(instruction: &Instruction, cpu: &mut impl Cpu) -> Option<u64> {
    instruction.virtual_address(instruction.op_count() - 1, 0, |register, _, _| match register {
        Register::CS | Register::DS | Register::ES | Register::SS => Some(0),
        _ => register.is_gpr64().then(|| *value(cpu, register)),
    })
}

fn holds(condition: ConditionCode, flags: u64) -> bool {
    let [carry, parity, zero, sign, overflow] = [0, 2, 6, 7, 11].map(|bit| flags >> bit & 1 == 1);
    match condition {
        ConditionCode::None => true,
        ConditionCode::o => overflow,
        ConditionCode::no => !overflow,
        ConditionCode::b => carry,
        ConditionCode::ae => !carry,
        ConditionCode::e => zero,
        ConditionCode::ne => !zero,
        ConditionCode::be => carry || zero,
        ConditionCode::a => !carry && !zero,
        ConditionCode::s => sign,
        ConditionCode::ns => !sign,
        ConditionCode::p => parity,
        ConditionCode::np => !parity,
        ConditionCode::l => sign != overflow,
        ConditionCode::ge => sign == overflow,
        ConditionCode::le => zero || sign != overflow,
        ConditionCode::g => !zero && sign == overflow,
    }
}
