/* Takes signals with sigwait, and counts those of the first real-time number until one of the second comes. */
#include <signal.h>
#include <stdio.h>

int main(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGRTMIN);
    sigaddset(&set, SIGRTMIN + 1);
    sigprocmask(SIG_BLOCK, &set, NULL);
    int count = 0, number;
    while (sigwait(&set, &number) == 0 && number == SIGRTMIN) count++;
    printf("%d\n", count);
}
