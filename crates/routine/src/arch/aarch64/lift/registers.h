/* The registers at the probed instruction, as the kernel has them. <asm/ptrace.h> calls the first part user_pt_regs. */
struct pt_regs {
    unsigned long regs[31], sp, pc, pstate, orig_x0;
    long syscallno;
};

/* A function's arguments and return address at its entry, its result at its return, and the stack and instruction
 * pointers. */
#define PT_REGS_PARM1(context) ((context)->regs[0])
#define PT_REGS_PARM2(context) ((context)->regs[1])
#define PT_REGS_PARM3(context) ((context)->regs[2])
#define PT_REGS_PARM4(context) ((context)->regs[3])
#define PT_REGS_PARM5(context) ((context)->regs[4])
#define PT_REGS_PARM6(context) ((context)->regs[5])
#define PT_REGS_PARM7(context) ((context)->regs[6])
#define PT_REGS_PARM8(context) ((context)->regs[7])
#define PT_REGS_RET(context) ((context)->regs[30])
#define PT_REGS_RC(context) ((context)->regs[0])
#define PT_REGS_FP(context) ((context)->regs[29])
#define PT_REGS_SP(context) ((context)->sp)
#define PT_REGS_IP(context) ((context)->pc)
