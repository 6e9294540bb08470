//! The registers as a routine sees them, and the conventions for passing values in them.

use crate::arch::ContextWord;

/// A word of the kernel's `struct pt_regs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[rustfmt::skip]
pub enum Word {
    X0, X1, X2, X3, X4, X5, X6, X7, X8, X9, X10, X11, X12, X13, X14, X15,
    X16, X17, X18, X19, X20, X21, X22, X23, X24, X25, X26, X27, X28, X29, X30,
    Sp, Pc, State, OriginalX0, SystemCall,
}

use Word::*;

impl ContextWord for Word {
    #[rustfmt::skip]
    const NAMES: &[(Self, &str)] = &[
        (X0, "r0"), (X1, "r1"), (X2, "r2"), (X3, "r3"), (X4, "r4"), (X5, "r5"), (X6, "r6"), (X7, "r7"),
        (X8, "r8"), (X9, "r9"), (X10, "r10"), (X11, "r11"), (X12, "r12"), (X13, "r13"), (X14, "r14"), (X15, "r15"),
        (X16, "r16"), (X17, "r17"), (X18, "r18"), (X19, "r19"), (X20, "r20"), (X21, "r21"), (X22, "r22"), (X23, "r23"),
        (X24, "r24"), (X25, "r25"), (X26, "r26"), (X27, "r27"), (X28, "r28"), (X29, "r29"), (X30, "r30"),
        (Sp, "sp"), (Pc, "pc"), (State, "pstate"), (OriginalX0, "orig_x0"), (SystemCall, "syscallno"),
    ];
    const USUAL_NAMES: &str = "r0 to r30, sp, pc and pstate";
    const STACK_POINTER: Self = Sp;
    const INSTRUCTION_POINTER: Self = Pc;
    const ARGUMENTS: &[Self] = &[X0, X1, X2, X3, X4, X5, X6, X7];
    const RESULT: Self = X0;
    const SYSTEM_CALL_NUMBER: Self = SystemCall;
    const SYSTEM_CALL_ARGUMENTS: [Self; 6] = [X0, X1, X2, X3, X4, X5];

    fn index(self) -> usize {
        self as usize
    }

    fn named(name: &str) -> Option<Self> {
        let number = name.strip_prefix(['x', 'w']).or_else(|| name.strip_prefix("regs[")?.strip_suffix(']'));
        let is_meant = |known: &str| known == name || (number.is_some() && known.strip_prefix('r') == number);
        match name {
            "ip" => Some(Pc),
            "fp" => Some(X29),
            "lr" => Some(X30),
            _ => Self::NAMES.iter().find(|(_, known)| is_meant(known)).map(|(word, _)| *word),
        }
    }
}
