/* Fibers whose stacks lie within main's frame, one that moves to another thread, and a hand-written switch.
 * build: gcc -O2 -pthread
 * calls: produce=2 give=7 take=7 given=7 taken=7 custom_fiber=1 custom_step=3
 * edges: produce>give=7 give>given=7 take>taken=7 main>take=6 elsewhere>take=1 custom_fiber>custom_step=3 main>custom_step=0
 */
#include "case.h"

static ucontext_t home, fibers[2];
static void *home_stack, *custom_stack;
void switch_stack(void **save, void *load);
#ifdef __aarch64__
#define PAIRS(move) \
    move " x19, x20, [sp]\n" move " x21, x22, [sp, 16]\n" move " x23, x24, [sp, 32]\n" move " x25, x26, [sp, 48]\n" \
    move " x27, x28, [sp, 64]\n" move " x29, x30, [sp, 80]\n"
ASSEMBLY(switch_stack, "sub sp, sp, 96\n" PAIRS("stp") "mov x2, sp\n str x2, [x0]\n mov sp, x1\n" PAIRS("ldp") "add sp, sp, 96\n ret");
#else
ASSEMBLY(switch_stack, "push %rbx\n push %rbp\n push %r12\n push %r13\n push %r14\n push %r15\n mov %rsp, (%rdi)\n"
                       "mov %rsi, %rsp\n pop %r15\n pop %r14\n pop %r13\n pop %r12\n pop %rbp\n pop %rbx\n ret");
#endif

CALLED void given(void) { WORK(); }
CALLED void taken(void) { WORK(); }
CALLED void give(int which) { given(), swapcontext(&fibers[which], &home), WORK(); }
CALLED void produce(int which) {
    for (;;) give(which);
}
CALLED void take(int which) { swapcontext(&home, &fibers[which]), taken(), WORK(); }
CALLED void *elsewhere(void *unused) { return take(0), unused; }

CALLED void custom_step(void) { switch_stack(&custom_stack, home_stack), WORK(); }
CALLED void custom_fiber(void) {
    for (;;) custom_step();
}

int main(void) {
    char stacks[2][1 << 16];
    for (int which = 0; which < 2; which++) {
        getcontext(&fibers[which]);
        fibers[which].uc_stack = (stack_t){.ss_sp = stacks[which], .ss_size = sizeof stacks[which]};
        makecontext(&fibers[which], (void (*)(void))produce, 1, which);
    }
    for (int round = 0; round < 6; round++) take(round % 2);
    pthread_t thread;
    pthread_create(&thread, NULL, elsewhere, NULL);
    pthread_join(thread, NULL);

    void **top = (void **)((char *)malloc(1 << 16) + (1 << 16)) - EITHER(2, 1);
    *top = (void *)custom_fiber;
    custom_stack = top - EITHER(6, 11);
    for (int round = 0; round < 3; round++) switch_stack(&home_stack, custom_stack);
}
