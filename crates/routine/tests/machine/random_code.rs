//! Random routines, as encoded instructions.

use std::cell::Cell;

use abi::arch::{ContextWord, Word};
use proptest::prelude::*;
use proptest::sample::select;
use routine::maps::Memory;
use routine::{MapId, Verified};

use crate::native::{Machine, zeroed};
use crate::{elf, interpret, runner};

/// The bytes of data that a routine may use. Its registers are stored after them when it ends.
const DATA: i16 = 64;
const RESULTS: usize = DATA as usize + 9 * 8;
/// Points at the data.
const BASE: u8 = 9;

type Slot = [u8; 8];

fn slot(opcode: u8, destination: u8, source: u8, offset: i16, immediate: i32) -> Slot {
    (u64::from(opcode)
        | u64::from(destination | source << 4) << 8
        | u64::from(offset as u16) << 16
        | u64::from(immediate as u32) << 32)
        .to_le_bytes()
}

fn immediate() -> impl Strategy<Value = i32> + Clone {
    prop_oneof![4 => -3..70, 1 => select(&[i32::MIN, i32::MAX, 255, 0xffff][..]), 1 => any::<i32>()]
}

fn input() -> impl Strategy<Value = u64> {
    prop_oneof![0..70u64, immediate().prop_map(|number| number as u64), Just(1 << 63), any::<u64>()]
}

/// A few instructions. If `classic`, only those that rbpf has, and runs as RFC 9669 says.
fn piece(classic: bool) -> impl Strategy<Value = Vec<Slot>> {
    let operands = (0..BASE, 0..BASE, immediate(), any::<[bool; 3]>());
    let compute =
        (0..13u8, operands.clone()).prop_map(move |(operation, (to, from, number, [wide, by_register, signed]))| {
            // rbpf cannot negate the least number.
            let operation = if classic && operation == 8 { 1 } else { operation };
            let by_register = by_register && operation != 8;
            let offset = match operation {
                3 | 9 => i16::from(signed),
                11 if by_register && signed => 8 << (number as u32 % 3),
                _ => 0,
            };
            // rbpf leaves the upper half alone when it takes a 32-bit remainder by zero.
            let wide = wide || (classic && operation == 9);
            let opcode = operation << 4 | u8::from(by_register) << 3 | if wide { 7 } else { 4 };
            vec![slot(
                opcode,
                to,
                if by_register { from } else { 0 },
                if classic { 0 } else { offset },
                if by_register { 0 } else { number },
            )]
        });
    let swap = (select(&[0xd4u8, 0xdc][..]), 0..BASE, select(&[16, 32, 64][..]))
        .prop_map(|(opcode, to, bits)| vec![slot(opcode, to, 0, 0, bits)]);
    let conditions = select(&[1u8, 2, 3, 4, 5, 6, 7, 10, 11, 12, 13][..]);
    let branch = (conditions.clone(), operands.clone(), prop_oneof![60 => 0..6i16, 1 => -3..0i16]).prop_map(
        move |(condition, (left, right, number, [wide, by_register, _]), distance)| {
            let opcode = condition << 4 | u8::from(by_register) << 3 | if wide { 5 } else { 6 };
            // rbpf does not extend the sign of an immediate that it compares as unsigned.
            let number = if classic { number & i32::MAX } else { number };
            vec![slot(
                opcode,
                left,
                if by_register { right } else { 0 },
                distance,
                if by_register { 0 } else { number },
            )]
        },
    );
    let access = move |kind: u8, size: u8, base: u8, other: u8, offset: i16, number: i32| match kind {
        0 => slot(0x61 | size << 3, other, base, offset, 0),
        1 => slot(0x62 | size << 3, base, 0, offset, number),
        3 if !classic && size != 3 => slot(0x81 | size << 3, other, base, offset, 0),
        4 if !classic => slot(
            [0xc3, 0xdb][usize::from(size & 1)],
            base,
            other,
            offset & !3,
            [0, 1, 0x40, 0x41, 0x51, 0xa1, 0xe1, 0xf1][number as usize % 8],
        ),
        _ => slot(0x63 | size << 3, base, other, offset, 0),
    };
    let fixed = (0..5u8, 0..4u8, operands.clone(), -1..DATA).prop_map(
        move |(kind, size, (other, _, number, [on_stack, ..]), offset)| {
            vec![if on_stack {
                access(kind, size, 10, other, -8 - (offset / 3), number)
            } else {
                access(kind, size, BASE, other, offset, number)
            }]
        },
    );
    // An index is tested, rightly or wrongly, and then used.
    let indexed = (conditions, 0..5u8, 0..4u8, operands, any::<bool>()).prop_map(
        move |(condition, kind, size, (index, other, limit, [wide, masked, _]), plain)| {
            let condition = if plain { 2 } else { condition };
            let guard = if masked {
                slot(0x57, index, 0, 0, limit)
            } else {
                slot(condition << 4 | if wide { 5 } else { 6 }, index, 0, 3, limit & i32::MAX)
            };
            vec![
                guard,
                slot(0x0f, index, BASE, 0, 0),
                access(kind, size, index, if other == index { (other + 1) % BASE } else { other }, 0, limit),
                slot(0xb7, index, 0, 0, 1),
            ]
        },
    );
    let counted = (0..BASE, 0..BASE, 1..20).prop_map(|(counter, sum, mask)| {
        vec![
            slot(0x57, counter, 0, 0, mask),
            slot(0x0f, sum, counter, 0, 0),
            slot(0x07, counter, 0, 0, -1),
            slot(0x65, counter, 0, -3, 0),
        ]
    });
    // A 32-bit or masked copy is tested, and the original is then cut and used.
    let copied =
        (0..BASE, 0..BASE, -2..70, select(&[0x77u8, 0xc7][..]), 0..3).prop_map(|(copy, index, limit, shift, added)| {
            let cut = |register| [slot(0x67, register, 0, 0, 32), slot(shift, register, 0, 0, 32)];
            let tested = [
                slot(0x07, index, 0, 0, added),
                slot(0x25, copy, 0, 5, if limit % 3 == 0 { 0 } else { limit & i32::MAX }),
            ];
            let used = [slot(0x0f, index, BASE, 0, 0), slot(0x72, index, 0, 70, 1), slot(0xb7, index, 0, 0, 1)];
            let masked = [slot(0x57, copy, 0, 0, -1 << (limit & 7)), slot(0x05, 0, 0, 0, 0)];
            [
                &[slot(0xbf, copy, index, 0, 0)][..],
                &if limit % 3 == 0 { masked } else { cut(copy) },
                &tested,
                &cut(index),
                &used,
            ]
            .concat()
        });
    prop_oneof![1 => copied, 12 => compute, 1 => swap, 4 => branch, 4 => fixed, 2 => indexed, 1 => counted]
}

/// All but the two slots that set r9. The inputs are the first two arguments in the `pt_regs` at r1.
fn body(pieces: &[Vec<Slot>]) -> Vec<Slot> {
    let mut code = vec![
        slot(0x79, 0, 1, Word::ARGUMENTS[0].offset() as i16, 0),
        slot(0x79, 1, 1, Word::ARGUMENTS[1].offset() as i16, 0),
    ];
    code.extend((2..BASE).map(|to| slot(0xbf, to, to % 2, 0, 0)));
    code.extend([-8, -16, -24].map(|offset| slot(0x7b, 10, 1, offset, 0)));
    for (index, piece) in pieces.iter().enumerate() {
        code.extend(piece);
        // A lone branch counts in pieces. In the middle of one it could leave an address, which differs between runs.
        if let [[opcode, _, low, high, ..]] = piece[..]
            && matches!(opcode & 7, 5 | 6)
            && let Some(last) = code.last_mut()
        {
            let start = |piece: usize| pieces.iter().take(piece).map(Vec::len).sum::<usize>() as i16;
            let target = (index + 1).saturating_add_signed(i16::from_le_bytes([low, high]).into());
            last[2..4].copy_from_slice(&(start(target) - start(index + 1)).to_le_bytes());
        }
    }
    code.extend((0..BASE).map(|from| slot(0x7b, BASE, from, DATA + 8 * i16::from(from), 0)));
    code.push(slot(0x95, 0, 0, 0, 0));
    code
}

fn load(body: &[Slot]) -> Option<Verified> {
    let code = [&[slot(0x18, BASE, 0, 0, 0), [0; 8]], body].concat().concat();
    routine::verify(&routine::object::load(&elf::object(&code, RESULTS as u64, &[0]), &mut Vec::new()).ok()?.program)
        .ok()
}

fn results(verified: &Verified, region: Memory) -> Vec<u8> {
    region.read(verified.layout().table(MapId(0), region).cell(), RESULTS)
}

fn natively(verified: &Verified, [first, second]: [u64; 2]) -> Vec<u8> {
    let machine = Machine::new(verified);
    machine.thread().run(0, first, second);
    results(verified, Memory(&machine.region))
}

/// Runs `check` on each random routine that the verifier accepts, which many must be and many not.
fn on_accepted(classic: bool, check: impl Fn(&[Slot], &Verified, [u64; 2])) {
    const CASES: u32 = 1000;
    let accepted = Cell::new(0);
    let routines = (prop::collection::vec(piece(classic), 1..14), prop::collection::vec([input(), input()], 3));
    let outcome = runner(CASES).run(&routines, |(pieces, inputs)| {
        let body = body(&pieces);
        if let Some(verified) = load(&body) {
            accepted.set(accepted.get() + 1);
            inputs.into_iter().for_each(|inputs| check(&body, &verified, inputs));
        }
        Ok(())
    });
    outcome.unwrap();
    assert!((CASES / 5..CASES * 9 / 10).contains(&accepted.get()), "{} were accepted", accepted.get());
}

#[test]
fn what_is_accepted_breaks_no_rule_and_runs_the_same_natively() {
    on_accepted(false, |_, verified, inputs| {
        let (region, area) = (zeroed(verified.layout().region_size), zeroed(verified.layout().area_size));
        interpret(verified, 0, Memory(&region), Memory(&area), inputs);
        assert_eq!(natively(verified, inputs), results(verified, Memory(&region)));
    });
}

#[test]
fn machine_code_agrees_with_rbpf() {
    on_accepted(true, |body, verified, inputs| {
        let start = 8 * Word::COUNT;
        let mut memory = vec![0; start + RESULTS];
        for (word, input) in [Word::ARGUMENTS[0], Word::ARGUMENTS[1]].into_iter().zip(inputs) {
            memory[word.offset() as usize..][..8].copy_from_slice(&input.to_le_bytes());
        }
        let code = [&[slot(0xbf, BASE, 1, 0, 0), slot(0x07, BASE, 0, 0, start as i32)], body].concat().concat();
        let mut oracle = rbpf::EbpfVmRaw::new(None).unwrap();
        oracle.set_verifier(|_| Ok(())).unwrap();
        oracle.set_program(&code).unwrap();
        oracle.execute_program(&mut memory).unwrap();
        assert_eq!(natively(verified, inputs), memory[start..]);
    });
}

#[test]
fn any_bytes_are_refused_or_safe() {
    // Most changes of a whole byte give no instruction at all, while a flipped bit gives another one.
    let damage = prop_oneof![2 => (0..8).prop_map(|bit| 1u8 << bit), 1 => 1..=u8::MAX];
    let near_miss = (piece(false), any::<prop::sample::Index>(), damage).prop_map(|(mut piece, place, damage)| {
        *place.get_mut(piece.as_flattened_mut()) ^= damage;
        piece
    });
    const CASES: u32 = 1000;
    let accepted = Cell::new(0);
    let routines = (prop::collection::vec(near_miss, 1..3), [input(), input()]);
    let outcome = runner(CASES).run(&routines, |(pieces, inputs)| {
        if let Some(verified) = load(&body(&pieces)) {
            let (region, area) = (zeroed(verified.layout().region_size), zeroed(verified.layout().area_size));
            interpret(&verified, 0, Memory(&region), Memory(&area), inputs);
            // A changed byte may leave an address among the results, so they are not compared.
            natively(&verified, inputs);
            accepted.set(accepted.get() + 1);
        }
        Ok(())
    });
    outcome.unwrap();
    assert!((CASES / 4..CASES * 3 / 4).contains(&accepted.get()), "{} were accepted and run", accepted.get());
}
