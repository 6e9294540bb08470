/* Two functions with equal frames sleep in turn in `syscall`, which has no frame, and one reads the clock in the vDSO. */
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))

static struct timespec span;

FRAME void brief(void) { syscall(SYS_nanosleep, &span, NULL); }
FRAME void lengthy(void) { syscall(SYS_nanosleep, &span, NULL); }

FRAME void watch_clock(void) {
    struct timespec start, now;
    clock_gettime(CLOCK_MONOTONIC, &start);
    do clock_gettime(CLOCK_MONOTONIC, &now);
    while ((now.tv_sec - start.tv_sec) * 1000000000 + now.tv_nsec - start.tv_nsec < 300000000);
}

int main(void) {
    for (int round = 0; round < 2; round++) {
        span.tv_nsec = 200000000;
        brief();
        span.tv_nsec = 600000000;
        lengthy();
    }
    watch_clock();
    return 0;
}
