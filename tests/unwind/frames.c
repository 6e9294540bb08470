/* One stack with every kind of frame. Each function calls the next in `chain`.
 * Arguments: `away` starts on a fiber and switches stacks, which gdb does not follow. `crash` aborts at the bottom. */
#include <alloca.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))
#define ASSEMBLY(name, before, after)                                                                                  \
    void name(void);                                                                                                   \
    __asm__(".text; .p2align 4; .globl " #name "; .type " #name ", @function; " #name ": .cfi_startproc;" before       \
            ";" CALL " next;" after "; ret; .cfi_endproc; .size " #name ", . - " #name)

void next(void);
static void *volatile sink;
static int crashes;
/* The second half is the higher. */
_Alignas(16) char stacks[2][1 << 18];

#ifdef __aarch64__
#define CALL "bl"
#define PUSH(r) "stp " r ", x30, [sp, #-16]!; .cfi_adjust_cfa_offset 16; .cfi_rel_offset " r ", 0; .cfi_rel_offset x30, 8;"
#define POP(r) "ldp " r ", x30, [sp], #16; .cfi_adjust_cfa_offset -16; .cfi_restore " r "; .cfi_restore x30;"
#define FROM(r) PUSH(r) "mov " r ", sp; .cfi_def_cfa_register " r ";"
#define BACK(r) "mov sp, " r "; .cfi_def_cfa_register sp;" POP(r)

ASSEMBLY(from_kept, FROM("x19") "and sp, x19, #-64", BACK("x19"));
ASSEMBLY(from_other, FROM("x28") "and sp, x28, #-64", BACK("x28"));
/* The CFA is in a scratch register, and then is *(sp + 8) + 16. */
ASSEMBLY(from_expression,
         PUSH("x29") "mov x9, sp; .cfi_def_cfa_register x9; sub x10, x9, #16; and sp, x10, #-64; str x9, [sp, #8];"
         ".cfi_escape 0x0f, 5, 0x8f, 8, 0x06, 0x23, 16",
         "ldr x9, [sp, #8]; mov sp, x9; .cfi_def_cfa sp, 16;" POP("x29"));
/* As `rawmemchr`, which keeps its return address in another register. */
ASSEMBLY(return_in_register,
         "str x20, [sp, #-16]!; .cfi_adjust_cfa_offset 16; .cfi_rel_offset x20, 0; mov x20, x30; .cfi_register x30, x20",
         "mov x30, x20; .cfi_restore x30; ldr x20, [sp], #16; .cfi_adjust_cfa_offset -16; .cfi_restore x20");
ASSEMBLY(higher_stack, FROM("x29") "adrp x9, stacks; add x9, x9, :lo12:stacks; add sp, x9, #2 * (1 << 18)", BACK("x29"));
/* It has room for a scalable vector, so that the CFA is sp + 8 VG + 16. */
ASSEMBLY(with_vector,
         PUSH("x29") ".inst 0x043f57ff; .cfi_escape 0x0f, 10, 0x8f, 0, 0x92, 46, 0, 0x38, 0x1e, 0x22, 0x23, 16",
         ".inst 0x043f503f; .cfi_def_cfa sp, 16;" POP("x29"));
#define SCALABLE (getauxval(AT_HWCAP) & HWCAP_SVE ? with_vector : next)
#define CLOBBER __asm__ volatile("mov x19, xzr; mov x20, xzr; mov x28, xzr" ::: "x19", "x20", "x28")
#else
#define CALL "call"
#define PUSH(r) "push %" r "; .cfi_adjust_cfa_offset 8; .cfi_rel_offset " r ", 0;"
#define POP(r) "pop %" r "; .cfi_adjust_cfa_offset -8; .cfi_restore " r ";"
#define FROM(r) PUSH(r) "mov %rsp, %" r "; .cfi_def_cfa_register " r ";"
#define BACK(r) "mov %" r ", %rsp; .cfi_def_cfa_register rsp;" POP(r)

/* As the loader's trampolines. */
ASSEMBLY(from_kept, FROM("rbx") "and $-64, %rsp", BACK("rbx"));
ASSEMBLY(from_other, FROM("r12") "and $-64, %rsp", BACK("r12"));
/* As OpenSSL: the CFA is in a scratch register, and then is *(rsp + 8) + 8. */
ASSEMBLY(from_expression,
         "mov %rsp, %rax; .cfi_def_cfa_register rax; sub $16, %rsp; and $-64, %rsp; mov %rax, 8(%rsp);"
         ".cfi_escape 0x0f, 5, 0x77, 8, 0x06, 0x23, 8",
         "mov 8(%rsp), %rsp; .cfi_def_cfa rsp, 8");
/* As `vfork`, which keeps its return address in a register. */
ASSEMBLY(return_in_register,
         "pop %rdi; .cfi_adjust_cfa_offset -8; .cfi_register rip, rdi; sub $16, %rsp; .cfi_adjust_cfa_offset 16;"
         "mov %rdi, (%rsp); .cfi_offset rip, -16",
         "pop %rdi; .cfi_adjust_cfa_offset -8; .cfi_register rip, rdi; mov %rdi, (%rsp); .cfi_offset rip, -8");
ASSEMBLY(higher_stack, FROM("rbp") "lea stacks + 2 * (1 << 18)(%rip), %rsp", BACK("rbp"));
#define SCALABLE next
#define CLOBBER __asm__ volatile("xor %%ebx, %%ebx; xor %%r12d, %%r12d" ::: "rbx", "r12")
#endif

FRAME void handler(int signal) { next(); }
FRAME void signalled(void) {
    signal(SIGUSR1, handler);
    /* That function has no frame. */
    syscall(SYS_kill, getpid(), SIGUSR1);
}

FRAME void realigned(void) {
    _Alignas(128) volatile char aligned[128];
    sink = (void *)aligned;
    sink = alloca(crashes + 1);
    next();
}

FRAME void clobbering(void) {
    CLOBBER;
    SCALABLE();
}

FRAME void bottom(void) {
    struct timespec resolution;
    clock_getres(CLOCK_MONOTONIC, &resolution);
    sink = malloc(8);
    if (crashes) abort();
}

static void (*chain[])(void) = {higher_stack, signalled, from_kept, from_other, realigned,
                                from_expression, return_in_register, clobbering, bottom};
static int place = 1;

FRAME void next(void) { chain[place++](); }

FRAME void fiber(void) { next(); }

int main(int count, char **arguments) {
    ucontext_t home, away;
    crashes = count > 2;
    if (count > 1 && strcmp(arguments[1], "away") == 0) {
        getcontext(&away);
        away.uc_stack = (stack_t){.ss_sp = stacks[0], .ss_size = sizeof stacks[0]};
        away.uc_link = &home;
        makecontext(&away, fiber, place = 0);
        swapcontext(&home, &away);
    } else {
        next();
    }
    return 0;
}
