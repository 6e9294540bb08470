//! What the tests of native routines write in this processor's own terms.

pub const HARDENING: &str = "-fcf-protection";

/// Counts the calls of `place`, and adds its second argument to a total of 1000.
pub const ASSEMBLY: &str = ".section uprobe/./orders:place\n .globl main\n main: call count\n mov 104(%rdi), %eax\n add %eax, total(%rip)\n ret\n\
                  .type count, @function\n count: lock incq calls(%rip)\n ret\n .data\n total: .long 1000\n .comm calls, 8\n";

/// Each is the body of a routine, and what its refusal says.
#[rustfmt::skip]
pub const REFUSED: &[(&str, &str)] = &[
    ("__asm__ volatile(\"jmp 1f + 1; 1: mov $0xc3c3c3c3, %%eax\" ::: \"rax\");", "middle of an instruction: `jmp"),
    ("__asm__ volatile(\"jmp . + 9999\");", "leads out of the routine's own code"),
    ("__asm__ volatile(\"push %0; ret\" :: \"r\"(PT_REGS_PARM1(regs)));", "returns to an address that the routine has chosen"),
    ("__asm__ volatile(\"call 1f; jmp 2f; 1: xchg %%rax, (%%rsp); ret; 2:\" ::: \"rax\");", "overwrites a return address"),
    ("__asm__ volatile(\"syscall\");", "makes a system call: `syscall` at routine+0x"),
    ("__asm__ volatile(\"int $0x80\");", "makes a system call"),
    ("__asm__ volatile(\"wrgsbase %rax\");", "routines do not have this instruction"),
];
