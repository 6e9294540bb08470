//! Advances a stopped thread through stub code without the trap flag, which would kill the thread if informer
//! died with it set. Branches are worked out here. Other instructions run in a copy that ends in a stop.

use iced_x86::{ConditionCode, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::emit::{ADD_TO_STACK, JUMP, SKIP_RED_ZONE};
use super::newer::{self, Decoded};

/// A stopped thread.
pub trait Context {
    /// The general registers in the order of their encoding.
    fn registers(&mut self) -> &mut [u64; 16];
    fn flags(&self) -> u64;
    fn read(&self, address: u64) -> Option<u64>;
    fn write(&self, address: u64, value: u64) -> Option<()>;
}

pub enum Step {
    /// The instruction is done, and this is the address of the next.
    To(u64),
    /// This many bytes run without a branch, and must run on the processor.
    Run(usize),
    Stuck,
}

pub const RETURN: [u8; 1] = [0xc3];

const STACK_POINTER: usize = 4;

/// Does the first instruction of `code`, which is at `address`, or says how much of `code` to run instead.
pub fn step(code: &[u8], address: u64, context: &mut impl Context) -> Step {
    let first = newer::decode(code, address).filter(|first| !first.is_stand_in);
    if let Some(next) = first.and_then(|first| emulate(&first.instruction, context)) {
        return Step::To(next);
    }
    let straight = instructions(code, address).map(|decoded| decoded.instruction).take_while(|instruction| {
        instruction.flow_control() == FlowControl::Next || instruction.mnemonic() == Mnemonic::Syscall
    });
    match straight.map(|instruction| instruction.len()).sum() {
        0 => Step::Stuck,
        length => Step::Run(length),
    }
}

/// As far as they decode.
fn instructions(code: &[u8], address: u64) -> impl Iterator<Item = Decoded> {
    std::iter::successors(newer::decode(code, address), move |previous| {
        let next = previous.instruction.next_ip();
        newer::decode(&code[(next - address) as usize..], next)
    })
}

impl Step {
    /// Code for `place` that runs `code`, calls `stop` and then carries on after the original at `address`.
    /// Its instructions keep their offsets.
    pub fn copy(code: &[u8], address: u64, place: u64, stop: u64) -> Option<Vec<u8>> {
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
        copy.extend(stop.to_le_bytes());
        Some(copy)
    }
}

/// Covers control flow, and the moves that lead from a stop back to the code that called it.
fn emulate(instruction: &Instruction, context: &mut impl Context) -> Option<u64> {
    let next = instruction.next_ip();
    let stack = context.registers()[STACK_POINTER];
    match instruction.mnemonic() {
        Mnemonic::Jmp => target(instruction, context),
        Mnemonic::Call => {
            let target = target(instruction, context)?;
            context.write(stack.wrapping_sub(8), next)?;
            context.registers()[STACK_POINTER] = stack.wrapping_sub(8);
            Some(target)
        }
        Mnemonic::Ret => {
            let target = context.read(stack)?;
            let popped = if instruction.op_count() == 0 { 0 } else { instruction.immediate16() };
            context.registers()[STACK_POINTER] = stack + 8 + u64::from(popped);
            Some(target)
        }
        Mnemonic::Pop if instruction.op0_register().is_gpr64() => {
            let value = context.read(stack)?;
            context.registers()[STACK_POINTER] = stack + 8;
            context.registers()[instruction.op0_register().number()] = value;
            Some(next)
        }
        Mnemonic::Lea if instruction.op0_register().is_gpr64() => {
            context.registers()[instruction.op0_register().number()] = memory_address(instruction, context)?;
            Some(next)
        }
        Mnemonic::Jrcxz => Some(if context.registers()[1] == 0 { instruction.near_branch64() } else { next }),
        _ if instruction.is_jcc_short_or_near() => {
            Some(if holds(instruction.condition_code(), context.flags()) { instruction.near_branch64() } else { next })
        }
        _ => None,
    }
}

fn target(instruction: &Instruction, context: &mut impl Context) -> Option<u64> {
    match instruction.op0_kind() {
        OpKind::NearBranch64 => Some(instruction.near_branch64()),
        OpKind::Register => Some(context.registers()[instruction.op0_register().number()]),
        OpKind::Memory => memory_address(instruction, context).and_then(|address| context.read(address)),
        _ => None,
    }
}

fn memory_address(instruction: &Instruction, context: &mut impl Context) -> Option<u64> {
    let registers = context.registers();
    instruction.virtual_address(instruction.op_count() - 1, 0, |register, _, _| match register {
        Register::CS | Register::DS | Register::ES | Register::SS => Some(0),
        _ => register.is_gpr64().then(|| registers[register.number()]),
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
