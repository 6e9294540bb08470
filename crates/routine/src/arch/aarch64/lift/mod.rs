//! The meaning of aarch64's integer instructions, and of the vector ones that compilers use for integer code.
//!
//! The groups and their fields are those of the Arm manual's index by encoding.

mod atomics;
mod control;
mod flags;
mod integer;
mod memory;
mod objections;
mod operands;
mod vector;

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::InstDecoder;

use self::operands::Lift;
use super::Aarch64;
use crate::arch::Lifter;
use crate::instruction::Objection;
use crate::meaning::{Cell, Code, Decoded, Sequel, Term, Writer};

type Lifted<T = ()> = Result<T, &'static Objection>;

/// The cells are x0 to x30, the stack pointer, one for each pair of conditions, and two words for each vector register.
const FIRST_CONDITION: usize = 32;
const FIRST_VECTOR: usize = FIRST_CONDITION + 7;
const LINK: u32 = 30;
/// Of an instruction, in bytes.
const LENGTH: u64 = 4;

impl Lifter for Aarch64 {
    const MACHINE: object::Architecture = object::Architecture::Aarch64;
    const CELLS: usize = FIRST_VECTOR + 2 * 32;
    const STACK_POINTER: Cell = Cell(31);
    const ARGUMENTS: [Cell; 5] = [Cell(0), Cell(1), Cell(2), Cell(3), Cell(4)];
    const RESULT: Cell = Cell(0);
    const SCRATCH: [Cell; 2] = [Cell(9), Cell(10)];
    const LINK: Option<Cell> = Some(Cell(LINK as usize));
    #[rustfmt::skip]
    const KEPT: &[Cell] =
        &[Cell(19), Cell(20), Cell(21), Cell(22), Cell(23), Cell(24), Cell(25), Cell(26), Cell(27), Cell(28), Cell(29)];
    const HEADER: &str = include_str!("registers.h");

    fn decode(code: Code, at: u64) -> Decoded {
        let writer = Writer::default();
        match Lift::new(&writer, code, at - at % LENGTH).and_then(|lift| lift.piece(at % LENGTH)) {
            Ok((sequel, length)) => Decoded { length, meaning: Ok(writer.finish(sequel)) },
            Err(objection) => Decoded { length: LENGTH - at % LENGTH, meaning: Err(objection) },
        }
    }

    fn spelling(code: Code, at: u64) -> String {
        let bytes = code.bytes.get((at - at % LENGTH) as usize..).unwrap_or_default();
        let decoded = InstDecoder::default().decode(&mut U8Reader::new(bytes));
        let raw =
            || bytes.first_chunk().map_or("(bad)".into(), |it| format!(".inst {:#010x}", u32::from_le_bytes(*it)));
        decoded.map_or_else(|_| raw(), |instruction| instruction.to_string())
    }

    fn leave(_: &Writer) {}

    fn support<'a>(name: &str, writer: &'a Writer) -> Option<Term<'a>> {
        atomics::outlined(name, writer)
    }

    fn is_mapping_symbol(name: &str) -> bool {
        matches!(name.split('.').next(), Some("$x" | "$d"))
    }
}

impl Lift<'_> {
    /// Gives its length too. A piece is usually one instruction, but an idiom has several, and a conditional comparison
    /// has three `stage`s.
    fn piece(&self, stage: u64) -> Lifted<(Sequel, u64)> {
        match stage {
            _ if self.is_conditional_comparison() => self.conditional_comparison(stage),
            1.. => Err(&objections::UNDECODABLE),
            _ if self.is_exclusive_load() => self.exclusive_loop(),
            _ if self.count_ones() => Ok((Sequel::Next, 2 * LENGTH)),
            _ if self.field(26, 3) == 0b101 || self.field(16, 16) == 0 => Ok((self.control()?, LENGTH)),
            _ => self.operate().map(|()| (Sequel::Next, LENGTH)),
        }
    }

    /// Any instruction that goes on to the next.
    fn operate(&self) -> Lifted {
        match self.field(25, 4) {
            0b1000 | 0b1001 => self.with_immediate(),
            0b0101 | 0b1101 => self.with_registers(),
            0b0100 | 0b0110 | 0b1100 | 0b1110 => self.memory(),
            0b0111 | 0b1111 => self.vector(),
            0b0010 => Err(&objections::VECTOR),
            _ => Err(&objections::UNDECODABLE),
        }
    }
}
