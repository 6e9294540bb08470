/* One stack with every kind of frame. Each function calls the next in `chain`.
 * Arguments: `away` starts on a fiber and switches stacks, which gdb does not follow. `crash` aborts at the bottom. */
#include <alloca.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>

#define FRAME __attribute__((noipa))
#define ASSEMBLY(name, before, after)                                                                                  \
    void name(void);                                                                                                   \
    __asm__(".text; .p2align 4; .globl " #name "; .type " #name ", @function; " #name ": .cfi_startproc;" before       \
            "; call next;" after "; ret; .cfi_endproc; .size " #name ", . - " #name)
#define PUSH(r) "push %" r "; .cfi_adjust_cfa_offset 8; .cfi_rel_offset " r ", 0;"
#define POP(r) "pop %" r "; .cfi_adjust_cfa_offset -8; .cfi_restore " r ";"
#define FROM(r) PUSH(r) "mov %rsp, %" r "; .cfi_def_cfa_register " r ";"
#define BACK(r) "mov %" r ", %rsp; .cfi_def_cfa_register rsp;" POP(r)

void next(void);
static void *volatile sink;
static int crashes;
/* The second half is the higher. */
_Alignas(16) char stacks[2][1 << 18];

/* As the loader's trampolines. */
ASSEMBLY(from_rbx, FROM("rbx") "and $-64, %rsp", BACK("rbx"));
ASSEMBLY(from_r12, FROM("r12") "and $-64, %rsp", BACK("r12"));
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

FRAME void handler(int signal) { next(); }
FRAME void signalled(void) {
    signal(SIGUSR1, handler);
    raise(SIGUSR1);
}

FRAME void realigned(void) {
    _Alignas(128) volatile char aligned[128];
    sink = (void *)aligned;
    sink = alloca(crashes + 1);
    next();
}

FRAME void clobbering(void) {
    __asm__ volatile("xor %%ebx, %%ebx; xor %%r12d, %%r12d" ::: "rbx", "r12");
    next();
}

FRAME void bottom(void) {
    struct timespec resolution;
    clock_getres(CLOCK_MONOTONIC, &resolution);
    sink = malloc(8);
    if (crashes) abort();
}

static void (*chain[])(void) = {higher_stack, signalled,          from_rbx,   from_r12, realigned,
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
