//! The reasons for a refusal that are this processor's own, and the common ones.

pub(super) use crate::arch::objections::*;
use crate::instruction::Objection;

pub(super) const UNUSUAL: Objection = Objection {
    message: "routines do not have this instruction",
    help: "compile with -march=x86-64 -mgeneral-regs-only (for rustc, -C target-cpu=x86-64), or leave it out",
};
pub(super) const LONG_DIVISION: Objection = Objection {
    message: "this may divide a number that is wider than a register",
    help: "extend the dividend just before the division, as compilers do",
};
