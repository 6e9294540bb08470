/* A device's program: it logs, leaks, spins and sleeps. With an argument it crashes. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static void *volatile last;

static inline __attribute__((always_inline)) void keep_sample(int size) {
    last = malloc(size); /* the inlined line */
    last = NULL;
}

__attribute__((noipa)) int poll_sensor(int round) {
    keep_sample(1000);
    printf("reading %d\n", round);
    return round;
}

__attribute__((noipa)) void settle(void) {
    while (clock() < CLOCKS_PER_SEC / 10)
        for (volatile int turn = 0; turn < 100000; turn++) continue;
    for (int nap = 0; nap < 3; nap++) nanosleep(&(struct timespec){0, 50000000}, NULL);
}

int main(int count, char **words) {
    for (int round = 0; round < 3; round++) poll_sensor(round);
    settle();
    fprintf(stderr, "calibrated\n");
    if (count > 1) *(volatile char **)last = words[1]; /* the crashing line */
    return 3;
}
