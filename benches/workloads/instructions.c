/* Prints the nanoseconds of one call of `leaf`. In `scripts/guest --count` those are instructions. */
#include <stdio.h>
#include <time.h>

enum { CALLS = 100, BATCHES = 500 };

__attribute__((noipa)) int leaf(int value) { return value + 1; }

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

/* The least of the batches has no interrupt, no other thread's work and no first use of a page of the ring in it. */
static long cost(void) {
    long least = -1;
    for (int batch = 0; batch < BATCHES; batch++) {
        long start = now();
        for (int call = 0; call < CALLS; call++) leaf(call);
        long taken = now() - start;
        if (least < 0 || taken < least) least = taken;
    }
    return (least + CALLS / 2) / CALLS;
}

int main(void) { printf("%ld\n", cost()); }
