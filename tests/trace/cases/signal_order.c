/* Queued signals keep their order and their values when they have to wait for a thread to leave a stub.
 * build: gcc -O2
 * calls: on_queued=300
 */
#include "case.h"

static volatile int next;

CALLED void on_queued(int number, siginfo_t *about, void *context) {
    CHECK(number == SIGRTMIN && context && about->si_value.sival_int == next);
    next = next + 1;
}
CALLED void spin(void) { WORK(); }

int main(void) {
    sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = on_queued, .sa_flags = SA_SIGINFO}, NULL);
    if (!fork()) {
        for (int value = 0; value < 300; value++) {
            sigqueue(getppid(), SIGRTMIN, (union sigval){.sival_int = value});
            if (value % 5 == 0) usleep(500);
        }
        _exit(0);
    }
    while (next < 300) spin();
    wait(NULL);
}
