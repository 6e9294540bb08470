//! One eBPF function as machine code.

use std::collections::BTreeSet;
use std::mem::offset_of;

use abi::arch::ContextWord;
use iced_x86::code_asm::*;

use super::{Block, Callee, Emitted, Labels, Linker};
use crate::instruction::{Atomic, Condition, FRAME, Instruction, Operand, Operation, R0, R1, Register, Size};
use crate::maps::{Area, Home, Map};
use crate::{Context, FunctionId, Helper};

/// r0 to r10. rcx, r10 and r11 are scratch, and r12 belongs to the helpers that save it.
const QUAD: [AsmRegister64; 11] = [rax, rdi, rsi, rdx, r9, r8, rbx, r13, r14, r15, rbp];
const WORD: [AsmRegister32; 11] = [eax, edi, esi, edx, r9d, r8d, ebx, r13d, r14d, r15d, ebp];
const HALF: [AsmRegister16; 11] = [ax, di, si, dx, r9w, r8w, bx, r13w, r14w, r15w, bp];
const BYTE: [AsmRegister8; 11] = [al, dil, sil, dl, r9b, r8b, bl, r13b, r14b, r15b, bpl];

/// What a routine may change, apart from rax, rcx and what its functions save.
pub(super) const CHANGED: [AsmRegister64; 8] = [rdi, rsi, rdx, r8, r9, r10, r11, rbp];
const MAX_INLINE_INSTRUCTIONS: usize = 24;

/// An instruction with a register and an operand, in either width.
macro_rules! binary {
    ($a:ident.$name:ident($wide:expr, $left:expr, $right:expr)) => {
        match ($wide, $right) {
            (true, Operand::Register(right)) => $a.$name(QUAD[$left.index()], QUAD[right.index()]),
            (false, Operand::Register(right)) => $a.$name(WORD[$left.index()], WORD[right.index()]),
            (true, Operand::Immediate(right)) => $a.$name(QUAD[$left.index()], right),
            (false, Operand::Immediate(right)) => $a.$name(WORD[$left.index()], right),
        }
    };
}

/// An instruction on memory and a register, in either width.
macro_rules! on_memory {
    ($a:expr, $name:ident($wide:expr, $place:expr, $value:expr)) => {
        if $wide {
            $a.$name(qword_ptr($place), QUAD[$value.index()])
        } else {
            $a.$name(dword_ptr($place), WORD[$value.index()])
        }
    };
}

/// The registers that the code names. `None` if it is long, or needs a call or a scratch register.
fn simple_registers(code: &[Instruction]) -> Option<BTreeSet<usize>> {
    use Operation::*;
    let mut used = BTreeSet::new();
    for instruction in code {
        let (first, second) = match *instruction {
            Instruction::Compute { operation: Divide | SignedDivide | Remainder | SignedRemainder, .. }
            | Instruction::Compute {
                operation: MultiplyHigh | SignedMultiplyHigh | LeadingZeros | TrailingZeros | Ones,
                ..
            }
            | Instruction::Fetch { .. }
            | Instruction::Count(_)
            | Instruction::Compute {
                operation: ShiftLeft | ShiftRight | SignedShiftRight,
                with: Operand::Register(_),
                ..
            }
            | Instruction::Atomic { .. }
            | Instruction::Call(_)
            | Instruction::Helper(_) => return None,
            Instruction::Compute { to, with, .. } => (to, with),
            Instruction::Load { to, base, .. } => (to, base.into()),
            Instruction::Store { base, value, .. } => (base, value),
            Instruction::Branch { left, right, .. } => (left, right),
            _ => (written(instruction).unwrap_or(R0), R0.into()),
        };
        used.extend([first, if let Operand::Register(second) = second { second } else { R0 }].map(Register::index));
    }
    (code.len() <= MAX_INLINE_INSTRUCTIONS).then_some(used)
}

fn written(instruction: &Instruction) -> Option<Register> {
    match *instruction {
        Instruction::Compute { to, .. }
        | Instruction::Constant { to, .. }
        | Instruction::Map { to, .. }
        | Instruction::MapValue { to, .. }
        | Instruction::Function { to, .. }
        | Instruction::Load { to, .. }
        | Instruction::Fetch { to, .. }
        | Instruction::Atomic { value: to, .. } => Some(to),
        _ => None,
    }
}

/// Runs `inside` between pushes and pops of `registers`.
pub(super) fn keeping(
    a: &mut CodeAssembler,
    registers: &[AsmRegister64],
    inside: impl FnOnce(&mut CodeAssembler) -> Emitted,
) -> Emitted {
    registers.iter().try_for_each(|&register| a.push(register))?;
    inside(a)?;
    registers.iter().rev().try_for_each(|&register| a.pop(register))
}

impl Linker<'_> {
    /// The site has stored the registers that the routine reads. Changes only rax and rcx.
    pub(super) fn entry(&mut self, a: &mut CodeAssembler, routine: usize) -> Emitted {
        let (function, _) = self.verified.code_of(routine);
        keeping(a, &CHANGED, |a| {
            self.link(a)?;
            self.prepare(a, routine, true, true)?;
            self.saving(a, function)
        })?;
        a.ret()
    }

    fn in_place(&self, code: &[Instruction]) -> Option<BTreeSet<usize>> {
        simple_registers(code).filter(|_| !self.verified.program().maps.iter().any(Map::is_linked))
    }

    /// Writes a short routine in place, saving only the registers that it uses, and calls a longer one.
    pub(super) fn run(&mut self, a: &mut CodeAssembler, routine: usize) -> Emitted {
        let (id, code) = self.verified.code_of(routine);
        let Some(used) = self.in_place(code) else {
            let entry = self.label(a, Callee::Routine(routine));
            return a.call(entry);
        };
        let saved: Vec<_> = used.iter().filter(|&&index| index != 0).map(|&index| QUAD[index]).collect();
        keeping(a, &saved, |a| {
            self.prepare(a, routine, used.contains(&R1.index()), used.contains(&FRAME.index()))?;
            self.instructions(a, id)
        })
    }

    /// Whether `run` leaves the flags alone, as it does for a plain counter.
    pub(super) fn keeps_flags(&self, routine: usize) -> bool {
        let (_, code) = self.verified.code_of(routine);
        self.in_place(code).is_some()
            && code.iter().all(|instruction| match instruction {
                Instruction::Compute { operation, wide, .. } => {
                    *operation == Operation::Move || (*operation == Operation::Add && *wide)
                }
                other => !matches!(other, Instruction::Branch { .. }),
            })
    }

    fn prepare(&self, a: &mut CodeAssembler, routine: usize, argument: bool, frame: bool) -> Emitted {
        let (context, block) = (self.verified.program().routines[routine].context, &self.block);
        let mut place = offset_of!(Area, context);
        if context != Context::Registers {
            place = offset_of!(Area, event);
            for (index, word) in self.verified.words_read(routine) {
                asm! { a;
                    mov(rax, block.area_word(offset_of!(Area, context) + word.offset() as usize));
                    mov(block.area_word(place + 8 * index), rax);
                }
            }
        }
        if argument {
            block.address(a, rdi, Home::Thread, place)?;
        }
        if frame {
            block.address(a, rbp, Home::Thread, self.verified.layout().stack_top)?;
        }
        Ok(())
    }

    pub(super) fn function(&mut self, a: &mut CodeAssembler, function: usize) -> Emitted {
        self.saving(a, FunctionId(function))?;
        a.ret()
    }

    /// The function's code, with saves of those of r6 to r9 that it changes.
    fn saving(&mut self, a: &mut CodeAssembler, id: FunctionId) -> Emitted {
        let code = &self.verified.program().functions[id.0].code;
        let changed: BTreeSet<usize> = code.iter().filter_map(written).map(Register::index).collect();
        let saved: Vec<_> = changed.range(6..FRAME.index()).map(|&index| QUAD[index]).collect();
        keeping(a, &saved, |a| self.instructions(a, id))
    }

    /// Falls through where the function exits.
    fn instructions(&mut self, a: &mut CodeAssembler, id: FunctionId) -> Emitted {
        let function = &self.verified.program().functions[id.0];
        let mut labels = vec![None; function.code.len()];
        for instruction in &function.code {
            if let Instruction::Jump { target } | Instruction::Branch { target, .. } = *instruction {
                labels[target].get_or_insert_with(|| a.create_label());
            }
        }
        let (end, frame) = (a.create_label(), function.frame as i32);
        for (at, instruction) in function.code.iter().enumerate() {
            labels[at].map_or(Ok(()), |label| a.bind(label))?;
            match *instruction {
                Instruction::Compute { operation, wide, to, with } if instruction.may_divide_by_zero() => {
                    let counter = (self.block, self.verified.layout().counters[&(id, at)]);
                    divide(a, operation, wide, to, with, Some(counter))?
                }
                Instruction::Compute { operation, wide, to, with } => compute(a, operation, wide, to, with)?,
                Instruction::Constant { to, value } => a.mov(QUAD[to.index()], value)?,
                Instruction::Map { to, map } => a.mov(WORD[to.index()], map.0 as u32)?,
                Instruction::Function { to, function } => a.mov(WORD[to.index()], function.0 as u32)?,
                Instruction::MapValue { to, map, offset } => {
                    let (home, geometry) = self.verified.layout().geometry(map);
                    self.block.address(a, QUAD[to.index()], home, geometry.slots() + offset as usize)?;
                }
                Instruction::Load { size, signed, to, base, offset } => {
                    load(a, size, signed, to, QUAD[base.index()] + offset)?
                }
                Instruction::Store { size, base, offset, value } => store(a, size, QUAD[base.index()] + offset, value)?,
                Instruction::Atomic { atomic: kind, wide, base, offset, value } => {
                    atomic(a, kind, wide, QUAD[base.index()] + offset, value)?
                }
                Instruction::Jump { target } => a.jmp(labels[target].unwrap_or(end))?,
                Instruction::Branch { condition, wide, left, right, target } => {
                    branch(a, condition, wide, left, right, labels[target].unwrap_or(end))?;
                }
                Instruction::Call(callee) => {
                    let callee = self.label(a, Callee::Function(callee.0));
                    asm! { a; sub(rbp, frame); call(callee); add(rbp, frame); }
                }
                Instruction::Helper(helper) => self.call_helper(a, helper, (id, at), frame)?,
                Instruction::Fetch { size, to, base, offset } => {
                    let (peek, [read]) = (self.label(a, Callee::Peek), a.labels());
                    asm! { a; lea(rcx, ptr(QUAD[base.index()] + offset)); mov(r10d, size.bytes()); call(peek); jns(read); }
                    self.block.count(a, self.verified.layout().counters[&(id, at)])?;
                    asm! { a; bind(read); mov(QUAD[to.index()], self.block.area_word(offset_of!(Area, fetched))); }
                }
                Instruction::Count(_) => self.block.count(a, self.verified.layout().counters[&(id, at)])?,
                Instruction::Optional(_) | Instruction::Forget { .. } | Instruction::Unreachable(_) => {}
                Instruction::Exit if at + 1 == function.code.len() => {}
                Instruction::Exit => a.jmp(end)?,
            }
        }
        a.bind(end)
    }

    /// A helper is specialised to its map, so the call chooses among the maps and callbacks that the verifier saw.
    fn call_helper(&mut self, a: &mut CodeAssembler, helper: Helper, at: (FunctionId, usize), frame: i32) -> Emitted {
        let Some(choices) = self.verified.calls.get(&at) else { return Ok(()) };
        let done = a.create_label();
        for (index, &(map, callback)) in choices.iter().enumerate() {
            let (other, last) = (a.create_label(), index + 1 == choices.len());
            if let Some(map) = map.filter(|_| !last) {
                asm! { a; cmp(if helper == Helper::PerfOutput { rsi } else { rdi }, map.0 as i32); jne(other); }
            }
            let code = self.label(a, Callee::Helper(helper, map));
            match callback {
                Some(callback) => {
                    if !last {
                        asm! { a; cmp(rsi, callback.0 as i32); jne(other); }
                    }
                    let callback = self.label(a, Callee::Function(callback.0));
                    asm! { a; lea(rsi, ptr(callback)); sub(rbp, frame); call(code); add(rbp, frame); }
                }
                None => a.call(code)?,
            }
            if !last {
                asm! { a; jmp(done); bind(other); }
            }
        }
        a.bind(done)
    }
}

fn compute(a: &mut CodeAssembler, operation: Operation, wide: bool, to: Register, with: Operand) -> Emitted {
    use Operation::*;
    let (quad, word) = (QUAD[to.index()], WORD[to.index()]);
    macro_rules! shift {
        ($name:ident) => {{
            match (with, wide) {
                (Operand::Immediate(count), true) => a.$name(quad, count & 63),
                (Operand::Immediate(count), false) => a.$name(word, count & 31),
                (Operand::Register(count), true) => a.mov(ecx, WORD[count.index()]).and_then(|()| a.$name(quad, cl)),
                (Operand::Register(count), false) => a.mov(ecx, WORD[count.index()]).and_then(|()| a.$name(word, cl)),
            }
        }};
    }
    match (operation, with) {
        (Add, Operand::Register(by)) if wide => a.lea(quad, ptr(quad + QUAD[by.index()])),
        (Add, Operand::Immediate(by)) if wide => a.lea(quad, ptr(quad + by)),
        (Add, _) => binary!(a.add(wide, to, with)),
        (Subtract, _) => binary!(a.sub(wide, to, with)),
        (Or, _) => binary!(a.or(wide, to, with)),
        (And, _) => binary!(a.and(wide, to, with)),
        (Xor, _) => binary!(a.xor(wide, to, with)),
        (Multiply, Operand::Register(by)) if wide => a.imul_2(quad, QUAD[by.index()]),
        (Multiply, Operand::Register(by)) => a.imul_2(word, WORD[by.index()]),
        (Multiply, Operand::Immediate(by)) if wide => a.imul_3(quad, quad, by),
        (Multiply, Operand::Immediate(by)) => a.imul_3(word, word, by),
        (Divide | SignedDivide | Remainder | SignedRemainder, _) => divide(a, operation, wide, to, with, None),
        (MultiplyHigh | SignedMultiplyHigh, _) => multiply_high(a, operation == SignedMultiplyHigh, wide, to, with),
        (LeadingZeros | TrailingZeros | Ones, _) => count_bits(a, operation, wide, to),
        (ShiftLeft, _) => shift!(shl),
        (ShiftRight, _) => shift!(shr),
        (SignedShiftRight, _) => shift!(sar),
        (Negate, _) => {
            if wide {
                a.neg(quad)
            } else {
                a.neg(word)
            }
        }
        (Move | MoveSigned(_), Operand::Immediate(value)) => match operation.apply(wide, 0, value as u64) {
            small @ ..=0xffff_ffff => a.mov(word, small as u32),
            large => a.mov(quad, large),
        },
        (Move, Operand::Register(from)) => {
            if wide {
                a.mov(quad, QUAD[from.index()])
            } else {
                a.mov(word, WORD[from.index()])
            }
        }
        (MoveSigned(size), Operand::Register(from)) => {
            match size {
                Size::Byte => a.movsx(quad, BYTE[from.index()]),
                Size::Half => a.movsx(quad, HALF[from.index()]),
                Size::Word => a.movsxd(quad, WORD[from.index()]),
                Size::Double => a.mov(quad, QUAD[from.index()]),
            }?;
            if wide { Ok(()) } else { a.mov(word, word) }
        }
        (Truncate(Size::Byte), _) => a.movzx(word, BYTE[to.index()]),
        (Truncate(Size::Half), _) => a.movzx(word, HALF[to.index()]),
        (Truncate(size), _) => {
            if size == Size::Word || !wide {
                a.mov(word, word)
            } else {
                Ok(())
            }
        }
        (Swap(size), _) => {
            asm! { a; bswap(quad); shr(quad, 64 - size.bits()); }
            if wide { Ok(()) } else { a.mov(word, word) }
        }
    }
}

fn multiply_high(a: &mut CodeAssembler, signed: bool, wide: bool, to: Register, by: Operand) -> Emitted {
    match by {
        Operand::Register(by) => a.mov(rcx, QUAD[by.index()])?,
        Operand::Immediate(by) => a.mov(rcx, i64::from(by))?,
    }
    asm! { a; mov(r10, rax); mov(r11, rdx); mov(rax, QUAD[to.index()]); }
    match (signed, wide) {
        (true, true) => a.imul(rcx),
        (true, false) => a.imul(ecx),
        (false, true) => a.mul(rcx),
        (false, false) => a.mul(ecx),
    }?;
    asm! { a; mov(rcx, rdx); mov(rax, r10); mov(rdx, r11); mov(QUAD[to.index()], rcx); }
    Ok(())
}

/// Uses only instructions that every x86-64 processor has.
fn count_bits(a: &mut CodeAssembler, operation: Operation, wide: bool, to: Register) -> Emitted {
    let (quad, word, bits) = (QUAD[to.index()], WORD[to.index()], Size::of_width(wide).bits() as i32);
    if !wide {
        a.mov(word, word)?;
    }
    match operation {
        Operation::LeadingZeros => {
            asm! { a; mov(ecx, -1); bsr(quad, quad); cmovz(word, ecx); neg(word); add(word, bits - 1); }
        }
        Operation::TrailingZeros => asm! { a; mov(ecx, bits); bsf(quad, quad); cmovz(word, ecx); },
        _ => {
            // Adds up neighbouring fields of 1, 2 and 4 bits, and then all the bytes.
            for (width, mask) in [(1, u64::MAX / 3), (2, u64::MAX / 5), (4, u64::MAX / 17)] {
                asm! { a; mov(r10, mask); mov(rcx, quad); shr(rcx, width); and(rcx, r10); and(quad, r10); add(quad, rcx); }
            }
            asm! { a; mov(r10, u64::MAX / 255); imul_2(quad, r10); shr(quad, 56); }
        }
    }
    Ok(())
}

/// Divides in 64 bits, apart from the divisors for which the processor would trap. `zeros` is the word in the
/// region that counts divisions by zero.
fn divide(
    a: &mut CodeAssembler,
    operation: Operation,
    wide: bool,
    to: Register,
    by: Operand,
    zeros: Option<(Block, usize)>,
) -> Emitted {
    let signed = matches!(operation, Operation::SignedDivide | Operation::SignedRemainder);
    let quotient = matches!(operation, Operation::Divide | Operation::SignedDivide);
    let [zero, minus_one, done] = a.labels();
    match by {
        Operand::Register(by) => a.mov(rcx, QUAD[by.index()])?,
        Operand::Immediate(by) => a.mov(rcx, i64::from(by))?,
    }
    asm! { a; mov(r10, rax); mov(r11, rdx); mov(rax, QUAD[to.index()]); }
    match (wide, signed) {
        (false, true) => asm! { a; movsxd(rax, eax); movsxd(rcx, ecx); },
        (false, false) => asm! { a; mov(eax, eax); mov(ecx, ecx); },
        (true, _) => {}
    }
    asm! { a; xor(edx, edx); test(rcx, rcx); jz(zero); }
    if signed {
        asm! { a; cmp(rcx, -1); je(minus_one); cqo(); idiv(rcx); jmp(done); bind(minus_one); neg(rax); jmp(done); }
    } else {
        asm! { a; div(rcx); jmp(done); }
    }
    a.bind(zero)?;
    zeros.map_or(Ok(()), |(block, counter)| block.count(a, counter))?;
    asm! { a; xchg(rax, rdx); bind(done); mov(rcx, if quotient { rax } else { rdx }); mov(rax, r10); mov(rdx, r11); }
    if wide { a.mov(QUAD[to.index()], rcx) } else { a.mov(WORD[to.index()], ecx) }
}

fn load(a: &mut CodeAssembler, size: Size, signed: bool, to: Register, place: AsmMemoryOperand) -> Emitted {
    let (quad, word) = (QUAD[to.index()], WORD[to.index()]);
    match (size, signed) {
        (Size::Byte, false) => a.movzx(word, byte_ptr(place)),
        (Size::Byte, true) => a.movsx(quad, byte_ptr(place)),
        (Size::Half, false) => a.movzx(word, word_ptr(place)),
        (Size::Half, true) => a.movsx(quad, word_ptr(place)),
        (Size::Word, false) => a.mov(word, dword_ptr(place)),
        (Size::Word, true) => a.movsxd(quad, dword_ptr(place)),
        (Size::Double, _) => a.mov(quad, qword_ptr(place)),
    }
}

fn store(a: &mut CodeAssembler, size: Size, place: AsmMemoryOperand, value: Operand) -> Emitted {
    match (size, value) {
        (Size::Byte, Operand::Register(value)) => a.mov(byte_ptr(place), BYTE[value.index()]),
        (Size::Half, Operand::Register(value)) => a.mov(word_ptr(place), HALF[value.index()]),
        (_, Operand::Register(value)) => on_memory!(a, mov(size == Size::Double, place, value)),
        (Size::Byte, Operand::Immediate(value)) => a.mov(byte_ptr(place), i32::from(value as i8)),
        (Size::Half, Operand::Immediate(value)) => a.mov(word_ptr(place), i32::from(value as i16)),
        (Size::Word, Operand::Immediate(value)) => a.mov(dword_ptr(place), value),
        (Size::Double, Operand::Immediate(value)) => a.mov(qword_ptr(place), value),
    }
}

fn atomic(a: &mut CodeAssembler, atomic: Atomic, wide: bool, place: AsmMemoryOperand, value: Register) -> Emitted {
    let Atomic::Update { operation, fetch } = atomic else {
        if atomic == Atomic::Exchange {
            return on_memory!(a, xchg(wide, place, value));
        }
        on_memory!(a.lock(), cmpxchg(wide, place, value))?;
        return if wide { Ok(()) } else { a.mov(eax, eax) };
    };
    match (operation, fetch) {
        (Operation::Or, false) => on_memory!(a.lock(), or(wide, place, value)),
        (Operation::And, false) => on_memory!(a.lock(), and(wide, place, value)),
        (Operation::Xor, false) => on_memory!(a.lock(), xor(wide, place, value)),
        (Operation::Or | Operation::And | Operation::Xor, true) => fetch_by_exchange(a, operation, wide, place, value),
        (_, false) => on_memory!(a.lock(), add(wide, place, value)),
        (_, true) => on_memory!(a.lock(), xadd(wide, place, value)),
    }
}

/// x86-64 has no and, or or xor that gives the old value, and a loop around `cmpxchg` has no bound. This one tries 63
/// times, and then updates atomically with an old value that another thread may just have replaced.
fn fetch_by_exchange(
    a: &mut CodeAssembler,
    operation: Operation,
    wide: bool,
    place: AsmMemoryOperand,
    value: Register,
) -> Emitted {
    let [again, done] = a.labels();
    asm! { a; lea(r10, ptr(place)); mov(r11, QUAD[value.index()]); push(rax); push(rdx); mov(ecx, 63); }
    load(a, Size::of_width(wide), false, R0, ptr(r10))?;
    asm! { a; bind(again); mov(rdx, r11); }
    let operand = crate::instruction::R3;
    compute(a, operation, true, operand, R0.into())?;
    on_memory!(a.lock(), cmpxchg(wide, r10, operand))?;
    asm! { a; jz(done); dec(ecx); jnz(again); mov(rdx, r11); }
    atomic(a, Atomic::Update { operation, fetch: false }, wide, ptr(r10), operand)?;
    asm! { a; bind(done); mov(rcx, rax); pop(rdx); pop(rax); mov(QUAD[value.index()], rcx); }
    Ok(())
}

fn branch(
    a: &mut CodeAssembler,
    condition: Condition,
    wide: bool,
    left: Register,
    right: Operand,
    to: CodeLabel,
) -> Emitted {
    use Condition::*;
    if matches!(condition, AnyBit | NoBit) {
        binary!(a.test(wide, left, right))
    } else {
        binary!(a.cmp(wide, left, right))
    }?;
    match condition {
        Equal | NoBit => a.je(to),
        NotEqual | AnyBit => a.jne(to),
        Above => a.ja(to),
        AboveOrEqual => a.jae(to),
        Below => a.jb(to),
        BelowOrEqual => a.jbe(to),
        Greater => a.jg(to),
        GreaterOrEqual => a.jge(to),
        Less => a.jl(to),
        LessOrEqual => a.jle(to),
    }
}
