/* Takes signals with sigwait, and counts those of the first real-time number until one of the second comes.
 * With "busy", another thread does that while the first never sleeps. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static sigset_t set;

static void *take(void *unused) {
    int count = 0, number;
    while (sigwait(&set, &number) == 0 && number == SIGRTMIN) count++;
    printf("%d\n", count);
    exit(0);
    return unused;
}

int main(int count, char **words) {
    sigaddset(&set, SIGRTMIN);
    sigaddset(&set, SIGRTMIN + 1);
    sigprocmask(SIG_BLOCK, &set, NULL);
    if (strcmp(words[count - 1], "busy") != 0) take(NULL);
    pthread_create(&(pthread_t){0}, NULL, take, NULL);
    for (;;) {}
}
