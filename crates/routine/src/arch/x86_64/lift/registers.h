/* The registers at the probed instruction. Each has the name that <asm/ptrace.h> gives it, and the kernel's own. */
#ifndef _ASM_X86_PTRACE_H
#define _ASM_X86_PTRACE_H
#define INFORMER_REGISTER(name, other) union { unsigned long name, other; }
struct pt_regs {
    unsigned long r15, r14, r13, r12;
    INFORMER_REGISTER(rbp, bp);
    INFORMER_REGISTER(rbx, bx);
    unsigned long r11, r10, r9, r8;
    INFORMER_REGISTER(rax, ax);
    INFORMER_REGISTER(rcx, cx);
    INFORMER_REGISTER(rdx, dx);
    INFORMER_REGISTER(rsi, si);
    INFORMER_REGISTER(rdi, di);
    INFORMER_REGISTER(orig_rax, orig_ax);
    INFORMER_REGISTER(rip, ip);
    unsigned long cs;
    INFORMER_REGISTER(eflags, flags);
    INFORMER_REGISTER(rsp, sp);
    unsigned long ss;
};
#endif

/* A function's arguments at its entry, its result at its return, and the stack and instruction pointers. */
#define PT_REGS_PARM1(regs) ((regs)->rdi)
#define PT_REGS_PARM2(regs) ((regs)->rsi)
#define PT_REGS_PARM3(regs) ((regs)->rdx)
#define PT_REGS_PARM4(regs) ((regs)->rcx)
#define PT_REGS_PARM5(regs) ((regs)->r8)
#define PT_REGS_PARM6(regs) ((regs)->r9)
#define PT_REGS_RC(regs) ((regs)->rax)
#define PT_REGS_FP(regs) ((regs)->rbp)
#define PT_REGS_SP(regs) ((regs)->rsp)
#define PT_REGS_IP(regs) ((regs)->rip)
