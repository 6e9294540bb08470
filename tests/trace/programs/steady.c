/* Calls and takes signals until the file `stop` appears, then starts threads and a child, and writes `done`. */
#include "case.h"

CALLED long step(long value) { return value * 3; }
CALLED void on_alarm(int number) { sink = number; }

CALLED void *count(void *unused) {
    for (long value = 0; value < 200000; value++) CHECK(step(value) == 3 * value);
    return unused;
}

int main(void) {
    signal(SIGALRM, on_alarm);
    /* Under emulation, signals would otherwise come faster than a tracer can pass them on. */
    struct timeval period = {0, getenv("INFORMER_TEST_SLOWDOWN") ? 200000 : 5000};
    setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL);
    puts("running"), fflush(stdout);
    while (access("stop", F_OK)) count(NULL), usleep(1000);
    pthread_t threads[3];
    for (int which = 0; which < 3; which++) pthread_create(&threads[which], NULL, count, NULL);
    for (int which = 0; which < 3; which++) pthread_join(threads[which], NULL);
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    CHECK(sigisemptyset(&blocked) && system("echo > done") == 0);
}
