//! The reasons for a refusal that are this processor's own, and the common ones.

pub(super) use crate::arch::objections::*;
use crate::instruction::Objection;

pub(super) const UNUSUAL: Objection = Objection {
    message: "routines do not have this instruction",
    help: "compile with -march=armv8-a -mgeneral-regs-only (for rustc, -C target-cpu=generic), or leave it out",
};
pub(super) const EXCLUSIVE: Objection = Objection {
    message: "this exclusive access is not part of a plain atomic addition, bitwise operation or exchange",
    help: "compile with -moutline-atomics or -march=armv8.1-a (for rustc, -C target-feature=+lse)",
};
