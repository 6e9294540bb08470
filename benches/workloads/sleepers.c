/* One busy thread beside as many sleeping ones as the argument says. It prints the seconds that its work took. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static void *sleeper(void *unused) {
    pause();
    return unused;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(int count, char **words) {
    for (int left = atoi(words[count - 1]); left > 0; left--) pthread_create(&(pthread_t){0}, NULL, sleeper, NULL);
    double start = seconds();
    unsigned long state = 1;
    for (long step = 0; step < 500000000; step++) __asm__ volatile("" : "=r"(state) : "0"(state * state + 1));
    printf("%f\n", seconds() - start);
}
