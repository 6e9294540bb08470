/* Plain allocations, and nothing else in the process.
 * build: $CC totals.c -o dynamic && $CC -static totals.c -o static
 * run: ./dynamic
 * allocations: all=1011 main=1011
 * bytes: all=109096
 * peak_bytes: all=100000 churn=100000 keep=0
 * temporary_allocations: brief=1 churn=1 keep=0
 * cut_short_allocations: all=0
 */
#include "case.h"

void *blocks[1000];

FRAME void churn(void) {
    for (int i = 0; i < 1000; i++) blocks[i] = malloc(100);
    for (int i = 0; i < 1000; i++) free(blocks[i]);
}

static inline __attribute__((always_inline)) void keep_one(int i) { blocks[i] = calloc(5, 100); }

FRAME void keep(void) {
    for (int i = 0; i < 10; i++) keep_one(i);
}

FRAME void brief(void) { free(malloc(4096)); }

int main(void) {
    churn();
    keep();
    brief();
    return 0;
}
