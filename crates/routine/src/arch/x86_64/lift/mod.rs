//! The meaning of x86-64's integer instructions, and of the vector ones that compilers use for integer code.

mod flags;
mod integer;
mod objections;
mod operands;
mod vector;

use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter, Instruction, Mnemonic, Register};

use self::operands::{Lift, cell};
use super::X86_64;
use crate::Helper;
use crate::arch::Lifter;
use crate::instruction::{Atomic, Objection, Operation, Size};
use crate::meaning::{Cell, Code, Decoded, Sequel, Writer};

type Lifted<T = ()> = Result<T, &'static Objection>;

/// The cells are the general registers, one for each pair of conditions, and four words for each vector register.
const FIRST_CONDITION: usize = 16;
const FIRST_VECTOR: usize = FIRST_CONDITION + 8;

fn decoder<'a>(code: Code<'a>, at: u64) -> Decoder<'a> {
    Decoder::with_ip(64, code.bytes.get(at as usize..).unwrap_or_default(), at, DecoderOptions::NONE)
}

impl Lifter for X86_64 {
    const MACHINE: object::Architecture = object::Architecture::X86_64;
    const CELLS: usize = FIRST_VECTOR + 4 * 16;
    const STACK_POINTER: Cell = Cell(4);
    const ARGUMENTS: [Cell; 5] = [Cell(7), Cell(6), Cell(2), Cell(1), Cell(8)];
    const RESULT: Cell = Cell(0);
    const SCRATCH: [Cell; 2] = [Cell(11), Cell(0)];
    const HEADER: &str = include_str!("registers.h");

    fn decode(code: Code, at: u64) -> Decoded {
        let (mut decoder, writer) = (decoder(code, at), Writer::default());
        let instruction = decoder.decode();
        let lift = Lift::new(&writer, code, instruction, decoder.get_constant_offsets(&instruction));
        let meaning = lift.and_then(|lift| lift.control()).map(|sequel| writer.finish(sequel));
        Decoded { length: instruction.len().max(1) as u64, meaning }
    }

    fn spelling(code: Code, at: u64) -> String {
        let (instruction, mut formatter, mut text): (Instruction, _, _) =
            (decoder(code, at).decode(), GasFormatter::new(), String::new());
        let options = formatter.options_mut();
        options.set_rip_relative_addresses(true);
        options.set_uppercase_hex(false);
        options.set_branch_leading_zeros(false);
        formatter.format(&instruction, &mut text);
        text
    }

    fn leave(writer: &Writer) {
        writer.set(Self::STACK_POINTER, writer.get(Self::STACK_POINTER) + 8);
    }
}

impl Lift<'_> {
    fn control(&self) -> Lifted<Sequel> {
        use Mnemonic::*;
        let (it, writer, stack) = (&self.it, self.writer, X86_64::STACK_POINTER);
        let pop = || {
            let value = writer.get(stack).load(Size::Double);
            X86_64::leave(writer);
            value
        };
        let lowered = || {
            writer.set(stack, writer.get(stack) - 8);
            writer.get(stack)
        };
        match it.mnemonic() {
            _ if it.is_invalid() => return Err(&objections::UNDECODABLE),
            _ if it.is_call_far() || it.is_call_far_indirect() || it.is_jmp_far_indirect() => {
                return Err(&objections::SYSTEM);
            }
            Jmp => return Ok(Sequel::Jump(self.read(0)?.made)),
            Call => {
                let target = self.read(0)?;
                lowered();
                return Ok(Sequel::Call(target.made));
            }
            Ret if it.op_count() == 0 => {
                X86_64::leave(writer);
                return Ok(Sequel::Return);
            }
            Ud0 | Ud1 | Ud2 => return Ok(Sequel::Abandon),
            _ if it.is_jcc_short_or_near() => return Ok(Sequel::Branch(self.condition().made, self.read(0)?.made)),
            Jrcxz => return Ok(Sequel::Branch(self.register(Register::RCX).equals(0).made, self.read(0)?.made)),
            Loop if it.code() == iced_x86::Code::Loop_rel8_64_RCX => {
                self.set_register(Register::RCX, self.register(Register::RCX) - 1);
                return Ok(Sequel::Branch(self.register(Register::RCX).made, self.read(0)?.made));
            }
            Push if it.stack_pointer_increment() == -8 => {
                let value = self.read(0)?;
                let is_kept = matches!(it.op0_register(), Register::RBP | Register::RBX)
                    || (Register::R12..=Register::R15).contains(&it.op0_register());
                if is_kept { lowered().save(value) } else { lowered().store(Size::Double, value) }
            }
            Pop if it.stack_pointer_increment() == 8 => self.write(0, pop())?,
            Leave => {
                writer.set(stack, self.register(Register::RBP));
                writer.set(cell(Register::RBP), pop());
            }
            Nop | Reservednop | Endbr64 | Pause | Lfence | Sfence | Prefetchnta | Prefetcht0 | Prefetcht1
            | Prefetcht2 | Prefetchw | Cld => {}
            Mfence => {
                let atomic = Atomic::Update { operation: Operation::Add, fetch: true };
                (writer.get(stack) - 8).atomic(atomic, true, writer.constant(0), 0);
            }
            Stosb | Stosw | Stosd | Stosq | Movsb | Movsw | Movsd | Movsq if it.is_string_instruction() => {
                self.string()?
            }
            Syscall | Sysenter | Int => return Err(&objections::SYSTEM_CALL),
            Rdtsc | Rdtscp => return Err(&objections::CLOCK),
            _ if self.is_vector() => self.vector()?,
            _ => self.integer()?,
        }
        Ok(Sequel::Next)
    }

    /// The direction flag is clear, since `std` is refused.
    fn string(&self) -> Lifted {
        if self.it.op0_kind() != iced_x86::OpKind::MemoryESRDI || self.it.has_segment_prefix() {
            return Err(&objections::UNUSUAL);
        }
        let (size, is_copy) = (self.size(0)?, self.it.op1_kind() != iced_x86::OpKind::Register);
        let [to, from, count, value] =
            [Register::RDI, Register::RSI, Register::RCX, Register::RAX].map(|register| self.register(register));
        let bytes = if self.it.has_rep_prefix() { count } else { self.writer.constant(1) } * u64::from(size.bytes());
        match is_copy {
            true => self.writer.helper(Helper::Gather, &[to, bytes, from]),
            false => self
                .writer
                .helper(Helper::Fill, &[to, bytes, value.cut(size) * (u64::MAX / size.extend(u64::MAX, false))]),
        };
        self.set_register(Register::RDI, to + bytes);
        if is_copy {
            self.set_register(Register::RSI, from + bytes);
        }
        if self.it.has_rep_prefix() {
            self.writer.set(cell(Register::RCX), 0);
        }
        Ok(())
    }
}
