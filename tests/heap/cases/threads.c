/* An address that one thread gives up goes to another at once, while a timer interrupts them all.
 * build: $CC threads.c -o threads
 * run: ./threads
 * allocations: holder=100000 mover=200000 trader=100000
 * leaked_bytes: holder=20000000 mover=0 trader=8
 * unknown_frees: all=0
 * double_frees: all=0
 * cut_short_allocations: all=0
 */
#include "case.h"

#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>

enum { ROUNDS = 50000, THREADS = 6 };

_Atomic(void *) traded;

FRAME void *holder(void *unused) {
    for (int i = 0; i < ROUNDS; i++) sink = malloc(200);
    return unused;
}

FRAME void *mover(void *unused) {
    for (int i = 0; i < ROUNDS; i++) free(realloc(malloc(200), 6000));
    return unused;
}

FRAME void *trader(void *unused) {
    for (int i = 0; i < ROUNDS; i++) free(atomic_exchange(&traded, malloc(8)));
    return unused;
}

static void tick(int signal) { (void)signal; }

int main(void) {
    void *(*roles[])(void *) = {holder, mover, trader};
    pthread_t threads[THREADS];
    mallopt(M_ARENA_MAX, 1);
    signal(SIGPROF, tick);
    /* Under emulation, signals would otherwise come faster than a tracer can pass them on. */
    struct timeval period = {0, getenv("INFORMER_TEST_SLOWDOWN") ? 200000 : 1000};
    setitimer(ITIMER_PROF, &(struct itimerval){period, period}, NULL);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, roles[i % 3], NULL);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    return 0;
}
