/* Stacks through signal handlers, a fiber, deep recursion and frames of changing size.
 * build: $CC stacks.c -o dynamic && $CC -O2 -fno-optimize-sibling-calls -static stacks.c -o static
 * run: ./dynamic
 * run: ./static
 * allocations: handler=2 signalled=2 fiber=3 switcher=0 deep=2 recurse=2 left=50 right=50 sized=100 realigned=100
 * allocations: main=104
 * cut_short_allocations: all=0
 */
#include "case.h"

#include <alloca.h>
#include <signal.h>
#include <ucontext.h>

static ucontext_t home, away;
static char fiber_stack[1 << 16], signal_stack[1 << 16];

FRAME void handler(int signal) { sink = malloc(signal); }

FRAME void signalled(int flags) {
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
    CHECK(raise(SIGUSR1) == 0);
}

FRAME void fiber(void) {
    for (;;) {
        sink = malloc(8);
        swapcontext(&away, &home);
    }
}

FRAME void switcher(void) {
    getcontext(&away);
    away.uc_stack = (stack_t){.ss_sp = fiber_stack, .ss_size = sizeof fiber_stack};
    makecontext(&away, fiber, 0);
    for (volatile int i = 0; i < 3; i++) swapcontext(&home, &away);
}

FRAME void recurse(int depth) {
    if (depth == 0) sink = malloc(8);
    else recurse(depth - 1);
    sink = NULL;
}

FRAME void deep(void) {
    recurse(100000);
    recurse(99999);
}

FRAME void realigned(int size) {
    _Alignas(128) volatile char aligned[128];
    sink = alloca(size);
    sink = (void *)aligned;
    sink = malloc(8);
}

FRAME void sized(int size) {
    sink = alloca(size);
    realigned(size);
    sink = NULL;
}

/* These two leave the same inner frames at the same addresses. */
FRAME void left(int size) { sized(size); }
FRAME void right(int size) { sized(size); }

int main(void) {
    signalled(0);
    signalled(SA_ONSTACK);
    switcher();
    deep();
    for (int i = 0; i < 100; i++) (i % 2 ? left : right)(i / 10 * 100 + 1);
    return 0;
}
