/* A thread finds its block by its thread pointer. Here threads have the same one, or ones that share a place in the
 * table, and one changes its own.
 * build: gcc -O2
 * calls: step=240000 hop=3
 * edges: run>step=200000 hop>step=30000 main>step=10000
 * hooks: no
 */
#include "case.h"
#include <sched.h>

#define THREADS 4
#define FLAGS (CLONE_VM | CLONE_SIGHAND | CLONE_THREAD | CLONE_CHILD_CLEARTID)
static volatile int running[THREADS] = {1, 1, 1, 1};

CALLED void step(void) { WORK(); }

CALLED int run(void *unused) {
    for (int round = 0; round < 50000; round++) step();
    return unused != NULL;
}

CALLED void hop(char *pointer) {
    __asm__ volatile("msr tpidr_el0, %0" : : "r"(pointer));
    for (int round = 0; round < 10000; round++) step();
}

int main(void) {
    static char stacks[THREADS][1 << 16] __attribute__((aligned(16)));
    char *own = __builtin_thread_pointer();
    for (int which = 0; which < THREADS; which++) {
        int flags = FLAGS | (which < 2 ? 0 : CLONE_SETTLS);
        CHECK(clone(run, stacks[which] + sizeof *stacks, flags, NULL, NULL, own + 16 * which, &running[which]) > 0);
    }
    for (int round = 0; round < 10000; round++) step();
    hop(own + 32), hop(NULL), hop(own);
    for (int which = 0; which < THREADS; which++)
        while (running[which]) sched_yield();
}
