//! Writes a function one instruction at a time.

use crate::instruction::{Condition, Instruction, Operand, Operation, Register, Size};
use crate::{Function, Helper, Origin};

#[derive(Clone, Copy, Debug)]
pub struct Label(usize);

pub struct Builder {
    function: Function,
    labels: Vec<usize>,
    /// What the next instructions are attributed to.
    pub origin: Origin,
}

impl Builder {
    pub fn new(name: impl Into<String>, origin: Origin) -> Self {
        Self { function: Function { name: name.into(), ..Function::default() }, labels: Vec::new(), origin }
    }

    pub fn length(&self) -> usize {
        self.function.code.len()
    }

    pub fn push(&mut self, instruction: Instruction) {
        self.function.code.push(instruction);
        self.function.origins.push(self.origin);
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(usize::MAX);
        Label(self.labels.len() - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.labels[label.0] = self.length();
    }

    pub fn compute(&mut self, operation: Operation, to: Register, with: impl Into<Operand>) {
        self.push(Instruction::Compute { operation, wide: true, to, with: with.into() });
    }

    pub fn set(&mut self, to: Register, value: impl Into<Operand>) {
        self.compute(Operation::Move, to, value);
    }

    pub fn constant(&mut self, to: Register, value: u64) {
        self.push(Instruction::Constant { to, value });
    }

    pub fn address(&mut self, to: Register, base: Register, offset: i32) {
        self.set(to, base);
        self.compute(Operation::Add, to, offset);
    }

    pub fn load(&mut self, to: Register, base: Register, offset: i32) {
        self.push(Instruction::Load { size: Size::Double, signed: false, to, base, offset });
    }

    pub fn store(&mut self, base: Register, offset: i32, value: impl Into<Operand>) {
        self.push(Instruction::Store { size: Size::Double, base, offset, value: value.into() });
    }

    pub fn jump(&mut self, label: Label) {
        self.push(Instruction::Jump { target: label.0 });
    }

    pub fn branch(&mut self, left: Register, condition: Condition, right: impl Into<Operand>, label: Label) {
        self.test(left, condition, true, right, label);
    }

    /// A branch on all 64 bits if `wide`, and else on 32.
    pub fn test(&mut self, left: Register, condition: Condition, wide: bool, right: impl Into<Operand>, label: Label) {
        self.push(Instruction::Branch { condition, wide, left, right: right.into(), target: label.0 });
    }

    pub fn helper(&mut self, helper: Helper) {
        self.push(Instruction::Helper(helper));
    }

    /// Ends the function, with `prologue` ahead of all that was written. The prologue holds no branch.
    pub fn finish(mut self, prologue: &[Instruction], frame: u32) -> Function {
        for instruction in &mut self.function.code {
            if let Instruction::Jump { target } | Instruction::Branch { target, .. } = instruction {
                *target = self.labels[*target].saturating_add(prologue.len());
            }
        }
        self.function.code.splice(0..0, prologue.iter().copied());
        self.function.origins.splice(0..0, prologue.iter().map(|_| self.origin));
        Function { frame, ..self.function }
    }
}
