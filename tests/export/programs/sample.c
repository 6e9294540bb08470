/* Has all that makes totals hard to keep: recursion, direct and mutual, a long chain of tail calls, a thread, a forked
 * child, output in pieces, and leaks. Usage: sample [ROUNDS [TEXT]] */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

static void *volatile block;
static volatile int sink;

KEPT int fibonacci(int n) { return n < 2 ? n : sink + fibonacci(n - 1) + fibonacci(n - 2) + sink; }

KEPT int odd(int n);
KEPT int even(int n) { return n == 0 ? 1 : odd(n - 1); }
KEPT int odd(int n) { return n == 0 ? 0 : even(n - 1); }

KEPT void churn(void) {
    block = malloc(100);
    free(block);
    sink = 0;
}

KEPT void leak(void) {
    block = malloc(5000);
    block = NULL;
}

KEPT void nap(void) { sink = usleep(20000); }

KEPT void say(const char *text) {
    fputs("begun, ", stderr);
    sink = fprintf(stderr, "%s\n", text);
}

KEPT void *worker(void *unused) {
    sink = fibonacci(8) * 0;
    churn();
    return unused;
}

int main(int argc, char **argv) {
    int rounds = argc > 1 ? atoi(argv[1]) : 10;
    for (int round = 0; round < rounds; round++) churn();
    for (int round = 0; round < rounds / 10; round++) leak();
    say(argc > 2 ? argv[2] : "ended");
    nap();
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    pthread_join(thread, NULL);
    if (fork() == 0) _exit(fibonacci(5) != 5);
    wait(NULL);
    return fibonacci(10) + even(500) != 56;
}
