//! Steps over stacks that are arrays. Word N of an array is at the address 8 N.

extern crate std;

use std::vec::Vec;

use super::*;
use crate::arch::{Abi, Native};

/// A callee-saved register that is not the frame pointer.
const KEPT: usize = Native::CALLEE_SAVED[1];
const HERE: Pointers = Pointers { instruction: 0x1000, stack: 0x10, frame: 0x20 };

fn reader(memory: &[u64]) -> impl Fn(u64) -> Option<u64> {
    |address| memory.get(address as usize / 8).copied()
}

fn rule(base: Base, offset: u64, frame_pointer: u64, kept: u64) -> Rule {
    let mut slots = Slots { return_address: 8, ..Slots::default() };
    (slots.kept[0], slots.kept[1]) = (frame_pointer, kept);
    Rule::new(base, offset, slots).unwrap()
}

fn caller(
    table: Table<'_>,
    rule: Rule,
    mut frame: Registers,
    read: impl Fn(u64) -> Option<u64>,
) -> Result<Registers, End> {
    table.step(rule, &mut frame, read).map(|()| frame)
}

/// It also checks that the short step finds the same pointers.
fn step(rule: Rule, frame: Pointers, memory: &[u64]) -> Result<Registers, End> {
    let caller = caller(Table::default(), rule, frame.into(), reader(memory))?;
    assert_eq!(rule.step_pointers(frame, reader(memory)), Some(caller.pointers()));
    Ok(caller)
}

fn run(program: &[(Opcode, usize, i64)], frame: &Registers, memory: &[u64]) -> Result<Registers, End> {
    let operations = program.iter().map(|&(opcode, register, operand)| Operation::new(opcode, register as u8, operand));
    let words: Vec<u64> = [0].into_iter().chain(operations.map(|operation| operation.unwrap().0)).collect();
    caller(Table(&words), Rule::of_program(0, program.len() as u8), *frame, reader(memory))
}

#[test]
fn a_row_holds_until_the_next() {
    let table = [2, Table::row(0x10, 1), Table::row(0x20, 0), Rule::UNKNOWN.0, Rule::SIGNAL.0];
    let rules = [0xf, 0x10, 0x1f, 0x20, u64::MAX].map(|address| Table(&table).rule_at(address));
    assert_eq!(rules, [Rule::UNKNOWN, Rule::SIGNAL, Rule::SIGNAL, Rule::UNKNOWN, Rule::UNKNOWN]);
    assert_eq!(Table(&table[..2]).rule_at(0x10), Rule::UNKNOWN);
}

#[test]
fn a_plain_frame() {
    // 0x30                  the caller's stack pointer
    // 0x28  return address
    // 0x20  frame pointer   the frame pointer
    // 0x18  kept register
    // 0x10  a local         the stack pointer
    let memory = [0, 0, 0, 77, 0x90, 0x2000];
    for rule in [rule(Base::StackPointer, 32, 16, 24), rule(Base::FramePointer, 16, 16, 24)] {
        let caller = step(rule, HERE, &memory).unwrap();
        assert_eq!(caller.pointers(), Pointers { instruction: 0x2000, stack: 0x30, frame: 0x90 });
        assert_eq!((caller.get(KEPT), caller.lookup_address()), (Ok(77), 0x1fff));
    }
    let caller = step(rule(Base::StackPointer, 32, 0, 0), HERE, &memory).unwrap();
    assert_eq!((caller.get(Native::FRAME_POINTER), caller.get(KEPT)), (Ok(0x20), Err(End::LostRegister)));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_realigned_frame() {
    // 0x40                  the caller's stack pointer
    // 0x38  return address
    //       padding
    // 0x20  frame pointer   the frame pointer
    // 0x18  0x40
    // 0x10  kept register   the stack pointer
    let caller = step(rule(Base::Stored, 8, 8, 24), HERE, &[0, 0, 77, 0x40, 0x90, 0, 0, 0x2000]).unwrap();
    assert_eq!(caller.pointers(), Pointers { instruction: 0x2000, stack: 0x40, frame: 0x90 });
    assert_eq!(caller.get(KEPT), Ok(77));
}

#[test]
fn a_signal_frame_gives_every_register() {
    let mut memory = [0; 128];
    (0..Native::REGISTERS)
        .for_each(|register| memory[2 + usize::from(Native::IN_SIGNAL_FRAME[register]) / 8] = register as u64);
    let caller = step(Rule::SIGNAL, HERE, &memory).unwrap();
    assert!((0..Native::REGISTERS).all(|register| caller.get(register) == Ok(register as u64)));
    assert_eq!(caller.lookup_address(), caller.pointers().instruction);
}

#[test]
fn a_popped_register_keeps_its_value() {
    // 0x10  return address  the stack pointer, and the start of what was copied
    // 0x08  the frame pointer was here
    let read = |address| (address == 0x10).then_some(0x2000);
    let caller = caller(Table::default(), rule(Base::StackPointer, 8, 16, 0), HERE.into(), read).unwrap();
    assert_eq!(caller.get(Native::FRAME_POINTER), Ok(HERE.frame));
}

#[test]
fn each_end_has_its_reason() {
    let end = |rule, memory: &[u64]| step(rule, HERE, memory).unwrap_err();
    assert_eq!(end(Rule::OUTERMOST, &[]), End::Outermost);
    assert_eq!(end(Rule::UNKNOWN, &[]), End::NoRule);
    assert_eq!(end(rule(Base::StackPointer, 8, 0, 0), &[0, 0]), End::Unreadable);
    assert_eq!(end(rule(Base::StackPointer, 8, 0, 0), &[0, 0, 0]), End::NullReturnAddress);
    assert_eq!(end(rule(Base::StackPointer, 0, 0, 0), &[0, HERE.instruction]), End::Loop);
}

#[test]
fn frames_that_point_at_each_other_end_the_walk() {
    // 0x28  return address
    // 0x20  0x10            the frame pointer
    // 0x18  return address
    // 0x10  0x20
    let (rule, memory) = (rule(Base::FramePointer, 16, 16, 0), [0, 0, 0x20, 0x2000, 0x10, 0x3000]);
    let walk = (0..100).try_fold(HERE.into(), |frame, _| caller(Table::default(), rule, frame, reader(&memory)));
    assert_eq!(walk.unwrap_err(), End::Loop);
}

#[test]
fn a_program_counts_from_any_register_that_is_known() {
    use Opcode::*;
    // 0x30  return address
    // 0x28                  the caller's stack pointer is a word above the return address
    // 0x18  0x28            two words above where the kept register points
    let (memory, cfa) = ([0, 0, 0, 0x28, 0, 0, 0x2000], CFA.into());
    #[rustfmt::skip]
    let program = [
        (Register, KEPT, 16), (Load, 0, 0), (Constant, 0, 16), (Add, 0, 0), (Assign, cfa, 0),
        (Register, cfa, -8), (Restore, Native::RETURN_ADDRESS, 0),
        (Register, KEPT, 0), (Assign, Native::FRAME_POINTER, 0),
    ];
    let mut frame = Registers::from(HERE);
    assert_eq!(run(&program, &frame, &memory).unwrap_err(), End::LostRegister);
    frame.set(KEPT, Some(8));
    let caller = run(&program, &frame, &memory).unwrap();
    assert_eq!(caller.pointers(), Pointers { instruction: 0x2000, stack: 0x38, frame: 8 });
}

#[test]
fn a_program_that_makes_no_sense_is_no_rule() {
    for program in [&[][..], &[(Opcode::Add, 0, 0)], &[(Opcode::Pick, 0, -1)], &[(Opcode::Constant, 0, 1); 9]] {
        assert_eq!(run(program, &HERE.into(), &[]).unwrap_err(), End::NoRule);
    }
}

#[cfg(target_arch = "aarch64")]
mod with_link_register {
    use super::*;

    const LINK: usize = Native::RETURN_ADDRESS;

    /// The slots of x29, x30 and then of x19 onward.
    fn slots(frame_pointer: u64, return_address: u64, others: &[u64]) -> Slots {
        let mut slots = Slots { return_address, ..Slots::default() };
        slots.kept[0] = frame_pointer;
        slots.kept[1..][..others.len()].copy_from_slice(others);
        slots
    }

    #[test]
    fn the_frames_of_gcc_and_llvm_fit_a_word() {
        let memory: Vec<u64> = (0..1 << 14).map(|place| 8 * place).collect();
        let (size, top) = (100_000, HERE.stack + 100_000);
        for slots in [
            slots(size, size - 8, &[16, 24, 32, 40, 48, 56, 64, 72, 80, 88].map(|above| size - above)),
            slots(96, 88, &[80, 72, 0, 0, 48, 40]),
            slots(96, 88, &[8, 16, 24, 32, 40, 48, 56, 64, 72, 80]),
            slots(48, 40, &[8, 16, 0, 0, 0, 0, 0, 0, 0, 24]),
            slots(0, 8, &[16]),
        ] {
            let caller = step(Rule::new(Base::StackPointer, size, slots).unwrap(), HERE, &memory).unwrap();
            assert_eq!((caller.pointers().instruction, caller.pointers().stack), (top - slots.return_address, top));
            for (register, slot) in Native::CALLEE_SAVED.into_iter().zip(slots.kept) {
                let unchanged = Registers::from(HERE).get(register);
                assert_eq!(caller.get(register), if slot == 0 { unchanged } else { Ok(top - slot) }, "{slots:?}");
            }
        }
        assert_eq!(Rule::new(Base::StackPointer, 48, slots(48, 40, &[16, 32, 8])), None);
    }

    #[test]
    fn a_leaf_returns_to_its_link_register_which_its_caller_has_lost() {
        let (mut frame, table) = (Registers::from(HERE), Table::default());
        frame.set(LINK, Some(0x2000));
        let first = caller(table, Rule::AT_ENTRY, frame, reader(&[])).unwrap();
        assert_eq!(first.pointers(), Pointers { instruction: 0x2000, ..HERE });
        assert_eq!(caller(table, Rule::AT_ENTRY, first, reader(&[])).unwrap_err(), End::LostRegister);

        let saving = Rule::new(Base::Leaf, 16, slots(0, 0, &[16])).unwrap();
        let first = caller(table, saving, frame, reader(&[0, 0, 77])).unwrap();
        assert_eq!((first.pointers().stack, first.get(KEPT)), (0x20, Ok(77)));
    }

    #[test]
    fn a_signature_is_no_part_of_a_return_address() {
        let (signed, mut frame) = (0x0039_0000_0000_2000, Registers::from(HERE));
        frame.set(LINK, Some(signed));
        let callers = [
            step(rule(Base::StackPointer, 16, 16, 0), HERE, &[0, 0, 0, signed]),
            caller(Table::default(), Rule::AT_ENTRY, frame, reader(&[])),
            run(&[(Opcode::Register, Native::STACK_POINTER, 16), (Opcode::Assign, CFA.into(), 0)], &frame, &[]),
        ];
        assert_eq!(callers.map(|caller| caller.unwrap().pointers().instruction), [0x2000; 3]);
    }
}
