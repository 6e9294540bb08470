/* Gets ignored signals in quick succession that are for one thread alone, while another is in a call. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

static int idle[2], broken[2];

static void *sleep_in_read(void *unused) { return read(idle[0], &(char){0}, 1) ? unused : NULL; }

int main(void) {
    if (pipe(idle) || pipe(broken) || close(broken[0])) return 1;
    signal(SIGPIPE, SIG_IGN);
    pthread_create(&(pthread_t){0}, NULL, sleep_in_read, NULL);
    for (int round = 0; round < 20; round++)
        if (write(broken[1], "x", 1) >= 0 || raise(SIGWINCH)) return 1;
}
