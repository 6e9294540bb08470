//! The registers as a routine sees them, and the conventions for passing values in them.

use crate::arch::ContextWord;

/// A word of the kernel's `struct pt_regs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[rustfmt::skip]
pub enum Word { R15, R14, R13, R12, Bp, Bx, R11, R10, R9, R8, Ax, Cx, Dx, Si, Di, OriginalAx, Ip, Cs, Flags, Sp, Ss }

use Word::*;

impl ContextWord for Word {
    #[rustfmt::skip]
    const NAMES: &[(Self, &str)] = &[
        (R15, "r15"), (R14, "r14"), (R13, "r13"), (R12, "r12"), (Bp, "bp"), (Bx, "bx"), (R11, "r11"), (R10, "r10"),
        (R9, "r9"), (R8, "r8"), (Ax, "ax"), (Cx, "cx"), (Dx, "dx"), (Si, "si"), (Di, "di"), (OriginalAx, "orig_rax"),
        (Ip, "ip"), (Cs, "cs"), (Flags, "flags"), (Sp, "sp"), (Ss, "ss"),
    ];
    const USUAL_NAMES: &str = "ax, bx, cx, dx, si, di, bp, sp, ip, flags and r8 to r15";
    const STACK_POINTER: Self = Sp;
    const INSTRUCTION_POINTER: Self = Ip;
    const ARGUMENTS: &[Self] = &[Di, Si, Dx, Cx, R8, R9];
    const RESULT: Self = Ax;
    const SYSTEM_CALL_NUMBER: Self = OriginalAx;
    const SYSTEM_CALL_ARGUMENTS: [Self; 6] = [Di, Si, Dx, R10, R8, R9];

    fn index(self) -> usize {
        self as usize
    }

    fn named(name: &str) -> Option<Self> {
        let short = if name == "pc" { Some("ip") } else { name.strip_prefix(['r', 'e']) };
        Self::NAMES.iter().find(|(_, known)| *known == name || Some(*known) == short).map(|(word, _)| *word)
    }
}
