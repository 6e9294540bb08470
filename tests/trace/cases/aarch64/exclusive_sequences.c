/* A store between an exclusive load and its store could make the loop spin for ever, so a site stays out of it. One
 * loop starts at its function's entry, and one function returns from the middle of its sequence.
 * build: gcc -O2 -pthread
 * build: gcc -O2 -pthread -mno-outline-atomics
 * calls: increment=40000 swap_if=3 add_atomically=40000
 * hooks: no
 */
#include "case.h"

static long by_hand, by_compiler;
void increment(long *);
long swap_if(long *, long expected, long wanted);
ASSEMBLY(increment, "1: ldxr x1, [x0]\n add x1, x1, 1\n stxr w2, x1, [x0]\n cbnz w2, 1b\n ret");
ASSEMBLY(swap_if, "mov x3, x0\n 1: ldaxr x0, [x3]\n cmp x0, x1\n b.ne 2f\n stlxr w4, x2, [x3]\n cbnz w4, 1b\n 2: ret");

CALLED void add_atomically(long *total) { __atomic_fetch_add(total, 1, __ATOMIC_RELAXED); }

static void *race(void *unused) {
    for (int round = 0; round < 20000; round++) increment(&by_hand), add_atomically(&by_compiler);
    return unused;
}

int main(void) {
    pthread_t other;
    pthread_create(&other, NULL, race, NULL);
    race(NULL);
    pthread_join(other, NULL);
    CHECK(swap_if(&by_hand, 1, 2) == 40000 && swap_if(&by_hand, 40000, 5) == 40000 && swap_if(&by_hand, 0, 0) == 5);
    CHECK(by_compiler == 40000);
}
