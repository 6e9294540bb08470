//! One eBPF function as machine code.

use std::mem::offset_of;

use abi::arch::ContextWord;

use super::assembler::{Assembler, If, LINK, Operand, ZERO};
use super::compute::{self, REGISTERS, operand, register};
use super::{Callee, FRAME, Linker, X0, X1, X6, X8};
use crate::instruction::{self, Instruction, R1};
use crate::maps::{Area, Home};
use crate::{Context, FunctionId, Helper};

const MAX_INLINE_INSTRUCTIONS: usize = 24;

/// Whether the code may read this register as it finds it.
fn may_read(code: &[Instruction], wanted: instruction::Register) -> bool {
    let is = |operand: instruction::Operand| operand == wanted.into();
    code.iter().any(|instruction| match *instruction {
        Instruction::Compute { operation, to, with, .. } => is(with) || (to == wanted && operation.reads_destination()),
        Instruction::Load { base, .. } | Instruction::Fetch { base, .. } => base == wanted,
        Instruction::Store { base, value, .. } => base == wanted || is(value),
        Instruction::Atomic { base, value, .. } => base == wanted || value == wanted,
        Instruction::Branch { left, right, .. } => left == wanted || is(right),
        Instruction::Call(_) | Instruction::Helper(_) => true,
        _ => false,
    })
}

impl Linker<'_> {
    /// The site has stored the registers that the routine reads. It also changes the frame's register.
    pub(super) fn entry(&mut self, a: &mut Assembler, routine: usize) {
        self.prepare(a, routine);
        self.function(a, self.verified.code_of(routine).0);
    }

    /// Writes a short routine in place, so that the site saves only the registers that it uses, and calls a longer one.
    pub(super) fn run(&mut self, a: &mut Assembler, routine: usize) {
        let (id, code) = self.verified.code_of(routine);
        if code.len() <= MAX_INLINE_INSTRUCTIONS {
            self.prepare(a, routine);
            self.instructions(a, id);
        } else {
            let entry = self.label(a, Callee::Routine(routine));
            asm! { a; call(entry); changes(FRAME.bit()); }
        }
    }

    fn prepare(&mut self, a: &mut Assembler, routine: usize) {
        self.link(a);
        let (context, block) = (self.verified.program().routines[routine].context, &self.block);
        let (mut place, (_, code)) = (offset_of!(Area, context), self.verified.code_of(routine));
        if context != Context::Registers {
            place = offset_of!(Area, event);
            block.address(a, X8, Home::Thread, 0);
            for (index, word) in self.verified.words_read(routine) {
                asm! { a; ldr(X6, X8 + (offset_of!(Area, context) + word.offset() as usize)); str(X6, X8 + (place + 8 * index)); }
            }
        }
        if may_read(code, R1) {
            block.address(a, X0, Home::Thread, place);
        }
        if may_read(code, instruction::FRAME) {
            block.address(a, FRAME, Home::Thread, self.verified.layout().stack_top);
        }
    }

    /// The function's code, with saves of its way back and of those of r6 to r9 that it changes.
    pub(super) fn function(&mut self, a: &mut Assembler, id: FunctionId) {
        let kept = REGISTERS[6..instruction::FRAME.index()].iter().fold(LINK.bit(), |set, it| set | it.bit());
        a.keeping_changed(kept, None, |a| self.instructions(a, id));
    }

    /// Falls through where the function exits.
    fn instructions(&mut self, a: &mut Assembler, id: FunctionId) {
        let (function, layout) = (&self.verified.program().functions[id.0], self.verified.layout());
        let mut labels = vec![None; function.code.len()];
        for instruction in &function.code {
            if let Instruction::Jump { target } | Instruction::Branch { target, .. } = *instruction {
                labels[target].get_or_insert_with(|| a.label());
            }
        }
        let (end, block) = (a.label(), self.block);
        for (at, instruction) in function.code.iter().enumerate() {
            labels[at].into_iter().for_each(|label| a.bind(label));
            let count_fault = |a: &mut Assembler| block.count(a, layout.counters[&(id, at)]);
            match *instruction {
                Instruction::Compute { operation, wide, to, with } => {
                    if instruction.may_divide_by_zero() {
                        let (divisor, fine) = (a.in_register(operand(with), register(to).sized(wide)), a.label());
                        a.cbnz(divisor, fine);
                        count_fault(a);
                        a.bind(fine);
                    }
                    compute::compute(a, operation, wide, register(to), operand(with));
                }
                Instruction::Constant { to, value } => a.mov(register(to), value),
                Instruction::Map { to, map } => a.mov(register(to), map.0),
                Instruction::Function { to, function } => a.mov(register(to), function.0),
                Instruction::MapValue { to, map, offset } => {
                    let (home, geometry) = layout.geometry(map);
                    block.address(a, register(to), home, geometry.slots() + offset as usize);
                }
                Instruction::Load { size, signed, to, base, offset } => {
                    a.load(size, signed, register(to), register(base) + offset)
                }
                Instruction::Store { size, base, offset, value } => {
                    let value = match operand(value) {
                        Operand::Shifted(value, _) => value,
                        Operand::Number(0) => ZERO,
                        number => {
                            a.mov(X6, number);
                            X6
                        }
                    };
                    a.store(size, value, register(base) + offset);
                }
                Instruction::Atomic { atomic, wide, base, offset, value } => {
                    compute::atomic(a, atomic, wide, register(base), offset, register(value))
                }
                Instruction::Jump { target } => a.b(labels[target].unwrap_or(end)),
                Instruction::Branch { condition, wide, left, right, target } => {
                    compute::branch(a, condition, wide, register(left), operand(right), labels[target].unwrap_or(end))
                }
                Instruction::Call(callee) => {
                    let callee = self.label(a, Callee::Function(callee.0));
                    asm! { a; sub(FRAME, FRAME, function.frame); call(callee); add(FRAME, FRAME, function.frame); }
                }
                Instruction::Helper(helper) => self.call_helper(a, helper, (id, at), function.frame),
                Instruction::Fetch { size, to, base, offset } => {
                    let (peek, read) = (self.label(a, Callee::Peek), a.label());
                    asm! { a; add(X6, register(base), offset); mov(X8, size.bytes()); call(peek); cbz(X6, read); }
                    count_fault(a);
                    asm! { a; bind(read); ldr(register(to), block.area_word(offset_of!(Area, fetched))); }
                }
                Instruction::Count(_) => count_fault(a),
                Instruction::Optional(_) | Instruction::Forget { .. } | Instruction::Unreachable(_) => {}
                Instruction::Exit if at + 1 == function.code.len() => {}
                Instruction::Exit => a.b(end),
            }
        }
        a.bind(end);
    }

    /// A helper is specialised to its map, so the call chooses among the maps and callbacks that the verifier saw.
    fn call_helper(&mut self, a: &mut Assembler, helper: Helper, at: (FunctionId, usize), frame: u32) {
        let Some(choices) = self.verified.calls.get(&at) else { return };
        let done = a.label();
        for (index, &(map, callback)) in choices.iter().enumerate() {
            let (other, last) = (a.label(), index + 1 == choices.len());
            if let Some(map) = map.filter(|_| !last) {
                asm! { a; cmp(if helper == Helper::PerfOutput { X1 } else { X0 }, map.0); b_if(If::NotEqual, other); }
            }
            let code = self.label(a, Callee::Helper(helper, map));
            match callback {
                Some(callback) => {
                    if !last {
                        asm! { a; cmp(X1, callback.0); b_if(If::NotEqual, other); }
                    }
                    let callback = self.label(a, Callee::Function(callback.0));
                    asm! { a; adr(X1, callback); sub(FRAME, FRAME, frame); call(code); add(FRAME, FRAME, frame); }
                }
                None => a.call(code),
            }
            if !last {
                asm! { a; b(done); bind(other); }
            }
        }
        a.bind(done);
    }
}
